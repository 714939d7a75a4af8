//! The commands that go through the admin listener, and shell completions.

use std::fs;

use crate::stores::{MEMORY, Store};
use crate::support::admin::ADMIN;
use crate::support::checking::{assert_fails, assert_passes};
use crate::support::jobs::Jobs;
use crate::support::rig::{Rig, assert_mentions};
use crate::support::{Launch, get, post, reply};

on_every_store! {
    jobs_cancel_finds_the_listener_and_its_token_in_the_config,
}

/// Puts the port that the listener got into the config file.
fn commands(rig: &Rig) -> Jobs {
    let file = rig.directory().join("longhold.toml");
    let known = format!("[admin]\nlisten = '{}'", rig.admin_address());
    fs::write(
        &file,
        fs::read_to_string(&file).unwrap().replace(ADMIN, &known),
    )
    .unwrap();
    Jobs::of(rig.directory())
}

fn jobs_cancel_finds_the_listener_and_its_token_in_the_config(store: Store) {
    let rig = store.detached(&format!("{ADMIN}\ntoken = 'sesame'"));
    let (redirect, _call) = rig.detach(post("/pay", "10 EUR"));
    let jobs = commands(&rig);
    assert_mentions(
        &jobs.output("cancel 1"),
        &["Job 1 is cancelled", "may still take effect"],
    );
    rig.result(&redirect).assert_problem(410, "cancelled");
    assert_mentions(&jobs.error("cancel 1"), &["already ended"]);
    assert_mentions(&jobs.error("cancel 2"), &["job 2 is not in the history"]);
}

#[test]
fn the_memory_stores_jobs_are_listed_shown_and_exported() {
    let rig = MEMORY.detached(&format!(
        "{ADMIN}\n[[route]]\nname = 'a&b ü'\npath = '/slow'\nconcurrency = 1"
    ));
    rig.finished(get("/past"), reply(201, "done"));
    let _running = rig.detach(get("/slow/0"));
    let mut client = rig.connect();
    for number in 1..=1100 {
        assert!(client.fetch(get(&format!("/slow/{number}"))).is_hop());
    }
    let jobs = commands(&rig);
    assert_eq!(
        jobs.column("list --limit 2 --format jsonl", "path"),
        ["/slow/1100", "/slow/1099"]
    );
    assert_eq!(
        jobs.column("export --state running --since 1h", "route"),
        ["a&b ü"]
    );
    assert_mentions(&jobs.output("show 1"), &["/past", "201", "completed"]);
    assert_mentions(&jobs.error("show 5000"), &["job 5000"]);
    let numbers: Vec<_> = jobs
        .records("export")
        .iter()
        .map(|it| it["job"].as_u64().unwrap())
        .collect();
    assert_eq!(numbers, Vec::from_iter(1..=1102));
    let address = rig.admin_address().to_string();
    let by_route = Launch::new(&[
        "jobs",
        "list",
        "--admin-listen",
        &address,
        "--route",
        "a&b ü",
    ]);
    assert_passes(&by_route.run(), &["/slow/1100"]);
}

#[test]
fn a_missing_listener_or_token_is_named() {
    let rig = Rig::direct(&format!("{ADMIN}\ntoken = 'sesame'"));
    let address = rig.admin_address().to_string();
    let list = || Launch::new(&["jobs", "list", "--admin-listen", &address]);
    assert_fails(&list().run(), &["LONGHOLD_ADMIN_TOKEN"]);
    assert_passes(
        &list().env("LONGHOLD_ADMIN_TOKEN", "sesame").run(),
        &["No jobs match"],
    );
    assert_fails(
        &Launch::new(&["jobs", "cancel", "1"]).run(),
        &["--admin-listen", "[admin]"],
    );
    drop(rig);
    assert_fails(
        &list().run(),
        &["no admin listener answers", &address, "refused"],
    );
}

#[test]
fn completions_know_the_commands_in_each_shell() {
    for shell in ["bash", "zsh", "fish", "elvish", "PowerShell"] {
        assert_passes(
            &Launch::new(&["completions", shell]).run(),
            &["serve", "cancel", "admin-listen"],
        );
    }
    assert_fails(&Launch::new(&["completions", "csh"]).run(), &["bash"]);
}
