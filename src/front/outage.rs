//! A hop that finds the shared store down. Nothing is known of its chain but what its own request
//! shows, so it is held and sent on by the most cautious reading of that.

use http::{Response, StatusCode, header};

use super::chain::redirect;
use super::hop::{Hop, is_navigation};
use super::links::{self, Wait};
use super::problem::Problem;
use crate::config::{Client, Config, normal_path};
use crate::engine::Down;
use crate::job::Id;
use crate::message::{Body, Chain, headers};

/// The outcome of a store's step, which is taken again once the store is back. If the hop cannot wait
/// that long, the error is what to tell its client.
pub async fn outlast<T, F>(hop: &Hop, id: Id, step: impl Fn() -> F) -> Result<T, Response<Body>>
where
    F: Future<Output = Result<T, Down>>,
{
    match step().await {
        Ok(outcome) => Ok(outcome),
        Err(down) if hop.link == Wait::Result => Err(Problem::from(down).response(&hop.cors)),
        Err(_) => Box::pin(wait_out(hop, id, step)).await,
    }
}

async fn wait_out<T, F>(hop: &Hop, id: Id, step: impl Fn() -> F) -> Result<T, Response<Body>>
where
    F: Future<Output = Result<T, Down>>,
{
    let config = hop.front.config.load_full();
    let (engine, routes) = (hop.front.engine, &config.routes);
    let chain = guess_chain(hop, &config);
    let is_last = chain
        .patience
        .max_redirects
        .is_some_and(|most| hop.link.hops() >= most);
    let limit = match is_last {
        true => routes.iter().filter_map(|it| it.longest_hold()).min(),
        false => routes
            .iter()
            .map(|it| it.hold)
            .chain(chain.patience.hold)
            .min(),
    };
    engine.metrics.holds.inc();
    let attended = async {
        loop {
            engine.recovery().await;
            if let Ok(found) = step().await {
                return found;
            }
        }
    };
    let given_up = async {
        match limit {
            Some(limit) => tokio::time::sleep_until((hop.arrived + limit).into()).await,
            None => std::future::pending().await,
        }
    };
    tokio::select! {
        found = attended => return Ok(found),
        () = given_up => {}
        () = engine.closing() => {}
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
    let user_agent = headers::values(&head.headers, header::USER_AGENT).next();
    let user_agent = String::from_utf8_lossy(user_agent.unwrap_or_default());
    let client = Client::of(
        &config.clients,
        &user_agent,
        &head.method,
        is_navigation(head),
    );
    Chain {
        route: matched
            .map_or_else(|| config.nearest_route(""), |it| it.route)
            .clone(),
        method: head.method.clone(),
        target: links::without_hop(&head.uri.to_string()).into(),
        began: hop.front.engine.time_of(hop.arrived),
        family: client.family,
        patience: client.patience,
        is_navigation: is_navigation(head),
        body: None,
        browser: None,
        is_query_erased: false,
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
