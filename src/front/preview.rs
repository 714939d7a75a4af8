//! How a request would be handled, worked out from the config alone.

use std::sync::Arc;

use http::Method;
use http::header::AUTHORIZATION;
use http::request::Parts;

use super::links::Link;
use super::prefer::Prefer;
use super::problem::Problem;
use super::{forward, hooks, pass};
use crate::config::{Config, Mode, Route, normal_path};
use crate::message::headers;
use crate::upstream::Login;

pub enum Preview<'a> {
    /// With what the client is told.
    Refused(String),
    /// longhold answers it itself. Holds what it is.
    Own(&'static str),
    Routed(&'a Arc<Route>, Handling),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Handling {
    /// Whatever the route's mode, for this reason.
    AlwaysPassed(&'static str),
    /// It gets a 202.
    Accepted,
    /// As the route's mode says.
    ByMode,
}

pub fn preview<'a>(config: &'a Config, head: &mut Parts) -> Preview<'a> {
    route_of(config, head).unwrap_or_else(|problem| Preview::Refused(problem.detail()))
}

fn route_of<'a>(config: &'a Config, head: &mut Parts) -> Result<Preview<'a>, Problem> {
    forward::check(head)?;
    let path = normal_path(head.uri.path());
    if Link::parse(&head.uri, &config.pending_path).is_some() {
        return Ok(Preview::Own(
            "a URL with an id, which leads to an earlier request's job",
        ));
    }
    if hooks::vendors_at(config, &path).next().is_some() {
        return Ok(Preview::Own("a callback from an upstream"));
    }
    let batch = config.batch.as_ref().filter(|it| it.path == path);
    let route = match batch.and_then(|_| config.batch_route(true)) {
        Some(_) if head.method != Method::POST => return Err(Problem::WrongMethod("POST")),
        Some(route) => route,
        None => config.route_for(head, &path).ok_or(Problem::NoRoute)?.route,
    };
    let login = Login::of(headers::values(&head.headers, AUTHORIZATION));
    let asks_for_202 =
        route.mode.has_jobs() && route.respond_async && Prefer::of(&head.headers).is_async;
    let handling = match pass::why_always_passed(route, head, login, || false) {
        Some(why) if !route.is_batch => Handling::AlwaysPassed(why),
        _ if asks_for_202 || route.mode == Mode::Async => Handling::Accepted,
        _ => Handling::ByMode,
    };
    Ok(Preview::Routed(route, handling))
}
