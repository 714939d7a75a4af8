//! What is remembered of a job after its result is gone. It holds no body, query or ticket's id, and no
//! header but the request's id.

mod entry;
mod json;
mod query;
mod recent;

use std::error::Error;

pub use entry::Entry;
pub use query::{Filter, Query, Statuses, ago, moment, path_filter, yes_or_no};
pub use recent::{History, MOST_INCIDENTS, MOST_KEPT, Unwritten};

pub type ArchiveError = Box<dyn Error + Send + Sync>;

/// Reads a history that is outside this process's memory. It blocks.
pub trait Archive {
    /// Shorter than the query's limit only at the end.
    fn page(&self, query: &Query) -> Result<Vec<Entry>, ArchiveError>;

    fn count(&self, filter: &Filter) -> Result<u64, ArchiveError> {
        self.count_by_pages(filter)
    }

    fn count_by_pages(&self, filter: &Filter) -> Result<u64, ArchiveError> {
        let (mut count, mut query) = (0, Query::all(filter.clone()));
        while let ref page @ [.., ref last] = *self.page(&query)? {
            (count, query.after) = (count + page.len() as u64, Some(last.job));
        }
        Ok(count)
    }
}
