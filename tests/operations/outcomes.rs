//! How requests came out, as the metrics and the dashboard's figures count them.

use serde_json::Value;

use crate::support::rig::Rig;
use crate::support::stores::Store;
use crate::support::{get, post, reply};

on_every_store! {
    refusals_own_errors_and_the_upstreams_5xx_are_counted_apart,
    a_cancel_with_another_jobs_time_leaves_the_job_alone,
}

#[track_caller]
fn await_outcomes(rig: &Rig, route: &str, counts: [u32; 5]) {
    let names = [
        "answered",
        "upstream_5xx",
        "own_error",
        "refused",
        "cancelled",
    ];
    for (outcome, count) in names.into_iter().zip(counts) {
        let series = format!(r#"outcomes_total{{outcome="{outcome}",route="{route}"}}"#);
        rig.await_metric(&series, count);
    }
}

fn refusals_own_errors_and_the_upstreams_5xx_are_counted_apart(store: Store) {
    let rig = store.direct(
        "[[route]]\npath = '/passed'\nmode = 'pass'\n\
         [[route]]\npath = '/held'\nfirst_hold = '0s'\n\
         [[route]]\npath = '/full'\nconcurrency = 1\nmax_queue = 0\nmax_wait = '50ms'",
    );
    for (target, route) in [
        ("/quick", "default"),
        ("/passed", "/passed"),
        ("/held", "/held"),
    ] {
        for status in [200, 404, 500] {
            rig.exchange(post(target, ""), reply(status, ""))
                .assert_status(status);
        }
        let (mut client, _) = rig.begin(post(target, ""));
        rig.follow(client.response())
            .assert_problem(502, "upstream_failed");
        await_outcomes(&rig, route, [2, 1, 1, 0, 0]);
    }
    let (mut client, _call) = rig.begin(get("/full"));
    client.response().assert_problem(504, "still_running");
    rig.fetch(get("/full/2")).assert_problem(503, "queue_full");
    rig.cancel_job(rig.await_job("state=running")["job"].as_u64().unwrap());
    await_outcomes(&rig, "/full", [0, 0, 1, 1, 1]);
}

fn a_cancel_with_another_jobs_time_leaves_the_job_alone(store: Store) {
    let rig = store.detached("");
    let (redirect, _call) = rig.detach(post("/pay", ""));
    let job = rig.await_job("state=running");
    let target = |leaf, time: &str| format!("/jobs/{}{leaf}?created_at={time}", job["job"]);
    let (own, earlier) = (
        job["created_at"].as_str().unwrap(),
        "2020-01-01T00:00:00.000Z",
    );

    rig.admin(get(&target("", earlier)))
        .assert_problem(404, "unknown_job");
    rig.admin(post(&target("/cancel", earlier), ""))
        .assert_problem(404, "unknown_job");
    rig.admin(post(&target("/cancel", "soon"), ""))
        .assert_problem(400, "bad_request");
    assert_eq!(rig.admin(get(&target("", own))).json()["state"], "running");

    rig.admin(post(&target("/cancel", own), ""))
        .assert_status(200);
    rig.follow(redirect).assert_problem(410, "cancelled");
    rig.admin(post(&target("/cancel", own), ""))
        .assert_problem(409, "already_ended");
}

#[test]
fn the_95th_percentile_of_one_call_is_that_calls_time() {
    let rig = Rig::hopping("");
    let (redirect, call) = rig.detach(get("/report"));
    rig.complete(call, rig.hop(redirect, 5));
    await_outcomes(&rig, "default", [1, 0, 0, 0, 0]);
    let took = rig.await_job("state=completed")["upstream_ms"]
        .as_f64()
        .unwrap();

    let overview = rig.admin(get("/dashboard.json")).json();
    let points = overview["trend"]["points"].as_array().unwrap();
    let in_ms = |point: &Value| Some(point["p95"].as_f64()? * 1000.0);
    let plotted = Vec::from_iter(points.iter().filter_map(in_ms));
    assert!(
        matches!(plotted[..], [it] if (it - took).abs() < 2.0),
        "{plotted:?} for {took}"
    );
}
