//! Opens connections to one server.

use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use socket2::{SockRef, TcpKeepalive};
use tokio::net::{TcpStream, UnixStream};
use tokio::time::{Instant, sleep, timeout_at};

use super::connection::Connection;
use super::resolve::Resolver;
use super::transport::Transport;
use crate::burst::{self, BurstStream};
use crate::config;
use crate::tls::{Peer, Settings, TlsClient};

/// A slow call is silent for minutes, and NAT gateways forget silent connections.
const PROBE_AFTER: Duration = Duration::from_secs(30);
/// How long an address has to itself before the next is tried beside it (RFC 8305).
const HEAD_START: Duration = Duration::from_millis(250);
/// Nothing signals that a Unix socket's backlog has room again.
const BACKLOG_WAIT: Duration = Duration::from_millis(10);

pub struct Dialer {
    address: Address,
    tls: Option<TlsClient>,
}

enum Address {
    Host(Arc<Resolver>),
    File(PathBuf),
}

impl Dialer {
    pub fn new(server: &config::Server, tls: &Settings) -> io::Result<Dialer> {
        let tls = || TlsClient::new(&server.host, tls, Peer::Upstream);
        Ok(Dialer {
            address: match &server.socket {
                Some(path) => Address::File(path.clone()),
                None => Address::Host(Resolver::new(&server.host, server.port)),
            },
            tls: server.is_https.then(tls).transpose()?,
        })
    }

    /// False if the server's name has changed its addresses since the connection was made.
    pub fn is_current(&self, connection: &Connection) -> bool {
        match &self.address {
            Address::Host(resolver) => resolver.generation() == connection.generation,
            Address::File(_) => true,
        }
    }

    pub fn refresh_addresses(&self) {
        if let Address::Host(resolver) = &self.address {
            resolver.refresh();
        }
    }

    pub async fn dial(&self, timeout: Duration) -> io::Result<Box<Connection>> {
        let deadline = Instant::now() + timeout;
        let resolver = match &self.address {
            Address::Host(resolver) => resolver,
            Address::File(path) => {
                let socket = by(deadline, connect_to_file(path)).await?;
                return Ok(Connection::new(
                    Transport::Plain(BurstStream::new(socket)),
                    0,
                ));
            }
        };
        let late = |_| io::Error::new(ErrorKind::TimedOut, "looking up its name timed out");
        let addresses = timeout_at(deadline, resolver.addresses())
            .await
            .map_err(late)??;
        let generation = resolver.generation();
        let (socket, address) = connect_to_any(resolver, &addresses, deadline).await?;
        socket.set_nodelay(true)?;
        SockRef::from(&socket).set_tcp_keepalive(&TcpKeepalive::new().with_time(PROBE_AFTER))?;
        let socket = BurstStream::new(socket);
        let transport = match &self.tls {
            None => Transport::Plain(socket),
            Some(tls) => {
                let encrypted = by(deadline, tls.connect(socket)).await;
                Transport::Tls(
                    encrypted
                        .inspect_err(|_| resolver.note_failure(address))?
                        .into(),
                )
            }
        };
        Ok(Connection::new(transport, generation))
    }
}

async fn by<T>(deadline: Instant, work: impl Future<Output = io::Result<T>>) -> io::Result<T> {
    let ended = timeout_at(deadline, work).await;
    ended.unwrap_or_else(|_| Err(ErrorKind::TimedOut.into()))
}

/// Tries the next address as soon as one fails, or has had its head start.
async fn connect_to_any(
    resolver: &Arc<Resolver>,
    addresses: &[SocketAddr],
    deadline: Instant,
) -> io::Result<(TcpStream, SocketAddr)> {
    let head_start = HEAD_START.min((deadline - Instant::now()) / addresses.len() as u32);
    let (mut untried, mut tries) = (addresses.iter().copied(), FuturesUnordered::new());
    let connect = async |address| (by(deadline, TcpStream::connect(address)).await, address);
    loop {
        tries.extend(untried.next().map(&connect));
        let (socket, address) = tokio::select! {
            Some(ended) = tries.next() => ended,
            () = sleep(head_start), if untried.len() > 0 => continue,
        };
        match socket {
            Ok(socket) => {
                let overtaken = addresses.iter().take_while(|it| **it != address);
                overtaken.for_each(|it| resolver.note_failure(*it));
                return Ok((socket, address));
            }
            Err(error) => {
                resolver.note_failure(address);
                if tries.is_empty() && untried.len() == 0 {
                    return Err(error);
                }
            }
        }
    }
}

async fn connect_to_file(path: &Path) -> io::Result<TcpStream> {
    loop {
        match UnixStream::connect(path).await {
            Err(error) if error.kind() == ErrorKind::WouldBlock => sleep(BACKLOG_WAIT).await,
            connected => return burst::register(connected?.into_std()?.into(), false),
        }
    }
}
