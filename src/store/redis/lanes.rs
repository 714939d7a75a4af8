//! Routes as nodes name them to each other, whatever their place in each node's config.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use http::Method;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::wire::{self, millis};
use crate::config::{ConcurrencyScope, Config, RedirectBudget, Route};
use crate::job::{Fingerprint, Time};
use crate::message::Chain;

pub struct Lanes {
    pub config: Arc<Config>,
    /// By `Route::lane`.
    ids: Vec<String>,
}

#[derive(Serialize, Deserialize)]
struct StoredChain {
    lane: String,
    route: String,
    method: String,
    target: Box<str>,
    family: String,
    max_redirects: Option<u32>,
    hold: Option<u64>,
    is_navigation: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    body: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    browser: Option<String>,
}

impl Lanes {
    /// Two nodes have the same route if it has the same name, takes the same requests and sends
    /// them to the same place. Sidecars each have an upstream of their own.
    pub fn new(config: &Arc<Config>, scope: ConcurrencyScope) -> Lanes {
        let id = |route: &Arc<Route>| {
            let is_common = scope == ConcurrencyScope::Cluster && !route.is_batch;
            let upstream = is_common.then(|| route.upstream.to_string());
            let matcher = route.matcher.to_string();
            digest(&json!([route.name, matcher, route.work(), upstream]))
        };
        Lanes {
            config: config.clone(),
            ids: config.lanes.iter().map(|lane| id(&lane.route)).collect(),
        }
    }

    pub fn id_of(&self, route: &Route) -> &str {
        &self.ids[route.lane]
    }

    pub fn route(&self, id: &str) -> Option<&Arc<Route>> {
        self.routes().find(|route| self.id_of(route) == id)
    }

    /// Each id, with its route.
    pub fn distinct(&self) -> impl Iterator<Item = (&str, &Arc<Route>)> {
        let mut seen = HashSet::new();
        let named = self.routes().map(|route| (self.id_of(route), route));
        named.filter(move |(id, _)| seen.insert(*id))
    }

    /// Of two alike, the first is the one in use. A route that a reload removed still runs its jobs.
    fn routes(&self) -> impl Iterator<Item = &Arc<Route>> {
        let all = self.config.lanes.iter().rev().map(|lane| &lane.route);
        self.config.routes.iter().chain(all)
    }

    /// Any node serves any id, so one that lacks the route goes by the settings of another.
    pub fn route_like(&self, id: &str, name: &str) -> &Arc<Route> {
        self.route(id)
            .unwrap_or_else(|| self.config.nearest_route(name))
    }

    /// What the scripts need to know of the config.
    pub fn describe(&self) -> Value {
        let by_lane = self.config.terms();
        let entry = |(id, route): (&str, &Arc<Route>)| {
            let terms = by_lane[route.lane];
            let origin = (!route.is_batch).then_some(&route.upstream.origin);
            // Every job carries these, so they go without names. nodes.lua has the same order.
            let terms = json!([
                format!("upstream:{}", digest(&json!(origin))),
                terms.concurrency,
                terms.max_queue,
                millis(terms.queue_timeout),
                millis(terms.timeout),
                millis(terms.result_ttl),
                millis(terms.cache_ttl),
                terms.rerun_interrupted,
                terms.cache_force,
            ]);
            (id.to_owned(), terms)
        };
        let lanes: Map<_, _> = self.distinct().map(entry).collect();
        json!({ "concurrency": self.config.concurrency, "lanes": lanes })
    }

    pub fn pack_chain(&self, chain: &Chain) -> String {
        wire::opaque(&StoredChain {
            lane: self.id_of(&chain.route).into(),
            route: chain.route.name.clone(),
            method: chain.method.as_str().into(),
            target: chain.target.clone(),
            family: chain.family.to_string(),
            max_redirects: chain.redirect_budget.max_redirects,
            hold: chain.redirect_budget.hold.map(millis),
            is_navigation: chain.is_navigation,
            body: chain
                .body
                .filter(|_| !chain.keeps_method())
                .map(Fingerprint::to_hex),
            browser: chain.browser.map(Fingerprint::to_hex),
        })
    }

    pub fn unpack_chain(&self, packed: &str, began: Time) -> Option<Arc<Chain>> {
        let stored: StoredChain = serde_json::from_str(packed).ok()?;
        Some(Arc::new(Chain {
            route: self.route_like(&stored.lane, &stored.route).clone(),
            method: Method::from_bytes(stored.method.as_bytes()).ok()?,
            target: stored.target,
            began,
            family: stored.family.into(),
            redirect_budget: RedirectBudget {
                max_redirects: stored.max_redirects,
                hold: stored.hold.map(Duration::from_millis),
            },
            is_navigation: stored.is_navigation,
            body: stored.body.as_deref().and_then(Fingerprint::from_hex),
            browser: stored.browser.as_deref().and_then(Fingerprint::from_hex),
            is_query_erased: false,
        }))
    }
}

fn digest(parts: &Value) -> String {
    blake3::hash(parts.to_string().as_bytes()).to_hex()[..20].into()
}
