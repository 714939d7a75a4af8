//! A scripted upstream that can stop and return, on a port or on a Unix socket.
//!
//! The proxy connects to a relay, which the test controls. The relay answers health checks itself, so
//! the [`Upstream`] behind it sees only real calls.

use std::fs;
use std::io::{self, Read, Write};
use std::net::{Shutdown, SocketAddr, TcpStream};
use std::ops::Deref;
use std::path::Path;
use std::sync::Arc;
use std::thread;
use std::time::Instant;

use parking_lot::Mutex;
use socket2::{Domain, SockAddr, Socket, Type};

use crate::steps::eventually;
use crate::support::{Upstream, reply};

pub const HEALTH_PATH: &str = "health_path = '/health'";

pub struct Server {
    upstream: Upstream,
    address: SockAddr,
    state: Arc<Mutex<State>>,
    /// Bound but not listening, so that no other test is given the port while this server is down.
    _reservation: Option<Socket>,
}

#[derive(Default)]
struct State {
    listener: Option<Arc<Socket>>,
    open: Vec<Arc<Socket>>,
    closes_at_once: bool,
    /// The status of `/health`. `None` leaves a check unanswered.
    health: Option<u16>,
    accepted: Vec<Instant>,
    checks: usize,
}

impl Server {
    pub fn up() -> Self {
        let server = Self::down();
        server.start();
        server
    }

    pub fn down() -> Self {
        let reservation = Socket::new(Domain::IPV4, Type::STREAM, None).unwrap();
        let any_port = SocketAddr::from(([127, 0, 0, 1], 0));
        reservation.bind(&any_port.into()).unwrap();
        reservation.set_reuse_address(true).unwrap();
        Self::new(reservation.local_addr().unwrap(), Some(reservation))
    }

    /// A server that is down, and has no file yet.
    pub fn on_socket(path: &Path) -> Self {
        Self::new(SockAddr::unix(path).unwrap(), None)
    }

    fn new(address: SockAddr, reservation: Option<Socket>) -> Self {
        let state = State {
            health: Some(200),
            ..State::default()
        };
        Self {
            upstream: Upstream::start(),
            address,
            state: Arc::new(state.into()),
            _reservation: reservation,
        }
    }

    pub fn url(&self) -> String {
        match self.address.as_pathname() {
            Some(path) => format!("unix:{}", path.display()),
            None => format!("http://{}", self.authority()),
        }
    }

    pub fn authority(&self) -> String {
        self.address.as_socket().unwrap().to_string()
    }

    pub fn start(&self) {
        let listener = Socket::new(self.address.domain(), Type::STREAM, None).unwrap();
        match self.address.as_pathname() {
            Some(path) => drop(fs::remove_file(path)),
            None => listener.set_reuse_address(true).unwrap(),
        }
        listener.bind(&self.address).unwrap();
        listener.listen(1024).unwrap();
        let listener = Arc::new(listener);
        self.state.lock().listener = Some(listener.clone());
        let (state, behind) = (self.state.clone(), self.upstream.address);
        thread::spawn(move || {
            while let Ok((socket, _)) = listener.accept() {
                let (state, socket) = (state.clone(), Arc::new(socket));
                let mut locked = state.lock();
                locked.accepted.push(Instant::now());
                if !locked.closes_at_once && locked.listener.is_some() {
                    locked.open.push(socket.clone());
                    drop(locked);
                    thread::spawn(move || serve(&state, socket, behind));
                } else {
                    let _ = socket.shutdown(Shutdown::Both);
                }
            }
        });
    }

    /// Refuses new connections and lets calls finish, as at the start of a deploy.
    pub fn stop_listening(&self) {
        if let Some(listener) = self.state.lock().listener.take() {
            let _ = listener.shutdown(Shutdown::Both);
        }
    }

    /// Refuses new connections and breaks off the open ones.
    pub fn kill(&self) {
        self.stop_listening();
        for socket in self.state.lock().open.drain(..) {
            let _ = socket.shutdown(Shutdown::Both);
        }
    }

    /// Takes connections and closes them, as a port forwarder does whose server is down.
    pub fn close_at_once(&self, closes: bool) {
        self.state.lock().closes_at_once = closes;
    }

    pub fn set_health(&self, status: Option<u16>) {
        self.state.lock().health = status;
    }

    /// When each connection so far was taken.
    pub fn accepted(&self) -> Vec<Instant> {
        self.state.lock().accepted.clone()
    }

    #[track_caller]
    pub fn await_checks(&self, count: usize) {
        eventually("the server is checked", || {
            self.state.lock().checks >= count
        });
    }
}

impl Deref for Server {
    type Target = Upstream;

    fn deref(&self) -> &Upstream {
        &self.upstream
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.kill();
    }
}

fn serve(state: &Mutex<State>, socket: Arc<Socket>, behind: SocketAddr) -> io::Result<()> {
    let mut first = vec![0; 16 << 10];
    let length = (&*socket).read(&mut first)?;
    if first.starts_with(b"GET /health ") {
        let mut state = state.lock();
        state.checks += 1;
        let answer = state.health.map(|status| reply(status, "").bytes());
        return (&*socket).write_all(&answer.unwrap_or_default());
    }
    let mut behind = TcpStream::connect(behind)?;
    behind.write_all(&first[..length])?;
    splice(socket, Arc::new(behind.into()));
    Ok(())
}

/// Copies both ways in the background, until either end closes.
pub fn splice(one: Arc<Socket>, other: Arc<Socket>) {
    for (from, to) in [(one.clone(), other.clone()), (other, one)] {
        // A Unix socket has no such option.
        let _ = to.set_tcp_nodelay(true);
        thread::spawn(move || {
            let _ = io::copy(&mut &*from, &mut &*to);
            let _ = to.shutdown(Shutdown::Both);
        });
    }
}
