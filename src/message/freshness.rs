//! The times that a response names: how long a shared cache may reuse it (RFC 9111), and when to ask again.

use std::num::IntErrorKind;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use super::{Fields, headers};
use crate::job::Time;

/// `None` if the response sets no limit. A limit that cannot be read counts as zero.
pub fn remaining(fields: &Fields, now: Time) -> Option<Duration> {
    let directives = || headers::members(fields.all("cache-control"));
    let lifetime = |name| {
        let named = directives().filter(|it| headers::is_named(it, name));
        named
            .map(|it| seconds(it.rsplit(|byte| *byte == b'=').next().unwrap_or_default()))
            .min()
    };
    if directives().any(|it| headers::is_named(it, "no-cache")) {
        return Some(Duration::ZERO);
    }
    if let Some(lifetime) = lifetime("s-maxage").or_else(|| lifetime("max-age")) {
        return Some(lifetime.saturating_sub(fields.get("age").map(seconds).unwrap_or_default()));
    }
    // The upstream's clock may be ahead of ours.
    let now = (UNIX_EPOCH + now.since(Time(0))).max(sent_at(fields).unwrap_or(UNIX_EPOCH));
    let until = |expires| date(expires)?.duration_since(now).ok();
    fields
        .all("expires")
        .map(|it| until(it).unwrap_or_default())
        .min()
}

/// Zero if the response has no `Retry-After` that can be read.
pub fn retry_after(fields: &Fields, now: SystemTime) -> Duration {
    let asked = fields.get("retry-after").unwrap_or_default();
    match date(asked) {
        // A date goes by the upstream's clock.
        Some(at) => (at.duration_since(sent_at(fields).unwrap_or(now))).unwrap_or_default(),
        None => seconds(asked),
    }
}

fn sent_at(fields: &Fields) -> Option<SystemTime> {
    fields.get("date").and_then(date)
}

fn seconds(text: &[u8]) -> Duration {
    let text = String::from_utf8_lossy(text);
    Duration::from_secs(match text.trim_matches([' ', '"']).parse::<u64>() {
        Err(error) if *error.kind() == IntErrorKind::PosOverflow => u64::MAX,
        parsed => parsed.unwrap_or(0),
    })
}

fn date(text: &[u8]) -> Option<SystemTime> {
    httpdate::parse_http_date(str::from_utf8(text).ok()?).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_most_specific_limit_counts() {
        let noon = Time(0) + Duration::from_secs(12 * 3600);
        for (lines, seconds) in [
            ("cache-control:public\n", None),
            ("cache-control:Max-Age=\"60\"\n", Some(60)),
            ("cache-control:max-age=60\nage:45\n", Some(15)),
            ("cache-control:max-age=0, s-maxage=9\n", Some(9)),
            ("cache-control:max-age=60, no-cache\n", Some(0)),
            ("cache-control:max-age=soon\n", Some(0)),
            ("cache-control:max-age=60\nexpires:0\n", Some(60)),
            ("expires:-1\n", Some(0)),
            ("expires:Thu, 01 Jan 1970 11:00:00 GMT\n", Some(0)),
            ("expires:Thu, 01 Jan 1970 12:01:00 GMT\n", Some(60)),
            (
                "expires:Thu, 01 Jan 1970 13:00:00 GMT\ndate:Thu, 01 Jan 1970 13:00:00 GMT\n",
                Some(0),
            ),
        ] {
            let fields = Fields::from_lines(lines.as_bytes());
            assert_eq!(
                remaining(&fields, noon),
                seconds.map(Duration::from_secs),
                "{lines}"
            );
        }
    }
}
