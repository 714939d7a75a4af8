//! Opens connections to one upstream.

use std::io;
use std::time::Duration;

use socket2::{SockRef, TcpKeepalive};
use tokio::net::TcpStream;

use super::connection::Connection;
use super::transport::Transport;
use crate::burst::BurstStream;
use crate::config::Upstream;
use crate::job::{Failure, FailureKind};
use crate::tls::{Peer, TlsClient};

/// A slow call is silent for minutes, and NAT gateways forget silent connections.
const PROBE_AFTER: Duration = Duration::from_secs(30);

pub struct Dialer {
    upstream: Upstream,
    tls: Option<TlsClient>,
}

impl Dialer {
    pub fn new(upstream: &Upstream) -> io::Result<Dialer> {
        let tls = || TlsClient::new(&upstream.host, &upstream.tls, Peer::Upstream);
        Ok(Dialer {
            upstream: upstream.clone(),
            tls: upstream.is_https.then(tls).transpose()?,
        })
    }

    pub fn serves(&self, other: &Upstream) -> bool {
        self.upstream.origin == other.origin && self.upstream.tls == other.tls
    }

    pub async fn dial(&self, timeout: Duration) -> Result<Box<Connection>, Failure> {
        let connected = tokio::time::timeout(timeout, self.connect()).await;
        let connected = connected.unwrap_or_else(|_| Err(io::ErrorKind::TimedOut.into()));
        let origin = &self.upstream.origin;
        connected.map_err(|it| FailureKind::Unreachable.because(format_args!("{origin}: {it}")))
    }

    async fn connect(&self) -> io::Result<Box<Connection>> {
        let socket = TcpStream::connect((&*self.upstream.host, self.upstream.port)).await?;
        socket.set_nodelay(true)?;
        SockRef::from(&socket).set_tcp_keepalive(&TcpKeepalive::new().with_time(PROBE_AFTER))?;
        let socket = BurstStream::new(socket);
        Ok(Connection::new(match &self.tls {
            Some(tls) => Transport::Tls(Box::new(tls.connect(socket).await?)),
            None => Transport::Plain(socket),
        }))
    }
}
