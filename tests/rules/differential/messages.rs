//! The real configs, requests and responses that the operations stand for.

use std::net::Ipv4Addr;
use std::sync::Arc;
use std::time::Duration;

use crate::config::{Config, Overrides};
use crate::front::{Problem, Routing, build_request};
use crate::message::{Budget, Caller, Head, Kept, Request, Response};

/// Enough for a download to be resumed, and yet kept within its record on Redis.
pub const LARGE_BODY: usize = 33 << 10;
pub const LEASE: Duration = Duration::from_secs(5);

/// What a reload changes. Times are in seconds.
#[derive(Clone, Copy, Debug)]
pub struct Settings {
    pub concurrency: usize,
    pub public_concurrency: usize,
    pub max_queue: usize,
    pub queue_timeout: u64,
    pub timeout: u64,
    pub result_ttl: u64,
    pub cache_ttl: u64,
    pub pool: Pool,
}

/// The settings of the named upstream, and of its routes.
#[derive(Clone, Copy, Debug)]
pub struct Pool {
    pub servers: usize,
    pub server_concurrency: usize,
    pub has_rate: bool,
    pub has_tenants: bool,
}

#[derive(Clone, Copy, Debug)]
pub enum RouteName {
    /// Callers are told apart.
    Private,
    /// Anyone may join anyone, and the route has a cap of its own.
    Public,
    /// Public and cached, on an upstream of its own. Its writes are sent again after a crash.
    Cached,
    Callback,
    /// On the named upstream. Each caller may be a tenant.
    Tenants,
    /// On that upstream too, with no tenants of its own.
    Beside,
}

#[derive(Clone, Copy, Debug)]
pub enum Kind {
    Read,
    FreshRead,
    Write,
    Keyed(u8),
    /// A fresh read of a large result, whose URL stays the same across a crash.
    Download,
    /// The same URL with a `Range`.
    Resume,
}

#[derive(Clone, Copy, Debug)]
pub struct Ask {
    pub route: RouteName,
    pub kind: Kind,
    pub path: u8,
    pub caller: u8,
    pub language: u8,
    /// The client goes away before an answer's last byte.
    pub drops_answer: bool,
}

#[derive(Clone, Copy, Debug)]
pub struct Reply {
    pub status: u16,
    pub sets_cookie: bool,
    pub varies: bool,
}

impl Settings {
    pub const FIRST: Settings = Settings {
        concurrency: 3,
        public_concurrency: 1,
        max_queue: 3,
        queue_timeout: 90,
        timeout: 150,
        result_ttl: 180,
        cache_ttl: 100,
        pool: Pool {
            servers: 2,
            server_concurrency: 1,
            has_rate: false,
            has_tenants: true,
        },
    };

    /// The test plays the upstreams itself, so nothing connects to these addresses.
    pub fn config(self, store: &str) -> Config {
        let Settings {
            concurrency,
            public_concurrency,
            max_queue,
            queue_timeout,
            timeout,
            result_ttl,
            cache_ttl,
            pool,
        } = self;
        let servers = (0..pool.servers).map(|it| format!("http://127.0.0.1:901{it}"));
        let (servers, server_concurrency) = (Vec::from_iter(servers), pool.server_concurrency);
        let rate = if pool.has_rate { "rate = '12/m'" } else { "" };
        let tenant = match pool.has_tenants {
            true => "tenant = 'header:Authorization'\ntenant_max_queue = 4",
            false => "",
        };
        let text = format!(
            r#"{store}
            upstream = "http://127.0.0.1:9000"
            callback_base = "http://127.0.0.1:8080"
            concurrency = {concurrency}
            max_queue = {max_queue}
            queue_timeout = "{queue_timeout}s"
            timeout = "{timeout}s"
            result_ttl = "{result_ttl}s"
            idempotency = true
            identity = ["header:Authorization"]

            [[route]]
            path = "/Private"

            [[route]]
            path = "/Public"
            identity = []
            concurrency = {public_concurrency}

            [[route]]
            path = "/Cached"
            upstream = "http://127.0.0.1:9001"
            identity = []
            cache_ttl = "{cache_ttl}s"
            rerun_interrupted = true

            [[route]]
            path = "/Callback"
            [route.callback]

            [[route]]
            path = "/Tenants"
            upstream = "pool"
            max_queue = 9
            {tenant}

            [[route]]
            path = "/Beside"
            upstream = "pool"

            [upstreams.pool]
            servers = {servers:?}
            server_concurrency = {server_concurrency}
            {rate}
            "#
        );
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, text).unwrap();
        Config::load(Some(file.path()), &Overrides::default()).unwrap()
    }
}

impl Ask {
    /// `client` tells plain writes apart, and `run` the reads of one process from those of the next.
    pub fn request(
        self,
        config: &Config,
        budget: &Budget,
        client: usize,
        run: usize,
    ) -> Arc<Request> {
        let path = format!("/{:?}/{}", self.route, self.path);
        let read = || http::Request::get(format!("{path}?run={run}"));
        let request = match self.kind {
            Kind::Read => read(),
            Kind::FreshRead => read().header("cache-control", "no-cache"),
            // A condition keeps it from joining a read of another run, and not from being resumed.
            Kind::Download => http::Request::get(&path)
                .header("cache-control", "no-cache")
                .header("if-range", format!("\"run-{run}\"")),
            Kind::Resume => http::Request::get(&path).header("range", format!("bytes={client}-")),
            Kind::Write => http::Request::post(format!("{path}?client={client}")),
            Kind::Keyed(key) => {
                http::Request::post(&path).header("idempotency-key", format!("key-{key}"))
            }
        };
        let request = request
            .header("host", "api.example")
            .header("authorization", format!("caller-{}", self.caller))
            .header("accept-language", ["en", "fr"][usize::from(self.language)]);
        let (head, ()) = request.body(()).unwrap().into_parts();
        let address = Ipv4Addr::new(192, 0, 2, self.caller).into();
        let caller = Caller::of(Some(address), &head.headers, &config.forwarding);
        let routing = Routing::find(config, &head, &path, caller).ok();
        let request = routing.and_then(|it| {
            build_request(
                budget,
                it,
                Head {
                    request_id: Some(format!("client-{client}").as_str().into()),
                    ..Head::of(&head)
                },
                Default::default(),
                |_| Problem::NoRoom,
            )
            .ok()
        });
        request.expect("the request is sound")
    }
}

impl Reply {
    pub const PLAIN: Reply = Reply {
        status: 200,
        sets_cookie: false,
        varies: false,
    };

    pub fn head(self) -> http::response::Parts {
        let mut response = http::Response::builder().status(self.status);
        if self.sets_cookie {
            response = response.header("set-cookie", "session=1");
        }
        if self.varies {
            response = response.header("vary", "accept-language");
        }
        response.body(()).unwrap().into_parts().0
    }

    pub fn response(self, budget: &Budget, body: String) -> Arc<Response> {
        let response = Response::kept(budget, self.head().into(), Kept::Memory(body.into()));
        response.unwrap().into()
    }
}

/// A request as the upstream sees it.
pub fn describe(request: &Request) -> String {
    let head = request.head.to_parts();
    let values = Vec::from_iter(head.headers.values().map(|it| it.to_str().unwrap()));
    format!("{} {} {}", head.method, head.uri, values.join(" "))
}
