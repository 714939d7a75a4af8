//! A vendor's fixed URL: which route a callback is from, and which job it is for.

use std::sync::Arc;

use http::request::Parts;
use http::{Method, Response};

use super::credential::{self, Proof};
use super::log::CallbackLog;
use super::received::{self, Received};
use super::{body, callback, reply};
use crate::config::{Config, Place, Route, Vendor, normal_path};
use crate::front::context::Front;
use crate::front::cors::Cors;
use crate::front::problem::Problem;
use crate::front::reply::{Pending, Reply};
use crate::job::Token;
use crate::message::{Body, Inbound, Kept};
use crate::store::Callee;

type VendorRoute<'a> = (&'a Route, &'a Vendor);

/// The routes whose vendor calls `path`. A route that a reload removed still gets callbacks.
pub fn vendors_at<'a>(config: &'a Config, path: &str) -> impl Iterator<Item = VendorRoute<'a>> {
    let routes = config.routes_with_jobs();
    routes.filter_map(move |route| Some((route, route.vendor().filter(|it| it.path == path)?)))
}

pub fn serve_vendor(
    front: Arc<Front>,
    config: Arc<Config>,
    head: Parts,
    body: Inbound,
) -> Pending<Reply> {
    Box::pin(async move {
        let vendors = Vec::from_iter(vendors_at(&config, &normal_path(head.uri.path())));
        let mut log = CallbackLog::new(&front);
        let served = call_back(&front, &mut log, &vendors, &head, body).await;
        let served = served.inspect_err(|problem| log.refused(problem));
        Reply::from(served.unwrap_or_else(|problem| problem.response(&Cors::default())))
    })
}

async fn call_back(
    front: &Front,
    log: &mut CallbackLog<'_>,
    at_path: &[VendorRoute<'_>],
    head: &Parts,
    body: Inbound,
) -> Result<Response<Body>, Problem> {
    log.set_route(at_path.first().map(|it| it.0));
    if !matches!(
        head.method,
        Method::POST | Method::PUT | Method::PATCH | Method::GET
    ) {
        return Err(Problem::WrongMethod("POST, PUT, PATCH, GET"));
    }
    let (vendors, body) = authenticate(front, at_path, head, body).await?;
    log.set_route(vendors.first().map(|it| it.0));
    let received = receive(front, &vendors, at_path, head, &body).await?;
    let found = find_by_tracking_id(front, &vendors, &received).await;
    let lenient = vendors.iter().find(|(_, it)| it.accept_unknown);
    let (route, callee) = match (found, lenient) {
        (Err(problem @ (Problem::NoTrackingId(_) | Problem::UnknownId)), Some((route, _))) => {
            log.set_route(Some(route));
            log.unknown(&problem);
            return Ok(reply::taken(route.callback.as_ref()));
        }
        (found, _) => found?,
    };
    log.set_job(Some(route), &callee);
    callback::take(front, log, &callee, route.callback.as_ref(), &received).await
}

/// The vendors whose credential the callback has, and its raw body. That is read only if the head has a
/// secret, or something that could be a signature.
async fn authenticate<'a>(
    front: &Front,
    vendors: &[VendorRoute<'a>],
    head: &Parts,
    body: Inbound,
) -> Result<(Vec<VendorRoute<'a>>, Kept), Problem> {
    let (mut claims, mut refusal) = (Vec::new(), None);
    for (route, vendor) in vendors {
        match credential::examine(&vendor.credential, head) {
            Ok(proof) => claims.push(((*route, *vendor), proof)),
            // That a credential is wrong says more than that another kind is missing.
            Err(problem) if refusal.as_ref().is_none_or(credential::is_missing) => {
                refusal = Some(problem);
            }
            Err(_) => {}
        }
    }
    if claims.is_empty() {
        return Err(refusal.unwrap_or(Problem::NoSecret));
    }
    let (limit, may_use_disk) = limits_of(claims.iter().map(|((route, _), _)| *route));
    let is_trusted = claims.iter().any(|it| matches!(it.1, Proof::Secret));
    let body = match is_trusted {
        true => body::read(front, body, limit, may_use_disk).await?,
        false => body::read_unverified(front, body, limit, may_use_disk).await?,
    };
    let mut proven = Vec::new();
    for (vendor, proof) in claims {
        if proof.holds_for(&body).await? {
            proven.push(vendor);
        }
    }
    match is_trusted {
        _ if proven.is_empty() => Err(Problem::WrongSignature),
        true => Ok((proven, body)),
        false => Ok((
            proven,
            body::count_verified(front, body, may_use_disk).await?,
        )),
    }
}

/// Reads the callback as `vendors` expect it. The secrets of all that are `at_path` stay out of its result.
async fn receive(
    front: &Front,
    vendors: &[VendorRoute<'_>],
    at_path: &[VendorRoute<'_>],
    head: &Parts,
    body: &Kept,
) -> Result<Received, Problem> {
    let (limit, may_use_disk) = limits_of(vendors.iter().map(|it| it.0));
    let any = |holds: fn(&Vendor) -> bool| vendors.iter().any(|it| holds(it.1));
    let is_signed = any(|it| it.credential.is_signature());
    let may_be_query = head.method == Method::GET || any(|it| matches!(it.receive, Place::Form(_)));
    // A signature does not cover the query, which therefore cannot stand in for a signed body.
    if body.len() == 0 && may_be_query && !is_signed {
        let is_secret = |name: &[u8], value: &[u8]| {
            (at_path.iter()).any(|(_, it)| credential::shows_secret(&it.credential, name, value))
        };
        return Received::with_query(front, head, may_use_disk, is_secret).await;
    }
    let mut received = Received::with_body(head, body, limit).await?;
    received.is_signed = is_signed;
    Ok(received)
}

/// The largest body that any of these routes takes, and whether all of them let it go to disk.
fn limits_of<'a>(routes: impl Iterator<Item = &'a Route>) -> (u64, bool) {
    routes.fold((0, true), |(limit, may_use_disk), it| {
        (limit.max(it.max_response_body), may_use_disk && it.persist)
    })
}

/// Routes that share a path may each keep their id in another place, so each is tried.
async fn find_by_tracking_id<'a>(
    front: &Front,
    vendors: &[VendorRoute<'a>],
    received: &Received,
) -> Result<(&'a Route, Callee), Problem> {
    let mut problem = None;
    for &(route, vendor) in vendors {
        let id = match received.read(front, &vendor.receive).await {
            Ok(Some(id)) if id.contains('&') => {
                Err(received::malformed("its tracking id holds an entity"))
            }
            Ok(id) => id.ok_or_else(|| Problem::NoTrackingId(vendor.receive.to_string())),
            Err(malformed @ Problem::Malformed(_)) => Err(malformed),
            Err(other) => return Err(other),
        };
        let is_on_route = |it: &Callee| it.route.as_ref().is_none_or(|it| it.name == route.name);
        match id {
            Ok(id) => match callback::find_job(front, Token::Tracking(id.trim()))
                .await?
                .filter(is_on_route)
            {
                // Any of the routes finds a job that has ended, but only its own has the right `reply`.
                Some(callee) if callee.route.is_none() => {
                    let own = vendors.iter().find(|it| it.0.id == callee.route_id);
                    return Ok((own.map_or(route, |it| it.0), callee));
                }
                Some(callee) => return Ok((route, callee)),
                None => problem = Some(Problem::UnknownId),
            },
            Err(fault) => drop(problem.get_or_insert(fault)),
        }
    }
    Err(problem.unwrap_or(Problem::UnknownId))
}
