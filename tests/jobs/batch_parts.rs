//! What the upstream sees of one part, and what the result holds of its response.

use serde_json::{Value, json};

use crate::rig::{Rig, assert_answered};
use crate::steps::{KEYED, session};
use crate::support::{Call, Message, Upstream, get, reply};
use crate::tickets::{BATCH, batch, batch_of, text};

/// What the upstream sees of a batch's only part.
#[track_caller]
fn sent(rig: &Rig, batch: Message) -> Message {
    rig.run_to_end(batch, text("ok"));
    rig.upstream.seen().pop().unwrap()
}

/// What the result makes of the answer to a batch's only part.
#[track_caller]
fn shown(rig: &Rig, answer: Message) -> Value {
    let result = rig.exchange(batch_of("POST", &["/part"]), answer);
    result.responses().remove(0)
}

#[test]
fn a_part_inherits_the_outer_headers_that_do_not_describe_the_batch_itself() {
    let rig = Rig::direct(BATCH);
    let outer = batch(json!([{"url": "/part", "headers": {"X-Own": "1"}}]))
        .with("Authorization", "alice")
        .with("X-Tag", "a")
        .with("X-Tag", "b")
        .with("Content-Language", "en")
        .with("Accept-Encoding", "gzip")
        .with("Prefer", "return=minimal")
        .with("Idempotency-Key", "k");
    let seen = sent(&rig, outer);
    assert_eq!(seen.line, "GET /part HTTP/1.1");
    assert_eq!(seen.all("X-Tag"), ["a", "b"]);
    for (name, value) in [
        ("Host", "api.test"),
        ("Authorization", "alice"),
        ("X-Own", "1"),
        ("X-Forwarded-For", "127.0.0.1"),
    ] {
        seen.assert_header(name, value);
    }
    for name in [
        "Content-Type",
        "Content-Language",
        "Accept-Encoding",
        "Prefer",
        "Idempotency-Key",
    ] {
        seen.assert_lacks(name);
    }
}

#[test]
fn a_part_may_repeat_an_inherited_header_and_the_outer_accept_and_user_agent_win() {
    let rig = Rig::direct(BATCH);
    let outer = [
        ("Authorization", "alice"),
        ("Accept", "*/*"),
        ("User-Agent", "sdk"),
    ];
    let headers = json!({"authorization": "alice", "Accept": "text/csv", "User-Agent": "part"});
    let request = batch(json!([{"url": "/part", "headers": headers}]));
    let seen = sent(&rig, outer.iter().fold(request, |it, (n, v)| it.with(n, v)));
    for (name, value) in outer {
        seen.assert_header(name, value);
    }
}

#[test]
fn a_parts_body_is_sent_as_text_as_json_or_from_base64() {
    let rig = Rig::direct(BATCH);
    let json = "application/json";
    for (members, body, content_type) in [
        (
            r#""body": "a=é\n""#,
            "a=é\n".as_bytes(),
            "text/plain; charset=utf-8",
        ),
        (r#""body": {"n":1.50}"#, br#"{"n":1.50}"#, json),
        (
            r#""body_base64": "AP8Q""#,
            &[0, 255, 16],
            "application/octet-stream",
        ),
        (
            r#""body": [], "headers": {"Content-Type": "application/json-patch+json"}"#,
            b"[]",
            "application/json-patch+json",
        ),
    ] {
        let parts = format!(r#"{{"requests": [{{"method": "PUT", "url": "/a", {members}}}]}}"#);
        let seen = sent(&rig, batch(json!([])).with_body(parts));
        assert_eq!((seen.method(), &seen.body[..]), ("PUT", body));
        assert_eq!(seen.header("Content-Type"), Some(content_type), "{members}");
    }
}

#[test]
fn json_stays_json_text_is_a_string_and_anything_else_is_base64() {
    let rig = Rig::direct(BATCH);
    let typed = |body: &[u8], kind| reply(200, body).typed(kind);
    for (answer, member, expected) in [
        (typed(b"[1]", "application/json"), "body", json!([1])),
        (
            typed(b"[1]", "application/a+json ; v=1"),
            "body",
            json!([1]),
        ),
        (typed(b"<a/>", "Image/SVG+XML"), "body", json!("<a/>")),
        (reply(200, "[1]"), "body", json!("[1]")),
        (typed(b"[1]", "text/csv"), "body", json!("[1]")),
        (typed(b"[1", "application/json"), "body", json!("[1")),
        (reply(204, ""), "body", Value::Null),
        (typed(b"png", "image/png"), "body_base64", json!("cG5n")),
        (typed(b"\xff", "text/plain"), "body_base64", json!("/w==")),
        (
            text("zip").with("Content-Encoding", "gzip"),
            "body_base64",
            json!("emlw"),
        ),
    ] {
        let part = shown(&rig, answer);
        assert_eq!(part.get(member), Some(&expected), "{part}");
        assert!(part["body"].is_null() || part.get("body_base64").is_none());
    }
}

#[test]
fn numbers_in_a_json_response_keep_their_digits() {
    let rig = Rig::direct(BATCH);
    let numbers = "[12345678901234567890123,1.10]";
    let answer = text(numbers).typed("application/json");
    let result = rig.exchange(batch_of("GET", &["/part"]), answer);
    assert!(result.text().contains(numbers), "{result:?}");
}

#[test]
fn headers_have_lower_case_names_and_a_repeated_one_is_an_array() {
    let answer = text("ok").with("Link", "<a>").with("LINK", "<b>");
    let part = shown(&Rig::direct(BATCH), answer.with("Keep-Alive", "timeout=5"));
    let headers = &part["headers"];
    assert_eq!(headers["content-type"], "text/plain");
    assert_eq!(headers["link"], json!(["<a>", "<b>"]));
    assert_eq!(headers.get("keep-alive"), None);
}

#[test]
fn a_part_that_answers_with_a_stream_is_read_to_its_end() {
    let stream = text("data: 1\n\n").typed("text/event-stream");
    assert_eq!(shown(&Rig::direct(BATCH), stream)["body"], "data: 1\n\n");
}

#[test]
fn a_part_goes_to_its_own_routes_upstream() {
    let other = Upstream::answering(Call::echo);
    let rig = Rig::direct(&format!(
        "{BATCH}\n[[route]]\npath = '/other'\nmethods = ['PUT']\nupstream = '{}'",
        other.url()
    ));
    let parts = json!([{"url": "/other", "method": "PUT"}, {"url": "/other"}]);
    let result = rig.exchange(batch(parts), text("usual"));
    assert_eq!(result.column("body"), ["/other", "usual"]);
    other.assert_saw(&["PUT /other"]);
    rig.upstream.assert_saw(&["GET /other"]);
}

#[test]
fn a_part_shares_a_call_with_an_identical_read() {
    let rig = Rig::direct(&format!("identity = []\n{BATCH}"));
    let (client, call) = rig.begin(get("/a"));
    let (ticket, last) = rig.run(batch_of("GET", &["/a", "/b"]));
    assert_answered(client, call, "shared");
    last.echo();
    assert_eq!(rig.outcome(&ticket).column("status"), [200; 2]);
    rig.upstream.assert_saw(&["GET /a", "GET /b"]);
}

#[test]
fn a_part_never_gets_the_cookie_of_the_caller_that_it_joined() {
    let rig = Rig::direct(&format!("identity = []\n{BATCH}"));
    let (_alice, call) = rig.begin(get("/me").with("X-User", "alice"));
    let (ticket, last) = rig.run(batch_of("GET", &["/me", "/z"]).with("X-User", "bob"));
    call.answer(session("alice"));
    last.echo();
    let own = rig.upstream.call_to("/me");
    own.assert_header("X-User", "bob");
    own.answer(session("bob"));
    let headers = rig.outcome(&ticket).column("headers");
    assert_eq!(headers[0]["set-cookie"], "sid=bob; Path=/");
}

#[test]
fn a_parts_own_idempotency_key_is_acted_on() {
    let rig = Rig::direct(&format!("{KEYED}\n{BATCH}"));
    let part = json!({"method": "POST", "url": "/pay", "headers": {"Idempotency-Key": "k"}});
    let request = batch(json!([part])).with("Authorization", "alice");
    let first = rig.exchange(request.clone(), text("paid"));
    assert_eq!(rig.fetch(request).column("body"), first.column("body"));
    rig.upstream.assert_saw(&["POST /pay"]);
}

#[test]
fn a_part_over_its_routes_max_request_body_is_not_sent() {
    let rig = Rig::direct(&format!(
        "{BATCH}\n[[route]]\npath = '/small'\nmax_request_body = '1KiB'"
    ));
    let large = json!({"method": "POST", "url": "/small", "body": "x".repeat(1025)});
    let result = rig.exchange(batch(json!([large, {"url": "/other"}])), text("ok"));
    assert_eq!(result.column("status"), [413, 200]);
    rig.upstream.assert_saw(&["GET /other"]);
}
