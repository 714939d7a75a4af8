//! SQLite as a journal behind the in-memory store. It is read once at start, and from then on
//! only written, by one thread of its own.

mod columns;
mod cookies;
mod file;
mod history;
mod large;
mod load;
mod messages;
mod records;
mod writer;

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc;
use std::thread::Thread;
use std::time::Duration;

use rusqlite::ErrorCode;

pub use history::HistoryReader;

use super::Store;
use crate::config::Config;
use crate::message::{Budget, Trash};
use cookies::StoredCookies;
use writer::Writer;

/// How long the last commit may take.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(10);

pub struct Journal {
    history: Arc<HistoryReader>,
    thread: Thread,
    is_closing: Arc<AtomicBool>,
    /// Disconnects when the thread has ended.
    ended: mpsc::Receiver<()>,
}

#[derive(Debug, thiserror::Error)]
#[error("cannot use the store {}: {fault}", path.display())]
pub struct StoreError {
    path: PathBuf,
    fault: Fault,
}

#[derive(Debug, thiserror::Error)]
enum Fault {
    #[error("it is not a longhold store, and was left as it is")]
    Foreign,
    #[error("it is damaged ({0}), and was left as it is")]
    Damaged(String),
    #[error("its format ({0}) is from a newer longhold, which it needs; it was left as it is")]
    Newer(i32),
    #[error("it is in use by another longhold")]
    InUse,
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error(transparent)]
    Sqlite(rusqlite::Error),
}

impl Journal {
    /// Restores what is in the file to `store`, and keeps the file in step with it from then on.
    pub fn start(
        path: &Path,
        store: &Store,
        config: &Config,
        budget: &Budget,
    ) -> Result<Journal, StoreError> {
        Journal::try_start(path, store, config, budget).map_err(|fault| fault.at(path))
    }

    fn try_start(
        path: &Path,
        store: &Store,
        config: &Config,
        budget: &Budget,
    ) -> Result<Journal, Fault> {
        let file = file::open_for_server(path)?;
        let trash = Arc::<Trash>::default();
        let (recovered, next_job, next_message) =
            load::load(&file.connection, config, budget, &trash)?;
        let cookies = StoredCookies::find(&file.connection)?;
        let paused = load::paused_routes(&file.connection)?;
        file.accept()?;
        let history = Arc::new(HistoryReader::of_own(path)?);
        if !recovered.jobs.is_empty() {
            tracing::info!(jobs = recovered.jobs.len(), "recovered from the store");
        }
        for route in &paused {
            tracing::warn!(route = &**route, "a route is still paused");
        }

        let is_closing = Arc::new(AtomicBool::new(false));
        let writer = Writer::new(
            file,
            store.clone(),
            trash,
            cookies,
            next_message,
            config.storage.history,
        );
        let (go, restored) = mpsc::channel::<()>();
        let (end, ended) = mpsc::channel();
        let (runtime, closing) = (tokio::runtime::Handle::current(), is_closing.clone());
        let thread = std::thread::Builder::new().name("longhold-store".into());
        let thread = thread.spawn(move || {
            // Like any step, its own may start a call.
            let _runtime = runtime.enter();
            let _ = restored.recv();
            writer.run(&closing);
            drop(end);
        })?;
        let thread = thread.thread().clone();
        store.restore(
            (recovered, next_job),
            paused,
            thread.clone(),
            history.clone(),
        );
        drop(go);
        Ok(Journal {
            history,
            thread,
            is_closing,
            ended,
        })
    }

    /// Writes what is left, and closes the file. It blocks.
    pub fn close(self) {
        self.history.close();
        self.is_closing.store(true, Ordering::SeqCst);
        self.thread.unpark();
        let _ = self.ended.recv_timeout(CLOSE_TIMEOUT);
    }
}

impl Fault {
    fn at(self, path: &Path) -> StoreError {
        StoreError {
            path: path.into(),
            fault: self,
        }
    }

    fn damaged(cause: impl ToString) -> Fault {
        Fault::Damaged(cause.to_string())
    }
}

impl From<rusqlite::Error> for Fault {
    fn from(error: rusqlite::Error) -> Fault {
        match error.sqlite_error_code() {
            // What does not come from SQLite itself is a value of the wrong kind.
            None | Some(ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase) => {
                Fault::damaged(error)
            }
            Some(_) => Fault::Sqlite(error),
        }
    }
}
