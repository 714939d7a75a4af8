//! A request that is turned away for lack of room, of a store or of its job is logged and listed like a
//! failure.

use std::sync::Arc;

use http::request::Parts;

use super::context::Front;
use super::problem::Problem;
use super::routing::{Routing, build_request};
use crate::config::{Route, normal_path};
use crate::job::{Fingerprint, Incident, JobState};
use crate::message::{Head, Kept, Request, RequestId};
use crate::metrics::Outcome;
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

    /// Nothing is known of the chain, so the hop is listed under its own URL and id.
    pub(super) fn refuse_lost_hop(&self, hop: &Parts, request_id: RequestId) -> Problem {
        let config = self.config.load();
        let matched = config.route_for(hop, &normal_path(hop.uri.path()));
        let route = matched.map_or_else(|| config.nearest_route(""), |it| it.route);
        let head = Head {
            request_id: Some(request_id),
            ..Head::of(hop)
        };
        self.refuse(route, &head, Problem::JobLost)
    }

    /// Gives `problem` back. A fault of the client's own is not reported.
    pub(super) fn refuse(&self, route: &Route, head: &Head, problem: Problem) -> Problem {
        if !problem.is_clients_fault() {
            let outcome = match problem {
                Problem::JobLost => Outcome::OwnError,
                _ => Outcome::Refused,
            };
            self.engine.metrics.outcome(&route.name, outcome);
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
