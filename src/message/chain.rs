//! What every hop must remember of the request that began its chain.

use std::sync::Arc;

use http::Method;

use super::{ErrorFormat, Head, Request, RequestId, headers, random};
use crate::config::{Client, Mode, Profile, RedirectBudget, Route};
use crate::job::{Fingerprint, Id, Time};

pub struct Chain {
    pub route: Arc<Route>,
    pub method: Method,
    pub target: Box<str>,
    pub began: Time,
    pub family: Arc<str>,
    pub redirect_budget: RedirectBudget,
    pub is_navigation: bool,
    /// A digest of the request's body, to recognise a client that sends the body again on each hop.
    pub body: Option<Fingerprint>,
    /// `target` came back from a store without its query.
    pub is_query_erased: bool,
    /// The request had a `Range`, which its client repeats on each hop.
    pub has_range: bool,
    /// A store of format 1 has none.
    pub request_id: Option<RequestId>,
    pub error_format: ErrorFormat,
    pub extras: ChainExtras,
}

/// What few chains have. It is boxed, since every held request has a chain.
#[derive(Default)]
pub struct ChainExtras(Option<Box<Extras>>);

struct Extras {
    browser: Option<Fingerprint>,
    trace_parent: Option<Box<str>>,
}

impl ChainExtras {
    pub fn new(browser: Option<Fingerprint>, trace_parent: Option<Box<str>>) -> ChainExtras {
        let has_any = browser.is_some() || trace_parent.is_some();
        ChainExtras(has_any.then(|| {
            Box::new(Extras {
                browser,
                trace_parent,
            })
        }))
    }

    /// For a page load, a digest of its browser's cookie.
    pub fn browser(&self) -> Option<Fingerprint> {
        self.0.as_ref()?.browser
    }

    /// The request's `traceparent`, if traces are sent.
    pub fn trace_parent(&self) -> Option<&str> {
        self.0.as_ref()?.trace_parent.as_deref()
    }
}

impl Chain {
    pub fn of(request: &Request, clients: &[Profile], began: Time) -> Chain {
        let head = &request.head;
        let (client, is_navigation) = Chain::client_of(head, clients);
        let mut redirect_budget = client.redirect_budget;
        if request.route.mode == Mode::Block {
            redirect_budget.max_redirects = Some(0);
        }
        // A request that came back from Redis has no digest.
        let digest = request.body_digest();
        let has_digest = request.body.len() == 0 || digest != Fingerprint::default();
        Chain {
            route: request.route.clone(),
            method: head.method.clone(),
            target: head.target.clone(),
            began,
            family: client.family,
            redirect_budget,
            is_navigation,
            body: has_digest.then_some(digest),
            is_query_erased: false,
            has_range: head.fields.get("range").is_some(),
            request_id: head.request_id.clone(),
            error_format: ErrorFormat::of(head.fields.iter()),
            extras: Default::default(),
        }
    }

    /// A request's client, and whether that is a browser which loads a page.
    pub fn client_of(head: &Head, clients: &[Profile]) -> (Client, bool) {
        let user_agent = head.fields.get("user-agent").unwrap_or_default();
        let is_navigation = Chain::is_navigation(user_agent, head.fields.all("accept"));
        let client = Client::of(
            clients,
            |it| head.fields.get(it),
            &head.method,
            is_navigation,
        );
        (client, is_navigation)
    }

    pub fn new_id(&self) -> Id {
        match self.is_navigation {
            true => Id::for_page(random(), self.is_reloadable()),
            false => Id::new(random(), false),
        }
    }

    /// Whether the client could be sent to the original URL to ask again, with no harm done.
    pub fn is_reloadable(&self) -> bool {
        self.keeps_method() && self.route.is_read(&self.method)
    }

    /// Whether the client must not send its request again while that is running.
    pub fn has_effects(&self) -> bool {
        self.route.is_write(&self.method)
    }

    /// Whether a browser is loading a page, as opposed to running a script.
    pub fn is_navigation<'a>(user_agent: &[u8], accept: impl Iterator<Item = &'a [u8]>) -> bool {
        headers::has_member(accept, "text/html")
            && memchr::memmem::find(user_agent, b"Mozilla/").is_some()
    }

    /// Whether the client uses the same method on every hop without being told to.
    pub fn keeps_method(&self) -> bool {
        matches!(self.method, Method::GET | Method::HEAD)
    }
}
