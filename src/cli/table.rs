//! Columns and figures for people to read.

use std::io::Write;
use std::time::Duration;

use tabwriter::TabWriter;

/// The lines of the table, with no line break after the last.
pub fn table(
    indent: &str,
    heading: Vec<String>,
    rows: impl Iterator<Item = Vec<String>>,
) -> String {
    let rows = std::iter::once(heading).chain(rows);
    let lines: Vec<_> = rows
        .map(|row| format!("{indent}{}", row.join("\t")))
        .collect();
    let mut aligned = Vec::new();
    let mut writer = TabWriter::new(&mut aligned);
    let written = write!(writer, "{}", lines.join("\n")).and_then(|()| writer.flush());
    written.expect("a Vec takes every write");
    String::from_utf8_lossy(&aligned).into()
}

/// A span as the config spells it, to the millisecond.
pub fn time(span: Duration) -> String {
    let millis = Duration::from_millis(span.as_millis() as u64);
    humantime::format_duration(millis).to_string()
}

/// Escapes control characters, since a client chose the path and a terminal would obey them.
pub fn printable(text: &str) -> String {
    let escape = |it: char| match it {
        '"' | '\'' | '\\' => it.to_string(),
        _ => it.escape_debug().to_string(),
    };
    text.chars().map(escape).collect()
}
