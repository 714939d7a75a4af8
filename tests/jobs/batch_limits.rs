//! A part obeys the limits of a request, and a batch those of memory.

use serde_json::{Map, Value, json};

use crate::rig::{MIB, Rig, assert_mentions};
use crate::stores::{SQLITE, Store};
use crate::support::{Message, get, post};
use crate::tickets::{BATCH, batch, batch_of};

on_every_store! {
    a_huge_value_in_any_field_is_refused_in_a_few_words,
    a_part_has_at_most_100_headers_with_those_it_inherits,
    a_parts_head_is_within_header_size_with_what_it_inherits,
    a_url_is_no_longer_than_a_requests_whatever_header_size_is,
    each_part_counts_against_memory,
    escapes_count_as_the_text_that_they_stand_for,
}

#[track_caller]
fn assert_refused(rig: &Rig, request: Message, causes: &[&str]) {
    let response = rig.fetch(request.asynchronous());
    let problem = response.assert_problem(400, "bad_request").json();
    assert!(response.body.len() < 512, "{response:?}");
    assert_mentions(problem["detail"].as_str().unwrap(), causes);
}

/// What the upstream sees of a batch's only part, which must be accepted.
#[track_caller]
fn sent(rig: &Rig, request: Message) -> Message {
    let (ticket, call) = rig.run(request);
    // The id is added as the request is sent, and counts against no limit.
    let seen = call.request.clone().without("X-Request-Id");
    call.ok("done");
    assert_eq!(rig.outcome(&ticket).column("status"), [200]);
    seen
}

fn headers(count: usize) -> Map<String, Value> {
    let header = |number| (format!("x-{number}"), json!("1"));
    (0..count).map(header).collect()
}

fn a_huge_value_in_any_field_is_refused_in_a_few_words(store: Store) {
    let rig = store.direct(BATCH);
    let text = format!("\"{}\"", "a".repeat(MIB));
    let list = format!("[{}0]", "0,".repeat(MIB / 2));
    let long_name = format!("\"X-Forwarded-{}\"", "a".repeat(30_000));
    let bad_name = format!("\"{}\"", " ".repeat(30_000));
    let many = Value::from(headers(40_000));
    for (fields, cause) in [
        (format!(r#""id": {list}"#), "`id` must be"),
        (format!(r#""id": {many}"#), "`id` must be"),
        (format!(r#""id": 0.{}"#, "1".repeat(MIB)), "`id` must be"),
        (format!(r#""id": {text}"#), "`id` is longer"),
        (format!(r#""method": {text}"#), "header_size"),
        (format!(r#""method": {list}"#), "`method` must be"),
        (format!(r#""headers": {text}"#), "`headers` must be"),
        (format!(r#""headers": {many}"#), "100 headers"),
        (format!(r#""headers": {{"a": {text}}}"#), "header_size"),
        (format!(r#""headers": {{{text}: "a"}}"#), "header_size"),
        (format!(r#""headers": {{"a": {list}}}"#), "must be a string"),
        (format!(r#""headers": {{{long_name}: ""}}"#), "cannot set"),
        (format!(r#""headers": {{{bad_name}: ""}}"#), "not valid"),
        (format!(r#""body_base64": {list}"#), "not base64"),
        (format!("{text}: 1"), "unknown"),
        (format!(r#""url": {text}"#), "twice"),
        (r#""a": 1,"#.repeat(100_000) + r#""a": 1"#, "too many"),
    ] {
        let body = format!(r#"{{"requests": [{{"url": "/a"}}, {{"url": "/b", {fields}}}]}}"#);
        assert_refused(&rig, post("/batch", body), &["requests[1]", cause]);
    }
    for (body, cause) in [
        (format!(r#"{{"requests": [{{"url": {text}}}]}}"#), "size"),
        (format!(r#"{{"requests": [{text}]}}"#), "object"),
        (format!(r#"{{"requests": {text}}}"#), "list"),
        (format!("{{{text}: 1}}"), "unknown"),
        (text, "object"),
    ] {
        assert_refused(&rig, post("/batch", body), &[cause]);
    }
    rig.forwarded(get("/witness"));
    rig.upstream.assert_saw(&["GET /witness"]);
}

fn a_part_has_at_most_100_headers_with_those_it_inherits(store: Store) {
    let rig = store.direct(BATCH);
    let with = |count| batch(json!([{"url": "/a", "headers": headers(count)}]));
    // Host and three X-Forwarded-* headers are inherited.
    sent(&rig, with(96)).assert_header("x-95", "1");
    assert_refused(&rig, with(97), &["100 headers"]);
    assert_refused(&rig, with(96).with("X-Key", "1"), &["100 headers"]);
    rig.upstream.assert_calls(1);
}

fn a_parts_head_is_within_header_size_with_what_it_inherits(store: Store) {
    let rig = store.direct(&format!("{BATCH}\n[limits]\nheader_size = '2KiB'"));
    let with = |size| batch(json!([{"url": "/a", "headers": {"x-a": "a".repeat(size)}}]));
    let room = 2048 - sent(&rig, with(1)).head().len() + 1;
    assert_eq!(sent(&rig, with(room)).head().len(), 2048);
    let long_url = batch_of("GET", &["/a".repeat(1000)]);
    for request in [with(room + 1), with(room).with("X-Key", "1"), long_url] {
        assert_refused(&rig, request, &["requests[0]", "limits.header_size"]);
    }
    rig.upstream.assert_calls(2);
}

fn a_url_is_no_longer_than_a_requests_whatever_header_size_is(store: Store) {
    let rig = store.direct(&format!("{BATCH}\n[limits]\nheader_size = '1MiB'"));
    let request = batch_of("GET", &["/a".repeat(40_000)]);
    assert_refused(&rig, request, &["`url` is longer"]);
}

fn each_part_counts_against_memory(store: Store) {
    let rig = store.direct(&format!("{BATCH}\n[limits]\nmemory = '1MiB'"));
    let small_parts = batch(vec![json!({"url": "/"}); 10_000].into());
    let response = rig.fetch(small_parts.asynchronous());
    response.assert_problem(503, "overloaded");
    sent(&rig, batch_of("GET", &["/a"]));
    rig.upstream.assert_saw(&["GET /a"]);
}

fn escapes_count_as_the_text_that_they_stand_for(store: Store) {
    let rig = store.direct(&format!("{BATCH}\n[limits]\nheader_size = '2KiB'"));
    let value = r"\u0061".repeat(1500);
    let part = format!(r#""\u0075rl": "\/a", "headers": {{"x": "{value}"}}"#);
    let body = format!(r#"{{"requests": [{{{part}, "body_base64": "Pz8\/"}}]}}"#);
    let seen = sent(&rig, post("/batch", body));
    seen.assert_header("x", &"a".repeat(1500));
    assert_eq!((seen.target(), &*seen.text()), ("/a", "???"));
}

#[test]
fn an_accepted_batch_resumes_under_a_lower_header_size() {
    let mut rig = SQLITE.direct(BATCH);
    let part = json!({"url": "/a", "headers": {"x-a": "a".repeat(4000)}});
    let (ticket, _interrupted) = rig.run(batch(json!([part])));
    let launch = rig.proxy.kill();
    rig.proxy = launch.env("LONGHOLD_LIMITS_HEADER_SIZE", "1KiB").start();
    rig.upstream.call_to("/a").echo();
    assert_eq!(rig.outcome(&ticket).column("body"), ["/a"]);
}
