//! A hop that finds the shared store down. Nothing is known of its chain but what its own request
//! shows, so it is held and redirected within the strictest limits that could apply.

use http::{HeaderValue, Response, StatusCode};

use super::browser::is_navigation;
use super::hop_request::Hop;
use super::links::{self, Wait};
use super::problem::Problem;
use super::reply::redirect;
use crate::config::{Client, Config, normal_path};
use crate::job::Id;
use crate::message::{Body, Chain};
use crate::store::Down;

/// Runs `step`, and if the store is down, runs it again once the store is back. If the hop cannot be
/// held that long, the error is the response for its client.
pub async fn retry<T, F>(hop: &Hop, id: Id, step: impl Fn() -> F) -> Result<T, Response<Body>>
where
    F: Future<Output = Result<T, Down>>,
{
    match step().await {
        Ok(outcome) => Ok(outcome),
        Err(down) if hop.link == Wait::Result => Err(Problem::from(down).response(&hop.cors)),
        Err(_) => Box::pin(retry_while_held(hop, id, step)).await,
    }
}

async fn retry_while_held<T, F>(
    hop: &Hop,
    id: Id,
    step: impl Fn() -> F,
) -> Result<T, Response<Body>>
where
    F: Future<Output = Result<T, Down>>,
{
    let config = hop.front.config.load_full();
    let (engine, routes) = (&hop.front.engine, &config.routes);
    let chain = guess_chain(hop, &config);
    let is_last = chain
        .redirect_budget
        .max_redirects
        .is_some_and(|most| hop.link.hops() >= most);
    let limit = match is_last {
        true => routes
            .iter()
            .filter_map(|it| it.gateway.longest_hold())
            .min(),
        false => routes
            .iter()
            .map(|it| it.hold)
            .chain(chain.redirect_budget.hold)
            .min(),
    };
    engine.metrics.holds.inc();
    let recovered = async {
        loop {
            engine.store.recovery_for(id).await;
            if let Ok(found) = step().await {
                return found;
            }
        }
    };
    let timed_out = async {
        match limit {
            Some(limit) => tokio::time::sleep_until((hop.arrived + limit).into()).await,
            None => std::future::pending().await,
        }
    };
    tokio::select! {
        found = recovered => return Ok(found),
        () = timed_out => {}
        () = engine.store.closing() => {}
    }
    // After a 303, a write that is no part of the chain would come back as a GET and pass for one.
    let status = match chain.keeps_method() {
        true => StatusCode::FOUND,
        false => StatusCode::TEMPORARY_REDIRECT,
    };
    Err(match is_last {
        true => Problem::IdOutOfReach.response(&hop.cors),
        false => redirect(status, next_location(hop, &config, &chain, id), &hop.cors),
    })
}

fn guess_chain(hop: &Hop, config: &Config) -> Chain {
    let head = &*hop.head;
    let matched = config.route_for(head, &normal_path(head.uri.path()));
    let client = Client::of(
        &config.clients,
        |name| head.headers.get(name).map(HeaderValue::as_bytes),
        &head.method,
        is_navigation(head),
    );
    Chain {
        route: matched
            .map_or_else(|| config.nearest_route(""), |it| it.route)
            .clone(),
        method: head.method.clone(),
        target: links::without_hop(&head.uri.to_string()).into(),
        began: hop.front.engine.store.time_of(hop.arrived),
        family: client.family,
        redirect_budget: client.redirect_budget,
        is_navigation: is_navigation(head),
        body: None,
        is_query_erased: false,
        has_range: false,
        request_id: None,
        error_format: Default::default(),
        extras: Default::default(),
    }
}

fn next_location(hop: &Hop, config: &Config, chain: &Chain, id: Id) -> String {
    let (urls, next) = (hop.front.urls(chain, id), hop.link.hops() + 1);
    let mut routes = config.routes.iter();
    let is_prefix_sure = routes.all(|it| it.public_prefix == chain.route.public_prefix);
    let location = match hop.link {
        Wait::Same(_) => return urls.same_hop(next),
        _ if is_prefix_sure => urls.pending_hop(next),
        _ => format!("{id}?n={next}"),
    };
    match &*links::foreign_query(&hop.head.uri) {
        "" => location,
        foreign => format!("{location}&{foreign}"),
    }
}
