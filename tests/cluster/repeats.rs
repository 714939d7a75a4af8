//! A step whose reply is lost, and which its node then sends again.

use nix::sys::signal::Signal;

use crate::support::metrics::HANG_UPS;
use crate::support::nodes::{Cluster, DETACHED, PREFIX};
use crate::support::relay::{Break, Relay};
use crate::support::rig::assert_answered;
use crate::support::tickets::Ticket;
use crate::support::{Client, Proxy, get, post};

const ONE_AT_A_TIME: &str = "concurrency = 1\nhold = '5m'";

/// Redis takes node A's write into the queue, and A hears nothing. Node B then runs it.
fn admit_unheard(
    cluster: &Cluster,
    (a, relay): &(Proxy, Relay),
    b: &Proxy,
    meanwhile: impl FnOnce(&Proxy),
) -> Client {
    let (busy, call) = (b.send(post("/busy", "")), cluster.upstream.call());
    let client = relay.break_at("/pay", Break::Reply, || a.send(post("/pay", "10 EUR")));
    meanwhile(a);
    assert_answered(busy, call, "done");
    cluster.upstream.call_to("/pay").ok("paid");
    client
}

#[track_caller]
fn assert_paid_once(cluster: &Cluster, a: &Proxy) {
    assert_answered(
        a.send(get("/after")),
        cluster.upstream.call_to("/after"),
        "after",
    );
    cluster
        .upstream
        .assert_saw(&["POST /busy", "POST /pay", "GET /after"]);
}

#[test]
#[ignore = "needs redis-server"]
fn a_write_whose_client_has_hung_up_is_not_admitted_twice() {
    let (cluster, [b]) = Cluster::of(ONE_AT_A_TIME);
    let a = cluster.relayed_node(ONE_AT_A_TIME);
    // Not `leave`, whose first look at the metrics would wait for the silent Redis.
    drop(admit_unheard(&cluster, &a, &b, |_| ()));
    a.0.await_metric(HANG_UPS, 1);
    a.1.disconnect(false);
    assert_paid_once(&cluster, &a.0);
}

#[test]
#[ignore = "needs redis-server"]
fn a_write_whose_node_stalled_past_its_lease_is_not_admitted_twice() {
    let config = format!("{ONE_AT_A_TIME}\nlease = '2s'");
    let (cluster, [b]) = Cluster::of(&config);
    let a = cluster.relayed_node(&config);
    let mut client = admit_unheard(&cluster, &a, &b, |a| a.signal(Signal::SIGSTOP));
    b.wait_for_log("lease has lapsed");
    a.0.signal(Signal::SIGCONT);
    let problem = client
        .response()
        .assert_problem(503, "store_unavailable")
        .assert_lacks("Retry-After")
        .text();
    assert!(problem.contains("may have run"), "{problem}");
    assert_paid_once(&cluster, &a.0);
}

#[test]
#[ignore = "needs redis-server"]
fn a_write_whose_client_still_waits_gets_its_result() {
    let (cluster, [b]) = Cluster::of(ONE_AT_A_TIME);
    let a = cluster.relayed_node(ONE_AT_A_TIME);
    let mut client = admit_unheard(&cluster, &a, &b, |_| ());
    a.1.disconnect(false);
    client.response().assert_ok("paid");
    assert_paid_once(&cluster, &a.0);
}

#[test]
#[ignore = "needs redis-server"]
fn a_write_that_never_reached_redis_is_admitted_on_the_next_connection() {
    let cluster = Cluster::new();
    let (a, relay) = cluster.relayed_node(ONE_AT_A_TIME);
    let client = relay.break_at("/pay", Break::Command, || a.send(post("/pay", "")));
    relay.disconnect(false);
    assert_answered(client, cluster.upstream.call(), "paid");
    cluster.upstream.assert_calls(1);
}

#[test]
#[ignore = "needs redis-server"]
fn an_accepted_write_is_given_its_id_although_redis_then_goes_down() {
    let cluster = Cluster::new();
    let (a, relay) = cluster.relayed_node(DETACHED);
    let mut client = relay.break_at("durations", Break::Command, || {
        a.send(post("/pay", "").asynchronous())
    });
    relay.disconnect(true);
    let accepted = client.response();
    assert_eq!(accepted.assert_status(202).json()["state"], "running");
    cluster.upstream.call().ok("paid");
    relay.disconnect(false);
    a.await_store_up();
    a.outcome(&Ticket::of(&accepted)).assert_ok("paid");
}

#[test]
#[ignore = "needs redis-server"]
fn a_write_whose_start_went_unheard_as_its_node_lapsed_runs_once() {
    let cluster = Cluster::new();
    let (a, relay) = cluster.relayed_node(&format!("{DETACHED}\nconcurrency = 1"));
    let (_busy, call) = (a.promise(post("/busy", "")), cluster.upstream.call());
    let write = a.promise(post("/pay", ""));
    // Only the start of a queued write asks whether it is in doubt.
    relay.break_at("DOUBT", Break::Reply, || call.ok("done"));
    // This is how far a node gets that finds the lease run out, and dies.
    let node = cluster
        .keys()
        .into_iter()
        .find(|it| it.starts_with("node:"));
    let lapse = format!("HSET {PREFIX}{} has_lapsed 1", node.unwrap());
    cluster.redis.run(&lapse);
    relay.disconnect(false);
    cluster.upstream.call_to("/pay").ok("paid");
    a.result(&write).assert_ok("paid");
    cluster.upstream.assert_calls(2);
}
