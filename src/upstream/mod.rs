//! Sends requests to upstreams, over pooled connections.

mod connection;
mod dial;
mod download;
mod health;
mod login;
mod pool;
mod prefix;
mod receivers;
mod redirect;
mod request;
mod resolve;
mod response;
mod rewrite;
mod server;
mod servers;
mod transport;

use std::future::poll_fn;
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use http::Method;
use hyper::body::Body as _;
use prometheus::IntCounter;

pub use download::{Download, Upgraded};
pub use health::Health;
pub use login::{Handshakes, Login, Reservation};
pub use receivers::Receivers;
pub use redirect::SamePath;
#[cfg(any(test, fuzzing))]
pub use response::{Framing, Options, Parsed, Scanner};
pub use servers::{ServerHealth, Target};

use crate::clock::Moment;
use crate::config::{Config, Route};
use crate::job::{Failure, FailureKind, ServerId, ServerSet};
use crate::message::{Body, Fields, Head, ResponseHead, UploadFault};
use connection::Connection;
use download::Ending;
use login::{Reservations, Reserved};
use pool::Home;
use servers::{Observer, Servers};

/// A pooled connection that closes later than this was not stale: the upstream had the request.
const STALE_WITHIN: Duration = Duration::from_secs(2);
/// How long a failed call waits to hear whether a server that was down has come back.
const LONGEST_RECHECK: Duration = Duration::from_secs(1);

pub struct Upstreams {
    servers: Arc<Servers>,
    reservations: Reservations,
    irregular_responses: IntCounter,
}

/// Counts a passed request against its server until dropped.
struct Passing<'a>(&'a AtomicUsize);

/// Which connections a request may use. One that carries a login never uses a pooled one.
#[derive(Clone, Copy)]
pub enum Reuse<'a> {
    /// Any pooled one. If that proves stale, the request is made again. It must have no body.
    Repeatable,
    /// One that is very unlikely to be stale, since the request cannot be sent twice.
    Once,
    /// The one on which this client's login has begun, or else a new one.
    Login(&'a Handshakes),
}

pub type Response = (ResponseHead, Download);

pub enum SendError {
    Upstream(Failure),
    /// The client did not finish the body that was being passed on.
    Upload(UploadFault),
}

impl Upstreams {
    pub fn new(irregular_responses: IntCounter, observer: Observer) -> Upstreams {
        Upstreams {
            servers: Servers::new(observer),
            reservations: Reservations::default(),
            irregular_responses,
        }
    }

    pub fn configure(&self, config: &Config, apply: impl FnOnce(ServerSet)) -> io::Result<()> {
        self.servers.configure(config, apply)
    }

    pub fn health(&self, config: &Config) -> Vec<ServerHealth> {
        self.servers.report(config)
    }

    /// The server that a job's slot is on, or another if a reload has removed that one.
    pub fn target(&self, route: &Route, server: ServerId) -> Result<Target, Failure> {
        let destination = self.servers.of_any(route)?;
        Ok(
            match destination
                .servers
                .iter()
                .position(|it| it.config.id == server)
            {
                Some(index) => Target { destination, index },
                None => destination.least_busy(&[]),
            },
        )
    }

    /// Takes the failure of a call that `began` then as news of its server. Returns whether another is up.
    pub async fn note_failure(&self, target: &Target, failure: &Failure, began: Moment) -> bool {
        let tried = [target.server().pool.id];
        self.next_target(target, failure, &tried, began)
            .await
            .is_some()
    }

    /// The least busy server that is up and not among `tried`, after a call to `failed` has failed.
    async fn next_target(
        &self,
        failed: &Target,
        failure: &Failure,
        tried: &[usize],
        began: Moment,
    ) -> Option<Target> {
        let limit = match failure.kind {
            FailureKind::Unreachable => {
                (failed.route().connect_timeout).saturating_sub(began.elapsed())
            }
            FailureKind::Broken => failed.route().connect_timeout,
            _ => return None,
        };
        self.servers.note_failure(failed.server(), failure);
        let limit = limit.min(LONGEST_RECHECK);
        let Some(destination) = self.servers.of(failed.route()) else {
            // Nothing checks a removed route's servers, so this is its jobs' only backoff.
            tokio::time::sleep(limit).await;
            return None;
        };
        let is_up = destination.has_other_server(tried, limit).await;
        is_up.then(|| destination.least_busy(tried))
    }

    /// Sends a request that is no job to the least busy server, and to another if that is safe after a failure.
    pub async fn pass(
        &self,
        route: &Route,
        head: &Head,
        mut body: Body,
        reuse: Reuse<'_>,
    ) -> Result<Response, SendError> {
        let (mut target, mut tried) = (self.servers.of_any(route)?.least_busy(&[]), Vec::new());
        let had_body = !body.is_end_stream();
        loop {
            let (began, passing) = (Moment::now(), Passing::new(&target));
            let failure = match self.send(&target, head, &mut body, reuse).await {
                Err(SendError::Upstream(failure)) => failure,
                sent => return sent,
            };
            drop(passing);
            let is_whole = !had_body || !body.is_end_stream();
            let is_unsent = failure.kind == FailureKind::Unreachable && is_whole;
            if !is_unsent && !matches!(reuse, Reuse::Repeatable) {
                self.servers.note_failure(target.server(), &failure);
                return Err(failure.into());
            }
            tried.push(target.server().pool.id);
            let next = Box::pin(self.next_target(&target, &failure, &tried, began)).await;
            target = next.ok_or(failure)?;
        }
    }

    /// Returns once the response's head has arrived. `body` is taken only when there is a connection.
    pub async fn send(
        &self,
        target: &Target,
        head: &Head,
        body: &mut Body,
        reuse: Reuse<'_>,
    ) -> Result<Response, SendError> {
        let mut waited = Duration::ZERO;
        if !target.server().health.is_up() {
            let (began, route) = (Moment::now(), target.route());
            let limit = route.connect_timeout.min(route.timeout / 2);
            Box::pin(target.server().clear_call(limit)).await?;
            waited = began.elapsed();
        }
        let options = response::Options {
            is_head: head.method == Method::HEAD,
            keeps_spelling: target.destination.keeps_spelling,
        };
        let (login, has_body) = (
            Login::of(head.fields.all("authorization")),
            !body.is_end_stream(),
        );
        let (mut home, mut idle) = self.find_connection(target, head, login, reuse);
        loop {
            let may_be_stale =
                idle.is_some() && login.is_none() && matches!(reuse, Reuse::Repeatable);
            let reused_at = may_be_stale.then(Moment::now);
            let mut connection = match idle.take() {
                Some(connection) => connection,
                None => Box::pin(dial(target, waited)).await?,
            };
            connection.begin(target, head, std::mem::take(body));
            let mut response = match poll_fn(|cx| connection.poll_head(cx, options)).await {
                Ok(response) => response,
                Err(_)
                    if !connection.has_answered
                        && reused_at.is_some_and(|at| at.elapsed() < STALE_WITHIN) =>
                {
                    continue;
                }
                Err(error) => return Err(error),
            };
            if !target.server().health.is_up() {
                self.servers.note_response(target.server());
            }
            match login {
                Some(login) if login.goes_on_after(&response.head) => {
                    return Box::pin(
                        self.receive_challenge(target, head, response, connection, home),
                    )
                    .await;
                }
                Some(_) => {
                    login::deny_persistence(&mut response.head.fields);
                    home = Home::Nowhere;
                }
                None => {}
            }
            return Ok(self.receive(target, head, has_body, response, connection, home));
        }
    }

    /// Sets aside the connection on which a client's login has begun, for the job that `request` will be.
    pub fn reserve(
        &self,
        route: &Route,
        request: &mut Fields,
        handshakes: &Handshakes,
    ) -> Reservation {
        let key = self.servers.of(route).map(|it| it.login_key());
        let reserved = Reserved {
            connection: key.and_then(|key| handshakes.0.lock().remove(&key)),
            handshakes: handshakes.clone(),
            until: Instant::now() + route.queue_timeout,
        };
        self.reservations.add(reserved, request)
    }

    /// For a job that has ended, and may never have been sent.
    pub fn release(&self, request: &Head) {
        self.reservations.take(&request.fields);
    }

    /// Closes connections that a server has closed or that nothing has used for long, and keeps names current.
    pub fn tidy(&self) {
        for server in self.servers.all() {
            server.pool.close_unused();
            server.dialer.refresh_addresses();
        }
        self.reservations.expire();
    }

    /// Where the request's connection belongs, and an open one if there is one that it may use.
    fn find_connection(
        &self,
        target: &Target,
        head: &Head,
        login: Option<Login>,
        reuse: Reuse,
    ) -> (Home, Option<Box<Connection>>) {
        let (server, key) = (target.server(), || target.destination.login_key());
        let home = match reuse {
            Reuse::Login(handshakes) => Home::Handshake(handshakes.clone(), key()),
            _ if login.is_none() => {
                let home = server.pool.home();
                let connection = home.take(matches!(reuse, Reuse::Repeatable));
                return (home, connection.filter(|it| server.dialer.is_current(it)));
            }
            // A batch's part has no reservation, nor has a job that another process admitted.
            _ => {
                return self.reservations.take(&head.fields).map_or(
                    (Home::Nowhere, None),
                    |mut it| {
                        let connection = it.connection.take_if(|it| it.is_idle());
                        (Home::Handshake(it.handshakes, key()), connection)
                    },
                );
            }
        };
        let connection = home.take(false);
        (home, connection)
    }

    /// An upstream may send its challenge early, and reads the rest of the body before the next message.
    async fn receive_challenge(
        &self,
        target: &Target,
        request: &Head,
        response: response::Parsed,
        mut connection: Box<Connection>,
        home: Home,
    ) -> Result<Response, SendError> {
        if response.keeps_alive {
            poll_fn(|cx| connection.poll_send(cx)).await?;
        }
        Ok(self.receive(target, request, false, response, connection, home))
    }

    fn receive(
        &self,
        target: &Target,
        request: &Head,
        has_body: bool,
        response: response::Parsed,
        connection: Box<Connection>,
        mut home: Home,
    ) -> Response {
        let (route, mut head) = (target.route(), response.head);
        if let Some(cause) = response.irregularity {
            self.irregular_responses.inc();
            tracing::debug!(
                route = route.name,
                request_id = request.id_text(),
                cause,
                "a response breaks HTTP's rules, so its connection is not reused"
            );
        }
        if !response.keeps_alive || response.irregularity.is_some() {
            home = Home::Nowhere;
        }
        if response.has_addresses {
            if let (307 | 308, Some(location)) = (head.status.as_u16(), head.fields.get("location"))
                && let Some(next) = redirect::same_path(target, request, location)
            {
                head.extensions.insert(next);
            }
            head.edit(|headers| rewrite::response(target, request, headers));
        }
        let ending = Ending {
            allows_bare_close: route.upstream.tls.is_legacy,
            allows_reset: match head.status.as_u16() {
                400..500 => has_body,
                500.. => !connection.has_sent_all(),
                _ => false,
            },
        };
        (
            head,
            Download::new(connection, response.framing, home, ending),
        )
    }
}

/// A slow connection has the other servers checked meanwhile. So if all are silent, that is known when it
/// times out, and the request need not wait for each in turn.
async fn dial(target: &Target, waited: Duration) -> Result<Box<Connection>, Failure> {
    let (server, route) = (target.server(), target.route());
    let left = Route::latest_connection(route.timeout).saturating_sub(waited);
    let limit = route.connect_timeout.min(left);
    let check_others = async {
        tokio::time::sleep(limit / 4).await;
        let others = target
            .destination
            .servers
            .iter()
            .filter(|it| it.pool.id != server.pool.id);
        others
            .filter(|it| it.health.is_up())
            .for_each(|it| it.health.check_soon());
        std::future::pending().await
    };
    tokio::select! {
        biased;
        connected = server.dialer.dial(limit) => connected.map_err(|it| server.unreachable(it)),
        never = check_others, if target.destination.servers.len() > 1 => never,
    }
}

impl Passing<'_> {
    /// `None` where there is no choice of server, and so no need to count.
    fn new(target: &Target) -> Option<Passing<'_>> {
        let count = &target.server().passing;
        (target.destination.servers.len() > 1).then(|| {
            count.fetch_add(1, Ordering::Relaxed);
            Passing(count)
        })
    }
}

impl Drop for Passing<'_> {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Ordering::Relaxed);
    }
}

impl From<Failure> for SendError {
    fn from(failure: Failure) -> SendError {
        SendError::Upstream(failure)
    }
}

impl From<SendError> for Failure {
    fn from(error: SendError) -> Failure {
        match error {
            SendError::Upstream(failure) => failure,
            SendError::Upload(fault) => FailureKind::Broken.because(fault),
        }
    }
}
