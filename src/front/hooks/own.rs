//! The URLs that a job's upstream was sent. The token in them is all the credential that they need.

use std::sync::Arc;

use http::request::Parts;
use http::{Method, Response};

use super::log::CallbackLog;
use super::received::Received;
use super::{body, callback, progress, reply};
use crate::front::context::Front;
use crate::front::cors::Cors;
use crate::front::links::Hook;
use crate::front::problem::Problem;
use crate::front::reply::{Pending, Reply};
use crate::job::{Id, Token};
use crate::message::{Body, Inbound};
use crate::store::Callee;

pub fn serve_own(
    front: Arc<Front>,
    hook: Hook,
    token: Option<Id>,
    head: Parts,
    body: Inbound,
) -> Pending<Reply> {
    Box::pin(async move {
        let served = match hook {
            Hook::Progress => report(&front, token, &head, body).await,
            Hook::Callback => {
                let mut log = CallbackLog::new(&front);
                let served = call_back(&front, &mut log, token, &head, body).await;
                served.inspect_err(|problem| log.refused(problem))
            }
        };
        Reply::from(served.unwrap_or_else(|problem| problem.response(&Cors::default())))
    })
}

async fn report(
    front: &Front,
    token: Option<Id>,
    head: &Parts,
    body: Inbound,
) -> Result<Response<Body>, Problem> {
    if head.method != Method::POST {
        return Err(Problem::WrongMethod("POST"));
    }
    let callee = find_by_url(front, token).await?;
    progress::receive(front, &callee, head, body).await?;
    Ok(reply::taken(None))
}

async fn call_back(
    front: &Front,
    log: &mut CallbackLog<'_>,
    token: Option<Id>,
    head: &Parts,
    body: Inbound,
) -> Result<Response<Body>, Problem> {
    match head.method {
        Method::POST | Method::PUT | Method::PATCH => {}
        // A bare GET brings no result, and may be from something that only follows links.
        Method::GET if head.uri.query().is_some_and(|it| !it.is_empty()) => {}
        _ => return Err(Problem::WrongMethod("POST, PUT, PATCH")),
    }
    let callee = find_by_url(front, token).await?;
    let config = front.config.load_full();
    // The route as it is now, so that a reload can mend the settings of a job that waits.
    let route = (config.routes_with_jobs()).find(|it| it.id == callee.route_id);
    let route = route.or(callee.route.as_deref());
    log.set_job(route, &callee);
    let received = match &callee.route {
        None => Received::without_body(head),
        Some(_) if !callee.takes_own_callback => return Err(Problem::UnknownId),
        Some(own) => match body::read(front, body, own.max_response_body, own.persist).await? {
            body if body.len() == 0 && head.method == Method::GET => {
                Received::with_query(front, head, own.persist, |_, _| false).await?
            }
            body => Received::with_body(head, &body, own.max_response_body).await?,
        },
    };
    let settings = route.and_then(|it| it.callback.as_ref());
    callback::take(front, log, &callee, settings, &received).await
}

async fn find_by_url(front: &Front, token: Option<Id>) -> Result<Callee, Problem> {
    let token = token.ok_or(Problem::UnknownId)?.to_string();
    let callee = callback::find_job(front, Token::Url(&token)).await?;
    callee.ok_or(Problem::UnknownId)
}
