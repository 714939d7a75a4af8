//! One job, as an operator sees it.

use std::sync::Arc;
use std::time::Duration;

use crate::config::{Client, Route};
use crate::job::{
    FailureKind, Job, JobNumber, JobState, JoinedIds, Note, Time, WebhookState, status_of_code,
};
use crate::message::{Head, Request, headers, method_for_log};
use crate::store::Report;

const LONGEST_PATH: usize = 256;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Entry {
    /// [`Entry::NO_JOB`] for a request that had none, until history gives it a number.
    pub job: JobNumber,
    pub route: Box<str>,
    pub method: Box<str>,
    pub path: Box<str>,
    pub state: JobState,
    pub status: Option<u16>,
    pub code: Option<Box<str>>,
    pub request_bytes: u64,
    pub response_bytes: Option<u64>,
    pub created: Time,
    pub started: Option<Time>,
    pub finished: Option<Time>,
    pub webhook: Option<WebhookState>,
    /// Why the webhook's last attempt failed.
    pub webhook_error: Option<Box<str>>,
    /// This and the next are `None` in an entry from format 1.
    pub request_id: Option<Box<str>>,
    pub client_name: Option<Box<str>>,
    /// `None` until the job has ended, and where that is not known.
    pub delivered: Option<bool>,
    pub joined: JoinedIds,
}

impl Entry {
    pub const NO_JOB: JobNumber = JobNumber(0);

    /// `None` if the job has ended.
    pub fn of(number: JobNumber, job: &Job<Arc<Request>>) -> Option<Entry> {
        Some(Entry {
            state: job.public_state(),
            joined: job.joined.as_deref().cloned().unwrap_or_default(),
            ..Entry::unfinished(number, job.request.as_ref()?, job.created, job.started)
        })
    }

    pub fn unfinished(
        job: JobNumber,
        request: &Request,
        created: Time,
        started: Option<Time>,
    ) -> Entry {
        Entry {
            job,
            request_bytes: request.body_len(),
            started,
            ..Entry::of_request(&request.route, &request.head, created)
        }
    }

    /// For a request that has no job, and has not been sent.
    pub fn of_request(route: &Route, head: &Head, created: Time) -> Entry {
        let path = route.path_to_show(&head.target);
        let length = head.fields.get("content-length").and_then(headers::number);
        Entry {
            job: Entry::NO_JOB,
            route: route.name.as_str().into(),
            method: method_for_log(&head.method).into(),
            path: path[..path.floor_char_boundary(LONGEST_PATH)].into(),
            state: JobState::Queued,
            status: None,
            code: None,
            request_bytes: length.unwrap_or(0),
            response_bytes: None,
            created,
            started: None,
            finished: None,
            webhook: None,
            webhook_error: None,
            request_id: head.id_text().map(Into::into),
            client_name: Some(
                (*Client::family_of(&route.clients, |it| head.fields.get(it))).into(),
            ),
            delivered: None,
            joined: JoinedIds::default(),
        }
    }

    /// With its job's number, or else with `next`.
    pub fn numbered(mut self, next: impl FnOnce() -> JobNumber) -> Entry {
        if self.job == Entry::NO_JOB {
            self.job = next();
        }
        self
    }

    pub fn with_end(self, failure: Option<FailureKind>, at: Time) -> Entry {
        Entry {
            state: JobState::ended(failure),
            code: failure.map(|kind| kind.code().into()),
            finished: Some(at),
            ..self
        }
    }

    /// A webhook that was given up stays on show, whatever comes of the job's others.
    pub fn apply(&mut self, note: &Note) {
        match note {
            Note::Delivered => self.delivered = Some(true),
            Note::Joined(ids) => self.joined.clone_from(ids),
            Note::Webhook(_) if self.webhook == Some(WebhookState::Failed) => {}
            Note::Webhook(outcome) => {
                self.webhook = Some(outcome.state());
                self.webhook_error = outcome.cause().map(Into::into);
            }
        }
    }

    pub fn is_failure(&self) -> bool {
        self.state == JobState::Failed || self.status.is_some_and(|it| it >= 500)
    }

    /// The status that the client was given: the upstream's, or that of longhold's own error.
    pub fn status_for_client(&self) -> Option<u16> {
        self.status
            .or_else(|| status_of_code(self.code.as_deref()?))
    }

    pub fn queue_time(&self) -> Option<Duration> {
        Some(self.started.or(self.finished)?.since(self.created))
    }

    pub fn upstream_time(&self) -> Option<Duration> {
        Some(self.finished?.since(self.started?))
    }

    pub fn ended(report: &Report) -> Entry {
        let outcome = report.outcome.as_ref();
        let entry = Entry {
            status: outcome.ok().copied(),
            response_bytes: report.response_bytes,
            webhook: report.has_webhook.then_some(WebhookState::Pending),
            delivered: report.is_delivered,
            joined: report.joined.clone(),
            ..Entry::unfinished(report.job, &report.request, report.created, report.started)
        };
        entry.with_end(outcome.err().map(|it| it.kind), report.ended)
    }
}
