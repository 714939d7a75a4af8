//! The answer to `GET /report`, which `longhold report` reads back.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::forecast::Trouble;
use super::table::{Key, Stats};

#[derive(Serialize, Deserialize)]
pub struct Report {
    pub is_observing: bool,
    pub since: String,
    /// Those with the most trouble come first.
    pub endpoints: Vec<Row>,
    /// In TOML. `None` if no request would have been redirected, or would have failed.
    pub config: Option<String>,
}

/// One client's requests to one endpoint.
#[derive(Serialize, Deserialize)]
pub struct Row {
    pub route: String,
    pub route_matches: String,
    pub method: String,
    pub path: String,
    pub client: String,
    pub requests: u64,
    pub median_ms: u64,
    pub p95_ms: u64,
    pub max_ms: u64,
    /// `None` if there is no limit, or if no request was slow.
    pub can_wait_ms: Option<u64>,
    pub left_early: u64,
    pub redirected: u64,
    pub would_fail: u64,
    pub may_fail: u64,
    pub reasons: BTreeMap<Trouble, u64>,
}

impl Row {
    pub(super) fn of((key, stats): (&Key, &Stats)) -> Row {
        let failing = |is_certain| {
            let troubles = stats
                .troubles
                .iter()
                .filter(|it| it.0.is_certain() == is_certain);
            troubles.map(|it| it.1).sum()
        };
        Row {
            route: key.route.clone(),
            route_matches: key.matches.clone(),
            method: key.method.clone(),
            path: key.path.clone(),
            client: key.client.to_string(),
            requests: stats.durations.count(),
            median_ms: stats.durations.percentile(50).as_millis() as u64,
            p95_ms: stats.durations.percentile(95).as_millis() as u64,
            max_ms: stats.durations.percentile(100).as_millis() as u64,
            can_wait_ms: (stats.can_wait.filter(|_| stats.is_slow()))
                .map(|it| it.as_millis() as u64),
            left_early: stats.left_early,
            redirected: stats.redirected,
            would_fail: failing(true),
            may_fail: failing(false),
            reasons: stats.troubles.clone(),
        }
    }

    /// The method and the path, and the route unless that takes every request.
    pub fn endpoint(&self) -> String {
        let (method, path) = (&self.method, &self.path);
        match &*self.route_matches {
            "/" => format!("{method} {path}"),
            // A route with no name of its own is named after its path, which others may share.
            rules if self.route.starts_with('/') => format!("{method} {path} (route {rules})"),
            _ => format!("{method} {path} (route {})", self.route),
        }
    }

    /// The reasons in words, to follow the client's name. It is empty if there are none.
    pub fn why(&self) -> String {
        Vec::from_iter(self.reasons.keys().map(|it| it.explanation())).join("; ")
    }
}
