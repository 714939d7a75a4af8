//! `rate`: how many calls may start on an upstream.

use std::time::{Duration, Instant};

use crate::queues::{DEFAULT, named, write};
use crate::rig::assert_mentions;
use crate::server::Server;
use crate::stores::{MEMORY, Store};
use crate::support::{Upstream, get, reply};

/// The first call starts at once, and no other during a test.
pub const HOURLY: &str = "rate = '1/h'";

on_every_store! {
    calls_start_evenly_spaced_and_in_order,
    the_rate_covers_every_server_and_route_of_its_upstream,
    a_job_that_waits_for_the_rate_says_so_and_holds_no_slot,
    a_shared_read_counts_once,
    a_reload_that_raises_the_rate_moves_the_queue,
    a_reload_does_not_start_the_rate_afresh,
    the_wait_for_the_rate_ends_at_queue_timeout,
    a_call_that_could_not_connect_does_not_use_up_the_rate,
}

/// Checks that the calls come no sooner than ten a second allow, and answers them.
#[track_caller]
pub fn assert_ten_a_second(upstream: &Upstream, began: Instant, targets: &[&str]) {
    for (earlier, target) in (0..).zip(targets) {
        let call = upstream.call_to(target);
        // A store's clock counts in whole milliseconds.
        let (elapsed, least) = (began.elapsed(), Duration::from_millis(99) * earlier);
        assert!(elapsed >= least, "{target} came after {elapsed:?}");
        call.echo();
    }
}

fn calls_start_evenly_spaced_and_in_order(store: Store) {
    let server = Server::up();
    let proxy = named(store, "concurrency = 1", &[&server], "rate = '600/m'");
    let targets = ["/1", "/2", "/3", "/4"];
    proxy.pause(DEFAULT);
    let tickets = proxy.accept_writes(targets);
    let began = Instant::now();
    proxy.resume(DEFAULT);
    assert_ten_a_second(&server, began, &targets);
    proxy.assert_echoed(&tickets, &targets);
}

fn the_rate_covers_every_server_and_route_of_its_upstream(store: Store) {
    let (a, b, unlimited) = (Server::up(), Server::up(), Server::up());
    let keys = format!(
        "{HOURLY}\n[[route]]\npath = '/same'\n[[route]]\npath = '/free'\nupstream = '{}'",
        unlimited.url()
    );
    let proxy = named(store, "", &[&a, &b], &keys);
    let [_, second, same, free] = proxy.accept_writes(["/1", "/2", "/same", "/free"]);
    unlimited.serve_in_order(&["/free"]);
    proxy.outcome(&free).assert_ok("/free");
    proxy.await_reason(&second, "rate");
    proxy.await_reason(&same, "rate");
    assert!(a.seen().len() + b.seen().len() <= 1);
}

fn a_job_that_waits_for_the_rate_says_so_and_holds_no_slot(store: Store) {
    let server = Server::up();
    let proxy = named(store, "", &[&server], HOURLY);
    let [first, second] = proxy.accept_writes(["/1", "/2"]);
    server.serve_in_order(&["/1"]);
    proxy.outcome(&first).assert_ok("/1");
    proxy.await_reason(&second, "rate");
    proxy.await_load(DEFAULT, 1, 0);
    assert_eq!(proxy.route(DEFAULT)["queue_reason"], "rate");
    assert_mentions(&proxy.page(&second), &["limited rate"]);
    server.assert_calls(1);
}

fn a_shared_read_counts_once(store: Store) {
    let server = Server::up();
    let proxy = named(store, "", &[&server], HOURLY);
    let tickets = [(); 3].map(|()| proxy.accept(get("/report")));
    server.serve_in_order(&["/report"]);
    proxy.assert_echoed(&tickets, &["/report"; 3]);
    server.assert_calls(1);
}

fn a_reload_that_raises_the_rate_moves_the_queue(store: Store) {
    let server = Server::up();
    let proxy = named(store, "concurrency = 1", &[&server], HOURLY);
    let tickets = proxy.accept_writes(["/1", "/2", "/3"]);
    server.serve_in_order(&["/1"]);
    proxy.await_reason(&tickets[1], "rate");
    proxy.reload(HOURLY, "rate = '100/s'");
    server.serve_in_order(&["/2", "/3"]);
    proxy.assert_echoed(&tickets, &["/1", "/2", "/3"]);
}

fn a_reload_does_not_start_the_rate_afresh(store: Store) {
    let server = Server::up();
    let proxy = named(store, "max_queue = 10", &[&server], HOURLY);
    let [first] = proxy.accept_writes(["/1"]);
    server.serve_in_order(&["/1"]);
    proxy.outcome(&first).assert_ok("/1");
    proxy.reload("max_queue = 10", "max_queue = 20");
    proxy.await_reason(&proxy.accept(write("/2")), "rate");
    server.assert_calls(1);
}

fn the_wait_for_the_rate_ends_at_queue_timeout(store: Store) {
    let server = Server::up();
    let keys = format!("{HOURLY}\n[[route]]\npath = '/late'\nqueue_timeout = '100ms'");
    let proxy = named(store, "", &[&server], &keys);
    proxy.accept(write("/1"));
    server.serve_in_order(&["/1"]);
    let late = proxy.fetch(write("/late"));
    late.assert_problem(503, "queue_timeout");
    server.assert_calls(1);
}

#[test]
fn a_quiet_time_saves_up_no_burst() {
    let server = Server::up();
    let keys = "rate = '10/s'\n[[route]]\npath = '/clock'\nqueue_timeout = '400ms'";
    let proxy = named(MEMORY, "concurrency = 1", &[&server], keys);
    // The time passes on the proxy's own clock, while a paused job times out.
    proxy.pause("%2Fclock");
    proxy.fetch(get("/clock")).assert_status(503);
    let began = Instant::now();
    proxy.accept_writes(["/1", "/2", "/3"]);
    assert_ten_a_second(&server, began, &["/1", "/2", "/3"]);
}

fn a_call_that_could_not_connect_does_not_use_up_the_rate(store: Store) {
    let server = Server::down();
    let proxy = named(store, "", &[&server], HOURLY);
    let ticket = proxy.accept(write("/1"));
    proxy.await_reason(&ticket, "upstream_down");
    server.start();
    server.serve_in_order(&["/1"]);
    proxy.outcome(&ticket).assert_ok("/1");
}

#[test]
fn a_retry_waits_for_the_rate() {
    let server = Server::up();
    let proxy = named(MEMORY, "retry = { backoff = '1ms' }", &[&server], HOURLY);
    let ticket = proxy.accept(get("/report"));
    server.call().answer(reply(503, "busy"));
    proxy.await_reason(&ticket, "rate");
    server.assert_calls(1);
}
