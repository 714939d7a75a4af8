//! Reads a batch's body, and refuses any part that reaches for more than its caller could.

use std::collections::{HashMap, HashSet};

use std::sync::Arc;

use bytes::Bytes;
use http::header::{self, HeaderMap, HeaderName, HeaderValue};
use http::request::Parts;
use http::{Method, Uri};
use serde_json::Value;
use serde_json::value::RawValue;

use super::json::{self, Fault};
use super::written::{self, Content, MOST_HEADERS, Written};
use crate::config::{Config, Route, normal_path};
use crate::front::hooks;
use crate::front::links::Link;
use crate::front::problem::Problem;
use crate::message::charset::{self, Text};
use crate::message::{Fields, escape, headers, place};

/// Gateways and frameworks trust these to say who is calling, or what was asked for.
const FORWARDING: [&str; 10] = [
    "host",
    "forwarded",
    "via",
    "x-real-ip",
    "x-client-ip",
    "true-client-ip",
    "cf-connecting-ip",
    "x-rewrite-url",
    "content-length",
    "expect",
];
const FORWARDING_PREFIXES: [&str; 3] = ["x-forwarded-", "x-original-", "longhold-"];
/// The most that a `Uri` holds, whatever `limits.header_size` is.
const LONGEST_URL: usize = 65_534;
/// What a part and its outcome take besides the part's text, with allocator overhead.
const PART_BYTES: u64 = 512;

/// A batch's parts, found and counted but not yet read.
pub struct Listing<'a>(Vec<&'a RawValue>);

pub struct Plan {
    inherited: HeaderMap,
    /// The inherited headers, by their names as [`read_as`] gives them.
    taken: HashMap<String, HeaderValue>,
    pub parts: Vec<Part>,
}

pub struct Part {
    pub id: Value,
    /// `None` if no route matches.
    pub route: Option<Arc<Route>>,
    pub body: Bytes,
    method: Method,
    uri: Uri,
    headers: Fields,
}

impl<'a> Listing<'a> {
    pub fn of(body: &'a Text, most: usize) -> Result<Listing<'a>, Problem> {
        if !body.is_exact {
            return Err(malformed(
                "it is not valid text in its charset, which is UTF-8 by default".into(),
            ));
        }
        let fields = place::json::parse(&body.text).and_then(|it| json::fields(it, ["requests"]));
        let [requests] = fields.map_err(malformed)?;
        let requests = requests.ok_or(Fault::WrongType);
        let parts = requests.and_then(|it| json::items(it, most));
        parts.map(Listing).map_err(|fault| match fault {
            Fault::WrongType => malformed("`requests` must be a list".into()),
            Fault::OverLimit => Problem::TooManyParts(most),
        })
    }

    /// The memory that its plan takes, besides one copy of its text.
    pub fn plan_cost(&self) -> u64 {
        self.0.len() as u64 * PART_BYTES
    }

    /// The memory that reading takes for a moment: serde copies a string twice if it has escapes.
    pub fn reading_cost(&self) -> u64 {
        let escaped = self.0.iter().filter(|it| it.get().contains('\\'));
        escaped.map(|it| it.get().len() as u64).max().unwrap_or(0)
    }
}

impl Plan {
    pub fn parse(
        config: &Config,
        header_size: usize,
        mut outer: HeaderMap,
        Listing(items): Listing,
    ) -> Result<Plan, Problem> {
        headers::drop_hop_by_hop(&mut outer, |name| {
            name.starts_with("content-")
                || matches!(name, "accept-encoding" | "prefer" | "idempotency-key")
        });
        let taken = outer.keys().map(|it| (read_as(it), outer[it].clone()));
        let mut plan = Plan {
            taken: taken.collect(),
            inherited: outer,
            parts: Vec::with_capacity(items.len()),
        };
        // Digests, so that the ids are not held twice.
        let mut ids = HashSet::new();
        for (index, item) in items.into_iter().enumerate() {
            let part = Written::read(item, header_size)
                .and_then(|it| plan.check_part(config, header_size, index, it))
                .and_then(|part| {
                    ids.insert(blake3::hash(part.id.to_string().as_bytes()))
                        .then_some(part)
                        .ok_or("its `id` is used twice".into())
                });
            let named = |cause| {
                let id = written::id_note(item);
                malformed(format!("in requests[{index}]{id}, {cause}"))
            };
            plan.parts.push(part.map_err(named)?);
        }
        Ok(plan)
    }

    pub fn head(&self, part: &Part) -> Parts {
        let (mut head, ()) = http::Request::new(()).into_parts();
        (head.method, head.uri) = (part.method.clone(), part.uri.clone());
        head.headers = self.inherited.clone();
        head.headers.extend(part.headers.unpack());
        if !part.body.is_empty()
            || matches!(head.method, Method::POST | Method::PUT | Method::PATCH)
        {
            head.headers
                .insert(header::CONTENT_LENGTH, part.body.len().into());
        }
        head
    }

    fn check_part(
        &self,
        config: &Config,
        header_size: usize,
        index: usize,
        written: Written,
    ) -> Result<Part, String> {
        let method = written.method.as_deref().unwrap_or("GET");
        let method = method.to_ascii_uppercase().parse().ok();
        let mut own = HeaderMap::new();
        for (name, value) in &written.headers {
            own.extend(self.own_header(name, value)?);
        }
        if let Some(implied) = written.content_type.map(HeaderValue::from_static) {
            own.entry(header::CONTENT_TYPE).or_insert(implied);
        }
        let body = match (written.body, own.get(header::CONTENT_TYPE)) {
            (Content::Text(text), Some(kind)) => charset::encode(kind.as_bytes(), text)
                .map_err(|cause| {
                    format!("`body` cannot be sent as its Content-Type says: {cause}")
                })?
                .into(),
            (Content::Text(text), None) => text.into(),
            (Content::Bytes(bytes), _) => bytes,
        };
        let mut part = Part {
            id: written.id.unwrap_or(index.into()),
            route: None,
            body,
            method: method
                .filter(|it| it != Method::CONNECT)
                .ok_or("`method` is not a method")?,
            uri: target(config, &written.url)?,
            headers: Fields::pack(&own),
        };
        let head = self.head(&part);
        if head.headers.len() > MOST_HEADERS {
            return Err(written::too_many_headers());
        }
        if size_on_the_wire(&head) > header_size {
            return Err(written::head_too_large());
        }
        let matched = config.route_for(&head, &normal_path(part.uri.path()));
        part.route = matched.map(|it| it.route.clone());
        Ok(part)
    }

    /// `None` for one that is inherited instead.
    fn own_header(
        &self,
        written: &str,
        value: &str,
    ) -> Result<Option<(HeaderName, HeaderValue)>, String> {
        let invalid = || {
            format!(
                "the header \"{:.64}\" is not valid",
                written.escape_debug().to_string()
            )
        };
        let name = HeaderName::try_from(written).map_err(|_| invalid())?;
        let value =
            HeaderValue::try_from(value.trim_matches([' ', '\t'])).map_err(|_| invalid())?;
        let read_as = read_as(&name);
        if FORWARDING.contains(&&*read_as)
            || FORWARDING_PREFIXES.iter().any(|it| read_as.starts_with(it))
            || headers::is_hop_by_hop(&read_as)
        {
            return Err(format!("a part cannot set {written:.64}"));
        }
        let value = escape::header_value(value.as_bytes()).ok_or_else(invalid)?;
        match self.inherited.get(&name).or(self.taken.get(&read_as)) {
            None => Ok(Some((name, value))),
            // Clients send these two unasked, so a clash says nothing of what the caller meant.
            Some(outer) if *outer == value || matches!(&*read_as, "accept" | "user-agent") => {
                Ok(None)
            }
            Some(_) => Err(format!(
                "a part cannot override the batch's own {written:.64}"
            )),
        }
    }
}

/// Many servers read an underscore as a hyphen.
fn read_as(name: &HeaderName) -> String {
    name.as_str().replace('_', "-")
}

fn malformed(cause: String) -> Problem {
    Problem::Malformed(format!("The batch cannot be used: {cause}."))
}

/// As HTTP/1.1 writes it, which is how a request's head is measured.
fn size_on_the_wire(head: &Parts) -> usize {
    let target = head.uri.path_and_query().map_or(0, |it| it.as_str().len());
    let line = head.method.as_str().len() + " ".len() + target + " HTTP/1.1\r\n".len();
    let headers = head.headers.iter();
    let headers = headers.map(|(name, value)| name.as_str().len() + value.len() + ": \r\n".len());
    line + headers.sum::<usize>() + "\r\n".len()
}

fn target(config: &Config, url: &str) -> Result<Uri, String> {
    if url.len() > LONGEST_URL {
        return Err(format!("`url` is longer than {LONGEST_URL} bytes"));
    }
    let is_path = url.starts_with('/') && !url.starts_with("//");
    let uri = escape::target(url.as_bytes())
        .parse::<Uri>()
        .ok()
        .filter(|_| is_path);
    let uri = uri.ok_or("`url` must be a path, such as \"/reports/7\"")?;
    let path = normal_path(uri.path());
    let is_ours = Link::parse(&uri, &config.pending_path).is_some()
        || Link::at(&path, "", &config.pending_path).is_some()
        || config
            .batch
            .as_ref()
            .is_some_and(|batch| batch.path == path.trim_end_matches('/'))
        || hooks::vendors_at(config, &path).next().is_some();
    match is_ours {
        true => Err("`url` names one of longhold's own paths".into()),
        false => Ok(uri),
    }
}
