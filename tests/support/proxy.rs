//! The real binary as a child process, with a directory of its own.

use std::fs;
use std::io::{self, PipeWriter, Write};
use std::net::{SocketAddr, TcpListener};
use std::os::fd::OwnedFd;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use parking_lot::Mutex;
use tempfile::TempDir;

use super::journal::Journal;
use super::redis::Redis;
use super::steps::eventually;
use super::stores;
use super::{Client, Message, PATIENCE, Upstream, get};

/// Cargo names the binary only to tests. The program that makes fixtures uses the debug build.
const BINARY: &str = match option_env!("CARGO_BIN_EXE_longhold") {
    Some(path) => path,
    None => concat!(env!("CARGO_MANIFEST_DIR"), "/target/debug/longhold"),
};
/// Safe Rust can pass a socket only as standard input, so a shell moves it to where systemd puts it.
const ACTIVATE: &str = r#"exec 3<&0 0</dev/null; LISTEN_FDS=1 LISTEN_PID=$$ exec "$0" "$@""#;
const READY: &str = "listening on ";
const BOOKMARK: &str = "-- bookmark --";

/// A command line, its variables and its files. A restart is a second start of the same `Launch`.
pub struct Launch {
    directory: TempDir,
    arguments: Vec<String>,
    variables: Vec<(String, String)>,
    socket: Option<TcpListener>,
    /// The server that [`stores::provide`] started for this config.
    redis: Option<Redis>,
}

/// A running longhold. Dropping it kills the process.
pub struct Proxy {
    pub address: SocketAddr,
    pub is_tls: bool,
    process: Process,
    launch: Launch,
}

/// What a command that ends by itself left behind.
#[derive(Debug)]
pub struct Exit {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

struct Process {
    child: Child,
    stdout: Journal<String>,
    stderr: Journal<String>,
    /// The harness's own end of the log's pipe, for writing bookmarks. `None` once the child has exited.
    log_writer: Arc<Mutex<Option<PipeWriter>>>,
    readers: Vec<JoinHandle<()>>,
}

impl Launch {
    pub fn new(arguments: &[&str]) -> Self {
        Self {
            directory: TempDir::new().unwrap(),
            arguments: Vec::new(),
            variables: Vec::new(),
            socket: None,
            redis: None,
        }
        .args(arguments)
    }

    /// `serve` on a free port before the upstream at `url`. It gets an admin listener, unless `config`
    /// has its own.
    pub fn serve(url: &str, config: &str) -> Self {
        let (config, redis) = stores::provide(config);
        let config = format!("listen = '127.0.0.1:0'\nupstream = '{url}'\n{config}\n");
        let launch = Self::new(&["serve", "--config", "longhold.toml"]);
        let launch = Self { redis, ..launch }.file("longhold.toml", &config);
        match config.contains("[admin]") {
            true => launch,
            false => launch.with_admin(),
        }
    }

    /// Turns on the admin listener, which most of the harness's waits need.
    pub fn with_admin(self) -> Self {
        self.env("LONGHOLD_ADMIN_LISTEN", "127.0.0.1:0")
    }

    /// Logs at debug level, for a test of what the log must never hold.
    pub fn verbose(self) -> Self {
        self.env("LONGHOLD_LOG", "debug")
    }

    pub fn args(mut self, arguments: &[&str]) -> Self {
        self.arguments.extend(arguments.iter().map(|&a| a.into()));
        self
    }

    pub fn env(mut self, name: &str, value: &str) -> Self {
        self.variables.push((name.into(), value.into()));
        self
    }

    /// Writes a file in the working directory.
    pub fn file(self, name: &str, content: impl AsRef<[u8]>) -> Self {
        let path = self.directory.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content).unwrap();
        self
    }

    /// Hands every start the same listening socket, as systemd does.
    pub fn socket_activated(mut self) -> Self {
        self.socket = Some(TcpListener::bind("127.0.0.1:0").unwrap());
        self
    }

    /// The URL of a socket-activated server, which is known before it starts.
    pub fn url(&self) -> String {
        let socket = self.socket.as_ref().expect("socket activation");
        format!("http://{}", socket.local_addr().unwrap())
    }

    pub fn directory(&self) -> &Path {
        self.directory.path()
    }

    /// Starts a server and waits until it is ready.
    #[track_caller]
    pub fn start(self) -> Proxy {
        let process = self.spawn();
        let line = process.stderr.wait_for(1, |line| line.contains(READY));
        let line = line.expect("longhold should start");
        let (_, rest) = line.split_once(READY).unwrap();
        let (scheme, rest) = rest.split_once("://").unwrap();
        let address = rest.split([' ', '"']).next().unwrap();
        Proxy {
            address: address.parse().expect("an address in the ready line"),
            is_tls: scheme == "https",
            process,
            launch: self,
        }
    }

    /// Runs a command to its end.
    #[track_caller]
    pub fn run(&self) -> Exit {
        self.spawn().exit()
    }

    fn spawn(&self) -> Process {
        let mut command = Command::new(BINARY);
        command.stdin(Stdio::null());
        if let Some(socket) = &self.socket {
            command = Command::new("sh");
            command.args(["-c", ACTIVATE, BINARY]);
            command.stdin(OwnedFd::from(socket.try_clone().unwrap()));
        }
        for (name, _) in std::env::vars_os() {
            if ["LONGHOLD_", "OTEL_"]
                .iter()
                .any(|it| name.to_string_lossy().starts_with(it))
            {
                command.env_remove(name);
            }
        }
        let (log, log_writer) = io::pipe().unwrap();
        let mut child = command
            .args(&self.arguments)
            .env("TMPDIR", self.directory.path())
            .env("XDG_STATE_HOME", self.directory.path().join("state"))
            .env_remove("STATE_DIRECTORY")
            .envs(self.variables.iter().cloned())
            .current_dir(self.directory.path())
            .stdout(Stdio::piped())
            .stderr(log_writer.try_clone().unwrap())
            .spawn()
            .unwrap();
        let (stdout, stderr) = (Journal::new(), Journal::new());
        let log_writer = Arc::new(Mutex::new(Some(log_writer)));
        let (output, shared_writer) = (child.stdout.take().unwrap(), log_writer.clone());
        let readers = vec![
            stdout.record(output, move || *shared_writer.lock() = None),
            stderr.record(log, || ()),
        ];
        Process {
            child,
            stdout,
            stderr,
            log_writer,
            readers,
        }
    }
}

impl Proxy {
    /// Serves `upstream` with `config`: top-level keys first, then any tables.
    #[track_caller]
    pub fn start(upstream: &Upstream, config: &str) -> Self {
        Launch::serve(&upstream.url(), config).start()
    }

    /// Kills the process and starts another on the same files.
    #[track_caller]
    pub fn restart(self) -> Self {
        self.kill().start()
    }

    /// Kills the process and keeps its files.
    pub fn kill(self) -> Launch {
        self.launch
    }

    pub fn signal(&self, signal: Signal) {
        kill(Pid::from_raw(self.pid().cast_signed()), signal).unwrap();
    }

    /// Sends SIGTERM, and waits until `/readyz` says 503 or the process has exited.
    #[track_caller]
    pub fn drain(&self) {
        let admin = self.admin_address();
        self.signal(Signal::SIGTERM);
        eventually("the process drains", || {
            let has_exited = self.process.log_writer.lock().is_none();
            has_exited
                || Client::try_connect(admin)
                    .and_then(|mut it| it.try_fetch(get("/readyz").replacing("Host", admin)))
                    .is_ok_and(|response| response.status() == 503)
        });
    }

    /// Waits for the process to end by itself, with success, and keeps its files.
    #[track_caller]
    pub fn stopped(mut self) -> Launch {
        let exit = self.process.exit();
        assert_eq!(exit.code, Some(0), "{}", exit.stderr);
        assert!(exit.stderr.contains("stopped"), "{}", exit.stderr);
        self.launch
    }

    /// Kills the process and returns its whole log, in which to look for what must not be there.
    pub fn stop(mut self) -> String {
        self.process.child.kill().unwrap();
        self.process.exit().stderr
    }

    /// The lines that have come through the pipe so far.
    pub fn log(&self) -> Vec<String> {
        self.process.stderr.entries()
    }

    /// The private server of a proxy whose store is [`stores::REDIS`].
    pub fn redis(&self) -> Option<&Redis> {
        self.launch.redis.as_ref()
    }

    pub fn pid(&self) -> u32 {
        self.process.child.id()
    }

    /// The working directory, which is also where temporary files go.
    pub fn directory(&self) -> &Path {
        self.launch.directory()
    }

    pub fn url(&self) -> String {
        let scheme = if self.is_tls { "https" } else { "http" };
        format!("{scheme}://{}", self.address)
    }

    pub fn connect(&self) -> Client {
        match self.is_tls {
            true => self.connect_securely(),
            false => Client::connect(self.address),
        }
    }

    /// Sends a request on a new connection and leaves the response to be read.
    #[track_caller]
    pub fn send(&self, request: Message) -> Client {
        let mut client = self.connect();
        client.send(request);
        client
    }

    /// One request and its response, on a new connection.
    #[track_caller]
    pub fn fetch(&self, request: Message) -> Message {
        self.connect().fetch(request)
    }

    /// Follows a chain to its end with bare GETs.
    #[track_caller]
    pub fn follow(&self, response: Message) -> Message {
        response.follow_with(|location| self.fetch(get(location)))
    }

    /// Waits for the first log line that contains `text`.
    #[track_caller]
    pub fn wait_for_log(&self, text: &str) -> String {
        self.wait_for_nth_log(1, text)
    }

    /// Waits until `count` log lines contain `text`, and returns the last of them.
    #[track_caller]
    pub fn wait_for_nth_log(&self, count: usize, text: &str) -> String {
        match self.process.stderr.wait_for(count, |l| l.contains(text)) {
            Some(line) => line,
            None => panic!("{text:?} should be logged {count} times"),
        }
    }

    /// How many lines that contain `text` the process has logged up to this moment.
    pub fn count_logged(&self, text: &str) -> usize {
        let count = |text: &str| {
            let log = self.process.stderr.entries();
            log.iter().filter(|line| line.contains(text)).count()
        };
        // Once a bookmark has come through the pipe, so has everything written before it.
        let mut log_writer = self.process.log_writer.lock();
        let log_writer = log_writer.as_mut().expect("longhold should be running");
        let bookmarks = count(BOOKMARK);
        log_writer
            .write_all(format!("{BOOKMARK}\n").as_bytes())
            .unwrap();
        self.wait_for_nth_log(bookmarks + 1, BOOKMARK);
        count(text)
    }

    /// Runs `action` and waits for the log line with `text` that it causes.
    #[track_caller]
    pub fn until_logged<T>(&self, text: &str, action: impl FnOnce() -> T) -> T {
        let before = self.count_logged(text);
        let outcome = action();
        self.wait_for_nth_log(before + 1, text);
        outcome
    }

    /// Waits for a line of standard output that contains `text`.
    #[track_caller]
    pub fn wait_for_output(&self, text: &str) -> String {
        match self.process.stdout.wait_for(1, |line| line.contains(text)) {
            Some(line) => line,
            None => panic!("{text:?} should be printed"),
        }
    }
}

impl Process {
    #[track_caller]
    fn exit(&mut self) -> Exit {
        // The standard library has no wait with a deadline.
        let deadline = Instant::now() + PATIENCE;
        let status = loop {
            if let Some(status) = self.child.try_wait().unwrap() {
                break status;
            }
            assert!(Instant::now() < deadline, "longhold should exit");
            thread::sleep(Duration::from_millis(2));
        };
        for reader in self.readers.drain(..) {
            reader.join().unwrap();
        }
        Exit {
            code: status.code(),
            stdout: self.stdout.entries().join("\n"),
            stderr: self.stderr.entries().join("\n"),
        }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
        if thread::panicking() {
            let mut log = self.stderr.entries();
            log.retain(|line| line != BOOKMARK);
            let end = &log[log.len().saturating_sub(40)..];
            eprintln!("the end of longhold's log:\n{}", end.join("\n"));
        }
    }
}
