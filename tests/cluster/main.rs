//! Black-box tests of several nodes on one Redis. Each starts its own `redis-server`, or several.

#[macro_use]
#[path = "../support/mod.rs"]
mod support;

mod across;
mod eviction;
mod handover;
mod keys;
mod late_start;
mod leases;
mod loss;
mod outage;
mod queue;
mod repeats;
mod replicas;
mod sentinel;
mod setup;
mod shards;
mod try_failover;
