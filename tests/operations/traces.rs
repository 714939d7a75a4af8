//! Spans, as a collector receives them.

use opentelemetry_proto::tonic::collector::trace::v1::ExportTraceServiceRequest as Export;
use opentelemetry_proto::tonic::trace::v1::Span;
use prost::Message as _;

use crate::stores::{MEMORY, Store};
use crate::support::admin::holds_id;
use crate::support::checking::assert_passes;
use crate::support::rig::{Rig, WAYS, assert_mentions};
use crate::support::steps::eventually;
use crate::support::{Launch, Message, Upstream, get, post, reply};

const ENDPOINT: &str = "OTEL_EXPORTER_OTLP_ENDPOINT";
const TRACE: &str = "0af7651916cd43dd8448eb211c80319c";
const PARENT: &str = "b7ad6b7169203331";

on_every_store! {
    the_queue_the_call_and_the_delivery_are_under_the_requests_traceparent_even_after_a_crash,
}

struct Collector(Upstream);

impl Collector {
    fn start() -> Collector {
        Collector(Upstream::answering(|call| call.ok("")))
    }

    fn rig(&self, config: &str, variables: &[(&str, &str)]) -> Rig {
        let upstream = Upstream::start();
        let launch = Launch::serve(&upstream.url(), &format!("hold = '5m'\n{config}"));
        let launch = launch
            .env(ENDPOINT, &self.0.url())
            .env("OTEL_BSP_SCHEDULE_DELAY", "10");
        let proxy = variables
            .iter()
            .fold(launch, |it, (name, value)| it.env(name, value))
            .start();
        Rig { proxy, upstream }
    }

    fn spans(&self) -> Vec<Span> {
        let decode = |it: &Message| Export::decode(&it.body[..]).unwrap().resource_spans;
        let resources = Vec::from_iter(self.0.seen().iter().flat_map(decode));
        resources
            .into_iter()
            .flat_map(|it| it.scope_spans)
            .flat_map(|it| it.spans)
            .collect()
    }

    /// Waits for the one span of this name that is about the request with this id.
    #[track_caller]
    fn span(&self, name: &str, request_id: &str) -> Span {
        let mut found = Vec::new();
        eventually(&format!("{request_id} has a span {name}"), || {
            found = self.spans();
            found.retain(|it| {
                it.name == name
                    && attribute(it, "longhold.request_id").contains(&format!("{request_id:?}"))
            });
            !found.is_empty()
        });
        assert_eq!(found.len(), 1, "{found:?}");
        found.remove(0)
    }
}

fn attribute(span: &Span, key: &str) -> String {
    let found = span.attributes.iter().find(|it| it.key == key);
    format!("{:?}", found.map(|it| &it.value))
}

fn has_failed(span: &Span) -> bool {
    span.status.as_ref().is_some_and(|it| it.code == 2)
}

fn traced(request: Message, id: &str) -> Message {
    request
        .with("X-Request-Id", id)
        .with("traceparent", format!("00-{TRACE}-{PARENT}-01"))
}

#[track_caller]
fn assert_under_parent(span: &Span) {
    assert_eq!(
        [
            hex::encode(&span.trace_id),
            hex::encode(&span.parent_span_id)
        ],
        [TRACE, PARENT]
    );
}

fn the_queue_the_call_and_the_delivery_are_under_the_requests_traceparent_even_after_a_crash(
    store: Store,
) {
    let collector = Collector::start();
    let mut rig = collector.rig(&store.config("first_hold = '0s'\nlease = '1s'"), &[]);
    rig.admin(post("/routes/default/pause", ""))
        .assert_status(200);
    let redirect =
        rig.promise(traced(post("/pay?card=4111", "10 EUR"), "a").with("tracestate", "k=v"));
    if store != MEMORY {
        rig = rig.crash();
    }
    rig.admin(post("/routes/default/resume", ""))
        .assert_status(200);
    rig.complete(rig.upstream.call(), redirect);

    let [queue, call, delivery] = ["queue", "call", "delivery"].map(|it| collector.span(it, "a"));
    for span in [&queue, &call, &delivery] {
        assert_under_parent(span);
        assert!(
            attribute(span, "url.path").contains("\"/pay\"") && !has_failed(span),
            "{span:?}"
        );
        assert!(
            span.start_time_unix_nano <= span.end_time_unix_nano,
            "{span:?}"
        );
    }
    assert!(queue.start_time_unix_nano < queue.end_time_unix_nano);
    assert!(
        queue.start_time_unix_nano < call.start_time_unix_nano
            && call.start_time_unix_nano < delivery.end_time_unix_nano
    );
    assert_mentions(&attribute(&call, "http.response.status_code"), &["200"]);
    rig.upstream.seen()[0]
        .assert_header(
            "traceparent",
            &format!("00-{TRACE}-{}-01", hex::encode(&call.span_id)),
        )
        .assert_header("tracestate", "k=v");

    for export in collector.0.seen() {
        assert_eq!(
            export
                .assert_header("Content-Type", "application/x-protobuf")
                .target(),
            "/v1/traces"
        );
        assert_mentions(&export.text(), &["service.name", "longhold"]);
        assert!(
            !holds_id(&export.text()) && !export.text().contains("card="),
            "{export:?}"
        );
    }
}

#[test]
fn a_quick_or_passed_request_has_spans_too_and_a_failure_marks_them() {
    for way in WAYS {
        let collector = Collector::start();
        let rig = collector.rig(way, &[]);
        rig.exchange(
            traced(get("/a"), "good"),
            reply(200, "ok").with("Connection", "close"),
        );
        let names = ["call", "delivery", "queue"];
        for name in &names[..if way.contains("pass") { 2 } else { 3 }] {
            let span = collector.span(name, "good");
            assert_under_parent(&span);
            assert!(!has_failed(&span), "{span:?}");
        }
        let (mut client, call) = rig.begin(traced(post("/a", ""), "bad"));
        drop(call);
        rig.follow(client.response())
            .assert_problem(502, "upstream_failed");
        let call = collector.span("call", "bad");
        assert!(
            has_failed(&call) && attribute(&call, "error.type").contains("upstream_failed"),
            "{call:?}"
        );
    }
}

#[test]
fn a_request_with_no_valid_traceparent_begins_a_trace_and_a_joined_one_keeps_its_own() {
    let collector = Collector::start();
    let rig = collector.rig("", &[]);
    let untraced = get("/a")
        .with("X-Request-Id", "sender")
        .with("traceparent", "nonsense");
    rig.assert_joined(untraced, traced(get("/a"), "joiner"));
    let root = collector.span("request", "sender");
    assert!(root.parent_span_id.is_empty() && hex::encode(&root.trace_id) != TRACE);
    for name in ["queue", "call", "delivery"] {
        let span = collector.span(name, "sender");
        assert_eq!(
            (&span.trace_id, &span.parent_span_id),
            (&root.trace_id, &root.span_id)
        );
    }
    ["join", "delivery"]
        .iter()
        .for_each(|it| assert_under_parent(&collector.span(it, "joiner")));
}

#[test]
fn a_shutdown_sends_the_last_spans_and_none_of_a_request_that_is_not_sampled() {
    let collector = Collector::start();
    let variables = [
        ("OTEL_BSP_SCHEDULE_DELAY", "3600000"),
        ("OTEL_SERVICE_NAME", "front-door"),
    ];
    let rig = collector.rig("mode = 'pass'", &variables);
    rig.forwarded(get("/a").with("traceparent", format!("00-{TRACE}-{PARENT}-00")));
    rig.forwarded(traced(get("/a"), "sampled"));
    rig.shut_down();
    assert_eq!(
        Vec::from_iter(collector.spans().iter().map(|it| &*it.name)),
        ["call", "delivery"]
    );
    collector.span("call", "sampled");
    assert_mentions(&collector.0.seen()[0].text(), &["front-door"]);
}

#[test]
fn json_is_sent_on_request_and_a_collector_that_refuses_is_logged() {
    let collector = Collector(Upstream::answering(|call| call.answer(reply(401, ""))));
    let variables = [
        ("OTEL_EXPORTER_OTLP_PROTOCOL", "http/json"),
        ("OTEL_EXPORTER_OTLP_HEADERS", "x-key=s3cret"),
    ];
    let rig = collector.rig("", &variables);
    rig.forwarded(traced(get("/a"), "a"));
    let line = rig.wait_for_log("ExportError");
    assert!(line.contains("401") && !line.contains("s3cret"), "{line}");
    let export = &collector.0.seen()[0];
    assert_eq!(
        export.assert_header("x-key", "s3cret").json()["resourceSpans"][0]["scopeSpans"][0]["spans"]
            [0]["traceId"],
        TRACE
    );
}

#[test]
fn with_traces_off_or_misconfigured_the_traceparent_is_only_passed_on() {
    for (variable, said) in [
        ((ENDPOINT, ""), "The config is valid"),
        (("OTEL_SDK_DISABLED", "TRUE"), "The config is valid"),
        (
            (ENDPOINT, "localhost:4318"),
            "must be an http:// or https:// URL",
        ),
        (
            ("OTEL_EXPORTER_OTLP_PROTOCOL", "grpc"),
            "must be http/protobuf or http/json",
        ),
    ] {
        let collector = Collector::start();
        let rig = collector.rig("", &[variable]);
        rig.forwarded(traced(get("/a"), "a"))
            .assert_header("traceparent", &format!("00-{TRACE}-{PARENT}-01"));
        rig.forwarded(get("/a")).assert_lacks("traceparent");
        rig.shut_down();
        collector.0.assert_calls(0);
        let exit = check().env(variable.0, variable.1).run();
        assert_passes(&exit, &[said]);
        assert!(!exit.stdout.contains("Traces go"), "{exit:?}");
    }
    assert_passes(&check().run(), &["Traces go to https://collector.test."]);
}

fn check() -> Launch {
    let launch = Launch::new(&["check", "--offline", "--upstream", "http://api.test"]);
    launch.env(ENDPOINT, "https://me:s3cret@collector.test/key")
}
