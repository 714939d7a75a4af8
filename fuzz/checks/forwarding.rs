//! A request's way to the upstream. The input is a target and header lines.

use std::net::Ipv4Addr;

use http::header::{CONNECTION, FORWARDED, HOST};
use http::request::Parts;
use http::{HeaderMap, HeaderValue, Uri};

use super::input::{self, CONFIG, PEER};
use crate::config::{ForwardedHeader, Forwarding, normal_path};
use crate::front::forward;
use crate::message::Caller;
use crate::message::headers::{self, X_FORWARDED_FOR, X_FORWARDED_HOST, X_FORWARDED_PROTO};

const CLIENT: Ipv4Addr = Ipv4Addr::new(192, 0, 2, 7);

pub fn forwarding(data: &[u8]) {
    let (target, rest) = input::line(data);
    let (sent, _) = input::headers(rest);
    a_client_cannot_choose_its_address(&sent);
    nor_can_it_through_forwarded(rest);
    let Ok(uri) = Uri::try_from(target) else {
        return;
    };
    let mut head = input::head(uri.clone(), sent);
    if forward::check(&mut head).is_err() {
        return;
    }
    assert!(head.uri.authority().is_none() && head.uri.path().starts_with('/'));
    assert_eq!(
        (head.uri.path(), head.uri.query()),
        (uri.path(), uri.query())
    );
    let host = head.headers[HOST].as_bytes();
    assert!(!host.iter().any(|byte| b"/\\?#@ \t".contains(byte)));
    no_spelling_gets_past_a_route(&head);
    only_the_documented_headers_change(head);
}

fn a_client_cannot_choose_its_address(sent: &HeaderMap) {
    let trusted = &CONFIG.forwarding;
    let client = CLIENT.to_ipv6_mapped().octets();
    assert_eq!(
        Caller::of(Some(CLIENT.into()), sent, trusted).address,
        client
    );

    // A gateway either adds a header or extends the one that it got.
    let claimed: Vec<_> = headers::values(sent, X_FORWARDED_FOR).collect();
    let added = format!("{CLIENT}, 10.1.1.1");
    let extended = [&claimed.join(&b',')[..], b", ", added.as_bytes()].concat();
    let (mut one, mut other) = (sent.clone(), sent.clone());
    one.append(X_FORWARDED_FOR, added.parse().unwrap());
    other.insert(X_FORWARDED_FOR, HeaderValue::try_from(extended).unwrap());
    let behind_gateway = |headers| Caller::of(PEER.parse().ok(), headers, trusted);
    assert_eq!(
        [&one, &other].map(|it| behind_gateway(it).address),
        [client; 2]
    );
    assert_eq!(
        behind_gateway(sent).is_forwarded,
        headers::members(claimed).count() > 0
    );
}

/// `claimed` is what the client put in the header that the gateway then extends.
fn nor_can_it_through_forwarded(claimed: &[u8]) {
    let forwarding = Forwarding {
        trusted_proxies: CONFIG.forwarding.trusted_proxies.clone(),
        header: Some(ForwardedHeader::Forwarded),
        ..Forwarding::default()
    };
    let added = format!(r#", for="{CLIENT}:80";host="a,b", for=10.1.1.1"#);
    if let Some(value) = input::value(&[input::line(claimed).0, added.as_bytes()].concat()) {
        let headers = HeaderMap::from_iter([(FORWARDED, value)]);
        let caller = Caller::of(PEER.parse().ok(), &headers, &forwarding);
        assert_eq!(caller.address, CLIENT.to_ipv6_mapped().octets());
    }
}

fn no_spelling_gets_past_a_route(head: &Parts) {
    let path = head.uri.path();
    let normal = |path: &str| normal_path(path).trim_end_matches('/').to_owned();
    let wanted = normal(path);
    for segment in wanted.split('/').skip(1) {
        assert!(!matches!(segment, "" | "." | "..") && !segment.contains([';', '\\']));
    }
    let decoded = percent_encoding::percent_decode_str(path).skip(1);
    let escaped: String = decoded.map(|byte| format!("%{byte:02x}")).collect();
    for spelling in [
        format!("/{escaped}"),
        format!("/x/..{path}"),
        path.replace('/', "//"),
    ] {
        assert_eq!(normal(&spelling), wanted, "{spelling}");
    }
    let host = head.headers[HOST]
        .to_str()
        .unwrap_or_default()
        .to_lowercase();
    let is_site = matches!(&*host, "site.test" | "site.test." | "site.test:443");
    let is_report = wanted.split('/').nth(1) == Some("reports");
    let route = CONFIG.route_for(head, &normal_path(path)).unwrap().route;
    match route.name == "site" {
        true => assert!(is_report && host.contains("site.test")),
        false => assert!(!(is_report && is_site)),
    }
}

fn only_the_documented_headers_change(head: Parts) {
    let sent = head.headers.clone();
    let forwarded = input::forwarded(head).headers;
    let last = headers::members(headers::values(&forwarded, X_FORWARDED_FOR)).last();
    assert_eq!(last, Some(PEER.as_bytes()));
    assert_eq!(forwarded[HOST], sent[HOST]);
    assert!(forwarded.contains_key(X_FORWARDED_HOST) && forwarded.contains_key(X_FORWARDED_PROTO));

    let options: Vec<_> = headers::members(headers::values(&sent, CONNECTION)).collect();
    for name in sent.keys() {
        let is_dropped = headers::is_hop_by_hop(name.as_str())
            || input::read_as(name).starts_with("longhold-")
            || options
                .iter()
                .any(|it| it.eq_ignore_ascii_case(name.as_ref()))
            || name == "expect";
        match name.as_str() {
            "host" | "x-forwarded-for" => {}
            "x-forwarded-host" | "x-forwarded-proto" if is_dropped => {}
            _ if is_dropped => assert!(!forwarded.contains_key(name), "{name}"),
            "referer" => {}
            _ => assert_eq!(forwarded.get_all(name), sent.get_all(name), "{name}"),
        }
    }
}
