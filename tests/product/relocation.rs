//! A response that is served from another URL must still mean the same.

use crate::rig::{Rig, assert_answered};
use crate::support::{Message, get, post, reply};

#[test]
fn a_relative_location_is_resolved_against_the_original_url() {
    let rig = Rig::detached("");
    for (relative, resolved) in [
        ("7", "/shop/orders/7"),
        ("./7?full=1#top", "/shop/orders/7?full=1#top"),
        ("../receipts/7", "/shop/receipts/7"),
        ("../../../../7", "/7"),
        ("?page=2", "/shop/orders/new?page=2"),
        ("/elsewhere", "/elsewhere"),
        ("//cdn.test/7", "//cdn.test/7"),
        ("https://cdn.test/7", "https://cdn.test/7"),
    ] {
        for name in ["Location", "Content-Location"] {
            let answer = reply(201, "").with(name, relative);
            rig.exchange(post("/shop/orders/new?a=b/c", ""), answer)
                .assert_header(name, resolved);
        }
    }
}

#[test]
fn a_cookie_with_no_path_gets_the_original_default_path() {
    let rig = Rig::detached("");
    for (target, path) in [("/shop/cart/add?x=/y", "/shop/cart"), ("/login", "/")] {
        let answer = reply(200, "")
            .with("Set-Cookie", "a=1; HttpOnly")
            .with("Set-Cookie", "b=2; path=/kept")
            .with("Set-Cookie", "path=3");
        let expected = [
            &format!("a=1; HttpOnly; Path={path}"),
            "b=2; path=/kept",
            &format!("path=3; Path={path}"),
        ];
        assert_eq!(
            rig.exchange(get(target), answer).all("Set-Cookie"),
            expected
        );
    }
}

#[test]
fn a_response_served_from_its_own_url_is_left_alone() {
    let answer = reply(307, "")
        .with("Location", "7")
        .with("Set-Cookie", "a=1");
    Rig::direct("")
        .exchange(post("/shop/orders", ""), answer)
        .assert_status(307)
        .assert_header("Location", "7")
        .assert_header("Set-Cookie", "a=1");
}

#[test]
fn a_location_at_the_upstreams_own_address_becomes_a_path() {
    for config in ["", "first_hold = '0s'", "mode = 'pass'"] {
        let rig = Rig::direct(config);
        let own = rig.upstream.url();
        // The last only begins like the upstream's address.
        let lookalike = format!("{own}0/login");
        for (location, expected) in [
            (format!("{own}/login?next=1"), "/login?next=1"),
            (own.clone(), "/"),
            (lookalike.clone(), &lookalike),
        ] {
            rig.exchange(get("/"), reply(302, "").with("Location", location))
                .assert_header("Location", expected);
        }
    }
}

#[test]
fn links_and_refreshes_are_resolved_against_the_original_url() {
    let rig = Rig::detached("");
    let answer = reply(200, "")
        .with(
            "Link",
            r#"<?page=2>; rel=next, <https://a.test/>; title="<x>""#,
        )
        .with("Refresh", "5; url=done");
    rig.exchange(get("/shop/list?page=1"), answer)
        .assert_header(
            "Link",
            r#"</shop/list?page=2>; rel=next, <https://a.test/>; title="<x>""#,
        )
        .assert_header("Refresh", "5; url=/shop/done");
}

#[test]
fn a_download_that_names_no_file_is_named_after_the_original_url() {
    let rig = Rig::detached("");
    for (target, sent, served) in [
        (
            "/exports/march.csv?a=1",
            None,
            Some(r#"inline; filename="march.csv""#),
        ),
        (
            "/exports/m%C3%A4rz.csv",
            None,
            Some("inline; filename*=UTF-8''m%C3%A4rz.csv"),
        ),
        (
            "/a%22%0D%0A%2F.csv",
            None,
            Some(r#"inline; filename="a____.csv""#),
        ),
        (
            "/exports/march",
            Some("attachment"),
            Some(r#"attachment; filename="march""#),
        ),
        (
            "/a.csv",
            Some("attachment; FileName=b.csv"),
            Some("attachment; FileName=b.csv"),
        ),
        ("/reports/7", None, None),
    ] {
        let answer = sent.into_iter().fold(reply(200, ""), |it, sent| {
            it.with("Content-Disposition", sent)
        });
        assert_eq!(
            rig.exchange(get(target), answer)
                .header("Content-Disposition"),
            served
        );
    }
}

fn revalidation() -> Message {
    get("/page?q=1").with("If-None-Match", r#""1""#)
}

fn challenge() -> Message {
    reply(401, "who?").with("WWW-Authenticate", r#"Digest realm="a", nonce="1""#)
}

#[test]
fn a_304_or_a_challenge_is_served_once_at_the_original_url() {
    let rig = Rig::detached("cache_ttl = '1h'");
    for (request, answer) in [
        (revalidation(), reply(304, "")),
        (get("/page?q=1"), challenge()),
    ] {
        let back = rig.exchange(request.clone(), answer.clone());
        assert_eq!((back.status(), back.location()), (302, "/page?q=1"));
        let mut stranger = rig.connect_elsewhere();
        let redirect = stranger.fetch(request.clone());
        rig.complete(rig.upstream.call(), redirect);

        let back = rig.fetch(request.clone());
        back.assert_status(answer.status());
        rig.forwarded(request);
    }
}

#[test]
fn a_client_is_not_sent_back_if_it_understands_the_response_or_cannot_go() {
    let rig = Rig::detached("[[client]]\nuser_agent = 'once'\nmax_redirects = 1");
    let redirect = rig.uncollected(revalidation(), reply(304, ""));
    rig.fetch(get(redirect.location()).with("If-None-Match", r#""1""#))
        .assert_status(304);
    for request in [post("/pay", ""), get("/page").with("User-Agent", "once")] {
        rig.exchange(request, challenge()).assert_status(401);
    }
    rig.exchange(
        get("/page"),
        reply(401, "").with("WWW-Authenticate", "Bearer"),
    )
    .assert_status(401);
}

#[test]
fn the_redirects_before_a_challenge_count_against_the_chain_after_it() {
    let rig = Rig::detached("[[client]]\nuser_agent = 'few'\nmax_redirects = 2");
    let request = get("/page").with("User-Agent", "few");
    let redirect = rig.uncollected(request.clone(), challenge());
    let back = rig.fetch(get(redirect.location()).with("User-Agent", "few"));
    assert_eq!(back.location(), "/page");
    rig.fetch(request.clone()).assert_status(401);
    let (client, call) = rig.begin_held(request.with("Authorization", "Digest a"));
    assert_answered(client, call, "with no third redirect");
}

#[test]
fn a_client_whose_requests_all_differ_is_sent_back_only_once() {
    let rig = Rig::detached("");
    let request = |serial| get("/page").with("X-Gateway-Serial", serial);
    for round in [0, 2] {
        assert_eq!(
            rig.exchange(request(round), challenge()).location(),
            "/page"
        );
        rig.exchange(request(round + 1), challenge())
            .assert_status(401);
    }
}

#[test]
fn a_client_that_has_found_its_challenge_is_sent_back_for_the_next_one_too() {
    let rig = Rig::detached("");
    for _ in 0..2 {
        assert_eq!(rig.exchange(get("/page"), challenge()).location(), "/page");
        rig.fetch(get("/page")).assert_status(401);
    }
}
