//! longhold's own errors, as a browser that loads a page gets them.

use crate::rig::{Rig, assert_mentions};
use crate::stores::{REDIS, SQLITE, Store};
use crate::support::browser::Browser;
use crate::support::{Message, get, post, reply};
use crate::tickets::{Ticket, text};

on_every_store! {
    a_read_that_fails_on_a_hop_links_to_its_original_url,
    a_write_that_may_have_run_offers_no_way_to_repeat_it,
}

#[track_caller]
fn assert_card(response: &Message, status: u16, words: &[&str]) {
    response
        .assert_status(status)
        .assert_header("Content-Type", "text/html; charset=utf-8")
        .assert_header("Cache-Control", "no-store")
        .assert_header("Referrer-Policy", "no-referrer");
    assert_mentions(&response.text(), words);
}

/// The target of "Try again", or the id of the button that a form's error has.
fn retry(response: &Message) -> Option<String> {
    let main = response.text();
    let main = main
        .split_once("<main")
        .unwrap()
        .1
        .split_once("</main>")
        .unwrap()
        .0;
    match main.contains("id=\"again\"") {
        true => Some(response.attribute_after("id=\"again\"", "href")),
        false => ["resend", "back"]
            .map(String::from)
            .into_iter()
            .find(|it| main.contains(&format!("id=\"{it}\""))),
    }
}

fn a_read_that_fails_on_a_hop_links_to_its_original_url(store: Store) {
    let rig = store.detached("public_prefix = '/api'\nconcurrency = 1\nqueue_timeout = '300ms'");
    let _busy = rig.detach(get("/busy"));
    let hop = rig.fetch(get("/report?q=\"><b>").navigating());
    let failed = rig.fetch(get(&hop.location()["/api".len()..]).navigating());
    assert_card(&failed, 503, &["too busy", "safe to try again"]);
    assert!(
        retry(&failed).unwrap().starts_with("/api/report?q=") && !failed.text().contains("<b>")
    );
    assert!(failed.header("Retry-After").is_some() && failed.header("Proxy-Status").is_some());
}

fn a_write_that_may_have_run_offers_no_way_to_repeat_it(store: Store) {
    let rig = store.detached("[[route]]\npath = '/confirm'\ncoalesce_methods = []");
    for request in [post("/pay", "10 EUR"), get("/confirm")] {
        let (hop, call) = rig.detach(request.navigating().with("X-Request-Id", "<i>7"));
        drop(call);
        let failed = rig.fetch(get(hop.location()).navigating());
        assert_card(&failed, 502, &["may still have taken effect", "&lt;i&gt;7"]);
        assert_eq!(retry(&failed), None);
    }
}

#[test]
fn each_error_of_a_first_request_has_the_status_that_a_program_gets() {
    let rig = Rig::direct(
        "max_request_body = '4B'\n\
         [[route]]\npath = '/full'\nconcurrency = 1\nmax_queue = 0\n\
         [[route]]\npath = '/slow'\ntimeout = '50ms'",
    );
    let _busy = rig.begin(get("/full/busy"));
    for (request, status, code, words, expected) in [
        (get("/full"), 503, "queue_full", "too busy", Some("")),
        (
            post("/full", "a"),
            503,
            "queue_full",
            "changed nothing",
            Some("resend"),
        ),
        (
            get("/slow"),
            504,
            "upstream_timeout",
            "took too long",
            Some("/slow"),
        ),
        (
            post("/slow", "a"),
            504,
            "upstream_timeout",
            "may still have taken effect",
            None,
        ),
        (
            post("/big", "12345"),
            413,
            "request_too_large",
            "too large",
            None,
        ),
    ] {
        rig.fetch(request.clone()).assert_problem(status, code);
        let shown = rig.fetch(request.navigating());
        assert_card(&shown, status, &[words]);
        assert_eq!(retry(&shown).as_deref(), expected, "{code}");
    }
}

#[test]
fn only_longholds_own_errors_to_page_loads_become_cards() {
    for rig in Rig::every_way("") {
        let theirs = rig.exchange(get("/a").navigating(), reply(500, "theirs"));
        assert_eq!((theirs.status(), &*theirs.text()), (500, "theirs"));
        let fail = |request| {
            let (mut client, call) = rig.begin(request);
            drop(call);
            client.response()
        };
        let script = post("/b", "").navigating().replacing("Accept", "*/*");
        rig.follow(fail(script))
            .assert_problem(502, "upstream_failed");
        let shown =
            fail(post("/c", "").navigating()).follow_with(|it| rig.fetch(get(it).navigating()));
        assert_card(&shown, 502, &["broke off"]);
    }
}

#[test]
fn a_programs_failed_result_is_a_card_in_a_browser_that_cannot_repeat_its_request() {
    let rig = Rig::direct("");
    let (ticket, _) = rig.run(get("/report?secret=1"));
    rig.final_status(&ticket);
    for (view, status) in [("result", 502), ("view", 200)] {
        let shown = rig.fetch(ticket.get(view).navigating());
        assert_card(&shown, status, &["broke off"]);
        assert!(retry(&shown).is_none() && !shown.text().contains("secret=1"));
    }
}

#[test]
fn a_link_with_a_full_stop_after_it_works_or_says_why_not() {
    let (rig, mut browser) = (Rig::direct("mode = 'async'"), Browser::default());
    let link = (browser.send(&rig, post("/pay", ""))).attribute_after("id=\"come-back\"", "href");
    let ticket = Ticket::of(&Message::new("").with("Location", &link));
    browser.open(&rig, &ticket.path("view"));
    rig.upstream.call().answer(text("paid"));
    rig.final_status(&ticket);

    let mut other = Browser::default();
    for damaged in [
        ticket.path("view."),
        ticket.path("result)"),
        format!("/pending/{}.", ticket.0),
    ] {
        assert_card(
            &other.open(&rig, &damaged),
            404,
            &["This link does not work", "full stop"],
        );
    }
    assert_card(
        &other.open(&rig, &link[..link.len() - 5]),
        404,
        &["copied whole"],
    );
    other.open(&rig, &format!("{link}.")).assert_status(302);
    other.open(&rig, &ticket.path("result")).assert_ok("paid");
    rig.upstream.assert_calls(1);
}

#[test]
fn a_cancel_that_is_not_safe_on_disk_says_so() {
    let rig = SQLITE.hopping("");
    let (ticket, _call) = rig.run(post("/pay", ""));
    rig.limit_files_to(0);
    let shown = rig.fetch(ticket.cancel().navigating());
    assert_card(&shown, 503, &["may still be running"]);
    assert_eq!(retry(&shown).as_deref(), Some("view"));
}

#[test]
#[ignore = "needs redis-server"]
fn while_redis_is_down_the_page_asks_again_and_says_not_to_repeat_the_request() {
    let rig = REDIS.direct("");
    let (ticket, _call) = rig.run(post("/pay", ""));
    rig.redis().unwrap().kill();
    rig.await_store_down();
    let shown = rig.fetch(ticket.get("view").navigating());
    assert_card(&shown, 503, &["connection is lost", "do not send it again"]);
    assert_eq!(
        shown.attribute_after("http-equiv", "content"),
        "3; url=view"
    );
}

#[test]
fn a_form_that_fails_unsent_after_a_redirect_can_only_be_gone_back_to() {
    let rig = Rig::detached("concurrency = 1\nqueue_timeout = '300ms'");
    let _busy = rig.detach(get("/busy"));
    let hop = rig.fetch(post("/pay", "10 EUR").navigating());
    let failed = rig.fetch(get(hop.location()).navigating());
    assert_card(&failed, 503, &["changed nothing", "Go back"]);
    assert_eq!(retry(&failed).as_deref(), Some("back"));
}

#[test]
fn the_progress_pages_address_gives_a_stranger_none_of_the_requests_url() {
    for answer in [Some(text("done")), None] {
        let (rig, mut browser) = (Rig::direct("mode = 'async'"), Browser::default());
        let view =
            (browser.open(&rig, "/report?token=s3cret")).attribute_after("<main", "data-view");
        browser.open(&rig, &view);
        let call = rig.upstream.call();
        answer
            .into_iter()
            .zip([call])
            .for_each(|(answer, call)| call.answer(answer));
        rig.final_status(&Ticket::of(&Message::new("").with("Location", &view)));
        assert_mentions(&browser.open(&rig, &view).text(), &["s3cret"]);
        assert!(
            !Browser::default()
                .open(&rig, &view)
                .text()
                .contains("s3cret")
        );
    }
}
