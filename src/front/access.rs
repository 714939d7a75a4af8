//! The access log: one line for each request, once its response has gone or its client has.

use std::net::{IpAddr, Ipv6Addr};
use std::sync::{Arc, OnceLock};
use std::time::Instant;

use http::header::USER_AGENT;
use http::request::Parts;
use http::{Method, Request, Version};

use super::problem;
use super::reply::Outgoing;
use crate::config::Config;
use crate::message::{Body, Caller, Chain, RequestId, method_for_log, url};

const LONGEST_TEXT: usize = 512;

/// One line of the log, which is written when this value is dropped.
pub struct Line {
    own_id: RequestId,
    chain_id: ChainId,
    client: Option<IpAddr>,
    method: Method,
    path: Box<str>,
    version: Version,
    user_agent: Option<Box<str>>,
    arrived: Instant,
    status: Option<u16>,
    code: Option<&'static str>,
    bytes: u64,
}

/// The id of the request that began the chain, once a hop has found its ticket.
#[derive(Clone, Default)]
struct ChainId(Arc<OnceLock<RequestId>>);

/// Has the line of a request for one of `chain`'s URLs show that chain's id.
pub fn note_chain(request: &Parts, chain: &Chain) {
    if let (Some(ChainId(shown)), Some(id)) = (request.extensions.get(), &chain.request_id) {
        shown.get_or_init(|| id.clone());
    }
}

impl Line {
    pub fn begin<B>(
        request: &mut Request<B>,
        own_id: RequestId,
        peer: Option<IpAddr>,
        config: &Config,
    ) -> Box<Line> {
        let chain_id = ChainId::default();
        request.extensions_mut().insert(chain_id.clone());
        let shown = |text: &str| {
            let text = url::for_log(text);
            text[..text.floor_char_boundary(LONGEST_TEXT)].into()
        };
        let caller = Caller::of(peer, request.headers(), &config.forwarding);
        let user_agent = request.headers().get(USER_AGENT);
        Box::new(Line {
            own_id,
            chain_id,
            client: (caller.has_address()).then(|| Ipv6Addr::from(caller.address).to_canonical()),
            method: request.method().clone(),
            path: shown(&url::without_path_parameters(request.uri().path())),
            version: request.version(),
            user_agent: user_agent.map(|it| shown(&String::from_utf8_lossy(it.as_bytes()))),
            arrived: Instant::now(),
            status: None,
            code: None,
            bytes: 0,
        })
    }

    pub fn attach(mut self: Box<Self>, mut outgoing: Outgoing) -> Outgoing {
        let response = outgoing.response;
        self.status = Some(response.status().as_u16());
        self.code = response.extensions().get::<problem::Code>().map(|it| it.0);
        outgoing.response = response.map(|body| Body::watched(body, |sent| self.end(sent.bytes)));
        outgoing
    }

    fn end(mut self, bytes: u64) {
        self.bytes = bytes;
    }
}

impl Drop for Line {
    fn drop(&mut self) {
        let request_id = self.chain_id.0.get().unwrap_or(&self.own_id).to_string();
        // A gateway gives each hop an id of its own, by which its log can be matched with this one.
        let hop_id = match &self.own_id {
            RequestId::Given(id) if ***id != *request_id => Some(&***id),
            _ => None,
        };
        tracing::info!(
            target: "access",
            client = self.client.map(tracing::field::display),
            method = %method_for_log(&self.method),
            path = &*self.path,
            protocol = ?self.version,
            status = self.status,
            code = self.code.map(tracing::field::display),
            bytes = self.bytes,
            duration_ms = self.arrived.elapsed().as_millis() as u64,
            user_agent = self.user_agent.as_deref(),
            request_id,
            hop_request_id = hop_id,
            "access"
        );
    }
}
