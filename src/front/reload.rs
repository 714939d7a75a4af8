//! Tells a browser's reload of a result from a progress page moving on to that same URL.
//!
//! Most browsers mark a reload with `Cache-Control`. Firefox marks only a forced one, so there
//! each progress page sets a cookie just before it moves on, and the result takes one away.

use http::header::{CACHE_CONTROL, USER_AGENT};
use http::{HeaderMap, HeaderValue};

use super::browser;
use crate::job::{Fingerprint, Id};
use crate::message::{digest_of, headers, random};

const MARKER_COOKIE: &str = "_longhold_m";
const MARKER_SECONDS: u32 = 60;

pub fn is_marked(request: &HeaderMap) -> bool {
    let asks = |it| headers::has_member(headers::values(request, CACHE_CONTROL), it);
    asks("max-age") || asks("no-cache")
}

pub fn is_from_progress_page(request: &HeaderMap, id: Id) -> bool {
    !is_marked(request) && (!is_firefox(request) || cookie_name(request, id).is_some())
}

/// The cookie for a progress page that is about to open the result. Each tab gets its own.
pub fn set_cookie(request: &HeaderMap, id: Id) -> Option<HeaderValue> {
    let name = || format!("{:.6}", Fingerprint(random()).to_hex());
    is_firefox(request).then(|| cookie(&name(), id, MARKER_SECONDS))?
}

/// Expires a progress page's cookie, in the response that carries the result.
pub fn remove_cookie(request: &HeaderMap, id: Id) -> Option<HeaderValue> {
    cookie(cookie_name(request, id)?, id, 0)
}

fn is_firefox(request: &HeaderMap) -> bool {
    headers::values(request, USER_AGENT).any(|it| memchr::memmem::find(it, b"Firefox/").is_some())
}

fn cookie_name(request: &HeaderMap, id: Id) -> Option<&str> {
    let mut cookies = browser::cookies(request, MARKER_COOKIE);
    cookies.find_map(|(name, it)| (it == value(id)).then_some(name))
}

fn value(id: Id) -> Fingerprint {
    digest_of(id.to_string().as_bytes())
}

fn cookie(name: &str, id: Id, seconds: u32) -> Option<HeaderValue> {
    let value = value(id).to_hex();
    format!("{MARKER_COOKIE}{name}={value}; Path=/; Max-Age={seconds}; HttpOnly; SameSite=Lax")
        .try_into()
        .ok()
}
