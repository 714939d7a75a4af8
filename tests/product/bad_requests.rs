//! Requests that are malformed, oversized or stalled.

use crate::rig::{Rig, assert_answered, assert_mentions};
use crate::support::{Message, get, post, request};

const IMPATIENT: &str = "[limits]\nread_timeout = '300ms'";

/// Sends `bytes` beside a running job, checks that they reach nobody, and returns their answer.
#[track_caller]
fn refusal(config: &str, bytes: impl AsRef<[u8]>) -> Message {
    let rig = Rig::direct(config);
    let (bystander, call) = rig.begin(get("/bystander"));
    let mut client = rig.connect();
    client.write(bytes);
    let response = client.response();
    assert_answered(bystander, call, "untouched");
    rig.upstream.assert_saw(&["GET /bystander"]);
    response
}

fn chunked_head() -> String {
    request("POST", "/")
        .with("Transfer-Encoding", "chunked")
        .head()
}

/// Lets `read_timeout` pass on the proxy's own clock.
fn outlast_read_timeout(rig: &Rig) {
    let mut stalled = rig.connect();
    stalled.write("GET /stalled HTTP/1.1\r\nHo");
    stalled.assert_closed();
}

#[test]
fn a_malformed_request_gets_400() {
    for malformed in [
        "no request at all\r\n\r\n".to_owned(),
        "GET /a b HTTP/1.1\r\nHost: api.test\r\n\r\n".to_owned(),
        get("/").with("Bad Name", 1).head(),
        get("/").without("Host").head(),
        get("/").with("Host", "other.test").head(),
        get("/").with("X-Null", "a\0b").head(),
        get("/").with("Content-Length", "-1").head(),
        post("/", "a").with("Content-Length", 2).head(),
        request("POST", "/")
            .with("Transfer-Encoding", "gzip")
            .head(),
        chunked_head() + "not a size\r\n",
    ] {
        println!("{malformed:?}");
        refusal("", malformed).assert_problem(400, "bad_request");
    }
}

#[test]
fn a_request_whose_framing_is_ambiguous_reaches_nobody_and_ends_its_connection() {
    let rig = Rig::direct("");
    let chunks = "3\r\none\r\n0\r\n\r\n";
    for (framing, body, cause) in [
        (
            "Content-Length: 4\r\nTransfer-Encoding: chunked",
            chunks,
            "both",
        ),
        (
            "Transfer-Encoding: chunked\r\nContent-Length: x",
            chunks,
            "one number",
        ),
        (
            "Content-Length: 3\r\nContent-Length: 4",
            "one",
            "one number",
        ),
        ("Content-Length: 3, 3", "one", "one number"),
        ("Content-Length: +3", "one", "one number"),
        ("Content-Length: 3\x0b", "one", "one number"),
        ("Content-Length : 3", "one", "malformed"),
        ("X: 1\r\n Content-Length: 3", "one", "malformed"),
        ("X: 1\rContent-Length: 3", "one", "malformed"),
        ("Transfer-Encoding: \x0bchunked", chunks, "chunked"),
        ("Transfer-Encoding: identity", "one", "chunked"),
        ("Transfer-Encoding: chunked, chunked", chunks, "once"),
        (
            "Transfer-Encoding: chunked\r\nTransfer-Encoding: chunked",
            chunks,
            "once",
        ),
        (
            "Transfer-Encoding: chunked",
            "3;a\none\r\n0\r\n\r\n",
            "chunked",
        ),
        (
            "Transfer-Encoding: chunked",
            "3\r\noneX\r\n0\r\n\r\n",
            "chunked",
        ),
        (
            "Transfer-Encoding: chunked",
            "10000000000000003\r\none\r\n0\r\n\r\n",
            "chunked",
        ),
        ("Transfer-Encoding: chunked", "3\r\none\r\n0\r\n", "chunked"),
    ] {
        println!("{framing:?} {body:?}");
        let (mut client, hidden) = (rig.connect(), get("/hidden").head());
        client.write(format!(
            "POST / HTTP/1.1\r\nHost: a\r\n{framing}\r\n\r\n{body}{hidden}"
        ));
        let response = client.response();
        assert_mentions(
            &response.assert_problem(400, "bad_request").text(),
            &[cause],
        );
        client.assert_closed();
    }
    rig.upstream.assert_calls(0);
}

#[test]
fn a_host_that_a_url_would_read_as_another_gets_400() {
    for host in ["a@b", "a/b", "a\\b", "a?b", "a#b", "a b", "a\x01b"] {
        refusal("", get("/").replacing("Host", host).head()).assert_problem(400, "bad_request");
    }
}

#[test]
fn bytes_that_cannot_begin_a_request_are_refused_without_a_line_break() {
    refusal("", b"\x16\x03\x01\x02\x00").assert_problem(400, "bad_request");
}

#[test]
fn a_line_that_never_ends_or_a_thousand_and_one_headers_get_431() {
    let endless = format!("GET / HTTP/1.1\r\nX: {}", "x".repeat(70_000));
    let many = (0..1000).fold(get("/"), |request, n| request.with(&format!("X-{n}"), 1));
    for head in [endless, many.head()] {
        refusal("", head).assert_problem(431, "request_too_large");
    }
}

#[test]
fn an_oversized_body_gets_413_before_it_is_sent() {
    let announced = post("/", [0; 1025]);
    for head in [
        announced.head(),
        announced.with("Expect", "100-continue").head(),
    ] {
        refusal("max_request_body = '1KiB'", head).assert_problem(413, "request_too_large");
    }
}

#[test]
fn a_chunked_body_gets_413_as_soon_as_it_outgrows_the_limit() {
    let unfinished = format!("{}401\r\n{}\r\n", chunked_head(), "x".repeat(0x401));
    refusal("max_request_body = '1KiB'", unfinished).assert_problem(413, "request_too_large");
}

#[test]
fn a_body_of_exactly_the_limit_is_accepted() {
    let rig = Rig::direct("max_request_body = '1KiB'");
    assert_eq!(rig.forwarded(post("/", [7; 1024])).body, [7; 1024]);
}

#[test]
fn an_oversized_head_gets_431() {
    let config = "[limits]\nheader_size = '16KiB'";
    let with_cookie = |size| get("/").with("Cookie", "c".repeat(size));
    refusal(config, with_cookie(20_000).head()).assert_problem(431, "request_too_large");
    Rig::direct(config).forwarded(with_cookie(15_000));
}

#[test]
fn a_stalled_body_gets_400_and_never_reaches_the_upstream() {
    let rig = Rig::direct(IMPATIENT);
    let mut client = rig.connect();
    client.write(post("/orders", "onetwo").head() + "one");
    client.response().assert_problem(400, "bad_request");
    client.assert_closed();
    rig.upstream.assert_calls(0);
}

#[test]
fn a_body_that_its_client_cuts_short_never_reaches_the_upstream() {
    let rig = Rig::direct("");
    let mut client = rig.connect();
    client.write(post("/orders", "onetwo").head() + "one");
    client.half_close();
    client.read_until_closed();
    rig.forwarded(get("/next"));
    rig.upstream.assert_saw(&["GET /next"]);
}

#[test]
fn a_stalled_head_is_cut_while_a_held_request_is_not() {
    let rig = Rig::direct(IMPATIENT);
    let (client, call) = rig.begin(post("/orders", "one"));
    outlast_read_timeout(&rig);
    assert_answered(client, call, "made");
    rig.upstream.assert_saw(&["POST /orders"]);
}

#[test]
fn a_connection_idle_for_longer_than_read_timeout_is_still_usable() {
    let rig = Rig::direct(IMPATIENT);
    let mut client = rig.connect();
    for target in ["/after-connecting", "/after-a-response"] {
        outlast_read_timeout(&rig);
        client.send(get(target));
        client = assert_answered(client, rig.upstream.call_to(target), "ok");
    }
}

#[test]
fn idle_timeout_closes_an_idle_connection_but_not_a_held_one() {
    let rig = Rig::direct("[limits]\nidle_timeout = '1s'");
    let (held, held_call) = rig.begin(get("/slow"));
    let (client, call) = rig.begin(get("/quick"));
    assert_answered(client, call, "ok").assert_closed();
    assert_answered(held, held_call, "done").assert_closed();
}
