//! `observe` mode and its report.

use serde_json::{Value, json};

use crate::stores::Store;
use crate::support::checking::{assert_fails, assert_passes, check, config};
use crate::support::rig::{Rig, assert_mentions, upgrade};
use crate::support::steps::{eventually, payment};
use crate::support::{Exit, Launch, Message, get, post, reply, request};

/// Any call outlasts these, and so does one that is only as slow as a loopback round trip.
const SLOW: &str = "mode = 'observe'\nhold = '1ms'\nfirst_hold = '0s'";

on_every_store! {
    traffic_is_passed_with_no_redirect_job_or_sharing,
}

fn from(client: &str, request: Message) -> Message {
    request.with("User-Agent", client)
}

impl Rig {
    /// The rows of the report, once it has counted this many requests.
    fn endpoints(&self, requests: u64) -> Vec<Value> {
        let mut rows = Vec::new();
        eventually("the report has every request", || {
            rows = self.admin(get("/report")).json()["endpoints"]
                .as_array()
                .unwrap()
                .clone();
            rows.iter()
                .map(|it| it["requests"].as_u64().unwrap())
                .sum::<u64>()
                == requests
        });
        rows
    }

    /// Answers once a job on `/timer` has shown that three of its holds have passed.
    fn answer_slowly(&self, request: Message) {
        let (mut client, call) = self.begin(request);
        let (redirect, timer) = self.detach(get("/timer"));
        self.complete(timer, self.hop(redirect, 3));
        call.ok("slow");
        client.response().assert_ok("slow");
    }

    fn report(&self, more: &[&str]) -> Exit {
        Launch::new(&[
            "report",
            "--admin-listen",
            &self.admin_address().to_string(),
        ])
        .args(more)
        .run()
    }
}

fn row<'a>(rows: &'a [Value], path: &str, client: &str) -> &'a Value {
    let found = rows
        .iter()
        .find(|it| it["path"] == path && it["client"] == client);
    found.unwrap_or_else(|| panic!("no {path} for {client} in {rows:#?}"))
}

fn forecast(row: &Value) -> Value {
    json!([
        row["redirected"],
        row["would_fail"],
        row["may_fail"],
        row["reasons"]
    ])
}

fn traffic_is_passed_with_no_redirect_job_or_sharing(store: Store) {
    let rig = Rig::new(&store.config(&format!(
        "{SLOW}\ncache_ttl = '1m'\nidempotency = true\nidentity = ['header:Authorization']"
    )));
    rig.assert_apart(get("/a"), get("/a"));
    rig.assert_apart(payment("k"), payment("k"));
    let seen = rig.forwarded(get("/a").with("Prefer", "respond-async"));
    seen.assert_header("Prefer", "respond-async");
    drop(rig.open_tunnel());
    let rows = rig.endpoints(6);
    assert_eq!(
        (
            &row(&rows, "/a", "other")["requests"],
            &row(&rows, "/a", "other")["redirected"]
        ),
        (&json!(3), &json!(2))
    );
    assert_eq!(row(&rows, upgrade("").target(), "other")["redirected"], 0);
    assert_eq!((rig.listed("").len(), rig.total("admitted_total")), (0, 0));
    rig.wait_for_log("`idempotency` does nothing while route `default` has mode \"observe\"");
    rig.admin(post("/routes/default/pause", ""))
        .assert_status(409);
}

#[test]
fn the_report_says_who_would_be_redirected_and_who_would_fail_and_why() {
    let rig = Rig::new(&format!(
        "{SLOW}
        [[client]]\nuser_agent = 'Patient'\nmax_redirects = 1000000
        [[client]]\nuser_agent = 'Blocked'\nmax_redirects = 0
        [[route]]\npath = '/timer'\nmode = 'redirect'\nhold = '20ms'
        [[route]]\npath = '/quick'\nhold = '5m'\nfirst_hold = '5m'
        [[route]]\npath = '/long'\nhold = '5m'
        [[route]]\npath = '/capped'\nhold = '5m'\nmax_wait = '1ms'"
    ));
    for client in ["python-urllib3/2.8", "Patient", "Blocked"] {
        rig.answer_slowly(from(client, get("/users/7/export")));
    }
    rig.answer_slowly(from("Python-urllib/3.11", request("DELETE", "/users/7")));
    rig.answer_slowly(from("Mozilla/5.0", get("/page")).with("Accept", "text/html"));
    rig.answer_slowly(from("Go-http-client/1.1", get("/capped")));
    for client in ["python-httpx/0.29", "Go-http-client/1.1", "Unheard/1"] {
        rig.forwarded(from(client, get("/long")));
    }
    rig.forwarded(from("python-httpx/0.29", get("/quick")));

    let rows = rig.endpoints(10);
    for (path, client, expected) in [
        (
            "/users/*/export",
            "urllib3",
            json!([1, 1, 0, {"out_of_redirects": 1}]),
        ),
        ("/users/*/export", "Patient", json!([1, 0, 0, {}])),
        (
            "/users/*/export",
            "Blocked",
            json!([0, 1, 0, {"does_not_follow": 1}]),
        ),
        (
            "/users/*",
            "urllib",
            json!([0, 1, 0, {"does_not_follow": 1}]),
        ),
        ("/page", "browsers", json!([1, 0, 0, {}])),
        ("/capped", "Go", json!([1, 1, 0, {"max_wait": 1}])),
        (
            "/long",
            "httpx",
            json!([1, 0, 1, {"follows_only_if_told": 1}]),
        ),
        ("/long", "other", json!([1, 0, 1, {"unknown_client": 1}])),
        ("/long", "Go", json!([1, 0, 0, {}])),
        ("/quick", "httpx", json!([0, 0, 0, {}])),
    ] {
        assert_eq!(
            forecast(row(&rows, path, client)),
            expected,
            "{path} for {client}"
        );
    }
    assert!(row(&rows, "/page", "browsers")["median_ms"].as_u64() >= Some(60));
    assert_eq!(
        (&rows[0]["would_fail"], &rows[9]["path"]),
        (&json!(1), &json!("/quick"))
    );
    rig.await_metric(
        r#"observed_total{forecast="would_fail",route="default"}"#,
        3,
    );
    rig.await_metric(r#"observed_total{forecast="direct",route="/quick"}"#, 1);

    let summary = "would have redirected 7; 4 would have failed, and 2 may have";
    assert_passes(
        &rig.report(&[]),
        &[
            summary,
            "GET /users/*/export ",
            "GET /long (route /long)",
            "runs out of redirects",
            "A config to start from",
        ],
    );
    let printed: Value = serde_json::from_str(&rig.report(&["--format", "JSON"]).stdout).unwrap();
    assert_eq!(printed, rig.admin(get("/report")).json());
}

#[test]
fn ids_are_folded_and_no_query_or_header_is_kept() {
    let rig = Rig::new(&format!(
        "{SLOW}\n[[route]]\npath = '/private'\npersist = false\n[[route]]\npath = '/quick'\nfirst_hold = '5m'"
    ));
    for target in [
        "/users/7/export?key=s3cret",
        "/users/3f2504e0-4f89-11d3-9a0c-0305e82c3301/export;s3cret",
        "/private/s3cret",
    ] {
        rig.forwarded(
            from("s3cret", get(target))
                .with("Authorization", "s3cret")
                .with("X-Request-Id", "s3cret"),
        );
    }
    rig.exchange(get("/quick/wp-admin"), reply(404, ""));
    let rows = rig.endpoints(4);
    assert_eq!(row(&rows, "/users/*/export", "other")["requests"], 2);
    assert_eq!(row(&rows, "/private", "other")["requests"], 1);
    assert_eq!(row(&rows, "(other)", "other")["requests"], 1);
    for text in [
        rig.report(&[]).stdout,
        rig.admin(get("/dashboard.json")).text(),
    ] {
        assert!(
            text.contains("/users/*/export") && !text.contains("s3cret"),
            "{text}"
        );
    }
}

#[test]
fn a_request_that_the_gateway_cuts_counts_as_left_early() {
    let rig = Rig::direct("mode = 'observe'\nfirst_hold = '0s'");
    let (client, mut call) = rig.begin(from("python-urllib3/2", get("/report")));
    drop(client);
    call.wire.assert_closed();
    let row = rig.endpoints(1).remove(0);
    assert_eq!(forecast(&row), json!([1, 0, 1, {"cut_off": 1}]));
    assert_eq!([&row["left_early"], &row["can_wait_ms"]], [1, 900_000]);
    assert_passes(&rig.report(&[]), &["only for as long as it was waited for"]);
}

#[test]
fn the_suggested_config_redirects_only_what_was_slow_and_the_counts_outlast_the_reload() {
    let rig = Rig::new(
        "mode = 'observe'\nhold = '5m'\nfirst_hold = '0s'
        [[route]]\npath = '/soap'\nheaders = { SOAPAction = 'Other' }
        [[route]]\npath = '/soap'\nheaders = { SOAPAction = 'Get\"Report' }\nhost = 'api.test'",
    );
    let (go, httpx) = ("Go-http-client/1.1", "python-httpx/0.29");
    let soap = |action| from(go, post("/soap", "")).with("SOAPAction", action);
    rig.forwarded(from(go, get("/users/7/export")));
    rig.forwarded(from(httpx, get("/users/7/export")));
    rig.forwarded(soap("Get\"Report"));
    rig.endpoints(3);

    let printed = rig.report(&[]).stdout;
    let (_, suggested) = printed.split_once("A config to start from:").unwrap();
    assert_passes(
        &check(suggested),
        &[
            "GET /users/*/export",
            "POST api.test/soap [soapaction: Get\"Report]",
        ],
    );
    assert_mentions(
        suggested,
        &[
            "# Put this just before your route",
            "# Put this after your own routes.",
        ],
    );
    assert!(rig.try_reload(|_| format!("listen = '127.0.0.1:0'\n{suggested}")));
    for request in [from(go, get("/users/8/export")), soap("Get\"Report")] {
        let (redirect, call) = rig.detach(request);
        rig.complete(call, redirect);
    }
    for request in [
        from(httpx, get("/users/8/export")),
        from(go, post("/users/8/export", "")),
        soap("Other"),
    ] {
        let (mut client, call) = rig.begin(request);
        call.ok("with no redirect");
        client.response().assert_ok("with no redirect");
    }
    rig.endpoints(5);
}

#[test]
fn a_request_id_is_added_only_where_there_is_none() {
    let (rig, id) = (Rig::direct("mode = 'observe'"), "X-Request-Id");
    let response = rig.exchange(
        get("/a").with(id, "the client's"),
        reply(200, "").with(id, "req_1"),
    );
    response.assert_header(id, "req_1");
    let response = rig.exchange(get("/a"), reply(200, ""));
    let seen = rig.upstream.seen();
    seen[0].assert_header(id, "the client's");
    seen[1].assert_header(id, response.header(id).unwrap());
}

#[test]
fn a_report_with_nothing_to_say_says_why() {
    assert_fails(&Rig::direct("").report(&[]), &["mode = \"observe\""]);
    let rig = Rig::direct("mode = 'observe'");
    assert_passes(&rig.report(&[]), &["No request has been observed"]);
    rig.forwarded(get("/a"));
    rig.endpoints(1);
    assert_passes(&rig.report(&[]), &["No endpoint has been slow"]);
    assert_fails(&Launch::new(&["report"]).run(), &["--admin-listen"]);

    let exit = check(config("mode = 'observe'"));
    assert_passes(
        &exit,
        &[
            "`longhold report` needs the admin listener",
            "How long each client can wait",
        ],
    );
    assert_mentions(&exit.stderr, &["mine.toml:3", "--admin-listen"]);
    let callback = "callback_base = 'http://a.test'\n[[route]]\nmode = 'observe'\n[route.callback]";
    assert_fails(
        &check(config(callback)),
        &["`callback` cannot work with mode \"observe\""],
    );
}
