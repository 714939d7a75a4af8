//! Reading `/metrics`, and waiting on it. Series are named without their `longhold_` prefix.

use super::steps::eventually;
use super::{Proxy, get};

pub const ADMITTED: &str = "admitted_total";
pub const HOLDS: &str = "holds_total";
pub const HANG_UPS: &str = "hang_ups_total";
pub const JOBS_ENDED: &str = "jobs_total";
pub const REDIRECTS: &str = r#"responses_total{status="3xx"}"#;
pub const RELOADS_APPLIED: &str = r#"reloads_total{outcome="applied"}"#;
pub const RELOADS_REFUSED: &str = r#"reloads_total{outcome="refused"}"#;

impl Proxy {
    /// The value of one series.
    #[track_caller]
    pub fn metric(&self, series: &str) -> Option<f64> {
        let start = format!("longhold_{series} ");
        self.scrape()
            .lines()
            .find_map(|line| line.strip_prefix(&start)?.parse().ok())
    }

    /// The value of a counter. One that is named without labels is summed over all of them.
    #[track_caller]
    pub fn total(&self, counter: &str) -> usize {
        let name = format!("longhold_{counter}");
        let text = self.scrape();
        let counts: Vec<usize> = text
            .lines()
            .filter_map(|line| line.strip_prefix(&name))
            .filter(|rest| rest.starts_with([' ', '{']))
            .map(|rest| rest.rsplit(' ').next().unwrap().parse().unwrap())
            .collect();
        assert!(!counts.is_empty(), "no {name} in {text}");
        counts.iter().sum()
    }

    /// Waits until a series has `value`. A count may rise just after the response that it counts.
    #[track_caller]
    pub fn await_metric(&self, series: &str, value: u32) {
        eventually(&format!("{series} is {value}"), || {
            self.metric(series) == Some(value.into())
        });
    }

    #[track_caller]
    pub fn await_at_least(&self, counter: &str, count: usize) {
        eventually(&format!("{counter} reaches {count}"), || {
            self.total(counter) >= count
        });
    }

    /// Runs `action`, and waits until `counter` has risen. Nothing else must be about to raise it.
    #[track_caller]
    pub fn until_counted<T>(&self, counter: &str, action: impl FnOnce() -> T) -> T {
        let before = self.total(counter);
        let outcome = action();
        self.await_at_least(counter, before + 1);
        outcome
    }

    #[track_caller]
    pub fn await_store_down(&self) {
        self.await_metric("store_up", 0);
    }

    #[track_caller]
    pub fn await_store_up(&self) {
        self.await_metric("store_up", 1);
    }

    #[track_caller]
    fn scrape(&self) -> String {
        self.admin(get("/metrics")).assert_status(200).text()
    }
}
