//! Where a route's requests go.

use std::fmt;

use http::HeaderValue;
use rustls::pki_types::CertificateDer;

use super::file::Value;
use super::source::Section;
use super::values;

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
    /// Trusted besides the system's roots.
    pub extra_roots: Vec<CertificateDer<'static>>,
}

impl Upstream {
    pub(super) fn read(section: &Section) -> Option<Upstream> {
        let extra_roots = section.get("upstream_ca", |value| values::certificates(section, value));
        let upstream = section.get("upstream", Upstream::parse)?;
        Some(Upstream {
            extra_roots: extra_roots.unwrap_or_default(),
            ..upstream
        })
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
                extra_roots: Vec::new(),
            })
        })
    }

    /// What follows this upstream's own address in `url`, if that is where it points.
    pub fn strip_origin<'a>(&self, url: &'a str) -> Option<&'a str> {
        let (scheme, rest) = url.split_once("//")?;
        let (authority, rest) = rest.split_at(rest.find(['/', '?', '#']).unwrap_or(rest.len()));
        let scheme = match scheme {
            "" => self.origin.split_once("//")?.0,
            written => written,
        };
        let address = format!("{scheme}//{authority}").parse().ok()?;
        (values::origin_of(&address) == self.origin).then_some(rest)
    }
}

impl fmt::Display for Upstream {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", self.origin, self.base_path)
    }
}
