//! The thread that commits. It commits as soon as there is anything to write, and whatever changes
//! during one commit goes into the next, so commits group themselves without a timer.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use rusqlite::{Connection, ffi};

use super::cookies::StoredCookies;
use super::file::{StoreFile, WRITE_LOCK_WAIT};
use super::large::LargeBodies;
use super::messages::{self, PIECES_PER_COMMIT};
use super::records::Rows;
use super::{Fault, history};
use crate::message::{Extent, Trash};
use crate::store::Store;
use crate::store::memory::{Batch, Pauses};

const PAGES_PER_SHRINK: u32 = 1024;
const TIDY_INTERVAL: Duration = Duration::from_secs(1);
/// How long the last scrub waits for a reader, since there will be no other try.
const LAST_SCRUB_WAIT: Duration = Duration::from_secs(2);
const FIRST_RETRY: Duration = Duration::from_millis(100);
const LONGEST_RETRY: Duration = Duration::from_secs(2);

pub struct Writer {
    file: StoreFile,
    store: Store,
    trash: Arc<Trash>,
    retention: Option<Duration>,
    next_message: i64,
    bodies: LargeBodies,
    /// Messages that no row will refer to after the next commit.
    garbage: Vec<Extent>,
    cookies: StoredCookies,
    /// Erased bytes may still be in the write-ahead log.
    needs_scrub: bool,
    /// While the store is down, how long to wait before the next try.
    retry: Option<Duration>,
}

impl Writer {
    pub fn new(
        file: StoreFile,
        store: Store,
        trash: Arc<Trash>,
        cookies: StoredCookies,
        next_message: i64,
        retention: Option<Duration>,
    ) -> Writer {
        Writer {
            file,
            store,
            trash,
            retention,
            next_message,
            bodies: LargeBodies::default(),
            garbage: Vec::new(),
            cookies,
            needs_scrub: true,
            retry: None,
        }
    }

    pub fn run(mut self, is_closing: &AtomicBool) {
        let mut next_tidy = Instant::now();
        let mut next_scrub = next_tidy;
        while !is_closing.load(Ordering::SeqCst) {
            let is_tidy_due = next_tidy <= Instant::now();
            let is_busy = self.commit(is_tidy_due) | self.stage();
            if let Some(delay) = self.retry {
                std::thread::sleep(delay);
            } else if is_tidy_due {
                // Tidying goes on between commits for as long as there is some to do.
                let has_more = self.tidy();
                // On a busy store that may be for ever, and erasure must not wait for it.
                if !has_more || next_scrub <= Instant::now() {
                    self.finish_erasing(Duration::ZERO);
                    next_scrub = Instant::now() + TIDY_INTERVAL;
                }
                if !has_more {
                    next_tidy = next_scrub;
                }
            } else if !is_busy {
                std::thread::park_timeout(next_tidy.saturating_duration_since(Instant::now()));
            }
        }
        // Each commit can make garbage for the next.
        while (self.commit(true) | self.stage()) && self.retry.is_none() {}
        // Closing empties the log only if no other process has the file open.
        self.finish_erasing(LAST_SCRUB_WAIT);
    }

    /// Returns whether there was a large body to work on.
    fn stage(&mut self) -> bool {
        let db = &self.file.connection;
        let staged = self
            .bodies
            .advance(db, &self.store, &self.trash, &mut self.next_message);
        self.needs_scrub |= staged;
        staged
    }

    /// Returns whether there was anything to write. Garbage alone counts only if `erase_now`.
    fn commit(&mut self, erase_now: bool) -> bool {
        // Taken before the batch, which then holds the last change to each row that referred to it.
        self.garbage.append(&mut self.trash.lock());
        let batch = self.store.take_batch(&mut self.bodies.staging);
        let is_idle = batch.changes.is_empty()
            && batch.ended.is_empty()
            && batch.notes.is_empty()
            && batch.pauses.is_none()
            && self.retry.is_none()
            && (self.garbage.is_empty() || !erase_now);
        if is_idle {
            return false;
        }
        let mut reached_commit = false;
        match self.write(&batch, &mut reached_commit) {
            Ok(()) => {
                self.store.written(&batch);
                self.cookies.note(&batch);
                batch.pauses.into_iter().for_each(Pauses::confirm);
                if self.retry.take().is_some() {
                    tracing::info!("the store is back");
                }
            }
            Err(fault) => self.fail(batch, &fault, reached_commit),
        }
        true
    }

    fn write(&mut self, batch: &Batch, reached_commit: &mut bool) -> Result<(), Fault> {
        let db = &self.file.connection;
        let transaction = db.unchecked_transaction()?;
        if self.retry.is_some() {
            // Only a real write shows that the disk takes them again.
            db.execute(
                "UPDATE counters SET value = value + 1 WHERE name = 'outages'",
                [],
            )?;
        }
        let copies = Rows::write(db, &mut self.next_message, &mut self.bodies.unstaged, batch)?;
        let mut pieces = PIECES_PER_COMMIT;
        let erase = |extent: &Extent| messages::erase(db, *extent, &mut pieces).transpose();
        let garbage_left = self
            .garbage
            .iter()
            .filter_map(erase)
            .collect::<Result<_, _>>()?;
        *reached_commit = true;
        transaction.commit()?;

        self.garbage = garbage_left;
        self.needs_scrub = true;
        copies.into_iter().for_each(|it| it.attach(&self.trash));
        Ok(())
    }

    fn fail(&mut self, batch: Batch, fault: &Fault, reached_commit: bool) {
        if self.retry.is_none() {
            tracing::error!("the store is down, so no new ids are handed out: {fault}");
        }
        self.retry = Some(
            self.retry
                .map_or(FIRST_RETRY, |it| (it * 2).min(LONGEST_RETRY)),
        );
        let may_have_it = reached_commit && may_have_committed(fault);
        self.store.not_written(batch, may_have_it);
        self.bodies.give_up(&self.trash);
        // The log's own space may be all that a full disk has to give.
        let _ = scrub(&self.file.connection, Duration::ZERO);
    }

    /// Does a little of what is not urgent. Returns whether more is left.
    fn tidy(&mut self) -> bool {
        self.try_tidy().unwrap_or_else(|error| {
            tracing::debug!("cannot tidy the store: {error}");
            false
        })
    }

    fn try_tidy(&mut self) -> rusqlite::Result<bool> {
        let db = &self.file.connection;
        let now = self.store.time_of(Instant::now());
        let cutoff = self.retention.map(|span| now - span);
        let has_forgotten = cutoff.map_or(Ok(false), |cutoff| history::forget(db, cutoff))?;
        let has_more = has_forgotten || !self.garbage.is_empty() || shrink(db)?;
        self.needs_scrub |= has_more;
        Ok(has_more)
    }

    /// Erases the cookies that no ticket needs, and then all that is erased from the log too.
    /// Whatever fails is tried again by the next call.
    fn finish_erasing(&mut self, reader_wait: Duration) {
        let db = &self.file.connection;
        match self.cookies.erase_unneeded(db, &self.store) {
            Ok(has_changed) => self.needs_scrub |= has_changed,
            Err(error) => tracing::debug!("cannot erase cookies: {error}"),
        }
        if self.needs_scrub {
            let scrubbed = scrub(db, reader_wait)
                .inspect_err(|error| tracing::debug!("cannot empty the store's log: {error}"));
            self.needs_scrub = !scrubbed.unwrap_or(false);
        }
    }
}

/// Gives free pages back to the file system, once they are too many to be worth keeping for reuse.
fn shrink(db: &Connection) -> rusqlite::Result<bool> {
    let count = |name| db.pragma_query_value(None, name, |row| row.get::<_, i64>(0));
    let is_wasteful = count("freelist_count")? * 8 > count("page_count")?;
    if is_wasteful {
        db.pragma(None, "incremental_vacuum", PAGES_PER_SHRINK, |_| Ok(()))?;
    }
    Ok(is_wasteful && count("auto_vacuum")? != 0)
}

/// Empties the write-ahead log. Returns false if a reader is still in the way after `reader_wait`, for
/// which no commit can be made.
pub fn scrub(db: &Connection, reader_wait: Duration) -> rusqlite::Result<bool> {
    db.busy_timeout(reader_wait)?;
    let is_blocked = db.query_row("PRAGMA wal_checkpoint(TRUNCATE)", [], |row| row.get(0));
    db.busy_timeout(WRITE_LOCK_WAIT)?;
    is_blocked.map(|it: bool| !it)
}

/// A commit whose sync failed may still be found in the log after a crash.
fn may_have_committed(fault: &Fault) -> bool {
    let never_whole = [ffi::SQLITE_FULL, ffi::SQLITE_IOERR_WRITE, ffi::SQLITE_BUSY];
    match fault {
        Fault::Sqlite(error) => error
            .sqlite_error()
            .is_none_or(|it| !never_whole.contains(&it.extended_code.get())),
        _ => false,
    }
}
