//! Upstreams that answer at a callback URL of the job's own.

use crate::rig::{MIB, Rig};
use crate::steps::{KEYED, payment};
use crate::stores::{MEMORY, Store};
use crate::support::{get, pattern, post, reply};
use crate::tickets::{BASE, CALLBACK_URL, PROGRESS_URL, RENDER, text};

on_every_store! {
    an_unchanged_client_sees_an_ordinary_slow_request,
    a_callback_inside_the_first_hold_is_served_directly,
    an_acknowledgement_frees_the_slot_and_leaves_the_job_waiting,
    a_callback_gives_its_body_its_type_and_its_status_and_nothing_else,
    any_status_but_2xx_is_the_result,
    a_callback_before_the_acknowledgement_beats_it,
    a_repeated_callback_changes_nothing,
    a_job_with_no_callback_by_timeout_fails_for_good,
    a_large_callback_comes_through_unchanged,
    a_read_joins_a_job_that_awaits_its_callback,
    a_repeated_key_waits_for_the_callback_and_then_replays_it,
}

fn renderer(store: Store, config: &str) -> Rig {
    store.direct(&format!("{BASE}\n{config}\n{RENDER}"))
}

fn an_unchanged_client_sees_an_ordinary_slow_request(store: Store) {
    let rig = store.hopping(&format!("{BASE}\n{RENDER}"));
    let (redirect, call) = rig.detach(post("/render?hd", "scene"));
    let seen = rig.acknowledge(call);
    assert_eq!(seen.text(), "scene");
    assert!(!seen.head().contains(redirect.id()), "{seen:?}");
    let redirect = rig.hop(redirect, 2);
    rig.tell(seen.callback("film"));
    rig.follow(redirect).assert_ok("film");
    rig.upstream.assert_saw(&["POST /render?hd"]);
}

fn a_callback_inside_the_first_hold_is_served_directly(store: Store) {
    let rig = renderer(store, "");
    let (mut client, call) = rig.begin(post("/render", "scene"));
    rig.tell(rig.acknowledge(call).callback("film"));
    client.response().assert_ok("film");
    rig.upstream.assert_calls(1);
}

fn an_acknowledgement_frees_the_slot_and_leaves_the_job_waiting(store: Store) {
    let rig = renderer(store, "concurrency = 1");
    let jobs = ["/render/1", "/render/2"].map(|target| rig.awaiting(post(target, "")));
    for (ticket, seen) in jobs.iter().rev() {
        rig.assert_state(ticket, "awaiting_callback");
        rig.fetch(ticket.get("result")).assert_status(202);
        rig.assert_called_back(ticket, seen.callback(seen.target()));
    }
    // The callbacks must not have freed the slot a second time.
    let _busy = rig.run(get("/busy"));
    rig.assert_state(&rig.accept(get("/next")), "queued");
}

fn a_callback_gives_its_body_its_type_and_its_status_and_nothing_else(store: Store) {
    let rig = renderer(store, "");
    let (ticket, seen) = rig.awaiting(post("/render", ""));
    let callback = seen.callback("no,such,scene").typed("text/csv");
    let callback = callback.with("Authorization", "vendor-key");
    rig.tell(callback.with("Longhold-Status", 422));
    let result = rig.outcome(&ticket);
    result
        .assert_status(422)
        .assert_header("Content-Type", "text/csv")
        .assert_lacks("Longhold-Status")
        .assert_lacks("Authorization");
    assert_eq!(result.text(), "no,such,scene");
    rig.assert_state(&ticket, "completed");
}

fn any_status_but_2xx_is_the_result(store: Store) {
    let rig = renderer(store, "");
    for status in [302, 400, 503] {
        let (ticket, call) = rig.run(post("/render", ""));
        let late = call.callback("film");
        call.answer(reply(status, "not taken"));
        rig.final_status(&ticket);
        rig.tell(late);
        assert_eq!(
            rig.outcome(&ticket).assert_status(status).text(),
            "not taken"
        );
    }
    rig.upstream.assert_calls(3);
}

fn a_callback_before_the_acknowledgement_beats_it(store: Store) {
    let rig = renderer(store, "concurrency = 1");
    for acknowledgement in [Some(reply(202, "")), Some(reply(500, "")), None] {
        let (ticket, call) = rig.run(post("/render", ""));
        rig.assert_called_back(&ticket, call.callback("film"));
        match acknowledgement {
            Some(answer) => call.answer(answer),
            None => drop(call),
        }
        // The only slot is free again once the acknowledgement is dealt with.
        rig.forwarded(post("/next", ""));
        rig.outcome(&ticket).assert_ok("film");
    }
    rig.upstream.assert_calls(6);
}

fn a_repeated_callback_changes_nothing(store: Store) {
    let rig = renderer(store, "");
    let (ticket, seen) = rig.awaiting(post("/render", ""));
    rig.tell(seen.callback("first"));
    for _ in 0..2 {
        rig.tell(seen.callback("second").with("Longhold-Status", 500));
        rig.outcome(&ticket).assert_ok("first");
    }
}

fn a_job_with_no_callback_by_timeout_fails_for_good(store: Store) {
    let rig = renderer(store, "timeout = '2s'");
    let (ticket, seen) = rig.awaiting(post("/render", ""));
    rig.final_status(&ticket);
    rig.tell(seen.callback("too late"));
    rig.outcome(&ticket).assert_problem(504, "upstream_timeout");
    rig.upstream.assert_calls(1);
}

fn a_large_callback_comes_through_unchanged(store: Store) {
    // The limit of a result applies, not that of a request.
    let rig = renderer(store, "max_request_body = '1KiB'");
    let (ticket, seen) = rig.awaiting(post("/render", ""));
    // The repeat must be read to its end too, or its sender would meet a closed connection.
    for _ in 0..2 {
        rig.assert_called_back(&ticket, seen.callback(pattern(16 * MIB)));
    }
}

fn a_read_joins_a_job_that_awaits_its_callback(store: Store) {
    let rig = renderer(store, "");
    let (first, seen) = rig.awaiting(get("/render"));
    let second = rig.accept(get("/render"));
    rig.assert_called_back(&first, seen.callback("film"));
    rig.outcome(&second).assert_ok("film");
    rig.upstream.assert_calls(1);
}

fn a_repeated_key_waits_for_the_callback_and_then_replays_it(store: Store) {
    let rig = store.direct(&format!(
        "{BASE}\n{KEYED}\n[[route]]\npath = '/pay'\n[route.callback]"
    ));
    let (_, seen) = rig.awaiting(payment("k"));
    rig.assert_called_back(&rig.accept(payment("k")), seen.callback("paid"));
    rig.assert_replays(payment("k"), "paid");
    rig.upstream.assert_calls(1);
}

#[test]
fn an_acknowledgement_that_looks_like_a_stream_or_a_download_is_not_the_result() {
    let rig = renderer(MEMORY, "");
    let stream = text("data: noted\n\n").typed("text/event-stream");
    for acknowledgement in [stream, reply(200, pattern(2 * MIB))] {
        let (mut client, call) = rig.begin(post("/render", ""));
        let callback = call.callback("film");
        rig.until_awaiting_callback(|| call.answer(acknowledgement));
        rig.tell(callback);
        client.response().assert_ok("film");
    }
}

#[test]
fn an_acknowledgement_with_the_reject_if_field_is_the_result() {
    let json = |body| text(body).typed("application/json");
    let xml = |body| text(body).typed("text/xml");
    for (field, rejected, accepted) in [
        (
            "header:X-Error",
            text("no").with("x-error", "7"),
            text("yes"),
        ),
        (
            "json:/error/code",
            json(r#"{"error": {"code": 0}}"#),
            json(r#"{"error": {"code": null}}"#),
        ),
        ("json:/error", json(r#"{"error": false}"#), text("not JSON")),
        (
            "xml:Fault",
            xml(r#"<s:Body xmlns:s="urn:s"><s:Fault><Code>7</Code></s:Fault></s:Body>"#),
            xml("<Body><!-- <Fault/> --><Faults>0</Faults></Body>"),
        ),
    ] {
        let rig = Rig::direct(&format!("{BASE}\n{RENDER}\nreject_if = '{field}'"));
        let ticket = rig.run_to_end(post("/render", ""), rejected.clone());
        rig.outcome(&ticket).assert_ok(rejected.body);

        let (ticket, call) = rig.run(post("/render", ""));
        rig.until_awaiting_callback(|| call.answer(accepted));
        rig.assert_state(&ticket, "awaiting_callback");
    }
}

#[test]
fn a_refused_callback_leaves_the_job_waiting() {
    let rig = renderer(MEMORY, "max_response_body = '1KiB'");
    let (ticket, seen) = rig.awaiting(post("/render", ""));
    for status in ["199", "600", "ok", ""] {
        rig.fetch(seen.callback("x").with("Longhold-Status", status))
            .assert_problem(400, "bad_request");
    }
    rig.fetch(seen.callback(pattern(1025)))
        .assert_problem(413, "request_too_large");
    rig.fetch(get(seen.own_path(CALLBACK_URL)))
        .assert_problem(405, "bad_request")
        .assert_header("Allow", "POST, PUT, PATCH");
    rig.fetch(post("/pending/lh_unknown/callback", "x"))
        .assert_problem(404, "unknown_id");
    rig.assert_called_back(&ticket, seen.callback(pattern(1024)));
    rig.upstream.assert_calls(1);
}

#[test]
fn a_callback_that_breaks_off_is_not_the_result() {
    let rig = renderer(MEMORY, "");
    let (ticket, seen) = rig.awaiting(post("/render", ""));
    let mut vendor = rig.send(seen.callback("fi").replacing("Content-Length", 4));
    vendor.half_close();
    vendor.read_until_closed();
    rig.assert_called_back(&ticket, seen.callback("film"));
}

#[test]
fn a_callback_with_status_204_gives_a_result_without_a_body() {
    let rig = renderer(MEMORY, "");
    let (ticket, seen) = rig.awaiting(post("/render", ""));
    rig.tell(seen.callback("stray").with("Longhold-Status", 204));
    let mut client = rig.connect();
    client.fetch(ticket.poll("result")).assert_status(204);
    client.fetch(ticket.get("status")).assert_status(200);
}

#[test]
fn only_a_callback_route_is_sent_a_callback_url() {
    let rig = renderer(MEMORY, "");
    rig.forwarded(get("/report")).assert_lacks(CALLBACK_URL);
}

#[test]
fn neither_an_id_nor_a_token_is_logged() {
    let rig = Rig::verbose(&MEMORY.config(&format!("hold = '5m'\n{BASE}\n{RENDER}")));
    let (ticket, seen) = rig.awaiting(post("/render", ""));
    rig.tell(seen.report(r#"{"done": 1}"#));
    rig.tell(ticket.get("view"));
    rig.assert_called_back(&ticket, seen.callback("film"));
    assert_eq!(rig.watch(&ticket).count(), 1);
    let log = rig.proxy.stop();
    let token = |name| seen.own_path(name).split('/').nth(2).unwrap();
    for secret in [&ticket.0, token(CALLBACK_URL), token(PROGRESS_URL)] {
        assert!(!log.contains(&secret[3..]), "{secret} is in {log}");
    }
}
