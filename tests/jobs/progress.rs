//! Progress that the upstream reports.

use serde_json::{Value, json};

use crate::rig::Rig;
use crate::steps::eventually;
use crate::stores::Store;
use crate::support::{get, post, request};
use crate::tickets::{BASE, PROGRESS_URL, RENDER, Ticket};

on_every_store! {
    the_status_shows_the_latest_report,
    a_report_reaches_every_ticket_of_its_job_and_no_other,
    a_report_made_before_there_is_an_id_is_kept,
    a_job_that_awaits_its_callback_takes_reports,
    a_report_after_the_end_does_not_revive_the_job,
}

fn the_status_shows_the_latest_report(store: Store) {
    let rig = store.direct(BASE);
    let (ticket, call) = rig.run(post("/import", ""));
    assert_eq!(rig.status(&ticket)["progress"], Value::Null);
    let full = json!({"done": 40, "total": 100, "message": "uploading"});
    let bare = json!({"done": 0.5, "total": null, "message": null});
    for (report, shown) in [(full.clone(), full), (json!({"done": 0.5}), bare)] {
        rig.tell(call.report(report));
        assert_eq!(rig.status(&ticket)["progress"], shown);
    }
    rig.assert_leads_to(&ticket, call);
    rig.upstream.assert_saw(&["POST /import"]);
}

fn a_report_reaches_every_ticket_of_its_job_and_no_other(store: Store) {
    let rig = store.direct(BASE);
    let (first, call) = rig.run(get("/report"));
    let (other, _other_call) = rig.run(get("/other"));
    let joined = rig.accept(get("/report"));
    rig.tell(call.report(json!({"done": 3})));
    let done = [first, joined, other].map(|it| rig.status(&it)["progress"]["done"].take());
    assert_eq!(json!(done), json!([3, 3, null]));
}

fn a_report_made_before_there_is_an_id_is_kept(store: Store) {
    let rig = store.direct(BASE);
    let (_client, call) = rig.begin_held(get("/report"));
    rig.tell(call.report(json!({"done": 3})));
    let joined = rig.accept(get("/report"));
    assert_eq!(rig.status(&joined)["progress"]["done"], 3);
}

fn a_job_that_awaits_its_callback_takes_reports(store: Store) {
    let rig = store.direct(&format!("{BASE}\n{RENDER}"));
    let (ticket, seen) = rig.awaiting(post("/render", ""));
    rig.tell(seen.report(json!({"done": 3})));
    assert_eq!(rig.status(&ticket)["progress"]["done"], 3);
    rig.assert_called_back(&ticket, seen.callback("film"));
}

fn a_report_after_the_end_does_not_revive_the_job(store: Store) {
    let rig = store.direct(BASE);
    let (ticket, call) = rig.run(get("/report"));
    let late = call.report(json!({"done": 3}));
    rig.assert_leads_to(&ticket, call);
    let ended = rig.status(&ticket);
    assert!(matches!(rig.fetch(late).status(), 200 | 404));
    assert_eq!(rig.status(&ticket), ended);
}

#[test]
fn time_left_is_estimated_from_progress() {
    let rig = Rig::direct(BASE);
    let (ticket, call) = rig.run(post("/import", ""));
    let mut done = 0;
    // Only a tiny share of the total is done, so the estimate is long however fast the reports come.
    eventually("there is an estimate", || {
        done += 1;
        rig.tell(call.report(json!({"done": done, "total": 100_000})));
        rig.status(&ticket)["eta_seconds"].as_f64() > Some(1.0)
    });
}

#[test]
fn reports_at_the_edges_of_what_is_allowed_leave_a_sound_status() {
    let rig = Rig::direct(BASE);
    let (ticket, call) = rig.run(post("/import", ""));
    for report in [
        json!({"done": 0, "total": 0}),
        json!({"done": 7, "total": 5}),
        json!({"done": 1e-300, "total": 1e300}),
        json!({"done": 1, "total": null, "message": "x".repeat(1024)}),
    ] {
        rig.tell(call.report(&report));
        let status = rig.status(&ticket);
        assert_eq!(status["progress"]["done"], report["done"]);
        let eta = &status["eta_seconds"];
        assert!(eta.is_null() || eta.as_f64() >= Some(0.0), "{status}");
        rig.tell(ticket.get("view"));
    }
}

#[test]
fn a_malformed_report_gets_400_and_changes_nothing() {
    let rig = Rig::direct(BASE);
    let (ticket, call) = rig.run(post("/import", ""));
    rig.tell(call.report(json!({"done": 1})));
    let (open, close) = ("[".repeat(200), "]".repeat(200));
    for report in [
        "",
        "half",
        "[2]",
        "{}",
        r#"{"done": 2"#,
        r#"{"done": 2} {"done": 3}"#,
        r#"{"done": "2"}"#,
        r#"{"done": -2}"#,
        r#"{"done": 1e999}"#,
        r#"{"done": 2, "total": -1}"#,
        r#"{"done": 2, "total": "all"}"#,
        r#"{"done": 2, "message": 7}"#,
        &format!(r#"{{"done": 2, "message": "{}"}}"#, "é".repeat(513)),
        &format!(r#"{{"done": 2, "more": {open}{close}}}"#),
    ] {
        let response = rig.fetch(call.report(report));
        assert_eq!(response.status(), 400, "{report}");
        response.assert_problem(400, "bad_request");
        assert_eq!(rig.status(&ticket)["progress"]["done"], 1, "{report}");
    }
    rig.assert_leads_to(&ticket, call);
}

#[test]
fn a_report_must_be_a_post() {
    let rig = Rig::direct(BASE);
    let (ticket, call) = rig.run(post("/import", ""));
    let put = request("PUT", call.own_path(PROGRESS_URL)).with_body(r#"{"done": 1}"#);
    rig.fetch(put)
        .assert_problem(405, "bad_request")
        .assert_header("Allow", "POST");
    assert_eq!(rig.status(&ticket)["progress"], Value::Null);
}

#[test]
fn a_token_and_an_id_cannot_stand_in_for_each_other() {
    let rig = Rig::direct(BASE);
    let (ticket, call) = rig.run(post("/import", ""));
    assert!(!call.head().contains(&ticket.0), "{:?}", call.request);
    let token = Ticket(
        call.own_path(PROGRESS_URL)
            .split('/')
            .nth(2)
            .unwrap()
            .into(),
    );
    for request in [
        token.get("status"),
        token.get("result"),
        token.cancel(),
        post(&ticket.path("progress"), r#"{"done": 1}"#),
        post(&ticket.path("callback"), "forged"),
        // This route's upstream answers in the ordinary way.
        post(&token.path("callback"), "forged"),
    ] {
        rig.fetch(request).assert_problem(404, "unknown_id");
    }
    rig.assert_leads_to(&ticket, call);
    rig.upstream.assert_calls(1);
}

#[test]
fn without_callback_base_the_upstream_is_sent_no_url() {
    let rig = Rig::direct("");
    rig.run(get("/report")).1.assert_lacks(PROGRESS_URL);
}

#[test]
fn longhold_headers_from_a_client_are_dropped() {
    let rig = Rig::direct(&format!("{BASE}\n[[route]]\npath = '/raw'\nmode = 'pass'"));
    for target in ["/job", "/raw"] {
        let request = get(target)
            .with(PROGRESS_URL, "http://client.test/mine")
            .with("longhold-callback-url", "http://client.test/mine")
            .with("LONGHOLD-OTHER", "mine");
        let seen = rig.forwarded(request);
        assert!(!seen.head().contains("mine"), "{seen:?}");
    }
}
