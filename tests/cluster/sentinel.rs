//! Finding the primary through sentinels, and following it through failovers.

use std::net::SocketAddr;

use rcgen::{BasicConstraints, CertificateParams, IsCa, KeyPair};

use crate::support::checking::assert_fails;
use crate::support::jobs::Jobs;
use crate::support::nodes::DETACHED;
use crate::support::redis::Redis;
use crate::support::replicated::{Direct, NAME, Replicated, Wiring};
use crate::support::steps::{KEYED, eventually, payment};
use crate::support::{Launch, Proxy, Upstream, pattern, post};

/// Gives the lines for the servers, and then those for the sentinels.
struct Settings(&'static str, &'static str);

impl Wiring for Settings {
    fn settings(&self, name: &str) -> String {
        let own = if name.starts_with("redis") {
            self.0
        } else {
            self.1
        };
        format!("{}\n{own}", Direct.settings(name))
    }
}

fn launch(store: &str, upstream: &Upstream, rest: &str) -> Launch {
    Launch::serve(
        &upstream.url(),
        &format!("store = '{store}'\n{DETACHED}\n{rest}"),
    )
}

#[track_caller]
fn assert_works(node: &Proxy, upstream: &Upstream) {
    node.await_store_up();
    let redirect = node.promise(post("/works", ""));
    upstream.call_to("/works").echo();
    node.result(&redirect).assert_ok("/works");
}

#[track_caller]
fn await_failover(nodes: &[&Proxy]) {
    for node in nodes {
        node.await_metric("store_failovers_total", 1);
        node.await_store_up();
    }
}

#[test]
#[ignore = "needs redis-server"]
fn a_failover_to_a_replica_that_confirmed_loses_no_id_and_repeats_no_write() {
    let (group, upstream) = (Replicated::start(1, 3, &Direct), Upstream::start());
    let config = format!("store_replicas = 1\nconcurrency = 1\n{KEYED}");
    let [a, b] = [(); 2].map(|()| launch(&group.url(""), &upstream, &config).start());
    a.await_store_up();
    b.await_store_up();
    let (ended, large) = (a.promise(payment("ended")), pattern(600 << 10));
    upstream.call().ok(&large);
    a.result(&ended).assert_ok(&large);
    let (running, call) = (a.promise(post("/running", "")), upstream.call());
    let queued = b.promise(post("/queued", ""));

    group.servers[0].kill();
    group.fail_over();
    // The new primary has no replica until the old one is back.
    a.wait_for_log("`store_replicas`");
    group.servers[0].restart();
    await_failover(&[&a, &b]);
    call.echo();
    upstream.call_to("/queued").echo();
    b.result(&running).assert_ok("/running");
    a.result(&queued).assert_ok("/queued");
    b.assert_replays(payment("ended"), &large);
    upstream.assert_calls(3);
    assert_eq!(a.metric("store_losses_total"), Some(0.0));
    assert_eq!(Jobs::of(b.directory()).records("export").len(), 3);
}

#[test]
#[ignore = "needs redis-server"]
fn a_failover_to_a_replica_that_lagged_ends_in_clear_errors_and_repeats_no_write() {
    let (group, upstream) = (Replicated::start(1, 1, &Direct), Upstream::start());
    let a = launch(&group.url(""), &upstream, "concurrency = 1").start();
    let [_, sent, unsent] = ["/busy", "/sent", "/unsent"].map(|it| a.promise(post(it, "")));
    let busy = upstream.call();
    eventually("the replica has the jobs", || {
        group.servers[1].ask::<Vec<String>>("KEYS *:job:*").len() == 3
    });
    group.servers[1].run("CONFIG SET masteruser nobody masterauth wrong");
    group.servers[0].run("CLIENT KILL TYPE replica");
    let lost = a.promise(post("/lost", ""));
    busy.ok("");
    upstream.call_to("/sent").echo();
    a.result(&sent).assert_ok("/sent");
    let running = upstream.call_to("/unsent");

    group.servers[0].kill();
    group.fail_over();
    await_failover(&[&a]);
    running.echo();
    a.assert_interrupted(&sent);
    a.result(&unsent).assert_ok("/unsent");
    a.result(&lost).assert_problem(502, "job_lost");
    upstream.assert_calls(3);
    assert_eq!(a.metric("store_losses_total"), Some(1.0));
}

#[test]
#[ignore = "needs redis-server"]
fn a_node_leaves_a_primary_that_was_replaced_and_does_not_know_it() {
    let (group, upstream) = (Replicated::start(1, 1, &Direct), Upstream::start());
    // A sentinel of its own, which never hears of the failover, comes first in the list.
    let stale = Redis::configured(|address| {
        let (port, primary) = (address.port(), group.servers[0].address.port());
        format!("port {port}\nsentinel monitor {NAME} 127.0.0.1 {primary} 9\n{UNHEARD}")
    });
    let url = group
        .url("")
        .replace("://", &format!("://{},", stale.address));
    let a = launch(&url, &upstream, "").start();
    group.servers[0].run("ACL SETUSER default -slaveof -replicaof -client|kill");
    group.fail_over();
    await_failover(&[&a]);
    let primary = group.servers[1].address.to_string();
    assert!(a.wait_for_log("a new primary").contains(&primary));
    assert_works(&a, &upstream);
    assert!(
        group.servers[0]
            .ask::<String>("INFO replication")
            .contains("role:master")
    );
    assert!(
        group.servers[0]
            .ask::<Vec<String>>("KEYS *:job:*")
            .is_empty()
    );
}

/// With a login that fails, a sentinel neither hears the others nor is found by them.
const UNHEARD: &str = "sentinel auth-user main nobody\nsentinel auth-pass main wrong";

#[test]
#[ignore = "needs redis-server"]
fn one_sentinel_is_enough_and_a_joined_node_needs_none() {
    let (group, upstream) = (Replicated::start(1, 3, &Direct), Upstream::start());
    group.sentinels[0].pause();
    group.sentinels[1].kill();
    let a = launch(&group.url(""), &upstream, "lease = '2s'").start();
    assert_works(&a, &upstream);
    let b = launch(&group.url(""), &upstream, "").start();
    b.await_store_up();
    group.sentinels[2].kill();
    assert_works(&b, &upstream);

    let late = launch(&group.url(""), &upstream, "lease = '2s'").start();
    assert!(
        late.wait_for_log("the store is down")
            .contains("the sentinel")
    );
    group.restart_sentinel(1);
    late.await_store_up();
}

#[test]
#[ignore = "needs redis-server"]
fn sentinels_may_have_no_password_the_same_or_their_own() {
    const SERVERS: &str = "requirepass hunter2\nmasterauth hunter2";
    let upstream = Upstream::start();
    for (sentinels, own) in [
        ("sentinel auth-pass main hunter2", ""),
        ("sentinel auth-pass main hunter2\nrequirepass hunter2", ""),
        (
            "sentinel auth-pass main hunter2\nrequirepass hunter3",
            "sentinel_password = 'hunter3'",
        ),
    ] {
        let group = Replicated::start(0, 1, &Settings(SERVERS, sentinels));
        let url = group.url(":hunter2@") + "/2";
        let a = launch(&url, &upstream, own).verbose().start();
        assert_works(&a, &upstream);
        assert!(!a.stop().contains("hunter"));
        assert!(
            group.servers[0]
                .ask::<String>("INFO keyspace")
                .contains("db2:")
        );
        if !own.is_empty() {
            assert_fails(
                &launch(&url, &upstream, "").run(),
                &["set `sentinel_password`"],
            );
        }
    }
}

#[test]
#[ignore = "needs redis-server"]
fn tls_works_with_a_certificate_that_is_its_own_authority() {
    let (key, mut facts) = (
        KeyPair::generate().unwrap(),
        CertificateParams::new(["127.0.0.1".into()]).unwrap(),
    );
    facts.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    let (certificate, folder) = (
        facts.self_signed(&key).unwrap().pem(),
        tempfile::tempdir().unwrap(),
    );
    let file = folder.path().join("both.pem");
    std::fs::write(&file, certificate.clone() + &key.serialize_pem()).unwrap();
    let secure = |address: SocketAddr| {
        let files =
            ["cert", "key", "ca-cert"].map(|it| format!("tls-{it}-file {}\n", file.display()));
        let port = address.port();
        format!(
            "port 0\ntls-port {port}\ntls-replication yes\ntls-auth-clients no\n{}",
            files.concat()
        )
    };
    let primary = Redis::configured(secure);
    let monitor = format!(
        "sentinel monitor {NAME} 127.0.0.1 {} 1",
        primary.address.port()
    );
    let sentinel = Redis::configured(|address| secure(address) + &monitor);

    let (url, upstream) = (
        format!("rediss+sentinel://{}/{NAME}", sentinel.address),
        Upstream::start(),
    );
    let trusting = launch(&url, &upstream, "store_ca = 'ca.pem'").file("ca.pem", certificate);
    assert_works(&trusting.start(), &upstream);
    assert_fails(
        &launch(&url, &upstream, "").run(),
        &["certificate", "store_ca"],
    );
}

#[test]
#[ignore = "needs redis-server"]
fn a_url_of_the_wrong_kind_or_with_the_wrong_name_is_refused() {
    let (group, upstream) = (Replicated::start(0, 1, &Direct), Upstream::start());
    let (server, sentinel) = (group.servers[0].address, group.sentinels[0].address);
    for (url, cause) in [
        (
            format!("redis+sentinel://{sentinel}/other"),
            "no primary named `other`",
        ),
        (
            format!("redis+sentinel://{server}/{NAME}"),
            "it is no sentinel",
        ),
        (format!("redis://{sentinel}"), "write redis+sentinel://"),
        (format!("redis+cluster://{server}"), "write redis://"),
    ] {
        assert_fails(&launch(&url, &upstream, "").run(), &[&url, cause]);
    }
}
