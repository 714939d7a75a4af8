//! A write that ends in 307 or 308 after its client has been turned to GET.

use serde_json::json;

use crate::rig::{MIB, Rig, assert_mentions};
use crate::support::tickets::{BATCH, batch};
use crate::support::{Launch, Message, Upstream, get, pattern, post, reply, request};

fn moved(status: u16, location: &str) -> Message {
    reply(status, "moved").with("Location", location)
}

#[test]
fn a_redirect_to_the_same_path_is_followed_with_the_same_method_and_body() {
    let rig = Rig::detached("");
    let (own, body) = (rig.upstream.url(), pattern(2 * MIB));
    let cases = [
        ("/orders?a=1", "/orders/?a=1".into(), "/orders/?a=1"),
        ("/orders/", format!("{own}/orders"), "/orders"),
        ("/orders", "http://api.test/orders/#top".into(), "/orders/"),
        ("/orders?a=1", "?ids=[\"a\"]".into(), "/orders?ids=[\"a\"]"),
        ("/a/%7eb", "~b/".into(), "/a/%7eb/"),
    ];
    for ((asked, location, next), status) in cases.into_iter().zip([307, 308].into_iter().cycle()) {
        let (redirect, call) =
            rig.detach(request("PUT", asked).with("X-Key", "k").with_body(&body));
        call.answer(moved(status, &location));
        let call = rig.upstream.call_to(next);
        assert!(call.assert_header("X-Key", "k").method() == "PUT" && call.body == body);
        rig.complete(call, redirect);
    }
    assert_eq!(rig.total("upstream_redirects_total"), 5);
}

#[test]
fn the_answer_keeps_the_cookies_of_the_redirect_and_the_meaning_of_its_own_urls() {
    let rig = Rig::detached("");
    let (redirect, call) = rig.detach(post("/shop/orders", "one"));
    call.answer(moved(307, "/shop/orders/").with("Set-Cookie", "a=1"));
    rig.upstream.call().answer(
        reply(201, "")
            .with("Location", "7")
            .with("Set-Cookie", "b=2"),
    );
    let response = rig.follow(redirect);
    response
        .assert_status(201)
        .assert_header("Location", "/shop/orders/7");
    assert_eq!(
        response.all("Set-Cookie"),
        ["a=1; Path=/shop", "b=2; Path=/shop/orders"]
    );
}

#[test]
fn any_other_redirect_is_a_502_with_its_status_and_a_location_that_names_no_internal_address() {
    let rig = Rig::detached("");
    let cases = [
        ("/v2/orders".into(), "/v2/orders"),
        ("../admin".into(), "/admin"),
        ("/orders/../admin/".into(), "/orders/../admin/"),
        ("/orders%2F".into(), "/orders%2F"),
        ("/orders//".into(), "/orders//"),
        ("/Orders/".into(), "/Orders/"),
        ("/orders".into(), "/orders"),
        (
            "https://api.test/orders/".into(),
            "https://api.test/orders/",
        ),
        (
            "http://other.test/orders/".into(),
            "http://other.test/orders/",
        ),
        (format!("{}/v2/é", rig.upstream.url()), "/v2/%C3%A9"),
        ("http://127.0.0.1:1/orders/".into(), "/orders/"),
        ("http://10.0.0.5/orders/".into(), "/orders/"),
        ("http://billing.internal?a".into(), "/?a"),
    ];
    for (location, shown) in &cases {
        let (redirect, call) = rig.detach(post("/orders", "one"));
        call.answer(moved(308, location));
        let response = rig.follow(redirect);
        response
            .assert_problem(502, "upstream_failed")
            .assert_header("Location", shown);
        assert_mentions(
            response.header("Proxy-Status").unwrap(),
            &["received-status=308"],
        );
        let problem = response.json();
        assert_eq!(
            (&problem["upstream_status"], &problem["location"]),
            (&json!(308), &json!(shown))
        );
    }
    rig.upstream.assert_calls(cases.len());
}

#[test]
fn three_redirects_are_followed_and_no_more() {
    let rig = Rig::detached("");
    let redirect = rig.fetch(post("/orders?0", "one"));
    for n in 0..4 {
        rig.upstream
            .call_to(&format!("/orders?{n}"))
            .answer(moved(307, &format!("?{}", n + 1)));
    }
    rig.follow(redirect)
        .assert_problem(502, "upstream_failed")
        .assert_header("Location", "/orders?4");
    rig.upstream.assert_calls(4);
}

#[test]
fn a_client_that_can_follow_the_redirect_itself_is_given_it() {
    let answer = || moved(307, "/orders/");
    for config in ["", "mode = 'block'", "mode = 'pass'"] {
        let rig = Rig::direct(config);
        rig.exchange(post("/orders", "one"), answer())
            .assert_status(307);
        rig.upstream.assert_calls(1);
    }
    let rig = Rig::direct(BATCH);
    let (mut client, call) = rig.begin_held(post("/orders", "one"));
    call.answer(answer());
    client.response().assert_status(307);
    let part = batch(json!([{"method": "POST", "url": "/orders"}]));
    assert_eq!(rig.exchange(part, answer()).column("status"), [307]);
    rig.upstream.assert_calls(2);
    Rig::detached("")
        .exchange(get("/orders"), answer())
        .assert_status(307);
}

#[test]
fn the_upstream_urls_own_path_is_part_of_the_path_that_must_stay_the_same() {
    let upstream = Upstream::start();
    let proxy = Launch::serve(&(upstream.url() + "/api"), "first_hold = '0s'").start();
    let rig = Rig { proxy, upstream };
    let (redirect, call) = rig.detach(post("/orders", "one"));
    call.answer(moved(307, "/api/orders/"));
    rig.upstream
        .call_to("/api/orders/")
        .answer(moved(307, "/orders"));
    rig.follow(redirect).assert_problem(502, "upstream_failed");
    rig.upstream.assert_calls(2);
}

#[test]
fn a_write_that_breaks_off_after_its_redirect_may_have_run_and_is_not_sent_again() {
    let rig = Rig::detached("");
    let (redirect, call) = rig.detach(post("/orders", "one"));
    call.answer(moved(307, "/orders/"));
    drop(rig.upstream.call());
    assert_mentions(
        &rig.follow(redirect)
            .assert_problem(502, "upstream_failed")
            .text(),
        &["may have run"],
    );
    rig.upstream.assert_saw(&["POST /orders", "POST /orders/"]);
}
