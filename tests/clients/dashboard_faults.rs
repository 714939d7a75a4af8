//! The dashboard while the upstream, the store, the proxy or the token is at fault.

use serde_json::json;

use crate::operator::{guarded, is_in_view, log_in};
use crate::support::admin::ADMIN;
use crate::support::rig::assert_mentions;
use crate::support::stores::REDIS;
use crate::support::{get, reply};
use crate::tab::{CHROMIUM, Tab, in_each_browser};

in_each_browser! {
    a_wrong_token_and_a_changed_one_are_called_that,
    each_kind_of_failure_shows_and_a_dead_proxy_leaves_nothing_that_looks_live,
}

fn a_wrong_token_and_a_changed_one_are_called_that(browser: &str) {
    let (rig, mut tab) = (guarded(""), Tab::open_in(browser));
    tab.run(json!([
        "go",
        format!("http://me:wrong@{}/", rig.admin_address())
    ]));
    tab.see("#login-cause:text-is('The admin token is wrong.')");
    tab.run(json!(["enter", "#token", "sesame"]));
    tab.see("#health:text-is('Serving')");

    rig.logged_reload(|text| text.replace("sesame", "barley"));
    tab.see("#health:has-text('token has changed')");
    tab.run(json!(["enter", "#token", "sesame"]));
    tab.see("#login-cause:text-is('The admin token is wrong.')");
    tab.run(json!(["enter", "#token", "barley"]));
    tab.see("#health:text-is('Serving')");
}

fn each_kind_of_failure_shows_and_a_dead_proxy_leaves_nothing_that_looks_live(browser: &str) {
    let rig = guarded(
        "[[route]]\npath = '/full'\nconcurrency = 1\nmax_queue = 0\n[[route]]\npath = '/passed'\nmode = 'pass'",
    );
    let _busy = rig.detach(get("/full"));
    for number in 0..12 {
        rig.fetch(get(&format!("/full/{number}")))
            .assert_problem(503, "queue_full");
    }
    let (mut client, call) = rig.begin(get("/passed"));
    drop(call);
    client.response().assert_problem(502, "upstream_failed");
    for target in ["/passed", "/job"] {
        rig.exchange(get(target), reply(500, ""));
    }
    let mut tab = log_in(&rig, browser);
    tab.see("#health:has-text('12 refusals, 1 own error, 2 upstream 5xx in the last minute')");
    for (kind, count) in [("refused", 12), ("own_error", 1), ("upstream_5xx", 2)] {
        tab.see(&format!("#{kind}:text-is('{count}')"));
        tab.see(&format!("#throughput rect.{kind} >> nth=0"));
    }
    assert_eq!(tab.run(json!(["count", "#throughput rect.answered"])), 0);

    tab.run(json!(["point", "#jobs tr:last-child"]));
    drop(rig);
    tab.see("#health:has-text('No answer from longhold. What is below is from')");
    assert!(is_in_view(&mut tab, "#health"));
    assert_eq!(tab.read(".stale #running"), "unknown");
    tab.assert_no_faults();
}

#[test]
#[ignore = "needs Chromium and Redis: run scripts/install-test-tools"]
fn what_redis_holds_is_unknown_while_it_is_down() {
    let rig = REDIS.detached(ADMIN);
    let _running = rig.detach(get("/report"));
    let mut tab = log_in(&rig, CHROMIUM);
    tab.see("#running:text-is('1')");
    tab.see("#jobs .running");

    rig.redis().unwrap().kill();
    tab.see("#health:has-text('The store is down')");
    for tile in ["#queued", "#running", "#expired"] {
        assert_eq!(tab.read(tile), "unknown");
    }
    assert_mentions(&tab.read("#routes"), &["unknown\tunknown"]);
    tab.see("#clients[data-empty^=Unknown]");
    tab.see("#jobs:empty[data-empty$='is unknown.']");
    let gauges = rig.admin(get("/metrics")).text();
    assert!(!gauges.contains("longhold_running_calls"), "{gauges}");
    assert!(rig.admin(get("/routes")).json()["routes"][0]["running"].is_null());
}
