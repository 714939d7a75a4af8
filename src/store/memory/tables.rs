//! The memory store's indexes, schedules and queues.

use std::collections::hash_map::Entry;
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use foldhash::HashMap;

use super::marks::Marks;
use super::queue::Queue;
use super::schedule::{Schedule, shrink};
use super::writes::Writes;
use crate::job::{
    AttemptId, Deadlines, Fingerprint, Id, Item, JobNumber, KeyRules, Medium, Name, QueueReason,
    Request, Room, RouteId, RouteLimits, Scope, ServerId, Tables, TenantId, TicketKey, Time,
    Uncollected,
};

pub struct MemoryTables {
    pub next_job: JobNumber,
    pub next_ticket: TicketKey,
    pub queue: Queue,
    pub deadlines: Schedule,
    /// By client family.
    pub uncollected: BTreeMap<String, Uncollected>,
    limits: HashMap<RouteId, RouteLimits>,
    names: HashMap<Name, JobNumber>,
    /// How many of `names` are downloads.
    downloads: usize,
    ids: HashMap<Id, TicketKey>,
    key_rules: BTreeSet<(KeyRules, JobNumber)>,
    /// Each batch's tickets.
    parts: BTreeSet<(JobNumber, TicketKey)>,
    writes: Writes,
    marks: Marks,
    /// What may be evicted, and from when.
    spare: Schedule,
    spare_on_disk: Schedule,
}

impl MemoryTables {
    pub fn new(marks: Marks) -> MemoryTables {
        MemoryTables {
            next_job: JobNumber(1),
            next_ticket: TicketKey(1),
            queue: Queue::default(),
            deadlines: Schedule::default(),
            uncollected: BTreeMap::new(),
            limits: HashMap::default(),
            names: HashMap::default(),
            downloads: 0,
            ids: HashMap::default(),
            key_rules: BTreeSet::new(),
            parts: BTreeSet::new(),
            writes: Writes::default(),
            marks,
            spare: Schedule::default(),
            spare_on_disk: Schedule::default(),
        }
    }

    pub fn configure(&mut self, routes: impl Iterator<Item = RouteLimits>) {
        self.limits = routes.map(|it| (it.route, it)).collect();
        self.queue.configure(&self.limits);
    }

    pub fn is_aborted(&self, attempt: AttemptId) -> bool {
        self.queue.is_aborted(attempt)
    }

    pub fn first_spare(&self, medium: Medium, now: Time) -> Option<Item> {
        match medium {
            Medium::Memory => self.spare.first_due(now),
            Medium::Disk => self.spare_on_disk.first_due(now),
        }
    }

    pub fn shrink(&mut self) {
        shrink(&mut self.names);
        shrink(&mut self.ids);
        self.writes.shrink();
        self.queue.shrink();
    }

    /// When a deadline passes, or a rate lets a job start.
    pub fn next_due(&self) -> Option<Time> {
        self.deadlines
            .next()
            .into_iter()
            .chain(self.queue.next_start)
            .min()
    }

    #[cfg(test)]
    pub fn is_empty(&self) -> bool {
        let schedules = [&self.deadlines, &self.spare, &self.spare_on_disk];
        self.names.is_empty()
            && self.ids.is_empty()
            && self.key_rules.is_empty()
            && self.parts.is_empty()
            && schedules.iter().all(|it| it.next().is_none())
            && self.queue.is_idle()
            && self.writes.is_empty()
            && self.uncollected.values().all(|it| it.waiting == 0)
    }
}

impl<R: Request> Tables<R> for MemoryTables {
    fn next_job(&mut self) -> JobNumber {
        self.next_job.0 += 1;
        JobNumber(self.next_job.0 - 1)
    }

    fn next_ticket(&mut self) -> TicketKey {
        self.next_ticket.0 += 1;
        TicketKey(self.next_ticket.0 - 1)
    }

    fn limits(&self, route: RouteId) -> Option<&RouteLimits> {
        self.limits.get(&route)
    }

    fn schedule(&mut self, item: Item, old: &Deadlines, new: &Deadlines) {
        if old == new {
            return;
        }
        let spare = |it: &Deadlines| it.spare.map(|(from, _)| from);
        let on_disk = |it: &Deadlines| it.spare.filter(|it| it.1 == Medium::Disk).map(|it| it.0);
        self.deadlines.reschedule(item, old.due, new.due);
        self.spare.reschedule(item, spare(old), spare(new));
        self.spare_on_disk
            .reschedule(item, on_disk(old), on_disk(new));
    }

    fn find(&mut self, name: Name) -> Option<JobNumber> {
        self.names.get(&name).copied()
    }

    fn list(&mut self, name: Name, job: JobNumber) {
        let is_new = self.names.insert(name, job).is_none();
        self.downloads += usize::from(is_new && matches!(name, Name::Download(_)));
    }

    fn unlist(&mut self, name: Name, job: JobNumber) {
        if let Entry::Occupied(listed) = self.names.entry(name)
            && *listed.get() == job
        {
            listed.remove();
            self.downloads -= usize::from(matches!(name, Name::Download(_)));
        }
    }

    fn may_have_downloads(&self) -> bool {
        self.downloads > 0
    }

    fn find_id(&mut self, id: Id) -> Option<TicketKey> {
        self.ids.get(&id).copied()
    }

    fn set_id(&mut self, id: Id, ticket: Option<TicketKey>) {
        match ticket {
            Some(ticket) => self.ids.insert(id, ticket),
            None => self.ids.remove(&id),
        };
    }

    fn has_other_rules(&mut self, rules: KeyRules) -> bool {
        let bound = |it| KeyRules {
            identity: it,
            addressing: it,
            ..rules
        };
        let span = (bound(0), JobNumber(0))..=(bound(u32::MAX), JobNumber(u64::MAX));
        let mut named = self.key_rules.range(span);
        let ends = [named.next(), named.next_back()];
        ends.iter().flatten().any(|it| it.0 != rules)
    }

    fn set_key_rules(&mut self, rules: KeyRules, job: JobNumber, is_listed: bool) {
        match is_listed {
            true => self.key_rules.insert((rules, job)),
            false => self.key_rules.remove(&(rules, job)),
        };
    }

    fn mark(&mut self, key: Fingerprint) -> Option<Time> {
        self.marks.get(key)
    }

    fn set_mark(&mut self, key: Fingerprint, until: Option<Time>) {
        self.marks.set(key, until);
    }

    fn track_read(&mut self, scopes: [Scope; 2], is_tracked: bool) {
        match is_tracked {
            true => self.writes.track(scopes),
            false => self.writes.untrack(scopes),
        }
    }

    fn note_write(&mut self, scopes: [Scope; 2]) {
        self.writes.close(scopes, self.next_job);
    }

    fn is_current(&mut self, read: JobNumber, scopes: [Scope; 2]) -> bool {
        self.writes.is_open(read, scopes)
    }

    fn parts(&mut self, batch: JobNumber) -> Vec<TicketKey> {
        let all = (batch, TicketKey(0))..=(batch, TicketKey(u64::MAX));
        self.parts.range(all).map(|it| it.1).collect()
    }

    fn set_part(&mut self, batch: JobNumber, ticket: TicketKey, is_listed: bool) {
        match is_listed {
            true => self.parts.insert((batch, ticket)),
            false => self.parts.remove(&(batch, ticket)),
        };
    }

    fn count_uncollected(&mut self, family: &str, waiting: i64, expired: i64) {
        let count = self.uncollected.entry(family.into()).or_default();
        count.waiting = count.waiting.saturating_add_signed(waiting);
        count.expired = count.expired.saturating_add_signed(expired);
    }

    fn room(&mut self, limits: &RouteLimits, _: bool, _: bool, now: Time) -> Room {
        self.queue.room(limits, now)
    }

    fn has_queued(&mut self, route: RouteId, tenant: TenantId, count: usize) -> bool {
        self.queue.queued_by(route, tenant) >= count
    }

    fn take_slot(&mut self, limits: &RouteLimits, attempt: AttemptId, job: JobNumber, now: Time) {
        self.queue.take_slot(limits, attempt, job, now);
    }

    fn server_of(&self, attempt: AttemptId) -> Option<ServerId> {
        self.queue.server_of(attempt)
    }

    fn refund_start(&mut self, attempt: AttemptId) {
        self.queue.refund_start(attempt);
    }

    fn free_slot(&mut self, attempt: AttemptId) {
        self.queue.free_slot(attempt);
    }

    fn abort(&mut self, attempt: AttemptId) {
        self.queue.abort(attempt);
    }

    fn has_slot(&mut self, attempt: AttemptId) -> bool {
        self.queue.server_of(attempt).is_some()
    }

    fn enqueue(
        &mut self,
        limits: &RouteLimits,
        arrival: TicketKey,
        job: JobNumber,
        tenant: Option<TenantId>,
    ) {
        self.queue.push(limits, arrival, job, tenant);
    }

    fn dequeue(&mut self, limits: &RouteLimits, arrival: TicketKey, job: JobNumber) {
        self.queue.remove(limits, arrival, job);
    }

    fn next_attempt(&mut self, now: Time) -> Option<(AttemptId, JobNumber)> {
        let attempt = AttemptId(self.next_ticket.0);
        let job = self.queue.start_next(attempt, now)?;
        self.next_ticket.0 += 1;
        Some((attempt, job))
    }

    fn ahead_of(&mut self, limits: &RouteLimits, arrival: TicketKey, job: JobNumber) -> usize {
        self.queue.ahead_of(limits, arrival, job)
    }

    fn queue_reason(&mut self, limits: &RouteLimits) -> QueueReason {
        self.queue.reason(limits.route)
    }

    fn blocking(&mut self, limits: &RouteLimits) -> Vec<JobNumber> {
        self.queue.blocking(limits)
    }

    fn note_duration(&mut self, route: RouteId, duration: Duration) {
        self.queue.note_duration(route, duration);
    }

    fn durations(&mut self, route: RouteId) -> Vec<Duration> {
        self.queue.durations(route)
    }
}
