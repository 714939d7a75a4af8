//! A body as a value inside a JSON document.

use mime::Mime;
use serde_json::value::{RawValue, to_raw_value};

use super::charset::Text;
use super::{headers, place};

const TEXT_TYPES: [&str; 5] = ["json", "xml", "yaml", "javascript", "x-www-form-urlencoded"];

/// JSON as it is, and text as a string. `None` for anything else, and for text that is not valid in its
/// charset. Content with no media type counts as text if it is UTF-8. It must have no content coding.
pub fn embed(content_type: &[u8], content: &[u8]) -> Option<Box<RawValue>> {
    let Some(media_type) = media_type(content_type) else {
        return to_raw_value(str::from_utf8(content).ok()?).ok();
    };
    let text = is_text(&media_type).then(|| Text::of(content_type, content))?;
    // A body that is only a byte-order mark would pass for an empty one.
    if !text.is_exact || text.text.is_empty() != content.is_empty() {
        return None;
    }
    if is_json(&media_type)
        && let Ok(json) = place::json::parse(&text.text)
    {
        return Some(json.to_owned());
    }
    to_raw_value(&text.text).ok()
}

/// Without its parameters, since `mime` refuses some valid ones, such as `a/b ; c=d`.
fn media_type(content_type: &[u8]) -> Option<Mime> {
    let essence = headers::name_of(content_type);
    str::from_utf8(essence).ok()?.parse().ok()
}

fn is_json(media_type: &Mime) -> bool {
    media_type.subtype() == mime::JSON || media_type.suffix() == Some(mime::JSON)
}

fn is_text(media_type: &Mime) -> bool {
    let name = media_type.essence_str();
    media_type.type_() == mime::TEXT || TEXT_TYPES.iter().any(|it| name.ends_with(it))
}
