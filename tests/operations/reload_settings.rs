//! A reload of limits and secrets, of a bad file, and of keys that need a restart.

use std::fs;

use crate::stores::REDIS;
use crate::support::admin::ADMIN;
use crate::support::metrics::RELOADS_APPLIED;
use crate::support::rig::{Rig, assert_answered, assert_mentions, assert_refused};
use crate::support::steps::eventually;
use crate::support::tickets::{BASE, PROGRESS_URL};
use crate::support::{Launch, Upstream, get, post};

#[test]
fn a_bad_file_is_logged_with_its_line_and_the_old_config_stays() {
    let rig = Rig::detached(ADMIN);
    let (redirect, call) = rig.detach(post("/pay", "10 EUR"));
    let good = fs::read_to_string(rig.directory().join("longhold.toml")).unwrap();
    for (bad, cause) in [
        (
            format!("mode = 'pass'\nhodl = '1s'\n{good}"),
            "longhold.toml:2: unknown key `hodl`",
        ),
        ("[[".into(), "longhold.toml:1: not valid TOML"),
        (String::new(), "no `upstream`"),
    ] {
        assert_mentions(&rig.logged_reload(|_| bad), &["ERROR", "the old one stays"]);
        rig.wait_for_log(cause);
    }
    assert!(rig.fetch(get("/still-redirected")).is_hop());
    rig.complete(call, redirect);
    assert_mentions(&rig.logged_reload(|_| good), &["reloaded the config"]);
    assert_eq!(rig.metric(r#"reloads_total{outcome="refused"}"#), Some(3.0));
    assert_eq!(rig.metric(r#"reloads_total{outcome="applied"}"#), Some(1.0));
}

#[test]
fn each_key_that_needs_a_restart_is_named_and_the_rest_is_applied() {
    let rig = Rig::direct(&format!("{BASE}\n{ADMIN}"));
    crate::support::tls::issue(rig.directory());
    rig.logged_reload(|_| {
        format!(
            "upstream = '{}'\n{BASE}\nfirst_hold = '0s'\nlisten = '127.0.0.1:1'\nthreads = 7\npending_path = '/later'\n\
             header_case = 'preserve'\nlog_format = 'json'\nstore = 'sqlite:jobs.db'\nhistory = '1d'\n{}",
            rig.upstream.url(),
            crate::support::tls::TLS
        )
    });
    for key in [
        "listen",
        "threads",
        "pending_path",
        "header_case",
        "log_format",
        "store",
        "history",
        "admin.listen",
        "tls",
    ] {
        assert_eq!(
            rig.count_logged(&format!("`{key}` needs a restart")),
            1,
            "{key}"
        );
    }
    let (redirect, call) = rig.detach(get("/report"));
    assert!(
        redirect.location().starts_with("/pending/")
            && call.own_path(PROGRESS_URL).starts_with("/pending/")
    );
    call.assert_header("X-Forwarded-Proto", "http");
    rig.complete(call, redirect);
    assert_eq!(rig.listed("").len(), 1);
}

#[test]
#[ignore = "needs redis-server"]
fn redis_keys_need_a_restart_and_a_route_that_it_cannot_serve_is_refused() {
    let rig = REDIS.direct("lease = '5s'");
    rig.reload("lease = '5s'", "lease = '6s'\nconcurrency_scope = 'node'");
    rig.wait_for_log("`lease` needs a restart");
    rig.wait_for_log("`concurrency_scope` needs a restart");
    let outcome = rig.logged_reload(|text| text.replace("store = ", "persist = false\n#"));
    assert_mentions(&outcome, &["the old one stays"]);
    rig.wait_for_log("cannot work with Redis");
}

#[test]
fn turning_idempotency_off_is_warned_of() {
    let rig = Rig::direct(crate::support::steps::KEYED);
    for (old, new, warnings) in [
        ("header:Authorization", "address", 0),
        ("idempotency = true", "", 1),
    ] {
        let outcome = rig.logged_reload(|text| text.replacen(old, new, 1));
        assert_mentions(&outcome, &["reloaded the config"]);
        assert_eq!(rig.count_logged("Idempotency-Key"), warnings);
    }
}

#[test]
fn flags_still_beat_the_file() {
    let upstream = Upstream::start();
    let proxy = Launch::serve(&upstream.url(), "hold = '5m'")
        .args(&["--hold", "10ms"])
        .start();
    proxy.reload("'5m'", "'6m'");
    assert!(proxy.fetch(get("/report")).is_hop());
}

#[test]
fn the_admin_token_changes_at_once() {
    let rig = Rig::direct(&format!("{ADMIN}\ntoken = 'old'"));
    // `Proxy::reload` reads the metrics with no token.
    let reload = |old: &str, new: &str, nth: u32| {
        rig.begin_reload(|text| text.replacen(old, new, 1));
        eventually("the reload is applied", || {
            let metrics = rig.admin(get("/metrics").with("Authorization", "Bearer new"));
            metrics.text().contains(&format!("{RELOADS_APPLIED} {nth}"))
        });
    };
    reload("'old'", "'new'", 1);
    let status = |token| {
        rig.admin(get("/jobs").with("Authorization", token))
            .status()
    };
    assert_eq!([status("Bearer old"), status("Bearer new")], [401, 200]);
    // The listener stays until a restart, and must not be left open meanwhile.
    reload(&format!("{ADMIN}\ntoken = 'new'"), "", 2);
    assert_eq!([status(""), status("Bearer new")], [401, 200]);
}

#[test]
fn a_lower_memory_limit_refuses_new_work_and_keeps_what_was_promised() {
    let rig = Rig::detached("[limits]\nmemory = '64MiB'");
    let (redirect, call) = rig.detach(post("/big", vec![7; 512 << 10]));
    rig.reload("64MiB", "64KiB");
    assert_refused(&rig.fetch(get("/new")), "overloaded");
    rig.complete(call, redirect);
    rig.reload("64KiB", "64MiB");
    rig.promise(post("/big", vec![7; 512 << 10]));
}

#[test]
fn a_higher_connection_limit_lets_a_waiting_connection_in() {
    let rig = Rig::direct("[limits]\nconnections = 1");
    let (first, call) = rig.begin_held(get("/first"));
    let second = rig.until_logged("limits.connections (1) is reached", || {
        rig.send(get("/second"))
    });
    rig.reload("connections = 1", "connections = 2");
    assert_answered(second, rig.upstream.call_to("/second"), "let in");
    assert_answered(first, call, "kept");
}

#[test]
fn limits_on_requests_change() {
    let rig = Rig::direct("max_request_body = '1KiB'\n[limits]\nheader_size = '1KiB'");
    let [long, large] = [
        get("/").with("Cookie", "a".repeat(2000)),
        post("/", [7; 2000]),
    ];
    assert_eq!(
        [&long, &large].map(|it| rig.fetch(it.clone()).status()),
        [431, 413]
    );
    assert!(rig.try_reload(|text| text.replace("1KiB", "4KiB")));
    rig.forwarded(long);
    rig.forwarded(large);
}
