//! The harness of the black-box tests: the real binary, a scripted upstream and a raw client.
//!
//! Everything is blocking and speaks HTTP/1.1 by hand, so that a test sees the exact bytes and decides
//! the order of events itself. A test waits on what a user can see: a response, a call at the upstream,
//! a metric or `/jobs`. It reads the log only if the log is its subject, or if nothing else shows the event.
//!
//! ```ignore
//! let upstream = Upstream::start();
//! let proxy = Proxy::start(&upstream, "hold = '50ms'");
//! let redirect = proxy.fetch(get("/report"));
//! upstream.call().ok("done");
//! proxy.follow(redirect).assert_ok("done");
//! ```

// Each test binary uses its own part of the harness.
#![allow(dead_code, unused_imports, unused_macros)]

pub mod admin;
pub mod browser;
pub mod checking;
mod client;
pub mod downloads;
pub mod files;
pub mod http2;
pub mod jobs;
mod journal;
mod message;
pub mod metrics;
pub mod nodes;
pub mod old_tls;
mod proxy;
pub mod redis;
pub mod relay;
pub mod replicated;
pub mod rig;
pub mod sharded;
pub mod steps;
#[macro_use]
pub mod stores;
pub mod tickets;
pub mod tls;
pub mod trickles;
mod upstream;
pub mod webhooks;
mod wire;

use std::time::Duration;

pub use client::Client;
pub use message::{Message, get, post, reply, request};
pub use proxy::{Exit, Launch, Proxy};
pub use upstream::{Call, Upstream};
pub use wire::Wire;

/// The deadline of every wait. Only a failing test ever reaches it.
pub const PATIENCE: Duration = Duration::from_secs(30);

/// Bytes whose period is a prime, so that a lost, repeated or reordered block changes them.
pub fn pattern(length: usize) -> Vec<u8> {
    let period: Vec<u8> = (0..251).collect();
    let mut bytes = period.repeat(length / period.len() + 1);
    bytes.truncate(length);
    bytes
}

/// A number below `bound` that depends only on the seed.
pub fn seeded(seed: &str, bound: u64) -> u64 {
    let hash = blake3::hash(seed.as_bytes());
    u64::from_le_bytes(*hash.as_bytes().first_chunk().unwrap()) % bound
}
