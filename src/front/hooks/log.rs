//! Logs and counts what became of a callback, so that an operator can see why a job is waiting. No
//! secret, token or tracking id is logged.

use crate::config::Route;
use crate::front::context::Front;
use crate::front::problem::Problem;
use crate::job::JobNumber;
use crate::message::UploadFault;
use crate::message::coding::CodingFault;
use crate::metrics::Metrics;
use crate::store::Callee;

pub struct CallbackLog<'a> {
    metrics: &'a Metrics,
    /// Empty until the callback shows which route it is for.
    route: String,
    job: Option<JobNumber>,
    request_id: Option<String>,
}

impl CallbackLog<'_> {
    pub fn new(front: &Front) -> CallbackLog<'_> {
        CallbackLog {
            metrics: &front.engine.metrics,
            route: String::new(),
            job: None,
            request_id: None,
        }
    }

    pub fn set_route(&mut self, route: Option<&Route>) {
        self.route = route.map(|it| it.name.clone()).unwrap_or_default();
    }

    pub fn set_job(&mut self, route: Option<&Route>, callee: &Callee) {
        self.set_route(route);
        self.job = Some(callee.job);
        self.request_id = callee.request_id.as_ref().map(ToString::to_string);
    }

    /// The callback was the job's result, or came after its end.
    pub fn taken(&self, callee: &Callee) {
        let outcome = callee.route.as_ref().map_or("late", |_| "final");
        self.metrics.callback_taken(&self.route, outcome);
    }

    pub fn interim(&self, state: Option<&str>) {
        tracing::info!(
            job = self.job.map(|it| it.0),
            route = self.route,
            state = state.map(|it| format!("{it:.64}")),
            request_id = self.request_id,
            "a callback does not match `final_if`, so its job waits on"
        );
        self.metrics.callback_taken(&self.route, "interim");
    }

    /// The callback named no job, and its route has `accept_unknown`.
    pub fn unknown(&self, problem: &Problem) {
        tracing::info!(
            route = self.route,
            reason = reason(problem),
            "a callback for no job was dropped"
        );
        self.metrics.callback_taken(&self.route, "unknown");
    }

    pub fn refused(&self, problem: &Problem) {
        let reason = reason(problem);
        tracing::warn!(
            job = self.job.map(|it| it.0),
            route = self.route,
            reason,
            cause = problem.detail(),
            request_id = self.request_id,
            "a callback was refused"
        );
        self.metrics.callback_refused(&self.route, reason);
    }
}

fn reason(problem: &Problem) -> &'static str {
    match problem {
        Problem::WrongMethod(_) => "method",
        Problem::NoSecret => "no_secret",
        Problem::WrongSecret => "wrong_secret",
        Problem::NoSignature(_) => "no_signature",
        Problem::MalformedSignature | Problem::WrongSignature => "wrong_signature",
        Problem::StaleSignature => "timestamp",
        Problem::Upload(UploadFault::TooLarge(_)) | Problem::Coding(CodingFault::TooLarge(_)) => {
            "too_large"
        }
        Problem::Coding(_) => "encoding",
        Problem::Upload(_) | Problem::Malformed(_) => "malformed",
        Problem::NoTrackingId(_) => "no_id",
        Problem::UnknownId => "unknown_id",
        _ => "unavailable",
    }
}
