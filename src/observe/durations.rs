//! A histogram of durations, in which each bucket is a twentieth wider than the one before.

use std::collections::BTreeMap;
use std::time::Duration;

const GROWTH: f64 = 1.05;

#[derive(Default)]
pub struct Durations {
    /// By the power of [`GROWTH`] that bounds their milliseconds. A day takes under 400 buckets.
    counts: BTreeMap<u16, u64>,
    longest: Duration,
}

impl Durations {
    pub fn of(took: Duration) -> Durations {
        let bucket = (took.as_secs_f64() * 1000.0).log(GROWTH).ceil() as u16;
        Durations {
            counts: [(bucket, 1)].into(),
            longest: took,
        }
    }

    pub fn add(&mut self, other: Durations) {
        for (bucket, count) in other.counts {
            *self.counts.entry(bucket).or_default() += count;
        }
        self.longest = self.longest.max(other.longest);
    }

    pub fn count(&self) -> u64 {
        self.counts.values().sum()
    }

    /// The milliseconds within which `percent` of the durations lie. It is at most a twentieth too high.
    pub fn percentile(&self, percent: u64) -> u64 {
        let (wanted, mut seen) = ((self.count() * percent).div_ceil(100), 0);
        let bucket = self.counts.iter().find(|(_, count)| {
            seen += **count;
            seen >= wanted
        });
        let bound = bucket.map_or(0.0, |(bucket, _)| GROWTH.powi((*bucket).into()));
        (bound as u64).min(self.longest.as_millis() as u64)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_percentile_is_near_the_truth_and_never_above_the_longest() {
        let mut durations = Durations::default();
        (1..=1000).for_each(|it| durations.add(Durations::of(Duration::from_millis(it * 10))));
        assert!((5000..=5250).contains(&durations.percentile(50)));
        assert!((9500..=9975).contains(&durations.percentile(95)));
        assert_eq!(durations.percentile(100), 10_000);
        assert_eq!(Durations::of(Duration::from_secs(3)).percentile(95), 3000);
        assert_eq!(Durations::of(Duration::ZERO).percentile(50), 0);
    }
}
