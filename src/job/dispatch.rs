//! What decides when a queued job starts, and on which server, besides the caps in `RouteLimits`.

use std::sync::Arc;
use std::time::Duration;

use super::RouteId;

/// A digest of a named upstream and one of its servers. The default stands for the only server of an
/// upstream that is given as a URL.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[repr(Rust, packed)]
pub struct ServerId(pub u64);

/// Servers by route, since two routes may reach one server with different TLS settings.
pub type ServerSet = foldhash::HashSet<(RouteId, ServerId)>;

/// A route's way to its upstream, as this process sees it now. No job's record keeps this.
#[derive(Clone, Debug)]
pub struct DispatchRules {
    /// The name by which the route is paused.
    pub name: Arc<str>,
    pub up: Vec<ServerId>,
    pub down: Vec<ServerId>,
    pub server_concurrency: usize,
    /// The time from one start to the next on the upstream. It is zero if there is no `rate`.
    pub interval: Duration,
}

/// Whose turn at the free slots a job uses.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Tenant {
    pub id: TenantId,
    pub max_queue: Option<usize>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct TenantId(pub u64);

/// Why a queued job is not running.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum QueueReason {
    Paused,
    UpstreamDown,
    Concurrency,
    Rate,
    /// The job waits for its backoff to pass, which is never the reason of a whole queue.
    Retry,
}

impl Default for DispatchRules {
    fn default() -> DispatchRules {
        DispatchRules {
            name: "".into(),
            up: vec![ServerId::default()],
            down: Vec::new(),
            server_concurrency: u32::MAX as usize,
            interval: Duration::ZERO,
        }
    }
}

impl DispatchRules {
    /// How late a start may be and still count as on time. Timers are too coarse for a high rate, which
    /// therefore starts a few calls together.
    pub fn slack(&self) -> Duration {
        Duration::from_millis(50).saturating_sub(self.interval)
    }
}

impl QueueReason {
    pub const OF_QUEUES: [QueueReason; 4] = [
        Self::Paused,
        Self::UpstreamDown,
        Self::Concurrency,
        Self::Rate,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::Paused => "paused",
            Self::UpstreamDown => "upstream_down",
            Self::Concurrency => "concurrency",
            Self::Rate => "rate",
            Self::Retry => "retry",
        }
    }

    pub fn of_queue_named(name: &str) -> Option<QueueReason> {
        Self::OF_QUEUES.into_iter().find(|it| it.name() == name)
    }

    /// For operators.
    pub fn explanation(self) -> &'static str {
        match self {
            Self::Paused => "the route is paused",
            Self::UpstreamDown => "no server of its upstream is up",
            Self::Concurrency => "every slot is taken",
            Self::Rate => "its upstream's rate holds it back",
            Self::Retry => "it waits to be tried again",
        }
    }
}
