//! Turns a job's outcome into the response for one client.

use http::header::{self, HeaderMap, HeaderName, HeaderValue};
use http::response::Parts;
use http::{Method, Response, StatusCode};

use super::download_name;
use super::problem::Problem;
use super::returning::Returning;
use crate::config::PublicPrefix;
use crate::job::Source;
use crate::message::{self, Body, Chain, headers, references, url};
use crate::store::Answer;

const IDEMPOTENT_REPLAYED: HeaderName = HeaderName::from_static("idempotent-replayed");

/// The upstream's response, and its head as this ticket should see it.
pub fn result(answer: &Answer) -> Result<(&message::Response, Parts), Problem> {
    let result = answer.outcome.as_ref().map_err(|failure| Problem::Failed {
        kind: failure.kind,
        is_write: answer.has_effects,
    })?;
    let mut head = result.head();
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
        Source::Replay => {
            fields.remove(header::SET_COOKIE);
            fields.insert(IDEMPOTENT_REPLAYED, HeaderValue::from_static("true"));
        }
    }
    Ok((result, head))
}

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
            return Err(Problem::UnrepeatableRedirect);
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
        keep_meaning(fields, chain);
    }
    let body = match is_peek {
        true => Body::default(),
        false => result.body().ok_or(Problem::JobLost)?,
    };
    Ok(Response::from_parts(head, body))
}

/// Makes relative references and default cookie paths explicit. A client would resolve them against
/// the hop's URL, and the upstream meant the original one.
pub fn keep_meaning(fields: &mut HeaderMap, chain: &Chain) {
    let prefix = &chain.route.public_prefix;
    let original = || format!("{}{}", prefix.path, chain.target);
    resolve_references(fields, prefix, &chain.target);
    headers::rewrite(fields, header::SET_COOKIE, |cookie| {
        let with_path = |path: &str| [cookie, b"; Path=", path.as_bytes()].concat();
        (!has_path(cookie)).then(|| with_path(url::default_cookie_path(&original())))
    });
}

pub fn resolve_references(fields: &mut HeaderMap, prefix: &PublicPrefix, target: &str) {
    references::rewrite(fields, |reference| {
        let resolved = url::resolve(&format!("{}{target}", prefix.path), reference)?;
        Some(url::on_origin(&prefix.origin, &resolved))
    });
}

/// The last `Path` counts, and only if it begins with a slash (RFC 6265).
fn has_path(cookie: &[u8]) -> bool {
    let attributes = cookie.split(|byte| *byte == b';').skip(1);
    let path = attributes.filter(|it| headers::is_named(it, "path")).last();
    let value = path.and_then(|it| it.splitn(2, |byte| *byte == b'=').nth(1));
    value.is_some_and(|value| value.trim_ascii().starts_with(b"/"))
}
