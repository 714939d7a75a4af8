//! Requests from upstreams: which job each is for, and the callback that ends it.

use std::sync::Arc;

use http::header::{self, HeaderName};
use http::request::Parts;
use http::{Method, StatusCode};
use serde_json::json;

use super::context::Front;
use super::cors::Cors;
use super::links::Hook;
use super::problem::{self, Problem};
use super::progress;
use super::reply::{Pending, Reply};
use super::request_body::read_hook_body;
use crate::config::{Config, Route, Vendor, normal_path};
use crate::job::{Id, Token};
use crate::message::place::{self, PlaceFault};
use crate::message::{Inbound, Kept, Response, UploadFault, headers, url};
use crate::store::Callee;

const LONGHOLD_STATUS: HeaderName = HeaderName::from_static("longhold-status");

/// The routes whose vendor posts to `path`. A route that a reload removed still gets callbacks.
pub fn vendors_at<'a>(
    config: &'a Config,
    path: &str,
) -> impl Iterator<Item = (&'a Route, &'a Vendor)> {
    let retired = config.retired.iter().filter(|it| it.may_have_jobs());
    let routes = config.routes.iter().chain(retired.map(|it| &it.route));
    routes.filter_map(move |route| Some((&**route, route.vendor().filter(|it| it.path == path)?)))
}

/// Serves one of the URLs that a job's upstream was sent.
pub fn serve_own(
    front: Arc<Front>,
    hook: Hook,
    token: Option<Id>,
    head: Parts,
    body: Inbound,
) -> Result<Pending<Reply>, Problem> {
    require_post(&head)?;
    let token = token.ok_or(Problem::UnknownId)?.to_string();
    Ok(acknowledge(async move {
        let callee = find(&front, Token::Url(&token)).await?;
        let callee = callee.ok_or(Problem::UnknownId)?;
        let body = match (hook, &callee.route) {
            (Hook::Progress, _) => return progress::receive(&front, &callee, body).await,
            (Hook::Callback, None) => Kept::default(),
            (Hook::Callback, Some(_)) if !callee.takes_own_callback => {
                return Err(Problem::UnknownId);
            }
            (Hook::Callback, Some(route)) => {
                read_hook_body(&front, body, route.max_response_body, route.persist).await?
            }
        };
        call_back(&front, &callee, &head, body).await
    }))
}

async fn find(front: &Front, token: Token<'_>) -> Result<Option<Callee>, Problem> {
    front
        .engine
        .store
        .find(token)
        .await
        .map_err(|_| Problem::NotWritten)
}

pub fn serve_vendor(
    front: Arc<Front>,
    config: &Arc<Config>,
    head: Parts,
    body: Inbound,
) -> Result<Pending<Reply>, Problem> {
    require_post(&head)?;
    let config = config.clone();
    Ok(acknowledge(async move {
        let secrets = offered_secrets(&head);
        let knows_secret =
            |(_, vendor): &(_, &Vendor)| secrets.iter().any(|it| vendor.has_secret(it));
        let path = normal_path(head.uri.path());
        let vendors: Vec<_> = vendors_at(&config, &path).filter(knows_secret).collect();
        let limits = vendors.iter().map(|(route, _)| route.max_response_body);
        let limit = limits.max().ok_or(Problem::WrongSecret)?;
        // Until the body is read, its route is unknown.
        let may_use_disk = vendors.iter().all(|(route, _)| route.persist);
        let body = read_hook_body(&front, body, limit, may_use_disk).await?;
        let callee = find_by_tracking_id(&front, &vendors, &head, &body).await?;
        call_back(&front, &callee, &head, body).await
    }))
}

/// Routes that share a path may each keep their id in another place, so each is tried.
async fn find_by_tracking_id(
    front: &Front,
    vendors: &[(&Route, &Vendor)],
    head: &Parts,
    body: &Kept,
) -> Result<Callee, Problem> {
    let (budget, query) = (&front.engine.budget, head.uri.query().unwrap_or_default());
    let malformed =
        |cause: &str| Problem::Malformed(format!("The callback cannot be used: {cause}."));
    let mut problem = None;
    for (route, vendor) in vendors {
        let id = match place::read(budget, &vendor.receive, query, &head.headers, body).await {
            Ok(Some(id)) if id.contains('&') => Err(malformed("its tracking id holds an entity")),
            Ok(id) => id.ok_or_else(|| malformed("it has no tracking id")),
            Err(PlaceFault::Malformed(cause)) => Err(malformed(&cause)),
            Err(PlaceFault::NoRoom(no_room)) => return Err(no_room.into()),
        };
        let is_on_route = |it: &Callee| it.route.as_ref().is_none_or(|it| it.name == route.name);
        match id {
            Ok(id) => match find(front, Token::Tracking(id.trim()))
                .await?
                .filter(is_on_route)
            {
                Some(callee) => return Ok(callee),
                None => problem = Some(Problem::UnknownId),
            },
            Err(fault) => drop(problem.get_or_insert(fault)),
        }
    }
    Err(problem.unwrap_or(Problem::UnknownId))
}

async fn call_back(
    front: &Front,
    callee: &Callee,
    head: &Parts,
    body: Kept,
) -> Result<(), Problem> {
    let (mut result, ()) = http::Response::new(()).into_parts();
    if let Some(status) = head.headers.get(LONGHOLD_STATUS) {
        let status = StatusCode::from_bytes(status.as_bytes()).ok();
        let status = status.filter(|it| (200..600).contains(&it.as_u16()));
        result.status = status.ok_or(Problem::Malformed(
            "Longhold-Status must be from 200 to 599.".into(),
        ))?;
    }
    for name in [header::CONTENT_TYPE, header::CONTENT_ENCODING] {
        (result.headers).extend(head.headers.get(&name).map(|value| (name, value.clone())));
    }
    let response = match callee.route.as_ref().map(|it| it.max_response_body) {
        Some(limit) if body.len() > limit => return Err(UploadFault::TooLarge(limit).into()),
        Some(_) => Some(Arc::new(Response::kept(
            &front.engine.budget,
            result.into(),
            body,
        )?)),
        None => None,
    };
    let is_safe = front.engine.store.call_back(callee, response).await;
    is_safe.then_some(()).ok_or(Problem::NotWritten)
}

fn acknowledge(work: impl Future<Output = Result<(), Problem>> + Send + 'static) -> Pending<Reply> {
    Box::pin(async {
        let cors = Cors::default();
        Reply::from(match work.await {
            Ok(()) => problem::document(StatusCode::OK, "application/json", &json!({}), &cors),
            Err(problem) => problem.response(&cors),
        })
    })
}

fn require_post(head: &Parts) -> Result<(), Problem> {
    (head.method == Method::POST)
        .then_some(())
        .ok_or(Problem::WrongMethod("POST"))
}

pub fn offered_secrets(head: &Parts) -> Vec<Vec<u8>> {
    // A base64 secret is often pasted into a URL unescaped, so `+` is not a space here.
    let query = head.uri.query().unwrap_or_default().replace('+', "%2B");
    let in_query = url::decoded_parameter(&query, "secret").map(Vec::from);
    let bearer = headers::credentials(&head.headers, "Bearer").map(Vec::from);
    bearer.into_iter().chain(in_query).collect()
}
