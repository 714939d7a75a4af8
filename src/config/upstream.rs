//! Where a route's requests go.

use std::fmt;

use http::HeaderValue;

use super::file::Value;
use super::source::Section;
use super::{tls, values};
use crate::tls::{Identity, Settings};

const TLS_KEYS: [&str; 4] = [
    "upstream_ca",
    "upstream_cert",
    "upstream_key",
    "upstream_legacy_tls",
];

#[derive(Clone, Debug)]
pub struct Upstream {
    /// The scheme, host and port. Routes with the same origin share a queue.
    pub origin: String,
    pub is_https: bool,
    /// Without the brackets of an IPv6 address.
    pub host: String,
    pub port: u16,
    pub host_header: HeaderValue,
    /// Goes before every request's path. It has no trailing slash, and may be empty.
    pub base_path: String,
    pub tls: Settings,
}

impl Upstream {
    pub fn scheme(&self) -> &'static str {
        if self.is_https { "https" } else { "http" }
    }

    pub(super) fn read(section: &Section) -> Option<Upstream> {
        let extra_roots = section.get("upstream_ca", |value| values::certificates(section, value));
        let tls = Settings {
            extra_roots: extra_roots.unwrap_or_default(),
            identity: identity(section),
            is_legacy: (section.get("upstream_legacy_tls", values::boolean)).unwrap_or(false),
        };
        let upstream = section.get("upstream", Upstream::parse)?;
        if upstream.is_https {
            return Some(Upstream { tls, ..upstream });
        }
        // At the top level they may be meant for the routes' upstreams.
        for key in TLS_KEYS
            .iter()
            .filter(|it| section.is_route() && section.has_own(it))
        {
            section.warn(
                key,
                format!("`{key}` has no effect, since `upstream` is http://"),
            );
        }
        Some(upstream)
    }

    fn parse(value: &Value) -> Result<Upstream, String> {
        let wanted = r#"an http:// or https:// URL with no query, such as "http://127.0.0.1:9000""#;
        if value.text(wanted)?.contains('@') {
            return Err("cannot hold a user name or a password".into());
        }
        value.parsed(wanted, |text| {
            let (url, base_path) = values::base_url(text)?;
            let is_https = url.scheme_str() == Some("https");
            let origin = values::origin_of(&url);
            Some(Upstream {
                is_https,
                host: url.host()?.trim_matches(['[', ']']).to_lowercase(),
                port: url.port_u16().unwrap_or(if is_https { 443 } else { 80 }),
                host_header: origin.split_once("://")?.1.parse().ok()?,
                origin,
                base_path,
                tls: Settings::default(),
            })
        })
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
        write!(f, "{}{}", self.origin, self.base_path)
    }
}
