//! Sockets: listening, TLS, connection limits, timeouts and parking.

mod accept;
pub mod admin;
mod connection;
mod http1;
mod http2;
mod intake;
mod listener;
mod park;
mod progress;
mod restore;
mod settings;
mod socket;
mod watch;
mod workers;

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::time::Duration;

use arc_swap::ArcSwap;
use tokio::sync::Notify;
use tokio::time::sleep;

#[cfg(any(test, fuzzing))]
pub use intake::Intake;
pub use listener::{Listener, listen_on_port};
pub use workers::runtime;

use crate::config::{Config, Limits};
use crate::front::Front;
use settings::Settings;

/// A connection idle for this long may be closed to let a waiting one in.
const EVICTABLE_AFTER: Duration = Duration::from_secs(10);
/// How long an idle connection stays open at shutdown, in case a request is already on its way.
const CLOSE_GRACE: Duration = Duration::from_millis(250);

pub struct Server {
    front: Arc<Front>,
    settings: ArcSwap<Settings>,
    /// How many files the process may have open.
    files: u64,
    /// Wakes the accept loop when a connection closes or the limit changes.
    slot_freed: Notify,
    /// Asks the connection that has been idle the longest to close.
    evict_idle: Notify,
    /// Set at shutdown: every response then closes its connection.
    is_draining: AtomicBool,
    /// Set later in a shutdown: idle connections then close too.
    is_closing: tokio::sync::watch::Sender<bool>,
    /// Connections that carry a tunnel, or a response that may never end.
    endless: AtomicUsize,
}

/// Counts one connection in `Server::endless` until dropped.
struct Endless(Arc<Server>);

impl Server {
    pub fn new(front: Arc<Front>, config: &Config, files: u64) -> Server {
        Server {
            front,
            settings: ArcSwap::from_pointee(Settings::new(config, files)),
            files,
            slot_freed: Notify::new(),
            evict_idle: Notify::new(),
            is_draining: AtomicBool::new(false),
            is_closing: tokio::sync::watch::Sender::new(false),
            endless: AtomicUsize::new(0),
        }
    }

    /// Applies a reloaded config. Open connections keep their certificate, and stay open even if
    /// the limit is now lower.
    pub fn configure(&self, config: &Config) {
        self.settings
            .store(Settings::new(config, self.files).into());
        self.slot_freed.notify_one();
    }

    /// Accepts on this thread, and serves on `threads` of them, this one included.
    pub async fn run(self: Arc<Self>, listener: Listener, threads: usize) -> io::Result<()> {
        let workers = workers::Workers::start(threads, |runtime| self.front.add_thread(runtime))?;
        accept::accept(&self, listener, workers).await
    }

    /// Ends keep-alive, so that each client's next request can reach another process.
    pub fn drain(&self) {
        self.is_draining.store(true, Ordering::Relaxed);
    }

    pub fn close_idle(&self) {
        self.is_closing.send_replace(true);
    }

    pub fn open_connections(&self) -> usize {
        self.front.metrics().connections.get() as usize
    }

    pub fn endless_connections(&self) -> usize {
        self.endless.load(Ordering::Relaxed)
    }

    fn limits(&self) -> Limits {
        self.settings.load().limits
    }

    /// Returns when a connection that has been idle since this was called should close.
    async fn idle_limit(&self) {
        let evicted = async {
            sleep(EVICTABLE_AFTER).await;
            self.evict_idle.notified().await;
        };
        let closing = async {
            let _ = self.is_closing.subscribe().wait_for(|it| *it).await;
            sleep(CLOSE_GRACE).await;
        };
        tokio::select! {
            () = sleep(self.limits().idle_timeout) => {}
            () = evicted => {}
            () = closing => {}
        }
    }
}

impl Endless {
    fn new(server: &Arc<Server>) -> Endless {
        server.endless.fetch_add(1, Ordering::Relaxed);
        Endless(server.clone())
    }
}

impl Drop for Endless {
    fn drop(&mut self) {
        self.0.endless.fetch_sub(1, Ordering::Relaxed);
    }
}
