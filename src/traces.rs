//! Spans for OpenTelemetry, which the standard `OTEL_*` variables turn on and configure.
//!
//! Every span is a child of its request's `traceparent`. That header is stored with the request, so the spans
//! of one job join the same trace on any node, and after a restart.

use std::collections::HashMap;
use std::fmt;
use std::time::{Duration, SystemTime};

use opentelemetry::propagation::TextMapPropagator;
use opentelemetry::trace::{
    Span as _, SpanKind, Status, TraceContextExt, Tracer as _, TracerProvider as _,
};
use opentelemetry::{Context, KeyValue};
use opentelemetry_otlp::{Protocol, SpanExporter, WithExportConfig};
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::propagation::TraceContextPropagator;
use opentelemetry_sdk::trace::{SdkTracer, SdkTracerProvider};
use url::Url;

use crate::config::Route;
use crate::job::{JobNumber, Time};
use crate::message::{Chain, Fields, Head, RequestId, method_for_log};

const TRACEPARENT: &str = "traceparent";
const NAME: &str = env!("CARGO_PKG_NAME");
/// How long a process that is exiting waits for the collector.
const LAST_EXPORT: Duration = Duration::from_secs(2);

/// Where spans go.
pub struct Export {
    endpoint: Url,
    protocol: Protocol,
}

pub struct Traces {
    provider: SdkTracerProvider,
    tracer: SdkTracer,
}

/// The request that a span is about.
pub struct Subject<'a> {
    parent: Context,
    route: &'a Route,
    method: &'a http::Method,
    target: &'a str,
    request_id: Option<&'a RequestId>,
}

/// It ends when it is dropped, and then counts as failed unless it has been given an outcome.
pub struct Span {
    span: opentelemetry_sdk::trace::Span,
    has_outcome: bool,
    ends: Option<Time>,
}

impl Export {
    /// `None` if traces are off. The error says why they cannot be sent.
    pub fn from_env() -> Result<Option<Export>, String> {
        let is =
            |name, value: &str| variable(name).is_some_and(|it| it.eq_ignore_ascii_case(value));
        let for_traces = |name| {
            let names = [
                format!("OTEL_EXPORTER_OTLP_TRACES_{name}"),
                format!("OTEL_EXPORTER_OTLP_{name}"),
            ];
            names
                .into_iter()
                .find_map(|name| Some((variable(&name)?, name)))
        };
        let is_off = is("OTEL_SDK_DISABLED", "true") || is("OTEL_TRACES_EXPORTER", "none");
        let Some((endpoint, name)) = for_traces("ENDPOINT").filter(|_| !is_off) else {
            return Ok(None);
        };
        let endpoint = Url::parse(&endpoint)
            .ok()
            .filter(|it| matches!(it.scheme(), "http" | "https"));
        let endpoint = endpoint.ok_or(format!(
            "{name} must be an http:// or https:// URL, such as http://localhost:4318"
        ))?;
        let protocol = match for_traces("PROTOCOL") {
            None => Protocol::HttpBinary,
            Some((it, _)) if it.eq_ignore_ascii_case("http/protobuf") => Protocol::HttpBinary,
            Some((it, _)) if it.eq_ignore_ascii_case("http/json") => Protocol::HttpJson,
            Some((other, name)) => {
                return Err(format!(
                    "{name} is {other:?}, and must be http/protobuf or http/json, which collectors take on port 4318"
                ));
            }
        };
        Ok(Some(Export { endpoint, protocol }))
    }
}

/// Only the origin, since the rest of the URL may hold a key.
impl fmt::Display for Export {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.endpoint.origin().ascii_serialization())
    }
}

fn variable(name: &str) -> Option<String> {
    let value = std::env::var(name).ok()?;
    Some(value.trim().to_owned()).filter(|it| !it.is_empty())
}

impl Traces {
    /// A platform may set these variables for every program, so a fault in them is only logged.
    pub fn from_env() -> Option<Traces> {
        let started = Export::from_env().and_then(|it| it.as_ref().map(Traces::start).transpose());
        started.unwrap_or_else(|cause| {
            tracing::warn!("no traces are sent: {cause}");
            None
        })
    }

    fn start(export: &Export) -> Result<Traces, String> {
        let exporter = SpanExporter::builder()
            .with_http()
            .with_protocol(export.protocol);
        let exporter = exporter.build().map_err(|it| it.to_string())?;
        let is_named = variable("OTEL_SERVICE_NAME").is_some()
            || variable("OTEL_RESOURCE_ATTRIBUTES").is_some_and(|it| it.contains("service.name="));
        let name = (!is_named).then(|| KeyValue::new("service.name", NAME));
        let provider = SdkTracerProvider::builder()
            .with_resource(Resource::builder().with_attributes(name).build())
            .with_batch_exporter(exporter)
            .build();
        tracing::info!("traces go to {export}");
        Ok(Traces {
            tracer: provider.tracer(NAME),
            provider,
        })
    }

    /// Blocks until the last spans have gone.
    pub fn close(&self) {
        if let Err(cause) = self.provider.shutdown_with_timeout(LAST_EXPORT) {
            tracing::warn!("the last spans were not sent: {cause}");
        }
    }

    /// Begins a trace for a request that is part of none, and gives the request its `traceparent`.
    pub fn begin_unless_traced(&self, route: &Route, head: &mut Head) -> Option<Span> {
        let subject = Subject::of_head(route, head);
        if subject.parent.has_active_span() {
            return None;
        }
        let span = self.span("request", SpanKind::Server, &subject, None);
        span.make_parent_in(&mut head.fields);
        Some(span)
    }

    /// Begins a call's span, and gives the head to send, under which the upstream's own spans follow it.
    pub fn call(&self, route: &Route, head: &Head) -> (Span, Head) {
        let span = self.span(
            "call",
            SpanKind::Client,
            &Subject::of_head(route, head),
            None,
        );
        let mut head = head.clone();
        span.make_parent_in(&mut head.fields);
        (span, head)
    }

    /// A span for a time that is over, and has no outcome of its own.
    pub fn wait(
        &self,
        name: &'static str,
        subject: &Subject,
        job: Option<JobNumber>,
        [began, ended]: [Time; 2],
    ) {
        let mut span = self.span(name, SpanKind::Internal, subject, Some(began));
        (span.has_outcome, span.ends) = (true, Some(ended));
        job.inspect(|it| span.set_job(*it));
    }

    /// `ready` is when the answer was there, if that was before now.
    pub fn delivery(&self, subject: &Subject, ready: Option<Time>) -> Span {
        self.span("delivery", SpanKind::Internal, subject, ready)
    }

    fn span(
        &self,
        name: &'static str,
        kind: SpanKind,
        subject: &Subject,
        began: Option<Time>,
    ) -> Span {
        let builder = self.tracer.span_builder(name).with_kind(kind);
        let builder = builder.with_start_time(began.map_or_else(SystemTime::now, system_time));
        let mut span = builder.start_with_context(&self.tracer, &subject.parent);
        if span.is_recording() {
            let id = subject
                .request_id
                .map(|it| ("longhold.request_id", it.to_string()));
            let attributes = [
                (
                    "http.request.method",
                    method_for_log(subject.method).to_owned(),
                ),
                (
                    "url.path",
                    subject.route.path_to_show(subject.target).into(),
                ),
                ("longhold.route", subject.route.name.clone()),
            ];
            span.set_attributes(
                attributes
                    .into_iter()
                    .chain(id)
                    .map(|it| KeyValue::new(it.0, it.1)),
            );
        }
        Span {
            span,
            has_outcome: false,
            ends: None,
        }
    }
}

/// The request's `traceparent` in its plain form, if it has a valid one.
pub fn parent_of(request: &Fields) -> Option<Box<str>> {
    trace_parent(&context_of(|name| request.text(name))).map(Into::into)
}

fn context_of<'a>(header: impl Fn(&str) -> Option<&'a str>) -> Context {
    let pair = |name: &str| Some((name.to_owned(), header(name)?.to_owned()));
    let headers: HashMap<_, _> = [TRACEPARENT, "tracestate"]
        .into_iter()
        .filter_map(pair)
        .collect();
    TraceContextPropagator::new().extract_with_context(&Context::new(), &headers)
}

fn trace_parent(context: &Context) -> Option<String> {
    let mut headers = HashMap::new();
    TraceContextPropagator::new().inject_context(context, &mut headers);
    headers.remove(TRACEPARENT)
}

fn system_time(time: Time) -> SystemTime {
    SystemTime::UNIX_EPOCH + time.since(Time(0))
}

impl<'a> Subject<'a> {
    pub fn of_head(route: &'a Route, head: &'a Head) -> Subject<'a> {
        Subject {
            parent: context_of(|name| head.fields.text(name)),
            route,
            method: &head.method,
            target: &head.target,
            request_id: head.request_id.as_ref(),
        }
    }

    /// `None` if the chain began while traces were off.
    pub fn of_chain(chain: &'a Chain) -> Option<Subject<'a>> {
        let parent = chain.extras.trace_parent()?;
        Some(Subject {
            parent: context_of(|name| (name == TRACEPARENT).then_some(parent)),
            route: &chain.route,
            method: &chain.method,
            target: &chain.target,
            request_id: chain.request_id.as_ref(),
        })
    }
}

impl Span {
    pub fn set_job(&mut self, job: JobNumber) {
        self.span
            .set_attribute(KeyValue::new("longhold.job", job.0 as i64));
    }

    pub fn set_status(&mut self, status: u16) {
        self.has_outcome = true;
        (self.span).set_attribute(KeyValue::new(
            "http.response.status_code",
            i64::from(status),
        ));
        if status >= 500 {
            self.fail(status.to_string());
        }
    }

    pub fn fail(&mut self, kind: impl Into<opentelemetry::Value>) {
        self.has_outcome = true;
        self.span.set_attribute(KeyValue::new("error.type", kind));
        self.span.set_status(Status::error(""));
    }

    fn make_parent_in(&self, request: &mut Fields) {
        let own = Context::new().with_remote_span_context(self.span.span_context().clone());
        if let Some(parent) = trace_parent(&own) {
            request.set(TRACEPARENT, parent.as_bytes());
        }
    }
}

impl Drop for Span {
    fn drop(&mut self) {
        if !self.has_outcome {
            self.fail("unanswered");
        }
        if let Some(ends) = self.ends {
            self.span.end_with_timestamp(system_time(ends));
        }
    }
}
