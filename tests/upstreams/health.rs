//! `health_path`: a server that takes connections may still not be ready.

use std::time::Duration;

use crate::queues::{DEFAULT, named, write};
use crate::rig::assert_mentions;
use crate::server::{HEALTH_PATH, Server};
use crate::stores::{MEMORY, Store};
use crate::support::get;

on_every_store! {
    a_queue_waits_until_the_health_check_passes,
    an_unhealthy_server_gets_nothing_while_another_is_healthy,
}

fn answering(health: Option<u16>) -> Server {
    let server = Server::up();
    server.set_health(health);
    server
}

fn a_queue_waits_until_the_health_check_passes(store: Store) {
    let server = answering(Some(503));
    let proxy = named(store, "concurrency = 1", &[&server], HEALTH_PATH);
    let refused = proxy.fetch(write("/refused"));
    refused.assert_problem(502, "upstream_unreachable");
    let tickets = proxy.accept_writes(["/1", "/2"]);
    proxy.await_load(DEFAULT, 2, 0);
    proxy.await_reason(&tickets[0], "upstream_down");
    let cause = proxy.server(&server)["cause"].to_string();
    assert_mentions(&cause, &["/health", "503"]);
    server.assert_calls(0);

    server.set_health(Some(204));
    server.serve_in_order(&["/1", "/2"]);
    proxy.assert_echoed(&tickets, &["/1", "/2"]);
}

fn an_unhealthy_server_gets_nothing_while_another_is_healthy(store: Store) {
    let (sick, well) = (answering(Some(500)), answering(Some(302)));
    let keys = format!("{HEALTH_PATH}\n[[route]]\npath = '/live'\nmode = 'pass'");
    let proxy = named(store, "", &[&sick, &well], &keys);
    // The calls stay open, so that the unhealthy server is always the least busy.
    let targets = ["/1", "/2", "/live/1", "/live/2"];
    for (mut client, call) in targets.map(|it| (proxy.send(write(it)), well.call_to(it))) {
        call.ok("done");
        client.response().assert_ok("done");
    }
    sick.assert_calls(0);
}

#[test]
fn an_idle_server_that_turns_unhealthy_is_noticed_and_its_running_call_goes_on() {
    let server = Server::up();
    let proxy = named(MEMORY, "", &[&server], HEALTH_PATH);
    let running = proxy.accept(write("/running"));
    let call = server.call();
    server.set_health(Some(503));
    proxy.await_server(&server, "down");
    proxy.await_reason(&proxy.accept(write("/next")), "upstream_down");
    call.echo();
    proxy.outcome(&running).assert_ok("/running");
    server.assert_calls(1);
}

#[test]
fn nothing_is_sent_before_the_first_check_has_ended() {
    let server = answering(None);
    let proxy = named(MEMORY, "connect_timeout = '1m'", &[&server], HEALTH_PATH);
    server.await_checks(1);
    let ticket = proxy.accept(get("/early"));
    assert_eq!(proxy.server(&server)["state"], "unchecked");
    server.kill();
    proxy.await_reason(&ticket, "upstream_down");
    server.assert_calls(0);

    server.set_health(Some(200));
    server.start();
    server.serve_in_order(&["/early"]);
    proxy.outcome(&ticket).assert_ok("/early");
}

#[test]
fn a_server_too_busy_to_answer_its_check_still_gets_a_request_with_no_queue_before_it() {
    let server = answering(None);
    let proxy = named(MEMORY, "connect_timeout = '1s'", &[&server], HEALTH_PATH);
    proxy.await_server(&server, "down");
    let mut client = proxy.send(get("/report"));
    server.serve_in_order(&["/report"]);
    client.response().assert_ok("/report");
}

#[test]
fn a_request_that_waits_for_a_first_check_goes_to_the_server_that_replaces_it() {
    let (old, new) = (answering(None), Server::up());
    let proxy = named(MEMORY, "connect_timeout = '1m'", &[&old], HEALTH_PATH);
    old.await_checks(1);
    let ticket = proxy.accept(write("/order"));
    proxy.reload(&old.url(), &new.url());
    new.serve_in_order(&["/order"]);
    proxy.outcome(&ticket).assert_ok("/order");
    old.assert_calls(0);
}

#[test]
fn a_queue_waits_for_the_first_check_and_is_not_sent_all_at_once_after_it() {
    let server = answering(None);
    let keys = format!("{HEALTH_PATH}\nrate = '1000/s'");
    let proxy = named(MEMORY, "connect_timeout = '1m'", &[&server], &keys);
    server.await_checks(1);
    proxy.pause(DEFAULT);
    let tickets = proxy.accept_writes(["/1", "/2"]);
    proxy.resume(DEFAULT);
    proxy.await_reason(&tickets[0], "upstream_down");
    proxy.await_load(DEFAULT, 2, 0);
}

#[test]
fn requests_to_a_server_that_is_down_do_not_make_a_check_each() {
    let server = answering(Some(503));
    let proxy = named(MEMORY, "", &[&server], HEALTH_PATH);
    for _ in 0..5 {
        let refused = proxy.fetch(write("/order"));
        refused.assert_problem(502, "upstream_unreachable");
    }
    let checks = server.accepted();
    let (took, gaps) = (checks[checks.len() - 1] - checks[0], checks.len() - 1);
    assert!(
        gaps > 0 && took >= Duration::from_millis(90) * gaps as u32,
        "{checks:?}"
    );
}

#[test]
fn a_broken_call_holds_the_queue_only_until_another_call_is_answered() {
    let server = Server::up();
    let top = "concurrency = 2\nconnect_timeout = '1m'";
    let proxy = named(MEMORY, top, &[&server], HEALTH_PATH);
    let [broken, whole] = ["/1", "/2"].map(|it| (proxy.accept(write(it)), server.call_to(it)));
    let queued = proxy.accept(write("/3"));
    server.set_health(None);
    drop(broken.1);
    proxy
        .outcome(&broken.0)
        .assert_problem(502, "upstream_failed");
    proxy.await_load(DEFAULT, 1, 1);
    whole.1.echo();
    server.serve_in_order(&["/3"]);
    proxy.outcome(&queued).assert_ok("/3");
}
