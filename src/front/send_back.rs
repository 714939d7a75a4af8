//! Some responses, such as a 304 or a login challenge, are valid only at the original URL. A read's
//! client is then redirected there once more, and its request finds the response waiting.

use http::StatusCode;
use moka::sync::Cache;

use super::links::Wait;
use super::returning::{ClientKey, Returning};
use crate::job::{Fingerprint, RETURN_GRACE};
use crate::message::{Chain, Request};
use crate::store::Answer;

const MOST_REMEMBERED: u64 = 10_000;

/// How many redirects each client that was just sent back has left, for a chain that it then begins.
/// A client counts all the redirects of one call together.
pub struct SentBack(Cache<Fingerprint, (StatusCode, u32)>);

/// `has` says whether the request has a header.
pub fn is_conditional(has: impl Fn(&str) -> bool) -> bool {
    has("if-none-match") || has("if-modified-since")
}

/// The status of an answer for which this hop's client must be sent back, if it is one.
pub fn is_needed(answer: &Answer, chain: &Chain, hop: Returning) -> Option<StatusCode> {
    let response = answer.outcome.as_ref().ok()?;
    let follows_chain = matches!(hop.link, Wait::Pending(Some(_)) | Wait::Same(_));
    let has_redirect_left = chain.is_navigation
        || chain
            .redirect_budget
            .max_redirects
            .is_none_or(|most| hop.link.hops() < most);
    let is_needed = match response.status {
        // A client that repeats its condition on each hop set it itself, and expects a 304.
        StatusCode::NOT_MODIFIED => !hop.is_conditional,
        _ => has_redirect_left,
    };
    let is_harmless = chain.keeps_method() && !answer.has_effects && !chain.is_query_erased;
    (is_needed && follows_chain && is_harmless && response.is_bound_to_url())
        .then_some(response.status)
}

impl SentBack {
    pub fn new() -> SentBack {
        let cache = Cache::builder().max_capacity(MOST_REMEMBERED);
        SentBack(cache.time_to_live(RETURN_GRACE).build())
    }

    pub fn note(&self, status: StatusCode, chain: &Chain, hop: Returning) {
        if let Some(most) = chain.redirect_budget.max_redirects {
            let left = most.saturating_sub(hop.link.hops() + 1);
            self.0.insert(hop.client.asking(chain), (status, left));
        }
    }

    /// Lowers a new chain's redirects by those that its client has spent, or must keep for a 304.
    pub fn limit_redirects(&self, request: &Request, chain: &mut Chain) {
        let Some(most @ 1..) = chain
            .redirect_budget
            .max_redirects
            .filter(|_| chain.keeps_method())
        else {
            return;
        };
        let fields = &request.head.fields;
        let (user_agent, is_conditional) = (
            fields.get("user-agent"),
            is_conditional(|it| fields.get(it).is_some()),
        );
        // These clients have caches, which set conditions for one URL only. A page load already has
        // a redirect to spare.
        let has_cache = matches!(&*chain.family, "browsers" | "OkHttp") && !chain.is_navigation;
        let key = ClientKey::of(request.caller, user_agent).asking(chain);
        let left = self.0.get(&key).filter(|(status, _)| match *status {
            StatusCode::NOT_MODIFIED => !is_conditional,
            _ => fields.get("authorization").is_some(),
        });
        let most = most - u32::from(has_cache && is_conditional);
        chain.redirect_budget.max_redirects = Some(left.map_or(most, |(_, left)| left.min(most)));
    }
}
