//! Forms, MTOM, and callbacks that have only a query.

use crate::rig::{MIB, Rig};
use crate::stores::Store;
use crate::support::{get, pattern, post, request};
use crate::tickets::{BASE, CALLBACK_URL, RENDER};
use crate::vendors::{SECRET, by_header, hook, hook_for, tracking_id, vendor};

const FORM: &str = "application/x-www-form-urlencoded";

on_every_store! {
    an_id_goes_out_and_comes_back_in_a_form_of_either_kind,
    an_id_goes_out_and_comes_back_in_the_root_part_of_mtom,
    a_get_is_a_callback_whose_query_is_the_result,
}

/// A route whose ids begin with `TRK`.
fn tracked_in(store: Store, place: &str) -> Rig {
    store.direct(&format!(
        "{}id_prefix = 'TRK'",
        vendor("/check", place, place)
    ))
}

/// Sends `body(OWN)`, which must arrive as `body(ID)`, and calls back with that.
#[track_caller]
fn assert_round_trip(rig: &Rig, content_type: &str, body: impl Fn(&str) -> Vec<u8>) {
    let (ticket, seen) = rig.awaiting(post("/check", body("mine")).typed(content_type));
    let start = memchr::memmem::find(&seen.body, b"TRK").expect("a tracking id");
    assert!(seen.body == body(str::from_utf8(&seen.body[start..][..24]).unwrap()));
    rig.assert_called_back(&ticket, hook(&seen.body).typed(content_type));
    rig.outcome(&ticket)
        .assert_header("Content-Type", content_type);
}

fn an_id_goes_out_and_comes_back_in_a_form_of_either_kind(store: Store) {
    let rig = tracked_in(store, "form:ref");
    assert_round_trip(&rig, FORM, |id| format!("state=pa%EDd&ref={id}&a").into());
    assert_round_trip(&rig, "multipart/form-data; boundary=B", |id| {
        let field =
            |name| format!("--B\r\nContent-Disposition: form-data; name=\"{name}\"\r\n\r\n");
        format!(
            "{}ref=other\r\n{}{id}\r\n--B--\r\n",
            field("file"),
            field("ref")
        )
        .into()
    });
}

fn an_id_goes_out_and_comes_back_in_the_root_part_of_mtom(store: Store) {
    let rig = tracked_in(store, "xml:Ref");
    let related =
        r#"multipart/related; type="application/xop+xml"; start="<root@x>"; boundary="uuid:1""#;
    assert_round_trip(&rig, related, |id| {
        let root = format!(
            "\r\n--uuid:1\r\nContent-Type: application/xop+xml; charset=UTF-8;\r\n\ttype=\"text/xml\"\r\n\
             Content-ID: <root@x>\r\n\r\n<s:Envelope><v:Ref>{id}</v:Ref></s:Envelope>\r\n--uuid:1--"
        );
        let file = b"--uuid:1\r\nContent-ID: <file@x>\r\n\r\n<Ref>other</Ref>";
        [file, &*pattern(2 * MIB), root.as_bytes()].concat()
    });
}

fn a_get_is_a_callback_whose_query_is_the_result(store: Store) {
    for place in ["query:ref", "form:ref"] {
        let rig = store.direct(&vendor("/check", "header:X-Tracking", place));
        let (ticket, seen) = rig.awaiting(post("/check", ""));
        let fields = format!("state=pa%69d&ref={}", tracking_id(&seen));
        let target = format!(
            "/hook?s%65cret=old&{fields}&secret={SECRET}&token={SECRET}&url=%2Fhook%3Fsecret%3D{SECRET}"
        );
        rig.fetch(request("HEAD", &target)).assert_status(405);
        rig.assert_state(&ticket, "awaiting_callback");
        rig.tell(get(&target))
            .assert_header("Cache-Control", "no-store");
        rig.outcome(&ticket)
            .assert_ok(fields)
            .assert_header("Content-Type", FORM);
        rig.upstream.assert_calls(1);
    }
}

#[test]
fn the_query_of_a_post_with_no_body_is_its_result_only_where_a_form_is_expected() {
    for (place, is_result) in [("form:ref", true), ("query:ref", false)] {
        let rig = Rig::direct(&vendor("/check", "header:X-Tracking", place));
        let (ticket, seen) = rig.awaiting(post("/check", ""));
        let fields = format!("ref={}&state=sent", tracking_id(&seen));
        rig.tell(post(&format!("/hook?secret={SECRET}&{fields}"), ""));
        rig.outcome(&ticket)
            .assert_ok(if is_result { &fields } else { "" });
    }
}

#[test]
fn a_request_with_no_body_becomes_a_form_and_one_of_another_type_is_refused() {
    let rig = Rig::direct(&vendor("/check", "form:ref", "form:ref"));
    let (_, call) = rig.run(post("/check", ""));
    assert!(
        call.assert_header("Content-Type", FORM)
            .text()
            .starts_with("ref=")
    );
    for refused in [
        post("/check", "{}").typed("application/json"),
        post("/check", "--B\r\n\r\ncut").typed("multipart/form-data; boundary=B"),
    ] {
        rig.fetch(refused).assert_problem(400, "bad_request");
    }
    rig.upstream.assert_calls(1);
}

#[test]
fn either_kind_of_url_takes_put_and_patch_and_a_jobs_own_takes_a_query() {
    let rig = Rig::direct(&format!("{BASE}\n{}{RENDER}", by_header("/check")));
    for method in ["PUT", "PATCH"] {
        let [(check, seen), (render, own)] =
            ["/check", "/render"].map(|it| rig.awaiting(post(it, "")));
        for (ticket, mut callback) in [
            (check, hook_for(&seen, "clear")),
            (render, own.callback("film")),
        ] {
            callback.line = callback.line.replacen("POST", method, 1);
            rig.assert_called_back(&ticket, callback);
        }
    }
    let (ticket, seen) = rig.awaiting(post("/render", ""));
    rig.tell(get(&format!("{}?state=done", seen.own_path(CALLBACK_URL))));
    rig.outcome(&ticket).assert_ok("state=done");
}
