//! What `longhold check` says of upstreams: their settings, each server's health, and the queues.

use std::io;
use std::time::Duration;

use super::{section, time};
use crate::cli::remote::Remote;
use crate::cli::table::table;
use crate::config::{Config, IdentityPart, Route, Upstream};
use crate::job::QueueReason;
use crate::upstream::ServerHealth;

/// Someone is waiting at a terminal, so a silent server gets no longer than this.
const LONGEST_WAIT: Duration = Duration::from_secs(2);

pub fn settings(config: &Config) -> Vec<String> {
    let routes = || config.routes.iter().filter(|it| !it.is_batch);
    let lines = [
        section(
            "What routes add:",
            routes().filter_map(|it| line(&it.name, route_settings(it))),
        ),
        section(
            "Named upstreams:",
            routes().filter_map(|it| named_settings(&it.upstream)),
        ),
        section(
            "TLS towards upstreams:",
            routes().filter_map(|it| tls_settings(&it.upstream)),
        ),
    ];
    lines.concat()
}

pub fn state(config: &Config) -> io::Result<Vec<String>> {
    let mut lines = section(
        "Servers, as they answer from here:",
        [health(config)?].into_iter(),
    );
    lines.extend(section("Queues:", queues(config).into_iter()));
    Ok(lines)
}

fn line(subject: &str, settings: impl IntoIterator<Item = Option<String>>) -> Option<String> {
    let settings = Vec::from_iter(settings.into_iter().flatten());
    (!settings.is_empty()).then(|| format!("  {subject}: {}", settings.join("; ")))
}

fn listed(items: impl Iterator<Item = impl ToString>, separator: &str) -> Option<String> {
    let items = Vec::from_iter(items.map(|it| it.to_string()));
    (!items.is_empty()).then(|| items.join(separator))
}

fn route_settings(route: &Route) -> [Option<String>; 6] {
    let (edits, tenant) = (&route.edits, route.tenant.iter().flatten());
    let is_matched = |name| route.matcher.secrets().any(|it| it.0 == name);
    let set = edits
        .set
        .iter()
        .map(|it| &it.0)
        .filter(|it| !is_matched(*it));
    [
        (edits.stripped_prefix.as_ref()).map(|it| format!("strips {it}")),
        listed(set, ", ").map(|it| format!("sets {it}")),
        listed(edits.removed.iter(), ", ").map(|it| format!("removes {it}")),
        route.retry.as_ref().map(|retry| {
            let (on, backoff) = (listed(retry.on.iter(), ", "), time(retry.backoff));
            let (attempts, on) = (retry.attempts, on.unwrap_or_default());
            format!("gives a read {attempts} attempts on {on}, with a backoff from {backoff}")
        }),
        listed(tenant.map(IdentityPart::to_string), " + ")
            .map(|it| format!("tenants take turns by {it}")),
        (route.tenant_max_queue).map(|it| format!("each may queue {it}")),
    ]
}

fn named_settings(upstream: &Upstream) -> Option<String> {
    let settings = [
        listed(upstream.servers.iter(), ", "),
        (upstream.server_concurrency).map(|it| format!("{it} at once on each")),
        upstream.rate.map(|it| format!("at most {it}")),
        (upstream.health_path.as_ref()).map(|it| format!("checked at {it}")),
    ];
    line(upstream.name.as_ref()?, settings)
}

fn tls_settings(upstream: &Upstream) -> Option<String> {
    let tls = &upstream.tls;
    let settings = [
        match tls.extra_roots.len() {
            0 => None,
            1 => Some("trusts 1 more certificate".into()),
            count => Some(format!("trusts {count} more certificates")),
        },
        (tls.identity.is_some()).then(|| "shows a client certificate".into()),
        (tls.is_legacy)
            .then(|| "allows the old TLS 1.2 suites, and a close with no close_notify".into()),
    ];
    line(
        upstream
            .name
            .as_ref()
            .unwrap_or(&upstream.servers[0].origin),
        settings,
    )
}

fn health(config: &Config) -> io::Result<String> {
    let longest = config.routes.iter().map(|it| it.connect_timeout).max();
    let limit = longest.unwrap_or_default().min(LONGEST_WAIT);
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()?;
    let row = |it: ServerHealth| {
        let state = it
            .health
            .outage()
            .map_or("up".into(), |it| format!("down: {}", it.cause));
        let upstream = if it.upstream == it.server {
            "-".into()
        } else {
            it.upstream
        };
        vec![it.server, upstream, state]
    };
    let servers = runtime.block_on(ServerHealth::check_all(config, limit))?;
    let heading = ["server", "upstream", "state"].map(String::from);
    Ok(table("  ", heading.into(), servers.into_iter().map(row)))
}

/// Only a running server knows its queues.
fn queues(config: &Config) -> Vec<String> {
    let Some(admin) = config.admin.clone().filter(|it| it.listen.port() != 0) else {
        return Vec::new();
    };
    let answer = match Remote::new(admin).with_timeout(LONGEST_WAIT).routes() {
        Ok(answer) => answer,
        Err(cause) => return vec![format!("  Unknown, since {cause}")],
    };
    let describe = |route: &serde_json::Value| {
        let reason = route["queue_reason"]
            .as_str()
            .and_then(QueueReason::of_queue_named);
        let reason = reason.or((route["paused"] == true).then_some(QueueReason::Paused))?;
        let load = match (route["queued"].as_u64(), &route["running"]) {
            (Some(queued), running) => format!("{queued} queued and {running} running"),
            (None, _) => "its queue is unknown".into(),
        };
        let name = route["name"].as_str()?;
        Some(format!("  {name}: {load}; {}", reason.explanation()))
    };
    let mut lines = Vec::from_iter(
        answer["routes"]
            .as_array()
            .into_iter()
            .flatten()
            .filter_map(describe),
    );
    if answer["is_store_up"] == false {
        lines.push("  The store is down, so there may be more than is shown here.".into());
    } else if lines.is_empty() {
        lines.push("  No job is queued, and no route is paused.".into());
    }
    lines
}
