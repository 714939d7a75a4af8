//! `longhold report`: what a server's routes in `observe` mode have seen.

use std::time::Duration;

use clap::{Args, ValueEnum};

use super::remote::AdminChoice;
use super::table::{printable, table};
use crate::observe::{Report, Row};
use crate::store::history::ArchiveError;

const HEADING: [&str; 12] = [
    "ENDPOINT",
    "CLIENT",
    "REQUESTS",
    "MEDIAN",
    "95%",
    "LONGEST",
    "CAN WAIT",
    "LEFT EARLY",
    "REDIRECTED",
    "WOULD FAIL",
    "MAY FAIL",
    "WHY",
];

#[derive(Args)]
pub struct Options {
    #[command(flatten)]
    admin: AdminChoice,
    #[arg(long, default_value = "table", ignore_case = true)]
    format: Format,
}

#[derive(Clone, Copy, ValueEnum)]
enum Format {
    Table,
    Json,
}

/// Returns what to print.
pub fn run(options: Options) -> Result<String, ArchiveError> {
    let report = options.admin.open("report")?.report()?;
    if !report.is_observing && report.endpoints.is_empty() {
        return Err(
            r#"no route of that server has mode = "observe", so it has nothing to report"#.into(),
        );
    }
    Ok(match options.format {
        Format::Json => serde_json::to_string_pretty(&report)? + "\n",
        Format::Table => describe(&report),
    })
}

fn describe(report: &Report) -> String {
    let (rows, since) = (&report.endpoints, &report.since);
    if rows.is_empty() {
        return format!("No request has been observed since {since}.\n");
    }
    let total = |count: fn(&Row) -> u64| rows.iter().map(count).sum::<u64>();
    let mut parts = vec![
        format!(
            "Requests observed since {since}: {}. Redirect mode would have redirected {}; {} would have failed, and {} may have.",
            total(|it| it.requests),
            total(|it| it.redirected),
            total(|it| it.would_fail),
            total(|it| it.may_fail),
        ),
        table("", HEADING.map(Into::into).into(), rows.iter().map(cells)),
    ];
    if total(|it| it.left_early) > 0 {
        parts.push("A request whose client or gateway left early counts only for as long as it was waited for.".into());
    }
    parts.push(match &report.config {
        Some(config) => format!("A config to start from:\n\n{config}"),
        None => "No endpoint has been slow enough to need redirects.\n".into(),
    });
    parts.join("\n\n")
}

fn cells(row: &Row) -> Vec<String> {
    let time = |millis| format!("{:.3}s", Duration::from_millis(millis).as_secs_f64());
    let names = [row.endpoint(), row.client.clone()];
    let counts = [row.left_early, row.redirected, row.would_fail, row.may_fail];
    (names.iter().map(|it| printable(it)))
        .chain([row.requests.to_string()])
        .chain([row.median_ms, row.p95_ms, row.max_ms].map(time))
        .chain([row.can_wait_ms.map_or("-".into(), time)])
        .chain(counts.map(|it| it.to_string()))
        .chain([Some(row.why())
            .filter(|it| !it.is_empty())
            .unwrap_or("-".into())])
        .collect()
}
