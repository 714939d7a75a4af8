//! The order in which jobs reach an upstream, and the server that each goes to.
//!
//! Invariants:
//! - no call starts past the cap of its upstream, its route or its server, sooner than its upstream's
//!   rate allows, or while its route is paused;
//! - no job waits while all of those allow it and a server is up, so a newcomer that finds room
//!   overtakes nobody;
//! - of the jobs whose route has room, the one with the lowest turn starts first (see `waiting.rs`).

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;

use super::waiting::Waiting;
use crate::job::{
    AttemptId, DispatchRules, JobNumber, Load, MOST_BLOCKING, QueueReason, RECENT_JOBS, Room,
    RouteId, RouteLimits, ServerId, TenantId, TicketKey, Time, UpstreamId,
};

#[derive(Default)]
pub struct Queue {
    routes: HashMap<RouteId, RouteQueue>,
    upstreams: HashMap<UpstreamId, UpstreamLoad>,
    /// The calls that each server of a named upstream has.
    servers: HashMap<ServerId, usize>,
    slots: HashMap<AttemptId, Slot>,
    /// The routes that have jobs waiting.
    backlog: Vec<RouteId>,
    /// The names of the routes that are paused.
    pub paused: BTreeSet<Arc<str>>,
    /// When a job can start that only a rate holds back.
    pub next_start: Option<Time>,
    /// A fault that the differential test plants, to show that it would notice.
    #[cfg(test)]
    pub starts_newest_first: bool,
}

struct RouteQueue {
    limits: RouteLimits,
    rules: DispatchRules,
    running: usize,
    waiting: Waiting,
    durations: VecDeque<Duration>,
}

#[derive(Clone, Copy, Default)]
struct UpstreamLoad {
    running: usize,
    /// Servers that are equally busy take turns by this count.
    starts: usize,
    /// Kept only under a rate.
    last_start: Option<(Time, AttemptId)>,
}

struct Slot {
    job: JobNumber,
    route: RouteId,
    upstream: UpstreamId,
    server: ServerId,
    is_aborted: bool,
}

impl Queue {
    /// A route that has left the config keeps its queue for as long as that is in use.
    pub fn configure(&mut self, limits: &HashMap<RouteId, RouteLimits>) {
        self.routes.retain(|id, route| {
            if !limits.contains_key(id) {
                // Nothing will say that its servers are back.
                route.rules.up.append(&mut route.rules.down);
            }
            limits.contains_key(id) || route.running > 0 || !route.waiting.is_empty()
        });
        for limits in limits.values() {
            self.route(limits).limits = *limits;
        }
        let is_used = |id: &UpstreamId| self.routes.values().any(|it| it.limits.upstream == *id);
        self.upstreams.retain(|id, _| is_used(id));
        self.servers.retain(|_, count| *count > 0);
    }

    pub fn set_rules(&mut self, route: RouteId, rules: DispatchRules) {
        self.routes.entry(route).and_modify(|it| it.rules = rules);
    }

    pub fn load(&self, route: RouteId) -> Load {
        self.routes
            .get(&route)
            .map_or_else(Load::default, |it| Load {
                queued: it.waiting.len(),
                running: it.running,
            })
    }

    pub fn queued_by(&self, route: RouteId, tenant: TenantId) -> usize {
        (self.routes.get(&route)).map_or(0, |it| it.waiting.len_of(tenant))
    }

    pub fn room(&self, limits: &RouteLimits, now: Time) -> Room {
        let Some(route) = self.routes.get(&limits.route) else {
            return Room::Slot;
        };
        let is_next = route.waiting.is_empty() && self.has_slot_for(route);
        if is_next && self.earliest_start(route) <= now {
            Room::Slot
        } else if route.waiting.len() < limits.max_queue {
            Room::Queue
        } else {
            Room::None
        }
    }

    pub fn take_slot(
        &mut self,
        limits: &RouteLimits,
        attempt: AttemptId,
        job: JobNumber,
        now: Time,
    ) {
        self.route(limits).running += 1;
        let route = &self.routes[&limits.route];
        let (server, earliest) = (self.choose_server(route), self.earliest_start(route));
        let (server, load) = (
            server.unwrap_or_default(),
            self.upstreams.entry(limits.upstream).or_default(),
        );
        load.running += 1;
        if server != ServerId::default() {
            load.starts += 1;
            *self.servers.entry(server).or_default() += 1;
        }
        if !route.rules.interval.is_zero() {
            load.last_start = Some((earliest.max(now - route.rules.slack()), attempt));
        }
        let slot = Slot {
            job,
            route: limits.route,
            upstream: limits.upstream,
            server,
            is_aborted: false,
        };
        self.slots.insert(attempt, slot);
    }

    pub fn refund_start(&mut self, attempt: AttemptId) {
        let slot = self.slots.get(&attempt);
        if let Some(load) = slot.and_then(|it| self.upstreams.get_mut(&it.upstream)) {
            load.last_start.take_if(|it| it.1 == attempt);
            load.starts = load.starts.saturating_sub(1);
        }
    }

    pub fn free_slot(&mut self, attempt: AttemptId) {
        if let Some(slot) = self.slots.remove(&attempt) {
            (self.routes.entry(slot.route)).and_modify(|it| it.running -= 1);
            (self.upstreams.entry(slot.upstream)).and_modify(|it| it.running -= 1);
            if let Some(count) = self.servers.get_mut(&slot.server) {
                *count -= 1;
            }
        }
    }

    pub fn server_of(&self, attempt: AttemptId) -> Option<ServerId> {
        self.slots.get(&attempt).map(|it| it.server)
    }

    pub fn abort(&mut self, attempt: AttemptId) {
        self.slots
            .entry(attempt)
            .and_modify(|it| it.is_aborted = true);
    }

    pub fn is_aborted(&self, attempt: AttemptId) -> bool {
        self.slots.get(&attempt).is_some_and(|it| it.is_aborted)
    }

    /// Gives a slot to the next job, if one can have it.
    pub fn start_next(&mut self, attempt: AttemptId, now: Time) -> Option<JobNumber> {
        let (mut next, mut next_start) = (None, None);
        for route in self.backlog.iter().map(|id| &self.routes[id]) {
            if route.rules.up.is_empty() || !self.has_slot_for(route) {
                continue;
            }
            let (first, earliest) = (route.waiting.first()?, self.earliest_start(route));
            if now < earliest {
                next_start = Some(earliest.min(next_start.unwrap_or(earliest)));
            } else if next.is_none_or(|(other, _)| first < other) {
                next = Some((first, &route.limits));
            }
        }
        self.next_start = next_start;
        let (first, &limits) = next?;
        #[cfg(test)]
        let first = match self.starts_newest_first {
            true => self.routes[&limits.route].waiting.last()?,
            false => first,
        };
        self.shorten(&limits, |waiting| waiting.start(first, attempt.0));
        self.take_slot(&limits, attempt, first.1, now);
        Some(first.1)
    }

    pub fn push(
        &mut self,
        limits: &RouteLimits,
        arrival: TicketKey,
        job: JobNumber,
        tenant: Option<TenantId>,
    ) {
        self.route(limits).waiting.push(arrival, job, tenant);
        if !self.backlog.contains(&limits.route) {
            self.backlog.push(limits.route);
        }
    }

    pub fn remove(&mut self, limits: &RouteLimits, arrival: TicketKey, job: JobNumber) {
        self.shorten(limits, |waiting| waiting.remove(arrival, job));
    }

    fn shorten(&mut self, limits: &RouteLimits, take_out: impl FnOnce(&mut Waiting)) {
        let waiting = &mut self.route(limits).waiting;
        take_out(waiting);
        if waiting.is_empty() {
            self.backlog.retain(|it| *it != limits.route);
        }
    }

    pub fn ahead_of(&self, limits: &RouteLimits, arrival: TicketKey, job: JobNumber) -> usize {
        let Some(own) = self.routes.get(&limits.route) else {
            return 0;
        };
        let position = own.waiting.position(arrival, job);
        let is_contended =
            self.is_crowded(own) || own.rules.up.is_empty() || !own.rules.interval.is_zero();
        let ahead = |id: &RouteId| {
            let (route, is_own) = (&self.routes[id], *id == limits.route);
            let is_rival = route.limits.upstream == limits.upstream && !self.is_paused(route);
            (is_own || (is_rival && is_contended)).then(|| route.waiting.ahead_of(position, is_own))
        };
        self.backlog.iter().filter_map(ahead).sum()
    }

    pub fn reason(&self, route: RouteId) -> QueueReason {
        match self.routes.get(&route) {
            Some(it) if self.is_paused(it) => QueueReason::Paused,
            Some(it) if it.rules.up.is_empty() => QueueReason::UpstreamDown,
            Some(it) if self.has_slot_for(it) && !it.rules.interval.is_zero() => QueueReason::Rate,
            _ => QueueReason::Concurrency,
        }
    }

    pub fn blocking(&self, limits: &RouteLimits) -> Vec<JobNumber> {
        let Some(route) = self.routes.get(&limits.route) else {
            return Vec::new();
        };
        let is_full = route.running >= route.limits.concurrency;
        let blocks = |slot: &&Slot| match is_full {
            true => slot.route == limits.route,
            false => slot.upstream == limits.upstream,
        };
        let count = match is_full {
            true => route.running,
            false => self.load_of(route).running,
        };
        match count {
            ..=MOST_BLOCKING => self
                .slots
                .values()
                .filter(blocks)
                .map(|it| it.job)
                .collect(),
            _ => Vec::new(),
        }
    }

    pub fn note_duration(&mut self, route: RouteId, duration: Duration) {
        if let Some(route) = self.routes.get_mut(&route) {
            route.durations.truncate(RECENT_JOBS - 1);
            route.durations.push_front(duration);
        }
    }

    pub fn durations(&self, route: RouteId) -> Vec<Duration> {
        let route = self.routes.get(&route);
        route.map_or_else(Vec::new, |it| it.durations.clone().into())
    }

    pub fn shrink(&mut self) {
        self.routes.values_mut().for_each(|it| it.waiting.shrink());
    }

    fn is_paused(&self, route: &RouteQueue) -> bool {
        self.paused.contains(&route.rules.name)
    }

    fn has_slot_for(&self, route: &RouteQueue) -> bool {
        route.running < route.limits.concurrency
            && !self.is_paused(route)
            && !self.is_crowded(route)
    }

    /// Whether the route's upstream is at its cap, or every server is at its own.
    fn is_crowded(&self, route: &RouteQueue) -> bool {
        self.load_of(route).running >= route.limits.upstream_concurrency
            || self.choose_server(route).is_none()
    }

    /// The least busy server that has room. It is one that is down only if all are.
    fn choose_server(&self, route: &RouteQueue) -> Option<ServerId> {
        let DispatchRules { up, down, .. } = &route.rules;
        let servers = if up.is_empty() { down } else { up };
        let first = match servers[..] {
            [] => return None,
            // An upstream that is given as a URL has no cap on its server.
            [only] if only == ServerId::default() => return Some(only),
            _ => self.load_of(route).starts % servers.len(),
        };
        let in_turn = servers[first..].iter().chain(&servers[..first]);
        let running = |server: &ServerId| self.servers.get(server).copied().unwrap_or(0);
        (in_turn.copied().min_by_key(running))
            .filter(|it| running(it) < route.rules.server_concurrency)
    }

    fn earliest_start(&self, route: &RouteQueue) -> Time {
        match route.rules.interval {
            Duration::ZERO => Time(0),
            interval => (self.load_of(route).last_start).map_or(Time(0), |it| it.0 + interval),
        }
    }

    fn load_of(&self, route: &RouteQueue) -> UpstreamLoad {
        let load = self.upstreams.get(&route.limits.upstream);
        load.copied().unwrap_or_default()
    }

    fn route(&mut self, limits: &RouteLimits) -> &mut RouteQueue {
        self.routes
            .entry(limits.route)
            .or_insert_with(|| RouteQueue {
                limits: *limits,
                rules: DispatchRules::default(),
                running: 0,
                waiting: Waiting::default(),
                durations: VecDeque::new(),
            })
    }

    #[cfg(test)]
    pub fn is_idle(&self) -> bool {
        self.slots.is_empty()
            && self.backlog.is_empty()
            && self.upstreams.values().all(|it| it.running == 0)
            && self.servers.values().all(|it| *it == 0)
    }
}
