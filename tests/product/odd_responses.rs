//! Responses that break HTTP's rules. One is carried if its body's end is certain, and is then the last
//! on its connection.

use crate::rig::{Rig, assert_answered};
use crate::support::{get, reply, request};

const IRREGULAR: &str = "irregular_responses_total";

/// Each has the status 200 and the body `ok`, and would leave its connection open.
const CARRIED: [&str; 25] = [
    "HTTP/1.1 200 OK\r\r\nContent-Length: 2\r\r\n\r\r\nok",
    "HTTP/1.1  200  OK\r\nContent-Length: 2\r\n\r\nok",
    "HTTP/1.1\t200\tOK\r\nContent-Length: 2\r\n\r\nok",
    "HTTP/1.1 200.1 OK\r\nContent-Length: 2\r\n\r\nok",
    "HTTP/1.1 200 a\x01b\r\nContent-Length: 2\r\n\r\nok",
    "http/1.2 200 OK\r\nContent-Length: 2\r\n\r\nok",
    "\r\nHTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok",
    "HTTP/1.1 200 OK\r\nX(a): 1\r\nContent-Length: 2\r\n\r\nok",
    "HTTP/1.1 200 OK\r\nHTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok",
    "HTTP/1.1 200 OK\r\n X: 1\r\nContent-Length: 2\r\n\r\nok",
    "HTTP/1.1 200 OK\r\nX: a\0b\rc\r\nContent-Length: 2\r\n\r\nok",
    "HTTP/1.1 200 OK\r\nContent-Length:\r\n 2\r\n\r\nok",
    "HTTP/1.1 200 OK\r\nContent-Length : 2\r\n\r\nok",
    "HTTP/1.1 200 OK\r\nContent-Length: +2\r\n\r\nok",
    "HTTP/1.1 200 OK\r\nContent-Length: 2, 2\r\nContent-Length: 2\r\n\r\nok",
    "HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nokHTTP/1.1 200 OK\r\nContent-Length: 1\r\n\r\nx",
    "HTTP/1.1 200 OK\r\nContent-Length: 2\r\nTransfer-Encoding: identity\r\n\r\nok",
    "HTTP/1.1 200 OK\r\nContent-Length: 9\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nok\r\n0\r\n\r\n",
    "HTTP/1.1 200 OK\r\nTransfer-Encoding: identity, chunked\r\n\r\n2\r\nok\r\n0\r\n\r\n",
    "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked, chunked\r\n\r\n2\r\nok\r\n0\r\n\r\n",
    "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n2\nok\n0\n\n",
    "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nok\r\n0\r\nno header\r\n\r\n",
    "HTTP/1.0 200 OK\r\nConnection: keep-alive\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nok\r\n0\r\n\r\n",
    "HTTP/1.0 200 OK\r\nContent-Length: 2\r\n\r\nok",
    "HTTP/1.1 100 Continue\r\nX(a): 1\r\n\r\nHTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok",
];

#[test]
fn an_irregular_response_is_carried_and_its_connection_is_closed() {
    for rig in Rig::every_way("") {
        for answer in CARRIED {
            println!("{answer:?}");
            let (mut client, mut call) = rig.begin(get("/"));
            call.wire.write(answer);
            rig.follow(client.response()).assert_ok("ok");
            call.wire.assert_closed();
        }
        assert_eq!(rig.total(IRREGULAR), 21);
    }
}

#[test]
fn a_regular_response_leaves_its_connection_for_the_next() {
    let rig = Rig::direct("threads = 1");
    for (method, answer) in [
        ("GET", "HTTP/1.1 200\nContent-Length: 2\nX-Odd: \x01\n\nok"),
        (
            "GET",
            "HTTP/1.0 200 OK\r\nConnection: Keep-Alive\r\nContent-Length: 2\r\n\r\nok",
        ),
        (
            "GET",
            "HTTP/1.1 200 OK\r\nTransfer-Encoding: Chunked\r\n\r\n2 ;a=b\r\nok\r\n0\r\nA: b\r\n\r\n",
        ),
        (
            "GET",
            "HTTP/1.1 102 Processing\r\n\r\nHTTP/1.1 204 No Content\r\n\r\n",
        ),
        (
            "GET",
            "HTTP/1.1 304 Not Modified\r\nContent-Length: 9\r\n\r\n",
        ),
        (
            "HEAD",
            "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n",
        ),
        ("GET", "HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n"),
    ] {
        let (mut client, call) = rig.begin(request(method, "/").with("Connection", "close"));
        assert_eq!(call.connection, 0, "before {answer:?}");
        call.finish(answer);
        assert!(client.response_head().status() < 400, "{answer:?}");
        client.read_until_closed();
    }
    assert_eq!(rig.total(IRREGULAR), 0);
}

#[test]
fn a_204_that_declares_a_body_reaches_an_http_2_client_with_none() {
    let rig = Rig::direct("");
    let client = rig.http2();
    let mut stream = client.send(get("/"));
    let mut call = rig.upstream.call();
    call.wire.write(reply(204, "stray").head());
    stream
        .response()
        .assert_status(204)
        .assert_lacks("Content-Length");
    call.wire.assert_closed();
}

#[test]
fn a_body_that_ends_at_the_close_is_whole() {
    for rig in Rig::every_way("") {
        for rest in [
            "Transfer-Encoding: identity\r\n\r\nok",
            "Transfer-Encoding: binary\r\n\r\nok",
            "Transfer-Encoding: chunked\r\n\r\n2\r\nok\r\n0\r\n",
        ] {
            let (_, response) =
                rig.exchange_bytes(get("/").head(), format!("HTTP/1.1 200 OK\r\n{rest}"));
            response.assert_ok("ok");
        }
    }
}

#[test]
fn the_lines_around_a_bad_one_all_arrive_in_order() {
    let numbered = |n| format!("X-{}: {n}\r\n", n % 100);
    let (before, after): (String, String) = (
        (0..75).map(numbered).collect(),
        (75..150).map(numbered).collect(),
    );
    let odd = "X(a): 1\r\n dropped too\r\nX-Folded: a\r\n\tb\r\nX-Split: a\rSet-Cookie: b\r\n";
    let answer =
        format!("HTTP/1.1 200 Tr\u{e8}s bien\r\n{before}{odd}{after}Content-Length: 2\r\n\r\nok");
    for rig in Rig::every_way("") {
        let (_, response) = rig.exchange_bytes(get("/").head(), &answer);
        assert_eq!(response.assert_ok("ok").line, "HTTP/1.1 200 Tr\u{e8}s bien");
        for n in 0..100 {
            let expected = [n, n + 100]
                .into_iter()
                .filter(|it| *it < 150)
                .map(|it| it.to_string());
            assert_eq!(response.all(&format!("X-{n}")), Vec::from_iter(expected));
        }
        response
            .assert_header("X-Folded", "a b")
            .assert_header("X-Split", "a Set-Cookie: b");
        assert!(!response.head().contains("dropped"), "{response:?}");
    }
}

#[test]
fn a_response_whose_end_is_uncertain_or_whose_head_is_past_a_limit_is_a_502_at_once() {
    let many = "X: 1\r\n".repeat(10_001);
    let large = format!("X: {}", "x".repeat(400 << 10));
    let heads = [
        "Content-Length: 2\r\nContent-Length: 3",
        "Content-Length: -1",
        "Content-Length:",
        "Content-Length\x0b: 2",
        "Transfer Encoding: chunked",
        "Transfer-Encoding: gzip",
        "Transfer-Encoding: gzip, chunked",
        many.trim_end(),
        &large,
    ];
    let answers = heads.map(|it| format!("HTTP/1.1 200 OK\r\n{it}\r\n\r\n"));
    let others = [
        "HTTP/1.1 2000 OK\r\n\r\n",
        "HTTP/1.1 099 X\r\n\r\n",
        "SSH-2.0",
    ]
    .map(String::from);
    for rig in Rig::every_way("") {
        for answer in answers.iter().chain(&others) {
            println!("{answer:.80?}");
            let (mut client, mut call) = rig.begin(get("/"));
            let _ = call.wire.try_write(answer);
            rig.follow(client.response())
                .assert_problem(502, "upstream_failed");
        }
    }
}

#[test]
fn bytes_that_come_on_an_idle_connection_reach_no_later_caller() {
    let rig = Rig::direct("threads = 1");
    let (mut client, mut call) = rig.begin(get("/first"));
    call.wire.write(reply(200, "first").bytes());
    client.response().assert_ok("first");
    call.wire.write(reply(200, "unasked").bytes());
    client.send(get("/second"));
    let next = rig.upstream.call_to("/second");
    assert_ne!(next.connection, call.connection);
    assert_answered(client, next, "second");
}
