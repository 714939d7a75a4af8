//! SIGTERM: what is waited for, what is handed to the next process, and what bounds the wait.

use nix::sys::signal::Signal;

use crate::rig::{Rig, assert_answered};
use crate::stores::{MEMORY, SQLITE, Store};
use crate::support::metrics::JOBS_ENDED;
use crate::support::{get, post, reply};

on_every_store! {
    an_idle_connection_does_not_delay_the_exit,
    sigint_stops_the_process_as_sigterm_does,
    a_running_write_whose_client_has_no_id_is_answered,
    a_blocked_or_passed_request_is_answered,
    a_tunnel_and_an_endless_stream_do_not_prevent_the_exit,
    drain_timeout_bounds_the_wait,
    a_second_signal_ends_the_wait,
    // A node that drains leaves new requests to the others.
    [not on Redis]
    hops_go_on_while_new_requests_are_held_to_their_end,
    a_late_request_that_outlasts_its_wait_does_not_keep_the_listener_open,
    a_write_that_begins_to_stream_after_the_signal_is_still_waited_for,
}

fn an_idle_connection_does_not_delay_the_exit(store: Store) {
    let rig = store.direct("");
    let (client, call) = rig.begin(get("/quick"));
    let idle = [assert_answered(client, call, "done"), rig.connect()];
    rig.shut_down();
    for mut client in idle {
        client.assert_closed();
    }
}

fn sigint_stops_the_process_as_sigterm_does(store: Store) {
    let rig = store.direct("");
    rig.signal(Signal::SIGINT);
    for line in ["draining", "no longer accepting"] {
        rig.wait_for_log(line);
    }
    rig.proxy.stopped();
}

fn hops_go_on_while_new_requests_are_held_to_their_end(store: Store) {
    let rig = store.hopping("");
    let (redirect, _call) = rig.detach(post("/pay", ""));
    rig.drain();
    let (client, call) = rig.begin(get("/new"));
    rig.hop(redirect, 3);
    assert_answered(client, call, "with no redirect");
    rig.upstream.assert_saw(&["POST /pay", "GET /new"]);
}

fn a_running_write_whose_client_has_no_id_is_answered(store: Store) {
    let rig = store.direct("");
    let (client, call) = rig.begin_held(post("/pay", ""));
    rig.drain();
    assert_answered(client, call, "paid");
    rig.proxy.stopped();
    rig.upstream.assert_calls(1);
}

fn a_blocked_or_passed_request_is_answered(store: Store) {
    for mode in ["block", "pass"] {
        let rig = store.direct(&format!("mode = '{mode}'"));
        let (client, call) = rig.begin(get("/report"));
        rig.drain();
        assert_answered(client, call, "done").assert_closed();
        rig.proxy.stopped();
        rig.upstream.assert_calls(1);
    }
}

fn a_tunnel_and_an_endless_stream_do_not_prevent_the_exit(store: Store) {
    let rig = store.direct("");
    let (mut tunnel, mut far_end) = rig.open_tunnel();
    let (mut listener, mut events) = rig.begin(get("/events").with("Accept", "text/event-stream"));
    events.begin_chunked("Content-Type", "text/event-stream");
    listener.response_head().assert_status(200);
    rig.drain();
    rig.wait_for_log("no longer accepting");

    far_end.wire.write("bye");
    events.wire.write_chunk("data: bye\n\n");
    assert_eq!(tunnel.read_bytes(3), b"bye");
    assert_eq!(listener.read_chunk(), b"data: bye\n\n");
    rig.proxy.stopped();
    tunnel.assert_closed();
}

fn drain_timeout_bounds_the_wait(store: Store) {
    let rig = store.detached("drain_timeout = '100ms'");
    let (_, mut call) = rig.detach(post("/pay", ""));
    rig.shut_down();
    call.wire.assert_closed();
}

fn a_second_signal_ends_the_wait(store: Store) {
    let rig = store.detached("");
    let (_, mut call) = rig.detach(post("/pay", ""));
    rig.drain();
    rig.signal(Signal::SIGTERM);
    rig.proxy.stopped();
    call.wire.assert_closed();
}

#[test]
fn the_memory_store_runs_its_queue_and_serves_the_waiting_clients_before_it_exits() {
    let rig = MEMORY.detached("concurrency = 1");
    let waiting = [get("/read"), post("/write", "")].map(|request| {
        let redirect = rig.promise(request.clone());
        (rig.hold(get(redirect.location())), request)
    });
    rig.drain();
    for (client, request) in waiting {
        assert_answered(client, rig.upstream.call_to(request.target()), "done");
    }
    rig.proxy.stopped();
    rig.upstream.assert_calls(2);
}

#[test]
fn the_memory_store_waits_for_a_client_that_is_between_two_hops() {
    let rig = MEMORY.detached("");
    let (redirect, call) = rig.detach(get("/report"));
    rig.drain();
    rig.until_counted(JOBS_ENDED, || call.ok("done"));
    rig.follow(redirect).assert_ok("done");
    rig.proxy.stopped();
}

#[test]
fn a_held_hop_is_redirected_and_its_read_runs_again_in_the_next_process() {
    let rig = SQLITE.detached("");
    let (redirect, _call) = rig.detach(get("/report"));
    let mut hop = rig.hold(get(redirect.location()));
    rig.drain();
    let next = hop.response();
    assert_eq!(next.assert_status(302).id(), redirect.id());
    assert_ne!(next.location(), redirect.location());
    rig.restart_after_exit().assert_runs("/report", &next);
}

#[test]
fn a_read_that_is_handed_back_has_not_crashed() {
    let mut rig = SQLITE.detached("");
    let redirect = rig.promise(get("/report"));
    for _ in 0..4 {
        let _call = rig.upstream.call_to("/report");
        rig.drain();
        rig = rig.restart_after_exit();
    }
    rig.assert_runs("/report", &redirect);
}

#[test]
fn a_running_write_is_waited_for_and_the_queue_is_left_to_the_next_process() {
    let rig = SQLITE.detached("concurrency = 1");
    let (running, call) = rig.detach(post("/running", ""));
    let queued = [post("/1", ""), get("/2")].map(|request| rig.promise(request));
    rig.drain();
    call.ok("paid");
    let (launch, upstream) = (rig.proxy.stopped(), rig.upstream);
    upstream.assert_saw(&["POST /running"]);

    let proxy = launch.start();
    let rig = Rig { proxy, upstream };
    rig.follow(running).assert_ok("paid");
    rig.assert_runs("/1", &queued[0]);
    rig.assert_runs("/2", &queued[1]);
    rig.upstream.assert_calls(3);
}

#[test]
fn a_first_request_that_can_be_redirected_gets_its_id_at_once() {
    let rig = SQLITE.direct("concurrency = 1");
    let (mut reader, _call) = rig.begin_held(get("/running"));
    let mut writer = rig.hold(post("/queued", ""));
    rig.drain();
    let (read, write) = (reader.response(), writer.response());
    let rig = rig.restart_after_exit();
    rig.assert_runs("/running", read.assert_status(302));
    rig.assert_runs("/queued", write.assert_status(303));
    rig.upstream.assert_calls(3);
}

#[test]
fn a_write_cut_off_by_drain_timeout_is_interrupted_in_the_next_process() {
    let rig = SQLITE.detached("drain_timeout = '100ms'");
    let (redirect, _call) = rig.detach(post("/pay", ""));
    let mut hop = rig.hold(get(redirect.location()));
    rig.drain();
    let next = hop.response();
    let rig = rig.restart_after_exit();
    rig.assert_interrupted(&next);
    rig.upstream.assert_calls(1);
}

#[test]
fn a_job_that_is_not_persisted_is_waited_for_as_on_the_memory_store() {
    let rig = SQLITE.detached("persist = false");
    let (redirect, call) = rig.detach(get("/report"));
    let mut hop = rig.hold(get(redirect.location()));
    rig.drain();
    call.answer(reply(200, "done"));
    hop.response().assert_ok("done");
    rig.proxy.stopped();
    rig.upstream.assert_calls(1);
}

fn a_late_request_that_outlasts_its_wait_does_not_keep_the_listener_open(store: Store) {
    let rig = store.detached("max_wait = '300ms'");
    let (client, early) = rig.begin(post("/early", ""));
    rig.drain();
    let (mut late_client, _late) = rig.begin(post("/late", ""));
    // With an id where it will outlive the process, and with none where it would not.
    let given_up = late_client.response();
    assert_eq!(
        given_up.json().get("id").is_some(),
        given_up.status() == 504
    );
    drop(client);
    early.ok("done");
    rig.wait_for_log("no longer accepting");
}

fn a_write_that_begins_to_stream_after_the_signal_is_still_waited_for(store: Store) {
    let rig = store.direct("");
    let (mut client, mut call) = rig.begin_held(post("/export", ""));
    rig.drain();
    call.begin_chunked("Content-Type", "application/x-ndjson");
    client.response_head().assert_status(200);
    for _ in 0..20 {
        rig.forwarded(get("/accepted"));
    }
    assert_eq!(rig.count_logged("no longer accepting"), 0);
    call.wire.write_chunk("");
    rig.proxy.stopped();
}

#[test]
fn a_read_that_is_handed_back_has_had_its_turn_in_the_queue() {
    let rig = SQLITE.hopping("queue_timeout = '40ms'");
    let (redirect, _call) = rig.detach(get("/report"));
    let redirect = rig.hop(redirect, 3);
    rig.drain();
    rig.restart_after_exit().assert_runs("/report", &redirect);
}
