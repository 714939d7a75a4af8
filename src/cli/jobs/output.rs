//! History entries as a table, as JSON Lines or as CSV.

use std::io::{self, Write};
use std::time::Duration;

use bytesize::ByteSize;
use clap::ValueEnum;
use serde_json::Value;

use crate::cli::table::{printable, table};
use crate::store::history::Entry;

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Format {
    Table,
    #[value(alias = "json")]
    Jsonl,
    Csv,
}

pub struct Output<W: Write> {
    format: Format,
    out: W,
    is_empty: bool,
}

const HEADING: [&str; 12] = [
    "JOB",
    "CREATED",
    "ROUTE",
    "STATE",
    "RESULT",
    "QUEUED",
    "UPSTREAM",
    "SIZE",
    "DELIVERED",
    "CLIENT",
    "REQUEST ID",
    "REQUEST",
];

impl<W: Write> Output<W> {
    pub fn begin(format: Format, mut out: W) -> io::Result<Self> {
        if format == Format::Csv {
            let names = fields(Entry::blank_json()).map(|(name, _)| name);
            write_csv(&mut out, [names])?;
        }
        Ok(Output {
            format,
            out,
            is_empty: true,
        })
    }

    /// Each call's entries are a table of their own, so that a long export is never held whole.
    pub fn write(&mut self, entries: &[Entry]) -> io::Result<()> {
        self.is_empty &= entries.is_empty();
        match self.format {
            _ if entries.is_empty() => Ok(()),
            Format::Table => {
                let table = table("", HEADING.map(Into::into).into(), entries.iter().map(row));
                writeln!(self.out, "{table}")
            }
            Format::Jsonl => entries
                .iter()
                .try_for_each(|it| writeln!(self.out, "{}", it.to_json())),
            Format::Csv => {
                let cells =
                    |entry: &Entry| fields(entry.to_json()).map(|(_, it)| escape_formulas(it));
                write_csv(&mut self.out, entries.iter().map(cells))
            }
        }
    }

    pub fn finish(mut self) -> io::Result<()> {
        match self.format {
            Format::Table if self.is_empty => writeln!(self.out, "No jobs match."),
            _ => Ok(()),
        }
    }
}

pub fn show(format: Format, entry: &Entry, mut out: impl Write) -> io::Result<()> {
    if format != Format::Table {
        return Output::begin(format, out)?.write(std::slice::from_ref(entry));
    }
    fields(entry.to_json()).try_for_each(|(name, value)| {
        let shown = Some(printable(&value)).filter(|it| !it.is_empty());
        writeln!(out, "{name:20}{}", shown.as_deref().unwrap_or("-"))
    })
}

fn write_csv(
    out: impl Write,
    records: impl IntoIterator<Item = impl Iterator<Item = String>>,
) -> io::Result<()> {
    // The records go through a buffer, since the csv crate would hide that an error is a broken
    // pipe.
    let mut csv = csv::Writer::from_writer(Vec::new());
    records
        .into_iter()
        .try_for_each(|record| csv.write_record(record))?;
    { out }.write_all(&csv.into_inner().map_err(io::Error::other)?)
}

fn row(entry: &Entry) -> Vec<String> {
    let seconds = |time: Duration| format!("{:.1}s", time.as_secs_f64());
    let status = entry.status.map(|status| status.to_string());
    let result = status.or(entry.code.as_deref().map(printable));
    let cells = [
        Some(entry.job.to_string()),
        Some(format!("{:.0}", entry.created)),
        Some(printable(&entry.route)),
        Some(entry.state.name().into()),
        result.map(
            |it| match entry.webhook.filter(|_| entry.webhook_error.is_some()) {
                Some(webhook) => format!("{it} (webhook {})", webhook.name()),
                None => it,
            },
        ),
        entry.queue_time().map(seconds),
        entry.upstream_time().map(seconds),
        entry
            .response_bytes
            .map(|bytes| ByteSize(bytes).to_string()),
        (entry.delivered).map(|it| if it { "yes" } else { "no" }.into()),
        entry.client_name.as_deref().map(printable),
        entry.request_id.as_deref().map(printable),
        Some(printable(&format!("{} {}", entry.method, entry.path))),
    ];
    cells.map(|cell| cell.unwrap_or("-".into())).into()
}

/// The names and values of an object, as plain text. A null is empty.
fn fields(object: Value) -> impl Iterator<Item = (String, String)> {
    let Value::Object(object) = object else {
        unreachable!("an entry is a JSON object");
    };
    object.into_iter().map(|(name, value)| match value {
        Value::Null => (name, String::new()),
        Value::String(text) => (name, text),
        Value::Array(ids) => (
            name,
            Vec::from_iter(ids.iter().filter_map(Value::as_str)).join(" "),
        ),
        number => (name, number.to_string()),
    })
}

/// Quotes text that a spreadsheet would run as a formula. Some spreadsheets split cells at a
/// semicolon, so the text after each one is checked too.
fn escape_formulas(cell: String) -> String {
    let escape = |part: &str| match part
        .trim_start_matches([' ', '"'])
        .starts_with(['=', '+', '-', '@', '\t', '\r'])
    {
        true => format!("'{part}"),
        false => part.into(),
    };
    cell.split(';').map(escape).collect::<Vec<_>>().join(";")
}
