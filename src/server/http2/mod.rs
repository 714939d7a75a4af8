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
use super::{Endless, LAST_CALL, Server};
use crate::config::Limits;
use crate::front::Session;
use stream::Streams;

/// `limits.resets` counts within this.
const RESET_WINDOW: Duration = Duration::from_secs(10);
/// How much a client may send ahead. One upload that is held up leaves room for the others.
const STREAM_WINDOW: u32 = 512 << 10;
const CONNECTION_WINDOW: u32 = 8 * STREAM_WINDOW;
/// How much of a response may wait for the socket.
const SEND_BUFFER: usize = 64 << 10;
/// Bytes a second.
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
    /// It has passed `limits.resets`.
    is_spent: Cell<bool>,
    /// The client is to take its next requests to a new connection.
    retire: Notify,
}

#[derive(Clone, Copy, Default)]
struct Open {
    streams: usize,
    endless: usize,
}

pub async fn serve(server: &Arc<Server>, socket: &mut Socket, session: &Session) {
    let limits = server.limits();
    // To the socket, it is one response that never ends.
    socket.progress.request_began();
    let connection = Rc::new(Connection {
        server: server.clone(),
        session: session.clone().into(),
        limits,
        open: Default::default(),
        endless: RefCell::default(),
        resets: Cell::new((Instant::now(), 0)),
        read_by: Cell::new(Instant::now()),
        is_spent: Cell::new(false),
        retire: Notify::new(),
    });
    run(&connection, socket).await;
    // A client sends frames while it reads, and one that met a closed socket would cost it the rest.
    let unread_for = connection
        .read_by
        .get()
        .saturating_duration_since(Instant::now());
    socket
        .linger_for(unread_for.max(LAST_CALL), limits.idle_timeout)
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
    // Retiring comes first, so that the client hears of it no later than of the response that caused it.
    tokio::select! {
        biased;
        () = connection.retire.notified() => {}
        () = connection.idle_until(|| server.idle_limit()) => {}
        _ = &mut served => return,
    }
    served.as_mut().graceful_shutdown();
    let last_words = || async {
        sleep(LAST_CALL).await;
        if progress.is_blocked.get() {
            sleep(limits.read_timeout).await;
        }
    };
    tokio::select! {
        _ = served => {}
        () = connection.idle_until(last_words) => {}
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

    /// A reset frees its stream but not its job, so resets could get past `limits.streams`.
    fn note_reset(&self) {
        if self.is_spent.get() {
            return;
        }
        let (began, count) = self.recent_resets();
        self.resets.set((began, count + 1));
        if count >= self.limits.resets {
            tracing::warn!(
                "an HTTP/2 connection has passed limits.resets, and takes no more requests"
            );
            self.is_spent.set(true);
            self.retire.notify_one();
        }
    }

    /// A stream that was reset counts as open until its task has run.
    fn has_room(&self) -> bool {
        let taken = self.open.borrow().streams + self.recent_resets().1;
        !self.is_spent.get() && taken < self.limits.streams + self.limits.resets
    }

    fn recent_resets(&self) -> (Instant, usize) {
        let current = Some(self.resets.get()).filter(|(began, _)| began.elapsed() < RESET_WINDOW);
        current.unwrap_or_else(|| (Instant::now(), 0))
    }
}
