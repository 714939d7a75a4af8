//! A ticket's status as server-sent events. The next one is made only when the client has room
//! for it, so a slow reader skips states instead of queueing them.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use http::{HeaderValue, Response, StatusCode};
use http_body_util::StreamBody;
use hyper::body::Frame;
use tokio::time::{sleep, timeout};

use super::context::Front;
use super::cors::Cors;
use super::{problem, status};
use crate::job::{Id, JobState, Progress, QueueReason};
use crate::message::Body;
use crate::store::{Status, StatusWatcher};

const LONGEST_SILENCE: Duration = Duration::from_secs(15);
/// Each job that starts moves all queued jobs up, so a queued job is looked at only this often.
const QUEUE_POLL_INTERVAL: Duration = Duration::from_millis(200);

struct EventStream {
    front: Arc<Front>,
    id: Id,
    watcher: StatusWatcher,
    sent: Sent,
}

/// The latest event of a stream.
#[derive(PartialEq)]
enum Sent {
    Nothing,
    Update(Snapshot),
    Final,
}

/// A change in any of these makes an event. The estimate is left out, since it follows the clock.
type Snapshot = (
    JobState,
    Option<usize>,
    Option<QueueReason>,
    Option<Arc<Progress>>,
);

pub fn stream(front: Arc<Front>, id: Id, now: Status, cors: &Cors) -> Response<Body> {
    let source = EventStream {
        watcher: front.engine.store.watch(id, true),
        front,
        id,
        sent: Sent::Nothing,
    };
    let events = stream::unfold(source, |mut source| async {
        Some((source.next().await?, source))
    });
    // A keep-alive leaves the wait for the next event as it is, since the store may be slow.
    let keep_alive = now.chain.route.hold.min(LONGEST_SILENCE);
    let frames = stream::unfold(events.boxed(), move |mut events| async move {
        let next = timeout(keep_alive, events.next()).await;
        let text = next.unwrap_or_else(|_| Some(": still here\n\n".into()))?;
        Some((Ok::<_, Infallible>(Frame::data(Bytes::from(text))), events))
    });
    let mut response = problem::document(StatusCode::OK, "text/event-stream", &"", cors);
    (response.headers_mut()).insert("x-accel-buffering", HeaderValue::from_static("no"));
    response.map(|_| Body::stream(StreamBody::new(frames)))
}

impl EventStream {
    async fn next(&mut self) -> Option<String> {
        match self.sent {
            Sent::Final => return None,
            Sent::Update((JobState::Queued, ..)) => sleep(QUEUE_POLL_INTERVAL).await,
            Sent::Nothing | Sent::Update(_) => {}
        }
        let changed = self
            .watcher
            .until(|status| Sent::Update(snapshot(status)) != self.sent);
        let status = changed.await?;
        self.sent = match status::has_ended(&status) {
            true => Sent::Final,
            false => Sent::Update(snapshot(&status)),
        };
        self.front.note_sent(&status, self.id);
        let document = status::document(&status, self.front.urls(&status.chain, self.id));
        Some(format!("event: status\ndata: {document}\n\n"))
    }
}

fn snapshot(status: &Status) -> Snapshot {
    let progress = status.progress.clone();
    (
        status::state(status),
        status::queue_position(status),
        status.queue_reason,
        progress,
    )
}
