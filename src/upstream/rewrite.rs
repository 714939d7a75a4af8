//! Takes the upstream's own address out of a response, since no client can reach it there.

use http::HeaderMap;
use http::header::SET_COOKIE;

use super::prefix;
use super::servers::Target;
use crate::config::{Route, Server};
use crate::message::{Head, headers, references, url};

pub fn response(target: &Target, request: &Head, fields: &mut HeaderMap) {
    let (route, base) = (target.route(), &target.config().base_path);
    let (prefix, strips) = (prefix::public(route), route.edits.stripped_prefix.is_some());
    let public = |origin: &str, path: &str| {
        let path = url::below(path, base);
        let slash = if path.starts_with('/') { "" } else { "/" };
        url::on_origin(origin, &format!("{prefix}{slash}{path}"))
    };
    references::rewrite(fields, |reference| {
        let own_origin = &route.public_prefix.origin;
        if let Some(path) = strip_own_origin(route, request, reference) {
            return Some(public(own_origin, path));
        }
        if !strips {
            return None;
        }
        if let Some(path) = strip_public_origin(target.config(), request, reference) {
            return Some(public(&reference[..reference.len() - path.len()], path));
        }
        if reference.starts_with('/') {
            return (!reference.starts_with("//")).then(|| public(own_origin, reference));
        }
        // A relative reference is left alone if the client will take it as the upstream meant it.
        let sent = format!("{base}{}", prefix::strip(route, &request.target));
        let meant = public("", &url::resolve(&sent, reference)?);
        let taken = url::resolve(
            &format!("{}{}", route.public_prefix.path, request.target),
            reference,
        )?;
        (taken != meant).then(|| format!("{own_origin}{meant}"))
    });
    headers::rewrite(fields, SET_COOKIE, |cookie| {
        let is_own = |domain: &[u8]| {
            route
                .upstream
                .servers
                .iter()
                .any(|it| is_within(&it.host, domain))
                && !public_hosts(request).any(|host| is_within(url::split_port(host).0, domain))
        };
        without_domain(cookie, is_own)
    });
    if strips {
        prefix::restore_in_cookies(fields, base, &prefix);
    }
}

/// What follows the origin in `reference`, if that is the one that the client asked for.
pub fn strip_public_origin<'a>(
    server: &Server,
    request: &Head,
    reference: &'a str,
) -> Option<&'a str> {
    let link = url::Absolute::parse(reference)?;
    let told = request.fields.text("x-forwarded-proto");
    let mut schemes = [server.scheme()].into_iter().chain(told);
    let scheme = schemes.find(|it| link.scheme.is_empty() || link.has_scheme(it))?;
    let usual = url::default_port(scheme);
    let is_linked = |(host, port): (&str, Option<u16>)| {
        link.host.eq_ignore_ascii_case(host) && link.port.unwrap_or(usual) == port.unwrap_or(usual)
    };
    let hosts = public_hosts(request).chain(request.fields.text("host"));
    hosts
        .map(url::split_port)
        .any(is_linked)
        .then_some(link.rest)
}

/// The hosts by which the client and its gateway asked, with their ports.
fn public_hosts(request: &Head) -> impl Iterator<Item = &str> {
    let forwarded = headers::members(request.fields.all("x-forwarded-host"));
    forwarded.filter_map(|it| str::from_utf8(it).ok())
}

/// What follows the address of one of the route's servers in `reference`, if that is where it points.
pub fn strip_own_origin<'a>(route: &Route, request: &Head, reference: &'a str) -> Option<&'a str> {
    let (link, mut servers) = (
        url::Absolute::parse(reference)?,
        route.upstream.servers.iter(),
    );
    servers
        .any(|it| is_own(route, it, request, &link))
        .then_some(link.rest)
}

/// An upstream makes that address from the scheme and host that it was told, and the port that it
/// listens on. A port that is written out marks such an address, whichever scheme and host it has.
fn is_own(route: &Route, server: &Server, request: &Head, link: &url::Absolute) -> bool {
    let own_scheme = server.scheme();
    let is_own_scheme = link.scheme.is_empty() || link.has_scheme(own_scheme);
    let is_own_host = link.host.eq_ignore_ascii_case(&server.host);
    match link.port {
        None => is_own_host && is_own_scheme && server.port == url::default_port(own_scheme),
        Some(port) if port != server.port => false,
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
    }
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
