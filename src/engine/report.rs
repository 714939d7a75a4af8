//! What becomes of a request, as the log, the metrics and the traces show it.

use std::time::Duration;

use tracing::{Level, event};

use super::Engine;
use crate::config::Route;
use crate::job::{Incident, JobNumber, Setback, Work};
use crate::message::{Chain, Request, RequestId, method_for_log};
use crate::store::Report;
use crate::store::history::Entry;
use crate::traces::Subject;

pub const BROKEN_OFF: &str = "a response was broken off";
pub const UNDELIVERED: &str = "a write's answer was not delivered";

/// What a line says besides its entry.
struct Details<'a> {
    tickets: Option<usize>,
    cause: Option<&'a str>,
}

impl Engine {
    pub(super) fn report_end(&self, report: &Report) {
        let entry = Entry::ended(report);
        let queued = entry.queue_time().unwrap_or_default();
        (self.metrics).job_ended(
            &entry.route,
            entry.state,
            entry.status,
            queued,
            entry.upstream_time(),
        );
        let failure = report.outcome.as_ref().err();
        let details = Details {
            tickets: Some(report.tickets),
            cause: failure.and_then(|it| it.cause.as_deref()),
        };
        let level = match report.is_notable {
            _ if entry.is_failure() => Level::WARN,
            true => Level::INFO,
            false => Level::DEBUG,
        };
        if report
            .incident()
            .is_none_or(|it| self.count_incident(&entry.route, it))
        {
            log(level, &entry, &details, "job ended");
        }
        if let Some(traces) = &self.traces {
            let subject = Subject::of_head(&report.request.route, &report.request.head);
            let (job, started) = (Some(report.job), report.started.unwrap_or(report.ended));
            traces.wait("queue", &subject, job, [report.created, started]);
            // The job goes on after its call, or has none of its own.
            let rest = match report.claim.work {
                Work::Call => None,
                Work::Callback => Some("callback"),
                Work::Batch => Some("batch"),
            };
            rest.inspect(|it| traces.wait(it, &subject, job, [started, report.ended]));
        }
    }

    pub(super) fn report_requeue(&self, request: &Request, setback: Setback) {
        let (route, head) = (&request.route, &request.head);
        self.metrics.job_requeued(&route.name, setback);
        tracing::debug!(
            request_id = head.id_text(),
            route = route.name,
            method = %head.method,
            path = &*route.path_to_show(&head.target),
            cause = setback.name(),
            "job queued again"
        );
    }

    pub(super) fn report_expiry(&self, job: JobNumber, chain: &Chain) {
        if self.count_incident(&chain.route.name, Incident::UndeliveredWrite) {
            tracing::warn!(
                job = { job.0 },
                request_id = chain.request_id.as_ref().map(RequestId::to_string),
                route = chain.route.name,
                method = %method_for_log(&chain.method),
                path = &*chain.route.path_to_show(&chain.target),
                client_name = &*chain.family,
                cause = "its client did not come back before its id expired",
                "{UNDELIVERED}"
            );
        }
    }

    /// Logs what has happened to a request that has no job, and lists that in history.
    pub fn report_incident(
        &self,
        route: &Route,
        entry: Entry,
        incident: Incident,
        message: &str,
        cause: Option<&str>,
    ) {
        self.log_incident(&entry, incident, message, cause);
        self.store.add_incident(route, entry, incident);
    }

    pub(super) fn log_incident(
        &self,
        entry: &Entry,
        incident: Incident,
        message: &str,
        cause: Option<&str>,
    ) {
        if self.count_incident(&entry.route, incident) {
            log(
                Level::WARN,
                entry,
                &Details {
                    cause,
                    tickets: None,
                },
                message,
            );
        }
    }

    /// Returns whether the log has room for its line.
    fn count_incident(&self, route: &str, incident: Incident) -> bool {
        let is_logged = self.log_limit.allows(route, incident);
        self.metrics.incident(route, incident, is_logged);
        is_logged
    }
}

fn log(level: Level, entry: &Entry, details: &Details, message: &str) {
    let millis = |time: Option<Duration>| time.unwrap_or_default().as_millis() as u64;
    // A level must be a constant, so the event is spelled once for each.
    macro_rules! at {
        ($level:expr) => {
            event!(
                $level,
                job = (entry.job != Entry::NO_JOB).then_some(entry.job.0),
                route = &*entry.route,
                method = %entry.method,
                path = &*entry.path,
                state = %entry.state.name(),
                status = entry.status,
                code = entry.code.as_deref().map(tracing::field::display),
                queue_ms = millis(entry.queue_time()),
                upstream_ms = millis(entry.upstream_time()),
                tickets = details.tickets,
                cause = details.cause,
                request_id = entry.request_id.as_deref(),
                client_name = entry.client_name.as_deref(),
                joined_request_ids = Some(&entry.joined.0).filter(|it| !it.is_empty()),
                "{message}"
            )
        };
    }
    match level {
        Level::WARN => at!(Level::WARN),
        Level::INFO => at!(Level::INFO),
        _ => at!(Level::DEBUG),
    }
}
