//! A request's first visit: it is read whole, becomes a ticket, and is answered or held.

use std::sync::Arc;
use std::time::{Duration, Instant};

use http::{HeaderValue, Version};
use hyper::body::Body as _;

use super::batch;
use super::browser::Secret;
use super::chain::Hold;
use super::context::Front;
use super::cors::Cors;
use super::forwarding_headers::is_https;
use super::problem::Problem;
use super::reply::{Outgoing, Pending, Reply};
use super::request_body::{examine, read_body};
use super::routing::{Routed, Routing};
use crate::config::{Config, Mode};
use crate::job::{Fingerprint, JobState, Refusal};
use crate::message::{Chain, ChainExtras, Head, Kept, Priority, Request, Upload};
use crate::metrics::HangUpGuard;
use crate::store::{AdmitOptions, Promise};
use crate::traces::{self, Subject};

/// How long a call runs in its client's task before the request counts as held.
const QUICK: Duration = Duration::from_millis(100);

/// A request that has been read whole.
struct Submission {
    front: Arc<Front>,
    cors: Cors,
    webhook: Option<Arc<str>>,
    version: Version,
    arrived: Instant,
    accept_after: Option<Duration>,
    browser: Option<Box<Secret>>,
}

pub fn submit(
    front: Arc<Front>,
    config: &Arc<Config>,
    routed: Routed,
    cors: &Cors,
) -> Result<Pending<Reply>, Problem> {
    let Routed {
        mut routing,
        mut head,
        body: mut upload,
        prefer,
        browser,
        webhook,
        version,
        arrived,
    } = routed;
    let route = &routing.route;
    let accept_after =
        (prefer.is_async || route.mode == Mode::Async).then(|| prefer.wait_on(route));
    if (accept_after.is_some() || webhook.is_some()) && front.engine.store.is_down_for(route) {
        return Err(front.refuse(route, &head, Refusal::StoreDown.into()));
    }
    let submission = Submission {
        front,
        cors: cors.clone(),
        webhook,
        version,
        arrived,
        accept_after,
        browser,
    };
    // A request with no body has a future of its own, which keeps the quick path's small.
    if upload.is_end_stream() && !route.is_batch {
        let request = submission
            .front
            .build_request(routing, head, Default::default())?;
        return Ok(Box::pin(submission.reply(request)));
    }
    let batch_config = route.is_batch.then(|| config.clone());
    Ok(Box::pin(async move {
        let request = {
            let front = &submission.front;
            let body = receive(front, batch_config, &mut routing, &mut head, &mut upload).await;
            let body = body.map_err(|problem| front.refuse(&routing.route, &head, problem));
            match body.and_then(|body| front.build_request(routing, head, body)) {
                Ok(request) => request,
                Err(problem) => return problem.response(&submission.cors).into(),
            }
        };
        submission.reply(request).await
    }))
}

impl Submission {
    async fn reply(mut self, request: Arc<Request>) -> Reply {
        let (engine, route, head) = (&self.front.engine, &request.route, &request.head);
        let first_hold = self.accept_after.unwrap_or(route.first_hold);
        let mut begin_chain =
            || begin_chain(&self.front, &request, self.arrived, &mut self.browser);
        let has_webhook = self.webhook.is_some();
        let begun = (first_hold.is_zero() || has_webhook).then(&mut begin_chain);
        // A client whose only redirect may trickle stays to read it.
        let most_that_stay = u32::from(route.gateway.allows_trickle());
        let is_sent_on = |chain: &&Arc<Chain>| {
            let most = chain.redirect_budget.max_redirects;
            has_webhook || self.accept_after.is_some() || most.is_none_or(|it| it > most_that_stay)
        };
        let options = AdmitOptions {
            needs_id: self.accept_after.is_some() || has_webhook,
            webhook: self.webhook.take(),
            id_at_once: begun
                .as_ref()
                .map(|(chain, _)| chain)
                .filter(is_sent_on)
                .cloned(),
        };
        // Declared before the visit, so that the store hears of a hang-up before it is counted.
        let mut hang_up = HangUpGuard::new(&engine.metrics);
        let (mut visit, mut call) = match engine.admit(&request, options).await {
            Ok(admitted) => admitted,
            Err(refusal) => {
                hang_up.disarm();
                return self
                    .front
                    .refuse(route, head, refusal.into())
                    .response(&self.cors)
                    .into();
            }
        };
        engine.metrics.admitted.inc();
        tracing::debug!(request_id = head.id_text(), route = route.name, method = %head.method, path = &*head.path_for_log(), "request admitted");

        let limits = [route.max_wait, route.gateway.longest_hold()]
            .into_iter()
            .flatten();
        let quick = limits.fold(QUICK.min(first_hold).min(route.timeout), Duration::min);
        if !quick.is_zero()
            && !has_webhook
            && let Some(response) = call.run(&mut visit, self.arrived + quick).await
        {
            hang_up.disarm();
            let (status, took) = (response.0.status.as_u16(), Some(self.arrived.elapsed()));
            (engine.metrics).job_ended(
                &route.name,
                JobState::Completed,
                Some(status),
                Duration::ZERO,
                took,
            );
            tracing::debug!(request_id = head.id_text(), route = route.name, method = %head.method, path = &*head.path_for_log(), status, "answered at once");
            if let Some(traces) = &engine.traces {
                let arrived = engine.store.time_of(self.arrived);
                traces.wait("queue", &Subject::of_head(route, head), None, [arrived; 2]);
            }
            let (response, body) = response.into_inner();
            return Reply::Now((self.front).trace_direct(
                route,
                head,
                Outgoing::relayed(response, body),
            ));
        }
        drop(call);
        let (chain, cookie) = begun.unwrap_or_else(begin_chain);
        // No answer may suggest that a webhook will come before the store has it.
        let is_refused =
            has_webhook && !matches!(Box::pin(visit.promise(&chain)).await, Promise::Made(_));
        hang_up.disarm();
        if is_refused {
            return self
                .front
                .own_error(route, Problem::NoId)
                .response(&self.cors)
                .into();
        }
        let mut hold = Hold::new(self.front, visit, chain, self.cors, self.arrived);
        hold.read_head((&head.method, self.version), |it| head.fields.get(it), true);
        (hold.accept_after, hold.cookie) = (self.accept_after, cookie);
        hold.reply()
    }
}

/// The request's chain and, for a page load, the cookie that goes out with its id.
fn begin_chain(
    front: &Front,
    request: &Request,
    arrived: Instant,
    browser: &mut Option<Box<Secret>>,
) -> (Arc<Chain>, Option<Box<HeaderValue>>) {
    let config = front.config.load();
    let mut chain = Chain::of(
        request,
        &config.clients,
        front.engine.store.time_of(arrived),
    );
    front.sent_back.limit_redirects(request, &mut chain);
    let secret =
        (chain.is_navigation).then(|| &*browser.get_or_insert_with(|| Secret::new().into()));
    let trace_parent =
        (front.engine.traces.as_ref()).and_then(|_| traces::parent_of(&request.head.fields));
    chain.extras = ChainExtras::new(secret.map(|it| it.digest()), trace_parent);
    let cookie = secret.map(|secret| {
        let is_https = is_https(&request.head.to_parts().headers, &config);
        secret.cookie(&config, is_https).into()
    });
    (chain.into(), cookie)
}

/// Reads the request's body. `batch_config` is set if the request is a batch, which is checked too.
async fn receive(
    front: &Front,
    batch_config: Option<Arc<Config>>,
    routing: &mut Routing,
    head: &mut Head,
    upload: &mut Upload,
) -> Result<(Kept, Fingerprint), Problem> {
    // A full store refuses before the client has sent its body for nothing.
    front.engine.budget.admit(0).ok_or(Problem::NoRoom)?;
    let may_use_disk = (batch_config.as_deref()).map_or(routing.route.persist, batch::may_use_disk);
    let body = read_body(
        &front.engine.budget,
        Priority::NewWork,
        may_use_disk,
        upload,
    )
    .await?;
    (head.fields).set(
        "content-length",
        itoa::Buffer::new().format(body.0.len()).as_bytes(),
    );
    if let Some(config) = batch_config {
        routing.route =
            Box::pin(async { batch::check(front, &config, &head.to_parts(), &body.0).await })
                .await?;
        routing.claim.route = routing.route.id;
    } else {
        routing.repeat_digest = examine(&routing.route, head, &body.0).await?;
    }
    Ok(body)
}
