//! A kept body as it is without its content codings. Only the coded bytes are kept, and they are
//! decompressed again for each use.

use std::io;
use std::ops::Range;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::{Buf, Bytes};
use futures_util::{FutureExt, StreamExt, TryStreamExt};
use hyper::body::{Frame, SizeHint};
use tokio::sync::{Semaphore, SemaphorePermit};

use super::coding::{self, Chunks, CodingFault, Codings};
use super::{Body, Budget, Charge, Fields, Kept, NoRoom, Priority, spool};
use crate::job::Medium;

/// Less than a connection's buffers, which are not counted either.
const LARGEST_UNCOUNTED_WINDOW: u64 = 64 << 10;

/// A codec's window may take 16 MiB however small its input is, so few run over whole bodies at once.
/// Clients have turns of their own, so that they cannot hold up results.
static CLIENTS_TURNS: Semaphore = Semaphore::const_new(2);
static UPSTREAMS_TURNS: Semaphore = Semaphore::const_new(4);

#[derive(Clone, Default)]
pub struct Decoded {
    pub coded: Kept,
    pub codings: Codings,
    len: u64,
    is_from_client: bool,
}

impl Decoded {
    pub async fn from_client(
        fields: &Fields,
        body: &Kept,
        limit: u64,
    ) -> Result<Decoded, CodingFault> {
        Decoded::measure(fields, body, limit, true).await
    }

    pub async fn from_upstream(
        fields: &Fields,
        body: &Kept,
        limit: u64,
    ) -> Result<Decoded, CodingFault> {
        Decoded::measure(fields, body, limit, false).await
    }

    /// Decompresses all of the body, and keeps none of that: a bomb takes no memory and no disk.
    async fn measure(
        fields: &Fields,
        body: &Kept,
        limit: u64,
        is_from_client: bool,
    ) -> Result<Decoded, CodingFault> {
        let mut decoded = Decoded {
            is_from_client,
            ..body.clone().into()
        };
        if body.len() > 0 {
            decoded.codings = Codings::of(fields)?;
        }
        if !decoded.codings.is_empty() {
            let _turn = decoded.turn().await;
            let add = async |len, chunk: Bytes| Ok(len + chunk.len() as u64);
            let chunks = decoded.codings.undo(body.read(), limit);
            decoded.len = chunks.try_fold(0, add).await?;
        }
        Ok(decoded)
    }

    /// The content of a body in memory, unless it is faulty or past `limit`, which must be small.
    pub fn small(fields: &Fields, body: Bytes, limit: u64) -> Option<Bytes> {
        let codings = Codings::of(fields).ok()?;
        if codings.is_empty() {
            return Some(body);
        }
        let content = coding::collect(codings.undo(Body::Whole(body), limit), 0);
        let content = tokio::task::unconstrained(content).now_or_never()?;
        content.ok().map(Bytes::from)
    }

    pub fn len(&self) -> u64 {
        self.len
    }

    /// A client may read slowly, so its decoder's window counts against the limit on memory.
    pub fn read_range(&self, budget: &Budget, range: Range<u64>) -> Result<Body, NoRoom> {
        if self.codings.is_empty() {
            return Ok(self.coded.read_range(range));
        }
        let window = match self.codings.window(self.len) {
            ..=LARGEST_UNCOUNTED_WINDOW => None,
            bytes => Some(
                budget
                    .charge(Medium::Memory, Priority::Movable, bytes)
                    .ok_or(NoRoom::Memory)?,
            ),
        };
        Ok(Body::stream(RangeBody {
            chunks: self.chunks(),
            range,
            _window: window,
        }))
    }

    /// Passes all of the content to `take`, in small chunks.
    pub async fn for_each(&self, mut take: impl FnMut(&[u8])) -> Result<(), NoRoom> {
        let _turn = self.turn().await;
        let mut chunks = self.chunks();
        while let Some(chunk) = chunks.try_next().await? {
            take(&chunk);
        }
        Ok(())
    }

    /// As [`Kept::inspect`], on the content.
    pub async fn inspect<T: Send + 'static>(
        &self,
        budget: &Budget,
        work: impl FnOnce(Bytes) -> T + Send + 'static,
    ) -> Result<(T, Charge), NoRoom> {
        if self.codings.is_empty() {
            return self.coded.inspect(budget, work).await;
        }
        let charge = spool::charge_for_inspection(budget, self.len)?;
        let mut content = Vec::with_capacity(self.len as usize);
        self.for_each(|it| content.extend_from_slice(it)).await?;
        let working = tokio::task::spawn_blocking(move || work(content.into()));
        Ok((working.await.map_err(io::Error::from)?, charge))
    }

    /// Other content, in this body's codings.
    pub async fn code_alike(&self, content: Vec<u8>) -> Result<Vec<u8>, NoRoom> {
        if self.codings.is_empty() {
            return Ok(content);
        }
        let _turn = self.turn().await;
        Ok(self.codings.apply(content.into()).await?)
    }

    async fn turn(&self) -> Option<SemaphorePermit<'static>> {
        match self.is_from_client {
            _ if self.codings.is_empty() => None,
            true => CLIENTS_TURNS.acquire().await.ok(),
            false => UPSTREAMS_TURNS.acquire().await.ok(),
        }
    }

    fn chunks(&self) -> Chunks {
        // The limit was applied when the length was found.
        self.codings.undo(self.coded.read(), u64::MAX)
    }
}

/// For a body that is to be taken as it is, whatever codings it has.
impl From<Kept> for Decoded {
    fn from(body: Kept) -> Decoded {
        Decoded {
            len: body.len(),
            coded: body,
            ..Decoded::default()
        }
    }
}

struct RangeBody {
    chunks: Chunks,
    /// What is left to send, counted from the start of the next chunk.
    range: Range<u64>,
    _window: Option<Charge>,
}

impl hyper::body::Body for RangeBody {
    type Data = Bytes;
    type Error = io::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<io::Result<Frame<Bytes>>>> {
        while !self.is_end_stream() {
            let chunk = ready!(self.chunks.poll_next_unpin(cx));
            let mut chunk = chunk.ok_or(io::Error::from(io::ErrorKind::UnexpectedEof))??;
            let (Range { start, end }, len) = (self.range.clone(), chunk.len() as u64);
            self.range = start.saturating_sub(len)..end.saturating_sub(len);
            if start < len {
                chunk.truncate(end.min(len) as usize);
                chunk.advance(start as usize);
                return Poll::Ready(Some(Ok(Frame::data(chunk))));
            }
        }
        Poll::Ready(None)
    }

    fn is_end_stream(&self) -> bool {
        self.range.is_empty()
    }

    fn size_hint(&self) -> SizeHint {
        SizeHint::with_exact(self.range.end - self.range.start)
    }
}
