//! A histogram of durations, in which each bucket is a twentieth wider than the one before.

use std::collections::BTreeMap;
use std::time::Duration;

const GROWTH: f64 = 1.05;

#[derive(Clone, Default)]
pub struct Durations {
    /// By the power of [`GROWTH`] that bounds their microseconds. A day takes under 520 buckets.
    counts: BTreeMap<u16, u64>,
    longest: Duration,
    total: Duration,
}

impl Durations {
    pub fn of(took: Duration) -> Durations {
        let mut durations = Durations::default();
        durations.record(took);
        durations
    }

    pub fn record(&mut self, took: Duration) {
        let bucket = (took.as_secs_f64() * 1e6).log(GROWTH).ceil() as u16;
        *self.counts.entry(bucket).or_default() += 1;
        (self.longest, self.total) = (self.longest.max(took), self.total.saturating_add(took));
    }

    pub fn add(&mut self, other: &Durations) {
        for (bucket, count) in &other.counts {
            *self.counts.entry(*bucket).or_default() += count;
        }
        self.longest = self.longest.max(other.longest);
        self.total = self.total.saturating_add(other.total);
    }

    pub fn mean(&self) -> Option<Duration> {
        (!self.counts.is_empty()).then(|| self.total.div_f64(self.count() as f64))
    }

    pub fn count(&self) -> u64 {
        self.counts.values().sum()
    }

    /// The time within which `percent` of the durations lie. It is at most a twentieth too high.
    pub fn percentile(&self, percent: u64) -> Duration {
        let (wanted, mut seen) = ((self.count() * percent).div_ceil(100), 0);
        let bucket = self.counts.iter().find(|(_, count)| {
            seen += **count;
            seen >= wanted
        });
        let bound = bucket.map_or(0.0, |(bucket, _)| GROWTH.powi((*bucket).into()));
        Duration::from_micros(bound.ceil() as u64).min(self.longest)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_percentile_is_near_the_truth_and_never_above_the_longest() {
        let mut durations = Durations::default();
        (1..=1000).for_each(|it| durations.record(Duration::from_millis(it * 10)));
        assert!((5000..=5250).contains(&durations.percentile(50).as_millis()));
        assert!((9500..=9975).contains(&durations.percentile(95).as_millis()));
        assert_eq!(durations.percentile(100), Duration::from_secs(10));
        assert_eq!(durations.mean(), Some(Duration::from_millis(5005)));
        for alike in [0, 300, 3_000_000].map(Duration::from_micros) {
            assert_eq!(Durations::of(alike).percentile(95), alike);
        }
    }
}
