//! A result outlasts the need for its cookies: a replay never gets them, and nor does a browser that
//! has had the page. So they are erased from the file once no ticket could get them.

use std::collections::BTreeSet;

use rusqlite::{Connection, OptionalExtension};

use super::messages;
use crate::job::{Change, JobNumber, Recorded, Response};
use crate::store::Store;
use crate::store::memory::Batch;

/// The jobs whose results may have cookies in the file.
pub struct StoredCookies(BTreeSet<JobNumber>);

impl StoredCookies {
    pub fn find(db: &Connection) -> rusqlite::Result<StoredCookies> {
        let mut select = db.prepare(
            "SELECT number FROM jobs JOIN messages ON messages.id = jobs.message
             WHERE state = 'ended' AND instr(fields, CAST('set-cookie:' AS BLOB))",
        )?;
        let jobs = select.query_map([], |row| row.get(0))?;
        Ok(StoredCookies(jobs.collect::<Result<_, _>>()?))
    }

    pub fn note(&mut self, written: &Batch) {
        for change in &written.changes {
            if let Change::Job(job) = change
                && let Recorded::Ended { outcome, .. } = &job.state
                && outcome.as_ref().is_ok_and(Response::sets_cookie)
            {
                self.0.insert(job.number);
            }
        }
    }

    /// Returns whether the file may have changed.
    pub fn erase_unneeded(&mut self, db: &Connection, store: &Store) -> rusqlite::Result<bool> {
        let unneeded = store.with_unneeded_cookies(&self.0);
        if unneeded.is_empty() {
            return Ok(false);
        }
        let transaction = db.unchecked_transaction()?;
        for job in &unneeded {
            let sql = "SELECT message FROM jobs WHERE number = ?";
            let found = db.prepare_cached(sql)?.query_row([job], |row| row.get(0));
            if let Some(message) = found.optional()?.flatten() {
                messages::erase_cookies(db, message)?;
            }
        }
        transaction.commit()?;
        for job in &unneeded {
            self.0.remove(job);
        }
        Ok(true)
    }
}
