//! A node that dies, or only seems to.

use nix::sys::signal::Signal;

use crate::support::jobs::Jobs;
use crate::support::nodes::{Cluster, DETACHED};
use crate::support::steps::{KEYED, eventually, payment};
use crate::support::tickets::{BATCH, Ticket, batch_of};
use crate::support::{Proxy, get, post};

const LAPSED: &str = "lease has lapsed, and";

fn pair(config: &str) -> (Cluster, [Proxy; 2]) {
    Cluster::of(&format!("lease = '1s'\n{DETACHED}\n{config}"))
}

#[test]
#[ignore = "needs redis-server"]
fn eight_jobs_that_outlast_the_lease_are_eight_calls() {
    let (cluster, nodes) = Cluster::of::<2>("lease = '1s'\nhold = '1s'\nfirst_hold = '0s'");
    let submit = |n: usize| nodes[n % 2].promise(get(&format!("/{n}")));
    let redirects: Vec<_> = (0..8).map(submit).collect();
    let calls: Vec<_> = (0..8).map(|_| cluster.upstream.call()).collect();
    nodes[0].hop(redirects[0].clone(), 3);
    calls.into_iter().for_each(|call| call.echo());
    for (n, redirect) in redirects.iter().enumerate() {
        nodes[(n + 1) % 2]
            .result(redirect)
            .assert_ok(format!("/{n}"));
    }
    cluster.upstream.assert_calls(8);
}

#[test]
#[ignore = "needs redis-server"]
fn after_a_kill_a_write_is_interrupted_a_read_runs_again_and_the_queue_goes_on() {
    let (cluster, [a, b]) = pair(&format!("concurrency = 2\n{KEYED}"));
    let (write, _sent) = (a.promise(payment("k")), cluster.upstream.call());
    let (read, _read) = (a.promise(get("/read")), cluster.upstream.call());
    let queued = a.promise(post("/queued", "unsent"));
    a.kill();

    b.assert_interrupted(&write);
    b.follow(b.fetch(payment("k")))
        .assert_problem(502, "interrupted");
    (0..2).for_each(|_| cluster.upstream.call().echo());
    b.result(&read).assert_ok("/read");
    b.result(&queued).assert_ok("/queued");
    cluster.upstream.assert_calls(4);
}

#[test]
#[ignore = "needs redis-server"]
fn a_write_runs_again_where_the_route_allows_it() {
    let (cluster, [a, b]) = pair("rerun_interrupted = true");
    let (write, _sent) = (a.promise(post("/again", "body")), cluster.upstream.call());
    a.kill();
    let call = cluster.upstream.call();
    assert_eq!(call.text(), "body");
    call.echo();
    b.result(&write).assert_ok("/again");
}

#[test]
#[ignore = "needs redis-server"]
fn a_read_that_was_running_at_three_crashes_is_given_up() {
    let (cluster, [mut node]) = Cluster::of(&format!("lease = '300ms'\n{DETACHED}"));
    let read = node.promise(get("/poison"));
    for _ in 0..3 {
        let _call = cluster.upstream.call();
        node = node.restart();
    }
    node.assert_interrupted(&read);
    cluster.upstream.assert_calls(3);
}

#[test]
#[ignore = "needs redis-server"]
fn a_writes_late_result_takes_the_place_of_interrupted() {
    let (cluster, [a, b]) = pair("");
    let (write, call) = (a.promise(post("/pay", "")), cluster.upstream.call());
    a.signal(Signal::SIGSTOP);
    b.assert_interrupted(&write);
    call.ok("paid");
    a.signal(Signal::SIGCONT);
    eventually("the result is accepted", || {
        b.result(&write).status() == 200
    });
    b.result(&write).assert_ok("paid");
    assert_eq!(
        Jobs::of(b.directory()).column("export", "state"),
        ["completed"]
    );
    cluster.upstream.assert_calls(1);
}

#[test]
#[ignore = "needs redis-server"]
fn a_late_result_is_ignored_once_another_attempt_was_claimed() {
    let (cluster, [a, b]) = pair("rerun_interrupted = true");
    let (write, first) = (a.promise(post("/pay", "")), cluster.upstream.call());
    a.signal(Signal::SIGSTOP);
    let second = cluster.upstream.call();
    first.ok("late");
    a.signal(Signal::SIGCONT);
    a.wait_for_log("joining the store again");
    // Once the node has run a later job, it has rejoined and its earlier steps have reached Redis.
    let witness = a.promise(get("/witness"));
    cluster.upstream.call().echo();
    a.result(&witness).assert_ok("/witness");
    b.assert_state(&Ticket::of(&write), "running");
    second.ok("second");
    a.result(&write).assert_ok("second");
}

#[test]
#[ignore = "needs redis-server"]
fn a_client_with_no_id_is_still_answered_by_a_node_that_was_taken_for_dead() {
    let (cluster, [a, b]) = Cluster::of("lease = '1s'\nhold = '5m'");
    let (mut client, call) = (a.send(post("/pay", "")), cluster.upstream.call());
    a.signal(Signal::SIGSTOP);
    b.wait_for_log(LAPSED);
    a.signal(Signal::SIGCONT);
    a.wait_for_log("joining the store again");
    call.ok("paid");
    client.response().assert_ok("paid");
    cluster.await_empty();
}

#[test]
#[ignore = "needs redis-server"]
fn a_job_that_was_only_offered_to_a_dead_node_is_not_interrupted() {
    let (cluster, [a, b]) = pair("concurrency = 1\nconcurrency_scope = 'node'");
    let (_, first) = (a.promise(post("/1", "")), cluster.upstream.call());
    b.signal(Signal::SIGSTOP);
    let offered = a.promise(post("/2", ""));
    a.wait_for_log(LAPSED);
    first.echo();
    cluster.upstream.call_to("/2").echo();
    a.result(&offered).assert_ok("/2");
}

#[test]
#[ignore = "needs redis-server"]
fn another_node_resumes_a_batch_and_sends_no_part_twice() {
    let (cluster, [a, b]) = pair(&format!("concurrency = 1\n{BATCH}"));
    let batch = a.promise(batch_of("POST", &["/1", "/2", "/3", "/4"]));
    cluster.upstream.call_to("/1").echo();
    let _second = cluster.upstream.call_to("/2");
    a.kill();
    cluster.upstream.call_to("/3").echo();
    cluster.upstream.call_to("/4").echo();
    assert_eq!(b.result(&batch).column("status"), [200, 502, 200, 200]);
    cluster.upstream.assert_calls(4);
}
