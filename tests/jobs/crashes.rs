//! Tickets, callbacks and batches across SIGKILL, on SQLite.

use serde_json::json;

use crate::files::is_on_disk;
use crate::rig::Rig;
use crate::steps::eventually;
use crate::stores::SQLITE;
use crate::support::{Call, get, post};
use crate::tickets::{BASE, BATCH, RENDER, Ticket, batch, batch_of, text};
use crate::vendors::{by_header, hook_for};

const PARTS: [&str; 4] = ["/1", "/2", "/3", "/4"];

fn renderer(config: &str) -> Rig {
    SQLITE.direct(&format!("{BASE}\n{config}\n{RENDER}"))
}

/// A batch of [`PARTS`] that run one at a time. The first is done, and the second at the upstream.
fn half_done(method: &str, config: &str) -> (Rig, Ticket, Call) {
    let rig = SQLITE.direct(&format!("concurrency = 1\n{config}\n{BATCH}"));
    let (ticket, first) = rig.run(batch_of(method, &PARTS).with("Authorization", "alice"));
    first.answer(text("kept"));
    let second = rig.upstream.call_to("/2");
    eventually("the first part's response is stored", || {
        is_on_disk(rig.directory(), "kept")
    });
    // The store is written in order, so once this id is handed out, every earlier change is on disk.
    rig.tell(rig.accept(post("/bookmark", "")).cancel());
    (rig, ticket, second)
}

#[track_caller]
fn resume(rig: &Rig, targets: &[&str]) {
    for target in targets {
        let call = rig.upstream.call_to(target);
        call.assert_header("Authorization", "alice");
        call.echo();
    }
}

#[test]
fn a_202_is_a_promise() {
    let rig = SQLITE.direct("concurrency = 1");
    let (sent, _call) = rig.run(post("/sent", ""));
    let queued = rig.accept(post("/queued", ""));
    let created = rig.status(&queued)["created_at"].take();
    let rig = rig.crash();
    assert_eq!(rig.final_status(&sent)["error"]["code"], "interrupted");
    assert_eq!(rig.status(&queued)["created_at"], created);
    let call = rig.upstream.call();
    call.assert_lacks("Prefer");
    rig.assert_leads_to(&queued, call);
    rig.upstream.assert_saw(&["POST /sent", "POST /queued"]);
}

#[test]
fn the_status_of_an_ended_job_stays_the_same() {
    let rig = SQLITE.direct("");
    let ticket = rig.run_to_end(post("/orders", ""), text("made"));
    let before = rig.status(&ticket);
    assert_eq!(rig.crash().status(&ticket), before);
}

#[test]
fn a_cancel_survives_and_nothing_is_sent_for_it() {
    let rig = SQLITE.direct("concurrency = 1");
    let (running, _call) = rig.run(get("/running"));
    let tickets = [rig.accept(post("/queued", "")), running];
    let answers = tickets.each_ref().map(|it| rig.tell(it.cancel()).json());
    let rig = rig.crash();
    for (ticket, answer) in tickets.iter().zip(answers) {
        assert_eq!(rig.status(ticket), answer);
        rig.outcome(ticket).assert_problem(410, "cancelled");
    }
    rig.forwarded(get("/next"));
    rig.upstream.assert_saw(&["GET /running", "GET /next"]);
}

#[test]
fn the_cancel_of_one_joined_ticket_survives_beside_the_job() {
    let rig = SQLITE.direct("");
    let (cancelled, _call) = rig.run(get("/report"));
    let other = rig.accept(get("/report"));
    rig.tell(cancelled.cancel());
    let rig = rig.crash();
    rig.assert_leads_to(&other, rig.upstream.call());
    rig.outcome(&cancelled).assert_problem(410, "cancelled");
}

#[test]
fn a_job_goes_on_awaiting_its_callback_and_is_not_sent_again() {
    for request in [post("/render", "scene"), get("/render")] {
        let rig = renderer("concurrency = 1");
        let (ticket, seen) = rig.awaiting(request);
        let rig = rig.crash().crash();
        rig.assert_state(&ticket, "awaiting_callback");
        rig.forwarded(get("/next"));
        rig.tell(seen.report(json!({"done": 1})));
        rig.assert_called_back(&ticket, seen.callback("film"));
        rig.upstream.assert_calls(2);
    }
}

#[test]
fn a_callback_job_that_was_sent_and_never_acknowledged_goes_on_waiting() {
    let rig = SQLITE.direct(&by_header("/check"));
    let (ticket, call) = rig.run(post("/check", ""));
    let rig = rig.crash();
    rig.assert_state(&ticket, "awaiting_callback");
    rig.assert_called_back(&ticket, hook_for(&call, "clear"));
    rig.upstream.assert_calls(1);
}

#[test]
fn a_callback_job_is_stored_before_it_is_sent_even_without_an_id() {
    let rig = renderer("");
    let (_client, call) = rig.begin(post("/render", ""));
    let rig = rig.crash();
    rig.tell(call.callback("film"));
    rig.upstream.assert_calls(1);
}

#[test]
fn a_queued_callback_job_is_sent_once_with_its_tracking_id() {
    let rig = SQLITE.direct(&format!("concurrency = 1\n{}", by_header("/check")));
    let _busy = rig.run(post("/busy", ""));
    let ticket = rig.accept(post("/check", "ann"));
    let rig = rig.crash();
    let seen = rig.acknowledge(rig.upstream.call_to("/check"));
    assert_eq!(seen.text(), "ann");
    rig.assert_called_back(&ticket, hook_for(&seen, "clear"));
    rig.upstream.assert_calls(2);
}

#[test]
fn a_callback_that_got_200_is_kept_and_its_repeat_is_known() {
    let rig = renderer("");
    let (ticket, seen) = rig.awaiting(post("/render", ""));
    rig.tell(seen.callback("film").typed("video/mp4"));
    let rig = rig.crash();
    rig.tell(seen.callback("another"));
    rig.outcome(&ticket)
        .assert_ok("film")
        .assert_header("Content-Type", "video/mp4");
    rig.upstream.assert_calls(1);
}

#[test]
fn the_wait_for_a_callback_still_times_out() {
    let rig = renderer("timeout = '2s'");
    let (ticket, _) = rig.awaiting(post("/render", ""));
    let rig = rig.crash();
    rig.outcome(&ticket).assert_problem(504, "upstream_timeout");
    rig.upstream.assert_calls(1);
}

#[test]
fn a_job_that_awaits_its_callback_does_not_hold_up_a_shutdown() {
    let rig = renderer("");
    let (ticket, seen) = rig.awaiting(post("/render", ""));
    let _watcher = rig.watch(&ticket);
    rig.drain();
    let rig = rig.restart_after_exit();
    rig.assert_called_back(&ticket, seen.callback("film"));
    rig.upstream.assert_calls(1);
}

#[test]
fn a_half_done_batch_of_writes_resumes_with_nothing_sent_twice() {
    let (rig, ticket, _second) = half_done("POST", "");
    let rig = rig.crash();
    rig.watch(&ticket).until_done(2);
    resume(&rig, &["/3", "/4"]);
    let result = rig.outcome(&ticket);
    assert_eq!(result.column("status"), [200, 502, 200, 200]);
    let bodies = result.column("body");
    assert_eq!([&bodies[0], &bodies[1]["code"]], ["kept", "interrupted"]);
    rig.upstream
        .assert_saw(&["POST /1", "POST /2", "POST /3", "POST /4"]);
    assert_eq!(rig.crash().outcome(&ticket).body, result.body);
}

#[test]
fn the_running_part_of_a_batch_runs_again_where_that_is_allowed() {
    for (method, config) in [("GET", ""), ("POST", "rerun_interrupted = true")] {
        let (rig, ticket, _second) = half_done(method, config);
        let rig = rig.crash();
        resume(&rig, &PARTS[1..]);
        let bodies = rig.outcome(&ticket).column("body");
        assert_eq!(bodies, ["kept", "/2", "/3", "/4"]);
        rig.upstream.assert_calls(5);
    }
}

#[test]
fn a_batch_that_began_before_it_had_an_id_sends_nothing_twice() {
    let rig = SQLITE.direct(&format!("concurrency = 1\nfirst_hold = '1s'\n{BATCH}"));
    let (mut client, first) = rig.begin(batch_of("POST", &PARTS).with("Authorization", "alice"));
    first.echo();
    let _second = rig.upstream.call_to("/2");
    let ticket = Ticket::of(&client.response());
    let rig = rig.crash();
    resume(&rig, &["/3", "/4"]);
    assert_eq!(rig.outcome(&ticket).column("status"), [200, 502, 200, 200]);
    rig.upstream.assert_calls(4);
}

#[test]
fn a_shutdown_lets_a_batchs_running_write_end_and_leaves_the_rest_to_the_next_process() {
    let (rig, ticket, second) = half_done("POST", "");
    rig.drain();
    second.echo();
    let rig = rig.restart_after_exit();
    resume(&rig, &["/3", "/4"]);
    assert_eq!(rig.outcome(&ticket).column("status"), [200; 4]);
    rig.upstream.assert_calls(4);
}

#[test]
fn a_cancelled_batch_does_not_resume() {
    let (rig, ticket, _second) = half_done("GET", "");
    rig.tell(ticket.cancel());
    let rig = rig.crash();
    rig.outcome(&ticket).assert_problem(410, "cancelled");
    rig.forwarded(get("/next"));
    rig.upstream.assert_saw(&["GET /1", "GET /2", "GET /next"]);
}

#[test]
fn one_part_on_a_route_that_does_not_persist_keeps_the_whole_batch_off_the_disk() {
    let rig = SQLITE.direct(&format!("{BATCH}\n[[route]]\npath = '/b'\npersist = false"));
    let part = |url| json!({"method": "POST", "url": url, "body": "private question"});
    let ticket = rig.accept(batch(json!([part("/a"), part("/b")])));
    for call in rig.calls::<2>() {
        call.answer(text("private answer"));
    }
    assert_eq!(rig.outcome(&ticket).column("status"), [200; 2]);
    rig.run_to_end(post("/a", ""), text("stored answer"));
    assert!(is_on_disk(rig.directory(), "stored answer"));
    assert!(!is_on_disk(rig.directory(), "private"));
}
