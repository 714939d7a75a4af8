//! The faults. Nodes, Redis servers and sentinels each have one at a time, so faults of the three overlap.

use std::collections::BTreeMap;
use std::thread::{self, sleep};
use std::time::{Duration, Instant, SystemTime};

use anyhow::Result;
use nix::sys::signal::Signal;
use parking_lot::Mutex;

use super::Dice;
use super::network::{Break, Rule};
use super::rig::{LEASE, NODES, Rig, Servers};
use crate::support::redis::Redis;
use crate::support::replicated::replicas_in_step;
use crate::support::sharded::Sharded;

const EVERYONE: &[&str] = &[""];
/// The most milliseconds that a fault lasts. It is longer than a lease, and than the wait for a failover.
const LONGEST_FAULT: usize = 3500;

pub struct Faults<'a> {
    rig: &'a Rig,
    counts: Mutex<Counts>,
    /// Says whether to go on, given how many faults have begun.
    wants_more: &'a (dyn Fn(usize) -> bool + Sync),
}

#[derive(Default)]
pub struct Counts {
    pub begun: usize,
    pub by_kind: BTreeMap<&'static str, usize>,
    /// How often a shard had another primary after a fault.
    pub failovers: usize,
}

type Fault<'a> = (&'static str, &'a dyn Fn());

/// Returns with every fault undone.
pub fn inject(
    rig: &Rig,
    seed: &str,
    wants_more: &(dyn Fn(usize) -> bool + Sync),
) -> Result<Counts> {
    let faults = Faults {
        rig,
        counts: Mutex::default(),
        wants_more,
    };
    let dice = |lane| Dice::new(format!("{seed} {lane}"));
    thread::scope(|scope| {
        scope.spawn(|| faults.on_nodes(&dice("nodes")));
        scope.spawn(|| faults.on_sentinels(&dice("sentinels")));
        faults.on_servers(&dice("servers"))
    })?;
    Ok(faults.counts.into_inner())
}

impl Faults<'_> {
    /// Makes one of `choices`, unless there have been enough.
    fn make_one(&self, dice: &Dice, party: &str, choices: &[Fault]) -> bool {
        let (kind, fault) = choices[dice.roll(choices.len())];
        let mut counts = self.counts.lock();
        if !(self.wants_more)(counts.begun) {
            return false;
        }
        counts.begun += 1;
        *counts.by_kind.entry(kind).or_default() += 1;
        drop(counts);
        let began = humantime::format_rfc3339_millis(SystemTime::now());
        fault();
        let ended = humantime::format_rfc3339_millis(SystemTime::now());
        self.rig
            .note("faults", [format!("{began} to {ended}: {kind} ({party})")]);
        true
    }

    fn break_links(
        &self,
        party: &str,
        others: &'static [&'static str],
        how: Break,
        wait: impl FnOnce(),
    ) {
        let party = party.into();
        self.rig.network.during(Rule { party, others, how }, wait);
    }

    fn on_nodes(&self, dice: &Dice) {
        loop {
            pause(dice, 6000);
            let (index, wait) = (dice.roll(NODES), || pause(dice, LONGEST_FAULT));
            let (node, name) = (&self.rig.nodes[index], format!("node-{index}"));
            let kill = || {
                let living = node.lock().take().expect("a living node");
                self.rig.note(&name, living.log());
                let launch = living.kill();
                wait();
                let started = launch.start();
                self.rig.addresses.lock()[index] = started.address;
                *node.lock() = Some(started);
            };
            let signal = |signal| node.lock().as_ref().expect("a living node").signal(signal);
            let stall = || {
                signal(Signal::SIGSTOP);
                wait();
                signal(Signal::SIGCONT);
            };
            let break_links = |how| self.break_links(&name, EVERYONE, how, wait);
            let choices: [Fault; _] = [
                ("a node killed", &kill),
                ("a node killed", &kill),
                ("a node stalled", &stall),
                ("a node's links cut", &|| break_links(Break::Cut)),
                ("a node's links stalled", &|| break_links(Break::Stall)),
            ];
            if !self.make_one(dice, &name, &choices) {
                return;
            }
        }
    }

    fn on_sentinels(&self, dice: &Dice) {
        let Servers::Sentinel(group) = &self.rig.store else {
            return;
        };
        loop {
            pause(dice, 12000);
            let (index, wait) = (dice.roll(group.sentinels.len()), || {
                pause(dice, LONGEST_FAULT);
            });
            let name = format!("sentinel-{index}");
            let kill = || {
                group.sentinels[index].kill();
                wait();
                group.restart_sentinel(index);
            };
            let break_links = |how| self.break_links(&name, EVERYONE, how, wait);
            let choices: [Fault; _] = [
                ("a sentinel killed", &kill),
                ("a sentinel's links cut", &|| break_links(Break::Cut)),
                ("a sentinel's links stalled", &|| break_links(Break::Stall)),
            ];
            if !self.make_one(dice, &name, &choices) {
                return;
            }
        }
    }

    fn on_servers(&self, dice: &Dice) -> Result<()> {
        let mut primaries = self.rig.repaired()?;
        loop {
            // No dead node is found out until the store has been up for a lease, and until then no queue moves.
            sleep(LEASE);
            self.rig.await_reports()?;
            pause(dice, 1000);
            let earlier = std::mem::replace(&mut primaries, self.rig.repaired()?);
            self.counts.lock().failovers +=
                earlier.iter().filter(|it| !primaries.contains(it)).count();
            if !self.on_a_server(dice, &primaries) {
                return Ok(());
            }
            self.rig.repaired()?;
        }
    }

    fn on_a_server(&self, dice: &Dice, primaries: &[usize]) -> bool {
        let (servers, wait) = (self.rig.servers(), || pause(dice, LONGEST_FAULT));
        let index = primaries[dice.roll(primaries.len())];
        let replica = match &self.rig.store {
            Servers::Sentinel(_) => (index + 1 + dice.roll(servers.len() - 1)) % servers.len(),
            Servers::Cluster(cluster) => cluster.partner(index),
        };
        let (primary, name) = (&servers[index], format!("redis-{index}"));
        let kill = |server: &Redis| {
            server.kill();
            wait();
            server.restart();
        };
        let stall = || {
            primary.pause();
            wait();
            primary.resume();
        };
        let lose = || {
            self.break_links(&name, &["redis"], Break::Cut, || {
                sleep(Duration::from_millis(400));
                primary.kill();
            });
            sleep(Duration::from_millis(LONGEST_FAULT as u64));
            primary.restart();
        };
        let fail_over = || {
            match &self.rig.store {
                Servers::Sentinel(group) => group.fail_over(),
                Servers::Cluster(_) => _ = servers[replica].try_ask::<()>("CLUSTER FAILOVER"),
            }
            // Either may give up. A cluster does so within five seconds.
            let began = Instant::now();
            while replicas_in_step(primary).is_some() && began.elapsed() < Duration::from_secs(6) {
                sleep(Duration::from_millis(50));
            }
        };
        let break_links = |others, how| self.break_links(&name, others, how, wait);
        let choices: [Fault; _] = [
            ("a primary killed", &|| kill(primary)),
            ("a primary killed while its replicas lag", &lose),
            ("a primary killed while its replicas lag", &lose),
            ("a primary stalled", &stall),
            ("a primary's links cut", &|| {
                break_links(EVERYONE, Break::Cut);
            }),
            ("a primary's links stalled", &|| {
                break_links(EVERYONE, Break::Stall);
            }),
            ("a primary that only nodes can reach", &|| {
                break_links(&["redis", "sentinel"], Break::Stall);
            }),
            ("a replica killed", &|| kill(&servers[replica])),
            ("a failover by command", &fail_over),
        ];
        match &self.rig.store {
            Servers::Cluster(cluster) if dice.roll(5) == 0 => {
                let reshard = || move_a_slot(cluster, primaries, dice);
                self.make_one(dice, &name, &[("a hash slot moved", &reshard)])
            }
            _ => self.make_one(dice, &name, &choices),
        }
    }
}

/// Moves the slot of some job.
fn move_a_slot(cluster: &Sharded, primaries: &[usize], dice: &Dice) {
    let queues = |it: &usize| cluster.servers[*it].ask::<Vec<String>>("KEYS *:history");
    let mut keys = Vec::from_iter(primaries.iter().flat_map(queues));
    keys.sort();
    keys.push("longhold:{jobs}:format".into());
    let key = &keys[dice.roll(keys.len())];
    let slot = cluster.servers[0].ask(&format!("CLUSTER KEYSLOT {key}"));
    let owner = cluster.owner(slot);
    let others = Vec::from_iter(primaries.iter().filter(|it| **it != owner));
    cluster.move_slot(slot, *others[dice.roll(others.len())], || pause(dice, 1500));
    cluster.owner(slot);
}

fn pause(dice: &Dice, most_millis: usize) {
    sleep(Duration::from_millis(dice.roll(most_millis) as u64));
}
