//! A primary with its replicas, and the sentinels that watch them.

use std::net::SocketAddr;

use redis::InfoDict;

use super::redis::Redis;
use super::steps::eventually;

/// The name under which the sentinels monitor the primary.
pub const NAME: &str = "main";
/// A full copy begins at once.
pub const REPLICATION: &str = "repl-diskless-sync-delay 0";
/// Sentinels that look and speak several times a second, and never pause for a machine that is busy.
const QUICK_SENTINEL: &str =
    "SENTINEL DEBUG INFO-PERIOD 200 PUBLISH-PERIOD 200 ASK-PERIOD 200 TILT-TRIGGER 600000";

/// How each server is set up and reached. Servers are named `redis-N` and `sentinel-N`.
pub trait Wiring {
    /// More lines for its config.
    fn settings(&self, name: &str) -> String;

    /// Where the others find a server that listens at `address`.
    fn front(&self, _name: &str, address: SocketAddr) -> SocketAddr {
        address
    }
}

/// Nothing is synced, and no server is taken for dead until a test asks for that.
pub struct Direct;

impl Wiring for Direct {
    fn settings(&self, name: &str) -> String {
        match name.starts_with("sentinel") {
            true => format!("sentinel down-after-milliseconds {NAME} 600000"),
            false => "appendonly no\ncluster-node-timeout 600000".into(),
        }
    }
}

pub struct Replicated {
    /// The first begins as the primary.
    pub servers: Vec<Redis>,
    pub sentinels: Vec<Redis>,
    fronts: Vec<SocketAddr>,
    sentinel_fronts: Vec<SocketAddr>,
}

impl Replicated {
    /// Returns once a failover could be made.
    pub fn start(replicas: usize, sentinels: usize, wiring: &impl Wiring) -> Self {
        let mut group = Replicated {
            servers: Vec::new(),
            sentinels: Vec::new(),
            fronts: Vec::new(),
            sentinel_fronts: Vec::new(),
        };
        (0..=replicas).for_each(|it| group.add_server(&format!("redis-{it}"), wiring));
        eventually("the replicas have a copy", || group.primary().is_some());
        for index in 0..sentinels {
            group.add_sentinel(&format!("sentinel-{index}"), sentinels / 2 + 1, wiring);
        }
        eventually("the sentinels know all the servers", || {
            let knows = |it: &Redis, what, count: usize| {
                let found = it.ask::<Vec<redis::Value>>(&format!("SENTINEL {what} {NAME}"));
                found.len() == count
            };
            let mut all = group.sentinels.iter();
            all.all(|it| knows(it, "REPLICAS", replicas) && knows(it, "SENTINELS", sentinels - 1))
        });
        group
    }

    fn add_server(&mut self, name: &str, wiring: &impl Wiring) {
        let primary = self.fronts.first().map(|it| it.port());
        let role = primary.map_or(String::new(), |it| format!("replicaof 127.0.0.1 {it}"));
        self.servers.push(Redis::configured(|address| {
            let (front, own) = (wiring.front(name, address), wiring.settings(name));
            self.fronts.push(front);
            let ports = format!(
                "port {}\nreplica-announce-port {}",
                address.port(),
                front.port()
            );
            format!("{ports}\n{REPLICATION}\n{role}\n{own}")
        }));
    }

    fn add_sentinel(&mut self, name: &str, quorum: usize, wiring: &impl Wiring) {
        let monitor = format!(
            "sentinel monitor {NAME} 127.0.0.1 {} {quorum}",
            self.fronts[0].port()
        );
        let sentinel = Redis::configured(|address| {
            let (front, own) = (wiring.front(name, address), wiring.settings(name));
            self.sentinel_fronts.push(front);
            let ports = format!(
                "port {}\nsentinel announce-port {}",
                address.port(),
                front.port()
            );
            format!("{ports}\n{monitor}\nsentinel failover-timeout {NAME} 2000\n{own}")
        });
        sentinel.run(QUICK_SENTINEL);
        self.sentinels.push(sentinel);
    }

    pub fn restart_sentinel(&self, index: usize) {
        self.sentinels[index].restart();
        self.sentinels[index].run(QUICK_SENTINEL);
    }

    /// `login` is empty, or ends in `@`.
    pub fn url(&self, login: &str) -> String {
        let sentinels = Vec::from_iter(self.sentinel_fronts.iter().map(ToString::to_string));
        format!("redis+sentinel://{login}{}/{NAME}", sentinels.join(","))
    }

    /// The index of the server that all the others follow, if there is one and no sentinel names another.
    pub fn primary(&self) -> Option<usize> {
        let replicas = self.servers.len() - 1;
        let index = (self.servers.iter()).position(|it| replicas_in_step(it) == Some(replicas))?;
        let ask = format!("SENTINEL GET-MASTER-ADDR-BY-NAME {NAME}");
        let mut named = self.sentinels.iter().filter_map(|it| it.try_ask(&ask));
        (named.all(|(_, port): (String, u16)| port == self.fronts[index].port())).then_some(index)
    }

    /// Has a sentinel promote a replica, whether or not the primary is alive.
    pub fn fail_over(&self) {
        eventually("a sentinel begins a failover", || {
            let ask = format!("SENTINEL FAILOVER {NAME}");
            self.sentinels
                .iter()
                .any(|it| it.try_ask::<()>(&ask).is_some())
        });
    }
}

/// How many replicas have a whole copy. `None` unless the server is a primary, and answers.
pub fn replicas_in_step(server: &Redis) -> Option<usize> {
    let info: InfoDict = server.try_ask("INFO replication")?;
    let replicas = (0..).map_while(|it| info.get::<String>(&format!("slave{it}")));
    let in_step = replicas.filter(|it| it.contains("state=online"));
    (info.get::<String>("role")? == "master").then(|| in_step.count())
}
