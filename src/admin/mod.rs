//! What operators ask: health, metrics, the dashboard and jobs. No answer holds an id.

mod guard;
mod jobs;
mod overview;
mod scrape;
mod trend;

use std::sync::Arc;

use axum::extract::State;
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Router, middleware};
use http::StatusCode;
use http::header::CONTENT_TYPE;
use parking_lot::Mutex;

use crate::config::Live;
use crate::engine::Engine;
use crate::front::{Cors, Problem};
use trend::Trend;

struct Admin {
    engine: &'static Engine,
    config: Arc<Live>,
    trend: Mutex<Trend>,
}

type Shared = State<Arc<Admin>>;

/// Also begins to keep the figures that the dashboard plots.
pub fn start(engine: &'static Engine, config: Arc<Live>) -> Router {
    let admin = Arc::new(Admin {
        engine,
        config,
        trend: Mutex::default(),
    });
    tokio::spawn(trend::keep(admin.clone()));
    let file =
        |kind, text: &'static str| get(move || async move { ([(CONTENT_TYPE, kind)], text) });
    let only = |allowed| move || async move { Problem::WrongMethod(allowed) };
    Router::new()
        .route(
            "/",
            file(
                "text/html; charset=utf-8",
                include_str!("dashboard/index.html"),
            ),
        )
        .route(
            "/dashboard.css",
            file("text/css", include_str!("dashboard/dashboard.css")),
        )
        .route(
            "/dashboard.js",
            file("text/javascript", include_str!("dashboard/dashboard.js")),
        )
        .route(
            "/plot.js",
            file("text/javascript", include_str!("dashboard/plot.js")),
        )
        .route("/dashboard.json", get(overview::serve))
        .route("/metrics", get(scrape::serve))
        .route("/jobs", get(jobs::list))
        .route("/jobs/{number}", get(jobs::show))
        .route(
            "/jobs/{number}/cancel",
            post(jobs::cancel).fallback(only("POST")),
        )
        .method_not_allowed_fallback(only("GET, HEAD"))
        .fallback(async || Problem::NoRoute)
        .layer(middleware::from_fn_with_state(admin.clone(), guard::admit))
        .route("/healthz", get(async || "ok\n"))
        .route("/readyz", get(readiness))
        .with_state(admin)
}

/// A store that is down leaves a node ready: it still serves, and every node would fail at once.
async fn readiness(State(admin): Shared) -> (StatusCode, &'static str) {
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
