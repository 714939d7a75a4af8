//! The one task that talks to Redis. It runs steps and sends them in batches, acts on those that are
//! made, and joins again when the connection or the lease is lost.
//!
//! Notifications are read only between batches. So a waiter is always listed before any notification
//! that followed its step.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use redis::{PushInfo, PushKind, Value};
use tokio::time::{sleep, sleep_until};

use super::commit::{self, Commit};
use super::connect::{Connection, Dialer};
use super::fault::{Fault, StoreError};
use super::membership::Membership;
use super::outbox::Pending;
use super::script::{Header, Reply, millis, server_id};
use super::transaction::{Knowledge, Transaction, Workspace};
use super::{Context, Ledger, RedisStore, migration};
use crate::job::{AttemptId, Interruption, JobNumber, Phase, Role, Tables, Time, Topic};
use crate::store::step::{Backend, IfDown};
use crate::store::{Down, Store};

const LARGEST_BATCH: usize = 128;
/// A node that makes this many jobs in one batch reserves numbers for the next ones ahead.
const BUSY: usize = 4;
/// Numbers that were reserved ahead are used within this time, so later jobs still have higher ones.
const SPARE_NUMBERS_LAST: Duration = Duration::from_millis(10);
/// How long a batch of nothing but steps that other nodes keep beating waits before its next try.
const CONFLICT_PAUSE: Duration = Duration::from_millis(1);

pub struct Link {
    pub store: Store,
    pub dialer: Dialer,
    pub membership: Membership,
    pub workspace: Workspace,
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
    /// When the spare numbers were reserved, and how many new jobs the last batch had.
    spare_since: Instant,
    new_jobs: usize,
    is_full: bool,
}

/// Joins the other nodes, and keeps in touch with Redis from then on.
pub async fn join(store: &Store) -> Result<(), StoreError> {
    let redis = redis_of(store);
    let mut link = Link {
        store: store.clone(),
        dialer: Dialer::new(&redis.settings)?,
        membership: Membership::new(),
        workspace: Workspace::default(),
        serial: 0,
        heard: 0,
        retries: Vec::new(),
        chores: VecDeque::new(),
        unanswered: (Vec::new(), 0),
        announced: None,
        spare_since: Instant::now(),
        new_jobs: 0,
        is_full: false,
    };
    let connection = link.join(false).await.map_err(|it| link.dialer.blame(it))?;
    let (dialer, is_migrating) = (
        Dialer::new(&redis.settings)?,
        link.membership.is_migrating.clone(),
    );
    redis.outbox.set_up(true);
    let linked = tokio::spawn(link.run(connection));
    tokio::spawn(async {
        // Without this task every request would hang. A crash lets the other nodes take over.
        if linked.await.is_err_and(|it| it.is_panic()) {
            std::process::abort();
        }
    });
    if is_migrating.load(Ordering::Relaxed) {
        migration::run(store, redis)
            .await
            .map_err(|it| dialer.blame(it))?;
        is_migrating.store(false, Ordering::Relaxed);
        redis.tend_soon();
    }
    tracing::info!(node = %redis.node, "joined {}", redis.settings.url);
    Ok(())
}

pub fn redis_of(store: &Store) -> &RedisStore {
    let redis = store.redis_for(Backend::Redis);
    redis.expect("only a store on Redis has a link")
}

impl Link {
    async fn run(mut self, mut connection: Connection) {
        let store = self.store.clone();
        let redis = redis_of(&store);
        loop {
            let fault = self.serve(&mut connection).await;
            drop(connection);
            self.put_back_retries();
            if redis.is_resigning.load(Ordering::Relaxed) {
                redis.outbox.set_up(false);
                return;
            }
            let cause = self.dialer.describe(&fault);
            tracing::warn!(cause, "joining the store again");
            connection = self.rejoin(redis).await;
        }
    }

    async fn rejoin(&mut self, redis: &RedisStore) -> Connection {
        loop {
            let pause = sleep(redis.retry_interval());
            match self.join(true).await {
                Ok(connection) => {
                    if redis.outbox.set_up(true) {
                        tracing::info!("the store is back");
                    }
                    // Notifications may have been lost.
                    self.store.wake_all();
                    return connection;
                }
                Err(fault) => {
                    self.put_back_retries();
                    redis.commands.store(None);
                    self.membership.has_missed_writes = true;
                    if redis.outbox.set_up(false) {
                        tracing::error!(cause = self.dialer.describe(&fault), "the store is down");
                    }
                    let unanswered = self.unanswered.0.iter_mut();
                    unanswered
                        .filter(|it| it.if_down != IfDown::Wait)
                        .for_each(fail_in_doubt);
                }
            }
            pause.await;
        }
    }

    /// Returns when the connection is of no more use.
    async fn serve(&mut self, connection: &mut Connection) -> Fault {
        loop {
            if let Err(fault) = self.serve_once(connection).await {
                return fault;
            }
        }
    }

    async fn serve_once(&mut self, connection: &mut Connection) -> Result<(), Fault> {
        let store = self.store.clone();
        let outbox = &redis_of(&store).outbox;
        while let Ok(push) = connection.notifications.try_recv() {
            self.read_push(Some(push))?;
        }
        let mut batch = std::mem::take(&mut self.retries);
        outbox.take(LARGEST_BATCH, &mut batch);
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
        let reply = self.exchange(connection, header, batch).await?;
        reply.tended.map_or(Ok(()), |it| self.take_in_tended(it))
    }

    /// Runs `steps`, calls the script with them, and acts on those that are made. The others are left
    /// in `retries`, or in `unanswered` if there is no reply.
    pub async fn exchange(
        &mut self,
        connection: &mut Connection,
        mut header: Header,
        mut steps: Vec<Pending>,
    ) -> Result<Reply, Fault> {
        let store = self.store.clone();
        let (redis, now) = (redis_of(&store), store.now());
        let context = redis.context.load_full();
        self.serial += 1;
        self.plan_numbers(&mut header);
        for (index, step) in steps.iter_mut().enumerate() {
            self.run_step(
                step,
                &context,
                format!("{}.{}.{index}", redis.node, self.serial),
                now,
            );
        }
        let is_draining = store.phase() > Phase::Serving;
        (header.node, header.now) = (redis.node.to_string(), millis(now));
        (header.serial, header.heard) = (self.serial, self.heard);
        header.takes_no_work = is_draining || self.membership.is_migrating.load(Ordering::Relaxed);
        header.settings = self.changed_settings(&context);

        let needs_room = |step: &Pending| step.if_down == IfDown::FailIfFull;
        let may_overfill = !steps.iter().any(needs_room);
        let (sent, transactions) = (Instant::now(), steps.iter().map(|it| &*it.commit.packed));
        let call = connection.script_call(&header, transactions, may_overfill);
        let mut reply = match connection.send(call).await {
            Ok(reply) => reply,
            Err(Fault::Full) if !may_overfill => {
                self.note_fullness(true);
                self.workspace.cache.clear();
                let refused = steps.extract_if(.., |it| needs_room(it));
                refused.for_each(|mut it| it.work.fail(Down { is_in_doubt: false }));
                return Box::pin(self.exchange(connection, header, steps)).await;
            }
            Err(fault) => return Err(self.keep_unanswered(steps, fault)),
        };
        if !may_overfill {
            self.note_fullness(false);
        }
        store.0.clock.follow(reply.time, sent);
        redis
            .is_known_to_drain
            .store(is_draining, Ordering::Relaxed);
        self.announced = Some(context);
        if let Some(tended) = &reply.tended {
            self.note_peers(tended.has_peers);
        }
        if header.join.is_none() {
            self.heard = reply.heard;
        }
        self.take_in(&mut reply, steps, header.spare_numbers);
        Ok(reply)
    }

    fn run_step(&mut self, step: &mut Pending, context: &Arc<Context>, version: String, now: Time) {
        let redis = redis_of(&self.store);
        let (workspace, knowledge) = (
            std::mem::take(&mut self.workspace),
            std::mem::take(&mut step.knowledge),
        );
        let node = step.on_behalf_of.unwrap_or(redis.node);
        let tables = Transaction::new(context.clone(), workspace, knowledge, node);
        let has_peers = redis.has_peers.load(Ordering::Relaxed);
        let mut ledger = Ledger::new(tables, Role::Node { has_peers });
        ledger.phase = self.store.phase();
        step.work.run(&mut ledger, now);
        self.new_jobs += ledger.tables.numbers_used[0];
        step.commit = commit::prepare(&mut ledger, redis.node, version, step.swept, now);
        (self.workspace, step.knowledge) = (ledger.tables.workspace, ledger.tables.knowledge);
    }

    fn plan_numbers(&mut self, header: &mut Header) {
        let Workspace {
            spare_jobs,
            spare_tickets,
            ..
        } = &mut self.workspace;
        let age = self.spare_since.elapsed();
        if age > SPARE_NUMBERS_LAST {
            spare_jobs.clear();
            spare_tickets.clear();
        }
        let new_jobs = std::mem::take(&mut self.new_jobs);
        let is_short = spare_jobs.len().min(spare_tickets.len()) < LARGEST_BATCH
            || age > SPARE_NUMBERS_LAST / 2;
        header.spare_numbers = if new_jobs >= BUSY && is_short {
            2 * LARGEST_BATCH as u64
        } else {
            0
        };
    }

    fn take_in(&mut self, reply: &mut Reply, steps: Vec<Pending>, spare_numbers: u64) {
        if let Some((job, ticket)) = reply.spare {
            self.workspace.spare_jobs = (job..job + spare_numbers).collect();
            self.workspace.spare_tickets = (ticket..ticket + spare_numbers).collect();
            self.spare_since = Instant::now();
        }
        self.workspace.cache.clear_if_full();
        for (attempt, server) in &reply.servers {
            (redis_of(&self.store).in_hand()).note_server(*attempt, server_id(server));
        }
        let mut answers = std::mem::take(&mut reply.answers).into_iter();
        for (mut step, verdict) in steps.into_iter().zip(reply.verdicts.bytes()) {
            if verdict == b'1' {
                self.complete(step, self.serial);
            } else {
                self.learn(&mut step, answers.next().unwrap_or_default());
                self.retries.push(step);
            }
        }
        for job in reply.jobs.drain(..) {
            self.workspace.cache.take_in(job);
        }
        for &(attempt, job) in &reply.grants {
            self.accept_grant(attempt, job);
        }
        if let Some(due) = reply.tend_at {
            self.tend_by(Time(due.saturating_mul(1000)));
        }
    }

    /// Notes why a transaction was not made, for its step's next run.
    fn learn(&mut self, step: &mut Pending, answers: Vec<String>) {
        let (commit, knowledge) = (std::mem::take(&mut step.commit), &mut step.knowledge);
        commit
            .written
            .iter()
            .for_each(|it| self.workspace.cache.forget(*it));
        knowledge.conflicts += u32::from(commit.has_writes);
        for (read, answer) in commit.reads.into_iter().zip(answers) {
            match read.is_named("RESERVE") {
                true => knowledge.add_numbers(&answer),
                false => drop(knowledge.answers.insert(read, answer)),
            }
        }
        if let Some((route, read)) = commit.slot_read
            && let Some(answer) = knowledge.answers.get(&read)
        {
            match answer == "1" {
                true => self.workspace.saturated.remove(&route),
                false => self.workspace.saturated.insert(route),
            };
        }
    }

    /// Acts on a step whose transaction was made in the call `serial`.
    pub fn complete(&mut self, mut step: Pending, serial: u64) {
        let (store, commit) = (self.store.clone(), std::mem::take(&mut step.commit));
        if commit.lacks_body {
            return step.work.fail(Down { is_in_doubt: false });
        }
        let Commit { effects, .. } = commit;
        let redis = redis_of(&store);
        {
            let mut in_hand = redis.in_hand();
            commit
                .taken
                .iter()
                .for_each(|it| in_hand.take_slot(it.0, it.1));
            commit.aborted.iter().for_each(|it| in_hand.abort(*it));
            commit
                .running
                .into_iter()
                .for_each(|it| in_hand.note_running(it));
        }
        let cache = &mut self.workspace.cache;
        commit
            .ids
            .iter()
            .for_each(|(id, key)| cache.note_id(*id, *key));
        commit
            .ended_streams
            .iter()
            .for_each(|it| _ = cache.streams.remove(it));
        self.membership.note_starts(commit.starts, serial);
        commit.earliest_deadline.inspect(|due| self.tend_by(*due));
        let effects = effects.map(|it| (store.update_waiters(&it), it));
        step.work.complete(&store);
        // Only now, since a visit that finds no ticket waits for as long as its call is in hand.
        commit
            .freed
            .iter()
            .for_each(|it| redis.in_hand().free_slot(*it));
        if let Some((wakers, effects)) = effects {
            store.act_on(Backend::Redis, effects, wakers);
        }
    }

    fn accept_grant(&mut self, attempt: AttemptId, job: JobNumber) {
        redis_of(&self.store).in_hand().take_slot(attempt, job);
        self.retries
            .push(Pending::own(IfDown::Wait, move |ledger, now| {
                let route = ledger
                    .rules()
                    .has_job(job)
                    .then(|| ledger.jobs[&job].claim.route);
                // The node may have begun to stop, or have lost the route, since the slot was granted.
                match ledger.phase == Phase::Serving
                    && route.is_none_or(|it| ledger.tables.limits(it).is_some())
                {
                    true => ledger.rules().start(attempt, job, now),
                    false => ledger
                        .rules()
                        .take_back(attempt, job, Interruption::Unsent, now),
                }
            }));
    }

    /// Keeps the steps of a call that gave no reply, until the next join shows what came of them.
    fn keep_unanswered(&mut self, mut steps: Vec<Pending>, fault: Fault) -> Fault {
        self.workspace.cache.clear();
        for step in &mut steps {
            step.breaks = step.breaks.saturating_add(1);
        }
        match fault {
            Fault::Io(_) | Fault::TimedOut | Fault::Closed | Fault::Redis(_)
                if !steps.is_empty() =>
            {
                self.unanswered = (steps, self.serial);
            }
            // The script stopped part way, and would do so again.
            Fault::Script(_) => steps.iter_mut().for_each(fail_in_doubt),
            _ => self.retries.extend(steps),
        }
        fault
    }

    /// What the steps have learnt may not hold on the next connection.
    fn put_back_retries(&mut self) {
        self.chores.clear();
        let (workspace, outbox) = (&mut self.workspace, &redis_of(&self.store).outbox);
        workspace.spare_jobs.clear();
        workspace.spare_tickets.clear();
        self.retries
            .iter_mut()
            .for_each(|it| it.knowledge = Knowledge::default());
        outbox.put_back(self.retries.drain(..));
    }

    fn note_fullness(&mut self, is_full: bool) {
        match (std::mem::replace(&mut self.is_full, is_full), is_full) {
            (false, true) => tracing::error!(cause = %Fault::Full, "the store is down"),
            (true, false) => tracing::info!("the store is back"),
            _ => {}
        }
    }

    fn read_push(&mut self, push: Option<PushInfo>) -> Result<(), Fault> {
        let push = push.filter(|it| it.kind != PushKind::Disconnection);
        if let [_, Value::BulkString(message)] = &*push.ok_or(Fault::Closed)?.data {
            self.read_notification(message);
        }
        Ok(())
    }

    fn read_notification(&mut self, message: &[u8]) -> Option<()> {
        let (store, mut parts) = (self.store.clone(), message.splitn(2, |it| *it == b' '));
        let wakers = match (parts.next()?, parts.next()) {
            (b"woken", Some(packed)) => {
                let (topics, aborted): (Vec<Topic>, Vec<AttemptId>) =
                    rmp_serde::from_slice(packed).ok()?;
                aborted
                    .into_iter()
                    .for_each(|it| redis_of(&store).in_hand().abort(it));
                store.0.waiters.lock().take(&topics)
            }
            (b"moved", _) => {
                store.wake_queue_watchers();
                return None;
            }
            (b"granted", Some(slot)) => {
                let mut words = str::from_utf8(slot).ok()?.split(' ');
                let mut number = || words.next()?.parse().ok();
                let (attempt, job) = (AttemptId(number()?), JobNumber(number()?));
                (redis_of(&store).in_hand()).note_server(attempt, server_id(words.next()?));
                self.accept_grant(attempt, job);
                return None;
            }
            _ => {
                redis_of(&store).tend_soon();
                return None;
            }
        };
        wakers.into_iter().for_each(std::task::Waker::wake);
        Some(())
    }
}

pub fn fail_in_doubt(step: &mut Pending) {
    let is_in_doubt = step.commit.has_writes;
    step.work.fail(Down { is_in_doubt });
}
