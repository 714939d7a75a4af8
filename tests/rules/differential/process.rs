//! One longhold process, as far as its store goes, on a clock that the test moves.

use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use parking_lot::Mutex;

use super::messages::Settings;
use super::site::{Fault, Site};
use crate::config::{Config, Route};
use crate::job::{JobNumber, Medium, ServerSet, Setback, Time, WebhookAttempt};
use crate::message::{Budget, Chain, Request};
use crate::store::history::{Entry, Filter, Query};
use crate::store::sqlite::Journal;
use crate::store::{Clock, Observer, Report, Slot, Store};

pub struct Process {
    /// Dropped first, so that a process which has stopped starts no call.
    engine: Arc<Engine>,
    journal: Option<Journal>,
    pub store: Store,
    /// A second node on the same Redis.
    peer: Option<Store>,
    pub config: Arc<Config>,
    pub budget: Budget,
    down: ServerSet,
}

/// Keeps the slots that the store hands out, in order.
#[derive(Default)]
struct Engine(Mutex<Vec<Slot>>);

impl Observer for Engine {
    fn start(self: Arc<Self>, slot: Slot) {
        self.0.lock().push(slot);
    }

    fn ended(&self, _: &Report) {}

    fn requeued(&self, _: &Request, _: Setback) {}

    fn undelivered(&self, _: &Entry) {}

    fn expired_undelivered(&self, _: JobNumber, _: &Chain) {}
}

impl Process {
    pub async fn start(site: &Site, settings: Settings, now: Time) -> Process {
        let config = Arc::new(settings.config(&site.config_lines()));
        let budget = Budget::new(config.limits.memory_for_jobs(), config.limits.disk);
        let store = Store::new(&config, &budget, Clock::stopped_at(now));
        let is_faulty = site.fault == Some(Fault::NewestFirst);
        store.in_memory(|state, _| state.ledger.tables.queue.starts_newest_first = is_faulty);
        let engine = Arc::<Engine>::default();
        store.open(Arc::<Engine>::downgrade(&engine)).await.unwrap();
        let start_journal = |file: &_| Journal::start(file, &store, &config, &budget).unwrap();
        Process {
            journal: site.file().as_deref().map(start_journal),
            engine,
            store,
            peer: None,
            config,
            budget,
            down: ServerSet::default(),
        }
    }

    pub async fn history(&self) -> Vec<Entry> {
        // A pause returns once it is on disk, and so is all that came before it.
        let route = &self.config.routes[0].name;
        for is_paused in [true, false] {
            self.store.set_paused(route, is_paused).await.unwrap();
        }
        self.store
            .jobs(Query::all(Filter::default()))
            .await
            .unwrap()
    }

    /// Does nothing unless the store is Redis.
    pub async fn add_peer(&mut self) {
        if self.config.storage.is_shared() {
            let clock = Clock::stopped_at(self.store.now());
            let peer = Store::new(&self.config, &self.budget, clock);
            peer.open(Arc::<Engine>::downgrade(&self.engine))
                .await
                .unwrap();
            self.peer = Some(peer);
        }
    }

    /// Makes `store` the other node, if there are two.
    pub fn switch_nodes(&mut self) {
        if let Some(peer) = &mut self.peer {
            std::mem::swap(&mut self.store, peer);
        }
    }

    fn nodes(&self) -> impl Iterator<Item = &Store> {
        std::iter::once(&self.store).chain(&self.peer)
    }

    pub fn reload(&mut self, site: &Site, settings: Settings) {
        let mut config = settings.config(&site.config_lines());
        config.succeed(&self.config).unwrap();
        self.config = config.into();
        self.nodes()
            .for_each(|it| it.configure(&self.config, self.down.clone()));
    }

    /// Of each route's servers, those are down whose bit is set in `down`.
    pub fn set_health(&mut self, down: u8) {
        let of_route = |route: &Arc<Route>| {
            let servers = route.upstream.servers.iter().enumerate();
            let servers = servers.filter(|(index, _)| down >> index & 1 == 1);
            Vec::from_iter(servers.map(|(_, it)| (route.id, it.id)))
        };
        self.down = self.config.routes.iter().flat_map(of_route).collect();
        self.nodes()
            .for_each(|it| it.set_servers_down(self.down.clone()));
    }

    pub fn advance(&self, span: Duration) {
        self.nodes().for_each(|it| it.0.clock.advance(span));
    }

    pub fn take_started(&self) -> Vec<Slot> {
        std::mem::take(&mut self.engine.0.lock())
    }

    pub fn take_webhooks(&self) -> Vec<WebhookAttempt> {
        let due = |node: &Store| node.next_webhook().now_or_never().flatten();
        (self
            .nodes()
            .flat_map(|it| std::iter::from_fn(move || due(it))))
        .collect()
    }

    /// Returns once the store has acted on every deadline and step, and may show every outcome.
    pub async fn settle(&self) {
        if let Some(redis) = &self.store.0.redis {
            redis.settle().await;
            if let Some(peer) = self.peer.as_ref().and_then(|it| it.0.redis.as_ref()) {
                // Each node can leave work for the other, such as a slot that it has granted.
                for node in [peer, redis, peer] {
                    node.settle().await;
                }
            }
            return;
        }
        while self.store.sweep_memory_once().is_zero() {}
        let ended: Vec<_> = self.store.in_memory(|state, _| {
            let jobs = state.ledger.jobs.iter();
            jobs.filter_map(|(number, job)| job.ending().map(|_| *number))
                .collect()
        });
        for job in ended {
            assert!(self.store.clear_end(job).await, "the file takes writes");
        }
    }

    pub fn jobs_in_memory(&self) -> Vec<JobNumber> {
        (self.store).in_memory(|state, _| state.ledger.jobs.keys().copied().collect())
    }

    /// Nothing that the process does from here on reaches the file.
    pub fn close_journal(&mut self) {
        if let Some(journal) = self.journal.take() {
            journal.close();
        }
    }

    /// What the process itself still has of any job.
    pub fn leftovers(&self) -> Vec<String> {
        let is_empty = (self.store).in_memory(|state, _| super::super::is_empty(&state.ledger));
        let reserved = self.budget.used(Medium::Memory);
        let records = (!is_empty).then(|| "records in memory".to_owned());
        let bytes = (reserved > 0).then(|| format!("{reserved} bytes of limits.memory"));
        records.into_iter().chain(bytes).collect()
    }
}
