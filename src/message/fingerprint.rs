//! Decides which requests count as the same one. Every part is length-prefixed, so that no two
//! different requests can spell the same digest input.

use std::cell::Cell;
use std::sync::LazyLock;

use siphasher::sip128::SipHasher13;
use smallvec::SmallVec;

use super::fields::Field;
use super::{Arrival, Caller, Forwarded, KeyFault, caller, headers, noise, url};
use crate::config::{IdentityPart, Route};
use crate::job::{Durability, Fingerprint, Join, Scope, Tenant, TenantId};

#[derive(Default)]
pub struct BodyDigest(Option<Box<blake3::Hasher>>);

pub(super) struct Digest(Vec<u8>);

impl Arrival {
    /// `repeat_digest` stands for the body in an Idempotency-Key's content, if the body has one.
    pub fn join(&self, repeat_digest: Option<Fingerprint>) -> Result<Join, KeyFault> {
        // Only the upstream can tell whether such a login is good, and it does so once.
        if headers::login_token(self.head.fields.all("authorization")).is_some() {
            return Ok(Join::Never);
        }
        if let Some(key) = self.head.idempotency_key(&self.route)? {
            return self.keyed(&key, repeat_digest);
        }
        if !self.route.is_read(&self.head.method) || self.lacks_needed_address() {
            return Ok(Join::Never);
        }
        let fields = &self.head.fields;
        let fresh = headers::has_member(fields.all("cache-control"), "no-cache");
        Ok(Join::Read {
            key: self.read_key(),
            fresh,
        })
    }

    /// Whether callers are told apart by an address, and this one has none.
    fn lacks_needed_address(&self) -> bool {
        let uses_address = |it: &Vec<_>| it.contains(&IdentityPart::Address);
        !self.caller.has_address() && self.route.identity.as_ref().is_none_or(uses_address)
    }

    /// Requests that lack all of `tenant` are one tenant.
    pub fn tenant(&self) -> Option<Tenant> {
        let (parts, mut digest) = (self.route.tenant.as_ref()?, Digest::default());
        self.add_identity(&mut digest, parts);
        let digest = digest.finish_for_storing().0;
        Some(Tenant {
            id: TenantId(u64::from_be_bytes(std::array::from_fn(|at| digest[at]))),
            max_queue: self.route.tenant_max_queue,
        })
    }

    /// A key that is equal for reads that may share a call.
    pub fn read_key(&self) -> Fingerprint {
        self.read_digest(is_any).finish_on(&self.route)
    }

    pub fn exact(&self) -> Fingerprint {
        self.exact_digest(is_any).finish_on(&self.route)
    }

    /// The [`Arrival::read_key`] of this request without its range.
    pub fn whole_key(&self) -> Fingerprint {
        self.read_digest(is_not_range).finish_on(&self.route)
    }

    /// Equal for one caller's requests for one thing, whatever their range or conditions. Where `identity` does not name the
    /// caller, its address and headers do, since one caller's partial file says nothing of another's.
    pub fn downloader(&self) -> Fingerprint {
        let digest = match self.is_identified() {
            true => self.read_digest(is_not_range_or_condition),
            false => self.exact_digest(is_not_range_or_condition),
        };
        digest.on(&self.route).finish_for_storing()
    }

    /// Like [`Arrival::variant`] with no range, or [`Arrival::exact`] if `varied` is `None`.
    pub fn download_variant(&self, varied: Option<&[&[u8]]>) -> Fingerprint {
        let digest = match varied {
            Some(varied) => self.variant_digest(varied, is_not_range_or_condition),
            None => self.exact_digest(is_not_range_or_condition),
        };
        digest.finish_for_storing()
    }

    /// Leaves out the headers for which `counts` fails, as the next two do.
    fn read_digest(&self, counts: impl Fn(&[u8]) -> bool) -> Digest {
        let Some(identity) = &self.route.identity else {
            return self.exact_digest(counts);
        };
        let mut digest = self.content();
        self.add_identity(&mut digest, identity);
        self.add_headers(&mut digest, |name| {
            (is_site(name) || is_shaping(name)) && counts(name)
        });
        self.add_forwarded(&mut digest);
        digest
    }

    fn exact_digest(&self, counts: impl Fn(&[u8]) -> bool) -> Digest {
        let mut digest = self.content();
        digest.add(&self.caller.address);
        let is_by_forwarded = self.caller.is_forwarded && self.route.forwarding.reads_forwarded();
        let is_replaced_by_address = |name: &[u8]| {
            (self.caller.is_forwarded && name == b"x-forwarded-for")
                || (is_by_forwarded && name == b"forwarded")
        };
        if is_by_forwarded {
            self.add_forwarded(&mut digest);
        }
        let request_id = self.route.forwarding.request_id_header.as_str().as_bytes();
        self.add_headers(&mut digest, |name| {
            !noise::is_noise(name)
                && name != request_id
                && !is_replaced_by_address(name)
                && counts(name)
        });
        noise::telling_members(&self.head.fields).for_each(|it| digest.add_field(it));
        digest
    }

    fn variant_digest(&self, varied: &[&[u8]], counts: impl Fn(&[u8]) -> bool) -> Digest {
        let mut digest = Digest::default();
        let is_varied = |name: &[u8]| varied.iter().any(|it| it.eq_ignore_ascii_case(name));
        self.add_headers(&mut digest, |name| is_varied(name) && counts(name));
        digest
    }

    /// The values of the headers that a `Vary` names.
    pub fn variant(&self, varied: &[&[u8]]) -> Fingerprint {
        if varied.is_empty() {
            return Fingerprint::default();
        }
        self.variant_digest(varied, is_any).finish_on(&self.route)
    }

    /// Whether the route lists an identity and this request carries some of it.
    pub fn is_identified(&self) -> bool {
        let identity = self.route.identity.as_deref().unwrap_or_default();
        self.add_identity(&mut Digest::default(), identity)
    }

    /// Adds the addresses in `Forwarded`, unless the caller's own was read from there.
    pub(super) fn add_forwarded_addresses(&self, digest: &mut Digest, forwarded: &Forwarded) {
        let forwarding = &self.route.forwarding;
        if !(forwarding.reads_forwarded() && self.caller.is_forwarded) {
            for node in forwarded.clients(forwarding) {
                digest.add_field((b":for", &caller::address_of(node)));
            }
        }
    }

    pub(super) fn forwarded(&self) -> Forwarded<'_> {
        Forwarded::parse(self.head.fields.all("forwarded"))
    }

    fn add_forwarded(&self, digest: &mut Digest) {
        let forwarded = self.forwarded();
        for (name, value) in forwarded.shaping() {
            digest.add_field((b":forwarded", &name.to_ascii_lowercase()));
            digest.add(value);
        }
        // With `forwarded_header` set, `identity` alone says whether the address counts.
        if self.route.forwarding.header.is_none() {
            self.add_forwarded_addresses(digest, &forwarded);
        }
    }

    pub(super) fn content(&self) -> Digest {
        self.content_with(self.body_digest())
    }

    pub(super) fn content_with(&self, body: Fingerprint) -> Digest {
        let ignored = &self.route.ignore_query;
        let target = match ignored.as_slice() {
            [] => (*self.head.target).into(),
            _ => url::without_parameters(&self.head.target, |it| ignored.iter().any(|n| n == it)),
        };
        let mut digest = Digest::default();
        digest.add(self.head.method.as_str().as_bytes());
        digest.add(target.as_bytes());
        digest.add(&body.0);
        digest
    }

    /// Adds the request's values for `identity`, and returns whether any was not blank.
    pub(super) fn add_identity(&self, digest: &mut Digest, identity: &[IdentityPart]) -> bool {
        let mut has_value = false;
        let mut add = |name: &str, value: &[u8], is_blank: bool| {
            digest.add_field((name.as_bytes(), value));
            has_value |= !is_blank;
        };
        for part in identity {
            match part {
                IdentityPart::Address => add(":address", &self.caller.address, false),
                IdentityPart::Header(name) => {
                    for value in self.head.fields.all(name.as_str()) {
                        add(name.as_str(), value, value.is_empty());
                    }
                }
                // Servers differ on the case of a cookie's name and on which repeat wins, so every
                // match counts.
                IdentityPart::Cookie(name) => {
                    let cookies = self.head.fields.all("cookie");
                    let pairs = cookies.flat_map(|it| it.split(|byte| *byte == b';'));
                    for pair in pairs.filter(|pair| headers::is_named(pair, name)) {
                        let pair = pair.trim_ascii();
                        // Some servers clear a cookie by setting it to an empty quoted string.
                        let value = pair.splitn(2, |byte| *byte == b'=').nth(1);
                        let value = value.unwrap_or_default().trim_ascii();
                        add(":cookie", pair, matches!(value, b"" | b"\"\""));
                    }
                }
            }
        }
        digest.add(b"");
        has_value
    }

    /// Adds the headers for which `counts` holds. Their order matters only among those of one name.
    fn add_headers(&self, digest: &mut Digest, counts: impl Fn(&[u8]) -> bool) {
        let fields = self.head.fields.iter().filter(|(name, _)| counts(name));
        let mut fields: SmallVec<[Field; 12]> = fields.collect();
        fields.sort_by_key(|(name, _)| *name);
        for field in fields {
            digest.add_field(field);
        }
    }
}

impl Caller {
    /// What a write from this caller to `normal_path` would make stale.
    pub fn scopes(&self, normal_path: &str) -> [Scope; 2] {
        // The key is fixed, since every node must arrive at the same scopes.
        let scope = |bytes| Scope(siphasher::sip::SipHasher13::new().hash(bytes));
        [normal_path.trim_end_matches('/').as_bytes(), &self.address].map(scope)
    }
}

impl BodyDigest {
    pub fn update(&mut self, chunk: &[u8]) {
        self.0.get_or_insert_default().update(chunk);
    }

    pub fn finish(&self) -> Fingerprint {
        let hasher = self.0.as_ref().filter(|it| it.count() > 0);
        hasher.map_or_else(Fingerprint::default, |it| shorten(it.finalize()))
    }
}

thread_local! {
    /// The buffer of the last digest, which is still in the processor's cache.
    static SPARE: Cell<Vec<u8>> = const { Cell::new(Vec::new()) };
}

impl Default for Digest {
    fn default() -> Digest {
        Digest(SPARE.take())
    }
}

impl Drop for Digest {
    fn drop(&mut self) {
        self.0.clear();
        SPARE.set(std::mem::take(&mut self.0));
    }
}

impl Digest {
    #[inline]
    pub(super) fn add(&mut self, part: &[u8]) {
        self.0.extend_from_slice(&(part.len() as u32).to_le_bytes());
        self.0.extend_from_slice(part);
    }

    pub(super) fn add_field(&mut self, (name, value): Field) {
        self.add(name);
        self.add(value);
    }

    /// A digest that is valid only within this process, but several times cheaper than
    /// [`Digest::finish_for_storing`]. Its secret key keeps a caller from making two requests
    /// collide.
    fn finish(&self) -> Fingerprint {
        static HASHER: LazyLock<SipHasher13> = LazyLock::new(|| {
            let mut key = [0; 16];
            getrandom::fill(&mut key).expect("the system has a source of randomness");
            SipHasher13::new_with_key(&key)
        });
        Fingerprint(HASHER.hash(&self.0).as_bytes())
    }

    fn on(mut self, route: &Route) -> Digest {
        self.add(&route.id.0.to_le_bytes());
        // Reads that were told apart by other rules share nothing.
        self.add(&route.sharing_rules[..8]);
        self
    }

    fn finish_on(self, route: &Route) -> Fingerprint {
        match route.limits.durability {
            Durability::Shared => self.on(route).finish_for_storing(),
            Durability::None | Durability::Journaled => self.on(route).finish(),
        }
    }

    pub(super) fn finish_for_storing(&self) -> Fingerprint {
        digest_of(&self.0)
    }
}

pub fn digest_of(bytes: &[u8]) -> Fingerprint {
    shorten(blake3::hash(bytes))
}

fn shorten(hash: blake3::Hash) -> Fingerprint {
    Fingerprint(std::array::from_fn(|index| hash.as_bytes()[index]))
}

/// Whether the header names the site that the client asked for, from which an upstream builds
/// links.
fn is_site(name: &[u8]) -> bool {
    let forwarded = name.strip_prefix(b"x-forwarded-").unwrap_or_default();
    name == b"host"
        || matches!(
            forwarded,
            b"host" | b"proto" | b"port" | b"prefix" | b"scheme" | b"ssl"
        )
}

fn is_any(_: &[u8]) -> bool {
    true
}

fn is_not_range(name: &[u8]) -> bool {
    !matches!(name, b"range" | b"if-range")
}

fn is_not_range_or_condition(name: &[u8]) -> bool {
    name != b"range" && !name.starts_with(b"if-")
}

fn is_shaping(name: &[u8]) -> bool {
    matches!(
        name,
        b"range" | b"content-type" | b"origin" | b"prefer" | b"soapaction"
    ) || name.starts_with(b"accept")
        || name.starts_with(b"if-")
}
