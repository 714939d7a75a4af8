//! Sorts each request of a connection into one for longhold itself, a passed one or a job.

use std::convert::Infallible;
use std::net::IpAddr;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Instant;

use futures_util::FutureExt;
use http::header::{AUTHORIZATION, USER_AGENT};
use http::request::Parts;
use http::{HeaderValue, Method, Request, Response};
use http_body_util::Either;
use hyper::body::Incoming;

use super::context::Front;
use super::cors::{self, Cors};
use super::forwarding_headers::Peer;
use super::hop::HopAction;
use super::hop_request::Hop;
use super::links::{Link, LinkKind};
use super::page::Again;
use super::prefer::Prefer;
use super::problem::Problem;
use super::reply::{Outgoing, Pending, Reply, map_outgoing};
use super::request_body::after_discarding_body;
use super::returning::ClientKey;
use super::routing::{Routed, Routing};
use super::tag::Tag;
use super::{access, api, browser, forward, hooks, pass, spans, submit, webhook};
use crate::config::{Config, normal_path};
use crate::message::{Body, Caller, Inbound, RequestId, headers, references};
use crate::upstream::{Handshakes, Login};

#[derive(Clone)]
pub struct Session {
    front: Arc<Front>,
    peer: Peer,
    /// Set from the first login that authenticates a whole connection.
    handshakes: Option<Handshakes>,
}

impl Session {
    pub fn new(front: Arc<Front>, peer: Option<IpAddr>) -> Session {
        Session {
            front,
            peer: Peer::new(peer),
            handshakes: None,
        }
    }

    fn dispatch(
        &mut self,
        config: &Arc<Config>,
        request: Request<Incoming>,
        request_id: RequestId,
        cors: &Cors,
    ) -> Result<Pending<Reply>, Problem> {
        let (front, arrived) = (&self.front, Instant::now());
        let (mut head, body) = request.map(Either::Left).into_parts();
        forward::check(&mut head)?;
        if let Some(link) = Link::parse(&head.uri, &front.pending_path) {
            match link.kind {
                _ if cors::is_preflight(&head) => {
                    return Ok(at_once(cors.preflight(&head.headers)));
                }
                LinkKind::Api(action) => {
                    return api::serve(
                        front,
                        action,
                        link.id,
                        Box::new(head),
                        body,
                        request_id,
                        cors,
                    );
                }
                LinkKind::Hook(hook) => {
                    return Ok(hooks::serve_own(front.clone(), hook, link.id, head, body));
                }
                LinkKind::Unknown => return Err(Problem::UnknownId),
                LinkKind::Wait(wait) => {
                    let caller = Caller::of(self.peer.address, &head.headers, &config.forwarding);
                    let user_agent = head.headers.get(USER_AGENT).map(HeaderValue::as_bytes);
                    let hop = Hop {
                        client: ClientKey::of(caller, user_agent),
                        front: front.clone(),
                        id: link.id,
                        link: wait,
                        head: Box::new(head),
                        cors: cors.clone(),
                        arrived,
                    };
                    return Ok(self.follow(hop, body, request_id));
                }
            }
        }
        self.forward(config, &mut head, body, request_id, cors, arrived)
    }

    fn follow(&mut self, mut hop: Hop, body: Inbound, request_id: RequestId) -> Pending<Reply> {
        let session = hop.may_be_new().then(|| {
            // The copy must share the handshakes, since a login's next message comes to this session.
            self.handshakes.get_or_insert_default();
            self.clone()
        });
        Box::pin(async move {
            let reply = match (hop.resolve(body).await, session) {
                (Ok(HopAction::Hold(hold, body)), _) => {
                    let limit = hold.chain.route.max_request_body;
                    after_discarding_body(
                        &hop.front,
                        &hop.head.method,
                        body,
                        limit,
                        &hop.cors,
                        async { hold.reply() },
                    )
                }
                (Ok(HopAction::Respond(response)), _) => return response.into(),
                (Ok(HopAction::Refuse(chain)), _) => {
                    access::note_chain(&hop.head, &chain);
                    let mut outgoing = Problem::NotAHop.response(&hop.cors).into();
                    let page_load = browser::is_navigation(&hop.head).then_some(Again::Never);
                    Tag::of_chain(&chain, &hop.front.config.load(), page_load).apply(&mut outgoing);
                    return Reply::Now(outgoing);
                }
                (Ok(HopAction::NewRequest(clean, body)), Some(mut session)) => {
                    hop.head.uri = clean;
                    let config = hop.front.config.load();
                    let (prefix, target) = (hop.public_prefix(), hop.head.uri.to_string());
                    // The client takes the response to be for the URL with the old id in it.
                    let fix_references = move |mut outgoing: Outgoing| {
                        references::resolve(outgoing.headers_mut(), &prefix, &target);
                        outgoing
                    };
                    let reply = session.forward(
                        &config,
                        &mut hop.head,
                        body,
                        request_id,
                        &hop.cors,
                        hop.arrived,
                    );
                    reply.map(|reply| map_outgoing(reply, fix_references))
                }
                (Ok(HopAction::NewRequest(..)), None) => Err(Problem::JobLost),
                (Err(Problem::JobLost), _) => Err(hop.front.refuse_lost_hop(&hop.head, request_id)),
                (Err(problem), _) => Err(problem),
            };
            match reply {
                Ok(reply) => reply.await,
                Err(problem) => problem.response(&hop.cors).into(),
            }
        })
    }

    /// Serves a request that holds no id: a vendor's callback, a passed request or a new job.
    fn forward(
        &mut self,
        config: &Arc<Config>,
        head: &mut Parts,
        body: Inbound,
        request_id: RequestId,
        cors: &Cors,
        arrived: Instant,
    ) -> Result<Pending<Reply>, Problem> {
        let front = &self.front;
        let path = normal_path(head.uri.path());
        if hooks::vendors_at(config, &path).next().is_some() {
            return Ok(hooks::serve_vendor(
                front.clone(),
                config.clone(),
                head.clone(),
                body,
            ));
        }
        let caller = front.caller(config, self.peer.address, head);
        let batch = config.batch.as_ref().filter(|it| it.path == path);
        let routing = match batch.and_then(|_| config.batch_route(true)) {
            Some(_) if cors::is_preflight(head) => {
                return Ok(at_once(cors.listed_preflight(&head.headers)));
            }
            Some(_) if head.method != Method::POST => return Err(Problem::WrongMethod("POST")),
            Some(route) => Routing::on(route, head, &path, caller),
            None => Routing::find(config, head, &path, caller)?,
        };
        let route = &routing.route;
        let body = front.upload(body, route.max_request_body)?;
        let login = Login::of(headers::values(&head.headers, AUTHORIZATION));
        let login = login.map(|it| (it, &*self.handshakes.get_or_insert_default()));
        let pass_through = pass::PassThrough::of(&front.engine.store, route, head, login);
        let webhook = webhook::requested(&head.headers, config, pass_through.is_none())?;
        let browser = browser::take_cookies(&mut head.headers).map(Box::new);
        let takes_prefer = route.respond_async && pass_through.is_none();
        let prefer = takes_prefer.then(|| Prefer::take(&mut head.headers));
        let version = head.version;
        let mut head = forward::rewrite(head, &self.peer, config);
        head.request_id = Some(request_id);
        let traces = front.engine.traces.as_ref();
        let root_span =
            traces.and_then(|it| it.begin_unless_traced(route, &mut head).map(Box::new));
        let reservation =
            (login.filter(|_| pass_through.is_none() && !route.is_batch)).map(|(_, handshakes)| {
                front
                    .engine
                    .reserve_login(route, &mut head.fields, handshakes)
            });
        let routed = Routed {
            routing,
            head,
            body,
            prefer: prefer.unwrap_or_default(),
            browser,
            webhook,
            version,
            arrived,
        };
        let reply: Pending<Reply> = match pass_through {
            Some(pass_through) => Box::pin(pass_through.send(front.clone(), routed, cors.clone())),
            None => match (
                submit::submit(front.clone(), config, routed, cors)?,
                reservation,
            ) {
                (reply, None) => reply,
                (reply, Some(reservation)) => Box::pin(reply.inspect(|reply| {
                    if let Reply::Held(_) = reply {
                        reservation.leave_to_job();
                    }
                })),
            },
        };
        Ok(match root_span {
            Some(span) => map_outgoing(reply, |outgoing| spans::until_sent(*span, outgoing)),
            None => reply,
        })
    }
}

fn at_once(response: Response<Body>) -> Pending<Reply> {
    Box::pin(std::future::ready(response.into()))
}

/// Failures are responses, so the future never fails.
pub struct Replying {
    reply: Pending<Reply>,
    /// For a response that comes at once. One that is held has the tag of its chain.
    tag: Tag,
    line: Option<Box<access::Line>>,
}

impl Future for Replying {
    type Output = Result<Reply, Infallible>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let mut reply = ready!(self.reply.as_mut().poll(cx));
        if let Reply::Now(outgoing) = &mut reply {
            self.tag.apply(outgoing);
        }
        Poll::Ready(Ok(match self.line.take() {
            Some(line) => reply.map(|outgoing| line.attach(outgoing)),
            None => reply,
        }))
    }
}

impl tower::Service<Request<Incoming>> for Session {
    type Response = Reply;
    type Error = Infallible;
    type Future = Replying;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, mut request: Request<Incoming>) -> Replying {
        let config = self.front.config.load();
        let tag = Tag::of(&request, &config);
        let id = || tag.request_id.clone();
        let line = (config.access_log)
            .then(|| access::Line::begin(&mut request, id(), self.peer.address, &config));
        let cors = Cors::of(request.headers(), &config);
        let refuse = |problem: Problem| at_once(problem.response(&cors));
        let reply = self
            .dispatch(&config, request, id(), &cors)
            .unwrap_or_else(refuse);
        Replying { reply, tag, line }
    }
}
