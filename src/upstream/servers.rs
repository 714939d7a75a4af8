//! The servers of every route, across reloads. Their health changes only here, and the store hears of it.

use std::io;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Weak};
use std::time::Duration;

use arc_swap::ArcSwap;
use foldhash::HashMap;
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use parking_lot::Mutex;

use super::health::{Health, Outage, Schedule};
use super::server::Server;
use crate::config::{self, Config, HeaderCase, Route};
use crate::job::{Failure, FailureKind, RouteId, ServerSet};

/// Is told which servers must get no queued job, whenever that may have changed.
pub type Observer = Box<dyn Fn(ServerSet) + Send + Sync>;

pub struct Servers {
    by_route: ArcSwap<HashMap<RouteId, Arc<Destination>>>,
    /// Locked for each change, so that the observer hears of them in order.
    observer: Mutex<Observer>,
}

/// A route as the config has it now. A job that was admitted before a reload is sent by this too.
pub struct Destination {
    pub route: Arc<Route>,
    /// In the order of the route's `servers`. Routes with one upstream share these.
    pub servers: Vec<Arc<Server>>,
    pub keeps_spelling: bool,
    turn: AtomicUsize,
}

/// The server that a request goes to.
pub struct Target {
    pub destination: Arc<Destination>,
    pub index: usize,
}

/// A server's health, as operators are shown it.
#[derive(PartialEq)]
pub struct ServerHealth {
    pub upstream: String,
    pub server: String,
    pub health: Health,
}

impl Servers {
    pub fn new(observer: Observer) -> Arc<Servers> {
        Arc::new(Servers {
            by_route: ArcSwap::default(),
            observer: observer.into(),
        })
    }

    /// Keeps the servers that are still needed, with their connections and their health. `apply` is called in
    /// the observer's place, since the servers that are down mean nothing beside the old config.
    pub fn configure(
        self: &Arc<Self>,
        config: &Config,
        apply: impl FnOnce(ServerSet),
    ) -> io::Result<()> {
        let (mut known, mut by_route) = (self.all(), HashMap::default());
        for route in config.all_routes().filter(|it| !it.is_batch) {
            let destination = Destination {
                keeps_spelling: config.header_case == HeaderCase::Preserve,
                ..Destination::new(route.clone(), &mut known)?
            };
            by_route.insert(route.id, Arc::new(destination));
        }
        let observer = self.observer.lock();
        self.by_route.store(by_route.into());
        apply(self.down());
        drop(observer);
        for server in known {
            if self.connect_timeout(&server).is_none() {
                server.stop_checks();
            } else {
                let monitor = || monitor(Arc::downgrade(self), server.clone());
                (server.monitor).get_or_init(|| tokio::spawn(monitor()).abort_handle());
            }
        }
        Ok(())
    }

    pub fn of(&self, route: &Route) -> Option<Arc<Destination>> {
        self.by_route.load().get(&route.id).cloned()
    }

    /// A request that has outlasted its retired route gets servers of its own, which nothing checks.
    pub fn of_any(&self, route: &Route) -> Result<Arc<Destination>, Failure> {
        if let Some(destination) = self.of(route) {
            return Ok(destination);
        }
        let mut route = route.clone();
        route.upstream.health_path = None;
        let own = Destination::new(route.into(), &mut Vec::new());
        Ok(own
            .map_err(|it| FailureKind::Unreachable.because(it))?
            .into())
    }

    pub fn all(&self) -> Vec<Arc<Server>> {
        let by_route = self.by_route.load();
        let mut all = Vec::from_iter(by_route.values().flat_map(|it| &it.servers).cloned());
        all.sort_by_key(|it| it.pool.id);
        all.dedup_by_key(|it| it.pool.id);
        all
    }

    /// Each server once, in the order of the config. Of two ways to one server, the one that fails counts.
    pub fn report(&self, config: &Config) -> Vec<ServerHealth> {
        let mut report = Vec::<ServerHealth>::new();
        for destination in config.routes_in_use().filter_map(|it| self.of(it)) {
            for new in destination
                .servers
                .iter()
                .map(|it| ServerHealth::of(it, it.health.get()))
            {
                let is_same = |it: &&mut ServerHealth| {
                    (&it.upstream, &it.server) == (&new.upstream, &new.server)
                };
                match report.iter_mut().find(is_same) {
                    Some(listed) if new.health.outage().is_some() => *listed = new,
                    Some(_) => {}
                    None => report.push(new),
                }
            }
        }
        report
    }

    /// Takes a call's failure as news of its server.
    pub fn note_failure(&self, server: &Server, failure: &Failure) {
        // The cause begins with the server's origin, which is shown beside it.
        let cause = failure
            .to_string()
            .replacen(&format!("{}: ", server.config.origin), "", 1);
        self.change(server, |health| match (health, failure.kind) {
            (Health::Up | Health::Suspect, FailureKind::Unreachable) => {
                Health::Down(Outage::because(cause))
            }
            (Health::Up, FailureKind::Broken) => Health::Suspect,
            _ => health.clone(),
        });
    }

    /// A server that answers is still there, whatever call it has broken off.
    pub fn note_response(&self, server: &Server) {
        self.change(server, |health| match health {
            Health::Suspect => Health::Up,
            _ => health.clone(),
        });
    }

    fn change(&self, server: &Server, change: impl FnOnce(&Health) -> Health) {
        let (observer, old) = (self.observer.lock(), server.health.get());
        let new = change(&old);
        if new == old {
            return;
        }
        let (upstream, origin) = (server.upstream.name.as_deref(), &*server.config.origin);
        match (old.outage(), new.outage()) {
            (None, Some(it)) => tracing::warn!(
                upstream,
                server = origin,
                cause = &*it.cause,
                "a server is down"
            ),
            (Some(_), None) => tracing::info!(upstream, server = origin, "a server is up"),
            _ => {}
        }
        server.health.set(new);
        observer(self.down());
    }

    fn down(&self) -> ServerSet {
        let mut down = ServerSet::default();
        for (route, destination) in self.by_route.load().iter() {
            let out = destination.servers.iter().filter(|it| !it.health.is_up());
            down.extend(out.map(|it| (*route, it.config.id)));
        }
        down
    }

    /// The longest of the routes that use a server, or `None` if none does.
    fn connect_timeout(&self, server: &Arc<Server>) -> Option<Duration> {
        let by_route = self.by_route.load();
        let users =
            (by_route.values()).filter(|it| it.servers.iter().any(|it| Arc::ptr_eq(it, server)));
        users.map(|it| it.route.connect_timeout).max()
    }
}

async fn monitor(servers: Weak<Servers>, server: Arc<Server>) -> Option<()> {
    let mut schedule = Schedule::new(server.upstream.health_path.is_some());
    loop {
        let is_urgent = schedule.until_due(&server.health).await;
        let servers = servers.upgrade()?;
        // An urgent check must end before the connection that asked for it times out.
        let limit = servers.connect_timeout(&server)? / if is_urgent { 2 } else { 1 };
        let checked = server.check(limit).await;
        servers.change(&server, |_| {
            checked.map_or_else(Health::Down, |()| Health::Up)
        });
        server.health.note_checked();
    }
}

impl Destination {
    /// Takes its servers from `known`, and adds those that are new.
    fn new(route: Arc<Route>, known: &mut Vec<Arc<Server>>) -> io::Result<Destination> {
        let mut servers = Vec::new();
        for config in &route.upstream.servers {
            let index = known.iter().position(|it| it.is(config, &route.upstream));
            let index = index.unwrap_or(known.len());
            if index == known.len() {
                known.push(Server::new(config, &route.upstream)?.into());
            }
            servers.push(known[index].clone());
        }
        Ok(Destination {
            route,
            servers,
            keeps_spelling: false,
            turn: AtomicUsize::new(0),
        })
    }

    /// What a login's connection is kept under. Its next message may be meant for any of the servers.
    pub fn login_key(&self) -> usize {
        self.servers[0].pool.id
    }

    /// Whether some server is up, besides those whose pools are in `tried`. If none is known to be, they are
    /// checked for up to `limit`, since one may have just come back.
    pub async fn has_other_server(&self, tried: &[usize], limit: Duration) -> bool {
        let others = || {
            self.servers
                .iter()
                .filter(|it| !tried.contains(&it.pool.id))
        };
        if others().any(|it| !it.health.is_down()) {
            return true;
        }
        let checks = FuturesUnordered::from_iter(others().map(|it| it.health.recheck()));
        let is_any_up = checks.any(|it| std::future::ready(it.outage().is_none()));
        tokio::time::timeout(limit, is_any_up).await == Ok(true)
    }

    /// For a request whose server no store has chosen. It avoids the servers whose pools are in `tried`.
    pub fn least_busy(self: Arc<Self>, tried: &[usize]) -> Target {
        let (count, mut index) = (self.servers.len(), 0);
        if count > 1 {
            let first = self.turn.fetch_add(1, Ordering::Relaxed) % count;
            let load = |index: &usize| {
                let Server {
                    pool,
                    health,
                    passing,
                    ..
                } = &*self.servers[*index];
                let passing = passing.load(Ordering::Relaxed);
                (
                    tried.contains(&pool.id),
                    health.is_down(),
                    !health.is_up(),
                    passing,
                )
            };
            index = (first..count).chain(0..first).min_by_key(load).unwrap_or(0);
        }
        Target {
            destination: self,
            index,
        }
    }
}

impl Target {
    pub fn route(&self) -> &Route {
        &self.destination.route
    }

    pub fn server(&self) -> &Server {
        &self.destination.servers[self.index]
    }

    /// The server as this route has it, with its path.
    pub fn config(&self) -> &config::Server {
        &self.route().upstream.servers[self.index]
    }
}

impl ServerHealth {
    fn of(server: &Server, health: Health) -> ServerHealth {
        let origin = &server.config.origin;
        ServerHealth {
            upstream: server.upstream.name.as_ref().unwrap_or(origin).clone(),
            server: origin.clone(),
            health,
        }
    }

    /// Checks each of a config's servers once, for at most twice `limit`.
    pub async fn check_all(config: &Config, limit: Duration) -> io::Result<Vec<ServerHealth>> {
        let mut known = Vec::new();
        for route in config.routes.iter().filter(|it| !it.is_batch) {
            Destination::new(route.clone(), &mut known)?;
        }
        let check = async |server: &Arc<Server>| {
            let checked = server.check(limit).await;
            ServerHealth::of(server, checked.map_or_else(Health::Down, |()| Health::Up))
        };
        Ok(futures_util::future::join_all(known.iter().map(check)).await)
    }
}
