//! The last ten minutes, in steps, so that a dashboard has its plots as soon as it opens.

use std::collections::{BTreeSet, HashMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use serde_json::{Value, json};

use super::Admin;
use crate::metrics::{BUCKETS, Totals};

const STEP: Duration = Duration::from_secs(5);
const STEPS: usize = 120;

type ByRoute = HashMap<String, Totals>;

#[derive(Default)]
pub struct Trend {
    /// The totals when the current step began.
    totals: ByRoute,
    /// What each finished step added, oldest first.
    steps: VecDeque<ByRoute>,
}

pub async fn record(admin: Arc<Admin>) {
    let mut steps = tokio::time::interval(STEP);
    loop {
        steps.tick().await;
        let mut trend = admin.trend.lock();
        let step = trend.current_step(&admin);
        for (route, added) in &step {
            let total = trend.totals.entry(route.clone()).or_default();
            *total = total.combined(added, |a, b| a + b);
        }
        trend.steps.push_back(step);
        if trend.steps.len() == STEPS {
            trend.steps.pop_front();
        }
    }
}

impl Trend {
    /// The points for one route, or for all. The last point is the step that is under way.
    pub fn plot(&self, admin: &Admin, route: Option<&str>) -> Value {
        let current = self.current_step(admin);
        let point = |step: &ByRoute| {
            let chosen = step
                .iter()
                .filter(|(name, _)| route.is_none_or(|it| it == *name));
            let sum = chosen.fold(Totals::default(), |sum, (_, it)| {
                sum.combined(it, |a, b| a + b)
            });
            let has_calls = sum.calls > 0.0;
            json!({
                "answered": sum.completed + sum.passed,
                "failed": sum.failed,
                "mean": has_calls.then(|| sum.call_seconds / sum.calls),
                "p95": has_calls.then(|| quantile(&sum, 0.95)),
            })
        };
        let points: Vec<_> = self.steps.iter().chain([&current]).map(point).collect();
        json!({ "step_seconds": STEP.as_secs(), "steps": STEPS, "points": points })
    }

    /// What each route has added since the current step began. Idle routes are left out.
    fn current_step(&self, admin: &Admin) -> ByRoute {
        let (config, nothing) = (admin.config.load(), Totals::default());
        let names: BTreeSet<_> = config.all_routes().map(|route| &route.name).collect();
        let added = |name: &String| {
            let before = self.totals.get(name).unwrap_or(&nothing);
            let added = admin
                .engine
                .metrics
                .totals(name)
                .combined(before, |a, b| a - b);
            (added != nothing).then(|| (name.clone(), added))
        };
        names.into_iter().filter_map(added).collect()
    }
}

/// Takes the calls to be spread evenly within their bucket, as Prometheus does.
fn quantile(totals: &Totals, share: f64) -> f64 {
    let rank = totals.calls * share;
    let (mut floor, mut below) = (0.0, 0.0);
    for (ceiling, within) in BUCKETS.into_iter().zip(totals.calls_within) {
        if within >= rank {
            return floor + (ceiling - floor) * (rank - below) / (within - below);
        }
        (floor, below) = (ceiling, within);
    }
    floor
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_quantile_lies_within_its_bucket() {
        let totals = Totals {
            calls: 100.0,
            calls_within: BUCKETS.map(|ceiling| if ceiling < 10.0 { 90.0 } else { 100.0 }),
            ..Totals::default()
        };
        assert_eq!(quantile(&totals, 0.95), 7.5);
        assert_eq!(quantile(&totals, 0.45), 0.0025);
    }
}
