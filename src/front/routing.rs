//! Finds a request's route, and builds the request that the engine admits on that route.

use std::sync::Arc;
use std::time::Instant;

use http::Version;
use http::request::Parts;

use super::browser::Secret;
use super::prefer::Prefer;
use super::problem::Problem;
use crate::config::{Config, Route};
use crate::job::{Claim, Fingerprint, Join, Work};
use crate::message::{Arrival, Budget, Caller, Head, Kept, Request, Upload};

/// Where a request goes, and what it may share.
#[derive(Clone)]
pub struct Routing {
    pub route: Arc<Route>,
    pub caller: Caller,
    /// The claim's `join` is not known until the request has been read.
    pub claim: Claim,
    pub may_join: bool,
    /// Set once the body has been read, if its plain digest would differ on a retry.
    pub repeat_digest: Option<Fingerprint>,
}

/// A request for an upstream, with its headers as they will be forwarded.
pub struct Routed {
    pub routing: Routing,
    pub head: Head,
    pub body: Upload,
    pub prefer: Prefer,
    /// The browser's secret, from longhold's own cookie.
    pub browser: Option<Box<Secret>>,
    pub webhook: Option<Arc<str>>,
    pub version: Version,
    pub arrived: Instant,
}

impl Routing {
    /// `path` is the request's path as `normal_path` gives it.
    pub fn find(
        config: &Config,
        head: &Parts,
        path: &str,
        caller: Caller,
    ) -> Result<Routing, Problem> {
        let matched = config.route_for(head, path).ok_or(Problem::NoRoute)?;
        Ok(Routing {
            may_join: !matched.is_ambiguous,
            ..Routing::on(matched.route, head, path, caller)
        })
    }

    pub fn on(route: &Arc<Route>, head: &Parts, path: &str, caller: Caller) -> Routing {
        let work = route.work();
        let claim = Claim {
            route: route.id,
            // A batch as a whole is no write: each of its parts has a claim of its own.
            is_write: route.is_write(&head.method) && work != Work::Batch,
            work,
            join: Join::Never,
            scopes: caller.scopes(path),
        };
        Routing {
            route: route.clone(),
            caller,
            claim,
            may_join: true,
            repeat_digest: None,
        }
    }
}

/// `refuse` is given the request that there is no room for.
pub fn build_request(
    budget: &Budget,
    routing: Routing,
    mut head: Head,
    (body, known_digest): (Kept, Fingerprint),
    refuse: impl FnOnce(&Arrival) -> Problem,
) -> Result<Arc<Request>, Problem> {
    routing.route.edits.mask(&mut head.fields);
    let arrival = Arrival {
        route: routing.route,
        head,
        body,
        known_digest,
        caller: routing.caller,
    };
    let join = match arrival.join(routing.repeat_digest).map_err(Problem::Key)? {
        Join::Read { .. } if !routing.may_join => Join::Never,
        join => join,
    };
    let charge = budget
        .admit(arrival.cost())
        .ok_or_else(|| refuse(&arrival))?;
    Ok(arrival.into_request(
        Claim {
            join,
            ..routing.claim
        },
        charge,
    ))
}
