//! The access log: one line for each request, once its response has gone or its client has.

use std::net::{IpAddr, Ipv6Addr};
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Instant;

use bytes::Bytes;
use http::header::USER_AGENT;
use http::{Method, Request, Version};
use hyper::body::{Frame, SizeHint};

use super::problem;
use super::reply::{Outgoing, Pending, Reply, map_outgoing};
use crate::config::Config;
use crate::message::{Body, BoxError, Caller, url};

const LONGEST_TEXT: usize = 512;

/// One line of the log, which is written when this value is dropped.
pub struct Line {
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

struct Counted(Body, Box<Line>);

impl Line {
    pub fn begin<B>(request: &Request<B>, peer: Option<IpAddr>, config: &Config) -> Box<Line> {
        let shown = |text: &str| {
            let text = url::for_log(text);
            text[..text.floor_char_boundary(LONGEST_TEXT)].into()
        };
        let caller = Caller::of(peer, request.headers(), &config.forwarding);
        let user_agent = request.headers().get(USER_AGENT);
        Box::new(Line {
            client: (caller.has_address()).then(|| Ipv6Addr::from(caller.address).to_canonical()),
            method: request.method().clone(),
            path: shown(request.uri().path()),
            version: request.version(),
            user_agent: user_agent.map(|it| shown(&String::from_utf8_lossy(it.as_bytes()))),
            arrived: Instant::now(),
            status: None,
            code: None,
            bytes: 0,
        })
    }

    pub fn follow(self: Box<Self>, reply: Pending<Reply>) -> Pending<Reply> {
        map_outgoing(reply, |outgoing| self.attach(outgoing))
    }

    fn attach(mut self: Box<Self>, mut outgoing: Outgoing) -> Outgoing {
        let response = outgoing.response;
        self.status = Some(response.status().as_u16());
        self.code = response.extensions().get::<problem::Code>().map(|it| it.0);
        outgoing.response = response.map(|body| Body::stream(Counted(body, self)));
        outgoing
    }
}

impl Drop for Line {
    fn drop(&mut self) {
        tracing::info!(
            target: "access",
            client = self.client.map(tracing::field::display),
            method = %self.method,
            path = &*self.path,
            protocol = ?self.version,
            status = self.status,
            code = self.code.map(tracing::field::display),
            bytes = self.bytes,
            duration_ms = self.arrived.elapsed().as_millis() as u64,
            user_agent = self.user_agent.as_deref(),
            "access"
        );
    }
}

impl hyper::body::Body for Counted {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        let frame = ready!(Pin::new(&mut self.0).poll_frame(cx));
        let data = frame.iter().flatten().filter_map(Frame::data_ref);
        self.1.bytes += data.map(|it| it.len() as u64).sum::<u64>();
        Poll::Ready(frame)
    }

    fn is_end_stream(&self) -> bool {
        self.0.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.0.size_hint()
    }
}
