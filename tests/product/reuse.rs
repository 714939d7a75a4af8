//! Results that outlive their job: the pick-up, the cache, and the writes that close them.

use crate::rig::{Rig, assert_answered};
use crate::support::metrics::JOBS_ENDED;
use crate::support::{Client, Message, get, post, reply, request};

const CACHE: &str = "cache_ttl = '1h'";

/// Leaves behind a result for `request` whose client gave up.
fn abandon(rig: &Rig, request: Message, answer: Message) {
    rig.leave(rig.hold(request));
    let call = rig.upstream.call();
    rig.until_counted(JOBS_ENDED, || call.answer(answer));
}

fn complete_on(rig: &Rig, mut client: Client, request: Message) {
    client.send(request);
    assert_answered(client, rig.upstream.call(), "written");
}

#[test]
fn a_retry_picks_up_an_uncollected_result_once() {
    let rig = Rig::direct("");
    abandon(&rig, get("/report"), reply(200, "kept"));
    rig.fetch(get("/report")).assert_ok("kept");
    rig.upstream.assert_calls(1);
    rig.forwarded(get("/report"));
}

#[test]
fn a_pick_up_leaves_the_result_to_the_id_that_was_promised_it() {
    let rig = Rig::detached("");
    let promised = rig.uncollected(get("/report"), reply(200, "kept"));
    rig.follow(rig.fetch(get("/report"))).assert_ok("kept");
    rig.follow(promised).assert_ok("kept");
    rig.upstream.assert_calls(1);
}

#[test]
fn an_error_or_the_result_of_a_write_is_not_picked_up() {
    let rig = Rig::direct("");
    for (request, status) in [(get("/a"), 500), (get("/b"), 404), (post("/c", ""), 200)] {
        abandon(&rig, request.clone(), reply(status, "old"));
        rig.forwarded(request);
    }
}

#[test]
fn another_caller_or_a_no_cache_request_picks_nothing_up() {
    for (name, value) in [
        ("Authorization", "Bearer bob"),
        ("Cache-Control", "no-cache"),
    ] {
        let rig = Rig::direct("");
        abandon(&rig, get("/report"), reply(200, "kept"));
        rig.forwarded(get("/report").with(name, value));
    }
}

#[test]
fn a_personal_result_is_not_picked_up_by_a_different_caller_of_a_public_route() {
    for (name, value) in [
        ("Set-Cookie", "sid=1"),
        ("Cache-Control", "private"),
        ("Vary", "X-User"),
    ] {
        let rig = Rig::direct("identity = []");
        let answer = reply(200, "alice's").with(name, value);
        abandon(&rig, get("/page").with("X-User", "alice"), answer);
        rig.forwarded(get("/page").with("X-User", "bob"));
    }
}

#[test]
fn cache_ttl_reuses_a_result_and_says_how_old_it_is() {
    let rig = Rig::direct(CACHE);
    rig.exchange(get("/report"), reply(200, "kept"))
        .assert_lacks("Age");
    for _ in 0..3 {
        let cached = rig.fetch(get("/report"));
        let age = cached.assert_ok("kept").header("Age");
        assert!(
            age.is_some_and(|age| age.parse::<u32>().is_ok()),
            "{cached:?}"
        );
    }
    rig.upstream.assert_calls(1);
}

#[test]
fn a_cached_result_expires() {
    let rig = Rig::hopping("cache_ttl = '20ms'");
    rig.exchange(get("/report"), reply(200, "old"));
    rig.outlast_holds();
    rig.forwarded(get("/report"));
}

#[test]
fn only_a_shareable_2xx_is_cached() {
    let rig = Rig::direct(CACHE);
    let personal = |name, value| reply(200, "old").with(name, value);
    let answers = [
        reply(500, "old"),
        reply(404, "old"),
        personal("Set-Cookie", "sid=1"),
        personal("Cache-Control", "private"),
        personal("Cache-Control", "no-store"),
        personal("Vary", "*"),
    ];
    for (n, answer) in answers.into_iter().enumerate() {
        rig.exchange(get(&format!("/{n}")), answer);
        rig.forwarded(get(&format!("/{n}")));
    }
}

#[test]
fn the_cache_serves_no_other_caller_no_other_variant_and_no_no_cache_request() {
    let rig = Rig::direct(&format!("{CACHE}\nidentity = ['header:Authorization']"));
    for name in ["Authorization", "X-Theme", "Cache-Control"] {
        let page = get(&format!("/{name}"));
        rig.exchange(page.clone(), reply(200, "old").with("Vary", "X-Theme"));
        rig.forwarded(page.with(name, "no-cache"));
    }
}

#[test]
fn a_write_in_any_mode_closes_the_running_read_on_its_path() {
    for mode in ["redirect", "block", "pass"] {
        let rig = Rig::direct(&format!(
            "[[route]]\npath = '/'\nmethods = ['PUT']\nmode = '{mode}'"
        ));
        let (early, call) = rig.begin(get("/doc?full=1"));
        complete_on(&rig, rig.connect_elsewhere(), request("PUT", "/doc"));
        rig.forwarded(get("/doc?full=1"));
        assert_answered(early, call, "old");
    }
}

#[test]
fn a_write_closes_reads_both_when_it_starts_and_when_it_ends() {
    for mode in ["redirect", "pass"] {
        let rig = Rig::direct(&format!(
            "[[route]]\npath = '/'\nmethods = ['POST']\nmode = '{mode}'"
        ));
        let _before = rig.begin(get("/doc"));
        let (writer, write) = rig.begin(post("/doc", "new"));
        let _during = rig.begin(get("/doc"));
        assert_answered(writer, write, "written");
        rig.forwarded(get("/doc"));
        rig.upstream.assert_calls(4);
    }
}

#[test]
fn a_write_closes_pick_ups_and_cached_results_on_its_path() {
    let rig = Rig::direct("[[route]]\npath = '/cached'\ncache_ttl = '1h'");
    abandon(&rig, get("/abandoned"), reply(200, "old"));
    rig.exchange(get("/cached"), reply(200, "old"));
    for target in ["/abandoned", "/cached"] {
        complete_on(&rig, rig.connect_elsewhere(), post(target, "new"));
        rig.forwarded(get(target));
    }
}

#[test]
fn a_read_that_a_write_overtook_is_not_cached() {
    let rig = Rig::direct(CACHE);
    let (early, call) = rig.begin(get("/doc"));
    rig.forwarded(post("/doc", "new"));
    assert_answered(early, call, "old");
    rig.forwarded(get("/doc"));
}

#[test]
fn a_write_elsewhere_closes_only_what_its_own_address_began() {
    let rig = Rig::direct(CACHE);
    rig.exchange(get("/list"), reply(200, "old"));
    complete_on(&rig, rig.connect_elsewhere(), post("/items", "new"));
    rig.fetch(get("/list")).assert_ok("old");
    complete_on(&rig, rig.connect(), post("/items", "new"));
    rig.forwarded(get("/list"));
}

#[test]
fn options_is_not_a_write() {
    let rig = Rig::direct(CACHE);
    rig.exchange(get("/doc"), reply(200, "kept"));
    rig.forwarded(request("OPTIONS", "/doc"));
    rig.fetch(get("/doc")).assert_ok("kept");
}

const STALE: [(&str, &str); 5] = [
    ("Cache-Control", "no-cache"),
    ("Cache-Control", "max-age=0"),
    ("Cache-Control", "max-age=600, s-maxage=0"),
    ("Expires", "Thu, 01 Jan 1970 00:00:01 GMT"),
    ("Expires", "0"),
];

#[test]
fn a_response_that_says_it_is_stale_is_reused_only_with_cache_force() {
    let rig = Rig::direct(&format!(
        "{CACHE}\n[[route]]\npath = '/forced'\ncache_force = true"
    ));
    for (index, (name, value)) in STALE.into_iter().enumerate() {
        let [plain, forced] = ["plain", "forced"].map(|it| get(&format!("/{it}/{index}")));
        for request in [&plain, &forced] {
            rig.exchange(request.clone(), reply(200, "old").with(name, value));
        }
        rig.forwarded(plain);
        rig.fetch(forced).assert_ok("old");
    }
}

#[test]
fn max_age_bounds_the_reuse() {
    let rig = Rig::direct(CACHE);
    for (target, age) in [("/young", "0"), ("/old", "600")] {
        let answer = reply(200, "kept").with("Cache-Control", "max-age=600");
        rig.exchange(get(target), answer.with("Age", age));
    }
    rig.fetch(get("/young")).assert_ok("kept");
    rig.forwarded(get("/old"));
}

#[test]
fn a_reload_that_turns_the_cache_off_closes_what_is_in_it() {
    let rig = Rig::direct(CACHE);
    rig.exchange(get("/report"), reply(200, "old"));
    let (client, running) = rig.begin(get("/running"));
    rig.reload(CACHE, "cache_ttl = '0s'");
    assert_answered(client, running, "old");
    for target in ["/report", "/running"] {
        rig.forwarded(get(target));
    }
}
