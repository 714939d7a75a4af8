//! The counts for each endpoint and client, in bounded memory.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use super::Outcome;
use super::folding::Patterns;
use super::forecast::{Forecast, Trouble};
use crate::metrics::Durations;

const MOST_ROWS: usize = 4000;
/// The path of the rows that take what has no row of its own. There is one for each route and client.
pub const OTHER_PATHS: &str = "(other)";

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Key {
    pub route: String,
    /// The route's rules, since several may have one name.
    pub matches: String,
    pub path: String,
    pub method: String,
    pub client: Arc<str>,
}

#[derive(Default)]
pub struct Stats {
    pub durations: Durations,
    /// How long the client of the latest slow request could have waited. `None` is without limit.
    pub can_wait: Option<Duration>,
    pub left_early: u64,
    pub redirected: u64,
    pub troubles: BTreeMap<Trouble, u64>,
}

#[derive(Default)]
pub struct Table {
    rows: BTreeMap<Key, Stats>,
    patterns: Patterns,
}

impl Stats {
    pub fn of(outcome: &Outcome, forecast: Forecast) -> Stats {
        Stats {
            durations: Durations::of(outcome.took),
            can_wait: forecast.can_wait,
            left_early: outcome.has_left.into(),
            redirected: forecast.is_redirected.into(),
            troubles: forecast.trouble.map(|it| (it, 1)).into_iter().collect(),
        }
    }

    pub fn is_slow(&self) -> bool {
        self.redirected > 0 || !self.troubles.is_empty()
    }

    fn add(&mut self, other: Stats) {
        if other.is_slow() {
            self.can_wait = other.can_wait;
        }
        self.durations.add(&other.durations);
        self.left_early += other.left_early;
        self.redirected += other.redirected;
        for (trouble, count) in other.troubles {
            *self.troubles.entry(trouble).or_default() += count;
        }
    }
}

impl Table {
    pub fn rows(&self) -> impl Iterator<Item = (&Key, &Stats)> {
        self.rows.iter()
    }

    pub fn add(&mut self, mut key: Key, stats: Stats, may_add_row: bool) {
        key.path = self.patterns.fold(key.path);
        if let Some(row) = self.rows.get_mut(&key) {
            return row.add(stats);
        }
        // The slow endpoints are what the report is for, so one may take the place of a quick one.
        let has_room = self.rows.len() < MOST_ROWS || (stats.is_slow() && self.drop_quick_row());
        if !may_add_row || !has_room {
            return self.add_to_others(key, stats);
        }
        let path = key.path.clone();
        self.rows.insert(key, stats);
        if (self.patterns).learn(&path, self.rows.keys().map(|it| it.path.as_str())) {
            for (mut key, stats) in std::mem::take(&mut self.rows) {
                key.path = self.patterns.fold(key.path);
                self.rows.entry(key).or_default().add(stats);
            }
        }
    }

    fn add_to_others(&mut self, key: Key, stats: Stats) {
        let key = Key {
            path: OTHER_PATHS.into(),
            method: "*".into(),
            ..key
        };
        self.rows.entry(key).or_default().add(stats);
    }

    /// Returns whether there was one.
    fn drop_quick_row(&mut self) -> bool {
        let quick = (self.rows.iter()).filter(|(key, it)| !it.is_slow() && key.path != OTHER_PATHS);
        let rarest = quick
            .min_by_key(|(_, it)| it.durations.count())
            .map(|it| it.0.clone());
        let dropped = rarest.and_then(|it| self.rows.remove_entry(&it));
        dropped
            .map(|(key, stats)| self.add_to_others(key, stats))
            .is_some()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn add(table: &mut Table, path: String, is_slow: bool) {
        let key = Key {
            route: "default".into(),
            matches: "/".into(),
            path,
            method: "GET".into(),
            client: "curl".into(),
        };
        let stats = Stats {
            durations: Durations::of(Default::default()),
            redirected: is_slow.into(),
            ..Stats::default()
        };
        table.add(key, stats, true);
    }

    fn word(number: u32) -> String {
        let letter = |digit: u8| char::from(digit - b'0' + b'a');
        number.to_string().bytes().map(letter).collect()
    }

    fn counts(table: &Table) -> BTreeMap<&str, u64> {
        (table
            .rows()
            .map(|(key, it)| (&*key.path, it.durations.count())))
        .collect()
    }

    #[test]
    fn names_are_folded_once_there_are_many_and_an_apis_collections_are_not() {
        let mut table = Table::default();
        for name in (0..200).map(word) {
            add(&mut table, format!("/users/{name}"), false);
            add(&mut table, format!("/user/{name}/export"), false);
            add(&mut table, format!("/api/{name}"), false);
            add(&mut table, format!("/api/{name}/*"), false);
        }
        let counts = counts(&table);
        assert_eq!((counts["/users/*"], counts["/user/*/export"]), (200, 200));
        assert_eq!(counts.len(), 402);
    }

    #[test]
    fn a_flood_of_paths_fills_a_bounded_table_in_which_a_slow_endpoint_still_finds_room() {
        let mut table = Table::default();
        (0..10_000).for_each(|it| add(&mut table, format!("/{}", word(it)), false));
        add(&mut table, "/report".into(), true);
        let counts = counts(&table);
        assert_eq!(counts.len(), 4001);
        assert_eq!((counts["/report"], counts[OTHER_PATHS]), (1, 6001));
    }
}
