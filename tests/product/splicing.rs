//! A large passed body goes from socket to socket through a pipe. No client may notice.

use crate::rig::{MIB, Rig, assert_answered, assert_mentions};
use crate::support::{get, pattern, reply};

const PASS: &str = "mode = 'pass'\nthreads = 1";

#[cfg(target_os = "linux")]
fn pipe_ends(rig: &Rig) -> usize {
    let files = std::fs::read_dir(format!("/proc/{}/fd", rig.pid())).unwrap();
    let targets = files.flatten().filter_map(|it| it.path().read_link().ok());
    targets
        .filter(|it| it.to_string_lossy().starts_with("pipe:"))
        .count()
}

#[test]
fn large_bodies_arrive_whole_and_both_connections_go_on() {
    let rig = Rig::direct(&format!("{PASS}\naccess_log = true"));
    let sizes = [5 * MIB + 1, 256 << 10, 3, 3 * MIB];
    let mut client = rig.connect();
    client.write(sizes.map(|size| get(&format!("/{size}")).head()).concat());
    for size in sizes {
        let call = rig.upstream.call_to(&format!("/{size}"));
        assert_eq!(call.connection, 0);
        call.answer(reply(200, pattern(size)).with("X-Odd", "\x01"));
        client
            .response()
            .assert_ok(pattern(size))
            .assert_header("X-Odd", "\x01");
        assert_mentions(
            &rig.wait_for_log(&format!("\"/{size}\"")),
            &[&format!("bytes={size}")],
        );
    }
}

#[test]
#[cfg(target_os = "linux")]
fn only_so_many_bodies_get_a_pipe_and_each_gives_it_back() {
    let (rig, body) = (Rig::direct(PASS), pattern(MIB));
    let at_rest = pipe_ends(&rig);
    let begun = [(); 40].map(|()| {
        let (mut client, mut call) = rig.begin(get("/large"));
        call.wire.write(reply(200, &body).head());
        (client.response_head(), client, call)
    });
    assert_eq!(pipe_ends(&rig), at_rest + 2 * 32);
    let mut clients = Vec::new();
    for (head, mut client, call) in begun {
        call.finish(body.clone());
        client.finish(head).assert_ok(&body);
        clients.push(client);
    }
    crate::support::steps::eventually("every pipe is closed", || pipe_ends(&rig) == at_rest);
}

#[test]
fn a_large_body_that_is_cut_is_seen_to_be_cut() {
    let (rig, body) = (Rig::direct(PASS), pattern(MIB));
    let (mut client, mut call) = rig.begin(get("/large"));
    call.wire.write(reply(200, &body).head());
    client.response_head();
    let sent = body[..MIB / 2].to_vec();
    std::thread::spawn(move || call.wire.write(sent));
    assert!(client.read_until_closed() == body[..MIB / 2]);
}

#[test]
fn a_client_that_leaves_or_stops_reading_frees_the_upstream() {
    let rig = Rig::direct(&format!("{PASS}\n[limits]\nread_timeout = '300ms'"));
    for leaves in [true, false] {
        let (mut client, mut call) = rig.begin(get("/endless"));
        call.wire.write(
            reply(200, "")
                .replacing("Content-Length", 1u64 << 40)
                .head(),
        );
        client.response_head();
        let _kept = (!leaves).then_some(client);
        let error = std::iter::repeat_with(|| call.wire.try_write([0; 1 << 16]))
            .take(1 << 14)
            .find_map(Result::err);
        assert_ne!(
            error.expect("the connection is closed").kind(),
            std::io::ErrorKind::WouldBlock
        );
    }
}

#[test]
fn a_client_on_tls_or_http_2_gets_the_bytes_themselves() {
    let body = pattern(MIB);
    let secure = Rig::secure(PASS);
    let (mut client, call) = secure.begin(get("/large"));
    call.ok(&body);
    client.response().assert_ok(&body);
    client.send(get("/next"));
    assert_answered(client, secure.upstream.call(), "next");

    let plain = Rig::direct(PASS);
    let client = plain.http2();
    let mut stream = client.send(get("/large"));
    plain.upstream.call().ok(&body);
    stream.response().assert_ok(&body);
}
