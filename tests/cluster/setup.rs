//! Connecting, and what is said when that cannot work.

use crate::support::checking::{assert_fails, assert_passes, check, config};
use crate::support::jobs::Jobs;
use crate::support::nodes::{Cluster, DETACHED};
use crate::support::redis::Redis;
use crate::support::{Exit, Launch, Upstream, post};

const RISK: &str = "cannot keep every promise";

fn launch(upstream: &Upstream, store: &str, rest: &str) -> Launch {
    Launch::serve(
        &upstream.url(),
        &format!("store = '{store}'\n{DETACHED}\n{rest}"),
    )
}

#[track_caller]
fn assert_works(upstream: &Upstream, launch: Launch) {
    let node = launch.verbose().start();
    let redirect = node.promise(post("/pay", ""));
    upstream.call().echo();
    node.result(&redirect).assert_ok("/pay");
    let log = node.stop();
    assert!(!log.contains("hunter"), "{log}");
}

#[track_caller]
fn assert_refuses(exit: &Exit, parts: &[&str]) {
    assert_fails(exit, parts);
    assert!(!exit.stderr.contains("hunter"), "{exit:?}");
}

#[test]
#[ignore = "needs redis-server"]
fn the_flag_is_the_whole_set_up() {
    let Cluster { upstream, redis } = Cluster::new();
    let flags = ["serve", "--listen", "127.0.0.1:0", "--hold", "20ms"];
    let places = ["--upstream", &upstream.url(), "--store", &redis.url()];
    assert_works(&upstream, Launch::new(&flags).args(&places));
}

#[test]
#[ignore = "needs redis-server"]
fn a_password_an_acl_user_and_a_database_work() {
    let user = "user app on >hunter3 ~longhold:* &longhold:* +@all -@dangerous +info +config|get";
    let Cluster { upstream, redis } =
        Cluster::on(Redis::with(&format!("requirepass hunter@2/\n{user}")));
    for login in [":hunter@2/", ":hunter%402%2F", "app:hunter3"] {
        assert_works(
            &upstream,
            launch(
                &upstream,
                &format!("redis://{login}@{}/3", redis.address),
                "",
            ),
        );
    }
    let from_variable = launch(&upstream, "env:URL", "")
        .env("URL", &format!("redis://app:hunter3@{}", redis.address));
    assert_works(&upstream, from_variable);
    for login in ["", ":hunter9@", "app:hunter9@", "nobody:hunter3@"] {
        let launch = launch(&upstream, &format!("redis://{login}{}", redis.address), "");
        assert_refuses(&launch.run(), &[&redis.url(), "password"]);
        assert!(
            Jobs::of(launch.directory())
                .error("list")
                .contains("password")
        );
    }
}

#[test]
#[ignore = "needs redis-server"]
fn tls_works_with_the_right_certificate_only() {
    let Cluster { upstream, redis } =
        Cluster::on(Redis::start_tls("127.0.0.1", "requirepass hunter2"));
    let url = format!("rediss://:hunter2@{}", redis.address);
    let trusting = |url: &str, redis: &Redis| {
        launch(&upstream, url, "store_ca = 'ca.pem'")
            .file("ca.pem", redis.certificate.as_ref().unwrap())
    };
    assert_works(&upstream, trusting(&url, &redis));
    assert_refuses(&launch(&upstream, &url, "").run(), &["certificate"]);
    let misnamed = Redis::start_tls("other.test", "");
    assert_refuses(
        &trusting(&misnamed.url(), &misnamed).run(),
        &["certificate", "other.test"],
    );
}

#[test]
#[ignore = "needs redis-server"]
fn data_of_a_newer_format_is_refused_untouched() {
    let cluster = Cluster::new();
    cluster.redis.run("SET longhold:{jobs}:format 3");
    let launch = cluster.launch("");
    assert_fails(&launch.run(), &["format (3)", "newer longhold"]);
    assert!(
        Jobs::of(launch.directory())
            .error("list")
            .contains("newer longhold")
    );
    assert_eq!(cluster.keys(), ["longhold:{jobs}:format"]);
    assert_eq!(
        cluster.redis.ask::<String>("GET longhold:{jobs}:format"),
        "3"
    );
}

#[test]
#[ignore = "needs redis-server"]
fn settings_that_would_lose_promised_work_are_warned_of() {
    for setting in ["appendonly no", "appendfsync everysec"] {
        let cluster = Cluster::on(Redis::with(setting));
        let (node, name) = (cluster.node(""), setting.split(' ').next().unwrap());
        assert!(node.wait_for_log(RISK).contains(name));
        assert_eq!(node.count_logged(RISK), 1);
    }
    assert_eq!(Cluster::new().node("").count_logged(RISK), 0);
}

#[test]
fn check_needs_no_server_and_shows_no_password() {
    let exit = check(config(
        "store = 'REDISS://app:hunter2@Cache.test/2'\nlease = '3s'",
    ));
    assert_passes(&exit, &["rediss://cache.test:6379/2"]);
    assert!(!exit.stdout.contains("hunter"));
}

#[test]
fn settings_that_cannot_work_with_redis_are_refused() {
    for (setting, cause) in [
        (
            "persist = false",
            "mine.toml:4: `persist = false` cannot work with Redis",
        ),
        (
            "[[route]]\npath = '/a'\npersist = false",
            "mine.toml:6: `persist = false`",
        ),
        ("history = 'forever'", "only with store = \"sqlite"),
        ("store_replicas = -1", "store_replicas"),
        ("sentinel_password = 'hunter3'", "no redis+sentinel:// URL"),
        ("lease = '10ms'", "at least 100ms"),
        ("concurrency_scope = 'pod'", "\"node\""),
        ("store_ca = 'missing.pem'", "missing.pem"),
    ] {
        let exit = check(config(&format!(
            "store = 'redis://:hunter2@cache.test'\n{setting}"
        )));
        assert_refuses(&exit, &[cause]);
    }
    for url in [
        "redis://hunter2@host",
        "redis://:hunter2@",
        "redis://:hunter2@host:port",
        "redis:hunter2",
    ] {
        assert_refuses(
            &check(config(&format!("store = '{url}'"))),
            &["mine.toml:3", "redis://"],
        );
    }
}

#[test]
#[ignore = "needs redis-server"]
fn the_settings_that_a_user_may_not_read_are_named() {
    for (grant, unchecked) in [
        ("", &["appendonly", "appendfsync", "maxmemory-policy"][..]),
        ("+info", &["appendfsync"]),
        ("+info +config|get", &[]),
    ] {
        let user = format!("user app on >a ~longhold:* &longhold:* +@all -@dangerous {grant}");
        let Cluster { upstream, redis } = Cluster::on(Redis::with(&user));
        let node = launch(&upstream, &format!("redis://app:a@{}", redis.address), "").start();
        assert_eq!(node.count_logged(RISK), unchecked.len().min(1));
        for setting in unchecked {
            assert!(node.wait_for_log(RISK).contains(setting), "{setting}");
        }
        node.await_store_up();
    }
}
