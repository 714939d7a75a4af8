//! Pausing a route, through the admin listener and with the command.

use crate::checking::{assert_fails, assert_passes};
use crate::events::Events;
use crate::queues::{DEFAULT, write};
use crate::rig::{Rig, assert_mentions, assert_refused};
use crate::server::Server;
use crate::stores::{REDIS, SQLITE, Store};
use crate::support::{Exit, Launch, Message, get, post};

const REPORTS: &str = "[[route]]\nname = 'reports'\npath = '/reports'";

on_every_store! {
    a_paused_route_accepts_and_queues_until_it_is_resumed,
    a_pause_lets_a_running_call_finish_and_starts_no_other,
    a_pause_does_not_hold_up_another_route_of_the_same_upstream,
    the_status_the_events_and_the_page_say_that_the_route_is_paused,
    a_paused_queue_keeps_its_limits,
    a_pause_outlasts_a_reload_that_changes_its_route,
    a_name_is_percent_encoded,
}

fn a_paused_route_accepts_and_queues_until_it_is_resumed(store: Store) {
    let rig = store.direct("concurrency = 1");
    // The second time changes nothing.
    for _ in 0..2 {
        let answer = rig.switch(DEFAULT, "pause").assert_status(200).json();
        assert!(answer["route"] == DEFAULT && answer["paused"] == true);
    }
    let tickets = rig.accept_writes(["/1", "/2"]);
    let mut held = rig.admit(get("/3"));
    rig.await_load(DEFAULT, 3, 0);
    rig.upstream.assert_calls(0);

    let answer = rig.switch(DEFAULT, "resume").assert_status(200).json();
    assert_eq!(answer["paused"], false);
    rig.upstream.serve_in_order(&["/1", "/2", "/3"]);
    rig.assert_echoed(&tickets, &["/1", "/2"]);
    held.response().assert_ok("/3");
}

fn a_pause_lets_a_running_call_finish_and_starts_no_other(store: Store) {
    let rig = store.direct("concurrency = 1");
    let (running, call) = rig.run(write("/running"));
    let next = rig.accept(write("/next"));
    rig.pause(DEFAULT);
    rig.assert_leads_to(&running, call);
    rig.await_load(DEFAULT, 1, 0);
    rig.await_reason(&next, "paused");
    rig.upstream.assert_calls(1);
}

fn a_pause_does_not_hold_up_another_route_of_the_same_upstream(store: Store) {
    let rig = store.direct(&format!("concurrency = 1\n{REPORTS}"));
    rig.pause("reports");
    rig.accept(get("/reports/1"));
    rig.forwarded(write("/order"));
    rig.upstream.assert_saw(&["POST /order"]);
    assert_eq!(rig.route("reports")["paused"], true);
    assert_eq!(rig.route(DEFAULT)["paused"], false);
}

fn the_status_the_events_and_the_page_say_that_the_route_is_paused(store: Store) {
    let rig = store.direct("concurrency = 1");
    let _running = rig.run(get("/busy"));
    let ticket = rig.accept(get("/report"));
    let mut events = Events::open(rig.connect(), ticket.get("events"));
    events.until(|status| status["queue_reason"] == "concurrency");
    rig.pause(DEFAULT);
    events.until(|status| status["queue_reason"] == "paused");
    assert_eq!(rig.status(&ticket)["queue_reason"], "paused");
    assert_mentions(&rig.page(&ticket), &["paused"]);
    rig.resume(DEFAULT);
    events.until(|status| status["queue_reason"] == "concurrency");
}

fn a_paused_queue_keeps_its_limits(store: Store) {
    let brief = format!("{REPORTS}\nqueue_timeout = '100ms'");
    let rig = store.direct(&format!("max_queue = 1\n{brief}"));
    rig.pause(DEFAULT);
    rig.pause("reports");
    rig.fetch(get("/reports"))
        .assert_problem(503, "queue_timeout");
    rig.accept(write("/1"));
    assert_refused(&rig.fetch(write("/2")), "queue_full");
    rig.upstream.assert_calls(0);
}

fn a_pause_outlasts_a_reload_that_changes_its_route(store: Store) {
    let rig = store.direct(&format!("concurrency = 1\n{REPORTS}"));
    rig.pause("reports");
    let before = rig.accept(write("/reports/1"));
    rig.reload("path = '/reports'", "path = '/exports'");
    let after = rig.accept(write("/exports/2"));
    rig.await_reason(&before, "paused");
    rig.await_reason(&after, "paused");
    rig.upstream.assert_calls(0);
    rig.resume("reports");
    rig.upstream.serve_in_order(&["/reports/1", "/exports/2"]);
    rig.assert_echoed(&[before, after], &["/reports/1", "/exports/2"]);
}

fn a_name_is_percent_encoded(store: Store) {
    let routes = "[[route]]\npath = '/v1/a'\n[[route]]\npath = '/b'\nname = 'Büro 50% a+b?'";
    let rig = store.direct(routes);
    for (encoded, name, target) in [
        ("%2Fv1%2fa", "/v1/a", "/v1/a"),
        ("B%C3%BCro%2050%25%20a+b%3F", "Büro 50% a+b?", "/b"),
    ] {
        assert_eq!(rig.switch(encoded, "pause").json()["route"], name);
        let ticket = rig.accept(get(target));
        rig.await_reason(&ticket, "paused");
        rig.resume(encoded);
        rig.assert_leads_to(&ticket, rig.upstream.call_to(target));
    }
}

#[test]
fn an_unknown_route_and_one_with_no_queue_cannot_be_paused() {
    let rig = Rig::direct("[[route]]\nname = 'live'\npath = '/live'\nmode = 'pass'");
    for (name, verb) in [("nobody", "pause"), ("nobody", "resume"), ("%FF", "pause")] {
        rig.switch(name, verb).assert_problem(404, "unknown_route");
    }
    rig.switch("live", "pause").assert_status(409);
    assert_eq!(rig.route("live")["can_pause"], false);
    assert_eq!(rig.route(DEFAULT)["can_pause"], true);
    rig.forwarded(get("/live"));
}

#[test]
fn only_a_post_with_the_token_to_the_admin_listener_pauses() {
    const PATH: &str = "/routes/default/pause";
    let rig = Rig::direct("[admin]\nlisten = '127.0.0.1:0'\ntoken = 'a-token-for-operators'");
    let signed = |it: Message| it.with("Authorization", "Bearer a-token-for-operators");
    rig.admin(post(PATH, "")).assert_status(401);
    rig.admin(signed(get(PATH)))
        .assert_status(405)
        .assert_header("Allow", "POST");
    assert_eq!(rig.forwarded(signed(post(PATH, ""))).target(), PATH);
    rig.forwarded(get("/still-moving"));
    rig.admin(signed(post(PATH, ""))).assert_status(200);
}

#[test]
fn a_page_of_another_site_cannot_pause() {
    let rig = Rig::direct("");
    let forged = post("/routes/default/pause", "")
        .with("Origin", "https://elsewhere.test")
        .with("Sec-Fetch-Site", "cross-site");
    rig.admin(forged).assert_status(403);
    assert_eq!(rig.route(DEFAULT)["paused"], false);
}

#[track_caller]
fn command(rig: &Rig, verb: &str, name: &str) -> Exit {
    let admin = rig.admin_address().to_string();
    Launch::new(&[verb, name, "--admin-listen", &admin]).run()
}

#[test]
fn the_commands_pause_and_resume_a_route_by_its_plain_name() {
    let rig = Rig::direct("[[route]]\npath = '/v1/reports'");
    let exit = command(&rig, "pause", "/v1/reports");
    assert_passes(&exit, &["/v1/reports", "paused"]);
    let ticket = rig.accept(get("/v1/reports"));
    rig.await_reason(&ticket, "paused");

    let config = format!("[admin]\nlisten = '{}'", rig.admin_address());
    let resume = Launch::new(&["resume", "/v1/reports", "--config", "mine.toml"]);
    assert_passes(&resume.file("mine.toml", config).run(), &["resumed"]);
    rig.assert_leads_to(&ticket, rig.upstream.call());
}

#[test]
fn the_command_says_why_it_could_not_pause() {
    let rig = Rig::direct(&format!("{REPORTS}\nmode = 'pass'"));
    let unknown = command(&rig, "pause", "report");
    assert_fails(&unknown, &["`report`", "`reports`", "`default`"]);
    assert_fails(&command(&rig, "pause", "reports"), &["pass"]);

    let gone = Server::down();
    let address = gone.authority();
    let exit = Launch::new(&["pause", "reports", "--admin-listen", &address]).run();
    assert_fails(&exit, &[&address]);
}

fn a_pause_and_a_resume_survive_a_crash(store: Store) {
    let rig = store.direct("");
    rig.pause(DEFAULT);
    // Nothing else is written before this crash.
    let rig = rig.crash();
    let ticket = rig.accept(write("/order"));
    let rig = rig.crash();
    rig.await_reason(&ticket, "paused");
    rig.upstream.assert_calls(0);
    rig.resume(DEFAULT);
    rig.assert_leads_to(&ticket, rig.upstream.call());
    let rig = rig.crash();
    assert_eq!(rig.route(DEFAULT)["paused"], false);
    rig.forwarded(write("/next"));
}

#[test]
fn a_pause_and_a_resume_survive_a_crash_on_sqlite() {
    a_pause_and_a_resume_survive_a_crash(SQLITE);
}

#[test]
#[ignore = "needs redis-server"]
fn a_pause_and_a_resume_survive_a_crash_on_redis() {
    a_pause_and_a_resume_survive_a_crash(REDIS);
}

#[test]
fn a_pause_that_the_disk_cannot_keep_gets_503() {
    let rig = SQLITE.hopping("");
    rig.fill_disk();
    let refused = rig.switch(DEFAULT, "pause");
    refused.assert_problem(503, "store_unavailable");
    rig.free_disk();
    rig.pause(DEFAULT);
    assert_eq!(rig.crash().route(DEFAULT)["paused"], true);
}
