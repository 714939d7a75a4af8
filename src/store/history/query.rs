//! Which entries are wanted, and in what order.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;
use std::time::{Duration, SystemTime};

use super::Entry;
use crate::config::{PathPattern, normal_path, parse_time};
use crate::job::{JobNumber, JobState, Time};
use crate::message::url;

/// The default matches every entry.
#[derive(Clone, Debug, Default)]
pub struct Filter {
    pub job: Option<JobNumber>,
    pub route: Option<String>,
    pub state: Option<JobState>,
    /// Of the request that was sent, or of one that shared its job.
    pub request_id: Option<String>,
    pub path: Option<PathPattern>,
    pub status: Option<Statuses>,
    /// In any letter case.
    pub client_name: Option<String>,
    pub delivered: Option<bool>,
    pub created_since: Option<Time>,
    pub created_before: Option<Time>,
    /// Jobs that had ended by then are past their retention, though they may not be swept yet.
    pub forgotten_until: Option<Time>,
}

/// One status, such as `500`, or a class, such as `5xx`.
#[derive(Clone, Copy, Debug)]
pub enum Statuses {
    One(u16),
    Class(u16),
}

/// One page of the entries that match.
#[derive(Clone, Debug)]
pub struct Query {
    pub filter: Filter,
    /// The last job of the page before.
    pub after: Option<JobNumber>,
    pub is_newest_first: bool,
    pub limit: usize,
}

impl Filter {
    pub fn matches(&self, entry: &Entry) -> bool {
        let is_forgotten = |at| entry.finished.is_some_and(|it| it <= at);
        let has_id =
            |id| entry.request_id.as_deref() == Some(id) || entry.joined.iter().any(|it| it == id);
        let has_client =
            |name| (entry.client_name.as_ref()).is_some_and(|it| it.eq_ignore_ascii_case(name));
        let has_status =
            |wanted: Statuses| entry.status_for_client().is_some_and(|it| wanted.has(it));
        self.job.is_none_or(|it| it == entry.job)
            && self.request_id.as_deref().is_none_or(has_id)
            && (self.path.as_ref()).is_none_or(|it| it.covers(&normal_path(&entry.path)))
            && self.status.is_none_or(has_status)
            && self.client_name.as_deref().is_none_or(has_client)
            && self.delivered.is_none_or(|it| entry.delivered == Some(it))
            && self.route.as_deref().is_none_or(|it| *it == *entry.route)
            && self.state.is_none_or(|it| it == entry.state)
            && self.created_since.is_none_or(|it| entry.created >= it)
            && self.created_before.is_none_or(|it| entry.created < it)
            && !self.forgotten_until.is_some_and(is_forgotten)
    }
}

impl Statuses {
    fn has(self, status: u16) -> bool {
        match self {
            Statuses::One(wanted) => status == wanted,
            Statuses::Class(first_digit) => status / 100 == first_digit,
        }
    }
}

impl FromStr for Statuses {
    type Err = String;

    fn from_str(text: &str) -> Result<Statuses, String> {
        let text = text.trim().to_ascii_lowercase();
        match text.strip_suffix("xx").map_or_else(
            || text.parse().map(Statuses::One),
            |digit| digit.parse().map(Statuses::Class),
        ) {
            Ok(valid @ (Statuses::One(100..=999) | Statuses::Class(1..=9))) => Ok(valid),
            _ => Err("expected a status (500) or a class of them (5xx)".into()),
        }
    }
}

impl fmt::Display for Statuses {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Statuses::One(status) => write!(f, "{status}"),
            Statuses::Class(first_digit) => write!(f, "{first_digit}xx"),
        }
    }
}

impl Query {
    /// Few enough that reading them holds up no server.
    pub const LONGEST_PAGE: usize = 1000;

    /// The first page, oldest first.
    pub fn all(filter: Filter) -> Query {
        Query {
            filter,
            after: None,
            is_newest_first: false,
            limit: Query::LONGEST_PAGE,
        }
    }

    /// The lowest and the highest job that the page may hold. They cross if it can hold none.
    pub fn span(&self) -> [JobNumber; 2] {
        let [first, last] = self.filter.job.map_or([0, u64::MAX], |job| [job.0; 2]);
        let span = match self.after {
            Some(job) if self.is_newest_first => [first, job.0.saturating_sub(1)],
            Some(job) => [job.0.saturating_add(1), last],
            None => [first, last],
        };
        span.map(JobNumber)
    }

    /// Those of `numbers` that the page may hold, in its order.
    pub fn arrange(&self, mut numbers: Vec<JobNumber>) -> Vec<JobNumber> {
        let [first, last] = self.span();
        numbers.retain(|it| (first..=last).contains(it));
        numbers.sort_unstable();
        numbers.dedup();
        if self.is_newest_first {
            numbers.reverse();
        }
        numbers
    }

    /// Makes one page of two. Where both have a job, `fresher` knows better.
    pub fn merge(&self, older: Vec<Entry>, fresher: Vec<Entry>) -> Vec<Entry> {
        let entries = older.into_iter().chain(fresher);
        let by_job: BTreeMap<_, _> = entries.map(|entry| (entry.job, entry)).collect();
        match self.is_newest_first {
            true => by_job.into_values().rev().take(self.limit).collect(),
            false => by_job.into_values().take(self.limit).collect(),
        }
    }
}

pub fn ago(span: Duration) -> Time {
    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
    Time(0) + now.saturating_sub(span)
}

/// A date, a time or an age, as a person types it.
pub fn moment(text: &str) -> Result<Time, String> {
    let text = text.trim();
    let in_utc = || {
        let civil = text.parse::<jiff::civil::DateTime>().ok()?;
        Some(
            civil
                .to_zoned_datetime(jiff::tz::TimeZone::UTC)
                .ok()?
                .timestamp(),
        )
    };
    if let Some(at) = text.parse::<jiff::Timestamp>().ok().or_else(in_utc) {
        return Ok(at.into());
    }
    let wanted = "expected a date (2026-03-01), a time (2026-03-01T14:00:00Z) or an age (2h)";
    parse_time(text).map(ago).map_err(|_| wanted.into())
}

/// A path as a route's `path` is written. History has no query, so one that was pasted along is left out.
pub fn path_filter(text: &str) -> Result<PathPattern, String> {
    url::path_of(text.trim())
        .parse()
        .map_err(|cause| format!("the path {cause}"))
}

pub fn yes_or_no(text: &str) -> Result<bool, String> {
    match &*text.trim().to_ascii_lowercase() {
        "true" | "yes" => Ok(true),
        "false" | "no" => Ok(false),
        _ => Err("expected true or false".into()),
    }
}
