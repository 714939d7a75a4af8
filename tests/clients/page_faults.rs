//! What a waiting person sees when things go wrong, in Chromium and in Firefox.

use nix::sys::signal::Signal;
use serde_json::json;

use crate::support::metrics::JOBS_ENDED;
use crate::support::rig::assert_mentions;
use crate::support::tickets::BASE;
use crate::support::{Launch, Upstream, get, post};
use crate::tab::{Tab, in_each_browser};
use crate::visit::{REPORT, Visit, page};

const LOGO: &str = "<svg xmlns='http://www.w3.org/2000/svg' width='40' height='20'/>";
const FORM: &str = "<form method='post' action='/pay'><input name='note' value='7'><button id='pay'>Pay</button></form>";

in_each_browser! {
    a_failed_page_load_gets_a_card_that_offers_another_try_only_if_that_is_safe,
    the_page_says_that_its_connection_is_lost_and_recovers_with_its_fragment,
    twenty_tabs_all_move_and_the_site_still_answers,
    without_javascript_the_focus_stays_and_back_starts_nothing,
}

fn a_failed_page_load_gets_a_card_that_offers_another_try_only_if_that_is_safe(browser: &str) {
    let upstream = Upstream::start();
    let config = "[page]\ntitle = 'Acme'\nlogo = 'logo.svg'\nsupport_url = 'mailto:help@acme.test'\n\
                  [[route]]\npath = '/pay'\nconcurrency = 1\nmax_queue = 0";
    let proxy = Launch::serve(&upstream.url(), config)
        .file("logo.svg", LOGO)
        .start();
    let mut tab = Tab::open_in(browser);

    tab.begin(json!(["open", proxy.url() + "/form#part"]));
    drop(upstream.call_to("/form"));
    assert_eq!(tab.outcome()["status"], 502);
    assert_mentions(
        &tab.read("body"),
        &["Acme", "broke off", "safe to try again", "Get help"],
    );
    assert_eq!(
        tab.evaluate("document.querySelector('img').naturalWidth"),
        40
    );
    tab.begin(json!(["press", "#again"]));
    upstream.call_to("/form").answer(page(FORM));
    tab.outcome();
    assert_eq!(tab.see("#pay")["url"], proxy.url() + "/form#part");

    let (_other, busy) = (proxy.send(post("/pay/other", "")), upstream.call());
    assert_eq!(tab.run(json!(["click", "#pay"]))["status"], 503);
    assert_mentions(&tab.read("main"), &["too busy", "changed nothing"]);
    proxy.until_counted(JOBS_ENDED, || busy.ok(""));
    tab.begin(json!(["press", "#resend:text-is('Try again')"]));
    assert_eq!(upstream.call_to("/pay").text(), "note=7");
    tab.outcome();
    tab.see("main:has-text('may still have taken effect')");
    assert_eq!(tab.run(json!(["count", "main :is(a, button)"])), 0);
    upstream.assert_saw(&["GET /form", "GET /form", "POST /pay/other", "POST /pay"]);
    tab.assert_no_faults();
}

fn the_page_says_that_its_connection_is_lost_and_recovers_with_its_fragment(browser: &str) {
    let config = format!("mode = 'async'\n{BASE}");
    let mut visit = Visit::with(Tab::open_in(browser), &config);
    visit.tab.run(json!(["go", visit.url(REPORT) + "#totals"]));
    let call = visit.upstream.call();
    let report = call.report(json!({"done": 1, "total": 1000}));
    visit.proxy.fetch(report).assert_status(200);
    let assert_lost = |visit: &mut Visit| {
        let text = visit.see_state("disconnected");
        assert!(
            text.contains("connection is lost") && !text.contains(" left"),
            "{text}"
        );
    };

    visit.tab.see("#eta:has-text('left')");
    visit.tab.run(json!(["offline", true]));
    assert_lost(&mut visit);
    visit.tab.press("#cancel");
    visit.tab.see("#not-cancelled");
    visit.tab.run(json!(["offline", false]));

    visit.tab.see("#eta:has-text('left')");
    visit.proxy.signal(Signal::SIGSTOP);
    assert_lost(&mut visit);
    visit.proxy.signal(Signal::SIGCONT);

    visit.see_state("running");
    visit.land_on_result(call);
    assert_eq!(visit.tab.evaluate("location.hash"), "#totals");
    visit.upstream.assert_calls(1);
}

fn twenty_tabs_all_move_and_the_site_still_answers(browser: &str) {
    let config = "[[route]]\npath = '/exports'\nmode = 'async'\nconcurrency = 1";
    let mut visit = Visit::with(Tab::open_in(browser), config);
    visit.proxy.fetch(get("/exports/first")).assert_status(202);
    let first = visit.upstream.call();
    for number in 0..20 {
        visit.tab.run(json!(["newTab"]));
        visit
            .tab
            .run(json!(["go", visit.url(&format!("/exports/{number}"))]));
        visit.see_state("queued");
    }
    assert_eq!(visit.tab.run(json!(["protocol"])), "http/1.1");
    visit.tab.begin(json!(["fetch", "/quick", {}]));
    visit.upstream.call_to("/quick").ok("quick");
    assert_eq!(visit.tab.outcome()["text"], "quick");

    first.ok("");
    visit.tab.see("#detail:has-text('18 requests ahead')");
    visit.tab.press("#cancel");
    visit.see_state("cancelled");
    for number in (0..19).rev() {
        visit.tab.run(json!(["nextTab"]));
        let words = match number {
            0 => "move on to the result".into(),
            1 => "is next".into(),
            _ => format!(" {} request", number - 1),
        };
        visit.tab.see(&format!("#detail:has-text('{words}')"));
    }
}

fn without_javascript_the_focus_stays_and_back_starts_nothing(browser: &str) {
    let tab = Tab::launch(browser, json!({"javaScriptEnabled": false}));
    let mut visit = Visit::with(tab, "mode = 'async'");
    let site = Upstream::answering({
        let link = format!(
            "<a id='start' href='{}' autofocus>Export</a>",
            visit.url(REPORT)
        );
        move |call| call.answer(page(&link))
    });
    visit.tab.run(json!(["go", site.url()]));
    visit.tab.see("#start:focus");
    visit.tab.run(json!(["key", "Enter"]));
    let call = visit.upstream.call();

    // A focus that comes just as the page refreshes is too late, so each control has a few tries.
    for control in ["#cancel", "#come-back"] {
        let is_kept = |_| visit.tab.run(json!(["focusAcrossRefresh", control])) == true;
        assert!((0..5).any(is_kept), "{control}");
    }

    visit.land_on_result(call);
    visit.tab.run(json!(["back"]));
    visit.tab.see("#start");
    visit.upstream.assert_calls(1);
}
