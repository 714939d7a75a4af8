//! One server of an upstream: a URL, or a Unix socket.

use std::fmt;
use std::path::PathBuf;

use http::HeaderValue;

use super::file::Value;
use super::source::Section;
use super::values;
use crate::job::ServerId;

#[derive(Clone, Debug, PartialEq)]
pub struct Server {
    pub id: ServerId,
    /// The scheme, host and port, or `unix:` and a path. Routes with the same origin share a queue.
    pub origin: String,
    pub is_https: bool,
    /// Without the brackets of an IPv6 address. It is `localhost` for a Unix socket.
    pub host: String,
    pub port: u16,
    pub socket: Option<PathBuf>,
    pub host_header: HeaderValue,
    /// Goes before every request's path. It has no trailing slash, and may be empty.
    pub base_path: String,
}

impl Server {
    pub const FORMS: &str = r#"an http:// or https:// URL with no query, such as "http://127.0.0.1:9000", or "unix:PATH""#;

    pub fn scheme(&self) -> &'static str {
        if self.is_https { "https" } else { "http" }
    }

    pub(super) fn parse(section: &Section, value: &Value) -> Result<Server, String> {
        if let Some(path) = values::socket_path(section, value)? {
            return Ok(Server {
                id: ServerId::default(),
                origin: format!("unix:{}", path.display()),
                is_https: false,
                host: "localhost".into(),
                port: 80,
                socket: Some(path),
                host_header: HeaderValue::from_static("localhost"),
                base_path: String::new(),
            });
        }
        if value.text(Server::FORMS)?.contains('@') {
            return Err(
                "cannot hold a user name or a password; send those with `set_headers`".into(),
            );
        }
        value.parsed(Server::FORMS, |text| {
            let (url, base_path) = values::base_url(text)?;
            let is_https = url.scheme_str() == Some("https");
            let origin = values::origin_of(&url);
            Some(Server {
                id: ServerId::default(),
                is_https,
                host: url.host()?.trim_matches(['[', ']']).to_lowercase(),
                port: url.port_u16().unwrap_or(if is_https { 443 } else { 80 }),
                socket: None,
                host_header: origin.split_once("://")?.1.parse().ok()?,
                origin,
                base_path,
            })
        })
    }
}

impl fmt::Display for Server {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", self.origin, self.base_path)
    }
}
