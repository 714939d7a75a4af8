//! While Redis is down, and when it is back.

use crate::support::nodes::{Cluster, DETACHED};
use crate::support::relay::Break;
use crate::support::rig::{MIB, assert_answered, assert_mentions, assert_refused};
use crate::support::steps::{KEYED, eventually, payment};
use crate::support::tickets::{BASE, BATCH, RENDER, Ticket, batch_of};
use crate::support::trickles::json;
use crate::support::{get, pattern, post, reply};

const DOWN: &str = "the store is down";
const BACK: &str = "the store is back";

#[test]
#[ignore = "needs redis-server"]
fn requests_are_held_to_their_end_under_a_local_limit() {
    let (cluster, [a]) = Cluster::of(&format!("hold = '20ms'\nconcurrency = 1\n{BATCH}"));
    cluster.lose_redis(&[&a]);
    let (first, second) = (a.hold(post("/1", "")), a.hold(get("/2")));
    let call = cluster.upstream.call_to("/1");
    cluster.upstream.assert_calls(1);
    assert_answered(first, call, "one");
    assert_answered(second, cluster.upstream.call_to("/2"), "two");
    let mut batch = a.send(batch_of("GET", &["/part"]));
    cluster.upstream.call().echo();
    assert_eq!(batch.response().column("body"), ["/part"]);

    cluster.restore_redis(&[&a]);
    a.promise(get("/3"));
}

#[test]
#[ignore = "needs redis-server"]
fn what_needs_the_stores_promise_is_refused_and_not_sent() {
    let (cluster, [a]) = Cluster::of(&format!("hold = '5m'\n{KEYED}\n{BASE}\n{RENDER}"));
    let ticket = a.accept(post("/render", ""));
    let call = cluster.upstream.call();
    let callback = call.callback("film");
    a.until_awaiting_callback(|| call.answer(reply(202, "")));
    cluster.lose_redis(&[&a]);
    let asks = [
        get("/report").asynchronous(),
        payment("k"),
        post("/render", ""),
        callback.clone(),
    ];
    let views = [
        ticket.get("result"),
        ticket.get("status"),
        ticket.get("events"),
        ticket.cancel(),
    ];
    for request in asks.into_iter().chain(views) {
        assert_refused(&a.fetch(request), "store_unavailable");
    }
    cluster.restore_redis(&[&a]);
    a.assert_called_back(&ticket, callback);
    cluster.upstream.assert_calls(1);
}

#[test]
#[ignore = "needs redis-server"]
fn hops_keep_waiting_and_a_result_is_written_later() {
    let (cluster, [a, b]) = Cluster::of("hold = '50ms'\nlease = '1s'");
    let (write, call) = (a.promise(post("/pay", "")), cluster.upstream.call());
    let page = a.promise(get("/page?q=1").navigating());
    let page_call = cluster.upstream.call();
    cluster.lose_redis(&[&a, &b]);
    call.ok(pattern(MIB));
    // Longer than a lease, and none may lapse for it.
    let hop = b.hop(write, 30);
    assert!(hop.location().ends_with("?n=31"), "{hop:?}");
    let page = b.hop(page, 1);
    assert_eq!(
        page.location(),
        format!("/page?q=1&_longhold={}.2", page.id())
    );
    cluster.restore_redis(&[&a, &b]);
    b.follow(hop).assert_ok(pattern(MIB));
    page_call.ok("the page");
    b.follow(page).assert_ok("the page");
    cluster.upstream.assert_calls(2);
}

#[test]
#[ignore = "needs redis-server"]
fn held_hops_are_answered_once_the_store_is_back() {
    let (cluster, [a, b]) = Cluster::of(DETACHED);
    let (write, call) = (a.promise(post("/pay", "")), cluster.upstream.call());
    let before = b.hold(get(write.location()));
    cluster.lose_redis(&[&a, &b]);
    let during = b.hold(get(write.location()));
    call.ok("paid");
    cluster.restore_redis(&[&a, &b]);
    for mut hop in [before, during] {
        hop.response().assert_ok("paid");
    }
}

#[test]
#[ignore = "needs redis-server"]
fn a_client_with_no_id_gets_its_result_during_the_outage() {
    let (cluster, [a]) = Cluster::of(&format!("hold = '5m'\n{KEYED}"));
    let waiting =
        [post("/plain", ""), payment("k")].map(|it| (a.send(it), cluster.upstream.call()));
    cluster.lose_redis(&[&a]);
    for (client, call) in waiting {
        assert_answered(client, call, "paid");
    }
    cluster.restore_redis(&[&a]);
    a.assert_replays(payment("k"), "paid");
    cluster.upstream.assert_calls(2);
}

#[test]
#[ignore = "needs redis-server"]
fn a_response_is_padded_before_the_cut_although_redis_is_too_slow_to_save_its_id() {
    let padding = "gateway_idle_timeout = '3s'\npad = 'application/json'\nmode = 'block'";
    let (cluster, [a]) = Cluster::of(padding);
    let (mut client, call) = (a.send(post("/pay", "")), cluster.upstream.call());
    cluster.redis.pause();
    let head = client.response_head();
    head.assert_status(200).assert_lacks("Longhold-Result");
    assert_eq!(a.count_logged(DOWN), 0);
    cluster.redis.resume();
    call.answer(json(200, "7"));
    assert_eq!(client.finish(head).json(), 7);
    cluster.upstream.assert_calls(1);
}

#[test]
#[ignore = "needs redis-server"]
fn news_that_was_lost_with_the_connection_is_made_up_for() {
    let (cluster, [a, b]) = Cluster::of(DETACHED);
    let (write, mut call) = (a.promise(post("/pay", "")), cluster.upstream.call());
    let mut hop = a.hold(get(write.location()));
    a.signal(nix::sys::signal::Signal::SIGSTOP);
    b.until_logged("joining the store again", || {
        cluster.redis.run("CLIENT KILL USER default");
    });
    b.tell(Ticket::of(&write).cancel());
    a.signal(nix::sys::signal::Signal::SIGCONT);
    hop.response().assert_problem(410, "cancelled");
    call.wire.assert_closed();
}

#[test]
#[ignore = "needs redis-server"]
fn a_write_whose_admission_is_in_doubt_is_refused_and_a_read_is_served() {
    let cluster = Cluster::new();
    let (a, relay) = cluster.relayed_node("hold = '5m'\nlease = '1h'");
    let mut client = relay.break_at("/pay", Break::Reply, || a.send(post("/pay", "")));
    relay.disconnect(true);
    let refusal = client.response();
    refusal
        .assert_problem(503, "store_unavailable")
        .assert_lacks("Retry-After");
    assert_mentions(&refusal.text(), &["may have run"]);
    assert_answered(
        a.send(get("/read")),
        cluster.upstream.call_to("/read"),
        "read",
    );
    relay.disconnect(false);
    a.await_store_up();
    // The write's client has gone, so the node withdraws the write.
    cluster.await_empty();
    cluster.upstream.assert_calls(1);
}

#[test]
#[ignore = "needs redis-server"]
fn a_write_that_a_silent_redis_cannot_have_admitted_is_served_once() {
    let (cluster, [a]) = Cluster::of("hold = '5m'\nlease = '1h'");
    cluster.redis.pause();
    assert_answered(a.send(post("/pay", "")), cluster.upstream.call(), "paid");
    cluster.redis.resume();
    a.await_store_up();
    cluster.await_empty();
    cluster.upstream.assert_calls(1);
}

#[test]
#[ignore = "needs redis-server"]
fn a_write_during_the_outage_closes_what_was_cached_before() {
    let (cluster, [a, b]) = Cluster::of("hold = '5m'\ncache_ttl = '5m'");
    assert_answered(b.send(get("/item")), cluster.upstream.call(), "old");
    cluster.lose_redis(&[&a, &b]);
    assert_answered(a.send(post("/item", "")), cluster.upstream.call(), "");
    cluster.restore_redis(&[&a, &b]);
    assert_answered(a.send(get("/item")), cluster.upstream.call(), "new");
}

#[test]
#[ignore = "needs redis-server"]
fn a_full_redis_takes_no_new_work_but_lets_promised_work_end() {
    let (cluster, [a, b]) = Cluster::of(&format!("{DETACHED}\n{KEYED}"));
    let (small, small_call) = (a.promise(post("/small", "")), cluster.upstream.call());
    let (large, large_call) = (a.promise(post("/large", "")), cluster.upstream.call());
    cluster.redis.run("CONFIG SET maxmemory 1");
    assert_refused(&a.fetch(payment("k")), "store_unavailable");
    assert_mentions(&a.wait_for_log(DOWN), &["maxmemory"]);
    assert_answered(
        a.send(post("/new", "")),
        cluster.upstream.call(),
        "with no id",
    );
    large_call.ok(pattern(MIB));
    small_call.ok("small");
    b.result(&small).assert_ok("small");
    cluster.redis.run("CONFIG SET maxmemory 0");
    b.result(&large).assert_ok(pattern(MIB));
}

#[test]
#[ignore = "needs redis-server"]
fn a_full_redis_fires_the_manuals_alert_even_with_no_traffic() {
    assert!(include_str!("../../docs/metrics.md").contains("\nlonghold_store_up == 0\n"));
    let (cluster, [a]) = Cluster::of(&format!("{DETACHED}\nconcurrency = 1"));
    let _jobs = ["/running", "/queued"].map(|it| a.promise(post(it, "")));
    cluster.redis.run("CONFIG SET maxmemory 1");
    a.await_store_down();
    assert_mentions(&a.wait_for_log(DOWN), &["maxmemory"]);
    eventually("the jobs are still counted", || a.total("queued_jobs") == 1);
    cluster.redis.run("CONFIG SET maxmemory 0");
    a.await_store_up();
    a.wait_for_log(BACK);
}

#[test]
#[ignore = "needs redis-server"]
fn a_redis_that_becomes_a_replica_counts_as_down() {
    let (cluster, [a]) = Cluster::of(&format!("{DETACHED}\nlease = '1s'"));
    let (write, call) = (a.promise(post("/pay", "")), cluster.upstream.call());
    // A port of our own, where no Redis is to take data from.
    let nowhere = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let port = nowhere.local_addr().unwrap().port();
    cluster.redis.run(&format!("REPLICAOF 127.0.0.1 {port}"));
    assert_mentions(&a.wait_for_log(DOWN), &["read-only"]);
    a.await_store_down();
    assert_answered(
        a.send(post("/new", "")),
        cluster.upstream.call(),
        "with no id",
    );
    call.ok("paid");
    cluster.redis.run("REPLICAOF NO ONE");
    a.await_store_up();
    a.wait_for_log(BACK);
    a.result(&write).assert_ok("paid");
}
