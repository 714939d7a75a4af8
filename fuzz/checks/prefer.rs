//! The `Prefer` header. Each line of the input is one.

use http::HeaderMap;

use super::input;
use crate::front::prefer::Prefer;

pub fn prefer(data: &[u8]) {
    let sent = input::repeated("prefer", data);
    let mut forwarded = sent.clone();
    let prefer = Prefer::take(&mut forwarded);
    assert_eq!(prefer, Prefer::of(&sent));
    let route = input::route("site");
    assert!(prefer.wait_on(route) <= route.hold);

    let mut others = preferences(&sent);
    assert_eq!(
        prefer.is_async,
        others.iter().any(|it| is(it, "respond-async"))
    );
    others.retain(|it| !is(it, "respond-async") && !is(it, "wait"));
    assert_eq!(preferences(&forwarded), others, "{forwarded:?}");
    if prefer == Prefer::default() {
        assert_eq!(forwarded, sent);
    }
}

fn is(preference: &[u8], name: &str) -> bool {
    let token = input::split_at(input::split_at(preference, b';').0, b'=').0;
    token.trim_ascii().eq_ignore_ascii_case(name.as_bytes())
}

/// A second reading of the list syntax, to set against the product's.
fn preferences(headers: &HeaderMap) -> Vec<&[u8]> {
    let mut found = Vec::new();
    for value in headers.values().map(|it| it.as_bytes()) {
        let (mut start, mut at) = (0, 0);
        while at < value.len() {
            if value[at] == b',' {
                found.push(value[start..at].trim_ascii());
                start = at + 1;
            } else if value[at] == b'"' {
                at += 1;
                while at < value.len() && value[at] != b'"' {
                    at += if value[at] == b'\\' { 2 } else { 1 };
                }
            }
            at += 1;
        }
        found.push(value[start..].trim_ascii());
    }
    found.retain(|it| !it.is_empty());
    found
}
