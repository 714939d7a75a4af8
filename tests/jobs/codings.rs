//! Compressed bodies, and charsets, wherever longhold reads or writes a body.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::json;

use crate::rig::{MIB, Rig};
use crate::steps::KEYED;
use crate::stores::{SQLITE, Store};
use crate::support::trickles::{compressed, decompressed};
use crate::support::{Message, get, pattern, post, reply, request};
use crate::tickets::{BASE, BATCH, RENDER, batch, batch_of, text};
use crate::vendors::{by_header, hook, hook_for, tracking_id, vendor};

const CODINGS: [&str; 4] = ["gzip", "deflate", "br", "zstd"];

on_every_store! {
    a_compressed_callback_finds_its_job_and_each_client_gets_a_coding_that_it_accepts,
    a_large_compressed_result_answers_head_and_range_as_its_content,
}

fn coded(message: Message, coding: &str) -> Message {
    let body = compressed(coding, &message.body);
    message.with_body(body).with("Content-Encoding", coding)
}

fn utf_16le(text: &str) -> Vec<u8> {
    text.encode_utf16().flat_map(u16::to_le_bytes).collect()
}

fn by_json() -> String {
    vendor("/check", "header:X-Tracking", "json:/ref")
}

fn naming(seen: &Message) -> String {
    json!({"ref": tracking_id(seen), "name": "Zoë"}).to_string()
}

/// Under a kilobyte, and past the limits of these tests once it is decompressed.
fn bomb(message: Message) -> Message {
    let bomb = coded(message.with_body(vec![b' '; MIB / 2]), "gzip");
    assert!(bomb.body.len() < 1024);
    bomb
}

fn a_compressed_callback_finds_its_job_and_each_client_gets_a_coding_that_it_accepts(store: Store) {
    let rig = store.direct(&by_json());
    for coding in CODINGS {
        let (ticket, seen) = rig.awaiting(post("/check", ""));
        let callback = coded(hook(naming(&seen)).typed("application/json"), coding);
        rig.tell(callback.clone());
        let accepting = |it: &str| rig.fetch(ticket.poll("result").with("Accept-Encoding", it));
        let as_sent = accepting(&format!("compress, {coding};q=0.5"));
        as_sent
            .assert_ok(&callback.body)
            .assert_header("Content-Encoding", coding);
        for plain in [rig.outcome(&ticket), accepting(&format!("*, {coding};q=0"))] {
            plain
                .assert_ok(naming(&seen))
                .assert_lacks("Content-Encoding");
            plain.assert_header("Vary", "Accept-Encoding");
        }
        assert_eq!(rig.status(&ticket)["response"]["body"]["name"], "Zoë");
    }
}

fn a_large_compressed_result_answers_head_and_range_as_its_content(store: Store) {
    let (rig, film) = (store.direct(&format!("{BASE}\n{RENDER}")), pattern(2 * MIB));
    let (ticket, seen) = rig.awaiting(post("/render", ""));
    rig.tell(coded(coded(seen.callback(&film), "zstd"), "gzip"));
    let head = rig.fetch(request("HEAD", &ticket.path("result")));
    head.assert_header("Content-Length", &film.len().to_string());
    let part = rig.fetch(ticket.get("result").with("Range", "bytes=100000-150000"));
    assert!(part.assert_status(206).body == film[100_000..=150_000]);
    let whole = rig.fetch(ticket.get("result").with("Accept-Encoding", "gzip"));
    whole.assert_ok(&film).assert_lacks("Content-Encoding");
}

#[test]
fn a_waiting_client_gets_the_content_and_the_store_keeps_the_vendors_bytes() {
    let rig = SQLITE.detached(&by_json());
    let (redirect, call) = rig.detach(post("/check", ""));
    let seen = rig.acknowledge(call);
    let callback = coded(hook(naming(&seen)), "gzip");
    rig.tell(callback.clone());
    let rig = rig.crash();
    let hop = get(redirect.location());
    rig.fetch(hop.clone()).assert_ok(naming(&seen));
    rig.fetch(hop.with("Accept-Encoding", "gzip"))
        .assert_ok(callback.body);
}

#[test]
fn an_upstreams_response_is_decoded_only_if_its_coding_was_chosen_for_another_request() {
    let rig = Rig::direct("");
    let packed = coded(text("report"), "gzip").with("ETag", "\"1\"");
    let varying = packed.clone().with("Vary", "accept-encoding");
    let collect = |answer| {
        rig.outcome(&rig.run_to_end(post("/report", "").with("Accept-Encoding", "gzip"), answer))
    };
    collect(varying.clone())
        .assert_ok("report")
        .assert_header("ETag", "W/\"1\"");
    for fixed in [packed, varying.with("Cache-Control", "no-transform")] {
        collect(fixed.clone())
            .assert_ok(fixed.body)
            .assert_header("Content-Encoding", "gzip");
    }
}

#[test]
fn a_callback_that_cannot_be_decompressed_is_refused_wherever_its_id_is() {
    let rig = Rig::direct(&format!(
        "max_response_body = '64KiB'\n{}",
        by_header("/check")
    ));
    let (ticket, seen) = rig.awaiting(post("/check", ""));
    let plain = hook_for(&seen, "clear");
    let packed = coded(plain.clone(), "gzip");
    let cut = packed.body[..packed.body.len() - 4].to_vec();
    for (callback, status, cause) in [
        (bomb(plain.clone()), 413, "decompressed"),
        (
            plain.clone().with("Content-Encoding", "gzip"),
            400,
            "Content-Encoding",
        ),
        (packed.clone().with_body(cut), 400, "Content-Encoding"),
        (
            plain.clone().with("Content-Encoding", "snappy"),
            415,
            "snappy",
        ),
        (coded(coded(packed, "gzip"), "gzip"), 415, "more than 2"),
    ] {
        let response = rig.fetch(callback);
        assert!(
            response.assert_status(status).text().contains(cause),
            "{response:?}"
        );
    }
    rig.assert_called_back(&ticket, plain.with("Content-Encoding", "UTF-8"));
    rig.outcome(&ticket).assert_lacks("Content-Encoding");
}

#[test]
fn a_body_whose_middle_layer_is_huge_is_refused_however_little_it_comes_to() {
    let rig = Rig::direct(BATCH);
    let empty_members = post("/batch", compressed("gzip", b"").repeat(100_000));
    let hollow = coded(empty_members.with("Content-Encoding", "gzip"), "gzip");
    rig.fetch(hollow).assert_problem(413, "request_too_large");
}

#[test]
fn a_decoders_window_counts_against_the_limit_on_memory() {
    let rig = Rig::direct(&format!("limits.memory = '1MiB'\n{BASE}\n{RENDER}"));
    let film = vec![7; 2 * MIB];
    let called_back = |coding| {
        let (ticket, seen) = rig.awaiting(post("/render", ""));
        rig.tell(coded(seen.callback(&film), coding));
        ticket
    };
    rig.outcome(&called_back("gzip")).assert_ok(&film);
    let ticket = called_back("zstd");
    rig.outcome(&ticket).assert_problem(503, "overloaded");
    let as_sent = rig.fetch(ticket.get("result").with("Accept-Encoding", "zstd"));
    as_sent.assert_ok(compressed("zstd", &film));
}

#[test]
fn an_id_goes_into_a_compressed_request_which_keeps_its_coding() {
    let route = vendor("/check", "json:/ref", "json:/ref");
    let rig = Rig::direct(&format!("max_request_body = '64KiB'\n{route}"));
    let order = post("/check", r#"{"sum": 1.10}"#).with("Content-MD5", "stale");
    for coding in CODINGS {
        let (ticket, seen) = rig.awaiting(coded(order.clone(), coding));
        seen.assert_header("Content-Encoding", coding)
            .assert_lacks("Content-MD5");
        let sent = decompressed(coding, &seen.body);
        assert!(sent.starts_with(br#"{"sum": 1.10,"ref":""#), "{seen:?}");
        rig.assert_called_back(&ticket, hook(sent));
    }
    rig.fetch(bomb(order.clone()))
        .assert_problem(413, "request_too_large");
    rig.fetch(order.with("Content-Encoding", "snappy"))
        .assert_problem(415, "bad_request")
        .assert_header("Accept-Encoding", "gzip, deflate, br, zstd");
    rig.upstream.assert_calls(CODINGS.len());
}

#[test]
fn a_rejection_is_seen_in_an_acknowledgement_of_any_coding_and_charset() {
    let rig = Rig::direct(&format!("{}reject_if = 'xml:Fault'", by_header("/check")));
    let fault = utf_16le("<a><Fault>no</Fault></a>");
    let refusal = reply(200, &fault).typed("text/xml; charset=utf-16le");
    rig.exchange(post("/check", ""), coded(refusal, "gzip"))
        .assert_ok(fault);
}

#[test]
fn a_callback_and_a_report_are_read_in_their_charset() {
    let rig = Rig::direct(&format!("{BASE}\n{}", by_json()));
    let (ticket, seen) = rig.awaiting(post("/check", ""));
    let report = seen
        .report("")
        .with_body(b"{\"done\": 1, \"message\": \"Zo\xeb\"}");
    rig.tell(coded(
        report.typed("application/json; charset=iso-8859-1"),
        "gzip",
    ));
    assert_eq!(rig.status(&ticket)["progress"]["message"], "Zoë");
    let callback = hook(utf_16le(&naming(&seen))).typed("application/json; charset=UTF-16LE");
    rig.assert_called_back(&ticket, callback);
    assert_eq!(rig.status(&ticket)["response"]["body"]["name"], "Zoë");
}

#[test]
fn a_batch_part_is_answered_as_its_text_or_else_as_its_bytes() {
    let rig = Rig::direct(&format!("max_response_body = '64KiB'\n{BATCH}"));
    let shown = |answer| {
        rig.exchange(batch_of("GET", &["/part"]), answer)
            .responses()
            .remove(0)
    };
    let typed = |body: &[u8], kind| reply(200, body).typed(kind);
    let latin_1 = "<?xml version='1.0' encoding='iso-8859-1'?>";
    for (answer, expected) in [
        (
            typed(&utf_16le("Zoë"), "text/plain; charset=utf-16le"),
            json!("Zoë"),
        ),
        (
            typed(&utf_16le("\u{feff}[1]"), "application/json"),
            json!([1]),
        ),
        (
            typed(b"\x93\xfa", "text/csv; charset=Shift_JIS"),
            json!("日"),
        ),
        (
            typed(&[latin_1.as_bytes(), b"\xeb"].concat(), "text/xml"),
            json!(format!("{latin_1}ë")),
        ),
        (
            typed(b"[1]", "application/json; charset=utf8mb4"),
            json!([1]),
        ),
        (coded(typed(b"[1]", "application/json"), "br"), json!([1])),
    ] {
        let part = shown(answer);
        assert_eq!(part["body"], expected);
        assert!(part["headers"].get("content-encoding").is_none(), "{part}");
    }
    for (answer, base64) in [
        (
            typed(b"a\0\0\0", "text/plain; charset=utf-32le"),
            "YQAAAA==",
        ),
        (typed(b"a\0b", "text/plain; charset=utf-16le"), "YQBi"),
        (coded(typed(b"png", "image/png"), "gzip"), "cG5n"),
    ] {
        assert_eq!(shown(answer)["body_base64"], base64);
    }
    assert_eq!(shown(bomb(text("")))["body"]["code"], "response_too_large");
}

#[test]
fn a_batch_is_read_as_it_declares_and_each_part_is_sent_as_that_declares() {
    let rig = Rig::direct(&format!("max_request_body = '64KiB'\n{BATCH}"));
    let sending = |body: &str, charset: &str| {
        let headers = json!({"Content-Type": format!("text/plain; charset={charset}")});
        batch(json!([{"method": "POST", "url": "/part", "headers": headers, "body": body}]))
    };
    for (charset, sent) in [("iso-8859-1", &b"\xeb"[..]), ("utf-16", b"\xff\xfe\xeb\0")] {
        let plain = sending("ë", charset);
        let wide = plain.clone().with_body(utf_16le(&plain.text()));
        rig.exchange(
            coded(wide.typed("application/json; charset=utf-16le"), "gzip"),
            text("ok"),
        );
        let seen = rig.upstream.seen().pop().unwrap();
        assert_eq!(seen.assert_lacks("Content-Encoding").body, sent);
    }
    for refused in [
        sending("日", "iso-8859-1"),
        post("/batch", b"{\"requests\": [\"\xeb\"]}"),
    ] {
        let response = rig.fetch(refused);
        assert!(
            response.assert_status(400).text().contains("charset"),
            "{response:?}"
        );
    }
    rig.fetch(bomb(post("/batch", "")))
        .assert_problem(413, "request_too_large");
    rig.upstream.assert_calls(2);
}

#[test]
fn a_part_that_is_compressed_anew_for_a_retry_is_a_replay() {
    let rig = Rig::direct(&format!("{KEYED}\n{BATCH}"));
    let paying = |coding| {
        let headers = json!({"Idempotency-Key": "k", "Content-Encoding": coding});
        let body = BASE64_STANDARD.encode(compressed(coding, b"10 EUR"));
        batch(json!([{"method": "POST", "url": "/pay", "headers": headers, "body_base64": body}]))
    };
    rig.exchange(paying("gzip"), text("paid"));
    assert_eq!(rig.fetch(paying("br")).column("body"), ["paid"]);
    rig.upstream.assert_calls(1);
}
