//! A node that starts while Redis is down.

use std::net::TcpListener;

use crate::support::nodes::{Cluster, DETACHED};
use crate::support::redis::Redis;
use crate::support::rig::{assert_answered, assert_mentions, assert_refused};
use crate::support::steps::{KEYED, payment};
use crate::support::{Launch, get, post};

const DOWN: &str = "the store is down";

#[test]
#[ignore = "needs redis-server"]
fn it_serves_as_in_an_outage_and_joins_when_redis_comes() {
    let config = format!("{DETACHED}\n{KEYED}");
    let (cluster, [earlier]) = Cluster::of(&config);
    let (redirect, call) = (earlier.promise(payment("old")), cluster.upstream.call());
    call.ok("kept");
    earlier.result(&redirect).assert_ok("kept");
    cluster.redis.kill();

    let a = cluster.node(&config);
    assert_mentions(&a.wait_for_log(DOWN), &[&cluster.redis.url(), "refused"]);
    a.await_store_down();
    assert_answered(a.send(get("/report")), cluster.upstream.call(), "alone");
    assert_refused(&a.fetch(payment("new")), "store_unavailable");
    let mut hop = a.hold(get(redirect.location()));

    cluster.restore_redis(&[&a]);
    hop.response().assert_ok("kept");
    a.assert_replays(payment("old"), "kept");
    a.wait_for_log("the store is back");
    cluster.upstream.assert_calls(2);
}

#[test]
#[ignore = "needs redis-server"]
fn it_stops_cleanly_without_ever_having_joined() {
    let cluster = Cluster::new();
    cluster.redis.kill();
    let a = cluster.node("");
    a.drain();
    a.stopped();
}

#[test]
#[ignore = "needs redis-server"]
fn a_redis_that_it_would_have_refused_stays_down_until_that_is_mended() {
    for (fault, cause, remedy) in [
        (
            "maxmemory-policy allkeys-lru\nmaxmemory 64mb",
            "allkeys-lru",
            "CONFIG SET maxmemory 0",
        ),
        (
            "requirepass other",
            "password",
            "ACL SETUSER default nopass",
        ),
        ("", "newer longhold", "DEL longhold:{jobs}:format"),
    ] {
        let cluster = Cluster::on(Redis::with(fault));
        if fault.is_empty() {
            cluster.redis.run("SET longhold:{jobs}:format 3");
        }
        let keys = cluster.keys();
        cluster.redis.kill();
        let a = cluster.node(DETACHED);
        cluster.redis.restart();
        assert_mentions(&a.wait_for_log(cause), &["the store stays down"]);
        assert_answered(a.send(post("/pay", "")), cluster.upstream.call(), "alone");
        assert_eq!((a.metric("store_up"), cluster.keys()), (Some(0.0), keys));
        assert_eq!(a.count_logged(cause), 1);

        cluster.redis.run(remedy);
        a.await_store_up();
        a.promise(post("/pay", ""));
    }
}

#[test]
#[ignore = "needs redis-server"]
fn a_silent_server_is_logged_with_what_may_be_wrong_in_the_url() {
    let Cluster { upstream, redis } = Cluster::new();
    let secure = Redis::start_tls("127.0.0.1", "");
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    for (scheme, address, advice) in [
        ("rediss", redis.address, "write redis://"),
        ("redis", secure.address, "write rediss://"),
        ("redis", silent.local_addr().unwrap(), "did not answer"),
    ] {
        let config = format!("store = '{scheme}://:hunter2@{address}'\nlease = '1s'");
        let a = Launch::serve(&upstream.url(), &config).start();
        assert_mentions(&a.wait_for_log(DOWN), &[advice]);
        assert!(!a.stop().contains("hunter"));
    }
}
