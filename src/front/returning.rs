//! What a hold knows of a client that has come back with an id.

use siphasher::sip::SipHasher13;

use super::links::Wait;
use crate::job::{Fingerprint, Id};
use crate::message::{Caller, Chain, digest_of};

#[derive(Clone, Copy)]
pub struct Returning {
    pub id: Id,
    pub link: Wait,
    pub client: ClientKey,
    pub is_head: bool,
    pub is_conditional: bool,
    /// A browser is fetching a page's result for the second time.
    pub has_had_page: bool,
}

/// A hash of a client's address and User-Agent, which is the same on every node.
#[derive(Clone, Copy)]
pub struct ClientKey(u64);

impl ClientKey {
    pub fn of(caller: Caller, user_agent: Option<&[u8]>) -> ClientKey {
        ClientKey(SipHasher13::new_with_key(&caller.address).hash(user_agent.unwrap_or_default()))
    }

    /// The key of this client's request for the chain's original URL.
    pub fn asking(self, chain: &Chain) -> Fingerprint {
        digest_of(&[&self.0.to_be_bytes(), chain.target.as_bytes()].concat())
    }
}
