//! Takes new connections for as long as there is room for them.

use std::fmt::Display;
use std::io::{self, ErrorKind};
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::workers::{Accepted, Workers};
use super::{Listener, Server};

/// How long to wait after `accept` fails. Nothing signals that a file descriptor is free again.
pub const RETRY_AFTER: Duration = Duration::from_millis(50);
/// Shortages closer together than this count as one, and are logged once.
const SHORTAGE_GAP: Duration = Duration::from_secs(60);

/// Counts one connection against `limits.connections` until dropped.
pub struct Permit(Arc<Server>);

#[derive(Default)]
struct Shortage {
    last_seen: Option<Instant>,
}

pub async fn accept(
    server: &Arc<Server>,
    listener: Listener,
    mut workers: Workers,
) -> io::Result<()> {
    let listener = listener.register()?;
    let mut shortage = Shortage::default();
    loop {
        match listener.accept().await {
            Ok((stream, peer)) => workers.assign(Accepted {
                stream,
                peer,
                permit: permit(server, &mut shortage).await,
            }),
            Err(error) if error.kind() == ErrorKind::ConnectionAborted => {}
            Err(error) => {
                shortage.begin(server, error);
                tokio::time::sleep(RETRY_AFTER).await;
            }
        }
    }
}

async fn permit(server: &Arc<Server>, shortage: &mut Shortage) -> Permit {
    let is_full = || server.open_connections() >= server.limits().connections;
    if is_full() {
        let most = server.limits().connections;
        shortage.begin(
            server,
            format_args!("limits.connections ({most}) is reached"),
        );
        while is_full() {
            server.slot_freed.notified().await;
            // A reload may have lowered the limit by more than one.
            if is_full() {
                server.evict_idle.notify_one();
            }
        }
        shortage.last_seen = Some(Instant::now());
    }
    server.front.metrics().connections.inc();
    Permit(server.clone())
}

impl Permit {
    pub fn server(&self) -> &Arc<Server> {
        &self.0
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        self.0.front.metrics().connections.dec();
        self.0.slot_freed.notify_one();
    }
}

impl Shortage {
    fn begin(&mut self, server: &Server, cause: impl Display) {
        server.evict_idle.notify_one();
        let earlier = self.last_seen.replace(Instant::now());
        if earlier.is_none_or(|it| it.elapsed() > SHORTAGE_GAP) {
            tracing::warn!("not accepting connections for now, and running jobs go on: {cause}");
        }
    }
}
