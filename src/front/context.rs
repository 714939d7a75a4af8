//! What all requests share: the engine, the live config, and the little that the front remembers.

use std::net::IpAddr;
use std::sync::{Arc, Once};

use http::Response;
use http::header::FORWARDED;
use http::request::Parts;

use super::links::Urls;
use super::problem::{self, Problem};
use super::send_back::SentBack;
use super::status;
use crate::config::{Config, Live, Route};
use crate::engine::Engine;
use crate::job::Id;
use crate::message::headers::X_FORWARDED_FOR;
use crate::message::{Caller, Chain, Inbound, Upload};
use crate::metrics::{Metrics, Outcome};
use crate::store::{Answer, Status};

pub struct Front {
    pub(super) engine: Arc<Engine>,
    pub(super) config: Arc<Live>,
    /// No reload changes this path, since clients hold URLs that contain it.
    pub(super) pending_path: String,
    pub(super) sent_back: SentBack,
    untrusted_proxy_warning: Once,
    no_address_warning: Once,
}

impl Front {
    pub fn new(engine: Arc<Engine>, config: Arc<Live>) -> Front {
        problem::CODES
            .iter()
            .for_each(|code| engine.metrics.add_error(code));
        Front {
            engine,
            pending_path: config.load().pending_path.clone(),
            config,
            sent_back: SentBack::new(),
            untrusted_proxy_warning: Once::new(),
            no_address_warning: Once::new(),
        }
    }

    /// Lets the engine make calls on one more thread.
    pub fn add_thread(&self, runtime: tokio::runtime::Handle) {
        self.engine.add_thread(runtime);
    }

    pub fn metrics(&self) -> &Metrics {
        &self.engine.metrics
    }

    /// Counts a response in the metrics. The server calls this before it writes each one.
    pub fn count<B>(&self, response: &Response<B>) {
        let code = response.extensions().get::<problem::Code>();
        (self.engine.metrics).responded(response.status(), code.map(|it| it.0));
    }

    pub(super) fn count_answer(&self, route: &Route, answer: &Answer) {
        if answer.saved_call {
            self.engine.metrics.call_saved(&route.name, answer.source);
        }
    }

    /// Counts an error that a client gets although its job has not failed, and gives it back.
    pub(super) fn own_error(&self, route: &Route, problem: Problem) -> Problem {
        self.engine.metrics.outcome(&route.name, Outcome::OwnError);
        problem
    }

    /// For a status document that is being sent.
    pub(super) fn note_sent(&self, status: &Status, id: Id) {
        if status::would_deliver(status, id) {
            self.engine.store.delivered_in_status(id);
        }
    }

    pub(super) fn urls<'a>(&'a self, chain: &'a Chain, id: Id) -> Urls<'a> {
        Urls {
            chain,
            pending_path: &self.pending_path,
            id,
        }
    }

    pub(super) fn upload(&self, body: Inbound, limit: u64) -> Result<Upload, Problem> {
        Ok(Upload::new(
            body,
            limit,
            self.config.load().limits.read_timeout,
        )?)
    }

    pub(super) fn caller(&self, config: &Config, peer: Option<IpAddr>, head: &Parts) -> Caller {
        let (forwarding, name) = (&config.forwarding, config.forwarding.header_name());
        let header = if forwarding.reads_forwarded() {
            FORWARDED
        } else {
            X_FORWARDED_FOR
        };
        if let Some(peer) = peer
            && head.headers.contains_key(header)
            && !forwarding.trusts(peer)
        {
            self.untrusted_proxy_warning.call_once(|| {
                tracing::warn!(
                    %peer,
                    "{name} came from a peer outside `trusted_proxies`, so its clients all count \
                     as one address; list it there if it is your gateway"
                );
            });
        }
        let caller = Caller::of(peer, &head.headers, forwarding);
        if !caller.has_address() {
            self.no_address_warning.call_once(|| {
                tracing::warn!(
                    "a request has no address, so it shares no call or Idempotency-Key that goes by \
                     one; have your gateway send {name}"
                );
            });
        }
        caller
    }
}
