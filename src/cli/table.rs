//! Columns for people to read.

use std::io::Write;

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
