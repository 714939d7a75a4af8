//! Everything that traffic takes, and that must be given back once it has stopped.

use std::fs;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use tokio::task::block_in_place;
use tokio::time::{sleep, timeout};

use crate::client::{Client, Protocol};
use crate::order::get;
use crate::report::Cell;
use crate::store::OpenStore;
use crate::support::{PATIENCE, Proxy};
use crate::tally::Tally;

/// The longest-lived record is a do-not-join mark, at two minutes.
const LONGEST_SETTLING: Duration = Duration::from_secs(150);

/// Each gauge's row in the table, and the prefix of its lines in `/metrics`.
const GAUGES: [(&str, &str); 6] = [
    ("client connections", "longhold_connections"),
    (
        "bytes against `limits.memory`",
        "longhold_used_bytes{limit=\"memory\"}",
    ),
    (
        "bytes against `limits.disk`",
        "longhold_used_bytes{limit=\"disk\"}",
    ),
    ("queued jobs", "longhold_queued_jobs"),
    ("running calls", "longhold_running_calls"),
    ("uncollected results", "longhold_uncollected_results"),
];

pub struct LeakCheck<'a> {
    proxy: &'a Proxy,
    store: &'a OpenStore,
    admin: SocketAddr,
    descriptors_at_start: usize,
    measures: Vec<Measure>,
}

struct Measure {
    name: &'static str,
    /// None where the store has no such thing.
    now: Option<u64>,
    peak: u64,
}

impl<'a> LeakCheck<'a> {
    /// Call this before the first connection, since it counts the descriptors that are open at rest.
    pub async fn new(proxy: &'a Proxy, store: &'a OpenStore, admin: SocketAddr) -> Result<Self> {
        // longhold's threads are still opening their descriptors when it logs that it is listening.
        sleep(Duration::from_secs(2)).await;
        Ok(Self {
            proxy,
            store,
            admin,
            descriptors_at_start: descriptors(proxy)?.len(),
            measures: Vec::new(),
        })
    }

    pub async fn look(&mut self) -> Result<()> {
        // Descriptors are counted first, since the scrape takes a descriptor itself.
        let open = descriptors(self.proxy)?;
        let more = open.len().saturating_sub(self.descriptors_at_start);
        self.note("descriptors above the start", Some(more as u64));
        let is_nameless = |it: &&PathBuf| it.to_string_lossy().ends_with("(deleted)");
        let nameless = open.iter().filter(is_nameless).count();
        self.note("temporary files", Some(nameless as u64));

        let admin = Client::new(self.admin, Protocol::Http1, &[]);
        let scrape = timeout(PATIENCE, admin.fetch(get("/metrics"))).await??;
        let metrics = scrape.expect_status(200)?.text();
        for (name, series) in GAUGES {
            let lines = metrics.lines().filter(|line| line.starts_with(series));
            let values = lines.map(|line| line.rsplit(' ').next()?.parse::<u64>().ok());
            let sum: Option<u64> = values.sum();
            let sum = sum.with_context(|| format!("{series} is not a count"))?;
            self.note(name, Some(sum));
        }

        let records = block_in_place(|| self.store.records(self.proxy.directory()))?;
        self.note("stored rows or keys", records.map(|it| it.values().sum()));
        Ok(())
    }

    /// Waits until nothing is left, and otherwise says what is.
    pub async fn settle(&mut self, tally: &Tally) -> Result<Duration> {
        let began = Instant::now();
        while began.elapsed() < LONGEST_SETTLING {
            sleep(Duration::from_secs(1)).await;
            self.look().await?;
            if self.measures.iter().all(|it| it.now.unwrap_or(0) == 0) {
                return Ok(began.elapsed());
            }
        }
        let mut open = descriptors(self.proxy)?;
        open.truncate(60);
        let records = block_in_place(|| self.store.records(self.proxy.directory()))?;
        tally.say(format!("still open: {open:?}; still stored: {records:?}"));
        Ok(began.elapsed())
    }

    /// A measure that never rose proves nothing by ending at zero, so it fails too.
    pub fn cells(&self) -> impl Iterator<Item = Cell> {
        self.measures.iter().map(|Measure { name, now, peak }| {
            let row = format!("{name}: most seen → left");
            match *now {
                Some(now) => Cell::check(row, format!("{peak} → {now}"), *peak > 0 && now == 0),
                None => Cell::fact(row, ""),
            }
        })
    }

    fn note(&mut self, name: &'static str, now: Option<u64>) {
        let peak = now.unwrap_or(0);
        match self.measures.iter_mut().find(|it| it.name == name) {
            Some(it) => (it.now, it.peak) = (now, it.peak.max(peak)),
            None => self.measures.push(Measure { name, now, peak }),
        }
    }
}

fn descriptors(proxy: &Proxy) -> Result<Vec<PathBuf>> {
    let entries = fs::read_dir(format!("/proc/{}/fd", proxy.pid()))?.flatten();
    // A descriptor may close between the listing and the reading.
    Ok(entries.flat_map(|it| fs::read_link(it.path())).collect())
}
