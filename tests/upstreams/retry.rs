//! `retry`: sending a read again.

use std::time::{Duration, Instant, SystemTime};

use crate::queues::{DEFAULT, launch, write};
use crate::rig::{Rig, assert_mentions};
use crate::server::Server;
use crate::stores::{MEMORY, REDIS, SQLITE, Store};
use crate::support::{Message, get, reply, request};

const QUICK: &str = "retry = { attempts = 3, on = [502, 503], backoff = '1ms' }";
/// No second attempt comes during a test.
const SLOW: &str = "retry = { backoff = '30m' }";

on_every_store! {
    a_read_is_sent_again_until_it_succeeds,
    the_last_response_is_the_result,
    a_job_that_waits_to_be_retried_says_so_and_holds_no_slot,
    the_backoff_doubles,
    a_read_can_join_one_that_waits_to_be_retried,
    a_backoff_does_not_count_against_queue_timeout,
}

fn busy() -> Message {
    reply(503, "busy")
}

/// Checks that `answer` is the result of the only call that `request` gets.
#[track_caller]
fn assert_not_retried(rig: &Rig, request: Message, answer: Message) {
    let (calls, status) = (rig.upstream.seen().len(), answer.status());
    rig.exchange(request, answer).assert_status(status);
    rig.upstream.assert_calls(calls + 1);
}

fn a_read_is_sent_again_until_it_succeeds(store: Store) {
    let rig = store.direct(QUICK);
    let (mut client, first) = rig.begin(get("/report?year=1").with("X-Mine", "kept"));
    first.answer(busy().with("Set-Cookie", "failed=1"));
    rig.upstream.call().answer(reply(502, "bad"));
    let third = rig.upstream.call_to("/report?year=1");
    third.assert_header("X-Mine", "kept");
    third.ok("done");
    let response = client.response();
    response.assert_ok("done").assert_lacks("Set-Cookie");
    rig.upstream.assert_calls(3);
}

fn the_last_response_is_the_result(store: Store) {
    let rig = store.direct(QUICK);
    let ticket = rig.accept(get("/report"));
    for attempt in ["first", "second", "third"] {
        let answer = reply(503, attempt).with("X-Attempt", attempt);
        rig.upstream.call().answer(answer);
    }
    let result = rig.outcome(&ticket);
    result
        .assert_status(503)
        .assert_header("X-Attempt", "third");
    assert_eq!(result.text(), "third");
    rig.upstream.assert_calls(3);
}

fn a_job_that_waits_to_be_retried_says_so_and_holds_no_slot(store: Store) {
    let rig = store.direct(&format!("concurrency = 1\n{SLOW}"));
    let (ticket, call) = rig.run(get("/report"));
    let next = rig.accept(write("/next"));
    let mut events = rig.watch(&ticket);
    call.answer(busy());
    rig.assert_leads_to(&next, rig.upstream.call_to("/next"));
    events.until(|status| status["queue_reason"] == "retry");
    assert_mentions(&rig.page(&ticket), &["try again"]);
    assert_eq!(rig.route(DEFAULT)["running"], 0);
    rig.forwarded(get("/later"));
    assert_eq!(rig.tell(ticket.cancel()).json()["state"], "cancelled");
    rig.upstream.assert_calls(3);
}

fn the_backoff_doubles(store: Store) {
    let rig = store.direct("retry = { backoff = '80ms' }");
    let (ticket, mut call) = rig.run(get("/report"));
    for least in [79, 159] {
        let began = Instant::now();
        call.answer(busy());
        call = rig.upstream.call();
        assert!(began.elapsed() >= Duration::from_millis(least));
    }
    rig.assert_leads_to(&ticket, call);
}

fn a_read_can_join_one_that_waits_to_be_retried(store: Store) {
    let rig = store.direct(QUICK);
    let (first, call) = rig.run(get("/report"));
    rig.pause(DEFAULT);
    call.answer(busy());
    rig.await_reason(&first, "paused");
    let second = rig.accept(get("/report"));
    rig.resume(DEFAULT);
    rig.upstream.call().echo();
    rig.assert_echoed(&[first, second], &["/report"; 2]);
    rig.upstream.assert_calls(2);
}

fn a_backoff_does_not_count_against_queue_timeout(store: Store) {
    let clock = "[[route]]\nname = 'clock'\npath = '/clock'";
    let rig = store.direct(&format!("queue_timeout = '200ms'\n{SLOW}\n{clock}"));
    let (ticket, call) = rig.run(get("/report"));
    call.answer(busy());
    rig.await_reason(&ticket, "retry");
    // The time passes on the proxy's own clock, while a paused job times out.
    rig.pause("clock");
    let witness = rig.fetch(get("/clock"));
    witness.assert_problem(503, "queue_timeout");
    rig.await_reason(&ticket, "retry");
    rig.upstream.assert_calls(1);
}

#[test]
fn nothing_is_retried_by_default() {
    assert_not_retried(&Rig::direct(""), get("/report"), busy());
}

#[test]
fn a_write_is_never_retried() {
    let rig = Rig::direct(QUICK);
    for method in ["POST", "PUT", "PATCH", "DELETE"] {
        assert_not_retried(&rig, request(method, "/order").with_body("one"), busy());
    }
    let (mut client, call) = rig.begin(write("/order"));
    drop(call);
    client.response().assert_problem(502, "upstream_failed");
    rig.upstream.assert_calls(5);
}

#[test]
fn a_post_that_the_route_calls_a_read_is_retried_with_its_body() {
    let rig = Rig::direct(&format!("{QUICK}\ncoalesce_methods = ['POST']"));
    let (ticket, call) = rig.run(write("/search"));
    call.answer(busy());
    let again = rig.upstream.call();
    assert_eq!(again.text(), "/search");
    rig.assert_leads_to(&ticket, again);
}

#[test]
fn a_status_that_is_not_listed_is_the_result() {
    let rig = Rig::direct(QUICK);
    for status in [404, 429, 500, 504] {
        assert_not_retried(&rig, get("/report"), reply(status, "no"));
    }
}

#[test]
fn a_route_can_turn_an_inherited_retry_off() {
    let routes = "[[route]]\npath = '/once'\nretry = false\n[[route]]\npath = '/again'";
    let rig = Rig::direct(&format!("{QUICK}\n{routes}"));
    assert_not_retried(&rig, get("/once"), busy());
    let (ticket, call) = rig.run(get("/again"));
    call.answer(busy());
    rig.assert_leads_to(&ticket, rig.upstream.call());
}

#[test]
fn retry_after_is_honoured_in_seconds_and_as_a_date() {
    let rig = Rig::direct(QUICK);
    let [(_, by_seconds), (_, by_date)] = ["/seconds", "/date"].map(|it| rig.run(get(it)));
    let began = Instant::now();
    // A date has whole seconds, so this one is between one and two seconds away.
    let date = httpdate::fmt_http_date(SystemTime::now() + Duration::from_secs(2));
    by_seconds.answer(busy().with("Retry-After", 1));
    by_date.answer(busy().with("Retry-After", date));
    for _ in 0..2 {
        let call = rig.upstream.call();
        assert!(began.elapsed() >= Duration::from_millis(990), "{:?}", *call);
        call.echo();
    }
}

#[test]
fn a_retry_after_beyond_queue_timeout_makes_its_response_the_result() {
    let rig = Rig::direct(&format!("{QUICK}\nqueue_timeout = '1m'"));
    for wait in ["61", "99999999999999999999999"] {
        let response = rig.exchange(get("/report"), busy().with("Retry-After", wait));
        response
            .assert_status(503)
            .assert_header("Retry-After", wait);
    }
    rig.upstream.assert_calls(2);
}

#[test]
fn a_retry_after_that_makes_no_sense_leaves_the_backoff() {
    let rig = Rig::direct(QUICK);
    for wait in ["soon", "-5", "", "Thu, 01 Jan 1970 00:00:00 GMT"] {
        let (ticket, call) = rig.run(get("/report"));
        call.answer(busy().with("Retry-After", wait));
        rig.assert_leads_to(&ticket, rig.upstream.call());
    }
}

#[test]
fn a_call_that_is_broken_off_counts_as_502() {
    let rig = Rig::direct("retry = { attempts = 2, on = [502], backoff = '1ms' }");
    let (mut client, call) = rig.begin(get("/report"));
    drop(call);
    drop(rig.upstream.call());
    client.response().assert_problem(502, "upstream_failed");
    rig.upstream.assert_calls(2);
}

#[test]
fn a_call_that_times_out_counts_as_504() {
    let rig = Rig::direct("timeout = '50ms'\nretry = { on = [504], backoff = '30m' }");
    rig.await_reason(&rig.accept(get("/report")), "retry");
}

#[test]
fn a_read_that_could_not_connect_gets_its_502_and_does_not_wait_out_the_outage() {
    let server = Server::down();
    let proxy = launch(MEMORY, &server.url(), QUICK).start();
    let refused = proxy.fetch(get("/report"));
    refused.assert_problem(502, "upstream_unreachable");
}

fn a_crash_keeps_the_count_and_the_backoff(store: Store) {
    let slow = "[[route]]\npath = '/slow'\nretry = { backoff = '30m' }";
    let rig = store.direct(&format!(
        "retry = {{ attempts = 2, backoff = '1ms' }}\n{slow}"
    ));
    let (counted, first) = rig.run(get("/counted"));
    let (waiting, second) = rig.run(get("/slow"));
    rig.pause(DEFAULT);
    first.answer(busy());
    second.answer(busy());
    rig.await_reason(&counted, "paused");
    rig.await_reason(&waiting, "retry");
    // A later job's 202 comes after both returns to the queue have been written.
    rig.tell(rig.accept(write("/witness")).cancel());

    let rig = rig.crash();
    rig.resume(DEFAULT);
    rig.upstream.call_to("/counted").answer(reply(503, "last"));
    assert_eq!(rig.outcome(&counted).assert_status(503).text(), "last");
    rig.await_reason(&waiting, "retry");
    rig.upstream.assert_calls(3);
}

#[test]
fn a_crash_keeps_the_count_and_the_backoff_on_sqlite() {
    a_crash_keeps_the_count_and_the_backoff(SQLITE);
}

#[test]
#[ignore = "needs redis-server"]
fn a_crash_keeps_the_count_and_the_backoff_on_redis() {
    a_crash_keeps_the_count_and_the_backoff(REDIS);
}
