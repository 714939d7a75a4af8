//! A SQLite store on a real disk, which outlives the processes that use it.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use nix::sys::statfs::{TMPFS_MAGIC, statfs};
use tempfile::TempDir;

use crate::contestant::Contestant;

/// Completed jobs, numbered after the live ones, that ended in the last day and so are all kept.
const ADD_HISTORY: &str = "
    WITH RECURSIVE counter(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM counter WHERE n < ?1),
        ends(n, at) AS (SELECT n, (unixepoch() - 86400) * 1000000 + n FROM counter)
    INSERT INTO history (job, route, method, path, state, status,
        request_bytes, response_bytes, created, started, finished)
    SELECT ?2 + n, 'default', 'GET', '/job/' || n, 'completed', 200, 0, 512, at, at, at FROM ends";

pub struct SqliteStore {
    directory: TempDir,
}

impl SqliteStore {
    pub fn new() -> Result<Self> {
        let directory = TempDir::new_in(env!("CARGO_TARGET_TMPDIR"))?;
        ensure!(
            statfs(directory.path())?.filesystem_type() != TMPFS_MAGIC,
            "target/ is a tmpfs, where a sync costs nothing: set CARGO_TARGET_DIR to a real disk"
        );
        Ok(Self { directory })
    }

    /// A longhold on this store, with more `settings`.
    pub fn longhold(&self, settings: &str) -> Contestant {
        let file = self.file();
        Contestant::longhold(settings).set("store", format!("sqlite:{}", file.display()))
    }

    /// Call this only while no longhold has the store open.
    pub fn add_history(&self, rows: u32) -> Result<()> {
        let db = rusqlite::Connection::open(self.file())?;
        let last: u32 = db.query_row("SELECT max(job) FROM history", [], |row| row.get(0))?;
        db.execute(ADD_HISTORY, [rows, last])?;
        Ok(())
    }

    pub fn history_rows(&self) -> Result<u32> {
        let db = rusqlite::Connection::open(self.file())?;
        Ok(db.query_row("SELECT count(*) FROM history", [], |row| row.get(0))?)
    }

    fn file(&self) -> PathBuf {
        self.directory.path().join("jobs.db")
    }
}
