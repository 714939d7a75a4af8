//! The one task that talks to Redis for a partition. It runs steps, and sends them in batches.
//!
//! Only one call is on its way at a time. So that Redis and the node can work at once, the next batch is run
//! while that call is out, and sent before its reply is acted on. Once a step has failed, no more are run ahead
//! until it has been tried again, so the steps on one job keep their order.
//!
//! A notification is read only once the calls before it have been acted on. So a waiter is always listed
//! before any notification that followed its step.

use std::collections::VecDeque;
use std::mem::{swap, take};
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, poll_immediate, ready};
use tokio::time::{sleep, sleep_until};

use super::commit;
use super::connection::Connection;
use super::dialer::Dialer;
use super::fault::Fault;
use super::health::Trouble;
use super::membership::Membership;
use super::outbox::Pending;
use super::script::{Header, Reply, millis};
use super::transaction::{Transaction, Workspace, empty};
use super::{Context, Ledger, Partition};
use crate::config::PartitionId;
use crate::job::{Phase, Role, Time};
use crate::store::step::IfDown;
use crate::store::{Down, Store};

const LARGEST_BATCH: usize = 128;
/// How long a batch of nothing but steps that other nodes keep beating waits before its next try.
const CONFLICT_PAUSE: Duration = Duration::from_millis(1);

pub struct Link {
    pub store: Store,
    pub id: PartitionId,
    pub dialer: Arc<Dialer>,
    pub membership: Membership,
    /// Empty between runs.
    pub ledger: Box<Ledger>,
    /// The number of the last call of the script, and of the last that is known to have written.
    pub serial: u64,
    pub heard: u64,
    /// Steps that must run again, before any new one.
    pub retries: Vec<Pending>,
    /// Deadlines and lapsed nodes to see to.
    pub chores: VecDeque<Pending>,
    /// The steps of the call whose reply was lost, and its number.
    pub unanswered: (Vec<Pending>, u64),
    /// The settings that Redis has for this node.
    pub announced: Option<Arc<Context>>,
    /// How many runs of steps there have been. Each names the state that it leaves by this.
    runs: u64,
}

/// A call of the script that is on its way.
struct Call {
    header: Header,
    context: Arc<Context>,
    steps: Vec<Pending>,
    sent: Instant,
    reply: BoxFuture<'static, Result<Reply, Fault>>,
}

impl Link {
    pub fn new(store: &Store, id: PartitionId, dialer: Arc<Dialer>) -> Link {
        let tables = Transaction::new(store.partition(id).context.load_full(), store.redis().node);
        Link {
            store: store.clone(),
            id,
            dialer,
            membership: Membership::new(),
            ledger: Ledger::new(tables, Role::Node { has_peers: false }).into(),
            serial: 0,
            heard: 0,
            retries: Vec::new(),
            chores: VecDeque::new(),
            unanswered: (Vec::new(), 0),
            announced: None,
            runs: 0,
        }
    }

    pub fn partition(&self) -> &Partition {
        self.store.partition(self.id)
    }

    pub fn workspace(&mut self) -> &mut Workspace {
        &mut self.ledger.tables.workspace
    }

    /// For the log, on a cluster.
    pub fn hash_slot(&self) -> Option<u16> {
        (self.partition().count > 1).then(|| self.id.hash_slot())
    }

    /// A node has one clock, so it follows another shard's only while the first partition is down.
    pub fn follow_clock(&self, time: Time, sent: Instant) {
        if self.id == PartitionId::FIRST || !self.store.partition(PartitionId::FIRST).is_up() {
            self.store.0.clock.follow(time, sent);
        }
    }

    /// Returns when the connection is of no more use.
    pub async fn serve(&mut self, connection: &mut Connection) -> Fault {
        loop {
            if let Err(fault) = self.serve_once(connection).await {
                return fault;
            }
        }
    }

    async fn serve_once(&mut self, connection: &mut Connection) -> Result<(), Fault> {
        let store = self.store.clone();
        let outbox = &store.partition(self.id).outbox;
        while let Ok(push) = connection.notifications.try_recv() {
            self.read_push(Some(push))?;
        }
        let (mut batch, mut deferred) = (take(&mut self.retries), Vec::new());
        outbox.take(LARGEST_BATCH, &mut batch, &mut deferred);
        batch.append(&mut deferred);
        let tend = self.tending();
        batch.extend(self.chores.drain(..self.chores.len().min(LARGEST_BATCH)));
        if batch.is_empty() && tend.is_none() {
            return tokio::select! {
                () = outbox.changed() => Ok(()),
                () = sleep_until(self.membership.next_tend.into()) => Ok(()),
                push = connection.notifications.recv() => self.read_push(push),
            };
        }
        if !batch.is_empty() && batch.iter().all(|it| it.knowledge.conflicts > 3) {
            sleep(CONFLICT_PAUSE).await;
        }
        let header = Header {
            tend,
            ..Header::default()
        };
        self.run_steps(&mut batch);
        let mut call = self.send(connection, header, batch).await;
        let mut outcome = Ok(());
        loop {
            let may_run_ahead = outcome.is_ok() && call.header.tend.is_none();
            let (reply, next) = self.run_ahead_of(&mut call, may_run_ahead).await;
            let mut reply = match reply {
                Ok(reply) if !next.is_empty() => reply,
                reply => {
                    let reply = self.conclude(connection, call, reply).await;
                    self.retries.extend(next);
                    return (reply?.tended.map_or(Ok(()), |it| self.take_in_tended(it)))
                        .and(outcome);
                }
            };
            self.note_reply(&call, &reply);
            let pushes = Vec::from_iter(std::iter::from_fn(|| {
                connection.notifications.try_recv().ok()
            }));
            let next = self.send(connection, Header::default(), next).await;
            // The connection's own task writes the call to the socket.
            tokio::task::yield_now().await;
            let answered = std::mem::replace(&mut call, next);
            self.take_in(&mut reply, answered.steps, answered.header.serial);
            outcome = outcome.and(
                pushes
                    .into_iter()
                    .try_for_each(|it| self.read_push(Some(it))),
            );
        }
    }

    /// Waits for a call's reply, and returns it with the steps that have arrived and been run meanwhile.
    async fn run_ahead_of(
        &mut self,
        call: &mut Call,
        is_allowed: bool,
    ) -> (Result<Reply, Fault>, Vec<Pending>) {
        let (store, mut next, mut deferred) = (self.store.clone(), Vec::new(), Vec::new());
        let outbox = &store.partition(self.id).outbox;
        let mut is_allowed = is_allowed && self.retries.is_empty() && self.chores.is_empty();
        loop {
            if is_allowed {
                let count = next.len();
                outbox.take(LARGEST_BATCH - count, &mut next, &mut deferred);
                // A step that follows a wish for tending must not be sent before it.
                match self.is_tending_due() {
                    true => outbox.put_back(next.drain(count..)),
                    false => self.run_steps(&mut next[count..]),
                }
                is_allowed = next.len() < LARGEST_BATCH && !self.is_tending_due();
            }
            tokio::select! {
                biased;
                reply = &mut call.reply => {
                    outbox.put_back(deferred.into_iter());
                    return (reply, next);
                }
                () = outbox.pushed(), if is_allowed => {}
            }
        }
    }

    /// Runs `steps`, calls the script with them, and acts on those that are made. The others are left
    /// in `retries`, or in `unanswered` if there is no reply.
    pub async fn exchange(
        &mut self,
        connection: &Connection,
        header: Header,
        mut steps: Vec<Pending>,
    ) -> Result<Reply, Fault> {
        self.run_steps(&mut steps);
        let mut call = self.send(connection, header, steps).await;
        let reply = (&mut call.reply).await;
        self.conclude(connection, call, reply).await
    }

    /// Does not wait for the reply.
    async fn send(
        &mut self,
        connection: &Connection,
        mut header: Header,
        steps: Vec<Pending>,
    ) -> Call {
        self.serial += 1;
        header.spare_numbers = self.ledger.tables.workspace.spare.wanted();
        let (store, redis, partition) = (&self.store, self.store.redis(), self.partition());
        let context = partition.context.load_full();
        (header.node, header.now) = (redis.node.to_string(), millis(store.now()));
        (header.serial, header.heard) = (self.serial, self.heard);
        header.is_draining = store.phase() > Phase::Serving;
        header.takes_no_work = header.is_draining || partition.is_migrating();
        header.waits_for_replicas = redis.settings.replicas > 0;
        header.partition = (self.id.0, partition.count);
        header.last_job = redis.last_job.load(Ordering::Relaxed);
        header.settings = self.changed_settings(&context);

        let (sent, transactions) = (
            Instant::now(),
            steps
                .iter()
                .flat_map(|it| &it.commit)
                .flat_map(|it| &it.arguments),
        );
        let may_overfill = !steps.iter().any(needs_room);
        let call = connection.script_call(&partition.prefix, &header, transactions, may_overfill);
        let mut reply = connection.send(call, redis.settings.replicas).boxed();
        if let Some(early) = poll_immediate(&mut reply).await {
            reply = ready(early).boxed();
        }
        Call {
            header,
            context,
            steps,
            sent,
            reply,
        }
    }

    async fn conclude(
        &mut self,
        connection: &Connection,
        mut call: Call,
        reply: Result<Reply, Fault>,
    ) -> Result<Reply, Fault> {
        match reply {
            Ok(mut reply) => {
                self.note_reply(&call, &reply);
                self.take_in(&mut reply, call.steps, call.header.serial);
                Ok(reply)
            }
            Err(Fault::Full) if call.steps.iter().any(needs_room) => {
                let health = &self.store.redis().health;
                (health.lock()).note_down(self.id, Trouble::Full, Fault::Full.to_string());
                self.workspace().cache.clear();
                let refused = call.steps.extract_if(.., |it| needs_room(it));
                refused.for_each(|mut it| it.work.fail(Down { is_in_doubt: false }));
                Box::pin(self.exchange(connection, call.header, call.steps)).await
            }
            Err(fault) => Err(self.keep_unanswered(call.steps, fault)),
        }
    }

    /// Takes from a reply what the next call must know.
    fn note_reply(&mut self, call: &Call, reply: &Reply) {
        let (redis, partition) = (self.store.redis(), self.store.partition(self.id));
        if call.steps.iter().any(needs_room) {
            redis.health.lock().note_up(self.id, Trouble::Full);
        }
        reply.time.inspect(|it| self.follow_clock(*it, call.sent));
        redis.last_job.fetch_max(reply.last_job, Ordering::Relaxed);
        (partition.is_known_to_drain).store(call.header.is_draining, Ordering::Relaxed);
        self.announced = Some(call.context.clone());
        if let Some(tended) = &reply.tended {
            self.note_peers(tended.has_peers);
        }
        if call.header.join.is_none() {
            self.heard = reply.heard;
        }
        if let Some(first) = reply.spare {
            self.ledger
                .tables
                .workspace
                .spare
                .replace(first, partition.count);
        }
    }

    fn run_steps(&mut self, steps: &mut [Pending]) {
        let (me, partition) = (self.store.redis().node, self.store.partition(self.id));
        let (ledger, now) = (&mut *self.ledger, self.store.now());
        let has_peers = partition.has_peers.load(Ordering::Relaxed);
        (ledger.role, ledger.phase) = (Role::Node { has_peers }, self.store.phase());
        ledger.tables.context = partition.context.load_full();
        ledger.tables.workspace.spare.clear_if_old();
        for step in steps {
            ledger.tables.node = step.on_behalf_of.unwrap_or(me);
            swap(&mut ledger.tables.knowledge, &mut step.knowledge);
            step.work.run(ledger, now);
            ledger.tables.workspace.spare.new_jobs += ledger.tables.numbers_used[0];
            self.runs += 1;
            step.commit = Some(commit::prepare(
                ledger,
                me,
                format!("{me}.{:x}", self.runs),
                step.swept,
                now,
            ));
            swap(&mut ledger.tables.knowledge, &mut step.knowledge);
            empty(&mut ledger.jobs);
            empty(&mut ledger.tickets);
            ledger.tables.reset();
        }
    }
}

fn needs_room(step: &Pending) -> bool {
    step.if_down == IfDown::FailIfFull
}
