//! The progress page. It works without its script, which only updates it.

use http::{Response, StatusCode};
use maud::{Markup, html};

use super::card::{Card, heading};
use super::focus::{self, Control};
use super::notice::{self, Again, Explanation};
use super::text;
use crate::config::{Page, Words};
use crate::front::links::Urls;
use crate::front::{browser, status};
use crate::job::JobState;
use crate::message::{Body, RequestId, url};
use crate::store::Status;

const LONGEST_REFRESH: u64 = 5;
/// A browser replaces a page in its history if the page refreshes this soon.
const REPLACING_REFRESH: u64 = 1;

/// What the page is the answer to.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Showing {
    /// The request itself or one of its hops, whose URL must not stay in the browser's history.
    InPlaceOfResult,
    /// Its own URL, with the control that had the focus before a refresh.
    View(Option<Control>),
    /// The script of a page that is open.
    Update,
}

/// Only a visitor who `may_have_result` is given the key of the come-back link, or the request's URL.
pub fn progress(
    page: &Page,
    code: StatusCode,
    showing: Showing,
    status: &Status,
    urls: Urls,
    may_have_result: bool,
) -> Response<Body> {
    let (words, state, view) = (&page.words, status::state(status), urls.below("view"));
    let again = match may_have_result {
        true => Again::of_chain(urls.chain),
        false => Again::Never,
    };
    let failure = status::problem(status).map(|it| Explanation::of(words, it.summary(), &again));
    let (title, detail) = match &failure {
        Some(failure) => (failure.title, failure.detail.clone()),
        None => text::stage(words, status),
    };
    // On its own URL, a page's relative links and a download's name come out right.
    let result =
        (state == JobState::Completed).then(|| match urls.chain.is_navigation && may_have_result {
            true => urls.hop(0),
            false => urls.below("result"),
        });
    let wait = (!status::has_ended(status)).then(|| match showing {
        Showing::InPlaceOfResult => REPLACING_REFRESH,
        _ => status::retry_after(status).clamp(2, LONGEST_REFRESH),
    });
    let main = html! {
        main data-state=(state.name()) data-view=(view) data-result=[&result] {
            (heading(title, &detail))
            @if let Some(failure) = &failure {
                @let request_id = urls.chain.request_id.as_ref().map(RequestId::to_string);
                (notice::footer(words, &failure.action, request_id.as_deref()))
            } @else if result.is_some() {
                // A reload of a read's hop asks for it all again, and this URL never does.
                footer { a .button href=(urls.below("result")) { (words.open_result) } }
            } @else {
                (figures(words, status))
                (controls(words, urls, may_have_result, showing))
            }
        }
    };
    let card = Card {
        title,
        main,
        refresh: result.map(|it| (0, it)).or(wait.map(|it| (it, view))),
        noscript_style: wait
            .filter(|_| matches!(showing, Showing::View(_)))
            .map(focus::style),
        origin: &urls.chain.route.public_prefix.origin,
    };
    match showing {
        Showing::Update => card.update(page, code),
        _ => card.response(page, code),
    }
}

fn figures(words: &Words, status: &Status) -> Markup {
    let progress = status.progress.as_deref();
    let measured = progress.and_then(|it| Some((it.done, it.total.filter(|it| *it > 0.0)?)));
    html! {
        progress #bar aria-labelledby="title" value=[measured.map(|it| it.0)] max=[measured.map(|it| it.1)] {}
        p .figures {
            span #count { @if let Some(progress) = progress { (text::count(words, progress)) } }
            span #eta { @if let Some(eta) = status.eta { (text::time_left(words, eta)) } }
        }
        p #message dir="auto" { (progress.and_then(|it| it.message.as_deref()).unwrap_or_default()) }
    }
}

fn controls(words: &Words, urls: Urls, may_have_result: bool, showing: Showing) -> Markup {
    let key = browser::link_key(urls.chain, urls.id).filter(|_| may_have_result);
    let come_back = key.map_or(urls.below("view"), |key| {
        url::with_parameter(&urls.below("view"), "key", &key.to_hex())
    });
    let (before, after) = words.come_back.split_once("{link}").unwrap_or_default();
    let has_focus = |control| showing == Showing::View(Some(control));
    html! {
        p #not-cancelled role="alert" hidden { (words.not_cancelled) }
        footer {
            p {
                (before)
                a #come-back href=(come_back) autofocus[has_focus(Control::ComeBack)] { (words.come_back_link) }
                (after)
            }
            form method="post" action=(urls.below("cancel")) {
                button #cancel autofocus[has_focus(Control::Cancel)] { (words.cancel) }
            }
        }
        // For the script, which needs these words just when it cannot ask for them.
        template #disconnected data-title=(words.disconnected_title) data-detail=(words.disconnected) {}
    }
}
