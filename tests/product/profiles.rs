//! Client profiles, and the waits that end a chain early.

use crate::rig::{Rig, assert_answered};
use crate::support::{Message, get, post, reply, request};

fn agent(user_agent: &str, method: &str) -> Message {
    request(method, "/report").with("User-Agent", user_agent)
}

/// Checks that the client is redirected exactly `redirects` times and then held to the end.
#[track_caller]
fn assert_redirected(rig: &Rig, first: Message, redirects: usize) {
    let (client, call) = match redirects {
        0 => rig.begin(first),
        _ => {
            let (redirect, call) = rig.detach(first);
            // These hops have no User-Agent: the profile is the first request's.
            let last = rig.hop(redirect, redirects - 1);
            (rig.send(get(last.location())), call)
        }
    };
    rig.outlast_holds();
    assert_answered(client, call, "done");
}

#[test]
fn a_known_client_is_held_to_the_end_on_the_last_redirect_that_it_follows() {
    let rig = Rig::new("hold = '5ms'");
    let clients = [
        ("curl/8.5.0", 50),
        ("Wget/1.21.3", 20),
        ("Python-urllib/3.11", 10),
        ("python-urllib3/2.8.0", 3),
        ("python-requests/2.34.0", 30),
        ("python-httpx/0.29.0", 20),
        ("Python/3.11 aiohttp/3.14.0", 9),
        ("node", 20),
        ("node-fetch/1.0", 20),
        ("axios/1.23.0", 21),
        ("got (https://got.test)", 10),
        ("Go-http-client/1.1", 9),
        ("Java/17.0.2", 19),
        ("Java-http-client/17.0.2", 4),
        ("okhttp/3.13.1", 20),
        ("Apache-HttpClient/4.5.14 (Java/17.0.2)", 50),
        ("GuzzleHttp/7", 5),
        ("libwww-perl/6.68", 7),
        ("ureq/3.6.0", 10),
    ];
    for (user_agent, redirects) in clients {
        println!("{user_agent}");
        assert_redirected(&rig, agent(user_agent, "GET"), redirects);
    }
    rig.upstream.assert_calls(2 * clients.len());
}

#[test]
fn a_client_that_never_follows_this_method_is_held_from_the_start() {
    let rig = Rig::hopping("");
    for method in ["PUT", "PATCH", "DELETE"] {
        assert_redirected(&rig, agent("Python-urllib/3.11", method), 0);
    }
    assert_redirected(&rig, agent("libwww-perl/6.68", "POST"), 0);
    assert_redirected(&rig, agent("Python-urllib/3.11", "POST"), 10);
}

#[test]
fn an_unknown_client_is_redirected_without_limit() {
    let rig = Rig::new("hold = '2ms'");
    // This User-Agent only resembles the names that must match whole or at the start.
    let (redirect, call) = rig.detach(agent("nodetool forgot (x) MyJava/1", "GET"));
    rig.complete(call, rig.hop(redirect, 70));
}

#[test]
fn configured_clients_come_before_the_built_in_ones() {
    let rig = Rig::hopping(
        "[[client]]\nuser_agent = 'AcmeSDK/'\nmax_redirects = 0
         [[client]]\nuser_agent = 'curl/'\nmax_redirects = 2",
    );
    assert_redirected(&rig, agent("app AcmeSDK/2", "GET"), 0);
    assert_redirected(&rig, agent("curl/8.5.0", "GET"), 2);
}

#[test]
fn a_configured_client_can_have_a_shorter_hold() {
    let rig = Rig::direct("[[client]]\nuser_agent = 'Acme'\nmax_redirects = 9\nhold = '20ms'");
    let (redirect, call) = rig.detach(agent("Acme/2", "GET"));
    rig.complete(call, rig.hop(redirect, 2));
}

#[test]
fn okhttp_is_redirected_long_before_a_long_hold_ends() {
    let rig = Rig::direct("");
    let (redirect, call) = rig.detach(agent("okhttp/3.13.1", "GET"));
    rig.complete(call, redirect);
}

#[track_caller]
fn way_back(response: &Message) -> Message {
    let problem = response.assert_problem(504, "still_running").json();
    get(problem["result_url"].as_str().expect("a result_url"))
}

#[test]
fn max_wait_ends_a_chain_with_504_and_a_way_back_while_the_job_goes_on() {
    let rig = Rig::hopping("max_wait = '150ms'");
    let (mut client, call) = rig.begin(post("/orders", "one"));
    let come_back = way_back(&rig.follow(client.response()));

    let unfinished = rig.fetch(come_back.clone());
    assert!(
        unfinished
            .assert_status(202)
            .header("Retry-After")
            .is_some()
    );
    let status = unfinished.json();
    let result_url = format!("/pending/{}/result", status["id"].as_str().unwrap());
    assert_eq!(come_back.target(), result_url);
    assert_eq!(status["result_url"], result_url);
    assert_eq!(status["state"], "running");

    call.ok("made");
    rig.until_not_202(come_back).assert_ok("made");
    rig.upstream.assert_saw(&["POST /orders"]);
}

#[test]
fn max_wait_cuts_a_longer_hold_short() {
    let rig = Rig::direct("max_wait = '50ms'\npublic_prefix = '/test'");
    let come_back = way_back(&rig.fetch(get("/report")));
    assert!(come_back.target().starts_with("/test/pending/lh_"));
}

#[test]
fn the_result_url_of_a_job_that_waits_its_turn_says_queued() {
    let rig = Rig::detached("concurrency = 1");
    let _running = rig.detach(get("/first"));
    let result_url = format!("/pending/{}/result", rig.fetch(get("/second")).id());
    let status = rig.fetch(get(&result_url)).assert_status(202).json();
    assert_eq!(status["state"], "queued");
}

#[test]
fn gateway_timeout_sets_the_default_hold() {
    let rig = Rig::new("gateway_timeout = '120ms'");
    let (redirect, call) = rig.detach(get("/report"));
    // Two more holds of the usual 25 s would outlast the harness's patience.
    rig.complete(call, rig.hop(redirect, 2));
}

#[test]
fn a_wait_that_cannot_redirect_ends_with_a_way_back_before_the_gateway_cuts_it() {
    let rig = Rig::new("gateway_timeout = '120ms'\n[[route]]\npath = '/block'\nmode = 'block'");
    for first in [get("/block"), agent("libwww-perl/6.68", "POST")] {
        let (mut client, call) = rig.begin(first);
        let come_back = way_back(&client.response());
        call.answer(reply(201, ""));
        rig.until_not_202(come_back).assert_status(201);
    }
    rig.upstream.assert_calls(2);
}

#[test]
fn the_way_back_and_the_code_survive_a_gateway_that_replaces_the_body() {
    let rig = Rig::direct("max_wait = '20ms'");
    for first in [post("/orders", "one"), post("/orders", "two").navigating()] {
        let (mut client, call) = rig.begin(first);
        let response = client.response();
        let status = response.assert_status(504).header("Proxy-Status").unwrap();
        assert!(status.ends_with(r#"details="still_running""#), "{status}");
        call.ok("made");
        rig.until_not_202(get(response.location()))
            .assert_ok("made");
    }
}
