//! One queue for all nodes.

use crate::support::nodes::{Cluster, DETACHED};
use crate::support::rig::assert_refused;
use crate::support::tickets::Ticket;
use crate::support::{Launch, Upstream, get, post};

#[test]
#[ignore = "needs redis-server"]
fn jobs_run_in_their_order_of_arrival_under_one_cap() {
    let (cluster, nodes) = Cluster::of::<3>(&format!("{DETACHED}\nconcurrency = 1\nmax_queue = 5"));
    let submit = |n: usize| nodes[n % 3].promise(post(&format!("/{n}"), ""));
    let redirects: Vec<_> = (0..6).map(submit).collect();
    assert_refused(&nodes[0].fetch(post("/late", "")), "queue_full");
    assert_eq!(
        nodes[0].status(&Ticket::of(&redirects[5]))["queue_position"],
        4
    );
    for (n, redirect) in redirects.iter().enumerate() {
        let call = cluster.upstream.call_to(&format!("/{n}"));
        cluster.upstream.assert_calls(n + 1);
        call.echo();
        nodes[1].result(redirect).assert_ok(format!("/{n}"));
    }
}

#[test]
#[ignore = "needs redis-server"]
fn with_node_scope_each_sidecar_fills_its_own_upstream() {
    let (cluster, other_upstream) = (Cluster::new(), Upstream::start());
    let config = format!("{DETACHED}\nconcurrency = 1\nconcurrency_scope = 'node'");
    let a = cluster.node(&config);
    let store = format!("store = '{}'\n{config}", cluster.redis.url());
    let _b = Launch::serve(&other_upstream.url(), &store).start();
    let redirects = ["/1", "/2", "/3"].map(|path| a.promise(post(path, "")));
    let (first, second) = (cluster.upstream.call_to("/1"), other_upstream.call_to("/2"));
    a.assert_state(&Ticket::of(&redirects[2]), "queued");
    second.echo();
    other_upstream.call_to("/3").echo();
    first.echo();
    for (redirect, body) in redirects.iter().zip(["/1", "/2", "/3"]) {
        a.result(redirect).assert_ok(body);
    }
}

#[test]
#[ignore = "needs redis-server"]
fn a_node_serves_the_id_but_never_runs_the_job_of_a_route_that_it_lacks() {
    let (cluster, private) = (Cluster::new(), Upstream::start());
    let route = format!(
        "[[route]]\npath = '/private'\nconcurrency = 1\nupstream = '{}'",
        private.url()
    );
    let a = cluster.node(&format!("{DETACHED}\n{route}"));
    let b = cluster.node(DETACHED);
    a.promise(post("/private/1", ""));
    let queued = a.promise(post("/private/2", ""));
    a.drain();
    private.call_to("/private/1").echo();
    let launch = a.stopped();

    let witness = b.promise(get("/witness"));
    cluster.upstream.call_to("/witness").echo();
    b.result(&witness).assert_ok("/witness");
    b.assert_state(&Ticket::of(&queued), "queued");
    let _a = launch.start();
    private.call_to("/private/2").echo();
    b.result(&queued).assert_ok("/private/2");
    cluster.upstream.assert_saw(&["GET /witness"]);
}

#[test]
#[ignore = "needs redis-server"]
fn a_job_whose_route_no_node_has_ends_at_its_queue_timeout() {
    let cluster = Cluster::new();
    let a = cluster.node(&format!(
        "{DETACHED}\n[[route]]\npath = '/old'\nconcurrency = 1\nqueue_timeout = '1s'"
    ));
    let b = cluster.node(&format!("{DETACHED}\nlease = '1s'"));
    a.promise(post("/old/1", ""));
    let _call = cluster.upstream.call();
    let queued = a.promise(post("/old/2", ""));
    a.kill();
    b.result(&queued).assert_problem(503, "queue_timeout");
    cluster.upstream.assert_calls(1);
}

#[test]
#[ignore = "needs redis-server"]
fn queued_calls_run_on_every_thread() {
    let (cluster, [node]) = Cluster::of(&format!("{DETACHED}\nconcurrency = 1\nthreads = 3"));
    let redirects: Vec<_> = (0..9)
        .map(|n| node.promise(get(&format!("/{n}"))))
        .collect();
    // Each thread has a pool of its own, and one thread would use one connection for all of these.
    let mut connections = std::collections::BTreeSet::new();
    for _ in &redirects {
        let call = cluster.upstream.call();
        connections.insert(call.connection);
        call.echo();
    }
    assert_eq!(connections.len(), 3);
}
