//! An HTTP/2 connection. Each of its requests is a task, and none is parked.

mod body;
mod stream;

use std::cell::{Cell, RefCell};
use std::pin::pin;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use hyper::server::conn::http2::Builder;
use hyper_util::rt::TokioIo;
use tokio::sync::{Notify, watch};
use tokio::time::sleep;

use super::socket::Socket;
use super::{CLOSE_GRACE, Endless, Server};
use crate::config::Limits;
use crate::front::Session;
use stream::Streams;

/// The period over which `limits.resets` is counted.
const RESET_WINDOW: Duration = Duration::from_secs(10);
/// How much a client may send ahead on one stream. The connection's window is larger, so that one
/// stalled upload does not block the others.
const STREAM_WINDOW: u32 = 512 << 10;
const CONNECTION_WINDOW: u32 = 8 * STREAM_WINDOW;
/// How much of a response may wait for the socket.
const SEND_BUFFER: usize = 64 << 10;
/// The slowest reading rate, in bytes a second, that a closing connection waits for.
const SLOWEST_LINK: f64 = 16e3;

/// What the streams of one connection share.
struct Connection {
    server: Arc<Server>,
    session: RefCell<Session>,
    limits: Limits,
    open: watch::Sender<Open>,
    /// Held while every open stream is endless.
    endless: RefCell<Option<Endless>>,
    /// When the current window began, and the resets since.
    resets: Cell<(Instant, usize)>,
    /// By when even a slow client should have read what the kernel has taken.
    read_by: Cell<Instant>,
    /// The client has reset more streams than `limits.resets` allows.
    is_over_reset_limit: Cell<bool>,
    /// Triggers a GOAWAY, so that the client sends its next requests on a new connection.
    retire: Notify,
}

#[derive(Clone, Copy, Default)]
struct Open {
    streams: usize,
    endless: usize,
}

pub async fn serve(server: &Arc<Server>, socket: &mut Socket, session: &Session) {
    let limits = server.limits();
    // The socket drops writes made between requests, so all of HTTP/2 counts as one long response.
    socket.progress.request_began();
    socket.leave_http_1();
    let connection = Rc::new(Connection {
        server: server.clone(),
        session: session.clone().into(),
        limits,
        open: Default::default(),
        endless: RefCell::default(),
        resets: Cell::new((Instant::now(), 0)),
        read_by: Cell::new(Instant::now()),
        is_over_reset_limit: Cell::new(false),
        retire: Notify::new(),
    });
    run(&connection, socket).await;
    // A client sends window updates while it reads. On a closed socket they would cause a reset,
    // and the client would lose the rest of its responses.
    let time_to_read = connection
        .read_by
        .get()
        .saturating_duration_since(Instant::now());
    socket
        .linger_for(time_to_read.max(CLOSE_GRACE), limits.idle_timeout)
        .await;
}

async fn run(connection: &Rc<Connection>, socket: &mut Socket) {
    let (server, limits, progress) = (
        &connection.server,
        connection.limits,
        socket.progress.clone(),
    );
    let streams = Streams::new(connection.clone());
    let mut served = pin!(
        Builder::new(streams.clone())
            .max_concurrent_streams(limits.streams as u32)
            .max_pending_accept_reset_streams(limits.resets + limits.streams)
            .max_header_list_size(limits.header_size as u32)
            .initial_stream_window_size(STREAM_WINDOW)
            .initial_connection_window_size(CONNECTION_WINDOW)
            .max_send_buf_size(SEND_BUFFER)
            .serve_connection(TokioIo::new(socket), streams)
    );
    // `retire` is polled first, so that the GOAWAY goes out no later than the response that caused
    // it.
    tokio::select! {
        biased;
        () = connection.retire.notified() => {}
        () = connection.idle_until(|| server.idle_limit()) => {}
        _ = &mut served => return,
    }
    served.as_mut().graceful_shutdown();
    let grace_period = || async {
        sleep(CLOSE_GRACE).await;
        if progress.is_blocked.get() {
            sleep(limits.read_timeout).await;
        }
    };
    tokio::select! {
        _ = served => {}
        () = connection.idle_until(grace_period) => {}
    }
}

impl Connection {
    /// Returns once no stream has been open for the whole of a `limit`.
    async fn idle_until<F: Future>(&self, limit: impl Fn() -> F) {
        let mut open = self.open.subscribe();
        loop {
            let _ = open.wait_for(|it| it.streams == 0).await;
            tokio::select! {
                _ = Box::pin(limit()) => return,
                _ = open.changed() => {}
            }
        }
    }

    fn count(&self, change: impl FnOnce(&mut Open)) {
        self.open.send_modify(change);
        let Open { streams, endless } = *self.open.borrow();
        let is_endless = streams > 0 && streams == endless;
        self.endless
            .replace(is_endless.then(|| Endless::new(&self.server)));
    }

    fn note_written(&self, bytes: u64) {
        let (now, needed) = (
            Instant::now(),
            Duration::from_secs_f64(bytes as f64 / SLOWEST_LINK),
        );
        (self.read_by)
            .update(|earlier| (earlier.max(now) + needed).min(now + self.limits.read_timeout));
    }

    /// Counts a stream that the client reset. Its job may run on, so without this count a client
    /// could get around `limits.streams`.
    fn note_reset(&self) {
        if self.is_over_reset_limit.get() {
            return;
        }
        let (began, count) = self.recent_resets();
        self.resets.set((began, count + 1));
        if count >= self.limits.resets {
            tracing::warn!(
                "an HTTP/2 connection has passed limits.resets, and takes no more requests"
            );
            self.is_over_reset_limit.set(true);
            self.retire.notify_one();
        }
    }

    /// Whether to accept another stream. A reset stream counts as open until its task has run, so
    /// open streams and resets share one allowance.
    fn has_room(&self) -> bool {
        let taken = self.open.borrow().streams + self.recent_resets().1;
        !self.is_over_reset_limit.get() && taken < self.limits.streams + self.limits.resets
    }

    fn recent_resets(&self) -> (Instant, usize) {
        let current = Some(self.resets.get()).filter(|(began, _)| began.elapsed() < RESET_WINDOW);
        current.unwrap_or_else(|| (Instant::now(), 0))
    }
}
