//! The queue waits out a deploy, and a request that has been promised nothing does not.

use std::time::{Duration, Instant};

use crate::events::Events;
use crate::queues::{DEFAULT, answer_and_close, launch, write};
use crate::rig::assert_mentions;
use crate::server::Server;
use crate::steps::eventually;
use crate::stores::{MEMORY, REDIS, SQLITE, Store};
use crate::support::{Proxy, get};
use crate::tickets::Ticket;

const WRITES: [&str; 5] = ["/1", "/2", "/3", "/4", "/5"];

on_every_store! {
    queued_writes_wait_out_a_deploy_and_are_sent_once_in_their_order,
    a_queued_request_that_has_no_id_waits_out_a_deploy,
    a_request_with_no_queue_before_it_gets_502_and_is_never_sent,
    a_job_with_an_id_waits_and_later_requests_queue_behind_it,
    the_wait_for_an_upstream_ends_at_queue_timeout,
    a_killed_upstream_fails_only_the_write_that_it_had,
    the_status_the_events_and_the_page_say_that_the_upstream_is_down,
    a_port_forwarder_with_no_server_behind_it_gets_no_queued_write,
    a_job_that_is_cancelled_during_an_outage_is_never_sent,
    an_outage_does_not_hold_up_another_upstream,
}

#[track_caller]
fn start(store: Store, server: &Server, config: &str) -> Proxy {
    launch(store, &server.url(), &format!("concurrency = 1\n{config}")).start()
}

fn queued_writes_wait_out_a_deploy_and_are_sent_once_in_their_order(store: Store) {
    let server = Server::up();
    let proxy = start(store, &server, "");
    proxy.accept(get("/busy"));
    let busy = server.call();
    let tickets = proxy.accept_writes(WRITES);
    server.stop_listening();
    answer_and_close(busy);
    proxy.await_reason(&tickets[0], "upstream_down");
    proxy.await_load(DEFAULT, WRITES.len(), 0);

    server.start();
    server.serve_in_order(&WRITES);
    proxy.assert_echoed(&tickets, &WRITES);
    server.assert_calls(1 + WRITES.len());
    for seen in &server.seen()[1..] {
        assert_eq!(seen.text(), seen.target(), "the body of a write");
    }
}

fn a_queued_request_that_has_no_id_waits_out_a_deploy(store: Store) {
    let server = Server::up();
    let proxy = start(store, &server, "mode = 'block'");
    let _first = proxy.admit(get("/busy"));
    let busy = server.call();
    let mut client = proxy.admit(write("/order"));
    server.stop_listening();
    answer_and_close(busy);
    proxy.await_server(&server, "down");

    server.start();
    server.serve_in_order(&["/order"]);
    client.response().assert_ok("/order");
    server.assert_calls(2);
}

fn a_request_with_no_queue_before_it_gets_502_and_is_never_sent(store: Store) {
    let server = Server::down();
    let proxy = start(store, &server, "");
    // The first finds the upstream down, and the others come when that is known.
    for request in [write("/first"), write("/second"), get("/third")] {
        proxy
            .fetch(request)
            .assert_problem(502, "upstream_unreachable");
    }

    // No probe need have noticed the return.
    server.start();
    let mut client = proxy.send(write("/after"));
    server.serve_in_order(&["/after"]);
    client.response().assert_ok("/after");
    server.assert_saw(&["POST /after"]);
}

fn a_job_with_an_id_waits_and_later_requests_queue_behind_it(store: Store) {
    let server = Server::down();
    let proxy = start(store, &server, "");
    let ticket = proxy.accept(write("/promised"));
    proxy.await_reason(&ticket, "upstream_down");
    let mut later = proxy.admit(write("/later"));
    proxy.await_load(DEFAULT, 2, 0);

    server.start();
    server.serve_in_order(&["/promised", "/later"]);
    proxy.outcome(&ticket).assert_ok("/promised");
    later.response().assert_ok("/later");
    server.assert_calls(2);
}

fn the_wait_for_an_upstream_ends_at_queue_timeout(store: Store) {
    let server = Server::down();
    let proxy = start(store, &server, "queue_timeout = '200ms'");
    let began = Instant::now();
    let mut response = proxy.fetch(write("/late").asynchronous());
    // On a slow machine the job may have ended before its 202 is sent.
    if response.status() == 202 {
        response = proxy.outcome(&Ticket::of(&response));
    }
    response.assert_problem(503, "queue_timeout");
    assert!(began.elapsed() >= Duration::from_millis(190));

    server.start();
    let mut client = proxy.send(write("/after"));
    server.serve_in_order(&["/after"]);
    client.response().assert_ok("/after");
    server.assert_saw(&["POST /after"]);
}

fn a_killed_upstream_fails_only_the_write_that_it_had(store: Store) {
    let server = Server::up();
    let proxy = start(store, &server, "");
    let sent = proxy.accept(write("/sent"));
    let _call = server.call();
    let tickets = proxy.accept_writes(WRITES);
    server.kill();
    proxy.outcome(&sent).assert_problem(502, "upstream_failed");
    proxy.await_reason(&tickets[0], "upstream_down");

    server.start();
    server.serve_in_order(&WRITES);
    proxy.assert_echoed(&tickets, &WRITES);
    server.assert_calls(1 + WRITES.len());
}

fn the_status_the_events_and_the_page_say_that_the_upstream_is_down(store: Store) {
    let server = Server::up();
    let proxy = start(store, &server, "");
    proxy.accept(get("/busy"));
    let busy = server.call();
    let [first, second] = proxy.accept_writes(["/1", "/2"]);
    // Nothing but the reason changes for the second job.
    let mut events = Events::open(proxy.connect(), second.get("events"));
    events.until(|status| status["queue_reason"] == "concurrency");
    server.stop_listening();
    answer_and_close(busy);
    events.until(|status| status["queue_reason"] == "upstream_down");
    proxy.await_reason(&first, "upstream_down");
    let page = proxy.page(&second);
    assert_mentions(&page, &["cannot be reached", "keeps its place"]);
    let shown = page + &proxy.status(&second).to_string();
    assert!(!shown.contains(&server.authority()), "{shown}");

    server.start();
    let call = server.call_to("/1");
    events.until(|status| status["queue_reason"] == "concurrency");
    assert!(proxy.status(&first)["queue_reason"].is_null());
    call.echo();
    assert!(events.until_state("running")["queue_reason"].is_null());
}

fn a_port_forwarder_with_no_server_behind_it_gets_no_queued_write(store: Store) {
    let server = Server::up();
    let proxy = start(store, &server, "");
    let sent = proxy.accept(write("/sent"));
    let call = server.call();
    let tickets = proxy.accept_writes(WRITES);
    server.close_at_once(true);
    drop(call);
    proxy.outcome(&sent).assert_problem(502, "upstream_failed");
    proxy.await_server(&server, "down");
    proxy.await_load(DEFAULT, WRITES.len(), 0);

    server.close_at_once(false);
    server.serve_in_order(&WRITES);
    proxy.assert_echoed(&tickets, &WRITES);
    server.assert_calls(1 + WRITES.len());
}

fn a_job_that_is_cancelled_during_an_outage_is_never_sent(store: Store) {
    let server = Server::down();
    let proxy = start(store, &server, "");
    let [unwanted, wanted] = proxy.accept_writes(["/unwanted", "/wanted"]);
    proxy.await_load(DEFAULT, 2, 0);
    let status = proxy.tell(unwanted.cancel()).json();
    let detail = status["error"]["detail"].to_string();
    assert!(!detail.contains("may still take effect"), "{detail}");

    server.start();
    server.serve_in_order(&["/wanted"]);
    proxy.outcome(&wanted).assert_ok("/wanted");
    server.assert_calls(1);
}

fn an_outage_does_not_hold_up_another_upstream(store: Store) {
    let (down, up) = (Server::down(), Server::up());
    let route = format!("[[route]]\npath = '/other'\nupstream = '{}'", up.url());
    let proxy = start(store, &down, &route);
    let [waiting] = proxy.accept_writes(["/waiting"]);
    proxy.await_reason(&waiting, "upstream_down");
    let tickets = proxy.accept_writes(["/other"]);
    up.serve_in_order(&["/other"]);
    proxy.assert_echoed(&tickets, &["/other"]);
}

#[test]
fn a_long_queue_makes_one_probe_at_a_time_with_growing_pauses() {
    let server = Server::down();
    let proxy = launch(MEMORY, &server.url(), "concurrency = 20").start();
    let began = Instant::now();
    for number in 0..20 {
        proxy.accept(write(&format!("/{number}")));
    }
    proxy.await_load(DEFAULT, 20, 0);
    server.close_at_once(true);
    server.start();
    eventually("three probes come", || server.accepted().len() >= 3);
    // The pauses are at least 100, 200 and 400 ms.
    assert!(server.accepted()[2] - began >= Duration::from_millis(700));
    proxy.await_load(DEFAULT, 20, 0);
}

#[test]
fn jobs_that_all_failed_to_connect_at_once_keep_their_order() {
    let server = Server::down();
    let proxy = launch(MEMORY, &server.url(), "concurrency = 5").start();
    proxy.pause(DEFAULT);
    let tickets = proxy.accept_writes(WRITES);
    proxy.resume(DEFAULT);
    proxy.await_server(&server, "down");
    proxy.await_load(DEFAULT, WRITES.len(), 0);
    proxy.reload("concurrency = 5", "concurrency = 1");
    server.start();
    server.serve_in_order(&WRITES);
    proxy.assert_echoed(&tickets, &WRITES);
}

#[test]
fn a_passed_request_never_waits_for_its_upstream() {
    let server = Server::down();
    let proxy = start(MEMORY, &server, "[[route]]\npath = '/live'\nmode = 'pass'");
    proxy.await_reason(&proxy.accept(write("/queued")), "upstream_down");
    proxy
        .fetch(get("/live"))
        .assert_problem(502, "upstream_unreachable");
}

fn a_crash_during_an_outage_loses_no_write(store: Store) {
    let server = Server::down();
    let proxy = start(store, &server, "");
    let tickets = proxy.accept_writes(WRITES);
    proxy.await_reason(&tickets[0], "upstream_down");
    // A later job's 202 comes after the first job's return to the queue has been written.
    proxy.tell(proxy.accept(write("/witness")).cancel());
    let proxy = proxy.restart();
    proxy.await_reason(&tickets[0], "upstream_down");

    server.start();
    server.serve_in_order(&WRITES);
    proxy.assert_echoed(&tickets, &WRITES);
    server.assert_calls(WRITES.len());
}

#[test]
fn a_crash_during_an_outage_loses_no_write_on_sqlite() {
    a_crash_during_an_outage_loses_no_write(SQLITE);
}

#[test]
#[ignore = "needs redis-server"]
fn a_crash_during_an_outage_loses_no_write_on_redis() {
    a_crash_during_an_outage_loses_no_write(REDIS);
}

#[test]
fn a_connection_that_stalls_is_unsent_even_if_timeout_is_the_shorter_limit() {
    let silent = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("https://{}", silent.local_addr().unwrap());
    let config = "timeout = '2s'\nconnect_timeout = '1m'\n[[route]]\npath = '/live'\nmode = 'pass'";
    let proxy = launch(MEMORY, &url, config).start();
    let (ticket, mut passed) = (proxy.accept(write("/order")), proxy.send(write("/live")));
    passed
        .response()
        .assert_problem(502, "upstream_unreachable");
    proxy.await_reason(&ticket, "upstream_down");
}
