//! A body that says how far it got once it is dropped.

use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use hyper::body::{Frame, SizeHint};

use super::{Body, BoxError};

/// How much of a body was taken to be sent.
#[derive(Default)]
pub struct Sent {
    pub bytes: u64,
    pub is_whole: bool,
    /// Why the body broke off, if it did so by itself.
    pub error: Option<String>,
}

struct Watched<B: hyper::body::Body, F: FnOnce(Sent)> {
    body: B,
    sent: Sent,
    at_end: Option<F>,
}

impl Body {
    pub fn watched<B>(body: B, at_end: impl FnOnce(Sent) + Unpin + Send + 'static) -> Body
    where
        B: hyper::body::Body<Data = Bytes, Error: Into<BoxError>> + Unpin + Send + 'static,
    {
        Body::stream(Watched {
            body,
            sent: Sent::default(),
            at_end: Some(at_end),
        })
    }
}

impl<B, F> hyper::body::Body for Watched<B, F>
where
    B: hyper::body::Body<Data = Bytes, Error: Into<BoxError>> + Unpin,
    F: FnOnce(Sent) + Unpin,
{
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        let frame = ready!(Pin::new(&mut self.body).poll_frame(cx));
        let frame = frame.map(|it| it.map_err(Into::<BoxError>::into));
        match &frame {
            Some(Ok(frame)) => self.sent.bytes += frame.data_ref().map_or(0, Bytes::len) as u64,
            Some(Err(error)) => self.sent.error = Some(error.to_string()),
            None => self.sent.is_whole = true,
        }
        Poll::Ready(frame)
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}

impl<B: hyper::body::Body, F: FnOnce(Sent)> Drop for Watched<B, F> {
    fn drop(&mut self) {
        let mut sent = std::mem::take(&mut self.sent);
        sent.is_whole = sent.error.is_none() && (sent.is_whole || self.body.is_end_stream());
        if let Some(at_end) = self.at_end.take() {
            at_end(sent);
        }
    }
}
