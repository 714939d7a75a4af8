//! CPU per quick request. Every URL is distinct, so nothing can be joined or reused.

use anyhow::{Result, ensure};

use crate::client::Connection;
use crate::contestant::{Contestant, Server};
use crate::machine::Machine;
use crate::quick_origin::QuickOrigin;
use crate::report::Row;
use crate::rounds::{medians, medians_of};
use crate::store::SqliteStore;
use crate::wrk::{Load, QUICK, QUICK_POST};

const SECONDS: u64 = 3;
const ID_AT_ONCE: &str = "[[route]]\npath = '/slow'\nfirst_hold = '0s'";

pub async fn one_thread(machine: &Machine) -> Result<Vec<Row>> {
    let mut rows = Vec::new();
    for (method, load) in [("GET", QUICK), ("POST", QUICK_POST)] {
        let contestants = [
            Contestant::longhold(""),
            Contestant::nginx(),
            Contestant::haproxy(),
        ];
        let figures = medians(5, contestants, async |each| {
            micros(machine, each, &load).await
        })
        .await?;
        let measure = format!("CPU per quick {method}, one thread, every URL distinct");
        rows.push(Row::new(measure, "µs", &figures).must_reach(1.0).aim(0.8));
    }
    Ok(rows)
}

/// Both may use two cores, so that only the number of threads differs.
pub async fn two_threads(machine: &Machine) -> Result<Vec<Row>> {
    let longhold = Contestant::longhold("").on_cores(&[machine.proxy_core, machine.second_core]);
    let contestants = [
        longhold.clone().set("threads", 2).named("two threads"),
        longhold.named("one thread on the same two cores"),
    ];
    let figures = medians(3, contestants, async |each| {
        micros(machine, each, &QUICK).await
    })
    .await?;
    let row = Row::new("CPU per quick request, two threads", "µs", &figures);
    Ok(vec![row])
}

pub async fn on_sqlite(machine: &Machine) -> Result<Vec<Row>> {
    let cases = [("SQLite", true), ("on the memory store", false)];
    let (mut quick_bytes, mut job_bytes) = (0.0, 0.0);
    let [figures] = medians_of(4, &cases, async |&is_stored| {
        let store = SqliteStore::new()?;
        let longhold = match is_stored {
            true => store.longhold(ID_AT_ONCE),
            false => Contestant::longhold(ID_AT_ONCE),
        };
        let (proxy, origin) = warmed_up(machine, &longhold, &QUICK).await?;
        let before = proxy.process.bytes_written()?;
        let micros = micros_of(&proxy, &origin, &QUICK).await?;
        if is_stored {
            quick_bytes += proxy.process.bytes_written()? - before;
            job_bytes = bytes_for_an_id(&proxy).await?;
        }
        Ok([micros])
    })
    .await?;
    let written = [("SQLite", quick_bytes), ("one job with an id", job_bytes)];
    let measure = "written to disk by all of those requests together";
    Ok(vec![
        Row::new("CPU per quick request on SQLite", "µs", &figures).must_reach(1.1),
        Row::new(measure, "bytes", &written).must_reach(0.0),
    ])
}

/// Shows that the count would have seen a write.
async fn bytes_for_an_id(proxy: &Server) -> Result<f64> {
    let before = proxy.process.bytes_written()?;
    let mut client = Connection::open(proxy.address).await?;
    client.get("/slow/job").await?.expect_redirect()?;
    let bytes = proxy.process.bytes_written()? - before;
    ensure!(bytes > 0.0, "an id was handed out with no write counted");
    Ok(bytes)
}

async fn micros(machine: &Machine, contestant: &Contestant, load: &Load<'_>) -> Result<f64> {
    let (proxy, origin) = warmed_up(machine, contestant, load).await?;
    micros_of(&proxy, &origin, load).await
}

async fn warmed_up(
    machine: &Machine,
    contestant: &Contestant,
    load: &Load<'_>,
) -> Result<(Server, QuickOrigin)> {
    let origin = QuickOrigin::start(machine).await?;
    let proxy = contestant.start(machine, origin.address()).await?;
    load.warm_up(&proxy, &origin).await?;
    Ok((proxy, origin))
}

async fn micros_of(proxy: &Server, origin: &QuickOrigin, load: &Load<'_>) -> Result<f64> {
    let outcome = load.run(proxy, origin, SECONDS).await?;
    Ok(outcome.cpu.as_secs_f64() * 1e6 / outcome.requests as f64)
}
