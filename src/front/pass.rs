//! Plain streaming proxying, with no job, queue or joining.

use std::sync::Arc;

use http::header::{self, HeaderMap, HeaderValue};
use http::request::Parts;
use http::{Method, StatusCode, Version};
use hyper::body::Body as _;

use super::context::Front;
use super::cors::{self, Cors};
use super::problem::Problem;
use super::reply::{Outgoing, Reply};
use super::routing::Routed;
use super::tunnel::Tunnel;
use crate::config::{Mode, Route};
use crate::engine::client_body;
use crate::job::FailureKind;
use crate::message::{Body, escape, headers};
use crate::store::Store;
use crate::upstream::{Handshakes, Login, Response, Reuse, SendError};

/// How to forward a request that does not become a job.
pub struct PassThrough {
    protocol: Option<HeaderValue>,
    handshakes: Option<Handshakes>,
    is_preflight: bool,
}

impl PassThrough {
    /// `None` if the request should be a job. `login` comes with the client connection's handshakes.
    pub fn of(
        store: &Store,
        route: &Route,
        head: &Parts,
        login: Option<(Login, &Handshakes)>,
    ) -> Option<PassThrough> {
        let pass_through = PassThrough {
            protocol: requested_protocol(head),
            handshakes: login.map(|(_, handshakes)| handshakes.clone()),
            is_preflight: cors::is_preflight(head),
        };
        let is_passed = route.mode == Mode::Pass
            || pass_through.protocol.is_some()
            // Its challenge is of use only at this URL, and on this connection.
            || matches!(login, Some((Login::Opening, _)))
            || pass_through.is_preflight
            || head.uri.path() == "*"
            || (accepts_only_events(&head.headers) && !needs_job(store, route, head));
        (is_passed && !route.is_batch).then_some(pass_through)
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
        let sent = front
            .engine
            .pass(route, &head, body.unwrap_or_default(), reuse);
        let failure = match sent.await {
            Ok(response) if response.0.status == StatusCode::SWITCHING_PROTOCOLS => {
                match self.switch(response).await {
                    Some(outgoing) => return Reply::Now(outgoing),
                    None => FailureKind::Broken.because("it switched protocols unasked"),
                }
            }
            Ok((mut response, mut body)) => {
                if self.is_preflight {
                    response.edit(|headers| cors.extend_preflight(headers));
                }
                let (method, status) = (&head.method, response.status.as_u16());
                tracing::debug!(route = route.name, %method, path = &*head.path_for_log(), status, "passed");
                if let Some(splice) = body.offer_splice() {
                    response.extensions.insert(splice);
                }
                // The rest of the client's upload will not be read.
                let closes = body.is_early() && status >= 300;
                let (route, target) = (route.clone(), head.target);
                let body = match write {
                    Some(write) => client_body(write.until_end_of(body).await, route, target),
                    None => client_body(body, route, target),
                };
                let mut outgoing = Outgoing::relayed(response, body);
                if closes {
                    (outgoing.headers_mut())
                        .insert(header::CONNECTION, HeaderValue::from_static("close"));
                }
                return Reply::Now(outgoing);
            }
            Err(SendError::Upload(fault)) => return Problem::from(fault).response(&cors).into(),
            Err(SendError::Upstream(failure)) => failure,
        };
        tracing::warn!(
            route = route.name,
            method = %head.method,
            path = &*head.path_for_log(),
            code = %failure.kind.code(),
            cause = failure.cause.as_deref(),
            "passed request failed"
        );
        let (kind, is_write) = (failure.kind, claim.is_write);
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

fn needs_job(store: &Store, route: &Route, head: &Parts) -> bool {
    route.concurrency.is_some()
        || route.upstream.has_limits()
        || store.is_paused(&route.name)
        || route.callback.is_some()
        || (route.idempotency && head.headers.contains_key("idempotency-key"))
}

fn accepts_only_events(request: &HeaderMap) -> bool {
    let mut accepted = headers::members(headers::values(request, header::ACCEPT)).peekable();
    accepted.peek().is_some() && accepted.all(|it| headers::is_named(it, "text/event-stream"))
}
