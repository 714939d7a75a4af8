//! How long a job still has to go.

use std::time::Duration;

use super::Progress;

/// How many of a route's latest jobs its estimates go by.
pub const RECENT_JOBS: usize = 15;

/// What is known of a route's jobs in general.
pub struct Pace {
    /// How long its latest jobs took.
    pub durations: Vec<Duration>,
    pub slots: usize,
}

impl Pace {
    pub fn for_queued(self, ahead: usize) -> Option<Duration> {
        // The calls now running are, on average, half done.
        let turns = (ahead / self.slots) as f64 + 1.5;
        Some(self.usual_duration()?.mul_f64(turns))
    }

    pub fn for_started(self, elapsed: Duration, progress: Option<&Progress>) -> Option<Duration> {
        match progress.and_then(|it| Some((it.done, it.total?))) {
            Some((done, total)) if done > 0.0 => {
                let left = elapsed.as_secs_f64() * (total - done).max(0.0) / done;
                Duration::try_from_secs_f64(left).ok()
            }
            _ => self.usual_duration()?.checked_sub(elapsed),
        }
    }

    fn usual_duration(mut self) -> Option<Duration> {
        self.durations.sort_unstable();
        self.durations.get(self.durations.len() / 2).copied()
    }
}
