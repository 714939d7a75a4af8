//! Each route's queue and each server's health, and pausing a route by its name.

use axum::Json;
use axum::extract::rejection::PathRejection;
use axum::extract::{Path, State};
use serde_json::{Value, json};

use super::{Admin, AdminState};
use crate::config::Config;
use crate::front::Problem;
use crate::job::{Load, QueueReason};
use crate::store::Census;
use crate::upstream::{Health, ServerHealth};

type Name = Result<Path<String>, PathRejection>;

pub async fn list(State(admin): AdminState) -> Json<Value> {
    let config = admin.config.load_full();
    let census = admin.engine.store.census(&config).await;
    let routes = (census.routes.iter()).map(|(name, load)| describe(&config, &census, name, *load));
    Json(json!({
        "routes": Vec::from_iter(routes),
        "servers": servers(&admin, &config),
        "is_store_up": census.is_up,
    }))
}

pub async fn pause(State(admin): AdminState, name: Name) -> Result<Json<Value>, Problem> {
    set_paused(&admin, name, true).await
}

pub async fn resume(State(admin): AdminState, name: Name) -> Result<Json<Value>, Problem> {
    set_paused(&admin, name, false).await
}

async fn set_paused(admin: &Admin, name: Name, is_paused: bool) -> Result<Json<Value>, Problem> {
    let (Path(name), config) = (
        name.map_err(|_| Problem::UnknownRoute)?,
        admin.config.load_full(),
    );
    let store = &admin.engine.store;
    // A pause outlasts its route, and must not be beyond undoing.
    if config.all_routes().all(|it| it.name != name) && !store.is_paused(&name) {
        return Err(Problem::UnknownRoute);
    }
    if is_paused && !has_queue(&config, &name) {
        return Err(Problem::NoQueue);
    }
    (store.set_paused(&name, is_paused).await).map_err(|_| Problem::NotWritten)?;
    let (done, detail) = match is_paused {
        true => (
            "paused",
            "Its requests are queued, and calls that are running go on.",
        ),
        false => ("resumed", "Its queue moves again."),
    };
    tracing::info!(route = name, "{done} by an operator");
    Ok(Json(
        json!({ "route": name, "paused": is_paused, "detail": detail }),
    ))
}

fn has_queue(config: &Config, name: &str) -> bool {
    (config.all_routes()).any(|it| it.name == name && it.mode.has_jobs())
}

pub fn describe(config: &Config, census: &Census, name: &str, load: Load) -> Value {
    let known = |count| match has_queue(config, name) {
        true => census.known(count),
        false => Some(count),
    };
    json!({
        "name": name,
        "queued": known(load.queued),
        "running": known(load.running),
        "paused": census.paused.contains(name),
        "can_pause": has_queue(config, name),
        "queue_reason": census.queue_reasons.get(name).copied().map(QueueReason::name),
    })
}

pub fn servers(admin: &Admin, config: &Config) -> Vec<Value> {
    let describe = |it: ServerHealth| {
        let state = match it.health {
            Health::Unchecked => "unchecked",
            Health::Up | Health::Suspect => "up",
            Health::Down(_) => "down",
        };
        let cause = it.health.outage().map(|it| &it.cause);
        json!({ "upstream": it.upstream, "server": it.server, "state": state, "cause": cause })
    };
    admin
        .engine
        .health(config)
        .into_iter()
        .map(describe)
        .collect()
}
