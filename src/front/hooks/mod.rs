//! Requests from upstreams: callbacks, and reports of progress.

mod body;
mod callback;
pub mod credential;
mod interim;
mod log;
mod own;
pub mod progress;
mod vendor;

use http::StatusCode;
use serde_json::json;

pub use own::serve_own;
pub use vendor::{serve_vendor, vendors_at};

use super::context::Front;
use super::cors::Cors;
use super::problem::{self, Problem};
use crate::job::Token;
use crate::message::Body;
use crate::store::Callee;

async fn find(front: &Front, token: Token<'_>) -> Result<Option<Callee>, Problem> {
    let found = front.engine.store.find(token).await;
    found.map_err(|_| Problem::NotWritten)
}

/// The answer to a request that was taken, unless its route has a `reply`.
fn plain_reply() -> http::Response<Body> {
    problem::document(
        StatusCode::OK,
        "application/json",
        &json!({}),
        &Cors::default(),
    )
}
