//! Chromium's navigations and scripts work through a chain as they would without one.

use serde_json::{Value, json};

use crate::support::{Message, Upstream, reply};
use crate::visit::{REPORT, Visit, assert_shows, page};

/// What a script on another origin gets from a slow call with a token. The upstream always passes
/// the preflight, so that the chain runs, and lets the origin that `allow` returns read the result.
fn fetch_across_origins(credentials: &str, allow: fn(&str) -> Option<&str>) -> Value {
    let site = Upstream::answering(|call| call.answer(page("site")));
    let origin = site.url();
    let mut visit = Visit::start();
    visit.tab.begin(json!(["open", origin]));
    assert_shows(&visit.tab.outcome(), "site");

    let allowing = |response: Message, origin: &str| {
        response
            .with("Access-Control-Allow-Origin", origin)
            .with("Access-Control-Allow-Credentials", "true")
    };
    let options = json!({"headers": {"Authorization": "Bearer t0ken"}, "credentials": credentials});
    visit
        .tab
        .begin(json!(["fetch", visit.url("/data"), options]));
    let permit = reply(200, "").with("Access-Control-Allow-Headers", "Authorization");
    visit.upstream.call().answer(allowing(permit, &origin));

    let result = match allow(&origin) {
        Some(allowed) => allowing(reply(200, "secret"), allowed),
        None => reply(200, "secret"),
    };
    let (request, outcome) = visit.answer_slowly("/data", result);
    request.assert_header("Authorization", "Bearer t0ken");
    visit.upstream.assert_saw(&["OPTIONS /data", "GET /data"]);
    outcome
}

#[test]
#[ignore = "needs Chromium: run scripts/install-test-tools"]
fn a_script_reads_a_result_that_the_upstream_allows_its_origin() {
    for credentials in ["same-origin", "include"] {
        let outcome = fetch_across_origins(credentials, |origin| Some(origin));
        assert_shows(&outcome, "secret");
    }
}

#[test]
#[ignore = "needs Chromium: run scripts/install-test-tools"]
fn a_script_learns_nothing_of_a_result_that_the_upstream_does_not_allow_its_origin() {
    let nothing = json!({"error": "TypeError: Failed to fetch"});
    assert_eq!(fetch_across_origins("include", |_| None), nothing);
    let other = fetch_across_origins("include", |_| Some("http://other.test"));
    assert_eq!(other, nothing);
}

#[test]
#[ignore = "needs Chromium: run scripts/install-test-tools"]
fn a_slow_pages_relative_link_leads_beside_it() {
    let mut visit = Visit::at_report();

    let request = visit.navigate(json!(["click", "a"]), "/reports/details");
    request.assert_header("Referer", &visit.url(REPORT));
    visit.upstream.assert_calls(2);
}

#[test]
#[ignore = "needs Chromium: run scripts/install-test-tools"]
fn a_slow_pages_forms_are_posted_once_to_where_they_point() {
    // A form with no action posts to the address bar's URL, which still holds the id.
    for (button, target) in [("#save", "/reports/save"), ("#here", REPORT)] {
        let mut visit = Visit::at_report();

        let request = visit.navigate(json!(["click", button]), target);
        assert_eq!((request.method(), &*request.text()), ("POST", "note=a+b"));
        visit.upstream.assert_calls(2);
    }
}

#[test]
#[ignore = "needs Chromium: run scripts/install-test-tools"]
fn reloading_a_slow_page_makes_a_new_call() {
    let mut visit = Visit::at_report();

    let request = visit.navigate(json!(["reload"]), REPORT);
    assert_eq!(request.method(), "GET");
    visit.upstream.assert_calls(2);
}

#[test]
#[ignore = "needs Chromium: run scripts/install-test-tools"]
fn a_navigation_outlasts_the_nineteen_redirects_that_chromium_follows() {
    let mut visit = Visit::start();
    visit.tab.begin(json!(["open", visit.url(REPORT)]));

    // One redirect is kept in reserve, as a reload needs it.
    finish_on_the_progress_page(&mut visit, 18);
    visit.upstream.assert_calls(1);
}

/// The redirect to the clean URL uses up one of the nineteen.
#[test]
#[ignore = "needs Chromium: run scripts/install-test-tools"]
fn a_reload_outlasts_the_redirects_that_chromium_follows() {
    let mut visit = Visit::at_report();
    visit.tab.begin(json!(["reload"]));

    finish_on_the_progress_page(&mut visit, 19);
    visit.upstream.assert_calls(2);
}

#[track_caller]
fn finish_on_the_progress_page(visit: &mut Visit, redirects: usize) {
    let call = visit.upstream.call_to(REPORT);
    visit.tab.follow(redirects);
    assert_eq!(visit.tab.outcome()["status"], 202);
    visit.see_state("running");
    visit.land_on_result(call);
}
