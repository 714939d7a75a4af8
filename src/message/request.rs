//! A request as a job keeps it, ready to be sent.

use std::borrow::Cow;
use std::ops::Deref;
use std::sync::{Arc, OnceLock};

use http::Method;
use http::request::Parts;

use super::budget::{Budget, Charge};
use super::fields::Fields;
use super::response::PREPAID_HEAD;
use super::spool::PREPAID_BODY;
use super::{Caller, Chain, Kept, RangeRequest, RequestId, Response, Spelling, StoredCopy, url};
use crate::config::{Route, normal_path};
use crate::job::{self, Claim, Fingerprint, Join, Medium, RouteLimits, Sharing, Tenant, Tokens};

/// What a ticket, a job, their chain and their table entries take, with allocator overhead.
const RECORD_BYTES: u64 = 1024;
const TOKENS_AND_PROGRESS: u64 = 1536;
const LONGEST_METHOD: usize = 32;

#[derive(Clone)]
pub struct Head {
    pub method: Method,
    /// The path and query, as the client sent them but for `escape::target`.
    pub target: Box<str>,
    pub fields: Fields,
    pub spelling: Option<Spelling>,
    /// The upstream gets this in place of the client's own header. A store of format 1 has none.
    pub request_id: Option<RequestId>,
}

/// A request that has been read whole, and is not yet counted against the limits.
pub struct Arrival {
    pub route: Arc<Route>,
    pub head: Head,
    pub body: Kept,
    /// May be left at its default for a body in memory: see [`Arrival::body_digest`].
    pub known_digest: Fingerprint,
    pub caller: Caller,
}

pub struct Request {
    arrival: Arrival,
    claim: Claim,
    pub(super) copy: OnceLock<Box<StoredCopy>>,
    deposit: Arc<Charge>,
    _charge: Charge,
}

/// The memory that a ticket and a job need, with room for a small result.
pub fn deposit(target: &str) -> u64 {
    RECORD_BYTES + target.len() as u64 + PREPAID_HEAD + PREPAID_BODY
}

/// A method may be any word, of any length.
pub fn method_for_log(method: &Method) -> &str {
    let name = method.as_str();
    &name[..name.len().min(LONGEST_METHOD)]
}

impl Head {
    pub fn new(
        method: Method,
        target: Box<str>,
        fields: Fields,
        request_id: Option<RequestId>,
    ) -> Head {
        Head {
            method,
            target,
            fields,
            spelling: None,
            request_id,
        }
    }

    pub fn of(request: &Parts) -> Head {
        Head::with_fields(request, Fields::pack(&request.headers))
    }

    /// With `fields` in place of the request's own headers.
    pub fn with_fields(request: &Parts, fields: Fields) -> Head {
        let target = request.uri.path_and_query();
        Head {
            method: request.method.clone(),
            target: target.map_or("/", |it| it.as_str()).into(),
            fields,
            spelling: request.extensions.get().cloned(),
            request_id: None,
        }
    }

    pub fn id_text(&self) -> Option<String> {
        self.request_id.as_ref().map(RequestId::to_string)
    }

    /// With no query and no id.
    pub fn path_for_log(&self) -> Cow<'_, str> {
        url::path_for_log(&self.target)
    }

    pub fn to_parts(&self) -> Parts {
        let (mut parts, ()) = http::Request::new(()).into_parts();
        parts.method = self.method.clone();
        parts.uri = self.target.parse().expect("it was a request's target");
        parts.headers = self.fields.unpack();
        if let Some(spelling) = &self.spelling {
            parts.extensions.insert(spelling.clone());
        }
        parts
    }

    fn size(&self) -> u64 {
        let spelling = self.spelling.as_ref().map_or(0, Spelling::size);
        let id = self.request_id.as_ref().map_or(0, RequestId::size);
        self.target.len() as u64 + self.fields.size() + spelling + id
    }
}

impl Arrival {
    /// The default for an empty body. A quick write never needs this, so it is worked out late.
    pub fn body_digest(&self) -> Fingerprint {
        self.body.digest(self.known_digest)
    }

    /// The memory to charge for this request, besides its body.
    pub fn cost(&self) -> u64 {
        self.records_cost() + size_of::<Request>() as u64 + self.head.size()
    }

    fn records_cost(&self) -> u64 {
        let has_tokens = self.route.hook_url.is_some() || self.route.callback.is_some();
        deposit(&self.head.target) + if has_tokens { TOKENS_AND_PROGRESS } else { 0 }
    }

    /// `charge` is for [`Arrival::cost`].
    pub fn into_request(self, claim: Claim, mut charge: Charge) -> Arc<Request> {
        Arc::new(Request {
            deposit: Arc::new(charge.split_off(self.records_cost())),
            arrival: self,
            claim,
            copy: OnceLock::new(),
            _charge: charge,
        })
    }

    /// Takes back a request from a store, whatever the limits now are.
    pub fn restore(self, budget: &Budget, claim: Claim) -> Arc<Request> {
        let charge = budget.overdraw(Medium::Memory, self.cost());
        self.into_request(claim, charge)
    }

    /// Fills in what a store may leave out of a claim, since it follows from the request.
    pub fn complete(&self, mut claim: Claim) -> Claim {
        let path = normal_path(url::path_of(&self.head.target));
        (claim.route, claim.scopes) = (self.route.id, self.caller.scopes(&path));
        if let Join::Read { key, .. } = &mut claim.join {
            *key = self.read_key();
        }
        claim
    }
}

impl Request {
    fn is_resumable(&self) -> bool {
        self.head.method == Method::GET && matches!(self.claim.join, Join::Read { .. })
    }

    /// The length of the body, even if that was left in the store.
    pub fn body_len(&self) -> u64 {
        self.copy.get().map_or(self.body.len(), |it| it.extent.size)
    }
}

impl Deref for Request {
    type Target = Arrival;

    fn deref(&self) -> &Arrival {
        &self.arrival
    }
}

impl job::Request for Arc<Request> {
    type Response = Arc<Response>;
    type Chain = Arc<Chain>;
    type Deposit = Arc<Charge>;

    fn claim(&self) -> Claim {
        self.claim
    }

    fn limits(&self) -> &Arc<RouteLimits> {
        &self.route.limits
    }

    fn deposit(&self) -> Arc<Charge> {
        self.deposit.clone()
    }

    fn tenant(&self) -> Option<Tenant> {
        self.arrival.tenant()
    }

    fn family(chain: &Arc<Chain>) -> &Arc<str> {
        &chain.family
    }

    fn request_id(&self) -> Option<String> {
        self.head.id_text()
    }

    fn mint_tokens(&self) -> Option<Tokens> {
        super::tokens::mint(&self.route)
    }

    fn exact(&self) -> Fingerprint {
        self.arrival.exact()
    }

    fn has_content(&self, stored: Fingerprint) -> bool {
        // A store of format 1 has the digest of a body's exact bytes, even for a multipart one.
        matches!(self.claim.join, Join::Keyed { content, .. } if content == stored)
            || self.exact_content() == stored
    }

    fn format_1_keys(&self) -> Vec<Fingerprint> {
        self.arrival.format_1_keys()
    }

    fn variant(&self, response: &Arc<Response>) -> Fingerprint {
        let varied: Vec<_> = response.varies_on().collect();
        self.arrival.variant(&varied)
    }

    fn sharing(&self, response: &Arc<Response>) -> Sharing {
        response.sharing(|| self.is_identified())
    }

    fn whole_key(&self) -> Option<Fingerprint> {
        let is_ranged = self.is_resumable() && self.head.fields.get("range").is_some();
        is_ranged.then(|| self.arrival.whole_key())
    }

    fn validates(&self, response: &Arc<Response>) -> Option<bool> {
        let fields = &self.head.fields;
        // Only the upstream evaluates the other conditions.
        let is_other = |name: &[u8]| name.starts_with(b"if-") && name != b"if-range";
        match fields.iter().any(|(name, _)| is_other(name)) {
            true => Some(false),
            false => RangeRequest::of(|name| fields.get(name))?.validates(&response.fields),
        }
    }

    fn would_splice(&self) -> bool {
        let fields = &self.head.fields;
        fields.get("range").is_some()
            && fields
                .get("user-agent")
                .is_some_and(|it| it.starts_with(b"Wget/"))
    }

    fn downloader(&self) -> Option<Fingerprint> {
        self.is_resumable().then(|| self.arrival.downloader())
    }

    fn download_variant(&self, response: &Arc<Response>) -> Fingerprint {
        let varied: Vec<_> = response.varies_on().collect();
        let is_for_one = self.sharing(response) == Sharing::One;
        (self.arrival).download_variant((!is_for_one).then_some(&varied))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The allocator rounds sizes up to classes, so one more field can cost every held request 64 bytes.
    #[test]
    fn the_records_of_a_held_request_stay_within_their_size_classes() {
        const ARC_COUNTS: usize = 16;
        assert!(size_of::<job::Job<Arc<Request>>>() <= 256);
        assert!(size_of::<job::Ticket<Arc<Request>>>() <= 128);
        assert!(size_of::<Request>() + ARC_COUNTS <= 320);
        assert!(size_of::<Chain>() + ARC_COUNTS <= 160);
    }
}
