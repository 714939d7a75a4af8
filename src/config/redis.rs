//! The address of a Redis server, and the settings that only its store has.

use std::fmt;
use std::time::Duration;

use percent_encoding::percent_decode_str;
use rustls::pki_types::CertificateDer;
use url::Url;

use super::file::Value;
use super::source::Section;
use super::values;

const DEFAULT_PORT: u16 = 6379;
const SHORTEST_LEASE: Duration = Duration::from_millis(100);
const WANTED: &str = "must be a URL such as redis://HOST, or rediss://USER:PASSWORD@HOST:PORT/DB";

#[derive(Clone, PartialEq, Eq)]
pub struct RedisUrl {
    pub is_tls: bool,
    /// Without the brackets of an IPv6 address.
    pub host: String,
    pub port: u16,
    pub database: u16,
    pub user: Option<String>,
    pub password: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Redis {
    pub url: RedisUrl,
    /// Trusted besides the system's roots.
    pub extra_roots: Vec<CertificateDer<'static>>,
    pub lease: Duration,
    pub concurrency_scope: ConcurrencyScope,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ConcurrencyScope {
    Cluster,
    Node,
}

impl Redis {
    /// `None` without a `url`. The Redis keys are validated even then, since a flag may have
    /// overridden the store of a file that has them.
    pub(super) fn read(top: &Section, url: Option<RedisUrl>) -> Option<Redis> {
        let scopes = [
            ("cluster", ConcurrencyScope::Cluster),
            ("node", ConcurrencyScope::Node),
        ];
        let scope = top.get("concurrency_scope", values::one_of(&scopes));
        let extra_roots = top.get("store_ca", |value| values::certificates(top, value));
        let lease = top.get("lease", lease);
        let url = url?;
        if extra_roots.is_some() && !url.is_tls {
            let cause = "`store_ca` is set, but redis:// is not encrypted; write rediss://";
            top.fault("store_ca", cause);
        }
        Some(Redis {
            url,
            extra_roots: extra_roots.unwrap_or_default(),
            lease: lease.unwrap_or(Duration::from_secs(15)),
            concurrency_scope: scope.unwrap_or(ConcurrencyScope::Cluster),
        })
    }
}

impl RedisUrl {
    /// `rest` is what follows the scheme's colon. No error quotes it, since it may hold a password.
    pub(super) fn parse(is_tls: bool, rest: &str) -> Result<RedisUrl, String> {
        let rest = rest.strip_prefix("//").ok_or(WANTED)?;
        // People paste passwords without escaping them, and `Url` would end one at a `/`, `?` or `#`.
        let (credentials, address) = rest.rsplit_once('@').unwrap_or(("", rest));
        let (user, password) = credentials.split_once(':').unwrap_or((credentials, ""));
        if !user.is_empty() && password.is_empty() {
            return Err("has a user but no password; a password alone is written \
                        redis://:PASSWORD@HOST"
                .into());
        }
        let url = Url::parse(&format!("redis://{address}")).map_err(|_| WANTED)?;
        let (Some(host), None, None) = (url.host_str(), url.query(), url.fragment()) else {
            return Err(WANTED.into());
        };
        let database = match url.path().trim_start_matches('/') {
            "" => 0,
            number => number.parse().map_err(|_| WANTED)?,
        };
        let decoded = |text: &str| {
            (!text.is_empty()).then(|| percent_decode_str(text).decode_utf8_lossy().into_owned())
        };
        Ok(RedisUrl {
            is_tls,
            host: host.trim_matches(['[', ']']).to_lowercase(),
            port: url.port().unwrap_or(DEFAULT_PORT),
            database,
            user: decoded(user),
            password: decoded(password),
        })
    }
}

/// Leaves out the user and the password.
impl fmt::Display for RedisUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let scheme = if self.is_tls { "rediss" } else { "redis" };
        match self.host.contains(':') {
            true => write!(f, "{scheme}://[{}]:{}", self.host, self.port)?,
            false => write!(f, "{scheme}://{}:{}", self.host, self.port)?,
        }
        match self.database {
            0 => Ok(()),
            database => write!(f, "/{database}"),
        }
    }
}

impl fmt::Debug for RedisUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

fn lease(value: &Value) -> Result<Duration, String> {
    let lease = values::time(value)?;
    (lease >= SHORTEST_LEASE)
        .then_some(lease)
        .ok_or("must be at least 100ms".into())
}

#[cfg(test)]
mod tests {
    use super::RedisUrl;

    #[test]
    fn a_url_reads_as_people_write_it_and_prints_without_its_credentials() {
        for (rest, shown, user, password) in [
            ("//Cache", "redis://cache:6379", None, None),
            ("//[::1]:7000/2", "redis://[::1]:7000/2", None, None),
            ("//:p%40ss@a/", "redis://a:6379", None, Some("p@ss")),
            (
                "//u:a@b/c:#?@h",
                "redis://h:6379",
                Some("u"),
                Some("a@b/c:#?"),
            ),
        ] {
            let url = RedisUrl::parse(false, rest).unwrap();
            assert_eq!(url.to_string(), shown);
            assert_eq!(
                (url.user.as_deref(), url.password.as_deref()),
                (user, password)
            );
        }
    }

    #[test]
    fn a_bad_url_is_refused_without_repeating_it() {
        for rest in [
            "secret",
            "//",
            "//:secret",
            "//user:secret",
            "//secret@host",
            "//host/secret",
            "//host:99999",
            "//host?password=secret",
        ] {
            let error = RedisUrl::parse(false, rest).expect_err(rest);
            assert!(!error.contains("secret"), "{error}");
        }
    }
}
