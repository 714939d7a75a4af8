//! Numbers for jobs and tickets that a busy node reserves ahead, which saves it a round trip for each job.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

/// A node that makes this many jobs in one batch is busy, and counts as that for a while.
const BUSY: usize = 4;
const BUSY_FOR: Duration = Duration::from_millis(50);
/// Spare numbers are used within this time, so later jobs still have higher ones.
const LIFETIME: Duration = Duration::from_millis(10);
/// Enough for two full batches.
const AT_ONCE: usize = 256;

#[derive(Default)]
pub struct SpareNumbers {
    pub jobs: VecDeque<u64>,
    pub tickets: VecDeque<u64>,
    reserved_at: Option<Instant>,
    busy_at: Option<Instant>,
    /// How many jobs the next call makes.
    pub new_jobs: usize,
}

impl SpareNumbers {
    pub fn clear(&mut self) {
        self.jobs.clear();
        self.tickets.clear();
    }

    pub fn clear_if_old(&mut self) {
        if !is_within(self.reserved_at, LIFETIME) {
            self.clear();
        }
    }

    /// How many of each the next call should reserve.
    pub fn wanted(&mut self) -> u64 {
        if std::mem::take(&mut self.new_jobs) >= BUSY {
            self.busy_at = Some(Instant::now());
        }
        let is_short = self.jobs.len().min(self.tickets.len()) < AT_ONCE / 2
            || !is_within(self.reserved_at, LIFETIME / 2);
        match is_short && is_within(self.busy_at, BUSY_FOR) {
            true => AT_ONCE as u64,
            false => 0,
        }
    }

    pub fn replace(&mut self, (first_job, first_ticket): (u64, u64), partitions: u8) {
        self.clear();
        (self.jobs).extend(job_numbers(first_job, AT_ONCE as u64, partitions));
        self.tickets.extend((first_ticket..).take(AT_ONCE));
        self.reserved_at = Some(Instant::now());
    }
}

fn is_within(moment: Option<Instant>, span: Duration) -> bool {
    moment.is_some_and(|it| it.elapsed() <= span)
}

/// Each partition has every so many job numbers, so that a number says where its job is.
pub fn job_numbers(first: u64, count: u64, partitions: u8) -> impl Iterator<Item = u64> {
    (0..count).map(move |it| first + it * u64::from(partitions))
}
