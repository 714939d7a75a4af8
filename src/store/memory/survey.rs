//! Counts and lists the memory store's jobs.

use super::State;
use crate::config::Config;
use crate::job::JobNumber;
use crate::store::history::{ArchiveError, Entry, Query};
use crate::store::{Census, Store};

/// Jobs that are looked at in one step, so that a long search does not keep requests waiting.
const SEARCHED_AT_ONCE: usize = 256;

impl Store {
    pub(in crate::store) fn count_memory(&self, config: &Config, census: &mut Census) {
        self.in_memory(|State { ledger, .. }, _| {
            for route in config.all_routes() {
                let queue = &ledger.tables.queue;
                census.add(&route.name, queue.load(route.id), queue.reason(route.id));
            }
            census.paused.clone_from(&ledger.tables.queue.paused);
            census.uncollected.clone_from(&ledger.tables.uncollected);
            census.is_up = !ledger.rules().is_down();
        });
    }

    pub(in crate::store) async fn page_memory(
        &self,
        query: Query,
    ) -> Result<Vec<Entry>, ArchiveError> {
        let (store, turn) = (
            self.clone(),
            self.0.memory.search_turn.clone().lock_owned().await,
        );
        let search = tokio::task::spawn_blocking(move || {
            let _turn = turn;
            // A job moves from memory to the disk, so this order cannot miss it.
            let in_memory = store.search(&query);
            let on_disk = store.0.memory.journal.get().map(|(_, it)| it.page(&query));
            let mut on_disk = on_disk.transpose()?.unwrap_or_default();
            let ended: Vec<_> = on_disk.extract_if(.., |it| it.finished.is_some()).collect();
            Ok(query.merge(query.merge(on_disk, in_memory), ended))
        });
        search.await?
    }

    /// Every unfinished job, and the history that is in memory.
    fn search(&self, query: &Query) -> Vec<Entry> {
        let all = |state: &mut State, _| {
            let live = state.ledger.jobs.keys().copied();
            live.chain(state.history.job_numbers()).collect()
        };
        let numbers = query
            .filter
            .job
            .map_or_else(|| self.in_memory(all), |job| vec![job]);
        let search = |jobs: &[JobNumber]| {
            self.in_memory(|state, _| {
                let entries = jobs.iter().filter_map(|job| state.entry(*job));
                Vec::from_iter(entries.filter(|it| query.filter.matches(it)))
            })
        };
        let numbers = query.arrange(numbers);
        let found = numbers.chunks(SEARCHED_AT_ONCE).flat_map(search);
        found.take(query.limit).collect()
    }
}

impl State {
    fn entry(&self, number: JobNumber) -> Option<Entry> {
        let live = self
            .ledger
            .jobs
            .get(&number)
            .and_then(|job| Entry::of(number, job));
        live.or_else(|| self.history.get(number).cloned())
    }
}
