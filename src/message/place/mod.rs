//! Reads and writes one value at a [`Place`] in a message, and leaves every other byte as it is.

mod document;
mod form;
#[cfg(any(test, fuzzing))]
#[path = "../../../fuzz/checks/place.rs"]
pub mod fuzz;
pub mod json;
mod xml;

use bytes::Bytes;
use http::HeaderValue;
use http::header::CONTENT_TYPE;
use http::request::Parts;

pub use form::URL_ENCODED;

use super::budget::Charge;
use super::coding::{BODY_DIGESTS, CodingFault};
use super::{Budget, Decoded, Fields, Kept, NoRoom, charset, url};
use crate::config::Place;

const DEEPEST: usize = 128;

#[derive(Debug, thiserror::Error)]
pub enum PlaceFault {
    #[error("{0}")]
    Malformed(String),
    #[error(transparent)]
    Coding(#[from] CodingFault),
    #[error(transparent)]
    NoRoom(#[from] NoRoom),
}

/// A request or a response that has been read whole.
#[derive(Clone, Copy)]
pub struct Readable<'a> {
    pub query: &'a str,
    pub fields: &'a Fields,
    pub body: &'a Decoded,
    /// The body is signed, and its Content-Type is not.
    pub is_signed: bool,
}

struct ChargedBytes(
    Vec<u8>,
    #[expect(dead_code, reason = "it is released on drop")] Charge,
);

pub async fn read(
    budget: &Budget,
    place: &Place,
    message: Readable<'_>,
) -> Result<Option<String>, PlaceFault> {
    match place {
        Place::Header(name) => {
            let value = message.fields.get(name.as_str());
            Ok(value.map(|it| String::from_utf8_lossy(it).into()))
        }
        Place::Query(name) => Ok(url::decoded_parameter(message.query, name)),
        _ => {
            let (place, content_type) = (place.clone(), message.fields.content_type().to_vec());
            let find = move |body: Bytes| match message.is_signed {
                true => read_body(&place, &type_of_signed(&content_type, &body), &body),
                false => read_body(&place, &content_type, &body),
            };
            let (found, _) = message.body.inspect(budget, find).await?;
            found.map_err(PlaceFault::Malformed)
        }
    }
}

/// `value` must need no escaping. Returns the new body, if the place is in the body. `limit` is for that
/// body once it is decompressed.
pub async fn write(
    budget: &Budget,
    place: &Place,
    value: &str,
    head: &mut Parts,
    (body, limit): (&Kept, u64),
) -> Result<Option<Bytes>, PlaceFault> {
    let malformed = |cause: &dyn ToString| PlaceFault::Malformed(cause.to_string());
    match place {
        Place::Header(name) => {
            let value = HeaderValue::try_from(value).map_err(|it| malformed(&it))?;
            head.headers.insert(name, value);
            return Ok(None);
        }
        Place::Query(name) => {
            let target = head.uri.to_string();
            // The upstream decodes names, so the client's parameter is removed however it is
            // escaped.
            let is_ours = |it: &str| url::decoded_parameter(it, name).is_some();
            let rest = url::without_parameters(&target, is_ours);
            let target = url::with_parameter(&rest, name, value);
            head.uri = target.parse().map_err(|it| malformed(&it))?;
            return Ok(None);
        }
        // No body is a form with no fields.
        Place::Form(_) if body.len() == 0 => {
            (head.headers.entry(CONTENT_TYPE)).or_insert(HeaderValue::from_static(URL_ENCODED));
        }
        _ => {}
    }
    let fields = Fields::pack(&head.headers);
    let body = Decoded::from_client(&fields, body, limit).await?;
    let (place, value) = (place.clone(), value.to_owned());
    let edit = move |it: Bytes| write_body(&place, fields.content_type(), &it, &value);
    let (edited, charge) = body.inspect(budget, edit).await?;
    let edited = (body.code_alike(edited.map_err(PlaceFault::Malformed)?)).await?;
    for name in BODY_DIGESTS {
        head.headers.remove(name);
    }
    Ok(Some(Bytes::from_owner(ChargedBytes(edited, charge))))
}

/// A Content-Type that follows from the body's own bytes. With the declared one, whoever sends a signed body
/// again could have some text in it read as a part, or as markup.
fn type_of_signed(declared: &[u8], body: &[u8]) -> Vec<u8> {
    let first_line = body.trim_ascii_start().split(|it| *it == b'\n').next();
    match first_line.and_then(|it| it.trim_ascii_end().strip_prefix(b"--")) {
        Some(boundary) => [b"multipart/mixed; boundary=\"", boundary, b"\""].concat(),
        None => [
            b"text/plain; charset=",
            charset::keeping_markup(declared).as_bytes(),
        ]
        .concat(),
    }
}

fn read_body(place: &Place, content_type: &[u8], body: &[u8]) -> Result<Option<String>, String> {
    match place {
        Place::Json(steps) => document::read(content_type, body, |it| json::read(it, steps)),
        Place::Xml(name) => document::read(content_type, body, |it| xml::read(it, name)),
        Place::Form(name) => form::read(content_type, body, name),
        Place::Header(_) | Place::Query(_) => Ok(None),
    }
}

fn write_body(
    place: &Place,
    content_type: &[u8],
    body: &[u8],
    value: &str,
) -> Result<Vec<u8>, String> {
    match place {
        Place::Json(steps) => {
            document::write(content_type, body, |it| json::write(it, steps, value))
        }
        Place::Xml(name) => document::write(content_type, body, |it| xml::write(it, name, value)),
        Place::Form(name) => form::write(content_type, body, name, value),
        Place::Header(_) | Place::Query(_) => Ok(body.into()),
    }
}

fn too_deep() -> String {
    format!("it is nested more than {DEEPEST} deep")
}

impl AsRef<[u8]> for ChargedBytes {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

#[cfg(test)]
mod tests;
