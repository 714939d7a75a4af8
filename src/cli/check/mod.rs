//! `longhold check`: what a valid config means for routes, the gateway and clients.

mod callbacks;
mod redis;
mod upstreams;
pub mod waits;

use std::error::Error;
use std::time::Duration;

use super::table::{table, time};
use crate::app::default_store::with_alternatives;
use crate::config::{
    Config, HopUrl, IdentityPart, Listen, Mode, Page, Route, StateFolder, StoreKind, Webhooks,
};
use crate::traces;

pub fn describe(config: &Config, is_offline: bool) -> Result<String, Box<dyn Error>> {
    let mut lines = vec![format!(
        "The config is valid. longhold will listen on {}, with the store {}.",
        config.listen,
        store(config)?
    )];
    lines.extend(config.tls.iter().map(|_| "It speaks TLS there.".into()));
    lines.extend(config.admin.iter().map(|admin| {
        let guard = admin
            .token
            .as_ref()
            .map_or("with no token", |_| "behind its token");
        format!("The admin listener is on {}, {guard}.", admin.listen)
    }));
    lines.push(describe_client_address(config));
    lines.push(format!(
        "A request's id is in {}.",
        config.forwarding.request_id_header
    ));
    lines.extend(describe_traces());
    lines.extend(describe_observing(config).map(String::from));
    lines.extend(describe_webhooks(&config.webhooks));
    lines.extend(describe_page(&config.page));
    lines.extend(redis::describe(config));
    lines.extend([String::new(), "Routes (the first match wins):".into()]);
    let routes = config
        .routes
        .iter()
        .filter(|it| !it.is_batch)
        .map(|route| route_row(config, route));
    let heading = [
        "name",
        "matches",
        "upstream",
        "mode",
        "hold",
        "calls at once",
        "reads shared by",
        "cached",
    ];
    lines.push(table("  ", heading.map(String::from).into(), routes));

    lines.extend(callbacks::describe(config));
    lines.extend(upstreams::settings(config));
    if !is_offline {
        lines.extend(upstreams::state(config)?);
    }

    let with_jobs = config
        .routes
        .iter()
        .filter(|it| it.mode.has_jobs() && !it.is_batch);
    let needs = with_jobs.flat_map(|route| gateway_needs(config, route));
    let needs = needs.map(|need| format!("  - {need}"));
    lines.extend(section("The gateway must let through:", needs));
    lines.extend(waits::client_table(config));
    Ok(lines.join("\n") + "\n")
}

fn store(config: &Config) -> Result<String, Box<dyn Error>> {
    Ok(match &config.storage.store {
        StoreKind::Default => {
            let folder = StateFolder::from_env().map_err(with_alternatives)?;
            match config.listen.has_any_port() {
                true => format!(
                    "in {}, named for the port that it gets",
                    folder.path().display()
                ),
                false => format!("sqlite:{}", folder.file_for(&config.listen).display()),
            }
        }
        named => named.to_string(),
    })
}

fn describe_client_address(config: &Config) -> String {
    let forwarding = &config.forwarding;
    if let Listen::Unix(_) = config.listen {
        let header = forwarding.header_name();
        return format!(
            "A client's address comes from {header}. A request without one has no address."
        );
    }
    let proxies: Vec<_> = forwarding
        .trusted_proxies
        .iter()
        .map(ToString::to_string)
        .collect();
    match proxies.join(", ") {
        none if none.is_empty() => "A client's address is that of its connection.".into(),
        proxies => format!(
            "Behind {proxies}, a client's address comes from {}.",
            forwarding.header_name()
        ),
    }
}

fn describe_traces() -> Option<String> {
    Some(match traces::Export::from_env() {
        Ok(export) => format!("Traces go to {}.", export?),
        Err(cause) => format!("No traces are sent: {cause}."),
    })
}

fn describe_observing(config: &Config) -> Option<&'static str> {
    config.observes().then_some(match config.admin {
        Some(_) => "Routes in observe mode pass their traffic. `longhold report` says what redirects would do to it.",
        None => "Routes in observe mode pass their traffic. `longhold report` needs the admin listener, which is off.",
    })
}

fn describe_webhooks(webhooks: &Webhooks) -> Option<String> {
    let prefixes = Vec::from_iter(webhooks.allow.iter().map(|it| it.url.as_str())).join(", ");
    let delays = Vec::from_iter(webhooks.retry_delays.iter().map(|it| time(*it))).join(", ");
    let retries = match delays.is_empty() {
        true => "is not sent again".into(),
        false => format!("is sent again after {delays}"),
    };
    (!prefixes.is_empty())
        .then(|| format!("Webhooks may go to {prefixes}. One that fails {retries}."))
}

fn describe_page(page: &Page) -> Option<String> {
    let settings = [
        page.title.as_ref().map(|it| format!("the title \"{it}\"")),
        (page.logo.as_ref()).map(|it| format!("the logo {}", it.file.display())),
        page.support_url
            .as_ref()
            .map(|it| format!("a link to {it}")),
        (page.words_file.as_ref()).map(|it| format!("words from {}", it.display())),
        (page.language != "en").then(|| format!("the language {}", page.language)),
    ];
    let settings = Vec::from_iter(settings.into_iter().flatten()).join(", ");
    (!settings.is_empty()).then(|| format!("Pages have {settings}."))
}

/// A title and its lines, each once. It is empty if there are none.
fn section(title: &str, all: impl Iterator<Item = String>) -> Vec<String> {
    let mut lines = Vec::new();
    for line in all {
        if !lines.contains(&line) {
            lines.push(line);
        }
    }
    if !lines.is_empty() {
        lines.splice(..0, [String::new(), title.into()]);
    }
    lines
}

fn route_row(config: &Config, route: &Route) -> Vec<String> {
    let unless_passed = |text: String| match route.mode.has_jobs() {
        true => text,
        false => "-".into(),
    };
    let on_servers =
        (route.upstream.server_concurrency).map(|it| it * route.upstream.servers.len());
    let cap =
        (route.concurrency.into_iter().chain(on_servers)).fold(config.concurrency, usize::min);
    let sharing = match route.identity.as_deref() {
        _ if route.coalesce_methods.is_empty() => "nobody".into(),
        None => "identical requests".into(),
        Some([]) => "everyone".into(),
        Some(parts) => parts
            .iter()
            .map(IdentityPart::to_string)
            .collect::<Vec<_>>()
            .join(" + "),
    };
    let cache = match (route.cache_ttl, route.cache_force) {
        (Duration::ZERO, _) => "-".into(),
        (ttl, true) => format!("for {}", time(ttl)),
        (ttl, false) => format!("up to {}", time(ttl)),
    };
    vec![
        route.name.clone(),
        route.matcher.to_string(),
        route.upstream.to_string(),
        route.mode.name().into(),
        if matches!(route.mode, Mode::Redirect | Mode::Observe) {
            time(route.hold)
        } else {
            "-".into()
        },
        unless_passed(cap.to_string()),
        unless_passed(sharing),
        unless_passed(cache),
    ]
}

fn gateway_needs(config: &Config, route: &Route) -> Vec<String> {
    let prefix = &route.public_prefix;
    let pending = format!(
        "{}{}{}/lh_*",
        prefix.origin, prefix.path, config.pending_path
    );
    let mut needs = Vec::new();
    let longest = if route.mode == Mode::Redirect {
        if route.hop_url == HopUrl::Pending {
            needs.push(format!(
                "{pending} with its query, under any method, and with no login or cache"
            ));
        }
        let who = match route.hop_url {
            HopUrl::Pending => "browsers",
            HopUrl::Same => "every client",
        };
        needs.push(format!(
            "GET on the API's own paths with a _longhold query parameter, for {who}"
        ));
        needs.push("cookies named _longhold_*, both ways, for browsers".into());
        needs.push("302 and 303 responses, without following them itself".into());
        route.hold.max(route.first_hold)
    } else if route.mode == Mode::Async {
        route.hold
    } else {
        route.timeout
    };
    if let Some(vendor) = route.vendor() {
        needs.push(format!(
            "POST {} from the upstream, for its callbacks; or PUT, PATCH or GET, if it uses those",
            vendor.path
        ));
    }
    if let Some(batch) = &config.batch {
        needs.push(format!(
            "POST {}, which can reach every path of the API",
            batch.path
        ));
    }
    needs.push(format!(
        "{pending}/result, /status, /events, /view and /cancel, for the job API"
    ));
    let longest = [route.gateway.longest_hold(), route.max_wait]
        .into_iter()
        .flatten()
        .fold(longest, Duration::min);
    needs.push(format!("requests that wait for {}", time(longest)));
    if route.gateway.allows_trickle() && (route.mode == Mode::Redirect || route.pad.is_some()) {
        let most = route.gateway.longest_trickle();
        let span = most.map_or("as long as a job takes".into(), |it| {
            format!("up to {}", time(it))
        });
        needs.push(format!(
            "responses that trickle for {span}, with no buffering"
        ));
    }
    if route.gateway.allows_trickle() && route.pad.is_some() {
        needs.push("HTTP/1.1 or HTTP/2 on both sides, or nothing is padded".into());
    }
    needs
}
