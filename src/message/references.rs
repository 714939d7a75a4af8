//! The URL references in a response's headers, which a client resolves against the URL it asked for.

use std::ops::Range;

use http::header::{self, HeaderMap, HeaderName};

use super::{Fields, escape, headers, url};
use crate::config::PublicPrefix;

const NAMES: [HeaderName; 4] = [
    header::LOCATION,
    header::CONTENT_LOCATION,
    header::LINK,
    header::REFRESH,
];

/// Makes relative references and default cookie paths explicit. A client would resolve them against
/// the URL that it asked last, and the upstream meant `target`.
pub fn keep_meaning(fields: &mut HeaderMap, prefix: &PublicPrefix, target: &str) {
    let original = || format!("{}{target}", prefix.path);
    resolve(fields, prefix, target);
    headers::rewrite(fields, header::SET_COOKIE, |cookie| {
        let with_path =
            |path: &str| [cookie, b"; Path=", &escape::restore(path.as_bytes())].concat();
        (!has_path(cookie)).then(|| with_path(url::default_cookie_path(&original())))
    });
}

pub fn resolve(fields: &mut HeaderMap, prefix: &PublicPrefix, target: &str) {
    rewrite(fields, |reference| {
        let resolved = url::resolve(&url::public_target(prefix, target), reference)?;
        Some(url::on_origin(&prefix.origin, &resolved))
    });
}

/// The last `Path` counts, and only if it begins with a slash (RFC 6265).
fn has_path(cookie: &[u8]) -> bool {
    let attributes = cookie.split(|byte| *byte == b';').skip(1);
    let path = attributes.filter(|it| headers::is_named(it, "path")).last();
    let value = path.and_then(|it| it.splitn(2, |byte| *byte == b'=').nth(1));
    value.is_some_and(|value| value.trim_ascii().starts_with(b"/"))
}

/// Replaces each reference for which `resolve` gives another, and leaves every other byte.
pub fn rewrite(fields: &mut HeaderMap, resolve: impl Fn(&str) -> Option<String>) {
    for name in NAMES {
        headers::rewrite(fields, name.clone(), |value| {
            let (mut new, mut copied) = (Vec::new(), 0);
            for span in find(&name, value) {
                let Some(resolved) = resolve(&escape::target(&value[span.clone()])) else {
                    continue;
                };
                new.extend(&value[copied..span.start]);
                if name == header::REFRESH && !value.iter().any(|byte| b";, ".contains(byte)) {
                    new.extend(b"; url=");
                }
                new.extend(&*escape::restore(resolved.as_bytes()));
                copied = span.end;
            }
            (!new.is_empty()).then(|| [&new, &value[copied..]].concat())
        });
    }
}

/// Whether some reference takes its query from the request's.
pub fn need_query(fields: &Fields) -> bool {
    NAMES.iter().any(|name| {
        fields.all(name.as_str()).any(|value| {
            let mut references = find(name, value).into_iter().map(|span| &value[span]);
            references.any(|it| matches!(it.first(), None | Some(b'#')))
        })
    })
}

fn find(name: &HeaderName, value: &[u8]) -> Vec<Range<usize>> {
    match *name {
        header::LINK => in_link(value),
        header::REFRESH => Vec::from([in_refresh(value)]),
        _ => Vec::from_iter(Some(0..value.len())),
    }
}

/// What stands in angle brackets, outside quoted parameters (RFC 8288).
fn in_link(value: &[u8]) -> Vec<Range<usize>> {
    let (mut found, mut at, mut is_quoted) = (Vec::new(), 0, false);
    while let Some(byte) = value.get(at) {
        at += 1;
        match byte {
            b'\\' if is_quoted => at += 1,
            b'"' => is_quoted = !is_quoted,
            b'<' if !is_quoted => {
                let Some(len) = memchr::memchr(b'>', &value[at..]) else {
                    break;
                };
                found.push(at..at + len);
                at += len;
            }
            _ => {}
        }
    }
    found
}

/// The URL in a `Refresh` value, without `url=` and quotes. With no URL the range is empty, and an
/// empty reference means the page itself.
fn in_refresh(value: &[u8]) -> Range<usize> {
    let delay = value
        .iter()
        .take_while(|it| it.is_ascii_digit() || **it == b'.');
    let rest = value[delay.count()..].trim_ascii_start();
    let mut rest = match rest {
        [b';' | b',', after @ ..] => after.trim_ascii_start(),
        _ => rest,
    };
    if let Some((name, after)) = rest.split_at_checked(3)
        && let Some(url) = after.trim_ascii_start().strip_prefix(b"=")
        && name.eq_ignore_ascii_case(b"url")
    {
        rest = url.trim_ascii_start();
    }
    let start = value.len() - rest.len();
    match rest {
        [quote @ (b'"' | b'\''), url @ ..] => {
            start + 1..start + 1 + memchr::memchr(*quote, url).unwrap_or(url.len())
        }
        _ => start..value.len(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_references_in_a_value_change() {
        for (name, sent, served) in [
            (
                header::LINK,
                "<?page=2>; rel=next",
                "</a/b?page=2>; rel=next",
            ),
            (
                header::LINK,
                r#"</x>; title="\"<no>", <c,d>; rel=up, <>, <cut"#,
                r#"</x>; title="\"<no>", </a/c,d>; rel=up, </a/b?q>, <cut"#,
            ),
            (
                header::REFRESH,
                "5; URL = 'done?a=1'",
                "5; URL = '/a/done?a=1'",
            ),
            (header::REFRESH, "0,urls", "0,/a/urls"),
            (header::REFRESH, "0; url=./x", "0; url=/a/x"),
            (header::REFRESH, "0; ../x", "0; /x"),
            (
                header::REFRESH,
                "0; url=https://a.test/",
                "0; url=https://a.test/",
            ),
            (header::REFRESH, "30", "30; url=/a/b?q"),
        ] {
            let mut fields = HeaderMap::from_iter([(name.clone(), sent.parse().unwrap())]);
            rewrite(&mut fields, |it| url::resolve("/a/b?q", it));
            assert_eq!(fields[name], served);
        }
    }
}
