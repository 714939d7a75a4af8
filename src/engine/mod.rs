//! Owns the tasks: admits requests, makes calls, wakes visits and expires what is old.

mod admit;
mod attempt;
mod call;
mod fetch;
mod hooks;
mod local_visit;
mod report;
mod running;
mod stream;
mod survey;
mod tickets;
mod visit;
mod watcher;

use std::io;
use std::pin::Pin;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock, Weak};
use std::time::{Duration, Instant};

use futures_util::FutureExt;
use futures_util::future::OptionFuture;
use tokio::sync::{Notify, watch};

pub use crate::store::{Answer, Census, Down, Stage, Status, TicketState};
pub use admit::Wish;
pub use hooks::Callee;
pub use running::{Fed, RunningJob};
pub use stream::WriteInFlight;
pub use visit::{Promise, Receipt, Visit};
pub use watcher::Watcher;

use crate::config::{Config, Route};
use crate::job::{Claim, Failure, FailureKind, JobNumber, Medium, Phase, Time};
use crate::message::{Body, Budget, Kept, Reclaim, Request};
use crate::metrics::Metrics;
use crate::store::history::{Archive, Summary};
use crate::store::redis::Cluster;
use crate::store::{Observer, Report, Store};
use crate::upstream::{Download, Reuse, SendError, Upstreams};
use call::Call;

const TIDY_INTERVAL: Duration = Duration::from_secs(1);

pub struct Engine {
    pub budget: Budget,
    /// The budget holds this only weakly.
    reclaim: Arc<dyn Reclaim>,
    pub metrics: Metrics,
    upstreams: Upstreams,
    /// With a shared store, this one serves only what that cannot take.
    store: &'static Store,
    cluster: Option<&'static Cluster>,
    /// The history that `store` has written to disk.
    archive: OnceLock<Arc<dyn Archive + Send + Sync>>,
    /// Searches take turns, which leaves the other blocking threads to temporary files.
    search_turn: tokio::sync::Mutex<()>,
    batches: OnceLock<Weak<dyn Batches>>,
    deadline_moved: Notify,
    is_draining: AtomicBool,
    phase: watch::Sender<Phase>,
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
    /// It lives as long as the process, which spares every request a shared reference count.
    pub fn start(
        config: &Config,
        budget: &Budget,
        store: &'static Store,
        cluster: Option<&'static Cluster>,
    ) -> io::Result<&'static Engine> {
        let engine: &Engine = Box::leak(Box::new(Engine {
            budget: budget.clone(),
            reclaim: Arc::new(ReclaimFromStore(store)),
            upstreams: Upstreams::default(),
            metrics: Metrics::new(),
            archive: OnceLock::new(),
            search_turn: Default::default(),
            store,
            cluster,
            batches: OnceLock::new(),
            deadline_moved: Notify::new(),
            is_draining: AtomicBool::new(false),
            phase: Default::default(),
            streaming_writes: Default::default(),
        }));
        engine.add_routes(config)?;
        store.report_to(engine);
        budget.reclaim_from(Arc::downgrade(&engine.reclaim));
        tokio::spawn(engine.expire());
        tokio::spawn(engine.tidy());
        Ok(engine)
    }

    /// Must come before any request for a route that is new. A failure changes nothing.
    pub fn configure(&self, config: &Arc<Config>) -> io::Result<()> {
        self.add_routes(config)?;
        self.store.configure(config);
        self.cluster.inspect(|cluster| cluster.configure(config));
        Ok(())
    }

    fn add_routes(&self, config: &Config) -> io::Result<()> {
        self.upstreams.configure(config)?;
        for route in &config.routes {
            self.metrics.add_route(&route.name);
        }
        Ok(())
    }

    pub fn read_history_from(&self, archive: Arc<dyn Archive + Send + Sync>) {
        self.archive.get_or_init(|| archive);
    }

    pub fn run_batches_with(&self, batches: Weak<dyn Batches>) {
        self.batches.get_or_init(|| batches);
    }

    pub fn is_shared(&self) -> bool {
        self.cluster.is_some()
    }

    /// Sends a request that is no job.
    pub async fn pass(
        &self,
        route: &Route,
        head: Box<http::request::Parts>,
        body: Body,
        reuse: Reuse<'_>,
    ) -> Result<http::Response<Download>, SendError> {
        self.metrics.passed(&route.name);
        let sent =
            tokio::time::timeout(route.timeout, self.upstreams.send(route, head, body, reuse));
        sent.await
            .unwrap_or(Err(Failure::from(FailureKind::TimedOut).into()))
    }

    /// For a write that is no job, so that later reads still see its effect.
    pub async fn begin_write(&'static self, claim: Claim) -> WriteInFlight {
        let write = WriteInFlight::new(self, claim, self.is_draining());
        self.note_write(&claim).await;
        write
    }

    /// The write counts as noted on this node at once, and on the others once this is ready.
    fn note_write(&self, claim: &Claim) -> impl Future<Output = ()> + use<> {
        self.store.note_write(claim);
        let noted = self.cluster.map(|cluster| cluster.note_write(claim));
        OptionFuture::from(noted).map(drop)
    }

    /// Tells the other nodes of a job that this one runs alone, if it is a write.
    fn share_write(&self, claim: &Claim) {
        if let Some(cluster) = self.cluster.filter(|_| claim.is_write) {
            drop(cluster.note_write(claim));
        }
    }

    pub fn time_of(&self, instant: Instant) -> Time {
        self.store.time_of(instant)
    }

    pub fn enter(&self, phase: Phase) {
        self.is_draining.store(true, Ordering::Relaxed);
        self.phase.send_replace(phase);
        self.store.enter(phase);
        self.cluster.inspect(|cluster| cluster.enter(phase));
    }

    /// Returns once no more connections are accepted.
    pub async fn closing(&self) {
        let _ = (self.phase.subscribe())
            .wait_for(|it| *it >= Phase::Closing)
            .await;
    }

    pub fn is_draining(&self) -> bool {
        self.is_draining.load(Ordering::Relaxed)
    }

    /// Whether shutdown must stay in `phase`.
    pub fn owes_work(&self, phase: Phase) -> bool {
        let [early, late] = (self.streaming_writes.each_ref()).map(|it| it.load(Ordering::Relaxed));
        early > 0
            || (late > 0 && phase > Phase::Draining)
            || self.store.owes_work()
            || self.cluster.is_some_and(Cluster::owes_work)
    }

    async fn expire(&self) {
        loop {
            let moved = self.deadline_moved.notified();
            match self.store.sweep() {
                Some(next) => drop(tokio::time::timeout_at(next.into(), moved).await),
                None => moved.await,
            }
            tokio::task::yield_now().await;
        }
    }

    async fn tidy(&self) {
        loop {
            tokio::time::sleep(TIDY_INTERVAL).await;
            self.upstreams.close_unused();
            self.store.forget_old_history();
        }
    }
}

struct ReclaimFromStore(&'static Store);

impl Reclaim for ReclaimFromStore {
    fn reclaim(&self, medium: Medium) -> bool {
        self.0.reclaim(medium)
    }
}

impl Observer for Engine {
    fn start(&'static self, job: JobNumber, request: Arc<Request>) {
        Call::new(self, job, request, None).detach();
    }

    fn ended(&self, report: &Report) {
        report::job_ended(&self.metrics, &Summary::of(report));
    }

    fn deadline_moved(&self) {
        self.deadline_moved.notify_one();
    }
}
