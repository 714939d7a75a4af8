//! Moments, and the fixed spans that the rules use.

use std::fmt;
use std::ops::{Add, Sub};
use std::time::Duration;

/// How long a retry may pick up a result, and how long a delivered one is safe from eviction.
pub const RETRY_WINDOW: Duration = Duration::from_secs(60);
/// How long a request whose response could not be shared stays out of other jobs.
pub const NO_JOIN: Duration = Duration::from_secs(120);
/// How long a client that was sent to its next hop still counts as waiting.
pub const RETURN_GRACE: Duration = Duration::from_secs(5);

/// Microseconds since the Unix epoch.
#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    serde::Serialize,
    serde::Deserialize,
)]
// Packed, so that an `Option` of it takes 9 bytes and not 16. Every job and ticket has several.
#[repr(Rust, packed)]
pub struct Time(pub u64);

impl Time {
    pub fn since(self, earlier: Time) -> Duration {
        Duration::from_micros(self.0.saturating_sub(earlier.0))
    }

    /// History shows times to the millisecond.
    pub fn is_same_millisecond(self, other: Time) -> bool {
        self.0 / 1000 == other.0 / 1000
    }
}

/// RFC 3339 in UTC, to the precision asked for.
impl fmt::Display for Time {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let micros = i64::try_from(self.0).unwrap_or(i64::MAX);
        let at = jiff::Timestamp::from_microsecond(micros).unwrap_or(jiff::Timestamp::MAX);
        fmt::Display::fmt(&at, f)
    }
}

impl From<jiff::Timestamp> for Time {
    fn from(at: jiff::Timestamp) -> Time {
        Time(at.as_microsecond().try_into().unwrap_or(0))
    }
}

impl Add<Duration> for Time {
    type Output = Time;

    fn add(self, span: Duration) -> Time {
        Time(self.0.saturating_add(micros(span)))
    }
}

impl Sub<Duration> for Time {
    type Output = Time;

    fn sub(self, span: Duration) -> Time {
        Time(self.0.saturating_sub(micros(span)))
    }
}

fn micros(span: Duration) -> u64 {
    span.as_micros().try_into().unwrap_or(u64::MAX)
}
