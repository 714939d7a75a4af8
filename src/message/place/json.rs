//! Finds a JSON pointer's place in the text itself, so that no number is rounded on the way.

use std::collections::HashMap;

use bytes::Bytes;
use serde_json::value::RawValue;

use super::document::Splice;
use super::{DEEPEST, too_deep};

/// Checks the whole of a document, without building its values.
pub fn parse(text: &str) -> Result<&RawValue, String> {
    if depth(text.as_bytes()) > DEEPEST {
        return Err(too_deep());
    }
    serde_json::from_str(text).map_err(|cause| format!("it is not valid JSON: {cause}"))
}

/// serde_json limits depth only for values that it builds. Building them would take many times the
/// body's memory, and would refuse valid JSON such as `1e999` or half a surrogate pair.
fn depth(bytes: &[u8]) -> usize {
    let (mut depth, mut deepest, mut is_in_string) = (0usize, 0, false);
    let mut bytes = bytes.iter();
    while let Some(byte) = bytes.next() {
        match (byte, is_in_string) {
            (b'"', _) => is_in_string = !is_in_string,
            (b'\\', true) => drop(bytes.next()),
            (b'[' | b'{', false) => depth += 1,
            (b']' | b'}', false) => depth = depth.saturating_sub(1),
            _ => {}
        }
        deepest = deepest.max(depth);
    }
    deepest
}

/// Follows `steps` as far as the document goes. Returns the value reached and the steps left over.
fn descend<'a, 's>(
    mut value: &'a RawValue,
    mut steps: &'s [String],
) -> (&'a RawValue, &'s [String]) {
    while let [step, rest @ ..] = steps {
        // Keys are read as bytes, since one may hold half a surrogate pair, which a `String`
        // cannot.
        let member = || {
            serde_json::from_str::<HashMap<Bytes, _>>(value.get())
                .ok()?
                .remove(step.as_bytes())
        };
        let item = || {
            serde_json::from_str::<Vec<_>>(value.get())
                .ok()?
                .get(step.parse::<usize>().ok()?)
                .copied()
        };
        match member().or_else(item) {
            Some(inner) => (value, steps) = (inner, rest),
            None => break,
        }
    }
    (value, steps)
}

/// A string as its text, any other value as it is written, and null as nothing.
pub(super) fn read(document: &str, steps: &[String]) -> Result<Option<String>, String> {
    Ok(match descend(parse(document)?, steps) {
        (value, []) => {
            serde_json::from_str(value.get()).unwrap_or_else(|_| Some(value.get().into()))
        }
        _ => None,
    })
}

pub(super) fn write(document: &str, steps: &[String], value: &str) -> Result<Splice, String> {
    let (found, missing) = descend(parse(document)?, steps);
    let nest = |inner, step: &String| serde_json::json!({ step: inner });
    let new = missing.iter().rev().fold(value.into(), nest).to_string();
    let text = found.get();
    let start = text.as_ptr().addr() - document.as_ptr().addr();
    let end = start + text.len();
    if missing.is_empty() || text == "null" {
        return Ok(Splice {
            range: start..end,
            text: new,
        });
    }
    let members = text
        .strip_prefix('{')
        .ok_or("it has no object for the tracking id to go in")?;
    let comma = if members.trim_start() == "}" { "" } else { "," };
    Ok(Splice {
        range: end - 1..end,
        text: format!("{comma}{}", &new[1..]),
    })
}
