//! `/metrics`: the running counters, and gauges that are read from the store for each scrape.

use axum::extract::State;
use axum::response::IntoResponse;
use http::header::CONTENT_TYPE;
use prometheus::{
    IntCounter, IntCounterVec, IntGauge, IntGaugeVec, Opts, Registry, TEXT_FORMAT, TextEncoder,
};

use super::AdminState;
use crate::job::{Medium, QueueReason};
use crate::metrics::register;
use crate::upstream::Health;

pub async fn serve(State(admin): AdminState) -> impl IntoResponse {
    let (engine, config) = (&admin.engine, admin.config.load_full());
    let census = engine.store.census(&config).await;
    let now = Registry::new();
    let gauges = |name, help, labels: &[&str]| {
        register(&now, IntGaugeVec::new(Opts::new(name, help), labels))
    };

    let queued = gauges(
        "longhold_queued_jobs",
        "Jobs that wait for a slot.",
        &["route"],
    );
    let running = gauges(
        "longhold_running_calls",
        "Calls that hold a slot.",
        &["route"],
    );
    let paused = gauges(
        "longhold_route_paused",
        "Whether a route is paused.",
        &["route"],
    );
    let help = "1 for the reason why a route's jobs are queued.";
    let reasons = gauges("longhold_queue_reason", help, &["route", "reason"]);
    // While Redis does not answer, a count has only what this node serves alone, and a zero says nothing.
    let set_unless_unknown = |gauge: &IntGaugeVec, labels: &[&str], count: i64| {
        if count > 0 || !census.is_incomplete {
            gauge.with_label_values(labels).set(count);
        }
    };
    for (route, load) in &census.routes {
        (paused.with_label_values(&[route])).set(census.paused.contains(&**route).into());
        for reason in QueueReason::OF_QUEUES {
            let holds = census.queue_reasons.get(route) == Some(&reason);
            set_unless_unknown(&reasons, &[route, reason.name()], holds.into());
        }
        set_unless_unknown(&queued, &[route], load.queued as i64);
        set_unless_unknown(&running, &[route], load.running as i64);
    }

    let help = "Whether this process finds a server up.";
    let servers = gauges("longhold_server_up", help, &["upstream", "server"]);
    for it in engine.health(&config) {
        let is_up = matches!(it.health, Health::Up | Health::Suspect);
        (servers.with_label_values(&[&it.upstream, &it.server])).set(is_up.into());
    }

    let help = "Results that wait for a client with an id.";
    let waiting = gauges("longhold_uncollected_results", help, &["client"]);
    let help = "Results that expired before their client came.";
    let options = Opts::new("longhold_never_collected_total", help);
    let expired = register(&now, IntCounterVec::new(options, &["client"]));
    for (family, count) in census.known(&census.uncollected).into_iter().flatten() {
        waiting
            .with_label_values(&[family])
            .set(count.waiting as i64);
        expired.with_label_values(&[family]).inc_by(count.expired);
    }

    let used = gauges(
        "longhold_used_bytes",
        "What counts against each limit.",
        &["limit"],
    );
    let limits = gauges(
        "longhold_limit_bytes",
        "limits.memory and limits.disk.",
        &["limit"],
    );
    for (name, medium, limit) in [
        ("memory", Medium::Memory, config.limits.memory),
        ("disk", Medium::Disk, config.limits.disk),
    ] {
        used.with_label_values(&[name])
            .set(engine.budget.used(medium) as i64);
        limits
            .with_label_values(&[name])
            .set(limit.try_into().unwrap_or(i64::MAX));
    }

    let is_up = gauges(
        "longhold_store_up",
        "Whether the store takes new jobs.",
        &[],
    );
    is_up
        .with_label_values::<&str>(&[])
        .set(census.is_up.into());
    if let Some(redis) = census.redis {
        let count = |name, help, value| register(&now, IntCounter::new(name, help)).inc_by(value);
        let help = "Times that this node found a new or a restarted primary.";
        count("longhold_store_failovers_total", help, redis.failovers);
        let help = "Times that Redis lacked what this node had written.";
        count("longhold_store_losses_total", help, redis.losses);
        if let Some(replicas) = redis.replicas {
            let help = "The fewest replicas that a primary has connected.";
            register(&now, IntGauge::new("longhold_store_replicas", help)).set(replicas as i64);
        }
    }
    let build = gauges(
        "longhold_build_info",
        "The version that is running.",
        &["version"],
    );
    build.with_label_values(&[env!("CARGO_PKG_VERSION")]).set(1);

    let families = [engine.metrics.gather(), now.gather()].concat();
    let text = TextEncoder::new().encode_to_string(&families);
    (
        [(CONTENT_TYPE, TEXT_FORMAT)],
        text.expect("a registry gathers no empty family"),
    )
}
