//! How a job, a passed request or a refused one came out, and whose fault that was.

use crate::job::JobState;

#[derive(Clone, Copy)]
pub enum Outcome {
    /// The upstream answered with a status under 500.
    Answered,
    Upstream5xx,
    /// longhold had no answer to give, and gave an error of its own.
    OwnError,
    Refused,
    Cancelled,
}

/// A count for each of [`Outcome::NAMES`].
pub type Outcomes = [u64; Outcome::NAMES.len()];

impl Outcome {
    /// In the order of the variants.
    pub const NAMES: [&str; 5] = [
        "answered",
        "upstream_5xx",
        "own_error",
        "refused",
        "cancelled",
    ];

    /// For what has ended in `state`, with the upstream's `status` if there was one.
    pub fn of(state: JobState, status: Option<u16>) -> Outcome {
        match (state, status) {
            (JobState::Failed, _) => Outcome::OwnError,
            (JobState::Cancelled, _) => Outcome::Cancelled,
            (_, Some(500..)) => Outcome::Upstream5xx,
            _ => Outcome::Answered,
        }
    }
}
