//! A Redis Cluster, whose hash slots a test can move.

use std::net::SocketAddr;

use socket2::Socket;

use super::redis::{Redis, reserve_port};
use super::replicated::{REPLICATION, Wiring, replicas_in_step};
use super::steps::eventually;

const SLOTS: usize = 16384;
/// A replica stays with its shard, and may be promoted however long it was cut off.
const SETTINGS: &str = "cluster-enabled yes
cluster-allow-replica-migration no
cluster-replica-validity-factor 0";

pub struct Sharded {
    /// The first primaries, and then a replica of each if there are any.
    pub servers: Vec<Redis>,
    shards: usize,
    fronts: Vec<SocketAddr>,
    ids: Vec<String>,
    _bus_ports: Vec<Socket>,
}

impl Sharded {
    /// Returns once every server finds the cluster whole.
    pub fn start(shards: usize, has_replicas: bool, wiring: &impl Wiring) -> Self {
        let count = shards * (1 + usize::from(has_replicas));
        let (buses, bus_ports): (Vec<_>, Vec<_>) = (0..count).map(|_| reserve_port()).unzip();
        let mut fronts = Vec::new();
        let start = |index: usize| {
            let name = format!("redis-{index}");
            Redis::configured(|address| {
                fronts.push(wiring.front(&name, address));
                let [own, front, bus] = [address, fronts[index], buses[index]].map(|it| it.port());
                let ports =
                    format!("port {own}\ncluster-announce-port {front}\ncluster-port {bus}");
                format!(
                    "{ports}\n{SETTINGS}\n{REPLICATION}\n{}",
                    wiring.settings(&name)
                )
            })
        };
        let servers = Vec::from_iter((0..count).map(start));
        let ids = Vec::from_iter(servers.iter().map(|it| it.ask::<String>("CLUSTER MYID")));
        for (index, server) in servers.iter().enumerate() {
            server.run(&format!("CLUSTER SET-CONFIG-EPOCH {}", index + 1));
            if index < shards {
                let [first, next] = [index, index + 1].map(|it| it * SLOTS / shards);
                server.run(&format!("CLUSTER ADDSLOTSRANGE {first} {}", next - 1));
            }
        }
        for (index, server) in servers.iter().enumerate() {
            for (front, bus) in fronts.iter().zip(&buses).take(index) {
                server.run(&format!(
                    "CLUSTER MEET 127.0.0.1 {} {}",
                    front.port(),
                    bus.port()
                ));
            }
        }
        for (replica, primary) in servers[shards..].iter().zip(&ids) {
            eventually("a replica finds its primary", || {
                (replica.try_ask::<()>(&format!("CLUSTER REPLICATE {primary}"))).is_some()
            });
        }
        let cluster = Sharded {
            servers,
            shards,
            fronts,
            ids,
            _bus_ports: bus_ports,
        };
        eventually("the cluster is whole", || cluster.primaries().is_some());
        cluster
    }

    /// `login` is empty, or ends in `@`.
    pub fn url(&self, login: &str) -> String {
        let servers = Vec::from_iter(self.fronts.iter().map(ToString::to_string));
        format!("redis+cluster://{login}{}", servers.join(","))
    }

    /// The index of each shard's primary, if every server is in step.
    pub fn primaries(&self) -> Option<Vec<usize>> {
        let replicas = self.servers.len() / self.shards - 1;
        let is_primary = |it: &usize| replicas_in_step(&self.servers[*it]) == Some(replicas);
        let primaries = Vec::from_iter((0..self.servers.len()).filter(is_primary));
        let is_ok = |it: &Redis| {
            (it.try_ask("CLUSTER INFO")).is_some_and(|it: String| it.contains("cluster_state:ok"))
        };
        (primaries.len() == self.shards && self.servers.iter().all(is_ok)).then_some(primaries)
    }

    /// The other server of a shard that has a replica.
    pub fn partner(&self, index: usize) -> usize {
        (index + self.shards) % self.servers.len()
    }

    /// The index of a slot's primary, once all the servers that answer agree on it.
    pub fn owner(&self, slot: u16) -> usize {
        let seen_by = |server: &Redis| {
            let nodes: String = server.try_ask("CLUSTER NODES")?;
            let line = nodes.lines().find(|it| lists_slot(it, slot));
            Some(line.and_then(|line| self.ids.iter().position(|id| line.starts_with(id))))
        };
        let mut owners = Vec::new();
        eventually("the servers agree on a slot's primary", || {
            owners = self.servers.iter().filter_map(seen_by).collect();
            owners.dedup();
            matches!(owners[..], [Some(_)])
        });
        owners[0].unwrap()
    }

    /// Moves a slot key by key, as `redis-cli --cluster reshard` does. `midway` runs after the first key.
    pub fn move_slot(&self, slot: u16, to: usize, midway: impl FnOnce()) {
        let (from, mut midway) = (self.owner(slot), Some(midway));
        let (source, target) = (&self.servers[from], &self.servers[to]);
        target.run(&format!(
            "CLUSTER SETSLOT {slot} IMPORTING {}",
            self.ids[from]
        ));
        source.run(&format!(
            "CLUSTER SETSLOT {slot} MIGRATING {}",
            self.ids[to]
        ));
        let migrate = format!("MIGRATE 127.0.0.1 {}  0 30000", target.address.port());
        loop {
            let most = if midway.is_some() { 1 } else { 100 };
            let keys: Vec<String> = source.ask(&format!("CLUSTER GETKEYSINSLOT {slot} {most}"));
            if keys.is_empty() {
                break;
            }
            source.run(&format!(
                "{migrate} AUTH2 harness harness KEYS {}",
                keys.join(" ")
            ));
            midway.take().into_iter().for_each(|it| it());
        }
        for server in [target, source] {
            server.run(&format!("CLUSTER SETSLOT {slot} NODE {}", self.ids[to]));
        }
    }
}

/// `line` is from `CLUSTER NODES`, which ends each with slots and ranges of them.
fn lists_slot(line: &str, slot: u16) -> bool {
    line.split(' ').skip(8).any(|range| {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        matches!((first.parse(), last.parse()), (Ok(first), Ok(last)) if (first..=last).contains(&slot))
    })
}
