//! Takes a request's `Longhold-Webhook`, and posts the status document there when its job has ended.

use std::sync::Arc;

use foldhash::HashSet;
use http::HeaderMap;
use http::header::HeaderName;
use parking_lot::Mutex;

use super::context::Front;
use super::problem::Problem;
use super::status;
use crate::config::Config;
use crate::job::{Id, Time, WEBHOOK_LEASE, WebhookAttempt, WebhookOutcome};
use crate::message::{digest_of, headers};
use crate::store::{Stage, Status};

const LONGHOLD_WEBHOOK: HeaderName = HeaderName::from_static("longhold-webhook");
const LONGEST_URL: usize = 2048;
/// A lease doubles while its attempt waits for a busy receiver, up to this many times.
const MOST_DOUBLINGS: u32 = 5;

/// The URL in its normal form, if the request has one.
pub fn requested(
    fields: &HeaderMap,
    config: &Config,
    is_job: bool,
) -> Result<Option<Arc<str>>, Problem> {
    let mut urls = headers::values(fields, LONGHOLD_WEBHOOK);
    let cause = match (urls.next(), urls.next()) {
        (None, _) => return Ok(None),
        (Some(_), Some(_)) => "The request has more than one Longhold-Webhook.",
        (Some(url), None) if url.len() > LONGEST_URL => {
            "Longhold-Webhook is over 2,048 bytes long."
        }
        _ if config.webhooks.allow.is_empty() => "Longhold-Webhook is not turned on here.",
        _ if !is_job => "This request is passed through with no job, so it can have no webhook.",
        (Some(url), None) => match config.webhooks.permit(url) {
            Ok((url, _)) => return Ok(Some(url.as_str().into())),
            Err(cause) => cause,
        },
    };
    Err(Problem::BadWebhook(cause))
}

/// Makes each attempt that falls to this process, in a task of its own.
pub async fn send_webhooks(front: Arc<Front>) {
    let under_way = Arc::new(Mutex::new(HashSet::default()));
    while let Some(attempt) = front.engine.store.next_webhook().await {
        // A lease lapses while the store is down, although its attempt goes on.
        let name = (attempt.ticket, attempt.failures);
        if under_way.lock().insert(name) {
            let (front, under_way) = (front.clone(), under_way.clone());
            tokio::spawn(async move {
                tokio::select! {
                    () = make_attempt(&front, &attempt) => {}
                    () = renew_lease(&front, &attempt) => {}
                }
                under_way.lock().remove(&name);
            });
        }
    }
}

async fn renew_lease(front: &Front, attempt: &WebhookAttempt) {
    let mut lease = WEBHOOK_LEASE;
    loop {
        tokio::time::sleep(lease / 2).await;
        lease = (lease * 2).min(WEBHOOK_LEASE * (1 << MOST_DOUBLINGS));
        front.engine.store.renew_webhook(attempt, lease);
    }
}

async fn make_attempt(front: &Front, attempt: &WebhookAttempt) {
    let (engine, config) = (&front.engine, front.config.load_full());
    let target = config.webhooks.permit(attempt.url.as_bytes()).ok();
    let turn = match &target {
        Some((_, prefix)) => Some(engine.receivers.turn_at(prefix).await),
        None => None,
    };
    // If this gives up, the lease lapses and the webhook is due again.
    let Some((id, status)) = engine.store.webhook_status(attempt).await else {
        return;
    };
    let Stage::Ended(_, ended) = status.stage else {
        return;
    };
    let (route, body) = (status.chain.route.clone(), body(front, id, &status, ended));
    let request_id = status.chain.request_id.as_ref().map(ToString::to_string);
    let would_deliver = status::would_deliver(&status, id);
    drop(status);
    let sent = match turn.zip(target) {
        Some((Ok(turn), (url, _))) => {
            turn.post(&url, &message_id(id), &body, &config.webhooks)
                .await
        }
        Some((Err(cause), _)) => Err(cause.to_string()),
        None => Err("`allow` no longer has its URL".into()),
    };
    let retry_after = config
        .webhooks
        .retry_delays
        .get(attempt.failures as usize)
        .copied();
    let outcome = sent.map_or_else(
        |cause| WebhookOutcome::Failed {
            cause: cause.into(),
            retry_after,
        },
        |()| WebhookOutcome::Delivered,
    );
    if let Some(cause) = outcome.cause() {
        tracing::warn!(
            job = { attempt.job.0 },
            route = route.name,
            attempt = attempt.failures + 1,
            retry_ms = retry_after.map(|it| it.as_millis() as u64),
            cause,
            request_id,
            "a webhook failed"
        );
    }
    if would_deliver && outcome.cause().is_none() {
        engine.store.delivered_in_status(id);
    }
    let state = outcome.state();
    engine.store.end_webhook(attempt, outcome).await;
    engine.metrics.webhook_ended(&route.name, state);
}

fn body(front: &Front, id: Id, status: &Status, ended: Time) -> String {
    let (state, data) = (
        status::state(status).name(),
        status::document(status, front.urls(&status.chain, id)),
    );
    format!(r#"{{"type":"job.{state}","timestamp":"{ended:.3}","data":{data}}}"#)
}

/// Receivers log this, so it must not give the ticket's id away.
fn message_id(id: Id) -> String {
    format!(
        "msg_{}",
        digest_of(format!("webhook {id}").as_bytes()).to_hex()
    )
}
