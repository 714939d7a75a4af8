//! A batch. The input is its header lines, an empty line and its body.

use std::collections::HashSet;

use http::request::Parts;
use http::{HeaderMap, Method, Uri};

use super::input::{self, CONFIG};
use crate::config::normal_path;
use crate::front::batch::{Listing, Plan};
use crate::front::links::Link;
use crate::job::Id;
use crate::message::charset::Text;
use crate::message::{Fields, Head, headers};

const MOST_PARTS: usize = 3;
const HEADER_SIZE: usize = 1024;

pub fn batch(data: &[u8]) {
    let (sent, body) = input::headers(data);
    let outer = input::forwarded(input::head(Uri::default(), sent)).headers;
    let parse = |listing| Plan::parse(&CONFIG, HEADER_SIZE, outer.clone(), listing);
    let text = Text::of(Fields::pack(&outer).content_type(), body);
    let parsed = Listing::of(&text, MOST_PARTS).and_then(parse);
    let Ok(plan) = parsed.inspect_err(|it| assert!(it.detail().len() < 1024)) else {
        return;
    };
    assert!(plan.parts.len() <= MOST_PARTS);
    let mut ids = HashSet::new();
    for part in &plan.parts {
        assert!(ids.insert(part.id.to_string()));
        let head = plan.head(part);
        assert_ne!(head.method, Method::CONNECT);
        let packed = Head::of(&head);
        assert_eq!(packed.to_parts().uri, head.uri);
        assert!(packed.target.len() + packed.fields.to_lines().len() < HEADER_SIZE);
        assert!(head.headers.len() <= 100);
        let length = head.headers.get_all("content-length").iter();
        match length.collect::<Vec<_>>()[..] {
            [] => assert!(part.body.is_empty()),
            ref given => assert_eq!(given, [&part.body.len().to_string()]),
        }
        it_is_for_the_upstream(&head);
        it_speaks_as_its_batch(&head.headers, &outer);
    }
}

fn it_is_for_the_upstream(head: &Parts) {
    assert!(head.uri.authority().is_none());
    assert_eq!(Link::parse(&head.uri, &CONFIG.pending_path), None);
    let path = normal_path(head.uri.path());
    assert!(!matches!(&*path, "/batch" | "/vendor"), "{path}");
    if let ["", "pending", id, ..] = path.split('/').collect::<Vec<_>>()[..] {
        assert!(!Id::is_spelled_like(id), "{path}");
    }
}

fn it_speaks_as_its_batch(part: &HeaderMap, outer: &HeaderMap) {
    let values = |headers: &HeaderMap, wanted: &str| -> Vec<_> {
        let named = headers.iter().filter(|it| input::read_as(it.0) == wanted);
        let mut values: Vec<_> = named.map(|(_, value)| value.clone()).collect();
        values.sort();
        values
    };
    for name in outer.keys().chain(part.keys()) {
        let read_as = input::read_as(name);
        let is_guarded = headers::is_hop_by_hop(&read_as)
            || matches!(&*read_as, "host" | "forwarded" | "x-real-ip" | "expect")
            || read_as.starts_with("x-forwarded-")
            || read_as.starts_with("longhold-");
        let is_own = read_as.starts_with("content-")
            || matches!(&*read_as, "accept-encoding" | "prefer" | "idempotency-key");
        if is_guarded || (outer.contains_key(name) && !is_own) {
            assert_eq!(values(part, &read_as), values(outer, &read_as), "{name}");
        }
    }
}
