//! Redis as the store of many nodes. The rules are Lua, in `lua/`, and each step is atomic.
//!
//! A node keeps only what it has in hand: the requests that wait on it and the calls that it
//! makes (`desk`). Its steps leave in order, over one connection (`link`).

mod admit;
mod archive;
mod attempt;
mod connect;
mod cue;
mod desk;
mod fault;
mod finish;
mod guest;
mod hooks;
mod join;
mod lanes;
mod link;
mod offer;
mod outbox;
mod parcel;
mod scripts;
mod server;
mod shelf;
mod status;
mod survey;
mod wire;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use arc_swap::ArcSwap;
use parking_lot::Mutex;
use serde_json::json;
use tokio::sync::Semaphore;

pub use admit::Rejection;
pub use archive::RedisArchive;
pub use attempt::Attempt;
pub use fault::StoreError;
pub use guest::{Delivery, Guest, Promise};
pub use hooks::Callee;
pub use offer::Asking;
pub use status::Onlooker;

use super::clock::Clock;
use super::history::Summary;
use crate::config::{Config, Redis};
use crate::job::{Claim, Phase};
use crate::message::{Budget, random_id};
use desk::Desk;
use lanes::Lanes;
use link::Link;
use outbox::{Outbox, Step};
use scripts::Script;
use shelf::Shelf;

/// Pieces of large bodies on their way at once, so that small steps do not wait behind many.
const PIECES_IN_FLIGHT: usize = 4;

/// Hears of what steps leave this node to do.
pub trait Host: Sync {
    fn attempt(&'static self, attempt: Arc<Attempt>);
    fn ended(&self, summary: &Summary);
}

/// This node's end of the store.
pub struct Cluster {
    /// New for each process.
    name: String,
    settings: Redis,
    retention: Duration,
    budget: Budget,
    clock: Clock,
    lanes: ArcSwap<Lanes>,
    outbox: Outbox,
    desk: Mutex<Desk>,
    shelf: Shelf,
    piece_turns: Semaphore,
    /// A write went upstream that Redis could not be told of.
    has_missed_writes: AtomicBool,
}

impl Cluster {
    pub fn new(config: &Arc<Config>, settings: &Redis, budget: &Budget) -> Cluster {
        let random = random_id().to_string();
        Cluster {
            name: random[random.len() - 12..].into(),
            settings: settings.clone(),
            retention: config.storage.history.unwrap_or_default(),
            budget: budget.clone(),
            clock: Clock::start(),
            lanes: ArcSwap::from_pointee(Lanes::new(config, settings.concurrency_scope)),
            outbox: Outbox::default(),
            desk: Mutex::default(),
            shelf: Shelf::default(),
            piece_turns: Semaphore::new(PIECES_IN_FLIGHT),
            has_missed_writes: AtomicBool::new(false),
        }
    }

    /// Joins the other nodes, and keeps in touch with Redis from then on.
    pub async fn join(&'static self, host: &'static dyn Host) -> Result<(), StoreError> {
        Link::start(self, host).await
    }

    /// Steps are taken in order, so Redis knows a new route before any request for it.
    pub fn configure(&self, config: &Arc<Config>) {
        let lanes = Lanes::new(config, self.settings.concurrency_scope);
        let step = Step::new(Script::Configure, &json!({ "config": lanes.describe() }));
        self.lanes.store(lanes.into());
        self.outbox.post(step);
    }

    /// Returns once Redis has heard of a write, or cannot.
    pub fn note_write(&self, claim: &Claim) -> impl Future<Output = ()> + use<> {
        let scopes = wire::scopes(claim);
        let step = Step::new(Script::NoteWrite, &json!({ "scopes": scopes }));
        if !self.outbox.is_up() {
            self.has_missed_writes.store(true, Ordering::Relaxed);
        }
        let noted = self.outbox.ask::<()>(step.kept_in_outage());
        async {
            let _ = noted.await;
        }
    }

    pub fn is_up(&self) -> bool {
        self.outbox.is_up()
    }

    /// Returns when a step that failed is worth trying again.
    pub async fn recovery(&self) {
        match self.is_up() {
            true => tokio::time::sleep(self.retry_interval()).await,
            false => self.outbox.until_up().await,
        }
    }

    /// Whether another node is there to run what this one will not.
    pub async fn has_peers(&self) -> bool {
        // Any step will do: it follows the one that the start of the drain set off, which counts them.
        let _ = self
            .outbox
            .ask::<()>(Step::new(Script::Claim, &json!({})))
            .await;
        self.desk.lock().has_peers
    }

    pub fn enter(&self, phase: Phase) {
        self.desk.lock().enter(phase);
        self.outbox.ring();
    }

    pub fn owes_work(&self) -> bool {
        let desk = self.desk.lock();
        // Until Redis knows that this node is stopping, it may start another write here.
        desk.owes_work() || (!desk.is_known_to_drain && self.is_up())
    }

    /// Hands back what this node still has, so that nobody need wait for its lease.
    pub async fn resign(&self) {
        self.desk.lock().is_resigning = true;
        let resign = || self.outbox.ask(Step::new(Script::Resign, &json!({})));
        while let Ok(false) = resign().await {}
    }

    fn retry_interval(&self) -> Duration {
        (self.settings.lease / 8).min(Duration::from_millis(500))
    }
}
