//! History, as `longhold jobs list|show|export` shows it.

use serde_json::{Value, json};

use crate::files::{STORE, is_on_disk, store_files};
use crate::jobs::Jobs;
use crate::rig::{Rig, assert_mentions};
use crate::steps::{KEYED, eventually, payment};
use crate::stores::{MEMORY, SQLITE};
use crate::support::{Call, Launch, Upstream, get, post, reply};

const FIELDS: &str = "job,route,method,path,state,status,code,request_bytes,response_bytes,\
                      created_at,started_at,finished_at,queue_ms,upstream_ms,webhook,webhook_error,\
                      request_id,joined_request_ids,client_name,delivered";
/// The paths of [`four_states`], oldest first.
const PATHS: [&str; 4] = ["/shop/done", "/broken", "/running", "/shop/queued"];

/// A completed, a failed, a running and a queued job.
fn four_states() -> (Rig, Jobs, Call) {
    let rig = SQLITE.detached("concurrency = 1\n[[route]]\nname = 'shop'\npath = '/shop'");
    let order = post("/shop/done?card=secret", "12345").with("Authorization", "secret");
    rig.finished(order, reply(201, "secret!"));
    let (broken, _) = rig.detach(post("/broken", ""));
    rig.follow(broken).assert_status(502);
    eventually("both are delivered", || {
        rig.listed("delivered=true").len() == 2
    });
    let (_, call) = rig.detach(post("/running", ""));
    rig.promise(get("/shop/queued"));
    let jobs = Jobs::of(rig.directory());
    (rig, jobs, call)
}

#[track_caller]
fn assert_has(record: &Value, expected: Value) {
    for (field, value) in expected.as_object().unwrap() {
        assert_eq!(&record[field], value, "{field} of {record}");
    }
}

fn csv_rows(text: &str) -> Vec<Vec<String>> {
    let mut reader = csv::Reader::from_reader(text.as_bytes());
    let cells = |row: csv::StringRecord| row.iter().map(String::from).collect();
    reader.records().map(|row| cells(row.unwrap())).collect()
}

#[test]
fn a_record_says_what_became_of_its_job() {
    let (_rig, jobs, _call) = four_states();
    let [done, broken, running, queued] = jobs.records("export").try_into().unwrap();
    let names: Vec<_> = done.as_object().unwrap().keys().cloned().collect();
    assert_eq!(names.join(","), FIELDS);
    assert_has(
        &done,
        json!({"route": "shop", "method": "POST", "path": "/shop/done"}),
    );
    assert_has(
        &done,
        json!({"state": "completed", "status": 201, "code": null}),
    );
    assert_has(&done, json!({"request_bytes": 5, "response_bytes": 7}));
    assert_has(
        &broken,
        json!({"state": "failed", "code": "upstream_failed"}),
    );
    assert_has(&running, json!({"state": "running", "finished_at": null}));
    assert_has(&queued, json!({"state": "queued", "started_at": null}));

    let time = |field: &str| humantime::parse_rfc3339(done[field].as_str().unwrap()).unwrap();
    assert!(
        ["created_at", "started_at", "finished_at"]
            .map(time)
            .is_sorted()
    );
    assert!(done["queue_ms"].is_u64() && done["upstream_ms"].is_u64());
}

#[test]
fn no_format_shows_a_query_a_header_a_body_or_an_id() {
    let (_rig, jobs, _call) = four_states();
    for format in ["table", "jsonl", "csv"] {
        let output = jobs.output(&format!("export --format {format}"));
        assert_mentions(&output, &PATHS);
        assert!(
            !output.contains("secret") && !output.contains("lh_"),
            "{output}"
        );
    }
}

#[test]
fn the_history_is_the_same_with_the_server_dead_and_reading_it_recovers_nothing() {
    let (rig, jobs, _call) = four_states();
    let while_running = jobs.output("export");
    let launch = rig.proxy.kill();
    assert_eq!(jobs.output("export"), while_running);
    let _proxy = launch.start();
    let _call = rig.upstream.call_to("/shop/queued");
    let codes = || jobs.column("export --state failed", "code");
    eventually("it shows", || codes() == ["upstream_failed", "interrupted"]);
}

#[test]
fn the_store_flag_reads_a_stopped_store_with_no_config() {
    let rig = SQLITE.detached("");
    rig.finished(get("/report"), reply(200, ""));
    let launch = rig.shut_down();
    let before = store_files(launch.directory()).remove(STORE);
    let store = format!("sqlite:{}", launch.directory().join(STORE).display());
    let exit = Launch::new(&["jobs", "list", "--store", &store]).run();
    assert_mentions(&exit.stdout, &["/report", "completed"]);
    assert!(store_files(launch.directory()).remove(STORE) == before);
}

#[test]
fn list_is_a_table_of_the_newest_fifty_and_export_is_everything_from_the_oldest() {
    let rig = SQLITE.detached("concurrency = 1");
    let paths: Vec<_> = (0..52).map(|n| format!("/job-{n:02}")).collect();
    for path in &paths {
        rig.promise(get(path));
    }
    let jobs = Jobs::of(rig.directory());
    assert_eq!(jobs.column("export", "path"), paths);
    let table = jobs.output("list");
    let listed = table
        .split_whitespace()
        .filter(|it| it.starts_with("/job-"));
    assert!(listed.eq(paths.iter().rev().take(50)), "{table}");
    let newest = jobs.column("list --limit 2 --format jsonl", "path");
    assert_eq!(newest, ["/job-51", "/job-50"]);
}

#[test]
fn filters_choose_by_route_state_and_time() {
    let (_rig, jobs, _call) = four_states();
    let [done, broken, running, queued] = PATHS;
    for (filter, expected) in [
        ("--route shop", &[done, queued][..]),
        ("--route other", &[]),
        ("--state completed", &[done]),
        ("--state failed", &[broken]),
        ("--state running", &[running]),
        ("--state cancelled", &[]),
        ("--state queued --route shop", &[queued]),
        ("--since 2h", &PATHS),
        ("--until 2h", &[]),
        ("--since 2020-01-01 --until 2200-01-01T00:00:00Z", &PATHS),
        ("--since 2200-01-01", &[]),
        ("--until 2020-01-01T12:00:00+02:00", &[]),
    ] {
        let exported = jobs.column(&format!("export {filter}"), "path");
        assert_eq!(exported, expected, "{filter}");
        let listed = jobs.column(&format!("list --format jsonl {filter}"), "path");
        assert!(listed.iter().eq(expected.iter().rev()), "{filter}");
    }
}

#[test]
fn a_filter_that_makes_no_sense_is_an_error_that_quotes_it() {
    let rig = SQLITE.direct("");
    for (flag, value) in [("state", "done"), ("since", "lately"), ("format", "xml")] {
        let error = Jobs::of(rig.directory()).error(&format!("list --{flag} {value}"));
        assert_mentions(&error, &[flag, value]);
    }
}

#[test]
fn show_prints_one_job_by_its_number() {
    let (_rig, jobs, _call) = four_states();
    let broken = jobs.records("export").remove(1);
    let show = format!("show {}", broken["job"]);
    assert_mentions(&jobs.output(&show), &["/broken", "upstream_failed"]);
    assert_eq!(jobs.records(&format!("{show} --format jsonl")), [broken]);
    assert_mentions(&jobs.error("show 987654"), &["987654"]);
}

#[test]
fn csv_holds_the_same_values_as_json_lines() {
    let (_rig, jobs, _call) = four_states();
    let csv = jobs.output("export --format csv");
    assert_eq!(csv.lines().next(), Some(FIELDS));
    let cell = |value: &Value| match value {
        Value::Null => String::new(),
        Value::String(text) => text.clone(),
        Value::Array(ids) if ids.is_empty() => String::new(),
        number => number.to_string(),
    };
    let row = |record: &Value| FIELDS.split(',').map(|it| cell(&record[it])).collect();
    let expected: Vec<Vec<_>> = jobs.records("export").iter().map(row).collect();
    assert_eq!(csv_rows(&csv), expected);
}

#[test]
fn a_csv_cell_never_becomes_a_formula() {
    let names = ["=1+1", "+1", "-1", "@SUM(A1)"];
    let route = |(n, name)| format!("[[route]]\nname = '{name}'\npath = '/{n}'\n");
    let rig = SQLITE.detached(&names.iter().enumerate().map(route).collect::<String>());
    for n in 0..names.len() {
        rig.promise(get(&format!("/{n}/a,=cmd")));
    }
    let jobs = Jobs::of(rig.directory());
    let rows = csv_rows(&jobs.output("export --format csv"));
    let routes: Vec<_> = rows.iter().map(|row| row[1].clone()).collect();
    assert_eq!(routes, names.map(|name| format!("'{name}")));
    assert_eq!(rows[0][3], "/0/a,=cmd");
    assert_eq!(jobs.column("export", "route"), names);
}

#[test]
fn history_covers_jobs_with_an_id_or_a_key_and_a_joined_job_once() {
    let rig = SQLITE.direct(&format!(
        "{KEYED}\n[[route]]\npath = '/slow'\nfirst_hold = '0s'"
    ));
    rig.forwarded(get("/quick"));
    rig.forwarded(payment("k"));
    rig.assert_replays(payment("k"), "ok");
    let _joined = (rig.detach(get("/slow")), rig.promise(get("/slow")));
    let paths = Jobs::of(rig.directory()).column("export", "path");
    assert_eq!(paths, ["/pay", "/slow"]);
}

#[test]
fn a_job_that_is_not_persisted_shows_only_its_routes_path() {
    let rig = SQLITE.detached("[[route]]\npath = '/patients'\npersist = false");
    rig.finished(get("/patients/alice"), reply(200, "well"));
    let jobs = Jobs::of(rig.directory());
    let paths = || jobs.column("export --state completed", "path");
    eventually("it shows", || paths() == ["/patients"]);
}

#[test]
fn history_outlives_results_and_job_numbers_are_never_used_again() {
    let mut rig = SQLITE.detached("result_ttl = '1ms'\nhistory = 'forever'");
    for target in ["/first", "/second"] {
        rig.await_expiry(&rig.uncollected(get(target), reply(200, "")));
        rig.drain();
        rig = rig.restart_after_exit();
    }
    let [first, second] = Jobs::of(rig.directory())
        .records("export")
        .try_into()
        .unwrap();
    assert_has(&first, json!({"path": "/first", "state": "completed"}));
    assert!(first["job"].as_u64() < second["job"].as_u64());
}

#[test]
fn retention_removes_old_records_and_spares_live_jobs() {
    let rig = SQLITE.detached("history = '1s'\n[[route]]\npath = '/brief'\nresult_ttl = '1ms'");
    let (running, _call) = rig.detach(get("/running"));
    let kept = rig.finished(get("/kept"), reply(200, "still promised"));
    rig.await_expiry(&rig.uncollected(get("/brief/old"), reply(200, "")));
    let jobs = Jobs::of(rig.directory());
    eventually("it goes", || !is_on_disk(rig.directory(), "/brief/old"));
    assert_eq!(jobs.records("export --route /brief"), [] as [Value; 0]);
    assert_eq!(jobs.column("export --state running", "path"), ["/running"]);
    let rig = rig.crash();
    rig.follow(kept).assert_ok("still promised");
    rig.assert_runs("/running", &running);
}

#[test]
fn the_memory_store_has_no_history_for_another_process_to_read() {
    let rig = MEMORY.direct("");
    for command in ["list", "show 1", "export"] {
        let error = Jobs::of(rig.directory()).error(command);
        assert_mentions(&error, &["memory", "sqlite"]);
    }
}

#[test]
fn history_forever_needs_sqlite() {
    let config = MEMORY.config("history = 'forever'");
    let exit = Launch::serve(&Upstream::start().url(), &config).run();
    assert_ne!(exit.code, Some(0));
    assert_mentions(&exit.stderr.to_lowercase(), &["forever", "sqlite"]);
}

#[test]
fn reading_a_store_that_does_not_exist_is_an_error_and_creates_nothing() {
    let launch = Launch::new(&["jobs", "list", "--store", "sqlite:jobs.db"]);
    let exit = launch.run();
    assert_ne!(exit.code, Some(0));
    assert_mentions(&exit.stderr, &[STORE]);
    assert!(store_files(launch.directory()).is_empty());
}
