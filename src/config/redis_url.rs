//! The URL that says where Redis is: one server, the sentinels that know its primary, or a cluster.

use std::fmt;

use percent_encoding::percent_decode_str;
use url::Url;

#[derive(Clone, PartialEq, Eq)]
pub struct RedisUrl {
    pub is_tls: bool,
    pub topology: Topology,
    /// Never empty, and only one for a single server.
    pub addresses: Vec<RedisAddress>,
    pub database: u16,
    pub user: Option<String>,
    pub password: Option<String>,
}

#[derive(Clone, PartialEq, Eq)]
pub enum Topology {
    Single,
    /// With the name under which the sentinels monitor the primary.
    Sentinel(String),
    Cluster,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct RedisAddress {
    /// Without the brackets of an IPv6 address.
    pub host: String,
    pub port: u16,
}

impl RedisUrl {
    /// `None` unless `scheme` is one of Redis's. `rest` is what follows the scheme's colon. No error
    /// quotes it, since it may hold a password.
    pub(super) fn parse(scheme: &str, rest: &str) -> Option<Result<RedisUrl, String>> {
        let (protocol, kind) = scheme.split_at(scheme.find('+').unwrap_or(scheme.len()));
        let topology = match kind {
            "" => Topology::Single,
            "+sentinel" => Topology::Sentinel(String::new()),
            "+cluster" => Topology::Cluster,
            _ => return None,
        };
        matches!(protocol, "redis" | "rediss")
            .then(|| RedisUrl::parse_rest(protocol == "rediss", topology, rest))
    }

    fn parse_rest(is_tls: bool, mut topology: Topology, rest: &str) -> Result<RedisUrl, String> {
        let (wanted, default_port) = (topology.wanted(), topology.default_port());
        let rest = rest.strip_prefix("//").ok_or(wanted)?;
        // People paste passwords without escaping them, and `Url` would end one at a `/`, `?` or `#`.
        let (credentials, place) = rest.rsplit_once('@').unwrap_or(("", rest));
        let (user, password) = credentials.split_once(':').unwrap_or((credentials, ""));
        if !user.is_empty() && password.is_empty() {
            return Err("has a user but no password; a password alone is written \
                        redis://:PASSWORD@HOST"
                .into());
        }
        let (hosts, mut path) = place.split_once('/').unwrap_or((place, ""));
        let mut addresses = Vec::new();
        for host in hosts.split(',') {
            let address = RedisAddress::parse(host.trim(), default_port).ok_or(wanted)?;
            addresses.extend((!addresses.contains(&address)).then_some(address));
        }
        if let Topology::Sentinel(name) = &mut topology {
            let spelled;
            (spelled, path) = path.split_once('/').unwrap_or((path, ""));
            *name = (decoded(spelled).filter(|_| !spelled.contains(['?', '#']))).ok_or(wanted)?;
        }
        let database = match path {
            "" => 0,
            number => number.parse().map_err(|_| wanted)?,
        };
        match topology {
            Topology::Single if addresses.len() > 1 => {
                Err("has several hosts, which need redis+sentinel:// or redis+cluster://".into())
            }
            Topology::Cluster if database != 0 => {
                Err("names a database, but a cluster has only database 0".into())
            }
            _ => Ok(RedisUrl {
                is_tls,
                topology,
                addresses,
                database,
                user: decoded(user),
                password: decoded(password),
            }),
        }
    }

    /// The scheme that it has with or without TLS.
    pub fn scheme(&self, is_tls: bool) -> String {
        let kind = match self.topology {
            Topology::Single => "",
            Topology::Sentinel(_) => "+sentinel",
            Topology::Cluster => "+cluster",
        };
        format!("{}{kind}://", if is_tls { "rediss" } else { "redis" })
    }
}

fn decoded(text: &str) -> Option<String> {
    (!text.is_empty()).then(|| percent_decode_str(text).decode_utf8_lossy().into_owned())
}

impl Topology {
    fn wanted(&self) -> &'static str {
        match self {
            Topology::Single => {
                "must be a URL such as redis://HOST, or rediss://USER:PASSWORD@HOST:PORT/DB"
            }
            Topology::Sentinel(_) => {
                "must list the sentinels and then name the primary, as in \
                 redis+sentinel://HOST:PORT,HOST:PORT/NAME"
            }
            Topology::Cluster => "must be a URL such as redis+cluster://HOST:PORT,HOST:PORT",
        }
    }

    fn default_port(&self) -> u16 {
        match self {
            Topology::Sentinel(_) => 26379,
            Topology::Single | Topology::Cluster => 6379,
        }
    }
}

impl RedisAddress {
    pub fn new(host: &str, port: u16) -> RedisAddress {
        let host = host.trim_matches(['[', ']']).to_lowercase();
        RedisAddress { host, port }
    }

    fn parse(text: &str, default_port: u16) -> Option<RedisAddress> {
        let url = Url::parse(&format!("redis://{text}")).ok()?;
        let host = (url.host_str()).filter(|_| url.query().or(url.fragment()).is_none())?;
        Some(RedisAddress::new(host, url.port().unwrap_or(default_port)))
    }
}

impl fmt::Display for RedisAddress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.host.contains(':') {
            true => write!(f, "[{}]:{}", self.host, self.port),
            false => write!(f, "{}:{}", self.host, self.port),
        }
    }
}

/// Leaves out the user and the password.
impl fmt::Display for RedisUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let addresses = Vec::from_iter(self.addresses.iter().map(ToString::to_string));
        write!(f, "{}{}", self.scheme(self.is_tls), addresses.join(","))?;
        if let Topology::Sentinel(name) = &self.topology {
            write!(f, "/{}", name.escape_debug())?;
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

#[cfg(test)]
mod tests {
    use super::RedisUrl;

    fn parse(text: &str) -> Result<RedisUrl, String> {
        let (scheme, rest) = text.split_once(':').unwrap();
        RedisUrl::parse(scheme, rest).unwrap()
    }

    #[test]
    fn a_url_reads_as_people_write_it() {
        for (written, shown) in [
            ("redis://Cache", "redis://cache:6379"),
            ("redis://[::1]:7000/2", "redis://[::1]:7000/2"),
            (
                "redis+sentinel://a, B:1,a/Main",
                "redis+sentinel://a:26379,b:1/Main",
            ),
            (
                "rediss+sentinel://[::1],b/main/3",
                "rediss+sentinel://[::1]:26379,b:26379/main/3",
            ),
            ("rediss+cluster://a,b:1/0", "rediss+cluster://a:6379,b:1"),
        ] {
            assert_eq!(parse(written).unwrap().to_string(), shown);
        }
    }

    #[test]
    fn credentials_need_no_escapes_and_are_never_printed() {
        for (written, user, password) in [
            ("redis://:p%40ss@a/", None, "p@ss"),
            ("redis://u:a@b/c:#?@a", Some("u"), "a@b/c:#?"),
            ("redis+sentinel://u:p,q/r@a,b/main", Some("u"), "p,q/r"),
        ] {
            let url = parse(written).unwrap();
            assert_eq!(
                (url.user.as_deref(), url.password.as_deref()),
                (user, Some(password))
            );
            assert!(!url.to_string().contains(password));
        }
    }

    #[test]
    fn a_bad_url_is_refused_with_its_cause_and_without_repeating_it() {
        for (written, cause) in [
            ("redis:secret", "redis://HOST"),
            ("redis://", "redis://HOST"),
            ("redis://:secret", "redis://HOST"),
            ("redis://user:secret", "redis://HOST"),
            ("redis://secret@host", "no password"),
            ("redis://host/secret", "redis://HOST"),
            ("redis://host:99999", "redis://HOST"),
            ("redis://host?password=secret", "redis://HOST"),
            ("redis://:secret@a,b", "several hosts"),
            ("redis+sentinel://:secret@a,b", "name the primary"),
            ("redis+sentinel://a,,b/main", "list the sentinels"),
            ("redis+sentinel://a/main?password=secret", "/NAME"),
            ("redis+cluster://:secret@a,b/1", "only database 0"),
        ] {
            let error = parse(written).expect_err(written);
            assert!(
                error.contains(cause) && !error.contains("secret"),
                "{error}"
            );
        }
    }
}
