//! Runs mixed traffic against the real binary on each store, then looks at what is left behind.
//!
//! `cargo bench --bench soak -- [STORE...] [DURATION] [PACE%] [tls|plain]`, or `-- failover` for the trials
//! of a replicated Redis. The method is in docs/soak.md. Linux only. Under `cargo test` this program makes smoke
//! runs instead.

mod answer;
mod client;
mod config;
mod failover;
mod leaks;
#[allow(dead_code)]
#[path = "../compare/machine.rs"]
mod machine;
mod memory;
mod order;
mod origin;
mod reloads;
mod report;
mod run;
mod store;
#[path = "../../tests/support/mod.rs"]
mod support;
mod tally;
mod traffic;

use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use tokio::task::JoinHandle;

use report::Column;
use run::Plan;
use store::Store;

const DEFAULT_DURATION: Duration = Duration::from_secs(600);
/// Time for every kind of traffic and of reload to have its turn.
const SHORTEST: Duration = Duration::from_secs(30);
/// Flags of the usual test harness, whose values must not be taken for filters.
const FLAGS_WITH_A_VALUE: [&str; 4] = ["--test-threads", "--skip", "--color", "--format"];

type Run = (&'static str, JoinHandle<Result<Column>>);

#[tokio::main(worker_threads = 2)]
async fn main() -> ExitCode {
    if let Err(error) = soak().await {
        eprintln!("error: {error:#}");
        return ExitCode::FAILURE;
    }
    ExitCode::SUCCESS
}

async fn soak() -> Result<()> {
    let (mut flags, mut words) = (Vec::new(), Vec::new());
    let mut arguments = std::env::args().skip(1);
    while let Some(argument) = arguments.next() {
        if FLAGS_WITH_A_VALUE.contains(&argument.as_str()) {
            arguments.next();
        } else if argument.starts_with('-') {
            flags.push(argument);
        } else {
            words.push(argument);
        }
    }
    let start_trial = |plan: failover::Plan| (plan.name(), tokio::spawn(failover::trial(plan)));
    // Cargo passes `--bench` to a benchmark, and not to a test.
    if flags.iter().any(|flag| flag == "--bench") {
        rlimit::increase_nofile_limit(1 << 16)?;
        let start = |plan: Plan| (plan.store.name(), tokio::spawn(run::soak(plan)));
        let runs = match words.split_first() {
            Some((first, rest)) if first == "failover" => Vec::from_iter(
                failover::Plan::from_words(rest)?
                    .into_iter()
                    .map(start_trial),
            ),
            _ => Vec::from_iter(plans(&words)?.into_iter().map(start)),
        };
        return judge(runs).await;
    }
    let is_due = |name, needs_redis| is_selected(name, needs_redis, &flags, &words);
    let stores = (Store::ALL.into_iter()).filter(|it| is_due(it.name(), *it == Store::Redis));
    judge(
        stores
            .map(|it| (it.name(), tokio::spawn(run::smoke(it))))
            .collect(),
    )
    .await?;
    if is_due("failover", true) {
        rlimit::increase_nofile_limit(1 << 16)?;
        judge(
            failover::Plan::smoke()
                .into_iter()
                .map(start_trial)
                .collect(),
        )
        .await?;
    }
    Ok(())
}

/// Whether the arguments of `cargo test` select a smoke run. Like every test that needs `redis-server`,
/// one that does counts as ignored.
fn is_selected(name: &str, needs_redis: bool, flags: &[String], filters: &[String]) -> bool {
    let (has, name) = (
        |flag| flags.iter().any(|it| it == flag),
        format!("soak::{name}"),
    );
    let is_named = filters.is_empty() || filters.iter().any(|it| name.contains(it));
    let is_due = has("--include-ignored") || has("--ignored") == needs_redis;
    is_named && is_due && !has("--list")
}

/// Prints the table once every run has ended, and fails if any check did.
async fn judge(runs: Vec<Run>) -> Result<()> {
    let mut columns = Vec::new();
    let mut failed = Vec::new();
    for (name, running) in runs {
        match running.await.unwrap_or_else(|panic| Err(panic.into())) {
            Ok(column) => {
                if !column.has_passed() {
                    failed.push(name);
                }
                columns.push(column);
            }
            Err(error) => {
                eprintln!("{name}: the run broke off: {error:#}");
                failed.push(name);
            }
        }
    }
    println!("{}", report::table(&columns));
    ensure!(failed.is_empty(), "failed on: {}", failed.join(", "));
    Ok(())
}

fn plans(words: &[String]) -> Result<Vec<Plan>> {
    let (mut stores, mut duration, mut tls) = (Vec::new(), DEFAULT_DURATION, None);
    let mut pace = 100;
    for word in words {
        if let Some(store) = Store::ALL.into_iter().find(|it| it.name() == word) {
            stores.push(store);
        } else if word == "tls" || word == "plain" {
            tls = Some(word == "tls");
        } else if let Some(Ok(percent @ 1..=1000)) = word.strip_suffix('%').map(str::parse) {
            pace = percent;
        } else {
            duration = humantime::parse_duration(word).ok().with_context(|| {
                format!("`{word}` is not memory, sqlite, redis, tls, plain, a time (10m) or a pace (25%)")
            })?;
        }
    }
    ensure!(duration >= SHORTEST, "the shortest run is {SHORTEST:?}");
    let is_chosen = |store: &Store| stores.is_empty() || stores.contains(store);
    let plan = |store| Plan {
        store,
        duration,
        pace,
        has_tls: tls.unwrap_or(store.has_tls_by_default()),
    };
    Ok(Store::ALL.into_iter().filter(is_chosen).map(plan).collect())
}
