//! Why a job ended without the upstream's answer.

use std::fmt::Display;
use std::sync::Arc;

/// Stores spell these by name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum FailureKind {
    Unreachable,
    /// The upstream closed the connection early or did not speak HTTP.
    Broken,
    TimedOut,
    TooLarge,
    QueueTimeout,
    /// There was no room to keep the result.
    Overloaded,
    /// A keyed result that was given up to make room.
    Evicted,
    /// Cancelled before it was sent.
    Cancelled,
    /// Cancelled too late to be sure that it has no effect.
    Abandoned,
    /// Its body has no place for the tracking id.
    Untrackable,
    /// The process stopped while the call was running.
    Interrupted,
    /// Its route left the config while it waited on disk.
    RouteGone,
    /// It had to be written before it was sent, and could not be.
    StoreDown,
    /// A shared store no longer has what it had taken.
    Lost,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{}", cause.as_deref().unwrap_or(kind.code()))]
pub struct Failure {
    pub kind: FailureKind,
    /// For the log only: it may name internal addresses.
    pub cause: Option<Arc<str>>,
}

impl FailureKind {
    pub fn code(self) -> &'static str {
        match self {
            Self::Unreachable => "upstream_unreachable",
            Self::Broken => "upstream_failed",
            Self::TimedOut => "upstream_timeout",
            Self::TooLarge => "response_too_large",
            Self::QueueTimeout => "queue_timeout",
            Self::Overloaded => "overloaded",
            Self::Evicted | Self::RouteGone | Self::Lost => "job_lost",
            Self::Interrupted => "interrupted",
            Self::StoreDown => "store_unavailable",
            Self::Cancelled | Self::Abandoned => "cancelled",
            Self::Untrackable => "bad_request",
        }
    }

    /// Whether the upstream may have seen the request.
    pub fn may_have_run(self) -> bool {
        !matches!(
            self,
            Self::Unreachable
                | Self::QueueTimeout
                | Self::Cancelled
                | Self::RouteGone
                | Self::StoreDown
                | Self::Untrackable
        )
    }

    pub fn is_cancellation(self) -> bool {
        matches!(self, Self::Cancelled | Self::Abandoned)
    }

    pub fn because(self, cause: impl Display) -> Failure {
        Failure {
            kind: self,
            cause: Some(cause.to_string().into()),
        }
    }
}

/// The status of the error with this code, if a job can end with that or a request be refused with it.
pub fn status_of_code(code: &str) -> Option<u16> {
    Some(match code {
        "bad_request" => 400,
        "cancelled" => 410,
        "tenant_queue_full" => 429,
        "upstream_unreachable"
        | "upstream_failed"
        | "response_too_large"
        | "job_lost"
        | "interrupted" => 502,
        "queue_full" | "queue_timeout" | "overloaded" | "store_unavailable" => 503,
        "upstream_timeout" => 504,
        _ => return None,
    })
}

impl From<FailureKind> for Failure {
    fn from(kind: FailureKind) -> Failure {
        Failure { kind, cause: None }
    }
}
