//! Sends requests to upstreams, over pooled connections.

mod connection;
mod dial;
mod download;
mod login;
mod pool;
mod redirect;
mod request;
mod response;
mod rewrite;
mod transport;

use std::future::poll_fn;
use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use arc_swap::ArcSwap;
use foldhash::HashMap;
use http::Method;
use hyper::body::Body as _;
use prometheus::IntCounter;

pub use download::{Download, Upgraded};
pub use login::{Handshakes, Login, Reservation};
pub use redirect::SamePath;
#[cfg(any(test, fuzzing))]
pub use response::{Framing, Options, Parsed, Scanner};

use crate::clock::Moment;
use crate::config::{Config, HeaderCase, Route};
use crate::job::{Failure, FailureKind, RouteId};
use crate::message::{Body, Fields, Head, ResponseHead, UploadFault};
use connection::Connection;
use dial::Dialer;
use download::Ending;
use login::{Reservations, Reserved};
use pool::{Home, Pool};

/// A pooled connection that closes later than this was not stale: the upstream had the request.
const STALE_WITHIN: Duration = Duration::from_secs(2);

pub struct Upstreams {
    pools: ArcSwap<Pools>,
    reservations: Reservations,
    irregular_responses: IntCounter,
}

#[derive(Default)]
struct Pools {
    /// Routes with one upstream share a pool.
    by_route: HashMap<RouteId, Arc<Pool>>,
    keeps_spelling: bool,
}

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
    pub fn new(irregular_responses: IntCounter) -> Upstreams {
        Upstreams {
            pools: ArcSwap::default(),
            reservations: Reservations::default(),
            irregular_responses,
        }
    }

    /// Keeps the pools that are still needed, with their connections.
    pub fn configure(&self, config: &Config) -> io::Result<()> {
        let old = self.pools.load();
        let mut by_route = HashMap::<_, Arc<Pool>>::default();
        for route in config.all_routes() {
            let mut known = by_route.values().chain(old.by_route.values());
            let pool = match known.find(|it| it.dialer.serves(&route.upstream)) {
                Some(pool) => pool.clone(),
                None => Pool::new(Dialer::new(&route.upstream)?).into(),
            };
            by_route.insert(route.id, pool);
        }
        self.pools.store(Arc::new(Pools {
            by_route,
            keeps_spelling: config.header_case == HeaderCase::Preserve,
        }));
        Ok(())
    }

    /// Returns once the response's head has arrived.
    pub async fn send(
        &self,
        route: &Route,
        head: &Head,
        mut body: Body,
        reuse: Reuse<'_>,
    ) -> Result<Response, SendError> {
        let (pool, keeps_spelling) = {
            let pools = self.pools.load();
            (pools.of(route)?, pools.keeps_spelling)
        };
        let options = response::Options {
            is_head: head.method == Method::HEAD,
            keeps_spelling,
        };
        let (login, has_body) = (
            Login::of(head.fields.all("authorization")),
            !body.is_end_stream(),
        );
        let (mut home, mut idle) = self.find_connection(&pool, head, login, reuse);
        loop {
            let may_be_stale =
                idle.is_some() && login.is_none() && matches!(reuse, Reuse::Repeatable);
            let reused_at = may_be_stale.then(Moment::now);
            let mut connection = match idle.take() {
                Some(connection) => connection,
                None => Box::pin(pool.dialer.dial(route.connect_timeout)).await?,
            };
            connection.begin(route, head, std::mem::take(&mut body));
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
            match login {
                Some(login) if login.goes_on_after(&response.head) => {
                    return Box::pin(
                        self.receive_challenge(route, head, response, connection, home),
                    )
                    .await;
                }
                Some(_) => {
                    login::deny_persistence(&mut response.head.fields);
                    home = Home::Nowhere;
                }
                None => {}
            }
            return Ok(self.receive(route, head, has_body, response, connection, home));
        }
    }

    /// Sets aside the connection on which a client's login has begun, for the job that `request` will be.
    pub fn reserve(
        &self,
        route: &Route,
        request: &mut Fields,
        handshakes: &Handshakes,
    ) -> Reservation {
        let pool = self.pools.load().by_route.get(&route.id).map(|it| it.id);
        let reserved = Reserved {
            connection: pool.and_then(|pool| handshakes.0.lock().remove(&pool)),
            handshakes: handshakes.clone(),
            until: Instant::now() + route.queue_timeout,
        };
        self.reservations.add(reserved, request)
    }

    /// For a job that has ended, and may never have been sent.
    pub fn release(&self, request: &Head) {
        self.reservations.take(&request.fields);
    }

    /// Closes connections that the upstream has closed or that nothing has used for long.
    pub fn close_unused(&self) {
        (self.pools.load().by_route.values()).for_each(|it| it.close_unused());
        self.reservations.expire();
    }

    /// Where the request's connection belongs, and an open one if there is one that it may use.
    fn find_connection(
        &self,
        pool: &Pool,
        head: &Head,
        login: Option<Login>,
        reuse: Reuse,
    ) -> (Home, Option<Box<Connection>>) {
        let home = match reuse {
            Reuse::Login(handshakes) => Home::Handshake(handshakes.clone(), pool.id),
            _ if login.is_none() => pool.home(),
            // A batch's part has no reservation, nor has a job that another process admitted.
            _ => {
                return self.reservations.take(&head.fields).map_or(
                    (Home::Nowhere, None),
                    |mut it| {
                        let connection = it.connection.take_if(|it| it.is_idle());
                        (Home::Handshake(it.handshakes, pool.id), connection)
                    },
                );
            }
        };
        let connection = home.take(matches!(reuse, Reuse::Repeatable));
        (home, connection)
    }

    /// An upstream may send its challenge early, and reads the rest of the body before the next message.
    async fn receive_challenge(
        &self,
        route: &Route,
        request: &Head,
        response: response::Parsed,
        mut connection: Box<Connection>,
        home: Home,
    ) -> Result<Response, SendError> {
        if response.keeps_alive {
            poll_fn(|cx| connection.poll_send(cx)).await?;
        }
        Ok(self.receive(route, request, false, response, connection, home))
    }

    fn receive(
        &self,
        route: &Route,
        request: &Head,
        has_body: bool,
        response: response::Parsed,
        connection: Box<Connection>,
        mut home: Home,
    ) -> Response {
        let mut head = response.head;
        if let Some(cause) = response.irregularity {
            self.irregular_responses.inc();
            tracing::debug!(
                route = route.name,
                cause,
                "a response breaks HTTP's rules, so its connection is not reused"
            );
        }
        if !response.keeps_alive || response.irregularity.is_some() {
            home = Home::Nowhere;
        }
        if response.has_addresses {
            if let (307 | 308, Some(location)) = (head.status.as_u16(), head.fields.get("location"))
                && let Some(next) = redirect::same_path(route, request, location)
            {
                head.extensions.insert(next);
            }
            head.edit(|headers| rewrite::response(route, request, headers));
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

impl Pools {
    /// A request that has outlasted its retired route gets a pool of its own.
    fn of(&self, route: &Route) -> Result<Arc<Pool>, Failure> {
        if let Some(pool) = self.by_route.get(&route.id) {
            return Ok(pool.clone());
        }
        let dialer = Dialer::new(&route.upstream);
        Ok(Pool::new(dialer.map_err(|it| FailureKind::Unreachable.because(it))?).into())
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
