//! One store's run: start longhold, send the traffic, wait for quiet, and judge.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use anyhow::{Context, Result};
use tokio::task::block_in_place;
use tokio::time::{Instant, MissedTickBehavior, interval};

use crate::config::{self, Configs};
use crate::leaks::LeakCheck;
use crate::memory::{Samples, resident_mib};
use crate::origin::Origin;
use crate::reloads::Reloads;
use crate::report::{Cell, Column};
use crate::store::{OpenStore, Store};
use crate::support::{Launch, Proxy};
use crate::tally::Tally;
use crate::traffic::{self, RunContext};

/// Not a whole second, so that samples do not always meet the same phase of the traffic.
const LOOK_EVERY: Duration = Duration::from_millis(1013);

#[derive(Clone, Copy)]
pub struct Plan {
    pub store: Store,
    pub duration: Duration,
    /// A percentage of the usual rate of visits.
    pub pace: u32,
    pub has_tls: bool,
}

/// A running longhold, with its store and its upstream.
struct Setup {
    proxy: Arc<Proxy>,
    store: OpenStore,
    configs: Configs,
    context: Arc<RunContext>,
    tally: Arc<Tally>,
}

impl Setup {
    async fn new(store: Store, has_tls: bool) -> Result<Self> {
        let tally = Arc::new(Tally::new(store.name()));
        let origin = Origin::new(tally.clone());
        let origins = [origin.listen().await?, origin.listen().await?];
        let store = block_in_place(|| store.open());
        let configs = Configs::new(store.setting(), origins, has_tls)?;
        let launch = Launch::new(&["serve", "--config", config::FILE]);
        configs.write(0, launch.directory())?;
        let proxy = Arc::new(block_in_place(|| launch.start()));
        let admin = proxy.admin_address();
        let context = RunContext::new(proxy.address, admin, &configs.trusted(), origin, &tally);
        Ok(Self {
            proxy,
            store,
            configs,
            context,
            tally,
        })
    }
}

pub async fn soak(plan: Plan) -> Result<Column> {
    let Setup {
        proxy,
        store,
        configs,
        context,
        tally,
    } = Setup::new(plan.store, plan.has_tls).await?;
    let mut leaks = LeakCheck::new(&proxy, &store, proxy.admin_address()).await?;

    let end = Instant::now() + plan.duration;
    let ((), reloads, memory) = tokio::join!(
        traffic::until(end, plan.pace, &context),
        Reloads::until(end, &proxy, &configs, &context),
        watch(end, &proxy, &mut leaks, &tally),
    );
    drop(context);
    tally.say("the traffic has ended".into());
    let settled = leaks.settle(&tally).await;
    let left: Vec<Cell> = leaks.cells().collect();
    let resident = resident_mib(proxy.pid());

    let requests = tally.requests.load(Relaxed);
    let mut cells = vec![
        Cell::fact("traffic for", humantime::format_duration(plan.duration)),
        Cell::fact("pace", format!("{}%", plan.pace)),
        Cell::fact("requests", requests),
        Cell::fact(
            "the driver's worst lag, ms",
            tally.worst_lag_ms.load(Relaxed),
        ),
    ];
    // The log is read before any error is returned, since it may explain the error.
    cells.extend(stop_and_check(proxy, &reloads, &tally)?);
    cells.extend(left);
    cells.push(Cell::fact("seconds waited for that", settled?.as_secs()));
    cells.extend(memory?.cells(plan.duration, requests));
    cells.push(Cell::fact(
        "resident MiB afterwards",
        format!("{:.1}", resident?),
    ));
    cells.extend(traffic::cells(&tally));
    let heading = heading(plan.store, plan.has_tls);
    Ok(Column { heading, cells })
}

/// One visit of each kind on each protocol, beside a round of reloads. Only answers, calls and the
/// log are checked, so a slow machine cannot fail it.
pub async fn smoke(store: Store) -> Result<Column> {
    let has_tls = store.has_tls_by_default();
    let setup = Setup::new(store, has_tls).await?;
    let ((), reloads) = tokio::join!(
        traffic::once_each(&setup.context),
        Reloads::one_round(&setup.proxy, &setup.configs, &setup.context),
    );
    let requests = setup.tally.requests.load(Relaxed);
    let mut cells = vec![Cell::fact("requests", requests)];
    cells.extend(stop_and_check(setup.proxy, &reloads, &setup.tally)?);
    let heading = heading(store, has_tls);
    Ok(Column { heading, cells })
}

/// Stops longhold, and makes the checks of answers, writes, reloads and the log.
fn stop_and_check(proxy: Arc<Proxy>, reloads: &Reloads, tally: &Tally) -> Result<[Cell; 6]> {
    let proxy = Arc::into_inner(proxy).context("longhold is still in use")?;
    let unexpected_lines = unexpected_lines(&block_in_place(|| proxy.stop()), tally);
    let none = |row, count: usize| Cell::check(row, count, count == 0);
    let some = |row, count: usize| Cell::check(row, count, count > 0);
    Ok([
        none("wrong or lost answers", tally.faults.load(Relaxed)),
        some("writes at the upstream", tally.writes.load(Relaxed)),
        none("writes sent again", tally.repeated_writes.load(Relaxed)),
        some("reloads applied", reloads.applied),
        some("bad files refused", reloads.refused),
        none("unexpected lines in the log", unexpected_lines),
    ])
}

fn heading(store: Store, has_tls: bool) -> String {
    let tls = if has_tls { ", TLS" } else { "" };
    let build = if cfg!(debug_assertions) {
        ", debug"
    } else {
        ""
    };
    format!("{}{tls}{build}", store.name())
}

async fn watch(
    end: Instant,
    proxy: &Proxy,
    leaks: &mut LeakCheck<'_>,
    tally: &Tally,
) -> Result<Samples> {
    let mut samples = Samples::default();
    let mut ticks = interval(LOOK_EVERY);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Skip);
    for look in 1.. {
        if ticks.tick().await >= end || tally.has_seen_enough() {
            break;
        }
        let resident = samples.take(proxy.pid())?;
        leaks.look().await?;
        if look % 30 == 0 {
            let requests = tally.requests.load(Relaxed);
            tally.say(format!("{requests} requests, {resident:.1} MiB resident"));
        }
    }
    Ok(samples)
}

/// Counts warnings, errors and panics, other than those about bad files and ordered faults.
fn unexpected_lines(log: &str, tally: &Tally) -> usize {
    let expected = [
        " INFO ",
        "the config was not reloaded",
        config::FILE,
        "/Close/",
        "/Cut/",
        "/impatient/",
        // The upstream answers 5xx on order, and some clients leave on purpose.
        "state=completed status=5",
        "a write's answer was not delivered",
    ];
    let is_unexpected = |line: &&str| !expected.iter().any(|it| line.contains(it));
    let lines: Vec<&str> = log.lines().filter(is_unexpected).collect();
    for line in lines.iter().take(20) {
        tally.say(format!("logged: {line}"));
    }
    lines.len()
}
