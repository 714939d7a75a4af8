//! Large bodies go to disk in transactions of their own, a few pieces at a time. One that does not
//! fit then fails alone: its result is served from memory, and written when there is room.

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use rusqlite::Connection;

use super::messages::{Copying, PIECES_PER_COMMIT};
use super::{Fault, writer};
use crate::job::JobNumber;
use crate::message::Trash;
use crate::store::Store;
use crate::store::memory::Staging;

const FIRST_RETRY: Duration = Duration::from_secs(1);
const LONGEST_RETRY: Duration = Duration::from_secs(60);

#[derive(Default)]
pub struct LargeBodies {
    pub staging: VecDeque<Staging>,
    /// Ended jobs that are on disk without their results.
    pub unstaged: BTreeSet<JobNumber>,
    /// The first of `staging`, part written.
    copying: Option<Copying>,
    /// When one last failed, and how long to leave `unstaged` alone after that.
    failed: Option<(Instant, Duration)>,
}

impl LargeBodies {
    /// Returns whether there was anything to do.
    pub fn advance(
        &mut self,
        db: &Connection,
        store: &Store,
        trash: &Arc<Trash>,
        next_message: &mut i64,
    ) -> bool {
        let Some(Staging { message, .. }) = self.staging.front() else {
            return self.retry(store);
        };
        let copying = self.copying.get_or_insert_with(|| {
            *next_message += 1;
            Copying::new(message.clone(), *next_message - 1)
        });
        match write_some(db, copying) {
            Ok(false) => {}
            Ok(true) => {
                self.copying
                    .take()
                    .into_iter()
                    .for_each(|it| it.attach(trash));
                self.staging.pop_front();
            }
            Err(fault) => {
                if self.failed.is_none() {
                    tracing::error!("the store cannot take a large body just now: {fault}");
                }
                let delay = self
                    .failed
                    .map_or(FIRST_RETRY, |(_, it)| (it * 2).min(LONGEST_RETRY));
                self.failed = Some((Instant::now(), delay));
                trash.lock().extend(self.copying.take().map(|it| it.extent));
                self.staging.pop_front();
                let _ = writer::scrub(db, Duration::ZERO);
            }
        }
        true
    }

    /// Lets everything that waits for a body go on without it.
    pub fn give_up(&mut self, trash: &Trash) {
        trash.lock().extend(self.copying.take().map(|it| it.extent));
        self.staging.clear();
    }

    fn retry(&mut self, store: &Store) -> bool {
        if self.unstaged.is_empty() {
            self.failed.take_if(|(at, _)| at.elapsed() > LONGEST_RETRY);
            return false;
        }
        let is_due = self.failed.is_none_or(|(at, delay)| at.elapsed() >= delay);
        if is_due {
            self.unstaged.retain(|job| store.restage(*job));
        }
        is_due
    }
}

fn write_some(db: &Connection, copying: &mut Copying) -> Result<bool, Fault> {
    let transaction = db.unchecked_transaction()?;
    let is_whole = copying.advance(db, &mut { PIECES_PER_COMMIT })?;
    transaction.commit()?;
    Ok(is_whole)
}
