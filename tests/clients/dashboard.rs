//! The dashboard, as an operator meets it in Chromium.

use serde_json::json;

use crate::support::admin::{ADMIN, holds_id};
use crate::support::rig::{Rig, assert_mentions};
use crate::support::{Upstream, get, post};
use crate::tab::Tab;
use crate::visit::page;

const MARKUP: &str = "<img src=x onerror=document.body.remove()>";

fn guarded(rest: &str) -> Rig {
    Rig::detached(&format!("{ADMIN}\ntoken = 'sesame'\n{rest}"))
}

/// The login in the URL is what a person would type into the browser's prompt.
fn log_in(rig: &Rig) -> Tab {
    let mut tab = Tab::open();
    let shown = tab.run(json!([
        "open",
        format!("http://me:sesame@{}/", rig.admin_address())
    ]));
    assert_eq!(shown["status"], 200);
    tab
}

#[test]
#[ignore = "needs Chromium: run scripts/install-test-tools"]
fn it_follows_the_queue_and_cancels_a_job() {
    let rig = guarded(&format!(
        "[[route]]\nname = '{MARKUP}'\npath = '/slow'\nconcurrency = 1"
    ));
    let mut tab = log_in(&rig);
    tab.see("#health:text-is('Serving')");
    let (first, call) = rig.detach(get("/slow/1"));
    let [joined, queued] = ["/slow/1", "/slow/2"].map(|path| rig.promise(get(path)));
    tab.see("#queued:text-is('1')");
    let route = tab.see("#routes tr:has(.queued)");
    assert!(
        route["text"]
            .as_str()
            .unwrap()
            .starts_with(&format!("{MARKUP}\t1\t1")),
        "{route}"
    );

    tab.run(json!(["press", "#jobs tr[data-key='2'] button"]));
    tab.see("#jobs tr[data-key='2'] .cancelled");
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
    tab.see("#health:text-is('No answer from longhold')");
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
    let mut tab = log_in(&rig);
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
