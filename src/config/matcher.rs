//! Which requests belong to a route.

use std::fmt;

use http::header::{CONTENT_TYPE, HOST};
use http::request::Parts;
use http::uri::Authority;
use http::{HeaderName, HeaderValue, Method};

use super::file::Value;
use super::source::{Section, variable_in};
use super::{PathPattern, Secret, values};
use crate::message::{headers, url};

/// The default matches every request.
#[derive(Clone, Debug, Default)]
pub struct Matcher {
    path: PathPattern,
    host: Option<Authority>,
    methods: Option<Vec<Method>>,
    headers: Vec<(HeaderName, Wanted)>,
}

#[derive(Clone, Debug, PartialEq)]
enum Wanted {
    Plain(String),
    /// A `Content-Type`, which may have more parameters than this.
    MediaType(String),
    Secret(Secret),
}

impl Matcher {
    pub(super) fn read(section: &Section) -> Matcher {
        let methods = section.list("methods", values::method);
        if methods.as_ref().is_some_and(Vec::is_empty) {
            let cause = "`methods` is empty, so nothing would match; leave it out to match all";
            section.fault("methods", cause);
        }
        let path = section.get("path", |it| {
            it.text(r#"a path prefix, such as "/reports""#)?.parse()
        });
        let path: PathPattern = path.unwrap_or_default();
        if let Some(name) = path.as_str().split('/').find(|it| it.starts_with(':')) {
            let cause = format!("`path` takes {name:?} literally; use `*` for any one segment");
            section.warn("path", cause);
        }
        Matcher {
            path,
            host: section.get("host", host),
            methods,
            headers: section.headers(
                "headers",
                r#"{ SOAPAction = "GetReport" }"#,
                |name, value| match value.text_if_any().and_then(variable_in) {
                    Some(_) => Secret::parse(section, value).map(Wanted::Secret),
                    None if name == CONTENT_TYPE => values::name(value).map(Wanted::MediaType),
                    None => values::name(value).map(Wanted::Plain),
                },
            ),
        }
    }

    pub(super) fn for_path(path: &str) -> Matcher {
        Matcher {
            path: PathPattern::literal(path),
            ..Matcher::default()
        }
    }

    pub fn path(&self) -> &str {
        self.path.as_str()
    }

    /// Whether it matches every request.
    pub fn is_any(&self) -> bool {
        self.shadows(&Matcher::default())
    }

    pub fn host(&self) -> Option<&str> {
        self.host.as_ref().map(Authority::as_str)
    }

    /// Each name and value as the config spells it, and so with no secret.
    pub fn headers(&self) -> impl Iterator<Item = (String, String)> {
        (self.headers.iter()).map(|(name, wanted)| (name.to_string(), wanted.to_string()))
    }

    pub(super) fn has_wildcard(&self) -> bool {
        self.path.has_wildcard()
    }

    pub fn matches(&self, request: &Parts, path: &str) -> bool {
        self.first_difference(request, path).is_none()
    }

    /// What keeps a request from matching: "path", "method", "host" or the name of a header.
    pub fn first_difference(&self, request: &Parts, path: &str) -> Option<&str> {
        let lacks_header = |(name, wanted): &&(HeaderName, Wanted)| {
            let mut values = request.headers.get_all(name).iter();
            !values.any(|value| wanted.is(value.as_bytes()))
        };
        if !self.path.covers(path) {
            Some("path")
        } else if (self.methods.as_ref()).is_some_and(|it| !it.contains(&request.method)) {
            Some("method")
        } else if (self.host.as_ref()).is_some_and(|it| !is_host(it, request.headers.get(HOST))) {
            Some("host")
        } else {
            self.headers
                .iter()
                .find(lacks_header)
                .map(|it| it.0.as_str())
        }
    }

    /// The headers whose values come from the environment.
    pub fn secrets(&self) -> impl Iterator<Item = (&HeaderName, &Secret)> {
        self.headers
            .iter()
            .filter_map(|(name, wanted)| match wanted {
                Wanted::Secret(secret) => Some((name, secret)),
                Wanted::Plain(_) | Wanted::MediaType(_) => None,
            })
    }

    /// Whether every request that matches `later` matches this as well.
    pub(super) fn shadows(&self, later: &Matcher) -> bool {
        let covers_methods = |ours: &Vec<Method>| {
            let theirs = later.methods.as_ref();
            theirs.is_some_and(|theirs| theirs.iter().all(|it| ours.contains(it)))
        };
        let covers_header = |(name, ours): &(HeaderName, Wanted)| {
            (later.headers.iter().filter(|it| it.0 == name)).any(|(_, theirs)| match theirs {
                Wanted::MediaType(theirs) => ours.is(theirs.as_bytes()),
                theirs => ours == theirs,
            })
        };
        self.path.covers(later.path())
            && self.methods.as_ref().is_none_or(covers_methods)
            && (self.host.is_none() || self.host == later.host)
            && self.headers.iter().all(covers_header)
    }
}

impl Wanted {
    fn is(&self, value: &[u8]) -> bool {
        match self {
            Wanted::Plain(wanted) => unquoted(value) == unquoted(wanted.as_bytes()),
            Wanted::MediaType(wanted) => is_media_type(wanted.as_bytes(), value),
            Wanted::Secret(it) => it.is(value),
        }
    }
}

impl fmt::Display for Wanted {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Wanted::Plain(value) | Wanted::MediaType(value) => f.write_str(value),
            Wanted::Secret(it) => write!(f, "env:{}", it.variable.as_deref().unwrap_or_default()),
        }
    }
}

impl fmt::Display for Matcher {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(methods) = &self.methods {
            let names: Vec<_> = methods.iter().map(Method::as_str).collect();
            write!(f, "{} ", names.join(","))?;
        }
        let host = self.host.as_ref().map_or("", Authority::as_str);
        write!(f, "{host}{}", self.path())?;
        let mut headers = self.headers.iter();
        headers.try_for_each(|(name, value)| write!(f, " [{name}: {value}]"))
    }
}

/// SOAP clients differ on whether to quote an action.
pub(super) fn unquoted(value: &[u8]) -> &[u8] {
    match value {
        [b'"', inner @ .., b'"'] => inner,
        _ => value,
    }
}

fn is_host(wanted: &Authority, header: Option<&HeaderValue>) -> bool {
    let Some(sent) = header.map(|it| String::from_utf8_lossy(it.as_bytes())) else {
        return false;
    };
    let ((name, port), (wanted_name, wanted_port)) =
        (url::split_port(&sent), url::split_port(wanted.as_str()));
    name.trim_end_matches('.').eq_ignore_ascii_case(wanted_name)
        && (wanted_port.is_none() || wanted_port == port)
}

/// Whether `sent` has the type of `wanted`, and each of its parameters.
fn is_media_type(wanted: &[u8], sent: &[u8]) -> bool {
    let has_parameter = |pair| {
        let name = String::from_utf8_lossy(headers::name_of(pair));
        match [wanted, sent].map(|it| headers::parameter(it, &name)) {
            [Some(wanted), Some(sent)] if name.eq_ignore_ascii_case("charset") => {
                wanted.eq_ignore_ascii_case(&sent)
            }
            [wanted, sent] => wanted == sent,
        }
    };
    headers::name_of(wanted).eq_ignore_ascii_case(headers::name_of(sent))
        && (headers::split_outside_quotes(wanted, b';').skip(1)).all(has_parameter)
}

fn host(value: &Value) -> Result<Authority, String> {
    value.parsed(r#"one host name, such as "api.example.com""#, |text| {
        text.parse().ok().filter(|_| !text.contains(['*', '@']))
    })
}
