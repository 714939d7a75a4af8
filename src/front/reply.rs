//! What the front gives the server for a request: a response now, or one to wait for.

use std::pin::Pin;

use futures_util::FutureExt;
use http::header::{self, HeaderMap, HeaderValue};
use http::{Response, StatusCode};
use hyper::body::Body as _;

use super::cors::Cors;
use super::tunnel::Tunnel;
use crate::message::{Body, Fields, ResponseHead};
use crate::store::Receipt;

pub type Pending<T> = Pin<Box<dyn Future<Output = T> + Send>>;

pub enum Reply {
    Now(Outgoing),
    /// The request has been read in full, and its response may be long in coming. The future is
    /// small and borrows nothing from the connection.
    Held(Pending<Outgoing>),
}

pub struct Outgoing {
    pub response: Response<Body>,
    /// More headers for `response`, as they came from the upstream. They may hold a `Content-Length`.
    pub fields: Option<Fields>,
    /// The server confirms this once the last byte is written.
    pub receipt: Option<Receipt>,
    /// Takes over the connection after this response.
    pub tunnel: Option<Box<Tunnel>>,
    /// It has its request's id.
    pub(super) is_tagged: bool,
}

/// Marks a response that has no length, and yet ends with its job.
#[derive(Clone, Copy)]
pub struct Trickled;

impl Outgoing {
    /// An upstream's response, whose headers stay packed unless something asks for them.
    pub fn relayed(head: ResponseHead, body: Body) -> Outgoing {
        let mut response = Response::new(body);
        (*response.status_mut(), *response.extensions_mut()) = (head.status, head.extensions);
        Outgoing {
            fields: Some(head.fields),
            ..response.into()
        }
    }

    /// Whether the response has no length, and nothing says that it will end.
    pub fn may_be_endless(&self) -> bool {
        self.response.body().size_hint().exact().is_none()
            && self.response.extensions().get::<Trickled>().is_none()
    }

    /// All of the response's headers.
    pub fn headers_mut(&mut self) -> &mut HeaderMap {
        let headers = self.response.headers_mut();
        if let Some(fields) = self.fields.take() {
            let own = std::mem::replace(headers, fields.unpack());
            headers.extend(own);
        }
        headers
    }
}

impl Reply {
    /// Applies `change` to the response, whether that comes at once or after a hold.
    pub fn map(self, change: impl FnOnce(Outgoing) -> Outgoing + Send + 'static) -> Reply {
        match self {
            Reply::Now(outgoing) => Reply::Now(change(outgoing)),
            Reply::Held(answer) => Reply::Held(Box::pin(answer.map(change))),
        }
    }
}

/// [`Reply::map`] for a reply that is still to come.
pub fn map_outgoing(
    reply: Pending<Reply>,
    change: impl FnOnce(Outgoing) -> Outgoing + Send + 'static,
) -> Pending<Reply> {
    Box::pin(reply.map(|reply| reply.map(change)))
}

pub fn redirect(status: StatusCode, location: String, cors: &Cors) -> Response<Body> {
    let text = format!("Follow this redirect, or GET {location}, for the response.\n");
    let mut response = Response::new(text.into());
    *response.status_mut() = status;
    let fields = response.headers_mut();
    fields.extend(HeaderValue::try_from(location).map(|it| (header::LOCATION, it)));
    fields.insert(
        header::CACHE_CONTROL,
        const { HeaderValue::from_static("no-store") },
    );
    let plain_text = const { HeaderValue::from_static("text/plain; charset=utf-8") };
    fields.insert(header::CONTENT_TYPE, plain_text);
    cors.allow_any(fields);
    response
}

impl From<Response<Body>> for Outgoing {
    fn from(response: Response<Body>) -> Outgoing {
        Outgoing {
            response,
            fields: None,
            receipt: None,
            tunnel: None,
            is_tagged: false,
        }
    }
}

impl From<Response<Body>> for Reply {
    fn from(response: Response<Body>) -> Reply {
        Reply::Now(response.into())
    }
}
