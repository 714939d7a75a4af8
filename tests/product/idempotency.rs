//! `Idempotency-Key`, on routes that act on it and routes that do not.

use crate::rig::{MIB, Rig, assert_answered, assert_refused};
use crate::support::trickles::compressed;
use crate::support::{Message, get, pattern, post, reply, request};

const KEYED: &str = "idempotency = true\nidentity = ['header:Authorization']";

fn keyed(request: Message, key: &str) -> Message {
    request
        .with("Idempotency-Key", key)
        .with("Authorization", "alice")
}

fn payment(key: &str) -> Message {
    keyed(post("/pay", "10 EUR"), key)
}

#[track_caller]
fn assert_replayed(rig: &Rig, repeat: Message) -> Message {
    let calls = rig.upstream.seen().len();
    let response = rig.follow(rig.fetch(repeat));
    response.assert_header("Idempotent-Replayed", "true");
    rig.upstream.assert_calls(calls);
    response
}

#[test]
fn the_key_is_always_forwarded_and_otherwise_ignored_by_default() {
    Rig::direct("").assert_apart(payment("k"), payment("k"));
    for config in ["", KEYED] {
        let seen = Rig::direct(config).forwarded(payment("\"k\""));
        seen.assert_header("Idempotency-Key", "\"k\"");
    }
}

#[test]
fn the_same_key_twice_while_running_makes_one_call() {
    Rig::direct(KEYED).assert_joined(payment("k"), payment("k"));
}

#[test]
fn a_repeat_replays_the_result_without_its_cookie() {
    for config in ["", "first_hold = '0s'"] {
        let rig = Rig::direct(&format!("{KEYED}\n{config}"));
        let paid = reply(201, "paid").with("Set-Cookie", "sid=1; Path=/");
        let first = rig.exchange(payment("k"), paid);
        first.assert_lacks("Idempotent-Replayed");
        first.assert_header("Set-Cookie", "sid=1; Path=/");
        for key in ["k", "\"k\""] {
            let replay = assert_replayed(&rig, payment(key));
            assert_eq!(
                replay.assert_status(201).assert_lacks("Set-Cookie").text(),
                "paid"
            );
        }
    }
}

#[test]
fn an_upload_that_is_built_again_is_a_repeat_and_any_other_change_is_not() {
    let rig = Rig::direct(KEYED);
    for size in [10, 2 * MIB] {
        let upload = |boundary: &str, name: &str, file: &[u8]| {
            let head =
                format!("--{boundary}\r\nContent-Disposition: form-data; filename={name}\r\n\r\n");
            let body = [
                head.as_bytes(),
                file,
                format!("\r\n--{boundary}--\r\n").as_bytes(),
            ]
            .concat();
            let content_type = format!("multipart/form-data; boundary=\"{boundary}\"");
            keyed(post("/scans", body).typed(&content_type), &size.to_string())
        };
        let (file, mut other) = (pattern(size), pattern(size));
        other[size - 1] ^= 1;
        rig.assert_joined(
            upload("first", "a", &file),
            upload("the second", "a", &file),
        );
        assert_replayed(&rig, upload("third", "a", &file));
        for changed in [upload("first", "b", &file), upload("first", "a", &other)] {
            rig.fetch(changed)
                .assert_problem(422, "idempotency_mismatch");
        }
    }
}

#[test]
fn a_body_that_is_compressed_again_later_is_a_repeat() {
    let rig = Rig::direct(KEYED);
    let packed_at = |time: u8, sum: &str| {
        let mut body = compressed("gzip", sum.as_bytes());
        // The fifth byte of gzip begins the time of its making.
        body[4] = time;
        payment("k")
            .with_body(body)
            .with("Content-Encoding", "gzip")
    };
    assert_eq!(
        rig.forwarded(packed_at(1, "10 EUR")).body,
        packed_at(1, "10 EUR").body
    );
    assert_replayed(&rig, packed_at(2, "10 EUR"));
    rig.fetch(packed_at(1, "11 EUR"))
        .assert_problem(422, "idempotency_mismatch");
    // The upstream judges a body that longhold cannot decompress.
    let odd = payment("odd").with("Content-Encoding", "gzip");
    rig.forwarded(odd.clone());
    assert_replayed(&rig, odd);
}

#[test]
fn a_joined_repeat_never_gets_a_call_of_its_own_whatever_the_response() {
    let rig = Rig::direct(KEYED);
    for (name, value) in [
        ("Set-Cookie", "sid=1"),
        ("Vary", "*"),
        ("X-Accel-Buffering", "no"),
    ] {
        let [mut first, mut repeat] = [(); 2].map(|()| rig.admit(payment(name)));
        rig.upstream
            .call()
            .answer(reply(200, "paid").with(name, value));
        first
            .response()
            .assert_ok("paid")
            .assert_header(name, value);
        repeat
            .response()
            .assert_ok("paid")
            .assert_lacks("Set-Cookie");
    }
    rig.upstream.assert_calls(3);
}

#[test]
fn a_keyed_result_is_kept_even_if_it_would_have_been_streamed() {
    let rig = Rig::direct(KEYED);
    let events = reply(200, "data: 1\n\n").with("Content-Type", "text/event-stream");
    for (key, answer) in [("events", events), ("large", reply(200, pattern(2 * MIB)))] {
        rig.exchange(payment(key), answer.clone())
            .assert_ok(&answer.body);
        assert_replayed(&rig, payment(key)).assert_ok(&answer.body);
    }
}

#[test]
fn the_same_key_with_another_method_target_or_body_gets_422() {
    let rig = Rig::direct(KEYED);
    let assert_all_refused = || {
        let put = request("PUT", "/pay").with_body("10 EUR");
        for other in [put, post("/pay?again", "10 EUR"), post("/pay", "99 EUR")] {
            rig.fetch(keyed(other, "k"))
                .assert_problem(422, "idempotency_mismatch");
        }
    };
    let (client, call) = rig.begin(payment("k"));
    assert_all_refused();
    assert_answered(client, call, "paid");
    assert_all_refused();
    assert_replayed(&rig, payment("k")).assert_ok("paid");
}

#[test]
fn a_key_of_more_than_255_characters_gets_400() {
    let rig = Rig::direct(KEYED);
    rig.fetch(payment(&"k".repeat(256)))
        .assert_problem(400, "bad_request");
    rig.upstream.assert_calls(0);
    rig.forwarded(payment(&"k".repeat(255)));
    assert_replayed(&rig, payment(&format!("\"{}\"", "k".repeat(255))));
}

#[test]
fn a_key_belongs_to_one_host_and_identity() {
    let rig = Rig::direct(KEYED);
    rig.forwarded(payment("k"));
    rig.forwarded(payment("K"));
    rig.forwarded(payment("k").replacing("Authorization", "bob"));
    rig.forwarded(payment("k").replacing("Host", "other.test"));
    assert_replayed(&rig, payment("k").with("User-Agent", "a newer one"));
}

#[test]
fn the_address_stands_in_only_for_a_request_with_no_identity() {
    let rig = Rig::direct(KEYED);
    rig.forwarded(payment("k"));
    rig.connect_elsewhere()
        .fetch(payment("k"))
        .assert_header("Idempotent-Replayed", "true");

    let anonymous = payment("k").without("Authorization");
    rig.forwarded(anonymous.clone());
    assert_replayed(&rig, anonymous.clone());
    let stranger = rig.admit_on(rig.connect_elsewhere(), anonymous);
    assert_answered(stranger, rig.upstream.call(), "the stranger's");
}

#[test]
fn only_an_answer_that_means_not_done_is_forgotten() {
    let rig = Rig::direct(KEYED);
    for status in [401, 403, 408, 409, 425, 429, 503] {
        rig.exchange(payment(&status.to_string()), reply(status, "not done"));
        rig.forwarded(payment(&status.to_string()));
    }
    for status in [400, 404, 422, 500, 502, 504] {
        let request = payment(&status.to_string());
        rig.exchange(request.clone(), reply(status, "perhaps done"));
        assert_replayed(&rig, request).assert_status(status);
    }
}

#[test]
fn a_call_that_broke_off_after_it_was_sent_is_not_made_again() {
    let rig = Rig::direct(KEYED);
    let (mut client, call) = rig.begin(payment("k"));
    drop(call);
    for response in [client.response(), rig.fetch(payment("k"))] {
        response.assert_problem(502, "upstream_failed");
    }
    rig.upstream.assert_calls(1);
}

#[test]
fn a_call_that_was_never_sent_is_forgotten() {
    let rig = Rig::direct(&format!(
        "{KEYED}\nconcurrency = 1\nqueue_timeout = '300ms'"
    ));
    let (busy, call) = rig.begin(get("/busy"));
    assert_refused(&rig.fetch(payment("k")), "queue_timeout");
    assert_answered(busy, call, "free");
    rig.forwarded(payment("k"));
}

#[test]
fn a_queued_keyed_write_outlives_its_client() {
    let rig = Rig::direct(&format!("{KEYED}\nconcurrency = 1"));
    let (busy, call) = rig.begin_held(get("/busy"));
    rig.leave(rig.hold(payment("k")));
    assert_answered(busy, call, "free");
    rig.upstream.call_to("/pay").ok("paid");
    rig.fetch(payment("k")).assert_ok("paid");
    rig.upstream.assert_calls(2);
}

#[test]
fn a_key_is_forgotten_after_result_ttl() {
    let rig = Rig::hopping(&format!(
        "[[route]]\npath = '/pay'\nmode = 'block'\nresult_ttl = '20ms'\n{KEYED}"
    ));
    rig.forwarded(payment("k"));
    rig.outlast_holds();
    rig.forwarded(payment("k"));
}

#[test]
fn a_key_on_a_get_is_not_acted_on() {
    let rig = Rig::direct(KEYED);
    for target in ["/a", "/a", "/b"] {
        rig.forwarded(keyed(get(target), "k"))
            .assert_header("Idempotency-Key", "k");
    }
}

#[test]
fn a_keyed_write_that_accepts_only_events_is_not_passed_by() {
    let streamed = || payment("k").with("Accept", "text/event-stream");
    Rig::direct(KEYED).assert_joined(streamed(), streamed());
}

#[test]
fn a_key_from_before_a_change_of_identity_is_neither_replayed_nor_sent() {
    for (old, new) in [
        ("'header:Authorization'", "'address'"),
        (
            "'header:Authorization'",
            "'header:Authorization', 'header:X-Tenant'",
        ),
    ] {
        let rig = Rig::direct(KEYED);
        let pay = |key| keyed(post("/pay", "10 EUR"), key);
        rig.forwarded(pay("ended"));
        let (client, call) = rig.begin(pay("running"));
        rig.reload(old, new);
        for key in ["ended", "running"] {
            rig.fetch(pay(key))
                .assert_problem(422, "idempotency_mismatch");
        }
        assert_answered(client, call, "paid");
        rig.forwarded(pay("new"));
        rig.assert_replays(pay("new"), "ok");

        rig.reload(new, old);
        rig.assert_replays(pay("running"), "paid");
        rig.upstream.assert_calls(3);
    }
}

#[test]
fn a_key_from_before_a_change_of_trusted_proxies_is_not_sent_again() {
    let rig = Rig::direct(&format!("{KEYED}\ntrusted_proxies = []"));
    let anonymous = post("/pay", "")
        .with("Idempotency-Key", "a")
        .with("X-Forwarded-For", "192.0.2.1");
    let identified = keyed(post("/pay", ""), "b");
    rig.forwarded(anonymous.clone());
    rig.forwarded(identified.clone());
    rig.reload("trusted_proxies = []", "trusted_proxies = ['127.0.0.1/32']");
    rig.fetch(anonymous)
        .assert_problem(422, "idempotency_mismatch");
    rig.assert_replays(identified, "ok");
}
