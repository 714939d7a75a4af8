//! Where a route's requests go: one server, or the servers of an `[upstreams.NAME]`.

use std::fmt;
use std::time::Duration;

use http::uri::PathAndQuery;
use serde_json::json;

use super::file::Value;
use super::route_ids::digest;
use super::source::{Section, nearest};
use super::{Server, tls, values};
use crate::job::{ServerId, UpstreamId};
use crate::tls::{Identity, Settings};

const TLS_KEYS: [&str; 4] = [
    "upstream_ca",
    "upstream_cert",
    "upstream_key",
    "upstream_legacy_tls",
];
const PERIODS: [(&[&str], u64); 3] = [
    (&["s", "sec", "second"], 1),
    (&["m", "min", "minute"], 60),
    (&["h", "hr", "hour"], 3600),
];

#[derive(Clone, Debug, Default)]
pub struct Upstream {
    /// `None` for one that a route gives as a URL or a socket.
    pub name: Option<String>,
    /// It is empty only in a config that has faults.
    pub servers: Vec<Server>,
    pub tls: Settings,
    pub server_concurrency: Option<usize>,
    pub rate: Option<Rate>,
    pub health_path: Option<String>,
}

/// The most calls that may start in a period, evenly spaced.
#[derive(Clone, Copy, Debug)]
pub struct Rate {
    calls: u32,
    /// An index into [`PERIODS`].
    period: usize,
}

impl Upstream {
    /// A named upstream keeps its id, and so its queue, when its servers change.
    pub fn id(&self) -> UpstreamId {
        UpstreamId(match (&self.name, self.servers.first()) {
            (None, Some(server)) => digest(&json!(server.origin)),
            (name, _) => digest(&json!([name])),
        })
    }

    pub fn has_https(&self) -> bool {
        self.servers.iter().any(|it| it.is_https)
    }

    /// Whether it has limits of its own, which only a job can wait for.
    pub fn has_limits(&self) -> bool {
        self.rate.is_some() || self.server_concurrency.is_some()
    }

    pub(super) fn read_named(top: &Section) -> Vec<Upstream> {
        let read = |(name, mut section): (&str, Section)| {
            if !is_name(name) {
                let cause =
                    "must begin with a letter, and have only letters, digits, \"-\" and \"_\"";
                section.fault("", format!("the upstream's name {name:?} {cause}"));
            }
            let name = name.to_lowercase();
            let upstream = Upstream {
                servers: servers(&section, &name),
                server_concurrency: section.get("server_concurrency", values::positive),
                rate: section.get("rate", Rate::parse),
                health_path: section.get("health_path", health_path),
                name: Some(name),
                tls: Settings::default(),
            };
            section.inherit();
            let upstream = upstream.with_tls(&section, tls_settings(&section));
            section.reject_unknown_keys();
            upstream
        };
        (top.named_tables("upstreams").into_iter().map(read)).collect()
    }

    /// The upstream of a route, or of the top level.
    pub(super) fn read(section: &Section, named: &[Upstream]) -> Option<Upstream> {
        let tls = tls_settings(section);
        let upstream = section.get("upstream", |value| match value.text(Server::FORMS)? {
            name if is_name(name) => find(name, named).ok_or_else(|| unknown(value, name, named)),
            _ => Ok(Upstream {
                servers: vec![Server::parse(section, value)?],
                ..Upstream::default()
            }),
        })?;
        let Some(name) = &upstream.name else {
            return Some(upstream.with_tls(section, tls));
        };
        for key in own_tls_keys(section) {
            section.fault(
                key,
                format!("`{key}` belongs in [upstreams.{name}], with its servers"),
            );
        }
        Some(upstream)
    }

    fn with_tls(self, section: &Section, tls: Settings) -> Upstream {
        if self.has_https() {
            return Upstream { tls, ..self };
        }
        for key in own_tls_keys(section) {
            let cause = format!("`{key}` has no effect, since the upstream is not https://");
            section.warn(key, cause);
        }
        self
    }
}

impl Rate {
    pub fn interval(self) -> Duration {
        let period = PERIODS[self.period].1 * 1_000_000;
        Duration::from_micros(period.div_ceil(self.calls.into()))
    }

    fn parse(value: &Value) -> Result<Rate, String> {
        let wanted = r#"a whole number of calls a second, minute or hour, such as "5/s", "90/m" or "1000/h""#;
        value.parsed(wanted, |text| {
            let (calls, unit) = text.split_once('/')?;
            let unit = unit.trim().to_lowercase();
            Some(Rate {
                calls: calls.trim().parse().ok().filter(|it| *it > 0)?,
                period: PERIODS.iter().position(|it| it.0.contains(&&*unit))?,
            })
        })
    }
}

fn is_name(text: &str) -> bool {
    let is_plain = |it: char| it.is_ascii_alphanumeric() || it == '-' || it == '_';
    text.starts_with(|it: char| it.is_ascii_alphabetic()) && text.chars().all(is_plain)
}

fn find(name: &str, named: &[Upstream]) -> Option<Upstream> {
    let name = Some(name.to_lowercase());
    named.iter().find(|it| it.name == name).cloned()
}

fn unknown(value: &Value, name: &str, named: &[Upstream]) -> String {
    match nearest(name, named.iter().filter_map(|it| it.name.as_deref())) {
        Some(other) => format!("names no [upstreams.{name}]; the nearest is `{other}`"),
        None => value.is_not(&format!(
            "{}, or the name of an [upstreams.NAME]",
            Server::FORMS
        )),
    }
}

fn servers(section: &Section, upstream: &str) -> Vec<Server> {
    let listed = section.list("servers", |value| Server::parse(section, value));
    if !section.has("servers") || listed.as_ref().is_some_and(Vec::is_empty) {
        let example = r#"servers = ["http://10.0.0.1:9000"]"#;
        section.fault(
            "servers",
            format!("[upstreams.{upstream}] needs `servers`, such as {example}"),
        );
    }
    let mut servers: Vec<Server> = Vec::new();
    for server in listed.into_iter().flatten() {
        let id = ServerId(digest(&json!([upstream, server.to_string()])));
        match servers.iter().any(|it| it.id == id) {
            true => section.fault(
                "servers",
                format!("`servers` has {server} twice; list it once"),
            ),
            false => servers.push(Server { id, ..server }),
        }
    }
    servers
}

fn health_path(value: &Value) -> Result<String, String> {
    value.parsed(r#"a path such as "/health""#, |text| {
        let is_plain = text.starts_with('/') && text.is_ascii() && !text.contains('#');
        (is_plain && text.parse::<PathAndQuery>().is_ok()).then(|| text.into())
    })
}

/// At the top level the TLS keys are defaults, which may be meant for other upstreams.
fn own_tls_keys(section: &Section) -> impl Iterator<Item = &'static str> {
    (TLS_KEYS.into_iter()).filter(|it| section.inherits() && section.has_own(it))
}

fn tls_settings(section: &Section) -> Settings {
    let extra_roots = section.get("upstream_ca", |value| values::certificates(section, value));
    Settings {
        extra_roots: extra_roots.unwrap_or_default(),
        identity: identity(section),
        is_legacy: (section.get("upstream_legacy_tls", values::boolean)).unwrap_or(false),
    }
}

fn identity(section: &Section) -> Option<Identity> {
    let (cert, key) = ("upstream_cert", "upstream_key");
    let chain = section.get(cert, |value| values::certificates(section, value));
    let secret = section.get(key, |value| tls::private_key(section, value));
    for (one, other) in [(cert, key), (key, cert)] {
        if section.has(one) && !section.has(other) {
            section.fault(
                one,
                format!("`{one}` needs `{other}`, the name of a PEM file"),
            );
        }
    }
    let identity = Identity::new(chain?, &secret?);
    let refuse = |cause| section.fault(key, cause);
    identity.map_err(refuse).ok()
}

impl fmt::Display for Upstream {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.name {
            Some(name) => f.write_str(name),
            None => self.servers.iter().try_for_each(|it| it.fmt(f)),
        }
    }
}

impl fmt::Display for Rate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.calls, PERIODS[self.period].0[0])
    }
}
