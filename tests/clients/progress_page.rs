//! The progress page, as a person meets it in Chromium.

use serde_json::{Value, json};

use crate::port::Port;
use crate::support::rig::assert_mentions;
use crate::support::{Call, Launch, Upstream, get, post};
use crate::tab::Tab;
use crate::visit::{REPORT, Visit};

/// Only ever text: reports go to the proxy's real port.
const CALLBACK_BASE: &str = "http://longhold.test";
const CANCEL: &str = "form button";
const MARKUP: &str = "</p></script><img src=x onerror=\"document.body.remove()\"> &amp; <b>'b'</b>";

/// A visit that shows the progress page of a running call.
fn watch(tab: Tab) -> (Visit, Call) {
    let mut visit = async_site(tab);
    open_report(&mut visit);
    let call = visit.upstream.call_to(REPORT);
    visit.see_state("running");
    (visit, call)
}

fn async_site(tab: Tab) -> Visit {
    let config = format!("mode = 'async'\nconcurrency = 1\ncallback_base = '{CALLBACK_BASE}'");
    Visit::with(tab, &config)
}

#[track_caller]
fn open_report(visit: &mut Visit) {
    let shown = visit.tab.run(json!(["open", visit.url(REPORT)]));
    assert_eq!(shown["status"], 202, "{shown}");
}

/// Reports progress as the upstream, and waits for its message on the page.
#[track_caller]
fn report(visit: &mut Visit, call: &Call, progress: Value) -> Value {
    let url = call.header("Longhold-Progress-Url").unwrap();
    let request = post(
        url.strip_prefix(CALLBACK_BASE).unwrap(),
        progress.to_string(),
    );
    visit.proxy.fetch(request).assert_status(200);
    let message = &progress["message"];
    visit.tab.see(&format!("#message:text-is({message})"))
}

/// Reports that many quarters as done, and checks that the bar shows them.
#[track_caller]
fn advance(visit: &mut Visit, call: &Call, quarters: u8) {
    let progress = json!({"done": quarters, "total": 4, "message": format!("step {quarters}")});
    report(visit, call, progress);
    let bar = visit.tab.see("#bar");
    assert_eq!(bar["position"], f64::from(quarters) / 4.0);
}

/// Moves to the page's own link, which has the id in its address.
fn come_back(visit: &mut Visit) {
    let link = visit.tab.see("#come-back")["href"].clone();
    let shown = visit.tab.run(json!(["open", link]));
    assert!(shown["url"].as_str().unwrap().contains("lh_"), "{shown}");
    assert_eq!(shown["status"], 200, "{shown}");
}

/// Every request of the tab so far. Fails if a script broke, or the page's policy blocked anything.
#[track_caller]
fn requests(visit: &mut Visit) -> Vec<Value> {
    let record = visit.tab.run(json!(["record"]));
    assert_eq!(record["faults"], json!([]));
    record["requests"].as_array().unwrap().clone()
}

#[track_caller]
fn assert_plain(text: &str) {
    for jargon in ["{", "_", "127.0.0.1", "upstream"] {
        assert!(!text.contains(jargon), "{jargon:?} is in {text:?}");
    }
}

fn pages_loaded(visit: &mut Visit) -> usize {
    let is_page = |request: &&Value| request["type"] == "document";
    requests(visit).iter().filter(is_page).count()
}

/// Each test runs with the page's script, and with only its refresh to go on.
macro_rules! with_and_without_javascript {
    ($($name:ident,)*) => {$(
        mod $name {
            #[test]
            #[ignore = "needs Chromium: run scripts/install-test-tools"]
            fn with_javascript() {
                super::$name(super::Tab::open());
            }

            #[test]
            #[ignore = "needs Chromium: run scripts/install-test-tools"]
            fn without_javascript() {
                super::$name(super::Tab::without_javascript());
            }
        }
    )*};
}

with_and_without_javascript! {
    the_bar_moves_and_the_page_gives_way_to_a_result_whose_links_work,
    a_queued_job_shows_its_place_until_it_starts,
    a_queued_job_says_that_the_service_is_down_or_paused,
    a_form_is_posted_once_however_often_its_page_refreshes,
    the_cancel_button_ends_the_call,
    a_failure_is_told_in_plain_words,
    markup_in_a_progress_message_stays_text,
    nothing_is_asked_of_another_site_and_no_referer_holds_the_id,
}

fn the_bar_moves_and_the_page_gives_way_to_a_result_whose_links_work(tab: Tab) {
    let (mut visit, call) = watch(tab);
    advance(&mut visit, &call, 1);
    advance(&mut visit, &call, 3);
    visit.land_on_result(call);

    visit.tab.run(json!(["press", "a"]));
    let call = visit.upstream.call_to("/reports/details");
    call.assert_header("Referer", &visit.url(REPORT));
    visit.upstream.assert_calls(2);
}

fn a_queued_job_shows_its_place_until_it_starts(tab: Tab) {
    let mut visit = async_site(tab);
    let earlier = ["/0", "/1", "/2", "/3"];
    for target in earlier {
        visit.proxy.fetch(get(target)).assert_status(202);
    }
    open_report(&mut visit);
    visit.tab.see("#detail:has-text('3 requests ahead')");
    visit.see_state("queued");

    visit.upstream.call_to(earlier[0]).ok("");
    visit.tab.see("#detail:has-text('2 requests ahead')");
    for target in &earlier[1..] {
        visit.upstream.call_to(target).ok("");
    }
    visit.see_state("running");
    visit.land_on_result(visit.upstream.call_to(REPORT));
}

fn a_queued_job_says_that_the_service_is_down_or_paused(tab: Tab) {
    let (dead, upstream) = (Port::reserve(), Upstream::start());
    let config = format!(
        "mode = 'async'\n[upstreams.site]\nservers = ['{}']",
        dead.url()
    );
    let proxy = Launch::serve("site", &config).start();
    let mut visit = Visit {
        tab,
        proxy,
        upstream,
    };
    let tell_route = |visit: &Visit, action| {
        let request = post(&format!("/routes/default/{action}"), "");
        visit.proxy.admin(request).assert_status(200);
    };

    open_report(&mut visit);
    visit
        .tab
        .see("h1:text-is('Waiting for the service to come back')");
    let text = visit.see_state("queued");
    assert_mentions(&text, &["cannot be reached just now", "keeps its place"]);
    assert_plain(&text);

    tell_route(&visit, "pause");
    visit
        .tab
        .see("h1:text-is('Waiting for the service to resume')");
    visit.proxy.reload(&dead.url(), &visit.upstream.url());
    tell_route(&visit, "resume");
    visit.see_state("running");
    visit.land_on_result(visit.upstream.call_to(REPORT));
    visit.upstream.assert_calls(1);
}

fn a_form_is_posted_once_however_often_its_page_refreshes(tab: Tab) {
    let (mut visit, call) = watch(tab);
    visit.land_on_result(call);

    assert_eq!(visit.tab.run(json!(["click", "#here"]))["status"], 202);
    let call = visit.upstream.call_to(REPORT);
    assert_eq!((call.method(), &*call.text()), ("POST", "note=a+b"));
    advance(&mut visit, &call, 1);
    visit.land_on_result(call);
    visit.upstream.assert_calls(2);
}

fn the_cancel_button_ends_the_call(tab: Tab) {
    let (mut visit, mut call) = watch(tab);

    visit.tab.run(json!(["press", CANCEL]));
    assert_mentions(&visit.see_state("cancelled"), &["was cancelled"]);
    assert_eq!(call.wire.read_until_closed(), b"");
    visit.upstream.assert_calls(1);
}

fn a_failure_is_told_in_plain_words(tab: Tab) {
    let (mut visit, call) = watch(tab);

    drop(call);
    let text = visit.see_state("failed");
    assert_mentions(&text, &["broke off", "try again"]);
    assert_plain(&text);
}

fn markup_in_a_progress_message_stays_text(tab: Tab) {
    let (mut visit, call) = watch(tab);

    let updated = report(&mut visit, &call, json!({"done": 1, "message": MARKUP}));
    // With a script, only a fresh page shows how the server writes it.
    come_back(&mut visit);
    for message in [updated, visit.tab.see("#message")] {
        assert_eq!(message["text"], MARKUP);
        assert_eq!(message["children"], 0);
    }
    let is_image = |request: &Value| request["type"] == "image";
    assert!(!requests(&mut visit).iter().any(is_image));
}

fn nothing_is_asked_of_another_site_and_no_referer_holds_the_id(tab: Tab) {
    let (mut visit, call) = watch(tab);
    come_back(&mut visit);
    advance(&mut visit, &call, 1);
    visit.land_on_result(call);

    let requests = requests(&mut visit);
    assert!(requests.len() >= 4, "{requests:?}");
    for request in requests {
        let url = request["url"].as_str().unwrap();
        assert!(url.starts_with(&visit.url("/")), "{request}");
        assert!(!request["referer"].to_string().contains("lh_"), "{request}");
    }
    visit.upstream.assert_calls(1);
}

#[test]
#[ignore = "needs Chromium: run scripts/install-test-tools"]
fn a_script_moves_the_bar_without_loading_the_page_again() {
    let (mut visit, call) = watch(Tab::open());
    let before = pages_loaded(&mut visit);

    advance(&mut visit, &call, 1);
    advance(&mut visit, &call, 2);
    assert_eq!(pages_loaded(&mut visit), before);
}
