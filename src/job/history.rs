//! What the rules tell history, besides a job's end.

use serde::{Deserialize, Serialize};

use super::WebhookOutcome;

/// Why history lists a request that had no id, key or callback. Stores spell these by name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Incident {
    /// It failed or was refused, or its upstream answered with a 5xx.
    Failure,
    /// It is a write, and its client did not get the answer.
    UndeliveredWrite,
}

/// A change to the entry of a job that has ended.
#[derive(Clone, Debug)]
pub enum Note {
    Delivered,
    Joined(JoinedIds),
    Webhook(WebhookOutcome),
}

/// The request ids of the first requests that shared a job, with a space between each two.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct JoinedIds(pub String);

impl Incident {
    pub const ALL: [Incident; 2] = [Incident::Failure, Incident::UndeliveredWrite];

    pub fn name(self) -> &'static str {
        match self {
            Incident::Failure => "failure",
            Incident::UndeliveredWrite => "undelivered_write",
        }
    }
}

impl JoinedIds {
    /// A job takes no more once they are this long, since any number of requests may share it.
    const FULL_AT: usize = 1000;

    pub fn iter(&self) -> impl Iterator<Item = &str> {
        self.0.split_whitespace()
    }

    pub(super) fn is_full(&self) -> bool {
        self.0.len() >= Self::FULL_AT
    }

    /// Returns whether `id` is new.
    pub(super) fn add(&mut self, id: &str) -> bool {
        let is_new = self.iter().all(|it| it != id);
        if is_new {
            self.0 = [&self.0, id].join(" ").trim_start().into();
        }
        is_new
    }
}
