//! The two preferences (RFC 7240) that longhold applies itself.

use std::time::Duration;

use http::{HeaderMap, HeaderName, HeaderValue};

use crate::config::Route;
use crate::message::{Fields, headers};

const PREFER: HeaderName = HeaderName::from_static("prefer");

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Prefer {
    pub is_async: bool,
    wait: Option<Duration>,
}

impl Prefer {
    pub fn of(request: &HeaderMap) -> Prefer {
        let named = |name| preferences(request).find(move |it| headers::is_named(it, name));
        Prefer {
            is_async: named("respond-async").is_some(),
            wait: named("wait").map(|it| seconds(it).unwrap_or_default()),
        }
    }

    pub fn is_async_in(request: &Fields) -> bool {
        headers::has_member(request.all("prefer"), "respond-async")
    }

    /// Reads and removes longhold's preferences, and leaves any others for the upstream.
    pub fn take(request: &mut HeaderMap) -> Prefer {
        if !request.contains_key(PREFER) {
            return Prefer::default();
        }
        let prefer = Prefer::of(request);
        if prefer != Prefer::default() {
            let is_ours = |it: &&[u8]| {
                headers::is_named(it, "respond-async") || headers::is_named(it, "wait")
            };
            // Joined, a header with an unclosed quote would change the meaning of the next.
            let others = headers::values(request, PREFER).filter_map(|value| {
                let others: Vec<_> = headers::split_outside_quotes(value, b',')
                    .filter(|it| !is_ours(it))
                    .collect();
                HeaderValue::try_from(others.join(&b", "[..])).ok()
            });
            let others: Vec<_> = others.filter(|it| !it.is_empty()).collect();
            request.remove(PREFER);
            for value in others {
                request.append(PREFER, value);
            }
        }
        prefer
    }

    pub fn wait_on(self, route: &Route) -> Duration {
        self.wait.unwrap_or_default().min(route.hold)
    }
}

fn preferences(request: &HeaderMap) -> impl Iterator<Item = &[u8]> {
    headers::values(request, PREFER).flat_map(|it| headers::split_outside_quotes(it, b','))
}

fn seconds(preference: &[u8]) -> Option<Duration> {
    let (_, value) = str::from_utf8(preference)
        .ok()?
        .split(';')
        .next()?
        .split_once('=')?;
    let seconds: f64 = value.trim_matches([' ', '"']).parse().ok()?;
    Duration::try_from_secs_f64(seconds.clamp(0.0, 1e9)).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_our_preferences_are_taken() {
        for (sent, is_async, wait, left) in [
            ("Respond-Async, WAIT = \"7\"; x", true, Some(7), None),
            (
                r#"a="x\", wait=1", wait=2, b"#,
                false,
                Some(2),
                Some(r#"a="x\", wait=1", b"#),
            ),
            (
                "wait=soon,return=minimal",
                false,
                Some(0),
                Some("return=minimal"),
            ),
            ("a,b", false, None, Some("a,b")),
        ] {
            let mut request = HeaderMap::from_iter([(PREFER, HeaderValue::from_static(sent))]);
            let wait = wait.map(Duration::from_secs);
            assert_eq!(
                Prefer::take(&mut request),
                Prefer { is_async, wait },
                "{sent}"
            );
            assert_eq!(request.get(PREFER).map(|it| it.to_str().unwrap()), left);
        }
    }

    #[test]
    fn an_unclosed_quote_does_not_reach_into_the_next_header() {
        let sent = [r#"respond-async, a="x"#, r#"b=", wait=1""#];
        let sent = sent.map(|it| (PREFER, HeaderValue::from_static(it)));
        let mut request = HeaderMap::from_iter(sent);
        Prefer::take(&mut request);
        let left: Vec<_> = request.values().collect();
        assert_eq!(left, [r#"a="x"#, r#"b=", wait=1""#]);
    }
}
