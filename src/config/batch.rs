//! The `[batch]` table: the path that accepts batches, and their settings.

use std::sync::Arc;

use super::source::Section;
use super::{Route, values};

#[derive(Debug)]
pub struct Batch {
    pub path: String,
    pub max_requests: usize,
}

impl Batch {
    /// Also appends two routes that match no request, and only hold the settings of a whole batch.
    /// The second is for a batch that has a part with `persist = false`.
    pub(super) fn read(top: &Section, routes: &mut Vec<Arc<Route>>) -> Option<Batch> {
        let section = top.table("batch");
        let path = section.get("path", values::own_path);
        let max_requests = section.get("max_requests", values::positive);
        if section.has("max_requests") && !section.has("path") {
            section.fault(
                "max_requests",
                "[batch] needs a `path`, which turns batches on",
            );
        }
        section.reject_unknown_keys();
        let path = path?;
        let defaults = Route::for_batches(top, &path, &routes.first()?.upstream)?;
        for persist in [defaults.persist, false] {
            routes.push(Arc::new(Route {
                persist,
                ..defaults.clone()
            }));
        }
        Some(Batch {
            path,
            max_requests: max_requests.unwrap_or(10_000),
        })
    }
}
