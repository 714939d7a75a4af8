//! Vendors that post every answer to one fixed URL.

use base64::prelude::{BASE64_STANDARD, Engine};

use crate::files::is_on_disk;
use crate::rig::Rig;
use crate::stores::{SQLITE, Store};
use crate::support::{Launch, Message, Upstream, get, post, request};
use crate::tickets::{BASE, PROGRESS_URL};

const TRACKING: &str = "X-Tracking";
pub const SECRET: &str = "opensesame-0123456789";

on_every_store! {
    each_callback_finds_its_job_by_the_tracking_id,
    an_early_callback_wins_and_a_repeat_changes_nothing,
    routes_that_share_a_path_keep_their_own_places_and_secrets,
}

/// A route whose vendor posts to `/hook`.
pub fn vendor(path: &str, send: &str, receive: &str) -> String {
    format!(
        "[[route]]\npath = '{path}'\n[route.callback]\npath = '/hook'\nsecret = '{SECRET}'
         send = '{send}'\nreceive = '{receive}'\n"
    )
}

pub fn by_header(path: &str) -> String {
    vendor(path, "header:X-Tracking", "header:X-Tracking")
}

pub fn hook(body: impl AsRef<[u8]>) -> Message {
    post("/hook", body).with("Authorization", format!("Bearer {SECRET}"))
}

/// The callback for a request that the vendor of [`by_header`] saw.
#[track_caller]
pub fn hook_for(seen: &Message, body: &str) -> Message {
    hook(body).with(TRACKING, tracking_id(seen))
}

#[track_caller]
pub fn tracking_id(seen: &Message) -> &str {
    seen.header(TRACKING).expect("a tracking id")
}

fn login(user_and_password: &str) -> String {
    format!("Basic {}", BASE64_STANDARD.encode(user_and_password))
}

fn each_callback_finds_its_job_by_the_tracking_id(store: Store) {
    let rig = store.direct(&by_header("/check"));
    let jobs = ["ann", "ben", "cy"].map(|name| rig.awaiting(post("/check", name)));
    for (ticket, seen) in jobs.iter().rev() {
        seen.assert_lacks("Longhold-Callback-Url");
        assert!(!seen.head().contains(SECRET), "{seen:?}");
        rig.assert_called_back(ticket, hook_for(seen, &seen.text()));
        rig.outcome(ticket).assert_lacks("Authorization");
    }
    rig.upstream.assert_saw(&["POST /check"; 3]);
}

fn an_early_callback_wins_and_a_repeat_changes_nothing(store: Store) {
    let rig = store.direct(&by_header("/check"));
    let (ticket, call) = rig.run(post("/check", ""));
    rig.assert_called_back(&ticket, hook_for(&call, "first"));
    rig.tell(hook_for(&call, "second"));
    rig.outcome(&ticket).assert_ok("first");
    rig.upstream.assert_calls(1);
}

fn routes_that_share_a_path_keep_their_own_places_and_secrets(store: Store) {
    let other = vendor("/other", "header:X-Tracking", "json:/ref").replace(SECRET, "other-secret");
    let rig = store.direct(&(by_header("/check") + &other));
    let (check, seen_check) = rig.awaiting(post("/check", ""));
    let (other, seen_other) = rig.awaiting(post("/other", ""));
    let right_secret = |it: Message| it.replacing("Authorization", "Bearer other-secret");
    let for_other = hook(format!(r#"{{"ref": "{}"}}"#, tracking_id(&seen_other)));

    // One vendor's secret must not answer for the other, wherever it puts the id.
    for forged in [for_other.clone(), hook_for(&seen_other, "{}")] {
        assert_eq!(rig.fetch(forged).status() / 100, 4);
        rig.assert_state(&other, "awaiting_callback");
    }
    rig.assert_called_back(&other, right_secret(for_other));
    rig.assert_called_back(&check, hook_for(&seen_check, "not JSON"));
    rig.upstream.assert_calls(2);
}

#[test]
fn a_stored_route_and_one_kept_off_the_disk_can_share_a_path() {
    let private = by_header("/private").replacen("[route.c", "persist = false\n[route.c", 1);
    let rig = SQLITE.direct(&(by_header("/stored") + &private));
    let (private, seen) = rig.awaiting(post("/private", "private question"));
    rig.assert_called_back(&private, hook_for(&seen, "private answer"));
    let (stored, seen) = rig.awaiting(post("/stored", ""));
    rig.assert_called_back(&stored, hook_for(&seen, "stored answer"));

    assert!(is_on_disk(rig.directory(), "stored answer"));
    for text in ["private question", "private answer", SECRET] {
        assert!(!is_on_disk(rig.directory(), text), "{text} is on the disk");
    }
}

#[test]
fn the_secret_comes_as_a_bearer_token_as_a_login_or_in_the_query() {
    let config = format!("hold = '5m'\n{}", by_header("/check")).replace(SECRET, "env:HOOK");
    let upstream = Upstream::start();
    let launch = Launch::serve(&upstream.url(), &config);
    let proxy = launch.env("HOOK", "s3cret/k+y=").verbose().start();
    let rig = Rig { proxy, upstream };
    for callback in [
        post("/hook", "one").with("Authorization", "bearer s3cret/k+y="),
        post("/hook?a=1&secret=s3cret%2Fk%2By%3D", "two"),
        post("/hook?secret=s3cret/k+y=", "three"),
        post("/hook", "four").with("Authorization", login("vendor:s3cret/k+y=")),
        post("/hook", "five").with(
            "Authorization",
            login("s3cret/k+y=:").replace("Basic", "basic"),
        ),
    ] {
        let (ticket, seen) = rig.awaiting(post("/check", ""));
        rig.assert_called_back(&ticket, callback.with(TRACKING, tracking_id(&seen)));
    }
    let log = rig.proxy.stop();
    assert!(!log.contains("s3cret"), "{log}");
}

#[test]
fn a_wrong_or_missing_secret_gets_401_whether_or_not_the_id_is_known() {
    let rig = Rig::direct(&by_header("/check"));
    let (ticket, seen) = rig.awaiting(post("/check", ""));
    let authorized = |value: String| post("/hook", "forged").with("Authorization", value);
    for forged in [
        post("/hook", "forged"),
        post("/hook?secret=", "forged"),
        post("/hook?secret=wrong", "forged"),
        authorized(format!("Bearer {}", &SECRET[..10])),
        authorized(format!("Bearer {SECRET}0")),
        authorized(login(&format!("{SECRET}:wrong"))),
        authorized(login(":")),
        authorized(format!("Bearer {}", SECRET.to_uppercase())),
    ] {
        for id in [tracking_id(&seen), "UNKNOWN"] {
            rig.fetch(forged.clone().with(TRACKING, id))
                .assert_problem(401, "unauthorized");
        }
    }
    rig.assert_called_back(&ticket, hook_for(&seen, "clear"));
    rig.upstream.assert_calls(1);
}

#[test]
fn a_callback_that_names_no_job_is_refused_and_never_forwarded() {
    let rig = Rig::direct(&by_header("/check"));
    let (ticket, seen) = rig.awaiting(post("/check", ""));
    for unknown in [&"A".repeat(24), &tracking_id(&seen)[..23], &ticket.0] {
        rig.fetch(hook("").with(TRACKING, unknown))
            .assert_problem(404, "unknown_id");
    }
    rig.fetch(hook("no id")).assert_problem(400, "bad_request");
    rig.assert_state(&ticket, "awaiting_callback");
    rig.upstream.assert_calls(1);
}

#[test]
fn with_accept_unknown_a_vendors_other_events_get_its_reply_and_change_nothing() {
    let route = vendor("/check", "header:X-Tracking", "json:/ref");
    let rig = Rig::direct(&format!(
        "{route}accept_unknown = true\nreply = {{ body = 'OK' }}"
    ));
    let (ticket, _) = rig.awaiting(post("/check", ""));
    for event in [r#"{"type": "ping"}"#, r#"{"ref": "made elsewhere"}"#] {
        rig.fetch(hook(event)).assert_ok("OK");
        rig.assert_callback_refused(post("/hook", event), 401, ("/check", "no_secret"));
    }
    rig.assert_callback_refused(hook("{"), 400, ("/check", "malformed"));
    rig.await_metric(r#"callbacks_total{outcome="unknown",route="/check"}"#, 2);
    rig.assert_state(&ticket, "awaiting_callback");
}

#[test]
fn with_secret_in_the_secret_counts_only_in_that_place() {
    for (place, right, result) in [
        (
            "header:X-Api-Key",
            post("/hook", "clear").with("x-api-key", SECRET),
            "clear",
        ),
        (
            "query:key",
            get(&format!("/hook?key={SECRET}&state=ok")),
            "state=ok",
        ),
    ] {
        let rig = Rig::direct(&format!("{}secret_in = '{place}'", by_header("/check")));
        let (ticket, seen) = rig.awaiting(post("/check", ""));
        rig.assert_callback_refused(hook_for(&seen, "clear"), 401, ("/check", "no_secret"));
        rig.tell(right.with(TRACKING, tracking_id(&seen)));
        rig.outcome(&ticket).assert_ok(result);
    }
}

#[test]
fn each_refusal_is_logged_and_counted_with_its_reason_and_nothing_secret() {
    let route = vendor("/check", "header:X-Tracking", "json:/ref");
    let rig = Rig::verbose(&format!("hold = '5m'\nmax_response_body = '1KiB'\n{route}"));
    let (_, seen) = rig.awaiting(post("/check", ""));
    let named = format!(r#"{{"ref": "{}"}}"#, tracking_id(&seen));
    for (callback, status, reason) in [
        (request("DELETE", "/hook"), 405, "method"),
        (post("/hook", &named), 401, "no_secret"),
        (
            post(&format!("/hook?secret={SECRET}0"), &named),
            401,
            "wrong_secret",
        ),
        (hook([b' '; 1025]), 413, "too_large"),
        (hook(&named).with("Content-Encoding", "x"), 415, "encoding"),
        (hook("{"), 400, "malformed"),
        (hook(&named).with("Longhold-Status", 7), 400, "malformed"),
        (hook("{}"), 400, "no_id"),
        (hook(r#"{"ref": "OTHER"}"#), 404, "unknown_id"),
    ] {
        rig.assert_callback_refused(callback, status, ("/check", reason));
    }
    rig.assert_callback_refused(
        post("/pending/lh_unknown/callback", ""),
        404,
        ("", "unknown_id"),
    );
    rig.wait_for_log("no tracking id at json:/ref");
    rig.wait_for_log(r#"job=1 route="/check" reason="malformed""#);
    let log = rig.proxy.stop();
    assert!(
        !log.contains(SECRET) && !log.contains(tracking_id(&seen)),
        "{log}"
    );
}

#[test]
fn the_progress_token_is_no_way_around_the_secret() {
    let rig = Rig::direct(&format!("{BASE}\n{}", by_header("/check")));
    let (ticket, seen) = rig.awaiting(post("/check", ""));
    let path = seen.own_path(PROGRESS_URL).replace("progress", "callback");
    rig.fetch(post(&path, "forged"))
        .assert_problem(404, "unknown_id");
    rig.assert_state(&ticket, "awaiting_callback");
}

#[test]
fn paths_beside_the_callback_path_belong_to_the_upstream() {
    let rig = Rig::direct(&by_header("/check"));
    for target in ["/hooks", "/hook/more"] {
        assert_eq!(rig.forwarded(post(target, "")).target(), target);
    }
}
