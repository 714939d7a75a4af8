//! What makes a route the same one after a reload, and on another node. Jobs and queues go by that.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Instant;

use serde_json::{Value, json};

use super::{ConcurrencyScope, Config, Route, StoreKind};
use crate::job::{Durability, RouteId, RouteLimits, UpstreamId};

/// A route that a reload has removed or replaced, and whose jobs may still be under way.
#[derive(Clone, Debug)]
pub struct RetiredRoute {
    pub route: Arc<Route>,
    since: Instant,
}

impl RetiredRoute {
    /// False once the route has been gone for longer than any of its jobs can last.
    pub fn may_have_jobs(&self) -> bool {
        self.since.elapsed() < self.route.queue_timeout + self.route.timeout
    }
}

impl Config {
    /// The routes in force, and then the retired ones. No two have one id.
    pub fn all_routes(&self) -> impl Iterator<Item = &Arc<Route>> {
        let (retired, mut seen) = (self.retired.iter().map(|it| &it.route), HashSet::new());
        self.routes
            .iter()
            .chain(retired)
            .filter(move |it| seen.insert(it.id))
    }

    /// The routes in force, and the retired ones that may still have jobs.
    pub fn routes_in_use(&self) -> impl Iterator<Item = &Arc<Route>> {
        let retired = self.retired.iter().filter(|it| it.may_have_jobs());
        self.routes.iter().chain(retired.map(|it| &it.route))
    }

    /// The route of a stored job. If that is not here, a copy of the nearest one stands in for it.
    pub fn route_or_stand_in(&self, id: RouteId, name: &str) -> Arc<Route> {
        let retired = self.retired.iter().map(|it| &it.route);
        let own = self.routes.iter().chain(retired).find(|it| it.id == id);
        own.cloned().unwrap_or_else(|| {
            let mut route = Route::clone(self.nearest_route(name));
            (route.id, route.name) = (id, name.into());
            Arc::make_mut(&mut route.limits).route = id;
            route.into()
        })
    }

    /// Gives each route its id, its limits and its partition, which depend on the store.
    pub(super) fn identify_routes(&mut self) {
        self.partition_routes();
        for route in &mut self.routes {
            let (id, route) = (route_id(route, &self.storage.store), Arc::make_mut(route));
            route.id = id;
            route.limits = Arc::new(RouteLimits {
                route: id,
                upstream: if route.is_batch {
                    UpstreamId(id.0)
                } else {
                    route.upstream.id()
                },
                concurrency: route.concurrency.unwrap_or(self.concurrency),
                upstream_concurrency: self.concurrency,
                max_queue: route.max_queue,
                queue_timeout: route.queue_timeout,
                timeout: route.timeout,
                result_ttl: route.result_ttl,
                cache_ttl: route.cache_ttl,
                cache_force: route.cache_force,
                rerun_interrupted: route.rerun_interrupted,
                durability: match self.storage.store {
                    StoreKind::Redis(_) => Durability::Shared,
                    StoreKind::Default | StoreKind::Sqlite(_) if route.persist => {
                        Durability::Journaled
                    }
                    _ => Durability::None,
                },
            });
        }
    }

    /// The routes, and then those that a reload removed and that may still have jobs.
    pub fn routes_with_jobs(&self) -> impl Iterator<Item = &Route> {
        let retired = self.retired.iter().filter(|it| it.may_have_jobs());
        let routes = self.routes.iter().chain(retired.map(|it| &it.route));
        routes.map(|it| &**it)
    }

    /// Keeps those of `earlier`'s routes that this config lacks, for as long as they may have jobs.
    pub(super) fn retire_routes_of(&mut self, earlier: &Config) {
        let since = Instant::now();
        for old in &earlier.routes {
            match self.routes.iter().find(|it| it.id == old.id) {
                Some(new) if old.idempotency && !new.idempotency => self.warnings.push(format!(
                    "route `{}` no longer acts on Idempotency-Key, so repeats go to its upstream",
                    new.name
                )),
                Some(new) if callback_place(new) == callback_place(old) => {}
                _ => self.retired.push(RetiredRoute {
                    route: old.clone(),
                    since,
                }),
            }
        }
        let is_back = |old: &Route| {
            let is_same =
                |new: &Arc<Route>| new.id == old.id && callback_place(new) == callback_place(old);
            self.routes.iter().any(is_same)
        };
        let older = earlier
            .retired
            .iter()
            .filter(|it| it.may_have_jobs() && !is_back(&it.route));
        self.retired.extend(older.cloned().collect::<Vec<_>>());
        // A retired route's jobs go to the servers that its named upstream has now.
        for old in self
            .retired
            .iter_mut()
            .filter(|it| it.route.upstream.name.is_some())
        {
            if let Some(new) = self
                .routes
                .iter()
                .find(|it| it.upstream.name == old.route.upstream.name)
            {
                Arc::make_mut(&mut old.route).upstream = new.upstream.clone();
            }
        }
    }
}

/// Where a route's vendor calls back.
fn callback_place(route: &Route) -> Option<String> {
    route
        .vendor()
        .map(|it| format!("{} {:?}", it.path, it.receive))
}

/// On Redis this digest is part of the stored format.
fn route_id(route: &Route, store: &StoreKind) -> RouteId {
    let (name, matcher, work) = (&route.name, route.matcher.to_string(), route.work());
    let upstream = (!route.is_batch).then(|| route.upstream.to_string());
    RouteId(digest(&match store {
        // Sidecars each have an upstream of their own.
        StoreKind::Redis(it) if it.concurrency_scope == ConcurrencyScope::Node => {
            json!([name, matcher, work, null])
        }
        StoreKind::Redis(_) => json!([name, matcher, work, upstream]),
        _ => json!([
            name,
            matcher,
            work,
            upstream,
            route.persist,
            callback_place(route)
        ]),
    }))
}

pub(super) fn digest(parts: &Value) -> u64 {
    let hash = blake3::hash(parts.to_string().as_bytes());
    u64::from_be_bytes(std::array::from_fn(|at| hash.as_bytes()[at]))
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::config::Overrides;

    fn reloaded(running: Option<Config>, upstream: &str) -> Config {
        let overrides = Overrides {
            flags: vec![("upstream", upstream.into())],
            ..Overrides::default()
        };
        let mut config = Config::load(None, &overrides).unwrap();
        if let Some(running) = running {
            config.succeed(&running).unwrap();
        }
        config
    }

    #[test]
    fn a_replaced_route_is_freed_once_it_can_have_no_jobs() {
        let mut first = reloaded(None, "http://old.test");
        let route = Arc::make_mut(&mut first.routes[0]);
        (route.queue_timeout, route.timeout) = (Duration::ZERO, Duration::from_secs(5));
        let old = Arc::downgrade(&first.routes[0]);
        let second = reloaded(Some(first), "http://new.test");
        let mut third = reloaded(Some(second), "http://new.test");
        assert!(old.upgrade().is_some());

        third.retired[0].since -= Duration::from_secs(5);
        let _fourth = reloaded(Some(third), "http://new.test");
        assert!(old.upgrade().is_none());
    }
}
