//! Finding, reading and cancelling one job on the dashboard, in Chromium and in Firefox.

use serde_json::json;

use crate::operator::{guarded, is_in_view, log_in};
use crate::port::Port;
use crate::support::rig::{DETACHED, Rig, assert_mentions};
use crate::support::{get, post};
use crate::tab::{Tab, in_each_browser};

in_each_browser! {
    every_job_can_be_reached_and_read_in_full_on_a_phone,
    a_cancel_reaches_only_the_job_that_was_shown,
}

/// Waits until the list begins with job `first` and ends with `last`.
fn see_jobs(tab: &mut Tab, first: u32, last: u32) {
    tab.see(&format!(
        "#jobs:has(tr:first-child[data-key^='{first} ']):has(tr:last-child[data-key^='{last} '])"
    ));
}

fn every_job_can_be_reached_and_read_in_full_on_a_phone(browser: &str) {
    let name = "long".repeat(30);
    let rig = guarded(&format!(
        "[[route]]\nname = '{name}'\npath = '/slow'\nconcurrency = 1"
    ));
    let path = format!("/slow/{}end", "segment/".repeat(25));
    let (_, stuck) = rig.detach(get(&path).with("X-Request-Id", "the-stuck-one"));
    for number in 2..=30 {
        rig.promise(get(&format!("/slow/{number}")));
    }
    let mut tab = log_in(&rig, browser);
    tab.run(json!(["resize", 320, 600]));
    see_jobs(&mut tab, 30, 6);
    tab.see("#extent:has-text('Older ones may follow')");
    tab.press("#next-page");
    see_jobs(&mut tab, 5, 1);
    tab.press("#previous-page");
    see_jobs(&mut tab, 30, 6);
    tab.run(json!(["choose", "[name=order]", "oldest"]));
    tab.run(json!(["reload"]));
    see_jobs(&mut tab, 1, 25);

    // The browser's clock is a day fast from here on.
    tab.evaluate("{ const now = Date.now; Date.now = () => now() + 864e5; } 0");
    tab.press("#jobs tr:first-child a");
    assert_eq!(tab.read("#job-request"), format!("GET {path}"));
    let timeline = tab.read("#job-timeline");
    assert!(
        timeline.contains("running, ") && timeline.ends_with("s later"),
        "{timeline}"
    );
    drop(stuck);
    tab.see("#job-outcome:has-text('The upstream broke off')");
    tab.run(json!(["reload"]));
    let words = [
        "Arrived",
        "Sent",
        "Failed",
        "upstream_failed",
        "the-stuck-one",
        &name,
    ];
    assert_mentions(&tab.read("#job:has-text('broke off')"), &words);
    assert!(is_in_view(&mut tab, "#job-request"));
    tab.press("#job-close");

    assert_eq!(
        tab.evaluate("document.documentElement.scrollWidth <= innerWidth"),
        true
    );
    for cell in ["#routes .own_error", "#jobs .failed", "#jobs .cancel"] {
        tab.see(&format!("{cell} >> nth=0"));
        tab.evaluate(&format!(
            "scrollBy(0, document.querySelector('{cell}').getBoundingClientRect().top - 300)"
        ));
        assert!(is_in_view(&mut tab, cell), "{cell}");
    }
    tab.assert_no_faults();
}

fn a_cancel_reaches_only_the_job_that_was_shown(browser: &str) {
    let port = Port::reserve();
    let admin = format!("[admin]\nlisten = '{}'\ntoken = 'sesame'", port.address);
    let rig = Rig::direct(&format!("{DETACHED}\nstore = 'memory'\n{admin}"));
    let _old = rig.detach(post("/old", ""));
    let mut tab = log_in(&rig, browser);
    let button = "#jobs tr:has-text('/old') button";
    tab.run(json!(["point", button]));

    let Rig { proxy, upstream } = rig;
    let rig = Rig {
        proxy: proxy.restart(),
        upstream,
    };
    let (redirect, call) = rig.detach(post("/new", ""));
    let _second = rig.detach(post("/second", ""));
    tab.see("#extent:has-text('holds still')");
    assert_eq!(tab.run(json!(["count", "#jobs tr"])), 1);
    tab.see("#jobs tr.stale:hover:has-text('/old')");
    // As a dialog that was open during the restart would.
    tab.evaluate("document.querySelector('#jobs button').click()");
    tab.see("#notice:has-text('Job 1: That job is gone')");
    rig.complete(call, redirect);

    tab.run(json!(["point", "h1"]));
    tab.press("#jobs tr:has-text('/second') button");
    tab.see("#notice:has-text('Job 2: It was cancelled after it was sent')");
    assert!(is_in_view(&mut tab, "#notice"));
}
