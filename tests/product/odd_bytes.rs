//! Targets and header values are bytes. They pass unchanged, also those that HTTP's grammar forbids.

use crate::rig::{Rig, assert_answered, assert_mentions};
use crate::support::metrics::HOLDS;
use crate::support::stores::{SQLITE, Store};
use crate::support::{Message, get, post, reply};

const OK: &str = "HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok";
/// The last is how the proxy itself spells the byte 1.
const VALUES: [&[u8]; 5] = [
    b"a=1\x012",
    b"\x0b\x7f\x0c",
    b"caf\xe9\xff",
    b"\xf4",
    "\u{10fe01}".as_bytes(),
];

fn head(target: &[u8], headers: &[u8]) -> Vec<u8> {
    [
        b"GET ",
        target,
        b" HTTP/1.1\r\nHost: api.test\r\n",
        headers,
        b"\r\n",
    ]
    .concat()
}

fn line(name: &str, value: &[u8]) -> Vec<u8> {
    [name.as_bytes(), b": ", value, b"\r\n"].concat()
}

fn ok_with(headers: &[u8]) -> Vec<u8> {
    [
        b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n",
        headers,
        b"\r\nok",
    ]
    .concat()
}

#[test]
fn a_target_reaches_the_upstream_byte_for_byte() {
    let every_byte = Vec::from_iter((b'!'..=255).filter(|it| !b"#?".contains(it)));
    for rig in Rig::every_way("") {
        for target in [
            br#"/r?ids=["a"]"#,
            "/r/é?q=ü".as_bytes(),
            "/\u{10fe22}?\u{10fe22}".as_bytes(),
            &[b"/", &every_byte[..], b"?", &every_byte].concat(),
        ] {
            let (seen, response) = rig.exchange_bytes(head(target, b""), OK);
            seen.assert_received([b"GET ", target, b" HTTP/1.1\r\n"].concat());
            response.assert_ok("ok");
        }
    }
}

#[test]
fn a_header_value_passes_byte_for_byte_both_ways() {
    for config in ["", "header_case = 'preserve'"] {
        for rig in Rig::every_way(config) {
            for value in VALUES {
                let set_cookie = line("Set-Cookie", &[value, b"; Path=/"].concat());
                let request = head(b"/", &line("Cookie", value));
                let (seen, response) = rig.exchange_bytes(request, ok_with(&set_cookie));
                seen.assert_received(line("Cookie", value));
                response.assert_ok("ok").assert_received(set_cookie);
            }
        }
    }
}

#[test]
fn a_body_that_looks_like_a_head_or_an_escape_is_left_alone() {
    let body = [&head(b"/\"\xe9", b"X: \x01\r\n"), VALUES[4]].concat();
    for rig in Rig::every_way("") {
        let answer = reply(200, &body).with("X-Odd", "\x01");
        let response = rig.exchange(post("/", &body).with("X-Odd", "\x01"), answer);
        response.assert_ok(&body).assert_header("X-Odd", "\x01");
        assert_eq!(rig.upstream.seen()[0].body, body);
    }
}

#[test]
fn pipelined_requests_and_their_responses_each_keep_their_bytes() {
    let rig = Rig::direct("");
    let odd = |n: u8| format!("{}", char::from(n));
    let chunked = post("/2?\"", "")
        .without("Content-Length")
        .with("Transfer-Encoding", "chunked");
    let requests = [
        post("/1?\"", "\x01\r\n\r\n").with("X-Odd", odd(1)).bytes(),
        (chunked.with("X-Odd", odd(2)).head() + "1\r\n\x01\r\n0\r\n\r\n").into(),
        get("/3?\"")
            .with("X-Odd", odd(3))
            .with("Upgrade", "h2c")
            .bytes(),
        post("/4?\"", "x")
            .with("X-Odd", odd(4))
            .with("Expect", "100-continue")
            .bytes(),
    ];
    let mut client = rig.connect();
    client.write(requests.concat());
    for n in 1..=4 {
        let call = rig.upstream.call_to(&format!("/{n}?\""));
        call.assert_header("X-Odd", &odd(n));
        call.answer(reply(200, odd(n)).with("X-Odd", odd(n)));
        let mut responses = std::iter::repeat_with(|| client.response());
        let response = responses.find(|it| it.status() != 100).unwrap();
        response.assert_ok(odd(n)).assert_header("X-Odd", &odd(n));
    }
}

#[test]
fn a_head_that_arrives_while_an_earlier_request_is_parked_keeps_its_bytes() {
    let rig = Rig::direct("");
    let next = head(b"/caf\xe9", b"X-Odd: \x01\r\n");
    let (start, end) = next.split_at(8);
    let mut client = rig.connect();
    rig.until_counted(HOLDS, || {
        client.write([&get("/first").bytes(), start].concat());
    });
    let mut client = assert_answered(client, rig.upstream.call(), "first");
    client.write(end);
    let call = rig.upstream.call();
    call.assert_received(b"GET /caf\xe9 ")
        .assert_header("X-Odd", "\x01");
    assert_answered(client, call, "second");
}

#[test]
fn a_slow_page_load_of_an_unescaped_url_ends_in_its_page() {
    let rig = Rig::detached("");
    let browser = b"User-Agent: Mozilla/5.0\r\nAccept: text/html\r\n";
    for (target, hop) in [
        ("/r/é?q=ü".as_bytes(), "/r/%C3%A9?q=%C3%BC&_longhold="),
        (b"/r/\xe9<?q=\"", "/r/%E9%3C?q=\"&_longhold="),
    ] {
        let mut client = rig.connect();
        client.write(head(target, browser));
        let redirect = client.response();
        assert!(redirect.location().starts_with(hop), "{redirect:?}");
        let call = rig.upstream.call();
        call.assert_received(target);
        call.ok("the page");
        client
            .fetch(get(redirect.location()).navigating())
            .assert_ok("the page");
    }
}

#[test]
fn a_relative_reference_or_a_cookie_keeps_its_bytes_on_a_hop() {
    let rig = Rig::detached("");
    let answer =
        ok_with(b"Content-Location: caf\xe9\x01\r\nLink: <>; rel=self\r\nSet-Cookie: a=\x01\r\n");
    let (_, response) = rig.exchange_bytes(head(b"/\xe9/a?>", b""), answer);
    response
        .assert_received(b"Content-Location: /%E9/caf\xe9\x01\r\n")
        .assert_header("Link", "</%E9/a?%3E>; rel=self")
        .assert_received(b"Set-Cookie: a=\x01; Path=/\xe9\r\n");
}

#[test]
fn requests_that_differ_only_in_an_odd_byte_share_nothing() {
    let rig = Rig::direct("");
    for (one, other) in [("\x01", "\x02"), ("\x01", "\u{10fe01}")] {
        rig.assert_apart(get("/").with("Cookie", one), get("/").with("Cookie", other));
    }
    rig.assert_apart(get("/?\""), get("/?\u{10fe22}"));
    rig.assert_joined(
        get("/?\"").with("Cookie", "\x01"),
        get("/?\"").with("Cookie", "\x01"),
    );
}

#[test]
fn an_odd_byte_does_not_get_a_request_past_its_route() {
    let rig = Rig::direct(&format!(
        "[[route]]\npath = '/a%3Cb'\nhost = 'api.test'\n{}",
        crate::rig::DETACHED
    ));
    for request in [
        get("/a<b/c"),
        get("/a%3cb").replacing("Host", "api.test:x|"),
    ] {
        rig.detach(request);
    }
}

#[test]
fn the_log_shows_an_odd_byte_as_an_escape() {
    let rig = Rig::detached("access_log = true");
    rig.exchange_bytes(head(b"/caf\xe9<", b""), OK);
    for event in ["job ended", "access"] {
        assert_mentions(&rig.wait_for_log(event), &["/caf%E9%3C"]);
    }
}

#[test]
fn http_2_gets_the_bytes_that_it_can_carry() {
    let rig = Rig::direct("");
    let client = rig.http2();
    let mut stream = client.send(get("/\u{10fe22}").with("X-Odd", "\u{10fe01}"));
    let call = rig.upstream.call_to("/\u{10fe22}");
    call.assert_header("X-Odd", "\u{10fe01}");
    call.answer(reply(200, "ok").with("X-Odd", "a\x01b"));
    stream
        .response()
        .assert_ok("ok")
        .assert_header("X-Odd", "a%01b");
}

#[test]
fn odd_bytes_survive_a_crash_in_a_queued_request_and_in_a_result() {
    let config = "concurrency = 1\nfirst_hold = '0s'";
    let store = Some(Store::chosen()).filter(|it| *it != crate::support::stores::MEMORY);
    let rig = store.unwrap_or(SQLITE).direct(config);
    let finished = rig.finished(
        get("/done"),
        reply(200, "ok").with("X-Odd", "\x01\u{10fe01}"),
    );
    let _running = rig.detach(post("/running", ""));
    let mut client = rig.connect();
    client.write(head(b"/caf\xe9?\"", b"X-Odd: \x01\xf4\r\n"));
    let queued: Message = client.response();
    let rig = rig.crash();
    let call = rig.upstream.call();
    call.assert_received(b"GET /caf\xe9?\" ")
        .assert_received(b"X-Odd: \x01\xf4\r\n");
    rig.complete(call, queued);
    rig.follow(finished)
        .assert_header("X-Odd", "\x01\u{10fe01}");
}
