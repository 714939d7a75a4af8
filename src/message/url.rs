//! Small operations on request targets and URL references.

use std::borrow::Cow;

use iri_string::types::{UriAbsoluteStr, UriRelativeStr};
use percent_encoding::{
    AsciiSet, CONTROLS, NON_ALPHANUMERIC, percent_decode_str, percent_encode, utf8_percent_encode,
};

use super::escape;
use crate::config::PublicPrefix;
use crate::job::Id;

/// Every byte except those that decide how a reference resolves.
const OPAQUE: &AsciiSet = &NON_ALPHANUMERIC
    .remove(b'/')
    .remove(b'.')
    .remove(b':')
    .remove(b'?');

/// What not every client can read in a `Location` or a `Link`, besides all that is not ASCII.
const UNSAFE_IN_HEADER: &AsciiSet = &CONTROLS.add(b'<').add(b'>');

/// A reference that names a host. Nothing in it is respelled.
pub struct Absolute<'a> {
    /// Empty if the reference begins with `//`.
    pub scheme: &'a str,
    /// Without the brackets of an IPv6 address.
    pub host: &'a str,
    pub port: Option<u16>,
    /// The path, query and fragment.
    pub rest: &'a str,
}

impl Absolute<'_> {
    pub fn parse(reference: &str) -> Option<Absolute<'_>> {
        let (scheme, rest) = reference.split_once("//")?;
        let scheme = scheme
            .strip_suffix(':')
            .or(scheme.is_empty().then_some(""))?;
        let (authority, rest) = split_before(rest, &['/', '?', '#']);
        let (host, port) = split_port(authority.rsplit('@').next()?);
        let is_scheme = scheme.bytes().all(|it| it.is_ascii_alphanumeric());
        is_scheme.then_some(Absolute {
            scheme,
            host,
            port,
            rest,
        })
    }

    pub fn has_scheme(&self, scheme: &str) -> bool {
        self.scheme.eq_ignore_ascii_case(scheme)
    }
}

/// A host without its brackets, and its port if that is a number.
pub fn split_port(authority: &str) -> (&str, Option<u16>) {
    let (host, after) = match authority
        .strip_prefix('[')
        .and_then(|it| it.split_once(']'))
    {
        Some(bracketed) => bracketed,
        None => split_before(authority, &[':']),
    };
    (host, after.strip_prefix(':').and_then(|it| it.parse().ok()))
}

pub fn default_port(scheme: &str) -> u16 {
    if scheme.eq_ignore_ascii_case("https") {
        443
    } else {
        80
    }
}

/// Splits `text` before the first of `marks`.
fn split_before<'a>(text: &'a str, marks: &[char]) -> (&'a str, &'a str) {
    text.split_at(text.find(marks).unwrap_or(text.len()))
}

pub fn path_of(target: &str) -> &str {
    split_before(target, &['?', '#']).0
}

/// What follows `base` in a target that is below it, or else the whole target.
pub fn below<'a>(target: &'a str, base: &str) -> &'a str {
    let on_segment = |rest: &&str| rest.is_empty() || rest.starts_with(['/', '?', '#']);
    target
        .strip_prefix(base)
        .filter(on_segment)
        .unwrap_or(target)
}

pub fn query_of(target: &str) -> &str {
    target.split_once('?').map_or("", |(_, query)| query)
}

/// A target's path as operators are shown it.
pub fn path_for_log(target: &str) -> Cow<'_, str> {
    match without_path_parameters(path_of(target)) {
        Cow::Borrowed(path) => for_log(path),
        Cow::Owned(path) => for_log(&path).into_owned().into(),
    }
}

/// Masks what follows a `;` in each segment, where Java's servers put a session's id.
pub fn without_path_parameters(path: &str) -> Cow<'_, str> {
    if !path.contains(';') {
        return path.into();
    }
    let masked = |segment: &str| match segment.split_once(';') {
        Some((name, _)) => format!("{name};…"),
        None => segment.into(),
    };
    Vec::from_iter(path.split('/').map(masked)).join("/").into()
}

/// A client's text as operators are shown it.
pub fn for_log(path: &str) -> Cow<'_, str> {
    match escape::readable(path) {
        Cow::Borrowed(path) => without_ids(path),
        Cow::Owned(path) => without_ids(&path).into_owned().into(),
    }
}

/// Masks every id in text that is shown to operators. An id can be anywhere in a path, such as
/// behind a gateway's prefix.
pub fn without_ids(text: &str) -> Cow<'_, str> {
    if !text.contains(Id::PREFIX) {
        return text.into();
    }
    let mut pieces = text.split(Id::PREFIX);
    let mut clean = String::from(pieces.next().unwrap_or_default());
    for piece in pieces {
        let rest = piece.trim_start_matches(|it: char| it.is_ascii_hexdigit());
        match piece.len() - rest.len() {
            ..Id::TELLING_DIGITS => clean.extend([Id::PREFIX, piece]),
            _ => clean.extend([Id::PREFIX, "…", rest]),
        }
    }
    clean.into()
}

fn name_of(parameter: &str) -> &str {
    split_before(parameter, &['=']).0
}

/// The last value of a query parameter, decoded as a form's field.
pub fn decoded_parameter(query: &str, name: &str) -> Option<String> {
    let query = escape::restore(query.as_bytes());
    let named = form_urlencoded::parse(&query).filter(|(it, _)| it == name);
    named.last().map(|(_, value)| value.into())
}

/// The last value of a query parameter that longhold itself wrote, and so needs no decoding.
pub fn parameter<'a>(query: &'a str, name: &str) -> Option<&'a str> {
    let found = query.rsplit('&').find(|it| name_of(it) == name)?;
    Some(found.split_once('=').map_or("", |(_, value)| value))
}

pub fn with_parameter(target: &str, name: &str, value: &str) -> String {
    let separator = if target.contains('?') { '&' } else { '?' };
    format!("{target}{separator}{name}={value}")
}

/// Removes the query parameters whose names, as written, satisfy `is_dropped`. No other byte
/// changes.
pub fn without_parameters(url: &str, is_dropped: impl Fn(&str) -> bool) -> Cow<'_, str> {
    let Some((path, query)) = url.split_once('?') else {
        return url.into();
    };
    if !query.split('&').any(|it| is_dropped(name_of(it))) {
        return url.into();
    }
    let kept = query.split('&').filter(|it| !is_dropped(name_of(it)));
    match kept.collect::<Vec<_>>().as_slice() {
        [] => path.into(),
        kept => format!("{path}?{}", kept.join("&")).into(),
    }
}

/// The URL by which clients reach `target`.
pub fn public(prefix: &PublicPrefix, target: &str) -> String {
    on_origin(&prefix.origin, &public_target(prefix, target))
}

/// The path and query by which clients reach `target`, in ASCII and with no escapes.
pub fn public_target(prefix: &PublicPrefix, target: &str) -> String {
    let target = escape::restore(target.as_bytes());
    format!(
        "{}{}",
        prefix.path,
        percent_encode(&target, UNSAFE_IN_HEADER)
    )
}

/// The bytes that a part of a target stands for.
pub fn decoded(text: &str) -> Vec<u8> {
    percent_encoding::percent_decode(&escape::restore(text.as_bytes())).collect()
}

/// With no `origin`, spells `target` so that no client takes its start for a host name.
pub fn on_origin(origin: &str, target: &str) -> String {
    // Browsers skip the tabs in a URL.
    let mut start = target.bytes().filter(|byte| *byte != b'\t');
    match (origin, start.next(), start.next()) {
        ("", Some(b'/'), Some(b'/' | b'\\')) => format!("/.{target}"),
        _ => format!("{origin}{target}"),
    }
}

/// The target that `reference` means in a response to `base`, or `None` if the reference has a
/// scheme or begins with a slash.
///
/// Real URLs hold bytes that RFC 3986 forbids, such as `[` and spaces, and no byte may be respelled.
/// So both are escaped for the resolver, and its result is unescaped.
pub fn resolve(base: &str, reference: &str) -> Option<String> {
    if reference.starts_with('/') {
        return None;
    }
    let (reference, fragment) = split_before(reference, &['#']);
    let reference = utf8_percent_encode(reference, OPAQUE).to_string();
    let reference = UriRelativeStr::new(&reference).ok()?;
    let base = format!("http://{}", utf8_percent_encode(base, OPAQUE));
    let resolved = reference
        .resolve_against(UriAbsoluteStr::new(&base).ok()?)
        .to_string();
    let target = percent_decode_str(resolved.strip_prefix("http://")?).decode_utf8_lossy();
    Some(format!("{target}{fragment}"))
}

/// The path that a cookie set by a response to `target` gets when it names none (RFC 6265).
pub fn default_cookie_path(target: &str) -> &str {
    // A semicolon would end the attribute, and let the URL add attributes of its own.
    let path = split_before(path_of(target), &[';']).0;
    match path.rsplit_once('/') {
        None | Some(("", _)) => "/",
        Some((folder, _)) => folder,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_relative_reference_resolves_as_it_would_in_a_client() {
        for (reference, target) in [
            ("next", "/shop/orders/next"),
            ("./next?a=../b", "/shop/orders/next?a=../b"),
            ("../cart/", "/shop/cart/"),
            ("..", "/shop/"),
            (".", "/shop/orders/"),
            ("../../../../top", "/top"),
            ("a/b:c", "/shop/orders/a/b:c"),
            ("?page=2", "/shop/orders/7?page=2"),
            ("#total", "/shop/orders/7?from=/x#total"),
            ("", "/shop/orders/7?from=/x"),
            ("é %2f%2E%/x?a[]=|#b#", "/shop/orders/é %2f%2E%/x?a[]=|#b#"),
        ] {
            let resolved = resolve("/shop/orders/7?from=/x", reference);
            assert_eq!(resolved.as_deref(), Some(target), "{reference}");
        }
        for absolute in ["/cart", "//example.com/x", "https://example.com", "tel:1"] {
            assert_eq!(resolve("/shop/", absolute), None, "{absolute}");
        }
    }

    #[test]
    fn dropping_a_parameter_keeps_the_rest_byte_for_byte() {
        let without_t = |url| without_parameters(url, |name| name == "t");
        assert_eq!(without_t("/a?t=1"), "/a");
        assert_eq!(without_t("/a?&t=1"), "/a?");
        assert_eq!(without_t("/a?x=%20&t&tt=2&&t=3"), "/a?x=%20&tt=2&");
    }

    #[test]
    fn ids_are_hidden_wherever_they_stand() {
        let id = Id::new([0xab; 16], false);
        assert_eq!(without_ids(&format!("/a/{id}/b/{id}")), "/a/lh_…/b/lh_…");
        assert_eq!(without_ids("/flights/lh_400"), "/flights/lh_400");
    }

    #[test]
    fn a_tab_does_not_hide_the_start_of_a_host_name() {
        let target = resolve("/", "./\t/example.com").unwrap();
        assert_eq!(on_origin("", &target), "/./\t/example.com");
    }

    #[test]
    fn a_target_cannot_name_a_host_or_add_cookie_attributes() {
        assert_eq!(on_origin("", "//example.com/a"), "/.//example.com/a");
        assert_eq!(on_origin("", "/\\example.com"), "/./\\example.com");
        assert_eq!(default_cookie_path("/a/b;Domain=example.com/c"), "/a");
        assert_eq!(default_cookie_path("/login?next=/a/b"), "/");
    }
}
