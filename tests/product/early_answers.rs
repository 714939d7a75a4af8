//! An upstream that answers before it has read the request's body.

use std::net::TcpListener;
use std::thread;

use crate::rig::{MIB, Rig, WAYS};
use crate::support::{Client, Launch, Proxy, Wire, pattern, post};

/// A proxy before an upstream that is given each connection once a request's head has been read.
fn before(config: &str, serve: impl Fn(Wire) + Send + 'static) -> Proxy {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    thread::spawn(move || {
        for mut wire in listener.incoming().flatten().map(Wire::plain) {
            wire.head().unwrap();
            serve(wire);
        }
    });
    Launch::serve(&url, config).start()
}

/// Reads while it writes, as a client must that is to see an early answer.
fn upload(proxy: &Proxy, body: &[u8], check: impl FnOnce(&mut Client)) {
    let mut socket = None;
    let mut client = Client::connect_with(proxy.address, |it| socket = it.try_clone().ok());
    let mut writer = Wire::plain(socket.unwrap().into());
    thread::scope(|scope| {
        scope.spawn(move || writer.try_write(post("/upload", body).bytes()));
        check(&mut client);
    });
}

#[test]
fn a_413_and_a_close_during_an_upload_is_the_answer_every_time() {
    let body = pattern(8 * MIB);
    for config in WAYS {
        for framing in ["Content-Length: 9\r\n", "Connection: close\r\n"] {
            let refuse = move |mut wire: Wire| {
                wire.write(format!("HTTP/1.1 413 Too Large\r\n{framing}\r\ntoo large"));
            };
            let proxy = before(config, refuse);
            for _ in 0..6 {
                upload(&proxy, &body, |client| {
                    let response = proxy.follow(client.response());
                    assert_eq!(response.assert_status(413).text(), "too large");
                });
            }
        }
    }
}

#[test]
fn a_200_with_no_length_that_a_reset_ends_is_not_taken_for_whole() {
    let proxy = before("", |mut wire| {
        wire.read_bytes(1);
        wire.write("HTTP/1.1 200 OK\r\n\r\nhalf");
    });
    upload(&proxy, &pattern(8 * MIB), |client| {
        client.response().assert_problem(502, "upstream_failed");
    });
}

#[test]
fn nor_is_a_500_that_came_after_the_whole_upload() {
    let rig = Rig::direct("");
    let (mut client, mut call) = rig.begin(post("/orders", "one"));
    call.wire.write("HTTP/1.1 500 Fault\r\n\r\nhalf");
    call.wire.reset_on_close();
    drop(call);
    client.response().assert_problem(502, "upstream_failed");
}

#[test]
fn an_upstream_may_echo_a_body_as_it_arrives() {
    let body = pattern(8 * MIB);
    for config in ["", "mode = 'pass'"] {
        let proxy = before(config, |mut wire| {
            wire.write(format!(
                "HTTP/1.1 200 OK\r\nContent-Length: {}\r\n\r\n",
                8 * MIB
            ));
            for _ in 0..8 * MIB / 4096 {
                let piece = wire.read_bytes(4096);
                wire.write(piece);
            }
        });
        upload(&proxy, &body, |client| {
            client.response().assert_ok(&body);
        });
    }
}
