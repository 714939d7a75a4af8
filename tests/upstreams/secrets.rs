//! A value of `set_headers`, or an `env:` value of `route.headers`, reaches the upstream and nothing else.

use crate::checking::{assert_fails, assert_passes};
use crate::files::store_files;
use crate::queues::{launch, write};
use crate::rig::Rig;
use crate::server::Server;
use crate::stores::{MEMORY, SQLITE, Store};
use crate::support::{Launch, Message, Proxy, Upstream, get, reply};

const FROM_ENV: &str = "key-from-the-environment";
const LITERAL: &str = "key-written-in-the-file";
const MATCHED: &str = "token-that-a-route-matches";
/// An ordinary header's value, which shows that a search of the store can find one.
const PLAIN: &str = "value-of-a-plain-header";

const ROUTE: &str = "[[route]]\nname = 'partner'\nheaders = { X-Token = 'env:TOKEN' }\n\
    set_headers = { X-Api-Key = 'env:KEY', X-Other = 'key-written-in-the-file' }";

on_every_store! {
    no_secret_is_in_the_store_the_log_or_any_page,
}

fn with_secrets(launch: Launch) -> Launch {
    launch.env("KEY", FROM_ENV).env("TOKEN", MATCHED)
}

fn start(store: Store, config: &str) -> Rig {
    let upstream = Upstream::start();
    let proxy = with_secrets(launch(store, &upstream.url(), config)).start();
    Rig { proxy, upstream }
}

#[track_caller]
fn assert_clean(place: &str, text: &str) {
    for secret in [FROM_ENV, LITERAL, MATCHED] {
        assert!(!text.contains(secret), "{secret} is in {place}: {text}");
    }
}

#[track_caller]
fn assert_has_secrets(seen: &Message) {
    seen.assert_header("X-Api-Key", FROM_ENV)
        .assert_header("X-Other", LITERAL)
        .assert_header("X-Token", MATCHED);
}

fn stored(proxy: &Proxy) -> String {
    let bytes = match proxy.redis() {
        Some(redis) => {
            redis.run("CONFIG SET rdbcompression no");
            redis.snapshot()
        }
        None => Vec::from_iter(store_files(proxy.directory()).into_values().flatten()),
    };
    String::from_utf8_lossy(&bytes).replace('\0', "")
}

fn no_secret_is_in_the_store_the_log_or_any_page(store: Store) {
    let server = Server::down();
    // The matched header is also put to every other use that a header has.
    let uses = "tenant = 'header:X-Token'\nidentity = ['header:X-Token']\nidempotency = true";
    let config = format!("concurrency = 1\n{ROUTE}\n{uses}\nretry = {{ backoff = '1ms' }}");
    let launch = with_secrets(launch(store, &server.url(), &config));
    let proxy = launch.verbose().start();
    let requests = [write("/order").with("Idempotency-Key", "k"), get("/report")];
    let tickets =
        requests.map(|it| proxy.accept(it.with("X-Token", MATCHED).with("X-Plain", PLAIN)));
    proxy.await_load("partner", 2, 0);
    assert!(store == MEMORY || stored(&proxy).contains(PLAIN));
    assert_clean("the store", &stored(&proxy));
    assert_clean("the progress page", &proxy.page(&tickets[0]));

    server.start();
    server.serve_in_order(&["/order"]);
    server.call().answer(reply(503, "busy"));
    server.serve_in_order(&["/report"]);
    proxy.assert_echoed(&tickets, &["/order", "/report"]);
    server.seen().iter().for_each(assert_has_secrets);
    proxy.reload("concurrency = 1", "concurrency = 2");

    let jobs = proxy.listed("");
    let jobs = jobs.iter().map(|it| format!("/jobs/{}", it["job"]));
    let pages = ["/", "/dashboard.json", "/routes", "/metrics", "/jobs"];
    for page in jobs.chain(pages.map(String::from)) {
        assert_clean(&page, &proxy.admin(get(&page)).assert_status(200).text());
    }
    assert_clean("the store", &stored(&proxy));
    assert_clean("the log", &proxy.stop());
}

#[test]
fn a_route_matches_on_the_value_of_a_variable_and_not_on_its_name() {
    for mode in ["block", "pass"] {
        let rig = start(MEMORY, &format!("mode = '{mode}'\n{ROUTE}"));
        assert_has_secrets(&rig.forwarded(get("/a").with("X-Token", MATCHED)));
        for wrong in ["env:TOKEN", "", &MATCHED[1..]] {
            rig.forwarded(get("/a").with("X-Token", wrong))
                .assert_header("X-Token", wrong)
                .assert_lacks("X-Api-Key");
        }
    }
}

#[test]
fn a_matched_value_is_kept_from_the_store_on_every_route() {
    let rig = start(SQLITE, &format!("{ROUTE}\npath = '/partner'"));
    rig.pause("default");
    let ticket = rig.accept(write("/other").with("X-Token", MATCHED));
    let stored = stored(&rig.proxy);
    assert_clean("the store", &stored);
    rig.resume("default");
    let call = rig.upstream.call();
    call.assert_header("X-Token", MATCHED)
        .assert_lacks("X-Api-Key");
    rig.assert_leads_to(&ticket, call);

    // What the store has in its place is worth nothing to whoever reads it there.
    let digest = &stored.split_once("x-token:").unwrap().1[..32];
    rig.forwarded(write("/other").with("X-Token", digest))
        .assert_header("X-Token", "");
}

#[test]
fn a_matched_header_can_be_kept_from_the_upstream() {
    let rig = start(MEMORY, &format!("{ROUTE}\nremove_headers = ['X-Token']"));
    rig.forwarded(get("/a").with("X-Token", MATCHED))
        .assert_header("X-Api-Key", FROM_ENV)
        .assert_lacks("X-Token");
}

#[test]
fn a_job_that_outlives_a_crash_is_sent_with_the_new_processs_secrets() {
    let mut rig = start(SQLITE, ROUTE);
    rig.pause("partner");
    let ticket = rig.accept(write("/order").with("X-Token", MATCHED));
    rig.proxy = rig.proxy.kill().env("KEY", "rotated").start();
    rig.resume("partner");
    let call = rig.upstream.call();
    call.assert_header("X-Api-Key", "rotated")
        .assert_header("X-Token", MATCHED);
    rig.assert_leads_to(&ticket, call);
}

fn check_with_secrets(server: &Server, rest: &str) -> Launch {
    let config = format!("upstream = '{}'\n{rest}", server.url());
    with_secrets(Launch::new(&["check", "--config", "mine.toml"])).file("mine.toml", config)
}

#[test]
fn check_names_the_variable_and_never_a_value() {
    let server = Server::up();
    // The second route draws a warning, since the first hides it.
    let exit = check_with_secrets(&server, &format!("{ROUTE}\n{ROUTE}")).run();
    assert_passes(&exit, &["env:TOKEN", "x-api-key"]);
    assert_clean("the output", &format!("{exit:?}"));
}

#[test]
fn no_error_about_a_secret_repeats_it() {
    let server = Server::up();
    for line in [
        format!("set_headers = {{ X-Api-Key = \"{LITERAL}\\nmore\" }}"),
        format!("set_headers = {{ X-Api-Key = ['{LITERAL}'] }}"),
        format!("set_headers = {{ X-Api-Key = '{LITERAL}' "),
        format!("set_headers = {{ Connection = '{LITERAL}' }}"),
        format!("set_headers = 'X-Api-Key: {LITERAL}'"),
        format!("set_headers = ['X-Api-Key: {LITERAL}']"),
        "set_headers = { X-Api-Key = 'env:TWO_LINES' }".into(),
    ] {
        let launch = check_with_secrets(&server, &line);
        let exit = launch.env("TWO_LINES", &format!("{FROM_ENV}\nmore")).run();
        assert_fails(&exit, &["mine.toml:2"]);
        assert_clean("the error", &format!("{exit:?}"));
    }
}
