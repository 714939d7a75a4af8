//! The headers that differ between a request and its retry without identifying the caller. Any header
//! that is not listed might identify one, and so keeps requests apart.

use super::{Field, Fields, headers};

/// `name` must be in lower case. Some members of these headers still count: see [`telling_members`].
pub fn is_noise(name: &[u8]) -> bool {
    matches!(
        name,
        // Tracers.
        b"traceparent"
            | b"tracestate"
            | b"baggage"
            | b"b3"
            | b"sentry-trace"
            | b"x-datadog-trace-id"
            | b"x-datadog-parent-id"
            | b"x-datadog-sampling-priority"
            | b"x-datadog-origin"
            | b"x-datadog-tags"
            | b"newrelic"
            | b"x-newrelic-transaction"
            | b"elastic-apm-traceparent"
            | b"uber-trace-id"
            | b"x-ot-span-context"
            | b"x-dynatrace"
            | b"x-instana-t"
            | b"x-instana-s"
            | b"x-instana-l"
            | b"singularityheader"
            | b"sw8"
            | b"grpc-trace-bin"
            | b"x-amzn-trace-id"
            | b"x-cloud-trace-context"
            // Ids that a client or a gateway gives each request.
            | b"request-id"
            | b"x-request-id"
            | b"x-correlation-id"
            | b"x-ms-client-request-id"
            | b"x-azure-ref"
            | b"x-arr-log-id"
            | b"x-appgw-trace-id"
            | b"x-amz-cf-id"
            | b"cf-ray"
            | b"fly-request-id"
            | b"x-vercel-id"
            | b"x-kong-request-id"
            | b"x-varnish"
            | b"postman-token"
            // Times, counts of attempts, and the way that the request came.
            | b"x-request-start"
            | b"x-queue-start"
            | b"connect-time"
            | b"total-route-time"
            | b"x-envoy-attempt-count"
            | b"x-envoy-expected-rq-timeout-ms"
            | b"x-stainless-retry-count"
            | b"via"
            | b"cache-control"
            | b"pragma"
    ) || name.starts_with(b"x-b3-")
        || name.starts_with(b"ot-tracer-")
        || name.starts_with(b"amz-sdk-")
}

/// The members of noise headers that could still say who is calling, or what about.
pub fn telling_members(fields: &Fields) -> impl Iterator<Item = Field<'_>> {
    let members = fields.iter().filter_map(|(name, value)| {
        let is_telling: fn(&&[u8]) -> bool = match name {
            b"baggage" => |it| !it.starts_with(b"sentry-"),
            b"x-datadog-tags" => |it| it.starts_with(b"_dd.p.usr"),
            // .NET's begin so. Some APIs take this header for the key of a look-up.
            b"request-id" => |it| !it.starts_with(b"|"),
            _ => return None,
        };
        let telling = headers::members([value]).filter(is_telling);
        Some(telling.map(move |it| (name, it)))
    });
    members.flatten()
}
