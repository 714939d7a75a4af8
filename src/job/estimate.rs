//! How long a job still has to go.

use std::time::Duration;

use super::Progress;

/// How many of a route's latest jobs its estimates go by.
pub const RECENT_JOBS: usize = 15;
/// The most calls that a queued job's estimate looks at. Behind more, it has none.
pub const MOST_BLOCKING: usize = 16;

/// How long a route's latest jobs took.
pub struct Pace(pub Vec<Duration>);

impl Progress {
    pub fn time_left(&self, elapsed: Duration) -> Option<Duration> {
        let left = (self.total? - self.done).max(0.0);
        Duration::try_from_secs_f64(elapsed.as_secs_f64() * left / self.done).ok()
    }
}

impl Pace {
    /// `free_in` says when each slot will be free. A slot of which that is not known is left out, since
    /// its call may go on for any time.
    pub fn for_queued(self, ahead: usize, mut free_in: Vec<Duration>) -> Option<Duration> {
        free_in.sort_unstable();
        let rounds = u32::try_from(ahead.checked_div(free_in.len())? + 1).ok()?;
        let own_calls = self.usual_duration()?.checked_mul(rounds)?;
        free_in[ahead % free_in.len()].checked_add(own_calls)
    }

    pub fn for_started(self, elapsed: Duration, progress: Option<&Progress>) -> Option<Duration> {
        let by_progress = progress.and_then(|it| it.time_left(elapsed));
        by_progress.or_else(|| self.usual_duration()?.checked_sub(elapsed))
    }

    fn usual_duration(mut self) -> Option<Duration> {
        self.0.sort_unstable();
        self.0.get(self.0.len() / 2).copied()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_queued_job_waits_for_its_slot_and_for_the_jobs_before_it_there() {
        let seconds = Duration::from_secs;
        let estimate = |ahead, free_in: &[u64]| {
            let free_in = free_in.iter().copied().map(seconds).collect();
            Pace(vec![seconds(5)]).for_queued(ahead, free_in)
        };
        assert_eq!(estimate(0, &[120]), Some(seconds(125)));
        assert_eq!(estimate(2, &[120]), Some(seconds(135)));
        assert_eq!(estimate(0, &[120, 3]), Some(seconds(8)));
        assert_eq!(estimate(0, &[]), None);
        assert_eq!(Pace(Vec::new()).for_queued(0, vec![seconds(1)]), None);
    }
}
