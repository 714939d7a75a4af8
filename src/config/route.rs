//! A route: which requests it takes, and how they are treated.

use std::borrow::Cow;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use http::{HeaderName, Method};

use super::file::Value;
use super::matcher::Matcher;
use super::partitions::PartitionId;
use super::source::Section;
use super::{
    Callback, Edits, Forwarding, Gateway, Pad, Profile, PublicPrefix, Retry, Upstream, Vendor,
    values,
};
use crate::job::{RouteId, RouteLimits, Work};
use crate::message::url;

#[derive(Clone, Debug)]
pub struct Route {
    pub id: RouteId,
    /// Its settings as the rules of a job's life know them.
    pub limits: Arc<RouteLimits>,
    /// Where Redis keeps its new jobs.
    pub partition: PartitionId,
    pub name: String,
    pub matcher: Matcher,
    /// This route only holds the settings of whole batches, and never calls its upstream.
    pub is_batch: bool,
    pub upstream: Upstream,
    pub preserve_host: bool,
    pub edits: Edits,
    pub retry: Option<Retry>,
    pub mode: Mode,
    pub hold: Duration,
    pub first_hold: Duration,
    pub gateway: Gateway,
    pub pad: Option<Pad>,
    pub max_wait: Option<Duration>,
    pub hop_url: HopUrl,
    pub public_prefix: PublicPrefix,
    pub respond_async: bool,
    /// `callback_base` and `pending_path`, under which an upstream reaches its jobs.
    pub hook_url: Option<String>,
    pub callback: Option<Callback>,
    pub timeout: Duration,
    pub connect_timeout: Duration,
    pub result_ttl: Duration,
    /// The route's own cap on calls at once. The cap on its upstream applies as well.
    pub concurrency: Option<usize>,
    pub max_queue: usize,
    pub queue_timeout: Duration,
    /// The parts of a request that say whose it is. This is empty if only other routes of the upstream
    /// have tenants, so that the route takes its turn as one.
    pub tenant: Option<Vec<IdentityPart>>,
    pub tenant_max_queue: Option<usize>,
    pub coalesce_methods: Vec<Method>,
    pub identity: Option<Vec<IdentityPart>>,
    pub ignore_query: Vec<String>,
    /// A digest of `identity` and `ignore_query`. It is part of every read's key, so that a result
    /// is never shared across a change of either.
    pub sharing_rules: [u8; 32],
    /// The top-level forwarding settings, which decide a caller's address and site.
    pub forwarding: Arc<Forwarding>,
    /// The top-level client profiles, which name a request's client in history.
    pub clients: Arc<[Profile]>,
    pub idempotency: bool,
    pub cache_ttl: Duration,
    /// `cache_ttl` holds even for a response that says it is stale sooner.
    pub cache_force: bool,
    pub persist: bool,
    pub rerun_interrupted: bool,
    pub max_request_body: u64,
    pub max_response_body: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    Redirect,
    Async,
    Block,
    Pass,
    /// Like `Pass`, and notes what `Redirect` would have done.
    Observe,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum HopUrl {
    Pending,
    Same,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum IdentityPart {
    Header(HeaderName),
    Cookie(String),
    Address,
}

const MODES: [(&str, Mode); 5] = [
    ("redirect", Mode::Redirect),
    ("async", Mode::Async),
    ("block", Mode::Block),
    ("pass", Mode::Pass),
    ("observe", Mode::Observe),
];
pub(super) const NEEDS_TENANT: &str =
    r#"`tenant_max_queue` needs `tenant`, such as "header:X-Tenant""#;
const HOP_URLS: [(&str, HopUrl); 2] = [("pending", HopUrl::Pending), ("same", HopUrl::Same)];

impl Mode {
    pub fn has_jobs(self) -> bool {
        !matches!(self, Mode::Pass | Mode::Observe)
    }

    pub fn name(self) -> &'static str {
        let named = MODES.iter().find(|(_, mode)| *mode == self);
        named.map_or("", |(name, _)| name)
    }
}

impl fmt::Display for IdentityPart {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            IdentityPart::Header(name) => write!(f, "header:{name}"),
            IdentityPart::Cookie(name) => write!(f, "cookie:{name}"),
            IdentityPart::Address => f.write_str("address"),
        }
    }
}

impl Route {
    pub fn is_read(&self, method: &Method) -> bool {
        self.coalesce_methods.contains(method)
    }

    /// The path of `target`, or the route's own where requests must stay off the disk: a path can be
    /// as private as the rest of a request.
    pub fn path_to_show<'a>(&'a self, target: &'a str) -> Cow<'a, str> {
        match self.persist {
            true => url::path_for_log(target),
            false => self.matcher.path().into(),
        }
    }

    pub fn is_write(&self, method: &Method) -> bool {
        !self.is_read(method) && method != Method::OPTIONS
    }

    /// The route of a whole batch, with the top-level settings. It needs no timeout, since each
    /// part has that of its own route.
    pub(super) fn for_batches(top: &Section, path: &str, unused: &Upstream) -> Option<Route> {
        let matcher = Matcher::for_path(path);
        let route = Route::read(top, "batch".into(), matcher, Some(unused.clone()))?;
        Some(Route {
            is_batch: true,
            mode: match route.mode.has_jobs() {
                true => route.mode,
                false => Mode::Block,
            },
            timeout: values::LONGEST_TIME,
            coalesce_methods: Vec::new(),
            ..route
        })
    }

    /// A call that has no connection must fail as unsent, before `timeout` fails it as one that may have run.
    pub fn latest_connection(timeout: Duration) -> Duration {
        timeout - timeout / 10
    }

    pub fn vendor(&self) -> Option<&Vendor> {
        self.callback.as_ref()?.vendor.as_ref()
    }

    pub fn work(&self) -> Work {
        match (self.is_batch, &self.callback) {
            (true, _) => Work::Batch,
            (false, Some(_)) => Work::Callback,
            (false, None) => Work::Call,
        }
    }

    /// `None` without a usable upstream. Every other key is checked all the same.
    pub(super) fn read(
        section: &Section,
        name: String,
        matcher: Matcher,
        upstream: Option<Upstream>,
    ) -> Option<Route> {
        let time = |key, seconds| {
            let time = section.get(key, values::nonzero_time);
            time.unwrap_or(Duration::from_secs(seconds))
        };
        let flag = |key, default| section.get(key, values::boolean).unwrap_or(default);
        let size = |key, default| section.get(key, values::size).unwrap_or(default);

        let gateway = Gateway::read(section);
        let hold = (section.get("hold", values::nonzero_time))
            .or(gateway.usual_hold())
            .unwrap_or(Duration::from_secs(25));
        let is_https = upstream.as_ref().is_some_and(Upstream::has_https);
        let identity = section.list("identity", identity_part);
        let tenant = section.get("tenant", tenant);
        let ignore_query = (section.list("ignore_query", values::name)).unwrap_or_default();
        let timeout = time("timeout", 15 * 60);
        let route = Route {
            id: RouteId::default(),
            limits: Arc::default(),
            partition: PartitionId::FIRST,
            name,
            edits: Edits::read(section, &matcher),
            retry: Retry::read(section),
            matcher,
            is_batch: false,
            respond_async: flag("respond_async", true),
            hook_url: None,
            callback: None,
            preserve_host: flag("preserve_host", !is_https),
            mode: (section.get("mode", values::one_of(&MODES))).unwrap_or(Mode::Redirect),
            hold,
            first_hold: section.get("first_hold", values::time).unwrap_or(hold),
            gateway,
            pad: section.get("pad", Pad::parse).flatten(),
            max_wait: section.get("max_wait", values::nonzero_time),
            hop_url: (section.get("hop_url", values::one_of(&HOP_URLS))).unwrap_or(HopUrl::Pending),
            public_prefix: (section.get("public_prefix", values::public_prefix))
                .unwrap_or_default(),
            timeout,
            connect_timeout: time("connect_timeout", 5).min(Route::latest_connection(timeout)),
            result_ttl: time("result_ttl", 30 * 60),
            concurrency: None,
            max_queue: section.get("max_queue", values::count).unwrap_or(10_000),
            queue_timeout: time("queue_timeout", 60 * 60),
            tenant_max_queue: (section.get("tenant_max_queue", values::count))
                .filter(|_| tenant.is_some()),
            tenant,
            coalesce_methods: (section.list("coalesce_methods", values::method))
                .unwrap_or(vec![Method::GET, Method::HEAD]),
            sharing_rules: sharing_rules(identity.as_deref(), &ignore_query),
            forwarding: Arc::default(),
            clients: Arc::default(),
            identity,
            ignore_query,
            idempotency: flag("idempotency", false),
            cache_ttl: section.get("cache_ttl", values::time).unwrap_or_default(),
            cache_force: flag("cache_force", false),
            persist: flag("persist", true),
            rerun_interrupted: flag("rerun_interrupted", false),
            max_request_body: size("max_request_body", 100 << 20),
            max_response_body: size("max_response_body", 256 << 20),
            upstream: upstream?,
        };
        route.check(section);
        Some(route)
    }

    /// Refuses settings that cannot work together.
    fn check(&self, section: &Section) {
        self.gateway.check_hold(section, "hold", self.hold);
        (self.gateway).check_hold(section, "first_hold", self.first_hold);
        if self.pad.is_some() && !self.gateway.allows_trickle() && section.has_own("pad") {
            let cause = "`pad` does nothing without a `gateway_idle_timeout` that is shorter than any \
                         `gateway_timeout`, since only that gateway lets a padded response go on";
            section.warn("pad", cause);
        }
        if self.idempotency && !section.has("identity") {
            let cause = "`idempotency` needs `identity`, such as [\"header:Authorization\"], \
                         so that one caller's key cannot fetch another's result";
            section.fault("idempotency", cause);
        }
        if !self.cache_ttl.is_zero() && self.coalesce_methods.is_empty() {
            let cause = "`cache_ttl` applies to reads, and `coalesce_methods` names none";
            fault_if_set_on_route(section, "cache_ttl", cause);
        }
        if self.retry.is_some() && self.coalesce_methods.is_empty() {
            let cause = "`retry` applies to reads, and `coalesce_methods` names none";
            fault_if_set_on_route(section, "retry", cause);
        }
        if !section.has("tenant") {
            fault_if_set_on_route(section, "tenant_max_queue", NEEDS_TENANT);
        }
        if !self.mode.has_jobs() {
            for (key, is_set) in [
                ("idempotency", self.idempotency),
                ("retry", self.retry.is_some()),
                ("pad", self.pad.is_some()),
                ("tenant", self.tenant.is_some()),
                ("cache_ttl", !self.cache_ttl.is_zero()),
            ] {
                if is_set {
                    self.report_need_for_jobs(section, key);
                }
            }
        }
    }

    /// For a key that is set although the route has no jobs. A dry run may have the keys that it will need.
    pub(super) fn report_need_for_jobs(&self, section: &Section, key: &str) {
        match self.mode {
            Mode::Observe if key == "pad" => {}
            Mode::Observe => section.warn(
                key,
                format!(
                    "`{key}` does nothing while route `{}` has mode \"observe\"",
                    self.name
                ),
            ),
            _ => fault_if_set_on_route(section, key, &needs_jobs(key, self.mode)),
        }
    }
}

/// Reports a fault only if the route sets `key` itself. An inherited value that does not suit the
/// route is ignored.
fn fault_if_set_on_route(section: &Section, key: &str, cause: &str) {
    if section.inherits() && section.has_own(key) {
        section.fault(key, cause);
    }
}

pub(super) fn needs_jobs(key: &str, mode: Mode) -> String {
    let mode = mode.name();
    format!("`{key}` cannot work with mode \"{mode}\", which has no jobs; use \"block\"")
}

fn sharing_rules(identity: Option<&[IdentityPart]>, ignore_query: &[String]) -> [u8; 32] {
    let identity = identity.map(|parts| Vec::from_iter(parts.iter().map(IdentityPart::to_string)));
    blake3::hash(
        serde_json::json!([identity, ignore_query])
            .to_string()
            .as_bytes(),
    )
    .into()
}

fn tenant(value: &Value) -> Result<Vec<IdentityPart>, String> {
    let part = |it: &Value| {
        request_part(
            it,
            r#""header:NAME", "cookie:NAME" or "address", or a list of those"#,
        )
    };
    match value {
        Value::List(_) | Value::Typed(_) => value.items(part),
        _ => Ok(vec![part(value)?]),
    }
}

fn identity_part(value: &Value) -> Result<IdentityPart, String> {
    request_part(
        value,
        r#"a list of "header:NAME", "cookie:NAME" or "address""#,
    )
}

fn request_part(value: &Value, wanted: &str) -> Result<IdentityPart, String> {
    value.parsed(wanted, |text| {
        let (kind, name) = text.split_once(':').unwrap_or((text, ""));
        let token = values::header_name(name);
        match kind.trim().to_lowercase().as_str() {
            "header" => token.map(IdentityPart::Header),
            "cookie" => token.map(|_| IdentityPart::Cookie(name.trim().into())),
            "address" if name.is_empty() => Some(IdentityPart::Address),
            _ => None,
        }
    })
}
