//! Which 307 and 308 responses longhold may follow in its client's place.
//!
//! A gateway has checked the path that the client asked for, and no other. So a redirect is followed
//! only to that same path, give or take a trailing slash, with any query.

use http::Uri;

use super::rewrite;
use crate::config::Route;
use crate::message::{Head, escape, url};

/// In a response's extensions: the target to which its request could be sent again.
#[derive(Clone)]
pub struct SamePath(pub Box<str>);

pub fn same_path(route: &Route, request: &Head, location: &[u8]) -> Option<SamePath> {
    let (base, location) = (&route.upstream.base_path, escape::target(location));
    let reference = location.split('#').next()?;
    let target = match url::resolve(&format!("{base}{}", request.target), reference) {
        Some(resolved) => resolved,
        None if reference.starts_with('/') && !reference.starts_with("//") => reference.into(),
        None => strip_site(route, request, reference)?.into(),
    };
    let (path, query) = target.split_at(url::path_of(&target).len());
    let asked = without_slash(url::path_of(&request.target));
    let is_asked =
        |prefix: &&str| segments(without_slash(path)) == segments(&format!("{prefix}{asked}"));
    // An upstream may have been told the prefix under which clients know it.
    let public = Some(&*route.public_prefix.path).filter(|it| !it.is_empty());
    [&**base].into_iter().chain(public).find(is_asked)?;
    let slash = if path.ends_with('/') || asked.is_empty() {
        "/"
    } else {
        ""
    };
    let next = format!("{asked}{slash}{query}");
    (next != *request.target && next.parse::<Uri>().is_ok()).then(|| SamePath(next.into()))
}

fn without_slash(path: &str) -> &str {
    path.strip_suffix('/').unwrap_or(path)
}

/// Servers respell escapes when they write a path back.
fn segments(path: &str) -> Vec<Vec<u8>> {
    path.split('/').map(url::decoded).collect()
}

/// What follows the origin in `reference`, if that is the upstream's own or the one that was asked for.
fn strip_site<'a>(route: &Route, request: &Head, reference: &'a str) -> Option<&'a str> {
    if let Some(target) = rewrite::strip_own_origin(route, request, reference) {
        return Some(target);
    }
    let link = url::Absolute::parse(reference)?;
    let told = request.fields.text("x-forwarded-proto");
    let mut schemes = [route.upstream.scheme()].into_iter().chain(told);
    let scheme = schemes.find(|it| link.scheme.is_empty() || link.has_scheme(it))?;
    let usual = url::default_port(scheme);
    let is_linked = |(host, port): (&str, Option<u16>)| {
        link.host.eq_ignore_ascii_case(host) && link.port.unwrap_or(usual) == port.unwrap_or(usual)
    };
    let hosts = rewrite::public_hosts(request).chain(request.fields.text("host"));
    hosts
        .map(url::split_port)
        .any(is_linked)
        .then_some(link.rest)
}
