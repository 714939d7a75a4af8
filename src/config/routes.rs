//! The list of routes: each `[[route]]` in its order, and then the top level.

use std::sync::Arc;

use super::matcher::Matcher;
use super::route::{NEEDS_TENANT, needs_jobs};
use super::source::Section;
use super::{Callback, Route, Upstream, values};

pub(super) const NEEDS_PERSIST: &str = "`persist = false` cannot work with Redis, which every job \
    passes through and which may write it to disk";

pub(super) fn read_all(
    top: &Section,
    shared_concurrency: usize,
    hook_url: Option<String>,
    is_store_shared: bool,
) -> Vec<Arc<Route>> {
    let check = |section: &Section, route: &Route| {
        if is_store_shared && !route.persist {
            section.fault("persist", NEEDS_PERSIST);
        }
        if !route.mode.has_jobs() && route.upstream.has_limits() {
            let (name, mode, upstream) = (&route.name, route.mode.name(), &route.upstream);
            let cause = format!(
                "route `{name}` has mode \"{mode}\" and so no queue: the `rate` and `server_concurrency` of \
                 [upstreams.{upstream}] do not apply to it"
            );
            section.warn("mode", cause);
        }
    };
    let named = Upstream::read_named(top);
    let mut routes: Vec<Arc<Route>> = Vec::new();
    let sections = top.tables("route");
    if sections.is_empty() && !top.has("upstream") {
        let cause = "no `upstream` is set; give --upstream URL, or set it in the config file";
        top.fault("upstream", cause);
    }
    for mut section in sections {
        let matcher = Matcher::read(&section);
        let name = section.get("name", values::name);
        let name = name.unwrap_or(matcher.path().into());
        let concurrency = section.get("concurrency", values::positive);
        if let Some(earlier) = routes.iter().find(|it| it.matcher.shadows(&matcher)) {
            let earlier = &earlier.name;
            let cause = format!("route `{name}` is never used: `{earlier}` matches first");
            section.warn("path", cause);
        }
        if concurrency.is_some_and(|cap| cap > shared_concurrency) {
            let cause = format!("the top-level `concurrency` ({shared_concurrency}) is lower");
            section.warn(
                "concurrency",
                format!("{cause}, and applies to this route too"),
            );
        }

        section.inherit();
        if !section.has("upstream") {
            let cause = format!("route `{name}` has no `upstream`, and there is no top-level one");
            section.fault("upstream", cause);
        }
        let callback = Callback::read(&section, top.has("callback_base"));
        let upstream = Upstream::read(&section, &named);
        if let Some(route) = Route::read(&section, name, matcher, upstream) {
            check(&section, &route);
            if !route.mode.has_jobs() && callback.is_some() {
                section.fault("callback", needs_jobs("callback", route.mode));
            }
            if !route.mode.has_jobs() && concurrency.is_some() {
                route.report_need_for_jobs(&section, "concurrency");
            }
            if route.retry.is_some() && callback.is_some() && section.has_own("retry") {
                let cause = "`retry` cannot work with a callback, whose request is sent only once";
                section.fault("retry", cause);
            }
            routes.push(Arc::new(Route {
                concurrency,
                callback,
                hook_url: hook_url.clone(),
                ..route
            }));
        }
        section.reject_unknown_keys();
    }
    let fallback = Route::read(
        top,
        "default".into(),
        Matcher::default(),
        Upstream::read(top, &named),
    );
    fallback.iter().for_each(|route| check(top, route));
    routes.extend(fallback.map(|route| Arc::new(Route { hook_url, ..route })));
    if top.has("tenant_max_queue")
        && !top.has("tenant")
        && routes.iter().all(|it| it.tenant.is_none())
    {
        top.fault("tenant_max_queue", NEEDS_TENANT);
    }
    for name in named.iter().filter_map(|it| it.name.as_ref()) {
        if routes
            .iter()
            .all(|it| it.upstream.name.as_ref() != Some(name))
        {
            top.warn(
                "upstreams",
                format!("no route uses [upstreams.{name}]; write upstream = {name:?}"),
            );
        }
    }
    share_turns(&mut routes);
    routes
}

/// Where some route of an upstream has tenants, each of its other routes counts as one tenant. Otherwise
/// a flood on such a route would go before them all.
fn share_turns(routes: &mut [Arc<Route>]) {
    let with_tenants = routes.iter().filter(|it| it.tenant.is_some());
    let upstreams: Vec<_> = with_tenants.map(|it| it.upstream.id()).collect();
    for route in routes
        .iter_mut()
        .filter(|it| upstreams.contains(&it.upstream.id()))
    {
        Arc::make_mut(route).tenant.get_or_insert_default();
    }
}
