//! Order, caps and abandoned jobs.

use crate::rig::{Rig, assert_answered, assert_refused};
use crate::support::metrics::JOBS_ENDED;
use crate::support::{Upstream, get, post, reply};

#[test]
fn jobs_start_in_their_order_of_arrival_across_routes_and_modes() {
    let rig = Rig::direct("concurrency = 1\n[[route]]\npath = '/b'\nmode = 'block'");
    let requests = [
        get("/a/1"),
        post("/b/2", ""),
        get("/b/3"),
        post("/a/4", ""),
        get("/c/5"),
    ];
    let clients = requests.clone().map(|request| rig.admit(request));
    for (started, (request, client)) in requests.iter().zip(clients).enumerate() {
        let call = rig.upstream.call_to(request.target());
        rig.upstream.assert_calls(started + 1);
        assert_answered(client, call, request.target());
    }
}

#[test]
fn no_more_than_concurrency_calls_run_and_each_end_starts_one() {
    let rig = Rig::hopping("concurrency = 3");
    let running = ["/1", "/2", "/3"].map(|target| rig.detach(get(target)));
    let [_, last] = ["/4", "/5"].map(|target| rig.fetch(get(target)));
    let last = rig.hop(last, 2);
    rig.upstream.assert_calls(3);

    let [_first, (redirect, call), _third] = running;
    rig.complete(call, redirect);
    let _fourth = rig.upstream.call_to("/4");
    rig.hop(last, 2);
    rig.upstream.assert_calls(4);
}

#[test]
fn a_job_that_waits_only_on_its_routes_cap_does_not_block_those_behind_it() {
    let rig = Rig::direct("concurrency = 2\n[[route]]\npath = '/reports'\nconcurrency = 1");
    let (first, first_call) = rig.begin_held(get("/reports/1"));
    let _second = rig.hold(get("/reports/2"));
    let _quick = rig.begin_held(get("/quick"));
    let _later = rig.hold(get("/later"));
    rig.upstream.assert_saw(&["GET /reports/1", "GET /quick"]);
    // The report has kept its place ahead of the later request.
    assert_answered(first, first_call, "done");
    rig.upstream.call_to("/reports/2");
}

#[test]
fn a_routes_own_concurrency_cannot_pass_the_top_level_one() {
    let rig = Rig::hopping("concurrency = 1\n[[route]]\npath = '/a'\nconcurrency = 5");
    let _running = rig.detach(get("/a/1"));
    rig.hop(rig.fetch(get("/a/2")), 2);
    rig.upstream.assert_saw(&["GET /a/1"]);
}

#[test]
fn each_upstream_has_a_queue_of_its_own() {
    let other = Upstream::answering(|call| call.ok("other"));
    let route = format!("[[route]]\npath = '/other'\nupstream = '{}'", other.url());
    let rig = Rig::direct(&format!("concurrency = 1\n{route}"));
    let _busy = (rig.begin(get("/1")), rig.admit(get("/2")));
    rig.fetch(get("/other")).assert_ok("other");
}

#[test]
fn a_slot_is_held_until_the_response_body_ends() {
    let rig = Rig::hopping("concurrency = 1");
    let (_, mut call) = rig.detach(get("/first"));
    call.wire.write(reply(200, "onetwo").head() + "one");
    rig.hop(rig.fetch(get("/second")), 2);
    rig.upstream.assert_calls(1);
    call.finish("two");
    rig.upstream.call_to("/second");
}

#[test]
fn a_failed_call_frees_its_slot() {
    let rig = Rig::direct("concurrency = 1");
    let failing = rig.begin(post("/first", ""));
    let next = rig.admit(get("/second"));
    drop(failing);
    assert_answered(next, rig.upstream.call_to("/second"), "done");
}

#[test]
fn a_full_queue_refuses_new_jobs_and_keeps_every_promise() {
    let rig = Rig::detached("concurrency = 1\nmax_queue = 2");
    let targets = ["/running", "/queued/1", "/queued/2"];
    let promised = targets.map(|target| rig.fetch(get(target)));
    assert_refused(&rig.fetch(get("/refused")), "queue_full");
    // Joining adds no job, so there is always room for it.
    let joined = rig.fetch(get("/queued/2"));

    for (target, redirect) in targets.into_iter().zip(promised) {
        rig.complete(rig.upstream.call_to(target), redirect);
    }
    rig.follow(joined).assert_ok("the result");
    rig.forwarded(get("/accepted"));
    rig.upstream.assert_calls(4);
}

#[test]
fn max_queue_counts_for_each_route() {
    let rig = Rig::detached("concurrency = 1\n[[route]]\npath = '/never-waits'\nmax_queue = 0");
    let (redirect, call) = rig.detach(get("/never-waits/1"));
    assert_refused(&rig.fetch(get("/never-waits/2")), "queue_full");
    assert!(rig.fetch(get("/patient")).is_hop());
    rig.complete(call, redirect);
    rig.upstream.call_to("/patient");
}

#[test]
fn a_job_that_waits_past_queue_timeout_is_refused_and_never_sent() {
    for config in ["", "first_hold = '0s'"] {
        let rig = Rig::direct(&format!(
            "concurrency = 1\nqueue_timeout = '300ms'\n{config}"
        ));
        let (mut busy, call) = rig.begin(get("/busy"));
        assert_refused(
            &rig.follow(rig.fetch(post("/orders", "one"))),
            "queue_timeout",
        );
        call.ok("free");
        rig.follow(busy.response()).assert_ok("free");
        rig.forwarded(get("/next"));
        rig.upstream.assert_saw(&["GET /busy", "GET /next"]);
    }
}

#[test]
fn time_in_the_queue_does_not_count_towards_timeout() {
    let rig = Rig::direct("concurrency = 1\ntimeout = '1s'");
    // The last waits for two whole timeouts.
    let [_first, _second, last] = ["/1", "/2", "/3"].map(|target| rig.admit(post(target, "")));
    let _hanging = [rig.upstream.call(), rig.upstream.call()];
    assert_answered(last, rig.upstream.call_to("/3"), "in time");
}

#[test]
fn a_queued_write_whose_client_left_without_an_id_is_never_sent() {
    let rig = Rig::direct("concurrency = 1\nmax_queue = 1");
    let (busy, call) = rig.begin_held(get("/busy"));
    let writer = rig.hold(post("/orders", "one"));
    rig.until_counted(JOBS_ENDED, || drop(writer));
    let next = rig.admit(get("/next"));
    assert_answered(busy, call, "free");
    assert_answered(next, rig.upstream.call_to("/next"), "done");
    rig.upstream.assert_calls(2);
}

#[test]
fn a_queued_write_whose_client_left_with_an_id_still_runs() {
    let rig = Rig::detached("concurrency = 1");
    let (busy, call) = rig.detach(get("/busy"));
    let promised = rig.fetch(post("/orders", "one"));
    rig.leave(rig.hold(get(promised.location())));
    rig.complete(call, busy);
    rig.complete(rig.upstream.call_to("/orders"), promised);
}

#[test]
fn a_queued_read_keeps_its_place_for_the_retry() {
    let rig = Rig::direct("concurrency = 1");
    let (_busy, call) = rig.begin_held(get("/busy"));
    rig.leave(rig.hold(get("/report")));
    let [_later, retry] = ["/later", "/report"].map(|target| rig.admit(get(target)));
    call.ok("free");
    assert_answered(retry, rig.upstream.call_to("/report"), "done");
}

#[test]
fn a_shorter_queue_timeout_reaches_the_jobs_that_wait() {
    let rig = Rig::detached("concurrency = 1\nqueue_timeout = '1h'");
    let _busy = rig.detach(get("/busy"));
    let mut held = rig.hold(get(rig.fetch(post("/queued", "")).location()));
    rig.reload("'1h'", "'1ms'");
    assert_refused(&held.response(), "queue_timeout");
    rig.upstream.assert_calls(1);
}
