//! What is counted as it happens. Every label comes from the config or from a closed list.

mod durations;
mod outcome;

use std::sync::Arc;
use std::time::Duration;

use arc_swap::ArcSwap;
use foldhash::HashMap;
use http::StatusCode;
use parking_lot::Mutex;
use prometheus::core::Collector;
use prometheus::proto::MetricFamily;
use prometheus::{
    Histogram, HistogramOpts, HistogramVec, IntCounter, IntCounterVec, IntGauge, Opts, Registry,
};

use crate::job::{Incident, JobState, Setback, Source, WebhookState};
pub use durations::Durations;
pub use outcome::{Outcome, Outcomes};

/// In seconds, from a quick request to the default `queue_timeout`.
const BUCKETS: [f64; 16] = [
    0.005, 0.025, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 20.0, 30.0, 60.0, 120.0, 300.0, 900.0,
    3600.0,
];

/// What `redirect` mode would have done to a request that was observed.
pub const FORECASTS: [&str; 4] = ["direct", "redirected", "may_fail", "would_fail"];
const CALLBACK_OUTCOMES: [&str; 4] = ["final", "interim", "late", "unknown"];
const CALLBACK_REFUSALS: [&str; 12] = [
    "method",
    "no_secret",
    "wrong_secret",
    "no_signature",
    "wrong_signature",
    "timestamp",
    "too_large",
    "encoding",
    "malformed",
    "no_id",
    "unknown_id",
    "unavailable",
];

pub struct Metrics {
    pub connections: IntGauge,
    pub admitted: IntCounter,
    pub holds: IntCounter,
    pub trickled_redirects: IntCounter,
    pub padded: IntCounter,
    pub pad_aborts: IntCounter,
    pub redirects_followed: IntCounter,
    pub irregular_responses: IntCounter,
    hang_ups: IntCounter,
    lines_left_out: IntCounter,
    incidents: IntCounterVec,
    observed: IntCounterVec,
    registry: Registry,
    /// Finding a series by its labels takes a lock, so each route's are found once.
    routes: ArcSwap<HashMap<Box<str>, Arc<RouteMetrics>>>,
    jobs: IntCounterVec,
    outcomes: IntCounterVec,
    passed: IntCounterVec,
    requeued: IntCounterVec,
    saved: IntCounterVec,
    webhooks: IntCounterVec,
    callbacks: IntCounterVec,
    refused_callbacks: IntCounterVec,
    upstream_time: HistogramVec,
    queue_time: HistogramVec,
    responses: [IntCounter; 5],
    errors: IntCounterVec,
    reloads: [IntCounter; 2],
}

/// Counts a hang-up if it is dropped before [`HangUpGuard::disarm`].
pub struct HangUpGuard(Option<IntCounter>);

impl HangUpGuard {
    pub fn new(metrics: &Metrics) -> HangUpGuard {
        HangUpGuard(Some(metrics.hang_ups.clone()))
    }

    pub fn disarm(&mut self) {
        self.0 = None;
    }
}

impl Drop for HangUpGuard {
    fn drop(&mut self) {
        self.0.as_ref().inspect(|count| count.inc());
    }
}

struct RouteMetrics {
    completed: IntCounter,
    failed: IntCounter,
    cancelled: IntCounter,
    passed: IntCounter,
    outcomes: [IntCounter; Outcome::NAMES.len()],
    /// Finer than `upstream_time`, whose buckets are too wide for a percentile.
    recent_calls: Mutex<Durations>,
    /// By `Source`.
    saved: [IntCounter; 4],
    /// Delivered, to be retried, and given up.
    webhooks: [IntCounter; 3],
    upstream_time: Histogram,
    queue_time: Histogram,
}

/// A route's counts since the process began.
pub struct Totals {
    pub outcomes: Outcomes,
    pub passed: u64,
    pub saved: u64,
}

impl Metrics {
    pub fn new() -> Metrics {
        let registry = Registry::new();
        let counters = |name, help, labels: &[&str]| {
            register(&registry, IntCounterVec::new(Opts::new(name, help), labels))
        };
        let counter = |name, help| register(&registry, IntCounter::new(name, help));
        let times = |name, help| {
            let options = HistogramOpts::new(name, help).buckets(BUCKETS.into());
            register(&registry, HistogramVec::new(options, &["route"]))
        };
        let responses = counters(
            "longhold_responses_total",
            "Responses, hops included.",
            &["status"],
        );
        let reloads = counters(
            "longhold_reloads_total",
            "Reloads of the config.",
            &["outcome"],
        );
        Metrics {
            connections: register(
                &registry,
                IntGauge::new("longhold_connections", "Open client connections."),
            ),
            admitted: counter(
                "longhold_admitted_total",
                "Requests that were given a job, new or shared.",
            ),
            holds: counter("longhold_holds_total", "Holds that have begun."),
            trickled_redirects: counter(
                "longhold_trickled_redirects_total",
                "Last redirects whose body trickled while the job ran.",
            ),
            padded: counter(
                "longhold_padded_total",
                "Responses that began with a 200 and spaces, before their result.",
            ),
            pad_aborts: counter(
                "longhold_pad_aborts_total",
                "Padded responses that were aborted, since no fitting result came.",
            ),
            redirects_followed: counter(
                "longhold_upstream_redirects_total",
                "307 and 308 responses that were followed in a client's place.",
            ),
            irregular_responses: counter(
                "longhold_irregular_responses_total",
                "Upstream responses that were carried although their head breaks HTTP's rules.",
            ),
            hang_ups: counter(
                "longhold_hang_ups_total",
                "Requests whose client left while they waited for a result.",
            ),
            lines_left_out: counter(
                "longhold_log_lines_left_out_total",
                "Incidents that came too fast for each to have its line in the log.",
            ),
            incidents: counters(
                "longhold_incidents_total",
                "Failures of requests that had no id, and writes whose answer was not delivered.",
                &["route", "kind"],
            ),
            observed: counters(
                "longhold_observed_total",
                "Requests passed in observe mode, by what redirect mode would have done.",
                &["route", "forecast"],
            ),
            routes: ArcSwap::default(),
            jobs: counters(
                "longhold_jobs_total",
                "Jobs that have ended.",
                &["route", "state"],
            ),
            outcomes: counters(
                "longhold_outcomes_total",
                "Jobs, passed requests and refused ones, by how they came out.",
                &["route", "outcome"],
            ),
            passed: counters(
                "longhold_passed_total",
                "Requests sent on with no job.",
                &["route"],
            ),
            requeued: counters(
                "longhold_requeued_total",
                "Attempts after which a job went back to its queue.",
                &["route", "cause"],
            ),
            saved: counters(
                "longhold_calls_saved_total",
                "Requests that were answered from another's call.",
                &["route", "by"],
            ),
            webhooks: counters(
                "longhold_webhook_attempts_total",
                "Attempts at a webhook that have ended.",
                &["route", "outcome"],
            ),
            callbacks: counters(
                "longhold_callbacks_total",
                "Callbacks that were taken.",
                &["route", "outcome"],
            ),
            refused_callbacks: counters(
                "longhold_callbacks_refused_total",
                "Callbacks that were refused.",
                &["route", "reason"],
            ),
            upstream_time: times(
                "longhold_upstream_seconds",
                "From a job's start to its end.",
            ),
            queue_time: times(
                "longhold_queue_seconds",
                "From a job's arrival until it left the queue.",
            ),
            responses: ["1xx", "2xx", "3xx", "4xx", "5xx"]
                .map(|it| responses.with_label_values(&[it])),
            errors: counters(
                "longhold_errors_total",
                "longhold's own error responses.",
                &["code"],
            ),
            reloads: ["refused", "applied"].map(|it| reloads.with_label_values(&[it])),
            registry,
        }
    }

    /// Shows a route's series from zero, so that their first rise is seen.
    pub fn add_route(&self, route: &str) {
        self.on(route, |_| ());
        for cause in Setback::NAMES {
            self.requeued.with_label_values(&[route, cause]);
        }
        for incident in Incident::ALL {
            self.incidents.with_label_values(&[route, incident.name()]);
        }
    }

    /// As [`Metrics::add_route`], for a route with callbacks.
    pub fn add_callbacks(&self, route: &str) {
        for outcome in CALLBACK_OUTCOMES {
            self.callbacks.with_label_values(&[route, outcome]);
        }
        for reason in CALLBACK_REFUSALS {
            self.refused_callbacks.with_label_values(&[route, reason]);
        }
    }

    /// As [`Metrics::add_route`], for a route in `observe` mode.
    pub fn add_observed(&self, route: &str) {
        for forecast in FORECASTS {
            self.observed.with_label_values(&[route, forecast]);
        }
    }

    pub fn observed(&self, route: &str, forecast: &str) {
        debug_assert!(FORECASTS.contains(&forecast));
        self.observed.with_label_values(&[route, forecast]).inc();
    }

    pub fn callback_taken(&self, route: &str, outcome: &str) {
        debug_assert!(CALLBACK_OUTCOMES.contains(&outcome));
        self.callbacks.with_label_values(&[route, outcome]).inc();
    }

    pub fn callback_refused(&self, route: &str, reason: &str) {
        debug_assert!(CALLBACK_REFUSALS.contains(&reason));
        self.refused_callbacks
            .with_label_values(&[route, reason])
            .inc();
    }

    pub fn add_error(&self, code: &str) {
        self.errors.with_label_values(&[code]);
    }

    /// `upstream` is `None` for a job that never started.
    pub fn job_ended(
        &self,
        route: &str,
        state: JobState,
        status: Option<u16>,
        queued: Duration,
        upstream: Option<Duration>,
    ) {
        self.on(route, |it| {
            match state {
                JobState::Failed => it.failed.inc(),
                JobState::Cancelled => it.cancelled.inc(),
                _ => it.completed.inc(),
            }
            it.queue_time.observe(queued.as_secs_f64());
            if let Some(took) = upstream {
                it.upstream_time.observe(took.as_secs_f64());
                it.recent_calls.lock().record(took);
            }
            it.outcomes[Outcome::of(state, status) as usize].inc();
        });
    }

    /// For an outcome that is not a job's end.
    pub fn outcome(&self, route: &str, outcome: Outcome) {
        self.on(route, |it| it.outcomes[outcome as usize].inc());
    }

    /// How long the jobs took that have ended since this was last called.
    pub fn take_recent_calls(&self, route: &str) -> Durations {
        self.on(route, |it| std::mem::take(&mut *it.recent_calls.lock()))
    }

    pub fn job_requeued(&self, route: &str, setback: Setback) {
        self.requeued
            .with_label_values(&[route, setback.name()])
            .inc();
    }

    pub fn incident(&self, route: &str, incident: Incident, is_logged: bool) {
        (self.incidents.with_label_values(&[route, incident.name()])).inc();
        self.lines_left_out.inc_by(u64::from(!is_logged));
    }

    pub fn passed(&self, route: &str) {
        self.on(route, |it| it.passed.inc());
    }

    pub fn call_saved(&self, route: &str, source: Source) {
        self.on(route, |it| it.saved[source as usize].inc());
    }

    pub fn webhook_ended(&self, route: &str, state: WebhookState) {
        self.on(route, |it| {
            let [delivered, retrying, failed] = &it.webhooks;
            match state {
                WebhookState::Delivered => delivered.inc(),
                WebhookState::Pending | WebhookState::Retrying => retrying.inc(),
                WebhookState::Failed => failed.inc(),
            }
        });
    }

    /// `code` is set for longhold's own errors.
    pub fn responded(&self, status: StatusCode, code: Option<&str>) {
        self.responses[usize::from(status.as_u16() / 100).min(5) - 1].inc();
        code.inspect(|code| self.errors.with_label_values(&[code]).inc());
    }

    pub fn reloaded(&self, is_applied: bool) {
        self.reloads[usize::from(is_applied)].inc();
    }

    /// How many attempts have failed, and how many webhooks were given up.
    pub fn webhook_failures(&self, route: &str) -> (u64, u64) {
        self.on(route, |it| {
            let [_, retrying, failed] = it.webhooks.each_ref().map(IntCounter::get);
            (retrying + failed, failed)
        })
    }

    pub fn gather(&self) -> Vec<MetricFamily> {
        self.registry.gather()
    }

    pub fn totals(&self, route: &str) -> Totals {
        self.on(route, |it| Totals {
            outcomes: it.outcomes.each_ref().map(IntCounter::get),
            passed: it.passed.get(),
            saved: it.saved.iter().map(IntCounter::get).sum(),
        })
    }

    fn on<T>(&self, route: &str, work: impl FnOnce(&RouteMetrics) -> T) -> T {
        if let Some(known) = self.routes.load().get(route) {
            return work(known);
        }
        let ended = |state: JobState| self.jobs.with_label_values(&[route, state.name()]);
        let new = Arc::new(RouteMetrics {
            completed: ended(JobState::Completed),
            failed: ended(JobState::Failed),
            cancelled: ended(JobState::Cancelled),
            passed: self.passed.with_label_values(&[route]),
            outcomes: Outcome::NAMES.map(|it| self.outcomes.with_label_values(&[route, it])),
            recent_calls: Mutex::default(),
            saved: ["joining", "cache", "replay", "resume"]
                .map(|by| self.saved.with_label_values(&[route, by])),
            webhooks: ["delivered", "retrying", "failed"]
                .map(|outcome| self.webhooks.with_label_values(&[route, outcome])),
            upstream_time: self.upstream_time.with_label_values(&[route]),
            queue_time: self.queue_time.with_label_values(&[route]),
        });
        self.routes.rcu(|routes| {
            let mut routes = HashMap::clone(routes);
            routes.insert(route.into(), new.clone());
            routes
        });
        work(&new)
    }
}

pub fn register<M: Collector + Clone + 'static>(
    registry: &Registry,
    metric: prometheus::Result<M>,
) -> M {
    let registered = metric.and_then(|it| registry.register(Box::new(it.clone())).map(|()| it));
    registered.expect("names and labels are constants")
}
