//! Reads and writes one value at a [`Place`] in a message, and leaves every other byte as it is.

#[cfg(any(test, fuzzing))]
#[path = "../../../fuzz/checks/place.rs"]
pub mod fuzz;
pub mod json;
mod xml;

use std::ops::Range;

use bytes::Bytes;
use http::request::Parts;
use http::{HeaderMap, HeaderValue};

use super::budget::Charge;
use super::{Budget, Kept, NoRoom, url};
use crate::config::Place;

const DEEPEST: usize = 128;

#[derive(Debug, thiserror::Error)]
pub enum PlaceFault {
    #[error("{0}")]
    Malformed(String),
    #[error(transparent)]
    NoRoom(#[from] NoRoom),
}

/// Replaces a range of a body.
struct Splice {
    range: Range<usize>,
    text: Vec<u8>,
}

struct ChargedBytes(
    Vec<u8>,
    #[expect(dead_code, reason = "it is released on drop")] Charge,
);

pub async fn read(
    budget: &Budget,
    place: &Place,
    query: &str,
    headers: &HeaderMap,
    body: &Kept,
) -> Result<Option<String>, PlaceFault> {
    let found = match place.clone() {
        Place::Header(name) => Ok(headers
            .get(name)
            .map(|it| String::from_utf8_lossy(it.as_bytes()).into())),
        Place::Query(name) => Ok(url::decoded_parameter(query, &name)),
        Place::Json(steps) => {
            body.inspect(budget, move |it| json::read(&it, &steps))
                .await?
                .0
        }
        Place::Xml(name) => {
            body.inspect(budget, move |it| xml::read(&it, &name))
                .await?
                .0
        }
    };
    found.map_err(PlaceFault::Malformed)
}

/// `value` must need no escaping. Returns the new body, if the place is in the body.
pub async fn write(
    budget: &Budget,
    place: &Place,
    value: &str,
    head: &mut Parts,
    body: &Kept,
) -> Result<Option<Bytes>, PlaceFault> {
    let malformed = |cause: &dyn ToString| PlaceFault::Malformed(cause.to_string());
    let value = value.to_string();
    let (edited, charge) = match place.clone() {
        Place::Header(name) => {
            let value = HeaderValue::try_from(value).map_err(|it| malformed(&it))?;
            head.headers.insert(name, value);
            return Ok(None);
        }
        Place::Query(name) => {
            let target = head.uri.to_string();
            // The upstream decodes names, so the client's parameter is removed however it is
            // escaped.
            let is_ours = |it: &str| url::decoded_parameter(it, &name).is_some();
            let rest = url::without_parameters(&target, is_ours);
            let target = url::with_parameter(&rest, &name, &value);
            head.uri = target.parse().map_err(|it| malformed(&it))?;
            return Ok(None);
        }
        Place::Json(steps) => {
            let edit =
                move |it: Bytes| json::write(&it, &steps, &value).map(|splice| splice.apply(&it));
            body.inspect(budget, edit).await?
        }
        Place::Xml(name) => {
            let edit =
                move |it: Bytes| xml::write(&it, &name, &value).map(|splice| splice.apply(&it));
            body.inspect(budget, edit).await?
        }
    };
    let edited = edited.map_err(PlaceFault::Malformed)?;
    Ok(Some(Bytes::from_owner(ChargedBytes(edited, charge))))
}

fn too_deep() -> String {
    format!("it is nested more than {DEEPEST} deep")
}

impl Splice {
    fn apply(&self, body: &[u8]) -> Vec<u8> {
        let (before, after) = (&body[..self.range.start], &body[self.range.end..]);
        [before, &self.text, after].concat()
    }
}

impl AsRef<[u8]> for ChargedBytes {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn steps(pointer: &str) -> Vec<String> {
        pointer.split('/').skip(1).map(Into::into).collect()
    }

    #[test]
    fn writing_to_json_changes_no_other_byte() {
        for (pointer, before, after) in [
            (
                "/ref",
                r#"{"sum": 1.10, "ref": null }"#,
                r#"{"sum": 1.10, "ref": "ID" }"#,
            ),
            ("/ref", r#" {"sum":1e2}"#, r#" {"sum":1e2,"ref":"ID"}"#),
            ("/a/b", "{ }", r#"{ "a":{"b":"ID"}}"#),
            ("/a/1/b", r#"{"a":[0,{"b":7}]}"#, r#"{"a":[0,{"b":"ID"}]}"#),
            (
                "/a/b",
                "\u{feff}{\"a\":null}",
                "\u{feff}{\"a\":{\"b\":\"ID\"}}",
            ),
        ] {
            let splice = json::write(before.as_bytes(), &steps(pointer), "ID").unwrap();
            assert_eq!(splice.apply(before.as_bytes()), after.as_bytes());
            assert_eq!(
                json::read(after.as_bytes(), &steps(pointer)),
                Ok(Some("ID".into()))
            );
        }
    }

    #[test]
    fn writing_to_xml_changes_no_other_byte() {
        for (before, after) in [
            (
                &b"<a><v:Ref x='1'>old</v:Ref>\xe9</a>"[..],
                &b"<a><v:Ref x='1'>ID</v:Ref>\xe9</a>"[..],
            ),
            (
                b"\xef\xbb\xbf<a><v:Ref x='1' /></a>",
                b"\xef\xbb\xbf<a><v:Ref x='1' >ID</v:Ref></a>",
            ),
            (
                b"<a><!-- <Ref/> --></a>\n",
                b"<a><!-- <Ref/> --><Ref>ID</Ref></a>\n",
            ),
            (b"<a/>", b"<a><Ref>ID</Ref></a>"),
            (
                b"\xef\xbb\xbf<?xml version='1.0'?><a>\xc3\xa9\xe9<Ref>\xff</Ref></a>",
                b"\xef\xbb\xbf<?xml version='1.0'?><a>\xc3\xa9\xe9<Ref>ID</Ref></a>",
            ),
        ] {
            assert_eq!(
                xml::write(before, "Ref", "ID").unwrap().apply(before),
                after
            );
            assert_eq!(xml::read(after, "Ref"), Ok(Some("ID".into())));
        }
    }

    #[test]
    fn an_empty_element_is_closed_by_its_own_name() {
        let before = b"<caf\xe9/>";
        let after = xml::write(before, "Ref", "ID").unwrap().apply(before);
        assert_eq!(after, b"<caf\xe9><Ref>ID</Ref></caf\xe9>");
    }

    #[test]
    fn an_empty_element_that_cannot_be_opened_is_refused() {
        for text in ["<a//>", "<a b//>", "<a'b c'/>"] {
            assert!(xml::write(text.as_bytes(), "Ref", "ID").is_err(), "{text}");
        }
    }

    #[test]
    fn a_key_with_half_a_surrogate_pair_hides_no_other() {
        let before = br#"{"\ud800":0,"ref":"old"}"#;
        assert_eq!(json::read(before, &steps("/ref")), Ok(Some("old".into())));
        let splice = json::write(before, &steps("/ref"), "ID").unwrap();
        assert_eq!(splice.apply(before), br#"{"\ud800":0,"ref":"ID"}"#);
    }

    #[test]
    fn malformed_and_deep_documents_are_refused() {
        assert_eq!(xml::read(b"<Ref>&x;</Ref>", "Ref"), Ok(Some("&x;".into())));
        let deep = |open: &str, close: &str| open.repeat(129) + &close.repeat(129);
        for text in ["", "{", r#"{"ref":1} x"#, &deep("[", "]")] {
            assert!(
                json::read(text.as_bytes(), &steps("/ref")).is_err(),
                "{text}"
            );
        }
        for text in [
            "",
            "text",
            "<a>",
            "<a></b>",
            "<a/><a/>",
            &deep("<a>", "</a>"),
        ] {
            assert!(xml::read(text.as_bytes(), "Ref").is_err(), "{text}");
        }
    }
}
