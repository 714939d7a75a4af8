//! Where a value is in a message.

use std::fmt;

use http::HeaderName;

use crate::config::file::Value;
use crate::config::values;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Place {
    Header(HeaderName),
    Query(String),
    /// The steps of a JSON pointer.
    Json(Vec<String>),
    /// An element's name, without a namespace prefix.
    Xml(String),
    Form(String),
}

impl Place {
    pub(super) fn parse(value: &Value) -> Result<Place, String> {
        let wanted =
            r#""header:NAME", "query:NAME", "json:/POINTER", "xml:ELEMENT" or "form:NAME""#;
        value.parsed(wanted, |text| {
            let (kind, name) = text.split_once(':')?;
            let name = name.trim();
            let unescape = |step: &str| step.replace("~1", "/").replace("~0", "~");
            match kind.trim().to_lowercase().as_str() {
                "header" => values::header_name(name).map(Place::Header),
                "query" => is_plain(name).then(|| Place::Query(name.into())),
                "json" => Some(Place::Json(
                    name.strip_prefix('/')?.split('/').map(unescape).collect(),
                )),
                "xml" => name
                    .rsplit(':')
                    .next()
                    .filter(|it| is_plain(it))
                    .map(|it| Place::Xml(it.into())),
                "form" => is_field_name(name).then(|| Place::Form(name.into())),
                _ => None,
            }
        })
    }

    pub fn is_in_body(&self) -> bool {
        !matches!(self, Place::Header(_) | Place::Query(_))
    }
}

/// As the config spells it.
impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Place::Header(name) => write!(f, "header:{name}"),
            Place::Query(name) => write!(f, "query:{name}"),
            Place::Json(steps) => {
                let escape = |step: &String| step.replace('~', "~0").replace('/', "~1");
                let steps = Vec::from_iter(steps.iter().map(escape));
                write!(f, "json:/{}", steps.join("/"))
            }
            Place::Xml(name) => write!(f, "xml:{name}"),
            Place::Form(name) => write!(f, "form:{name}"),
        }
    }
}

/// Whether `text` needs no escaping in a header, a URL, JSON or XML.
pub(super) fn is_plain(text: &str) -> bool {
    !text.is_empty()
        && text
            .bytes()
            .all(|it| it.is_ascii_alphanumeric() || b"-_.".contains(&it))
}

/// Senders differ on how a multipart form escapes quotes and backslashes.
fn is_field_name(text: &str) -> bool {
    !text.is_empty() && !text.contains(|it: char| it.is_control() || matches!(it, '"' | '\\'))
}
