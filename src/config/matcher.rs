//! Which requests belong to a route.

use std::borrow::Cow;
use std::fmt;

use http::header::HOST;
use http::request::Parts;
use http::uri::Authority;
use http::{HeaderName, HeaderValue, Method};

use super::file::Value;
use super::source::{Section, variable_in};
use super::{Secret, values};
use crate::message::{escape, url};

/// The default matches every request.
#[derive(Clone, Debug, Default)]
pub struct Matcher {
    /// A path prefix with no trailing slash. An empty one matches every path.
    path: String,
    host: Option<Authority>,
    methods: Option<Vec<Method>>,
    headers: Vec<(HeaderName, Wanted)>,
}

#[derive(Clone, Debug, PartialEq)]
enum Wanted {
    Plain(String),
    Secret(Secret),
}

impl Matcher {
    pub(super) fn read(section: &Section) -> Matcher {
        let methods = section.list("methods", values::method);
        if methods.as_ref().is_some_and(Vec::is_empty) {
            let cause = "`methods` is empty, so nothing would match; leave it out to match all";
            section.fault("methods", cause);
        }
        Matcher {
            path: section.get("path", path_prefix).unwrap_or_default(),
            host: section.get("host", host),
            methods,
            headers: section.headers("headers", r#"{ SOAPAction = "GetReport" }"#, |_, value| {
                match value.text_if_any().and_then(variable_in) {
                    Some(_) => Secret::parse(section, value).map(Wanted::Secret),
                    None => values::name(value).map(Wanted::Plain),
                }
            }),
        }
    }

    pub(super) fn for_path(path: &str) -> Matcher {
        Matcher {
            path: path.into(),
            ..Matcher::default()
        }
    }

    pub fn path(&self) -> &str {
        if self.path.is_empty() {
            "/"
        } else {
            &self.path
        }
    }

    pub fn matches(&self, request: &Parts, path: &str) -> bool {
        let has_header = |(name, wanted): &(HeaderName, Wanted)| {
            let mut values = request.headers.get_all(name).iter();
            values.any(|value| wanted.is(value.as_bytes()))
        };
        self.covers_path(path)
            && (self.methods.as_ref()).is_none_or(|methods| methods.contains(&request.method))
            && (self.host.as_ref()).is_none_or(|host| is_host(host, request.headers.get(HOST)))
            && self.headers.iter().all(has_header)
    }

    /// The headers whose values come from the environment.
    pub fn secrets(&self) -> impl Iterator<Item = (&HeaderName, &Secret)> {
        self.headers
            .iter()
            .filter_map(|(name, wanted)| match wanted {
                Wanted::Secret(secret) => Some((name, secret)),
                Wanted::Plain(_) => None,
            })
    }

    /// Whether every request that matches `later` matches this as well.
    pub(super) fn shadows(&self, later: &Matcher) -> bool {
        let covers_methods = |ours: &Vec<Method>| {
            let theirs = later.methods.as_ref();
            theirs.is_some_and(|theirs| theirs.iter().all(|it| ours.contains(it)))
        };
        self.covers_path(&later.path)
            && self.methods.as_ref().is_none_or(covers_methods)
            && (self.host.is_none() || self.host == later.host)
            && self.headers.iter().all(|it| later.headers.contains(it))
    }

    fn covers_path(&self, path: &str) -> bool {
        let rest = path.strip_prefix(&self.path);
        self.path.is_empty() || rest.is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
    }
}

impl Wanted {
    fn is(&self, value: &[u8]) -> bool {
        match self {
            Wanted::Plain(wanted) => unquoted(value) == unquoted(wanted.as_bytes()),
            Wanted::Secret(it) => it.is(value),
        }
    }
}

impl fmt::Display for Wanted {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Wanted::Plain(value) => f.write_str(value),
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

/// The path as servers commonly read it, so that another spelling does not get past a route.
pub fn normal_path(path: &str) -> Cow<'_, str> {
    let odd = |pair: &[u8]| {
        matches!(
            pair,
            [_, b'%' | b';' | b'\\' | escape::LEAD] | b"//" | b"/."
        )
    };
    if !path.as_bytes().windows(2).any(odd) {
        return Cow::Borrowed(path);
    }
    let decoded = url::decoded(path);
    let decoded = String::from_utf8_lossy(&decoded);
    let mut segments = Vec::new();
    for segment in decoded.split(['/', '\\']) {
        match segment.split(';').next().unwrap_or_default() {
            "" | "." => {}
            ".." => drop(segments.pop()),
            name => segments.push(name),
        }
    }
    Cow::Owned(format!("/{}", segments.join("/")))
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

fn path_prefix(value: &Value) -> Result<String, String> {
    let wanted = r#"a path prefix with no wildcard or query, such as "/reports""#;
    value.parsed(wanted, |text| {
        let valid = text.starts_with('/') && !text.contains(['*', '?', '#']);
        valid.then(|| normal_path(text).trim_end_matches('/').into())
    })
}

fn host(value: &Value) -> Result<Authority, String> {
    value.parsed(r#"one host name, such as "api.example.com""#, |text| {
        text.parse().ok().filter(|_| !text.contains(['*', '@']))
    })
}

#[cfg(test)]
mod tests {
    use super::normal_path;

    #[test]
    fn other_spellings_of_a_path_have_one_normal_form() {
        for path in [
            "/reports/7",
            "//reports//7",
            "/%72eports%2F7",
            "/public/../reports/./7",
            "/public/%2e%2e/reports/7",
            "/public/..;/reports;v=1/7",
            "/public\\..\\reports/7",
            "/../../reports/7",
        ] {
            assert_eq!(normal_path(path), "/reports/7", "{path}");
        }
    }
}
