//! What is written to the disk, who may read it, and when it goes.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;

use crate::files::{STORE, bytes_on_disk, is_on_disk, store_files};
use crate::rig::{MIB, Rig, assert_answered};
use crate::steps::{KEYED, eventually, payment};
use crate::stores::SQLITE;
use crate::support::{Launch, Message, Upstream, get, pattern, post, reply};

const PRIVATE: &str = "[[route]]\npath = '/private'\npersist = false";
const SECRETS: [&str; 3] = ["secret-token", "secret-body", "secret-query"];

fn with_secrets(path: &str, copies: usize) -> Message {
    let [token, body, query] = SECRETS;
    post(&format!("{path}?{query}"), body.repeat(copies)).with("Authorization", token)
}

fn secrets_on_disk(rig: &Rig) -> [bool; 3] {
    SECRETS.map(|secret| is_on_disk(rig.directory(), secret))
}

/// Temporary files have no name, so only the process's descriptors show them.
fn temporary_files(rig: &Rig) -> Vec<PathBuf> {
    let descriptors = fs::read_dir(format!("/proc/{}/fd", rig.pid())).unwrap();
    let paths = descriptors.filter_map(|it| fs::read_link(it.ok()?.path()).ok());
    paths
        .filter(|path| path.to_string_lossy().ends_with("(deleted)"))
        .collect()
}

#[test]
fn the_store_flag_is_all_that_a_user_sets_up() {
    let upstream = Upstream::start();
    let launch = Launch::new(&["serve", "--listen", "127.0.0.1:0", "--hold", "20ms"]);
    let proxy = launch
        .args(&["--upstream", &upstream.url(), "--store", "sqlite:jobs.db"])
        .start();
    let rig = Rig { proxy, upstream };
    let redirect = rig.finished(get("/report"), reply(200, "kept"));
    rig.crash().follow(redirect).assert_ok("kept");
}

#[test]
fn a_relative_path_in_the_config_file_is_relative_to_that_file() {
    let upstream = Upstream::start();
    let config = format!("listen = '127.0.0.1:0'\nupstream = '{}'", upstream.url());
    let proxy = Launch::new(&["serve", "--config", "etc/longhold.toml"])
        .file("etc/longhold.toml", SQLITE.config(&config))
        .start();
    assert!(proxy.directory().join("etc").join(STORE).exists());
    assert!(store_files(proxy.directory()).is_empty());
}

#[test]
fn every_file_of_the_store_is_private_to_its_owner() {
    let rig = SQLITE.detached("");
    let _running = rig.detach(get("/report"));
    let names: Vec<_> = store_files(rig.directory()).into_keys().collect();
    let expected = ["", "-lock", "-shm", "-wal"].map(|suffix| format!("{STORE}{suffix}"));
    assert_eq!(names, expected);
    for name in names {
        let file = fs::metadata(rig.directory().join(&name)).unwrap();
        assert_eq!(file.permissions().mode() & 0o777, 0o600, "{name}");
    }
}

#[test]
fn requests_that_get_no_id_write_nothing() {
    let rig = SQLITE.direct("[[route]]\npath = '/passed'\nmode = 'pass'");
    let written = || {
        let mut files = store_files(rig.directory());
        files.retain(|name, _| !name.ends_with("-shm"));
        files
    };
    eventually("the new store is laid out", || {
        written().get("jobs.db-wal").is_some_and(Vec::is_empty)
    });
    let before = written();
    for _ in 0..20 {
        for request in [get("/quick"), post("/quick", "x"), get("/passed")] {
            rig.forwarded(request);
        }
    }
    let (client, call) = rig.begin_held(post("/slower", "x"));
    assert_answered(client, call, "within the first hold");
    assert!(written() == before, "the store's files have changed");
    rig.upstream.assert_calls(61);
}

#[test]
fn a_request_is_erased_from_every_file_once_its_job_has_ended() {
    for copies in [1, 200_000] {
        let rig = SQLITE.detached("");
        let (redirect, call) = rig.detach(with_secrets("/login", copies));
        // This job keeps a live row beside the one that is to be erased.
        let _other = rig.detach(get("/other"));
        assert!(is_on_disk(rig.directory(), "/other"));
        rig.complete(call, redirect.clone());
        eventually("it is erased", || secrets_on_disk(&rig) == [false; 3]);
        rig.crash().follow(redirect).assert_ok("the result");
    }
}

#[test]
fn a_queued_request_is_stored_until_it_has_run_even_across_a_crash() {
    let rig = SQLITE.detached("concurrency = 1");
    let _busy = rig.detach(post("/busy", ""));
    let redirect = rig.promise(with_secrets("/login", 1));
    assert_eq!(secrets_on_disk(&rig), [true; 3]);
    let rig = rig.crash();
    let _call = rig.upstream.call_to("/login?secret-query");
    let rig = rig.crash();
    rig.assert_interrupted(&redirect);
    eventually("it is erased", || secrets_on_disk(&rig) == [false; 3]);
}

#[test]
fn a_keyed_request_is_erased_while_its_key_still_replays() {
    let rig = SQLITE.direct(KEYED);
    let request = with_secrets("/pay", 1).with("Idempotency-Key", "k");
    rig.forwarded(request.clone());
    eventually("it is erased", || secrets_on_disk(&rig) == [false; 3]);
    rig.crash().assert_replays(request, "ok");
}

#[test]
fn disk_space_comes_back_after_results_expire() {
    let rig = SQLITE.detached("result_ttl = '5s'");
    let (redirect, call) = rig.detach(get("/large"));
    call.ok(pattern(8 * MIB));
    eventually("it is stored", || bytes_on_disk(rig.directory()) > 8 * MIB);
    rig.await_expiry(&redirect);
    eventually("the files shrink", || bytes_on_disk(rig.directory()) < MIB);
}

#[test]
fn an_expired_result_is_erased_from_every_file() {
    let rig = SQLITE.detached("result_ttl = '5s'");
    let (_, call) = rig.detach(get("/statement"));
    call.ok("secret-result");
    let is_stored = || is_on_disk(rig.directory(), "secret-result");
    eventually("it is stored", is_stored);
    eventually("it is erased", || !is_stored());
}

#[test]
fn persist_false_leaves_nothing_of_a_job_in_the_files() {
    let rig = SQLITE.detached(&format!("{KEYED}\n{PRIVATE}"));
    let request = with_secrets("/private/secret-path", 1);
    let (redirect, call) = rig.detach(request.with("Idempotency-Key", "secret-key"));
    assert!(!is_on_disk(rig.directory(), "secret-"));
    call.answer(reply(200, "secret-result").with("X-Owner", "secret-name"));
    rig.result(&redirect).assert_ok("secret-result");

    rig.finished(payment("k"), reply(200, "a stored result"));
    assert!(is_on_disk(rig.directory(), "a stored result"));
    assert!(!is_on_disk(rig.directory(), "secret-"));
    let rig = rig.crash();
    rig.follow(redirect).assert_problem(502, "job_lost");
    rig.upstream.assert_calls(2);
}

#[test]
fn persist_false_keeps_large_bodies_out_of_temporary_files() {
    let blocking = "[[route]]\npath = '/block'\nmode = 'block'";
    let rig = SQLITE.detached(&format!("{PRIVATE}\n{blocking}"));
    let large = pattern(2 * MIB);
    let (redirect, call) = rig.detach(post("/private", &large));
    assert!(call.body == large);
    assert_eq!(temporary_files(&rig), [] as [PathBuf; 0]);
    call.ok(&large);
    rig.follow(redirect).assert_ok(&large);
    assert_eq!(temporary_files(&rig), [] as [PathBuf; 0]);
    assert!(bytes_on_disk(rig.directory()) < MIB);

    // The same body on another route shows that such a file would have been seen.
    let _running = rig.begin(post("/block", &large));
    assert_eq!(temporary_files(&rig).len(), 1);
}
