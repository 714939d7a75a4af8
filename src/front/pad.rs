//! A padded response: a 200 that goes out before the result is known, so that its body can trickle.
//! Only a result that the head is true of may follow. For any other, the response is aborted.

use std::io;

use futures_util::{StreamExt, TryStreamExt, stream};
use http::header::{CONTENT_TYPE, HeaderName, HeaderValue};
use http::{Response, StatusCode};
use http_body_util::StreamBody;
use hyper::body::Frame;
use tokio::io::AsyncReadExt;
use tokio_util::io::{ReaderStream, StreamReader};

use super::cors::Cors;
use super::problem::X_SHOULD_RETRY;
use crate::config::Pad;
use crate::message::coding::Codings;
use crate::message::{Body, BoxError, Fields, headers};
use crate::store::{Answer, Receipt};

const LONGHOLD_RESULT: HeaderName = HeaderName::from_static("longhold-result");
const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();
const CHUNK: usize = 32 << 10;

/// `result_url` is where the client can learn the real outcome after an abort.
pub fn head(pad: &Pad, result_url: Option<String>, is_write: bool, cors: &Cors) -> Response<Body> {
    let mut response = Response::new(Body::default());
    let fields = response.headers_mut();
    fields.insert(CONTENT_TYPE, pad.header.clone());
    let result_url = result_url.and_then(|it| HeaderValue::try_from(it).ok());
    fields.extend(result_url.map(|it| (LONGHOLD_RESULT, it)));
    // Some SDKs look at this when the body breaks off.
    fields.extend(is_write.then(|| (X_SHOULD_RETRY, HeaderValue::from_static("false"))));
    cors.allow_listed(fields);
    response
}

/// What follows the spaces. The error says why nothing can.
pub async fn rest(pad: &Pad, answer: &Answer, receipt: Option<Receipt>) -> Result<Body, BoxError> {
    let result = answer.outcome.as_ref().map_err(|it| it.kind.code())?;
    if !result.status.is_success() || result.status == StatusCode::PARTIAL_CONTENT {
        return Err(format!("the upstream answered {}", result.status.as_u16()).into());
    }
    if !has_type(&result.fields, pad) {
        return Err(format!("the result is not {} in UTF-8", pad.media_type).into());
    }
    let body = result.body().ok_or("the result is gone")?;
    // The head has gone out with no `Content-Encoding`, so the result's is undone as the client reads.
    let mut reader = StreamReader::new(Codings::of(&result.fields)?.undo(body, u64::MAX));
    // A parser skips this mark only at the very start.
    let mut start = Vec::new();
    let mut first_bytes = (&mut reader).take(BYTE_ORDER_MARK.len() as u64);
    first_bytes.read_to_end(&mut start).await?;
    if start == BYTE_ORDER_MARK {
        start.clear();
    }
    let chunks = ReaderStream::with_capacity(io::Cursor::new(start).chain(reader), CHUNK);
    let confirm = stream::iter(receipt).filter_map(async |it| {
        it.confirm();
        None
    });
    let frames = chunks.map_ok(Frame::data).chain(confirm);
    Ok(Body::stream(StreamBody::new(frames)))
}

fn has_type(fields: &Fields, pad: &Pad) -> bool {
    let charset = headers::parameter(fields.content_type(), "charset");
    let is_utf_8 = |it: Vec<u8>| {
        matches!(
            &it.to_ascii_lowercase()[..],
            b"utf-8" | b"utf8" | b"us-ascii"
        )
    };
    headers::is_named(fields.content_type(), pad.media_type.essence_str())
        && charset.is_none_or(is_utf_8)
}
