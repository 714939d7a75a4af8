//! Plain streaming proxying, with no job, queue or joining.

use std::sync::Arc;

use http::header::{self, HeaderMap, HeaderValue};
use http::request::Parts;
use http::{Method, StatusCode, Version};
use hyper::body::Body as _;

use super::context::Front;
use super::cors::{self, Cors};
use super::passed::Passed;
use super::problem::Problem;
use super::reply::{Outgoing, Reply};
use super::routing::Routed;
use super::tunnel::Tunnel;
use crate::config::{Mode, Route};
use crate::job::FailureKind;
use crate::message::{Body, escape, headers};
use crate::store::Store;
use crate::upstream::{Handshakes, Login, Response, Reuse, SendError};

/// How to forward a request that does not become a job.
pub struct PassThrough {
    protocol: Option<HeaderValue>,
    handshakes: Option<Handshakes>,
    is_preflight: bool,
    /// The request would be passed in any mode.
    is_always_passed: bool,
}

impl PassThrough {
    /// `None` if the request should be a job. `login` comes with the client connection's handshakes.
    pub fn of(
        store: &Store,
        route: &Route,
        head: &Parts,
        login: Option<(Login, &Handshakes)>,
    ) -> Option<PassThrough> {
        let is_paused = || store.is_paused(&route.name);
        let is_always_passed =
            why_always_passed(route, head, login.map(|it| it.0), is_paused).is_some();
        ((is_always_passed || !route.mode.has_jobs()) && !route.is_batch).then(|| PassThrough {
            protocol: requested_protocol(head),
            handshakes: login.map(|(_, handshakes)| handshakes.clone()),
            is_preflight: cors::is_preflight(head),
            is_always_passed,
        })
    }

    pub async fn send(self, front: Arc<Front>, request: Routed, cors: Cors) -> Reply {
        let (route, claim) = (&request.routing.route, request.routing.claim);
        let mut head = request.head;
        if let Some(protocol) = &self.protocol {
            head.fields.set("connection", b"Upgrade");
            head.fields
                .set("upgrade", &escape::restore(protocol.as_bytes()));
        }
        let has_body = !request.body.is_end_stream();
        let is_safe = matches!(head.method, Method::GET | Method::HEAD) && !claim.is_write;
        let reuse = match &self.handshakes {
            Some(handshakes) => Reuse::Login(handshakes),
            None if is_safe && !has_body => Reuse::Repeatable,
            None => Reuse::Once,
        };
        let body = has_body.then(|| Body::stream(request.body));

        let write = match claim.is_write {
            true => Some(front.engine.begin_write(claim).await),
            false => None,
        };
        let mut passed = Passed::new(&front, route, head, request.arrived, self.is_always_passed);
        let traced = (front.engine.traces.as_ref()).map(|it| it.call(route, &passed.head));
        let (mut span, traced) = traced.map(|it| (Box::new(it.0), Box::new(it.1))).unzip();
        let head = traced.as_deref().unwrap_or(&passed.head);
        let sent = front
            .engine
            .pass(route, head, body.unwrap_or_default(), reuse)
            .await;
        if let (Some(span), Ok((response, _))) = (&mut span, &sent) {
            span.set_status(response.status.as_u16());
        }
        let failure = match sent {
            Ok(response) if response.0.status == StatusCode::SWITCHING_PROTOCOLS => {
                passed.answered(&response.0);
                match self.switch(response).await {
                    Some(outgoing) => return Reply::Now(passed.ended_with(outgoing)),
                    None => FailureKind::Broken.because("it switched protocols unasked"),
                }
            }
            Ok((mut response, mut body)) => {
                drop(span);
                passed.answered(&response);
                if self.is_preflight {
                    response.edit(|headers| cors.extend_preflight(headers));
                }
                if let Some(splice) = body.offer_splice() {
                    response.extensions.insert(splice);
                }
                // The rest of the client's upload will not be read.
                let closes = body.is_early() && response.status.as_u16() >= 300;
                let body = match write {
                    Some(write) => passed.relay(write.until_end_of(body).await),
                    None => passed.relay(body),
                };
                // A dry run changes nothing that an upstream has sent.
                let id_header = route.forwarding.request_id_header.as_str();
                let is_tagged =
                    route.mode == Mode::Observe && response.fields.get(id_header).is_some();
                let mut outgoing = Outgoing::relayed(response, body);
                outgoing.is_tagged = is_tagged;
                if closes {
                    (outgoing.headers_mut())
                        .insert(header::CONNECTION, HeaderValue::from_static("close"));
                }
                return Reply::Now(outgoing);
            }
            Err(SendError::Upload(fault)) => {
                return Reply::Now(passed.ended_with(Problem::from(fault).response(&cors).into()));
            }
            Err(SendError::Upstream(failure)) => failure,
        };
        let (kind, is_write) = (failure.kind, claim.is_write);
        span.into_iter().for_each(|mut it| it.fail(kind.code()));
        passed.failed(failure);
        Problem::Failed { kind, is_write }.response(&cors).into()
    }

    async fn switch(&self, (head, rest): Response) -> Option<Outgoing> {
        self.protocol.as_ref()?;
        let mut outgoing = Outgoing::relayed(head, Body::default());
        (outgoing.headers_mut()).insert(header::CONNECTION, HeaderValue::from_static("Upgrade"));
        outgoing.tunnel = Some(Box::new(Tunnel(rest.upgraded().await?)));
        Some(outgoing)
    }
}

/// What the request is, if that keeps it from being a job whatever its route's mode.
pub fn why_always_passed(
    route: &Route,
    head: &Parts,
    login: Option<Login>,
    is_paused: impl FnOnce() -> bool,
) -> Option<&'static str> {
    if requested_protocol(head).is_some() {
        Some("it asks for another protocol")
    } else if login == Some(Login::Opening) {
        // Its challenge is of use only at this URL, and on this connection.
        Some("it begins a login of its connection")
    } else if cors::is_preflight(head) {
        Some("it is a CORS preflight")
    } else if head.uri.path() == "*" {
        Some("it is for the whole server")
    } else if accepts_only_events(&head.headers) && !needs_job(route, head) && !is_paused() {
        Some("it accepts only an event stream")
    } else {
        None
    }
}

/// Clients offer h2c and TLS on ordinary requests. Such an upgrade is ignored, since the tunnel
/// would carry more HTTP that no route has matched.
fn requested_protocol(head: &Parts) -> Option<HeaderValue> {
    let protocol = head.headers.get(header::UPGRADE)?;
    let carries_http = |offer: &[u8]| {
        let name = offer.split(|byte| *byte == b'/').next().unwrap_or_default();
        (["h2c", "h2", "http", "tls"].iter()).any(|it| headers::is_named(name, it))
    };
    let is_upgrade = head.version == Version::HTTP_11
        && headers::has_member(
            headers::values(&head.headers, header::CONNECTION),
            "upgrade",
        )
        && !headers::members([protocol.as_bytes()]).any(carries_http);
    is_upgrade.then(|| protocol.clone())
}

fn needs_job(route: &Route, head: &Parts) -> bool {
    route.concurrency.is_some()
        || route.upstream.has_limits()
        || route.callback.is_some()
        || (route.idempotency && head.headers.contains_key("idempotency-key"))
}

fn accepts_only_events(request: &HeaderMap) -> bool {
    let mut accepted = headers::members(headers::values(request, header::ACCEPT)).peekable();
    accepted.peek().is_some() && accepted.all(|it| headers::is_named(it, "text/event-stream"))
}
