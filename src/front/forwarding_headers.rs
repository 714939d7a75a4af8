//! The headers that tell an upstream who called, and by which host and scheme.

use std::cell::Cell;
use std::net::IpAddr;
use std::sync::Arc;

use http::header::FORWARDED;
use http::{HeaderMap, HeaderName, HeaderValue};

use crate::config::{Config, ForwardedHeader, Forwarding};
use crate::message::headers::{self, X_FORWARDED_FOR, X_FORWARDED_HOST, X_FORWARDED_PROTO};
use crate::message::{Forwarded, Packer, forwarded, parse_address};

/// The most that the `X-Forwarded-*` headers add, besides an address and a host.
const USUAL_SIZE: usize = 72;

/// The other end of a client connection.
#[derive(Clone)]
pub struct Peer {
    /// `None` on a Unix socket.
    pub address: Option<IpAddr>,
    /// As `X-Forwarded-For` spells it.
    text: Arc<str>,
}

impl Peer {
    pub fn new(address: Option<IpAddr>) -> Peer {
        // Behind a gateway most connections come from one address, and can share its text.
        thread_local!(static LAST: Cell<Option<Peer>> = const { Cell::new(None) });
        let address = address.map(|it| it.to_canonical());
        let known = LAST.take().filter(|it| it.address == address);
        let peer = known.unwrap_or_else(|| Peer {
            address,
            text: address.map(|it| it.to_string()).unwrap_or_default().into(),
        });
        LAST.set(Some(peer.clone()));
        peer
    }
}

/// Whether only a client can have written this header, since the gateway writes the other kind.
pub fn is_forged(name: &str, forwarding: &Forwarding) -> bool {
    match forwarding.header {
        None => false,
        Some(ForwardedHeader::XForwardedFor) => name == "forwarded",
        // Many servers read an underscore as a hyphen.
        Some(ForwardedHeader::Forwarded) => {
            name.starts_with('x')
                && matches!(
                    &*name.replace('_', "-"),
                    "x-forwarded-for" | "x-forwarded-host" | "x-forwarded-proto"
                )
        }
    }
}

/// Adds the peer to `Forwarded` if the gateway writes that, and makes `X-Forwarded-*` agree with it.
pub fn extend_forwarded(fields: &mut HeaderMap, peer: &Peer, config: &Config) {
    if fields.contains_key(FORWARDED) {
        for (name, value) in translated(fields, peer, &config.forwarding) {
            fields.entry(name).or_insert(value);
        }
    }
    if config.forwarding.reads_forwarded() && peer.address.is_some() {
        let element = HeaderValue::try_from(forwarded::element_for(peer.text.as_bytes()));
        let element = element.expect("an address is plain text");
        let list = headers::joined(fields.get_all(FORWARDED).iter().chain([&element]), ", ");
        fields.insert(FORWARDED, list);
    }
}

/// Works out the `X-Forwarded-*` headers that a request gains, as its own go by.
#[derive(Default)]
pub struct Added<'a> {
    addresses: Vec<u8>,
    host: Option<&'a [u8]>,
    has_host: bool,
    has_scheme: bool,
}

impl<'a> Added<'a> {
    /// Enough for most requests.
    pub fn room(peer: &Peer, host: usize) -> usize {
        USUAL_SIZE + peer.text.len() + host
    }

    /// Takes note of a header, and returns false if one that is added will take its place.
    pub fn leaves(&mut self, name: &str, value: &'a [u8]) -> bool {
        match name {
            "x-forwarded-for" if value.is_empty() => return false,
            "x-forwarded-for" => {
                self.addresses.extend(value.iter().chain(b", "));
                return false;
            }
            "host" => self.host = Some(value),
            "x-forwarded-host" => self.has_host = true,
            "x-forwarded-proto" => self.has_scheme = true,
            _ => {}
        }
        true
    }

    pub fn write(mut self, fields: &mut Packer, peer: &Peer, config: &Config) {
        let addresses = match peer.address {
            None => self.addresses.strip_suffix(b", "),
            Some(_) if self.addresses.is_empty() => Some(peer.text.as_bytes()),
            Some(_) => {
                self.addresses.extend_from_slice(peer.text.as_bytes());
                Some(&*self.addresses)
            }
        };
        addresses.inspect(|it| fields.push(b"x-forwarded-for", it));
        if let Some(host) = self.host.filter(|_| !self.has_host) {
            fields.push(b"x-forwarded-host", host);
        }
        if !self.has_scheme {
            fields.push(
                b"x-forwarded-proto",
                if config.tls.is_some() {
                    b"https"
                } else {
                    b"http"
                },
            );
        }
    }
}

/// Whether the client's own connection is secure, be it to longhold or to a gateway.
pub fn is_https(request: &HeaderMap, config: &Config) -> bool {
    let forwarded = Forwarded::parse(headers::values(request, FORWARDED));
    let scheme = headers::values(request, X_FORWARDED_PROTO).next();
    let scheme = scheme.or(forwarded.site("proto", &config.forwarding));
    scheme.map_or(config.tls.is_some(), |it| it.eq_ignore_ascii_case(b"https"))
}

/// What `Forwarded` says, as `X-Forwarded-*` headers, so that the two kinds do not disagree.
fn translated(
    fields: &HeaderMap,
    peer: &Peer,
    forwarding: &Forwarding,
) -> Vec<(HeaderName, HeaderValue)> {
    let forwarded = Forwarded::parse(headers::values(fields, FORWARDED));
    // A gateway that writes `X-Forwarded-For` may have passed on a `Forwarded` from its client.
    let is_from_gateway =
        forwarding.trusts_peer(peer.address) && !fields.contains_key(X_FORWARDED_FOR);
    let scheme = forwarded
        .site("proto", forwarding)
        .map(<[u8]>::to_ascii_lowercase);
    let host = forwarded.site("host", forwarding);
    let client = forwarded
        .client(forwarding)
        .filter(|_| is_from_gateway && forwarding.reads_forwarded());
    let address = client.and_then(|it| parse_address(it.get("for")?));
    let found = [
        (
            X_FORWARDED_PROTO,
            scheme.filter(|it| matches!(&**it, b"http" | b"https")),
        ),
        (
            X_FORWARDED_HOST,
            host.filter(|it| is_from_gateway && headers::is_host(it))
                .map(Vec::from),
        ),
        (X_FORWARDED_FOR, address.map(|it| it.to_string().into())),
    ];
    let valid = |(name, value): (_, Option<Vec<u8>>)| Some((name, value?.try_into().ok()?));
    found.into_iter().filter_map(valid).collect()
}
