//! What a callback does to its job.

use std::sync::Arc;

use super::log::CallbackLog;
use super::received::Received;
use super::{interim, reply};
use crate::config::Callback;
use crate::front::context::Front;
use crate::front::problem::Problem;
use crate::job::Token;
use crate::message::Body;
use crate::store::Callee;

pub async fn find_job(front: &Front, token: Token<'_>) -> Result<Option<Callee>, Problem> {
    let found = front.engine.store.find(token).await;
    found.map_err(|_| Problem::NotWritten)
}

/// Ends the job, unless it has ended or the callback is an interim one. Returns what the upstream is told.
pub async fn take(
    front: &Front,
    log: &CallbackLog<'_>,
    callee: &Callee,
    settings: Option<&Callback>,
    received: &Received,
) -> Result<http::Response<Body>, Problem> {
    let mut result = None;
    if let Some(route) = &callee.route {
        if let Some(settings) = settings
            && let Some(interim) = interim::read(front, settings, received).await?
        {
            if let Some(progress) = interim.progress {
                let reported = front.engine.store.report_progress(callee, progress).await;
                reported.map_err(|_| Problem::NotWritten)?;
            }
            log.interim(interim.state.as_deref());
            return Ok(reply::taken(Some(settings)));
        }
        result = Some(Arc::new(received.result(front, route.max_response_body)?));
    }
    if !front.engine.store.call_back(callee, result).await {
        return Err(Problem::NotWritten);
    }
    log.taken(callee);
    Ok(reply::taken(settings))
}
