//! Read-your-writes, for reads that are kept in another place than the write's job: in Redis while the write
//! is served without it, or in another partition.

use std::time::Duration;

use super::step::{Backend, Step};
use super::{Ledger, Store};
use crate::job::Claim;

/// How long a write's result waits for a partition that has gone silent. If that turns out to be down,
/// it reuses none of its earlier results anyway.
const LONGEST_WAIT: Duration = Duration::from_millis(500);

/// The steps that tell other places of a write. They are made whether or not they are awaited.
#[derive(Default)]
pub struct WriteNotes(Vec<Step<()>>);

impl Store {
    /// For a write that is no job, so that later reads still see its effect. The write counts on this
    /// node at once, and on the others once the future is ready.
    pub fn note_write(&self, claim: Claim) -> impl Future<Output = ()> + use<> {
        drop(self.step(Backend::Memory, move |ledger, _| ledger.note_write(&claim)));
        self.share_write(claim, Backend::Memory).all_made()
    }

    /// For a write that `backend` has noted itself.
    pub(super) fn share_write(&self, claim: Claim, backend: Backend) -> WriteNotes {
        let Some(redis) = self.0.redis.as_ref().filter(|_| claim.is_write) else {
            return WriteNotes::default();
        };
        let note = move |ledger: &mut Ledger, _| ledger.note_write(&claim);
        let places = redis
            .partitions_with_shared_reads()
            .into_iter()
            .map(Backend::Redis);
        let others = places.filter(|it| *it != backend);
        WriteNotes(others.map(|it| self.step(it, note)).collect())
    }
}

impl WriteNotes {
    async fn all_made(self) {
        for step in self.0 {
            step.await.unwrap_or_default();
        }
    }

    /// Must come before the write's result is shown.
    pub async fn settled(self) {
        if !self.0.is_empty() {
            let _ = Box::pin(tokio::time::timeout(LONGEST_WAIT, self.all_made())).await;
        }
    }
}
