//! The history table.

use std::path::{Path, PathBuf};

use parking_lot::Mutex;
use rusqlite::{Connection, Row, ToSql, params};

use super::columns::Count;
use super::{Fault, StoreError, file};
use crate::job::{Incident, JobNumber, JobState, Note, Time};
use crate::store::history::{
    Archive, ArchiveError, Entry, Filter, MOST_INCIDENTS, Query, Unwritten,
};

/// Rows forgotten in one transaction, so that it does not hold up the server.
const PAGE: usize = 2000;

/// Leaves out most of the rows that a filter would. [`Filter::matches`] has the last word.
const MAY_MATCH: &str = "(?1 IS NULL OR route = ?1) AND (?2 IS NULL OR state = ?2)
    AND (?3 IS NULL OR created >= ?3) AND (?4 IS NULL OR created < ?4)
    AND (?5 IS NULL OR finished IS NULL OR finished > ?5) AND job BETWEEN ?6 AND ?7
    AND (?8 IS NULL OR request_id = ?8 OR instr(joined_request_ids, ?8))
    AND (?9 IS NULL OR client_name = ?9 COLLATE NOCASE) AND (?10 IS NULL OR delivered = ?10)";

/// The table in a file that no server has opened since format 1.
const FORMAT_1: &str = "(SELECT *, NULL AS webhook, NULL AS webhook_error, NULL AS request_id,
    NULL AS joined_request_ids, NULL AS client_name, NULL AS delivered FROM history)";

/// Writes the entries of jobs that have ended, and forgets the oldest incidents if there are then too many.
pub fn add(db: &Connection, ended: &[Unwritten]) -> rusqlite::Result<()> {
    for (entry, incident) in ended {
        write(db, entry, *incident)?;
    }
    let has_grown = |kind: &Incident| ended.iter().any(|it| it.1 == Some(*kind));
    for incident in Incident::ALL.into_iter().filter(has_grown) {
        let sql = "DELETE FROM history WHERE incident = ?1 AND job <= (
            SELECT job FROM history WHERE incident = ?1 ORDER BY job DESC LIMIT 1 OFFSET ?2)";
        (db.prepare_cached(sql)?).execute(params![incident, Count(MOST_INCIDENTS as u64)])?;
    }
    Ok(())
}

/// An incident leaves the entry that its job already has as it is.
pub fn write(db: &Connection, entry: &Entry, incident: Option<Incident>) -> rusqlite::Result<()> {
    let sql = "INSERT INTO history
        VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9, ?10, ?11, ?12, ?13, ?14, ?15, ?16, ?17, ?18, ?19)
        ON CONFLICT DO UPDATE SET state = ?5, status = ?6, code = ?7, response_bytes = ?9,
            created = ?10, started = ?11, finished = ?12, webhook = ?13, webhook_error = ?14,
            joined_request_ids = ?16, delivered = ?18, incident = NULL
        WHERE ?19 IS NULL";
    db.prepare_cached(sql)?.execute(params![
        entry.job,
        entry.route,
        entry.method,
        entry.path,
        entry.state,
        entry.status,
        entry.code,
        Count(entry.request_bytes),
        entry.response_bytes.map(Count),
        entry.created,
        entry.started,
        entry.finished,
        entry.webhook,
        entry.webhook_error,
        entry.request_id,
        entry.joined,
        entry.client_name,
        entry.delivered,
        incident,
    ])?;
    Ok(())
}

/// Does to a row what [`Entry::apply`] does.
pub fn apply(db: &Connection, job: JobNumber, note: &Note) -> rusqlite::Result<()> {
    let update = |sql, values: &[&dyn ToSql]| db.prepare_cached(sql)?.execute(values).map(drop);
    match note {
        Note::Delivered => update(
            "UPDATE history SET delivered = 1 WHERE job = ?",
            params![job],
        ),
        Note::Joined(ids) => update(
            "UPDATE history SET joined_request_ids = ? WHERE job = ?",
            params![ids, job],
        ),
        Note::Webhook(outcome) => update(
            "UPDATE history SET webhook = ?, webhook_error = ? WHERE job = ? AND webhook IS NOT 'failed'",
            params![outcome.state(), outcome.cause(), job],
        ),
    }
}

/// A job that goes without ever ending was waiting for a client that did not come back.
pub fn close(db: &Connection, job: JobNumber, now: Time) -> rusqlite::Result<()> {
    db.prepare_cached(
        "UPDATE history SET state = ?, finished = ?, delivered = 0 WHERE job = ? AND finished IS NULL",
    )?
    .execute(params![JobState::Cancelled, now, job])?;
    Ok(())
}

/// Forgets some of the jobs that ended by `cutoff`. Returns whether there were any.
pub fn forget(db: &Connection, cutoff: Time) -> rusqlite::Result<bool> {
    let old =
        format!("SELECT job FROM history WHERE finished <= ?1 ORDER BY finished LIMIT {PAGE}");
    let newest = format!("SELECT max(job) FROM ({old})");
    let newest: Option<JobNumber> = db
        .prepare_cached(&newest)?
        .query_row([cutoff], |row| row.get(0))?;
    if newest.is_some() {
        let transaction = db.unchecked_transaction()?;
        db.execute(
            &format!("DELETE FROM history WHERE job IN ({old})"),
            [cutoff],
        )?;
        let sql = "UPDATE counters SET value = max(value, ?) WHERE name = 'last_forgotten_job'";
        db.execute(sql, [newest])?;
        transaction.commit()?;
    }
    Ok(newest.is_some())
}

pub struct HistoryReader {
    /// `None` once it is closed.
    db: Mutex<Option<Connection>>,
    path: PathBuf,
}

impl HistoryReader {
    /// For a process that is not the file's server.
    pub fn open(path: &Path) -> Result<HistoryReader, StoreError> {
        let opened = file::check_is_ours(path).and_then(|()| HistoryReader::of_own(path));
        opened.map_err(|fault| fault.at(path))
    }

    pub(super) fn of_own(path: &Path) -> Result<HistoryReader, Fault> {
        Ok(HistoryReader {
            db: Mutex::new(Some(file::open_to_read(path)?)),
            path: path.into(),
        })
    }

    /// The write-ahead log is folded in only by the last connection to close.
    pub(super) fn close(&self) {
        self.db.lock().take();
    }

    /// `sql` is given the rows that may match, to follow `FROM`.
    fn select<T>(
        &self,
        sql: impl FnOnce(&str) -> String,
        query: &Query,
        read: impl FnOnce(rusqlite::Rows) -> rusqlite::Result<T>,
    ) -> Result<T, ArchiveError> {
        let (filter, [first, last]) = (&query.filter, query.span());
        let values = params![
            filter.route,
            filter.state,
            filter.created_since,
            filter.created_before,
            filter.forgotten_until,
            first,
            last,
            filter.request_id,
            filter.client_name,
            filter.delivered,
        ];
        let db = self.db.lock();
        let db = db.as_ref().ok_or("the store is closed")?;
        let format = db.pragma_query_value(None, "user_version", |row| row.get::<_, i32>(0));
        let selected = format.and_then(|format| {
            let table = if format == 1 { FORMAT_1 } else { "history" };
            read(
                db.prepare(&sql(&format!("{table} WHERE {MAY_MATCH}")))?
                    .query(values)?,
            )
        });
        Ok(selected.map_err(|error| Fault::from(error).at(&self.path))?)
    }
}

impl Archive for HistoryReader {
    fn page(&self, query: &Query) -> Result<Vec<Entry>, ArchiveError> {
        let order = if query.is_newest_first { "DESC" } else { "ASC" };
        let sql = |rows: &str| format!("SELECT * FROM {rows} ORDER BY job {order}");
        self.select(sql, query, |rows| {
            let is_wanted = |it: &rusqlite::Result<Entry>| {
                it.as_ref().map_or(true, |it| query.filter.matches(it))
            };
            rows.mapped(entry)
                .filter(is_wanted)
                .take(query.limit)
                .collect()
        })
    }

    fn count(&self, filter: &Filter) -> Result<u64, ArchiveError> {
        if filter.request_id.is_some() || filter.path.is_some() || filter.status.is_some() {
            return self.count_by_pages(filter);
        }
        let sql = |rows: &str| format!("SELECT count(*) FROM {rows}");
        self.select(sql, &Query::all(filter.clone()), |rows| {
            rows.mapped(|row| row.get::<_, Count>(0).map(|it| it.0))
                .sum()
        })
    }
}

fn entry(row: &Row) -> rusqlite::Result<Entry> {
    Ok(Entry {
        job: row.get(0)?,
        route: row.get(1)?,
        method: row.get(2)?,
        path: row.get(3)?,
        state: row.get(4)?,
        status: row.get(5)?,
        code: row.get(6)?,
        request_bytes: row.get::<_, Count>(7)?.0,
        response_bytes: row.get::<_, Option<Count>>(8)?.map(|count| count.0),
        created: row.get(9)?,
        started: row.get(10)?,
        finished: row.get(11)?,
        webhook: row.get(12)?,
        webhook_error: row.get(13)?,
        request_id: row.get(14)?,
        joined: row.get(15)?,
        client_name: row.get(16)?,
        delivered: row.get(17)?,
    })
}
