//! What every page has in common: one card with the site's name, and a policy that lets nothing else in.

use http::header::{self, HeaderValue};
use http::{Response, StatusCode};
use maud::{DOCTYPE, Markup, PreEscaped, html};

use crate::config::Page;
use crate::front::cors::Cors;
use crate::front::problem;
use crate::job::Id;
use crate::message::{Body, random_id};

const STYLE: &str = include_str!("page.css");
const SCRIPT: &str = include_str!("page.js");
const HTML: &str = "text/html; charset=utf-8";

#[derive(Default)]
pub struct Card<'a> {
    pub title: &'a str,
    pub main: Markup,
    /// In a browser with no JavaScript: after how many seconds it goes on, and to where.
    pub refresh: Option<(u64, String)>,
    /// More style for such a browser.
    pub noscript_style: Option<String>,
    /// Where longhold's own URLs are, if not on the page's origin.
    pub origin: &'a str,
}

pub fn heading(title: &str, detail: &str) -> Markup {
    html! {
        div role="status" {
            h1 #title { (title) }
            p #detail { (detail) }
        }
    }
}

impl Card<'_> {
    pub fn response(&self, page: &Page, status: StatusCode) -> Response<Body> {
        let mut response = problem::document(status, HTML, &"", &Cors::default());
        self.put_in(page, &mut response);
        response
    }

    /// Only what changes, for the script of a page that is already open.
    pub fn update(&self, page: &Page, status: StatusCode) -> Response<Body> {
        let update = html! { (self.tab_title(page)) (self.main) };
        let mut response = problem::document(status, HTML, &update.0, &Cors::default());
        restrict(&mut response, "default-src 'none'");
        response
    }

    /// Replaces the response's body, and leaves its status.
    pub fn put_in(&self, page: &Page, response: &mut Response<Body>) {
        let nonce = random_id().to_string().replace(Id::PREFIX, "");
        problem::set_document(response, HTML, &self.document(page, &nonce).0);
        let origin = self.origin;
        let policy = format!(
            "default-src 'none'; style-src 'nonce-{nonce}'; script-src 'nonce-{nonce}'; img-src 'self' data:; \
             base-uri 'none'; connect-src 'self' {origin}; form-action 'self' {origin}"
        );
        restrict(response, policy.trim());
    }

    fn tab_title(&self, page: &Page) -> Markup {
        html! { title { (self.title) @if let Some(site) = &page.title { " · " (site) } } }
    }

    fn document(&self, page: &Page, nonce: &str) -> Markup {
        html! {
            (DOCTYPE)
            html lang=(page.language) {
                head {
                    meta charset="utf-8";
                    meta name="viewport" content="width=device-width, initial-scale=1";
                    meta name="referrer" content="no-referrer";
                    meta name="robots" content="noindex";
                    link rel="icon" href="data:,";
                    (self.tab_title(page))
                    style nonce=(nonce) { (PreEscaped(STYLE)) }
                    @if let Some((seconds, url)) = &self.refresh {
                        noscript {
                            meta http-equiv="refresh" content={ (seconds) @if !url.is_empty() { "; url=" (url) } };
                            @if let Some(style) = &self.noscript_style {
                                style nonce=(nonce) { (PreEscaped(style)) }
                            }
                        }
                    }
                }
                // The direction goes by the words, and so not by the site's name or by what a user sent.
                body dir="auto" {
                    @if page.logo.is_some() || page.title.is_some() {
                        header {
                            @if let Some(logo) = &page.logo { img alt="" src=(logo.data_url); }
                            @if let Some(site) = &page.title { bdi { (site) } }
                        }
                    }
                    (self.main)
                    @if let Some(url) = &page.support_url {
                        a #support href=(url) { (page.words.support) }
                    }
                    script nonce=(nonce) { (PreEscaped(SCRIPT)) }
                }
            }
        }
    }
}

fn restrict(response: &mut Response<Body>, policy: &str) {
    let fields = response.headers_mut();
    fields.insert(
        header::REFERRER_POLICY,
        HeaderValue::from_static("no-referrer"),
    );
    fields.extend(HeaderValue::try_from(policy).map(|it| (header::CONTENT_SECURITY_POLICY, it)));
}
