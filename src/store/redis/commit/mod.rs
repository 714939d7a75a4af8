//! Turns a run of a step into a transaction for the script.

mod compare;

use std::collections::BTreeMap;

use super::bodies::pieces_of;
use super::cache::StoredJob;
use super::command::{Command, Key, begin_array, command};
use super::in_hand::LastSeen;
use super::membership::Start;
use super::record::Job;
use super::transaction::Transaction;
use super::{Ledger, NodeId};
use crate::job::{Attempt, AttemptId, Id, Item, JobNumber, RouteId, TicketKey, Time};
use crate::message::Extent;
use crate::store::Effects;

/// After this many lost races a step asks the other nodes to wait for it.
const CONFLICTS_BEFORE_LOCK: u32 = 2;
/// The most fields that one command sets, well within what Lua can pass to a function.
const MOST_FIELDS: usize = 1000;

/// A transaction, and what the node must do if it is made.
#[derive(Default)]
pub struct Commit {
    pub packed: Vec<u8>,
    pub reads: Vec<Command>,
    pub has_writes: bool,
    /// A body that the step refers to is not whole in Redis, so the step cannot be made.
    pub lacks_body: bool,
    pub slot_read: Option<(RouteId, Command)>,
    pub effects: Option<Effects>,
    /// The jobs that the cache already shows as changed.
    pub written: Vec<JobNumber>,
    pub ended_streams: Vec<JobNumber>,
    pub ids: Vec<(Id, TicketKey)>,
    pub taken: Vec<(AttemptId, JobNumber)>,
    pub freed: Vec<AttemptId>,
    pub aborted: Vec<AttemptId>,
    pub running: Vec<LastSeen>,
    pub starts: Vec<Start>,
    pub earliest_deadline: Option<Time>,
}

/// One comparison of a ledger with what it was.
struct Changes<'a> {
    jobs: &'a foldhash::HashMap<JobNumber, Box<Job>>,
    tables: &'a mut Transaction,
    commit: Commit,
    /// The changes to each job's hash. An empty ticket is one that has left.
    hashes: BTreeMap<JobNumber, StoredJob>,
    /// By how many the records that refer to each large body have grown.
    holders: BTreeMap<i64, (Extent, i64)>,
}

/// `me` is this node, and `version` a name for the jobs' new state that no other state ever has.
/// `swept` is a record whose deadline Redis has put off, and which must be listed again in any case.
pub fn prepare(
    ledger: &mut Ledger,
    me: NodeId,
    version: String,
    swept: Option<Item>,
    now: Time,
) -> Commit {
    if ledger.tables.is_unchecked {
        ledger.jobs.clear();
        ledger.tickets.clear();
        ledger.tables.jobs.clear();
        ledger.tables.tickets.clear();
        ledger.tables.reads.clear();
    }
    let effects = ledger.take_effects();
    let mut changes = Changes {
        jobs: &ledger.jobs,
        tables: &mut ledger.tables,
        commit: Commit::default(),
        hashes: BTreeMap::new(),
        holders: BTreeMap::new(),
    };
    if let Some(item) = swept {
        changes.unschedule(item);
    }
    let is_watching = effects.as_ref().is_some_and(|it| !it.watching.is_empty());
    changes.compare_tickets(&ledger.tickets);
    changes.compare_jobs(me, is_watching, now);
    changes.announce(effects.as_ref(), me);
    changes.commit.effects = effects;
    changes.finish(version)
}

impl Changes<'_> {
    fn finish(mut self, version: String) -> Commit {
        for (id, (extent, change)) in std::mem::take(&mut self.holders) {
            if change > 0 && !self.tables.is_restoring {
                let pieces = pieces_of(extent.size).to_string();
                self.commit.lacks_body |= self
                    .tables
                    .assume(command!["HLEN", Key("body:", id)], &pieces)
                    != pieces;
            }
            self.tables
                .writes
                .extend((change != 0).then(|| command!["HOLD", id, change]));
        }
        self.assume_versions();
        self.reserve_numbers();
        // If the run lacked something, the transaction only asks for that.
        let is_complete = self
            .tables
            .reads
            .iter()
            .all(|(_, assumed)| assumed.is_some());
        let mut writes = Vec::new();
        if is_complete && !self.commit.lacks_body {
            writes = self.write_jobs(&version);
            // Names are unlisted before any is listed, and jobs are written before they are queued.
            writes.append(&mut self.tables.writes);
            writes.extend(self.write_names());
        }
        let (tables, mut commit) = (self.tables, self.commit);
        begin_array(&mut commit.packed, 2);
        begin_array(&mut commit.packed, tables.reads.len());
        for (read, assumed) in std::mem::take(&mut tables.reads) {
            begin_array(&mut commit.packed, 2);
            rmp_serde::encode::write(&mut commit.packed, &assumed).expect("it is plain data");
            read.pack_into(&mut commit.packed);
            commit.reads.push(read);
        }
        begin_array(&mut commit.packed, writes.len());
        writes
            .iter()
            .for_each(|it| it.pack_into(&mut commit.packed));
        Commit {
            has_writes: !writes.is_empty(),
            slot_read: tables.slot_read.take(),
            ids: std::mem::take(&mut tables.ids),
            taken: std::mem::take(&mut tables.taken),
            freed: std::mem::take(&mut tables.freed),
            aborted: std::mem::take(&mut tables.aborted),
            ..commit
        }
    }

    fn assume_versions(&mut self) {
        let tables = &mut *self.tables;
        for (number, before) in &tables.jobs {
            let intent = match self.hashes.contains_key(number) {
                false => "read",
                true if tables.knowledge.conflicts < CONFLICTS_BEFORE_LOCK => "write",
                true => "lock",
            };
            let read = match before.ticket {
                _ if before.needs_all_tickets => command!["JOB", number, "*", intent],
                Some(ticket) => command!["JOB", number, ticket, intent],
                None => command!["JOB", number, "", intent],
            };
            tables
                .reads
                .push((read, (!before.is_wanting).then(|| before.version.clone())));
        }
    }

    fn reserve_numbers(&mut self) {
        let tables = &mut *self.tables;
        let [jobs, tickets] = tables.numbers_used;
        let jobs = jobs.saturating_sub(tables.knowledge.job_numbers.len());
        let tickets = tickets.saturating_sub(tables.knowledge.ticket_keys.len());
        if jobs + tickets > 0 {
            let is_first_run = tables.knowledge.answers.is_empty();
            tables
                .reads
                .push((command!["RESERVE", jobs, tickets, is_first_run], None));
        }
    }

    /// Also puts the changes in the cache, so that the next step can go on from them.
    fn write_jobs(&mut self, version: &str) -> Vec<Command> {
        let mut writes = Vec::new();
        for (number, mut hash) in std::mem::take(&mut self.hashes) {
            let key = Key("job:", number);
            self.commit.written.push(number);
            let Some(job) = self.jobs.get(&number) else {
                writes.push(command!["UNLINK", key]);
                self.tables
                    .workspace
                    .cache
                    .update(number, StoredJob::default());
                continue;
            };
            let mut set = command!["HSET", key, "version", version];
            let before = self.tables.jobs.get(&number);
            for (name, value, old) in [
                ("job", &mut hash.record, before.map(|it| &it.record)),
                ("message", &mut hash.message, before.map(|it| &it.message)),
            ] {
                match value.is_empty() {
                    true => *value = old.cloned().unwrap_or_default(),
                    false => set.push_field(name, &value[..]),
                }
            }
            if before.is_none() && self.tables.queued.contains(&number) {
                set.push_field("home", self.tables.node);
            }
            let mut removed = command!["HDEL", key];
            if self.tables.knowledge.conflicts >= CONFLICTS_BEFORE_LOCK {
                removed.push("lock");
            }
            for (ticket, stored) in &hash.tickets {
                match stored.is_empty() {
                    true => removed.push(ticket),
                    false => set.push_field(ticket, &stored[..]),
                }
                for (command, verb) in [(&mut set, "HSET"), (&mut removed, "HDEL")] {
                    if command.len() > MOST_FIELDS {
                        writes.push(std::mem::replace(command, command![verb, key]));
                    }
                }
            }
            writes.extend([set, removed].into_iter().filter(|it| it.len() > 2));
            if let Some(id) = job.attempt.filter(|_| job.is_running()) {
                self.commit.running.push(LastSeen {
                    attempt: Attempt {
                        id,
                        job: number,
                        sender: job.sender,
                    },
                    is_repeatable: job.claim.is_repeatable(),
                    record: hash.record.clone(),
                    message: hash.message.clone(),
                    sender: (hash.tickets.get(&job.sender).cloned()).or_else(|| {
                        Some(self.tables.workspace.cache.ticket(job.sender)?.1.clone())
                    }),
                });
            }
            hash.version = version.into();
            hash.is_partial = before.is_some_and(|it| !it.version.is_empty());
            self.tables.workspace.cache.update(number, hash);
        }
        writes
    }

    fn write_names(&mut self) -> Vec<Command> {
        let last: BTreeMap<_, _> = self.tables.names.drain(..).collect();
        let mut writes = Vec::new();
        for chunk in Vec::from_iter(last).chunks(MOST_FIELDS / 2) {
            let (mut set, mut removed) = (
                command!["HSET", Key("names", ())],
                command!["HDEL", Key("names", ())],
            );
            for (name, value) in chunk {
                match value {
                    Some(value) => set.push_field(&name[..], value),
                    None => removed.push(&name[..]),
                }
            }
            writes.extend([set, removed].into_iter().filter(|it| it.len() > 2));
        }
        writes
    }
}
