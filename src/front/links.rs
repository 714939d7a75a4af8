//! The URLs that carry an id: how they are written, and how they are recognised.

use std::borrow::Cow;

use http::Uri;

use crate::config::HopUrl;
use crate::job::Id;
use crate::message::{Chain, url};

const HOP_PARAMETER: &str = "_longhold";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Link {
    /// `None` if the id is too damaged to name any ticket.
    pub id: Option<Id>,
    pub kind: LinkKind,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LinkKind {
    Wait(Wait),
    Api(Action),
    /// The id is a job's token, and the caller its upstream.
    Hook(Hook),
    /// Some other path below an id.
    Unknown,
}

/// A URL that leads to the result.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Wait {
    /// `/pending/<id>`, with the number of redirects so far if it is a hop.
    Pending(Option<u32>),
    /// The original URL with `_longhold=<id>.<n>`.
    Same(u32),
    Result,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    Status,
    Events,
    View,
    Cancel,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Hook {
    Progress,
    Callback,
}

impl Link {
    pub fn parse(uri: &Uri, pending_path: &str) -> Option<Link> {
        Link::at(uri.path(), uri.query().unwrap_or_default(), pending_path)
    }

    pub fn at(path: &str, query: &str, pending_path: &str) -> Option<Link> {
        let below = path.strip_prefix(pending_path);
        let below = below.and_then(|rest| rest.strip_prefix('/'));
        let on_path = below.map(|rest| rest.split_once('/').unwrap_or((rest, "")));
        // An id with something after it, such as a full stop, must not reach the upstream.
        let is_ours = |id: &str| Id::is_spelled_like(id) || Id::find(id.as_bytes()) == Some(0);
        let (id, kind) = match on_path.filter(|(id, _)| is_ours(id)) {
            Some((id, leaf)) => (id, LinkKind::below_id(leaf, query)),
            None => {
                let value = hop_parameter(query)?;
                let (id, hop) = value.split_once('.').unwrap_or((value, ""));
                Id::is_spelled_like(id).then(|| (id, LinkKind::Wait(Wait::Same(number(hop)))))?
            }
        };
        let id = Id::parse(id);
        Some(Link { id, kind })
    }
}

impl Wait {
    /// The redirects that the client has followed so far.
    pub fn hops(self) -> u32 {
        match self {
            Wait::Pending(Some(hops)) | Wait::Same(hops) => hops,
            Wait::Pending(None) | Wait::Result => 0,
        }
    }
}

impl LinkKind {
    fn below_id(leaf: &str, query: &str) -> LinkKind {
        match leaf {
            "" => LinkKind::Wait(Wait::Pending(url::parameter(query, "n").map(number))),
            "result" => LinkKind::Wait(Wait::Result),
            "status" => LinkKind::Api(Action::Status),
            "events" => LinkKind::Api(Action::Events),
            "view" => LinkKind::Api(Action::View),
            "cancel" => LinkKind::Api(Action::Cancel),
            "progress" => LinkKind::Hook(Hook::Progress),
            "callback" => LinkKind::Hook(Hook::Callback),
            _ => LinkKind::Unknown,
        }
    }
}

/// A hop with a damaged number still leads to its result.
fn number(text: &str) -> u32 {
    text.parse().ok().filter(|n| *n < u32::MAX).unwrap_or(0)
}

pub fn hop_parameter(query: &str) -> Option<&str> {
    url::parameter(query, HOP_PARAMETER)
}

pub fn without_hop(target: &str) -> Cow<'_, str> {
    url::without_parameters(target, |name| name == HOP_PARAMETER)
}

/// The parameters of a `/pending/<id>` URL that longhold did not write.
pub fn foreign_query(uri: &Uri) -> String {
    let parameters = uri.query().unwrap_or_default().split('&');
    parameters
        .filter(|it| !it.starts_with("n="))
        .collect::<Vec<_>>()
        .join("&")
}

/// Writes the URLs of one ticket.
#[derive(Clone, Copy)]
pub struct Urls<'a> {
    pub chain: &'a Chain,
    pub pending_path: &'a str,
    pub id: Id,
}

impl Urls<'_> {
    pub fn hop(&self, hop: u32) -> String {
        match self.chain.is_navigation || self.chain.route.hop_url == HopUrl::Same {
            true => self.same_hop(hop),
            false => self.pending_hop(hop),
        }
    }

    pub fn same_hop(&self, hop: u32) -> String {
        let value = format!("{}.{hop}", self.id);
        self.public(&url::with_parameter(
            &self.chain.target,
            HOP_PARAMETER,
            &value,
        ))
    }

    pub fn pending_hop(&self, hop: u32) -> String {
        self.public(&format!("{}/{}?n={hop}", self.pending_path, self.id))
    }

    /// `/pending/<id>/<leaf>`.
    pub fn below(&self, leaf: &str) -> String {
        self.public(&format!("{}/{}/{leaf}", self.pending_path, self.id))
    }

    fn public(&self, target: &str) -> String {
        url::public(&self.chain.route.public_prefix, target)
    }
}
