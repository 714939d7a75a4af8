//! Takes new connections for as long as there is room for them.

use std::fmt::Display;
use std::io::{self, ErrorKind};
use std::net::TcpListener;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::Server;
use super::workers::{Accepted, Workers};

/// Nothing signals that a descriptor is free again.
pub const RETRY_AFTER: Duration = Duration::from_millis(50);
/// Shortages closer together than this are one, and are logged once.
const ONE_SHORTAGE: Duration = Duration::from_secs(60);

/// Counts a connection as open for as long as it lives.
pub struct Permit(Arc<Server>);

#[derive(Default)]
struct Shortage {
    last_felt: Option<Instant>,
}

pub async fn accept(
    server: &Arc<Server>,
    listener: TcpListener,
    mut workers: Workers,
) -> io::Result<()> {
    listener.set_nonblocking(true)?;
    let listener = tokio::net::TcpListener::from_std(listener)?;
    let mut shortage = Shortage::default();
    loop {
        let accepted = listener.accept().await;
        // The thread that serves it registers it anew.
        match accepted.and_then(|(stream, peer)| Ok((stream.into_std()?, peer))) {
            Ok((stream, peer)) => workers.assign(Accepted {
                stream,
                peer: peer.ip(),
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
            server.room.notified().await;
            // A reload may have lowered the limit by more than one.
            if is_full() {
                server.crowded.notify_one();
            }
        }
        shortage.last_felt = Some(Instant::now());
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
        self.0.room.notify_one();
    }
}

impl Shortage {
    fn begin(&mut self, server: &Server, cause: impl Display) {
        server.crowded.notify_one();
        let earlier = self.last_felt.replace(Instant::now());
        if earlier.is_none_or(|it| it.elapsed() > ONE_SHORTAGE) {
            tracing::warn!("not accepting connections for now, and running jobs go on: {cause}");
        }
    }
}
