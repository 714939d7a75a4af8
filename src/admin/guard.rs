//! Access control for the admin listener. Besides checking the token, it refuses other sites'
//! pages: any page can reach loopback, and a browser adds its saved login to that page's requests.

use std::net::IpAddr;

use axum::extract::{Request, State};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use headers::authorization::{Basic, Bearer};
use headers::{Authorization, HeaderMapExt};
use http::header::{ACCEPT, AUTHORIZATION, CONTENT_TYPE, HOST, ORIGIN, WWW_AUTHENTICATE};
use http::uri::Authority;
use http::{HeaderMap, HeaderValue, Method};

use super::{AdminState, assets};
use crate::front::Problem;
use crate::message::headers::{has_member, values};

const FROM_DASHBOARD: &str = "longhold-dashboard";
const SECURITY_HEADERS: [(&str, &str); 5] = [
    ("cache-control", "no-store"),
    (
        "content-security-policy",
        "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src data:; \
         base-uri 'none'; form-action 'none'; frame-ancestors 'none'",
    ),
    ("cross-origin-resource-policy", "same-origin"),
    ("referrer-policy", "same-origin"),
    ("x-content-type-options", "nosniff"),
];

pub async fn authorize(State(admin): AdminState, request: Request, next: Next) -> Response {
    let config = admin.config.load_full();
    let token = config.admin.as_ref().and_then(|it| it.token.as_deref());
    let mut response = match check(&request, token) {
        Ok(()) => next.run(request).await,
        Err(problem @ (Problem::NoToken | Problem::WrongToken)) => ask_for_token(&request, problem),
        Err(problem) => problem.into_response(),
    };
    for (name, value) in SECURITY_HEADERS {
        response
            .headers_mut()
            .insert(name, HeaderValue::from_static(value));
    }
    response
}

/// A browser answers a Basic challenge with a prompt of its own, which cannot say that the last token was
/// wrong. So the dashboard is given a challenge that browsers ignore, and asks for the token itself.
fn ask_for_token(request: &Request, problem: Problem) -> Response {
    let fields = request.headers();
    let accepts_html = has_member(values(fields, ACCEPT), "text/html");
    let is_page = request.uri().path() == "/" && accepts_html;
    let asks_itself =
        fields.contains_key(FROM_DASHBOARD) || (is_page && matches!(problem, Problem::WrongToken));
    let detail = problem.detail();
    let mut response = problem.into_response();
    if asks_itself {
        let challenge = HeaderValue::from_static(r#"Bearer realm="longhold""#);
        response.headers_mut().insert(WWW_AUTHENTICATE, challenge);
    }
    if is_page {
        // A browser forgets a login that was refused, so the page's own requests cannot find this out.
        *response.body_mut() = assets::PAGE.replace("<!-- cause -->", &detail).into();
        let html = HeaderValue::from_static("text/html; charset=utf-8");
        response.headers_mut().insert(CONTENT_TYPE, html);
    }
    response
}

fn check(request: &Request, token: Option<&str>) -> Result<(), Problem> {
    let fields = request.headers();
    // Any site may link to the dashboard, since the linking page cannot read the response.
    let is_link = request.method() == Method::GET && request.uri().path() == "/";
    if is_from_another_site(fields) && (!is_link || fields.contains_key(ORIGIN)) {
        return Err(Problem::Forbidden(
            "Another site's page may not use the admin listener.",
        ));
    }
    match token {
        Some(_) if request.uri().path().starts_with(assets::FOLDER) => Ok(()),
        Some(token) if has_token(fields, token) => Ok(()),
        Some(_) if fields.contains_key(AUTHORIZATION) => Err(Problem::WrongToken),
        Some(_) => Err(Problem::NoToken),
        None if names_loopback(fields) => Ok(()),
        None => Err(Problem::Forbidden(
            "With no token, the admin listener answers only to localhost or a loopback address.",
        )),
    }
}

/// Browsers send `Sec-Fetch-Site` only over TLS or on loopback. Elsewhere, `Origin` is compared
/// with `Host`.
fn is_from_another_site(fields: &HeaderMap) -> bool {
    if let Some(site) = fields.get("sec-fetch-site") {
        return site != "same-origin" && site != "none";
    }
    let text = |name| fields.get(name).map(|it| it.to_str().unwrap_or_default());
    text(ORIGIN).is_some_and(|origin| {
        let hosts = origin.split_once("://").zip(text(HOST));
        hosts.is_none_or(|((_, theirs), ours)| !theirs.eq_ignore_ascii_case(ours))
    })
}

/// Whether `Host` is localhost or a loopback address. The owner of any other name could point it at
/// loopback (DNS rebinding), which would make their page same-origin.
fn names_loopback(fields: &HeaderMap) -> bool {
    let host = fields
        .get(HOST)
        .map(|it| Authority::try_from(it.as_bytes()));
    host.and_then(Result::ok).is_some_and(|host| {
        let address = host.host().trim_matches(['[', ']']).parse::<IpAddr>();
        host.host().eq_ignore_ascii_case("localhost")
            || address.is_ok_and(|it| it.to_canonical().is_loopback())
    })
}

/// The token may be a bearer token, or the password of a Basic login with any user name.
fn has_token(fields: &HeaderMap, token: &str) -> bool {
    // Digests compare in constant time.
    let is_token = |it: &str| blake3::hash(it.as_bytes()) == blake3::hash(token.as_bytes());
    let bearer = fields.typed_get::<Authorization<Bearer>>();
    let basic = fields.typed_get::<Authorization<Basic>>();
    bearer.is_some_and(|it| is_token(it.token())) || basic.is_some_and(|it| is_token(it.password()))
}
