//! JSON logs, and the access log.

use serde_json::Value;

use crate::support::admin::holds_id;
use crate::support::nodes::DETACHED;
use crate::support::rig::{Rig, assert_mentions};
use crate::support::{Launch, Upstream, get, post, reply};

const LOGGED: &str = "log_format = 'json'\naccess_log = true";

fn parse(line: &str) -> Value {
    serde_json::from_str(line).unwrap_or_else(|_| panic!("not JSON: {line}"))
}

#[test]
fn every_line_of_a_json_log_is_an_object_and_figures_are_numbers() {
    let rig = Rig::verbose(&format!("{DETACHED}\n{LOGGED}"));
    rig.finished(
        get("/a\"b\\c").with("User-Agent", "\"},{\t"),
        reply(200, "done"),
    );
    let ended = parse(&rig.wait_for_log("job ended"));
    assert_eq!((&ended["job"], &ended["status"]), (&1.into(), &200.into()));
    assert_eq!(
        (&ended["level"], &ended["path"]),
        (&"INFO".into(), &"/a\"b\\c".into())
    );
    assert!(
        ended["queue_ms"].is_u64() && ended["upstream_ms"].is_u64(),
        "{ended}"
    );
    for line in rig.proxy.stop().lines() {
        assert!(parse(line)["timestamp"].is_string() && parse(line)["message"].is_string());
    }
}

#[test]
fn the_access_log_has_a_line_for_each_request_and_no_id_or_query() {
    let rig = Rig::verbose(&format!(
        "{DETACHED}\n{LOGGED}\ntrusted_proxies = ['127.0.0.1']"
    ));
    let request = post("/pay?card=s3cret", "10 EUR").with("User-Agent", "curl/8.5");
    let redirect = rig.finished(
        request.with("X-Forwarded-For", "192.0.2.7"),
        reply(201, "paid"),
    );
    rig.wait_for_nth_log(2, r#""access""#);
    let _ = rig.detach(get(&format!("/mounted/pending/{}", redirect.id())));
    rig.fetch(get("/pending/lh_0123456789abcdef/status"))
        .assert_status(404);

    let line = |text| parse(&rig.wait_for_log(text));
    let first = line(r#""status":303"#);
    assert_eq!(
        [&first["client"], &first["method"], &first["path"]],
        ["192.0.2.7", "POST", "/pay"]
    );
    assert_eq!(
        [&first["user_agent"], &first["protocol"]],
        ["curl/8.5", "HTTP/1.1"]
    );
    let hop = line(r#""path":"/pending/lh_…","#);
    assert_eq!([&hop["status"], &hop["bytes"]], [201, 4]);
    assert_eq!(line(r#""status":404"#)["code"], "unknown_id");
    let log = rig.proxy.stop();
    assert!(!holds_id(&log) && !log.contains("s3cret"), "{log}");
}

#[test]
fn a_client_that_left_has_a_line_with_no_status() {
    let rig = Rig::direct("access_log = true");
    let (client, _call) = rig.begin_held(get("/report"));
    rig.leave(client);
    let line = rig.wait_for_log(" access ");
    assert!(
        line.contains(r#"path="/report""#) && !line.contains("status="),
        "{line}"
    );
}

#[test]
fn the_access_log_is_off_until_a_reload_or_a_flag_turns_it_on() {
    let rig = Rig::direct("");
    rig.forwarded(get("/unlogged"));
    rig.reload("hold", "access_log = true\nhold");
    rig.forwarded(get("/logged"));
    assert_mentions(&rig.wait_for_log(" access "), &["/logged", "status=200"]);

    let upstream = Upstream::answering(|call| call.ok("done"));
    let flagged = Launch::serve(&upstream.url(), "")
        .args(&["--access-log", "--log-format", "JSON"])
        .start();
    flagged.fetch(get("/")).assert_ok("done");
    assert_eq!(parse(&flagged.wait_for_log(r#""access""#))["status"], 200);
}

#[test]
fn http_2_prints_no_head_at_debug_level() {
    let rig = Rig::verbose(DETACHED);
    let client = rig.http2();
    let redirect = client.fetch(get("/report").with("Cookie", "sid=private"));
    rig.upstream.call().ok("done");
    client.follow(redirect).assert_ok("done");
    let log = rig.proxy.stop();
    assert!(
        !holds_id(&log) && !log.contains("private") && !log.contains("frame="),
        "{log}"
    );
}
