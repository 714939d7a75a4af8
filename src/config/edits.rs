//! How a route changes a request on its way out. A job keeps the request as it came, so no store has these.

use std::sync::Arc;

use http::HeaderName;

use super::file::Value;
use super::matcher::Matcher;
use super::source::Section;
use super::{Secret, values};
use crate::message::{Fields, Head, headers};

#[derive(Clone, Debug, Default)]
pub struct Edits {
    /// The route's `path`, if that is taken off.
    pub stripped_prefix: Option<String>,
    pub set: Vec<(HeaderName, Secret)>,
    pub removed: Vec<HeaderName>,
    /// The `env:` values that any route matches on. A client that has one may send it to every route.
    pub masked: Arc<[(HeaderName, Secret)]>,
}

impl Edits {
    pub(super) fn read(section: &Section, matcher: &Matcher) -> Edits {
        let strips = section.get("strip_prefix", values::boolean) == Some(true);
        if strips && matcher.path() == "/" && section.inherits() && section.has_own("strip_prefix")
        {
            section.fault(
                "strip_prefix",
                r#"`strip_prefix` needs a `path` to strip, such as "/api""#,
            );
        }
        if strips && matcher.has_wildcard() {
            let cause = "`strip_prefix` cannot work with a `*` in `path`, since the upstream's links \
                         could not be given that segment back; set `strip_prefix = false` on this route";
            section.fault("strip_prefix", cause);
        }
        let mut set = section.headers(
            "set_headers",
            r#"{ X-Api-Key = "env:KEY" }"#,
            |name, value| {
                refuse_framing(name)?;
                Secret::parse(section, value)
            },
        );
        // A key that is meant for one upstream must not go to another.
        if section.inherits() && section.has_own("upstream") && !section.has_own("set_headers") {
            set.clear();
        }
        let removed = section
            .list("remove_headers", removed_name)
            .unwrap_or_default();
        for (name, secret) in matcher.secrets() {
            if !removed.contains(name) && set.iter().all(|it| it.0 != name) {
                set.push((name.clone(), secret.clone()));
            }
        }
        Edits {
            stripped_prefix: (strips && matcher.path() != "/").then(|| matcher.path().into()),
            set,
            removed,
            masked: Arc::default(),
        }
    }

    /// Takes the matched secrets out of a request that a store may keep.
    pub fn mask(&self, fields: &mut Fields) {
        // One that the client wrote itself must not turn into the secret.
        for (name, secret) in self.masked.iter() {
            if fields
                .all(name.as_str())
                .any(|it| secret.is_placeholder(it))
            {
                fields.set(name.as_str(), b"");
            }
        }
        for (name, secret) in self.masked.iter() {
            if fields.all(name.as_str()).any(|it| secret.is(it)) {
                fields.set(name.as_str(), secret.placeholder().as_bytes());
            }
        }
    }

    /// A job's request with its secrets put back, if [`Edits::mask`] took any out.
    pub fn unmasked(&self, head: &Head) -> Option<Box<Head>> {
        let mut unmasked: Option<Box<Head>> = None;
        for (name, secret) in self.masked.iter() {
            if (head.fields.get(name.as_str())).is_some_and(|it| secret.is_placeholder(it)) {
                let head = unmasked.get_or_insert_with(|| head.clone().into());
                head.fields.set(name.as_str(), secret.reveal());
            }
        }
        unmasked
    }

    pub fn has_header_edits(&self) -> bool {
        !self.set.is_empty() || !self.removed.is_empty()
    }

    /// Whether a client's header is left out. Many servers read an underscore as a hyphen.
    pub fn drops(&self, name: &[u8]) -> bool {
        let hyphenated = |byte: &u8| if *byte == b'_' { b'-' } else { *byte };
        let mut edited = self.set.iter().map(|it| &it.0).chain(&self.removed);
        edited.any(|it| {
            (it.as_str().as_bytes().iter().map(hyphenated)).eq(name.iter().map(hyphenated))
        })
    }
}

fn refuse_framing(name: &HeaderName) -> Result<(), String> {
    // This one is for the next hop, which is the upstream.
    let is_own = headers::is_hop_by_hop(name) && name != "proxy-authorization";
    match is_own || name == "content-length" || name == "expect" {
        true => Err("is about the connection, which longhold sees to itself; leave it out".into()),
        false => Ok(()),
    }
}

fn removed_name(value: &Value) -> Result<HeaderName, String> {
    let wanted = r#"a list of whole header names, such as ["Cookie"]"#;
    let name = value.parsed(wanted, |text| {
        values::header_name(text).filter(|_| !text.contains('*'))
    })?;
    if name == "host" {
        return Err(
            "cannot have Host, which every request needs; set `preserve_host = false`".into(),
        );
    }
    refuse_framing(&name).map_err(|cause| format!("has {name}, which {cause}"))?;
    Ok(name)
}
