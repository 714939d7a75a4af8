//! What holds a queue back from outside the jobs: servers that are down, and routes that are paused.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::task::Waker;

use tokio::sync::oneshot;

use super::memory::State;
use super::{Down, Store};
use crate::config::Config;
use crate::job::{DispatchRules, RouteId, ServerSet, Topic};

/// The config, and which servers this process finds down. Each node of a shared store has its own view.
pub struct UpstreamView {
    pub config: Arc<Config>,
    pub down: ServerSet,
}

impl UpstreamView {
    pub fn dispatch_rules(&self) -> impl Iterator<Item = (RouteId, DispatchRules)> {
        self.config.all_routes().map(|route| {
            let mut rules = DispatchRules {
                name: route.name.as_str().into(),
                ..DispatchRules::default()
            };
            if !route.is_batch {
                let upstream = &route.upstream;
                let servers = upstream.servers.iter().map(|it| it.id);
                (rules.down, rules.up) =
                    servers.partition(|it| self.down.contains(&(route.id, *it)));
                rules.server_concurrency =
                    (upstream.server_concurrency).unwrap_or(rules.server_concurrency);
                rules.interval = upstream.rate.map(|it| it.interval()).unwrap_or_default();
            }
            (route.id, rules)
        })
    }
}

impl Store {
    /// No queued job goes to these servers from here on, and jobs start on the others.
    pub fn set_servers_down(&self, down: ServerSet) {
        let mut upstreams = self.0.upstreams.lock();
        if upstreams.down != down {
            upstreams.down = down;
            self.update_health_in_memory(&upstreams);
            (self.0.redis.as_ref()).inspect(|it| it.configure(&upstreams));
            self.wake_queue_watchers();
        }
    }

    /// With Redis, this is what the node has last heard.
    pub fn is_paused(&self, route: &str) -> bool {
        self.in_memory(|state, _| state.ledger.tables.queue.paused.contains(route))
    }

    /// Returns once the change would survive a crash, if the store can promise that of anything.
    pub async fn set_paused(&self, route: &str, is_paused: bool) -> Result<(), Down> {
        if let Some(redis) = &self.0.redis {
            redis.set_paused(route, is_paused).await?;
        }
        let (written, is_written) = oneshot::channel();
        self.change_pauses(|state| {
            let paused = &mut state.ledger.tables.queue.paused;
            match is_paused {
                true => paused.insert(route.into()),
                false => paused.remove(route),
            };
            match self.0.memory.has_journal() {
                true => state.unwritten_pauses.get_or_insert_default().push(written),
                false => _ = written.send(()),
            }
        });
        is_written.await.map_err(|_| Down { is_in_doubt: true })
    }

    /// Takes the pauses that Redis has, so that they also hold while it is down.
    pub(super) fn copy_pauses(&self, paused: BTreeSet<Arc<str>>) {
        if self.in_memory(|state, _| state.ledger.tables.queue.paused != paused) {
            self.change_pauses(|state| state.ledger.tables.queue.paused = paused);
        }
    }

    fn change_pauses(&self, change: impl FnOnce(&mut State)) {
        self.in_memory(|state, now| {
            change(state);
            state.ledger.rules().dispatch(now);
        });
        self.wake_queue_watchers();
    }

    /// Has every task that follows a place in a queue look again.
    pub(super) fn wake_queue_watchers(&self) {
        let is_queue = |topic| matches!(topic, Topic::Queue(_));
        let wakers = self.0.waiters.lock().take_where(is_queue);
        wakers.into_iter().for_each(Waker::wake);
    }
}
