//! The store of a server whose settings name none.

use std::fs;
use std::net::SocketAddr;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use tempfile::TempDir;

use crate::rig::{Rig, assert_mentions};
use crate::steps::eventually;
use crate::support::checking::{assert_fails, assert_passes};
use crate::support::{Launch, Upstream, get, post, reply};

const MEMORY_IS_NAMED: &str = r#"store = "memory""#;

/// A state folder that several commands share.
struct State(TempDir);

impl State {
    fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    fn path(&self, name: &str) -> String {
        self.0.path().join(name).display().to_string()
    }

    fn give(&self, launch: Launch) -> Launch {
        launch.env("STATE_DIRECTORY", &self.path(""))
    }

    fn jobs(&self) -> Launch {
        self.give(Launch::new(&["jobs", "list"]))
    }

    /// A server that has completed one job, for `path`.
    fn server_with_job(&self, path: &str) -> Rig {
        let rig = start(|launch| self.give(launch));
        rig.finished(get(path), reply(200, "done"));
        rig
    }
}

fn config(upstream: &str) -> String {
    format!(
        "upstream = '{upstream}'\nlisten = '127.0.0.1:0'\nhold = '5m'\nfirst_hold = '0s'
         concurrency = 1\nhistory = 'forever'"
    )
}

fn command(name: &str, upstream: &str) -> Launch {
    Launch::new(&[name, "--config", "longhold.toml"])
        .file("longhold.toml", config(upstream))
        .with_admin()
}

/// For a command that sends nothing.
fn idle(name: &str) -> Launch {
    command(name, "http://127.0.0.1:9")
}

fn start(prepare: impl FnOnce(Launch) -> Launch) -> Rig {
    let upstream = Upstream::start();
    let proxy = prepare(command("serve", &upstream.url())).start();
    Rig { proxy, upstream }
}

fn name_for(address: SocketAddr) -> String {
    format!("jobs-127.0.0.1_{}.db", address.port())
}

fn file_of(rig: &Rig) -> PathBuf {
    let folder = rig.directory().join("state/longhold");
    folder.join(name_for(rig.address))
}

fn mode(path: &Path) -> u32 {
    fs::metadata(path).unwrap().permissions().mode() & 0o777
}

#[test]
fn a_queued_write_and_a_waiting_result_survive_a_crash() {
    // The test keeps the socket, so that no other can take the port between the two processes.
    let rig = start(Launch::socket_activated);
    let finished = rig.finished(get("/report"), reply(200, "kept"));
    let (running, _call) = rig.detach(post("/running", ""));
    let queued = rig.promise(post("/queued", "10 EUR"));

    let rig = rig.crash();
    rig.assert_runs("/queued", &queued);
    rig.result(&finished).assert_ok("kept");
    rig.assert_interrupted(&running);
    let calls = ["GET /report", "POST /running", "POST /queued"];
    rig.upstream.assert_saw(&calls);
}

#[test]
fn the_file_is_named_in_the_log_and_only_its_owner_can_reach_it() {
    let rig = start(|launch| launch);
    let _running = rig.detach(get("/report"));
    let file = file_of(&rig);
    rig.wait_for_log(&format!("the store is sqlite:{}", file.display()));
    for suffix in ["db", "db-wal", "db-shm", "db-lock"] {
        assert_eq!(mode(&file.with_extension(suffix)), 0o600, "{suffix}");
    }
    for created in file.ancestors().skip(1).take(2) {
        assert_eq!(mode(created), 0o700, "{created:?}");
    }
}

#[test]
fn a_quick_success_writes_nothing() {
    let rig = start(|launch| launch.env("LONGHOLD_FIRST_HOLD", "5m"));
    let read = |suffix| fs::read(file_of(&rig).with_extension(suffix)).ok();
    eventually("the new store is laid out", || {
        read("db-wal").is_some_and(|it| it.is_empty())
    });
    let before = ["db", "db-wal"].map(read);
    rig.forwarded(get("/quick"));
    rig.forwarded(post("/quick", "x"));
    assert!(["db", "db-wal"].map(read) == before, "a file has changed");
}

#[test]
fn the_folder_is_systemds_or_else_the_xdg_one_or_else_below_home() {
    let root = State::new();
    let [first, second, xdg, home] = ["first", "second", "xdg", "home"].map(|it| root.path(it));
    let below_home = "home/.local/state/longhold";
    for (state_directory, xdg_state_home, expected) in [
        (&*first, &*xdg, "first"),
        (&format!("{first}:{second}"), &xdg, "first"),
        ("", &xdg, "xdg/longhold"),
        ("", "", below_home),
        ("", "relative", below_home),
    ] {
        let launch = idle("serve").env("STATE_DIRECTORY", state_directory);
        let launch = launch.env("XDG_STATE_HOME", xdg_state_home);
        let proxy = launch.env("HOME", &home).start();
        let file = Path::new(&root.path(expected)).join(name_for(proxy.address));
        assert!(file.exists(), "{file:?}");
    }
}

#[test]
fn with_no_folder_to_be_had_only_a_named_store_starts() {
    let homeless = |name| idle(name).env("XDG_STATE_HOME", "").env("HOME", "");
    for name in ["serve", "check"] {
        assert_fails(&homeless(name).run(), &["STATE_DIRECTORY", MEMORY_IS_NAMED]);
    }
    let launch = homeless("serve").env("LONGHOLD_HISTORY", "1d");
    let proxy = launch.args(&["--store", "memory"]).start();
    assert_eq!(fs::read_dir(proxy.directory()).unwrap().count(), 1);
}

#[test]
fn a_folder_that_cannot_be_made_stops_the_start() {
    let exit = idle("serve").file("state", "a file").run();
    assert_fails(&exit, &["state/longhold", MEMORY_IS_NAMED]);
}

#[test]
fn a_file_that_cannot_be_used_stops_the_start_and_is_left_alone() {
    let rig = start(Launch::socket_activated);
    let file = file_of(&rig);
    let launch = rig.shut_down();
    fs::write(&file, "somebody's notes").unwrap();
    assert_fails(&launch.run(), &[file.to_str().unwrap(), MEMORY_IS_NAMED]);
    assert_eq!(fs::read(file).unwrap(), b"somebody's notes");
}

#[test]
fn a_reload_does_not_take_the_store_for_changed() {
    let rig = start(|launch| launch);
    assert_mentions(&rig.logged_reload(|text| text), &["reloaded the config"]);
    assert_eq!(rig.count_logged("needs a restart"), 0);
}

#[test]
fn check_names_the_file_and_creates_nothing() {
    for (listen, named) in [
        ("0.0.0.0:80", "state/longhold/jobs-0.0.0.0_80.db"),
        ("[::1]:8080", "state/longhold/jobs-__1_8080.db"),
        ("127.0.0.1:0", "state/longhold, named for the port"),
    ] {
        let launch = idle("check").args(&["--offline", "--listen", listen]);
        assert_passes(&launch.run(), &[named]);
        assert!(!launch.directory().join("state").exists());
    }
}

#[test]
fn the_demo_leaves_nothing_behind() {
    let demo = Launch::new(&["demo", "--listen", "127.0.0.1:0"]).start();
    assert_eq!(fs::read_dir(demo.directory()).unwrap().count(), 0);
}

#[test]
fn jobs_finds_the_only_store_with_no_flag_whether_or_not_its_server_runs() {
    let state = State::new();
    assert_fails(&state.jobs().run(), &["no store in", "--store"]);
    let rig = state.server_with_job("/report");
    assert_passes(&state.jobs().run(), &["/report"]);
    let config = rig.directory().join("longhold.toml");
    let _stopped = rig.shut_down();
    assert_passes(&state.jobs().run(), &["/report"]);
    let with_config = state.jobs().args(&["--config", config.to_str().unwrap()]);
    assert_passes(&with_config.run(), &["/report"]);
}

#[test]
fn two_servers_have_a_store_each_and_jobs_chooses_by_address() {
    let state = State::new();
    let servers = ["/first", "/second"].map(|path| (state.server_with_job(path), path));
    let undecided = state.jobs().run();
    for (rig, path) in &servers {
        let address = rig.address.to_string();
        assert_fails(&undecided, &[&address, "--listen"]);
        let in_file = state.jobs().file("a.toml", format!("listen = '{address}'"));
        for launch in [
            state.jobs().args(&["--listen", &address]),
            state.jobs().env("LONGHOLD_LISTEN", &address),
            in_file.args(&["--config", "a.toml"]),
        ] {
            let exit = launch.args(&["--format", "jsonl"]).run();
            assert_passes(&exit, &[path]);
            assert_eq!(exit.stdout.lines().count(), 1);
        }
    }
}

#[test]
fn jobs_never_reads_another_store_than_that_of_the_address_it_was_given() {
    let state = State::new();
    let rig = state.server_with_job("/report");
    let exit = state.jobs().args(&["--listen", "127.0.0.1:1"]).run();
    let there_is = rig.address.to_string();
    assert_fails(&exit, &["127.0.0.1:1 has no store", &there_is]);
}

#[test]
fn among_several_stores_jobs_reads_that_of_the_default_address_and_says_so() {
    let state = State::new();
    let (moved, other) = (state.server_with_job("/a"), state.server_with_job("/b"));
    let file = state.path(&name_for(moved.address));
    moved.shut_down();
    fs::rename(file, state.path("jobs-127.0.0.1_8080.db")).unwrap();
    let exit = state.jobs().run();
    assert_passes(&exit, &["/a"]);
    let addresses = ["127.0.0.1:8080", &other.address.to_string()];
    assert_mentions(&exit.stderr, &addresses);
}
