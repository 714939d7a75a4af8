//! `final_if`, `progress` and `reply`: vendors that call back more than once.

use serde_json::{Value, json};

use crate::rig::{Rig, assert_mentions};
use crate::stores::{REDIS, SQLITE, Store};
use crate::support::{Message, post};
use crate::tickets::{BASE, RENDER};
use crate::vendors::{by_header, hook_for};

const FINAL_IF: &str = "final_if = { place = 'json:/state', values = ['done', 'failed', 7, true] }";
const REPLY: &str = "reply = { status = 202, content_type = 'text/xml', body = ' <ok>é</ok>' }";

on_every_store! {
    only_a_final_callback_is_the_result_and_the_others_show_progress,
    the_vendor_gets_its_reply_for_each_callback_that_is_taken,
    a_reload_mends_the_settings_of_a_job_that_waits,
}

/// A route of each kind, with these callback settings.
fn both(settings: &str) -> String {
    format!(
        "{BASE}\n{}{settings}\n{RENDER}\n{settings}",
        by_header("/check")
    )
}

fn callback(seen: &Message, body: impl ToString) -> Message {
    match seen.target() {
        "/check" => hook_for(seen, &body.to_string()),
        _ => seen.callback(body.to_string()),
    }
}

#[track_caller]
fn assert_replied(response: &Message) {
    response
        .assert_status(202)
        .assert_header("Content-Type", "text/xml");
    assert_eq!(response.text(), " <ok>é</ok>");
}

fn only_a_final_callback_is_the_result_and_the_others_show_progress(store: Store) {
    let rig = store.direct(&both(&format!("{FINAL_IF}\nprogress = 'json:/percent'")));
    for path in ["/check", "/render"] {
        let (ticket, call) = rig.run(post(path, ""));
        rig.tell(callback(&call, json!({"state": "queued", "percent": 0})));
        let seen = rig.acknowledge(call);
        for (body, done) in [
            (json!({"state": "working", "percent": 40}), json!(40)),
            (json!({"state": "DONE", "percent": "62.5 %"}), json!(62.5)),
            (json!({"state": "undone", "percent": "soon"}), json!(62.5)),
            (json!({"state": null, "percent": -1}), json!(62.5)),
            (json!({"percent": "NaN"}), json!(62.5)),
        ] {
            rig.tell(callback(&seen, body));
            let status = rig.status(&ticket);
            assert_eq!(status["state"], "awaiting_callback");
            assert_eq!(
                status["progress"],
                json!({"done": done, "total": 100, "message": null})
            );
        }
        assert_mentions(&rig.tell(ticket.get("view")).text(), &["62.5 of 100"]);
        rig.fetch(callback(&seen, "{"))
            .assert_problem(400, "bad_request");

        let result = json!({"state": "failed"}).to_string();
        rig.assert_called_back(&ticket, callback(&seen, &result));
        for late in ["working", "done"] {
            rig.tell(callback(&seen, json!({"state": late})));
        }
        rig.outcome(&ticket).assert_ok(result);
        for (outcome, count) in [("interim", 6), ("final", 1), ("late", 2)] {
            rig.await_metric(
                &format!(r#"callbacks_total{{outcome="{outcome}",route="{path}"}}"#),
                count,
            );
        }
    }
    rig.wait_for_log(r#"state="undone""#);
    rig.upstream.assert_calls(2);
}

fn the_vendor_gets_its_reply_for_each_callback_that_is_taken(store: Store) {
    // The first route at the path has no `reply`, and finds an ended job of the second as well.
    let config = both(&format!("{FINAL_IF}\n{REPLY}"));
    let rig = store.direct(&config.replacen("[[route]]", &(by_header("/other") + "[[route]]"), 1));
    for path in ["/check", "/render"] {
        let (ticket, seen) = rig.awaiting(post(path, ""));
        rig.fetch(callback(&seen, "{"))
            .assert_problem(400, "bad_request");
        for state in [json!("working"), json!(7), json!(true)] {
            assert_replied(&rig.fetch(callback(&seen, json!({"state": state}))));
        }
        rig.outcome(&ticket).assert_ok(r#"{"state":7}"#);
    }
}

fn a_reload_mends_the_settings_of_a_job_that_waits(store: Store) {
    let rig = store.direct(&both(FINAL_IF));
    let jobs = ["/check", "/render"].map(|it| rig.awaiting(post(it, "")));
    for _ in &jobs {
        rig.reload("'failed', 7", "'finished'");
    }
    for (ticket, seen) in jobs {
        rig.assert_called_back(&ticket, callback(&seen, json!({"state": "finished"})));
    }
}

fn assert_settings_hold_across_crashes(store: Store) {
    let mut rig = store.direct(&both(&format!("{FINAL_IF}\n{REPLY}")));
    let jobs = ["/check", "/render"].map(|it| rig.awaiting(post(it, "")));
    for state in ["working", "done", "failed"] {
        for (_, seen) in &jobs {
            assert_replied(&rig.fetch(callback(seen, json!({"state": state}))));
        }
        rig = rig.crash();
    }
    for (ticket, seen) in &jobs {
        assert_replied(&rig.fetch(callback(seen, "again")));
        rig.outcome(ticket).assert_ok(r#"{"state":"done"}"#);
    }
    rig.upstream.assert_calls(2);
}

#[test]
fn settings_hold_across_crashes_on_sqlite() {
    assert_settings_hold_across_crashes(SQLITE);
}

#[test]
#[ignore = "needs redis-server"]
fn settings_hold_across_crashes_on_redis() {
    assert_settings_hold_across_crashes(REDIS);
}

#[test]
fn interim_callbacks_do_not_put_off_the_timeout() {
    let rig = Rig::direct(&format!("timeout = '1s'\n{}", both(FINAL_IF)));
    let (ticket, call) = rig.run(post("/check", ""));
    let working = callback(&call, json!({"state": "working"}));
    call.ok("noted");
    crate::steps::eventually("the job times out", || {
        rig.tell(working.clone());
        rig.status(&ticket)["state"] == "failed"
    });
    rig.outcome(&ticket).assert_problem(504, "upstream_timeout");
}

#[test]
fn the_total_is_a_hundred_unless_the_route_gives_another() {
    for (setting, done, total) in [
        ("", 250, Value::Null),
        ("progress_total = 1000", 250, json!(1000)),
        ("progress_total = 'json:/pages'", 3, json!(12)),
        ("progress_total = false", 3, Value::Null),
    ] {
        let rig = Rig::direct(&both(&format!(
            "{FINAL_IF}\nprogress = 'json:/page'\n{setting}"
        )));
        let (ticket, seen) = rig.awaiting(post("/check", ""));
        rig.tell(callback(&seen, json!({"page": done, "pages": 12})));
        let expected = json!({"done": done, "total": total, "message": null});
        assert_eq!(rig.status(&ticket)["progress"], expected);
    }
}
