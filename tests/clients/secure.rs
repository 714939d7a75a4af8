//! Real clients on TLS, with HTTP/2 and without.

use std::process::Command;

use serde_json::json;

use crate::holds::{SHORT_HOLD, wait_for_hop, wait_for_two_more_hops};
use crate::program::{Program, on_path};
use crate::support::rig::Rig;
use crate::support::steps::session;
use crate::tab::Tab;
use crate::visit::{REPORT, Visit, page};

#[test]
#[ignore = "needs curl: run scripts/install-test-tools"]
fn curl_follows_a_chain_on_each_protocol_and_across_a_drain() {
    for (flag, version) in [("--http2", "2"), ("--http1.1", "1.1")] {
        let rig = Rig::secure(SHORT_HOLD);
        let mut curl = Command::new(on_path("curl"));
        curl.args([
            "--disable",
            "-sSL",
            flag,
            "-d",
            "10 EUR",
            "-w",
            " %{http_version}",
            "--cacert",
        ]);
        let mut curl = Program::start(
            curl.arg(rig.directory().join("cert.pem"))
                .arg(rig.url() + "/pay"),
        );
        let call = rig.upstream.call();
        wait_for_hop(&rig, 2);
        rig.drain();
        wait_for_two_more_hops(&rig);
        call.ok("paid");
        assert_eq!(curl.finish(), format!("paid {version}"));
        rig.upstream.assert_calls(1);
        rig.proxy.stopped();
    }
}

#[test]
#[ignore = "needs Chromium: run scripts/install-test-tools"]
fn chromium_gets_a_slow_page_on_http_2_and_sends_its_cookies_back() {
    let Rig { proxy, upstream } = Rig::secure(SHORT_HOLD);
    let tab = Tab::open_with(json!({"ignoreHTTPSErrors": true}));
    let mut visit = Visit {
        tab,
        proxy,
        upstream,
    };
    visit.tab.begin(json!(["open", visit.url(REPORT)]));
    let cookies = page("the report")
        .with("Set-Cookie", "a=1")
        .with("Set-Cookie", "b=2");
    assert_eq!(visit.answer_slowly(REPORT, cookies).1["text"], "the report");
    assert_eq!(visit.tab.run(json!(["protocol"])), "h2");

    visit.tab.begin(json!(["fetch", "/reports/details", {}]));
    let (seen, fetched) = visit.answer_slowly("/reports/details", session("details"));
    seen.assert_header("Cookie", "a=1; b=2");
    assert_eq!(fetched["text"], "details");
}
