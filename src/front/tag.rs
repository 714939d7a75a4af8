//! Puts a request's id on its response, and writes longhold's own errors in a form that its client reads.

use http::{HeaderMap, HeaderName, HeaderValue};

use super::reply::Outgoing;
use super::{problem, problem_xml};
use crate::config::Config;
use crate::message::{Chain, ErrorFormat, RequestId};

pub struct Tag {
    header: HeaderName,
    pub request_id: RequestId,
    error_format: ErrorFormat,
}

impl Tag {
    pub fn of(request: &HeaderMap, config: &Config) -> Tag {
        let header = config.forwarding.request_id_header.clone();
        // One pass costs less than a look-up for each header.
        let mut given = None;
        let fields = request.iter().map(|(name, value)| {
            if *name == header && given.is_none() {
                given = Some(value.as_bytes());
            }
            (name.as_ref(), value.as_bytes())
        });
        let error_format = ErrorFormat::of(fields);
        Tag {
            header,
            request_id: (given.and_then(RequestId::parse)).unwrap_or_else(RequestId::new),
            error_format,
        }
    }

    /// Every response of a chain is tagged as its first request's would be.
    pub fn of_chain(chain: &Chain, config: &Config) -> Tag {
        Tag {
            header: config.forwarding.request_id_header.clone(),
            request_id: chain.request_id.clone().unwrap_or_else(RequestId::new),
            error_format: chain.error_format,
        }
    }

    /// For the job API, which speaks JSON whatever the request that began the chain did.
    pub fn in_json(self) -> Tag {
        Tag {
            error_format: ErrorFormat::Json,
            ..self
        }
    }

    /// Does nothing to a response that has been tagged. An id from the upstream is replaced, since a shared
    /// response may have another caller's.
    pub fn apply(&self, outgoing: &mut Outgoing) {
        if std::mem::replace(&mut outgoing.is_tagged, true) {
            return;
        }
        let response = &mut outgoing.response;
        self.request_id.with_text(|id| {
            if let Some(fields) = &mut outgoing.fields {
                return fields.set(self.header.as_str(), id.as_bytes());
            }
            if let Some(problem::Members(mut members)) = response.extensions_mut().remove() {
                members["request_id"] = id.into();
                let (kind, text) = match self.error_format {
                    ErrorFormat::Json => (problem::JSON, members.to_string()),
                    ErrorFormat::Xml => problem_xml::plain(&members),
                    ErrorFormat::Soap11 => problem_xml::soap_11(&members, response.status()),
                    ErrorFormat::Soap12 => problem_xml::soap_12(&members, response.status()),
                };
                problem::set_document(response, kind, &text);
            }
            let id = HeaderValue::from_str(id).expect("an id is printable");
            response.headers_mut().insert(&self.header, id);
        });
    }
}
