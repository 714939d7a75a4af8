//! The tables of one run of a step.
//!
//! A read is answered from the cache, from what an earlier run learnt, or else with the likeliest
//! answer, and is noted as an assumption. A write is only noted. `commit` sends both.

use std::hash::Hash;
use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;

use super::before::{JobBefore, TicketBefore};
use super::cache::Cache;
use super::command::{Command, CommandList, Key, command};
use super::numbers::{SpareNumbers, job_numbers};
use super::record::{Damaged, Job, Ticket};
use super::{Context, NodeId};
use crate::job::{
    AttemptId, Deadlines, Doubt, Fingerprint, Id, Item, JobNumber, KeyRules, MOST_BLOCKING, Name,
    QueueReason, Room, RouteId, RouteLimits, Scope, Tables, TenantId, TicketKey, Time,
};
use crate::message::Request;

/// Stands in for a number that has not been reserved yet. A run that uses one is not committed.
const UNRESERVED: u64 = 1 << 52;

/// What a step has learnt from its earlier runs.
#[derive(Default)]
pub struct Knowledge {
    pub answers: HashMap<Command, String>,
    pub job_numbers: Vec<u64>,
    pub ticket_keys: Vec<u64>,
    /// Runs that were complete, and yet were not committed.
    pub conflicts: u32,
}

/// What outlasts a run.
#[derive(Default)]
pub struct Workspace {
    pub cache: Cache,
    pub spare: SpareNumbers,
    /// Routes whose last job found no slot.
    pub saturated: foldhash::HashSet<RouteId>,
    /// How many durations of each route have been noted since the node last tended.
    pub timed: HashMap<RouteId, u32>,
}

/// One is used for run after run, since allocating its tables anew was much of a step's cost.
pub struct Transaction {
    pub context: Arc<Context>,
    pub workspace: Workspace,
    pub knowledge: Knowledge,
    /// The node whose slots and visits count as this process's. It is another if that one has lapsed.
    pub node: NodeId,
    /// Each with the answer that is assumed. `None` means that this run only asks, and is not committed.
    pub reads: Vec<(Command, Option<String>)>,
    pub writes: CommandList,
    /// Where `commit` puts the transaction together.
    pub whole: CommandList,
    /// The last write that was noted, since a step often notes the same one again.
    written: Option<[Scope; 2]>,
    /// Every job that the run has asked for, found or not.
    pub jobs: HashMap<JobNumber, JobBefore>,
    pub tickets: HashMap<TicketKey, TicketBefore>,
    /// Changes to the hash of names, in order.
    pub names: Vec<(Vec<u8>, Option<u64>)>,
    pub numbers_used: [usize; 2],
    pub ids: Vec<(Id, TicketKey)>,
    pub queued: Vec<JobNumber>,
    pub taken: Vec<(AttemptId, JobNumber)>,
    pub freed: Vec<AttemptId>,
    pub aborted: Vec<AttemptId>,
    pub durations: Vec<(RouteId, Duration)>,
    /// The route for which a slot was looked for, and the read that says whether there is one.
    pub slot_read: Option<(RouteId, Command)>,
    /// The step puts back a call that has been sent, so it does not matter if its body is gone.
    pub is_restoring: bool,
    pub is_unchecked: bool,
}

impl Knowledge {
    /// Takes the answer to `RESERVE`: the first job number and how many, then the same for tickets.
    pub fn add_numbers(&mut self, answer: &str, partitions: u8) {
        let numbers: Vec<u64> = answer.split(' ').filter_map(|it| it.parse().ok()).collect();
        if let [job, jobs, ticket, tickets] = numbers[..] {
            self.job_numbers.extend(job_numbers(job, jobs, partitions));
            self.ticket_keys.extend(ticket..ticket + tickets);
        }
    }
}

impl Transaction {
    pub fn new(context: Arc<Context>, node: NodeId) -> Transaction {
        Transaction {
            context,
            workspace: Workspace::default(),
            knowledge: Knowledge::default(),
            node,
            reads: Vec::new(),
            writes: CommandList::default(),
            whole: CommandList::default(),
            written: None,
            jobs: HashMap::default(),
            tickets: HashMap::default(),
            names: Vec::new(),
            numbers_used: [0; 2],
            ids: Vec::new(),
            queued: Vec::new(),
            taken: Vec::new(),
            freed: Vec::new(),
            aborted: Vec::new(),
            durations: Vec::new(),
            slot_read: None,
            is_restoring: false,
            is_unchecked: false,
        }
    }

    /// Forgets what `commit` has left of the last run.
    pub fn reset(&mut self) {
        self.writes.clear();
        empty(&mut self.jobs);
        empty(&mut self.tickets);
        self.names.clear();
        self.queued.clear();
        self.durations.clear();
        (self.written, self.numbers_used) = (None, [0; 2]);
        (self.is_restoring, self.is_unchecked) = (false, false);
    }

    /// An answer that must still hold when the step is committed.
    pub fn assume(&mut self, read: Command, guess: &str) -> String {
        let answer = self
            .knowledge
            .answers
            .get(&read)
            .map_or(guess, |it| it)
            .to_owned();
        self.reads.push((read, Some(answer.clone())));
        answer
    }

    /// An answer that is only shown, and need not hold. It is empty until Redis has been asked.
    pub fn ask(&mut self, read: Command) -> String {
        let answer = self.knowledge.answers.get(&read).cloned();
        answer.unwrap_or_else(|| {
            self.reads.push((read, None));
            String::new()
        })
    }

    /// For a step that changes nothing, and is content with records that were read a moment ago.
    pub fn skip_checks_after_first_run(&mut self) {
        self.is_unchecked = !self.knowledge.answers.is_empty();
    }

    /// Decodes a job once, and keeps it for the ledger.
    fn find_job(&mut self, number: JobNumber) -> &mut JobBefore {
        let (cache, context) = (&self.workspace.cache, &self.context);
        self.jobs.entry(number).or_insert_with(|| {
            let Some(stored) = cache.job(number).filter(|it| !it.version.is_empty()) else {
                return JobBefore::default();
            };
            let stream = cache.streams.get(&number).map(|(it, _)| it);
            let decoded = context.decode_job(&stored.record, &stored.message, stream);
            JobBefore::new(stored, decoded.map_err(report_damage).ok())
        })
    }

    /// Checks that a ticket which the cache lacks is in no job.
    fn assume_no_ticket(&mut self, key: TicketKey) {
        let Ok(number) = self
            .assume(command!["TICKET", key], "")
            .parse()
            .map(JobNumber)
        else {
            return;
        };
        let is_known_to_lack = (self.workspace.cache.job(number))
            .is_some_and(|it| !it.is_partial || it.tickets.contains_key(&key));
        let job = self.find_job(number);
        job.ticket = Some(key);
        job.is_wanting |= !is_known_to_lack;
    }

    fn number(&mut self, kind: usize) -> u64 {
        let (knowledge, workspace) = (&mut self.knowledge, &mut self.workspace);
        let (own, spare) = match kind {
            0 => (&mut knowledge.job_numbers, &mut workspace.spare.jobs),
            _ => (&mut knowledge.ticket_keys, &mut workspace.spare.tickets),
        };
        let used = self.numbers_used[kind];
        self.numbers_used[kind] += 1;
        if own.len() == used {
            own.extend(spare.pop_front());
        }
        own.get(used).copied().unwrap_or(UNRESERVED + used as u64)
    }
}

/// Keeps the room that most steps need. More would slow every later walk through the map.
pub fn empty<K: Eq + Hash, V>(map: &mut HashMap<K, V>) {
    map.clear();
    map.shrink_to(8);
}

fn report_damage(cause: Damaged) {
    tracing::error!("the store holds a record that cannot be read: {cause}");
}

fn field(name: Name) -> Vec<u8> {
    let (kind, digest) = match name {
        Name::Open(it) => (b'o', it),
        Name::Ready(it) => (b'r', it),
        Name::Key(it) => (b'k', it),
        Name::Token(it) => (b'u', it),
        Name::Download(it) => (b'd', it),
    };
    [&[kind][..], &digest.0].concat()
}

fn spell_rules(rules: KeyRules) -> (String, String) {
    (
        format!("{:x}", rules.name),
        format!("{:x}.{:x}", rules.identity, rules.addressing),
    )
}

impl Tables<Arc<Request>> for Transaction {
    fn load_job(&mut self, number: JobNumber) -> Option<Box<Job>> {
        self.find_job(number).unclaimed.take()
    }

    fn load_ticket(&mut self, key: TicketKey) -> Option<Box<Ticket>> {
        // The ledger has had it, and has removed it.
        if self.tickets.contains_key(&key) {
            return None;
        }
        let Some((number, stored)) = self
            .workspace
            .cache
            .ticket(key)
            .map(|(job, it)| (job, it.clone()))
        else {
            self.assume_no_ticket(key);
            return None;
        };
        let job = self.find_job(number);
        job.ticket = Some(key);
        let sent = job.is_sound.then(|| job.request.clone())?;
        let decoded = self
            .context
            .decode_ticket(&stored, sent.as_ref(), self.node);
        let (ticket, visitors) = decoded
            .map_err(report_damage)
            .ok()
            .filter(|it| it.0.job == number)?;
        self.tickets
            .insert(key, TicketBefore::new(stored, &ticket, visitors));
        Some(ticket)
    }

    fn stored_tickets(&mut self, number: JobNumber) -> Vec<TicketKey> {
        let stored = self.workspace.cache.job(number).filter(|it| !it.is_partial);
        let present = stored.map(|it| it.tickets.iter().filter(|it| !it.1.is_empty()));
        let keys = present.map(|it| it.map(|(key, _)| *key).collect::<Vec<_>>());
        let job = self.find_job(number);
        (job.needs_all_tickets, job.is_wanting) = (true, job.is_wanting || keys.is_none());
        keys.unwrap_or_default()
    }

    fn doubt(&mut self, number: JobNumber) -> Doubt {
        match &*self.assume(command!["DOUBT", number], "") {
            "" => Doubt::None,
            "unresolved" => Doubt::Unresolved,
            _ => Doubt::Unresolvable,
        }
    }

    fn next_job(&mut self) -> JobNumber {
        JobNumber(self.number(0))
    }

    fn next_ticket(&mut self) -> TicketKey {
        let key = TicketKey(self.number(1));
        self.tickets.insert(key, TicketBefore::default());
        key
    }

    fn limits(&self, route: RouteId) -> Option<&RouteLimits> {
        self.context.limits.get(&route)
    }

    /// `commit` finds the changes to deadlines by comparing the records.
    fn schedule(&mut self, _: Item, _: &Deadlines, _: &Deadlines) {}

    fn find(&mut self, name: Name) -> Option<JobNumber> {
        let number = self.assume(command!["NAME", field(name)[..]], "");
        number.parse().ok().map(JobNumber)
    }

    fn list(&mut self, name: Name, job: JobNumber) {
        self.names.push((field(name), Some(job.0)));
    }

    fn unlist(&mut self, name: Name, job: JobNumber) {
        let field = field(name);
        self.writes.push(command!["UNLIST", field[..], job]);
        self.names
            .retain(|(listed, its_job)| (listed, *its_job) != (&field, Some(job.0)));
    }

    fn find_id(&mut self, id: Id) -> Option<TicketKey> {
        self.workspace.cache.ticket_of(id).or_else(|| {
            let key = TicketKey(
                self.assume(command!["ID", id.to_string()], "")
                    .parse()
                    .ok()?,
            );
            self.ids.push((id, key));
            Some(key)
        })
    }

    fn set_id(&mut self, id: Id, ticket: Option<TicketKey>) {
        self.ids.extend(ticket.map(|key| (id, key)));
        self.names
            .push((id.to_string().into(), ticket.map(|it| it.0)));
    }

    fn has_other_rules(&mut self, rules: KeyRules) -> bool {
        let (name, settings) = spell_rules(rules);
        self.assume(command!["OTHER_RULES", name, settings], "") == "1"
    }

    fn set_key_rules(&mut self, rules: KeyRules, job: JobNumber, is_listed: bool) {
        let (name, settings) = spell_rules(rules);
        let (key, member) = (Key("key_rules", ()), format!("{name} {settings} {job}"));
        self.writes.push(match is_listed {
            true => command!["ZADD", key, "0", member],
            false => command!["ZREM", key, member],
        });
    }

    fn mark(&mut self, key: Fingerprint) -> Option<Time> {
        let until = self.assume(command!["ZSCORE", Key("marks", ()), key], "");
        until.parse::<f64>().ok().map(|it| Time(it as u64))
    }

    fn set_mark(&mut self, key: Fingerprint, until: Option<Time>) {
        self.writes.push(match until {
            Some(until) => command!["ZADD", Key("marks", ()), { until.0 }, key],
            None => command!["ZREM", Key("marks", ()), key],
        });
    }

    /// Redis keeps the latest writes whether or not a read is in their scopes.
    fn track_read(&mut self, _: [Scope; 2], _: bool) {}

    fn note_write(&mut self, [path, address]: [Scope; 2]) {
        if self.written.replace([path, address]) != Some([path, address]) {
            self.writes.push(command!["WRITTEN", path, address]);
        }
    }

    fn is_current(&mut self, read: JobNumber, [path, address]: [Scope; 2]) -> bool {
        self.assume(command!["OUTDATED", read, path, address], "")
            .is_empty()
    }

    fn parts(&mut self, batch: JobNumber) -> Vec<TicketKey> {
        let keys = self.assume(command!["ZRANGE", Key("parts:", batch), "0", "-1"], "");
        keys.split(' ')
            .filter_map(|it| it.parse().ok().map(TicketKey))
            .collect()
    }

    fn set_part(&mut self, batch: JobNumber, ticket: TicketKey, is_listed: bool) {
        self.writes.push(match is_listed {
            true => command!["ZADD", Key("parts:", batch), ticket, ticket],
            false => command!["ZREM", Key("parts:", batch), ticket],
        });
    }

    fn count_uncollected(&mut self, family: &str, waiting: i64, expired: i64) {
        for (key, change) in [("uncollected", waiting), ("expired", expired)] {
            if change != 0 {
                self.writes
                    .push(command!["HINCRBY", Key(key, ()), family, change]);
            }
        }
    }

    fn room(&mut self, limits: &RouteLimits, is_keyed: bool, may_overtake: bool, _: Time) -> Room {
        let RouteLimits {
            route,
            upstream,
            max_queue,
            ..
        } = *limits;
        let slot = command!["SLOT", route, upstream, is_keyed, may_overtake];
        self.slot_read = Some((route, slot.clone()));
        let is_likely = self.knowledge.conflicts == 0 && !self.workspace.saturated.contains(&route);
        // That there is no slot need not hold: a job that is queued beside a free one is granted it.
        if self
            .knowledge
            .answers
            .get(&slot)
            .map_or(is_likely, |it| it == "1")
        {
            self.assume(slot, "1");
            return Room::Slot;
        }
        // A mere guess is checked, though, since a job that has queued waits out an upstream that is down.
        if !self.knowledge.answers.contains_key(&slot) {
            self.assume(slot, "");
        }
        match &*self.assume(command!["FULL", route, upstream, max_queue], "") {
            "" => Room::Queue,
            _ => Room::None,
        }
    }

    fn has_queued(&mut self, route: RouteId, tenant: TenantId, count: usize) -> bool {
        self.assume(command!["HAS_QUEUED", route, tenant, count], "") == "1"
    }

    fn take_slot(&mut self, limits: &RouteLimits, attempt: AttemptId, job: JobNumber, _: Time) {
        self.writes.push(command![
            if self.is_restoring {
                "TAKE_AGAIN"
            } else {
                "TAKE"
            },
            attempt,
            job,
            limits.route,
            limits.upstream
        ]);
        self.taken.push((attempt, job));
    }

    fn refund_start(&mut self, attempt: AttemptId) {
        self.writes.push(command!["REFUND", attempt]);
    }

    fn free_slot(&mut self, attempt: AttemptId) {
        self.writes.push(command!["FREE", self.node, attempt]);
        self.freed.push(attempt);
    }

    fn abort(&mut self, attempt: AttemptId) {
        self.aborted.push(attempt);
    }

    fn has_slot(&mut self, attempt: AttemptId) -> bool {
        self.assume(command!["HAS_SLOT", self.node, attempt], "1") == "1"
    }

    fn enqueue(
        &mut self,
        limits: &RouteLimits,
        arrival: TicketKey,
        job: JobNumber,
        tenant: Option<TenantId>,
    ) {
        let mut enqueue = command!["ENQUEUE", limits.route, limits.upstream, arrival, job];
        tenant.inspect(|it| enqueue.push(it));
        self.writes.push(enqueue);
        self.queued.push(job);
    }

    fn dequeue(&mut self, limits: &RouteLimits, _: TicketKey, job: JobNumber) {
        self.writes.push(command!["DEQUEUE", limits.route, job]);
    }

    fn next_attempt(&mut self, _: Time) -> Option<(AttemptId, JobNumber)> {
        None
    }

    fn ahead_of(&mut self, limits: &RouteLimits, arrival: TicketKey, job: JobNumber) -> usize {
        let ahead = self.ask(command![
            "AHEAD",
            limits.route,
            limits.upstream,
            arrival,
            job
        ]);
        ahead.parse().unwrap_or_default()
    }

    fn queue_reason(&mut self, limits: &RouteLimits) -> QueueReason {
        let reason = self.ask(command!["REASON", limits.route, limits.upstream]);
        QueueReason::of_queue_named(&reason).unwrap_or(QueueReason::Concurrency)
    }

    fn blocking(&mut self, limits: &RouteLimits) -> Vec<JobNumber> {
        let most = MOST_BLOCKING as u64;
        let jobs = self.ask(command!["BLOCKING", limits.route, limits.upstream, most]);
        Vec::from_iter((jobs.split(' ')).filter_map(|it| it.parse().ok().map(JobNumber)))
    }

    fn note_duration(&mut self, route: RouteId, duration: Duration) {
        self.durations.push((route, duration));
    }

    fn durations(&mut self, route: RouteId) -> Vec<Duration> {
        let micros = self.ask(command!["HGET", Key("durations", ()), route]);
        micros
            .split(' ')
            .filter_map(|it| it.parse().ok().map(Duration::from_micros))
            .collect()
    }
}
