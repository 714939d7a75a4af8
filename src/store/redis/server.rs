//! What a Redis server says of itself, and what that means for the promises.

use redis::InfoDict;
use siphasher::sip::SipHasher13;

use super::fault::Fault;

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

    pub fn has_log(&self) -> bool {
        self.fact("aof_enabled").as_deref() != Some("0")
    }

    /// Whether it has every step that it ever answered: it syncs each, and was never a replica.
    pub fn is_durable(&self) -> bool {
        self.has_log()
            && self.appendfsync.as_deref() == Some("always")
            && self.fact("second_repl_offset").as_deref() == Some("-1")
    }

    /// No key of longhold's has a time to live, so only the `allkeys` policies can evict one.
    pub fn check_eviction(&self) -> Result<(), Fault> {
        let has_limit = self.fact("maxmemory").is_some_and(|it| it != "0");
        match self.fact("maxmemory_policy") {
            Some(policy) if has_limit && policy.starts_with("allkeys") => {
                Err(Fault::Evicts(policy))
            }
            _ => Ok(()),
        }
    }

    /// A setting that would let it lose what was promised.
    pub fn risk(&self) -> Option<String> {
        Some(match self.appendfsync.as_deref() {
            _ if self.info.is_none() => {
                "it does not allow INFO, so nothing is known of its eviction or persistence".into()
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
