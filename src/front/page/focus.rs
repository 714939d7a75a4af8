//! Keeps the keyboard's focus across the refreshes of a progress page that has no JavaScript.
//!
//! In the last second before a refresh, the control that has the focus asks for a background image. The
//! answer is a cookie that names the control, and the next page gives that control `autofocus`.

use http::header::SET_COOKIE;
use http::{HeaderMap, HeaderValue, Response, StatusCode};

use crate::front::cors::Cors;
use crate::front::{browser, problem};
use crate::message::{Body, url};

const FOCUS_COOKIE: &str = "_longhold_f";
const COOKIE_SECONDS: u32 = 5;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Control {
    Cancel,
    ComeBack,
}

/// Each with its element's id.
const CONTROLS: [(Control, &str); 2] = [
    (Control::Cancel, "cancel"),
    (Control::ComeBack, "come-back"),
];

/// For a page at its own URL, which refreshes after `seconds`. An image is fetched only once it is in use.
pub fn style(seconds: u64) -> String {
    let images = CONTROLS.map(|(_, id)| format!(r#"--{id}: image-set("view?focus={id}" 1x);"#));
    let uses = CONTROLS.map(|(_, id)| format!("#{id}:focus {{ background-image: var(--{id}); }}"));
    let (delay, images, uses) = (seconds - 1, images.concat(), uses.concat());
    format!(
        "main {{ animation: focus 1ms {delay}s forwards; }} @keyframes focus {{ to {{ {images} }} }} {uses}"
    )
}

/// The answer to a request for such an image, if `query` is one's.
pub fn note(query: &str) -> Option<Response<Body>> {
    let named = url::parameter(query, "focus")?;
    let (_, id) = CONTROLS.iter().find(|it| it.1 == named)?;
    let mut response = problem::document(StatusCode::OK, "text/plain", &"", &Cors::default());
    set_cookie(&mut response, id, COOKIE_SECONDS);
    Some(response)
}

/// The control that had the focus on the page before.
pub fn noted(request: &HeaderMap) -> Option<Control> {
    let (_, named) = browser::cookie_texts(request, FOCUS_COOKIE).find(|it| it.0.is_empty())?;
    CONTROLS.iter().find(|it| it.1 == named).map(|it| it.0)
}

/// A note serves one page, or the focus would return after the person has moved it.
pub fn forget(response: &mut Response<Body>) {
    set_cookie(response, "", 0);
}

/// With no `Path`, the cookie goes only to this id's URLs.
fn set_cookie(response: &mut Response<Body>, value: &str, seconds: u32) {
    let cookie = format!("{FOCUS_COOKIE}={value}; Max-Age={seconds}; HttpOnly; SameSite=Strict");
    let cookie = HeaderValue::try_from(cookie).expect("it is plain text");
    response.headers_mut().append(SET_COOKIE, cookie);
}
