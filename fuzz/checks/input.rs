//! Turns a fuzzer's bytes into requests, and holds the config that they meet.

use std::io::Write;
use std::sync::{Arc, LazyLock};

use http::request::Parts;
use http::{HeaderMap, HeaderName, HeaderValue, Method, Uri};

use crate::config::{Config, Overrides, Route};
use crate::front::forward;
use crate::front::forwarding_headers::Peer;
use crate::job::Time;
use crate::message::{Chain, escape};

pub const PEER: &str = "10.0.0.1";

const FILE: &str = r#"
upstream = "http://127.0.0.1:9000"
trusted_proxies = ["10.0.0.0/8"]
identity = ["cookie:uid"]

[batch]
path = "/batch"

[[route]]
name = "prefixed"
path = "/prefixed"
public_prefix = "https://site.test/api"

[[route]]
name = "site"
host = "site.test"
path = "/reports"

[[route]]
path = "/quotes"
[route.callback]
path = "/vendor"
secret = "open-sesame"
send = "query:ref"
receive = "query:ref"
"#;

pub static CONFIG: LazyLock<Config> = LazyLock::new(|| {
    let mut file = tempfile::NamedTempFile::new().unwrap();
    file.write_all(FILE.as_bytes()).unwrap();
    Config::load(Some(file.path()), &Overrides::default()).unwrap()
});

pub fn route(name: &str) -> &'static Arc<Route> {
    CONFIG.nearest_route(name)
}

/// The first line, and the rest.
pub fn line(data: &[u8]) -> (&[u8], &[u8]) {
    split_at(data, b'\n')
}

pub fn split_at(data: &[u8], mark: u8) -> (&[u8], &[u8]) {
    let mut halves = data.splitn(2, |byte| *byte == mark);
    (halves.next().unwrap(), halves.next().unwrap_or_default())
}

/// One header of this name for each line that can be one.
pub fn repeated(name: &'static str, data: &[u8]) -> HeaderMap {
    let values = data.split(|byte| *byte == b'\n').filter_map(value);
    let name = HeaderName::from_static(name);
    values.take(100).map(|it| (name.clone(), it)).collect()
}

/// Lines of `name: value` up to an empty one, and what follows that.
pub fn headers(mut data: &[u8]) -> (HeaderMap, &[u8]) {
    let mut headers = HeaderMap::new();
    loop {
        let (field, rest) = line(data);
        if field.is_empty() {
            return (headers, rest);
        }
        let (name, text) = split_at(field, b':');
        if let (Ok(name), Some(value)) = (HeaderName::from_bytes(name), value(text)) {
            headers.append(name, value);
        }
        data = rest;
    }
}

pub fn value(text: &[u8]) -> Option<HeaderValue> {
    escape::header_value(text.trim_ascii())
}

pub fn head(uri: Uri, headers: HeaderMap) -> Parts {
    let (mut head, ()) = http::Request::new(()).into_parts();
    (head.uri, head.headers) = (uri, headers);
    head
}

/// A target that is a path.
pub fn target(text: &[u8]) -> Option<Uri> {
    Uri::try_from(escape::target(text))
        .ok()
        .filter(|_| text.starts_with(b"/"))
}

/// The request as the upstream gets it.
pub fn forwarded(mut head: Parts) -> Parts {
    forward::rewrite(&mut head, &Peer::new(PEER.parse().ok()), &CONFIG).to_parts()
}

pub fn chain(route: &Arc<Route>, target: &Uri) -> Chain {
    Chain {
        route: route.clone(),
        method: Method::GET,
        target: target.to_string().into(),
        began: Time::default(),
        family: "other".into(),
        redirect_budget: Default::default(),
        is_navigation: false,
        body: None,
        is_query_erased: false,
        has_range: false,
        request_id: None,
        error_format: Default::default(),
        extras: Default::default(),
    }
}

/// A header's name as CGI and its heirs read it.
pub fn read_as(name: &HeaderName) -> String {
    name.as_str().replace('_', "-")
}
