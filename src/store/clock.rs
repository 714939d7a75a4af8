//! Calendar time that does not step with the system's: it is read once, and is monotonic from then on.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant, SystemTime};

use crate::job::Time;

pub struct Clock {
    /// `None` for a clock that moves only when it is set.
    started: Option<Instant>,
    /// The time at `started`.
    origin: AtomicU64,
}

impl Clock {
    pub fn start() -> Clock {
        let now = Time(0) + SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        Clock {
            started: Some(Instant::now()),
            origin: now.0.into(),
        }
    }

    #[cfg(test)]
    pub fn stopped_at(time: Time) -> Clock {
        Clock {
            started: None,
            origin: time.0.into(),
        }
    }

    #[cfg(test)]
    pub fn advance(&self, span: Duration) {
        self.origin.fetch_add((Time(0) + span).0, Relaxed);
    }

    pub fn time_of(&self, instant: Instant) -> Time {
        Time(self.origin.load(Relaxed)) + self.started.map_or(Duration::ZERO, |it| instant - it)
    }

    /// Follows another machine's clock, which showed `time` at some moment between `sent` and now.
    pub fn follow(&self, time: Time, sent: Instant) {
        if self.started.is_some() {
            let (earliest, latest) = (self.time_of(sent), self.time_of(Instant::now()));
            self.origin
                .fetch_add(time.0.saturating_sub(latest.0), Relaxed);
            self.origin
                .fetch_sub(earliest.0.saturating_sub(time.0), Relaxed);
        }
    }
}
