//! The records of format 1, and what each becomes.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use serde::Deserialize;
use serde_json::Value;

use super::connection::Commands;
use super::history::StoredEntry;
use super::record::Damaged;
use crate::config::{RedirectBudget, Route};
use crate::job::{
    Durability, FailureKind, Id, JobNumber, Part, RETRY_WINDOW, RouteLimits, Source, TicketKey,
    TicketRecord, Time, Tokens, UpstreamId, Work,
};
use crate::message::{Chain, Request};

pub const OLD_PREFIX: &str = "longhold:{jobs}:v1:";

#[derive(Deserialize)]
pub struct OldJob {
    pub number: JobNumber,
    pub state: String,
    pub lane: String,
    pub spec: OldSpec,
    /// A list of the route's settings, packed once more.
    pub terms: Bytes,
    pub arrival: Option<u64>,
    pub request: Option<String>,
    pub outcome: Option<OldOutcome>,
    #[serde(default)]
    pub had_id: bool,
    #[serde(default)]
    pub crashes: u8,
    pub tokens: Option<Tokens>,
    pub created: u64,
    pub started: Option<u64>,
    pub ended: Option<u64>,
}

#[derive(Deserialize)]
pub struct OldSpec {
    pub join: String,
    pub work: Work,
    pub key: Option<String>,
    pub content: Option<String>,
    pub is_write: Option<bool>,
    pub has_effects: bool,
    pub label: String,
}

#[derive(Deserialize)]
pub struct OldOutcome {
    pub failure: Option<FailureKind>,
    pub response: Option<String>,
}

#[derive(Deserialize)]
pub struct OldTicket {
    pub id: String,
    pub job: JobNumber,
    pub arrival: u64,
    pub created: u64,
    pub source: Source,
    pub batch: Option<JobNumber>,
    pub request: Option<String>,
    /// JSON. A ticket with none had no id, and its client went with its node.
    pub chain: Option<String>,
    pub began: Option<u64>,
    /// A minute after its result, which sets a cookie, was delivered.
    pub forget_by: Option<u64>,
}

#[derive(Deserialize)]
pub struct OldChain {
    pub method: String,
    pub target: Box<str>,
    pub family: String,
    pub max_redirects: Option<u32>,
    pub hold: Option<u64>,
    pub is_navigation: bool,
}

/// What a request or a response has besides its fields and its body.
#[derive(Deserialize)]
pub struct OldAbout {
    pub size: u64,
    pub method: Option<String>,
    pub target: Option<Box<str>>,
    pub address: Option<std::net::Ipv6Addr>,
    pub is_forwarded: Option<bool>,
    pub status: Option<u16>,
    pub reason: Option<Vec<u8>>,
}

/// What the history of format 1 shows for the unfinished job that it names by `number`.
pub async fn unfinished_entry(commands: &Commands, number: &[u8]) -> Option<StoredEntry> {
    let key = [OLD_PREFIX.as_bytes(), b"job:", number].concat();
    let (packed,): (Vec<u8>,) = commands.query(redis::pipe().get(key)).await.ok()?;
    let job: OldJob = rmp_serde::from_slice(&packed).ok()?;
    Some(StoredEntry {
        job: job.number,
        label: job.spec.label,
        state: job.state,
        created: job.created,
        started: job.started,
        ..StoredEntry::default()
    })
}

pub fn time(millis: u64) -> Time {
    Time(0) + Duration::from_millis(millis)
}

/// The first 64 bits of a digest in hexadecimal.
pub fn shortened(digest: &str) -> Result<u64, Damaged> {
    Ok(u64::from_str_radix(
        digest.get(..16).ok_or("a digest is too short")?,
        16,
    )?)
}

pub fn convert_ticket(
    old: &OldTicket,
    chain: OldChain,
    route: &Arc<Route>,
    request: Option<Arc<Request>>,
    part: Option<Part>,
) -> Result<TicketRecord<Arc<Request>>, Damaged> {
    let chain = Chain {
        route: route.clone(),
        method: chain.method.parse()?,
        target: chain.target,
        began: time(old.began.unwrap_or(old.created)),
        family: chain.family.into(),
        redirect_budget: RedirectBudget {
            max_redirects: chain.max_redirects,
            hold: chain.hold.map(Duration::from_millis),
        },
        is_navigation: chain.is_navigation,
        body: None,
        is_query_erased: false,
        // Format 1 did not say.
        has_range: true,
        request_id: None,
        error_format: Default::default(),
        extras: Default::default(),
    };
    // A page load of format 1 has no cookie, which it would need once it counts as delivered.
    let delivered = old.forget_by.filter(|_| !chain.is_navigation);
    Ok(TicketRecord {
        key: TicketKey(old.arrival),
        job: old.job,
        id: Id::parse(&old.id).ok_or("a ticket has no id")?,
        chain: Arc::new(chain),
        part,
        request,
        response: None,
        source: old.source,
        is_bound: false,
        created: time(old.created),
        delivered: delivered.map(|it| Time(0) + time(it).since(Time(0) + RETRY_WINDOW)),
        downloader: None,
        webhook: None,
    })
}

pub fn limits(terms: &[u8], route: &Route) -> Result<RouteLimits, Damaged> {
    let terms: Vec<Value> = rmp_serde::from_slice(terms)?;
    let number = |at: usize| {
        terms
            .get(at)
            .and_then(Value::as_u64)
            .ok_or("a setting is missing")
    };
    let upstream = terms
        .first()
        .and_then(|it| it.as_str()?.strip_prefix("upstream:"));
    Ok(RouteLimits {
        upstream: UpstreamId(shortened(upstream.unwrap_or_default())?),
        concurrency: number(1)? as usize,
        max_queue: number(2)? as usize,
        queue_timeout: Duration::from_millis(number(3)?),
        timeout: Duration::from_millis(number(4)?),
        result_ttl: Duration::from_millis(number(5)?),
        cache_ttl: Duration::from_millis(number(6)?),
        rerun_interrupted: terms.get(7) == Some(&Value::Bool(true)),
        durability: Durability::Shared,
        ..*route.limits
    })
}
