//! What a gateway's headers say of a request: who its client is, and its id.

use std::net::IpAddr;
use std::sync::Arc;

use http::HeaderName;
use ipnet::IpNet;

use super::file::Value;
use super::source::Section;
use super::{IdentityPart, Route, values};
use crate::message::headers;

const X_REQUEST_ID: HeaderName = HeaderName::from_static("x-request-id");

#[derive(Debug)]
pub struct Forwarding {
    pub trusted_proxies: Vec<IpNet>,
    /// `None` if the operator has not said which header the gateway writes.
    pub header: Option<ForwardedHeader>,
    pub request_id_header: HeaderName,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ForwardedHeader {
    XForwardedFor,
    Forwarded,
}

const HEADERS: [(&str, ForwardedHeader); 2] = [
    ("x-forwarded-for", ForwardedHeader::XForwardedFor),
    ("forwarded", ForwardedHeader::Forwarded),
];

impl Default for Forwarding {
    fn default() -> Forwarding {
        Forwarding {
            trusted_proxies: Vec::new(),
            header: None,
            request_id_header: X_REQUEST_ID,
        }
    }
}

impl Forwarding {
    pub(super) fn read(top: &Section) -> Forwarding {
        Forwarding {
            trusted_proxies: (top.list("trusted_proxies", values::network)).unwrap_or_default(),
            header: top.get("forwarded_header", values::one_of(&HEADERS)),
            request_id_header: (top.get("request_id_header", request_id_header))
                .unwrap_or(X_REQUEST_ID),
        }
    }

    /// A request's id is logged, and does not keep reads apart. So its header must not name the caller.
    pub(super) fn check_request_id_header(&self, routes: &[Arc<Route>], top: &Section) {
        let name = &self.request_id_header;
        let part = IdentityPart::Header(name.clone());
        let names_caller = |route: &&Arc<Route>| {
            let mut parts = route.identity.iter().chain(&route.tenant).flatten();
            parts.any(|it| *it == part) || route.matcher.secrets().any(|it| it.0 == name)
        };
        if let Some(route) = routes.iter().find(names_caller) {
            let cause = format!(
                "route `{}` tells callers apart by {name}, so that cannot be a request's id; \
                 set `request_id_header` to another header",
                route.name
            );
            top.fault("request_id_header", cause);
        }
    }

    pub fn trusts(&self, address: IpAddr) -> bool {
        self.trusted_proxies.iter().any(|it| it.contains(&address))
    }

    /// A peer on a Unix socket has no address. The socket's permissions have let it in.
    pub fn trusts_peer(&self, peer: Option<IpAddr>) -> bool {
        peer.is_none_or(|it| self.trusts(it))
    }

    pub fn reads_forwarded(&self) -> bool {
        self.header == Some(ForwardedHeader::Forwarded)
    }

    /// The header that gives the client's address.
    pub fn header_name(&self) -> &'static str {
        match self.reads_forwarded() {
            true => "Forwarded",
            false => "X-Forwarded-For",
        }
    }
}

fn request_id_header(value: &Value) -> Result<HeaderName, String> {
    let name = value.parsed(
        r#"a header's name, such as "X-Request-Id""#,
        values::header_name,
    )?;
    let has_start = |it: &&str| name.as_str().starts_with(it);
    let has_word = |it: &&str| name.as_str().split(['-', '_']).any(|word| word == *it);
    let has_meaning = headers::is_hop_by_hop(&name)
        || (["accept", "content-", "if-", "longhold", "x-forwarded-"].iter()).any(has_start)
        || (["authorization", "cookie", "key", "secret", "token"].iter()).any(has_word)
        || matches!(
            name.as_str(),
            "cache-control"
                | "date"
                | "etag"
                | "expect"
                | "forwarded"
                | "host"
                | "location"
                | "origin"
                | "prefer"
                | "range"
                | "referer"
                | "soapaction"
                | "traceparent"
                | "user-agent"
                | "vary"
        );
    match has_meaning {
        true => Err(format!(
            "cannot be {name}, which has a meaning of its own: longhold logs this header, and writes it \
             into requests and responses"
        )),
        false => Ok(name),
    }
}
