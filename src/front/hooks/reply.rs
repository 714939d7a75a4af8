//! What an upstream is told when its request is taken.

use http::header::{CACHE_CONTROL, CONTENT_TYPE};
use http::{HeaderValue, Response, StatusCode};

use crate::config::Callback;
use crate::front::cors::Cors;
use crate::front::problem;
use crate::message::Body;

/// The `reply` of these settings, or else an empty JSON object.
pub fn taken(settings: Option<&Callback>) -> Response<Body> {
    let Some(reply) = settings.and_then(|it| it.reply.as_ref()) else {
        return problem::document(StatusCode::OK, "application/json", &"{}", &Cors::default());
    };
    let mut response = Response::new(Body::Whole(reply.body.clone()));
    *response.status_mut() = reply.status;
    let fields = response.headers_mut();
    fields.insert(CONTENT_TYPE, reply.content_type.clone());
    fields.insert(CACHE_CONTROL, HeaderValue::from_static("no-store"));
    response
}
