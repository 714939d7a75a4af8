//! A clock that may be a few milliseconds behind, and costs a fraction of `Instant::now`.

use std::time::Duration;

use rustix::time::{ClockId, clock_gettime};

#[cfg(target_os = "linux")]
const CLOCK: ClockId = ClockId::MonotonicCoarse;
#[cfg(not(target_os = "linux"))]
const CLOCK: ClockId = ClockId::Monotonic;

#[derive(Clone, Copy)]
pub struct Moment {
    millis: u64,
}

impl Moment {
    pub fn now() -> Moment {
        let now = clock_gettime(CLOCK);
        Moment {
            millis: now.tv_sec as u64 * 1000 + now.tv_nsec as u64 / 1_000_000,
        }
    }

    pub fn since(self, earlier: Moment) -> Duration {
        Duration::from_millis(self.millis.saturating_sub(earlier.millis))
    }

    pub fn elapsed(self) -> Duration {
        Moment::now().since(self)
    }
}
