//! What one trial runs on: a replicated Redis, three nodes, and their upstreams.

use std::collections::BTreeMap;
use std::fs;
use std::net::SocketAddr;
use std::path::Path;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use parking_lot::Mutex;

use super::network::{Network, PASSWORD};
use super::{Plan, Setup};
use crate::support::redis::Redis;
use crate::support::replicated::Replicated;
use crate::support::sharded::Sharded;
use crate::support::{Launch, Proxy};

pub const NODES: usize = 3;
pub const LEASE: Duration = Duration::from_secs(2);
/// Each has an upstream of its own.
pub const ROUTES: [&str; 3] = ["/reports", "/orders", KEYED];
pub const KEYED: &str = "/payments";
/// How long Redis and the nodes have to recover after a fault.
const LONGEST_REPAIR: Duration = Duration::from_secs(90);

pub struct Rig {
    pub network: Network,
    pub store: Servers,
    /// `None` while one is dead.
    pub nodes: [Mutex<Option<Proxy>>; NODES],
    /// Where each node listens, or last did.
    pub addresses: Mutex<Vec<SocketAddr>>,
    /// The faults, and the logs of nodes that were killed, by name.
    notes: Mutex<BTreeMap<String, Vec<String>>>,
}

pub enum Servers {
    Sentinel(Replicated),
    Cluster(Sharded),
}

impl Rig {
    pub fn start(plan: &Plan, upstreams: &[SocketAddr]) -> Rig {
        let network = Network::new();
        let store = match plan.setup {
            Setup::Cluster => Servers::Cluster(Sharded::start(3, true, &network)),
            setup => Servers::Sentinel(Replicated::start(setup.replicas(), 3, &network)),
        };
        let nodes: [_; NODES] = std::array::from_fn(|index| {
            let login = format!("node-{index}:{PASSWORD}@");
            let url = match &store {
                Servers::Sentinel(it) => it.url(&login),
                Servers::Cluster(it) => it.url(&login),
            };
            let launch = Launch::new(&["serve", "--config", "longhold.toml"]);
            launch
                .file("longhold.toml", config(plan, &url, upstreams))
                .start()
        });
        Rig {
            addresses: Mutex::new(nodes.iter().map(|it| it.address).collect()),
            nodes: nodes.map(|it| Mutex::new(Some(it))),
            notes: Mutex::default(),
            network,
            store,
        }
    }

    pub fn servers(&self) -> &[Redis] {
        match &self.store {
            Servers::Sentinel(it) => &it.servers,
            Servers::Cluster(it) => &it.servers,
        }
    }

    pub fn note(&self, name: &str, lines: impl IntoIterator<Item = String>) {
        self.notes
            .lock()
            .entry(name.into())
            .or_default()
            .extend(lines);
    }

    pub fn save_logs(&self, folder: &Path) -> Result<()> {
        for (index, node) in self.nodes.iter().enumerate() {
            self.note(
                &format!("node-{index}"),
                node.lock().iter().flat_map(Proxy::log),
            );
        }
        let sentinels = match &self.store {
            Servers::Sentinel(it) => &it.sentinels[..],
            Servers::Cluster(_) => &[],
        };
        for (kind, servers) in [("redis", self.servers()), ("sentinel", sentinels)] {
            (servers.iter().enumerate())
                .for_each(|(index, it)| self.note(&format!("{kind}-{index}"), it.log()));
        }
        fs::create_dir_all(folder)?;
        let notes = self.notes.lock();
        Ok(notes
            .iter()
            .try_for_each(|(name, lines)| fs::write(folder.join(name), lines.join("\n")))?)
    }

    /// Waits until every replica follows its primary again, and returns the primaries' indexes.
    pub fn repaired(&self) -> Result<Vec<usize>> {
        await_some("Redis did not repair itself", || {
            let primaries = match &self.store {
                Servers::Sentinel(it) => it.primary().map(|it| vec![it]),
                Servers::Cluster(it) => it.primaries(),
            };
            primaries.filter(|_| self.servers().iter().all(has_whole_log))
        })
    }

    /// Waits until every node has reported on the last failover, or has lapsed.
    pub fn await_reports(&self) -> Result<()> {
        let is_checking = |server: &Redis| {
            let keys: Vec<String> = server.try_ask("KEYS *:totals").unwrap_or_default();
            (keys.iter())
                .any(|it| server.try_ask(&format!("HEXISTS {it} check_through")) == Some(true))
        };
        await_some("the queues did not move again", || {
            (!self.servers().iter().any(is_checking)).then_some(())
        })
    }
}

fn await_some<T>(otherwise: &str, look: impl Fn() -> Option<T>) -> Result<T> {
    let began = Instant::now();
    loop {
        if let Some(found) = look() {
            return Ok(found);
        }
        ensure!(began.elapsed() < LONGEST_REPAIR, "{otherwise}");
        thread::sleep(Duration::from_millis(100));
    }
}

/// After a full copy a replica writes its log anew. Until then a restart would leave it with old data.
fn has_whole_log(server: &Redis) -> bool {
    let is_done = [
        "aof_rewrite_in_progress:0",
        "aof_rewrite_scheduled:0",
        "\nloading:0",
    ];
    (server.try_ask("INFO persistence"))
        .is_some_and(|info: String| is_done.iter().all(|it| info.contains(it)))
}

/// A planted config breaks each promise that the checker holds it to.
fn config(plan: &Plan, store: &str, upstreams: &[SocketAddr]) -> String {
    let mut config = format!(
        "listen = '127.0.0.1:0'\nthreads = 1\nstore = '{store}'\nlease = '{LEASE:?}'\nconcurrency = 6
         first_hold = '100ms'\nhold = '500ms'\nresult_ttl = '10m'\n"
    );
    config += &match plan.is_planted {
        true => "rerun_interrupted = true\nidentity = []\n".into(),
        false => format!("store_replicas = {}\n", plan.setup.store_replicas()),
    };
    for (route, upstream) in ROUTES.iter().zip(upstreams) {
        let name = &route[1..];
        config += &format!("[upstreams.{name}]\nservers = ['http://{upstream}']\n");
        config += &format!("[[route]]\npath = '{route}'\nupstream = '{name}'\n");
        if *route == KEYED {
            config += "idempotency = true\nidentity = ['header:Authorization']\n";
        }
    }
    config
}
