//! The pages that say why there is no result, and what can be done about it.

use std::sync::Arc;

use http::{Response, StatusCode};
use maud::{Markup, html};

use super::card::{Card, heading};
use super::text;
use crate::config::{Page, Words};
use crate::front::problem::{Advice, Summary};
use crate::job::Id;
use crate::message::{Body, Chain, url};

const RELOAD_SECONDS: u64 = 3;

/// How a person could make a request again.
#[derive(Clone)]
pub enum Again {
    /// By a GET of this URL. An empty one is the page's own.
    Link(String),
    /// By a reload, since the page is the direct answer to the form.
    Resend,
    /// Only from the form that sent it, since longhold does not put what was sent on a page.
    Back,
    /// Not from this browser.
    Never,
}

/// Turns longhold's own error into a page, for a browser that was loading one.
pub struct ErrorPage {
    pub page: Arc<Page>,
    pub again: Again,
    /// Where to ask about a request that may still be under way, relative to the page's own URL.
    pub status_url: &'static str,
}

/// Why a request has no result, in a person's words.
pub struct Explanation<'a> {
    pub title: &'a str,
    pub detail: String,
    /// A button, if it is safe to try again.
    pub action: Markup,
}

impl Again {
    pub fn of_chain(chain: &Chain) -> Again {
        match chain.keeps_method() {
            // Another kind of client had headers that this browser would not send.
            _ if !chain.is_navigation => Again::Never,
            true if !chain.is_query_erased => {
                Again::Link(url::public(&chain.route.public_prefix, &chain.target))
            }
            _ => Again::Back,
        }
    }
}

impl<'a> Explanation<'a> {
    pub fn of(words: &'a Words, summary: Summary, again: &Again) -> Explanation<'a> {
        let (title, cause) = text::cause(words, summary.code);
        let (advice, action) = match (summary.advice, again) {
            (Advice::Check, _) => (&*words.may_have_run, html! {}),
            (Advice::Repeat, Again::Link(url)) => (&*words.can_repeat, try_again(words, url)),
            // The script shows these buttons, since they do nothing without it.
            (Advice::Repeat, Again::Resend) => (
                &*words.can_resend,
                html! { button #resend hidden { (words.try_again) } },
            ),
            (Advice::Repeat, Again::Back) => (
                &*words.can_resend,
                html! { button #back hidden { (words.go_back) } },
            ),
            (Advice::Repeat, Again::Never) => (&*words.can_repeat, html! {}),
            (Advice::None | Advice::AskLater | Advice::CancelAgain, _) => ("", html! {}),
        };
        Explanation {
            title,
            detail: format!("{cause} {advice}").trim_end().into(),
            action,
        }
    }
}

impl ErrorPage {
    pub fn put_in(&self, response: &mut Response<Body>, summary: Summary, request_id: &str) {
        let (words, url) = (&self.page.words, self.status_url);
        let with_link = |title, detail: &String| Explanation {
            title,
            detail: detail.clone(),
            action: try_again(words, url),
        };
        let (state, explanation) = match summary.advice {
            Advice::AskLater => (
                "disconnected",
                with_link(&words.disconnected_title, &words.disconnected),
            ),
            Advice::CancelAgain => (
                "failed",
                with_link(&words.failed_title, &words.not_cancelled),
            ),
            _ if summary.code == "cancelled" => {
                ("cancelled", Explanation::of(words, summary, &self.again))
            }
            _ => ("failed", Explanation::of(words, summary, &self.again)),
        };
        let reloads = matches!(summary.advice, Advice::AskLater);
        let main = html! {
            main data-state=(state) data-reload=[reloads.then_some(RELOAD_SECONDS)] {
                (heading(explanation.title, &explanation.detail))
                (footer(words, &explanation.action, Some(request_id)))
            }
        };
        let card = Card {
            title: explanation.title,
            main,
            refresh: reloads.then(|| (RELOAD_SECONDS, url.into())),
            ..Card::default()
        };
        card.put_in(&self.page, response);
    }
}

/// The request's id is what an operator needs to find it.
pub fn footer(words: &Words, action: &Markup, request_id: Option<&str>) -> Markup {
    html! {
        footer {
            (action)
            @if let Some(id) = request_id { p #reference { (words.reference) " " bdi { (id) } } }
        }
    }
}

fn try_again(words: &Words, url: &str) -> Markup {
    html! { a #again .button href=(url) { (words.try_again) } }
}

/// The page for an id that has no ticket. Nothing says whether it expired or was lost.
pub fn expired(page: &Page, status: StatusCode, id: Option<Id>) -> Response<Body> {
    let words = &page.words;
    let advice = match id {
        None => return notice(page, status, "failed", &words.damaged_title, &words.damaged),
        Some(id) if id.is_navigation() && !id.is_for_form() => &words.begin_again,
        Some(_) => &words.may_have_run,
    };
    let detail = format!("{} {advice}", words.expired);
    notice(page, status, "expired", &words.expired_title, &detail)
}

pub fn for_another_browser(page: &Page) -> Response<Body> {
    let Words {
        private_title,
        private,
        ..
    } = &page.words;
    notice(
        page,
        StatusCode::FORBIDDEN,
        "private",
        private_title,
        private,
    )
}

fn notice(
    page: &Page,
    status: StatusCode,
    state: &str,
    title: &str,
    detail: &str,
) -> Response<Body> {
    let card = Card {
        title,
        main: html! { main data-state=(state) { (heading(title, detail)) } },
        ..Card::default()
    };
    card.response(page, status)
}
