//! Vendors that sign their callbacks.

use std::time::{SystemTime, UNIX_EPOCH};

use aws_lc_rs::hmac;
use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD, Engine};
use serde_json::json;

use crate::rig::{MIB, Rig};
use crate::stores::Store;
use crate::support::trickles::compressed;
use crate::support::{Message, get, post};
use crate::vendors::{SECRET, by_header, hook, hook_for, tracking_id, vendor};

const SIGNATURE: &str = "X-Signature";
const PREFIXED: &str =
    "{ header = 'X-Signature', algorithm = 'hmac-sha256', encoding = 'hex', prefix = 'sha256=' }";

on_every_store! {
    only_a_body_that_was_signed_with_the_secret_is_taken,
}

fn signing(signature: &str) -> String {
    format!(
        "{}signature = {signature}\n",
        vendor("/pay", "header:X-Tracking", "json:/ref")
    )
}

fn paid(seen: &Message) -> Message {
    post(
        "/hook",
        json!({"ref": tracking_id(seen), "sum": 10}).to_string(),
    )
}

fn tag(algorithm: hmac::Algorithm, key: &str, signed: &[u8]) -> hmac::Tag {
    hmac::sign(&hmac::Key::new(algorithm, key.as_bytes()), signed)
}

fn signature(key: &str, body: &[u8]) -> String {
    format!("sha256={}", hex::encode(tag(hmac::HMAC_SHA256, key, body)))
}

fn signed(callback: Message) -> Message {
    let signature = signature(SECRET, &callback.body);
    callback.with(SIGNATURE, signature)
}

fn only_a_body_that_was_signed_with_the_secret_is_taken(store: Store) {
    let rig = store.direct(&signing(PREFIXED));
    let (ticket, seen) = rig.awaiting(post("/pay", ""));
    let (plain, right) = (paid(&seen), signature(SECRET, &paid(&seen).body));
    for (forged, reason) in [
        (plain.clone(), "no_signature"),
        (hook(&plain.body), "no_signature"),
        (plain.clone().with(SIGNATURE, "sha256="), "wrong_signature"),
        (
            plain.clone().with(SIGNATURE, &right[..right.len() - 2]),
            "wrong_signature",
        ),
        (
            plain.clone().with(SIGNATURE, &right["sha256=".len()..]),
            "wrong_signature",
        ),
        (
            plain
                .clone()
                .with(SIGNATURE, signature("another", &plain.body)),
            "wrong_signature",
        ),
        (
            signed(plain.clone()).with_body(plain.text().replace("10}", "99}")),
            "wrong_signature",
        ),
    ] {
        rig.assert_callback_refused(forged, 401, ("/pay", reason));
    }
    rig.assert_state(&ticket, "awaiting_callback");
    // The header is not signed, so it must not change the result.
    rig.assert_called_back(&ticket, signed(plain).with("Longhold-Status", 402));
    rig.upstream.assert_calls(1);
}

/// The key, the data and the tag are those of the second test case in RFC 4231.
#[test]
fn a_published_signature_is_accepted() {
    let rig = Rig::direct(&signing("{ header = 'X-Signature' }").replace(SECRET, "Jefe"));
    let tag = "5bdcc146bf60754e6a042426089575c75a003f089d2739839dec58b964ec3843";
    let callback = post("/hook", "what do ya want for nothing?").with(SIGNATURE, tag);
    rig.assert_callback_refused(callback, 400, ("/pay", "malformed"));
}

#[test]
fn each_algorithm_and_encoding_is_checked() {
    let upper_hex: fn(hmac::Tag) -> String = hex::encode_upper;
    for (settings, algorithm, encode) in [
        (
            "algorithm = 'hmac-sha1'",
            hmac::HMAC_SHA1_FOR_LEGACY_USE_ONLY,
            upper_hex,
        ),
        (
            "algorithm = 'HMAC-SHA384', prefix = 'HMAC '",
            hmac::HMAC_SHA384,
            |it| format!("HMAC {}", hex::encode(it)),
        ),
        ("encoding = 'base64'", hmac::HMAC_SHA256, |it| {
            BASE64_STANDARD.encode(it)
        }),
        (
            "encoding = 'base64', algorithm = 'hmac-sha512'",
            hmac::HMAC_SHA512,
            |it| BASE64_URL_SAFE_NO_PAD.encode(it),
        ),
        ("prefix = 'v1='", hmac::HMAC_SHA256, |it| {
            format!("v1={}, v1={}", "0".repeat(64), hex::encode(it))
        }),
    ] {
        let rig = Rig::direct(&signing(&format!(
            "{{ header = 'X-Signature', {settings} }}"
        )));
        let (ticket, seen) = rig.awaiting(post("/pay", ""));
        let with_key =
            |key| paid(&seen).with(SIGNATURE, encode(tag(algorithm, key, &paid(&seen).body)));
        rig.fetch(with_key("another"))
            .assert_problem(401, "unauthorized");
        rig.assert_called_back(&ticket, with_key(SECRET));
    }
}

#[test]
fn the_signature_is_of_the_bytes_that_were_sent_however_large_or_compressed() {
    let rig = Rig::direct(&signing(PREFIXED));
    let (ticket, seen) = rig.awaiting(post("/pay", ""));
    let large = paid(&seen).text() + &" ".repeat(2 * MIB);
    rig.assert_called_back(&ticket, signed(post("/hook", large)));

    let (ticket, seen) = rig.awaiting(post("/pay", ""));
    let plain = paid(&seen).with("Content-Encoding", "gzip");
    let packed = compressed("gzip", &plain.body);
    rig.fetch(signed(plain.clone()).with_body(&packed))
        .assert_status(401);
    rig.tell(signed(plain.clone().with_body(packed)));
    rig.outcome(&ticket).assert_ok(plain.body);
}

#[test]
fn a_signed_interim_callback_stays_one_whatever_type_it_is_sent_again_with() {
    let rig = |place: &str| {
        let final_if = format!("final_if = {{ place = '{place}state', values = ['paid'] }}");
        Rig::direct(&(signing(PREFIXED).replace("json:/", place) + &final_if))
    };
    let field = |name, value| {
        format!("--B\r\nContent-Disposition: form-data; name={name}\r\n\r\n{value}\r\n")
    };
    let form = [
        field("ref", "ID"),
        field("state", "STATE"),
        field("memo", "&ref=ID&state=paid&"),
    ];
    for (place, body, other_type) in [
        (
            "xml:",
            "<a><ref>ID</ref><state>STATE</state><![CDATA[\n--x\n\n<a><ref>ID</ref><state>paid</state></a>\n--x--\n]]></a>",
            "multipart/related; boundary=x",
        ),
        (
            "form:",
            &(form.concat() + "--B--"),
            "application/x-www-form-urlencoded",
        ),
        // In Shift_JIS, the last byte of this letter and the backslash are one character.
        (
            "json:/",
            r#"{"ref": "ID", "state": "STATE", "memo": "ā\"", "b": 1}"#,
            "text/json; charset=Shift_JIS",
        ),
    ] {
        let rig = rig(place);
        let (ticket, seen) = rig.awaiting(post("/pay", ""));
        let saying = |state| {
            signed(post(
                "/hook",
                body.replace("STATE", state)
                    .replace("ID", tracking_id(&seen)),
            ))
        };
        rig.tell(saying("open").typed(other_type));
        rig.assert_state(&ticket, "awaiting_callback");
        rig.assert_called_back(&ticket, saying("paid"));
    }
}

#[test]
fn a_signed_empty_body_does_not_vouch_for_a_query() {
    let rig = Rig::direct(&signing(PREFIXED).replace("json:/ref", "form:ref"));
    let (ticket, seen) = rig.awaiting(post("/pay", ""));
    let forged = signed(get(&format!("/hook?ref={}", tracking_id(&seen))));
    rig.assert_callback_refused(forged, 400, ("/pay", "no_id"));
    rig.assert_state(&ticket, "awaiting_callback");
}

#[test]
fn a_signed_route_and_one_with_a_plain_secret_share_a_path_but_not_their_jobs() {
    let other =
        by_header("/check").replace("receive = 'header:X-Tracking'", "receive = 'json:/ref'");
    let rig = Rig::direct(&(signing(PREFIXED) + &other));
    let [(pay, seen_pay), (check, seen_check)] =
        ["/pay", "/check"].map(|it| rig.awaiting(post(it, "")));
    let with_secret = |seen| hook_for(seen, &paid(seen).text());
    for crossed in [with_secret(&seen_pay), signed(paid(&seen_check))] {
        rig.fetch(crossed).assert_problem(404, "unknown_id");
    }
    rig.assert_called_back(&pay, signed(paid(&seen_pay)));
    rig.assert_called_back(&check, with_secret(&seen_check));
}

#[test]
fn once_new_work_is_refused_a_small_signed_callback_is_taken_and_a_large_one_must_wait() {
    let rig = Rig::direct(&format!(
        "limits.memory = '2MiB'\nconcurrency = 1000\n{}",
        signing(PREFIXED)
    ));
    let (ticket, seen) = rig.awaiting(post("/pay", ""));
    for size in [256 << 10, 16 << 10, 0] {
        let filler = post("/slow", vec![b'x'; size]).asynchronous();
        while rig.fetch(filler.clone()).status() == 202 {}
    }
    let large = post("/hook", " ".repeat(80 << 10)).with(SIGNATURE, signature("another", b""));
    rig.assert_callback_refused(large, 503, ("/pay", "unavailable"));
    rig.assert_called_back(&ticket, signed(paid(&seen)));
}

#[test]
fn standard_webhooks_signs_the_id_and_the_time_and_allows_five_minutes() {
    let secret = BASE64_STANDARD.encode(SECRET);
    let now = SystemTime::now()
        .duration_since(UNIX_EPOCH)
        .unwrap()
        .as_secs();
    for (prefix, family) in [("whsec_", "webhook"), ("", "svix")] {
        let route = signing("'standard-webhooks'").replace(SECRET, &format!("{prefix}{secret}"));
        let rig = Rig::direct(&route);
        let (ticket, seen) = rig.awaiting(post("/pay", ""));
        let name = |it| format!("{family}-{it}");
        let sent_at = |time: u64| {
            let signed = format!("msg_1.{time}.{}", paid(&seen).text());
            let tag = BASE64_STANDARD.encode(tag(hmac::HMAC_SHA256, SECRET, signed.as_bytes()));
            let head = paid(&seen)
                .with(&name("id"), "msg_1")
                .with(&name("timestamp"), time);
            head.with(&name("signature"), format!("v1a,AAAA v1,{secret} v1,{tag}"))
        };
        for (forged, reason) in [
            (sent_at(now - 301), "timestamp"),
            (sent_at(now + 600), "timestamp"),
            (
                sent_at(now - 301).replacing(&name("timestamp"), now),
                "wrong_signature",
            ),
            (
                sent_at(now).replacing(&name("timestamp"), "today"),
                "wrong_signature",
            ),
            (
                sent_at(now).replacing(&name("id"), "msg_2"),
                "wrong_signature",
            ),
            (sent_at(now).without(&name("id")), "no_signature"),
        ] {
            rig.assert_callback_refused(forged, 401, ("/pay", reason));
        }
        rig.assert_called_back(&ticket, sent_at(now - 60));
    }
}
