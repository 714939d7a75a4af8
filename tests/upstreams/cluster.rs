//! Caps, rates, pauses and tenants across the nodes of one Redis.

use std::time::Instant;

use crate::events::Events;
use crate::nodes::Cluster;
use crate::queues::{DEFAULT, listing, write};
use crate::rate::{HOURLY, assert_ten_a_second};
use crate::server::{HEALTH_PATH, Server};
use crate::support::redis::Redis;
use crate::support::{Launch, Proxy, get, reply};
use crate::tenants::{BY_HEADER, assert_rounds, assert_tenant_refused, from_tenant};

const DIRECT: &str = "hold = '5m'";

/// Two nodes before `[upstreams.api]`, which has `keys` besides its servers.
fn two_nodes(top: &str, servers: &[&Server], keys: &str) -> (Redis, [Proxy; 2]) {
    let redis = Redis::start();
    let (store, servers) = (redis.url(), listing(servers));
    let config = format!("store = '{store}'\n{DIRECT}\n{top}\n[upstreams.api]\n{servers}\n{keys}");
    let nodes = [(); 2].map(|()| Launch::serve("api", &config).start());
    (redis, nodes)
}

#[test]
#[ignore = "needs redis-server"]
fn a_servers_cap_holds_across_nodes() {
    let (x, y) = (Server::up(), Server::up());
    let (_redis, [a, b]) = two_nodes("", &[&x, &y], "server_concurrency = 1");
    a.accept(write("/busy"));
    b.accept(write("/busy"));
    let (_on_x, on_y) = (x.call(), y.call());
    let tickets = [a.accept(write("/1")), b.accept(write("/2"))];
    b.await_reason(&tickets[0], "concurrency");
    a.await_load(DEFAULT, 2, 2);
    on_y.echo();
    y.serve_in_order(&["/1", "/2"]);
    b.assert_echoed(&tickets, &["/1", "/2"]);
    x.assert_calls(1);
}

#[test]
#[ignore = "needs redis-server"]
fn a_rate_spaces_the_calls_of_all_nodes() {
    let server = Server::up();
    let (_redis, nodes) = two_nodes("concurrency = 1", &[&server], "rate = '10/s'");
    let targets = ["/1", "/2", "/3", "/4", "/5"];
    let began = Instant::now();
    for (node, target) in nodes.iter().cycle().zip(targets) {
        node.accept(write(target));
    }
    assert_ten_a_second(&server, began, &targets);
}

#[test]
#[ignore = "needs redis-server"]
fn a_call_on_one_node_uses_up_the_rate_of_another_even_after_its_restart() {
    let server = Server::up();
    let (_redis, [a, b]) = two_nodes("", &[&server], HOURLY);
    let first = a.accept(write("/1"));
    server.serve_in_order(&["/1"]);
    a.outcome(&first).assert_ok("/1");
    let b = b.restart();
    b.await_reason(&b.accept(write("/2")), "rate");
    server.assert_calls(1);
}

#[test]
#[ignore = "needs redis-server"]
fn another_node_sends_the_jobs_of_one_that_died_during_an_outage() {
    let server = Server::down();
    let (_redis, [a, b]) = two_nodes("concurrency = 1", &[&server], "");
    let tickets = a.accept_writes(["/1", "/2", "/3"]);
    a.await_server(&server, "down");
    // Each node may have to find the outage for itself.
    b.await_reason(&tickets[0], "upstream_down");
    b.await_load(DEFAULT, 3, 0);
    drop(a);
    server.start();
    server.serve_in_order(&["/1", "/2", "/3"]);
    b.assert_echoed(&tickets, &["/1", "/2", "/3"]);
    server.assert_calls(3);
}

#[test]
#[ignore = "needs redis-server"]
fn another_node_makes_the_retry_of_one_that_died() {
    let retry = "retry = { attempts = 2, backoff = '1ms' }";
    let (cluster, [a]) = Cluster::of(&format!("{DIRECT}\n{retry}"));
    let ticket = a.accept(get("/report"));
    let call = cluster.upstream.call();
    let b = cluster.node(&format!("{DIRECT}\n{retry}"));
    b.pause(DEFAULT);
    call.answer(reply(503, "first"));
    b.await_reason(&ticket, "paused");
    drop(a);
    b.resume(DEFAULT);
    cluster.upstream.call().answer(reply(503, "second"));
    assert_eq!(b.outcome(&ticket).assert_status(503).text(), "second");
    cluster.upstream.assert_calls(2);
}

#[test]
#[ignore = "needs redis-server"]
fn a_pause_holds_on_every_node_and_any_node_ends_it() {
    let config = format!("{DIRECT}\nconcurrency = 1");
    let (cluster, [a, b]) = Cluster::of(&config);
    a.pause(DEFAULT);
    let first = b.accept(write("/1"));
    let newcomer = cluster.node(&config);
    let mut second = newcomer.admit(write("/2"));
    for node in [&a, &b, &newcomer] {
        node.await_load(DEFAULT, 2, 0);
        node.await_reason(&first, "paused");
        assert_eq!(node.route(DEFAULT)["paused"], true);
    }
    cluster.upstream.assert_calls(0);
    b.resume(DEFAULT);
    cluster.upstream.serve_in_order(&["/1", "/2"]);
    a.outcome(&first).assert_ok("/1");
    second.response().assert_ok("/2");
}

#[test]
#[ignore = "needs redis-server"]
fn events_on_one_node_tell_of_a_pause_on_another() {
    let (cluster, [a, b]) = Cluster::of(&format!("{DIRECT}\nconcurrency = 1"));
    a.accept(write("/busy"));
    let _busy = cluster.upstream.call();
    let ticket = a.accept(write("/1"));
    let mut events = Events::open(a.connect(), ticket.get("events"));
    events.until(|status| status["queue_reason"] == "concurrency");
    b.pause(DEFAULT);
    events.until(|status| status["queue_reason"] == "paused");
}

#[test]
#[ignore = "needs redis-server"]
fn a_pause_cannot_change_while_redis_is_down_and_is_there_when_it_returns() {
    let (cluster, [node]) = Cluster::of(&format!("{DIRECT}\n[[route]]\npath = '/other'"));
    node.pause(DEFAULT);
    let ticket = node.accept(write("/order"));
    cluster.lose_redis(&[&node]);
    for (name, verb) in [(DEFAULT, "resume"), ("%2Fother", "pause")] {
        let refused = node.switch(name, verb);
        refused.assert_problem(503, "store_unavailable");
    }
    assert_eq!(node.routes()["is_store_up"], false);

    cluster.restore_redis(&[&node]);
    node.await_reason(&ticket, "paused");
    assert_eq!(node.route("/other")["paused"], false);
    cluster.upstream.assert_calls(0);
    node.resume(DEFAULT);
    cluster.upstream.serve_in_order(&["/order"]);
    node.outcome(&ticket).assert_ok("/order");
}

#[test]
#[ignore = "needs redis-server"]
fn no_node_sends_a_paused_routes_request_while_redis_is_down() {
    let (cluster, [a, b]) = Cluster::of(&format!("{DIRECT}\nqueue_timeout = '200ms'"));
    a.pause(DEFAULT);
    b.await_metric(r#"route_paused{route="default"}"#, 1);
    cluster.lose_redis(&[&a, &b]);
    for node in [&a, &b] {
        node.fetch(write("/order")).assert_status(503);
    }
    cluster.upstream.assert_calls(0);
}

#[test]
#[ignore = "needs redis-server"]
fn tenants_take_turns_and_fill_their_queues_across_nodes() {
    let (cluster, nodes) =
        Cluster::of::<2>(&format!("{DIRECT}\n{BY_HEADER}\ntenant_max_queue = 3"));
    nodes[0].pause(DEFAULT);
    for (node, target) in nodes
        .iter()
        .cycle()
        .zip(["/a1", "/a2", "/a3", "/b1", "/b2"])
    {
        node.accept(from_tenant(target));
    }
    for node in &nodes {
        assert_tenant_refused(&node.fetch(from_tenant("/a4").asynchronous()));
    }
    nodes[1].resume(DEFAULT);
    let rounds: [&[&str]; 3] = [&["/a1", "/b1"], &["/a2", "/b2"], &["/a3"]];
    assert_rounds(&cluster.upstream, &rounds);
}

#[test]
#[ignore = "needs redis-server"]
fn tenants_that_have_gone_leave_nothing_in_redis() {
    let (cluster, [node]) = Cluster::of(&format!("{DIRECT}\n{BY_HEADER}\nresult_ttl = '100ms'"));
    node.pause(DEFAULT);
    let [_, _, cancelled] = ["/a1", "/b1", "/c1"].map(|it| node.accept(from_tenant(it)));
    // The ticket may expire before the answer is written, so its status says nothing.
    node.fetch(cancelled.cancel());
    node.resume(DEFAULT);
    assert_rounds(&cluster.upstream, &[&["/a1", "/b1"]]);
    cluster.await_empty();
    cluster.upstream.assert_calls(2);
}

#[test]
#[ignore = "needs redis-server"]
fn a_client_with_no_id_gets_the_response_whose_retry_redis_is_not_there_to_queue() {
    let (cluster, [node]) = Cluster::of(&format!("{DIRECT}\nretry = {{ backoff = '1ms' }}"));
    let mut client = node.send(get("/report"));
    let call = cluster.upstream.call();
    cluster.lose_redis(&[&node]);
    call.answer(reply(503, "busy"));
    assert_eq!(client.response().assert_status(503).text(), "busy");
    cluster.restore_redis(&[&node]);
    node.await_load(DEFAULT, 0, 0);
    cluster.upstream.assert_calls(1);
}

#[test]
#[ignore = "needs redis-server"]
fn with_redis_down_a_failed_connection_is_told_to_a_client_with_no_id_and_any_other_waits() {
    let (cluster, server) = (Cluster::new(), Server::up());
    // Both calls wait for the first check, which fails when the server is killed.
    server.set_health(None);
    let table = format!("[upstreams.api]\n{}\n{HEALTH_PATH}", listing(&[&server]));
    let store = cluster.redis.url();
    let config = format!("store = '{store}'\n{DIRECT}\nconnect_timeout = '1m'\n{table}");
    let node = Launch::serve("api", &config).start();
    let ticket = node.accept(write("/promised"));
    let (mut hop, mut direct) = (
        node.send(get(&format!("/pending/{}", ticket.0))),
        node.send(write("/direct")),
    );
    node.await_load(DEFAULT, 0, 2);
    cluster.lose_redis(&[&node]);
    server.kill();
    direct
        .response()
        .assert_problem(502, "upstream_unreachable");

    cluster.restore_redis(&[&node]);
    node.await_load(DEFAULT, 1, 0);
    server.set_health(Some(200));
    server.start();
    server.serve_in_order(&["/promised"]);
    hop.response().assert_ok("/promised");
    server.assert_calls(1);
}
