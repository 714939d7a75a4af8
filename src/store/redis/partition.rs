//! One partition of the store, as this node's tasks see it.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use arc_swap::{ArcSwap, ArcSwapOption};
use foldhash::HashMap;
use parking_lot::{Mutex, MutexGuard};
use tokio::sync::oneshot;

use super::Ledger;
use super::bodies::Bodies;
use super::command::{command, prefix};
use super::connection::Commands;
use super::in_hand::InHand;
use super::outbox::{Outbox, Pending};
use crate::config::{Config, PartitionId, Redis};
use crate::job::{DispatchRules, Id, RouteId, RouteLimits, Time};
use crate::message::Budget;
use crate::store::step::IfDown;
use crate::store::{Down, Store, UpstreamView};

pub struct Partition {
    pub id: PartitionId,
    /// How many partitions the store has.
    pub(super) count: u8,
    /// Begins every key.
    pub(super) prefix: String,
    pub(super) retry_interval: Duration,
    pub(super) context: ArcSwap<Context>,
    pub(super) outbox: Outbox,
    in_hand: Mutex<InHand>,
    /// `None` while the store is down.
    pub(super) commands: ArcSwapOption<Commands>,
    /// Another node was taking work when this one last tended the store.
    pub(super) has_peers: AtomicBool,
    /// Redis knows that this node is stopping, and grants it no more slots.
    pub(super) is_known_to_drain: AtomicBool,
    pub(super) is_resigning: AtomicBool,
    /// Until the data of format 1 has been moved, an id or an Idempotency-Key would seem unknown.
    pub(super) is_migrating: AtomicBool,
}

/// What a transaction needs in order to read and write records. A reload replaces it, and so does
/// a change in a server's health.
pub struct Context {
    pub config: Arc<Config>,
    pub limits: HashMap<RouteId, RouteLimits>,
    pub dispatch_rules: HashMap<RouteId, DispatchRules>,
    pub budget: Budget,
    pub bodies: Arc<Bodies>,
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

impl Partition {
    pub(super) fn new(
        id: PartitionId,
        upstreams: &UpstreamView,
        settings: &Redis,
        budget: &Budget,
    ) -> Partition {
        Partition {
            id,
            count: settings.partition_count(),
            prefix: prefix(id),
            retry_interval: (settings.lease / 8).min(Duration::from_millis(500)),
            context: Context::new(upstreams, budget, Arc::default()).into(),
            outbox: Outbox::default(),
            in_hand: Mutex::default(),
            commands: ArcSwapOption::empty(),
            has_peers: AtomicBool::new(false),
            is_known_to_drain: AtomicBool::new(false),
            is_resigning: AtomicBool::new(false),
            is_migrating: AtomicBool::new(false),
        }
    }

    /// A new id, made to lead to this partition.
    pub fn own_id(&self, id: Id) -> Id {
        id.in_partition(self.id.0, self.count)
    }

    /// Redis hears of the new routes together with the next steps, so before any request for them.
    pub(super) fn configure(&self, upstreams: &UpstreamView) {
        let old = self.context.load();
        (self.context).store(Context::new(upstreams, &old.budget, old.bodies.clone()));
        self.tend_soon();
    }

    pub(super) async fn set_paused(&self, route: String, is_paused: bool) -> Result<(), Down> {
        let pause = move |ledger: &mut Ledger, _| {
            ledger
                .tables
                .writes
                .push(command!["PAUSE", route, is_paused]);
        };
        self.ask(pause).await
    }

    pub(in crate::store) fn submit<T: Send + 'static, U: Send + 'static>(
        &self,
        if_down: IfDown,
        rule: impl Fn(&mut Ledger, Time) -> T + Send + 'static,
        then: impl FnOnce(&Store, T) -> U + Send + 'static,
    ) -> oneshot::Receiver<Result<U, Down>> {
        let (step, reply) = Pending::new(if_down, rule, then);
        self.push(step);
        reply
    }

    /// For a step on which no other depends until it has been made.
    pub(in crate::store) fn submit_deferrable<T: Send + 'static, U: Send + 'static>(
        &self,
        rule: impl Fn(&mut Ledger, Time) -> T + Send + 'static,
        then: impl FnOnce(&Store, T) -> U + Send + 'static,
    ) -> oneshot::Receiver<Result<U, Down>> {
        let (mut step, reply) = Pending::new(IfDown::Fail, rule, then);
        step.is_deferrable = true;
        self.push(step);
        reply
    }

    fn push(&self, mut step: Pending) {
        match self.is_migrating() && step.if_down != IfDown::Wait {
            true => step.work.fail(Down { is_in_doubt: false }),
            false => self.outbox.push(step),
        }
    }

    /// A step that can also reach Redis's own structures.
    pub(super) async fn ask<T: Send + 'static>(
        &self,
        rule: impl Fn(&mut Ledger, Time) -> T + Send + 'static,
    ) -> Result<T, Down> {
        let reply = self.submit(IfDown::Fail, rule, |_, result| result);
        reply.await.unwrap_or(Err(Down { is_in_doubt: true }))
    }

    /// A look at many records, which would never all stand still at once on a busy store. So the
    /// second run counts, whatever has changed since the first.
    pub(in crate::store) async fn peek<T: Send + 'static>(
        &self,
        look: impl Fn(&mut Ledger, Time) -> T + Send + 'static,
    ) -> Result<T, Down> {
        self.ask(move |ledger, now| {
            let seen = look(ledger, now);
            ledger.tables.skip_checks_after_first_run();
            seen
        })
        .await
    }

    /// For what needs no transaction.
    pub(super) async fn query<T: redis::FromRedisValue>(
        &self,
        commands: &redis::Pipeline,
    ) -> Result<T, Down> {
        let down = Down { is_in_doubt: false };
        let connection = self.commands.load_full().ok_or(down)?;
        connection.query(commands).await.map_err(|_| down)
    }

    pub fn in_hand(&self) -> MutexGuard<'_, InHand> {
        self.in_hand.lock()
    }

    pub fn is_up(&self) -> bool {
        self.outbox.is_up() && !self.is_migrating()
    }

    pub(super) fn is_migrating(&self) -> bool {
        self.is_migrating.load(Ordering::Relaxed)
    }

    /// Returns when a step that failed is worth trying again.
    pub async fn recovery(&self) {
        match self.outbox.is_up() {
            true => tokio::time::sleep(self.retry_interval).await,
            false => self.outbox.until_up(true).await,
        }
    }

    pub(super) fn tend_soon(&self) {
        self.outbox.ask_for_tending();
    }

    /// Whether another node is there to run what this one will not.
    pub async fn has_peers(&self) -> bool {
        self.tend_soon();
        let _ = self.ask(|_, _| ()).await;
        self.has_peers.load(Ordering::Relaxed)
    }

    pub(super) fn owes_work(&self) -> bool {
        // Until Redis knows that this node is stopping, it may grant it another write.
        let may_get_more = self.is_up() && !self.is_known_to_drain.load(Ordering::Relaxed);
        may_get_more || self.in_hand().owes_work()
    }

    /// Hands back what this node still has, so that nobody need wait for its lease.
    pub(super) async fn resign(&self) {
        self.is_resigning.store(true, Ordering::Relaxed);
        self.tend_soon();
        self.outbox.until_up(false).await;
    }

    /// Returns once all that is due has been done.
    #[cfg(test)]
    pub(super) async fn settle(&self) {
        let idle = self.outbox.idle.notified();
        self.tend_soon();
        idle.await;
    }
}
