//! One id for a request, from the gateway to the upstream and back.

use serde_json::{Value, json};

use crate::stores::{MEMORY, Store};
use crate::support::checking::{assert_fails, assert_passes, check, config};
use crate::support::rig::{Rig, assert_mentions};
use crate::support::tickets::{BATCH, Ticket, batch_of};
use crate::support::{Message, get, post, reply, request};

const ID: &str = "X-Request-Id";

on_every_store! {
    a_chain_keeps_its_first_requests_id_in_every_response_and_line,
    joined_requests_keep_their_own_ids_and_each_finds_the_job,
    a_queued_job_is_sent_and_answered_under_its_id_after_a_crash,
}

fn is_uuid(text: &str) -> bool {
    text.split('-').map(str::len).eq([8, 4, 4, 4, 12])
}

fn id_of(message: &Message) -> &str {
    message.header(ID).expect("a request id")
}

#[test]
fn a_given_id_goes_to_the_upstream_and_replaces_the_upstreams_own_on_the_response() {
    for rig in Rig::every_way("") {
        let answer = reply(200, "ok").with(ID, "the upstream's");
        let response = rig.exchange(get("/a").with(ID, "gateway-1").with(ID, "second"), answer);
        response.assert_ok("ok").assert_header(ID, "gateway-1");
        rig.upstream.seen()[0].assert_header(ID, "gateway-1");
    }
}

#[test]
fn a_new_id_is_made_where_there_is_none_or_it_is_long_unprintable_or_a_tickets() {
    let ticket = format!("lh_{}", "0123456789abcdef".repeat(2));
    let unfit = [
        "",
        &"a".repeat(129),
        "a b",
        "a\tb",
        "é",
        "a\u{1b}[31m",
        &ticket,
        &format!("x-{ticket}"),
    ];
    for rig in Rig::every_way("access_log = true") {
        let requests = unfit.iter().map(|it| get("/a").with(ID, it));
        let mut made = Vec::new();
        for request in requests.chain([get("/a")]) {
            let response = rig.exchange(request, reply(200, "ok"));
            let id = id_of(&response).to_owned();
            assert!(is_uuid(&id) && !made.contains(&id), "{response:?}");
            rig.upstream.seen().last().unwrap().assert_header(ID, &id);
            made.push(id);
        }
        let longest = "a".repeat(128);
        rig.forwarded(get("/a").with(ID, &longest))
            .assert_header(ID, &longest);
        assert!(!rig.proxy.stop().contains(&ticket));
    }
}

fn a_chain_keeps_its_first_requests_id_in_every_response_and_line(store: Store) {
    let rig = store.hopping("access_log = true\nlog_format = 'json'");
    let (redirect, call) = rig.detach(post("/pay", "10 EUR").with(ID, "first"));
    let hop = rig.fetch(get(redirect.location()).with(ID, "hop-1"));
    let status = rig.fetch(Ticket::of(&redirect).get("status"));
    let refusal = rig.fetch(request("PUT", redirect.location()));
    assert_eq!(
        refusal.assert_problem(409, "not_a_hop").json()["request_id"],
        "first"
    );
    call.answer(reply(201, "paid"));
    let result = rig.result(&hop);
    for response in [&redirect, &hop, &status, result.assert_status(201)] {
        response.assert_header(ID, "first");
    }

    let line = |text| serde_json::from_str::<Value>(&rig.wait_for_log(text)).unwrap();
    assert_eq!(line("job ended")["request_id"], "first");
    assert_eq!(line(r#""hop_request_id":"hop-1""#)["request_id"], "first");
    assert_eq!(line(r#""status":201,"bytes""#)["request_id"], "first");
    let accesses = rig
        .log()
        .into_iter()
        .filter(|it| it.contains(r#""access""#));
    accesses.for_each(|it| assert_mentions(&it, &[r#""request_id":"first""#]));
}

#[test]
fn a_hop_whose_client_leaves_is_logged_under_its_chains_id() {
    let rig = Rig::detached("access_log = true");
    let (redirect, _call) = rig.detach(get("/a").with(ID, "first"));
    rig.leave(rig.hold(get(redirect.location())));
    assert_mentions(
        &rig.wait_for_log("/pending/lh_…"),
        &[r#"request_id="first""#],
    );
}

fn joined_requests_keep_their_own_ids_and_each_finds_the_job(store: Store) {
    let rig = store.detached("request_id_header = 'X-Trace'\ncache_ttl = '1m'");
    let read = |id| get("/report").with("X-Trace", id);
    let (sender, call) = rig.detach(read("one"));
    let joiner = rig.promise(read("two"));
    rig.await_job("request_id=two&state=running");
    call.assert_header("X-Trace", "one").assert_lacks(ID);
    call.answer(reply(200, "for all").with("X-Trace", "one"));
    let results = [rig.result(&sender), rig.result(&joiner)];
    let cached = rig.follow(rig.fetch(read("three")));
    for (result, id) in results.iter().chain([&cached]).zip(["one", "two", "three"]) {
        result
            .assert_ok("for all")
            .assert_header("X-Trace", id)
            .assert_lacks(ID);
    }
    rig.upstream.assert_calls(1);

    let job = rig.await_job("request_id=three");
    assert_eq!(job["request_id"], "one");
    assert_eq!(job["joined_request_ids"], json!(["two", "three"]));
    assert_eq!(rig.listed("request_id=tw"), [] as [Value; 0]);
    assert_mentions(
        &rig.wait_for_log("job ended"),
        &[r#"joined_request_ids="two""#],
    );
}

#[test]
fn a_job_lists_only_the_first_of_very_many_joined_requests() {
    let rig = Rig::detached("");
    let _running = rig.detach(get("/report"));
    (0..40).for_each(|_| drop(rig.promise(get("/report"))));
    assert_eq!(
        rig.listed("")[0]["joined_request_ids"]
            .as_array()
            .unwrap()
            .len(),
        28
    );
}

fn a_queued_job_is_sent_and_answered_under_its_id_after_a_crash(store: Store) {
    let mut rig = store.detached("lease = '1s'");
    rig.admin(post("/routes/default/pause", ""))
        .assert_status(200);
    let soap = post("/pay", "<a/>").with("SOAPAction", "Pay");
    let redirect = rig.promise(soap);
    if store != MEMORY {
        rig = rig.crash();
    }
    rig.admin(post("/routes/default/resume", ""))
        .assert_status(200);
    let id = id_of(&redirect);
    rig.upstream.call().assert_header(ID, id);
    let fault = rig.result(&redirect);
    fault.assert_status(502).assert_header(ID, id);
    assert_mentions(
        &fault.text(),
        &["<soap:Fault>", &format!("<request_id>{id}<")],
    );
    rig.await_job(&format!("request_id={id}&delivered=true"));
}

#[test]
fn longholds_own_errors_have_the_id_in_a_header_and_in_their_body() {
    for rig in Rig::every_way("") {
        let (mut client, call) = rig.begin(get("/a").with(ID, "\"<1>"));
        drop(call);
        let lost = get("/pending/lh_0/status").with(ID, "\"<1>");
        for error in [rig.follow(client.response()), rig.fetch(lost)] {
            assert_eq!(
                error.assert_header(ID, "\"<1>").json()["request_id"],
                "\"<1>"
            );
        }
    }
}

#[test]
fn a_batchs_parts_go_under_its_id() {
    let rig = Rig::direct(BATCH);
    let (mut client, call) = rig.begin(batch_of("GET", &["/a"]));
    let sent = id_of(&call).to_owned();
    call.answer(reply(200, "a").with(ID, "another caller's"));
    let response = client.response();
    assert!(
        !response
            .assert_status(200)
            .assert_header(ID, &sent)
            .text()
            .contains("another")
    );
}

#[test]
fn a_route_may_keep_the_id_from_its_upstream_and_a_reload_may_rename_the_header() {
    let rig = Rig::direct(
        "request_id_header = 'X-One'\n[[route]]\npath = '/quiet'\nremove_headers = ['X-One']",
    );
    rig.forwarded(get("/quiet").with("X-One", "1"))
        .assert_lacks("X-One");
    rig.reload("request_id_header = 'X-One'", "request_id_header = 'X-Two'");
    let seen = rig.forwarded(get("/a").with("X-One", "a b"));
    assert!(is_uuid(
        seen.assert_header("X-One", "a b").header("X-Two").unwrap()
    ));
}

#[test]
fn check_names_the_header_and_refuses_one_that_means_something_else() {
    assert_passes(&check(config("")), &["A request's id is in x-request-id."]);
    for name in [
        "Authorization",
        "Cookie",
        "X-Api-Key",
        "Content-Length",
        "Host",
    ] {
        let exit = check(config(&format!("request_id_header = '{name}'")));
        assert_fails(&exit, &["mine.toml:3", "has a meaning of its own"]);
    }
    let exit = check(config(
        "request_id_header = 'X-User'\nidentity = ['header:X-User']",
    ));
    assert_fails(&exit, &["tells callers apart by x-user"]);
}
