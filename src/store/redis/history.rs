//! History, for operators.
//!
//! History is a sorted set of entries by job number. An entry is a MessagePack map, as in format 1.
//! A delivery does not rewrite its entry, which would cost Redis too much. It only takes the job out of a
//! second set, `undelivered`.

use std::collections::HashSet;

use bytes::Bytes;
use futures_util::future::try_join_all;
use serde::{Deserialize, Serialize};

use super::command::{CommandList, Key, command};
use super::connection::Commands;
use super::fault::Fault;
use super::record::Job;
use super::script::millis;
use super::{Ledger, Partition, RedisStore, format_1};
use crate::job::{
    FailureKind, Incident, JobNumber, JobState, JoinedIds, Note, Tables, Time, WebhookState,
};
use crate::store::history::{Entry, MOST_INCIDENTS, Query};
use crate::store::step::IfDown;
use crate::store::{Down, Report};

/// Entries that one command reads, so that none holds Redis up.
const READ_AT_ONCE: usize = 512;

#[derive(Default, Serialize, Deserialize)]
pub struct StoredEntry {
    pub job: JobNumber,
    /// A [`Label`] in JSON.
    pub label: String,
    pub state: String,
    pub created: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub started: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ended: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub status: Option<u16>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub size: Option<u64>,
    /// Only format 1 has this, in place of `code`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub failure: Option<FailureKind>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub code: Option<Box<str>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub webhook: Option<WebhookState>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub webhook_error: Option<Box<str>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub request_id: Option<Box<str>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub joined: Option<JoinedIds>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub client: Option<Box<str>>,
    /// False holds only while the job is in `undelivered`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub delivered: Option<bool>,
}

#[derive(Serialize, Deserialize)]
pub struct Label {
    pub route: Box<str>,
    method: Box<str>,
    path: Box<str>,
    size: u64,
}

impl StoredEntry {
    fn of(entry: Entry) -> StoredEntry {
        let label = Label {
            route: entry.route,
            method: entry.method,
            path: entry.path,
            size: entry.request_bytes,
        };
        StoredEntry {
            job: entry.job,
            label: serde_json::to_string(&label).expect("it is plain data"),
            state: match entry.state {
                JobState::AwaitingCallback => "awaiting",
                other => other.name(),
            }
            .into(),
            created: millis(entry.created),
            started: entry.started.map(millis),
            ended: entry.finished.map(millis),
            status: entry.status,
            size: entry.response_bytes,
            failure: None,
            code: entry.code,
            webhook: entry.webhook,
            webhook_error: entry.webhook_error,
            request_id: entry.request_id,
            joined: Some(entry.joined).filter(|it| !it.0.is_empty()),
            client: entry.client_name,
            delivered: entry.delivered,
        }
    }

    pub fn entry(self) -> Option<Entry> {
        let (label, time): (Label, _) = (serde_json::from_str(&self.label).ok()?, |it| {
            Time(it * 1000)
        });
        Some(Entry {
            job: self.job,
            route: label.route,
            method: label.method,
            path: label.path,
            state: match &*self.state {
                "awaiting" => JobState::AwaitingCallback,
                "ended" => JobState::ended(self.failure),
                other => other.parse().unwrap_or(JobState::Queued),
            },
            status: self.status,
            code: self.code.or(self.failure.map(|kind| kind.code().into())),
            request_bytes: label.size,
            response_bytes: self.size,
            created: time(self.created),
            started: self.started.map(time),
            finished: self.ended.map(time),
            webhook: self.webhook,
            webhook_error: self.webhook_error,
            request_id: self.request_id,
            joined: self.joined.unwrap_or_default(),
            client_name: self.client,
            delivered: self.delivered,
        })
    }

    fn packed(&self) -> Bytes {
        let mut packed = Vec::with_capacity(320);
        rmp_serde::encode::write_named(&mut packed, self).expect("it is plain data");
        packed.into()
    }
}

pub fn unfinished(number: JobNumber, job: &Job) -> Option<StoredEntry> {
    let entry = Entry::of(number, job).filter(|_| job.is_notable());
    entry.map(StoredEntry::of)
}

/// Notes a job's end, if it is notable or an incident.
pub fn note_end(writes: &mut CommandList, report: &Report) {
    if let Some(incident) = report.incident() {
        add_incident(writes, Entry::ended(report), incident);
    } else if report.is_notable {
        let (job, entry) = (report.job, StoredEntry::of(Entry::ended(report)));
        replace(writes, job, true, Some(entry));
        if report.is_delivered == Some(false) {
            writes.push(command!["ZADD", Key("undelivered", ()), job, job]);
        }
    }
}

fn add_incident(writes: &mut CommandList, entry: Entry, incident: Incident) {
    writes.begin(6);
    writes.push_word("INCIDENT");
    writes.push_word(&entry.job);
    writes.push_word(incident.name());
    writes.push_word(&(MOST_INCIDENTS as u64));
    writes.push_word(&(entry.delivered == Some(false)));
    writes.push_record(StoredEntry::of(entry).packed());
}

/// Has Redis do what [`Entry::apply`] does.
pub fn apply(writes: &mut CommandList, job: JobNumber, note: &Note) {
    writes.push(match note {
        Note::Delivered => command!["ZREM", Key("undelivered", ()), job],
        Note::Joined(ids) => command!["JOINED", job, ids.0[..]],
        Note::Webhook(outcome) => {
            let (state, cause) = (outcome.state().name(), outcome.cause().unwrap_or_default());
            command!["WEBHOOK", job, state, cause]
        }
    });
}

pub fn replace(
    writes: &mut CommandList,
    job: JobNumber,
    may_be_listed: bool,
    entry: Option<StoredEntry>,
) {
    writes.begin(3 + u32::from(entry.is_some()));
    writes.push_word("HISTORY");
    writes.push_word(&job);
    writes.push_word(&may_be_listed);
    if let Some(entry) = entry {
        writes.push_record(entry.packed());
    }
}

/// Reads the history under `prefix` until the query's page is full.
pub async fn search(commands: &Commands, prefix: &str, query: &Query) -> Result<Vec<Entry>, Fault> {
    let key = &format!("{prefix}history");
    let (mut rest, mut found) = (query.clone(), Vec::new());
    while found.len() < query.limit {
        let ([first, last], mut range) = (rest.span().map(|it| it.0), redis::pipe());
        match query.is_newest_first {
            true => range.cmd("ZREVRANGEBYSCORE").arg((key, last, first)),
            false => range.cmd("ZRANGEBYSCORE").arg((key, first, last)),
        };
        range.arg((
            "WITHSCORES",
            "LIMIT",
            0,
            query.limit.clamp(READ_AT_ONCE / 4, READ_AT_ONCE),
        ));
        let (members,): (Vec<(Vec<u8>, f64)>,) = commands.query(&range).await?;
        let (Some((_, first)), Some((_, last))) = (members.first(), members.last()) else {
            break;
        };
        rest.after = Some(JobNumber(*last as u64));
        let mut range = redis::pipe();
        range.zrangebyscore(
            format!("{prefix}undelivered"),
            first.min(*last),
            first.max(*last),
        );
        let (undelivered,): (HashSet<u64>,) = commands.query(&range).await?;
        for (member, _) in members {
            // Format 1 listed an unfinished job by its number alone.
            let stored = match member.first() {
                Some(b'0'..=b'9') => format_1::unfinished_entry(commands, &member).await,
                _ => rmp_serde::from_slice(&member).ok(),
            };
            let mut entry = stored.and_then(StoredEntry::entry);
            if let Some(entry) = entry.as_mut().filter(|it| it.delivered == Some(false)) {
                entry.delivered = Some(!undelivered.contains(&{ entry.job.0 }));
            }
            found.extend(entry.filter(|it| query.filter.matches(it)));
        }
    }
    found.truncate(query.limit);
    Ok(found)
}

impl RedisStore {
    /// History, and the jobs outside it that this node waits for or runs.
    pub async fn page(&self, query: &Query) -> Result<Vec<Entry>, Down> {
        let pages = try_join_all(self.partitions.iter().map(|it| it.page(query))).await?;
        Ok(query.merge(pages.concat(), Vec::new()))
    }
}

impl Partition {
    /// Outlasts an outage. `place` is given up once Redis has the entry.
    pub fn add_incident(&self, entry: Entry, incident: Incident, place: impl Send + 'static) {
        let add = move |ledger: &mut Ledger, _| {
            let entry = entry.clone().numbered(|| ledger.tables.next_job());
            add_incident(&mut ledger.tables.writes, entry, incident);
        };
        drop(self.submit(IfDown::Wait, add, |_, ()| drop(place)));
    }

    async fn page(&self, query: &Query) -> Result<Vec<Entry>, Down> {
        let (mut jobs, tickets) = self.in_hand().jobs_and_tickets();
        match query.filter.job {
            Some(job) => jobs = vec![job],
            None => {
                for keys in tickets.chunks(READ_AT_ONCE).map(Vec::from) {
                    let job_of = |it: &mut Ledger, key| {
                        it.rules().has_ticket(key).then(|| it.tickets[&key].job)
                    };
                    let find = move |it: &mut Ledger, _| {
                        Vec::from_iter(keys.iter().filter_map(|key| job_of(it, *key)))
                    };
                    jobs.extend(self.peek(find).await?);
                }
            }
        }
        let mut unfinished = Vec::new();
        for numbers in query.arrange(jobs).chunks(READ_AT_ONCE).map(Vec::from) {
            let entry = |it: &mut Ledger, job| {
                it.rules()
                    .has_job(job)
                    .then(|| Entry::of(job, &it.jobs[&job]))?
            };
            let describe = move |it: &mut Ledger, _| {
                Vec::from_iter(numbers.iter().filter_map(|job| entry(it, *job)))
            };
            unfinished.extend(
                self.peek(describe)
                    .await?
                    .into_iter()
                    .filter(|it| query.filter.matches(it)),
            );
            if unfinished.len() >= query.limit {
                break;
            }
        }
        let down = Down { is_in_doubt: false };
        let commands = self.commands.load_full().ok_or(down)?;
        let listed = search(&commands, &self.prefix, query)
            .await
            .map_err(|_| down)?;
        Ok(query.merge(unfinished, listed))
    }
}
