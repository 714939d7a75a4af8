//! A request's first visit: it is read whole, becomes a ticket, and is answered or held.

use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::future::Either;
use http::header::{CONTENT_LENGTH, HeaderValue};
use http::request::Parts;
use hyper::body::Body as _;

use super::batch;
use super::browser::Secret;
use super::chain::{Hold, IdPolicy};
use super::context::Front;
use super::cors::Cors;
use super::forwarding_headers::is_https;
use super::prefer::Prefer;
use super::problem::Problem;
use super::reply::{Pending, Reply};
use super::request_body::read_body;
use super::routing::{Routed, Routing, build_request};
use crate::config::{Config, Mode};
use crate::engine::{Visit, Wish};
use crate::job::{Fingerprint, JobState, Refusal};
use crate::message::{Chain, Kept, Priority, Request, Upload};
use crate::metrics::HangUpGuard;

/// How long a call runs in its client's task before the request counts as held.
const QUICK: Duration = Duration::from_millis(100);

/// A request that has its ticket.
struct Admitted {
    front: Arc<Front>,
    request: Arc<Request>,
    visit: Visit,
    hang_up: HangUpGuard,
    cors: Cors,
    arrived: Instant,
    accept_after: Option<Duration>,
    browser: Option<Box<Secret>>,
    /// The client can be given no id, since the process is stopping or the shared store is down.
    gets_no_id: bool,
}

/// A request with no body is admitted here and now, which keeps the quick path's future small.
pub fn submit(
    front: Arc<Front>,
    config: &Arc<Config>,
    routed: Routed,
    cors: &Cors,
) -> Result<Pending<Reply>, Problem> {
    let Routed {
        mut routing,
        mut head,
        body: upload,
        mut browser,
        arrived,
    } = routed;
    let (route, cors) = (&routing.route, cors.clone());
    let prefer = route.respond_async.then(|| Prefer::take(&mut head.headers));
    let prefer = prefer.unwrap_or_default();
    let accept_after =
        (prefer.is_async || route.mode == Mode::Async).then(|| prefer.wait_on(route));
    if accept_after.is_some() && front.engine.is_down_for(route.lane) {
        return Err(Problem::Refused(Refusal::StoreDown));
    }
    let admit = move |front: Arc<Front>, request: Arc<Request>, head, cors, browser| {
        let admitted = Admitted {
            gets_no_id: front.engine.is_draining() || front.engine.is_shared(),
            visit: front.engine.admit(&request, head)?,
            hang_up: HangUpGuard::new(&front.engine.metrics),
            front,
            request,
            cors,
            arrived,
            accept_after,
            browser,
        };
        Ok::<_, Problem>(admitted.reply())
    };
    let is_whole = upload.is_end_stream() && !route.is_batch;
    if is_whole && !front.engine.is_shared() {
        let request = build_request(&front.engine.budget, routing, &head, Default::default())?;
        return Ok(Box::pin(admit(front, request, head, cors, browser)?));
    }
    let batch_config = route.is_batch.then(|| config.clone());
    Ok(Box::pin(async move {
        let admitted = async {
            let body = match is_whole {
                true => Default::default(),
                false => receive(&front, batch_config, &mut routing, &mut head, upload).await?,
            };
            let request = build_request(&front.engine.budget, routing, &head, body)?;
            if front.engine.is_shared() {
                let held = Box::pin(hold_shared(
                    &front,
                    &request,
                    &cors,
                    arrived,
                    accept_after,
                    &mut browser,
                ));
                if let Some(hold) = held.await? {
                    return Ok(Either::Left(std::future::ready(hold.reply())));
                }
            }
            front.engine.prepare(&request).await;
            admit(front, request, head, cors.clone(), browser).map(Either::Right)
        };
        match admitted.await {
            Ok(reply) => reply.await,
            Err(problem) => problem.response(&cors).into(),
        }
    }))
}

/// `None` if the shared store cannot take the request, and this node is to serve it alone.
async fn hold_shared(
    front: &Arc<Front>,
    request: &Arc<Request>,
    cors: &Cors,
    arrived: Instant,
    accept_after: Option<Duration>,
    browser: &mut Option<Box<Secret>>,
) -> Result<Option<Hold>, Problem> {
    let (chain, cookie) = begin_chain(front, request, arrived, browser);
    let is_held =
        || !request.route.first_hold.is_zero() || chain.redirect_budget.max_redirects == Some(0);
    let wish = Wish {
        will_wait: accept_after.map_or_else(is_held, |wait| !wait.is_zero()),
        needs_id: accept_after.is_some(),
    };
    let mut hang_up = HangUpGuard::new(&front.engine.metrics);
    let admitted = front.engine.admit_shared(request, &chain, wish).await;
    hang_up.disarm();
    Ok(admitted.transpose()?.map(|visit| {
        front.engine.metrics.admitted.inc();
        log_admitted(request);
        let mut hold = Hold::new(front.clone(), visit, chain, cors.clone(), arrived);
        (hold.accept_after, hold.cookie) = (accept_after, cookie);
        hold
    }))
}

/// The request's chain and, for a page load, the cookie that goes out with its id.
fn begin_chain(
    front: &Front,
    request: &Request,
    arrived: Instant,
    browser: &mut Option<Box<Secret>>,
) -> (Arc<Chain>, Option<Box<HeaderValue>>) {
    let config = front.config.load();
    let mut chain = Chain::of(request, &config.clients, front.engine.time_of(arrived));
    front.sent_back.limit_redirects(request, &mut chain);
    let cookie = chain.is_navigation.then(|| {
        let secret = browser.get_or_insert_with(|| Secret::new().into());
        chain.browser = Some(secret.digest());
        let is_https = is_https(&request.head.to_parts().headers, &config);
        secret.cookie(&config, is_https).into()
    });
    (chain.into(), cookie)
}

fn log_admitted(request: &Request) {
    let (route, head) = (&request.route.name, &request.head);
    tracing::debug!(route, method = %head.method, path = &*head.path_for_log(), "request admitted");
}

impl Admitted {
    async fn reply(mut self) -> Reply {
        let (route, head) = (&self.request.route, &self.request.head);
        self.front.engine.metrics.admitted.inc();
        log_admitted(&self.request);

        let limits = [route.max_wait, route.longest_hold()].into_iter().flatten();
        let first_hold = self.accept_after.unwrap_or(route.first_hold);
        let quick = limits.fold(QUICK.min(first_hold).min(route.timeout), Duration::min);
        if !quick.is_zero()
            && let Some(response) = self.visit.call_directly(self.arrived + quick).await
        {
            let (status, took) = (response.status().as_u16(), Some(self.arrived.elapsed()));
            let metrics = &self.front.engine.metrics;
            metrics.job_ended(&route.name, JobState::Completed, Duration::ZERO, took);
            tracing::debug!(route = route.name, method = %head.method, path = &*head.path_for_log(), status, "answered at once");
            self.hang_up.disarm();
            return response.into();
        }
        self.hang_up.disarm();
        let (chain, cookie) =
            begin_chain(&self.front, &self.request, self.arrived, &mut self.browser);
        let mut hold = Hold::new(self.front, self.visit, chain, self.cors, self.arrived);
        (hold.accept_after, hold.cookie) = (self.accept_after, cookie);
        if self.gets_no_id {
            hold.id_policy = IdPolicy::Withhold;
        }
        hold.reply()
    }
}

/// Reads the request's body. `batch_config` is set if the request is a batch, which is checked too.
async fn receive(
    front: &Front,
    batch_config: Option<Arc<Config>>,
    routing: &mut Routing,
    head: &mut Parts,
    upload: Upload,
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
    head.headers.insert(CONTENT_LENGTH, body.0.len().into());
    if let Some(config) = batch_config {
        routing.route = batch::check(front, &config, head, &body.0).await?;
        routing.claim.lane = routing.route.lane;
    }
    Ok(body)
}
