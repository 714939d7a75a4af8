//! How long each client can wait on each kind of route.

use super::section;
use crate::cli::table::{table, time};
use crate::config::{Client, Config, Following, Mode, Route, UNKNOWN_CLIENT};

pub fn client_table(config: &Config) -> Vec<String> {
    let routes = config.routes.iter().filter(|it| match it.mode {
        Mode::Redirect | Mode::Observe => !it.is_batch,
        Mode::Block => !it.is_batch && it.pads(),
        Mode::Async | Mode::Pass => false,
    });
    let timing = |it: &Route| {
        let holds = (it.mode, it.hold, it.first_hold);
        (holds, it.gateway, it.max_wait, it.pads())
    };
    let mut distinct: Vec<&Route> = Vec::new();
    for route in routes {
        if !distinct.iter().any(|it| timing(it) == timing(route)) {
            distinct.push(route);
        }
    }
    if distinct.is_empty() {
        return Vec::new();
    }
    let row = |client: &Client| {
        let name = match &*client.family {
            UNKNOWN_CLIENT => "others",
            name => name,
        };
        let redirects = client.redirect_budget.max_redirects;
        let redirects = redirects.map_or("any".into(), |it| it.to_string());
        let waits = distinct.iter().map(|route| describe(route, client));
        [name.into(), redirects].into_iter().chain(waits).collect()
    };
    let clients = Client::all_known(&config.clients);
    let mut heading = vec!["client".into(), "redirects".into()];
    heading.extend(distinct.iter().map(|route| format!("like {}", route.name)));
    let mut lines = vec![
        String::new(),
        "How long each client can wait behind the gateway, unless its own timeout is shorter:"
            .into(),
        table("  ", heading, clients.iter().map(row)),
    ];
    let redirected = clients
        .iter()
        .filter(|it| it.redirect_budget.max_redirects != Some(0));
    let if_told = redirected.filter_map(|client| match client.following {
        Following::IfTold(how) => Some(format!("  - {}: {how}", client.family)),
        Following::ByDefault | Following::Unknown => None,
    });
    lines.extend(section(
        "These clients follow redirects only if told to, and otherwise take the first for their answer:",
        if_told.filter(|_| distinct.iter().any(|it| it.mode != Mode::Block)),
    ));
    lines
}

pub fn describe(route: &Route, client: &Client) -> String {
    let spell = |is_padded| {
        let wait = route.longest_wait(client, is_padded);
        (wait.into_iter().chain(route.max_wait).min()).map_or("no limit".into(), time)
    };
    match (spell(false), spell(route.pads())) {
        (exact, padded) if padded != exact => format!("{padded} (padded)"),
        (exact, _) => exact,
    }
}
