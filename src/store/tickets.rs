//! What the holder of an id can do, besides waiting for its result.

use std::future::poll_fn;
use std::sync::Arc;
use std::task::Poll;

use super::step::Backend;
use super::{Down, Ledger, Stage, Status, Store, TicketState, waiters};
use crate::job::{Fingerprint, Id, Phase, Topic, WaiterId};
use crate::message::Chain;

/// Follows a ticket's status.
pub struct StatusWatcher {
    store: Store,
    backend: Backend,
    id: Id,
    /// Also hears when the job's place in the queue changes.
    follows_queue: bool,
    waiter: WaiterId,
    topics: Vec<Topic>,
}

impl Store {
    /// Looks at a ticket without visiting it, and binds it if the request `is_from_its_browser`.
    pub async fn inspect(
        &self,
        id: Id,
        is_from_its_browser: impl Fn(&Arc<Chain>) -> bool + Send + 'static,
    ) -> Result<Option<TicketState>, Down> {
        let inspect = move |ledger: &mut Ledger, now| ledger.inspect(id, &is_from_its_browser, now);
        self.step(self.backend_of_id(id), inspect).await
    }

    /// Keeps a read's result for its client's next request, which will be for the original URL.
    /// `client` stands for the client and that URL. Returns whether the request is likely to find it.
    pub async fn send_back(&self, id: Id, client: Fingerprint) -> bool {
        let kept = self.step(self.backend_of_id(id), move |ledger, now| {
            ledger.send_back(id, client, now)
        });
        kept.await == Ok(true)
    }

    pub async fn status(&self, id: Id) -> Result<Option<Status>, Down> {
        let backend = self.backend_of_id(id);
        let status = self.step(backend, move |ledger, now| ledger.status(id, now));
        Ok(match status.await? {
            Some(status) => Some(self.with_estimate(backend, status).await),
            None => None,
        })
    }

    /// Gives a queued job its estimate, if it can have one.
    async fn with_estimate(&self, backend: Backend, mut status: Status) -> Status {
        let (Stage::Queued(ahead), [_, ..]) = (&status.stage, &status.blocking[..]) else {
            return status;
        };
        let (route, ahead, blocking) = (status.chain.route.id, *ahead, status.blocking.clone());
        let estimate =
            move |ledger: &mut Ledger, now| ledger.time_in_queue(route, ahead, &blocking, now);
        let eta = match self.redis_for(backend) {
            Some(partition) => {
                Box::pin(partition.peek(move |it, now| estimate(it.rules(), now))).await
            }
            None => self.step(backend, estimate).await,
        };
        status.eta = eta.ok().flatten();
        status
    }

    /// Tells history that the status document which is being sent holds the job's outcome.
    pub fn delivered_in_status(&self, id: Id) {
        self.post(self.backend_of_id(id), move |ledger, now| {
            ledger.delivered_in_status(id, now);
        });
    }

    /// `None` for an unknown id, and false if its job had ended.
    pub async fn cancel(&self, id: Id) -> Result<Option<bool>, Down> {
        self.step(self.backend_of_id(id), move |ledger, now| {
            ledger.cancel(id, now)
        })
        .await
    }

    pub fn watch(&self, id: Id, follows_queue: bool) -> StatusWatcher {
        StatusWatcher::new(self, self.backend_of_id(id), id, follows_queue)
    }
}

impl StatusWatcher {
    pub(super) fn new(
        store: &Store,
        backend: Backend,
        id: Id,
        follows_queue: bool,
    ) -> StatusWatcher {
        StatusWatcher {
            store: store.clone(),
            backend,
            id,
            follows_queue,
            waiter: waiters::new_id(),
            topics: Vec::new(),
        }
    }

    /// Safe to cancel. `None` means that the id is gone, or that the process is stopping.
    pub async fn until(&mut self, wanted: impl Fn(&Status) -> bool) -> Option<Status> {
        loop {
            let status = self.look().await;
            match status {
                Ok(Some(status)) if !wanted(&status) => {}
                Ok(status) => return Some(self.store.with_estimate(self.backend, status?).await),
                Err(_) => {}
            }
            if self.store.phase() >= Phase::Closing {
                return None;
            }
            tokio::select! {
                () = self.changed() => {}
                () = self.store.recovery(self.backend), if self.topics.is_empty() => {}
                () = self.store.closing() => return None,
            }
        }
    }

    async fn look(&mut self) -> Result<Option<Status>, Down> {
        self.forget();
        let (id, waiter, follows_queue) = (self.id, self.waiter, self.follows_queue);
        let look = move |ledger: &mut Ledger, now| {
            let status = ledger.status(id, now)?;
            let topics = match status.stage {
                Stage::Ended(..) => vec![],
                Stage::Queued(_) if follows_queue => {
                    vec![Topic::Job(status.job), Topic::Queue(status.upstream)]
                }
                _ => vec![Topic::Job(status.job)],
            };
            topics.iter().for_each(|it| ledger.watch(*it, waiter));
            Some((status, topics))
        };
        // If this is cancelled, the job's end removes what the step has listed.
        let seen = self.store.step(self.backend, look);
        Ok(seen.await?.map(|(status, topics)| {
            self.topics = topics;
            status
        }))
    }

    async fn changed(&self) {
        poll_fn(|cx| {
            let mut waiters = self.store.0.waiters.lock();
            let mut polled = self
                .topics
                .iter()
                .map(|it| waiters.poll(*it, self.waiter, cx.waker()));
            polled.find(Poll::is_ready).unwrap_or(Poll::Pending)
        })
        .await;
    }

    fn forget(&mut self) {
        for topic in self.topics.drain(..) {
            self.store.0.waiters.lock().forget(topic, self.waiter);
        }
    }
}

impl Drop for StatusWatcher {
    fn drop(&mut self) {
        self.forget();
    }
}
