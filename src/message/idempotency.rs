//! The digests by which a request's Idempotency-Key is known. Stores keep them, so what goes into
//! them is part of the stored format.

use http::Method;

use super::fingerprint::Digest;
use super::{Arrival, Head, headers, url};
use crate::config::{IdentityPart, Route};
use crate::job::{Fingerprint, Join, KeyRules};

const LONGEST_KEY: usize = 255;

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum KeyFault {
    #[error("The Idempotency-Key is empty.")]
    Empty,
    #[error("The Idempotency-Key is longer than 255 characters.")]
    TooLong,
    #[error("The request has more than one Idempotency-Key.")]
    Repeated,
    #[error("The Idempotency-Key goes by the caller's address, and the request has none.")]
    NoAddress,
}

impl Head {
    /// `None` also if `route` would not act on the key.
    pub fn idempotency_key(&self, route: &Route) -> Result<Option<Vec<u8>>, KeyFault> {
        // A client that follows a 303 after a keyed POST sends the same key with its GET.
        let method = &self.method;
        let is_safe = matches!(*method, Method::GET | Method::HEAD | Method::OPTIONS);
        if !route.idempotency || (is_safe && !route.is_write(method)) {
            return Ok(None);
        }
        let mut values = self.fields.all("idempotency-key");
        let Some(key) = values.next().map(headers::unquote) else {
            return Ok(None);
        };
        match key.len() {
            _ if values.next().is_some() => Err(KeyFault::Repeated),
            0 => Err(KeyFault::Empty),
            1..=LONGEST_KEY => Ok(Some(key)),
            _ => Err(KeyFault::TooLong),
        }
    }
}

impl Arrival {
    pub(super) fn keyed(
        &self,
        key: &[u8],
        repeat_digest: Option<Fingerprint>,
    ) -> Result<Join, KeyFault> {
        let (mut digest, uses_address) = self.key_digest(key, "x-forwarded-host");
        // A replay could be another caller's result. A known caller may rely on its key, so it is told.
        if uses_address && !self.caller.has_address() {
            let parts = self.route.identity.iter().flatten();
            let others = Vec::from_iter(parts.filter(|it| **it != IdentityPart::Address).cloned());
            return match self.add_identity(&mut Digest::default(), &others) {
                true => Err(KeyFault::NoAddress),
                false => Ok(Join::Never),
            };
        }
        let forwarded = self.forwarded();
        for (_, host) in forwarded
            .shaping()
            .filter(|it| it.0.eq_ignore_ascii_case(b"host"))
        {
            digest.add_field((b":forwarded", &host.to_ascii_lowercase()));
        }
        if uses_address {
            self.add_forwarded_addresses(&mut digest, &forwarded);
        }
        let content = match repeat_digest {
            Some(body) => {
                let mut content = self.content_with(body);
                // A caller could otherwise send a body whose plain digest is this one.
                content.add(b"repeat");
                content.finish_for_storing()
            }
            None => self.exact_content(),
        };
        Ok(Join::Keyed {
            key: digest.finish_for_storing(),
            content,
            rules: self.key_rules(key),
        })
    }

    /// Equal for requests with the same method, target and bytes of body.
    pub fn exact_content(&self) -> Fingerprint {
        self.content().finish_for_storing()
    }

    /// The digests that a store of format 1 could have for this key. That format left `Forwarded`
    /// out, and took a missing `X-Forwarded-Host` from `Host`.
    pub fn format_1_keys(&self) -> Vec<Fingerprint> {
        let key = self.head.idempotency_key(&self.route).ok().flatten();
        let key = key.filter(|_| self.head.fields.get("forwarded").is_some());
        let digests = |key: Vec<u8>| {
            ["x-forwarded-host", "host"].map(|it| self.key_digest(&key, it).0.finish_for_storing())
        };
        key.into_iter().flat_map(digests).collect()
    }

    /// The digest of a key and its caller, and whether the caller's address is part of it.
    fn key_digest(&self, key: &[u8], public_host: &str) -> (Digest, bool) {
        let mut digest = Digest::default();
        digest.add(key);
        let identity = self.route.identity.as_deref().unwrap_or_default();
        let is_identified = self.add_identity(&mut digest, identity);
        if !is_identified {
            digest.add(&self.caller.address);
        }
        for name in ["host", public_host] {
            let host = self.head.fields.get(name).unwrap_or_default();
            digest.add(&host.to_ascii_lowercase());
        }
        (
            digest,
            !is_identified || identity.contains(&IdentityPart::Address),
        )
    }

    fn key_rules(&self, key: &[u8]) -> KeyRules {
        let (head, forwarding) = (&self.head, &self.route.forwarding);
        let host = head
            .fields
            .get("host")
            .unwrap_or_default()
            .to_ascii_lowercase();
        let (method, path) = (head.method.as_str(), url::path_of(&head.target));
        let identity = self
            .route
            .identity
            .iter()
            .flatten()
            .map(ToString::to_string);
        let proxies = forwarding.trusted_proxies.iter().map(ToString::to_string);
        let header = forwarding.header.map(|_| forwarding.header_name());
        KeyRules {
            name: u64::from_be_bytes(short_digest([
                key,
                &host,
                method.as_bytes(),
                path.as_bytes(),
            ])),
            identity: u32::from_be_bytes(short_digest(identity)),
            addressing: u32::from_be_bytes(short_digest(proxies.chain(header.map(String::from)))),
        }
    }
}

fn short_digest<const N: usize>(parts: impl IntoIterator<Item = impl AsRef<[u8]>>) -> [u8; N] {
    let mut digest = Digest::default();
    parts.into_iter().for_each(|part| digest.add(part.as_ref()));
    let whole = digest.finish_for_storing();
    std::array::from_fn(|index| whole.0[index])
}
