//! The `Forwarded` header (RFC 7239).
//!
//! It is read from its end. Proxies append to it, so nothing that a client wrote before, such as an
//! unclosed quote, can change the meaning of what they wrote.

use std::net::IpAddr;

use super::caller::parse_address;
use crate::config::Forwarding;

/// The parameters that one proxy added.
#[derive(Clone, Copy)]
pub struct Element<'a>(&'a [u8]);

/// The header's elements, the last first.
pub struct Forwarded<'a>(Vec<Element<'a>>);

impl<'a> Forwarded<'a> {
    pub fn parse(values: impl Iterator<Item = &'a [u8]>) -> Forwarded<'a> {
        let values: Vec<_> = values.collect();
        let elements = values.iter().rev().flat_map(|it| split_from_end(it, b','));
        Forwarded(elements.map(Element).collect())
    }

    /// The last element that is not about a trusted proxy. Earlier ones came from the client, and
    /// may be forged.
    pub fn client(&self, forwarding: &Forwarding) -> Option<Element<'a>> {
        self.trusted_elements(forwarding).last().copied()
    }

    /// Every `for` that could be the client's address: all but the trusted proxies at the header's
    /// end.
    pub fn clients(&self, forwarding: &Forwarding) -> impl Iterator<Item = &'a [u8]> {
        let inner = self.trusted_elements(forwarding).len().saturating_sub(1);
        self.0[inner..]
            .iter()
            .filter_map(|element| element.get("for"))
    }

    /// The `host` or `proto` by which the client reached the outermost proxy that gave one.
    pub fn site(&self, name: &str, forwarding: &Forwarding) -> Option<&'a [u8]> {
        let mut elements = self.trusted_elements(forwarding).iter().rev();
        elements.find_map(|element| element.get(name))
    }

    /// Every parameter that could shape a response, which is all but those that only name a node.
    pub fn shaping(&self) -> impl Iterator<Item = (&'a [u8], &'a [u8])> {
        let names_node = |(name, value): &(&[u8], &[u8])| {
            (name.eq_ignore_ascii_case(b"for") || name.eq_ignore_ascii_case(b"by"))
                && !value.iter().any(|byte| b"\",;=".contains(byte))
        };
        let parameters = self.0.iter().flat_map(|element| element.parameters());
        parameters.filter(move |it| !names_node(it))
    }

    fn trusted_elements(&self, forwarding: &Forwarding) -> &[Element<'a>] {
        let is_about_proxy = |it: &&Element| it.address().is_some_and(|it| forwarding.trusts(it));
        let inner = self.0.iter().take_while(is_about_proxy).count();
        &self.0[..self.0.len().min(inner + 1)]
    }
}

impl<'a> Element<'a> {
    pub fn get(self, name: &str) -> Option<&'a [u8]> {
        let is_named = |it: &(&[u8], _)| it.0.eq_ignore_ascii_case(name.as_bytes());
        self.parameters().filter(is_named).last().map(|it| it.1)
    }

    fn address(self) -> Option<IpAddr> {
        parse_address(self.get("for")?)
    }

    /// Names, and values without their quotes.
    fn parameters(self) -> impl Iterator<Item = (&'a [u8], &'a [u8])> {
        split_from_end(self.0, b';').map(|pair| {
            let mut halves = pair.splitn(2, |byte| *byte == b'=').map(<[u8]>::trim_ascii);
            let name = halves.next().unwrap_or_default();
            match halves.next().unwrap_or_default() {
                [b'"', value @ .., b'"'] | value => (name, value),
            }
        })
    }
}

/// The element that says `peer` is who connected.
pub fn element_for(peer: &[u8]) -> Vec<u8> {
    match peer.contains(&b':') {
        true => [b"for=\"[", peer, b"]\""].concat(),
        false => [b"for=", peer].concat(),
    }
}

/// Splits at each `mark` that is outside quoted strings, and skips empty pieces.
fn split_from_end(text: &[u8], mark: u8) -> impl Iterator<Item = &[u8]> {
    let (mut at, mut is_quoted) = (text.len(), false);
    let pieces = text.rsplit(move |byte| {
        at -= 1;
        if *byte == b'"' {
            let backslashes = text[..at].iter().rev().take_while(|it| **it == b'\\');
            is_quoted ^= backslashes.count() % 2 == 0;
        }
        *byte == mark && !is_quoted
    });
    pieces.map(<[u8]>::trim_ascii).filter(|it| !it.is_empty())
}
