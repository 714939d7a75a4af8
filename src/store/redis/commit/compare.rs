//! Finds what a run of a step has changed, by comparing the ledger's records with what they were.

use std::sync::Arc;

use bytes::Bytes;
use smallvec::SmallVec;

use super::Changes;
use crate::job::{self, Item, JobNumber, Join, Time, Topic};
use crate::message::Message;
use crate::store::Effects;
use crate::store::redis::before::{JobBefore, Timer, history_state, job_timer, ticket_timer};
use crate::store::redis::cache::StoredJob;
use crate::store::redis::command::{Key, command};
use crate::store::redis::membership::Start;
use crate::store::redis::record::{self, Job};
use crate::store::redis::{NodeId, history};

impl Changes<'_> {
    pub(super) fn compare_tickets(&mut self) {
        let tickets = self.tickets;
        for key in tickets.keys() {
            self.tables.tickets.entry(*key).or_default();
        }
        let node = self.tables.node;
        let mut before_all = std::mem::take(&mut self.tables.tickets);
        for (key, before) in before_all.drain() {
            let ticket = tickets.get(&key).map(Box::as_ref);
            let job = ticket.map(|it| it.job);
            if job != before.job {
                before
                    .job
                    .map(|old| self.hash(old).tickets.insert(key, Bytes::new()));
                self.tables
                    .names
                    .push((format!("t{}", { key.0 }).into(), job.map(|it| it.0)));
            }
            let was_here = before.visitors.iter().any(|it| it.0 == node);
            let visits = ticket.map_or(0, |it| it.visits_here);
            if was_here != (visits > 0) {
                let verb = if was_here { "SREM" } else { "SADD" };
                self.tables
                    .writes
                    .push(command![verb, Key("visits:", node), key]);
            }
            let timer = ticket.and_then(ticket_timer);
            self.reschedule(Item::Ticket(key), before.timer, timer);
            self.hold(before.request.map(Message::Request), -1);
            self.hold(
                ticket
                    .and_then(|it| it.request.clone())
                    .map(Message::Request),
                1,
            );
            if let Some(ticket) = ticket {
                let mut visitors = before.visitors;
                visitors.retain(|it| it.0 != node);
                visitors.extend((visits > 0).then_some((node, visits)));
                visitors.sort_by_key(|it| it.0.0);
                let stored = record::encode_ticket(ticket, &self.jobs[&ticket.job], &visitors);
                if stored != before.stored {
                    self.hash(ticket.job).tickets.insert(key, stored);
                }
            }
        }
        self.tables.tickets = before_all;
    }

    pub(super) fn compare_jobs(&mut self, me: NodeId, is_watching: bool, now: Time) {
        let jobs = self.jobs;
        // A ticket that moves to a new job takes its old job's watchers along.
        let inherited: Vec<_> = self
            .tables
            .jobs
            .values()
            .flat_map(|it| it.watchers.clone())
            .collect();
        let mut all: SmallVec<[_; 4]> = jobs
            .keys()
            .chain(self.tables.jobs.keys())
            .copied()
            .collect();
        all.sort_unstable();
        all.dedup();
        for number in all {
            let job = jobs.get(&number).map(Box::as_ref);
            let stored = self.tables.jobs.remove(&number);
            let (is_new, before) = (stored.is_none(), stored.unwrap_or_default());
            let is_removed = job.is_none() && before.unclaimed.is_none() && before.is_sound;
            if job.is_some() || is_removed {
                self.reschedule(Item::Job(number), before.timer, job.and_then(job_timer));
                self.compare_messages(number, job, &before, now);
                self.update_history(number, job, &before, is_new);
            }
            if let Some(job) = job {
                let is_started = job.is_running() && job.attempt != before.attempt;
                let mut watchers = if is_new {
                    inherited.clone()
                } else {
                    before.watchers.clone()
                };
                watchers.extend((is_watching || is_started).then_some(me));
                watchers.retain(|_| job.ending().is_none());
                watchers.sort_by_key(|it| it.0);
                watchers.dedup();
                let record = record::encode_job(job, &watchers);
                if record != before.record {
                    self.hash(number).record = record;
                }
                // Redis cannot have a job that one step has made and started without having its start.
                if is_started && job.claim.runs_once() && (!is_new || job.claim.needs_store()) {
                    self.commit.starts.push(Start::of(
                        number,
                        job.sender,
                        job.claim,
                        &job.limits,
                        now,
                    ));
                }
            } else if is_removed {
                self.hash(number);
            }
            if !is_new {
                self.tables.jobs.insert(number, before);
            }
        }
    }

    fn compare_messages(
        &mut self,
        number: JobNumber,
        job: Option<&Job>,
        before: &JobBefore,
        now: Time,
    ) {
        let (request, response) = (
            job.and_then(|it| it.request.as_ref()),
            job.and_then(Job::response),
        );
        let is_kept = is_same(request, before.request.as_ref())
            && is_same(response, before.response.as_ref());
        if is_kept && before.is_sound {
            return;
        }
        self.hold(before.request.clone().map(Message::Request), -1);
        self.hold(before.response.clone().map(Message::Response), -1);
        self.hold(request.cloned().map(Message::Request), 1);
        self.hold(response.cloned().map(Message::Response), 1);
        if let Some(job) = job {
            self.hash(number).message = record::encode_message(job);
        }
        if before.response.as_ref().is_some_and(job::Response::is_live) {
            self.commit.ended_streams.push(number);
        }
        if let Some(stream) = response.filter(|it| job::Response::is_live(*it)) {
            self.tables
                .workspace
                .cache
                .streams
                .insert(number, (stream.clone(), now));
        }
    }

    /// The entry of a job that has ended comes with its report instead.
    fn update_history(
        &mut self,
        number: JobNumber,
        job: Option<&Job>,
        before: &JobBefore,
        is_new: bool,
    ) {
        if job.and_then(history_state) != before.listed_as
            && job.is_none_or(|it| it.ending().is_none())
        {
            let entry = job.and_then(|it| history::unfinished(number, it));
            history::replace(&mut self.tables.writes, number, !is_new, entry);
        }
    }

    pub(super) fn announce(&mut self, effects: Option<&Effects>, me: NodeId) {
        let writes = &mut self.tables.writes;
        let mut woken: Vec<Topic> = Vec::new();
        if let Some(effects) = effects {
            for report in &effects.ended {
                history::note_end(writes, report);
                // A client that was told of a cancel or a timeout counts on its write never being sent.
                if report.started.is_none() && report.claim.runs_once() {
                    let claim = job::Claim {
                        join: Join::Never,
                        ..report.claim
                    };
                    let limits = &report.request.route.limits;
                    self.commit.starts.push(Start::of(
                        report.job,
                        report.sender,
                        claim,
                        limits,
                        report.ended,
                    ));
                }
            }
            for (job, note) in &effects.notes {
                history::apply(writes, *job, note);
            }
            if effects
                .watching
                .iter()
                .any(|it| matches!(it.0, Topic::Queue(_)))
            {
                writes.push(command!["SADD", Key("followers", ()), me]);
            }
            woken.extend(
                effects
                    .woken
                    .iter()
                    .filter(|it| !matches!(it, Topic::Queue(_))),
            );
        }
        let mut others: Vec<_> = self
            .tables
            .jobs
            .values()
            .flat_map(|it| &it.watchers)
            .filter(|it| **it != me)
            .collect();
        others.sort_by_key(|it| it.0);
        others.dedup();
        if !woken.is_empty() && !others.is_empty() {
            let message =
                rmp_serde::to_vec(&(&woken, &self.tables.aborted)).expect("it is plain data");
            let publish =
                |node: &NodeId| command!["SPUBLISH", Key("node:", *node), ("woken ", &message[..])];
            others.into_iter().for_each(|it| writes.push(publish(it)));
        }
    }

    fn hash(&mut self, number: JobNumber) -> &mut StoredJob {
        self.hashes.entry(number).or_default()
    }

    fn hold(&mut self, message: Option<Message>, change: i64) {
        if let Some(copy) = message.as_ref().and_then(|it| it.copy().get()) {
            self.holders
                .entry(copy.extent.id)
                .or_insert((copy.extent, 0))
                .1 += change;
        }
    }

    pub(super) fn unschedule(&mut self, item: Item) {
        for set in ["deadlines", "expiry"] {
            self.tables
                .writes
                .push(command!["ZREM", Key(set, ()), timer_member(item)]);
        }
        match item {
            Item::Job(number) => self.tables.jobs.get_mut(&number).map(|it| it.timer = None),
            Item::Ticket(key) => self.tables.tickets.get_mut(&key).map(|it| it.timer = None),
        };
    }

    fn reschedule(&mut self, item: Item, old: Option<Timer>, new: Option<Timer>) {
        let (writes, member) = (&mut self.tables.writes, timer_member(item));
        if let Some((set, _)) = old.filter(|old| new.is_none_or(|new| new.0 != old.0)) {
            writes.push(command!["ZREM", Key(set, ()), member]);
        }
        if let Some((set, due)) = new.filter(|_| new != old) {
            writes.push(command!["ZADD", Key(set, ()), due.0.div_ceil(1000), member]);
            self.commit.earliest_deadline =
                Some(self.commit.earliest_deadline.map_or(due, |it| it.min(due)));
        }
    }
}

fn is_same<T>(one: Option<&Arc<T>>, other: Option<&Arc<T>>) -> bool {
    one.map(Arc::as_ptr) == other.map(Arc::as_ptr)
}

/// How a record is named in the sets of deadlines.
fn timer_member(item: Item) -> (&'static str, u64) {
    match item {
        Item::Job(number) => ("j", number.0),
        Item::Ticket(key) => ("t", key.0),
    }
}
