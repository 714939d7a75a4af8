//! Turns a job's outcome into the response for one client.

use std::net::IpAddr;

use http::header::{self, HeaderName, HeaderValue};
use http::response::Parts;
use http::{Method, Response, StatusCode};

use super::download_name;
use super::problem::Problem;
use super::returning::Returning;
use super::trickle::X_ACCEL_BUFFERING;
use crate::config::Route;
use crate::job::Source;
use crate::message::{self, Body, Chain, escape, references, url};
use crate::store::Answer;

const INTERNAL_DOMAINS: [&str; 5] = ["internal", "lan", "local", "localhost", "svc"];
const IDEMPOTENT_REPLAYED: HeaderName = HeaderName::from_static("idempotent-replayed");

/// The upstream's response, and its head as this ticket should see it.
pub fn result(answer: &Answer) -> Result<(&message::Response, Parts), Problem> {
    let result = answer.outcome.as_ref().map_err(|failure| Problem::Failed {
        kind: failure.kind,
        is_write: answer.has_effects,
    })?;
    let mut head = result.to_parts();
    let fields = &mut head.headers;
    match answer.source {
        Source::Call => {}
        Source::Cache => {
            let earlier = fields
                .get(header::AGE)
                .and_then(|it| it.to_str().ok()?.parse().ok());
            let age = answer.age.as_secs().saturating_add(earlier.unwrap_or(0));
            fields.insert(header::AGE, age.into());
        }
        // Its client had the cookies with the start of the download.
        Source::Resume => drop(fields.remove(header::SET_COOKIE)),
        Source::Replay => {
            fields.remove(header::SET_COOKIE);
            fields.insert(IDEMPOTENT_REPLAYED, HeaderValue::from_static("true"));
        }
    }
    Ok((result, head))
}

/// A kept body is left out, since its coding and its range depend on the request.
pub fn response(
    answer: &Answer,
    chain: &Chain,
    returning: Option<Returning>,
    is_peek: bool,
) -> Result<Response<Body>, Problem> {
    let (result, mut head) = result(answer)?;
    let fields = &mut head.headers;
    if let Some(returning) = returning {
        let repeats_method = matches!(
            head.status,
            StatusCode::TEMPORARY_REDIRECT | StatusCode::PERMANENT_REDIRECT
        );
        if repeats_method && !chain.keeps_method() {
            references::resolve(fields, &chain.route.public_prefix, &chain.target);
            let location = fields.get(header::LOCATION);
            return Err(Problem::UnrepeatableRedirect {
                status: head.status,
                location: location.map(|it| without_internal_address(it, &chain.route)),
            });
        }
        if chain.method == Method::HEAD && !returning.is_head {
            fields.remove(header::CONTENT_LENGTH);
            fields.remove(header::CONTENT_ENCODING);
        }
        // The browser has had these, and may have logged out since.
        if returning.has_had_page {
            fields.remove(header::SET_COOKIE);
        }
        if head.status.is_success() {
            download_name::add(fields, chain, returning.link);
        }
        references::keep_meaning(fields, &chain.route.public_prefix, &chain.target);
    }
    // nginx would take the whole body at once, and so hide it if the download breaks.
    let is_resumable = answer.receipt.is_some_and(|it| it.downloader.is_some());
    if is_resumable && chain.route.gateway.longest_hold().is_some() {
        fields.insert(X_ACCEL_BUFFERING, HeaderValue::from_static("no"));
    }
    let body = match is_peek || result.kept_body().is_some() {
        true => Body::default(),
        false => result.body().ok_or(Problem::JobLost)?,
    };
    Ok(Response::from_parts(head, body))
}

/// A `Location` as text, without its origin if that is one which only an internal network would have.
fn without_internal_address(location: &HeaderValue, route: &Route) -> String {
    let location = escape::target(&escape::restore(location.as_bytes()));
    let is_internal = |link: &url::Absolute| match link.host.parse() {
        _ if (route.upstream.servers.iter()).any(|it| link.host.eq_ignore_ascii_case(&it.host)) => {
            true
        }
        Ok(IpAddr::V4(it)) => {
            it.is_private() || it.is_loopback() || it.is_link_local() || it.is_unspecified()
        }
        Ok(IpAddr::V6(it)) => {
            it.is_unique_local() || it.is_loopback() || it.is_unicast_link_local()
        }
        Err(_) => {
            let last = link.host.trim_end_matches('.').rsplit_once('.');
            last.is_none_or(|(_, it)| INTERNAL_DOMAINS.contains(&&*it.to_ascii_lowercase()))
        }
    };
    let shown = |text| url::public_target(&Default::default(), text);
    match url::Absolute::parse(&location).filter(is_internal) {
        Some(link) if link.rest.starts_with('/') => url::on_origin("", &shown(link.rest)),
        Some(link) => format!("/{}", shown(link.rest)),
        None => shown(&location),
    }
}
