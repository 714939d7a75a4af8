//! Puts a request's id on its response, and writes longhold's own errors in a form that its client reads.

use http::header::{ACCEPT, USER_AGENT};
use http::{HeaderName, HeaderValue, Request, Response};

use super::browser::is_prefetch;
use super::continuation::is_fetch;
use super::page::{Again, ErrorPage};
use super::problem::{self, Members};
use super::problem_xml;
use super::reply::Outgoing;
use crate::config::Config;
use crate::message::{Body, Chain, ErrorFormat, RequestId};

pub struct Tag {
    header: HeaderName,
    pub request_id: RequestId,
    error_format: ErrorFormat,
    /// Set if the request at hand is a page load. The page then takes the place of JSON.
    error_page: Option<Box<ErrorPage>>,
}

impl Tag {
    pub fn of<B>(request: &Request<B>, config: &Config) -> Tag {
        let header = config.forwarding.request_id_header.clone();
        // One pass costs less than a look-up for each header.
        let (mut given, mut user_agent, mut accept) = (None, &[][..], None);
        let fields = request.headers().iter().map(|(name, value)| {
            match *name {
                ACCEPT => accept = Some(value.as_bytes()),
                USER_AGENT => user_agent = value.as_bytes(),
                _ if *name == header && given.is_none() => given = Some(value.as_bytes()),
                _ => {}
            }
            (name.as_ref(), value.as_bytes())
        });
        let error_format = ErrorFormat::of(fields);
        let again = || match is_fetch(request.method()) {
            true => Again::Link(String::new()),
            false => Again::Resend,
        };
        let is_navigation =
            Chain::is_navigation(user_agent, accept.into_iter()) && !is_prefetch(request.headers());
        Tag {
            header,
            request_id: (given.and_then(RequestId::parse)).unwrap_or_else(RequestId::new),
            error_format,
            error_page: is_navigation.then(|| error_page(config, again(), "")),
        }
    }

    /// Every response of a chain is tagged as its first request's would be. `page_load` is set if the
    /// request at hand is one, whatever the first was, since a person may open any client's URL.
    pub fn of_chain(chain: &Chain, config: &Config, page_load: Option<Again>) -> Tag {
        Tag {
            header: config.forwarding.request_id_header.clone(),
            request_id: chain.request_id.clone().unwrap_or_else(RequestId::new),
            error_format: chain.error_format,
            error_page: page_load.map(|again| error_page(config, again, "")),
        }
    }

    /// For the job API, which speaks JSON whatever the request that began the chain did.
    pub fn for_job_api(request_id: RequestId, config: &Config, is_navigation: bool) -> Tag {
        Tag {
            header: config.forwarding.request_id_header.clone(),
            request_id,
            error_format: ErrorFormat::Json,
            error_page: is_navigation.then(|| error_page(config, Again::Never, "view")),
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
            if let Some(members) = response.extensions_mut().remove() {
                self.write_error(response, members, id);
            }
            let id = HeaderValue::from_str(id).expect("an id is printable");
            response.headers_mut().insert(&self.header, id);
        });
    }

    fn write_error(
        &self,
        response: &mut Response<Body>,
        Members(mut members, summary): Members,
        id: &str,
    ) {
        members["request_id"] = id.into();
        let (kind, text) = match (self.error_format, &self.error_page) {
            (ErrorFormat::Json, Some(page)) => return page.put_in(response, summary, id),
            (ErrorFormat::Json, None) => (problem::JSON, members.to_string()),
            (ErrorFormat::Xml, _) => problem_xml::plain(&members),
            (ErrorFormat::Soap11, _) => problem_xml::soap_11(&members, response.status()),
            (ErrorFormat::Soap12, _) => problem_xml::soap_12(&members, response.status()),
        };
        problem::set_document(response, kind, &text);
    }
}

fn error_page(config: &Config, again: Again, status_url: &'static str) -> Box<ErrorPage> {
    let page = config.page.clone();
    Box::new(ErrorPage {
        page,
        again,
        status_url,
    })
}
