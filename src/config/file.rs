//! The config file as a tree of values that know their lines.

use std::path::Path;

use toml::de::{DeTable, DeValue};

use super::lookalikes;

const MAX_FILE_BYTES: u64 = 4 << 20;

pub enum Value {
    Text(String),
    Integer(i64),
    Boolean(bool),
    List(Vec<Entry>),
    Table(Vec<Entry>),
    /// From a flag or a variable, where every kind of value is written without quotes.
    Typed(String),
    /// A kind that no key takes, described.
    Other(&'static str),
}

pub struct Entry {
    pub key: String,
    pub line: usize,
    pub value: Value,
}

impl Entry {
    pub fn is_named(&self, key: &str) -> bool {
        self.key.eq_ignore_ascii_case(key)
    }
}

/// The text of the config file, or of one that it names.
pub fn read(file: &Path) -> Result<String, String> {
    let text = std::fs::File::open(file)
        .and_then(|file| std::io::read_to_string(std::io::Read::take(file, MAX_FILE_BYTES + 1)))
        .map_err(|cause| format!("cannot be read: {cause}"))?;
    if text.len() as u64 > MAX_FILE_BYTES {
        return Err("a config file may be at most 4 MiB".into());
    }
    Ok(text.trim_start_matches('\u{feff}').into())
}

pub fn parse(file: &Path) -> Result<Value, String> {
    let name = file.display();
    let text = read(file).map_err(|cause| format!("{name}: {cause}"))?;
    let breaks: Vec<_> = text.match_indices('\n').map(|(at, _)| at).collect();
    let line_of = |offset: usize| breaks.partition_point(|at| *at < offset) + 1;
    let table = DeTable::parse(&text).map_err(|error| {
        let start = error.span().map_or(0, |span| span.start);
        let (line, message) = (line_of(start), error.message());
        // The parser may blame a token before or after the character. One in a comment is harmless.
        let before = text[..start].rsplit('\n').next().unwrap_or_default();
        let after = text[start..].split(['\n', '#']).next().unwrap_or_default();
        match lookalikes::describe_first(after).or_else(|| lookalikes::describe_first(before)) {
            Some(found) => format!("{name}:{line}: not valid TOML: this line has {found}"),
            None => format!("{name}:{line}: not valid TOML: {message}"),
        }
    })?;
    Ok(convert(&DeValue::Table(table.into_inner()), &line_of))
}

fn convert(value: &DeValue, line_of: &dyn Fn(usize) -> usize) -> Value {
    let entry = |key: &str, offset, value| Entry {
        key: key.into(),
        line: line_of(offset),
        value: convert(value, line_of),
    };
    match value {
        DeValue::String(text) => Value::Text(text.to_string()),
        DeValue::Boolean(flag) => Value::Boolean(*flag),
        DeValue::Integer(it) => i64::from_str_radix(it.as_str(), it.radix())
            .map_or(Value::Other("a number that is too large"), Value::Integer),
        DeValue::Float(_) => Value::Other("a fraction"),
        DeValue::Datetime(_) => Value::Other("a date"),
        DeValue::Array(items) => {
            let items = items.iter();
            Value::List(Vec::from_iter(
                items.map(|it| entry("", it.span().start, it.get_ref())),
            ))
        }
        DeValue::Table(table) => {
            let mut entries: Vec<_> = table
                .iter()
                .map(|(key, it)| entry(key.get_ref(), key.span().start, it.get_ref()))
                .collect();
            entries.sort_by_key(|entry| entry.line);
            Value::Table(entries)
        }
    }
}
