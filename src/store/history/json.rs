//! An entry as programs read it, from `jobs export` and from the admin listener.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::Entry;
use crate::job::{JobNumber, JoinedIds, Time, WebhookState};

/// The order of these fields is also the order of the columns in CSV.
#[derive(Default, Serialize, Deserialize)]
struct Record {
    job: u64,
    route: Box<str>,
    method: Box<str>,
    path: Box<str>,
    state: String,
    status: Option<u16>,
    code: Option<Box<str>>,
    request_bytes: u64,
    response_bytes: Option<u64>,
    created_at: String,
    started_at: Option<String>,
    finished_at: Option<String>,
    queue_ms: Option<u64>,
    upstream_ms: Option<u64>,
    webhook: Option<WebhookState>,
    webhook_error: Option<Box<str>>,
    request_id: Option<Box<str>>,
    #[serde(default)]
    joined_request_ids: Vec<String>,
    client_name: Option<Box<str>>,
    delivered: Option<bool>,
}

impl Entry {
    /// An object with the keys that [`Entry::to_json`] writes, and no meaningful values.
    pub fn blank_json() -> Value {
        json!(Record::default())
    }

    pub fn to_json(&self) -> Value {
        let timestamp = |time: Time| format!("{time:.3}");
        json!(Record {
            job: self.job.0,
            route: self.route.clone(),
            method: self.method.clone(),
            path: self.path.clone(),
            state: self.state.name().into(),
            status: self.status,
            code: self.code.clone(),
            request_bytes: self.request_bytes,
            response_bytes: self.response_bytes,
            created_at: timestamp(self.created),
            started_at: self.started.map(timestamp),
            finished_at: self.finished.map(timestamp),
            queue_ms: self.queue_time().map(|it| it.as_millis() as u64),
            upstream_ms: self.upstream_time().map(|it| it.as_millis() as u64),
            webhook: self.webhook,
            webhook_error: self.webhook_error.clone(),
            request_id: self.request_id.clone(),
            joined_request_ids: self.joined.iter().map(Into::into).collect(),
            client_name: self.client_name.clone(),
            delivered: self.delivered,
        })
    }

    pub fn from_json(json: &Value) -> Option<Entry> {
        let record = Record::deserialize(json).ok()?;
        let time = |text: String| text.parse::<jiff::Timestamp>().ok().map(Time::from);
        Some(Entry {
            job: JobNumber(record.job),
            route: record.route,
            method: record.method,
            path: record.path,
            state: record.state.parse().ok()?,
            status: record.status,
            code: record.code,
            request_bytes: record.request_bytes,
            response_bytes: record.response_bytes,
            created: time(record.created_at)?,
            started: record.started_at.and_then(time),
            finished: record.finished_at.and_then(time),
            webhook: record.webhook,
            webhook_error: record.webhook_error,
            request_id: record.request_id,
            joined: JoinedIds(record.joined_request_ids.join(" ")),
            client_name: record.client_name,
            delivered: record.delivered,
        })
    }
}
