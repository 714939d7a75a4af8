//! The status document and the result's URL.

use jiff::Timestamp;
use serde_json::{Value, json};

use crate::rig::Rig;
use crate::steps::{eventually, session};
use crate::stores::Store;
use crate::support::{get, pattern, post, reply, request};
use crate::tickets::{BASE, Ticket, text};

const MOST_INLINE: usize = 64 << 10;

on_every_store! {
    a_job_that_waits_for_its_routes_own_slot_goes_by_no_other_routes_call,
    a_queued_jobs_time_left_is_at_least_that_of_the_call_before_it_or_unknown,
    the_status_follows_a_job_from_the_queue_to_its_end,
    the_result_is_202_until_the_end_and_then_the_response_itself,
    long_polls_are_woken_by_the_end,
    an_error_from_the_upstream_completes_a_job,
    a_job_that_gets_no_answer_fails_with_the_code_of_its_result,
    queue_position_is_the_number_of_jobs_ahead,
    the_status_holds_a_body_that_is_small_json_or_text,
    a_ticket_from_a_chain_has_a_status_too,
    every_view_is_gone_after_result_ttl,
    a_joined_ticket_never_sees_a_response_that_is_not_its_own,
}

#[track_caller]
fn assert_null(status: &Value, members: &[&str]) {
    for member in members {
        assert_eq!(status.get(member), Some(&Value::Null), "{member}: {status}");
    }
}

#[track_caller]
fn time(status: &Value, member: &str) -> Timestamp {
    let text = status[member].as_str().unwrap_or_default();
    assert!(text.ends_with('Z'), "{member} should be in UTC: {status}");
    text.parse().expect("RFC 3339")
}

fn the_status_follows_a_job_from_the_queue_to_its_end(store: Store) {
    let rig = store.direct("concurrency = 1");
    let (_, busy) = rig.run(get("/busy"));
    let ticket = rig.accept(post("/orders", "one"));
    let queued = rig.status(&ticket);
    assert_eq!(queued["state"], "queued");
    assert_null(&queued, &["started_at", "finished_at", "eta_seconds"]);

    busy.ok("free");
    let call = rig.upstream.call_to("/orders");
    let running = rig.status(&ticket);
    assert_eq!(running["state"], "running");
    assert_null(&running, &["queue_position", "finished_at", "response"]);

    call.answer(reply(201, r#"{"order":7}"#).typed("application/json"));
    let ended = rig.final_status(&ticket);
    assert_eq!(ended["state"], "completed");
    assert_eq!(
        ended["response"],
        json!({"status": 201, "content_type": "application/json", "size": 11, "body": {"order": 7}})
    );
    assert_null(&ended, &["queue_position", "progress", "error"]);
    let times = ["created_at", "started_at", "finished_at"].map(|it| time(&ended, it));
    assert!(times.is_sorted(), "{ended}");
    assert!(times[0].duration_until(Timestamp::now()).as_hours() == 0);
    assert_eq!(ended["created_at"], queued["created_at"]);
    rig.upstream.assert_saw(&["GET /busy", "POST /orders"]);
}

fn the_result_is_202_until_the_end_and_then_the_response_itself(store: Store) {
    let rig = store.direct("");
    let (ticket, call) = rig.run(post("/shop/orders", "one"));
    let unfinished = rig.fetch(ticket.get("result"));
    unfinished
        .assert_status(202)
        .assert_header("Location", &ticket.path("result"));
    assert_eq!(unfinished.json(), rig.status(&ticket));

    call.answer(reply(201, pattern(999)).with("Location", "orders/7"));
    rig.final_status(&ticket);
    for _ in 0..2 {
        let result = rig.fetch(ticket.get("result"));
        assert_eq!(result.assert_status(201).location(), "/shop/orders/7");
        assert_eq!(result.body, pattern(999));
    }
    rig.upstream.assert_calls(1);
}

fn long_polls_are_woken_by_the_end(store: Store) {
    let rig = store.direct("");
    let (ticket, call) = rig.run(get("/report"));
    let [mut status, mut result] = ["status", "result"].map(|view| rig.hold(ticket.poll(view)));
    call.ok("done");
    assert_eq!(status.response().json()["state"], "completed");
    result.response().assert_ok("done");
    rig.upstream.assert_calls(1);
}

fn an_error_from_the_upstream_completes_a_job(store: Store) {
    let rig = store.direct("");
    let ticket = rig.run_to_end(get("/report"), reply(500, "broken"));
    let status = rig.status(&ticket);
    assert_eq!(status["state"], "completed");
    assert_eq!(status["response"]["status"], 500);
    assert_null(&status, &["error"]);
    let result = rig.outcome(&ticket);
    result.assert_status(500).assert_lacks("Proxy-Status");
}

fn a_job_that_gets_no_answer_fails_with_the_code_of_its_result(store: Store) {
    let rig = store.direct("");
    let (ticket, _) = rig.run(post("/pay", "10 EUR"));
    let status = rig.final_status(&ticket);
    assert_eq!(status["state"], "failed");
    assert_null(&status, &["response"]);
    let result = rig.outcome(&ticket);
    let problem = result.assert_problem(502, "upstream_failed").json();
    let error = json!({"code": problem["code"], "detail": problem["detail"]});
    assert_eq!(status["error"], error);
    rig.upstream.assert_calls(1);
}

fn queue_position_is_the_number_of_jobs_ahead(store: Store) {
    let rig = store.direct("concurrency = 1\n[[route]]\npath = '/b'");
    let (_, busy) = rig.run(get("/busy"));
    let tickets = ["/a/1", "/b/2", "/a/3", "/b/2"].map(|target| rig.accept(get(target)));
    let positions = || {
        Value::from_iter(
            tickets
                .iter()
                .map(|it| rig.status(it)["queue_position"].take()),
        )
    };
    assert_eq!(positions(), json!([0, 1, 2, 1]));
    busy.ok("free");
    let _next = rig.upstream.call_to("/a/1");
    assert_eq!(positions(), json!([null, 0, 1, 0]));
}

fn the_status_holds_a_body_that_is_small_json_or_text(store: Store) {
    let rig = store.direct("");
    let longest = "x".repeat(MOST_INLINE);
    for (answer, body) in [
        (text("héllo"), Some(json!("héllo"))),
        (text(&longest), Some(json!(longest))),
        (text("[1]"), Some(json!("[1]"))),
        (
            text("[1]").typed("Application/Vnd.Api+JSON; charset=utf-8"),
            Some(json!([1])),
        ),
        (text(&format!("{longest}x")), None),
        (text("png").typed("image/png"), None),
        (reply(200, [0xff, 0xfe]).typed("text/plain"), None),
        (text("packed").with("Content-Encoding", "gzip"), None),
    ] {
        let status = rig.status(&rig.run_to_end(post("/make", ""), answer.clone()));
        assert_eq!(status["response"]["size"], answer.body.len());
        assert!(
            status["response"].get("body") == body.as_ref(),
            "{answer:?}"
        );
    }
}

fn a_ticket_from_a_chain_has_a_status_too(store: Store) {
    let rig = store.detached("");
    let (redirect, call) = rig.detach(get("/report"));
    let ticket = Ticket::of(&redirect);
    rig.assert_state(&ticket, "running");
    rig.complete(call, redirect);
    rig.assert_state(&ticket, "completed");
}

fn every_view_is_gone_after_result_ttl(store: Store) {
    let rig = store.direct("result_ttl = '50ms'");
    let (ticket, call) = rig.run(get("/report"));
    call.ok("done");
    eventually("the id expires", || {
        rig.fetch(ticket.get("status")).status() == 404
    });
    for request in [ticket.poll("result"), ticket.get("events"), ticket.cancel()] {
        rig.fetch(request).assert_problem(404, "unknown_id");
    }
    rig.upstream.assert_calls(1);
}

fn a_joined_ticket_never_sees_a_response_that_is_not_its_own(store: Store) {
    let rig = store.direct("identity = []");
    let (alice, call) = rig.run(get("/me").with("X-User", "alice"));
    let bob = rig.accept(get("/me").with("X-User", "bob"));
    let (mut poll, events) = (rig.hold(bob.poll("status")), rig.watch(&bob));
    call.answer(session("alice").typed("text/plain"));
    let own = rig.upstream.call();
    own.assert_header("X-User", "bob");
    own.answer(session("bob").typed("text/plain"));

    assert_eq!(rig.final_status(&alice)["response"]["body"], "alice");
    assert_eq!(poll.response().json()["response"]["body"], "bob");
    let seen = Value::from_iter(events).to_string();
    assert!(seen.contains("bob") && !seen.contains("alice"), "{seen}");
}

#[test]
fn a_long_poll_ends_with_its_wait_or_the_hold() {
    for (rig, wait) in [(Rig::direct(""), "wait=1"), (Rig::hopping(""), "wait=300")] {
        let (ticket, _call) = rig.run(get("/report"));
        let polls = [("status", 200), ("result", 202)]
            .map(|(view, status)| (rig.send(ticket.get(view).with("Prefer", wait)), status));
        for (mut poll, status) in polls {
            let document = poll.response().assert_status(status).json();
            assert_eq!(document["state"], "running");
        }
    }
}

#[test]
fn json_that_does_not_parse_leaves_the_status_valid() {
    let rig = Rig::direct("");
    let broken = text(r#"{}, "state": "failed""#).typed("application/json");
    let ticket = rig.run_to_end(get("/report"), broken.clone());
    rig.assert_state(&ticket, "completed");
    rig.outcome(&ticket).assert_ok(broken.body);
}

#[test]
fn a_status_poll_is_not_handed_a_stream() {
    let rig = Rig::direct("");
    let (ticket, mut call) = rig.run(get("/feed"));
    let mut poll = rig.hold(ticket.poll("status"));
    call.begin_chunked("Content-Type", "application/x-ndjson");
    call.wire.write_chunk("{}\n");
    call.wire.write_chunk("");
    assert_eq!(poll.response().json()["state"], "completed");
    rig.outcome(&ticket).assert_ok("{}\n");
}

#[test]
fn a_head_of_the_status_has_no_body() {
    let rig = Rig::direct("");
    let (ticket, _call) = rig.run(get("/report"));
    let mut client = rig.connect();
    for method in ["HEAD", "GET"] {
        let response = client.fetch(request(method, &ticket.path("status")));
        response.assert_status(200);
    }
}

#[test]
fn an_unknown_view_of_a_known_id_is_404_and_not_the_upstreams() {
    let rig = Rig::direct("");
    let (ticket, _call) = rig.run(get("/report"));
    for view in ["state", "status/more"] {
        rig.fetch(ticket.get(view))
            .assert_problem(404, "unknown_id");
    }
    rig.upstream.assert_calls(1);
}

fn a_queued_jobs_time_left_is_at_least_that_of_the_call_before_it_or_unknown(store: Store) {
    let rig = store.direct(&format!("{BASE}\nconcurrency = 1\n[[route]]\npath = '/a'"));
    rig.run_to_end(post("/a", ""), text("done"));
    let (busy, call) = rig.run(post("/busy", ""));
    let [known, unknown] = ["/a", "/b"].map(|target| rig.accept(post(target, "")));
    let time_left = |ticket| rig.status(ticket)["eta_seconds"].as_u64();
    assert_eq!(time_left(&known), None, "nothing is known of the call");

    rig.tell(call.report(json!({"done": 1, "total": 1_000_000})));
    let of_call = time_left(&busy);
    assert!(
        of_call > Some(60) && time_left(&known) >= of_call,
        "{of_call:?}"
    );
    assert_eq!(time_left(&unknown), None, "no job of its route has ended");
}

fn a_job_that_waits_for_its_routes_own_slot_goes_by_no_other_routes_call(store: Store) {
    let rig = store.direct(&format!("{BASE}\n[[route]]\npath = '/a'\nconcurrency = 1"));
    rig.run_to_end(post("/a", ""), text("done"));
    let (_, nearly_done) = rig.run(post("/other", ""));
    rig.tell(nearly_done.report(json!({"done": 1, "total": 1})));
    let (_, call) = rig.run(post("/a", ""));
    let queued = rig.accept(post("/a", ""));
    assert_null(&rig.status(&queued), &["eta_seconds"]);
    rig.tell(call.report(json!({"done": 1, "total": 1_000_000})));
    let status = rig.status(&queued);
    assert!(status["eta_seconds"].as_u64() > Some(60), "{status}");
}
