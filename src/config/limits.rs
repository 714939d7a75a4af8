//! Limits on the process as a whole, and on each connection.

use std::time::Duration;

use super::source::Section;
use super::values;

#[derive(Clone, Copy, Debug)]
pub struct Limits {
    pub memory: u64,
    pub disk: u64,
    pub connections: usize,
    pub header_size: usize,
    pub read_timeout: Duration,
    pub idle_timeout: Duration,
    /// Requests at once on an HTTP/2 connection.
    pub streams: usize,
    /// Requests that such a connection may cancel in ten seconds.
    pub resets: usize,
}

/// The part of `memory` that is set aside for marks, such as those of reads that must not join.
const MARKS_SHARE: u64 = 64;

impl Limits {
    pub fn memory_for_marks(&self) -> u64 {
        self.memory / MARKS_SHARE
    }

    pub fn memory_for_jobs(&self) -> u64 {
        self.memory - self.memory_for_marks()
    }

    pub(super) fn read(top: &Section) -> Limits {
        let section = top.table("limits");
        let count = |key, default| section.get(key, values::positive).unwrap_or(default);
        let time = |key, seconds| {
            let time = section.get(key, values::nonzero_time);
            time.unwrap_or(Duration::from_secs(seconds))
        };
        let header_size = section.get("header_size", values::size_within(1 << 10, 1 << 20));
        let limits = Limits {
            memory: section
                .get("memory", values::size_within(16 << 10, u64::MAX))
                .unwrap_or(512 << 20),
            disk: section.get("disk", values::size).unwrap_or(8 << 30),
            connections: count("connections", 100_000),
            header_size: header_size.unwrap_or(64 << 10) as usize,
            read_timeout: time("read_timeout", 30),
            idle_timeout: time("idle_timeout", 620),
            streams: count("streams", 256),
            resets: count("resets", 500),
        };
        section.reject_unknown_keys();
        limits
    }
}
