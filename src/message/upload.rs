//! A client's request body, within its limits of size and time.

use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use http_body_util::Either;
use hyper::body::{Body, Frame, Incoming, SizeHint};
use tokio::time::Sleep;

#[derive(Clone, Copy, Debug, thiserror::Error)]
pub enum UploadFault {
    #[error("The request body is larger than the limit of {}.", bytesize::ByteSize(*.0))]
    TooLarge(u64),
    #[error("The request body stalled for {}.", humantime::format_duration(*.0))]
    Stalled(Duration),
    #[error("The request body is cut short or wrongly chunked.")]
    Broken,
}

/// A body that is still on its connection, or one that was already read to tell a hop from a new
/// request.
pub type Inbound = Either<Incoming, super::Body>;

pub struct Upload {
    body: Inbound,
    received: u64,
    limit: u64,
    read_timeout: Duration,
    stall: Option<Pin<Box<Sleep>>>,
}

impl Upload {
    /// Refuses a declared length over `limit` before any of the body is asked for.
    pub fn new(body: Inbound, limit: u64, read_timeout: Duration) -> Result<Upload, UploadFault> {
        if body.size_hint().lower() > limit {
            return Err(UploadFault::TooLarge(limit));
        }
        Ok(Upload {
            body,
            received: 0,
            limit,
            read_timeout,
            stall: None,
        })
    }

    /// For a body that may never come, whatever length was declared. `limit` applies to what does.
    pub fn optional(body: Inbound, limit: u64) -> Upload {
        Upload {
            body,
            received: 0,
            limit,
            read_timeout: Duration::MAX,
            stall: None,
        }
    }
}

impl Body for Upload {
    type Data = Bytes;
    type Error = UploadFault;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, UploadFault>>> {
        let Poll::Ready(frame) = Pin::new(&mut self.body).poll_frame(cx) else {
            let timeout = self.read_timeout;
            let start = || Box::pin(tokio::time::sleep(timeout));
            ready!(self.stall.get_or_insert_with(start).as_mut().poll(cx));
            return Poll::Ready(Some(Err(UploadFault::Stalled(timeout))));
        };
        self.stall = None;
        Poll::Ready(frame.map(|frame| {
            let frame = frame.map_err(|_| UploadFault::Broken)?;
            self.received += frame.data_ref().map_or(0, |data| data.len() as u64);
            match self.received > self.limit {
                true => Err(UploadFault::TooLarge(self.limit)),
                false => Ok(frame),
            }
        }))
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}
