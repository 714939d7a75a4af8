//! What begins on one node goes on at another.

use serde_json::json;

use crate::support::jobs::Jobs;
use crate::support::nodes::{Cluster, DETACHED};
use crate::support::rig::{MIB, assert_answered};
use crate::support::steps::{KEYED, payment, session};
use crate::support::tickets::{BASE, BATCH, RENDER, batch_of};
use crate::support::{get, pattern, post, reply, request};

#[test]
#[ignore = "needs redis-server"]
fn a_hop_on_another_node_is_woken_by_the_result() {
    let (cluster, [a, b]) = Cluster::of(DETACHED);
    let redirect = a.promise(post("/orders/new", "a pen"));
    let mut hop = b.hold(get(redirect.location()));
    let call = cluster.upstream.call();
    assert_eq!(call.text(), "a pen");
    call.answer(
        reply(201, "made")
            .with("Location", "7")
            .with("Link", "<a>")
            .with("Link", "<b>"),
    );
    let response = hop.response();
    response
        .assert_status(201)
        .assert_header("Location", "/orders/7");
    assert_eq!(
        (response.text().as_str(), response.all("Link")),
        ("made", vec!["</orders/a>", "</orders/b>"])
    );
}

#[test]
#[ignore = "needs redis-server"]
fn another_node_hops_as_the_first_request_requires() {
    let (cluster, [a, b]) = Cluster::of("hold = '20ms'");
    let first = a.promise(request("DELETE", "/orders/7"));
    let second = b.fetch(get(first.location()));
    assert_eq!(second.assert_status(303).id(), first.id());
    assert_ne!(second.location(), first.location());
    cluster.upstream.call().ok("gone");
    a.follow(second).assert_ok("gone");
}

#[test]
#[ignore = "needs redis-server"]
fn bodies_of_every_size_cross_between_nodes() {
    let (cluster, [a, b]) = Cluster::of(&format!("{DETACHED}\nconcurrency = 1"));
    for size in [
        0,
        64 << 10,
        (64 << 10) + 1,
        256 << 10,
        (256 << 10) + 1,
        5 * MIB,
    ] {
        // The request waits, so the node that frees the slot reads it from Redis.
        a.promise(post("/first", ""));
        let first = cluster.upstream.call();
        let redirect = b.promise(post("/large", pattern(size)));
        first.ok("");
        let call = cluster.upstream.call_to("/large");
        assert!(call.body == pattern(size), "a request of {size}");
        call.ok(pattern(size));
        b.result(&redirect).assert_ok(pattern(size));
    }
}

#[test]
#[ignore = "needs redis-server"]
fn identical_reads_share_a_call_and_other_callers_do_not() {
    let (cluster, [a, b]) = Cluster::of("hold = '5m'");
    let report = |token| get("/report").with("Authorization", token);
    let sender = a.send(report("alice"));
    let call = cluster.upstream.call();
    let mut joiner = b.admit(report("alice"));
    let other = b.send(report("bob"));
    assert_answered(other, cluster.upstream.call(), "for bob");
    assert_answered(sender, call, "for alice");
    joiner.response().assert_ok("for alice");
    cluster.upstream.assert_calls(2);
}

#[test]
#[ignore = "needs redis-server"]
fn a_client_on_another_node_never_receives_the_senders_cookie() {
    let (cluster, [a, b]) = Cluster::of("hold = '5m'");
    let mut sender = a.send(get("/login"));
    let call = cluster.upstream.call();
    let mut joiner = b.admit(get("/login"));
    call.answer(session("first"));
    cluster.upstream.call().answer(session("second"));
    sender.response().assert_ok("first");
    joiner
        .response()
        .assert_header("Set-Cookie", "sid=second; Path=/");
}

#[test]
#[ignore = "needs redis-server"]
fn a_write_on_one_node_closes_cached_results_on_the_others() {
    let passed = "[[route]]\npath = '/item'\nmethods = ['PUT']\nmode = 'pass'";
    let (cluster, [a, b]) = Cluster::of(&format!("hold = '5m'\ncache_ttl = '5m'\n{passed}"));
    assert_answered(a.send(get("/item")), cluster.upstream.call(), "new");
    for (method, version) in [("POST", "posted"), ("PUT", "put")] {
        assert!(b.fetch(get("/item")).header("Age").is_some());
        assert_answered(
            b.send(request(method, "/item")),
            cluster.upstream.call(),
            "",
        );
        assert_answered(a.send(get("/item")), cluster.upstream.call(), version);
    }
}

#[test]
#[ignore = "needs redis-server"]
fn a_key_is_one_call_on_whichever_node_it_is_repeated() {
    let (cluster, [a, b]) = Cluster::of(&format!("hold = '5m'\n{KEYED}"));
    let first = a.send(payment("k"));
    let call = cluster.upstream.call();
    let mut repeat = b.admit(payment("k"));
    assert_answered(first, call, "paid");
    repeat.response().assert_ok("paid");
    b.assert_replays(payment("k"), "paid");
    let other = post("/pay", "99 EUR")
        .with("Idempotency-Key", "k")
        .with("Authorization", "alice");
    b.fetch(other).assert_problem(422, "idempotency_mismatch");
    cluster.upstream.assert_calls(1);
}

#[test]
#[ignore = "needs redis-server"]
fn a_cancel_on_another_node_ends_the_call() {
    let (cluster, [a, b]) = Cluster::of("hold = '5m'");
    let ticket = a.accept(post("/render", ""));
    let mut call = cluster.upstream.call();
    let mut waiting = a.hold(ticket.poll("result"));
    assert_eq!(b.tell(ticket.cancel()).json()["state"], "cancelled");
    call.wire.assert_closed();
    waiting.response().assert_problem(410, "cancelled");
}

#[test]
#[ignore = "needs redis-server"]
fn progress_reported_to_one_node_is_an_event_on_another() {
    let (cluster, [a, b, c]) = Cluster::of(&format!("hold = '5m'\n{BASE}"));
    let ticket = a.accept(post("/render", ""));
    let call = cluster.upstream.call();
    let mut events = b.send(ticket.get("events"));
    events.response_head().assert_status(200);
    let mut assert_next = |part: &str| {
        let event = String::from_utf8(events.read_chunk()).unwrap();
        assert!(event.contains(part), "{part} should be in {event}");
    };
    assert_next(r#""state":"running""#);
    c.tell(call.report(json!({"done": 3, "total": 8})));
    assert_next(r#""done":3,"total":8"#);
    call.ok("film");
    assert_next(r#""state":"completed""#);
}

#[test]
#[ignore = "needs redis-server"]
fn a_callback_may_come_to_any_node() {
    let (cluster, [a, b]) = Cluster::of(&format!("hold = '5m'\n{BASE}\n{RENDER}"));
    let ticket = a.accept(post("/render", ""));
    let call = cluster.upstream.call();
    let callback = call.callback(pattern(MIB));
    a.until_awaiting_callback(|| call.answer(reply(202, "")));
    let a = a.restart();
    b.assert_called_back(&ticket, callback.clone());
    a.assert_called_back(&ticket, callback);
}

#[test]
#[ignore = "needs redis-server"]
fn a_batch_is_watched_and_collected_on_another_node() {
    let (cluster, [a, b]) = Cluster::of(&format!("hold = '5m'\nconcurrency = 1\n{BATCH}"));
    let ticket = a.accept(batch_of("POST", &["/1", "/2"]));
    let first = cluster.upstream.call_to("/1");
    assert_eq!(b.status(&ticket)["progress"]["total"], 2);
    first.echo();
    cluster.upstream.call_to("/2").echo();
    assert_eq!(b.outcome(&ticket).column("body"), ["/1", "/2"]);
}

#[test]
#[ignore = "needs redis-server"]
fn a_page_is_tied_to_its_browser_on_every_node() {
    let (cluster, [a, b]) = Cluster::of(DETACHED);
    let mut browser = crate::support::browser::Browser::default();
    let redirect = browser.send(&a, post("/pay", "10 EUR"));
    cluster.upstream.call().ok("paid");
    browser.open(&b, redirect.location()).assert_ok("paid");
    a.fetch(get(redirect.location()).navigating())
        .assert_status(403);
    browser.reload(&a).assert_ok("paid");
}

#[test]
#[ignore = "needs redis-server"]
fn a_client_that_is_sent_back_finds_its_response_on_another_node() {
    let (cluster, [a, b]) = Cluster::of(DETACHED);
    let request = get("/report").with("If-None-Match", "\"1\"");
    let redirect = a.promise(request.clone());
    cluster.upstream.call().answer(reply(304, ""));
    assert_eq!(a.result(&redirect).location(), "/report");
    b.fetch(request).assert_status(304);
    cluster.upstream.assert_calls(1);
}

#[test]
#[ignore = "needs redis-server"]
fn the_jobs_commands_show_the_jobs_of_every_node_with_none_running() {
    let config = format!("{DETACHED}\nconcurrency = 1\n[[route]]\nname = 'shop'\npath = '/shop'");
    let (cluster, [a, b]) = Cluster::of(&config);
    let done = a.promise(post("/shop/done?card=secret", "12345"));
    cluster.upstream.call().answer(reply(201, "made"));
    b.result(&done).assert_status(201);
    b.promise(post("/running", ""));
    let _call = cluster.upstream.call();
    a.promise(get("/shop/queued"));
    let (launch, _) = (a.kill(), b.kill());

    let jobs = Jobs::of(launch.directory());
    assert_eq!(
        jobs.column("export", "state"),
        ["completed", "running", "queued"]
    );
    assert_eq!(
        jobs.column("list --format jsonl --route shop", "path"),
        ["/shop/queued", "/shop/done"]
    );
    assert_eq!(jobs.column("export --state running", "path"), ["/running"]);
    assert!(jobs.records("export --until 1h").is_empty());
    let record = &jobs.records("show 1 --format jsonl")[0];
    let sizes = [
        &record["status"],
        &record["request_bytes"],
        &record["response_bytes"],
    ];
    assert_eq!(sizes, [201, 5, 4]);
    assert!(jobs.error("show 9").contains("not in the history"));
}
