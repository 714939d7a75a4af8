//! One route's queued jobs, in the order in which they start.
//!
//! Each job that may start next has a *turn*, and the lowest turn goes first. A job with no tenant has its
//! arrival as its turn. Of a tenant's jobs only the oldest has one. When that job starts, the next gets a
//! turn after all that there are. So tenants go round, at a cost that does not depend on their number.

use std::collections::VecDeque;

use foldhash::HashMap;

use super::schedule::shrink;
use crate::job::{JobNumber, TenantId, TicketKey};

/// Arrivals and attempts are numbered from one counter, so either can be a turn.
pub type Turn = u64;

#[derive(Default)]
pub struct Waiting {
    /// A tree that can also count the entries before a given one.
    turns: indexset::BTreeSet<(Turn, JobNumber)>,
    tenants: HashMap<TenantId, TenantQueue>,
    tenant_of: HashMap<JobNumber, TenantId>,
}

struct TenantQueue {
    turn: Turn,
    /// By arrival. It is never empty.
    jobs: VecDeque<(TicketKey, JobNumber)>,
}

/// Where a job stands.
#[derive(Clone, Copy)]
pub struct Position {
    /// Its own turn, or that of its tenant's oldest job.
    turn: Turn,
    /// How many of its tenant's jobs are before it, and how many there are.
    index: usize,
    own: usize,
}

impl Waiting {
    pub fn len(&self) -> usize {
        self.turns.len() + self.tenant_of.len() - self.tenants.len()
    }

    pub fn is_empty(&self) -> bool {
        self.turns.is_empty()
    }

    pub fn len_of(&self, tenant: TenantId) -> usize {
        self.tenants.get(&tenant).map_or(0, |it| it.jobs.len())
    }

    pub fn first(&self) -> Option<(Turn, JobNumber)> {
        self.turns.first().copied()
    }

    #[cfg(test)]
    pub fn last(&self) -> Option<(Turn, JobNumber)> {
        self.turns.last().copied()
    }

    pub fn push(&mut self, arrival: TicketKey, job: JobNumber, tenant: Option<TenantId>) {
        let Some(tenant) = tenant else {
            self.turns.insert((arrival.0, job));
            return;
        };
        if self.tenant_of.insert(job, tenant).is_some() {
            return;
        }
        let queue = self.tenants.entry(tenant).or_insert_with(|| TenantQueue {
            turn: arrival.0,
            jobs: VecDeque::with_capacity(1),
        });
        let index = queue.jobs.partition_point(|it| it.0 < arrival);
        if index == 0 {
            // A job that comes back to the queue goes before its tenant's later ones.
            if let Some((_, displaced)) = queue.jobs.front() {
                self.turns.remove(&(queue.turn, *displaced));
            }
            queue.turn = queue.turn.min(arrival.0);
            self.turns.insert((queue.turn, job));
        }
        queue.jobs.insert(index, (arrival, job));
    }

    /// For a job that leaves without starting. Its tenant keeps its turn.
    pub fn remove(&mut self, arrival: TicketKey, job: JobNumber) {
        let Position { turn, index, .. } = self.position(arrival, job);
        self.take_out(job, (turn, index), turn);
    }

    /// For a job that has used its `turn`. Its tenant's next job gets `next_turn`.
    pub fn start(&mut self, (turn, job): (Turn, JobNumber), next_turn: Turn) {
        self.take_out(job, (turn, 0), next_turn);
    }

    fn take_out(&mut self, job: JobNumber, (turn, index): (Turn, usize), next_turn: Turn) {
        self.turns.remove(&(turn, job));
        let Some(tenant) = self.tenant_of.remove(&job) else {
            return;
        };
        let queue = self.tenants.get_mut(&tenant).expect("it has this job");
        queue.jobs.remove(index);
        match queue.jobs.front() {
            None => drop(self.tenants.remove(&tenant)),
            Some(&(_, next)) if index == 0 => {
                queue.turn = next_turn;
                self.turns.insert((next_turn, next));
            }
            Some(_) => {}
        }
    }

    pub fn position(&self, arrival: TicketKey, job: JobNumber) -> Position {
        match self.tenant_of.get(&job).map(|it| &self.tenants[it]) {
            Some(TenantQueue { turn, jobs }) => Position {
                turn: *turn,
                index: jobs.partition_point(|it| it.0 < arrival),
                own: jobs.len(),
            },
            None => Position {
                turn: arrival.0,
                index: 0,
                own: 0,
            },
        }
    }

    /// The most of these jobs that can start before the one at `position`, if no more arrive. It
    /// `is_here`, or in another route's queue.
    pub fn ahead_of(&self, position: Position, is_here: bool) -> usize {
        let Position { turn, index, own } = position;
        let by_turns = self.turns.rank(&(turn, JobNumber(0))) + index * self.turns.len();
        let behind = if is_here { own - index } else { 0 };
        by_turns.min(self.len() - behind)
    }

    pub fn shrink(&mut self) {
        shrink(&mut self.tenants);
        shrink(&mut self.tenant_of);
    }
}
