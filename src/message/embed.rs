//! A body as a value inside a JSON document.

use mime::Mime;
use serde_json::value::{RawValue, to_raw_value};

use super::{Fields, headers, place};

const TEXT_TYPES: [&str; 5] = ["json", "xml", "yaml", "javascript", "x-www-form-urlencoded"];

/// JSON as it is, and text as a string. `None` for anything else, and for text that is not UTF-8.
/// A body with no media type counts as text.
pub fn embed(fields: &Fields, body: &[u8]) -> Option<Box<RawValue>> {
    if fields
        .get("content-encoding")
        .is_some_and(|it| !it.eq_ignore_ascii_case(b"identity"))
    {
        return None;
    }
    let media_type = media_type(fields);
    if media_type.as_ref().is_some_and(is_json)
        && let Ok(json) = place::json::parse(body)
    {
        return Some(json.to_owned());
    }
    let text = str::from_utf8(body).ok()?;
    media_type
        .is_none_or(|it| is_text(&it))
        .then(|| to_raw_value(text).ok())?
}

/// Without its parameters, since `mime` refuses some valid ones, such as `a/b ; c=d`.
fn media_type(fields: &Fields) -> Option<Mime> {
    let essence = headers::name_of(fields.get("content-type")?);
    str::from_utf8(essence).ok()?.parse().ok()
}

fn is_json(media_type: &Mime) -> bool {
    media_type.subtype() == mime::JSON || media_type.suffix() == Some(mime::JSON)
}

fn is_text(media_type: &Mime) -> bool {
    let name = media_type.essence_str();
    media_type.type_() == mime::TEXT || TEXT_TYPES.iter().any(|it| name.ends_with(it))
}
