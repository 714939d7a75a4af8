//! The HTML of longhold's pages. The progress page works without its script, which only updates it.

use http::header::{self, HeaderValue};
use http::{Response, StatusCode};
use maud::{DOCTYPE, Markup, PreEscaped, html};

use super::text::PageText;
use crate::front::cors::Cors;
use crate::front::links::Urls;
use crate::front::{browser, problem, status};
use crate::job::{Id, JobState};
use crate::message::{Body, random_id, url};
use crate::store::Status;

const STYLE: &str = include_str!("page.css");
const SCRIPT: &str = include_str!("page.js");
const LONGEST_REFRESH: u64 = 5;

/// Only a visitor who `may_have_result` is given the key of the come-back link.
pub fn progress(
    code: StatusCode,
    status: &Status,
    urls: Urls,
    may_have_result: bool,
) -> Response<Body> {
    let (state, text, view) = (
        status::state(status),
        PageText::of(status),
        urls.below("view"),
    );
    // On its own URL, a page's relative links and a download's name come out right.
    let result = (state == JobState::Completed).then(|| match urls.chain.is_navigation {
        true => urls.hop(0),
        false => urls.below("result"),
    });
    let key = browser::link_key(urls.chain, urls.id).filter(|_| may_have_result);
    let come_back = key.map_or(view.clone(), |key| {
        url::with_parameter(&view, "key", &key.to_hex())
    });
    let is_waiting = !status::has_ended(status);
    let refresh = match &result {
        Some(result) => Some(format!("0; url={result}")),
        None => is_waiting.then(|| {
            let seconds = status::retry_after(status).clamp(2, LONGEST_REFRESH);
            format!("{seconds}; url={view}")
        }),
    };
    let measured = status
        .progress
        .as_ref()
        .and_then(|it| Some((it.done, it.total.filter(|it| *it > 0.0)?)));
    let main = html! {
        main data-state=(state.name()) data-view=(view) data-result=[&result]
            data-events=[is_waiting.then(|| urls.below("events"))] {
            (heading(&text.title, &text.detail))
            @if is_waiting {
                progress #bar aria-labelledby="title" value=[measured.map(|it| it.0)] max=[measured.map(|it| it.1)] {}
                p .figures { span #count { (text.count) } span #eta { (text.eta) } }
                p #message { (text.message) }
                footer {
                    p {
                        "You can close this page, and return with "
                        a #come-back href=(come_back) { "this link" } ". Keep it to yourself."
                    }
                    form method="post" action=(urls.below("cancel")) { button { "Cancel" } }
                }
            } @else if result.is_some() {
                // A reload of a read's hop asks for it all again, and this URL never does.
                footer { a .button href=(urls.below("result")) { "Open the result" } }
            }
        }
    };
    let origin = &urls.chain.route.public_prefix.origin;
    respond(code, &text.title, refresh, &main, origin)
}

/// The page for an id that has no ticket. Nothing says whether it expired or was lost.
pub fn expired(code: StatusCode, id: Option<Id>) -> Response<Body> {
    let advice = match id.is_some_and(|it| it.is_navigation() && !it.is_for_form()) {
        true => "To ask again, return to where you began.",
        false => "What you sent may still have taken effect, so check before you try again.",
    };
    let detail = format!(
        "Its result was kept for as long as it could be, or was lost in a restart. {advice}"
    );
    notice(code, "expired", "This link has expired", &detail)
}

pub fn for_another_browser() -> Response<Body> {
    let detail = "It opens only in the browser that asked for it, with cookies allowed, \
                  or by the link that the waiting page gave.";
    notice(
        StatusCode::FORBIDDEN,
        "private",
        "This result is private",
        detail,
    )
}

fn notice(code: StatusCode, state: &str, title: &str, detail: &str) -> Response<Body> {
    let main = html! { main data-state=(state) { (heading(title, detail)) } };
    respond(code, title, None, &main, "")
}

fn heading(title: &str, detail: &str) -> Markup {
    html! {
        div role="status" {
            h1 #title { (title) }
            p #detail { (detail) }
        }
    }
}

fn respond(
    code: StatusCode,
    title: &str,
    refresh: Option<String>,
    main: &Markup,
    origin: &str,
) -> Response<Body> {
    let nonce = random_id().to_string().replace(Id::PREFIX, "");
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                meta name="referrer" content="no-referrer";
                meta name="robots" content="noindex";
                link rel="icon" href="data:,";
                title { (title) }
                @if let Some(refresh) = refresh {
                    noscript { meta http-equiv="refresh" content=(refresh); }
                }
                style nonce=(nonce) { (PreEscaped(STYLE)) }
            }
            body {
                (main)
                script nonce=(nonce) { (PreEscaped(SCRIPT)) }
            }
        }
    };
    let policy = format!(
        "default-src 'none'; style-src 'nonce-{nonce}'; script-src 'nonce-{nonce}'; img-src data:; \
         base-uri 'none'; connect-src 'self' {origin}; form-action 'self' {origin}"
    );
    let mut response =
        problem::document(code, "text/html; charset=utf-8", &page.0, &Cors::default());
    let fields = response.headers_mut();
    fields.insert(
        header::REFERRER_POLICY,
        HeaderValue::from_static("no-referrer"),
    );
    fields.extend(
        HeaderValue::try_from(policy.trim()).map(|it| (header::CONTENT_SECURITY_POLICY, it)),
    );
    response
}
