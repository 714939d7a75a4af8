//! Gives a client a kept result in a coding that it accepts.

use http::header::{CONTENT_ENCODING, CONTENT_LENGTH, ETAG};
use http::{HeaderMap, StatusCode};

use crate::config::Route;
use crate::message::coding::{Accepted, BODY_DIGESTS, Codings};
use crate::message::{self, Decoded, headers};

/// The body that this client gets of `result`, if that is a kept one.
///
/// A callback's coding was chosen for longhold, and that of a response with `Vary: Accept-Encoding` for
/// the request that was sent. Any other is what the client would have had without a proxy, and stays.
pub async fn body_for(
    result: &message::Response,
    route: &Route,
    accepted: Accepted,
) -> Option<Decoded> {
    let (fields, body) = (&result.fields, result.kept_body()?);
    let is_negotiated = || {
        (route.callback.is_some() || headers::has_member(fields.all("vary"), "accept-encoding"))
            && !headers::has_member(fields.all("cache-control"), "no-transform")
            && result.status != StatusCode::PARTIAL_CONTENT
    };
    if Codings::of(fields).is_ok_and(|it| !accepted.allows(&it))
        && is_negotiated()
        && let Ok(decoded) = Box::pin(Decoded::from_upstream(
            fields,
            body,
            route.max_response_body,
        ))
        .await
    {
        return Some(decoded);
    }
    Some(body.clone().into())
}

/// Makes the headers of a coded body true of its content.
pub fn describe_decoded(fields: &mut HeaderMap, body: &Decoded) {
    if body.codings.is_empty() {
        return;
    }
    fields.remove(CONTENT_ENCODING);
    fields.insert(CONTENT_LENGTH, body.len().into());
    for name in BODY_DIGESTS {
        fields.remove(name);
    }
    // A strong validator names exact bytes.
    headers::rewrite(fields, ETAG, |it| {
        it.starts_with(b"\"").then(|| [b"W/", it].concat())
    });
}
