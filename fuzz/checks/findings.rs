//! Faults that the checks exposed, where the test needs a config.

use http::{HeaderMap, Uri, Version};

use super::cookies::arrive;
use super::input::{self, CONFIG};
use crate::front::batch::{Listing, Plan};
use crate::job::Id;
use crate::message::charset::Text;

fn forwarded(sent: &[u8]) -> HeaderMap {
    input::forwarded(input::head(Uri::default(), input::headers(sent).0)).headers
}

fn refusal(outer: &[u8], part: &str) -> String {
    let body = format!(r#"{{"requests": [{part}]}}"#);
    let parse = |listing| Plan::parse(&CONFIG, 1024, forwarded(outer), listing);
    let text = Text::of(b"", body.as_bytes());
    let plan = Listing::of(&text, 1).and_then(parse);
    plan.err().expect("it is refused").detail().to_string()
}

#[test]
fn a_referer_ends_before_an_id_wherever_that_stands() {
    let id = Id::new([0xab; 16], false).to_string();
    for start in [
        &b"/login?next=%2Fpage%3F_longhold%3D"[..],
        b"/page#_longhold=",
        b"/caf\xe9?next=%3F_longhold%3D",
    ] {
        let sent = [b"Referer: ", start, id.as_bytes(), b".1"].concat();
        assert_eq!(forwarded(&sent)["referer"], start);
    }
    let own_name = forwarded(b"Referer: /flights/lh_20240131");
    assert_eq!(own_name["referer"], "/flights/lh_20240131");
}

#[test]
fn longholds_own_headers_are_dropped_when_spelled_with_underscores() {
    let headers = forwarded(b"Longhold_Callback_Url: /mine\nOther_Header: 1");
    assert!(!headers.contains_key("longhold_callback_url"));
    assert_eq!(headers["other_header"], "1");
}

#[test]
fn a_cleared_cookie_identifies_nobody() {
    for (cookie, is_identified) in [("uid=\"\"", false), ("uid =", false), ("uid =a", true)] {
        let arrival = arrive(
            &input::repeated("cookie", cookie.as_bytes()),
            Version::HTTP_11,
        );
        assert_eq!(arrival.is_identified(), is_identified, "{cookie}");
    }
}

#[test]
fn a_part_cannot_override_a_header_that_its_batch_spells_with_underscores() {
    let detail = refusal(b"X_Key: 1", r#"{"url": "/", "headers": {"X-Key": "2"}}"#);
    assert!(detail.contains("cannot override"), "{detail}");
}

#[test]
fn a_part_cannot_name_an_id_in_a_path_that_decodes_to_no_uri() {
    let detail = refusal(b"", r#"{"url": "/./pending/lh_1/%20"}"#);
    assert!(detail.contains("longhold's own paths"), "{detail}");
}
