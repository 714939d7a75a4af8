//! A crash, and the ways in which SQLite and Redis differ about one on purpose.

use super::messages::LEASE;
use super::process::Process;
use super::site::Storage;
use super::world::{Past, World};

impl<'a> World<'a> {
    /// SQLite has only the jobs with an id, a key or a callback: "Other requests never touch the
    /// store" (docs/stores.md). Redis has every job, and would go on with the others too. So each
    /// waiting client is given its id first, and the jobs that are still without one are cancelled.
    pub async fn prepare_to_crash(&mut self) {
        // The next process finds every server up. On Redis it would start queued jobs a lease too soon.
        self.process.set_health(0);
        self.settle().await;
        while let Some(at) = self.visits.iter().position(|it| it.id.is_none()) {
            self.end_hold(at).await;
        }
        let store = &self.process.store;
        for number in [self.process.jobs_in_memory(), self.site.jobs_in_redis()].concat() {
            let cancel = store.step(store.backend_of_job(number), move |ledger, now| {
                if ledger.has_job(number) && !ledger.jobs[&number].is_notable() {
                    ledger.cancel_job(number, now);
                }
            });
            cancel.await.unwrap();
        }
        self.settle().await;
    }

    /// The next process has taken over one lease after the crash, on both stores.
    pub async fn recover(site: &'a super::Site, mut past: Past) -> World<'a> {
        // Redis keeps its cache and its list of recent writes, while SQLite offers no read from
        // before a crash to a later request. So later reads ask for other URLs.
        past.run += 1;
        let process = match site.storage {
            // "If a node's lease runs out, another node recovers its jobs" (docs/redis.md). Time
            // passes in halves, since a longer silence counts as an outage, which extends leases.
            Storage::Redis(..) => {
                let process = Process::start(site, past.settings, past.now).await;
                for _ in 0..2 {
                    process.settle().await;
                    process.advance(LEASE / 2);
                }
                process
            }
            _ => Process::start(site, past.settings, past.now + LEASE).await,
        };
        past.now = past.now + LEASE;
        let mut world = World::new(site, process, past);
        // Redis takes a dead node's calls back in no fixed order, so the order of those that begin
        // at this moment is not compared.
        world.is_order_free = true;
        world.settle().await;
        world.is_order_free = false;
        // SQLite does not know which clients had hung up, and takes them all to be on their way
        // back. Asking for each status makes that true on Redis too.
        world.poll_statuses().await;
        world
    }
}
