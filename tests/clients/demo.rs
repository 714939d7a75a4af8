//! The commands that `longhold demo` prints work as they are printed.

use std::process::Command;

use serde_json::{Value, json};

use crate::program::{Program, on_path};
use crate::support::{Launch, Proxy};
use crate::tab::Tab;

/// A command's output, with the statuses and the JSON bodies or events in it.
struct CommandOutput {
    output: String,
    statuses: Vec<u16>,
    documents: Vec<Value>,
}

fn demo() -> Proxy {
    Launch::new(&["demo", "--listen", "127.0.0.1:0"]).start()
}

/// Starts the demo and runs, in a shell, the first command that it prints with `text` in it.
fn run_printed(text: &str) -> CommandOutput {
    on_path("curl");
    let demo = demo();
    let command = demo.wait_for_output(text);
    assert!(command.contains(&demo.url()), "not for the demo: {command}");
    let output = Program::start(Command::new("sh").args(["-c", &command])).finish();

    let status = |line: &str| line.strip_prefix("HTTP/1.1 ")?[..3].parse().ok();
    let document = |line: &str| serde_json::from_str(line.trim_start_matches("data:")).ok();
    CommandOutput {
        statuses: output.lines().filter_map(status).collect(),
        documents: output.lines().filter_map(document).collect(),
        output,
    }
}

impl CommandOutput {
    /// Checks for one or more redirects of this kind, and then a 200.
    #[track_caller]
    fn assert_redirected(&self, redirect: u16) {
        let mut kinds = self.statuses.clone();
        kinds.dedup();
        assert_eq!(kinds, [redirect, 200]);
    }

    /// The same, where the 200 is the result of the API's first call.
    #[track_caller]
    fn assert_chain(&self, redirect: u16, request: &str) {
        self.assert_redirected(redirect);
        assert_eq!(self.documents[0]["request"], request);
        assert_eq!(self.documents[0]["call"], 1);
    }
}

#[test]
#[ignore = "needs curl: run scripts/install-test-tools"]
fn the_first_command_shows_a_chain_that_ends_in_the_report() {
    run_printed("curl ").assert_chain(302, "GET /report");
}

#[test]
#[ignore = "needs curl: run scripts/install-test-tools"]
fn the_slow_write_is_sent_once() {
    run_printed("/payments").assert_chain(303, "POST /payments");
}

#[test]
#[ignore = "needs curl: run scripts/install-test-tools"]
fn the_two_identical_reads_show_the_same_call() {
    let documents = run_printed("& curl").documents;
    let calls: Vec<_> = documents.iter().map(|it| it["call"].as_u64()).collect();
    assert_eq!(calls, [Some(1), Some(1)]);
}

#[test]
#[ignore = "needs curl: run scripts/install-test-tools"]
fn the_quick_request_is_not_redirected() {
    assert_eq!(run_printed("seconds=0").statuses, [200]);
}

#[test]
#[ignore = "needs curl: run scripts/install-test-tools"]
fn a_client_that_prefers_it_gets_a_202_with_the_status_document() {
    let shown = run_printed("respond-async");
    assert_eq!(shown.statuses, [202]);
    let result_url = shown.documents[0]["result_url"].as_str().unwrap();
    assert!(shown.output.contains(&format!("Location: {result_url}")));
}

#[test]
#[ignore = "needs curl: run scripts/install-test-tools"]
fn the_events_show_progress_and_end_with_the_result() {
    let events = run_printed("events_url").documents;
    let (last, earlier) = events.split_last().expect("an event");
    let done = |event: &Value| event["progress"]["done"].as_f64();
    let steps: Vec<_> = earlier.iter().filter_map(done).collect();
    assert!(
        steps.is_sorted() && steps.first() < steps.last(),
        "{steps:?}"
    );
    assert_eq!(last["state"], "completed");
    assert_eq!(last["response"]["body"]["request"], "GET /exports");
}

#[test]
#[ignore = "needs curl: run scripts/install-test-tools"]
fn the_batch_answers_its_parts_in_their_order() {
    let shown = run_printed("/batch");
    let parts = shown.documents[0]["responses"].as_array().unwrap();
    let seconds = |part: &Value| part["body"]["seconds_taken"].as_f64();
    let seconds: Vec<_> = parts.iter().map(seconds).collect();
    assert_eq!(seconds, [Some(3.0), Some(2.0)]);
}

#[test]
#[ignore = "needs curl: run scripts/install-test-tools"]
fn the_order_ends_in_what_was_posted_to_its_callback_url() {
    run_printed("/orders").assert_chain(303, "POST /orders");
}

#[test]
#[ignore = "needs curl: run scripts/install-test-tools"]
fn the_quote_ends_in_the_vendors_xml() {
    let shown = run_printed("/quotes");
    shown.assert_redirected(303);
    let output = shown.output;
    assert!(output.ends_with("<Price>42</Price></Quote>"), "{output}");
}

#[test]
#[ignore = "needs Chromium: run scripts/install-test-tools"]
fn the_link_shows_the_progress_page_and_then_the_result() {
    let (demo, mut tab) = (demo(), Tab::open());
    let link = demo.wait_for_output(&format!("  {}/", demo.url()));

    assert_eq!(tab.run(json!(["open", link.trim()]))["status"], 202);
    let done = tab.see("#bar[value]")["position"].as_f64();
    assert!(done > Some(0.0), "{done:?}");
    let result = tab.see("pre")["text"].to_string();
    assert!(result.contains("GET /exports"), "{result}");
}

#[test]
#[ignore = "needs Chromium: run scripts/install-test-tools"]
fn the_second_link_waits_in_the_queue_behind_the_first() {
    let (demo, mut tab) = (demo(), Tab::open());
    for (seconds, state) in [(12, "running"), (6, "queued")] {
        let link = demo.wait_for_output(&format!("  {}/exports?seconds={seconds}", demo.url()));
        tab.run(json!(["newTab"]));
        tab.run(json!(["open", link.trim()]));
        tab.see(&format!("main[data-state={state}]"));
    }
}
