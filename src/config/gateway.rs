//! When the gateway cuts a request, and so how long longhold may keep one silent or open.

use std::time::Duration;

use http::HeaderValue;
use humantime::format_duration;
use mime::Mime;

use super::file::Value;
use super::source::Section;
use super::{RedirectBody, values};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Gateway {
    /// For a whole response.
    timeout: Option<Duration>,
    /// For each silence.
    idle_timeout: Option<Duration>,
}

/// The media type of a padded response.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Pad {
    pub media_type: Mime,
    pub header: HeaderValue,
}

impl Gateway {
    pub(super) fn read(section: &Section) -> Gateway {
        Gateway {
            timeout: section.get("gateway_timeout", values::nonzero_time),
            idle_timeout: section.get("gateway_idle_timeout", values::nonzero_time),
        }
    }

    /// Each with its key.
    pub fn timeouts(self) -> [(&'static str, Option<Duration>); 2] {
        [
            ("gateway_timeout", self.timeout),
            ("gateway_idle_timeout", self.idle_timeout),
        ]
    }

    pub(super) fn check_hold(self, section: &Section, key: &str, hold: Duration) {
        for (timeout_key, timeout) in self.timeouts() {
            if let Some(timeout) = timeout.filter(|it| hold >= *it && section.has(key)) {
                let (hold, timeout) = (format_duration(hold), format_duration(timeout));
                let cause = format!(
                    "`{key}` ({hold}) must be shorter than `{timeout_key}` ({timeout}), \
                     or the gateway cuts the request before it is redirected"
                );
                section.fault(key, cause);
            }
        }
    }

    /// A hold that leaves time to store an id before the cut.
    pub fn usual_hold(self) -> Option<Duration> {
        self.first_cut().map(|it| it * 5 / 6)
    }

    /// The longest that one request may be held in silence.
    pub fn longest_hold(self) -> Option<Duration> {
        self.first_cut().map(just_before)
    }

    /// The longest that a response may trickle, from the arrival of its request.
    pub fn longest_trickle(self) -> Option<Duration> {
        self.timeout.map(just_before)
    }

    /// Whether a response that trickles lasts longer than a silent one.
    pub fn allows_trickle(self) -> bool {
        self.idle_timeout.is_some() && self.timeout != self.first_cut()
    }

    /// The time between two bytes of a trickle. A `hold` is known to suit the client's own timeout.
    pub fn trickle_interval(self, hold: Duration, body: RedirectBody) -> Duration {
        let idle_timeout = self.idle_timeout.unwrap_or(hold);
        match body {
            // Its few bytes must last, and it has no timeout for one read.
            RedirectBody::StartRead => idle_timeout * 3 / 4,
            _ => (idle_timeout / 2).min(hold),
        }
    }

    fn first_cut(self) -> Option<Duration> {
        self.timeout.into_iter().chain(self.idle_timeout).min()
    }
}

fn just_before(timeout: Duration) -> Duration {
    timeout - (timeout / 10).min(Duration::from_secs(1))
}

impl Pad {
    /// `None` for `false`, by which a route turns off what it would inherit.
    pub(super) fn parse(value: &Value) -> Result<Option<Pad>, String> {
        if values::boolean(value) == Ok(false) {
            return Ok(None);
        }
        let wanted = r#"a JSON type in UTF-8, such as "application/json", since whitespace before any other would change it"#;
        value.parsed(wanted, |text| {
            let media_type: Mime = text.parse().ok()?;
            let is_json = media_type.essence_str() == mime::APPLICATION_JSON
                || media_type.suffix() == Some(mime::JSON);
            let is_utf_8 = (media_type.get_param(mime::CHARSET)).is_none_or(|it| it == mime::UTF_8);
            let header = media_type.as_ref().parse().ok()?;
            (is_json && is_utf_8 && !text.contains('*')).then_some(Some(Pad { media_type, header }))
        })
    }
}
