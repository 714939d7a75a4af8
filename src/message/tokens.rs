//! Random names: ids for clients, and the tokens by which an upstream knows a job.

use bytes::Bytes;
use http::header::ACCEPT_ENCODING;
use http::request::Parts;
use http::{HeaderName, HeaderValue};

use super::place::{self, PlaceFault};
use super::{Budget, Head, Request};
use crate::config::{Route, Vendor};
use crate::job::{Failure, FailureKind, Id, Tokens};

const PROGRESS_URL: HeaderName = HeaderName::from_static("longhold-progress-url");
const CALLBACK_URL: HeaderName = HeaderName::from_static("longhold-callback-url");
/// Capitals only, since some vendors change an id's letter case.
const TRACKING_ALPHABET: &[u8; 36] = b"ABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789";

pub fn random<const N: usize>() -> [u8; N] {
    let mut bytes = [0; N];
    getrandom::fill(&mut bytes).expect("the system has a source of randomness");
    bytes
}

pub fn random_id() -> Id {
    Id::new(random(), false)
}

pub(super) fn mint(route: &Route) -> Option<Tokens> {
    let vendor = route.vendor();
    (route.hook_url.is_some() || vendor.is_some()).then(|| Tokens {
        url: random_id().to_string().into(),
        tracking: vendor.map(tracking_id),
    })
}

fn tracking_id(vendor: &Vendor) -> Box<str> {
    let bytes = std::iter::repeat_with(random::<32>).flatten();
    let characters = bytes.filter_map(|byte| TRACKING_ALPHABET.get(usize::from(byte % 64)));
    let id = vendor
        .id_prefix
        .chars()
        .chain(characters.map(|it| char::from(*it)));
    id.take(vendor.id_length).collect()
}

/// A request with its job's tokens in it.
pub struct Told {
    pub head: Head,
    /// `None` if the request's own is unchanged.
    pub body: Option<Bytes>,
}

/// Puts a job's tokens into the request that is about to be sent.
pub async fn tell_tokens(
    budget: &Budget,
    request: &Request,
    tokens: Option<&Tokens>,
) -> Result<Box<Told>, Failure> {
    let mut head = request.head.to_parts();
    let body = write_tokens(budget, request, tokens, &mut head).await?;
    let head = Head {
        request_id: request.head.request_id.clone(),
        ..Head::of(&head)
    };
    Ok(Box::new(Told { head, body }))
}

async fn write_tokens(
    budget: &Budget,
    request: &Request,
    tokens: Option<&Tokens>,
    head: &mut Parts,
) -> Result<Option<Bytes>, Failure> {
    let route = &request.route;
    let vendor = route.vendor();
    // `reject_if` searches the acknowledgement, so the upstream must not use a coding that only the client knows.
    if route
        .callback
        .as_ref()
        .is_some_and(|it| it.reject_if.is_some())
    {
        head.headers.remove(ACCEPT_ENCODING);
    }
    let mut set_url_header = |name, leaf| {
        let url = format!("{}/{}/{leaf}", route.hook_url.as_ref()?, tokens?.url);
        head.headers.insert(name, HeaderValue::try_from(url).ok()?);
        Some(())
    };
    set_url_header(PROGRESS_URL, "progress");
    // A job from before a change of config may lack the token that its route now needs.
    let Some(vendor) = vendor else {
        if route.callback.is_some() {
            set_url_header(CALLBACK_URL, "callback").ok_or(FailureKind::RouteGone)?;
        }
        return Ok(None);
    };
    let id = tokens.and_then(|it| it.tracking.as_deref());
    let written = place::write(
        budget,
        &vendor.send,
        id.ok_or(FailureKind::RouteGone)?,
        head,
        (&request.body, route.max_request_body),
    );
    written.await.map_err(|fault| match fault {
        PlaceFault::Malformed(_) | PlaceFault::Coding(_) => FailureKind::Untrackable.because(fault),
        PlaceFault::NoRoom(_) => FailureKind::Overloaded.because(fault),
    })
}
