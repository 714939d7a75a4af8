//! Large bodies. Each goes to Redis in pieces, ahead of the step that refers to it, so that no one
//! command holds Redis up. All of a node's clients share one copy of a body that it has read back.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use moka::sync::Cache;
use tokio::sync::{OnceCell, Semaphore};

use super::Partition;
use super::script::millis;
use crate::config::PartitionId;
use crate::job::{self, Failure, FailureKind, Medium, RETURN_GRACE};
use crate::message::{
    Arrival, Extent, Kept, Message, Priority, Request, Response, Spool, StoredCopy, Trash, random,
};
use crate::store::{Down, Store};

/// At least what a status document may hold, so that a status needs no pieces.
const LARGEST_INLINE: u64 = 64 << 10;
pub const PIECE: u64 = 256 << 10;
/// Pieces on their way at once, so that small steps do not wait behind many.
const PIECES_IN_FLIGHT: usize = 4;
/// How long after its last piece a body is kept if its node never says what became of it.
const UPLOAD_LASTS: Duration = Duration::from_secs(300);

pub struct Bodies {
    /// A hop that ends before a body has been read leaves the rest to the next.
    at_hand: Cache<i64, Arc<OnceCell<Kept>>>,
    turns: Semaphore,
    /// The uploads whose messages are gone from this node.
    finished: Arc<Trash>,
}

impl Default for Bodies {
    fn default() -> Bodies {
        Bodies {
            at_hand: Cache::builder().time_to_idle(RETURN_GRACE).build(),
            turns: Semaphore::new(PIECES_IN_FLIGHT),
            finished: Arc::default(),
        }
    }
}

impl Bodies {
    pub fn at_hand(&self, id: i64) -> Option<Kept> {
        self.at_hand.get(&id)?.get().cloned()
    }

    /// Lets go of old copies, and returns the uploads that no step will refer to any more.
    pub fn tidy(&self) -> Vec<String> {
        self.at_hand.run_pending_tasks();
        self.finished
            .lock()
            .drain(..)
            .map(|it| it.id.to_string())
            .collect()
    }
}

pub fn pieces_of(size: u64) -> u64 {
    size.div_ceil(PIECE)
}

impl Partition {
    fn body_key(&self, id: i64) -> String {
        format!("{}body:{id}", self.prefix)
    }

    /// Must come before any step that stores `message`. It does nothing for a small one.
    pub async fn upload(&self, message: &Message, now: impl Fn() -> job::Time) -> Result<(), Down> {
        let is_inline = |it: &Kept| matches!(it, Kept::Memory(_)) && it.len() <= LARGEST_INLINE;
        let Some(body) = message.body().filter(|it| !is_inline(it)) else {
            return Ok(());
        };
        let (bodies, failed) = (
            self.context.load().bodies.clone(),
            Down { is_in_doubt: false },
        );
        let copy = message.copy().get_or_init(|| {
            Box::new(StoredCopy {
                extent: Extent {
                    id: i64::from_be_bytes(random()) & i64::MAX,
                    size: body.len(),
                },
                trash: Arc::downgrade(&bodies.finished),
            })
        });
        let id = copy.extent.id;
        for index in 0..pieces_of(body.len()) {
            let _turn = bodies.turns.acquire().await;
            let piece = body.fetch(index * PIECE, PIECE).await.map_err(|cause| {
                tracing::error!("cannot read a temporary file: {cause}");
                failed
            })?;
            let mut put = redis::pipe();
            put.atomic().zadd(
                format!("{}uploads", self.prefix),
                id,
                millis(now() + UPLOAD_LASTS),
            );
            self.query::<()>(put.hset(self.body_key(id), index, &*piece))
                .await
                .map_err(|_| failed)?;
        }
        // This spares the node from reading back what it has just written.
        if let Message::Response(_) = message {
            bodies.at_hand.insert(id, Arc::new(body.clone().into()));
        }
        Ok(())
    }

    /// The request with its body. It is promised work, so this waits for room.
    pub async fn load_request(&self, request: &Arc<Request>) -> Result<Arc<Request>, Failure> {
        let message = Message::Request(request.clone());
        let Some(copy) = message
            .copy()
            .get()
            .filter(|it| it.extent.size != request.body.len())
        else {
            return Ok(request.clone());
        };
        let body = loop {
            match self
                .download(self.body_key(copy.extent.id), copy.extent.size, || ())
                .await
            {
                Err(failure) if failure.kind == FailureKind::Overloaded => self.recovery().await,
                body => break body?,
            }
        };
        let arrival = Arrival {
            route: request.route.clone(),
            head: request.head.clone(),
            body,
            known_digest: request.known_digest,
            caller: request.caller,
        };
        let charge = self
            .context
            .load()
            .budget
            .overdraw(Medium::Memory, arrival.cost());
        Ok(arrival.into_request(job::Request::claim(request), charge))
    }

    /// Reads the pieces under `key`. It outlasts an outage.
    pub(super) async fn download(
        &self,
        key: String,
        size: u64,
        on_piece: impl Fn(),
    ) -> Result<Kept, Failure> {
        let context = self.context.load_full();
        let mut spool = Spool::new(&context.budget, Priority::Movable, Some(size), true);
        while spool.len() < size {
            let turn = context.bodies.turns.acquire().await;
            let piece = self
                .query::<(Option<Vec<u8>>,)>(redis::pipe().hget(&key, spool.len() / PIECE))
                .await;
            drop(turn);
            on_piece();
            match piece {
                Ok((Some(piece),)) if piece.len() as u64 == PIECE.min(size - spool.len()) => {
                    let kept = spool.push(Bytes::from(piece)).await;
                    kept.map_err(|cause| FailureKind::Overloaded.because(cause))?;
                }
                Ok(_) => return Err(FailureKind::Lost.because("a piece of a body is gone")),
                Err(_) => self.recovery().await,
            }
        }
        Ok(spool.finish())
    }
}

impl Store {
    /// Returns once the body of an unread response is at hand. The reading goes on if this is dropped.
    pub(in crate::store) async fn load_response(
        &self,
        partition: PartitionId,
        unread: Arc<Response>,
    ) -> Result<(), Failure> {
        let (store, message) = (self.clone(), Message::Response(unread));
        let Extent { id, size } = message.copy().get().ok_or(FailureKind::Lost)?.extent;
        let loading = tokio::spawn(async move {
            let partition = store.partition(partition);
            let bodies = partition.context.load().bodies.clone();
            let cell = bodies.at_hand.get_with(id, Arc::default);
            let keep = || bodies.at_hand.insert(id, cell.clone());
            let loaded = cell
                .get_or_try_init(|| partition.download(partition.body_key(id), size, keep))
                .await;
            loaded.map(|_| keep())
        });
        loading
            .await
            .unwrap_or_else(|it| Err(FailureKind::Lost.because(it)))
    }
}
