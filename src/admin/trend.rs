//! The last ten minutes, in steps, so that a dashboard has its plots as soon as it opens.

use std::collections::{BTreeSet, HashMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use serde_json::{Value, json};

use super::Admin;
use crate::metrics::{Durations, Outcome, Outcomes};

const STEP: Duration = Duration::from_secs(5);
const STEPS: usize = 120;
const STEPS_IN_A_MINUTE: usize = 12;

/// What happened on a route in one step.
#[derive(Default)]
struct Activity {
    outcomes: Outcomes,
    calls: Durations,
}

#[derive(Default)]
pub struct Trend {
    /// Each route's totals when they were last read.
    counted: HashMap<String, Outcomes>,
    /// Oldest first, and the last is under way. A step leaves out the routes that were idle.
    steps: VecDeque<HashMap<String, Activity>>,
}

pub async fn record(admin: Arc<Admin>) {
    let mut steps = tokio::time::interval(STEP);
    loop {
        steps.tick().await;
        let mut trend = admin.trend.lock();
        trend.catch_up(&admin);
        trend.steps.push_back(HashMap::new());
        if trend.steps.len() > STEPS {
            trend.steps.pop_front();
        }
    }
}

impl Trend {
    /// The points for one route or for all, and the last minute of all routes.
    pub fn plot(&mut self, admin: &Admin, route: Option<&str>) -> Value {
        self.catch_up(admin);
        let point = |step: &HashMap<String, Activity>| {
            let chosen = (step.iter()).filter(|(name, _)| route.is_none_or(|it| it == *name));
            let Activity { outcomes, calls } = Activity::sum(chosen.map(|it| it.1));
            let mut point = by_name(outcomes);
            point["mean"] = calls.mean().map(|it| it.as_secs_f64()).into();
            point["p95"] = (calls.mean().map(|_| calls.percentile(95).as_secs_f64())).into();
            point
        };
        let last_minute = self.steps.iter().rev().take(STEPS_IN_A_MINUTE);
        json!({
            "step_seconds": STEP.as_secs(),
            "steps": STEPS,
            "points": Vec::from_iter(self.steps.iter().map(point)),
            "last_minute": by_name(Activity::sum(last_minute.flat_map(HashMap::values)).outcomes),
        })
    }

    /// Adds to the step under way what the metrics have counted since they were last read.
    fn catch_up(&mut self, admin: &Admin) {
        let (config, metrics) = (admin.config.load(), &admin.engine.metrics);
        let Some(step) = self.steps.back_mut() else {
            return;
        };
        for name in BTreeSet::from_iter(config.all_routes().map(|route| &route.name)) {
            let now = metrics.totals(name).outcomes;
            let before = self.counted.insert(name.clone(), now).unwrap_or_default();
            if now != before {
                step.entry(name.clone()).or_default().add(&Activity {
                    outcomes: std::array::from_fn(|at| now[at] - before[at]),
                    calls: metrics.take_recent_calls(name),
                });
            }
        }
    }
}

impl Activity {
    fn sum<'a>(all: impl Iterator<Item = &'a Activity>) -> Activity {
        let mut sum = Activity::default();
        all.for_each(|it| sum.add(it));
        sum
    }

    fn add(&mut self, other: &Activity) {
        self.outcomes = std::array::from_fn(|at| self.outcomes[at] + other.outcomes[at]);
        self.calls.add(&other.calls);
    }
}

pub fn by_name(outcomes: Outcomes) -> Value {
    Outcome::NAMES.into_iter().zip(outcomes).collect()
}
