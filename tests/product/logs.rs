//! What the log says about jobs, and what it never says.

use crate::rig::Rig;
use crate::support::{Launch, Upstream, get, post, reply};

#[track_caller]
fn field<'a>(line: &'a str, name: &str) -> &'a str {
    let value = line
        .split(' ')
        .find_map(|f| f.strip_prefix(name)?.strip_prefix('='));
    value
        .unwrap_or_else(|| panic!("no {name} in {line}"))
        .trim_matches('"')
}

#[test]
fn a_job_that_got_an_id_is_logged_once() {
    let rig = Rig::new("[[route]]\nname = 'shop'\npath = '/orders'\nfirst_hold = '0s'");
    rig.exchange(post("/orders/new?token=x", "one"), reply(201, ""));
    let line = rig.wait_for_log("job ended");
    let fields = ["route", "method", "path", "state", "status"].map(|name| field(&line, name));
    assert_eq!(fields, ["shop", "POST", "/orders/new", "completed", "201"]);
    assert!(!field(&line, "job").is_empty());
    assert_eq!(rig.proxy.stop().matches("job ended").count(), 1);
}

#[test]
fn a_failed_job_is_logged_with_its_code_even_without_an_id() {
    let rig = Rig::new("");
    let (_client, call) = rig.begin(get("/report"));
    drop(call);
    let line = rig.wait_for_log("job ended");
    assert_eq!(field(&line, "state"), "failed");
    assert_eq!(field(&line, "code"), "upstream_failed");
}

#[test]
fn queue_time_is_logged_apart_from_upstream_time() {
    let rig = Rig::hopping("concurrency = 1");
    let (first, call) = rig.detach(get("/first"));
    // Five holds of 20 ms pass while the first job runs and the second waits.
    let second = rig.hop(rig.fetch(get("/second")), 5);
    rig.complete(call, first);
    rig.complete(rig.upstream.call(), second);
    for (path, name) in [("/first", "upstream_ms"), ("/second", "queue_ms")] {
        let lines = [1, 2].map(|nth| rig.wait_for_nth_log(nth, "job ended"));
        let line = lines
            .iter()
            .find(|line| field(line, "path") == path)
            .unwrap();
        assert!(field(line, name).parse::<f64>().unwrap() >= 90.0, "{line}");
    }
}

#[test]
fn a_quick_request_is_logged_only_at_debug_level() {
    for (flags, logged) in [(&[][..], false), (&["--log", "debug"], true)] {
        let upstream = Upstream::start();
        let proxy = Launch::serve(&upstream.url(), "").args(flags).start();
        let rig = Rig { proxy, upstream };
        rig.forwarded(get("/quick"));
        rig.forwarded(get("/after"));
        assert_eq!(rig.count_logged("/quick") > 0, logged);
    }
}

#[test]
fn ids_queries_and_credentials_are_never_logged() {
    for config in ["", "hop_url = 'same'"] {
        let rig = Rig::verbose(&format!("hold = '20ms'\n{config}"));
        let request = post("/orders?key=hush", "hush").with("Authorization", "Bearer hush");
        let (redirect, call) = rig.detach(request);
        let id = redirect.id().to_owned();
        rig.complete(call, rig.hop(redirect, 2));
        rig.fetch(get(&format!("/pending/{id}/result")))
            .assert_status(200);
        rig.wait_for_log("job ended");
        let log = rig.proxy.stop();
        assert!(!log.contains(&id[3..]) && !log.contains("hush"), "{log}");
    }
}

#[test]
fn x_forwarded_for_from_an_untrusted_peer_is_warned_about_once() {
    for (config, warnings) in [("", 1), ("trusted_proxies = ['127.0.0.0/8']", 0)] {
        let rig = Rig::new(config);
        for client in ["192.0.2.1", "192.0.2.2", "192.0.2.3"] {
            rig.forwarded(get("/").with("X-Forwarded-For", client));
        }
        assert_eq!(rig.count_logged("trusted_proxies"), warnings);
    }
}
