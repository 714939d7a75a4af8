//! A credential leaves the raw bytes of every file soon after no ticket needs it. No test here sends
//! anything while it waits, unless it says so.

use std::path::Path;
use std::sync::Arc;
use std::thread;

use rusqlite::{Connection, OpenFlags};
use serde_json::json;

use crate::files::{STORE, is_on_disk};
use crate::jobs::Jobs;
use crate::rig::{MIB, Rig};
use crate::steps::{KEYED, eventually, payment, session};
use crate::stores::SQLITE;
use crate::support::browser::Browser;
use crate::support::metrics::JOBS_ENDED;
use crate::support::tickets::{BASE, BATCH, RENDER, Ticket, batch};
use crate::support::{Message, Proxy, Upstream, get, pattern, post, reply, request, seeded};

/// Begins every credential, so that one search finds any of them.
const SECRET: &str = "secret-";
/// Within a page, over several pages, and in a temporary file.
const BODY_SIZES: [usize; 3] = [20, 20_000, 5 * MIB];

fn with_secrets(method: &str, path: &str, size: usize) -> Message {
    request(method, &format!("{path}?key=secret-query"))
        .with("Authorization", "secret-token")
        .with_body("secret-body".repeat(size / 11))
}

fn read() -> Message {
    get("/report?key=secret-query").with("Authorization", "secret-token")
}

#[track_caller]
fn assert_stored(rig: &Rig) {
    for secret in ["secret-query", "secret-token"] {
        assert!(is_on_disk(rig.directory(), secret), "{secret}");
    }
}

#[track_caller]
fn await_erasure(directory: &Path) {
    eventually("it is erased", || !is_on_disk(directory, SECRET));
}

fn open_to_read(rig: &Rig) -> Connection {
    let file = rig.directory().join(STORE);
    let reader = Connection::open_with_flags(file, OpenFlags::SQLITE_OPEN_READ_ONLY).unwrap();
    reader.execute_batch("BEGIN").unwrap();
    let count = "SELECT count(*) FROM history";
    let rows: u32 = reader.query_row(count, [], |row| row.get(0)).unwrap();
    assert!(rows > 0);
    reader
}

#[test]
fn a_write_goes_when_its_job_ends_although_nobody_collects_the_result() {
    let rig = SQLITE.direct("");
    for size in BODY_SIZES {
        let (ticket, call) = rig.run(with_secrets("POST", "/login", size));
        assert_stored(&rig);
        call.ok("welcome");
        await_erasure(rig.directory());
        rig.outcome(&ticket).assert_ok("welcome");
    }
}

#[test]
fn a_cancelled_request_goes_whether_it_was_queued_or_running() {
    let rig = SQLITE.direct("concurrency = 1");
    for size in BODY_SIZES {
        let (running, _call) = rig.run(with_secrets("POST", "/running", size));
        let queued = rig.accept(with_secrets("POST", "/queued", size));
        assert_stored(&rig);
        rig.tell(queued.cancel());
        rig.tell(running.cancel());
        await_erasure(rig.directory());
    }
}

#[test]
fn a_request_that_timed_out_goes_whether_it_was_queued_or_running() {
    let rig = SQLITE.direct("concurrency = 1\ntimeout = '3s'\nqueue_timeout = '1s'");
    let (running, _call) = rig.run(with_secrets("POST", "/running", 20));
    let queued = rig.accept(with_secrets("POST", "/queued", 20));
    assert_stored(&rig);
    await_erasure(rig.directory());
    rig.outcome(&queued).assert_problem(503, "queue_timeout");
    rig.outcome(&running)
        .assert_problem(504, "upstream_timeout");
}

#[test]
fn joined_reads_go_while_their_result_is_cached() {
    let rig = SQLITE.direct("cache_ttl = '1h'");
    let (first, call) = rig.run(read());
    let second = rig.accept(read());
    assert_stored(&rig);
    call.ok("for both");
    await_erasure(rig.directory());
    rig.outcome(&first).assert_ok("for both");
    rig.outcome(&second).assert_ok("for both");
    rig.upstream.assert_calls(1);
}

/// While a retry could take a private result, its ticket needs the request, to send it again. That
/// ends after a minute, or sooner in the ways that this test uses.
#[test]
fn a_read_with_a_private_result_goes_once_no_retry_can_take_that_result() {
    let endings: [fn(&Rig, &Ticket); 3] = [
        |rig, ticket| drop(rig.tell(ticket.get("result"))),
        |rig, ticket| drop(rig.tell(request("HEAD", &ticket.path("result")))),
        |rig, _| {
            rig.forwarded(post("/report", "makes the result stale"));
            rig.forwarded(read());
        },
    ];
    for end_retries in endings {
        let rig = SQLITE.direct("");
        let ticket = rig.run_to_end(read(), session("1"));
        end_retries(&rig, &ticket);
        await_erasure(rig.directory());
        rig.outcome(&ticket).assert_ok("1");
    }
}

#[test]
fn a_read_goes_while_its_stream_is_still_open() {
    let rig = SQLITE.detached("");
    let (redirect, mut call) = rig.detach(read());
    assert_stored(&rig);
    let mut client = rig.hold(get(redirect.location()));
    call.begin_chunked("Content-Type", "text/event-stream");
    call.wire.write("2\r\n:\n\r\n");
    client.response_head().assert_status(200);
    await_erasure(rig.directory());
}

#[test]
fn a_request_goes_while_its_client_is_slow_to_read_the_result() {
    let rig = SQLITE.direct(KEYED);
    let keyed = with_secrets("POST", "/export", 20).with("Idempotency-Key", "k");
    let (mut client, call) = rig.begin(keyed);
    assert_stored(&rig);
    call.ok(vec![b'x'; 16 * MIB]);
    client.response_head().assert_status(200);
    await_erasure(rig.directory());
}

#[test]
fn a_keyed_request_of_any_size_goes_and_its_key_is_never_stored() {
    let rig = SQLITE.direct(KEYED);
    for size in BODY_SIZES {
        let key = format!("secret-key-{size}");
        let keyed = with_secrets("POST", "/pay", size).with("Idempotency-Key", key);
        let (ticket, call) = rig.run(keyed.clone());
        assert_stored(&rig);
        call.ok("paid");
        rig.outcome(&ticket).assert_ok("paid");
        rig.assert_replays(keyed, "paid");
        await_erasure(rig.directory());
    }
}

#[test]
fn a_request_goes_when_its_callback_comes() {
    let rig = SQLITE.direct(&format!("{BASE}\n{RENDER}"));
    let (_, seen) = rig.awaiting(with_secrets("POST", "/render", 20));
    assert_stored(&rig);
    rig.tell(seen.callback("rendered"));
    await_erasure(rig.directory());
}

#[test]
fn a_batch_and_its_parts_go_whether_it_ends_or_is_cancelled() {
    let rig = SQLITE.direct(BATCH);
    let parts = json!([
        {"url": "/a?key=secret-query", "headers": {"X-Key": "secret-header"}},
        {"url": "/b", "method": "POST", "body": "secret-body"},
    ]);
    for is_cancelled in [true, false] {
        let ticket = rig.accept(batch(parts.clone()).with("Authorization", "secret-token"));
        let [first, second] = rig.calls();
        assert_stored(&rig);
        first.answer(session("1"));
        match is_cancelled {
            true => drop(rig.tell(ticket.cancel())),
            false => second.ok("2"),
        }
        await_erasure(rig.directory());
    }
}

#[test]
fn the_cookie_of_an_expired_result_goes() {
    let rig = SQLITE.direct(&format!("result_ttl = '3s'\n{KEYED}\n{BATCH}"));
    let keyed = post("/pay", "").with("Idempotency-Key", "k");
    let one_part = batch(json!([{"url": "/login"}]));
    for request in [get("/login"), post("/login", ""), keyed, one_part] {
        let answer = reply(200, "").with("Set-Cookie", "sid=secret-cookie");
        rig.run_to_end(request.with("Authorization", "alice"), answer);
        assert!(is_on_disk(rig.directory(), "secret-cookie"));
        await_erasure(rig.directory());
    }
}

#[test]
fn the_cookie_of_a_keyed_result_goes_with_its_first_ticket_while_the_key_still_replays() {
    let mut rig = SQLITE.direct(KEYED);
    for size in BODY_SIZES {
        let (keyed, body) = (payment(&size.to_string()), pattern(size));
        let answer = reply(200, &body).with("Set-Cookie", "sid=secret-cookie");
        let response = rig.exchange(keyed.clone(), answer.with("X-Receipt", "7"));
        response.assert_header("Set-Cookie", "sid=secret-cookie");
        if size == BODY_SIZES[0] {
            rig = rig.crash();
        }
        await_erasure(rig.directory());
        rig = rig.crash();
        rig.fetch(keyed)
            .assert_ok(body)
            .assert_header("X-Receipt", "7");
    }
}

#[test]
fn the_cookie_of_a_keyed_result_stays_for_the_id_that_has_not_collected_it() {
    let rig = SQLITE.direct(KEYED);
    let ticket = rig.run_to_end(payment("k"), session("1"));
    let erased = reply(200, "").with("Set-Cookie", "sid=secret-cookie");
    rig.exchange(payment("another"), erased);
    await_erasure(rig.directory());
    let result = rig.crash().outcome(&ticket);
    result.assert_header("Set-Cookie", "sid=1; Path=/");
}

#[test]
fn what_a_crash_left_behind_goes_after_the_restart() {
    let mut rig = SQLITE.direct("");
    for size in BODY_SIZES {
        let _running = rig.run(with_secrets("POST", "/running", size));
        rig.run_to_end(with_secrets("POST", "/ended", size), reply(200, ""));
        assert_stored(&rig);
        rig = rig.crash();
        await_erasure(rig.directory());
    }
}

#[test]
fn a_reader_holds_up_erasure_only_while_it_reads() {
    let rig = SQLITE.direct("");
    let (ticket, call) = rig.run(with_secrets("POST", "/login", 20));
    assert!(Jobs::of(rig.directory()).output("list").contains("/login"));
    let reader = open_to_read(&rig);
    call.ok("welcome");
    rig.outcome(&ticket).assert_ok("welcome");
    reader.execute_batch("COMMIT").unwrap();
    await_erasure(rig.directory());
}

#[test]
fn a_clean_stop_leaves_nothing_even_if_a_reader_has_the_file_open() {
    let rig = SQLITE.direct("");
    let (ticket, call) = rig.run(with_secrets("POST", "/login", 20));
    let reader = open_to_read(&rig);
    reader.execute_batch("COMMIT").unwrap();
    call.ok("welcome");
    rig.outcome(&ticket).assert_ok("welcome");
    let stopped = rig.shut_down();
    assert!(!is_on_disk(stopped.directory(), SECRET));
}

/// History is forgotten as fast as it is made, so the writer nearly always has more to tidy.
#[test]
fn a_request_goes_while_the_store_is_never_idle() {
    let upstream = Upstream::answering(|call| call.ok("done"));
    let config = SQLITE.config("history = '1ms'\nresult_ttl = '1ms'");
    let proxy = Proxy::start(&upstream, &config);
    thread::scope(|scope| {
        let watcher = Arc::new(scope.spawn(|| {
            proxy.await_at_least(JOBS_ENDED, 1500);
            proxy.accept(with_secrets("POST", "/login", 20));
            await_erasure(proxy.directory());
        }));
        for _ in 0..8 {
            let (watcher, mut client) = (watcher.clone(), proxy.connect());
            scope.spawn(move || {
                while !watcher.is_finished() {
                    client.fetch(post("/other", "x").asynchronous());
                }
            });
        }
    });
}

/// SQLite moves rows between pages as their neighbours come and go, and may leave copies behind.
#[test]
fn rows_that_moved_between_pages_leave_no_copy() {
    let rig = SQLITE.direct("concurrency = 1");
    let _busy = rig.run(post("/busy", ""));
    let mut doomed = Vec::new();
    for number in 0..400 {
        let random = |what, bound| seeded(&format!("{what} {number}"), bound) as usize;
        let stays = number % 5 == 0;
        let text = |what, bound| match stays {
            true => "public-".repeat(1 + random(what, bound)),
            false => SECRET.repeat(1 + random(what, bound)),
        };
        let request = post(&format!("/a?{}", text("query", 40)), text("body", 700));
        let ticket = rig.accept(request.with("Authorization", text("token", 200)));
        doomed.extend((!stays).then_some(ticket));
        if number % 3 == 2 {
            rig.tell(
                doomed
                    .swap_remove(random("victim", doomed.len() as u64))
                    .cancel(),
            );
        }
    }
    for ticket in doomed {
        rig.tell(ticket.cancel());
    }
    await_erasure(rig.directory());
    assert!(is_on_disk(rig.directory(), "public-"));
}

#[test]
fn a_pages_cookie_goes_once_its_browser_has_had_it() {
    let (rig, mut browser) = (SQLITE.detached(""), Browser::default());
    let redirect = browser.send(&rig, post("/login", "secret-body"));
    rig.upstream
        .call()
        .answer(reply(200, "welcome").with("Set-Cookie", "sid=secret-session"));
    eventually("it is stored", || {
        is_on_disk(rig.directory(), "secret-session")
    });
    browser
        .open(&rig, redirect.location())
        .assert_header("Set-Cookie", "sid=secret-session; Path=/");
    await_erasure(rig.directory());
    browser.reload(&rig.crash()).assert_ok("welcome");
}
