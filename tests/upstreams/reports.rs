//! What the metrics, `/routes`, the dashboard's data and `check` say of servers and queues.

use crate::checking::{assert_passes, check, check_online};
use crate::queues::{DEFAULT, launch, listing, named, write};
use crate::rig::assert_mentions;
use crate::server::{HEALTH_PATH, Server};
use crate::stores::{MEMORY, Store};
use crate::support::{Proxy, get, reply};

const REASONS: [&str; 4] = ["paused", "upstream_down", "concurrency", "rate"];

on_every_store! {
    every_report_gives_the_one_reason_why_a_queue_stands,
    returns_to_the_queue_are_counted_by_cause,
}

fn server_up(upstream: &str, server: &Server) -> String {
    format!(
        r#"server_up{{server="{}",upstream="{upstream}"}}"#,
        server.url()
    )
}

/// What `check` prints for the config that `proxy` runs on.
#[track_caller]
fn check_running(proxy: &Proxy) -> String {
    let file = proxy.directory().join("longhold.toml");
    let config = std::fs::read_to_string(file).unwrap();
    let admin = proxy.admin_address();
    let exit = check_online(format!("{config}\n[admin]\nlisten = '{admin}'"));
    assert_passes(&exit, &[]);
    exit.stdout
}

#[track_caller]
fn assert_reported(proxy: &Proxy, reason: &str, words: &str) {
    let series = |it| format!(r#"queue_reason{{reason="{it}",route="default"}}"#);
    proxy.await_metric(&series(reason), 1);
    for other in REASONS.into_iter().filter(|it| *it != reason) {
        assert_eq!(proxy.metric(&series(other)), Some(0.0), "{other}");
    }
    assert_eq!(proxy.route(DEFAULT)["queue_reason"], reason);
    let dashboard = proxy.admin(get("/dashboard.json")).text();
    assert_mentions(&dashboard, &[&format!(r#""queue_reason":"{reason}""#)]);
    assert_mentions(&check_running(proxy), &["default: 1 queued", words]);
}

fn every_report_gives_the_one_reason_why_a_queue_stands(store: Store) {
    let (server, dead) = (Server::up(), Server::down());
    let keys = format!("server_concurrency = 1\nrate = '1/h'\n{HEALTH_PATH}");
    let proxy = named(store, "", &[&server], &keys);
    assert!(proxy.route(DEFAULT)["queue_reason"].is_null());
    assert_mentions(&check_running(&proxy), &["No job is queued"]);

    proxy.accept_writes(["/1", "/2"]);
    let call = server.call();
    assert_reported(&proxy, "concurrency", "every slot is taken");
    call.echo();
    assert_reported(&proxy, "rate", "rate holds it back");
    proxy.reload(&server.url(), &dead.url());
    assert_reported(&proxy, "upstream_down", "no server of its upstream is up");
    assert_eq!(proxy.metric(r#"route_paused{route="default"}"#), Some(0.0));
    proxy.pause(DEFAULT);
    assert_reported(&proxy, "paused", "the route is paused");
    assert_eq!(proxy.metric(r#"route_paused{route="default"}"#), Some(1.0));
}

fn returns_to_the_queue_are_counted_by_cause(store: Store) {
    let (first, second) = (Server::down(), Server::up());
    let proxy = named(
        store,
        "retry = { on = [503], backoff = '1ms' }",
        &[&first],
        "",
    );
    let series = |cause| format!(r#"requeued_total{{cause="{cause}",route="default"}}"#);
    let ticket = proxy.accept(get("/report"));
    proxy.await_metric(&series("unconnected"), 1);
    first.start();
    first.call().answer(reply(503, "busy"));
    let _call = first.call();
    proxy.reload(&listing(&[&first]), &listing(&[&first, &second]));
    first.kill();
    second.serve_in_order(&["/report"]);
    proxy.outcome(&ticket).assert_ok("/report");
    for cause in ["unconnected", "retry", "server_lost"] {
        proxy.await_metric(&series(cause), 1);
    }
    proxy.await_at_least("jobs_total", 1);
    assert_eq!(proxy.total("jobs_total"), 1);
}

#[test]
fn each_servers_health_is_shown_as_it_changes() {
    let (up, down) = (Server::up(), Server::down());
    let proxy = named(MEMORY, "", &[&up, &down], HEALTH_PATH);
    proxy.await_metric(&server_up("api", &up), 1);
    proxy.await_server(&down, "down");
    assert_eq!(proxy.metric(&server_up("api", &down)), Some(0.0));
    let listed = proxy.server(&down);
    assert_eq!(listed["upstream"], "api");
    assert_mentions(&listed["cause"].to_string(), &["refused"]);
    let dashboard = proxy.admin(get("/dashboard.json")).text();
    assert_mentions(&dashboard, &[&up.url(), &down.url(), "refused"]);

    down.start();
    proxy.await_metric(&server_up("api", &down), 1);
    assert!(proxy.server(&down)["cause"].is_null());
    proxy.reload(&listing(&[&up, &down]), &listing(&[&up]));
    assert_eq!(proxy.metric(&server_up("api", &down)), None);
}

#[test]
fn an_upstream_with_no_name_is_shown_too_and_returns_with_no_request() {
    let server = Server::down();
    let proxy = launch(MEMORY, &server.url(), "").start();
    proxy.fetch(write("/order")).assert_status(502);
    proxy.await_metric(&server_up(&server.url(), &server), 0);
    server.start();
    proxy.await_metric(&server_up(&server.url(), &server), 1);
    server.assert_calls(0);
}

#[test]
fn check_tries_each_server_and_passes_even_if_some_are_down() {
    let [up, sick, forwarder] = [(); 3].map(|()| Server::up());
    let dead = Server::down();
    sick.set_health(Some(503));
    forwarder.close_at_once(true);
    let servers = listing(&[&up, &sick, &dead, &forwarder]);
    let exit = check_online(format!(
        "upstream = 'api'\n[upstreams.api]\n{servers}\n{HEALTH_PATH}"
    ));
    assert_passes(&exit, &["The config is valid"]);
    let row = |server: &Server| {
        let mut lines = exit.stdout.lines();
        let row = lines.find(|it| it.split_whitespace().next() == Some(&server.url()));
        row.unwrap_or_else(|| panic!("no row in {}", exit.stdout))
    };
    assert!(row(&up).trim_end().ends_with(" up"), "{}", row(&up));
    assert_mentions(row(&sick), &["api", "down", "503"]);
    assert_mentions(row(&dead), &["down", "refused"]);
    assert_mentions(row(&forwarder), &["down"]);
    up.assert_calls(0);
}

#[test]
fn check_spells_out_what_upstreams_and_routes_add() {
    let server = Server::up();
    let exit = check_online(format!(
        "[upstreams.api]\n{}\nserver_concurrency = 4\nrate = '90/m'\n{HEALTH_PATH}\n\
         [[route]]\npath = '/v1'\nupstream = 'api'\nstrip_prefix = true\n\
         remove_headers = ['Cookie']\nset_headers = {{ X-Key = 'k' }}\n\
         retry = {{ attempts = 5, on = [429] }}\ntenant = 'header:X-Tenant'\ntenant_max_queue = 7",
        listing(&[&server])
    ));
    assert_passes(
        &exit,
        &["4 at once", "90/m", "/health", "5 attempts on 429"],
    );
    assert_passes(&exit, &["strips /v1", "removes cookie", "sets x-key"]);
    assert_passes(&exit, &["header:x-tenant", "queue 7"]);
}

#[test]
fn check_passes_when_no_proxy_runs_to_ask_about_its_queues() {
    let (server, admin) = (Server::up(), Server::down());
    let (url, admin) = (server.url(), admin.authority());
    let exit = check_online(format!("upstream = '{url}'\n[admin]\nlisten = '{admin}'"));
    assert_passes(&exit, &["Queues:", "Unknown"]);
}

#[test]
fn check_connects_to_nothing_when_offline() {
    let (server, admin) = (Server::up(), Server::up());
    let (url, listen) = (server.url(), admin.authority());
    let exit = check(format!("upstream = '{url}'\n[admin]\nlisten = '{listen}'"));
    assert_passes(&exit, &["The config is valid"]);
    assert_eq!((server.accepted(), admin.accepted()), (vec![], vec![]));
}
