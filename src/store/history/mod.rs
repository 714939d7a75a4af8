//! What is remembered of a job after its result is gone. It holds no header, body, query or id.

mod entry;
mod json;
mod query;
mod recent;

use std::error::Error;

pub use entry::Entry;
pub use query::{Filter, Query, ago, moment};
pub use recent::{History, MOST_KEPT};

pub type ArchiveError = Box<dyn Error + Send + Sync>;

/// Reads a history that is outside this process's memory. It blocks.
pub trait Archive {
    /// Shorter than the query's limit only at the end.
    fn page(&self, query: &Query) -> Result<Vec<Entry>, ArchiveError>;

    fn count(&self, filter: &Filter) -> Result<u64, ArchiveError> {
        let (mut count, mut query) = (0, Query::all(filter.clone()));
        while let ref page @ [.., ref last] = *self.page(&query)? {
            (count, query.after) = (count + page.len() as u64, Some(last.job));
        }
        Ok(count)
    }
}
