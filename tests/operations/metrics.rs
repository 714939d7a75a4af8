//! What the metrics count.

use crate::stores::Store;
use crate::support::admin::ADMIN;
use crate::support::metrics::{ADMITTED, HANG_UPS, HOLDS};
use crate::support::rig::{Rig, assert_answered};
use crate::support::steps::{KEYED, payment};
use crate::support::tickets::Ticket;
use crate::support::{Message, get, post, reply, request};

on_every_store! {
    every_ending_is_counted_once_on_its_route,
    the_queue_and_the_running_calls_are_live,
    a_call_counts_as_saved_once_and_only_if_it_was,
    admissions_holds_and_hang_ups_are_counted,
    results_that_nobody_collects_are_counted_by_client_family,
    a_result_that_is_collected_or_cancelled_is_not,
}

fn from(user_agent: &str, path: &str) -> Message {
    get(path).with("User-Agent", user_agent)
}

fn every_ending_is_counted_once_on_its_route(store: Store) {
    let routes =
        "[[route]]\npath = '/slow'\nfirst_hold = '0s'\n[[route]]\npath = '/raw'\nmode = 'pass'";
    let rig = store.direct(&format!("{ADMIN}\n{routes}"));
    assert_eq!(
        rig.metric(r#"jobs_total{route="/slow",state="failed"}"#),
        Some(0.0)
    );
    assert_eq!(rig.metric(r#"errors_total{code="job_lost"}"#), Some(0.0));
    rig.forwarded(get("/quick"));
    rig.forwarded(get("/raw"));
    rig.finished(get("/slow/1"), reply(500, "the upstream's own"));
    let (broken, call) = rig.detach(get("/slow/2").with_body("not repeatable"));
    drop(call);
    rig.result(&broken).assert_problem(502, "upstream_failed");

    for (series, value) in [
        (r#"jobs_total{route="default",state="completed"}"#, 1),
        (r#"jobs_total{route="/slow",state="completed"}"#, 1),
        (r#"jobs_total{route="/slow",state="failed"}"#, 1),
        (r#"passed_total{route="/raw"}"#, 1),
        (r#"upstream_seconds_count{route="default"}"#, 1),
        (r#"upstream_seconds_count{route="/slow"}"#, 2),
        (r#"queue_seconds_count{route="/slow"}"#, 2),
        (r#"responses_total{status="2xx"}"#, 2),
        (r#"responses_total{status="3xx"}"#, 2),
        (r#"responses_total{status="5xx"}"#, 2),
        (r#"errors_total{code="upstream_failed"}"#, 1),
        ("connections", 0),
        ("store_up", 1),
    ] {
        rig.await_metric(series, value);
    }
}

fn the_queue_and_the_running_calls_are_live(store: Store) {
    let rig = store.detached(&format!(
        "{ADMIN}\n[[route]]\npath = '/slow'\nconcurrency = 1"
    ));
    let load = || {
        ["queued_jobs", "running_calls"]
            .map(|it| rig.metric(&format!(r#"{it}{{route="/slow"}}"#)).unwrap())
    };
    assert_eq!(load(), [0.0, 0.0]);
    let (first, call) = rig.detach(get("/slow/1"));
    rig.promise(get("/slow/2"));
    rig.promise(get("/slow/3"));
    assert_eq!(load(), [2.0, 1.0]);
    rig.complete(call, first);
    let _second = rig.upstream.call();
    assert_eq!(load(), [1.0, 1.0]);
}

fn a_call_counts_as_saved_once_and_only_if_it_was(store: Store) {
    let rig = store.detached(&format!("{KEYED}\ncache_ttl = '5m'\n{ADMIN}"));
    let (first, call) = rig.detach(get("/report"));
    let joined = [(); 2].map(|()| rig.promise(get("/report")));
    rig.complete(call, first);
    for redirect in joined.iter().chain(&joined) {
        rig.result(redirect).assert_ok("the result");
    }
    rig.follow(rig.fetch(get("/report")))
        .assert_ok("the result");
    rig.finished(payment("k"), reply(200, "paid"));
    rig.assert_replays(payment("k"), "paid");

    let (sender, call) = rig.detach(get("/login"));
    let left_out = rig.promise(get("/login"));
    call.answer(reply(200, "mine").with("Set-Cookie", "sid=1"));
    rig.result(&sender).assert_ok("mine");
    rig.assert_runs("/login", &left_out);

    for (by, count) in [("joining", 2.0), ("cache", 1.0), ("replay", 1.0)] {
        let series = format!(r#"calls_saved_total{{by="{by}",route="default"}}"#);
        assert_eq!(rig.metric(&series), Some(count), "{by}");
    }
}

fn admissions_holds_and_hang_ups_are_counted(store: Store) {
    let rig = store.direct("[[route]]\npath = '/detached'\nfirst_hold = '0s'");
    let counts = || [ADMITTED, HOLDS, HANG_UPS].map(|counter| rig.total(counter));
    let (sender, call) = rig.begin_held(get("/report"));
    let joiner = rig.hold(get("/report"));
    assert_eq!(counts(), [2, 2, 0]);
    rig.leave(sender);
    assert_answered(joiner, call, "done");
    assert_eq!(counts(), [2, 2, 1]);

    // A redirect made at once is no hold, and a hop or a long poll is no admission.
    let (redirect, call) = rig.detach(get("/detached"));
    let mut poll = rig.hold(Ticket::of(&redirect).poll("status"));
    rig.leave(rig.hold(get(redirect.location())));
    call.ok("done");
    poll.response().assert_status(200);
    assert_eq!(counts(), [3, 4, 2]);
}

fn results_that_nobody_collects_are_counted_by_client_family(store: Store) {
    let routes =
        "[[route]]\npath = '/brief'\nresult_ttl = '100ms'\n[[client]]\nuser_agent = 'AcmeSDK'";
    let rig = store.detached(&format!("{ADMIN}\n{routes}"));
    let late = rig.uncollected(from("curl/8.5", "/kept"), reply(200, "late"));
    rig.await_metric(r#"uncollected_results{client="curl"}"#, 1);
    for (number, agent) in [
        "python-httpx/0.29",
        "python-httpx/0.28",
        "Faraday v2",
        "AcmeSDK/1",
        "unheard-of",
    ]
    .iter()
    .enumerate()
    {
        rig.uncollected(from(agent, &format!("/brief/{number}")), reply(200, "lost"));
    }
    for (family, count) in [
        ("httpx", 2),
        ("Faraday", 1),
        ("AcmeSDK", 1),
        ("other", 1),
        ("curl", 0),
    ] {
        rig.await_metric(
            &format!(r#"never_collected_total{{client="{family}"}}"#),
            count,
        );
    }
    assert_eq!(
        rig.metric(r#"uncollected_results{client="httpx"}"#),
        Some(0.0)
    );
    rig.result(&late).assert_ok("late");
    rig.await_metric(r#"uncollected_results{client="curl"}"#, 0);
}

fn a_result_that_is_collected_or_cancelled_is_not(store: Store) {
    let rig = store.detached(&format!("result_ttl = '1s'\n{ADMIN}"));
    rig.finished(from("curl/8.5", "/followed"), reply(200, "done"));
    rig.run_to_end(from("curl/8.5", "/polled"), reply(200, "done"));
    let (ticket, _call) = rig.run(from("curl/8.5", "/cancelled"));
    rig.tell(ticket.cancel());
    // This one expires last.
    rig.uncollected(from("Wget/1.21", "/witness"), reply(200, "done"));
    rig.await_metric(r#"never_collected_total{client="wget"}"#, 1);
    assert_eq!(
        rig.metric(r#"never_collected_total{client="curl"}"#)
            .unwrap_or(0.0),
        0.0
    );
}

#[test]
fn a_clients_family_survives_a_crash() {
    let rig = crate::stores::SQLITE.detached(ADMIN);
    rig.uncollected(from("axios/1.23", "/report"), reply(200, "done"));
    rig.finished(get("/synced-later"), reply(200, "done"));
    rig.crash()
        .await_metric(r#"uncollected_results{client="axios"}"#, 1);
}

#[test]
fn nothing_that_a_client_sends_makes_a_new_series() {
    let rig = Rig::direct(ADMIN);
    let count = || rig.admin(get("/metrics")).text().lines().count();
    rig.forwarded(post("/first", "a"));
    let before = count();
    for number in 0..20 {
        let odd =
            request(&format!("M{number}"), &format!("/path/{number}")).with("User-Agent", number);
        rig.exchange(
            odd.replacing("Host", format!("host{number}")),
            reply(580 + number * 20, "odd"),
        );
    }
    assert_eq!(count(), before);
}

#[test]
fn what_counts_against_the_limits_comes_and_goes() {
    let rig = Rig::direct(ADMIN);
    let (client, call) = rig.begin(post("/upload", vec![7; 2 << 20]));
    assert!(rig.metric(r#"used_bytes{limit="memory"}"#) > Some(0.0));
    assert!(rig.metric(r#"used_bytes{limit="disk"}"#) >= Some(f64::from(2 << 20)));
    assert_eq!(
        rig.metric(r#"limit_bytes{limit="memory"}"#),
        Some(f64::from(512 << 20))
    );
    assert_answered(client, call, "stored");
    rig.await_metric(r#"used_bytes{limit="memory"}"#, 0);
    rig.await_metric(r#"used_bytes{limit="disk"}"#, 0);
}
