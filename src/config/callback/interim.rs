//! Callbacks that come before the last: how to know them, and what they say of progress.

use super::Place;
use crate::config::file::Value;
use crate::config::source::Section;
use crate::config::values;

/// A callback is the result only if it has one of `values` at `place`.
#[derive(Clone, Debug)]
pub struct FinalIf {
    pub place: Place,
    pub values: Vec<String>,
}

#[derive(Clone, Debug)]
pub struct ProgressPlaces {
    pub done: Place,
    pub total: Total,
}

#[derive(Clone, Debug)]
pub enum Total {
    Fixed(f64),
    At(Place),
    Unknown,
}

impl FinalIf {
    pub(super) fn read(callback: &Section) -> Option<FinalIf> {
        let section = callback.table("final_if");
        let (place, values) = (
            section.get("place", Place::parse),
            section.list("values", state),
        );
        section.reject_unknown_keys();
        let is_empty = values.as_ref().is_some_and(Vec::is_empty);
        if callback.has("final_if") && (is_empty || !section.has("place") || !section.has("values"))
        {
            let cause = r#"`final_if` needs a `place` and some `values`, as in { place = "json:/state", values = ["done"] }"#;
            callback.fault("final_if", cause);
        }
        Some(FinalIf {
            place: place?,
            values: values?,
        })
    }
}

impl ProgressPlaces {
    pub(super) fn read(section: &Section) -> Option<ProgressPlaces> {
        let done = section.get("progress", Place::parse);
        let total = section.get("progress_total", Total::parse);
        if section.has("progress") && !section.has("final_if") {
            let cause = "`progress` needs `final_if`, or the first callback would be the result";
            section.fault("progress", cause);
        }
        if section.has("progress_total") && !section.has("progress") {
            section.fault("progress_total", "`progress_total` needs `progress`");
        }
        Some(ProgressPlaces {
            done: done?,
            total: total.unwrap_or(Total::Fixed(100.0)),
        })
    }
}

impl Total {
    fn parse(value: &Value) -> Result<Total, String> {
        let total = match value {
            Value::Boolean(false) => Ok(Total::Unknown),
            Value::Integer(_) => values::positive(value).map(|it| Total::Fixed(it as f64)),
            _ => Place::parse(value).map(Total::At),
        };
        let wanted = r#"a whole number of at least 1, a place such as "json:/pages", or false"#;
        total.map_err(|_| value.is_not(wanted))
    }
}

/// As a callback would spell it.
fn state(value: &Value) -> Result<String, String> {
    match value {
        Value::Integer(number) => Ok(number.to_string()),
        Value::Boolean(flag) => Ok(flag.to_string()),
        _ => value.text("a list of texts").map(String::from),
    }
}
