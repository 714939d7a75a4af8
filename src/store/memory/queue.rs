//! The order in which jobs reach an upstream.
//!
//! Invariants:
//! - no call starts past its upstream's cap, or past its route's own;
//! - no job waits while both have room, so a newcomer that finds room overtakes nobody;
//! - of the jobs whose route has room, the one whose request came first starts first.

use std::collections::VecDeque;
use std::time::Duration;

use foldhash::HashMap;

use crate::job::{
    AttemptId, JobNumber, Load, RECENT_JOBS, Room, RouteId, RouteLimits, TicketKey, UpstreamId,
};

#[derive(Default)]
pub struct Queue {
    routes: HashMap<RouteId, RouteQueue>,
    /// The calls that each upstream has.
    running: HashMap<UpstreamId, usize>,
    slots: HashMap<AttemptId, Slot>,
    /// The routes that have jobs waiting.
    backlog: Vec<RouteId>,
    /// A fault that the differential test plants, to show that it would notice.
    #[cfg(test)]
    pub starts_newest_first: bool,
}

struct RouteQueue {
    limits: RouteLimits,
    running: usize,
    /// A tree that can also count the entries before a given one.
    waiting: indexset::BTreeSet<(TicketKey, JobNumber)>,
    durations: VecDeque<Duration>,
}

struct Slot {
    route: RouteId,
    upstream: UpstreamId,
    is_aborted: bool,
}

impl Queue {
    /// A route that has left the config keeps its queue for as long as that is in use.
    pub fn configure(&mut self, limits: &HashMap<RouteId, RouteLimits>) {
        self.routes.retain(|id, route| {
            route.limits = *limits.get(id).unwrap_or(&route.limits);
            limits.contains_key(id) || route.running > 0 || !route.waiting.is_empty()
        });
        self.running.retain(|_, count| *count > 0);
    }

    pub fn load(&self, route: RouteId) -> Load {
        self.routes
            .get(&route)
            .map_or_else(Load::default, |it| Load {
                queued: it.waiting.len(),
                running: it.running,
            })
    }

    pub fn room(&self, limits: &RouteLimits) -> Room {
        let load = self.load(limits.route);
        if load.running < limits.concurrency && !self.is_crowded(limits) {
            Room::Slot
        } else if load.queued < limits.max_queue {
            Room::Queue
        } else {
            Room::None
        }
    }

    pub fn take_slot(&mut self, limits: &RouteLimits, attempt: AttemptId) {
        self.route(limits).running += 1;
        *self.running.entry(limits.upstream).or_default() += 1;
        let slot = Slot {
            route: limits.route,
            upstream: limits.upstream,
            is_aborted: false,
        };
        self.slots.insert(attempt, slot);
    }

    pub fn free_slot(&mut self, attempt: AttemptId) {
        if let Some(slot) = self.slots.remove(&attempt) {
            self.routes
                .entry(slot.route)
                .and_modify(|it| it.running -= 1);
            self.running.entry(slot.upstream).and_modify(|it| *it -= 1);
        }
    }

    pub fn has_slot(&self, attempt: AttemptId) -> bool {
        self.slots.contains_key(&attempt)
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
    pub fn start_next(&mut self, attempt: AttemptId) -> Option<JobNumber> {
        let routes = self.backlog.iter().map(|id| &self.routes[id]);
        let ((arrival, job), limits) = routes
            .filter(|it| it.running < it.limits.concurrency && !self.is_crowded(&it.limits))
            .filter_map(|it| Some((*it.waiting.first()?, it.limits)))
            .min_by_key(|(first, _)| *first)?;
        #[cfg(test)]
        let (arrival, job) = match self.starts_newest_first {
            true => *self.routes[&limits.route].waiting.last()?,
            false => (arrival, job),
        };
        self.remove(&limits, arrival, job);
        self.take_slot(&limits, attempt);
        Some(job)
    }

    pub fn push(&mut self, limits: &RouteLimits, arrival: TicketKey, job: JobNumber) {
        self.route(limits).waiting.insert((arrival, job));
        if !self.backlog.contains(&limits.route) {
            self.backlog.push(limits.route);
        }
    }

    pub fn remove(&mut self, limits: &RouteLimits, arrival: TicketKey, job: JobNumber) {
        let waiting = &mut self.route(limits).waiting;
        waiting.remove(&(arrival, job));
        if waiting.is_empty() {
            self.backlog.retain(|it| *it != limits.route);
        }
    }

    pub fn ahead_of(&self, limits: &RouteLimits, arrival: TicketKey) -> usize {
        let is_in_the_way = |other: &RouteLimits| {
            other.route == limits.route
                || (other.upstream == limits.upstream && self.is_crowded(limits))
        };
        let routes = self.backlog.iter().map(|id| &self.routes[id]);
        routes
            .filter(|it| is_in_the_way(&it.limits))
            .map(|it| it.waiting.rank(&(arrival, JobNumber(0))))
            .sum()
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

    fn is_crowded(&self, limits: &RouteLimits) -> bool {
        self.running
            .get(&limits.upstream)
            .is_some_and(|it| *it >= limits.upstream_concurrency)
    }

    fn route(&mut self, limits: &RouteLimits) -> &mut RouteQueue {
        self.routes
            .entry(limits.route)
            .or_insert_with(|| RouteQueue {
                limits: *limits,
                running: 0,
                waiting: indexset::BTreeSet::new(),
                durations: VecDeque::new(),
            })
    }

    #[cfg(test)]
    pub fn is_idle(&self) -> bool {
        self.slots.is_empty() && self.backlog.is_empty() && self.running.values().all(|it| *it == 0)
    }
}
