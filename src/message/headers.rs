//! What HTTP says about headers that cross a proxy.

use http::header::{self, HeaderMap, HeaderName, HeaderValue};
use smallvec::SmallVec;

use super::escape;

pub const X_FORWARDED_FOR: HeaderName = HeaderName::from_static("x-forwarded-for");
pub const X_FORWARDED_HOST: HeaderName = HeaderName::from_static("x-forwarded-host");
pub const X_FORWARDED_PROTO: HeaderName = HeaderName::from_static("x-forwarded-proto");
/// The authentication schemes that log in a connection.
pub const CONNECTION_SCHEMES: [&str; 4] = ["NTLM", "Negotiate", "Nego2", "Kerberos"];

/// The members of comma-separated header values.
pub fn members<'a>(values: impl IntoIterator<Item = &'a [u8]>) -> impl Iterator<Item = &'a [u8]> {
    let values = values.into_iter();
    let members = values.flat_map(|value| value.split(|byte| *byte == b','));
    members.map(<[u8]>::trim_ascii).filter(|it| !it.is_empty())
}

/// Splits at each `mark` that is outside quoted strings, and skips empty pieces.
pub fn split_outside_quotes(value: &[u8], mark: u8) -> impl Iterator<Item = &[u8]> {
    let (mut is_quoted, mut is_escaped) = (false, false);
    let pieces = value.split(move |byte| {
        match byte {
            _ if std::mem::take(&mut is_escaped) => {}
            b'\\' => is_escaped = is_quoted,
            b'"' => is_quoted = !is_quoted,
            _ => return *byte == mark && !is_quoted,
        }
        false
    });
    pieces.map(<[u8]>::trim_ascii).filter(|it| !it.is_empty())
}

/// A parameter of a value such as a media type, without its quotes.
pub fn parameter(value: &[u8], name: &str) -> Option<Vec<u8>> {
    let pair = (split_outside_quotes(value, b';').skip(1)).find(|it| is_named(it, name))?;
    Some(unquote(
        pair[memchr::memchr(b'=', pair)? + 1..].trim_ascii(),
    ))
}

/// What a quoted string stands for. A bare value stands for itself.
pub fn unquote(value: &[u8]) -> Vec<u8> {
    let [b'"', inner @ .., b'"'] = value else {
        return value.to_vec();
    };
    let mut bytes = inner.iter().copied();
    let unescape = || match bytes.next()? {
        b'\\' => bytes.next(),
        plain => Some(plain),
    };
    std::iter::from_fn(unescape).collect()
}

pub fn values(headers: &HeaderMap, name: HeaderName) -> impl Iterator<Item = &[u8]> {
    headers.get_all(name).into_iter().map(HeaderValue::as_bytes)
}

/// Joins repeated values into one, and skips the empty ones.
pub fn joined<'a>(values: impl Iterator<Item = &'a HeaderValue>, separator: &str) -> HeaderValue {
    let values = values
        .map(HeaderValue::as_bytes)
        .filter(|it| !it.is_empty());
    let list = values.collect::<Vec<_>>().join(separator.as_bytes());
    HeaderValue::try_from(list).expect("header values stay valid when joined")
}

/// Refuses only what could end a host's name within a URL, so that an upstream cannot read another.
pub fn is_host(host: &[u8]) -> bool {
    !(host.iter()).any(|it| {
        matches!(
            *it,
            0..=b' ' | b'@' | b'/' | b'\\' | b'?' | b'#' | escape::LEAD
        )
    })
}

/// Whether a header's name or a method may have this byte.
pub fn is_token(byte: u8) -> bool {
    static IS_TOKEN: [bool; 256] = {
        let (mut table, mut byte) = ([false; 256], 0_u8);
        while byte < 127 {
            table[byte as usize] = byte.is_ascii_alphanumeric()
                || matches!(byte, b'!' | b'#'..=b'\'' | b'*' | b'+' | b'-' | b'.' | b'^'..=b'`' | b'|' | b'~');
            byte += 1;
        }
        table
    };
    IS_TOKEN[usize::from(byte)]
}

/// Removes only the spaces and tabs that HTTP allows around a value.
pub fn trim(mut value: &[u8]) -> &[u8] {
    while let [b' ' | b'\t', rest @ ..] | [rest @ .., b' ' | b'\t'] = value {
        value = rest;
    }
    value
}

/// Decimal digits, and nothing else.
pub fn number(value: &[u8]) -> Option<u64> {
    let add = |sum: u64, byte: &u8| {
        sum.checked_mul(10)?
            .checked_add(char::from(*byte).to_digit(10)?.into())
    };
    value.iter().try_fold(0, add).filter(|_| !value.is_empty())
}

/// A member without the parameters or the argument that follow its name.
pub fn name_of(member: &[u8]) -> &[u8] {
    let end = member.iter().position(|byte| matches!(byte, b';' | b'='));
    member[..end.unwrap_or(member.len())].trim_ascii()
}

pub fn is_named(member: &[u8], name: &str) -> bool {
    member.len() >= name.len() && name_of(member).eq_ignore_ascii_case(name.as_bytes())
}

pub fn has_member<'a>(values: impl IntoIterator<Item = &'a [u8]>, name: &str) -> bool {
    members(values).any(|member| is_named(member, name))
}

/// What follows `scheme` in the first `Authorization` header that uses it.
pub fn credentials<'a>(headers: &'a HeaderMap, scheme: &str) -> Option<&'a [u8]> {
    values(headers, header::AUTHORIZATION).find_map(|value| strip_scheme(scheme, value))
}

/// The token of a login that would authenticate the whole connection rather than one request.
pub fn login_token<'a>(mut authorization: impl Iterator<Item = &'a [u8]>) -> Option<&'a [u8]> {
    authorization.find_map(|value| {
        CONNECTION_SCHEMES
            .iter()
            .find_map(|it| strip_scheme(it, value))
    })
}

/// The challenges of a 401 that use one of `schemes`, each as what follows the scheme's name.
pub fn challenges<'a>(
    values: impl IntoIterator<Item = &'a [u8]>,
    schemes: &[&str],
) -> impl Iterator<Item = &'a [u8]> {
    members(values).filter_map(move |it| schemes.iter().find_map(|scheme| strip_scheme(scheme, it)))
}

fn strip_scheme<'a>(scheme: &str, value: &'a [u8]) -> Option<&'a [u8]> {
    let end = value.iter().position(u8::is_ascii_whitespace);
    let (name, rest) = value.split_at(end.unwrap_or(value.len()));
    (name.eq_ignore_ascii_case(scheme.as_bytes())).then(|| rest.trim_ascii())
}

/// `name` must be in lower case.
pub fn is_hop_by_hop(name: impl AsRef<[u8]>) -> bool {
    matches!(
        name.as_ref(),
        b"connection"
            | b"keep-alive"
            | b"proxy-authenticate"
            | b"proxy-authorization"
            | b"proxy-connection"
            | b"te"
            | b"trailer"
            | b"transfer-encoding"
            | b"upgrade"
    )
}

/// Writes a header as HTTP/1 has it. Its name, which must be in lower case, goes out in Title-Case.
pub fn write_line(head: &mut Vec<u8>, name: &[u8], value: &[u8]) {
    let start = head.len();
    head.extend_from_slice(name);
    for word in head[start..].split_mut(|byte| *byte == b'-') {
        if let [first, ..] = word {
            first.make_ascii_uppercase();
        }
    }
    head.extend_from_slice(b": ");
    head.extend_from_slice(value);
    head.extend_from_slice(b"\r\n");
}

/// Drops the headers that describe one connection, and any for which `also` holds.
pub fn drop_hop_by_hop(headers: &mut HeaderMap, also: impl Fn(&str) -> bool) {
    let mut dropped = SmallVec::<[HeaderName; 4]>::new();
    for name in headers.keys() {
        match name.as_str() {
            "connection" => {
                let named = members(values(headers, header::CONNECTION))
                    .filter(|it| !it.eq_ignore_ascii_case(b"keep-alive"))
                    .filter_map(|it| HeaderName::from_bytes(it).ok());
                dropped.extend(named.filter(|it| it != header::HOST));
            }
            other if is_hop_by_hop(other) || also(other) => {}
            _ => continue,
        }
        dropped.push(name.clone());
    }
    for name in dropped {
        headers.remove(name);
    }
}

/// Replaces each value of `name` for which `rewrite` gives another. Both are as on the wire, unescaped.
pub fn rewrite(
    headers: &mut HeaderMap,
    name: HeaderName,
    rewrite: impl Fn(&[u8]) -> Option<Vec<u8>>,
) {
    if !headers.contains_key(&name) {
        return;
    }
    if let header::Entry::Occupied(mut entry) = headers.entry(name) {
        for value in entry.iter_mut() {
            let new = rewrite(&escape::restore(value.as_bytes()))
                .and_then(|it| escape::header_value(&it));
            if let Some(new) = new {
                *value = new;
            }
        }
    }
}

/// Like [`rewrite`], for headers that hold a URL. That is escaped as a target is.
pub fn rewrite_url(
    headers: &mut HeaderMap,
    name: HeaderName,
    new: impl Fn(&str) -> Option<String>,
) {
    rewrite(headers, name, |value| {
        Some(escape::restore(new(&escape::target(value))?.as_bytes()).into())
    });
}
