//! `strip_prefix`, `set_headers` and `remove_headers`.

use crate::queues::{DEFAULT, launch, write};
use crate::rig::{Rig, WAYS, upgrade};
use crate::stores::{MEMORY, Store};
use crate::support::{Upstream, get, reply, request};
use crate::tickets::{BATCH, batch_of};

const STRIPPED: &str = "[[route]]\npath = '/api'\nstrip_prefix = true";
const KEYED: &str = "set_headers = { X-Api-Key = 'ours' }";

on_every_store! {
    a_queued_job_is_sent_with_the_headers_of_the_latest_reload,
}

/// Like [`Rig::every_way`], before an upstream whose URL has the path `/base`.
fn below_base() -> impl Iterator<Item = Rig> {
    WAYS.into_iter().map(|way| {
        let upstream = Upstream::start();
        let url = format!("{}/base", upstream.url());
        let proxy = launch(MEMORY, &url, &format!("{way}\n{STRIPPED}")).start();
        Rig { proxy, upstream }
    })
}

#[test]
fn the_prefix_is_taken_off_and_the_rest_keeps_its_bytes() {
    for rig in Rig::every_way(STRIPPED) {
        for (target, sent) in [
            ("/api/users?next=/api/x", "/users?next=/api/x"),
            ("/api", "/"),
            ("/api/", "/"),
            ("/api?q=1", "/?q=1"),
            ("/api/api/a%2Fb", "/api/a%2Fb"),
            ("/%61pi/x", "/x"),
            ("/apiary", "/apiary"),
        ] {
            assert_eq!(rig.forwarded(get(target)).target(), sent);
        }
    }
}

#[test]
fn dots_cannot_climb_out_of_the_upstreams_base_path() {
    for rig in below_base() {
        for target in ["/api/x", "/api/../api/x", "/api/%2e%2e/api/x"] {
            assert_eq!(rig.forwarded(get(target)).target(), "/base/x");
        }
    }
}

#[test]
fn a_location_gets_the_prefix_back() {
    for rig in Rig::every_way(STRIPPED) {
        for (location, shown) in [
            ("/orders/1?a=b", "/api/orders/1?a=b"),
            ("/", "/api/"),
            ("/api/own", "/api/api/own"),
            ("http://api.test/orders/1", "http://api.test/api/orders/1"),
            ("https://elsewhere.test/x", "https://elsewhere.test/x"),
            ("//elsewhere.test/x", "//elsewhere.test/x"),
        ] {
            let answer = reply(201, "made").with("Location", location);
            let response = rig.exchange(write("/api/orders"), answer);
            response.assert_status(201).assert_header("Location", shown);
        }
    }
}

#[test]
fn a_redirect_to_the_upstreams_own_address_leads_through_the_prefix() {
    for rig in below_base() {
        let location = format!("{}/base/login", rig.upstream.url());
        let response = rig.exchange(get("/api/x"), reply(302, "").with("Location", location));
        let shown = response.assert_status(302).location();
        assert_eq!(shown.trim_start_matches("http://api.test"), "/api/login");
    }
}

#[test]
fn the_other_headers_that_hold_a_path_get_the_prefix_back() {
    for rig in Rig::every_way(STRIPPED) {
        let answer = reply(200, "ok")
            .with("Content-Location", "/a.json")
            .with("Link", r#"</a?page=2>; rel="next""#)
            .with("Refresh", "5; url=/b");
        rig.exchange(get("/api/a"), answer)
            .assert_header("Content-Location", "/api/a.json")
            .assert_header("Link", r#"</api/a?page=2>; rel="next""#)
            .assert_header("Refresh", "5; url=/api/b");
    }
}

#[test]
fn a_cookies_path_gets_the_prefix_back() {
    let cookies = [
        ("a=1; Path=/; HttpOnly", "a=1; Path=/api; HttpOnly"),
        ("b=2; path=/admin", "b=2; path=/api/admin"),
        ("path=/value; Path=/x", "path=/value; Path=/api/x"),
        ("__Host-c=3; Path=/; Secure", "__Host-c=3; Path=/; Secure"),
    ];
    for rig in Rig::every_way(STRIPPED) {
        let answer =
            (cookies.iter()).fold(reply(200, "ok"), |all, it| all.with("Set-Cookie", it.0));
        let response = rig.exchange(write("/api/login"), answer);
        assert_eq!(response.all("Set-Cookie"), cookies.map(|it| it.1));
    }
}

#[test]
fn a_hop_on_the_requests_own_url_keeps_the_prefix() {
    let rig = Rig::detached(&format!("hop_url = 'same'\n{STRIPPED}"));
    let (redirect, call) = rig.detach(get("/api/report"));
    assert!(redirect.location().contains("/api/report?"), "{redirect:?}");
    assert_eq!(call.target(), "/report");
    rig.complete(call, redirect);
}

#[test]
fn set_headers_takes_the_place_of_every_spelling_that_a_client_sends() {
    for rig in Rig::every_way(KEYED) {
        rig.forwarded(get("/a")).assert_header("X-Api-Key", "ours");
        let forged = write("/b")
            .with("x-api-key", "one")
            .with("X-API-KEY", "two")
            .with("X_Api_Key", "three")
            .with("Connection", "X-Api-Key");
        rig.forwarded(forged)
            .assert_header("X-Api-Key", "ours")
            .assert_lacks("X_Api_Key");
    }
}

#[test]
fn set_headers_can_replace_the_headers_that_longhold_writes() {
    let config = "set_headers = { Host = 'inner.test', X-Forwarded-Proto = 'https' }\n\
                  remove_headers = ['X-Forwarded-For']";
    for rig in Rig::every_way(config) {
        rig.forwarded(get("/a"))
            .assert_header("Host", "inner.test")
            .assert_header("X-Forwarded-Proto", "https")
            .assert_lacks("X-Forwarded-For");
    }
}

#[test]
fn a_trace_is_not_given_a_value_that_its_answer_would_echo() {
    for rig in Rig::every_way(KEYED) {
        rig.forwarded(request("TRACE", "/"))
            .assert_lacks("X-Api-Key");
    }
}

#[test]
fn remove_headers_drops_every_value_and_nothing_else() {
    for rig in Rig::every_way("remove_headers = ['cookie', 'X-Debug']") {
        let request = get("/a")
            .with("Cookie", "a=1")
            .with("X-Debug", "1")
            .with("x-debug", "2")
            .with("X-Debugger", "kept");
        rig.forwarded(request)
            .assert_lacks("Cookie")
            .assert_lacks("X-Debug")
            .assert_header("X-Debugger", "kept");
    }
}

#[test]
fn callers_stay_apart_when_the_header_that_tells_them_apart_is_replaced() {
    let rig = Rig::direct(&format!("{KEYED}\nidentity = ['header:X-Api-Key']"));
    let from = |caller| get("/me").with("X-Api-Key", caller);
    rig.assert_apart(from("alice"), from("bob"));
    rig.assert_joined(from("alice"), from("alice"));
}

#[test]
fn a_top_level_key_does_not_go_to_a_route_with_its_own_upstream() {
    let other = Upstream::start();
    let rig = Rig::direct(&format!(
        "{KEYED}\n[[route]]\npath = '/same'\n[[route]]\npath = '/other'\nupstream = '{}'",
        other.url()
    ));
    rig.forwarded(get("/same"))
        .assert_header("X-Api-Key", "ours");
    let _client = rig.send(get("/other"));
    other.call().assert_lacks("X-Api-Key");
}

#[test]
fn a_batchs_part_and_an_upgrade_are_edited_like_any_request() {
    let socket = "[[route]]\npath = '/socket'\nstrip_prefix = true";
    let rig = Rig::direct(&format!("{KEYED}\n{BATCH}\n{STRIPPED}\n{socket}"));
    let (_batch, part) = rig.begin(batch_of("GET", &["/api/a"]));
    let (_tunnel, handshake) = rig.begin(upgrade("websocket"));
    for call in [part, handshake] {
        call.assert_header("X-Api-Key", "ours");
    }
    rig.upstream.assert_saw(&["GET /a", "GET /"]);
}

fn a_queued_job_is_sent_with_the_headers_of_the_latest_reload(store: Store) {
    let rig = store.direct(KEYED);
    rig.pause(DEFAULT);
    let ticket = rig.accept(write("/order"));
    rig.reload("'ours'", "'rotated'");
    rig.resume(DEFAULT);
    let call = rig.upstream.call();
    call.assert_header("X-Api-Key", "rotated");
    rig.assert_leads_to(&ticket, call);
}
