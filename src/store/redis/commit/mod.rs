//! Turns a run of a step into a transaction for the script.

mod compare;

use std::collections::BTreeMap;
use std::mem::take;

use bytes::Bytes;
use smallvec::SmallVec;

use super::bodies::pieces_of;
use super::cache::StoredJob;
use super::command::{Command, CommandList, Key, command};
use super::in_hand::LastSeen;
use super::membership::Start;
use super::record::{Job, Ticket};
use super::transaction::Transaction;
use super::{Ledger, NodeId};
use crate::job::{Attempt, AttemptId, Id, Item, JobNumber, RouteId, TicketKey, Time};
use crate::message::Extent;
use crate::store::Effects;

/// After this many lost races a step asks the other nodes to wait for it.
const CONFLICTS_BEFORE_LOCK: u32 = 2;
/// The most fields that one command sets, well within what Lua can pass to a function.
const MOST_FIELDS: usize = 500;
/// An estimate goes by a route's last few durations, so a busy route sends only some of them.
const MOST_DURATIONS_PER_TEND: u32 = 32;

/// A transaction, and what the node must do if it is made.
#[derive(Default)]
pub struct Commit {
    /// For the script.
    pub arguments: Vec<Bytes>,
    pub reads: Vec<(Command, Option<String>)>,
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
    tickets: &'a foldhash::HashMap<TicketKey, Box<Ticket>>,
    tables: &'a mut Transaction,
    commit: Box<Commit>,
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
) -> Box<Commit> {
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
        tickets: &ledger.tickets,
        tables: &mut ledger.tables,
        commit: Box::default(),
        hashes: BTreeMap::new(),
        holders: BTreeMap::new(),
    };
    if let Some(item) = swept {
        changes.unschedule(item);
    }
    let is_watching = effects.as_ref().is_some_and(|it| !it.watching.is_empty());
    changes.compare_tickets();
    changes.compare_jobs(me, is_watching, now);
    changes.announce(effects.as_ref(), me);
    changes.commit.effects = effects;
    changes.finish(version)
}

impl Changes<'_> {
    fn finish(mut self, version: String) -> Box<Commit> {
        for (id, (extent, change)) in take(&mut self.holders) {
            if change > 0 && !self.tables.is_restoring {
                let pieces = pieces_of(extent.size).to_string();
                self.commit.lacks_body |= self
                    .tables
                    .assume(command!["HLEN", Key("body:", id)], &pieces)
                    != pieces;
            }
            if change != 0 {
                self.tables.writes.push(command!["HOLD", id, change]);
            }
        }
        self.assume_versions();
        self.reserve_numbers();
        // If the run lacked something, the transaction only asks for that.
        let is_complete = self
            .tables
            .reads
            .iter()
            .all(|(_, assumed)| assumed.is_some());
        let mut whole = take(&mut self.tables.whole);
        for (read, assumed) in &self.tables.reads {
            whole.push_read(read, assumed.as_deref());
        }
        whole.end_reads();
        let read_values = whole.len();
        if is_complete && !self.commit.lacks_body {
            // Jobs are written before they are queued, and names are unlisted before any is listed.
            self.write_jobs(&mut whole, &version);
            self.write_names();
            self.write_durations();
            whole.append(&mut self.tables.writes);
        }
        let (tables, mut commit) = (self.tables, self.commit);
        commit.has_writes = whole.len() > read_values;
        commit.arguments = whole.take_arguments();
        tables.whole = whole;
        commit.reads = take(&mut tables.reads);
        commit.slot_read = tables.slot_read.take();
        commit.ids = take(&mut tables.ids);
        commit.taken = take(&mut tables.taken);
        commit.freed = take(&mut tables.freed);
        commit.aborted = take(&mut tables.aborted);
        commit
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
                _ if before.needs_all_tickets => command!["JOB", number, intent, "*"],
                Some(ticket) => command!["JOB", number, intent, ticket],
                None => command!["JOB", number, intent],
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
    fn write_jobs(&mut self, writes: &mut CommandList, version: &str) {
        for (number, mut hash) in take(&mut self.hashes) {
            self.commit.written.push(number);
            let Some(job) = self.jobs.get(&number) else {
                writes.push(command!["REMOVE_JOB", number]);
                self.tables.workspace.cache.forget(number);
                continue;
            };
            let before = self.tables.jobs.get(&number);
            let is_queued = before.is_none() && self.tables.queued.contains(&number);
            write_hash(
                writes,
                number,
                version,
                &hash,
                is_queued.then_some(self.tables.node),
            );
            if let Some(before) = before {
                for (value, old) in [
                    (&mut hash.record, &before.record),
                    (&mut hash.message, &before.message),
                ] {
                    if value.is_empty() {
                        value.clone_from(old);
                    }
                }
            }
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
            match self.is_over(job) {
                true => self.tables.workspace.cache.forget(number),
                false => self.tables.workspace.cache.update(number, hash),
            }
        }
    }

    /// Whether no step is likely to want the job before it expires.
    fn is_over(&self, job: &Job) -> bool {
        let sender = self.tickets.get(&job.sender);
        job.tickets.len() == 1 && !job.is_listed && sender.is_some_and(|it| it.delivered.is_some())
    }

    fn write_names(&mut self) {
        let Transaction { names, writes, .. } = self.tables;
        for (name, value) in names.drain(..) {
            writes.push(match value {
                Some(value) => command!["NAME", name[..], value],
                None => command!["NAME", name[..]],
            });
        }
    }

    fn write_durations(&mut self) {
        let tables = &mut *self.tables;
        for (route, duration) in tables.durations.drain(..) {
            let count = tables.workspace.timed.entry(route).or_default();
            *count += 1;
            if *count <= MOST_DURATIONS_PER_TEND {
                (tables.writes).push(command!["TOOK", route, duration.as_micros() as u64]);
            }
        }
    }
}

enum Field {
    Own(&'static str),
    Ticket(TicketKey),
}

/// Writes the fields of `changes` that are not empty, and removes its empty tickets. `home` is the node that
/// has queued a new job.
fn write_hash(
    writes: &mut CommandList,
    number: JobNumber,
    version: &str,
    changes: &StoredJob,
    home: Option<NodeId>,
) {
    let own = [("job", &changes.record), ("message", &changes.message)];
    let own = own
        .into_iter()
        .map(|(name, value)| (Field::Own(name), value));
    let tickets = changes
        .tickets
        .iter()
        .map(|(key, value)| (Field::Ticket(*key), value));
    let fields: SmallVec<[_; 4]> = own.chain(tickets).filter(|it| !it.1.is_empty()).collect();
    // The version changes even if no field does.
    for chunk in fields
        .chunks(MOST_FIELDS)
        .chain(fields.is_empty().then_some(&[][..]))
    {
        writes.begin(3 + 2 * (chunk.len() + home.iter().len()) as u32);
        writes.push_word("JOB");
        writes.push_word(&number);
        writes.push_word(version);
        for (field, value) in chunk {
            match field {
                Field::Own(name) => writes.push_word(name),
                Field::Ticket(key) => writes.push_word(key),
            }
            writes.push_record(Bytes::clone(value));
        }
        if let Some(home) = home {
            writes.push_word("home");
            writes.push_word(&home);
        }
    }
    for (key, _) in changes.tickets.iter().filter(|it| it.1.is_empty()) {
        writes.push(command!["HDEL", Key("job:", number), key]);
    }
}
