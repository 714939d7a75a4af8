//! The life of one client connection. hyper has the socket only while there are bytes to move.

use std::sync::Arc;

use tokio::time::timeout;

use super::http1::{self, Stop};
use super::park::{self, Resumed};
use super::socket::{Protocol, Socket};
use super::workers::Accepted;
use super::{Endless, Server, http2};
use crate::burst;
use crate::front::{self, Session, Tunnel};

pub fn spawn(accepted: Accepted) {
    let Accepted {
        stream,
        peer,
        permit,
    } = accepted;
    let Ok(stream) = burst::register(stream, peer.is_some()) else {
        return;
    };
    let mut session = Session::new(permit.server().front.clone(), peer);
    let mut socket = Socket::new(stream, permit.server().settings.load().keeps_spelling);
    tokio::task::spawn_local(async move {
        serve(permit.server(), &mut socket, &mut session).await;
        socket.close().await;
        drop(permit);
    });
}

/// Every step but parking is boxed, since each parked request costs the size of this future.
async fn serve(server: &Arc<Server>, socket: &mut Socket, session: &mut Session) {
    if !Box::pin(handshake(server, socket, session)).await {
        return;
    }
    let mut resumed = None;
    loop {
        if resumed.is_none() && !Box::pin(next_request(server, socket)).await {
            return;
        }
        let stop = Box::pin(http1::serve(server, socket, session, resumed.take())).await;
        match stop {
            Stop::Idle => {}
            Stop::Held(held) => match park::wait(socket, held).await {
                Some(answered) => resumed = Some(answered),
                None => return,
            },
            Stop::Refuse(refusal) => resumed = Some(refusal),
            Stop::Tunnel(tunnel) => return Box::pin(relay(server, socket, *tunnel)).await,
            Stop::Http2 => return Box::pin(http2::serve(server, socket, session)).await,
            Stop::Linger => return Box::pin(socket.linger()).await,
            Stop::Close => return,
        }
    }
}

/// Makes the TLS handshake, if there is one. Returns true if HTTP/1 requests follow.
async fn handshake(server: &Arc<Server>, socket: &mut Socket, session: &mut Session) -> bool {
    let Some(acceptor) = server.settings.load().tls.clone() else {
        return true;
    };
    let protocol = tokio::select! {
        protocol = timeout(server.limits().read_timeout, Box::pin(socket.accept_tls(acceptor))) => protocol,
        () = server.idle_limit() => return false,
    };
    match protocol.unwrap_or_else(|late| Err(late.into())) {
        Ok(Protocol::Http1) => return true,
        Ok(Protocol::Http2) => Box::pin(http2::serve(server, socket, session)).await,
        Ok(Protocol::NotTls) => {
            let refusal = Resumed::to_close(front::needs_tls());
            Box::pin(http1::serve(server, socket, session, Some(refusal))).await;
            socket.linger().await;
        }
        Err(cause) => tracing::debug!(%cause, "the TLS handshake failed"),
    }
    false
}

/// Waits for a request's first byte, and returns false if the connection should close instead.
async fn next_request(server: &Server, socket: &mut Socket) -> bool {
    tokio::select! {
        biased;
        has_more = socket.has_more() => has_more,
        () = server.idle_limit() => false,
    }
}

/// Runs a tunnel until it closes, or carries nothing for `idle_timeout`.
async fn relay(server: &Arc<Server>, socket: &mut Socket, tunnel: Tunnel) {
    let _endless = Endless::new(server);
    let progress = socket.progress.clone();
    let silent = async {
        while progress.has_activity.replace(false) | progress.has_read.replace(false) {
            tokio::time::sleep(server.limits().idle_timeout).await;
        }
    };
    // The socket drops writes made between requests, so the tunnel counts as one long response.
    progress.request_began();
    socket.leave_http_1();
    tokio::select! {
        _ = tunnel.run(socket) => {}
        () = silent => {}
    }
}
