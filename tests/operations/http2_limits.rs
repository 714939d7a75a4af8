//! What one HTTP/2 connection can cost.

use h2::Reason;

use crate::support::admin::ADMIN;
use crate::support::metrics::{ADMITTED, HANG_UPS};
use crate::support::rig::{MIB, Rig};
use crate::support::{Client, get, pattern, post, reply, request};

#[test]
fn a_stream_past_the_limit_is_refused_even_if_the_client_ignores_the_announcement() {
    let rig = Rig::direct("[limits]\nstreams = 2");
    let polite = rig.http2();
    polite.fetch(get("/pending/lh_00"));
    assert_eq!(polite.most_streams(), 2);

    let mut rude = rig.connect();
    rude.write([PREFACE, &frame(SETTINGS, 0, 0, &[])].concat());
    rude.write([1, 3, 5].map(raw_get).concat());
    let refusal = next_frame(&mut rude, RESET);
    assert_eq!(
        refusal,
        (5, u32::from(Reason::REFUSED_STREAM).to_be_bytes().into())
    );
    let [first, second] = rig.calls();
    assert_eq!([first.target(), second.target()], ["/1", "/3"]);
}

#[test]
fn a_connection_that_resets_too_much_starts_no_more_jobs_but_keeps_its_other_streams() {
    let rig = Rig::direct(&format!("{ADMIN}\n[limits]\nresets = 3"));
    let mut client = rig.http2();
    let (mut kept, call) = (client.send(get("/kept")), rig.upstream.call());
    let mut calls = Vec::new();
    for number in 0..4 {
        assert_eq!(rig.count_logged("limits.resets"), 0);
        let stream = client.send(get(&format!("/{number}")));
        calls.push(rig.upstream.call());
        rig.until_counted(HANG_UPS, || drop(stream));
    }
    rig.wait_for_log("limits.resets");
    assert!(
        client
            .open(&get("/more"), true)
            .and_then(|mut it| it.head())
            .is_err()
    );
    call.ok("still served");
    kept.response().assert_ok("still served");
    client.await_close();
    rig.upstream.assert_calls(5);
}

#[test]
fn a_burst_of_resets_reaches_the_upstream_only_up_to_the_limits() {
    let rig = Rig::direct("[limits]\nstreams = 4\nresets = 10");
    let mut client = rig.connect();
    let cancel = u32::from(Reason::CANCEL).to_be_bytes();
    let pairs = (0..2000).flat_map(|n| [raw_get(2 * n + 1), frame(RESET, 0, 2 * n + 1, &cancel)]);
    let _ = client.try_write(
        [
            PREFACE,
            &frame(SETTINGS, 0, 0, &[]),
            &pairs.collect::<Vec<_>>().concat(),
        ]
        .concat(),
    );
    client.read_until_closed();
    assert!(rig.total(ADMITTED) <= 14 && rig.upstream.seen().len() <= 14);
}

#[test]
fn a_stream_that_is_not_read_is_reset_alone_and_frees_its_slot() {
    let rig = Rig::direct("concurrency = 1\n[limits]\nread_timeout = '300ms'");
    let client = rig.http2();
    let mut stalled = client.send(get("/large"));
    rig.upstream.call().answer(reply(200, pattern(4 * MIB)));
    let mut next = client.send(get("/next"));
    assert_eq!(stalled.await_reset(), Reason::CANCEL);
    rig.upstream.call_to("/next").ok("its turn");
    next.response().assert_ok("its turn");
}

#[test]
fn a_stalled_or_oversized_request_gets_its_error() {
    let rig = Rig::direct(
        "max_request_body = '1KiB'\n[limits]\nread_timeout = '300ms'\nheader_size = '2KiB'",
    );
    let client = rig.http2();
    let mut stalled = client.open(&request("POST", "/"), false).unwrap();
    stalled.response().assert_problem(400, "bad_request");
    client
        .fetch(post("/", [7; 2000]))
        .assert_problem(413, "request_too_large");
    client
        .fetch(post("/", [7; 2000]).without("Content-Length"))
        .assert_problem(413, "request_too_large");
    client
        .fetch(get("/").with("Cookie", "a".repeat(3000)))
        .assert_status(431);
    rig.upstream.assert_calls(0);
}

#[test]
fn a_connection_is_closed_when_it_is_idle_but_not_while_it_holds_a_request() {
    let rig = Rig::direct("[limits]\nidle_timeout = '500ms'\nread_timeout = '500ms'");
    let mut busy = rig.http2();
    let (mut held, call) = (busy.send(get("/report")), rig.upstream.call());
    rig.http2().await_close();
    let mut silent = rig.connect();
    silent.write(PREFACE);
    silent.read_until_closed();
    call.ok("done");
    held.response().assert_ok("done");
    busy.await_close();
}

#[test]
fn a_slow_reader_gets_all_of_its_response_from_a_process_that_is_stopping() {
    let rig = Rig::direct("");
    let mut client = Client::connect_with(rig.address, |it| it.set_recv_buffer_size(4096).unwrap());
    let wide = (1_u32 << 30).to_be_bytes();
    let settings = frame(SETTINGS, 0, 0, &[&INITIAL_WINDOW[..], &wide].concat());
    client.write(
        [
            PREFACE,
            &settings,
            &frame(WINDOW_UPDATE, 0, 0, &wide),
            &raw_get(1),
        ]
        .concat(),
    );
    let call = rig.upstream.call();
    rig.drain();
    call.ok(pattern(256 << 10));
    rig.wait_for_log("no longer accepting");
    let mut body = Vec::new();
    while body.len() < 256 << 10 {
        // The pause stands for a slow link, which leaves the rest in the kernel while the proxy stops.
        std::thread::sleep(std::time::Duration::from_millis(100));
        body.extend(next_frame(&mut client, DATA).1);
        client.write(frame(WINDOW_UPDATE, 0, 0, &1_u32.to_be_bytes()));
    }
    assert_eq!(body, pattern(256 << 10));
    drop(client);
    rig.proxy.stopped();
}

const PREFACE: &[u8] = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n";
const DATA: u8 = 0;
const HEADERS: u8 = 1;
const RESET: u8 = 3;
const SETTINGS: u8 = 4;
const WINDOW_UPDATE: u8 = 8;
const INITIAL_WINDOW: [u8; 2] = [0, 4];

fn frame(kind: u8, flags: u8, stream: u32, payload: &[u8]) -> Vec<u8> {
    let length = (payload.len() as u32).to_be_bytes();
    [&length[1..], &[kind, flags], &stream.to_be_bytes(), payload].concat()
}

/// A whole `GET http://a/<stream>`, by HPACK's static table.
fn raw_get(stream: u32) -> Vec<u8> {
    let path = format!("/{stream}");
    let block = [
        &[0x82, 0x86, 0x01, 1, b'a', 0x04, path.len() as u8],
        path.as_bytes(),
    ]
    .concat();
    frame(HEADERS, 0b101, stream, &block)
}

/// The stream and the payload of the next frame of this kind.
fn next_frame(client: &mut Client, kind: u8) -> (u32, Vec<u8>) {
    loop {
        let head = client.read_bytes(9);
        let payload = client.read_bytes(usize::from(head[1]) << 8 | usize::from(head[2]));
        if head[3] == kind {
            return (u32::from_be_bytes(head[5..].try_into().unwrap()), payload);
        }
    }
}
