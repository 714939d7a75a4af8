//! Sends requests to upstreams, over pooled connections.

mod connection;
mod dial;
mod download;
mod login;
mod pool;
mod rewrite;

use std::error::Error as _;
use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use arc_swap::ArcSwap;
use foldhash::HashMap;
use http::request::Parts;
use http::{Request, Response};

pub use connection::Upgraded;
pub use download::Download;
pub use login::Handshakes;

use crate::config::{Config, HeaderCase, Route};
use crate::job::{Failure, FailureKind, RouteId};
use crate::message::{Body, Head, UploadFault, headers};
use connection::Connection;
use dial::Dialer;
use login::Login;
use pool::{Home, Pool};

/// A pooled connection that closes later than this was not stale: the upstream had the request.
const STALE_WITHIN: Duration = Duration::from_secs(2);

#[derive(Default)]
pub struct Upstreams(ArcSwap<Pools>);

#[derive(Default)]
struct Pools {
    /// Routes with one upstream share a pool.
    by_route: HashMap<RouteId, Arc<Pool>>,
    preserve_case: bool,
}

/// Which connections a request may use.
pub enum Reuse<'a> {
    /// Any pooled one. If that proves stale, the request is made again from this head.
    Repeatable(&'a Head),
    /// One that is very unlikely to be stale, since the request cannot be sent twice.
    Once,
    /// The one on which this client's login has begun, or else a new one.
    Login(&'a Handshakes),
}

pub enum SendError {
    Upstream(Failure),
    /// The client did not finish the body that was being passed on.
    Upload(UploadFault),
}

impl Upstreams {
    /// Keeps the pools that are still needed, with their connections.
    pub fn configure(&self, config: &Config) -> io::Result<()> {
        let (old, preserve_case) = (self.0.load(), config.header_case == HeaderCase::Preserve);
        let mut by_route = HashMap::<_, Arc<Pool>>::default();
        for route in config.all_routes() {
            let mut known = by_route.values().chain(old.by_route.values());
            let pool = match known.find(|it| it.dialer.serves(&route.upstream)) {
                Some(pool) => pool.clone(),
                None => Pool::new(Dialer::new(&route.upstream, preserve_case)?).into(),
            };
            by_route.insert(route.id, pool);
        }
        self.0.store(Arc::new(Pools {
            by_route,
            preserve_case,
        }));
        Ok(())
    }

    /// Returns once the response's head has arrived.
    pub async fn send(
        &self,
        route: &Route,
        mut head: Box<Parts>,
        mut body: Body,
        reuse: Reuse<'_>,
    ) -> Result<Response<Download>, SendError> {
        let pool = self.0.load().of(route)?;
        let login = Login::of(&head.headers);
        let mut home = match reuse {
            Reuse::Login(handshakes) => Home::Handshake(handshakes.clone(), pool.id),
            // A batch's part, for one, may carry a login too.
            _ if login.is_some() => Home::Nowhere,
            Reuse::Repeatable(_) | Reuse::Once => pool.home(),
        };
        let mut idle = home.take(matches!(reuse, Reuse::Repeatable(_)));
        rewrite::request(route, &mut head)?;
        loop {
            let reused_at = idle.is_some().then(Instant::now);
            let mut connection = match idle.take() {
                Some(connection) => connection,
                None => Box::pin(pool.dialer.dial(route.connect_timeout)).await?,
            };
            let mut error = match connection.send(Request::from_parts(*head, body)).await {
                Ok(mut response) => {
                    if login.is_some_and(|it| !it.goes_on_after(&response)) {
                        login::deny_persistence(response.headers_mut());
                        home = Home::Nowhere;
                    }
                    return receive(route, response, connection, home);
                }
                Err(error) => error,
            };
            (head, body) = match (reused_at, error.take_message(), &reuse) {
                (Some(_), Some(never_sent), _) => {
                    let (head, body) = never_sent.into_parts();
                    (Box::new(head), body)
                }
                (Some(at), None, Reuse::Repeatable(head))
                    if at.elapsed() < STALE_WITHIN && !error.error().is_parse() =>
                {
                    let mut head = Box::new(head.to_parts());
                    rewrite::request(route, &mut head)?;
                    (head, Body::default())
                }
                (None, Some(_), _) => {
                    return Err(FailureKind::Unreachable.because("closed on arrival").into());
                }
                (_, None, _) => return Err(error.into_error().into()),
            };
        }
    }

    /// Closes pooled connections that the upstream has closed or that nothing has used for long.
    pub fn close_unused(&self) {
        self.0
            .load()
            .by_route
            .values()
            .for_each(|it| it.close_unused());
    }
}

impl Pools {
    /// A request that has outlasted its retired route gets a pool of its own.
    fn of(&self, route: &Route) -> Result<Arc<Pool>, Failure> {
        if let Some(pool) = self.by_route.get(&route.id) {
            return Ok(pool.clone());
        }
        let dialer = Dialer::new(&route.upstream, self.preserve_case);
        Ok(Pool::new(dialer.map_err(|it| FailureKind::Unreachable.because(it))?).into())
    }
}

fn receive(
    route: &Route,
    response: Response<hyper::body::Incoming>,
    connection: Box<Connection>,
    home: Home,
) -> Result<Response<Download>, SendError> {
    let mut response = response.map(|body| Download::new(body, connection, home));
    if headers::has_foreign_coding(response.headers()) {
        return Err(FailureKind::Broken
            .because("unknown transfer coding")
            .into());
    }
    rewrite::response(route, &mut response);
    Ok(response)
}

fn broken(error: &hyper::Error) -> Failure {
    match error.source() {
        Some(cause) => FailureKind::Broken.because(format_args!("{error}: {cause}")),
        None => FailureKind::Broken.because(error),
    }
}

impl From<Failure> for SendError {
    fn from(failure: Failure) -> SendError {
        SendError::Upstream(failure)
    }
}

impl From<hyper::Error> for SendError {
    fn from(error: hyper::Error) -> SendError {
        match error.source().and_then(|cause| cause.downcast_ref()) {
            Some(fault) => SendError::Upload(*fault),
            None => SendError::Upstream(broken(&error)),
        }
    }
}
