//! A private `redis-server` that a test can kill, restart, pause and question.
//!
//! `TEST_REDIS_SERVER` names another program to run, such as `valkey-server`.

use std::io::{self, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::time::Duration;
use std::{env, fs, thread};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use parking_lot::Mutex;
use redis::FromRedisValue;
use socket2::{Domain, Socket, Type};
use tempfile::TempDir;

use super::PATIENCE;
use super::journal::Journal;

/// Every write is synced, so that a kill loses nothing. The harness has a user of its own, so a test
/// that sets a password does not lock it out.
const SETTINGS: &str = "bind 127.0.0.1
save ''
appendonly yes
appendfsync always
unixsocket redis.sock
user harness on >harness ~* &* +@all";

/// Dropping it kills the server.
pub struct Redis {
    pub address: SocketAddr,
    /// The PEM certificate of a `rediss` server.
    pub certificate: Option<String>,
    server: Mutex<Option<Server>>,
    /// One for each start.
    logs: Mutex<Vec<Journal<String>>>,
    directory: TempDir,
    _reservation: Socket,
}

struct Server {
    child: Child,
    log: Journal<String>,
}

impl Redis {
    pub fn start() -> Self {
        Self::with("")
    }

    /// A server with more lines in its `redis.conf`.
    pub fn with(settings: &str) -> Self {
        Self::configured(|address| format!("port {}\n{settings}", address.port()))
    }

    /// A server whose lines, and its port among them, depend on its address. It is a sentinel if they
    /// monitor a primary.
    pub fn configured(settings: impl FnOnce(SocketAddr) -> String) -> Self {
        let redis = Self::prepare();
        redis.configure(&settings(redis.address));
        redis
    }

    /// A server that begins with the data of a snapshot.
    pub fn holding(snapshot: &[u8]) -> Self {
        let redis = Self::prepare();
        fs::write(redis.file("dump.rdb"), snapshot).unwrap();
        redis.configure(&format!("port {}\nappendonly no", redis.address.port()));
        redis
    }

    /// A server whose restart takes it back to its last `SAVE`.
    pub fn without_log() -> Self {
        Self::with("appendonly no")
    }

    pub fn snapshot(&self) -> Vec<u8> {
        self.run("SAVE");
        fs::read(self.file("dump.rdb")).unwrap()
    }

    /// A server that speaks only TLS, with a new self-signed certificate for `name`.
    pub fn start_tls(name: &str, settings: &str) -> Self {
        let issued = rcgen::generate_simple_self_signed([name.to_owned()]).unwrap();
        let mut redis = Self::prepare();
        fs::write(redis.file("cert.pem"), issued.cert.pem()).unwrap();
        fs::write(redis.file("key.pem"), issued.signing_key.serialize_pem()).unwrap();
        redis.certificate = Some(issued.cert.pem());
        redis.configure(&format!(
            "port 0\ntls-port {}\ntls-cert-file cert.pem\ntls-key-file key.pem\n\
             tls-auth-clients no\n{settings}",
            redis.address.port()
        ));
        redis
    }

    pub fn url(&self) -> String {
        match self.certificate {
            Some(_) => format!("rediss://{}", self.address),
            None => format!("redis://{}", self.address),
        }
    }

    /// For one connection, on which every reply comes this much later.
    pub fn url_with_latency(&self, latency: Duration) -> String {
        let relay = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("redis://{}", relay.local_addr().unwrap());
        let server = TcpStream::connect(self.address).unwrap();
        thread::spawn(move || -> io::Result<()> {
            let (client, _) = relay.accept()?;
            let (mut from, mut to) = (client.try_clone()?, server.try_clone()?);
            thread::spawn(move || io::copy(&mut from, &mut to));
            let mut reply = vec![0; 64 << 10];
            while let length @ 1.. = (&server).read(&mut reply)? {
                thread::sleep(latency);
                (&client).write_all(&reply[..length])?;
            }
            Ok(())
        });
        url
    }

    /// SIGKILL. The files stay, and connections are refused.
    pub fn kill(&self) {
        self.server.lock().take();
    }

    /// Starts a server on the same port and files, after killing any that runs.
    pub fn restart(&self) {
        self.kill();
        let program = env::var("TEST_REDIS_SERVER").unwrap_or("redis-server".into());
        let settings = fs::read_to_string(self.file("redis.conf")).unwrap();
        let is_sentinel = settings.contains("sentinel monitor");
        let mut child = Command::new(&program)
            .arg("redis.conf")
            .args(is_sentinel.then_some("--sentinel"))
            .current_dir(self.directory.path())
            .stdin(Stdio::null())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap_or_else(|error| panic!("{program}: {error}: run scripts/install-test-tools"));
        let log = Journal::new();
        log.record(child.stdout.take().unwrap(), || ());
        self.logs.lock().push(log.clone());
        let server = Server { child, log };
        let ready = |line: &String| {
            line.contains("Ready to accept connections") || line.contains("+monitor")
        };
        let started = server.log.wait_for(1, ready);
        assert!(started.is_some(), "{program} should start");
        *self.server.lock() = Some(server);
    }

    /// The lines of all its runs.
    pub fn log(&self) -> Vec<String> {
        self.logs.lock().iter().flat_map(Journal::entries).collect()
    }

    /// SIGSTOP: connections stay open, and nothing is answered.
    pub fn pause(&self) {
        self.signal(Signal::SIGSTOP);
    }

    pub fn resume(&self) {
        self.signal(Signal::SIGCONT);
    }

    /// Runs a command, whose words are parted by spaces.
    #[track_caller]
    pub fn run(&self, command: &str) {
        self.ask::<redis::Value>(command);
    }

    /// Like [`Redis::run`], and returns the reply.
    #[track_caller]
    pub fn ask<T: FromRedisValue>(&self, command: &str) -> T {
        self.query(&words(command))
    }

    #[track_caller]
    pub fn query<T: FromRedisValue>(&self, command: &redis::Cmd) -> T {
        self.try_query(command).expect("a reply from Redis")
    }

    /// Like [`Redis::ask`], for a server that may be dead or may refuse.
    pub fn try_ask<T: FromRedisValue>(&self, command: &str) -> Option<T> {
        self.try_query(&words(command)).ok()
    }

    fn try_query<T: FromRedisValue>(&self, command: &redis::Cmd) -> redis::RedisResult<T> {
        let socket = self.file("redis.sock");
        let url = format!("unix://{}?user=harness&pass=harness", socket.display());
        let mut connection = redis::Client::open(url)?.get_connection()?;
        connection.set_read_timeout(Some(PATIENCE))?;
        command.query(&mut connection)
    }

    fn prepare() -> Self {
        let (address, reservation) = reserve_port();
        Self {
            address,
            certificate: None,
            server: Mutex::new(None),
            logs: Mutex::default(),
            directory: TempDir::new().unwrap(),
            _reservation: reservation,
        }
    }

    fn configure(&self, settings: &str) {
        fs::write(self.file("redis.conf"), format!("{SETTINGS}\n{settings}\n")).unwrap();
        self.restart();
    }

    fn file(&self, name: &str) -> PathBuf {
        self.directory.path().join(name)
    }

    fn signal(&self, signal: Signal) {
        let pid = self.server.lock().as_ref().expect("a server").child.id();
        kill(Pid::from_raw(pid.cast_signed()), signal).unwrap();
    }
}

/// A socket that is bound but not listening: a server can use its port, and nobody else is given it meanwhile.
pub fn reserve_port() -> (SocketAddr, Socket) {
    let reservation = Socket::new(Domain::IPV4, Type::STREAM, None).unwrap();
    let any_port = SocketAddr::from(([127, 0, 0, 1], 0));
    reservation.bind(&any_port.into()).unwrap();
    reservation.set_reuse_address(true).unwrap();
    let address = reservation.local_addr().unwrap().as_socket().unwrap();
    (address, reservation)
}

fn words(command: &str) -> redis::Cmd {
    let mut words = redis::Cmd::new();
    words.arg(Vec::from_iter(command.split(' ')));
    words
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
        if thread::panicking() {
            let log = self.log.entries();
            let end = &log[log.len().saturating_sub(5)..];
            eprintln!("the end of Redis's log:\n{}", end.join("\n"));
        }
    }
}
