//! Measures the real binary beside nginx, HAProxy, Varnish and BullMQ, and prints one Markdown table.
//!
//! `cargo bench` runs every scenario and `cargo bench -- NAME...` the chosen ones. The method is in
//! docs/performance.md. Linux only.

mod bullmq;
mod burst;
mod client;
mod contestant;
mod crowd;
mod machine;
mod origin;
mod process;
mod quick_origin;
mod report;
mod rounds;
mod scenarios;
mod store;
#[path = "../../tests/support/mod.rs"]
mod support;
mod tls;
mod wrk;

use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, ensure};

use machine::Machine;
use scenarios::Scenario;

/// Several times the longest scenario, so that only a hang meets it.
const SCENARIO_LIMIT: Duration = Duration::from_secs(420);

// One thread, so that pinning it pins every client and origin that lives in this process.
#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    if let Err(error) = compare().await {
        eprintln!("error: {error:#}");
        return ExitCode::FAILURE;
    }
    ExitCode::SUCCESS
}

async fn compare() -> Result<()> {
    let (flags, names): (Vec<_>, Vec<_>) = std::env::args()
        .skip(1)
        .partition(|argument| argument.starts_with('-'));
    // `cargo test --all-targets` starts this program too, but without the flag.
    if !flags.iter().any(|flag| flag == "--bench") {
        return Ok(());
    }
    let chosen = scenarios::choose(&names)?;
    let machine = Machine::prepare()?;

    let mut rows = Vec::new();
    let mut failed = Vec::new();
    for scenario in chosen {
        match run(scenario, &machine).await {
            Ok(measured) => rows.extend(measured),
            Err(error) => {
                eprintln!("{} FAILED: {error:#}", scenario.name);
                failed.push(scenario.name);
            }
        }
    }
    println!("{}\n\n{}", machine.description, report::table(&rows));
    ensure!(failed.is_empty(), "no figures for: {}", failed.join(", "));
    Ok(())
}

async fn run(scenario: &Scenario, machine: &Machine) -> Result<Vec<report::Row>> {
    eprintln!("{}", scenario.name);
    let start = Instant::now();
    let rows = tokio::time::timeout(SCENARIO_LIMIT, (scenario.run)(machine))
        .await
        .map_err(|_| anyhow!("still running after {SCENARIO_LIMIT:?}"))??;
    eprintln!("  took {:.0?}", start.elapsed());
    Ok(rows)
}
