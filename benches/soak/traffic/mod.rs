//! The kinds of visit, and the pace at which each begins.

mod bad_clients;
mod calls;
mod faults;
mod jobs;
mod sharing;
mod visit;

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use anyhow::{Result, anyhow};
use futures_util::future::{BoxFuture, join_all};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until, timeout};

use crate::client::Protocol::{self, Http1, Http2};
use crate::report::Cell;
use crate::support::seeded;
use crate::tally::Tally;
pub use visit::{RunContext, Visit};

const MIB: usize = 1 << 20;
/// A visit that takes longer has lost its answer.
const LONGEST_VISIT: Duration = Duration::from_secs(60);
/// The most visits of one kind at once, which bounds the driver when longhold falls behind.
const MOST_VISITS: usize = 500;
/// The longest time between two visits of a kind, so that rare kinds still run at a low pace.
const LONGEST_PERIOD: Duration = Duration::from_millis(7500);

const BOTH: &[Protocol] = &[Http1, Http2];

struct Kind {
    name: &'static str,
    per_minute: u32,
    /// Successive visits take these in turn.
    protocols: &'static [Protocol],
    run: fn(Visit) -> BoxFuture<'static, Result<()>>,
}

macro_rules! kinds {
    ($($name:literal, $per_minute:literal, $protocols:expr, $run:path;)*) => {
        &[$(Kind {
            name: $name,
            per_minute: $per_minute,
            protocols: $protocols,
            run: |visit| Box::pin($run(visit)),
        }),*]
    };
}

/// These end as soon as the upstream has answered.
const PROMPT_KINDS: &[Kind] = kinds! {
    "quick reads", 6000, BOTH, calls::quick_read;
    "quick writes", 2400, BOTH, calls::quick_write;
    "chains of several hops", 300, BOTH, calls::chain;
    "calls that end about when their hold does", 300, BOTH, calls::ends_with_hold;
    "`block` mode", 60, BOTH, calls::blocked;
    "`pass` mode", 1200, BOTH, calls::passed;
    "event streams", 120, BOTH, calls::event_stream;
    "large uploads", 30, BOTH, calls::large_upload;
    "large downloads", 30, BOTH, calls::large_download;
    "calls on routes that move or go", 240, BOTH, calls::on_changing_route;
    "joined reads", 120, BOTH, sharing::joined;
    "three callers on one URL", 120, BOTH, sharing::distinct_callers;
    "joined reads that set a cookie", 60, BOTH, sharing::cookies;
    "cached reads", 60, BOTH, sharing::cached;
    "`Idempotency-Key` repeats", 120, BOTH, sharing::keyed;
    "the job API", 120, BOTH, jobs::polled;
    "cancels of a running job", 60, BOTH, jobs::cancelled;
    "queues, with a cancel", 30, BOTH, jobs::queued;
    "callbacks", 120, BOTH, jobs::called_back;
    "batches", 60, BOTH, jobs::batch;
    "clients that leave while held", 120, BOTH, bad_clients::leave_while_held;
    "clients that leave in a download", 30, BOTH, bad_clients::leave_in_download;
    "clients that never follow", 120, BOTH, bad_clients::never_follow;
    "upstreams that close", 120, BOTH, faults::closed;
    "upstreams that cut a body", 60, BOTH, faults::cut;
    "upstreams that cut a stream", 60, BOTH, faults::cut_stream;
    "an operator's polls", 120, &[Http1], jobs::operator;
};

/// These last until one of longhold's timeouts has passed, which takes seconds.
const TIMEOUT_KINDS: &[Kind] = kinds! {
    "stalled heads", 30, &[Http1], bad_clients::stall_in_head;
    "stalled uploads", 20, BOTH, bad_clients::stall_in_upload;
    "stalled downloads", 8, BOTH, bad_clients::stall_in_download;
    "upstreams that hang", 60, BOTH, faults::hung;
};

fn all_kinds() -> impl Iterator<Item = &'static Kind> {
    PROMPT_KINDS.iter().chain(TIMEOUT_KINDS)
}

/// Returns once the last visit has ended.
pub async fn until(end: Instant, percent: u32, context: &Arc<RunContext>) {
    let pace = |kind: &'static Kind| tokio::spawn(kind.pace(end, percent, context.clone()));
    for paced in join_all(all_kinds().map(pace)).await {
        if let Err(panic) = paced {
            context.tally.fault(panic.to_string());
        }
    }
}

/// Makes one visit of each prompt kind on each of its protocols, all at once.
pub async fn once_each(context: &Arc<RunContext>) {
    let visits = PROMPT_KINDS.iter().flat_map(|kind| {
        kind.protocols.iter().enumerate().map(|(turn, &protocol)| {
            kind.visit(
                context.clone(),
                protocol,
                format!("{}, visit {turn}", kind.name),
            )
        })
    });
    join_all(visits).await;
}

/// A kind that never succeeded on one of its protocols fails the run.
pub fn cells(tally: &Tally) -> impl Iterator<Item = Cell> {
    all_kinds().map(|kind| {
        let counts = || kind.protocols.iter().map(|&it| tally.visits(kind.name, it));
        let text: Vec<String> = counts().map(|count| count.to_string()).collect();
        Cell::check(kind.name, text.join(" + "), counts().all(|count| count > 0))
    })
}

impl Kind {
    async fn pace(&'static self, end: Instant, percent: u32, context: Arc<RunContext>) {
        let period = Duration::from_secs(60) * 100 / (self.per_minute * percent);
        let (began, period) = (Instant::now(), period.min(LONGEST_PERIOD));
        let mut visits = JoinSet::new();
        for (turn, &protocol) in (0..).zip(self.protocols.iter().cycle()) {
            let seed = format!("{}, visit {turn}", self.name);
            // A visit starts anywhere in its period, so that the kinds overlap differently each time.
            let due = began + period * turn + period * seeded(&seed, 1000) as u32 / 1000;
            if due >= end || context.tally.has_seen_enough() {
                break;
            }
            sleep_until(due).await;
            let lag_ms = due.elapsed().as_millis() as usize;
            context.tally.worst_lag_ms.fetch_max(lag_ms, Relaxed);
            while let Some(ended) = visits.try_join_next() {
                ended.expect("a visit should not panic");
            }
            if visits.len() < MOST_VISITS {
                visits.spawn(self.visit(context.clone(), protocol, seed));
            } else {
                let fault = format!("{seed}: {MOST_VISITS} others still wait");
                context.tally.fault(fault);
            }
        }
        visits.join_all().await;
    }

    async fn visit(&self, context: Arc<RunContext>, protocol: Protocol, seed: String) {
        let visit = (self.run)(Visit::new(&context, protocol, seed.clone()));
        let outcome = timeout(LONGEST_VISIT, visit).await;
        match outcome.unwrap_or_else(|_| Err(anyhow!("no end after {LONGEST_VISIT:?}"))) {
            Ok(()) => context.tally.note_visit(self.name, protocol),
            Err(error) => context
                .tally
                .fault(format!("{seed}, {protocol:?}: {error:#}")),
        }
    }
}
