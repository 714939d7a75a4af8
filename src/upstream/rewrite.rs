//! Takes the upstream's own address out of a response, since no client can reach it there.

use http::HeaderMap;
use http::header::SET_COOKIE;

use crate::config::Route;
use crate::message::{Head, headers, references, url};

pub fn response(route: &Route, request: &Head, fields: &mut HeaderMap) {
    references::rewrite(fields, |reference| {
        let target = strip_own_origin(route, request, reference)?;
        let below_base = target.strip_prefix(&route.upstream.base_path);
        let on_segment = |rest: &&str| rest.is_empty() || rest.starts_with(['/', '?', '#']);
        let target = below_base.filter(on_segment).unwrap_or(target);
        let (prefix, slash) = (
            &route.public_prefix,
            if target.starts_with('/') { "" } else { "/" },
        );
        Some(url::on_origin(
            &prefix.origin,
            &format!("{}{slash}{target}", prefix.path),
        ))
    });
    headers::rewrite(fields, SET_COOKIE, |cookie| {
        let is_own = |domain: &[u8]| {
            is_within(&route.upstream.host, domain)
                && !public_hosts(request).any(|host| is_within(url::split_port(host).0, domain))
        };
        without_domain(cookie, is_own)
    });
}

/// The hosts by which the client and its gateway asked, with their ports.
pub fn public_hosts(request: &Head) -> impl Iterator<Item = &str> {
    let forwarded = headers::members(request.fields.all("x-forwarded-host"));
    forwarded.filter_map(|it| str::from_utf8(it).ok())
}

/// What follows the upstream's own address in `reference`, if that is where it points.
///
/// An upstream makes that address from the scheme and host that it was told, and the port that it
/// listens on. A port that is written out marks such an address, whichever scheme and host it has.
pub fn strip_own_origin<'a>(route: &Route, request: &Head, reference: &'a str) -> Option<&'a str> {
    let (upstream, link) = (&route.upstream, url::Absolute::parse(reference)?);
    let own_scheme = upstream.scheme();
    let is_own_scheme = link.scheme.is_empty() || link.has_scheme(own_scheme);
    let is_own_host = link.host.eq_ignore_ascii_case(&upstream.host);
    let is_own = match link.port {
        None => is_own_host && is_own_scheme && upstream.port == url::default_port(own_scheme),
        Some(port) if port != upstream.port => false,
        Some(80 | 443) => is_own_host && is_own_scheme,
        Some(port) => {
            let told = request.fields.text("x-forwarded-proto");
            let sent = request.fields.text("host").filter(|_| route.preserve_host);
            let is_sent_host = sent.map(url::split_port).is_some_and(|(host, its)| {
                link.host.eq_ignore_ascii_case(host) && its != Some(port)
            });
            (is_own_host || is_sent_host)
                && (is_own_scheme || told.is_some_and(|it| link.has_scheme(it)))
        }
    };
    is_own.then_some(link.rest)
}

/// Whether a cookie for `domain` is sent to `host` (RFC 6265).
fn is_within(host: &str, domain: &[u8]) -> bool {
    let (host, domain) = (host.as_bytes(), domain.strip_prefix(b".").unwrap_or(domain));
    let start = host.len().checked_sub(domain.len());
    start.is_some_and(|at| {
        host[at..].eq_ignore_ascii_case(domain) && (at == 0 || host[at - 1] == b'.')
    })
}

/// A client drops a cookie for a domain that it did not ask. With none, the cookie is for the host
/// that it did ask.
fn without_domain(cookie: &[u8], is_own: impl Fn(&[u8]) -> bool) -> Option<Vec<u8>> {
    let is_dropped = |attribute: &[u8]| {
        let value = attribute.splitn(2, |byte| *byte == b'=').nth(1);
        headers::is_named(attribute, "domain") && value.is_some_and(|it| is_own(it.trim_ascii()))
    };
    let pieces = || cookie.split(|byte| *byte == b';').enumerate();
    let is_kept = |(index, piece): &(usize, &[u8])| *index == 0 || !is_dropped(piece);
    let kept = || Vec::from_iter(pieces().filter(is_kept).map(|it| it.1)).join(&b';');
    (!pieces().all(|it| is_kept(&it))).then(kept)
}
