//! NTLM and Negotiate, which log in a connection. Each client connection here could be a gateway's.

use serde_json::json;

use crate::rig::{Rig, assert_answered};
use crate::support::tickets::{BATCH, Ticket, batch};
use crate::support::{Client, Message, get, post, reply};

/// How NTLM's first and last messages begin, in base64, and the first inside Negotiate's envelope.
const OPENING: &str = "TlRMTVNTUAABAAAA";
const CLOSING: &str = "TlRMTVNTUAADAAAA";
const WRAPPED_OPENING: &str = "YEgGTlRMTVNTUAABAAAA";

fn login(scheme: &str, token: &str) -> Message {
    get("/private").with("Authorization", format!("{scheme} {token}"))
}

fn challenge(offer: &str) -> Message {
    reply(401, "").with("WWW-Authenticate", offer)
}

/// Sends a login's first message, which the upstream challenges. Returns the upstream connection's number.
fn open_login(rig: &Rig, scheme: &str, token: &str) -> (Client, usize) {
    let (mut client, call) = rig.begin(login(scheme, token));
    let own = call.connection;
    call.answer(challenge(&format!("{scheme} challenge")));
    client.response().assert_status(401);
    (client, own)
}

#[test]
fn a_handshake_keeps_its_upstream_connection_and_its_last_request_is_chained() {
    for (scheme, first) in [
        ("NTLM", OPENING),
        ("ntlm", OPENING),
        ("Negotiate", WRAPPED_OPENING),
    ] {
        let rig = Rig::detached("threads = 1");
        let (mut client, own) = open_login(&rig, scheme, first);

        let (redirect, strangers) = (client.fetch(get("/public")), rig.upstream.call());
        assert_ne!(strangers.connection, own);
        rig.complete(strangers, redirect);

        let redirect = client.fetch(login(scheme, CLOSING));
        assert!(redirect.is_hop(), "{redirect:?}");
        let mut call = rig.upstream.call_to("/private");
        assert_eq!(call.connection, own);
        assert!(
            !call.head().to_lowercase().contains("longhold"),
            "{:?}",
            call.request
        );
        call.wire
            .write(reply(200, "secret").with("Persistent-Auth", "true").bytes());
        rig.follow(redirect)
            .assert_ok("secret")
            .assert_header("Persistent-Auth", "false");
        call.wire.assert_closed();
    }
}

#[test]
fn a_login_waits_for_a_slot_with_its_connection_even_if_its_client_has_gone() {
    let rig = Rig::detached("concurrency = 1");
    let (running, occupant) = rig.detach(get("/running"));
    let logins = [(); 2].map(|()| {
        let (mut client, own) = open_login(&rig, "NTLM", OPENING);
        let last = post("/private", "pay").with("Authorization", format!("NTLM {CLOSING}"));
        (client.fetch(last), own)
    });
    for (redirect, _) in &logins {
        rig.assert_state(&Ticket::of(redirect), "queued");
    }
    rig.complete(occupant, running);
    for (redirect, own) in logins {
        let call = rig.upstream.call_to("/private");
        assert_eq!((call.connection, &*call.text()), (own, "pay"));
        rig.complete(call, redirect);
    }
}

#[test]
fn a_cancelled_login_gives_up_its_connection() {
    let rig = Rig::detached("concurrency = 1");
    let _running = rig.detach(get("/running"));
    let (mut client, mut call) = rig.begin(login("NTLM", OPENING));
    call.wire.write(challenge("NTLM challenge").bytes());
    client.response().assert_status(401);
    let redirect = client.fetch(login("NTLM", CLOSING));
    rig.fetch(Ticket::of(&redirect).cancel());
    call.wire.assert_closed();
}

#[test]
fn a_negotiation_of_several_rounds_stays_on_one_connection() {
    let rig = Rig::direct("");
    let (mut client, own) = open_login(&rig, "Negotiate", "b25l");
    client.send(login("Negotiate", "dHdv"));
    let call = rig.upstream.call();
    assert_eq!(call.connection, own);
    assert_answered(client, call, "secret");
}

#[test]
fn a_login_is_never_joined_cached_or_replayed() {
    let rig = Rig::direct("identity = []\ncache_ttl = '1h'\nidempotency = true");
    let ticket = || login("Negotiate", "dGlja2V0");
    rig.assert_apart(ticket(), ticket());
    rig.assert_apart(ticket(), get("/private"));
    let keyed = post("/pay", "1")
        .with("Idempotency-Key", "k")
        .with("Authorization", "Negotiate eA==");
    for _ in 0..2 {
        rig.forwarded(keyed.clone());
    }
    rig.upstream.assert_calls(6);
}

#[test]
fn a_request_after_a_login_gets_another_upstream_connection() {
    let rig = Rig::direct("threads = 1");
    let (client, call) = rig.begin(login("Negotiate", "x"));
    let own = call.connection;
    let mut client = assert_answered(client, call, "secret");
    for next in [get("/private"), post("/private", "x")] {
        client.send(next);
        let call = rig.upstream.call();
        assert_ne!(call.connection, own);
        client = assert_answered(client, call, "who?");
    }
}

#[test]
fn a_401_that_may_follow_a_finished_login_closes_its_connection() {
    let rig = Rig::direct("threads = 1");
    for (token, offer) in [
        ("x", "NTLM"),
        ("x", "Basic realm=a"),
        (CLOSING, "NTLM more"),
    ] {
        let (mut client, mut call) = rig.begin(login("NTLM", token));
        call.wire.write(challenge(offer).bytes());
        client.response().assert_status(401);
        call.wire.assert_closed();
    }
}

#[test]
fn a_batchs_part_that_logs_in_leaves_no_connection_in_the_pool() {
    let rig = Rig::direct(BATCH);
    let part = json!([{"url": "/private", "headers": {"Authorization": "Negotiate ticket"}}]);
    let (mut client, mut call) = rig.begin(batch(part));
    call.wire.write(reply(200, "secret").bytes());
    assert_eq!(client.response().column("body"), ["secret"]);
    call.wire.assert_closed();
}
