//! `/dashboard.json`: everything on the dashboard except the list of jobs. It is not a public API.

use axum::Json;
use axum::extract::{Query, State};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{AdminState, routes, trend};
use crate::job::{Load, Medium};
use crate::observe::{Report, Row};

const LISTED_ENDPOINTS: usize = 50;

#[derive(Deserialize)]
pub struct Parameters {
    /// The one route to plot.
    route: Option<String>,
}

pub async fn serve(State(admin): AdminState, Query(parameters): Query<Parameters>) -> Json<Value> {
    let (engine, config) = (&admin.engine, admin.config.load_full());
    let census = engine.store.census(&config).await;
    let route = |(name, load): (&String, &Load)| {
        let totals = engine.metrics.totals(name);
        let mut route = routes::describe(&config, &census, name, *load);
        route["outcomes"] = trend::by_name(totals.outcomes);
        (route["passed"], route["saved"]) = (totals.passed.into(), totals.saved.into());
        let (failures, given_up) = engine.metrics.webhook_failures(name);
        route["webhook_failures"] = failures.into();
        route["webhooks_given_up"] = given_up.into();
        route["explanation"] = census
            .queue_reasons
            .get(name)
            .map(|it| it.explanation())
            .into();
        route
    };
    let points = admin.trend.lock().plot(&admin, parameters.route.as_deref());
    Json(json!({
        "version": env!("CARGO_PKG_VERSION"),
        "now": format!("{:.3}", engine.store.now()),
        "store": config.storage.store.to_string(),
        "is_store_up": census.is_up,
        "is_draining": engine.is_draining(),
        "connections": engine.metrics.connections.get(),
        "memory": { "used": engine.budget.used(Medium::Memory), "limit": config.limits.memory },
        "routes": Vec::from_iter(census.routes.iter().map(route)),
        "servers": routes::servers(&admin, &config),
        "has_webhooks": !config.webhooks.allow.is_empty(),
        "uncollected": census.known(&census.uncollected),
        "trend": points,
        "observed": observed(engine.observations.report(&config)),
    }))
}

/// `None` unless some route is in `observe` mode, or has been.
fn observed(report: Report) -> Option<Value> {
    let row = |row: &Row| {
        let mut json = json!(row);
        json["endpoint"] = row.endpoint().into();
        json["why"] = row.why().into();
        json
    };
    (report.is_observing || !report.endpoints.is_empty()).then(|| {
        json!({
            "endpoints": Vec::from_iter(report.endpoints.iter().take(LISTED_ENDPOINTS).map(row)),
            "count": report.endpoints.len(),
            "config": report.config,
        })
    })
}
