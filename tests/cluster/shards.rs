//! Redis Cluster: upstreams in hash slots of their own, resharding and failover.

use std::collections::BTreeSet;

use crate::support::checking::{assert_fails, assert_passes, check, config};
use crate::support::jobs::Jobs;
use crate::support::nodes::DETACHED;
use crate::support::replicated::Direct;
use crate::support::rig::{assert_answered, assert_refused};
use crate::support::sharded::Sharded;
use crate::support::steps::{KEYED, eventually, payment};
use crate::support::tickets::{BASE, BATCH, Ticket, batch_of};
use crate::support::{Launch, Proxy, Upstream, get, pattern, post};

/// Upstreams, each behind the route of its name, and their hash slots. Of two shards, each has one.
const UPSTREAMS: [(&str, u16); 2] = [("reports", 6657), ("billing", 12785)];
const LOW: &str = "/reports";
const HIGH: &str = "/billing";

struct Site {
    redis: Sharded,
    upstream: Upstream,
}

/// `own` is for each route.
fn routes(url: &str, own: &str) -> String {
    let route = |(name, _)| {
        format!(
            "[upstreams.{name}]\nservers = ['{url}']\n[[route]]\nname = '{name}'\npath = '/{name}'\nupstream = '{name}'\n{own}\n"
        )
    };
    UPSTREAMS.map(route).concat()
}

impl Site {
    fn new(has_replicas: bool) -> Site {
        Site {
            redis: Sharded::start(2, has_replicas, &Direct),
            upstream: Upstream::start(),
        }
    }

    fn node(&self, top: &str, of_routes: &str) -> Proxy {
        let (store, url) = (self.redis.url(""), self.upstream.url());
        let config = format!("store = '{store}'\n{top}\n{}", routes(&url, of_routes));
        let node = Launch::serve(&url, &config).start();
        node.await_store_up();
        node
    }

    fn jobs_on(&self, server: usize) -> usize {
        (self.redis.servers[server].ask::<Vec<String>>("KEYS *:job:*")).len()
    }
}

#[test]
#[ignore = "needs redis-server"]
fn upstreams_are_spread_over_shards_and_any_node_serves_their_ids() {
    let site = Site::new(false);
    let config = format!("{DETACHED}\nconcurrency = 1");
    let [a, b] = [(); 2].map(|()| site.node(&config, ""));
    let running = [LOW, HIGH].map(|it| (a.promise(post(it, "")), site.upstream.call_to(it)));
    let queued = [LOW, HIGH, LOW].map(|it| b.promise(post(it, pattern(300 << 10))));
    assert_eq!([0, 1].map(|it| site.jobs_on(it)), [3, 2]);
    assert_eq!((a.total("queued_jobs"), a.total("running_calls")), (3, 2));

    a.tell(Ticket::of(&queued[1]).cancel());
    let last = a.listed("state=queued")[0]["job"].as_u64().unwrap();
    a.cancel_job(last).assert_status(200);
    for (redirect, call) in running {
        call.ok(pattern(300 << 10));
        b.result(&redirect).assert_ok(pattern(300 << 10));
    }
    site.upstream.call_to(LOW).ok("queued");
    a.result(&queued[0]).assert_ok("queued");
    b.result(&queued[2]).assert_problem(410, "cancelled");
    site.upstream.assert_calls(3);

    let paths = Jobs::of(a.directory()).column("export", "path");
    assert_eq!(
        paths[..2],
        [LOW, HIGH],
        "a node's jobs are numbered in order"
    );
    assert_eq!((paths.len(), b.listed("").len()), (5, 5));
    a.drain();
    a.stopped();
}

#[test]
#[ignore = "needs redis-server"]
fn callbacks_webhooks_and_pauses_reach_every_slot() {
    let (site, receiver) = (Site::new(false), Upstream::start());
    let top = format!("{DETACHED}\n{BASE}\n{}", receiver.allowed(&[]));
    let [a, b] = [(); 2].map(|()| site.node(&top, "[route.callback]"));
    for path in [LOW, HIGH] {
        let order = |verb| a.admin(post(&format!("/routes{path}/{verb}"), "")).status();
        assert_eq!(order("pause"), 200);
        let ticket = b.accept(
            post(path, "")
                .asynchronous()
                .reporting_to(&receiver, "done"),
        );
        assert_eq!(a.status(&ticket)["state"], "queued");
        assert_eq!(order("resume"), 200);
        let call = site.upstream.call();
        a.tell(call.callback("film"));
        receiver.call().ok("");
        b.outcome(&ticket).assert_ok("film");
    }
}

#[test]
#[ignore = "needs redis-server"]
fn a_write_closes_its_clients_reads_in_another_slot() {
    let site = Site::new(false);
    let [a, b] = [(); 2].map(|()| site.node("hold = '5m'\ncache_ttl = '5m'", ""));
    let (write, call) = (a.send(post(LOW, "")), site.upstream.call());
    assert_answered(b.send(get(HIGH)), site.upstream.call(), "old");
    assert_answered(write, call, "written");
    assert_answered(b.send(get(HIGH)), site.upstream.call(), "new");
    b.fetch(get(HIGH)).assert_ok("new");

    let (mut write, mut call) = (a.send(post(LOW, "")), site.upstream.call());
    let during = format!("{HIGH}/during");
    assert_answered(b.send(get(&during)), site.upstream.call(), "old");
    call.begin_chunked("Content-Type", "text/event-stream");
    write.response_head().assert_status(200);
    assert_answered(b.send(get(&during)), site.upstream.call(), "new");
}

#[test]
#[ignore = "needs redis-server"]
fn a_reload_that_moves_upstreams_to_the_shared_slot_loses_no_job() {
    let site = Site::new(false);
    let a = site.node(&format!("{DETACHED}\nconcurrency = 1"), "");
    let [running, queued] = [(); 2].map(|()| a.promise(post(LOW, "")));
    let call = site.upstream.call();
    assert!(a.try_reload(|it| format!("{it}\n{BATCH}")));
    let batch = a.promise(batch_of("POST", &[HIGH]));
    site.upstream.call_to(HIGH).echo();
    assert_eq!(a.result(&batch).column("status"), [200]);
    call.ok("first");
    site.upstream.call().ok("second");
    a.result(&running).assert_ok("first");
    a.result(&queued).assert_ok("second");
}

#[test]
#[ignore = "needs redis-server"]
fn jobs_outlast_the_move_of_their_slot() {
    let site = Site::new(false);
    let a = site.node(&format!("{DETACHED}\nconcurrency = 1"), "");
    let [running, queued] = [(); 2].map(|()| a.promise(post(LOW, "")));
    let (call, mut hop) = (site.upstream.call(), a.hold(get(running.location())));
    site.redis.move_slot(UPSTREAMS[0].1, 1, || {
        call.ok("first");
        a.wait_for_log("moving a hash slot");
        let other = a.promise(get(HIGH));
        site.upstream.call_to(HIGH).echo();
        a.result(&other).assert_ok(HIGH);
    });
    hop.response().assert_ok("first");
    site.upstream.call_to(LOW).ok("second");
    a.result(&queued).assert_ok("second");
    site.upstream.assert_calls(3);
    assert_eq!([0, 1].map(|it| site.jobs_on(it)), [0, 3]);
    assert_eq!(a.metric("store_losses_total"), Some(0.0));
}

#[test]
#[ignore = "needs redis-server"]
fn a_shard_fails_over_while_the_others_go_on() {
    let site = Site::new(true);
    let config = format!("{DETACHED}\nconcurrency = 1\nstore_replicas = 1");
    let [a, b] = [(); 2].map(|()| site.node(&config, ""));
    let [running, queued] = [(); 2].map(|()| a.promise(post(LOW, "")));
    let call = site.upstream.call();

    site.redis.servers[0].kill();
    a.await_store_down();
    a.wait_for_log("the store is down");
    eventually("the shard's jobs are refused", || {
        a.fetch(Ticket::of(&queued).get("status")).status() == 503
    });
    assert_refused(
        &a.fetch(Ticket::of(&queued).get("status")),
        "store_unavailable",
    );
    a.admin(post(&format!("/routes{HIGH}/pause"), ""))
        .assert_status(503);
    let other = a.promise(post(HIGH, ""));
    site.upstream.call_to(HIGH).echo();
    b.result(&other).assert_ok(HIGH);

    site.redis.servers[site.redis.partner(0)].run("CLUSTER FAILOVER TAKEOVER");
    site.redis.servers[0].restart();
    call.ok("first");
    site.upstream.call_to(LOW).ok("second");
    b.result(&running).assert_ok("first");
    b.result(&queued).assert_ok("second");
    site.upstream.assert_calls(3);
    a.await_store_up();
    assert_eq!(a.count_logged("the store is down"), 1);
}

#[test]
#[ignore = "needs redis-server"]
fn the_slots_are_where_the_manual_says_and_a_plain_url_is_refused() {
    let site = Site::new(false);
    let a = site.node(&format!("{DETACHED}\n{KEYED}"), "");
    let redirect = a.promise(payment("k"));
    site.upstream.call().ok("paid");
    a.result(&redirect).assert_ok("paid");
    a.assert_replays(payment("k"), "paid");

    let servers = &site.redis.servers;
    let keys = servers
        .iter()
        .flat_map(|it| it.ask::<Vec<String>>("KEYS *:format"));
    let slots =
        BTreeSet::from_iter(keys.map(|it| servers[0].ask::<u16>(&format!("CLUSTER KEYSLOT {it}"))));
    let upstream = |it| format!("[[route]]\npath = '/{it}'\nupstream = 'http://{it}.test'\n");
    let many = String::from_iter((0..200).map(upstream));
    let shown = check(config(&format!("store = 'redis+cluster://a'\n{many}"))).stdout;
    let shown = shown
        .lines()
        .filter_map(|it| it.rsplit_once(": ")?.1.parse().ok());
    assert_eq!(slots, BTreeSet::from_iter(shown));
    assert!(slots.iter().map(|it| it / 1024).eq(0..16), "{slots:?}");

    let plain = Launch::serve(
        &site.upstream.url(),
        &format!("store = '{}'", servers[0].url()),
    );
    assert_fails(&plain.run(), &["write redis+cluster://"]);
}

#[test]
#[ignore = "needs redis-server"]
fn a_cluster_of_one_shard_takes_either_url_but_not_both() {
    let (redis, upstream) = (Sharded::start(1, false, &Direct), Upstream::start());
    let launch =
        |url: String| Launch::serve(&upstream.url(), &format!("store = '{url}'\n{DETACHED}"));
    let plain = launch(redis.servers[0].url()).start();
    let redirect = plain.promise(post("/pay", ""));
    upstream.call().ok("paid");
    plain.result(&redirect).assert_ok("paid");
    plain.drain();
    plain.stopped();
    assert_fails(&launch(redis.url("")).run(), &["could not find"]);
}

#[test]
fn check_shows_each_upstreams_slot_and_why_some_share_one() {
    let checked = |top: &str, of_routes| {
        let routes = routes("http://a.test", of_routes);
        check(config(&format!(
            "store = 'redis+cluster://a,b'\n{top}\n{routes}"
        )))
    };
    let own = UPSTREAMS.map(|(name, slot)| format!("- {name}: {slot}\n"));
    assert_passes(&checked("", ""), &[&own[0], &own[1]]);
    let shared = format!("- {}: 9631, the shared one, since", UPSTREAMS[0].0);
    assert_passes(&checked("", KEYED), &[&shared, "Idempotency-Key"]);
    assert_passes(&checked(BATCH, ""), &[&shared, "batch"]);
    assert_passes(
        &checked("concurrency_scope = 'node'", ""),
        &[&own[0], "from node to node"],
    );
}
