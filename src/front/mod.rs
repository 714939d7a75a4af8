//! HTTP in, engine calls out.

mod access;
mod api;
mod batch;
mod browser;
mod chain;
mod continuation;
mod cors;
mod deliver;
mod download_name;
mod events;
mod forward;
mod forwarding_headers;
#[cfg(any(test, fuzzing))]
#[path = "../../fuzz/checks/mod.rs"]
pub mod fuzz;
mod hooks;
mod hop;
mod links;
mod outage;
mod page;
mod pass;
mod prefer;
mod problem;
mod progress;
mod reload;
mod send_back;
mod session;
mod status;
mod submit;

use std::net::IpAddr;
use std::pin::Pin;
use std::sync::{Arc, Once};
use std::time::Instant;

use futures_util::FutureExt;
use http::Response;
use http::header::FORWARDED;
use http::request::Parts;
use http_body_util::BodyExt;

pub use crate::engine::Receipt;
pub use cors::Cors;
pub use pass::Tunnel;
pub use problem::{Problem, needs_tls, unreadable_head};
pub use session::{Replying, Session};

use crate::config::{Config, Live, Route};
use crate::engine::{Answer, Engine};
use crate::job::{Claim, Id, Join, Work};
use crate::message::headers::X_FORWARDED_FOR;
use crate::message::{Body, Caller, Chain, Inbound, Upload};
use crate::metrics::Metrics;
use links::Urls;
use send_back::SentBack;

pub type Pending<T> = Pin<Box<dyn Future<Output = T> + Send>>;

pub struct Front {
    engine: &'static Engine,
    config: &'static Live,
    /// No reload changes it, since ids that are out lead there.
    pending_path: String,
    sent_back: SentBack,
    untrusted_proxy_warning: Once,
}

pub enum Reply {
    Now(Outgoing),
    /// The request has been read in full, and its response may be long in coming. The future is
    /// small and borrows nothing from the connection.
    Held(Pending<Outgoing>),
}

pub struct Outgoing {
    pub response: Response<Body>,
    /// To confirm once the last byte is written.
    pub receipt: Option<Receipt>,
    /// Takes over the connection after this response.
    pub tunnel: Option<Box<Tunnel>>,
}

/// Where a request goes, and what it may share.
#[derive(Clone)]
struct Routing {
    route: Arc<Route>,
    caller: Caller,
    /// Its `join` is not known until the request has been read.
    claim: Claim,
    may_join: bool,
}

/// A request for an upstream, with its headers as they will be forwarded.
struct Routed {
    routing: Routing,
    head: Box<Parts>,
    body: Upload,
    /// From longhold's own cookie.
    browser: Option<Box<browser::Secret>>,
    arrived: Instant,
}

impl Front {
    pub fn new(engine: &'static Engine, config: &'static Live) -> Front {
        problem::CODES
            .iter()
            .for_each(|code| engine.metrics.add_error(code));
        Front {
            engine,
            config,
            pending_path: config.load().pending_path.clone(),
            sent_back: SentBack::new(),
            untrusted_proxy_warning: Once::new(),
        }
    }

    pub fn metrics(&self) -> &Metrics {
        &self.engine.metrics
    }

    /// For every response that is about to be written.
    pub fn count<B>(&self, response: &Response<B>) {
        let code = response.extensions().get::<problem::Code>();
        (self.engine.metrics).responded(response.status(), code.map(|it| it.0));
    }

    fn count_answer(&self, route: &Route, answer: &Answer) {
        if answer.saved_call {
            self.engine.metrics.call_saved(&route.name, answer.source);
        }
    }

    fn urls<'a>(&'a self, chain: &'a Chain, id: Id) -> Urls<'a> {
        Urls {
            chain,
            pending_path: &self.pending_path,
            id,
        }
    }

    fn upload(&self, body: Inbound, limit: u64) -> Result<Upload, Problem> {
        Ok(Upload::new(
            body,
            limit,
            self.config.load().limits.read_timeout,
        )?)
    }

    fn caller(&self, config: &Config, peer: IpAddr, head: &Parts) -> Caller {
        let (forwarding, name) = (&config.forwarding, config.forwarding.header_name());
        let header = if forwarding.reads_forwarded() {
            FORWARDED
        } else {
            X_FORWARDED_FOR
        };
        if head.headers.contains_key(header) && !forwarding.trusts(peer) {
            self.untrusted_proxy_warning.call_once(|| {
                tracing::warn!(
                    %peer,
                    "{name} came from a peer outside `trusted_proxies`, so its clients all count \
                     as one address; list it there if it is your gateway"
                );
            });
        }
        Caller::of(peer, &head.headers, forwarding)
    }
}

impl Routing {
    /// `path` is the request's path as `normal_path` gives it.
    fn find(config: &Config, head: &Parts, path: &str, caller: Caller) -> Result<Routing, Problem> {
        let matched = config.route_for(head, path).ok_or(Problem::NoRoute)?;
        Ok(Routing {
            may_join: !matched.is_ambiguous,
            ..Routing::on(matched.route, head, path, caller)
        })
    }

    fn on(route: &Arc<Route>, head: &Parts, path: &str, caller: Caller) -> Routing {
        let work = route.work();
        let claim = Claim {
            lane: route.lane,
            // A batch's parts each speak for themselves.
            is_write: route.is_write(&head.method) && work != Work::Batch,
            work,
            join: Join::Never,
            scopes: caller.scopes(path),
        };
        Routing {
            route: route.clone(),
            caller,
            claim,
            may_join: true,
        }
    }
}

/// Changes a response whenever it comes.
fn map_outgoing(
    reply: Pending<Reply>,
    change: impl FnOnce(Outgoing) -> Outgoing + Send + 'static,
) -> Pending<Reply> {
    Box::pin(reply.map(|reply| match reply {
        Reply::Now(outgoing) => Reply::Now(change(outgoing)),
        Reply::Held(answer) => Reply::Held(Box::pin(answer.map(change))),
    }))
}

/// Reads and drops a body that means nothing, such as the one some clients send on every hop.
fn after_body(
    front: &Front,
    body: Inbound,
    limit: u64,
    cors: &Cors,
    reply: impl Future<Output = Reply> + Send + 'static,
) -> Result<Pending<Reply>, Problem> {
    let (mut upload, cors) = (front.upload(body, limit)?, cors.clone());
    Ok(Box::pin(async move {
        while let Some(frame) = upload.frame().await {
            if let Err(fault) = frame {
                return Problem::from(fault).response(&cors).into();
            }
        }
        reply.await
    }))
}

impl From<Response<Body>> for Outgoing {
    fn from(response: Response<Body>) -> Outgoing {
        Outgoing {
            response,
            receipt: None,
            tunnel: None,
        }
    }
}

impl From<Response<Body>> for Reply {
    fn from(response: Response<Body>) -> Reply {
        Reply::Now(response.into())
    }
}
