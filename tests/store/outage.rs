//! While the store cannot be written. A limit on the size of files stands in for a full disk.

use std::time::Duration;

use rusqlite::Connection;

use crate::files::STORE;
use crate::rig::{MIB, assert_answered, assert_refused};
use crate::steps::{KEYED, payment};
use crate::stores::SQLITE;
use crate::support::{PATIENCE, get, pattern, post, reply};

#[test]
fn the_write_that_finds_the_disk_full_gets_no_id_and_is_sent_once() {
    for config in ["first_hold = '0s'", "first_hold = '200ms'"] {
        let rig = SQLITE.direct(config);
        rig.limit_files_to(0);
        let client = rig.send(post("/pay", ""));
        rig.await_store_down();
        assert_answered(client, rig.upstream.call_to("/pay"), "paid");

        // What the store failed to take must not reach it later as a job to run.
        rig.free_disk();
        let rig = rig.crash();
        rig.forwarded(get("/next"));
        rig.upstream.assert_saw(&["POST /pay", "GET /next"]);
    }
}

#[test]
fn hops_keep_going_while_new_requests_are_held_to_their_end() {
    let rig = SQLITE.hopping("");
    let (redirect, _call) = rig.detach(get("/earlier"));
    rig.fill_disk();
    let held = [get("/read"), post("/write", "")].map(|request| rig.begin(request));
    rig.hop(redirect, 3);
    for (client, call) in held {
        assert_answered(client, call, "with no redirect");
    }
    rig.upstream.assert_calls(4);
}

#[test]
fn a_keyed_write_gets_503_and_its_key_stays_free() {
    let rig = SQLITE.direct(KEYED);
    rig.limit_files_to(0);
    // The first finds the store down, and the second knows it.
    for key in ["first", "second"] {
        assert_refused(&rig.fetch(payment(key)), "store_unavailable");
    }
    rig.free_disk();
    rig.upstream.assert_calls(0);
    rig.forwarded(payment("first"));
    let rig = rig.crash();
    rig.forwarded(payment("second"));
    rig.assert_replays(payment("first"), "ok");
    rig.upstream.assert_calls(2);
}

#[test]
fn a_stored_result_is_still_served() {
    let rig = SQLITE.detached("");
    let redirect = rig.finished(get("/large"), reply(200, pattern(2 * MIB)));
    let rig = rig.crash();
    rig.fill_disk();
    rig.follow(redirect).assert_ok(pattern(2 * MIB));
    rig.upstream.assert_calls(2);
}

#[test]
fn a_result_is_served_at_once_and_written_later() {
    let rig = SQLITE.detached("");
    let (redirect, call) = rig.detach(post("/pay", ""));
    rig.limit_files_to(0);
    rig.complete(call, redirect.clone());
    rig.await_store_down();
    rig.free_disk();
    let rig = rig.crash();
    rig.follow(redirect).assert_ok("the result");
    rig.upstream.assert_calls(1);
}

#[test]
fn a_stored_write_waits_until_it_can_be_marked_as_running() {
    let rig = SQLITE.hopping("concurrency = 1");
    let (busy, call) = rig.detach(post("/busy", ""));
    let redirect = rig.promise(post("/pay", ""));
    rig.limit_files_to(0);
    rig.complete(call, busy);
    let redirect = rig.hop(redirect, 3);
    rig.upstream.assert_saw(&["POST /busy"]);
    rig.free_disk();
    rig.assert_runs("/pay", &redirect);
    rig.upstream.assert_calls(2);
}

#[test]
fn each_outage_is_logged_and_ids_are_handed_out_again_after_it() {
    let rig = SQLITE.detached("");
    for outage in 1..=2 {
        rig.fill_disk();
        rig.wait_for_nth_log(outage, "store is down");
        rig.free_disk();
        rig.wait_for_nth_log(outage, "store is back");
    }
    let redirect = rig.finished(get("/report"), reply(200, "kept"));
    rig.crash().follow(redirect).assert_ok("kept");
}

#[test]
fn a_disk_that_fills_in_mid_commit_loses_no_id_that_was_handed_out() {
    let rig = SQLITE.detached("concurrency = 1");
    let _busy = rig.detach(post("/busy", ""));
    let body = pattern(MIB / 2);
    let queued = rig.promise(post("/fits", &body));
    rig.limit_files_to(MIB as u64);
    let mut client = rig.send(post("/does-not-fit", pattern(MIB - 1)));
    rig.await_store_down();
    let rig = rig.crash();
    client.assert_closed();
    rig.assert_runs("/fits", &queued);
    assert!(rig.upstream.seen()[1].body == body);
    rig.forwarded(get("/next"));
    rig.upstream.assert_calls(3);
}

#[test]
fn sigterm_ends_the_process_although_a_result_cannot_be_written() {
    let rig = SQLITE.detached("drain_timeout = '200ms'");
    let (redirect, call) = rig.detach(post("/pay", ""));
    rig.limit_files_to(0);
    rig.complete(call, redirect.clone());
    rig.drain();
    let rig = rig.restart_after_exit();
    rig.assert_interrupted(&redirect);
    rig.upstream.assert_calls(1);
}

#[test]
fn an_operators_open_query_holds_up_no_id() {
    let rig = SQLITE.detached("");
    let operator = Connection::open(rig.directory().join(STORE)).unwrap();
    operator
        .execute_batch("BEGIN; SELECT count(*) FROM sqlite_schema")
        .unwrap();
    rig.finished(post("/pay", ""), reply(200, "paid"));
    assert_eq!(rig.count_logged("store is down"), 0);
}

#[test]
fn a_backup_that_takes_the_write_lock_for_a_moment_refuses_no_submit() {
    let rig = SQLITE.detached("");
    let backup = Connection::open(rig.directory().join(STORE)).unwrap();
    backup.busy_timeout(PATIENCE).unwrap();
    for _ in 0..10 {
        backup.execute_batch("BEGIN IMMEDIATE").unwrap();
        let mut client = rig.send(post("/pay", "").asynchronous());
        // Nothing shows that the commit is waiting, so the lock is held for as long as a backup holds it.
        std::thread::sleep(Duration::from_millis(20));
        backup.execute_batch("COMMIT").unwrap();
        client.response().assert_status(202);
    }
    assert_eq!(rig.count_logged("store is down"), 0);
}

#[test]
fn an_operators_write_lock_is_an_outage_that_ends_with_it() {
    let rig = SQLITE.detached(KEYED);
    let operator = Connection::open(rig.directory().join(STORE)).unwrap();
    operator.busy_timeout(PATIENCE).unwrap();
    operator.execute_batch("BEGIN IMMEDIATE").unwrap();
    assert_refused(&rig.fetch(payment("k")), "store_unavailable");
    rig.await_store_down();
    drop(operator);
    rig.await_store_up();
    rig.forwarded(payment("k"));
    rig.upstream.assert_calls(1);
}

#[test]
fn a_stored_write_that_must_wait_leaves_its_slot_to_other_requests() {
    let rig = SQLITE.hopping("concurrency = 1");
    let (busy, call) = rig.detach(post("/busy", ""));
    let writes = ["/first", "/second"].map(|path| (path, rig.promise(post(path, ""))));
    rig.limit_files_to(0);
    rig.complete(call, busy);
    rig.forwarded(get("/quick"));
    rig.free_disk();
    for (path, redirect) in writes {
        rig.assert_runs(path, &redirect);
    }
    (rig.upstream).assert_saw(&["POST /busy", "GET /quick", "POST /first", "POST /second"]);
}

#[test]
fn a_result_that_does_not_fit_keeps_no_other_off_the_disk() {
    let rig = SQLITE.detached("");
    // Enough for the temporary file, but not for the store's copy with its overhead.
    rig.limit_files_to(3 * MIB as u64 + 4096);
    let large = rig.uncollected(post("/large", ""), reply(200, pattern(3 * MIB)));
    rig.follow(large.clone()).assert_ok(pattern(3 * MIB));
    rig.wait_for_log("cannot take a large body");
    let small = rig.finished(post("/small", ""), reply(200, "kept"));
    let rig = rig.crash();
    rig.follow(small).assert_ok("kept");
    rig.assert_interrupted(&large);
    rig.upstream.assert_calls(2);
}
