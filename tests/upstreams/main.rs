//! Black-box tests of upstreams as they are deployed: restarts, several servers, rates, retries, tenants,
//! pauses, edits and Unix sockets. Those on Redis need `redis-server`, and are ignored by default.

#[macro_use]
#[path = "../support/mod.rs"]
mod support;

use support::{checking, files, nodes, rig, steps, stores, tickets};

// What the tests stand on.
#[allow(dead_code)]
#[path = "../jobs/events.rs"]
mod events;
mod queues;
mod server;

// The tests.
mod cluster;
mod config;
mod edits;
mod health;
mod outage;
mod pause;
mod rate;
mod reports;
mod retry;
mod secrets;
mod servers;
mod tenants;
mod unix;
