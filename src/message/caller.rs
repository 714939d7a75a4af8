//! The address that a request really comes from.

use std::net::{IpAddr, SocketAddr};

use http::HeaderMap;
use http::header::FORWARDED;

use super::Forwarded;
use super::headers::{self, X_FORWARDED_FOR};
use crate::config::Forwarding;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Caller {
    /// An IPv6 or IPv4-mapped address, or the digest of whatever a proxy wrote instead of one.
    pub address: [u8; 16],
    /// The address came from a gateway's header, and stands in for that header.
    pub is_forwarded: bool,
}

impl Caller {
    /// The `address` of a caller on a Unix socket whose gateway has given none, or has said that it has none.
    const NO_ADDRESS: [u8; 16] = [0; 16];

    pub fn has_address(&self) -> bool {
        self.address != Caller::NO_ADDRESS
    }

    pub fn of(peer: Option<IpAddr>, headers: &HeaderMap, forwarding: &Forwarding) -> Caller {
        let client = forwarding
            .trusts_peer(peer)
            .then(|| client(headers, forwarding));
        let client = client.flatten();
        // nginx writes the second for a client on its own Unix socket.
        let is_none = |entry: &[u8]| entry.eq_ignore_ascii_case(b"unknown") || entry == b"unix:";
        let address = match client {
            Some(entry) => (!is_none(entry)).then(|| address_of(entry)),
            None => peer.map(octets),
        };
        Caller {
            address: address.unwrap_or(Caller::NO_ADDRESS),
            is_forwarded: client.is_some(),
        }
    }
}

/// The client's entry in the gateway's header: the last that is not a trusted proxy's address.
/// Earlier entries came from the client, and may be forged.
fn client<'a>(headers: &'a HeaderMap, forwarding: &Forwarding) -> Option<&'a [u8]> {
    if forwarding.reads_forwarded() {
        let forwarded = Forwarded::parse(headers::values(headers, FORWARDED));
        return forwarded.client(forwarding)?.get("for");
    }
    let entries = || headers::members(headers::values(headers, X_FORWARDED_FOR));
    let is_proxy = |entry| parse_address(entry).is_some_and(|it| forwarding.trusts(it));
    let client = entries().filter(|entry| !is_proxy(entry)).last();
    client.or_else(|| entries().next())
}

/// What a proxy wrote for its client, as [`Caller::address`] holds it.
pub(super) fn address_of(entry: &[u8]) -> [u8; 16] {
    parse_address(entry).map_or_else(|| super::digest_of(entry).0, octets)
}

/// Some proxies write the client's port too.
pub fn parse_address(entry: &[u8]) -> Option<IpAddr> {
    let text = str::from_utf8(entry).ok()?;
    let with_port = || text.parse::<SocketAddr>().ok().map(|it| it.ip());
    let address = text
        .trim_matches(['[', ']'])
        .parse()
        .ok()
        .or_else(with_port);
    address.map(|it: IpAddr| it.to_canonical())
}

fn octets(address: IpAddr) -> [u8; 16] {
    match address {
        IpAddr::V4(address) => address.to_ipv6_mapped().octets(),
        IpAddr::V6(address) => address.octets(),
    }
}

#[cfg(test)]
mod tests {
    use http::HeaderName;

    use super::*;
    use crate::config::ForwardedHeader;

    fn address(peer: &str, forwarded_for: &[&str]) -> [u8; 16] {
        address_by(X_FORWARDED_FOR, None, peer, forwarded_for)
    }

    fn address_by(
        name: HeaderName,
        header: Option<ForwardedHeader>,
        peer: &str,
        values: &[&str],
    ) -> [u8; 16] {
        let field = |value: &&str| (name.clone(), value.parse().unwrap());
        let forwarding = Forwarding {
            trusted_proxies: vec!["10.0.0.0/8".parse().unwrap()],
            header,
            ..Forwarding::default()
        };
        Caller::of(
            peer.parse().ok(),
            &values.iter().map(field).collect(),
            &forwarding,
        )
        .address
    }

    #[test]
    fn the_client_in_forwarded_is_the_last_element_that_is_not_about_a_trusted_proxy() {
        let by_forwarded = |values| {
            address_by(
                FORWARDED,
                Some(ForwardedHeader::Forwarded),
                "10.0.0.1",
                values,
            )
        };
        for (values, client) in [
            (&["for=192.0.2.7"][..], "192.0.2.7"),
            (
                &[r#"proto=https; For="192.0.2.7:5123";by=10.0.0.1"#],
                "192.0.2.7",
            ),
            (&[r#"for="[2001:db8::7]:80""#], "2001:db8::7"),
            (
                &["for=198.51.100.1", "for=192.0.2.7, for=10.1.1.1"],
                "192.0.2.7",
            ),
            (&[r#"for=198.51.100.1;x=", for=192.0.2.7"#], "192.0.2.7"),
            (
                &[r#"for=192.0.2.7;host="a\",for=198.51.100.1""#],
                "192.0.2.7",
            ),
            (&["for=198.51.100.1, proto=https"], "10.0.0.1"),
        ] {
            assert_eq!(by_forwarded(values), address(client, &[]), "{values:?}");
        }
    }

    #[test]
    fn the_client_is_the_last_entry_that_is_not_a_trusted_proxy() {
        let client = address("192.0.2.7", &[]);
        for entries in [
            &["192.0.2.7"][..],
            &["198.51.100.1, 192.0.2.7, 10.1.1.1"],
            &["198.51.100.1", "192.0.2.7:5123", "10.1.1.1"],
            &["::ffff:192.0.2.7"],
        ] {
            assert_eq!(address("10.0.0.1", entries), client, "{entries:?}");
        }
        assert_eq!(address("192.0.2.7", &["198.51.100.1"]), client);
    }

    #[test]
    fn an_entry_that_is_no_address_is_not_skipped() {
        let hidden = address("10.0.0.1", &["192.0.2.7, _hidden1"]);
        assert_ne!(hidden, address("192.0.2.7", &[]));
        assert_ne!(hidden, address("10.0.0.1", &["192.0.2.7, _hidden2"]));
    }
}
