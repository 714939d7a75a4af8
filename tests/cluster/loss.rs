//! A Redis that has lost its latest data, its counters, or everything.

use crate::support::nodes::{Cluster, DETACHED, PREFIX};
use crate::support::redis::Redis;
use crate::support::relay::Break;
use crate::support::rig::assert_answered;
use crate::support::steps::{KEYED, eventually, payment};
use crate::support::tickets::{BASE, BATCH, RENDER, Ticket, batch_of};
use crate::support::{Call, Message, Proxy, get, post};

fn config() -> String {
    format!("{DETACHED}\nconcurrency = 1\nlease = '2s'\n{KEYED}\n{BATCH}")
}

/// Redis saves `/pay` and `/later` as queued, and `node` then sends `/pay`.
fn send_after_snapshot(cluster: &Cluster, node: &Proxy) -> ([Message; 2], Call) {
    node.promise(get("/busy"));
    let busy = cluster.upstream.call();
    let queued = ["/pay", "/later"].map(|it| node.promise(post(it, "")));
    cluster.redis.run("SAVE");
    busy.ok("");
    (queued, cluster.upstream.call_to("/pay"))
}

/// Answers every call up to the one for `/later`.
fn run_the_rest(cluster: &Cluster, node: &Proxy, later: &Message) {
    let mut target = String::new();
    while target != "/later" {
        let call = cluster.upstream.call();
        target = call.target().to_owned();
        call.echo();
    }
    node.result(later).assert_ok("/later");
}

#[track_caller]
fn assert_sent_once(cluster: &Cluster, target: &str) {
    let seen = cluster.upstream.seen();
    assert_eq!(
        seen.iter().filter(|it| it.target() == target).count(),
        1,
        "{seen:?}"
    );
}

#[test]
#[ignore = "needs redis-server"]
fn a_running_write_ends_with_its_real_result_whichever_node_is_back_first() {
    let cluster = Cluster::on(Redis::without_log());
    let (a, relay) = cluster.relayed_node(&config());
    let ([pay, later], call) = send_after_snapshot(&cluster, &a);
    relay.disconnect(true);
    cluster.redis.restart();
    let b = cluster.node(&config());
    b.assert_state(&Ticket::of(&pay), "queued");

    relay.disconnect(false);
    a.await_store_up();
    call.ok("paid");
    b.result(&pay).assert_ok("paid");
    run_the_rest(&cluster, &b, &later);
    assert_sent_once(&cluster, "/pay");
}

#[test]
#[ignore = "needs redis-server"]
fn a_write_whose_result_was_lost_ends_as_interrupted_and_an_unsent_one_runs() {
    let cluster = Cluster::on(Redis::without_log());
    let a = cluster.node(&config());
    let ([pay, later], call) = send_after_snapshot(&cluster, &a);
    call.ok("paid");
    a.result(&pay).assert_ok("paid");
    let running = cluster.upstream.call_to("/later");
    cluster.lose_redis(&[&a]);
    cluster.restore_redis(&[&a]);
    a.assert_interrupted(&pay);
    running.echo();
    a.result(&later).assert_ok("/later");
    assert_sent_once(&cluster, "/pay");
}

#[test]
#[ignore = "needs redis-server"]
fn the_writes_that_a_dead_node_could_have_sent_end_as_interrupted() {
    let cluster = Cluster::on(Redis::without_log());
    let a = cluster.node(&config());
    let (queued, _call) = send_after_snapshot(&cluster, &a);
    a.kill();
    cluster.redis.restart();
    let b = cluster.node(&config());
    queued.iter().for_each(|it| b.assert_interrupted(it));
    assert_sent_once(&cluster, "/pay");
}

#[test]
#[ignore = "needs redis-server"]
fn queued_writes_outlast_the_crash_of_a_node_together_with_a_redis_that_syncs() {
    let (cluster, [a]) = Cluster::of(&config());
    let ([pay, later], _call) = send_after_snapshot(&cluster, &a);
    a.kill();
    cluster.redis.restart();
    let b = cluster.node(&config());
    b.assert_interrupted(&pay);
    cluster.upstream.call_to("/later").echo();
    b.result(&later).assert_ok("/later");
}

#[test]
#[ignore = "needs redis-server"]
fn a_batch_whose_parts_were_lost_does_not_send_them_again() {
    let cluster = Cluster::on(Redis::without_log());
    let a = cluster.node(&config());
    a.promise(batch_of("GET", &["/busy"]));
    let busy = cluster.upstream.call();
    let batch = a.promise(batch_of("POST", &["/pay"]));
    cluster.redis.run("SAVE");
    busy.ok("");
    cluster.upstream.call_to("/pay").ok("paid");
    a.result(&batch).assert_status(200);
    cluster.lose_redis(&[&a]);
    cluster.restore_redis(&[&a]);
    a.assert_interrupted(&batch);
    assert_sent_once(&cluster, "/pay");
}

#[test]
#[ignore = "needs redis-server"]
fn a_flush_loses_no_running_call_and_lets_no_key_run_again() {
    let (cluster, [a]) = Cluster::of(&config());
    let ended = a.promise(payment("ended"));
    cluster.upstream.call().ok("first");
    a.result(&ended).assert_ok("first");
    let (running, call) = (a.promise(payment("running")), cluster.upstream.call());
    let queued = a.promise(post("/queued", ""));
    let hop = a.hold(get(running.location()));
    cluster.redis.run("FLUSHALL");
    cluster.redis.run("SCRIPT FLUSH");

    a.result(&queued).assert_problem(502, "job_lost");
    a.result(&a.promise(payment("ended")))
        .assert_problem(502, "job_lost");
    let (repeat, next) = (a.promise(payment("running")), a.promise(payment("new")));
    assert_answered(hop, call, "second");
    a.result(&repeat).assert_ok("second");
    cluster.upstream.call().ok("third");
    a.result(&next).assert_ok("third");
    cluster.upstream.assert_calls(3);
}

#[test]
#[ignore = "needs redis-server"]
fn a_node_outlasts_a_flush_while_it_runs_a_call_whose_sender_has_cancelled() {
    let (cluster, [a]) = Cluster::of(DETACHED);
    let (sender, call) = (a.promise(get("/shared")), cluster.upstream.call());
    a.promise(get("/shared"));
    a.tell(Ticket::of(&sender).cancel());
    let joined = a.promise(get("/shared"));
    cluster.redis.run("FLUSHALL");
    a.result(&joined).assert_problem(502, "job_lost");
    drop(call);
    let next = a.promise(post("/next", ""));
    cluster.upstream.call_to("/next").echo();
    a.result(&next).assert_ok("/next");
}

#[test]
#[ignore = "needs redis-server"]
fn a_first_request_gets_its_redirect_after_a_flush() {
    let (cluster, [a]) = Cluster::of("hold = '300ms'");
    for request in [get("/report"), post("/pay", "")] {
        let (mut client, call) = (a.send(request), cluster.upstream.call());
        cluster.redis.run("FLUSHALL");
        let redirect = a.hop(client.response(), 1);
        call.ok("the result");
        a.result(&redirect).assert_ok("the result");
    }
}

#[test]
#[ignore = "needs redis-server"]
fn no_id_leads_to_another_job_when_the_counters_are_lost() {
    let (cluster, [a]) = Cluster::of(&config());
    let ended = a.promise(get("/ended"));
    cluster.upstream.call().echo();
    let (running, call) = (a.promise(post("/running", "")), cluster.upstream.call());
    let queued = a.promise(post("/queued", ""));
    cluster.redis.run(&format!("DEL {PREFIX}totals"));

    let new = ["/1", "/2", "/3"].map(|it| (it, a.promise(post(it, ""))));
    call.echo();
    (0..4).for_each(|_| cluster.upstream.call().echo());
    let old = [
        ("/ended", ended),
        ("/running", running),
        ("/queued", queued),
    ];
    for (target, redirect) in old.iter().chain(&new) {
        a.result(redirect).assert_ok(target);
    }
}

#[test]
#[ignore = "needs redis-server"]
fn a_ticket_does_not_take_another_job_that_has_its_number() {
    let (cluster, [a]) = Cluster::of(DETACHED);
    let redirects = ["/mine", "/theirs"].map(|target| {
        let redirect = a.promise(get(target));
        cluster.upstream.call().echo();
        a.result(&redirect).assert_ok(target);
        redirect
    });
    cluster
        .redis
        .run(&format!("COPY {PREFIX}job:2 {PREFIX}job:1 REPLACE"));
    a.result(&redirects[0]).assert_problem(502, "job_lost");
}

#[test]
#[ignore = "needs redis-server"]
fn a_batch_that_was_running_in_the_snapshot_does_not_send_its_parts_again() {
    let cluster = Cluster::on(Redis::without_log());
    let a = cluster.node(&config());
    let batch = a.promise(batch_of("POST", &["/1", "/2", "/3"]));
    let first = cluster.upstream.call();
    cluster.redis.run("SAVE");
    first.echo();
    (0..2).for_each(|_| cluster.upstream.call().echo());
    a.result(&batch).assert_status(200);
    cluster.lose_redis(&[&a]);
    cluster.restore_redis(&[&a]);
    a.assert_interrupted(&batch);
    cluster.upstream.assert_calls(3);
}

#[test]
#[ignore = "needs redis-server"]
fn a_write_that_a_forgotten_node_sent_is_not_sent_again() {
    let cluster = Cluster::on(Redis::without_log());
    let b = cluster.node(&format!("{}\n[[route]]\npath = '/other'", config()));
    b.promise(get("/other"));
    let _busy = cluster.upstream.call();
    let pay = b.promise(post("/pay", ""));
    cluster.redis.run("SAVE");
    let a = cluster.node(&config().replace("concurrency = 1", "concurrency = 2"));
    cluster.upstream.call_to("/pay").ok("paid");
    b.result(&pay).assert_ok("paid");
    a.kill();
    cluster.lose_redis(&[&b]);
    cluster.restore_redis(&[&b]);
    b.assert_interrupted(&pay);
    assert_sent_once(&cluster, "/pay");
}

#[test]
#[ignore = "needs redis-server"]
fn a_node_that_has_lost_nothing_of_its_own_still_tells_of_a_forgotten_node() {
    let cluster = Cluster::on(Redis::without_log());
    let config = format!("concurrency_scope = 'node'\n{}", config());
    let b = cluster.node(&config);
    b.promise(get("/busy"));
    let busy = cluster.upstream.call();
    let pay = b.promise(post("/pay", ""));
    cluster.redis.run("SAVE");
    let a = cluster.node(&config);
    let _sent = cluster.upstream.call_to("/pay");
    let joined: u64 = cluster.redis.ask(&format!("HGET {PREFIX}totals last_join"));
    eventually("both nodes have tended since", || {
        let since = joined + 2000;
        cluster
            .redis
            .ask::<u8>(&format!("ZCOUNT {PREFIX}leases {since} +inf"))
            == 2
    });
    b.await_store_up();
    a.kill();
    cluster.lose_redis(&[&b]);
    cluster.restore_redis(&[&b]);
    busy.ok("");
    b.assert_interrupted(&pay);
    assert_sent_once(&cluster, "/pay");
}

#[test]
#[ignore = "needs redis-server"]
fn a_slot_from_before_the_loss_does_not_start_a_write_that_another_node_has_sent_since() {
    let cluster = Cluster::on(Redis::without_log());
    let config = config().replace("'2s'", "'4s'");
    let (a, to_a) = cluster.relayed_node(&config);
    let (b, to_b) = cluster.relayed_node(&config);
    a.promise(get("/busy"));
    let busy = cluster.upstream.call();
    let pay = a.promise(post("/pay", ""));
    // Only the start of a queued write asks whether it is in doubt.
    to_a.break_at("DOUBT", Break::Command, || busy.ok(""));
    to_a.disconnect(true);
    cluster.redis.run("SAVE");
    cluster.upstream.call_to("/pay").ok("paid");
    b.result(&pay).assert_ok("paid");

    to_b.disconnect(true);
    cluster.redis.restart();
    to_a.disconnect(false);
    a.await_store_up();
    to_b.disconnect(false);
    a.assert_interrupted(&pay);
    assert_sent_once(&cluster, "/pay");
}

#[test]
#[ignore = "needs redis-server"]
fn a_write_whose_cancel_was_lost_is_not_sent() {
    let cluster = Cluster::on(Redis::without_log());
    let a = cluster.node(&config());
    let [_, pay, later] = ["/busy", "/pay", "/later"].map(|it| a.promise(post(it, "")));
    let busy = cluster.upstream.call();
    cluster.redis.run("SAVE");
    a.tell(Ticket::of(&pay).cancel());
    cluster.lose_redis(&[&a]);
    cluster.restore_redis(&[&a]);
    busy.ok("");
    run_the_rest(&cluster, &a, &later);
    a.assert_interrupted(&pay);
    cluster.upstream.assert_saw(&["POST /busy", "POST /later"]);
}

#[test]
#[ignore = "needs redis-server"]
fn a_first_request_gets_its_id_once_an_empty_redis_is_back() {
    let cluster = Cluster::on(Redis::without_log());
    let a = cluster.node(&format!("hold = '1s'\nlease = '2s'\n{BASE}\n{RENDER}"));
    let (mut client, call) = (a.hold(post("/render", "")), cluster.upstream.call());
    cluster.lose_redis(&[&a]);
    // A later hop is redirected only after a hold of its own, so by then the first hold has ended too.
    a.promise(get(&format!("/pending/lh_{:032}?n=1", 0)));
    cluster.restore_redis(&[&a]);
    let redirect = client.response();
    a.tell(call.callback("film"));
    a.result(&redirect).assert_ok("film");
}

#[test]
#[ignore = "needs redis-server"]
fn a_node_that_joins_a_flushed_redis_has_the_others_restore_their_calls() {
    let config = format!("{DETACHED}\nlease = '10m'");
    let (cluster, [a]) = Cluster::of(&config);
    let (pay, call) = (a.promise(post("/pay", "")), cluster.upstream.call());
    cluster.redis.run("FLUSHALL");
    let b = cluster.node(&config);
    eventually("the job is back", || {
        b.fetch(Ticket::of(&pay).get("status")).status() == 200
    });
    call.ok("paid");
    b.result(&pay).assert_ok("paid");
}
