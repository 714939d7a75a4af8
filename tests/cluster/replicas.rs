//! `store_replicas`: nothing is promised or sent before enough replicas have it.

use crate::support::checking::{assert_passes, check, config};
use crate::support::nodes::DETACHED;
use crate::support::redis::Redis;
use crate::support::replicated::{Direct, Replicated};
use crate::support::rig::{assert_answered, assert_mentions, assert_refused};
use crate::support::steps::{KEYED, eventually, payment};
use crate::support::{Launch, Proxy, Upstream, get, post};

fn node(group: &Replicated, upstream: &Upstream, replicas: usize) -> Proxy {
    let store = group.servers[0].url();
    let config = format!("store = '{store}'\nstore_replicas = {replicas}\n{DETACHED}\n{KEYED}");
    Launch::serve(&upstream.url(), &config).start()
}

#[test]
#[ignore = "needs redis-server"]
fn a_write_that_no_replica_confirms_is_neither_promised_nor_sent() {
    let (group, upstream) = (Replicated::start(1, 0, &Direct), Upstream::start());
    let a = node(&group, &upstream, 1);
    a.await_store_up();
    group.servers[1].pause();
    a.fetch(payment("k"))
        .assert_problem(503, "store_unavailable");
    assert_mentions(&a.wait_for_log("the store is down"), &["store_replicas"]);
    upstream.assert_calls(0);

    group.servers[1].resume();
    a.await_store_up();
    let redirect = a.promise(post("/next", ""));
    upstream.call_to("/next").echo();
    a.result(&redirect).assert_ok("/next");
    upstream.assert_calls(1);
}

#[test]
#[ignore = "needs redis-server"]
fn a_queued_write_waits_until_a_replica_has_its_start() {
    let (group, upstream) = (Replicated::start(1, 0, &Direct), Upstream::start());
    let a = node(&group, &upstream, 1);
    a.await_store_up();
    a.admin(post("/routes/default/pause", ""))
        .assert_status(200);
    let redirect = a.promise(post("/pay", ""));
    group.servers[1].pause();
    a.admin(post("/routes/default/resume", ""))
        .assert_status(503);
    upstream.assert_calls(0);

    group.servers[1].resume();
    upstream.call().ok("paid");
    a.result(&redirect).assert_ok("paid");
    upstream.assert_calls(1);
}

#[test]
#[ignore = "needs redis-server"]
fn with_too_few_replicas_the_store_is_down() {
    let (group, upstream) = (Replicated::start(2, 0, &Direct), Upstream::start());
    let (strict, lenient) = (node(&group, &upstream, 2), node(&group, &upstream, 1));
    strict.await_metric("store_replicas", 2);
    group.servers[2].kill();
    strict.await_store_down();
    lenient.await_metric("store_replicas", 1);
    lenient.await_store_up();

    let late = node(&group, &upstream, 2);
    assert_mentions(
        &late.wait_for_log("the store is down"),
        &["the 2 of `store_replicas`"],
    );
    assert_refused(&late.fetch(payment("k")), "store_unavailable");
    assert_answered(late.send(get("/report")), upstream.call(), "alone");

    group.servers[2].restart();
    eventually("the replica is back", || group.primary().is_some());
    strict.await_store_up();
    late.await_store_up();
}

#[test]
#[ignore = "needs redis-server"]
fn replicas_that_nothing_waits_for_are_warned_of() {
    let (group, upstream) = (Replicated::start(1, 0, &Direct), Upstream::start());
    for (replicas, warnings) in [(0, 1), (1, 0)] {
        let a = node(&group, &upstream, replicas);
        a.await_store_up();
        assert_eq!(a.count_logged("set `store_replicas`"), warnings);
    }
}

#[test]
#[ignore = "needs redis-server"]
fn a_promoted_replica_with_no_node_left_to_ask_sends_no_queued_write() {
    let (group, upstream) = (Replicated::start(1, 0, &Direct), Upstream::start());
    let [primary, replica] = &group.servers[..] else {
        unreachable!()
    };
    replica.run("CONFIG SET appendonly yes");
    let node = |redis: &Redis| {
        Launch::serve(
            &upstream.url(),
            &format!("store = '{}'\n{DETACHED}", redis.url()),
        )
        .start()
    };
    let a = node(primary);
    a.admin(post("/routes/default/pause", ""))
        .assert_status(200);
    let redirect = a.promise(post("/pay", ""));
    a.drain();
    a.stopped();
    eventually("the replica has the job, and no node", || {
        let count = |pattern| replica.ask::<Vec<String>>(&format!("KEYS {pattern}")).len();
        (count("*:job:*"), count("*:leases")) == (1, 0)
    });
    replica.run("REPLICAOF NO ONE");

    let b = node(primary);
    b.admin(post("/routes/default/resume", ""))
        .assert_status(200);
    upstream.call().ok("paid");
    let c = node(replica);
    c.admin(post("/routes/default/resume", ""))
        .assert_status(200);
    c.assert_interrupted(&redirect);
    upstream.assert_calls(1);
}

#[test]
fn check_says_what_a_failover_may_lose() {
    let store = "store = 'redis+sentinel://:hunter2@a,b:1/main'";
    let unconfirmed = check(config(store));
    assert_passes(
        &unconfirmed,
        &["redis+sentinel://a:26379,b:1/main", "may lose"],
    );
    assert!(!unconfirmed.stdout.contains("hunter"));
    let confirmed = check(config(&format!("{store}\nstore_replicas = 2")));
    assert_passes(&confirmed, &["once 2 replicas have it"]);
}
