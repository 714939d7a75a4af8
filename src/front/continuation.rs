//! Whether a request for a URL that holds an id goes on with that id's chain.
//!
//! A page that was served at a hop's URL sends its forms and relative links to that URL. Such a
//! request is a new one, and the old result would pass for its answer.

use std::collections::BTreeSet;

use http::request::Parts;
use http::{Method, header};

use super::links::{self, Wait};
use crate::config::normal_path;
use crate::job::Fingerprint;
use crate::message::{Chain, url};
use crate::store::TicketState;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Verdict {
    Continues,
    /// The request has the chain's own method, so its body decides: see [`judge_body`].
    DependsOnBody,
    /// The request is surely not the chain's own, so it can be forwarded.
    New,
    /// The request may repeat the chain's own, so it can be neither answered nor forwarded.
    Unclear,
}

pub fn is_fetch(method: &Method) -> bool {
    matches!(*method, Method::GET | Method::HEAD)
}

/// Whether the page that was served at this very hop made the request. A client that follows a
/// redirect names an earlier URL, if any.
pub fn is_from_own_page(head: &Parts) -> bool {
    let referer = head
        .headers
        .get(header::REFERER)
        .map(|it| String::from_utf8_lossy(it.as_bytes()));
    let own = links::hop_parameter(head.uri.query().unwrap_or_default());
    own.is_some()
        && referer
            .as_ref()
            .and_then(|it| links::hop_parameter(url::query_of(it)))
            == own
}

/// Whether the URL alone shows that a GET of it can only be a continuation.
pub fn is_plain(head: &Parts, link: Wait) -> bool {
    match link {
        Wait::Result => true,
        Wait::Pending(_) => links::foreign_query(&head.uri).is_empty(),
        Wait::Same(_) => false,
    }
}

pub fn judge(head: &Parts, link: Wait, ticket: &TicketState) -> Verdict {
    let chain = &ticket.chain;
    // Only a client that has seen the result can have made another URL from the hop's.
    let has_other_url = |has_seen| has_seen && !has_same_url(head, link, chain);
    if is_fetch(&head.method) {
        return match has_other_url(ticket.is_collected) {
            true => Verdict::New,
            false => Verdict::Continues,
        };
    }
    let is_form_of_page = chain.is_navigation
        && (ticket.is_delivered || (ticket.is_collected && is_from_own_page(head)));
    match head.method != chain.method || is_form_of_page || has_other_url(ticket.is_delivered) {
        true => Verdict::New,
        false => Verdict::DependsOnBody,
    }
}

/// Some clients repeat their method on each hop, with their body or without it.
pub fn judge_body(body: Fingerprint, ticket: &TicketState) -> Verdict {
    let is_repeat = body == Fingerprint::default() || ticket.chain.body.is_none_or(|it| it == body);
    match is_repeat {
        true if !ticket.is_delivered => Verdict::Continues,
        false if ticket.is_collected => Verdict::New,
        _ => Verdict::Unclear,
    }
}

/// Clients respell escapes, and some add their usual parameters to every URL. Parameters are
/// compared as bytes, since `form_urlencoded` would make different Latin-1 values equal.
fn has_same_url(head: &Parts, link: Wait, chain: &Chain) -> bool {
    let parameters = |query: &str| -> BTreeSet<Vec<u8>> {
        let counts = |it: &&str| {
            let name = it.split('=').next().unwrap_or_default();
            !matches!(name, "" | "_") && !chain.route.ignore_query.iter().any(|it| it == name)
        };
        query.split('&').filter(counts).map(url::decoded).collect()
    };
    let original = parameters(url::query_of(&chain.target));
    match link {
        Wait::Result if !chain.is_navigation => true,
        Wait::Result | Wait::Pending(_) => {
            let added = parameters(&links::foreign_query(&head.uri));
            // A form or a link replaces the whole query, the hop's number included.
            added.is_empty() || (link.hops() > 0 && added.is_subset(&original))
        }
        Wait::Same(_) => {
            let target = head.uri.to_string();
            normal_path(head.uri.path()) == normal_path(url::path_of(&chain.target))
                && (chain.is_query_erased
                    || parameters(url::query_of(&links::without_hop(&target))) == original)
        }
    }
}
