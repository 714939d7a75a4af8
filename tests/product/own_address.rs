//! An upstream's own address is taken out of its responses, wherever a client would act on it.

use crate::rig::Rig;
use crate::support::{Launch, Upstream, get, reply};

#[test]
fn the_address_goes_from_every_header_that_holds_a_url() {
    for rig in Rig::every_way("") {
        let (own, port) = (rig.upstream.address, rig.upstream.address.port());
        for (name, sent, served) in [
            (
                "Refresh",
                format!("0; url=http://{own}/next"),
                "0; url=/next",
            ),
            ("Content-Location", format!("HTTP://{own}?a"), "/?a"),
            (
                "Link",
                format!("<//{own}/2>; rel=next, <http://b.test/>"),
                "</2>; rel=next, <http://b.test/>",
            ),
            ("Location", format!("http://{own}//b.test/"), "/.//b.test/"),
            // The client's host, and the port that the upstream listens on.
            ("Location", format!("http://api.test:{port}/a"), "/a"),
            ("Location", format!("https://{own}/a"), "/a"),
            (
                "Location",
                "https://api.test/a".into(),
                "https://api.test/a",
            ),
        ] {
            let request = get("/").with("X-Forwarded-Proto", "https");
            rig.exchange(request, reply(200, "").with(name, sent))
                .assert_header(name, served);
        }
        let start = format!("HTTP/1.1 302 Found\r\nLocation: http://{own}");
        let answer = [start.as_bytes(), b"/caf\xe9 \x01\"\r\n\r\n"].concat();
        let mut client = rig.send(get("/"));
        rig.upstream.call().wire.write(answer);
        rig.follow(client.response())
            .assert_received(b"Location: /caf\xe9 \x01\"\r\n");
    }
}

#[test]
fn a_cookie_for_the_upstreams_host_becomes_one_for_the_clients() {
    for rig in Rig::every_way("preserve_host = false") {
        for (sent, served) in [
            ("a=1; Domain=127.0.0.1; Path=/", "a=1; Path=/"),
            (
                "domain=127.0.0.1; Path=/; DOMAIN = .127.0.0.1",
                "domain=127.0.0.1; Path=/",
            ),
            (
                "a=1; Domain=api.test; Path=/",
                "a=1; Domain=api.test; Path=/",
            ),
            (
                "a=1; Domain=27.0.0.1; Path=/",
                "a=1; Domain=27.0.0.1; Path=/",
            ),
        ] {
            let answer = reply(200, "").with("Set-Cookie", sent);
            rig.exchange(get("/"), answer)
                .assert_header("Set-Cookie", served);
        }
    }
}

#[test]
fn a_cookie_for_a_domain_that_the_client_is_in_too_is_left_alone() {
    let cookie = "a=1; Domain=localhost";
    let upstream =
        Upstream::answering(move |call| call.answer(reply(200, "").with("Set-Cookie", cookie)));
    let proxy = Launch::serve(&format!("http://localhost:{}", upstream.address.port()), "").start();
    for (host, served) in [("www.localhost:8080", cookie), ("api.test", "a=1")] {
        proxy
            .fetch(get("/").replacing("Host", host))
            .assert_header("Set-Cookie", served);
    }
}
