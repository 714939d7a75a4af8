//! A listening socket, on a port or on a file.

use std::fs;
use std::io::{self, ErrorKind};
use std::net::{IpAddr, SocketAddr, TcpListener};
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};

use socket2::{Domain, SockAddr, Socket, Type};

use crate::config::Listen;

/// The kernel lowers this to its own limit.
const BACKLOG: i32 = 65_535;

pub struct Listener {
    /// Dropped before the socket closes, after which the file could be another process's.
    file: Option<OwnFile>,
    socket: Socket,
}

/// A [`Listener`] that is registered with a runtime.
pub struct Accepting {
    _file: Option<OwnFile>,
    socket: Registered,
}

enum Registered {
    Tcp(tokio::net::TcpListener),
    Unix(tokio::net::UnixListener),
}

/// The file of a Unix socket that this process has bound.
struct OwnFile(PathBuf);

impl Listener {
    /// A socket that a service manager passed in (`LISTEN_FDS`) takes the place of `address`.
    pub fn inherit_or_bind(address: &Listen) -> io::Result<Listener> {
        let mut passed = listenfd::ListenFd::from_env();
        let inherited = match passed.take_unix_listener(0) {
            Ok(unix) => unix.map(Socket::from),
            Err(_) => passed.take_tcp_listener(0)?.map(Socket::from),
        };
        let (socket, file) = match (inherited, address) {
            (Some(socket), _) => (socket, None),
            (None, Listen::Tcp(address)) => (listen_on_port(*address)?.into(), None),
            (None, Listen::Unix(path)) => (listen_on_file(path)?, Some(OwnFile(path.clone()))),
        };
        Ok(Listener { file, socket })
    }

    pub fn address(&self) -> io::Result<Listen> {
        let address = self.socket.local_addr()?;
        let path = || address.as_pathname().map(|it| Listen::Unix(it.into()));
        let found = address.as_socket().map(Listen::Tcp).or_else(path);
        found.ok_or_else(|| io::Error::other("the socket has neither a port nor a file"))
    }

    pub(super) fn register(self) -> io::Result<Accepting> {
        self.socket.set_nonblocking(true)?;
        let socket = match self.address()? {
            Listen::Tcp(_) => {
                Registered::Tcp(tokio::net::TcpListener::from_std(self.socket.into())?)
            }
            Listen::Unix(_) => {
                Registered::Unix(tokio::net::UnixListener::from_std(self.socket.into())?)
            }
        };
        Ok(Accepting {
            _file: self.file,
            socket,
        })
    }
}

impl Accepting {
    /// The new socket leaves this runtime, so that the thread that serves it can register it with its own.
    /// A peer on a Unix socket has no address.
    pub async fn accept(&self) -> io::Result<(Socket, Option<IpAddr>)> {
        Ok(match &self.socket {
            Registered::Tcp(listener) => {
                let (stream, peer) = listener.accept().await?;
                (stream.into_std()?.into(), Some(peer.ip()))
            }
            Registered::Unix(listener) => (listener.accept().await?.0.into_std()?.into(), None),
        })
    }
}

impl Drop for OwnFile {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.0);
    }
}

pub fn listen_on_port(address: SocketAddr) -> io::Result<TcpListener> {
    let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
    socket.set_reuse_address(true)?;
    socket.bind(&address.into())?;
    socket.listen(BACKLOG)?;
    Ok(socket.into())
}

/// Replaces a socket's file that a crash has left, and nothing else.
fn listen_on_file(path: &Path) -> io::Result<Socket> {
    let (address, open) = (SockAddr::unix(path)?, || {
        Socket::new(Domain::UNIX, Type::STREAM, None)
    });
    if let Ok(found) = fs::symlink_metadata(path) {
        if !found.file_type().is_socket() {
            return Err(io::Error::other("a file that is no socket is in the way"));
        }
        let caller = open()?;
        caller.set_nonblocking(true)?;
        if (caller.connect(&address)).is_err_and(|it| it.kind() == ErrorKind::ConnectionRefused) {
            fs::remove_file(path)?;
        }
    }
    let socket = open()?;
    socket.bind(&address)?;
    socket.listen(BACKLOG)?;
    Ok(socket)
}
