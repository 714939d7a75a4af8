//! What every request must satisfy, and how its headers change on the way to an upstream.

use http::header::{self, Entry};
use http::request::Parts;
use http::{HeaderMap, HeaderValue, Method, Uri, Version};

use super::forwarding_headers::{self, Peer};
use super::links;
use super::problem::Problem;
use crate::config::Config;
use crate::job::Id;
use crate::message::{Fields, Head, Packer, headers};

pub const MOST_HEADERS: usize = 1000;

/// Also reduces a target that is a whole URL to its path, so that it cannot choose a host.
pub fn check(head: &mut Parts) -> Result<(), Problem> {
    let refuse = |detail| Err(Problem::BadRequest(detail));
    if head.method == Method::CONNECT {
        return refuse("This is not a forward proxy, so CONNECT has no meaning here.");
    }
    if let (Some(authority), Some(_)) = (head.uri.authority(), head.uri.scheme()) {
        if let Ok(host) = HeaderValue::from_str(authority.as_str()) {
            head.headers.insert(header::HOST, host);
        }
        let query = head.uri.query().map(|query| format!("?{query}"));
        let target = format!("{}{}", head.uri.path(), query.unwrap_or_default());
        head.uri = Uri::try_from(target).unwrap_or_default();
    }
    let is_server_wide = head.uri.path() == "*" && head.method == Method::OPTIONS;
    if !head.uri.path().starts_with('/') && !is_server_wide {
        return refuse("The request target is not a path.");
    }
    let mut hosts = headers::values(&head.headers, header::HOST);
    match (hosts.next(), hosts.next()) {
        (Some(_), Some(_)) => return refuse("The request has more than one Host header."),
        (Some(host), None) if !headers::is_host(host) => {
            return refuse("The Host header names no host.");
        }
        (None, _) if head.version != Version::HTTP_10 => {
            return refuse("The request has no Host header.");
        }
        // A gateway sends this for a client that named no host. Many servers refuse it.
        (Some([]), None) => {
            drop(hosts);
            head.headers.remove(header::HOST);
        }
        _ => {}
    }
    if head.headers.len() > MOST_HEADERS {
        return Err(Problem::HeadTooLarge);
    }
    Ok(())
}

/// The request as its upstream gets it.
pub fn rewrite(head: &mut Parts, peer: &Peer, config: &Config) -> Head {
    // Most requests need nothing but to be copied, and to have the forwarding headers added.
    let fields = pack(head, peer, config, Edits::Pending).unwrap_or_else(|| {
        edit(head, peer, config);
        pack(head, peer, config, Edits::Made).expect("nothing more needs an edit")
    });
    Head::with_fields(head, fields)
}

#[derive(PartialEq)]
enum Edits {
    Pending,
    Made,
}

/// longhold answers `Expect` itself. An upstream must be able to trust `Longhold-*`, even one that reads
/// an underscore as a hyphen.
fn is_withheld(name: &str, config: &Config) -> bool {
    name == "expect"
        || name.starts_with("longhold-")
        || name.starts_with("longhold_")
        || forwarding_headers::is_forged(name, &config.forwarding)
}

/// `None` if some header must go through [`edit`] first.
fn pack(head: &Parts, peer: &Peer, config: &Config, edits: Edits) -> Option<Fields> {
    if edits == Edits::Pending && config.forwarding.reads_forwarded() {
        return None;
    }
    let mut added = forwarding_headers::Added::default();
    let host = head.headers.get(header::HOST).map_or(0, HeaderValue::len);
    let mut packer = Packer::for_map(&head.headers, forwarding_headers::Added::room(peer, host));
    for (name, value) in &head.headers {
        let (name, value) = (name.as_str(), value.as_bytes());
        if edits == Edits::Pending {
            match name {
                "connection" if value.eq_ignore_ascii_case(b"keep-alive") || value == b"close" => {
                    continue;
                }
                "connection" | "referer" | "forwarded" => return None,
                "cookie" if head.version == Version::HTTP_2 => return None,
                _ if headers::is_hop_by_hop(name) || is_withheld(name, config) => continue,
                _ => {}
            }
        }
        if added.leaves(name, value) {
            packer.push(name.as_bytes(), value);
        }
    }
    added.write(&mut packer, peer, config);
    Some(packer.finish().restored())
}

fn edit(head: &mut Parts, peer: &Peer, config: &Config) {
    let fields = &mut head.headers;
    headers::drop_hop_by_hop(fields, |name| is_withheld(name, config));
    if fields.contains_key(header::REFERER) {
        hide_ids_in_referer(fields, &config.pending_path);
    }
    // HTTP/2 may send each cookie apart, and HTTP/1.1 allows one header.
    if head.version == Version::HTTP_2
        && let Entry::Occupied(mut cookies) = fields.entry(header::COOKIE)
    {
        cookies.insert(headers::joined(cookies.iter(), "; "));
    }
    forwarding_headers::extend_forwarded(fields, peer, config);
}

fn hide_ids_in_referer(fields: &mut HeaderMap, pending_path: &str) {
    headers::rewrite_url(fields, header::REFERER, |referer| {
        let clean = links::without_hop(referer);
        let before_id = clean.split_once(&format!("{pending_path}/{}", Id::PREFIX));
        Some(before_id.map_or(clean.to_string(), |(start, _)| format!("{start}/")))
    });
    // A page can copy its own URL into another, as in a login's `?next=`.
    headers::rewrite(fields, header::REFERER, |referer| {
        Some(referer[..Id::find(referer)?].into())
    });
}
