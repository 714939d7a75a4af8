//! Which 307 and 308 responses longhold may follow in its client's place.
//!
//! A gateway has checked the path that the client asked for, and no other. So a redirect is followed
//! only to that same path, give or take a trailing slash, with any query.

use http::Uri;

use super::servers::Target;
use super::{prefix, rewrite};
use crate::message::{Head, escape, url};

/// In a response's extensions: the target to which its request could be sent again.
#[derive(Clone)]
pub struct SamePath(pub Box<str>);

pub fn same_path(to: &Target, request: &Head, location: &[u8]) -> Option<SamePath> {
    let (route, server) = (to.route(), to.config());
    let (base, location) = (&server.base_path, escape::target(location));
    let sent = prefix::strip(route, &request.target);
    let reference = location.split('#').next()?;
    let target = match url::resolve(&format!("{base}{sent}"), reference) {
        Some(resolved) => resolved,
        None if reference.starts_with('/') && !reference.starts_with("//") => reference.into(),
        None => rewrite::strip_own_origin(route, request, reference)
            .or_else(|| rewrite::strip_public_origin(server, request, reference))?
            .into(),
    };
    let (path, query) = target.split_at(url::path_of(&target).len());
    let asked = without_slash(url::path_of(&request.target));
    let is_path =
        |prefix: &str, rest| segments(without_slash(path)) == segments(&format!("{prefix}{rest}"));
    // An upstream may have been told the prefix under which clients know it.
    let public = Some(&*route.public_prefix.path).filter(|it| !it.is_empty());
    if !is_path(base, without_slash(url::path_of(&sent)))
        && !public.is_some_and(|it| is_path(it, asked))
    {
        return None;
    }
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
