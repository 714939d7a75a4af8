//! The dashboard, as an operator meets it in Chromium.

use std::sync::Arc;
use std::sync::atomic::{AtomicU16, Ordering};

use serde_json::json;

use crate::operator::{guarded, log_in};
use crate::port::Port;
use crate::support::admin::{ADMIN, holds_id};
use crate::support::rig::{Rig, assert_mentions};
use crate::support::{Upstream, get, post, reply};
use crate::tab::{CHROMIUM, Tab};
use crate::visit::page;

const MARKUP: &str = "<img src=x onerror=document.body.remove()>";

#[test]
#[ignore = "needs Chromium: run scripts/install-test-tools"]
fn it_follows_the_queue_and_cancels_a_job() {
    let rig = guarded(&format!(
        "[[route]]\nname = '{MARKUP}'\npath = '/slow'\nconcurrency = 1"
    ));
    let mut tab = log_in(&rig, CHROMIUM);
    tab.see("#health:text-is('Serving')");
    let (first, call) = rig.detach(get("/slow/1"));
    let [joined, queued] = ["/slow/1", "/slow/2"].map(|path| rig.promise(get(path)));
    tab.see("#queued:text-is('1')");
    let route = tab.see("#routes tr:has(.queued):has(.concurrency)");
    assert!(
        route["text"]
            .as_str()
            .unwrap()
            .starts_with(&format!("{MARKUP}\tPause\tevery slot is taken\t1\t1")),
        "{route}"
    );

    tab.run(json!(["press", "#jobs tr[data-key^='2 '] button"]));
    tab.see("#jobs tr[data-key^='2 '] .cancelled");
    tab.see("#notice:has-text('before it was sent')");
    rig.result(&queued).assert_problem(410, "cancelled");

    rig.complete(call, first);
    rig.result(&joined).assert_ok("the result");
    let (_never_followed, call) = rig.detach(get("/lost").with("User-Agent", "python-httpx/0.29"));
    call.ok("done");
    tab.see("#saved:text-is('1')");
    assert_eq!(
        tab.see("#clients tr:has-text('httpx')")["text"],
        "httpx\t1\t0"
    );
    tab.see("#duration .mean circle >> nth=0");
    tab.see("#throughput rect.answered >> nth=0");
    tab.run(json!(["choose", "#route", "default"]));
    assert_mentions(
        tab.see("#jobs tr:only-child")["text"].as_str().unwrap(),
        &["GET /lost", "completed"],
    );

    assert!(!holds_id(tab.see("body")["text"].as_str().unwrap()));
    let record = tab.run(json!(["record"]));
    assert_eq!(record["faults"], json!([]));
    let own = format!("{}/", rig.admin_address());
    for request in record["requests"].as_array().unwrap() {
        assert!(request["url"].as_str().unwrap().contains(&own), "{request}");
    }
    drop(rig);
    tab.see("#health:has-text('No answer from longhold')");
}

#[test]
#[ignore = "needs Chromium: run scripts/install-test-tools"]
fn its_buttons_pause_and_resume_a_route_whose_name_has_a_slash() {
    let rig = guarded(
        "[[route]]\nname = 'v1/orders 100%?'\npath = '/orders'\n\
         [[route]]\nname = 'files'\npath = '/files'\nmode = 'pass'",
    );
    let row = "#routes tr[data-key='v1/orders 100%?']";
    let mut tab = log_in(&rig, CHROMIUM);
    assert_eq!(
        tab.see("#routes tr[data-key=files] td >> nth=1")["children"],
        0
    );

    tab.run(json!(["press", format!("{row} button:text-is('Pause')")]));
    tab.see("#health:text-is('1 route is paused')");
    tab.see("#notice:has-text('Route v1/orders 100%?: Its requests are queued')");
    let waiting = rig.promise(post("/orders", "10 EUR"));
    tab.see(&format!("{row} .queued:text-is('1')"));
    tab.see(&format!("{row} .paused:text-is('the route is paused')"));
    rig.forwarded(get("/elsewhere"));
    rig.upstream.assert_saw(&["GET /elsewhere"]);

    tab.run(json!(["press", format!("{row} button:text-is('Resume')")]));
    rig.assert_runs("/orders", &waiting);
    tab.see("#health:text-is('Serving')");
    tab.see(&format!("{row}:not(:has(.paused)) button:text-is('Pause')"));
    tab.assert_no_faults();
}

#[test]
#[ignore = "needs Chromium: run scripts/install-test-tools"]
fn it_shows_each_servers_health_and_why_a_queue_waits() {
    let (dead, status) = (Port::reserve(), Arc::new(AtomicU16::new(503)));
    let ailing = Upstream::answering({
        let status = status.clone();
        move |call| call.answer(reply(status.load(Ordering::Relaxed), "an answer"))
    });
    let servers = [dead.url(), ailing.url()];
    let rig = guarded(&format!(
        "[upstreams.api]\nservers = {servers:?}\nhealth_path = '/healthz'\nrate = '1/h'\n\
         [[route]]\nname = 'orders'\npath = '/orders'\nupstream = 'api'"
    ));
    let [dead_row, ailing_row] = servers.map(|it| format!("#servers tr[data-key='api {it}']"));
    let why = |words| format!("#routes tr[data-key=orders] .words:text-is(\"{words}\")");
    let mut tab = log_in(&rig, CHROMIUM);
    tab.see("#health:text-is('2 servers are down')");
    tab.see(&format!("{dead_row}:has(.down):has-text('refused')"));
    tab.see(&format!(
        "{ailing_row}:has(.down):has-text('/healthz answered 503')"
    ));
    let first = rig.promise(post("/orders/1", ""));
    tab.see(&why("no server of its upstream is up"));

    status.store(200, Ordering::Relaxed);
    rig.result(&first).assert_ok("an answer");
    tab.see("#health:text-is('1 server is down')");
    tab.see(&format!("{ailing_row}:has(.up):not(:has-text('answered'))"));
    rig.promise(post("/orders/2", ""));
    tab.see(&why("its upstream's rate holds it back"));
    tab.assert_no_faults();
}

#[test]
#[ignore = "needs Chromium: run scripts/install-test-tools"]
fn another_sites_page_in_a_browser_that_is_logged_in_can_do_nothing() {
    let rig = guarded("");
    let (redirect, call) = rig.detach(post("/pay", "10 EUR"));
    let admin = format!("http://{}", rig.admin_address());
    let form =
        format!("<form method='post' action='{admin}/jobs/1/cancel'><button>Win</button></form>");
    let site = Upstream::answering(move |call| call.answer(page(&form)));
    let mut tab = log_in(&rig, CHROMIUM);
    tab.run(json!(["open", site.url()]));
    for (path, method) in [("/jobs", "GET"), ("/jobs/1/cancel", "POST")] {
        let fetched = tab.run(
            json!(["fetch", admin.clone() + path, {"method": method, "credentials": "include"}]),
        );
        assert!(fetched["error"].is_string(), "{fetched}");
    }
    assert_eq!(tab.run(json!(["click", "button"]))["status"], 403);
    rig.complete(call, redirect);
}

#[test]
#[ignore = "needs Chromium: run scripts/install-test-tools"]
fn a_name_that_was_rebound_to_loopback_can_do_nothing() {
    let rig = Rig::detached(ADMIN);
    let (redirect, call) = rig.detach(post("/pay", "10 EUR"));
    let mut tab = Tab::open();
    // Any page of that origin will do, and this one has no policy of its own.
    tab.run(json!([
        "open",
        format!("http://rebound.test:{}/healthz", rig.admin_address().port())
    ]));
    for (path, method) in [("/jobs", "GET"), ("/jobs/1/cancel", "POST")] {
        assert_eq!(
            tab.run(json!(["fetch", path, {"method": method}]))["status"],
            403
        );
    }
    rig.complete(call, redirect);
}

#[test]
#[ignore = "needs Chromium: run scripts/install-test-tools"]
fn it_shows_a_webhook_that_failed() {
    let receiver = Upstream::answering(|call| call.answer(reply(500, "")));
    let rig = guarded(&receiver.allowed(&["10ms"]));
    let mut tab = log_in(&rig, CHROMIUM);
    rig.finished(
        post("/orders", "7").reporting_to(&receiver, "a"),
        reply(200, "paid"),
    );
    tab.see("#jobs .webhooks.failed:text-is('failed: the receiver answered 500')");
    tab.see("#webhook_failures:text-is('2')");
    tab.see("#webhooks_given_up:text-is('1')");
}

#[test]
#[ignore = "needs Chromium: run scripts/install-test-tools"]
fn it_shows_the_dry_run_and_finds_a_job_by_each_filter() {
    let rig = guarded("[[route]]\npath = '/users'\nmode = 'observe'");
    rig.forwarded(get("/users/7/export").with("User-Agent", "python-httpx/0.29"));
    let id = "<b>complaint</b>";
    let lost = post("/pay/7", "")
        .with("User-Agent", "curl/8")
        .with("X-Request-Id", id);
    rig.detach(lost).1.answer(reply(500, ""));
    rig.finished(get("/report"), reply(200, ""));

    let mut tab = log_in(&rig, CHROMIUM);
    let endpoint = tab.see("#endpoints tr:only-child");
    let expected =
        ["GET /users/*/export (route /users)\thttpx\tfollows redirects only if told to\t1\t"];
    assert_mentions(endpoint["text"].as_str().unwrap(), &expected);
    tab.run(json!(["press", "#suggestion summary"]));
    tab.see("#suggested-config:has-text('path = \"/users/*/export\"')");

    let only_the_lost = format!("#jobs tr:only-child:has-text('{id}'):has(.failed:text-is('no'))");
    for (name, text) in [
        ("request_id", id),
        ("path", "/*/7"),
        ("status", "5xx"),
        ("client_name", "curl"),
    ] {
        tab.see("#jobs tr:nth-child(2)");
        let field = format!("[name={name}]");
        tab.run(json!(["enter", field, text]));
        tab.see(&only_the_lost);
        tab.run(json!(["enter", field, ""]));
    }
    tab.see("#jobs tr:nth-child(2)");
    tab.run(json!(["choose", "[name=delivered]", "false"]));
    tab.see(&only_the_lost);
    tab.run(json!(["enter", "[name=until]", "1h"]));
    tab.see("#jobs:empty[data-empty^='No jobs match']");
    tab.run(json!(["enter", "[name=until]", ""]));
    tab.run(json!(["enter", "[name=since]", "1h"]));
    let address = tab.see(&only_the_lost)["url"].to_string();
    assert_mentions(&address, &["?delivered=false&since=1h"]);
    tab.assert_no_faults();
    tab.run(json!(["enter", "[name=status]", "bad"]));
    tab.see("#filter-fault:has-text('expected a status')");
    tab.run(json!([
        "go",
        format!("http://{}/?route=typo", rig.admin_address())
    ]));
    tab.see("#no-such-route");
}
