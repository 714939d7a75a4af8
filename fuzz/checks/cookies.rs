//! Cookies, both ways. The input is a target, a `Set-Cookie`, and then two callers' `Cookie`
//! headers, a line each, with a `|` between the callers.

use http::header::{COOKIE, SET_COOKIE};
use http::{HeaderMap, HeaderValue, Uri, Version};

use super::input;
use crate::message::references::keep_meaning;
use crate::message::{Arrival, Caller, Head};

type Pair<'a> = (&'a [u8], &'a [u8]);

pub fn cookies(data: &[u8]) {
    let (target, rest) = input::line(data);
    let (set_cookie, rest) = input::line(rest);
    if let (Some(target), Some(cookie)) = (input::target(target), input::value(set_cookie)) {
        a_cookie_keeps_its_path(&target, cookie);
    }
    let (one, other) = input::split_at(rest, b'|');
    let [one, other] = [one, other].map(|it| input::repeated("cookie", it));
    let key = |sent, version| arrive(sent, version).read_key();
    assert!(key(&one, Version::HTTP_11) == key(&one, Version::HTTP_2));
    if identity(&one) != identity(&other) {
        assert!(key(&one, Version::HTTP_2) != key(&other, Version::HTTP_11));
    }
    // Callers who are only taken to be identified would share their private responses.
    let has_value = identity(&one)
        .iter()
        .any(|it| !matches!(*it, b"" | b"\"\""));
    assert_eq!(arrive(&one, Version::HTTP_11).is_identified(), has_value);
}

pub fn arrive(sent: &HeaderMap, version: Version) -> Arrival {
    let mut head = input::head(Uri::default(), sent.clone());
    head.version = version;
    let head = input::forwarded(head);
    assert_eq!(sent_pairs(&head.headers), sent_pairs(sent));
    assert!(version != Version::HTTP_2 || head.headers.get_all(COOKIE).iter().count() <= 1);
    Arrival {
        route: input::route("site").clone(),
        head: Head::of(&head),
        body: Default::default(),
        known_digest: Default::default(),
        caller: Caller::of(input::PEER.parse().ok(), sent, &Default::default()),
    }
}

/// Every value that a server might take for the cookie `uid`.
fn identity(headers: &HeaderMap) -> Vec<&[u8]> {
    let pairs = sent_pairs(headers).into_iter();
    let named = pairs.filter(|(name, _)| name.eq_ignore_ascii_case(b"uid"));
    named.map(|(_, value)| value).collect()
}

fn sent_pairs(headers: &HeaderMap) -> Vec<Pair<'_>> {
    let all = headers.get_all(COOKIE).into_iter().flat_map(pairs);
    all.filter(|(name, value)| name.len() + value.len() > 0)
        .collect()
}

fn pairs(header: &HeaderValue) -> impl Iterator<Item = Pair<'_>> {
    header.as_bytes().split(|byte| *byte == b';').map(|pair| {
        let (name, value) = input::split_at(pair, b'=');
        (name.trim_ascii(), value.trim_ascii())
    })
}

fn a_cookie_keeps_its_path(target: &Uri, sent: HeaderValue) {
    let mut fields = HeaderMap::from_iter([(SET_COOKIE, sent.clone())]);
    keep_meaning(
        &mut fields,
        &input::route("site").public_prefix,
        &target.to_string(),
    );
    let before = stored(&sent, target.path());
    let after = stored(&fields[SET_COOKIE], "/pending/id");
    assert_eq!(after.0, before.0);
    // No attribute can spell a path that holds a semicolon.
    match before.1.contains(&b';') {
        true => assert!(before.1.starts_with(after.1)),
        false => assert_eq!(after.1, before.1),
    }
}

/// What a browser keeps of a cookie that was set at `url_path`: all but its path, and its path.
fn stored<'a>(cookie: &'a HeaderValue, url_path: &'a str) -> (Vec<Pair<'a>>, &'a [u8]) {
    let folder = &url_path.as_bytes()[..url_path.rfind('/').unwrap().max(1)];
    let (mut rest, mut path) = (Vec::new(), folder);
    for (name, value) in pairs(cookie) {
        if rest.is_empty() || !name.eq_ignore_ascii_case(b"path") {
            rest.push((name, value));
        } else {
            path = if value.starts_with(b"/") {
                value
            } else {
                folder
            };
        }
    }
    (rest, path)
}
