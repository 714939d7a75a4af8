//! The admin listener's routes: health, metrics, the dashboard, the report, routes and jobs. No response holds a
//! client's id.

mod assets;
mod guard;
mod jobs;
mod overview;
mod routes;
mod scrape;
mod trend;

use std::sync::Arc;

use axum::extract::State;
use axum::response::{Html, IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Json, Router, middleware};
use http::StatusCode;
use parking_lot::Mutex;

use crate::config::Live;
use crate::engine::Engine;
use crate::front::{Cors, Problem};
use crate::observe;
use trend::Trend;

struct Admin {
    engine: Arc<Engine>,
    config: Arc<Live>,
    trend: Mutex<Trend>,
}

type AdminState = State<Arc<Admin>>;

/// Builds the routes, and starts the task that records what the dashboard plots.
pub fn start(engine: Arc<Engine>, config: Arc<Live>) -> Router {
    let admin = Arc::new(Admin {
        engine,
        config,
        trend: Mutex::default(),
    });
    tokio::spawn(trend::record(admin.clone()));
    let only = |allowed| move || async move { Problem::WrongMethod(allowed) };
    Router::new()
        .route("/", get(Html(assets::PAGE)))
        .merge(assets::routes())
        .route("/dashboard.json", get(overview::serve))
        .route("/metrics", get(scrape::serve))
        .route("/jobs", get(jobs::list))
        .route("/jobs/{number}", get(jobs::show))
        .route(
            "/jobs/{number}/cancel",
            post(jobs::cancel).fallback(only("POST")),
        )
        .route("/report", get(report))
        .route("/routes", get(routes::list))
        .route(
            "/routes/{name}/pause",
            post(routes::pause).fallback(only("POST")),
        )
        .route(
            "/routes/{name}/resume",
            post(routes::resume).fallback(only("POST")),
        )
        .method_not_allowed_fallback(only("GET, HEAD"))
        .fallback(async || Problem::NoRoute)
        .layer(middleware::from_fn_with_state(
            admin.clone(),
            guard::authorize,
        ))
        .route("/healthz", get(async || "ok\n"))
        .route("/readyz", get(readiness))
        .with_state(admin)
}

async fn report(State(admin): AdminState) -> Json<observe::Report> {
    Json(admin.engine.observations.report(&admin.config.load()))
}

/// A node stays ready while its store is down. It can still serve, and otherwise every node would
/// leave the load balancer at once.
async fn readiness(State(admin): AdminState) -> (StatusCode, &'static str) {
    match admin.engine.is_draining() {
        true => (StatusCode::SERVICE_UNAVAILABLE, "stopping\n"),
        false => (StatusCode::OK, "ready\n"),
    }
}

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        self.response(&Cors::default()).into_response()
    }
}
