//! A node's place among the others: joining, renewing its lease, settling the work of nodes that have
//! lapsed, and repairing a Redis that has lost its latest data.
//!
//! After such a loss the node is the only witness of the jobs that it has started since, so it keeps
//! a list of them.

use std::collections::VecDeque;
use std::hash::Hasher;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use siphasher::sip::SipHasher13;

use super::command::{Key, command};
use super::connection::Connection;
use super::fault::Fault;
use super::in_hand::LastSeen;
use super::link::Link;
use super::outbox::Pending;
use super::script::{
    Header, Holdings, Joined, Joining, RouteSettings, Settings, Tended, Tending, millis,
};
use super::server::Server;
use super::{Context, Ledger, NodeId};
use crate::config::{ConcurrencyScope, PartitionId, Route};
use crate::job::{
    AttemptId, Claim, Interruption, Item, JobNumber, Join, Phase, RouteLimits, TicketKey, Time,
};
use crate::store::Down;
use crate::store::history::MOST_KEPT;
use crate::store::step::IfDown;

const MOST_STARTS: usize = 20_000;
/// Deadlines that fall within this time of each other are seen to together.
const SHORTEST_TEND_INTERVAL: Duration = Duration::from_millis(20);

pub struct Membership {
    pub next_tend: Instant,
    last_tend: Instant,
    pub has_joined: bool,
    /// The store has been down, so a write may have gone upstream that Redis was not told of.
    pub has_missed_writes: bool,
    /// Which server was last joined.
    server: Option<u64>,
    /// The latest jobs that this node has started or ended unsent, of those that must not run twice.
    /// Each has the number of its call of the script.
    starts: VecDeque<(u64, Start)>,
    forgotten_through: u64,
    last_join: u64,
    /// Redis lacks the calls after this one, and has not been told all that came of them yet.
    lost_after: Option<u64>,
}

#[derive(Clone)]
pub struct Start {
    job: (JobNumber, TicketKey),
    claim: Claim,
    limits: Arc<RouteLimits>,
    at: Time,
}

impl Start {
    pub fn of(
        job: JobNumber,
        sender: TicketKey,
        claim: Claim,
        limits: &Arc<RouteLimits>,
        at: Time,
    ) -> Start {
        Start {
            job: (job, sender),
            claim,
            limits: limits.clone(),
            at,
        }
    }
}

impl Membership {
    pub fn new() -> Membership {
        Membership {
            next_tend: Instant::now(),
            last_tend: Instant::now(),
            has_joined: false,
            has_missed_writes: false,
            server: None,
            starts: VecDeque::new(),
            forgotten_through: 0,
            last_join: 0,
            lost_after: None,
        }
    }

    pub fn note_starts(&mut self, starts: Vec<Start>, serial: u64) {
        for start in starts {
            if self.starts.len() == MOST_STARTS {
                self.forgotten_through = self.starts.pop_front().map_or(0, |it| it.0);
            }
            self.starts.push_back((serial, start));
        }
    }
}

impl Link {
    /// Opens a connection, and squares what Redis knows of this node with what the node has in hand.
    pub async fn join(&mut self) -> Result<Connection, Fault> {
        let store = self.store.clone();
        let (redis, partition) = (store.redis(), store.partition(self.id));
        let (mut connection, server) = self.dialer.dial(self.id).await?;
        server.check_fitness(&redis.settings)?;
        let (time, sent) = connection.prepare(&partition.prefix, redis.node).await?;
        self.follow_clock(time, sent);
        let (membership, is_durable) = (&self.membership, server.is_durable(&redis.settings));
        let joining = Joining {
            lease: millis(Time(0) + redis.settings.lease),
            counts_alone: redis.settings.concurrency_scope == ConcurrencyScope::Node,
            was_cut_off: membership.has_joined,
            has_missed_writes: membership.has_missed_writes,
            server: server.id(),
            last_server: membership.server,
            has_own_log: server.has_own_log(&redis.settings),
            is_durable,
            forgotten_through: membership.forgotten_through,
            last_join: membership.last_join,
        };
        let is_intact = is_durable || (server.id().is_some() && server.id() == membership.server);
        self.announced = None;
        self.workspace().cache.clear();
        let header = Header {
            join: Some(joining),
            ..Header::default()
        };
        let joined = self.exchange(&connection, header, Vec::new()).await?.joined;
        let joined = joined.ok_or(Fault::Script("its reply has the wrong shape".into()))?;

        let is_behind = joined.applied < self.heard;
        if is_behind {
            redis.health.lock().counts.losses += 1;
            tracing::error!(
                hash_slot = self.hash_slot(),
                "the store has lost its latest data; this node restores what it has in hand"
            );
            let lost_after = &mut self.membership.lost_after;
            *lost_after = Some(lost_after.map_or(joined.applied, |it| it.min(joined.applied)));
        }
        self.heard = joined.applied;
        let must_migrate = joined.needs_migration && !self.membership.has_joined;
        (partition.is_migrating).fetch_or(must_migrate, Ordering::Relaxed);
        self.settle_unanswered(&joined, is_intact && !is_behind);
        self.repair(&connection, joined.holdings).await?;

        self.report_join(&connection, &server);
        let membership = &mut self.membership;
        (membership.server, membership.has_joined) = (server.id(), true);
        membership.has_missed_writes = false;
        (partition.commands).store(Some(connection.commands.clone().into()));
        partition.tend_soon();
        self.dialer.watch(&mut connection);
        Ok(connection)
    }

    fn report_join(&self, connection: &Connection, server: &Server) {
        let (redis, membership) = (self.store.redis(), &self.membership);
        let (mut health, primary) = (redis.health.lock(), &connection.address);
        server
            .risks(&redis.settings)
            .for_each(|it| health.note_risk(it));
        if !membership.has_joined && self.id == PartitionId::FIRST {
            tracing::info!(node = %redis.node, "joined {}", redis.settings.url);
        } else if membership.has_joined && server.id() != membership.server {
            health.counts.failovers += 1;
            let hash_slot = self.hash_slot();
            tracing::info!(%primary, hash_slot, "the store has a new primary, or has restarted");
        }
    }

    /// Finds out what came of the call whose reply was lost. Unless Redis `is_intact`, that it has no
    /// trace of the call proves nothing.
    fn settle_unanswered(&mut self, joined: &Joined, is_intact: bool) {
        let (steps, serial) = std::mem::take(&mut self.unanswered);
        let was_applied = joined.applied == serial;
        let mut verdicts = joined.verdicts.bytes().filter(|_| was_applied);
        let mut again = Vec::new();
        for mut step in steps {
            let was_made = verdicts.next() == Some(b'1') && step.has_writes();
            // A lapsed node's tickets and slots have been taken from it.
            if was_made && !joined.has_lapsed {
                self.complete(step, serial);
                continue;
            }
            let is_in_doubt = step.has_writes() && (was_made || !(is_intact || was_applied));
            // A step that was on its way at two breaks may be what causes them.
            if step.if_down != IfDown::Wait && (is_in_doubt || step.breaks > 1) {
                step.work.fail(Down { is_in_doubt });
            }
            step.knowledge = Default::default();
            again.extend((!step.work.has_failed()).then_some(step));
        }
        self.partition().outbox.put_back(again.into_iter());
    }

    /// These steps come before any other, which would find the store as it should not be.
    async fn repair(
        &mut self,
        connection: &Connection,
        mut holdings: Holdings,
    ) -> Result<(), Fault> {
        let store = self.store.clone();
        let partition = store.partition(self.id);
        let running = partition.in_hand().running();
        holdings
            .slots
            .retain(|(attempt, _)| !partition.in_hand().has_slot(*attempt));
        let lost_after = self.membership.lost_after;
        // Without a loss, a step that ends each such visit is still to come.
        holdings
            .visits
            .retain(|it| lost_after.is_some() && !partition.in_hand().is_visited(*it));
        let how = lost_after.map_or(Interruption::Crashed, |_| Interruption::Forgotten);
        if let Some(applied) = lost_after {
            let calls = running.iter().cloned().map(readopt).collect();
            self.make_all(connection, calls).await?;
            let starts = self.membership.starts.iter().filter(|it| it.0 > applied);
            let starts = starts.map(|it| note_lost_start(it.1.clone())).collect();
            self.make_all(connection, starts).await?;
        }
        let review = |it: LastSeen| {
            Pending::own(IfDown::Fail, move |ledger, _| {
                ledger.rules().review_attempt(it.attempt);
            })
        };
        let steps =
            take_back(holdings, store.redis().node, how).chain(running.into_iter().map(review));
        self.make_all(connection, steps.collect()).await?;
        self.membership.lost_after = None;
        Ok(())
    }

    async fn make_all(
        &mut self,
        connection: &Connection,
        mut steps: VecDeque<Pending>,
    ) -> Result<(), Fault> {
        while !steps.is_empty() || !self.retries.is_empty() {
            let mut batch = std::mem::take(&mut self.retries);
            batch.extend(steps.drain(..steps.len().min(128)));
            self.exchange(connection, Header::default(), batch).await?;
        }
        Ok(())
    }

    /// What Redis must be told of the config, if it has not been yet.
    pub fn changed_settings(&self, context: &Arc<Context>) -> Option<Settings> {
        if self
            .announced
            .as_ref()
            .is_some_and(|it| Arc::ptr_eq(it, context))
        {
            return None;
        }
        let (routes, mut digest) = (|| context.config.all_routes(), SipHasher13::new());
        for limits in routes().map(|it| &it.limits) {
            digest.write(&rmp_serde::to_vec(limits).expect("it is plain data"));
        }
        let settings_of = |route: &Arc<Route>| {
            let rules = &context.dispatch_rules[&route.id];
            let settings = RouteSettings::new(route.limits.concurrency, rules);
            (format!("{:x}", route.id.0), settings)
        };
        Some(Settings {
            concurrency: context.config.concurrency,
            routes: routes().map(settings_of).collect(),
            digest: digest.finish() as u32,
        })
    }

    pub fn tend_by(&mut self, due: Time) {
        let membership = &mut self.membership;
        let wait = due.since(self.store.now()).min(Duration::from_secs(3600));
        let due = (Instant::now() + wait).max(membership.last_tend + SHORTEST_TEND_INTERVAL);
        membership.next_tend = membership.next_tend.min(due);
    }

    pub fn is_tending_due(&self) -> bool {
        self.partition().outbox.wants_tending() || self.membership.next_tend <= Instant::now()
    }

    /// The request to tend the store, if it is time for that.
    pub fn tending(&mut self) -> Option<Tending> {
        let (partition, now) = (self.store.partition(self.id), Instant::now());
        let membership = &mut self.membership;
        if !partition.outbox.take_wish_for_tending() && now < membership.next_tend {
            return None;
        }
        let interval = self.store.redis().settings.lease / 4;
        (membership.last_tend, membership.next_tend) = (now, now + interval);
        let workspace = &mut self.ledger.tables.workspace;
        workspace.cache.forget_old_streams(self.store.now());
        workspace.saturated.clear();
        workspace.timed.clear();
        let context = partition.context.load();
        let retention = context.config.storage.history.unwrap_or_default();
        Some(Tending {
            takes_chores: self.chores.is_empty() && !partition.is_migrating(),
            is_resigning: partition.is_resigning.load(Ordering::Relaxed),
            finished_uploads: context.bodies.tidy(),
            history_length: MOST_KEPT,
            history_retention: millis(Time(0) + retention),
        })
    }

    pub fn note_peers(&self, has_peers: bool) {
        let had_peers = self
            .partition()
            .has_peers
            .swap(has_peers, Ordering::Relaxed);
        // A client that waits for another node's call may have to be sent on now.
        if had_peers != has_peers && self.store.phase() == Phase::Closing {
            self.store.wake_all();
        }
    }

    /// An error means that this node has resigned.
    pub fn take_in_tended(&mut self, tended: Tended) -> Result<(), Fault> {
        self.membership.last_join = tended.last_join;
        if self.id == PartitionId::FIRST {
            self.store.copy_pauses(tended.paused);
        }
        if !self.chores.is_empty() {
            self.tend_by(Time(0));
        }
        self.chores
            .extend(tended.due.iter().filter_map(|it| sweep(it)));
        let Some(holdings) = tended.abandoned else {
            return Ok(());
        };
        let node = NodeId(u64::from_str_radix(&holdings.node, 16).unwrap_or_default());
        let is_me = node == self.store.redis().node;
        match holdings.slots.is_empty() && holdings.visits.is_empty() {
            true if is_me => return Err(Fault::Closed),
            true => {
                tracing::warn!(%node, hash_slot = self.hash_slot(), "a node's lease has lapsed, and its jobs are recovered");
            }
            false => {
                let how = match is_me {
                    true => Interruption::HandedBack,
                    false => Interruption::Crashed,
                };
                self.chores.extend(take_back(holdings, node, how));
            }
        }
        self.tend_by(Time(0));
        Ok(())
    }
}

fn sweep(member: &str) -> Option<Pending> {
    let item = match member.split_at_checked(1)? {
        ("j", number) => Item::Job(JobNumber(number.parse().ok()?)),
        (_, key) => Item::Ticket(TicketKey(key.parse().ok()?)),
    };
    let step = Pending::own(IfDown::Fail, move |ledger, now| {
        ledger.rules().expire(item, now);
    });
    Some(Pending {
        swept: Some(item),
        ..step
    })
}

/// The steps that end a node's visits, and then settle its attempts.
fn take_back(holdings: Holdings, node: NodeId, how: Interruption) -> impl Iterator<Item = Pending> {
    let end_visits = move |key: TicketKey| {
        Pending::own(IfDown::Fail, move |ledger, now| {
            while ledger.rules().has_ticket(key) && ledger.tickets[&key].visits_here > 0 {
                ledger.rules().hang_up(key, now);
            }
            ledger
                .tables
                .writes
                .push(command!["SREM", Key("visits:", node), key]);
        })
    };
    let settle = move |(attempt, job): (AttemptId, JobNumber)| {
        Pending::own(IfDown::Fail, move |ledger, now| {
            ledger.rules().take_back(attempt, job, how, now);
        })
    };
    let steps =
        (holdings.visits.into_iter().map(end_visits)).chain(holdings.slots.into_iter().map(settle));
    steps.map(move |step| Pending {
        on_behalf_of: Some(node),
        ..step
    })
}

fn readopt(seen: LastSeen) -> Pending {
    let restore = move |ledger: &mut Ledger, now| {
        let (context, node) = (ledger.tables.context.clone(), ledger.tables.node);
        let (job, _) = context.decode_job(&seen.record, &seen.message, None).ok()?;
        let decode = |it: &bytes::Bytes| context.decode_ticket(it, job.request.as_ref(), node).ok();
        let sender = seen
            .sender
            .as_ref()
            .and_then(decode)
            .map(|it| (seen.attempt.sender, it.0));
        ledger.tables.is_restoring = true;
        ledger.rules().readopt(seen.attempt, job, sender, now);
        Some(())
    };
    Pending::own(IfDown::Fail, move |ledger, now| _ = restore(ledger, now))
}

fn note_lost_start(start: Start) -> Pending {
    Pending::own(IfDown::Fail, move |ledger, now| {
        let is_key_remembered = now < start.at + start.limits.timeout + start.limits.result_ttl;
        let join = if is_key_remembered {
            start.claim.join
        } else {
            Join::Never
        };
        ledger.rules().note_lost_start(
            start.job,
            Claim {
                join,
                ..start.claim
            },
            &start.limits,
            now,
        );
    })
}
