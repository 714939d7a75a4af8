//! Which peers may say who the client is, and in which header.

use std::net::IpAddr;

use ipnet::IpNet;

use super::source::Section;
use super::values;

#[derive(Debug, Default)]
pub struct Forwarding {
    pub trusted_proxies: Vec<IpNet>,
    /// `None` if the operator has not said which header the gateway writes.
    pub header: Option<ForwardedHeader>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ForwardedHeader {
    XForwardedFor,
    Forwarded,
}

const HEADERS: [(&str, ForwardedHeader); 2] = [
    ("x-forwarded-for", ForwardedHeader::XForwardedFor),
    ("forwarded", ForwardedHeader::Forwarded),
];

impl Forwarding {
    pub(super) fn read(top: &Section) -> Forwarding {
        Forwarding {
            trusted_proxies: (top.list("trusted_proxies", values::network)).unwrap_or_default(),
            header: top.get("forwarded_header", values::one_of(&HEADERS)),
        }
    }

    pub fn trusts(&self, address: IpAddr) -> bool {
        self.trusted_proxies.iter().any(|it| it.contains(&address))
    }

    /// A peer on a Unix socket has no address. The socket's permissions have let it in.
    pub fn trusts_peer(&self, peer: Option<IpAddr>) -> bool {
        peer.is_none_or(|it| self.trusts(it))
    }

    pub fn reads_forwarded(&self) -> bool {
        self.header == Some(ForwardedHeader::Forwarded)
    }

    /// The header that gives the client's address.
    pub fn header_name(&self) -> &'static str {
        match self.reads_forwarded() {
            true => "Forwarded",
            false => "X-Forwarded-For",
        }
    }
}
