//! The rules of a job's life, for every store. No I/O happens here, and time is an argument.

mod audience;
mod claim;
mod dispatch;
mod estimate;
mod failure;
mod history;
mod id;
mod ledger;
mod limits;
mod state;
mod tables;
mod time;

pub use audience::{Deliverable, Downloader, Permit};
pub use claim::{Claim, Fingerprint, Join, KeyRules, Request, Response, Scope, Sharing, Work};
pub use dispatch::{DispatchRules, QueueReason, ServerId, ServerSet, Tenant, TenantId};
pub use estimate::{MOST_BLOCKING, Pace, RECENT_JOBS};
pub use failure::{Failure, FailureKind, status_of_code};
pub use history::{Incident, JoinedIds, Note};
pub use id::{AttemptId, Id, JobNumber, TicketKey, WaiterId};
pub use ledger::*;
pub use limits::{Durability, Load, RouteId, RouteLimits, UpstreamId};
pub use state::JobState;
pub use tables::{Doubt, Name, Room, Tables};
pub use time::{NO_JOIN, RETRY_WINDOW, RETURN_GRACE, Time};
