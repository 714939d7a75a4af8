//! What a job's end, or its return to the queue, leaves in the log and in the metrics.

use tracing::{Level, event};

use crate::job::{JobState, Setback};
use crate::message::Request;
use crate::metrics::Metrics;
use crate::store::Report;
use crate::store::history::Entry;

pub fn job_ended(metrics: &Metrics, report: &Report) {
    let entry = Entry::ended(report);
    let failure = report.outcome.as_ref().err();
    let (queued, upstream) = (
        entry.queue_time().unwrap_or_default(),
        entry.upstream_time(),
    );
    metrics.job_ended(&entry.route, entry.state, queued, upstream);
    // A level must be a constant, so the event is spelled once for each.
    macro_rules! log {
        ($level:expr) => {
            event!(
                $level,
                job = { entry.job.0 },
                route = &*entry.route,
                method = %entry.method,
                path = &*entry.path,
                state = %entry.state.name(),
                status = entry.status,
                code = entry.code.as_deref().map(tracing::field::display),
                queue_ms = queued.as_millis() as u64,
                upstream_ms = upstream.unwrap_or_default().as_millis() as u64,
                tickets = report.tickets,
                cause = failure.and_then(|it| it.cause.as_deref()),
                "job ended"
            )
        };
    }
    match (entry.state, report.is_notable) {
        (JobState::Failed, _) => log!(Level::WARN),
        (_, true) => log!(Level::INFO),
        (_, false) => log!(Level::DEBUG),
    }
}

pub fn job_requeued(metrics: &Metrics, request: &Request, setback: Setback) {
    let (route, head) = (&request.route, &request.head);
    metrics.job_requeued(&route.name, setback);
    let path = route.path_to_show(&head.target);
    tracing::debug!(route = route.name, method = %head.method, path = &*path, cause = setback.name(), "job queued again");
}
