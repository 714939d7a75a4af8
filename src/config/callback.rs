//! An upstream that only acknowledges a request, and later calls back with its result.

use http::HeaderName;

use super::file::Value;
use super::source::Section;
use super::{normal_path, values};

const SHORTEST_ID: usize = 10;
const LONGEST_ID: usize = 128;
/// With fewer random characters, a late callback for an old job could match a new job.
const FEWEST_RANDOM: usize = 6;
const VENDOR_KEYS: [&str; 6] = [
    "path",
    "send",
    "receive",
    "secret",
    "id_prefix",
    "id_length",
];

#[derive(Clone, Debug)]
pub struct Callback {
    /// `None` if the upstream is sent a URL for each job.
    pub vendor: Option<Vendor>,
    /// If the upstream's first response has a value here, that response is the result and no
    /// callback is awaited.
    pub reject_if: Option<Place>,
}

/// An upstream that posts every callback to one URL, with a tracking id.
#[derive(Clone, Debug)]
pub struct Vendor {
    pub path: String,
    pub send: Place,
    pub receive: Place,
    pub id_prefix: String,
    pub id_length: usize,
    /// Kept as a digest, since digests compare in constant time.
    secret: blake3::Hash,
}

/// Where a value is in a message.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Place {
    Header(HeaderName),
    Query(String),
    /// The steps of a JSON pointer.
    Json(Vec<String>),
    /// An element's name, without a namespace prefix.
    Xml(String),
}

impl Callback {
    pub(super) fn read(route: &Section, has_base: bool) -> Option<Callback> {
        let section = route.table("callback");
        let vendor = Vendor::read(&section);
        let reject_if = section.get("reject_if", Place::parse);
        section.reject_unknown_keys();
        if matches!(reject_if, Some(Place::Query(_))) {
            section.fault(
                "reject_if",
                "`reject_if` looks at a response, which has no query",
            );
        }
        if VENDOR_KEYS.iter().any(|key| section.has(key)) {
            for key in VENDOR_KEYS[..4].iter().filter(|key| !section.has(key)) {
                section.fault(key, format!("a callback to a fixed URL also needs `{key}`"));
            }
        } else if route.has_own("callback") && !has_base {
            let cause = "a callback with no `path` needs the top-level `callback_base`";
            route.fault("callback", cause);
        }
        route
            .has_own("callback")
            .then_some(Callback { vendor, reject_if })
    }
}

impl Vendor {
    fn read(section: &Section) -> Option<Vendor> {
        let path = section.get("path", values::own_path);
        let (send, receive) = (
            section.get("send", Place::parse),
            section.get("receive", Place::parse),
        );
        let secret = section.get("secret", |value| section.secret(value));
        let id_prefix = section.get("id_prefix", prefix).unwrap_or_default();
        let id_length = section.get("id_length", values::count).unwrap_or(24);
        let shortest = SHORTEST_ID.max(id_prefix.len() + FEWEST_RANDOM);
        if !(shortest..=LONGEST_ID).contains(&id_length) {
            let cause = format!(
                "`id_length` is the whole id's, and must be from {shortest} to {LONGEST_ID}: at \
                 least {SHORTEST_ID}, with {FEWEST_RANDOM} characters after `id_prefix`"
            );
            section.fault("id_length", cause);
        }
        Some(Vendor {
            path: normal_path(&path?).into(),
            send: send?,
            receive: receive?,
            id_prefix,
            id_length,
            secret: blake3::hash(secret?.as_bytes()),
        })
    }

    pub fn has_secret(&self, offered: &[u8]) -> bool {
        self.secret == blake3::hash(offered)
    }
}

impl Place {
    fn parse(value: &Value) -> Result<Place, String> {
        let wanted = r#""header:NAME", "query:NAME", "json:/POINTER" or "xml:ELEMENT""#;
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
                _ => None,
            }
        })
    }
}

/// Whether `text` needs no escaping in a header, a URL, JSON or XML.
fn is_plain(text: &str) -> bool {
    !text.is_empty()
        && text
            .bytes()
            .all(|it| it.is_ascii_alphanumeric() || b"-_.".contains(&it))
}

fn prefix(value: &Value) -> Result<String, String> {
    value.parsed(r#"made of letters, digits, "-", "_" and ".""#, |text| {
        (text.is_empty() || is_plain(text)).then(|| text.into())
    })
}
