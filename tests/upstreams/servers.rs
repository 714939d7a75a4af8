//! One queue before several servers.

use crate::queues::{DEFAULT, launch, listing, named, write};
use crate::server::Server;
use crate::steps::eventually;
use crate::stores::{MEMORY, Store};
use crate::support::{Call, Proxy, Upstream, get};

const ONE_EACH: &str = "server_concurrency = 1";

on_every_store! {
    a_job_goes_to_the_least_busy_server,
    a_queued_job_takes_the_first_slot_that_any_server_frees,
    routes_of_one_upstream_share_its_servers_caps,
    a_dead_server_fails_no_request_while_another_is_up,
    a_read_that_a_killed_server_had_goes_to_another,
    a_write_that_a_killed_server_had_is_not_sent_again,
    with_every_server_down_the_first_to_return_takes_the_queue,
    a_server_that_a_reload_adds_takes_from_the_queue,
    a_server_that_a_reload_removes_finishes_its_call_and_gets_no_other,
    replacing_a_dead_server_by_reload_moves_the_queue,
}

/// Waits until one of two servers has had a call, and returns that server first.
#[track_caller]
fn chosen_first(servers: &[Server; 2]) -> (&Server, &Server, Call) {
    let [a, b] = servers;
    eventually("a call comes", || a.seen().len() + b.seen().len() > 0);
    let (chosen, other) = if a.seen().is_empty() { (b, a) } else { (a, b) };
    (chosen, other, chosen.call())
}

fn two_servers(store: Store, top: &str, keys: &str) -> (Proxy, [Server; 2]) {
    let [a, b] = [Server::up(), Server::up()];
    (named(store, top, &[&a, &b], keys), [a, b])
}

/// Taking turns would send every other request to the busy server.
fn assert_avoids_the_busy_server(proxy: &Proxy, servers: &[Server; 2]) {
    let _slow = proxy.send(get("/slow"));
    let (busy, idle, _call) = chosen_first(servers);
    for target in ["/1", "/2", "/3", "/4"] {
        let mut client = proxy.send(get(target));
        idle.serve_in_order(&[target]);
        client.response().assert_ok(target);
    }
    busy.assert_saw(&["GET /slow"]);
}

fn a_job_goes_to_the_least_busy_server(store: Store) {
    let (proxy, servers) = two_servers(store, "", "");
    assert_avoids_the_busy_server(&proxy, &servers);
}

fn a_queued_job_takes_the_first_slot_that_any_server_frees(store: Store) {
    let (proxy, [a, b]) = two_servers(store, "", ONE_EACH);
    proxy.accept_writes(["/busy", "/busy"]);
    let (_on_a, on_b) = (a.call(), b.call());
    let tickets = proxy.accept_writes(["/1", "/2", "/3"]);
    proxy.await_reason(&tickets[0], "concurrency");
    proxy.await_load(DEFAULT, 3, 2);
    on_b.echo();
    b.serve_in_order(&["/1", "/2", "/3"]);
    proxy.assert_echoed(&tickets, &["/1", "/2", "/3"]);
    a.assert_calls(1);
}

fn routes_of_one_upstream_share_its_servers_caps(store: Store) {
    let server = Server::up();
    let keys = format!("{ONE_EACH}\n[[route]]\npath = '/other'");
    let proxy = named(store, "", &[&server], &keys);
    let tickets = proxy.accept_writes(["/first", "/other"]);
    proxy.await_reason(&tickets[1], "concurrency");
    server.serve_in_order(&["/first", "/other"]);
    proxy.assert_echoed(&tickets, &["/first", "/other"]);
}

fn assert_fails_over(store: Store, top: &str) {
    let (dead, alive, also_dead) = (Server::down(), Server::up(), Server::down());
    let proxy = named(store, top, &[&dead, &alive, &also_dead], "");
    // The calls stay open, so that a dead server is always the least busy.
    let requests = [write("/1"), get("/2"), write("/3"), get("/4")];
    let open = requests.map(|request| (proxy.send(request), alive.call()));
    for (mut client, call) in open {
        let target = call.target().to_owned();
        assert!(call.method() == "GET" || call.text() == target);
        call.echo();
        client.response().assert_ok(target);
    }
    alive.assert_saw(&["POST /1", "GET /2", "POST /3", "GET /4"]);
}

fn a_dead_server_fails_no_request_while_another_is_up(store: Store) {
    assert_fails_over(store, "");
}

fn assert_read_moves(store: Store, top: &str) {
    let (proxy, servers) = two_servers(store, top, "");
    let mut client = proxy.send(get("/report"));
    let (killed, other, _call) = chosen_first(&servers);
    killed.kill();
    other.serve_in_order(&["/report"]);
    client.response().assert_ok("/report");
    other.assert_calls(1);
}

fn a_read_that_a_killed_server_had_goes_to_another(store: Store) {
    assert_read_moves(store, "");
}

fn assert_sent_write_stays(store: Store, top: &str) {
    let (proxy, servers) = two_servers(store, top, "");
    let mut client = proxy.send(write("/pay"));
    let (killed, other, _call) = chosen_first(&servers);
    killed.kill();
    client.response().assert_problem(502, "upstream_failed");
    let mut next = proxy.send(write("/next"));
    other.serve_in_order(&["/next"]);
    next.response().assert_ok("/next");
    other.assert_calls(1);
}

fn a_write_that_a_killed_server_had_is_not_sent_again(store: Store) {
    assert_sent_write_stays(store, "");
}

fn with_every_server_down_the_first_to_return_takes_the_queue(store: Store) {
    let (a, b) = (Server::down(), Server::down());
    let proxy = named(store, "", &[&a, &b], ONE_EACH);
    let refused = proxy.fetch(write("/refused"));
    refused.assert_problem(502, "upstream_unreachable");
    let tickets = proxy.accept_writes(["/1", "/2"]);
    proxy.await_load(DEFAULT, 2, 0);
    proxy.await_reason(&tickets[0], "upstream_down");
    b.start();
    b.serve_in_order(&["/1", "/2"]);
    proxy.assert_echoed(&tickets, &["/1", "/2"]);
}

fn a_server_that_a_reload_adds_takes_from_the_queue(store: Store) {
    let (old, new) = (Server::up(), Server::up());
    let proxy = named(store, "", &[&old], ONE_EACH);
    let tickets = proxy.accept_writes(["/1", "/2", "/3"]);
    let call = old.call();
    proxy.reload(&listing(&[&old]), &listing(&[&new, &old]));
    new.serve_in_order(&["/2", "/3"]);
    call.echo();
    proxy.assert_echoed(&tickets, &["/1", "/2", "/3"]);
    old.assert_saw(&["POST /1"]);
}

fn a_server_that_a_reload_removes_finishes_its_call_and_gets_no_other(store: Store) {
    let (proxy, servers) = two_servers(store, "", ONE_EACH);
    let first = proxy.accept(write("/1"));
    let (removed, kept, call) = chosen_first(&servers);
    let tickets = proxy.accept_writes(["/2", "/3", "/4"]);
    proxy.reload(&listing(&servers.each_ref()), &listing(&[kept]));
    call.echo();
    proxy.outcome(&first).assert_ok("/1");
    kept.serve_in_order(&["/2", "/3", "/4"]);
    proxy.assert_echoed(&tickets, &["/2", "/3", "/4"]);
    removed.assert_calls(1);
    assert_eq!(proxy.routes()["servers"].as_array().unwrap().len(), 1);
}

fn replacing_a_dead_server_by_reload_moves_the_queue(store: Store) {
    let (dead, new) = (Server::down(), Server::up());
    let proxy = named(store, "", &[&dead], ONE_EACH);
    let tickets = proxy.accept_writes(["/1", "/2"]);
    proxy.await_load(DEFAULT, 2, 0);
    proxy.reload(&dead.url(), &new.url());
    new.serve_in_order(&["/1", "/2"]);
    proxy.assert_echoed(&tickets, &["/1", "/2"]);
}

#[test]
fn a_read_that_breaks_every_server_is_tried_three_times() {
    let servers = [(); 4].map(|()| Upstream::answering(drop));
    let urls = servers.each_ref().map(Upstream::url);
    let table = format!("[upstreams.api]\nservers = {urls:?}");
    let proxy = launch(MEMORY, "api", &table).start();
    let response = proxy.fetch(get("/poison"));
    response.assert_problem(502, "upstream_failed");
    assert_eq!(servers.iter().flat_map(Upstream::seen).count(), 3);
}

#[test]
fn a_passed_request_goes_to_the_least_busy_server() {
    let (proxy, servers) = two_servers(MEMORY, "mode = 'pass'", "");
    assert_avoids_the_busy_server(&proxy, &servers);
}

#[test]
fn a_dead_server_fails_no_passed_request_while_another_is_up() {
    assert_fails_over(MEMORY, "mode = 'pass'");
}

#[test]
fn a_passed_read_that_a_killed_server_had_goes_to_another() {
    assert_read_moves(MEMORY, "mode = 'pass'");
}

#[test]
fn a_passed_write_that_a_killed_server_had_is_not_sent_again() {
    assert_sent_write_stays(MEMORY, "mode = 'pass'");
}

#[test]
fn each_server_gets_its_own_host_and_base_path() {
    for mode in ["block", "pass"] {
        let (a, b) = (Server::up(), Server::up());
        let config = format!(
            "mode = '{mode}'\npreserve_host = false\n[upstreams.api]\nservers = ['{}/a', '{}/b']",
            a.url(),
            b.url()
        );
        let proxy = launch(MEMORY, "api", &config).start();
        let _first = proxy.send(write("/x"));
        eventually("a call comes", || a.seen().len() + b.seen().len() > 0);
        let _second = proxy.send(write("/x"));
        let calls = [a.call_to("/a/x"), b.call_to("/b/x")];
        calls[0].assert_header("Host", &a.authority());
        calls[1].assert_header("Host", &b.authority());
    }
}

#[test]
fn a_named_upstream_uses_its_own_roots_and_passes_over_a_server_that_they_do_not_cover() {
    let [stranger, trusted] = ["127.0.0.1"; 2].map(Upstream::start_tls);
    let urls = [stranger.url(), trusted.url()];
    let table = format!("[upstreams.api]\nservers = {urls:?}\nupstream_ca = 'ca.pem'");
    let proxy = launch(MEMORY, "api", &table)
        .file("ca.pem", trusted.certificate.as_ref().unwrap())
        .start();
    let open = ["/1", "/2"].map(|it| (proxy.send(write(it)), trusted.call_to(it)));
    for (mut client, call) in open {
        call.ok("secure");
        client.response().assert_ok("secure");
    }
    stranger.assert_calls(0);
}
