//! A config to start from, in which only the endpoints that were slow are redirected.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use humantime::format_duration;
use toml::Value;

use super::forecast::Trouble;
use super::report::Row;
use super::table::OTHER_PATHS;
use crate::config::{ANY_SEGMENT, Client, Config, Route, Upstream};

const PREAMBLE: &str = "\
# Only the endpoints that were slow are redirected, and the rest stay in observe mode.
# Keep your other settings and routes. A path also matches all below it, so mind the order.";

pub fn config(config: &Config, rows: &[Row]) -> Option<String> {
    let slow = Vec::from_iter(
        rows.iter()
            .filter(|it| it.redirected > 0 || !it.reasons.is_empty()),
    );
    let mut endpoints = BTreeMap::<_, Vec<&Row>>::new();
    for row in slow.iter().filter(|it| it.path != OTHER_PATHS) {
        let place = config.routes.iter().position(|it| {
            it.name == row.route && it.matcher.to_string() == row.route_matches && !it.is_batch
        });
        // A reload may have removed the route.
        let Some(place) = place else { continue };
        let route = &config.routes[place];
        let path = route.edits.stripped_prefix.as_ref().unwrap_or(&row.path);
        // The first match wins, so a longer path must come before a shorter, and a word before a `*`.
        let order = (
            Reverse(path.matches('/').count()),
            path.matches(ANY_SEGMENT).count(),
            Reverse(path.len()),
        );
        endpoints.entry((place, order, path)).or_default().push(row);
    }
    if endpoints.is_empty() {
        return None;
    }
    let top = config
        .routes
        .iter()
        .rfind(|it| it.matcher.is_any() && !it.is_batch);
    let mut lines = vec![PREAMBLE.to_owned()];
    lines.extend(top.iter().flat_map(|it| settings(it)));
    lines.push(setting("mode", "observe"));
    for ((place, _, path), rows) in &endpoints {
        let route = &config.routes[*place];
        lines.extend(route_table(route, path, rows));
        if top.is_none_or(|top| top.id != route.id) {
            lines.extend(settings(route));
            let (name, rules) = (&route.name, route.matcher.to_string());
            lines.push(format!("# Put this just before your route {name:?} ({rules:?}), and copy its other keys here."));
        } else if config
            .routes
            .iter()
            .any(|it| it.id != route.id && !it.is_batch)
        {
            lines.push("# Put this after your own routes.".into());
        }
    }
    lines.extend(client_tables(config, &slow));
    let routes = top
        .into_iter()
        .chain(endpoints.keys().map(|it| &config.routes[it.0]));
    let named = routes.filter_map(|it| Some((it.upstream.name.as_ref()?, &it.upstream)));
    lines.extend(
        BTreeMap::from_iter(named)
            .into_iter()
            .flat_map(upstream_table),
    );
    Some(lines.join("\n") + "\n")
}

fn setting(key: &str, value: impl Into<Value>) -> String {
    format!("{key} = {}", value.into())
}

/// A route's upstream, and the times that the forecast went by.
fn settings(route: &Route) -> Vec<String> {
    let times = [
        ("hold", Some(route.hold)),
        (
            "first_hold",
            Some(route.first_hold).filter(|it| *it != route.hold),
        ),
        ("max_wait", route.max_wait),
    ];
    let time =
        |(key, time): (_, Option<Duration>)| Some(setting(key, format_duration(time?).to_string()));
    let times = times
        .into_iter()
        .chain(route.gateway.timeouts())
        .filter_map(time);
    let pad = route
        .pad
        .as_ref()
        .map(|it| setting("pad", it.media_type.as_ref()));
    std::iter::once(setting("upstream", route.upstream.to_string()))
        .chain(times)
        .chain(pad)
        .collect()
}

fn route_table(route: &Route, path: &str, rows: &[&Row]) -> Vec<String> {
    let methods = BTreeSet::from_iter(rows.iter().map(|it| it.method.as_str()));
    let longest = rows.iter().map(|it| it.max_ms).max().unwrap_or_default();
    let longest = format_duration(Duration::from_millis(longest));
    let mut lines = vec![
        String::new(),
        format!("[[route]]   # took up to {longest}"),
        setting("path", path),
        setting("methods", Vec::from_iter(methods)),
    ];
    lines.extend(route.matcher.host().map(|it| setting("host", it)));
    let headers = toml::Table::from_iter(route.matcher.headers().map(|it| (it.0, it.1.into())));
    lines.extend((!headers.is_empty()).then(|| setting("headers", headers)));
    lines.extend((route.edits.stripped_prefix.is_some()).then(|| setting("strip_prefix", true)));
    lines.push(setting("mode", "redirect"));
    if !path.contains(char::is_alphabetic) {
        lines.push("# This path has no word, and so matches nearly every request.".into());
    }
    for row in rows {
        for trouble in row.reasons.keys() {
            let advice = match trouble {
                Trouble::DoesNotFollow => "It is held until the gateway cuts it, as it is today",
                Trouble::OutOfRedirects => {
                    "A longer `hold`, or `gateway_idle_timeout`, lets it wait longer"
                }
                Trouble::MaxWait => "Raise that",
                Trouble::UnknownClient => {
                    "Try it first, or give it a [[client]] with max_redirects = 0"
                }
                Trouble::CutOff => "Compare the report's CAN WAIT with how long the API takes",
                Trouble::FollowsOnlyIfTold => continue,
            };
            let (method, client, why) = (&row.method, &row.client, trouble.explanation());
            lines.push(format!("# {method}: {client:?} {why}. {advice}."));
        }
    }
    lines
}

/// A client that may take a redirect for its answer is given none, until the operator knows better.
fn client_tables(config: &Config, rows: &[&Row]) -> Vec<String> {
    let if_told = rows
        .iter()
        .filter(|it| it.reasons.contains_key(&Trouble::FollowsOnlyIfTold));
    let patterns = if_told.filter_map(|it| Client::pattern_of(&config.clients, &it.client));
    let table = |pattern| {
        [
            String::new(),
            "# No redirects, on any route, for each User-Agent that has this text. Remove it once you know that they follow.".into(),
            "[[client]]".into(),
            setting("user_agent", pattern),
            setting("max_redirects", 0),
        ]
    };
    BTreeSet::from_iter(patterns)
        .into_iter()
        .flat_map(table)
        .collect()
}

fn upstream_table((name, upstream): (&String, &Upstream)) -> [String; 3] {
    [
        String::new(),
        format!("[upstreams.{}]", Value::from(name.as_str())),
        setting(
            "servers",
            Vec::from_iter(upstream.servers.iter().map(ToString::to_string)),
        ),
    ]
}
