//! When a read is sent again, and after how long.

use std::time::Duration;

use super::file::Value;
use super::source::Section;
use super::values;

const MOST_ATTEMPTS: u32 = 100;
/// The backoff doubles up to this, unless it begins above it.
const LONGEST_BACKOFF: Duration = Duration::from_secs(60);

#[derive(Clone, Debug)]
pub struct Retry {
    /// The first one included.
    pub attempts: usize,
    pub on: Vec<u16>,
    pub backoff: Duration,
}

impl Retry {
    pub(super) fn read(route: &Section) -> Option<Retry> {
        let example =
            r#"a table such as { attempts = 3, on = [502, 503], backoff = "1s" }, or false"#;
        let is_on = route.get("retry", |value| match (value, values::boolean(value)) {
            (Value::Table(_), _) => Ok(true),
            (_, Ok(false)) => Ok(false),
            _ => Err(value.is_not(example)),
        });
        is_on.filter(|it| *it)?;
        let section = route.owner_of("retry").table("retry");
        let attempts = section.get("attempts", |it| values::number_within(it, 1, MOST_ATTEMPTS));
        let on = section.list("on", |it| Ok(values::number_within(it, 400, 599)? as u16));
        if on.as_ref().is_some_and(Vec::is_empty) {
            section.fault("on", "`on` is empty; list statuses, such as [502, 503]");
        }
        let backoff = section.get("backoff", values::nonzero_time);
        section.reject_unknown_keys();
        Some(Retry {
            attempts: attempts.unwrap_or(3),
            on: on.unwrap_or(vec![502, 503]),
            backoff: backoff.unwrap_or(Duration::from_secs(1)),
        })
    }

    /// The wait before the next attempt of a job that has had `retries`, or `None` if `status` is its
    /// result. `jitter` is from 0 to 1, and `asked` is the response's `Retry-After`.
    pub fn delay(
        &self,
        status: u16,
        retries: u8,
        asked: Duration,
        jitter: f64,
    ) -> Option<Duration> {
        let is_due = self.on.contains(&status) && usize::from(retries) + 1 < self.attempts;
        let doubled = self
            .backoff
            .saturating_mul(2u32.saturating_pow(retries.into()));
        let backoff = doubled.min(LONGEST_BACKOFF.max(self.backoff));
        is_due.then(|| {
            backoff
                .max(asked)
                .saturating_add(backoff.mul_f64(jitter / 2.0))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_wait_doubles_to_a_limit_and_is_never_less_than_was_asked() {
        let seconds = Duration::from_secs;
        let retry = Retry {
            attempts: 100,
            on: vec![503],
            backoff: seconds(2),
        };
        for (status, retries, asked, jitter, wait) in [
            (503, 0, 0, 0.0, Some(2)),
            (503, 0, 0, 1.0, Some(3)),
            (503, 2, 0, 0.0, Some(8)),
            (503, 98, 0, 0.0, Some(60)),
            (503, 0, 30, 1.0, Some(31)),
            (503, 99, 0, 0.0, None),
            (500, 0, 0, 0.0, None),
        ] {
            assert_eq!(
                retry.delay(status, retries, seconds(asked), jitter),
                wait.map(seconds)
            );
        }
    }
}
