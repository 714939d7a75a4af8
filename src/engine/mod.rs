//! Makes the calls that the store starts, and the ones that are no job.

mod admit;
mod call;
mod fetch;
mod log_limit;
mod redirect;
mod report;
mod retry;
mod stream;
mod timer;

use std::io;
use std::pin::Pin;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock, Weak};
use std::time::Duration;

use parking_lot::RwLock;
use tokio::runtime::Handle;

pub use report::{BROKEN_OFF, UNDELIVERED};
pub use stream::WriteInFlight;

use crate::config::{Config, Mode, Route};
use crate::job::{Claim, Failure, FailureKind, Incident, JobNumber, Phase, ServerSet, Setback};
use crate::message::{Body, Budget, Chain, Fields, Head, Kept, Request};
use crate::metrics::Metrics;
use crate::observe::Observations;
use crate::store::history::Entry;
use crate::store::{Observer, Report, RunningJob, Slot, Store};
use crate::traces::Traces;
use crate::upstream::{
    Handshakes, Receivers, Reservation, Response, Reuse, SendError, ServerHealth, Upstreams,
};
use call::Call;
use log_limit::LogLimit;

const TIDY_INTERVAL: Duration = Duration::from_secs(1);

pub struct Engine {
    pub budget: Budget,
    pub metrics: Metrics,
    pub store: Store,
    pub receivers: Receivers,
    pub observations: Observations,
    /// `None` unless traces are sent.
    pub traces: Option<Traces>,
    log_limit: LogLimit,
    upstreams: Upstreams,
    batches: OnceLock<Weak<dyn Batches>>,
    /// The runtime of each thread. They take turns at the calls that begin in no client's task.
    threads: RwLock<Vec<Handle>>,
    turn: AtomicUsize,
    /// Writes under way that are not jobs, or no longer are: from before shutdown, and since.
    streaming_writes: [AtomicUsize; 2],
}

/// Runs a batch, which is a matter of HTTP: it ends with the response that holds all its parts'.
pub trait Batches: Send + Sync {
    fn run(self: Arc<Self>, job: RunningJob, request: Arc<Request>) -> BatchRun;
}

pub type BatchRun =
    Pin<Box<dyn Future<Output = Result<(http::response::Parts, Kept), Failure>> + Send>>;

impl Engine {
    pub fn start(config: &Config, budget: &Budget, store: Store) -> io::Result<Arc<Engine>> {
        let metrics = Metrics::new();
        let own_store = store.clone();
        let observer = Box::new(move |down| own_store.set_servers_down(down));
        let engine = Arc::new(Engine {
            budget: budget.clone(),
            observations: Observations::new(store.now()),
            store,
            receivers: Receivers::default(),
            traces: Traces::from_env(),
            log_limit: LogLimit::default(),
            upstreams: Upstreams::new(metrics.irregular_responses.clone(), observer),
            metrics,
            batches: OnceLock::new(),
            threads: vec![Handle::current()].into(),
            turn: AtomicUsize::new(0),
            streaming_writes: Default::default(),
        });
        engine.add_routes(config, |down| engine.store.set_servers_down(down))?;
        tokio::spawn(tidy(Arc::downgrade(&engine)));
        Ok(engine)
    }

    /// Must come before any request for a route that is new. A failure changes nothing.
    pub fn configure(&self, config: &Arc<Config>) -> io::Result<()> {
        self.add_routes(config, |down| self.store.configure(config, down))
    }

    fn add_routes(&self, config: &Config, apply: impl FnOnce(ServerSet)) -> io::Result<()> {
        self.upstreams.configure(config, apply)?;
        self.receivers.configure(&config.webhooks);
        for route in &config.routes {
            self.metrics.add_route(&route.name);
            if route.mode == Mode::Observe {
                self.metrics.add_observed(&route.name);
            }
            if route.callback.is_some() {
                self.metrics.add_callbacks(&route.name);
            }
        }
        Ok(())
    }

    pub fn run_batches_with(&self, batches: Weak<dyn Batches>) {
        self.batches.get_or_init(|| batches);
    }

    pub fn add_thread(&self, runtime: Handle) {
        self.threads.write().push(runtime);
    }

    /// Sends a request that is no job.
    pub async fn pass(
        &self,
        route: &Route,
        head: &Head,
        body: Body,
        reuse: Reuse<'_>,
    ) -> Result<Response, SendError> {
        self.metrics.passed(&route.name);
        let sent =
            tokio::time::timeout(route.timeout, self.upstreams.pass(route, head, body, reuse));
        sent.await
            .unwrap_or(Err(Failure::from(FailureKind::TimedOut).into()))
    }

    /// Sets aside the connection on which a client's login has begun, for the job that `request` will be.
    pub fn reserve_login(
        &self,
        route: &Route,
        request: &mut Fields,
        handshakes: &Handshakes,
    ) -> Reservation {
        self.upstreams.reserve(route, request, handshakes)
    }

    /// For a write that is no job, so that later reads still see its effect.
    pub async fn begin_write(self: &Arc<Self>, claim: Claim) -> WriteInFlight {
        let write = WriteInFlight::new(self, claim, self.is_draining());
        self.store.note_write(claim).await;
        write
    }

    pub fn health(&self, config: &Config) -> Vec<ServerHealth> {
        self.upstreams.health(config)
    }

    pub fn is_draining(&self) -> bool {
        self.store.phase() > Phase::Serving
    }

    /// The writes that are being passed or streamed.
    pub fn writes_in_flight(&self) -> usize {
        self.streaming_writes
            .iter()
            .map(|it| it.load(Ordering::Relaxed))
            .sum()
    }

    /// Whether shutdown must stay in `phase`.
    pub fn owes_work(&self, phase: Phase) -> bool {
        let [early, late] = (self.streaming_writes.each_ref()).map(|it| it.load(Ordering::Relaxed));
        early > 0 || (late > 0 && phase > Phase::Draining) || self.store.owes_work()
    }
}

async fn tidy(engine: Weak<Engine>) {
    while let Some(engine) = engine.upgrade() {
        engine.upstreams.tidy();
        engine.receivers.tidy();
        engine.log_limit.refill();
        drop(engine);
        tokio::time::sleep(TIDY_INTERVAL).await;
    }
}

impl Observer for Engine {
    fn start(self: Arc<Self>, slot: Slot) {
        let threads = self.threads.read();
        let thread = &threads[self.turn.fetch_add(1, Ordering::Relaxed) % threads.len()];
        thread.spawn(Call::new(&self, slot).run());
    }

    fn ended(&self, report: &Report) {
        self.upstreams.release(&report.request.head);
        self.report_end(report);
    }

    fn requeued(&self, request: &Request, setback: Setback) {
        self.report_requeue(request, setback);
    }

    fn undelivered(&self, entry: &Entry) {
        self.log_incident(entry, Incident::UndeliveredWrite, UNDELIVERED, None);
    }

    fn expired_undelivered(&self, job: JobNumber, chain: &Chain) {
        self.report_expiry(job, chain);
    }
}
