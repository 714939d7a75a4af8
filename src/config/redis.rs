//! The settings that only a store on Redis has.

use std::time::Duration;

use rustls::pki_types::CertificateDer;

use super::file::Value;
use super::source::Section;
use super::{PartitionId, RedisUrl, Secret, Topology, values};

const SHORTEST_LEASE: Duration = Duration::from_millis(100);

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Redis {
    pub url: RedisUrl,
    /// Trusted besides the system's roots.
    pub extra_roots: Vec<CertificateDer<'static>>,
    pub sentinel_password: Option<Secret>,
    /// How many replicas must have a step before it counts as made.
    pub replicas: usize,
    pub lease: Duration,
    pub concurrency_scope: ConcurrencyScope,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ConcurrencyScope {
    Cluster,
    Node,
}

impl Redis {
    /// `None` without a `url`. The Redis keys are validated even then, since a flag may have
    /// overridden the store of a file that has them.
    pub(super) fn read(top: &Section, url: Option<RedisUrl>) -> Option<Redis> {
        let scopes = [
            ("cluster", ConcurrencyScope::Cluster),
            ("node", ConcurrencyScope::Node),
        ];
        let scope = top.get("concurrency_scope", values::one_of(&scopes));
        let extra_roots = top.get("store_ca", |value| values::certificates(top, value));
        let sentinel_password = top.get("sentinel_password", |value| Secret::parse(top, value));
        let replicas = top.get("store_replicas", |it| values::number_within(it, 0, 100));
        let lease = top.get("lease", lease);
        let url = url?;
        if extra_roots.is_some() && !url.is_tls {
            let [plain, secure] = [false, true].map(|it| url.scheme(it));
            let cause = format!("`store_ca` is set, but {plain} is not encrypted; write {secure}");
            top.fault("store_ca", &cause);
        }
        if sentinel_password.is_some() && !matches!(url.topology, Topology::Sentinel(_)) {
            let cause = "`sentinel_password` is set, but `store` is no redis+sentinel:// URL";
            top.fault("sentinel_password", cause);
        }
        Some(Redis {
            url,
            extra_roots: extra_roots.unwrap_or_default(),
            sentinel_password,
            replicas: replicas.unwrap_or_default(),
            lease: lease.unwrap_or(Duration::from_secs(15)),
            concurrency_scope: scope.unwrap_or(ConcurrencyScope::Cluster),
        })
    }

    pub fn partition_count(&self) -> u8 {
        match self.url.topology {
            Topology::Cluster => PartitionId::COUNT_ON_CLUSTER,
            Topology::Single | Topology::Sentinel(_) => 1,
        }
    }

    pub fn partitions(&self) -> impl Iterator<Item = PartitionId> + use<> {
        (0..self.partition_count()).map(PartitionId)
    }

    /// How long a server has for an answer.
    pub fn timeout(&self) -> Duration {
        (self.lease / 2).clamp(Duration::from_secs(1), Duration::from_secs(3))
    }
}

fn lease(value: &Value) -> Result<Duration, String> {
    let lease = values::time(value)?;
    (lease >= SHORTEST_LEASE)
        .then_some(lease)
        .ok_or("must be at least 100ms".into())
}
