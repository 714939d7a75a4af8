//! Whether a result was delivered, and the failures and lost writes that history and the log gain.

use serde_json::{Value, json};

use crate::stores::{MEMORY, REDIS, SQLITE, Store};
use crate::support::checking::{assert_fails, assert_passes};
use crate::support::rig::{MIB, Rig, assert_mentions};
use crate::support::steps::{KEYED, eventually, payment};
use crate::support::tickets::{BATCH, Ticket, batch_of};
use crate::support::{Launch, Message, Proxy, Upstream, get, pattern, post, reply, request};

const UNDELIVERED: &str = "a write's answer was not delivered";
const WAYS_WITH_NO_ID: &str = "
    [[route]]\npath = '/block'\nmode = 'block'
    [[route]]\npath = '/pass'\nmode = 'pass'
    [[route]]\npath = '/observe'\nmode = 'observe'";
const PATHS: [&str; 4] = ["/redirect", "/block", "/pass", "/observe"];

on_every_store! {
    a_client_that_took_the_redirect_for_its_answer_shows_as_not_delivered,
    a_status_document_delivers_a_result_that_fits_in_it,
    a_result_is_delivered_by_the_range_that_has_its_last_byte,
    a_batch_that_is_left_is_not_delivered_and_its_parts_say_nothing,
    a_write_whose_client_leaves_is_listed_and_logged_in_any_mode,
    a_write_whose_answer_is_cut_short_is_listed_and_logged,
    a_repeat_of_its_key_delivers_a_write_that_was_left,
    a_failure_or_5xx_is_listed_and_logged_however_quick,
    a_stream_that_breaks_off_is_listed,
    a_refusal_is_listed_and_a_clients_own_fault_is_not,
    a_success_that_is_delivered_and_a_read_that_is_left_leave_nothing,
    each_filter_finds_its_jobs_at_the_admin_listener_and_in_the_store,
}

fn named(request: Message, id: &str) -> Message {
    request.with("X-Request-Id", id)
}

/// An entry's `state`, `status`, `code` and `delivered`.
fn outcome(job: &Value) -> Value {
    json!([job["state"], job["status"], job["code"], job["delivered"]])
}

fn a_client_that_took_the_redirect_for_its_answer_shows_as_not_delivered(store: Store) {
    let mut rig = store.detached("lease = '1s'\n[[route]]\npath = '/brief'\nresult_ttl = '100ms'");
    let pay = |path, id| named(post(path, "10 EUR"), id).with("User-Agent", "python-httpx/0.29");
    let (redirect, call) = rig.detach(pay("/pay", "late"));
    assert_eq!(rig.await_job("request_id=late")["delivered"], Value::Null);
    call.ok("paid");
    let job = rig.await_job("state=completed");
    assert_eq!(outcome(&job), json!(["completed", 200, null, false]));
    assert_eq!(job["client_name"], "httpx");

    rig.uncollected(pay("/brief", "never"), reply(200, "paid"));
    let line = rig.wait_for_log(UNDELIVERED);
    assert_mentions(
        &line,
        &[
            "WARN",
            "job=2",
            r#"request_id="never""#,
            r#"client_name="httpx""#,
        ],
    );

    if store != MEMORY {
        rig = rig.crash();
    }
    rig.result(&redirect).assert_ok("paid");
    rig.await_job("request_id=late&delivered=true");
    assert_eq!(rig.await_job("delivered=false")["request_id"], "never");
}

fn a_status_document_delivers_a_result_that_fits_in_it(store: Store) {
    let rig = store.detached("");
    let end = |id, answer| Ticket::of(&rig.uncollected(named(post("/a", ""), id), answer));
    let text = |size| reply(200, "a".repeat(size)).typed("text/plain");
    rig.final_status(&end("large", text((64 << 10) + 1)));
    rig.final_status(&end(
        "binary",
        reply(200, [0, 255]).typed("application/pdf"),
    ));
    let unread = end("unread", text(1));
    rig.fetch(request("HEAD", &unread.path("status")))
        .assert_status(200);
    rig.fetch(unread.cancel())
        .assert_problem(409, "already_ended");
    rig.final_status(&end("small", text(64 << 10)));
    assert_eq!(rig.await_job("delivered=true")["request_id"], "small");
    assert_eq!(rig.listed("delivered=false").len(), 3);
}

fn a_result_is_delivered_by_the_range_that_has_its_last_byte(store: Store) {
    let rig = store.detached("");
    let redirect = rig.uncollected(post("/a", ""), reply(200, pattern(100_000)));
    let fetch = |range| rig.fetch(get(redirect.location()).with("Range", range));
    fetch("bytes=0-49999").assert_status(206);
    rig.await_job("delivered=false");
    fetch("bytes=50000-99999").assert_status(206);
    rig.await_job("delivered=true");
}

fn a_batch_that_is_left_is_not_delivered_and_its_parts_say_nothing(store: Store) {
    let rig = store.direct(BATCH);
    let (client, call) = rig.begin_held(batch_of("POST", &["/pay"]));
    rig.leave(client);
    call.ok("paid");
    assert_eq!(rig.await_job("delivered=false")["path"], "/batch");
    assert_eq!(
        outcome(&rig.await_job("path=/pay")),
        json!(["completed", 200, null, null])
    );
}

#[test]
fn an_entry_and_its_line_have_no_path_parameter_and_only_the_start_of_a_long_method() {
    let rig = Rig::direct("access_log = true");
    rig.exchange(
        request(&"X".repeat(5000), "/a;jsessionid=s3cret/b"),
        reply(501, ""),
    );
    let job = rig.await_job("path=/a/b");
    assert_eq!([&job["method"], &job["path"]], [&"X".repeat(32), "/a;…/b"]);
    rig.wait_for_log("access");
    let log = rig.proxy.stop();
    assert!(
        !log.contains("s3cret") && !log.contains(&"X".repeat(33)),
        "{log}"
    );
}

#[test]
fn a_hop_whose_job_is_lost_is_listed() {
    let rig = Rig::direct("");
    let hop = get(&format!("/pending/lh_{}?n=1", "0".repeat(32)));
    rig.fetch(named(hop, "hop")).assert_problem(502, "job_lost");
    assert_eq!(
        outcome(&rig.await_job("request_id=hop")),
        json!(["failed", null, "job_lost", true])
    );
    assert_mentions(&rig.wait_for_log("code=job_lost"), &["/pending/lh_…"]);
}

fn a_write_whose_client_leaves_is_listed_and_logged_in_any_mode(store: Store) {
    let rig = store.direct(WAYS_WITH_NO_ID);
    for (count, path) in (1..).zip(PATHS) {
        let (client, mut call) = rig.begin(named(post(path, "10 EUR"), path));
        let expected = if matches!(path, "/redirect" | "/block") {
            rig.leave(client);
            call.answer(reply(201, "paid"));
            json!(["completed", 201, null, false])
        } else {
            drop(client);
            call.wire.assert_closed();
            json!(["cancelled", null, "client_left", false])
        };
        let job = rig.await_job(&format!("request_id={path}&delivered=false"));
        assert_eq!(
            (outcome(&job), &job["request_bytes"]),
            (expected, &json!(6))
        );
        let line = rig.wait_for_nth_log(count, UNDELIVERED);
        assert_mentions(
            &line,
            &["WARN", "method=POST", &format!("request_id={path:?}")],
        );
    }
    assert_eq!(rig.total("incidents_total"), 4);
}

fn a_write_whose_answer_is_cut_short_is_listed_and_logged(store: Store) {
    let rig = store.direct(WAYS_WITH_NO_ID);
    for (count, path) in (1..).zip(PATHS) {
        let (mut client, call) = rig.begin(named(post(path, ""), path));
        call.ok(pattern(24 * MIB));
        client.response_head().assert_status(200);
        drop(client);
        let job = rig.await_job(&format!("request_id={path}&delivered=false"));
        assert_eq!(outcome(&job), json!(["completed", 200, null, false]));
        rig.wait_for_nth_log(count, UNDELIVERED);
    }
}

fn a_repeat_of_its_key_delivers_a_write_that_was_left(store: Store) {
    let rig = store.direct(KEYED);
    let (client, call) = rig.begin_held(named(payment("k"), "first"));
    rig.leave(client);
    call.ok("paid");
    rig.wait_for_log(UNDELIVERED);
    rig.await_job("delivered=false");
    rig.assert_replays(named(payment("k"), "second"), "paid");
    assert_eq!(
        rig.await_job("request_id=second&delivered=true")["request_id"],
        "first"
    );
    assert_eq!(rig.listed("").len(), 1);
}

fn a_failure_or_5xx_is_listed_and_logged_however_quick(store: Store) {
    let rig = store.direct(WAYS_WITH_NO_ID);
    for path in PATHS {
        let (broken, erring) = (format!("{path}-broken"), format!("{path}-erring"));
        let (mut client, call) = rig.begin(named(post(path, ""), &broken));
        drop(call);
        client.response().assert_problem(502, "upstream_failed");
        rig.exchange(
            named(get(path), &erring),
            reply(503, "busy").with("Connection", "close"),
        )
        .assert_status(503);
        for (id, expected) in [
            (broken, json!(["failed", null, "upstream_failed", true])),
            (erring, json!(["completed", 503, null, true])),
        ] {
            assert_eq!(
                outcome(&rig.await_job(&format!("request_id={id}&delivered=true"))),
                expected
            );
            assert_mentions(&rig.wait_for_log(&format!("request_id={id:?}")), &["WARN"]);
        }
    }
    assert_eq!(
        (rig.listed("").len(), rig.count_logged(UNDELIVERED)),
        (8, 0)
    );
}

fn a_stream_that_breaks_off_is_listed(store: Store) {
    let rig = store.direct(WAYS_WITH_NO_ID);
    for path in ["/redirect", "/pass"] {
        let (mut client, mut call) = rig.begin(named(get(path), path));
        call.begin_chunked("Content-Type", "application/x-ndjson");
        call.wire.write_chunk("{}\n");
        client.response_head().assert_status(200);
        client.read_chunk();
        drop(call);
        let job = rig.await_job(&format!("request_id={path}&delivered=false"));
        assert_eq!(
            outcome(&job),
            json!(["failed", 200, "upstream_failed", false])
        );
        assert_mentions(
            &rig.wait_for_log(&format!("request_id={path:?}")),
            &["broken off"],
        );
    }
}

fn a_refusal_is_listed_and_a_clients_own_fault_is_not(store: Store) {
    let rig = store.direct("concurrency = 1\nmax_queue = 0\nmax_request_body = '1KiB'");
    let _running = rig.begin_held(get("/a"));
    rig.fetch(post("/large", pattern(2000))).assert_status(413);
    rig.fetch(named(get("/b"), "refused"))
        .assert_problem(503, "queue_full");
    let job = rig.await_job("state=failed");
    assert_eq!(outcome(&job), json!(["failed", null, "queue_full", true]));
    assert_eq!(rig.await_job("status=503")["request_id"], "refused");
    assert_mentions(
        &rig.wait_for_log("a request was refused"),
        &[r#"request_id="refused""#, "code=queue_full"],
    );
}

fn a_success_that_is_delivered_and_a_read_that_is_left_leave_nothing(store: Store) {
    let rig = store.direct(WAYS_WITH_NO_ID);
    for path in PATHS {
        let old = Message::new(&format!("POST {path} HTTP/1.0")).with_body("a");
        let closing = post(path, "a").with("Connection", "close");
        for request in [post(path, "a"), closing, old] {
            for answer in [
                reply(200, "ok"),
                reply(404, ""),
                reply(200, pattern(2 * MIB)),
            ] {
                rig.exchange(request.clone(), answer);
            }
        }
        let mut stream = rig.http2().send(post(path, "a"));
        rig.upstream.call().ok(pattern(MIB / 2));
        stream.response().assert_status(200);
    }
    let (mut client, call) = rig.begin_held(post("/block", "slow"));
    call.ok("ok");
    client.response().assert_ok("ok");
    let (client, call) = rig.begin_held(get("/block"));
    rig.leave(client);
    call.ok("ok");

    rig.exchange(named(get("/last"), "last"), reply(500, ""));
    rig.await_job("request_id=last");
    eventually("only the failure is listed", || rig.listed("").len() == 1);
    assert_eq!(
        (rig.count_logged("WARN"), rig.total("incidents_total")),
        (1, 1)
    );
}

fn each_filter_finds_its_jobs_at_the_admin_listener_and_in_the_store(store: Store) {
    let rig = store.detached("");
    let from = |client, path, id| named(post(path, ""), id).with("User-Agent", client);
    rig.finished(from("curl/8", "/users/7/export?x=1", "a"), reply(200, ""));
    rig.finished(from("curl/8", "/users/7", "b"), reply(500, ""));
    let (redirect, call) = rig.detach(from("Go-http-client/1.1", "/users/8/export/csv", "-c"));
    drop(call);
    rig.result(&redirect).assert_status(502);
    rig.uncollected(from("", "/usersx", "=d"), reply(404, ""));
    eventually("three are delivered", || {
        rig.listed("delivered=true").len() == 3
    });
    rig.await_job("delivered=false");

    let mut sources = vec![["--admin-listen".to_owned(), rig.admin_address().to_string()]];
    let config = rig.directory().join("longhold.toml");
    sources.extend((store != MEMORY).then(|| ["--config".into(), config.display().to_string()]));
    for (name, value, expected) in [
        ("request_id", "-c", &["-c"][..]),
        ("request_id", "A", &[]),
        ("path", "/users", &["-c", "b", "a"]),
        ("path", "/users/*/export", &["-c", "a"]),
        ("status", "500", &["b"]),
        ("status", "502", &["-c"]),
        ("status", "5XX", &["-c", "b"]),
        ("client_name", "CURL", &["b", "a"]),
        ("client_name", "other", &["=d"]),
        ("delivered", "false", &["=d"]),
    ] {
        let ids =
            |jobs: Vec<Value>| Value::from_iter(jobs.iter().map(|it| it["request_id"].clone()));
        assert_eq!(
            ids(rig.listed(&format!("{name}={value}"))),
            json!(expected),
            "{name}={value}"
        );
        for [source, place] in &sources {
            let flag = format!("--{}", name.replace('_', "-"));
            let list = Launch::new(&[
                "jobs", "list", "--format", "jsonl", source, place, &flag, value,
            ]);
            eventually(&format!("{source} finds {expected:?} by {name}"), || {
                let exit = list.run();
                ids(exit
                    .stdout
                    .lines()
                    .map(|it| serde_json::from_str(it).unwrap())
                    .collect())
                    == json!(expected)
            });
        }
    }
    let [source, place] = &sources[0];
    let list = |more| {
        Launch::new(&["jobs", "list", source, place])
            .args(more)
            .run()
    };
    assert_passes(
        &list(&["--request-id", "=d"]),
        &["DELIVERED", "no ", "other", "=d"],
    );
    assert_passes(&list(&["--format", "csv"]), &[",'=d,,other,false"]);
    assert_fails(&list(&["--status", "5x"]), &["5xx"]);
    for query in [
        "status=600x",
        "status=99",
        "delivered=maybe",
        "path=users",
        "path=/users/{id}",
    ] {
        let error = rig.admin(get(&format!("/jobs?{query}")));
        assert_mentions(
            &error.assert_problem(400, "bad_request").text(),
            &[query.split('=').next().unwrap()],
        );
    }
}

/// Sends each request on one connection, with several in flight.
fn flood(proxy: &Proxy, path: &str, count: usize) {
    let mut client = proxy.connect();
    for _ in 0..count / 100 {
        client.write(get(path).bytes().repeat(100));
        (0..100).for_each(|_| _ = client.response().assert_status(503));
    }
}

fn full_route(store: Store) -> Rig {
    let rig = store.detached("[[route]]\npath = '/full'\nmax_queue = 0");
    rig.admin(post("/routes/%2Ffull/pause", ""))
        .assert_status(200);
    rig
}

#[test]
fn a_flood_of_failures_is_cut_short_in_the_log_and_hides_no_other_trouble() {
    let rig = full_route(MEMORY);
    flood(&rig, "/full", 3000);
    rig.finished(named(get("/other"), "other"), reply(500, ""));
    rig.wait_for_log(r#"request_id="other""#);
    assert_mentions(
        &rig.wait_for_log("lines were left out"),
        &[r#"route="/full""#, "kind=failure"],
    );
    let logged = rig.count_logged("a request was refused");
    assert!((200..1500).contains(&logged), "{logged}");
    assert_eq!(logged + rig.total("log_lines_left_out_total"), 3000);
    assert_eq!(
        rig.listed("after=2000&order=oldest&limit=1000&status=503")
            .len(),
        1000
    );
}

/// `add_later` lists 19,998 failures with higher numbers, which is far quicker than making them.
fn only_the_newest_failures_are_kept(store: Store, add_later: impl FnOnce(&Rig)) {
    let rig = full_route(store);
    rig.finished(named(get("/kept"), "kept"), reply(200, ""));
    add_later(&rig);
    for id in ["dropped", "second", "third"] {
        rig.fetch(named(get("/full"), id)).assert_status(503);
    }
    eventually("the oldest failure makes room", || {
        let oldest = rig.listed("order=oldest&limit=3");
        oldest
            .iter()
            .map(|it| &it["request_id"])
            .eq(["kept", "second", "third"])
    });
}

#[test]
fn sqlite_keeps_only_the_newest_failures() {
    only_the_newest_failures_are_kept(SQLITE, |rig| {
        let db = rusqlite::Connection::open(rig.directory().join("jobs.db")).unwrap();
        let sql = "WITH RECURSIVE later(job) AS (SELECT 101 UNION ALL SELECT job + 1 FROM later LIMIT 19998)
            INSERT INTO history (job, route, method, path, state, request_bytes, created, incident)
            SELECT job, 'default', 'GET', '/', 'failed', 0, 0, 'failure' FROM later";
        assert_eq!(db.execute(sql, []).unwrap(), 19_998);
    });
}

#[test]
#[ignore = "needs redis-server"]
fn redis_keeps_only_the_newest_failures() {
    only_the_newest_failures_are_kept(REDIS, |rig| {
        let later = Vec::from_iter((101..).take(19_998).map(|job: u32| (job, job)));
        let mut add = ::redis::cmd("ZADD");
        add.arg("longhold:{jobs}:v2:incidents:failure").arg(later);
        assert_eq!(rig.redis().unwrap().query::<u32>(&add), 19_998);
    });
}

#[test]
#[ignore = "needs redis-server"]
fn a_failure_while_redis_is_down_is_listed_once_it_is_back() {
    let upstream = Upstream::answering(|call| call.answer(reply(500, "")));
    let proxy = Proxy::start(&upstream, &REDIS.config(""));
    let redis = proxy.redis().unwrap();
    redis.kill();
    proxy.await_store_down();
    proxy.fetch(named(get("/a"), "alone")).assert_status(500);
    redis.restart();
    proxy.await_store_up();
    assert_eq!(
        outcome(&proxy.await_job("request_id=alone")),
        json!(["completed", 500, null, null])
    );
}
