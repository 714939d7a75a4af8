//! What a Redis server says of itself, and what that means for the promises.

use redis::InfoDict;
use siphasher::sip::SipHasher13;

use super::fault::{Fault, OLDEST_VERSION};
use crate::config::{Redis, RedisUrl, Topology};

pub struct Server {
    /// `None` if it does not allow INFO.
    info: Option<InfoDict>,
    appendfsync: Option<String>,
}

impl Server {
    pub fn new(info: Option<InfoDict>, appendfsync: Option<String>) -> Server {
        Server { info, appendfsync }
    }

    /// Changes at a restart and at a failover, which are when data can be lost.
    pub fn id(&self) -> Option<u64> {
        let names = self.fact("run_id")? + &self.fact("master_replid2").unwrap_or_default();
        // Lua's numbers are exact up to 53 bits.
        Some(SipHasher13::new().hash(names.as_bytes()) >> 12)
    }

    fn has_log(&self) -> bool {
        self.fact("aof_enabled").as_deref() != Some("0")
    }

    /// Whether its data comes from its own log, and not from a snapshot or another server. A restart hides
    /// that it was once a replica, so no server counts where failovers are to be expected.
    pub fn has_own_log(&self, settings: &Redis) -> bool {
        let may_fail_over = settings.url.topology != Topology::Single || settings.replicas > 0;
        let was_replica = self.fact("second_repl_offset").is_some_and(|it| it != "-1");
        self.has_log() && !was_replica && !may_fail_over
    }

    /// Whether it has every step that it ever answered.
    pub fn is_durable(&self, settings: &Redis) -> bool {
        self.info.is_some()
            && self.has_own_log(settings)
            && self.appendfsync.as_deref() == Some("always")
    }

    pub fn replicas(&self) -> Option<usize> {
        self.info.as_ref()?.get("connected_slaves")
    }

    /// `standalone`, `cluster` or `sentinel`. Valkey has its own name for this.
    pub fn mode(&self) -> Option<String> {
        self.fact("redis_mode").or(self.fact("server_mode"))
    }

    /// Whether it is what the URL says, and new enough.
    pub fn check_kind(&self, url: &RedisUrl) -> Result<(), Fault> {
        let major = |version: &String| version.split('.').next()?.parse::<u32>().ok();
        let is_old = |it: &String| major(it).is_some_and(|it| it < OLDEST_VERSION);
        if let Some(old) = self.fact("redis_version").filter(is_old) {
            return Err(Fault::Old(old));
        }
        let redis = if url.is_tls { "rediss" } else { "redis" };
        Err(Fault::Redis(
            match (self.mode().as_deref(), &url.topology) {
                (Some("sentinel"), _) => format!("it is a sentinel; write {redis}+sentinel://"),
                (Some("standalone"), Topology::Cluster) => {
                    format!("it is not part of a cluster; write {redis}://")
                }
                _ => return Ok(()),
            },
        ))
    }

    /// Whether it can take steps now, and keep them.
    pub fn check_fitness(&self, settings: &Redis) -> Result<(), Fault> {
        self.check_eviction()?;
        if self.fact("role").as_deref() == Some("slave") {
            return Err(Fault::ReadOnly);
        }
        match self.replicas() {
            Some(count) if count < settings.replicas => {
                Err(Fault::TooFewReplicas(settings.replicas))
            }
            _ => Ok(()),
        }
    }

    /// No key of longhold's has a time to live, so only the `allkeys` policies can evict one.
    fn check_eviction(&self) -> Result<(), Fault> {
        let has_limit = self.fact("maxmemory").is_some_and(|it| it != "0");
        match self.fact("maxmemory_policy") {
            Some(policy) if has_limit && policy.starts_with("allkeys") => {
                Err(Fault::Evicts(policy))
            }
            _ => Ok(()),
        }
    }

    /// The settings that would let it lose what was promised.
    pub fn risks(&self, settings: &Redis) -> impl Iterator<Item = String> {
        let may_lag = settings.replicas == 0 && self.replicas().is_some_and(|it| it > 0);
        let lag =
            "a failover to one of its replicas may lose the latest jobs; set `store_replicas`";
        self.persistence_risk()
            .into_iter()
            .chain(may_lag.then(|| lag.into()))
    }

    fn persistence_risk(&self) -> Option<String> {
        Some(match self.appendfsync.as_deref() {
            _ if self.info.is_none() => {
                let sync = self.appendfsync.as_ref().map_or(", appendfsync", |_| "");
                format!(
                    "it does not allow INFO, so its appendonly{sync}, maxmemory and \
                     maxmemory-policy could not be checked; allow info and config|get"
                )
            }
            _ if !self.has_log() => {
                "appendonly is off, so its restart loses jobs; turn it on".into()
            }
            Some(sync @ ("everysec" | "no")) => format!(
                "its appendfsync is {sync}, so a crash of its host loses the latest jobs; set always"
            ),
            Some(_) => return None,
            None => {
                "it does not allow CONFIG GET, so its appendfsync is not known, and queued writes \
                     will not outlast its crash together with a node's; allow config|get"
                    .into()
            }
        })
    }

    fn fact(&self, name: &str) -> Option<String> {
        self.info.as_ref()?.get(name)
    }
}
