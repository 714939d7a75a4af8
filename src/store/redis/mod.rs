//! Redis as the store of many nodes.
//!
//! A step runs the same rules as in memory, on a ledger that holds only the records it touches
//! (`transaction`). What it has assumed and what it has changed go to Redis together (`commit`), and a
//! script makes the changes if the assumptions hold. If not, the step runs again on fresh records.
//! One task sends all of a node's steps, in batches over one connection (`link`).

mod archive;
mod before;
mod bodies;
mod cache;
mod command;
mod commit;
mod connect;
mod fault;
mod format_1;
mod history;
mod in_hand;
mod link;
mod membership;
mod migration;
mod outbox;
mod record;
mod script;
mod server;
mod transaction;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use arc_swap::{ArcSwap, ArcSwapOption};
use foldhash::HashMap;
use parking_lot::{Mutex, MutexGuard};
use tokio::sync::oneshot;

pub use archive::RedisArchive;
pub use fault::StoreError;
pub use link::join;

use super::step::IfDown;
use super::{Down, Store, UpstreamView};
use crate::config::{Config, Redis};
use crate::job::{self, DispatchRules, RouteId, RouteLimits, Time};
use crate::message::{Budget, Request, random};
use bodies::Bodies;
use command::command;
use connect::Commands;
use in_hand::InHand;
use outbox::{Outbox, Pending};
use transaction::Transaction;

type Ledger = job::Ledger<Arc<Request>, Transaction>;

/// New for each process.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct NodeId(u64);

/// This node's end of the store.
pub struct RedisStore {
    node: NodeId,
    settings: Redis,
    context: ArcSwap<Context>,
    outbox: Outbox,
    in_hand: Mutex<InHand>,
    /// `None` while the store is down.
    commands: ArcSwapOption<Commands>,
    /// Another node was taking work when this one last tended the store.
    has_peers: AtomicBool,
    /// Redis knows that this node is stopping, and grants it no more slots.
    is_known_to_drain: AtomicBool,
    is_resigning: AtomicBool,
}

/// What a transaction needs in order to read and write records. A reload replaces it, and so does
/// a change in a server's health.
pub struct Context {
    config: Arc<Config>,
    limits: HashMap<RouteId, RouteLimits>,
    dispatch_rules: HashMap<RouteId, DispatchRules>,
    budget: Budget,
    bodies: Arc<Bodies>,
}

impl Context {
    fn new(upstreams: &UpstreamView, budget: &Budget, bodies: Arc<Bodies>) -> Arc<Context> {
        let config = &upstreams.config;
        Arc::new(Context {
            dispatch_rules: upstreams.dispatch_rules().collect(),
            config: config.clone(),
            limits: config.all_routes().map(|it| (it.id, *it.limits)).collect(),
            budget: budget.clone(),
            bodies,
        })
    }
}

impl RedisStore {
    pub fn new(upstreams: &UpstreamView, settings: &Redis, budget: &Budget) -> RedisStore {
        RedisStore {
            node: NodeId(u64::from_be_bytes(random()) >> 16),
            settings: settings.clone(),
            context: Context::new(upstreams, budget, Arc::default()).into(),
            outbox: Outbox::default(),
            in_hand: Mutex::default(),
            commands: ArcSwapOption::empty(),
            has_peers: AtomicBool::new(false),
            is_known_to_drain: AtomicBool::new(false),
            is_resigning: AtomicBool::new(false),
        }
    }

    /// Redis hears of the new routes together with the next steps, so before any request for them.
    pub fn configure(&self, upstreams: &UpstreamView) {
        let old = self.context.load();
        (self.context).store(Context::new(upstreams, &old.budget, old.bodies.clone()));
        self.tend_soon();
    }

    pub async fn set_paused(&self, route: String, is_paused: bool) -> Result<(), Down> {
        let pause = move |ledger: &mut Ledger, _| {
            ledger
                .tables
                .writes
                .push(command!["PAUSE", route, is_paused]);
        };
        self.ask(pause).await
    }

    pub(super) fn submit<T: Send + 'static, U: Send + 'static>(
        &self,
        if_down: IfDown,
        rule: impl Fn(&mut Ledger, Time) -> T + Send + 'static,
        then: impl FnOnce(&Store, T) -> U + Send + 'static,
    ) -> oneshot::Receiver<Result<U, Down>> {
        let (step, reply) = Pending::new(if_down, rule, then);
        self.outbox.push(step);
        reply
    }

    /// A step that can also reach Redis's own structures.
    async fn ask<T: Send + 'static>(
        &self,
        rule: impl Fn(&mut Ledger, Time) -> T + Send + 'static,
    ) -> Result<T, Down> {
        let reply = self.submit(IfDown::Fail, rule, |_, result| result);
        reply.await.unwrap_or(Err(Down { is_in_doubt: true }))
    }

    /// For what needs no transaction.
    async fn query<T: redis::FromRedisValue>(&self, commands: &redis::Pipeline) -> Result<T, Down> {
        let down = Down { is_in_doubt: false };
        let connection = self.commands.load_full().ok_or(down)?;
        connection.query(commands).await.map_err(|_| down)
    }

    pub fn in_hand(&self) -> MutexGuard<'_, InHand> {
        self.in_hand.lock()
    }

    pub fn is_up(&self) -> bool {
        self.outbox.is_up()
    }

    /// Returns when a step that failed is worth trying again.
    pub async fn recovery(&self) {
        match self.is_up() {
            true => tokio::time::sleep(self.retry_interval()).await,
            false => self.outbox.until_up(true).await,
        }
    }

    pub fn tend_soon(&self) {
        self.outbox.ask_for_tending();
    }

    /// Whether another node is there to run what this one will not.
    pub async fn has_peers(&self) -> bool {
        self.tend_soon();
        let _ = self.ask(|_, _| ()).await;
        self.has_peers.load(Ordering::Relaxed)
    }

    pub fn owes_work(&self) -> bool {
        // Until Redis knows that this node is stopping, it may grant it another write.
        let may_get_more = self.is_up() && !self.is_known_to_drain.load(Ordering::Relaxed);
        may_get_more || self.in_hand().owes_work()
    }

    /// Hands back what this node still has, so that nobody need wait for its lease.
    pub async fn resign(&self) {
        self.is_resigning.store(true, Ordering::Relaxed);
        self.tend_soon();
        self.outbox.until_up(false).await;
    }

    fn retry_interval(&self) -> Duration {
        (self.settings.lease / 8).min(Duration::from_millis(500))
    }

    /// Returns once all that is due has been done.
    #[cfg(test)]
    pub async fn settle(&self) {
        let idle = self.outbox.idle.notified();
        self.tend_soon();
        idle.await;
    }
}
