//! Stores that earlier releases wrote. A failure here means that an upgrade would lose users' jobs:
//! mend the product, never the fixture.

use std::collections::BTreeSet;
use std::thread;

use crate::files::STORE;
use crate::jobs::Jobs;
use crate::rig::{MIB, Rig};
use crate::steps::{eventually, payment};
use crate::support::checking::assert_fails;
use crate::support::redis::Redis;
use crate::support::relay::{Break, Relay};
use crate::support::{Launch, Proxy, Upstream, get, pattern, post};

const ROUTES: &str = include_str!("../fixtures/routes.toml");
const OLD_PREFIX: &str = "longhold:{jobs}:v1:";

/// A stored fixture, ready to be served.
struct Fixture {
    launch: Launch,
    upstream: Upstream,
    ids: &'static str,
    format: u8,
    redis: Option<Redis>,
}

impl Fixture {
    fn sqlite(format: u8, ids: &'static str, file: &[u8]) -> Fixture {
        let fixture = Fixture::of(format, ids, None);
        let launch = fixture.launch.file(STORE, file);
        Fixture { launch, ..fixture }
    }

    fn redis(format: u8, ids: &'static str, snapshot: &[u8]) -> Fixture {
        let redis = Redis::holding(snapshot);
        // A server with only a snapshot could have lost the sending of the queued write.
        redis.run("CONFIG SET appendonly yes");
        Fixture::of(format, ids, Some(redis))
    }

    fn redis_1() -> Fixture {
        let snapshot = include_bytes!("../fixtures/redis-1.rdb");
        Fixture::redis(1, include_str!("../fixtures/redis-1.ids"), snapshot)
    }

    fn of(format: u8, ids: &'static str, redis: Option<Redis>) -> Fixture {
        let store = redis.as_ref().map_or(format!("sqlite:{STORE}"), Redis::url);
        let upstream = Upstream::start();
        Fixture {
            launch: launch(&store, &upstream),
            upstream,
            ids,
            format,
            redis,
        }
    }
}

fn launch(store: &str, upstream: &Upstream) -> Launch {
    let url = upstream.url();
    Launch::serve(
        &url,
        &format!("store = '{store}'\n{ROUTES}[upstreams.exports]\nservers = ['{url}']"),
    )
}

#[test]
fn a_sqlite_store_of_format_1_opens_whole() {
    assert_opens_whole(Fixture::sqlite(
        1,
        include_str!("../fixtures/format-1.ids"),
        include_bytes!("../fixtures/format-1.db"),
    ));
}

#[test]
#[ignore = "needs redis-server"]
fn a_redis_store_of_format_1_opens_whole() {
    assert_opens_whole(Fixture::redis_1());
}

#[test]
#[ignore = "needs redis-server"]
fn a_node_does_not_start_beside_one_of_format_1() {
    let fixture = Fixture::redis_1();
    let redis = fixture.redis.as_ref().unwrap();
    redis.run(&format!("ZADD {OLD_PREFIX}leases +inf old"));
    let keys = || redis.ask::<BTreeSet<String>>("KEYS *");
    let before = keys();
    assert_fails(&fixture.launch.run(), &["older longhold", "stop them all"]);
    assert_eq!(keys(), before);
    assert_eq!(redis.ask::<u8>("GET longhold:{jobs}:format"), 1);

    redis.run(&format!("ZREM {OLD_PREFIX}leases old"));
    assert_opens_whole(fixture);
}

#[test]
#[ignore = "needs redis-server"]
fn a_move_from_format_1_that_was_stopped_part_way_is_finished_by_the_next_node() {
    let fixture = Fixture::redis_1();
    let redis = fixture.redis.as_ref().unwrap();
    let old_jobs = || redis.ask::<Vec<String>>(&format!("KEYS {OLD_PREFIX}job:*"));
    let (all, relay) = (old_jobs().len(), Relay::to(redis.address));
    let launch = launch(&relay.url(), &fixture.upstream);
    thread::scope(|scope| {
        // That is the body of a queued write.
        let node = relay.break_at("unsent", Break::Reply, || scope.spawn(|| launch.start()));
        relay.disconnect(true);
        node.join().unwrap().await_store_down();
    });
    assert!((1..all).contains(&old_jobs().len()), "{:?}", old_jobs());
    fixture.upstream.assert_calls(0);
    assert_serves_whole(fixture);
}

#[test]
#[ignore = "needs redis-server"]
fn a_node_that_started_without_its_redis_moves_format_1_before_the_store_counts_as_up() {
    let fixture = Fixture::redis_1();
    let redis = fixture.redis.as_ref().unwrap();
    let relay = Relay::to(redis.address);
    relay.disconnect(true);
    let node = launch(&relay.url(), &fixture.upstream).start();
    relay.disconnect(false);
    node.await_store_up();
    assert!(
        redis
            .ask::<Vec<String>>(&format!("KEYS {OLD_PREFIX}*"))
            .is_empty()
    );
    assert_serves_whole_after(fixture, |_| node);
}

#[test]
#[ignore = "needs redis-server"]
fn jobs_of_format_1_whose_messages_were_evicted_end_as_lost_and_keep_their_keys() {
    let fixture = Fixture::redis_1();
    let redis = fixture.redis.as_ref().unwrap();
    for key in redis.ask::<Vec<String>>(&format!("KEYS {OLD_PREFIX}message:*")) {
        redis.run(&format!("DEL {key}"));
    }
    let proxy = fixture.launch.start();
    for (name, id) in fixture.ids.lines().filter_map(|it| it.split_once(' ')) {
        if ["small", "large", "queued-write", "running-read"].contains(&name) {
            let hop = get(&format!("/pending/{id}?n=1"));
            proxy.fetch(hop).assert_problem(502, "job_lost");
        }
    }
    let repeat = proxy.promise(payment("k"));
    proxy.result(&repeat).assert_problem(502, "job_lost");
    fixture.upstream.assert_calls(0);
}

#[test]
fn a_sqlite_store_of_format_2_opens_whole() {
    assert_opens_whole(Fixture::sqlite(
        2,
        include_str!("../fixtures/format-2.ids"),
        include_bytes!("../fixtures/format-2.db"),
    ));
}

#[test]
#[ignore = "needs redis-server"]
fn a_redis_store_of_format_2_opens_whole() {
    assert_opens_whole(Fixture::redis(
        2,
        include_str!("../fixtures/redis-2.ids"),
        include_bytes!("../fixtures/redis-2.rdb"),
    ));
}

fn assert_opens_whole(fixture: Fixture) {
    assert_history_is_there(&Jobs::of(fixture.launch.directory()), fixture.format);
    assert_serves_whole(fixture);
}

fn assert_serves_whole(fixture: Fixture) {
    assert_serves_whole_after(fixture, Launch::start);
}

fn assert_serves_whole_after(fixture: Fixture, start: impl FnOnce(Launch) -> Proxy) {
    let rig = Rig {
        proxy: start(fixture.launch),
        upstream: fixture.upstream,
    };
    let pairs = || fixture.ids.lines().filter_map(|line| line.split_once(' '));
    let listed = |name: &str| {
        pairs()
            .find(|pair| pair.0 == name)
            .expect("a listed name")
            .1
    };
    let hop = |name: &str| get(&format!("/pending/{}?n=1", listed(name)));

    let small = rig.fetch(hop("small"));
    assert_eq!(small.assert_status(201).text(), "made");
    assert_eq!(small.all("Link"), ["</a>", "</b>"]);
    rig.fetch(hop("large")).assert_ok(pattern(MIB + 1));
    rig.fetch(hop("left-out")).assert_ok("the result");
    rig.fetch(hop("keyed")).assert_ok("paid");
    rig.assert_replays(payment("k"), "paid");
    if fixture.format == 1 {
        // Format 1 knew even a multipart body by its exact bytes.
        rig.assert_replays(payment("k").typed("multipart/mixed; boundary=B"), "paid");
        // Format 1 did not note which host a gateway gave, so this may be the same caller's.
        let forwarded = payment("k").with("Forwarded", "host=api.test");
        rig.fetch(forwarded)
            .assert_problem(422, "idempotency_mismatch");
    } else {
        let page = get(listed("page")).navigating();
        rig.fetch(page.clone()).assert_status(403);
        rig.fetch(page.with("Cookie", listed("cookie")))
            .assert_ok("thanks");
        let resume = get("/export").with("Authorization", "alice").resuming();
        rig.fetch(resume).assert_rest_of(&pattern(40_000));
        // This config allows no webhook, so the one that was under way fails.
        eventually("the webhook is tried again", || {
            rig.listed("route=export")[0]["webhook"] == "retrying"
        });
    }
    for (name, code) in [
        ("failed", "upstream_failed"),
        ("running-write", "interrupted"),
    ] {
        rig.fetch(hop(name)).assert_problem(502, code);
    }

    rig.fetch(hop("cancelled")).assert_problem(410, "cancelled");

    let reference = format!("<Ref>{}</Ref>", listed("tracking-id"));
    for (name, callback) in [
        ("own-callback", post(listed("callback-path"), "film")),
        ("vendor-callback", post("/hook?secret=fixture", reference)),
    ] {
        rig.tell(callback.clone());
        rig.fetch(hop(name)).assert_ok(callback.body);
    }

    // The batch's unsent part, the head of the queue and the read run side by side.
    let [part, write, read] = rig.calls();
    part.assert_header("Authorization", "alice");
    part.echo();
    let parts = rig.fetch(hop("batch")).column("body");
    assert_eq!(
        [&parts[0], &parts[1]["code"], &parts[2]],
        ["/parts/1", "interrupted", "/parts/3"]
    );
    assert_eq!(write.line, post("/queue/1", "").line);
    assert_eq!(write.text(), "unsent");
    assert_eq!(read.line, get("/read?page=2").line);
    read.assert_header("Authorization", "alice");
    read.ok("for both");
    write.ok("first");
    rig.upstream.call_to("/queue/2").ok("second");
    for (name, body) in [
        ("running-read", "for both"),
        ("joined-read", "for both"),
        ("queued-write", "first"),
        ("queued-read", "second"),
    ] {
        rig.fetch(hop(name)).assert_ok(body);
    }
    rig.upstream.assert_calls(4);
    if let Some(redis) = &fixture.redis {
        assert_eq!(redis.ask::<u8>("GET longhold:{jobs}:format"), 2);
        let left: Vec<String> = redis.ask(&format!("KEYS {OLD_PREFIX}*"));
        assert!(left.is_empty(), "{left:?}");
    }
    rig.crash().fetch(hop("small")).assert_status(201);
}

fn assert_history_is_there(jobs: &Jobs, format: u8) {
    let completed = [
        "/small", "/large", "/pay", "/feed", "/form", "/export", "/parts/1",
    ];
    let completed: Vec<_> = completed
        .into_iter()
        .filter(|it| format > 1 || !["/form", "/export"].contains(it))
        .collect();
    for (state, paths) in [
        ("completed", &completed[..]),
        ("failed", &["/failed"]),
        ("cancelled", &["/cancelled", "/feed"]),
        ("awaiting_callback", &["/render", "/check"]),
        (
            "running",
            &["/batch", "/parts/2", "/read", "/queue/running"],
        ),
        ("queued", &["/parts/3", "/queue/1", "/queue/2"]),
    ] {
        let found = jobs.column(&format!("export --state {state}"), "path");
        assert_eq!(found, paths, "{state}");
    }
}
