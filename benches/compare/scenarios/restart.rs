//! What a restart costs: no more than its live jobs, whatever the size of the history.

use anyhow::{Result, ensure};

use crate::burst::Burst;
use crate::client::Connection;
use crate::contestant::Server;
use crate::machine::Machine;
use crate::origin::Origin;
use crate::report::Row;
use crate::rounds::medians_of;
use crate::store::SqliteStore;

const SETTINGS: &str = "hold = '1ms'\nfirst_hold = '0s'\nconcurrency = 1\n\
    max_queue = 200000\nlimits.memory = '4GiB'";
const CONNECTIONS: usize = 500;
const HISTORY: u32 = 1_000_000;

/// What a killed longhold left behind.
struct CrashedStore {
    store: SqliteStore,
    jobs: usize,
    /// The hop URLs of a sample of the queued jobs.
    hops: Vec<String>,
}

pub async fn run(machine: &Machine) -> Result<Vec<Row>> {
    let origin = Origin::echoing()?;
    let crashed = async |jobs| CrashedStore::of(jobs, machine, &origin).await;
    let old = crashed(10_000).await?;
    old.store.add_history(HISTORY)?;
    let cases = [
        ("with 100,000", &crashed(100_000).await?),
        ("with 10,000", &crashed(10_000).await?),
        ("with history", &old),
    ];
    let figures = medians_of(5, &cases, async |each| each.restart(machine, &origin).await).await?;
    ensure!(old.store.history_rows()? > HISTORY, "the history has gone");

    let (mut rows, measures) = (Vec::new(), [("time", "ms"), ("peak memory", "MiB")]);
    for ((what, unit), [many, few, old]) in measures.into_iter().zip(figures) {
        let measure = format!("restart on SQLite with 100,000 live jobs: {what}");
        rows.push(Row::new(measure, unit, &[many, few]).must_reach(10.0));
        let measure = format!("restart with 10,000 live jobs and a million in history: {what}");
        rows.push(Row::new(measure, unit, &[old, ("with none", few.1)]).must_reach(1.25));
    }
    Ok(rows)
}

impl CrashedStore {
    async fn of(jobs: usize, machine: &Machine, origin: &Origin) -> Result<Self> {
        let store = SqliteStore::new()?;
        let proxy = start(&store, machine, origin).await?;
        let mut burst = Burst::open(proxy.address, CONNECTIONS).await?;
        // The first few may get to run, and a job that is running in three crashes fails.
        let hops = burst.admit(jobs).await?.split_off(1);
        Ok(Self { store, jobs, hops })
    }

    /// Milliseconds to the ready line, and MiB.
    async fn restart(&self, machine: &Machine, origin: &Origin) -> Result<[f64; 2]> {
        let proxy = start(&self.store, machine, origin).await?;
        proxy.process.settle().await?;
        let peak = proxy.process.peak_resident_mib()?;

        let (log, all) = (proxy.process.output(), format!("jobs={}\n", self.jobs));
        ensure!(log.contains(&all), "not every job was recovered:\n{log}");
        let mut client = Connection::open(proxy.address).await?;
        for hop in &self.hops {
            client.get(hop).await?.expect_redirect()?;
        }
        Ok([proxy.startup.as_secs_f64() * 1e3, peak])
    }
}

async fn start(store: &SqliteStore, machine: &Machine, origin: &Origin) -> Result<Server> {
    let longhold = store.longhold(SETTINGS);
    longhold.start(machine, origin.address).await
}
