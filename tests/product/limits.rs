//! `limits.memory`, `limits.disk` and `limits.connections`: refuse new work, never drop promised work.

use crate::rig::{MIB, Rig, assert_answered, assert_refused};
use crate::support::metrics::JOBS_ENDED;
use crate::support::tickets::Ticket;
use crate::support::{Message, get, pattern, post, reply};

const NOT_ACCEPTING: &str = "not accepting connections";

/// A rig with `mib` of room under the limit `key`, and the code of its refusals. What waits in Redis
/// is bounded by that server's `maxmemory` instead.
fn with_room(key: &str, mib: usize) -> (Rig, &'static str) {
    let rig = Rig::detached(&format!("concurrency = 1\n[limits]\n{key} = '{mib}MiB'"));
    let Some(redis) = rig.redis() else {
        return (rig, "overloaded");
    };
    let used: usize = redis
        .ask::<redis::InfoDict>("INFO memory")
        .get("used_memory")
        .unwrap();
    redis.run(&format!("CONFIG SET maxmemory {}", used + mib * MIB));
    (rig, "store_unavailable")
}

/// Queues copies of `request` until one is refused, which must be by number `at_most`. Then checks that
/// all the others still run, and that there is room again afterwards.
#[track_caller]
fn assert_fills_up((rig, code): (Rig, &str), request: Message, at_most: usize) {
    let mut promised = Vec::new();
    loop {
        let mut client = rig.connect();
        // A refusal may close the connection before the whole body is written.
        let _ = client.try_write(request.clone().asynchronous().bytes());
        match client.response() {
            accepted if accepted.status() == 202 => promised.push(Ticket::of(&accepted)),
            refusal => break assert_refused(&refusal, code),
        }
        assert!(promised.len() < at_most, "the limit was passed");
    }
    assert!(!promised.is_empty(), "even the first was refused");
    let calls = promised.len();
    for ticket in promised {
        let call = rig.upstream.call();
        assert!(call.body == request.body);
        rig.assert_leads_to(&ticket, call);
    }
    rig.upstream.assert_calls(calls);
    rig.forwarded(request);
}

#[test]
fn queued_bodies_count_towards_the_memory_limit() {
    assert_fills_up(with_room("memory", 2), post("/", pattern(MIB / 8)), 17);
}

#[test]
fn queued_heads_count_towards_the_memory_limit() {
    let request = post("/", "").with("X-Padding", "x".repeat(32 * 1024));
    assert_fills_up(with_room("memory", 2), request, 65);
}

#[test]
fn queued_large_bodies_count_towards_the_disk_limit() {
    assert_fills_up(with_room("disk", 5), post("/", pattern(2 * MIB)), 3);
}

#[test]
fn joined_tickets_count_towards_the_memory_limit() {
    let (rig, code) = with_room("memory", 1);
    let (first, call) = rig.detach(get("/report"));
    let mut client = rig.connect();
    // No ticket can be smaller than 64 bytes.
    let mut responses = (0..MIB / 64).map(|_| client.fetch(get("/report").asynchronous()));
    let refusal = responses.find(|response| response.status() != 202);
    assert_refused(&refusal.expect("a refusal"), code);
    rig.complete(call, first);
}

/// Starts six jobs, then ends each with `result`, and only then collects them.
fn collect_six(limits: &str, result: &[u8]) -> Vec<Message> {
    let rig = Rig::detached(&format!("[limits]\n{limits}"));
    let jobs = (0..6).map(|n| rig.detach(get(&format!("/{n}"))));
    let (redirects, calls): (Vec<_>, Vec<_>) = jobs.unzip();
    for call in calls {
        rig.until_counted(JOBS_ENDED, || call.ok(result));
    }
    redirects.into_iter().map(|r| rig.follow(r)).collect()
}

#[test]
fn promised_results_go_to_disk_when_memory_is_full() {
    let result = pattern(MIB / 2);
    for response in collect_six("memory = '2MiB'", &result) {
        response.assert_ok(&result);
    }
}

#[test]
fn undelivered_results_are_never_evicted_to_make_room() {
    for (limits, size) in [
        ("memory = '2MiB'\ndisk = '256KiB'", MIB / 2),
        ("disk = '7MiB'", 2 * MIB),
    ] {
        let result = pattern(size);
        let responses = collect_six(limits, &result);
        responses[0].assert_ok(&result);
        responses[1].assert_ok(&result);
        assert_refused(&responses[5], "overloaded");
    }
}

#[test]
fn a_result_that_cannot_be_stored_at_all_fails_as_overloaded_and_leaves_nothing_behind() {
    let rig = Rig::detached("[limits]\ndisk = '2MiB'");
    let redirect = rig.uncollected(get("/huge"), reply(200, pattern(3 * MIB)));
    assert_refused(&rig.follow(redirect), "overloaded");
    let fits = pattern(MIB + 1);
    rig.exchange(get("/fits"), reply(200, &fits))
        .assert_ok(fits);
}

#[test]
fn quick_requests_leave_nothing_that_counts_towards_the_limit() {
    let rig = Rig::direct("[limits]\nmemory = '1MiB'");
    let body = pattern(MIB / 16);
    for n in 0..40 {
        let read = get(&format!("/{n}")).with_body(&body);
        rig.exchange(read, reply(200, &body)).assert_ok(&body);
    }
}

#[test]
fn at_the_connection_limit_jobs_go_on_the_log_says_so_once_and_accepting_resumes() {
    let rig = Rig::direct("[limits]\nconnections = 2");
    let (running, call) = rig.begin(get("/running"));
    let (other, other_call) = rig.begin(get("/other"));
    let waiting = ["/1", "/2", "/3"].map(|target| (target, rig.send(get(target))));
    rig.wait_for_log(NOT_ACCEPTING);

    let running = assert_answered(running, call, "done");
    rig.upstream.assert_calls(2);
    drop(running);
    for (target, client) in waiting {
        assert_answered(client, rig.upstream.call_to(target), "accepted");
    }
    assert_answered(other, other_call, "done");
    assert_eq!(rig.count_logged(NOT_ACCEPTING), 1);
}

#[test]
fn a_websocket_counts_towards_the_connection_limit() {
    let rig = Rig::direct("[limits]\nconnections = 1");
    let (mut socket, mut call) = rig.open_tunnel();
    let next = rig.send(get("/next"));
    rig.wait_for_log(NOT_ACCEPTING);
    socket.write("ping");
    assert_eq!(call.wire.read_bytes(4), b"ping");
    rig.upstream.assert_calls(1);
    drop((socket, call));
    assert_answered(next, rig.upstream.call(), "accepted");
}

#[cfg(target_os = "linux")]
#[test]
fn when_descriptors_run_out_jobs_go_on_the_log_says_so_once_and_accepting_resumes() {
    let rig = Rig::direct("");
    let (running, call) = rig.begin(get("/running"));
    // Lowered after the start, so that the process cannot plan for it.
    let open = std::fs::read_dir(format!("/proc/{}/fd", rig.pid()))
        .unwrap()
        .count() as u64;
    let limit = Some((open + 8, open + 8));
    rlimit::prlimit(rig.pid() as i32, rlimit::Resource::NOFILE, limit, None).unwrap();

    let crowd: Vec<_> = (0..20).map(|_| rig.connect()).collect();
    rig.wait_for_log(NOT_ACCEPTING);
    assert_answered(running, call, "done");
    // Each is closed by the proxy in turn, so in the end all their descriptors are free again.
    for mut client in crowd {
        client.half_close();
        client.assert_closed();
    }
    rig.forwarded(get("/afterwards"));
    assert_eq!(rig.count_logged(NOT_ACCEPTING), 1);
}
