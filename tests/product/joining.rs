//! Which requests share a call.

use crate::rig::{MIB, Rig, assert_answered};
use crate::support::{Message, get, pattern, post, reply, request};

const SHAPING: [&str; 10] = [
    "Accept",
    "Accept-Encoding",
    "Accept-Language",
    "Range",
    "If-None-Match",
    "If-Modified-Since",
    "Content-Type",
    "Origin",
    "Prefer",
    "SOAPAction",
];

fn report(name: &str, value: &str) -> Message {
    get("/report").with(name, value)
}

#[test]
fn many_identical_requests_make_one_call() {
    let rig = Rig::direct("");
    let clients: Vec<_> = (0..50).map(|_| rig.admit(get("/report"))).collect();
    rig.upstream.call().ok("done");
    for mut client in clients {
        client.response().assert_ok("done");
    }
    rig.upstream.assert_saw(&["GET /report"]);
}

#[test]
fn joined_requests_have_an_id_each() {
    let rig = Rig::detached("");
    let (first, call) = rig.detach(get("/report"));
    let second = rig.fetch(get("/report"));
    assert_ne!(first.id(), second.id());
    rig.complete(call, first);
    rig.follow(second).assert_ok("the result");
    rig.upstream.assert_calls(1);
}

#[test]
fn a_joined_client_is_served_after_the_sender_disconnects() {
    let rig = Rig::direct("");
    let sender = rig.hold(get("/report"));
    let joiner = rig.admit(get("/report"));
    rig.leave(sender);
    assert_answered(joiner, rig.upstream.call(), "done");
    rig.upstream.assert_calls(1);
}

#[test]
fn a_sender_that_disconnects_at_once_leaves_its_call_running() {
    let rig = Rig::direct("");
    let (sender, call) = rig.begin(get("/report"));
    drop(sender);
    assert_answered(rig.admit(get("/report")), call, "done");
    rig.upstream.assert_calls(1);
}

#[test]
fn a_read_joins_a_job_that_is_still_queued() {
    let rig = Rig::direct("concurrency = 1");
    let (busy, call) = rig.begin(get("/busy"));
    let [first, mut second] = [(); 2].map(|()| rig.admit(get("/report")));
    assert_answered(busy, call, "free");
    assert_answered(first, rig.upstream.call(), "done");
    second.response().assert_ok("done");
    rig.upstream.assert_saw(&["GET /busy", "GET /report"]);
}

#[test]
fn a_finished_job_is_not_joined() {
    let rig = Rig::direct("");
    for answer in ["first", "second", "third"] {
        rig.exchange(get("/report"), reply(200, answer))
            .assert_ok(answer);
    }
}

#[test]
fn joined_clients_share_a_large_result_and_a_failure() {
    let rig = Rig::direct("");
    let join = || [(); 2].map(|()| rig.admit(get("/report")));
    let clients = join();
    drop(rig.upstream.call());
    for mut client in clients {
        client.response().assert_problem(502, "upstream_failed");
    }
    let (clients, file) = (join(), pattern(3 * MIB));
    rig.upstream.call().ok(&file);
    assert!(clients.into_iter().all(|mut c| c.response().body == file));
    rig.upstream.assert_calls(2);
}

#[test]
fn another_method_host_target_or_body_is_another_call() {
    let rig = Rig::direct("identity = []");
    let search = |body| get("/report?a=1").with_body(body);
    for other in [
        search("two"),
        search("one").replacing("Host", "other.test"),
        get("/report?a=2").with_body("one"),
        get("/Report?a=1").with_body("one"),
    ] {
        rig.assert_apart(search("one"), other);
    }
    let _head = rig.begin(request("HEAD", "/report"));
    assert_eq!(rig.forwarded(get("/report")).method(), "GET");
}

#[test]
fn writes_and_options_never_join() {
    let rig = Rig::direct("");
    for method in ["POST", "PUT", "PATCH", "DELETE", "OPTIONS"] {
        rig.assert_apart(request(method, "/orders"), request(method, "/orders"));
    }
}

#[test]
fn coalesce_methods_says_which_requests_are_reads() {
    let rig = Rig::direct(
        "[[route]]\npath = '/search'\ncoalesce_methods = ['GET', 'POST']
         [[route]]\npath = '/token'\ncoalesce_methods = []",
    );
    rig.assert_joined(post("/search", "cats"), post("/search", "cats"));
    rig.assert_apart(post("/search", "cats"), post("/search", "dogs"));
    rig.assert_apart(get("/token"), get("/token"));

    // These are in files, and differ only in their last byte.
    let large = |last| post("/search", [pattern(2 * MIB), vec![last]].concat());
    rig.assert_joined(large(1), large(1));
    rig.assert_apart(large(1), large(2));
}

#[test]
fn ignore_query_leaves_out_only_the_parameters_that_it_names() {
    let rig = Rig::direct("ignore_query = ['_', 'ts']");
    rig.assert_joined(get("/r?_=1&q=a&ts=5"), get("/r?q=a&_=2"));
    rig.upstream.assert_saw(&["GET /r?_=1&q=a&ts=5"]);
    rig.assert_joined(get("/r?_=1"), get("/r"));
    rig.assert_apart(get("/r?_=1&q=a"), get("/r?_=1&q=b"));
    rig.assert_apart(get("/r?tsx=1"), get("/r?tsx=2"));
}

#[test]
fn two_tokens_cookies_or_unknown_keys_get_a_call_each() {
    let rig = Rig::direct("");
    for name in [
        "Authorization",
        "Cookie",
        "X-Api-Key",
        "X-Request-Id-Token",
        "User-Agent",
    ] {
        rig.assert_apart(report(name, "id=alice"), report(name, "id=bob"));
        rig.assert_apart(report(name, "id=alice"), get("/report"));
        rig.assert_joined(report(name, "id=alice"), report(name, "id=alice"));
    }
}

#[test]
fn headers_that_only_run_together_alike_are_different_callers() {
    let rig = Rig::direct("");
    rig.assert_apart(report("X-A", "bc"), report("X-Ab", "c"));
    let keys = |first, second| report("X-Key", first).with("X-Key", second);
    rig.assert_apart(keys("ab", "c"), keys("a", "bc"));
    rig.assert_apart(keys("a", "b"), keys("b", "a"));
}

#[test]
fn noise_headers_do_not_keep_requests_apart() {
    let rig = Rig::direct("");
    let noise = "traceparent tracestate b3 X-B3-TraceId sentry-trace X-Request-Id X-Request-Start \
        X-Correlation-Id X-Amzn-Trace-Id X-Amz-Cf-Id X-Cloud-Trace-Context CF-Ray Via Connect-Time \
        Total-Route-Time Postman-Token X-Stainless-Retry-Count amz-sdk-request Cache-Control Pragma \
        X-Datadog-Trace-Id X-Datadog-Parent-Id X-Datadog-Sampling-Priority X-Datadog-Tags newrelic \
        uber-trace-id elastic-apm-traceparent X-Dynatrace X-Instana-T sw8 ot-tracer-spanid \
        x-ms-client-request-id X-Azure-Ref X-Varnish X-Envoy-Attempt-Count";
    for name in noise.split(' ') {
        println!("{name}");
        rig.assert_joined(report(name, "1"), report(name, "2"));
    }
}

#[test]
fn a_tracers_header_keeps_requests_apart_only_by_what_may_name_the_caller() {
    let rig = Rig::direct("");
    for (name, first, retry, other) in [
        (
            "baggage",
            "sentry-trace_id=1,user=a",
            "user=a, sentry-trace_id=2",
            "user=b",
        ),
        (
            "X-Datadog-Tags",
            "_dd.p.tid=1,_dd.p.usr.id=a",
            "_dd.p.tid=2,_dd.p.usr.id=a",
            "_dd.p.usr.id=b",
        ),
        ("Request-Id", "|1.1", "|2.1", "order-7"),
    ] {
        rig.assert_joined(report(name, first), report(name, retry));
        rig.assert_apart(report(name, first), report(name, other));
    }
}

#[test]
fn another_address_is_another_caller_unless_the_identity_leaves_it_out() {
    for (config, calls) in [("", 2), ("identity = ['address']", 2), ("identity = []", 1)] {
        let rig = Rig::direct(config);
        let (here, call) = rig.begin(get("/report"));
        let mut there = rig.admit_on(rig.connect_elsewhere(), get("/report"));
        assert_answered(here, call, "1");
        if calls == 2 {
            rig.upstream.call().ok("2");
        }
        there.response().assert_ok(calls.to_string());
        rig.upstream.assert_calls(calls);
    }
}

#[test]
fn a_listed_identity_compares_what_is_listed_and_nothing_else() {
    let rig = Rig::direct("identity = ['header:authorization', 'cookie:uid']");
    let caller = |token, cookies| report("Authorization", token).with("Cookie", cookies);
    let alice = || caller("alice", "uid=1; theme=dark");
    rig.assert_joined(
        alice(),
        caller("alice", "seen=9; uid=1").with("User-Agent", "x"),
    );
    for other in [
        caller("bob", "uid=1; theme=dark"),
        caller("alice", "uid=2; theme=dark"),
        caller("alice", "xuid=1; theme=dark"),
        caller("alice", "uid=1; uid=2"),
        alice().with("Cookie", "uid=2"),
        alice().without("Authorization"),
    ] {
        rig.assert_apart(alice(), other);
    }
}

#[test]
fn headers_that_shape_the_response_count_under_every_identity() {
    for config in ["identity = []", "identity = ['header:Authorization']"] {
        let rig = Rig::direct(config);
        for name in SHAPING {
            rig.assert_apart(report(name, "a"), report(name, "b"));
        }
        rig.assert_joined(report("Cookie", "a=1"), report("Cookie", "a=2"));
    }
}

#[test]
fn behind_a_trusted_proxy_the_last_untrusted_entry_is_the_caller() {
    let via = |entries| report("X-Forwarded-For", entries);
    for identity in ["", "identity = ['address']"] {
        let trusted = "trusted_proxies = ['127.0.0.0/8', '198.51.100.0/24']";
        let rig = Rig::direct(&format!("{trusted}\n{identity}"));
        rig.assert_joined(
            via("192.0.2.1, 198.51.100.1"),
            via("203.0.113.9, 192.0.2.1"),
        );
        rig.assert_apart(via("192.0.2.1"), via("192.0.2.1, 192.0.2.2"));
        rig.assert_apart(via("192.0.2.1, unknown"), via("192.0.2.2, hidden"));
    }
}

#[test]
fn an_untrusted_peer_cannot_claim_another_callers_address() {
    let rig = Rig::direct("trusted_proxies = ['127.0.0.1/32']\nidentity = ['address']");
    let claim = report("X-Forwarded-For", "192.0.2.1");
    let _genuine = rig.begin(claim.clone());
    let stranger = rig.admit_on(rig.connect_elsewhere(), claim);
    assert_answered(stranger, rig.upstream.call(), "its own");
}

#[test]
fn behind_an_untrusted_proxy_x_forwarded_for_keeps_callers_apart() {
    let [first, second] = ["192.0.2.1", "192.0.2.2"].map(|a| report("X-Forwarded-For", a));
    Rig::direct("").assert_apart(first, second);
}
