//! Keeps a link joined: at start, and again when its connection or its lease is lost.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use futures_util::future::try_join_all;
use tokio::time::sleep;

use super::connection::Connection;
use super::dialer::Dialer;
use super::fault::{Fault, StoreError};
use super::health::Trouble;
use super::link::Link;
use super::migration;
use super::verdicts::fail_in_doubt;
use crate::config::PartitionId;
use crate::store::Store;
use crate::store::step::IfDown;

/// How often a cluster is asked whether it has finished moving a hash slot.
const MOVING_PAUSE: Duration = Duration::from_millis(50);

/// Joins the other nodes, and keeps in touch with Redis from then on. A Redis that is merely down is no
/// error: the node then starts as in an outage.
pub async fn open(store: &Store) -> Result<(), StoreError> {
    let settings = &store.redis().settings;
    let dialer = Arc::new(Dialer::new(settings)?);
    let new_link = |id| Link::new(store, id, dialer.clone());
    let links = try_join_all(settings.partitions().map(|it| new_link(it).first_join())).await?;
    for (link, connection) in links {
        let linked = tokio::spawn(link.run(connection));
        tokio::spawn(async {
            // Without this task every request would hang. A crash lets the other nodes take over.
            if linked.await.is_err_and(|it| it.is_panic()) {
                std::process::abort();
            }
        });
    }
    if !store.partition(PartitionId::FIRST).is_migrating() {
        return Ok(());
    }
    match migration::run(store).await {
        Err(fault) if matches!(fault, Fault::Unmovable(_)) => return Err(dialer.blame(fault)),
        Err(_) => drop(tokio::spawn(migrate(store.clone(), dialer))),
        Ok(()) => {}
    }
    Ok(())
}

/// For a node that is already serving. The store counts as down until this is done.
async fn migrate(store: Store, dialer: Arc<Dialer>) {
    let (health, first) = (&store.redis().health, PartitionId::FIRST);
    while let Err(fault) = migration::run(&store).await {
        (health.lock()).note_down(first, Trouble::Unusable, dialer.describe(&fault));
        store.partition(first).recovery().await;
    }
    health.lock().note_up(first, Trouble::Unusable);
}

impl Link {
    async fn first_join(mut self) -> Result<(Link, Option<Connection>), StoreError> {
        match self.join().await {
            Ok(connection) => {
                self.note_up();
                Ok((self, Some(connection)))
            }
            Err(fault) if fault.is_refusal() => Err(self.dialer.blame(fault)),
            Err(fault) => {
                self.note_down(&fault);
                Ok((self, None))
            }
        }
    }

    async fn run(mut self, mut first: Option<Connection>) {
        loop {
            let mut connection = match first.take() {
                Some(connection) => connection,
                None => self.rejoin().await,
            };
            let fault = self.serve(&mut connection).await;
            drop(connection);
            self.put_back_retries();
            if self.partition().is_resigning.load(Ordering::Relaxed) {
                self.partition().outbox.set_up(false);
                return;
            }
            let cause = self.dialer.describe(&fault);
            tracing::warn!(
                cause,
                hash_slot = self.hash_slot(),
                "joining the store again"
            );
        }
    }

    async fn rejoin(&mut self) -> Connection {
        let is_first = !self.membership.has_joined;
        // Most hash slots move quickly, and steps that wait for that are better than an outage.
        let patience = Instant::now() + self.store.redis().settings.timeout();
        loop {
            let pause = sleep(self.partition().retry_interval);
            let fault = match self.join().await {
                Ok(connection) => {
                    self.note_up();
                    if is_first && self.partition().is_migrating() {
                        tokio::spawn(migrate(self.store.clone(), self.dialer.clone()));
                    }
                    // Notifications may have been lost.
                    self.store.wake_all();
                    return connection;
                }
                Err(fault) => fault,
            };
            self.put_back_retries();
            if matches!(fault.cause(), Fault::Moving | Fault::Moved(_)) && Instant::now() < patience
            {
                sleep(MOVING_PAUSE).await;
            } else {
                self.note_down(&fault);
                pause.await;
            }
        }
    }

    fn note_up(&self) {
        self.partition().outbox.set_up(true);
        if !self.partition().is_migrating() {
            (self.store.redis().health.lock()).note_up(self.id, Trouble::Unusable);
        }
    }

    fn note_down(&mut self, fault: &Fault) {
        self.membership.has_missed_writes = true;
        let cause = match self.membership.has_joined {
            true => self.dialer.describe(fault),
            false => self.dialer.describe_with_advice(fault),
        };
        self.partition().commands.store(None);
        self.partition().outbox.set_up(false);
        (self.store.redis().health.lock()).note_down(self.id, Trouble::Unusable, cause);
        let unanswered = self.unanswered.0.iter_mut();
        unanswered
            .filter(|it| it.if_down != IfDown::Wait)
            .for_each(fail_in_doubt);
    }
}
