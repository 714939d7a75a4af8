//! A request that is turned away for lack of room, or of a store, is logged and listed like a failure.

use std::sync::Arc;

use super::context::Front;
use super::problem::Problem;
use super::routing::{Routing, build_request};
use crate::config::Route;
use crate::job::{Fingerprint, Incident, JobState};
use crate::message::{Head, Kept, Request};
use crate::store::history::Entry;

impl Front {
    pub(super) fn build_request(
        &self,
        routing: Routing,
        head: Head,
        body: (Kept, Fingerprint),
    ) -> Result<Arc<Request>, Problem> {
        build_request(&self.engine.budget, routing, head, body, |it| {
            self.refuse(&it.route, &it.head, Problem::NoRoom)
        })
    }

    /// Gives `problem` back. A fault of the client's own is not reported.
    pub(super) fn refuse(&self, route: &Route, head: &Head, problem: Problem) -> Problem {
        if problem.is_overload() {
            let now = self.engine.store.now();
            let entry = Entry {
                state: JobState::Failed,
                code: Some(problem.code().into()),
                finished: Some(now),
                delivered: Some(true),
                ..Entry::of_request(route, head, now)
            };
            (self.engine).report_incident(
                route,
                entry,
                Incident::Failure,
                "a request was refused",
                None,
            );
        }
        problem
    }
}
