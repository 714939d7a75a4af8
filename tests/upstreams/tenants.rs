//! Tenants take turns at free slots.

use crate::queues::{DEFAULT, write};
use crate::rig::{Rig, assert_refused};
use crate::stores::{MEMORY, SQLITE, Store};
use crate::support::{Message, Upstream, get};

pub const BY_HEADER: &str = "concurrency = 1\ntenant = 'header:X-Tenant'";

on_every_store! {
    tenants_take_turns_each_in_its_own_order,
    a_newcomer_does_not_wait_behind_a_flood,
    requests_without_the_header_are_one_tenant,
    a_route_without_tenants_takes_its_turn_as_one,
    a_tenant_with_a_full_queue_gets_429_and_others_do_not,
    a_place_is_free_again_once_its_job_starts_or_is_cancelled,
    joining_a_queued_read_takes_no_place,
    each_route_counts_a_tenants_queue_for_itself,
}

/// A write of the tenant that the target's first letter names: `/a1` is from `a`.
pub fn from_tenant(target: &str) -> Message {
    write(target).with("X-Tenant", &target[1..2])
}

/// Answers calls, and checks that each round is served in full before the next, in any order.
#[track_caller]
pub fn assert_rounds(upstream: &Upstream, rounds: &[&[&str]]) {
    for round in rounds {
        let mut served = Vec::from_iter(round.iter().map(|_| {
            let call = upstream.call();
            let target = call.target().to_owned();
            call.echo();
            target
        }));
        served.sort();
        assert_eq!(served, *round, "of the rounds {rounds:?}");
    }
}

#[track_caller]
pub fn assert_tenant_refused(response: &Message) {
    response.assert_problem(429, "tenant_queue_full");
    let wait = response.header("Retry-After").map(str::parse::<u32>);
    assert!(matches!(wait, Some(Ok(1..))), "{response:?}");
}

/// Queues `requests` behind a call that holds the only slot, and then frees that.
#[track_caller]
fn queue_up(rig: &Rig, requests: impl IntoIterator<Item = Message>) {
    let (_, busy) = rig.run(from_tenant("/z"));
    for request in requests {
        rig.accept(request);
    }
    busy.echo();
}

fn tenants_take_turns_each_in_its_own_order(store: Store) {
    let rig = store.direct(BY_HEADER);
    let targets = ["/a1", "/a2", "/a3", "/a4", "/b1", "/b2", "/c1"];
    queue_up(&rig, targets.map(from_tenant));
    let rounds: [&[&str]; 4] = [&["/a1", "/b1", "/c1"], &["/a2", "/b2"], &["/a3"], &["/a4"]];
    assert_rounds(&rig.upstream, &rounds);
}

fn a_newcomer_does_not_wait_behind_a_flood(store: Store) {
    let rig = store.direct(BY_HEADER);
    queue_up(&rig, ["/a1", "/a2", "/a3", "/a4", "/a5"].map(from_tenant));
    rig.upstream.serve_in_order(&["/a1"]);
    let running = rig.upstream.call_to("/a2");
    let newcomer = rig.accept(from_tenant("/b1"));
    running.echo();
    assert_rounds(&rig.upstream, &[&["/a3", "/b1"], &["/a4"], &["/a5"]]);
    rig.outcome(&newcomer).assert_ok("/b1");
}

fn requests_without_the_header_are_one_tenant(store: Store) {
    let rig = store.direct(BY_HEADER);
    let nameless = ["/n1", "/n2", "/n3"].map(write);
    let named = ["/a1", "/a2"].map(from_tenant);
    queue_up(&rig, nameless.into_iter().chain(named));
    assert_rounds(&rig.upstream, &[&["/a1", "/n1"], &["/a2", "/n2"], &["/n3"]]);
}

fn a_route_without_tenants_takes_its_turn_as_one(store: Store) {
    let rig = store.direct("concurrency = 1\n[[route]]\npath = '/t'\ntenant = 'header:X-Tenant'");
    let flood = ["/n1", "/n2", "/n3"].map(write);
    let named = ["/t/1", "/t/2"].map(from_tenant);
    queue_up(&rig, flood.into_iter().chain(named));
    let rounds: [&[&str]; 3] = [&["/n1", "/t/1"], &["/n2", "/t/2"], &["/n3"]];
    assert_rounds(&rig.upstream, &rounds);
}

fn a_tenant_with_a_full_queue_gets_429_and_others_do_not(store: Store) {
    let rig = store.direct(&format!("{BY_HEADER}\ntenant_max_queue = 2"));
    // A running job takes no place in the queue.
    let (_, running) = rig.run(from_tenant("/a0"));
    rig.accept(from_tenant("/a1"));
    rig.accept(from_tenant("/a2"));
    assert_tenant_refused(&rig.fetch(from_tenant("/a3")));
    rig.accept(from_tenant("/b1"));
    running.echo();
    assert_rounds(&rig.upstream, &[&["/a1", "/b1"], &["/a2"]]);
    rig.forwarded(from_tenant("/a4"));
    rig.upstream.assert_calls(5);
}

fn a_place_is_free_again_once_its_job_starts_or_is_cancelled(store: Store) {
    let rig = store.direct(&format!("{BY_HEADER}\ntenant_max_queue = 1"));
    let (_, running) = rig.run(from_tenant("/a0"));
    rig.tell(rig.accept(from_tenant("/a1")).cancel());
    rig.accept(from_tenant("/a2"));
    running.echo();
    let running = rig.upstream.call_to("/a2");
    let last = rig.accept(from_tenant("/a3"));
    assert_tenant_refused(&rig.fetch(from_tenant("/a4")));
    running.echo();
    rig.assert_leads_to(&last, rig.upstream.call_to("/a3"));
}

fn joining_a_queued_read_takes_no_place(store: Store) {
    let rig = store.direct(&format!("{BY_HEADER}\ntenant_max_queue = 1"));
    queue_up(&rig, [(); 3].map(|()| get("/report").with("X-Tenant", "a")));
    rig.upstream.serve_in_order(&["/report"]);
    rig.await_load(DEFAULT, 0, 0);
    rig.upstream.assert_calls(2);
}

fn each_route_counts_a_tenants_queue_for_itself(store: Store) {
    let route = "[[route]]\npath = '/another'";
    let rig = store.direct(&format!("{BY_HEADER}\ntenant_max_queue = 1\n{route}"));
    queue_up(&rig, ["/a1", "/another"].map(from_tenant));
    assert_rounds(&rig.upstream, &[&["/a1", "/another"]]);
}

#[test]
fn a_tenant_can_be_a_cookie_an_address_or_several_parts() {
    let caller = |cookie: &str, address: &str| {
        let request = write("/order").with("Cookie", cookie);
        request.with("X-Forwarded-For", address)
    };
    let first = caller("org=a; x=1", "192.0.2.1");
    for (tenant, same, other) in [
        (
            "'cookie:org'",
            caller("x=2; org=a", "192.0.2.2"),
            caller("org=b; x=1", "192.0.2.1"),
        ),
        (
            "'address'",
            caller("org=b", "192.0.2.1"),
            caller("org=a; x=1", "192.0.2.2"),
        ),
        (
            "['cookie:org', 'address']",
            caller("org=a", "192.0.2.1"),
            caller("org=a; x=1", "192.0.2.2"),
        ),
    ] {
        let trust = "trusted_proxies = ['127.0.0.1']";
        let rig = MEMORY.direct(&format!("{trust}\ntenant = {tenant}\ntenant_max_queue = 1"));
        rig.pause(DEFAULT);
        rig.accept(first.clone());
        assert_tenant_refused(&rig.fetch(same.asynchronous()));
        rig.accept(other);
        rig.await_load(DEFAULT, 2, 0);
    }
}

#[test]
fn max_queue_still_bounds_all_tenants_together() {
    let rig = Rig::direct(&format!("{BY_HEADER}\ntenant_max_queue = 5\nmax_queue = 1"));
    let _running = rig.run(from_tenant("/a1"));
    rig.accept(from_tenant("/b1"));
    assert_refused(&rig.fetch(from_tenant("/c1")), "queue_full");
}

#[test]
fn turns_and_places_survive_a_crash() {
    let rig = SQLITE.direct(&format!("{BY_HEADER}\ntenant_max_queue = 3"));
    rig.pause(DEFAULT);
    for target in ["/a1", "/a2", "/a3", "/b1", "/b2"] {
        rig.accept(from_tenant(target));
    }
    let rig = rig.crash();
    assert_tenant_refused(&rig.fetch(from_tenant("/a4").asynchronous()));
    rig.resume(DEFAULT);
    assert_rounds(&rig.upstream, &[&["/a1", "/b1"], &["/a2", "/b2"], &["/a3"]]);
}
