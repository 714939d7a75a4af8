//! Keeps a flood of failures from flooding the log.

use std::collections::HashMap;

use parking_lot::Mutex;

use crate::job::Incident;

const LINES_AT_ONCE: u32 = 200;
const LINES_PER_SECOND: u32 = 10;

/// Each route has an allowance for each kind of incident, so that one flood hides no other trouble.
#[derive(Default)]
pub struct LogLimit(Mutex<HashMap<(String, Incident), Usage>>);

#[derive(Default)]
struct Usage {
    lines: u32,
    left_out: u64,
}

impl LogLimit {
    /// Whether one more line may be written.
    pub fn allows(&self, route: &str, incident: Incident) -> bool {
        let mut all = self.0.lock();
        let usage = all.entry((route.into(), incident)).or_default();
        let is_allowed = usage.lines < LINES_AT_ONCE;
        match is_allowed {
            true => usage.lines += 1,
            false => usage.left_out += 1,
        }
        is_allowed
    }

    /// Must be called every second. Says how many lines were left out since the last time.
    pub fn refill(&self) {
        self.0.lock().retain(|(route, incident), usage| {
            if let lines @ 1.. = std::mem::take(&mut usage.left_out) {
                tracing::warn!(route, kind = %incident.name(), lines, "lines were left out of the log");
            }
            usage.lines = usage.lines.saturating_sub(LINES_PER_SECOND);
            usage.lines > 0
        });
    }
}
