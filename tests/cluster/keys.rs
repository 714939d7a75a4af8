//! What Redis is left with, and how much one command asks of it.

use crate::support::jobs::Jobs;
use crate::support::nodes::{Cluster, DETACHED, PREFIX};
use crate::support::redis::Redis;
use crate::support::rig::{MIB, assert_answered};
use crate::support::steps::{KEYED, eventually, payment, session};
use crate::support::tickets::{BASE, BATCH, RENDER, Ticket, batch_of};
use crate::support::{get, pattern, post, reply};

#[test]
#[ignore = "needs redis-server"]
fn every_key_has_the_prefix_and_nothing_but_history_outlasts_its_job() {
    let routes = format!("{RENDER}\n[[route]]\npath = '/direct'\nfirst_hold = '5m'\n{BATCH}");
    let config = format!(
        "{DETACHED}\nresult_ttl = '1s'\ncache_ttl = '1s'\nlease = '1s'\n{KEYED}\n{BASE}\n{routes}"
    );
    let (cluster, [a, b]) = Cluster::of(&config);
    let call = || cluster.upstream.call();

    a.promise(payment("k"));
    call().ok("paid");
    a.promise(post("/large", pattern(MIB)));
    call().ok(pattern(MIB));
    // A write that ended between the next two reads would keep them apart.
    for path in ["/pay", "/large"] {
        a.wait_for_log(&format!("path=\"{path}\" state=completed"));
    }
    a.promise(get("/cached"));
    b.promise(get("/cached"));
    call().ok("for both");
    a.promise(get("/login"));
    b.promise(get("/login"));
    call().answer(session("first"));
    call().answer(session("second"));
    a.promise(batch_of("POST", &["/1", "/2"]));
    (0..2).for_each(|_| call().echo());
    let (cancelled, _held) = (a.promise(post("/cancelled", "")), call());
    b.tell(Ticket::of(&cancelled).cancel());
    a.promise(post("/render", ""));
    let render = call();
    b.tell(render.callback("film"));
    render.answer(reply(202, ""));
    assert_answered(a.send(get("/direct")), call(), "at once");
    let (mut reader, mut stream) = (a.hold(get("/direct/feed")), call());
    stream.begin_chunked("Content-Type", "text/event-stream");
    reader.response_head();
    drop((reader, stream));
    let (_gone, _lost) = (b.hold(post("/direct/killed", "")), call());
    b.kill();

    let keys: Vec<String> = cluster.redis.ask("KEYS *");
    assert!(
        keys.iter()
            .all(|key| key.starts_with(PREFIX) || key == "longhold:{jobs}:format"),
        "{keys:?}"
    );
    let space: String = cluster.redis.ask("INFO keyspace");
    assert!(
        space.contains(",expires=0,"),
        "a volatile policy could evict a key: {space}"
    );
    cluster.await_empty();
    a.drain();
    a.stopped();
    assert!(
        !cluster
            .keys()
            .iter()
            .any(|key| key.starts_with("routes:") || key == "leases")
    );
}

#[test]
#[ignore = "needs redis-server"]
fn a_request_is_erased_when_its_job_ends() {
    let (cluster, [a]) = Cluster::of(DETACHED);
    let holds_secret = || {
        let messages = cluster
            .keys()
            .into_iter()
            .filter(|key| key.starts_with("job:"));
        let fields = |key| {
            let values: Vec<Vec<u8>> = cluster.redis.ask(&format!("HVALS {PREFIX}{key}"));
            String::from_utf8_lossy(&values.concat()).into_owned()
        };
        messages.map(fields).any(|it| it.contains("hunter2"))
    };
    for request in [get("/read"), post("/write", "")] {
        let redirect = a.promise(request.with("Authorization", "hunter2"));
        assert!(holds_secret());
        cluster.upstream.call().ok("done");
        a.result(&redirect).assert_ok("done");
        assert!(!holds_secret());
    }
}

#[test]
#[ignore = "needs redis-server"]
fn a_large_body_goes_in_pieces() {
    let cluster = Cluster::on(Redis::with("proto-max-bulk-len 1mb"));
    let [a, b] = [(); 2].map(|()| cluster.node(DETACHED));
    let redirect = a.promise(post("/large", pattern(8 * MIB)));
    cluster.upstream.call().ok(pattern(8 * MIB));
    b.result(&redirect).assert_ok(pattern(8 * MIB));
}

#[test]
#[ignore = "needs redis-server"]
fn held_requests_share_one_watch_and_do_not_poll() {
    let (cluster, [a, b]) = Cluster::of(&format!("{DETACHED}\nlease = '1h'"));
    let redirects: Vec<_> = (0..20).map(|_| a.promise(get("/report"))).collect();
    let hops: Vec<_> = redirects
        .iter()
        .map(|it| b.hold(get(it.location())))
        .collect();
    cluster.redis.run("CONFIG RESETSTAT");
    cluster.upstream.call().ok("for all");
    hops.into_iter()
        .for_each(|mut hop| drop(hop.response().assert_ok("for all").clone()));
    let stats: String = cluster.redis.ask("INFO commandstats");
    // The job's end, and at most one look for each client.
    let calls = |command| {
        stats
            .split(&format!("cmdstat_{command}:calls="))
            .nth(1)?
            .split(',')
            .next()?
            .parse::<u32>()
            .ok()
    };
    assert!(
        calls("spublish") == Some(1) && matches!(calls("evalsha"), Some(2..=21)),
        "{stats}"
    );
}

#[test]
#[ignore = "needs redis-server"]
fn history_is_forgotten_after_its_retention_and_past_its_cap() {
    // Forgetting all takes some 800 commands, and a sync of each would be too slow on some disks.
    let cluster = Cluster::on(Redis::without_log());
    let a = cluster.node(&format!("{DETACHED}\nlease = '200ms'"));
    let redirect = a.promise(post("/first", ""));
    cluster.upstream.call().echo();
    a.result(&redirect).assert_ok("/first");
    let copy = "local entry = cmsgpack.unpack(redis.call('ZRANGE', KEYS[1], 0, 0)[1])
        for job = 2, 100050 do entry.job = job redis.call('ZADD', KEYS[1], job, cmsgpack.pack(entry)) end";
    let history = format!("{PREFIX}history");
    cluster
        .redis
        .query::<()>(redis::cmd("EVAL").arg(copy).arg(1).arg(&history));
    let count = || cluster.redis.ask::<usize>(&format!("ZCARD {history}"));
    eventually("the oldest are forgotten", || count() == 100_000);
    let jobs = Jobs::of(a.directory());
    assert!(jobs.error("show 50").contains("not in the history"));
    assert_eq!(jobs.records("list --limit 1500 --format jsonl").len(), 1500);

    let _b = cluster.node("history = '1ms'");
    eventually("all are forgotten", || count() == 0);
}

#[test]
#[ignore = "needs redis-server"]
fn a_batch_that_is_answered_with_no_id_leaves_no_part_behind() {
    let (cluster, [node]) = Cluster::of(&format!("hold = '5m'\nresult_ttl = '1s'\n{BATCH}"));
    let mut client = node.send(batch_of("POST", &["/a", "/b"]));
    cluster.upstream.call().echo();
    cluster.upstream.call().echo();
    assert_eq!(client.response().column("body"), ["/a", "/b"]);
    cluster.await_empty();
}

#[test]
#[ignore = "needs redis-server"]
fn a_write_still_closes_a_cached_read_after_more_paths_than_redis_remembers() {
    let (cluster, [a]) = Cluster::of(
        "hold = '5m'\ncache_ttl = '5m'\nlease = '2s'\ntrusted_proxies = ['127.0.0.1/32']",
    );
    let run = |request, answer| assert_answered(a.send(request), cluster.upstream.call(), answer);
    let overflow = || {
        let mut fill = redis::cmd("HSET");
        fill.arg(format!("{PREFIX}writes"));
        cluster
            .redis
            .query::<()>(fill.arg(Vec::from_iter((0..100_000).map(|it| (it, 0)))));
        eventually("the stamps are set aside", || {
            !cluster.redis.ask::<bool>(&format!("EXISTS {PREFIX}writes"))
        });
    };
    for path in ["/kept", "/forgotten", "/unwritten"] {
        run(get(path), "old");
    }
    for path in ["/kept", "/forgotten"] {
        run(post(path, "").with("X-Forwarded-For", "10.0.0.1"), "");
    }
    overflow();
    a.fetch(get("/unwritten")).assert_ok("old");
    run(get("/kept"), "new");
    overflow();
    a.fetch(get("/kept")).assert_ok("new");
    run(get("/forgotten"), "new");
}
