//! Checks a batch before it is admitted, and then runs its parts as jobs.

use std::collections::{BTreeMap, HashMap};
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Instant;

use futures_util::StreamExt;
use futures_util::future::join_all;
use futures_util::stream::FuturesUnordered;
use http::request::Parts;
use parking_lot::Mutex;

use super::parse::{Listing, Plan};
use super::result::{self, PartOutcome};
use crate::config::{Config, Route, normal_path};
use crate::engine::{BatchRun, Batches};
use crate::front::context::Front;
use crate::front::prefer::Prefer;
use crate::front::problem::Problem;
use crate::front::request_body::examine;
use crate::front::routing::Routing;
use crate::job::{self, Failure, FailureKind, Fingerprint, HandOver, Id, Join, Medium, Progress};
use crate::message::charset::Text;
use crate::message::{
    BodyDigest, Chain, Charge, Decoded, Fields, Head, Kept, Priority, Request, RequestId, Spool,
    UploadFault,
};
use crate::store::{RunningJob, Stage, Status, StatusWatcher, Visit};

/// The most parts that may share one call. If its response proves private, they are all queued at
/// once, ahead of other clients.
const MOST_JOINED: usize = 4;

/// The limits that a reload can change.
struct BatchLimits {
    parts: usize,
    header_size: usize,
    /// For the batch once it is decompressed.
    body: u64,
}

struct Run {
    front: Arc<Front>,
    /// The config as it was when the batch began.
    config: Arc<Config>,
    job: RunningJob,
    request: Arc<Request>,
    plan: Plan,
    /// The parts that an earlier process admitted.
    earlier_parts: HashMap<u32, Id>,
    /// How many parts so far could share each call.
    joinable: Mutex<HashMap<Fingerprint, usize>>,
    done: AtomicU32,
}

/// Before a batch is read, nobody knows which routes its parts are for.
pub fn may_use_disk(config: &Config) -> bool {
    let mut routes = config.routes.iter();
    routes.all(|route| route.persist || route.is_batch)
        && config.batch_route(true).is_some_and(|it| it.persist)
}

/// Refuses a malformed batch before any of it runs. Returns the route of the batch as a whole.
pub async fn check(
    front: &Front,
    config: &Arc<Config>,
    head: &Parts,
    body: &Kept,
) -> Result<Arc<Route>, Problem> {
    let limits = BatchLimits {
        parts: config.batch.as_ref().map_or(0, |batch| batch.max_requests),
        header_size: config.limits.header_size,
        body: config.batch_route(true).map_or(0, |it| it.max_request_body),
    };
    let (plan, _) = plan(front, config.clone(), limits, head, body).await?;
    let mut routes = plan.parts.iter().filter_map(|part| part.route.as_ref());
    let may_persist = routes.all(|route| route.persist);
    config
        .batch_route(may_persist)
        .cloned()
        .ok_or(Problem::NoRoute)
}

async fn plan(
    front: &Front,
    config: Arc<Config>,
    limits: BatchLimits,
    head: &Parts,
    body: &Kept,
) -> Result<(Plan, [Charge; 2]), Problem> {
    let (outer, budget) = (head.headers.clone(), &front.engine.budget);
    let own = budget.clone();
    let fields = Fields::pack(&outer);
    let body = Decoded::from_client(&fields, body, limits.body).await?;
    let parsed = body.inspect(budget, move |bytes| {
        let text = Text::of(fields.content_type(), &bytes);
        let charge = |bytes| own.charge(Medium::Memory, Priority::Promised, bytes);
        let listing = Listing::of(&text, limits.parts)?;
        let for_parts = charge(listing.plan_cost()).ok_or(Problem::NoRoom)?;
        let _while_reading = charge(listing.reading_cost()).ok_or(Problem::NoRoom)?;
        Plan::parse(&config, limits.header_size, outer, listing).map(|plan| (plan, for_parts))
    });
    let (parsed, for_text) = parsed.await?;
    parsed.map(|(plan, for_parts)| (plan, [for_text, for_parts]))
}

impl Batches for Front {
    fn run(self: Arc<Self>, job: RunningJob, request: Arc<Request>) -> BatchRun {
        Box::pin(async move {
            // The batch was admitted, so it runs even if a reload has lowered the limits.
            let limits = BatchLimits {
                parts: usize::MAX,
                header_size: usize::MAX,
                body: u64::MAX,
            };
            let (config, head) = (self.config.load_full(), request.head.to_parts());
            let planned = plan(&self, config.clone(), limits, &head, &request.body).await;
            let (plan, _charges) = planned.map_err(|problem| match problem {
                Problem::NoRoom => Failure::from(FailureKind::Overloaded),
                // The batch was valid under the config that admitted it.
                other => FailureKind::Interrupted.because(other.detail()),
            })?;
            let run = Run {
                front: self,
                config,
                earlier_parts: job.parts().await.into_iter().collect(),
                job,
                request,
                plan,
                joinable: Mutex::default(),
                done: AtomicU32::new(0),
            };
            let outcomes = run.all().await;
            result::assemble(
                &run.front.engine.budget,
                &run.request.route,
                &run.plan,
                outcomes,
            )
            .await
        })
    }
}

impl Run {
    /// Each route's parts are admitted separately, so that a full route does not hold up the others.
    async fn all(&self) -> Vec<PartOutcome> {
        self.report(0);
        let mut by_route = BTreeMap::<_, Vec<u32>>::new();
        for (index, part) in (0..).zip(&self.plan.parts) {
            by_route
                .entry(part.route.as_ref().map(|it| it.id.0))
                .or_default()
                .push(index);
        }
        let fed = join_all(by_route.into_values().map(|indexes| self.feed(indexes))).await;
        let mut outcomes: Vec<_> = fed.into_iter().flatten().collect();
        outcomes.sort_unstable_by_key(|(index, _)| *index);
        outcomes.into_iter().map(|(_, outcome)| outcome).collect()
    }

    /// Only one part waits in the queue at a time, so other clients' requests come between them.
    async fn feed(&self, indexes: Vec<u32>) -> Vec<(u32, PartOutcome)> {
        let mut outcomes = Vec::with_capacity(indexes.len());
        let mut waiting = FuturesUnordered::new();
        for index in indexes {
            let (visit, mut watcher) = match self.begin(index).await {
                Ok((visit, watcher)) => (Ok(visit), watcher),
                Err(problem) => (Err(problem), None),
            };
            waiting.push(self.finish(index, visit));
            let mut has_left_queue = pin!(async {
                let is_under_way = |status: &Status| !matches!(status.stage, Stage::Queued(_));
                watcher.as_mut()?.until(is_under_way).await
            });
            loop {
                tokio::select! {
                    biased;
                    Some(outcome) = waiting.next() => outcomes.push(outcome),
                    _ = &mut has_left_queue => break,
                }
            }
            tokio::task::consume_budget().await;
        }
        outcomes.extend(waiting.collect::<Vec<_>>().await);
        outcomes
    }

    /// A part's visit, and a watcher if the part may be in the queue.
    async fn begin(&self, index: u32) -> Result<(Visit, Option<StatusWatcher>), Problem> {
        if let Some(&id) = self.earlier_parts.get(&index) {
            let visit = self.job.resume_part(id).await.ok_or(Problem::JobLost)?;
            return Ok((visit, Some(self.job.watch_part(id))));
        }
        let request = self.part_request(index).await?;
        let began = self.front.engine.store.time_of(Instant::now());
        let chain = Arc::new(Chain::of(&request, &[], began));
        match self.job.admit_part(&request, chain, index).await {
            Some((admission, id)) => {
                let (visit, slot) = admission?;
                let watcher = slot.is_none().then(|| self.job.watch_part(id));
                slot.into_iter()
                    .for_each(|it| self.front.engine.start_call(it));
                Ok((visit, watcher))
            }
            // The batch is cancelled, and this is about to be dropped; or the process is stopping.
            None => std::future::pending().await,
        }
    }

    async fn part_request(&self, index: u32) -> Result<Arc<Request>, Problem> {
        let (budget, part) = (&self.front.engine.budget, &self.plan.parts[index as usize]);
        let mut head = self.plan.head(part);
        let path = normal_path(head.uri.path());
        let mut routing = Routing::find(&self.config, &head, &path, self.request.caller)?;
        let (route, size) = (&routing.route, part.body.len() as u64);
        if size > route.max_request_body {
            return Err(UploadFault::TooLarge(route.max_request_body).into());
        }
        if route.respond_async {
            Prefer::take(&mut head.headers);
        }
        let mut spool = Spool::new(budget, Priority::NewWork, Some(size), route.persist);
        spool.push(part.body.clone()).await?;
        let mut digest = BodyDigest::default();
        digest.update(&part.body);
        let body = (spool.finish(), digest.finish());
        let own_id = head.headers.get(&self.config.forwarding.request_id_header);
        let own_id = own_id.and_then(|it| RequestId::parse(it.as_bytes()));
        let head = Head {
            request_id: own_id.or_else(|| self.request.head.request_id.clone()),
            ..Head::of(&head)
        };
        routing.repeat_digest = examine(route, &head, &body.0).await?;
        let request = self
            .front
            .build_request(routing.clone(), head.clone(), body.clone())?;
        if let Join::Read { key, .. } = job::Request::claim(&request).join {
            let mut joinable = self.joinable.lock();
            let count = joinable.entry(key).or_default();
            *count += 1;
            if *count > MOST_JOINED {
                routing.may_join = false;
                drop((joinable, request));
                return self.front.build_request(routing, head, body);
            }
        }
        Ok(request)
    }

    async fn finish(&self, index: u32, visit: Result<Visit, Problem>) -> (u32, PartOutcome) {
        let outcome = async {
            visit?
                .answer(HandOver::Impossible)
                .await
                .ok_or(Problem::JobLost)
        }
        .await;
        if let (Ok(answer), Some(route)) = (&outcome, &self.plan.parts[index as usize].route) {
            self.front.count_answer(route, answer);
        }
        self.report(self.done.fetch_add(1, Ordering::Relaxed) + 1);
        (index, outcome)
    }

    fn report(&self, done: u32) {
        let progress = Progress {
            done: done.into(),
            total: Some(self.plan.parts.len() as f64),
            message: None,
        };
        self.job.report_progress(progress);
    }
}
