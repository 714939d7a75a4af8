//! The dry run: what `redirect` mode would have done to the requests that `observe` mode passes.

mod folding;
mod forecast;
mod report;
mod suggestion;
mod table;

use std::time::Duration;

use parking_lot::Mutex;

pub use report::{Report, Row};

use crate::config::{Config, Route};
use crate::job::Time;
use crate::message::{Chain, Head, method_for_log, url};
use forecast::Forecast;
use table::{Key, Stats, Table};

/// What this process has seen. It keeps no query, and of the headers only the client's name.
pub struct Observations {
    since: Time,
    table: Mutex<Table>,
}

/// How one passed request went.
pub struct Outcome {
    pub took: Duration,
    /// The client left first, so the answer would have taken longer than `took`.
    pub has_left: bool,
    pub is_not_found: bool,
    /// It would be passed in any mode, or asks for a 202.
    pub is_never_redirected: bool,
}

impl Observations {
    pub fn new(since: Time) -> Observations {
        Observations {
            since,
            table: Mutex::default(),
        }
    }

    /// Returns what would have come of the request, as [`Forecast::name`] spells it.
    pub fn add(&self, route: &Route, head: &Head, outcome: &Outcome) -> &'static str {
        let (client, is_navigation) = Chain::client_of(head, &route.clients);
        let forecast = match outcome.is_never_redirected {
            true => Forecast::default(),
            false => Forecast::of(route, &client, is_navigation, outcome),
        };
        let key = Key {
            route: route.name.clone(),
            matches: route.matcher.to_string(),
            path: match route.persist {
                true => folding::without_ids(url::path_of(&head.target)),
                false => route.matcher.path().into(),
            },
            method: method_for_log(&head.method).into(),
            client: client.family,
        };
        let stats = Stats::of(outcome, forecast);
        // A scanner's guesses are no endpoints.
        let may_add_row = !outcome.is_not_found || stats.is_slow();
        self.table.lock().add(key, stats, may_add_row);
        forecast.name()
    }

    pub fn report(&self, config: &Config) -> Report {
        let mut rows = Vec::from_iter(self.table.lock().rows().map(Row::of));
        rows.sort_by_key(|it| {
            std::cmp::Reverse((it.would_fail, it.may_fail, it.redirected, it.requests))
        });
        Report {
            is_observing: config.observes(),
            since: format!("{:.0}", self.since),
            config: suggestion::config(config, &rows),
            endpoints: rows,
        }
    }
}
