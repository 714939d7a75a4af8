//! Serves a range of a kept result.

use std::ops::Range;

use http::header::{CONTENT_LENGTH, CONTENT_RANGE};
use http::{HeaderValue, Response, StatusCode};

use super::links::Wait;
use super::problem::Problem;
use crate::job::Source;
use crate::message::{Body, Chain, Decoded, RangeRequest, Selection};
use crate::store::Answer;

/// Narrows the head of `response`, which describes the whole of `answer` as `body`. Returns the range to send,
/// unless that is the whole. `link` is set on a hop.
pub fn narrow(
    response: &mut Response<Body>,
    wanted: &RangeRequest,
    (answer, body): (&Answer, &Decoded),
    chain: &Chain,
    link: Option<Wait>,
) -> Result<Option<Range<u64>>, Problem> {
    let result = (answer.outcome.as_ref().ok()).filter(|it| it.status == StatusCode::OK);
    let Some(result) = result else {
        return Ok(None);
    };
    // A range on the original request is of some earlier response. The upstream has ignored it and
    // made a new one, whose tail must not be joined to the old one's start.
    let is_of_this =
        !chain.has_range || answer.source == Source::Resume || link == Some(Wait::Result);
    // The result's validators name its coded bytes.
    let is_valid = (wanted.validates(&result.fields)).map(|it| it && body.codings.is_empty());
    if !is_valid.unwrap_or(is_of_this) {
        return Ok(None);
    }
    let range = match wanted.select(body.len()) {
        Selection::Whole => return Ok(None),
        Selection::Unsatisfiable => return Err(Problem::Unsatisfiable(body.len())),
        Selection::Part(range) => range,
    };
    *response.status_mut() = StatusCode::PARTIAL_CONTENT;
    response
        .extensions_mut()
        .remove::<hyper::ext::ReasonPhrase>();
    let (fields, len) = (response.headers_mut(), range.end - range.start);
    let content_range = format!("bytes {}-{}/{}", range.start, range.end - 1, body.len());
    fields.insert(
        CONTENT_RANGE,
        HeaderValue::try_from(content_range).expect("it is plain text"),
    );
    fields.insert(CONTENT_LENGTH, len.into());
    for of_whole_body in ["content-md5", "content-digest"] {
        fields.remove(of_whole_body);
    }
    Ok(Some(range))
}
