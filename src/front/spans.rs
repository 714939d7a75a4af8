//! The spans that end when a response has gone to its client.

use super::context::Front;
use super::reply::Outgoing;
use crate::config::Route;
use crate::job::Source;
use crate::message::{Body, Chain, Head};
use crate::store::Answer;
use crate::traces::{Span, Subject};

/// Ends `span` with the response's last byte.
pub fn until_sent(mut span: Span, mut outgoing: Outgoing) -> Outgoing {
    span.set_status(outgoing.response.status().as_u16());
    outgoing.response = outgoing.response.map(|body| with_body(span, body));
    outgoing
}

pub fn with_body(mut span: Span, body: Body) -> Body {
    Body::watched(body, move |sent| {
        if !sent.is_whole {
            span.fail("undelivered");
        }
    })
}

impl Front {
    /// For a response that goes out as soon as it has come.
    pub(super) fn trace_direct(&self, route: &Route, head: &Head, outgoing: Outgoing) -> Outgoing {
        match &self.engine.traces {
            Some(traces) => until_sent(
                traces.delivery(&Subject::of_head(route, head), None),
                outgoing,
            ),
            None => outgoing,
        }
    }

    /// The span begins when the answer was ready, and so shows how long its client took to come for it.
    pub(super) fn begin_delivery(&self, chain: &Chain, answer: &Answer) -> Option<Box<Span>> {
        let (traces, subject) = (self.engine.traces.as_ref()?, Subject::of_chain(chain)?);
        let ready = (self.engine.store.now() - answer.age).max(chain.began);
        // The queue and the call are in the trace of the request that was sent.
        if answer.saved_call && answer.source != Source::Cache && ready > chain.began {
            traces.wait("join", &subject, None, [chain.began, ready]);
        }
        Some(traces.delivery(&subject, Some(ready)).into())
    }
}
