//! Settings, from flags, `LONGHOLD_*` variables and the file, in that order of precedence.

mod admin;
mod batch;
mod callback;
mod client;
mod default_store;
mod edits;
mod file;
mod forwarding;
mod gateway;
mod limits;
mod listen;
mod lookalikes;
mod matcher;
mod page;
mod partitions;
mod path_pattern;
mod redis;
mod redis_url;
#[cfg(test)]
mod reference;
mod reload;
mod retry;
mod route;
mod route_ids;
mod routes;
mod secret;
mod server;
mod source;
mod storage;
mod tls;
mod upstream;
mod values;
mod waits;
mod webhooks;
mod words;

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use http::request::Parts;
use rustls::sign::CertifiedKey;

pub use admin::Admin;
pub use batch::Batch;
pub use callback::{
    Callback, Credential, Place, ProgressPlaces, Signature, SignatureEncoding, Total, Vendor,
};
pub use client::{Client, Following, Profile, RedirectBody, RedirectBudget, UNKNOWN_CLIENT};
pub use default_store::StateFolder;
pub use edits::Edits;
pub use forwarding::{ForwardedHeader, Forwarding};
pub use gateway::{Gateway, Pad};
pub use limits::Limits;
pub use listen::Listen;
pub use page::Page;
pub use partitions::PartitionId;
pub use path_pattern::{ANY_SEGMENT, PathPattern, normal_path};
pub use redis::{ConcurrencyScope, Redis};
pub use redis_url::{RedisAddress, RedisUrl, Topology};
pub use reload::Live;
pub use retry::Retry;
pub use route::{HopUrl, IdentityPart, Mode, Route};
pub use secret::Secret;
pub use server::Server;
pub use source::{ConfigError, Overrides};
pub use storage::{Storage, StoreKind};
pub use upstream::Upstream;
pub use values::{PublicPrefix, parse_time};
pub use webhooks::{Prefix, WebhookKey, Webhooks};
pub use words::{BUILT_IN_WORDS, Words};

use route_ids::RetiredRoute;
use source::{Reader, Section};

#[derive(Debug)]
pub struct Config {
    pub listen: Listen,
    pub threads: usize,
    pub pending_path: String,
    pub header_case: HeaderCase,
    pub cors_origins: Vec<String>,
    pub forwarding: Arc<Forwarding>,
    /// Calls at once on each upstream.
    pub concurrency: usize,
    pub storage: Storage,
    pub drain_timeout: Duration,
    pub limits: Limits,
    pub admin: Option<Admin>,
    pub tls: Option<Arc<CertifiedKey>>,
    pub log_format: LogFormat,
    pub access_log: bool,
    /// In order of precedence.
    pub routes: Vec<Arc<Route>>,
    /// Newest first.
    pub retired: Vec<RetiredRoute>,
    pub batch: Option<Batch>,
    pub webhooks: Webhooks,
    pub page: Arc<Page>,
    /// In order of precedence: the operator's, then the built-in ones.
    pub clients: Arc<[Profile]>,
    /// Settings that work, but probably not as meant.
    pub warnings: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum HeaderCase {
    Title,
    Preserve,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LogFormat {
    Text,
    Json,
}

pub struct RouteMatch<'a> {
    pub route: &'a Arc<Route>,
    /// The path would match another route if the upstream took it literally.
    pub is_ambiguous: bool,
}

impl Config {
    /// The error lists every fault in the settings, not only the first.
    pub fn load(file: Option<&Path>, overrides: &Overrides) -> Result<Config, ConfigError> {
        let reader = Reader::open(file, overrides)?;
        let config = Config::read(&reader.top());
        reader
            .finish()
            .map(|warnings| Config { warnings, ..config })
    }

    /// Reads only the settings that `longhold jobs` needs to find the jobs. The address is
    /// `listen`, if that is set and the default store is in use, since its file is named after the
    /// address.
    pub fn load_store_settings(
        file: Option<&Path>,
        overrides: &Overrides,
        needs_admin: impl FnOnce(&Storage) -> bool,
    ) -> Result<(Storage, Option<Listen>, Option<Admin>), ConfigError> {
        let reader = Reader::open(file, overrides)?;
        let storage = Storage::read(&reader.top());
        let admin = needs_admin(&storage).then(|| Admin::read(&reader.top()));
        let listen = (storage.store == StoreKind::Default).then(|| Listen::read(&reader.top()));
        (reader.finish()).map(|_| (storage, listen.flatten(), admin.flatten()))
    }

    fn read(top: &Section) -> Config {
        let concurrency = top.get("concurrency", values::positive).unwrap_or(512);
        let header_cases = [
            ("title", HeaderCase::Title),
            ("preserve", HeaderCase::Preserve),
        ];
        let log_formats = [("text", LogFormat::Text), ("json", LogFormat::Json)];
        let clients: Arc<[_]> = Profile::read_all(top).into();
        let pending_path = top
            .get("pending_path", values::own_path)
            .unwrap_or("/pending".into());
        let callback_base = top.get("callback_base", values::callback_base);
        let hook_url = callback_base.map(|base| format!("{base}{pending_path}"));
        let storage = Storage::read(top);
        let mut routes = routes::read_all(top, concurrency, hook_url, storage.is_shared());
        let longest_call = routes.iter().map(|route| route.timeout).max();
        let batch = Batch::read(top, &mut routes);
        let forwarding = Arc::new(Forwarding::read(top));
        let secrets = routes.iter().flat_map(|it| it.matcher.secrets());
        let masked = Arc::from_iter(secrets.map(|(name, secret)| (name.clone(), secret.clone())));
        for route in routes.iter_mut().map(Arc::make_mut) {
            (route.forwarding, route.edits.masked) = (forwarding.clone(), Arc::clone(&masked));
            route.clients = clients.clone();
        }
        let mut config = Config {
            listen: Listen::read(top).unwrap_or(Listen::DEFAULT),
            threads: top.get("threads", values::threads).unwrap_or(0),
            pending_path,
            header_case: top
                .get("header_case", values::one_of(&header_cases))
                .unwrap_or(HeaderCase::Title),
            cors_origins: top.list("cors_origins", values::origin).unwrap_or_default(),
            forwarding,
            concurrency,
            limits: Limits::read(top),
            admin: Admin::read(top),
            tls: tls::read(top),
            log_format: top
                .get("log_format", values::one_of(&log_formats))
                .unwrap_or(LogFormat::Text),
            access_log: top.get("access_log", values::boolean).unwrap_or(false),
            storage,
            drain_timeout: top
                .get("drain_timeout", values::time)
                .or(longest_call)
                .unwrap_or_default(),
            retired: Vec::new(),
            routes,
            batch,
            webhooks: Webhooks::read(top),
            page: Arc::new(Page::read(top)),
            clients,
            warnings: Vec::new(),
        };
        if config.storage.is_shared() && config.header_case == HeaderCase::Preserve {
            let cause = "Redis does not keep the spelling of header names, so `header_case` \
                         applies only to what does not have to wait there";
            top.warn("header_case", cause);
        }
        if config.observes() && config.admin.is_none() {
            let cause = "what mode \"observe\" finds is read from the admin listener, which is off; \
                         give --admin-listen ADDR, or set `listen` in [admin]";
            top.warn("mode", cause);
        }
        config
            .forwarding
            .check_request_id_header(&config.routes, top);
        if let (Some(admin), Listen::Tcp(public)) = (&config.admin, &config.listen) {
            admin.check_port_differs(*public, top);
        }
        top.reject_unknown_keys();
        config.identify_routes();
        config
    }

    /// `path` is the request's path as [`normal_path`] gives it.
    pub fn route_for(&self, request: &Parts, path: &str) -> Option<RouteMatch<'_>> {
        let first = |path| {
            let mut routes = self.routes.iter();
            routes.find(|route| !route.is_batch && route.matcher.matches(request, path))
        };
        let route = first(path)?;
        let literal = request.uri.path();
        let is_ambiguous =
            literal != path && first(literal).is_none_or(|it| !Arc::ptr_eq(it, route));
        Some(RouteMatch {
            route,
            is_ambiguous,
        })
    }

    pub fn observes(&self) -> bool {
        self.routes.iter().any(|it| it.mode == Mode::Observe)
    }

    /// The route to use for a stored job whose own route is no longer in the config.
    pub fn nearest_route(&self, name: &str) -> &Arc<Route> {
        let named = self.routes.iter().find(|route| route.name == name);
        let last = || self.routes.iter().rfind(|route| !route.is_batch);
        named.or_else(last).expect("a config has a route")
    }

    /// The route of a batch as a whole, which must stay off the disk if any part must.
    pub fn batch_route(&self, may_persist: bool) -> Option<&Arc<Route>> {
        let mut routes = self.routes.iter();
        routes.find(|route| route.is_batch && (may_persist || !route.persist))
    }
}
