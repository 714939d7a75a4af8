//! What the rules need to know of a request and its response.

use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{RouteId, RouteLimits, Tenant, Time, Tokens};

/// A digest too long to collide by chance or by design.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Fingerprint(#[serde(with = "serde_bytes")] pub [u8; 16]);

impl Fingerprint {
    pub fn to_hex(self) -> String {
        format!("{:032x}", u128::from_be_bytes(self.0))
    }

    pub fn from_hex(text: &str) -> Option<Fingerprint> {
        Some(Fingerprint(
            u128::from_str_radix(text, 16).ok()?.to_be_bytes(),
        ))
    }
}

/// A path or a client address, as far as read-your-writes goes. A collision costs one extra call.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[repr(Rust, packed)]
pub struct Scope(pub u64);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Claim {
    pub route: RouteId,
    pub is_write: bool,
    pub work: Work,
    pub join: Join,
    /// The request's path and its client's address.
    pub scopes: [Scope; 2],
}

impl Claim {
    /// Whether sending the request twice does no harm.
    pub fn is_repeatable(&self) -> bool {
        self.work == Work::Batch || (!self.is_write && !self.needs_store())
    }

    /// Whether the job must be in a durable store before it is sent, even if no id is handed out.
    pub fn needs_store(&self) -> bool {
        self.work == Work::Callback || matches!(self.join, Join::Keyed { .. })
    }

    /// Whether the job must not begin again after a store has lost track of it.
    pub fn runs_once(&self) -> bool {
        self.has_effects() || !self.is_repeatable()
    }

    /// Whether the client must be warned when its request may have run.
    pub fn has_effects(&self) -> bool {
        self.is_write || self.work == Work::Batch
    }
}

/// What running a job means.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Work {
    #[default]
    Call,
    /// The upstream only acknowledges, and later calls back with the result.
    Callback,
    Batch,
}

/// Which other requests may share a job with this one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Join {
    Never,
    Read {
        key: Fingerprint,
        /// The client refuses results that ended before it asked.
        fresh: bool,
    },
    Keyed {
        /// The Idempotency-Key, its host and its caller.
        key: Fingerprint,
        /// The method, target and body, which every repeat must match.
        content: Fingerprint,
        rules: KeyRules,
    },
}

/// Digests of an Idempotency-Key without its caller, and of the settings that said who its caller was.
/// All are zero for a key from a store of format 1.
///
/// What a caller is can change with the config. A repeat then has another `key`, so each key is also
/// listed by these.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct KeyRules {
    /// The key, with its request's host, method and path.
    pub name: u64,
    /// The route's `identity`.
    pub identity: u32,
    /// `trusted_proxies` and `forwarded_header`.
    pub addressing: u32,
}

impl KeyRules {
    pub fn is_known(self) -> bool {
        self != KeyRules::default()
    }
}

/// Who may have a response, among the requests that joined its job.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Sharing {
    One,
    Joined,
    /// Also later requests, for the route's `cache_ttl`.
    Cacheable,
}

pub trait Request: Clone + 'static {
    type Response: Response;
    /// What later hops need to know of the first request.
    type Chain: Clone;
    /// Keeps memory reserved for a ticket and a job for as long as either lives.
    type Deposit: Clone;

    fn claim(&self) -> Claim;
    /// The settings of its route when it arrived.
    fn limits(&self) -> &Arc<RouteLimits>;
    fn deposit(&self) -> Self::Deposit;
    /// `None` unless jobs take turns at its upstream.
    fn tenant(&self) -> Option<Tenant>;
    /// The kind of client that began a chain.
    fn family(chain: &Self::Chain) -> &Arc<str>;
    /// The name that it has in logs.
    fn request_id(&self) -> Option<String>;
    /// New, random names for its job, if the upstream is to be told any.
    fn mint_tokens(&self) -> Option<Tokens>;
    /// Equal only for requests that the upstream cannot tell apart.
    fn exact(&self) -> Fingerprint;
    /// Whether it repeats the request whose Idempotency-Key was stored with this content.
    fn has_content(&self, stored: Fingerprint) -> bool;
    /// Other digests that its Idempotency-Key may have, in a store of format 1.
    fn format_1_keys(&self) -> Vec<Fingerprint>;
    /// Equal for requests that agree on every header that `response` varies on.
    fn variant(&self, response: &Self::Response) -> Fingerprint;
    fn sharing(&self, response: &Self::Response) -> Sharing;
    /// For a read that asks for a range, the key that it would have without that.
    fn whole_key(&self) -> Option<Fingerprint>;
    /// Whether its `If-Range`, if it has one, names `response`.
    fn validates(&self, response: &Self::Response) -> Option<bool>;
    /// Whether its client, given a whole response for a range, would append the tail of that to its file.
    fn would_splice(&self) -> bool;
    /// Equal for one caller's downloads of one thing. `None` unless it is a read that can be resumed.
    fn downloader(&self) -> Option<Fingerprint>;
    /// Equal for those of a downloader's requests that `response` is right for.
    fn download_variant(&self, response: &Self::Response) -> Fingerprint;
}

pub trait Response: Clone {
    fn status(&self) -> u16;
    /// The length of its body, unless that is still arriving.
    fn len(&self) -> Option<u64>;
    fn sets_cookie(&self) -> bool;
    fn is_on_disk(&self) -> bool;
    /// How long after `now` it may be reused, if its headers set a limit.
    fn fresh_for(&self, now: Time) -> Option<Duration>;
    /// The body is still arriving, and can be read only once.
    fn is_live(&self) -> bool {
        self.len().is_none()
    }
}
