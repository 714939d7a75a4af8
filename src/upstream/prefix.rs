//! `strip_prefix`: takes a route's path off a request, and puts it back in the response.

use std::borrow::Cow;

use http::HeaderMap;
use http::header::SET_COOKIE;
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};

use crate::config::{Route, normal_path};
use crate::message::{headers, url};

/// What a decoded path must not hold when it is written in a URL or a cookie again.
const ESCAPED: &AsciiSet = &CONTROLS
    .add(b' ')
    .add(b'"')
    .add(b'#')
    .add(b'%')
    .add(b';')
    .add(b'<')
    .add(b'>')
    .add(b'?')
    .add(b'`');

/// The target that the upstream is asked for, before its own path is put in front.
pub fn strip<'a>(route: &Route, target: &'a str) -> Cow<'a, str> {
    match &route.edits.stripped_prefix {
        Some(prefix) => without(prefix, target),
        None => target.into(),
    }
}

fn without<'a>(prefix: &str, target: &'a str) -> Cow<'a, str> {
    let (path, query) = target.split_at(url::path_of(target).len());
    let mut slashes = path.match_indices('/').map(|(at, _)| at);
    let end = slashes
        .nth(prefix.matches('/').count())
        .unwrap_or(path.len());
    let (head, rest) = path.split_at(end);
    let normal = normal_path(path);
    // What follows the prefix is sent as it came, unless it has `..`. Servers differ on what a segment is,
    // so for some of them that would lead out of the upstream's own path.
    if normal_path(head) == prefix && !has_parent_segment(rest) {
        return match rest {
            "" => format!("/{query}").into(),
            _ => target[end..].into(),
        };
    }
    let rest =
        utf8_percent_encode(normal.strip_prefix(prefix).unwrap_or(&normal), ESCAPED).to_string();
    let slash = if rest.is_empty() || path.ends_with('/') {
        "/"
    } else {
        ""
    };
    format!("{rest}{slash}{query}").into()
}

fn has_parent_segment(path: &str) -> bool {
    let decoded = url::decoded(path);
    let mut segments = decoded.split(|byte| matches!(byte, b'/' | b'\\'));
    segments.any(|it| it == b".." || it.starts_with(b"..;"))
}

/// What goes before the upstream's paths, for a client to reach them.
pub fn public(route: &Route) -> String {
    let stripped = route.edits.stripped_prefix.as_deref().unwrap_or_default();
    format!(
        "{}{}",
        route.public_prefix.path,
        utf8_percent_encode(stripped, ESCAPED)
    )
}

/// Moves each cookie's `Path` from below `base` to below `prefix`.
pub fn restore_in_cookies(fields: &mut HeaderMap, base: &str, prefix: &str) {
    headers::rewrite(fields, SET_COOKIE, |cookie| {
        // A browser refuses such a cookie with any path but `/`.
        if cookie
            .get(..7)
            .is_some_and(|it| it.eq_ignore_ascii_case(b"__Host-"))
        {
            return None;
        }
        let moved = |attribute: &[u8]| {
            let (name, path) = str::from_utf8(attribute).ok()?.split_once('=')?;
            let path = Some(path.trim())
                .filter(|it| it.starts_with('/') && headers::is_named(attribute, "path"))?;
            // With a slash at its end, the prefix alone would not get the cookie.
            let path = Some(url::below(path, base))
                .filter(|it| *it != "/")
                .unwrap_or_default();
            Some(format!("{name}={prefix}{path}").into_bytes())
        };
        let pieces = cookie.split(|byte| *byte == b';').enumerate();
        let pieces =
            pieces.map(|(index, it)| moved(it).filter(|_| index > 0).unwrap_or_else(|| it.into()));
        Some(Vec::from_iter(pieces).join(&b';'))
    });
}

#[cfg(test)]
mod tests {
    use super::without;

    #[test]
    fn the_rest_of_a_target_keeps_its_bytes_and_never_climbs_out() {
        for (target, sent) in [
            ("/api", "/"),
            ("/api?q=/api", "/?q=/api"),
            ("/api/", "/"),
            (
                "/api/a%2Fb//c;v=1/..d?x=%zz/..",
                "/a%2Fb//c;v=1/..d?x=%zz/..",
            ),
            ("/api/a%2Fb/../../admin", "/admin"),
            ("/api/a\\b/%2e%2e/%2e%2e/admin", "/admin"),
            ("/%61pi;v=2/a%2Fb", "/a%2Fb"),
            ("/api/../api/a", "/a"),
            ("/api/%2e%2e/api/a/", "/a/"),
            ("/api/x/..;/..\\api/a", "/a"),
            ("/api/../%252F/../api/a", "/a"),
            ("//api/a%20b%3F%25?q", "/a%20b%3F%25?q"),
            ("/other/../api", "/"),
            ("/api%2Fa", "/a"),
        ] {
            assert_eq!(without("/api", target), sent, "{target}");
        }
    }
}
