//! The job API's views of a ticket. The ticket's result is served by `hop`, like any other wait.

use std::sync::Arc;
use std::time::Duration;

use http::header::SET_COOKIE;
use http::request::Parts;
use http::{Method, Response, StatusCode};

use super::context::Front;
use super::cors::Cors;
use super::links::{Action, Urls};
use super::page::{Showing, focus};
use super::prefer::Prefer;
use super::problem::Problem;
use super::reply::{Pending, Reply, redirect};
use super::request_body::after_discarding_body;
use super::tag::Tag;
use super::{access, browser, events, forwarding_headers, page, reload, status};
use crate::job::{Fingerprint, Id, JobState};
use crate::message::{Body, Inbound, RequestId, url};
use crate::store::Status;

/// No URL of the job API takes a body, but a form or an SDK may send a small one.
const LARGEST_BODY: u64 = 64 << 10;
/// A cancel waits at least this long for the disk, however short the hold is.
const SLOWEST_SYNC: Duration = Duration::from_secs(3);

pub fn serve(
    front: &Arc<Front>,
    action: Action,
    id: Option<Id>,
    head: Box<Parts>,
    body: Inbound,
    request_id: RequestId,
    cors: &Cors,
) -> Result<Pending<Reply>, Problem> {
    match (action, &head.method) {
        (Action::Cancel, &Method::POST) => {}
        (Action::Cancel, _) => return Err(Problem::WrongMethod("POST")),
        (_, &Method::GET | &Method::HEAD) => {}
        _ => return Err(Problem::WrongMethod("GET, HEAD")),
    }
    let is_navigation = browser::is_navigation(&head);
    let wants_html = action == Action::View || (action == Action::Cancel && is_navigation);
    let (prefer, owned) = (Prefer::of(&head.headers), (front.clone(), cors.clone()));
    let method = head.method.clone();
    after_discarding_body(front, &method, body, LARGEST_BODY, cors, async move {
        let (front, cors) = owned;
        let found = match id {
            Some(id) => status_now(&front, id).await.map(|now| (id, now)),
            None => Err(Problem::UnknownId),
        };
        let config = front.config.load_full();
        let chain = found.as_ref().ok().map(|(_, now)| &now.chain);
        let request_id = chain
            .and_then(|it| it.request_id.clone())
            .unwrap_or(request_id);
        let tag = Tag::for_job_api(request_id, &config, is_navigation);
        let tagged = |reply: Reply| {
            reply.map(move |mut outgoing| {
                tag.apply(&mut outgoing);
                outgoing
            })
        };
        let (id, now) = match found {
            Ok(found) => found,
            Err(Problem::UnknownId) if wants_html || is_navigation => {
                return page::expired(&config.page, StatusCode::NOT_FOUND, id).into();
            }
            Err(_) if wants_html && action == Action::Cancel => {
                return tagged(Problem::NotWritten.response(&cors).into());
            }
            Err(problem) => return tagged(problem.response(&cors).into()),
        };
        access::note_chain(&head, &now.chain);
        let (urls, wait) = (front.urls(&now.chain, id), prefer.wait_on(&now.chain.route));
        let method_asked = head.method.clone();
        tagged(match action {
            Action::View => {
                let viewed = Box::pin(view(&front, &head, &now, urls)).await;
                viewed
                    .unwrap_or_else(|problem| problem.response(&cors))
                    .into()
            }
            Action::Events => events::stream(front, id, now, &cors).into(),
            Action::Status if wait.is_zero() => {
                respond(&front, &method_asked, id, Ok(now), &cors).into()
            }
            Action::Status => Reply::Held(Box::pin(async move {
                front.engine.metrics.holds.inc();
                let status = status_at_end(&front, id, wait).await;
                respond(&front, &method_asked, id, status, &cors).into()
            })),
            Action::Cancel => {
                let cancelled = cancel(&front, id, now.chain.route.hold.max(SLOWEST_SYNC)).await;
                match wants_html && !matches!(cancelled, Err(Problem::NotWritten)) {
                    true => redirect(StatusCode::SEE_OTHER, urls.below("view"), &cors).into(),
                    false => respond(&front, &method_asked, id, cancelled, &cors).into(),
                }
            }
        })
    })
}

async fn view(
    front: &Front,
    head: &Parts,
    now: &Status,
    urls: Urls<'_>,
) -> Result<Response<Body>, Problem> {
    let (query, config) = (
        head.uri.query().unwrap_or_default(),
        front.config.load_full(),
    );
    if let Some(response) = focus::note(query) {
        return Ok(response);
    }
    // A come-back link's key must not stay in the address bar.
    if let Some(key) = url::parameter(query, "key") {
        // A link that is copied from a sentence may bring its full stop along.
        let key = key
            .split(|it: char| !it.is_ascii_hexdigit())
            .next()
            .unwrap_or_default();
        let is_whole = |it: &Fingerprint| it.to_hex().len() == key.len();
        let Some(key) = Fingerprint::from_hex(key).filter(is_whole) else {
            return Ok(page::expired(&config.page, StatusCode::NOT_FOUND, None));
        };
        let is_https = forwarding_headers::is_https(&head.headers, &config);
        let cookie = browser::cookie_for_link(key, urls.chain, urls.id, &config, is_https);
        let mut response = redirect(StatusCode::FOUND, urls.below("view"), &Cors::default());
        response
            .headers_mut()
            .extend(cookie.map(|it| (SET_COOKIE, it)));
        return Ok(response);
    }
    let may_have_result = !urls.id.is_navigation()
        || browser::find(front, urls.id, &head.headers)
            .await?
            .is_some_and(|it| it.may_have_result);
    let focused = focus::noted(&head.headers);
    let showing = match query {
        "update" => Showing::Update,
        _ => Showing::View(focused),
    };
    let mut page = page::progress(
        &config.page,
        StatusCode::OK,
        showing,
        now,
        urls,
        may_have_result,
    );
    if focused.is_some() {
        focus::forget(&mut page);
    }
    if urls.id.is_navigation() && status::state(now) == JobState::Completed {
        let cookie = reload::set_cookie(&head.headers, urls.id);
        cookie.map(|it| page.headers_mut().append(SET_COOKIE, it));
    }
    Ok(page)
}

async fn status_now(front: &Front, id: Id) -> Result<Status, Problem> {
    front
        .engine
        .store
        .status(id)
        .await?
        .ok_or(Problem::UnknownId)
}

/// The status once the job has ended, or after `limit`.
async fn status_at_end(front: &Front, id: Id, limit: Duration) -> Result<Status, Problem> {
    let mut watcher = front.engine.store.watch(id, false);
    let ended = tokio::time::timeout(limit, watcher.until(status::has_ended)).await;
    match ended.ok().flatten() {
        Some(status) => Ok(status),
        None => status_now(front, id).await,
    }
}

async fn cancel(front: &Front, id: Id, limit: Duration) -> Result<Status, Problem> {
    let was_under_way = front
        .engine
        .store
        .cancel(id)
        .await
        .map_err(|_| Problem::NotWritten)?;
    let was_under_way = was_under_way.ok_or(Problem::UnknownId)?;
    // The job shows as ended only once the cancel is on disk. A repeated cancel waits for that too.
    let status = status_at_end(front, id, limit).await?;
    match (status::has_ended(&status), was_under_way) {
        (false, _) => Err(Problem::NotWritten),
        (true, false) => Err(Problem::AlreadyEnded),
        (true, true) => Ok(status),
    }
}

fn respond(
    front: &Front,
    method: &Method,
    id: Id,
    status: Result<Status, Problem>,
    cors: &Cors,
) -> Response<Body> {
    match status {
        Ok(status) => {
            if method != Method::HEAD {
                front.note_sent(&status, id);
            }
            status::response(StatusCode::OK, &status, front.urls(&status.chain, id), cors)
        }
        Err(problem) => problem.response(cors),
    }
}
