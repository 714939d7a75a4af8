//! A node that is told to stop leaves its work to the others.

use crate::support::nodes::{Cluster, DETACHED};
use crate::support::rig::assert_answered;
use crate::support::{get, post};

/// No lease lapses during a test, so a job can reach another node only by a handover.
const LEASE: &str = "lease = '1h'";

#[test]
#[ignore = "needs redis-server"]
fn a_running_read_is_handed_back_without_waiting_for_the_lease() {
    let (cluster, [a, b]) = Cluster::of(&format!("{LEASE}\n{DETACHED}"));
    let (read, _first) = (a.promise(get("/read")), cluster.upstream.call());
    let mut hop = a.hold(get(read.location()));
    a.drain();
    let next = hop.response();
    a.stopped();
    cluster.upstream.call_to("/read").echo();
    b.follow(next).assert_ok("/read");
}

#[test]
#[ignore = "needs redis-server"]
fn a_running_write_ends_here_while_new_requests_run_elsewhere() {
    let (cluster, [a, b]) = Cluster::of(&format!("{LEASE}\n{DETACHED}"));
    let (write, call) = (a.promise(post("/pay", "")), cluster.upstream.call());
    a.drain();
    let late = a.promise(post("/late", ""));
    let late_call = cluster.upstream.call_to("/late");
    call.ok("paid");
    a.stopped();
    late_call.echo();
    b.result(&write).assert_ok("paid");
    b.result(&late).assert_ok("/late");
    cluster.upstream.assert_calls(2);
}

#[test]
#[ignore = "needs redis-server"]
fn a_client_with_no_id_is_given_one_at_the_exit() {
    let (cluster, [a, b]) = Cluster::of(&format!("{LEASE}\nhold = '5m'\nconcurrency = 1"));
    let (running, call) = (b.send(post("/1", "")), cluster.upstream.call());
    let mut queued = a.hold(post("/2", ""));
    a.drain();
    let redirect = queued.response();
    a.stopped();
    assert_answered(running, call, "");
    cluster.upstream.call_to("/2").echo();
    b.follow(redirect).assert_ok("/2");
}

#[test]
#[ignore = "needs redis-server"]
fn a_client_that_cannot_be_redirected_waits_for_another_nodes_call() {
    let (cluster, [a, b]) = Cluster::of(&format!("{LEASE}\nmode = 'block'\nconcurrency = 1"));
    let (running, call) = (b.send(post("/1", "")), cluster.upstream.call());
    let queued = a.hold(post("/2", ""));
    a.drain();
    a.wait_for_log("no longer accepting");
    assert_answered(running, call, "");
    assert_answered(queued, cluster.upstream.call_to("/2"), "second");
    a.stopped();
}

#[test]
#[ignore = "needs redis-server"]
fn the_last_node_serves_new_requests_itself_and_leaves_the_queue_to_the_next() {
    let (cluster, [a]) = Cluster::of(&format!("{LEASE}\n{DETACHED}\nconcurrency = 1"));
    let (_, call) = (a.promise(post("/pay", "")), cluster.upstream.call());
    let queued = a.promise(post("/queued", ""));
    a.drain();
    assert_answered(
        a.send(get("/late")),
        cluster.upstream.call_to("/late"),
        "at once",
    );
    call.ok("paid");
    let launch = a.stopped();
    cluster.upstream.assert_calls(2);
    let next = launch.start();
    cluster.upstream.call_to("/queued").echo();
    next.result(&queued).assert_ok("/queued");
}
