//! Seeing and cancelling jobs through the admin listener.

use serde_json::{Value, json};

use crate::stores::{SQLITE, Store};
use crate::support::admin::ADMIN;
use crate::support::nodes::{Cluster, DETACHED};
use crate::support::rig::{assert_answered, assert_mentions};
use crate::support::steps::eventually;
use crate::support::tickets::{BASE, BATCH, RENDER, batch_of};
use crate::support::{get, post, reply};

on_every_store! {
    live_and_past_jobs_are_listed_newest_first_with_no_id_or_query,
    pages_and_filters_reach_every_job_once,
    a_job_that_has_no_id_is_listed_and_can_be_cancelled,
    a_cancel_ends_a_queued_job_unsent_and_a_running_one_for_all_who_share_it,
    a_job_that_awaits_its_callback_can_be_cancelled,
    a_cancelled_part_leaves_the_rest_of_its_batch_to_run,
    an_ended_or_unknown_job_cannot_be_cancelled,
}

fn column(jobs: &[Value], name: &str) -> Value {
    jobs.iter().map(|job| job[name].clone()).collect()
}

fn live_and_past_jobs_are_listed_newest_first_with_no_id_or_query(store: Store) {
    let rig = store.detached(&format!("concurrency = 1\n{ADMIN}"));
    let past = rig.finished(get("/past?secret=1"), reply(404, "none"));
    rig.await_job("delivered=true");
    // As a gateway would send it that does not strip its prefix.
    let _running = rig.detach(post(&format!("/api/pending/{}", past.id()), "10 EUR"));
    rig.promise(get("/queued"));

    let jobs = rig.listed("");
    assert_eq!(column(&jobs, "job"), json!([3, 2, 1]));
    assert_eq!(
        column(&jobs, "state"),
        json!(["queued", "running", "completed"])
    );
    assert_eq!(
        column(&jobs, "path"),
        json!(["/queued", "/api/pending/lh_…", "/past"])
    );
    assert_eq!(column(&jobs, "status"), json!([null, null, 404]));
    assert_eq!(jobs[1]["request_bytes"], 6);
    for job in jobs {
        assert_eq!(rig.admin(get(&format!("/jobs/{}", job["job"]))).json(), job);
    }
}

fn pages_and_filters_reach_every_job_once(store: Store) {
    let rig = store.detached(&format!(
        "{ADMIN}\n[[route]]\npath = '/live'\nconcurrency = 1"
    ));
    let _running = rig.detach(get("/live/0"));
    for number in 1..4 {
        rig.finished(get(&format!("/past/{number}")), reply(200, "done"));
        rig.promise(get(&format!("/live/{number}")));
    }
    for (order, expected) in [
        ("newest", [7, 6, 5, 4, 3, 2, 1]),
        ("oldest", [1, 2, 3, 4, 5, 6, 7]),
    ] {
        let (mut seen, mut after) = (Vec::new(), Some(String::new()));
        while let Some(rest) = after {
            let page = rig
                .admin(get(&format!("/jobs?limit=3&order={order}{rest}")))
                .json();
            seen.extend(page["jobs"].as_array().unwrap().clone());
            after = page["next_after"]
                .as_u64()
                .map(|job| format!("&after={job}"));
        }
        assert_eq!(column(&seen, "job"), json!(expected));
    }
    for (query, expected) in [
        ("route=%2Flive", json!([7, 5, 3, 1])),
        ("state=Completed", json!([6, 4, 2])),
        ("state=queued&limit=2&since=1h", json!([7, 5])),
        ("until=2020-01-01", json!([])),
        ("after=0", json!([])),
        ("order=oldest&after=18446744073709551615", json!([])),
    ] {
        assert_eq!(column(&rig.listed(query), "job"), expected, "{query}");
    }
    for (query, cause) in [
        ("state=done", "queued"),
        ("limit=0", "limit"),
        ("limit=1001", "1000"),
        ("since=soon", "since"),
        ("rout=a", "rout"),
    ] {
        let refused = rig.admin(get(&format!("/jobs?{query}")));
        assert_mentions(&refused.assert_problem(400, "bad_request").text(), &[cause]);
    }
}

fn a_job_that_has_no_id_is_listed_and_can_be_cancelled(store: Store) {
    let rig = store.direct(&format!("mode = 'block'\n{ADMIN}"));
    let (mut client, mut call) = rig.begin(post("/pay", "10 EUR"));
    assert_eq!(column(&rig.listed(""), "state"), json!(["running"]));
    assert_mentions(
        &rig.cancel_job(1).assert_status(200).text(),
        &["may still take effect"],
    );
    assert_mentions(
        &client.response().assert_problem(410, "cancelled").text(),
        &["may still take effect"],
    );
    call.wire.assert_closed();
    rig.await_metric(r#"running_calls{route="default"}"#, 0);
}

fn a_cancel_ends_a_queued_job_unsent_and_a_running_one_for_all_who_share_it(store: Store) {
    let rig = store.detached(&format!("concurrency = 1\n{ADMIN}"));
    let (first, mut call) = rig.detach(get("/report"));
    let joined = rig.promise(get("/report"));
    let [queued, last] = ["/pay", "/last"].map(|path| rig.promise(post(path, "10 EUR")));

    assert_mentions(
        &rig.cancel_job(2).assert_status(200).text(),
        &["before it was sent"],
    );
    rig.result(&queued).assert_problem(410, "cancelled");
    rig.cancel_job(1).assert_status(200);
    for redirect in [first, joined] {
        rig.result(&redirect).assert_problem(410, "cancelled");
    }
    call.wire.assert_closed();
    rig.assert_runs("/last", &last);
    rig.upstream.assert_saw(&["GET /report", "POST /last"]);
    assert_eq!(
        column(&rig.listed(""), "state"),
        json!(["completed", "cancelled", "cancelled"])
    );
}

fn a_job_that_awaits_its_callback_can_be_cancelled(store: Store) {
    let rig = store.direct(&format!("{BASE}\n{ADMIN}\n{RENDER}"));
    let (ticket, seen) = rig.awaiting(post("/render", "scene"));
    assert_eq!(rig.listed("")[0]["state"], "awaiting_callback");
    rig.cancel_job(1).assert_status(200);
    rig.tell(seen.callback("too late"));
    rig.outcome(&ticket).assert_problem(410, "cancelled");
}

fn a_cancelled_part_leaves_the_rest_of_its_batch_to_run(store: Store) {
    let rig = store.direct(&format!("{ADMIN}\n{BATCH}"));
    let ticket = rig.accept(batch_of("GET", &["/a", "/b"]));
    let [_a, b] = rig.calls();
    let part = rig
        .listed("")
        .into_iter()
        .find(|job| job["path"] == "/a")
        .unwrap();
    rig.cancel_job(part["job"].as_u64().unwrap())
        .assert_status(200);
    b.echo();
    assert_eq!(rig.outcome(&ticket).column("status"), [410, 200]);
}

fn an_ended_or_unknown_job_cannot_be_cancelled(store: Store) {
    let rig = store.detached(ADMIN);
    let redirect = rig.finished(get("/report"), reply(200, "done"));
    rig.cancel_job(1).assert_problem(409, "already_ended");
    rig.result(&redirect).assert_ok("done");
    for name in ["2", "0", "-1", "18446744073709551615", "%ff", redirect.id()] {
        rig.admin(get(&format!("/jobs/{name}")))
            .assert_problem(404, "unknown_job");
        rig.admin(post(&format!("/jobs/{name}/cancel"), ""))
            .assert_problem(404, "unknown_job");
    }
}

#[test]
fn a_cancel_that_was_answered_survives_a_crash() {
    let rig = SQLITE.detached(&format!("concurrency = 1\n{ADMIN}"));
    let (running, _call) = rig.detach(post("/first", "10 EUR"));
    let queued = rig.promise(post("/second", "10 EUR"));
    rig.cancel_job(2).assert_status(200);
    let rig = rig.crash();
    rig.result(&queued).assert_problem(410, "cancelled");
    rig.assert_interrupted(&running);
    assert_eq!(
        column(&rig.listed(""), "state"),
        json!(["cancelled", "failed"])
    );
    rig.upstream.assert_calls(1);
}

#[test]
fn reading_history_leaves_no_descriptor_open_and_the_store_in_one_file() {
    let rig = SQLITE.detached(ADMIN);
    rig.finished(get("/report"), reply(200, "done"));
    let open = || {
        let descriptors = std::fs::read_dir(format!("/proc/{}/fd", rig.pid())).unwrap();
        let files = descriptors.filter_map(|it| std::fs::read_link(it.ok()?.path()).ok());
        files.filter(|it| it.ends_with("jobs.db")).count()
    };
    let before = open();
    std::thread::scope(|threads| {
        for _ in 0..8 {
            threads.spawn(|| assert_eq!(rig.listed("").len(), 1));
        }
    });
    assert_eq!(open(), before);
    assert!(!rig.shut_down().directory().join("jobs.db-wal").exists());
}

#[test]
fn a_cancel_that_cannot_be_written_is_not_confirmed() {
    let rig = SQLITE.detached(&format!(
        "{ADMIN}\n[[route]]\npath = '/pay'\nconcurrency = 1"
    ));
    let _running = rig.detach(post("/pay/1", "10 EUR"));
    rig.promise(post("/pay/2", "10 EUR"));
    rig.fill_disk();
    rig.cancel_job(2).assert_problem(503, "store_unavailable");
    assert_eq!(rig.metric("store_up"), Some(0.0));
    rig.admin(get("/readyz")).assert_status(200);
}

#[test]
#[ignore = "needs redis-server"]
fn any_node_lists_and_cancels_a_job_and_all_count_the_same_queue() {
    let (cluster, [a, b]) = Cluster::of(&format!("{DETACHED}\nconcurrency = 1\n{ADMIN}"));
    let running = a.promise(get("/first"));
    let mut call = cluster.upstream.call();
    a.promise(get("/second"));
    assert_eq!(column(&b.listed(""), "state"), json!(["queued", "running"]));
    for node in [&a, &b] {
        assert_eq!(node.metric(r#"queued_jobs{route="default"}"#), Some(1.0));
        assert_eq!(node.metric(r#"running_calls{route="default"}"#), Some(1.0));
    }
    b.cancel_job(1).assert_status(200);
    call.wire.assert_closed();
    a.result(&running).assert_problem(410, "cancelled");
}

#[test]
#[ignore = "needs redis-server"]
fn while_redis_is_down_the_node_stays_ready_and_its_metrics_say_so() {
    let (cluster, [node]) = Cluster::of(&format!("{DETACHED}\n{ADMIN}"));
    cluster.lose_redis(&[&node]);
    let (client, call) = (node.send(get("/report")), cluster.upstream.call());
    node.admin(get("/readyz")).assert_status(200);
    node.admin(get("/jobs"))
        .assert_problem(503, "store_unavailable");
    assert_eq!(node.metric("store_up"), Some(0.0));
    assert_eq!(node.metric(r#"running_calls{route="default"}"#), Some(1.0));
    assert_answered(client, call, "served alone");
    cluster.restore_redis(&[&node]);
    eventually("the store is up", || node.metric("store_up") == Some(1.0));
}
