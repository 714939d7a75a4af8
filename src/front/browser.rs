//! Ties a page load's result to the browser that asked for it.
//!
//! A page load's id shows in the address bar, from where it is copied and shared. So once the
//! browser has shown a cookie of longhold's own, or has had the result, the id alone is not enough.
//! The come-back link carries a key, which never shows there, and earns another browser a cookie.

use std::sync::Arc;

use http::header::{ACCEPT, COOKIE, Entry, USER_AGENT};
use http::request::Parts;
use http::{HeaderMap, HeaderValue};

use super::context::Front;
use crate::config::Config;
use crate::job::{Fingerprint, Id};
use crate::message::{Chain, digest_of, headers, random};
use crate::store::{Down, TicketState};

/// Begins the name of each of longhold's cookies.
pub const PREFIX: &str = "_longhold_";
const BROWSER: &str = "_longhold_b";
const LINK: &str = "_longhold_k";

/// The value of the cookie that a browser shows for all its page loads.
pub struct Secret(Fingerprint);

/// A ticket, and whether the request that looked it up may have its result.
pub struct TicketAccess {
    pub ticket: TicketState,
    /// False if the result is for another browser.
    pub may_have_result: bool,
}

impl Secret {
    pub fn new() -> Secret {
        Secret(Fingerprint(random()))
    }

    /// A chain keeps only this digest of the secret.
    pub fn digest(&self) -> Fingerprint {
        digest_of(&self.0.0)
    }

    /// The cookie's name depends on its value, so two tabs that each get a first cookie keep both.
    pub fn cookie(&self, config: &Config, is_https: bool) -> HeaderValue {
        cookie(BROWSER, self.0, config, is_https)
    }
}

pub fn is_navigation(head: &Parts) -> bool {
    let mut user_agents = headers::values(&head.headers, USER_AGENT);
    let accept = headers::values(&head.headers, ACCEPT);
    Chain::is_navigation(user_agents.next().unwrap_or_default(), accept)
}

/// A browser is fetching the URL in case its user should want it, and may throw the answer away.
pub fn is_prefetch(request: &HeaderMap) -> bool {
    let says_so = |name| headers::has_member(request.get(name).map(|it| it.as_bytes()), "prefetch");
    ["sec-purpose", "purpose", "x-moz"].into_iter().any(says_so)
}

/// Removes longhold's cookies from a request, and returns the browser's secret if one held it.
pub fn take_cookies(request: &mut HeaderMap) -> Option<Secret> {
    let has_ours = |value: &[u8]| memchr::memmem::find(value, PREFIX.as_bytes()).is_some();
    headers::values(request, COOKIE).find(|it| has_ours(it))?;
    let secret = values(request, BROWSER).next().map(Secret);
    let others = |value: HeaderValue| {
        let pairs = value.as_bytes().split(|byte| *byte == b';');
        let others: Vec<_> = pairs
            .filter(|it| !it.trim_ascii().starts_with(PREFIX.as_bytes()))
            .collect();
        HeaderValue::from_bytes(others.join(&b';').trim_ascii())
            .ok()
            .filter(|it| !it.is_empty())
    };
    if let Entry::Occupied(cookies) = request.entry(COOKIE) {
        let kept: Vec<_> = cookies.remove_entry_mult().1.filter_map(others).collect();
        kept.into_iter()
            .for_each(|it| _ = request.append(COOKIE, it));
    }
    secret
}

/// The secret of a page load's come-back link.
pub fn link_key(chain: &Chain, id: Id) -> Option<Fingerprint> {
    Some(digest_of(
        &[&chain.extras.browser()?.0, id.to_string().as_bytes()].concat(),
    ))
}

/// The cookie for a browser that has followed a come-back link, if `key` is that link's.
pub fn cookie_for_link(
    key: Fingerprint,
    chain: &Chain,
    id: Id,
    config: &Config,
    is_https: bool,
) -> Option<HeaderValue> {
    is_link_key(key, chain, id).then(|| cookie(LINK, key, config, is_https))
}

/// Looks a ticket up without visiting it, and binds it to its browser if that browser is asking.
pub async fn find(
    front: &Front,
    id: Id,
    request: &HeaderMap,
) -> Result<Option<TicketAccess>, Down> {
    let secrets: Vec<_> = values(request, BROWSER)
        .map(|it| Secret(it).digest())
        .collect();
    let link_keys: Vec<_> = values(request, LINK).collect();
    let is_own_browser = move |chain: &Arc<Chain>| {
        chain
            .extras
            .browser()
            .is_some_and(|it| secrets.contains(&it))
            || link_keys.iter().any(|it| is_link_key(*it, chain, id))
    };
    let Some(ticket) = front
        .engine
        .store
        .inspect(id, is_own_browser.clone())
        .await?
    else {
        return Ok(None);
    };
    let needs_cookie = id.is_navigation() && (ticket.is_bound || ticket.is_delivered);
    Ok(Some(TicketAccess {
        may_have_result: is_own_browser(&ticket.chain) || !needs_cookie,
        ticket,
    }))
}

/// Digests are compared, so the time that this takes says nothing of the key.
fn is_link_key(key: Fingerprint, chain: &Chain, id: Id) -> bool {
    link_key(chain, id).is_some_and(|it| digest_of(&it.0) == digest_of(&key.0))
}

/// A request's cookies whose names begin with `kind`: the rest of each name, and its value.
pub fn cookie_texts<'a>(
    request: &'a HeaderMap,
    kind: &'static str,
) -> impl Iterator<Item = (&'a str, &'a str)> {
    let pairs = headers::values(request, COOKIE).flat_map(|it| it.split(|byte| *byte == b';'));
    pairs.filter_map(move |pair| {
        let rest = str::from_utf8(pair).ok()?.trim().strip_prefix(kind)?;
        rest.split_once('=')
    })
}

/// Those of [`cookie_texts`] whose value is a fingerprint.
pub fn cookies<'a>(
    request: &'a HeaderMap,
    kind: &'static str,
) -> impl Iterator<Item = (&'a str, Fingerprint)> {
    cookie_texts(request, kind)
        .filter_map(|(name, value)| Some((name, Fingerprint::from_hex(value)?)))
}

fn values(request: &HeaderMap, kind: &'static str) -> impl Iterator<Item = Fingerprint> {
    cookies(request, kind).map(|(_, value)| value)
}

fn cookie(kind: &str, value: Fingerprint, config: &Config, is_https: bool) -> HeaderValue {
    let routes = config.routes.iter().filter(|it| !it.is_batch);
    let longest = routes
        .map(|it| it.queue_timeout + it.timeout + it.result_ttl)
        .max();
    let seconds = longest.unwrap_or_default().as_secs() + 1;
    let (name, value) = (digest_of(&value.0).to_hex(), value.to_hex());
    let secure = if is_https { "; Secure" } else { "" };
    let text = format!(
        "{kind}{name:.6}={value}; Path=/; Max-Age={seconds}; HttpOnly; SameSite=Lax{secure}"
    );
    HeaderValue::try_from(text).expect("it is plain text")
}
