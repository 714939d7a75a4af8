//! Real clients, and responses that depend on the URL at which they are served.

use std::process::Command;

use serde_json::json;

use crate::program::{Program, on_path};
use crate::support::rig::Rig;
use crate::support::steps::eventually;
use crate::support::{Proxy, Upstream, reply};
use crate::tab::Tab;
use crate::visit::{assert_shows, page};

#[test]
#[ignore = "needs Chromium: run scripts/install-test-tools"]
fn a_slow_revalidation_in_chromium_ends_in_the_body() {
    let upstream = Upstream::answering(|call| {
        let answer = match (call.target(), call.header("If-None-Match")) {
            ("/", _) => page("site"),
            (_, Some(_)) => reply(304, ""),
            (_, None) => reply(200, "data").with("Cache-Control", "no-cache"),
        };
        call.answer(answer.with("ETag", r#""1""#));
    });
    let proxy = Proxy::start(
        &upstream,
        "[[route]]\nheaders = { If-None-Match = '1' }\nfirst_hold = '0s'",
    );
    let mut tab = Tab::open();
    tab.run(json!(["open", proxy.url()]));
    for _ in 0..2 {
        assert_shows(&tab.run(json!(["fetch", "/data", {}])), "data");
    }
    upstream.seen()[2].assert_header("If-None-Match", r#""1""#);
    eventually("a job has ended with the upstream's 304", || {
        proxy.listed("").iter().any(|job| job["status"] == 304)
    });
}

#[test]
#[ignore = "needs wget: run scripts/install-test-tools"]
fn wget_names_a_slow_download_after_the_url_that_it_was_given() {
    let rig = Rig::detached("");
    for name in ["march.csv", "april"] {
        let mut wget = Command::new(on_path("wget"));
        wget.arg("--content-disposition")
            .arg(format!("{}/exports/{name}", rig.url()));
        let mut wget = Program::start(wget.current_dir(rig.directory()));
        rig.upstream.call().ok("a,b");
        wget.finish();
        assert_eq!(std::fs::read(rig.directory().join(name)).unwrap(), b"a,b");
    }
}
