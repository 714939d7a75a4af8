//! Several nodes on one Redis, before one upstream.

use super::redis::Redis;
use super::relay::Relay;
use super::steps::eventually;
use super::{Launch, Proxy, Upstream};

pub const PREFIX: &str = "longhold:{jobs}:v2:";
/// Every chain has one redirect, made at once, and one hop that waits for the result.
pub const DETACHED: &str = "hold = '5m'\nfirst_hold = '0s'";
/// The prefixes of the keys that outlast every job.
pub const LASTING: [&str; 15] = [
    "longhold:{jobs}:format",
    "totals",
    "history",
    "incidents:",
    "undelivered",
    "leases",
    "departed",
    "node:",
    "routes:",
    "verdicts:",
    "durations",
    "writes",
    "marks",
    "uncollected",
    "expired",
];

pub struct Cluster {
    pub upstream: Upstream,
    pub redis: Redis,
}

impl Cluster {
    pub fn new() -> Self {
        Self::on(Redis::start())
    }

    pub fn on(redis: Redis) -> Self {
        let upstream = Upstream::start();
        Self { upstream, redis }
    }

    /// A cluster, and nodes that all have `config`.
    #[track_caller]
    pub fn of<const N: usize>(config: &str) -> (Self, [Proxy; N]) {
        let cluster = Self::new();
        let nodes = std::array::from_fn(|_| cluster.node(config));
        (cluster, nodes)
    }

    #[track_caller]
    pub fn node(&self, config: &str) -> Proxy {
        self.launch(config).start()
    }

    pub fn launch(&self, config: &str) -> Launch {
        let config = format!("store = '{}'\n{config}", self.redis.url());
        Launch::serve(&self.upstream.url(), &config)
    }

    /// A node whose link to Redis the test can break.
    #[track_caller]
    pub fn relayed_node(&self, config: &str) -> (Proxy, Relay) {
        let relay = Relay::to(self.redis.address);
        let config = format!("store = '{}'\n{config}", relay.url());
        (Launch::serve(&self.upstream.url(), &config).start(), relay)
    }

    /// Kills Redis, and waits until each of `nodes` knows.
    #[track_caller]
    pub fn lose_redis(&self, nodes: &[&Proxy]) {
        self.redis.kill();
        for node in nodes {
            node.await_store_down();
        }
    }

    #[track_caller]
    pub fn restore_redis(&self, nodes: &[&Proxy]) {
        self.redis.restart();
        for node in nodes {
            node.await_store_up();
        }
    }

    /// The names of the keys, without their prefix.
    pub fn keys(&self) -> Vec<String> {
        let keys: Vec<String> = self.redis.ask("KEYS *");
        let mut keys: Vec<_> = keys.iter().map(|key| key.replace(PREFIX, "")).collect();
        keys.sort();
        keys
    }

    /// Waits until nothing is left of any job but its history.
    #[track_caller]
    pub fn await_empty(&self) {
        let is_lasting = |key: &String| LASTING.iter().any(|it| key.starts_with(it));
        let mut keys = Vec::new();
        let waited = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| {
            eventually("the jobs' keys are gone", || {
                keys = self.keys();
                keys.iter().all(is_lasting)
            });
        }));
        assert!(waited.is_ok(), "left over: {keys:?}");
    }
}
