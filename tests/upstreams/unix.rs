//! Unix sockets, towards the upstream and as the listener.

use std::fs::{self, File};
use std::net::TcpListener;
use std::os::fd::OwnedFd;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::Arc;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use tempfile::TempDir;

use crate::checking::assert_fails;
use crate::queues::{DEFAULT, launch, named, write};
use crate::server::{HEALTH_PATH, Server, splice};
use crate::steps::{eventually, payment};
use crate::stores::{MEMORY, Store};
use crate::support::{Client, Launch, Message, Upstream, get, pattern, post};
use crate::tickets::Ticket;

const BINARY: &str = env!("CARGO_BIN_EXE_longhold");
/// A shell moves the socket from standard input to where systemd puts it.
const ACTIVATE: &str = r#"exec 3<&0 0</dev/null; LISTEN_FDS=1 LISTEN_PID=$$ exec "$0" "$@""#;

on_every_store! {
    the_queue_waits_while_a_socket_is_missing_or_stale,
}

/// The files of a proxy that listens on `proxy.sock`. The harness's `Proxy` needs a port.
struct Site {
    directory: TempDir,
    upstream: Upstream,
}

/// Dropping it kills the process.
struct Running(Child);

impl Site {
    fn new(config: &str) -> Self {
        let (directory, upstream) = (TempDir::new().unwrap(), Upstream::start());
        let url = upstream.url();
        let config =
            format!("listen = 'unix:proxy.sock'\nupstream = '{url}'\nhold = '5m'\n{config}");
        fs::write(directory.path().join("longhold.toml"), config).unwrap();
        Self {
            directory,
            upstream,
        }
    }

    fn file(&self, name: &str) -> PathBuf {
        self.directory.path().join(name)
    }

    fn start(&self) -> Running {
        self.start_with(Command::new(BINARY).stdin(Stdio::null()))
    }

    fn start_with(&self, command: &mut Command) -> Running {
        let child = command
            .args(["serve", "--config"])
            .arg(self.file("longhold.toml"))
            .env_clear()
            .env("STATE_DIRECTORY", self.file("state"))
            .stderr(File::create(self.file("log")).unwrap());
        let mut running = Running(child.spawn().unwrap());
        eventually("longhold starts", || {
            let log = fs::read_to_string(self.file("log")).unwrap();
            assert!(running.0.try_wait().unwrap().is_none(), "{log}");
            log.contains("listening on unix:")
        });
        running
    }

    #[track_caller]
    fn assert_cannot_start(&self) {
        let config = self.file("longhold.toml");
        let exit = Launch::new(&["serve", "--config", config.to_str().unwrap()]).run();
        assert_fails(&exit, &["cannot listen on", "proxy.sock"]);
    }

    /// The harness's client needs a port, so it is joined to the socket through one.
    fn send(&self, request: Message) -> Client {
        let port = TcpListener::bind("127.0.0.1:0").unwrap();
        let mut client = Client::connect(port.local_addr().unwrap());
        let socket = UnixStream::connect(self.file("proxy.sock")).unwrap();
        splice(
            Arc::new(port.accept().unwrap().0.into()),
            Arc::new(socket.into()),
        );
        client.send(request);
        client
    }

    #[track_caller]
    fn accept(&self, request: Message) -> Ticket {
        Ticket::of(
            self.send(request.asynchronous())
                .response()
                .assert_status(202),
        )
    }

    /// What the upstream sees of `request`, which must get a call of its own.
    #[track_caller]
    fn forwarded(&self, request: Message) -> Message {
        let mut client = self.send(request);
        self.upstream.call().ok("ok");
        client.response().assert_ok("ok");
        self.upstream.seen().pop().unwrap()
    }

    /// Checks how many calls two requests get that overlap.
    #[track_caller]
    fn assert_calls(&self, requests: [Message; 2], count: usize) {
        let before = self.upstream.seen().len();
        let tickets = requests.map(|it| self.accept(it));
        (0..count).for_each(|_| self.upstream.call().ok("ok"));
        for ticket in tickets {
            self.send(ticket.poll("result")).response().assert_ok("ok");
        }
        self.upstream.assert_calls(before + count);
    }
}

impl Running {
    fn stop_cleanly(mut self) {
        kill(Pid::from_raw(self.0.id().cast_signed()), Signal::SIGTERM).unwrap();
        eventually("longhold exits", || self.0.try_wait().unwrap().is_some());
        assert!(self.0.wait().unwrap().success());
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

fn serving_on(path: &Path) -> Server {
    let server = Server::on_socket(path);
    server.start();
    server
}

#[test]
fn an_upstream_on_a_socket_takes_jobs_and_passed_requests_with_large_bodies() {
    let body = pattern(2 << 20);
    for mode in ["block", "pass"] {
        let launch = launch(MEMORY, "unix:api.sock", &format!("mode = '{mode}'"));
        let server = serving_on(&launch.directory().join("api.sock"));
        let proxy = launch.start();
        let mut client = proxy.send(post("/upload?a=b", &body));
        let call = server.call_to("/upload?a=b");
        assert!(call.assert_header("Host", "api.test").body == body);
        call.ok(&body);
        client.response().assert_ok(&body);
    }
}

fn the_queue_waits_while_a_socket_is_missing_or_stale(store: Store) {
    let directory = TempDir::new().unwrap();
    let server = Server::on_socket(&directory.path().join("api.sock"));
    let proxy = launch(store, &server.url(), "concurrency = 1").start();
    for targets in [["/1", "/2"], ["/3", "/4"]] {
        let refused = proxy.fetch(get("/refused"));
        refused.assert_status(502);
        assert!(!format!("{refused:?}").contains("api.sock"), "{refused:?}");
        let tickets = proxy.accept_writes(targets);
        proxy.await_load(DEFAULT, 2, 0);
        server.start();
        server.serve_in_order(&targets);
        proxy.assert_echoed(&tickets, &targets);
        server.kill();
    }
    server.assert_calls(4);
}

#[test]
fn one_upstream_can_have_a_socket_and_a_port() {
    let directory = TempDir::new().unwrap();
    let (socket, port) = (serving_on(&directory.path().join("api.sock")), Server::up());
    let keys = format!("server_concurrency = 1\n{HEALTH_PATH}");
    let proxy = named(MEMORY, "", &[&socket, &port], &keys);
    proxy.await_server(&socket, "up");
    let tickets = proxy.accept_writes(["/order"; 2]);
    for call in [socket.call(), port.call()] {
        call.echo();
    }
    proxy.assert_echoed(&tickets, &["/order"; 2]);
}

#[test]
fn a_peer_on_a_socket_is_a_trusted_proxy_with_no_address_of_its_own() {
    let site = Site::new("");
    let _running = site.start();
    let request = get("/a")
        .with("X-Forwarded-For", "192.0.2.1")
        .with("X-Forwarded-Proto", "https");
    site.forwarded(request)
        .assert_header("X-Forwarded-For", "192.0.2.1")
        .assert_header("X-Forwarded-Proto", "https");
    site.forwarded(get("/b")).assert_lacks("X-Forwarded-For");
}

#[test]
fn reads_are_shared_by_address_only_if_one_was_forwarded() {
    let from = |address| get("/me").with("X-Forwarded-For", address);
    for identity in ["", "identity = ['address']"] {
        let site = Site::new(identity);
        let _running = site.start();
        site.assert_calls([get("/me"), get("/me")], 2);
        site.assert_calls([from("192.0.2.1"), from("192.0.2.2")], 2);
        site.assert_calls([from("192.0.2.1"), from("192.0.2.1")], 1);
    }
}

#[test]
fn a_gateway_that_says_it_knows_no_address_has_forwarded_none() {
    let site = Site::new("identity = ['address']");
    let _running = site.start();
    // Squid writes the first, and nginx the second for a client on a socket of its own.
    for word in ["unknown", "unix:"] {
        let request = get("/me").with("X-Forwarded-For", word);
        site.assert_calls([request.clone(), request], 2);
    }
}

#[test]
fn with_no_address_neither_the_cache_nor_a_key_gives_one_callers_result_to_another() {
    let site = Site::new("identity = ['address']\ncache_ttl = '1h'\nidempotency = true");
    let _running = site.start();
    for request in [get("/me"), get("/me"), payment("k"), payment("k")] {
        site.forwarded(request);
    }
    site.upstream.assert_calls(4);
}

#[test]
fn a_known_callers_key_is_refused_if_it_also_goes_by_an_address_that_is_missing() {
    let site = Site::new("identity = ['header:Authorization', 'address']\nidempotency = true");
    let _running = site.start();
    let refused = site.send(payment("k")).response();
    refused.assert_problem(400, "bad_request");
    assert!(refused.text().contains("address"), "{refused:?}");
    site.forwarded(payment("k").with("X-Forwarded-For", "192.0.2.1"));
    site.upstream.assert_calls(1);
}

#[test]
fn after_a_crash_the_stale_file_is_replaced_and_the_default_store_is_found_again() {
    let site = Site::new("concurrency = 1");
    let running = site.start();
    site.accept(write("/busy"));
    let _busy = site.upstream.call();
    let ticket = site.accept(write("/queued"));
    drop(running);
    assert!(site.file("proxy.sock").exists());

    let running = site.start();
    site.upstream.serve_in_order(&["/queued"]);
    let result = site.send(ticket.poll("result")).response();
    result.assert_ok("/queued");
    let mut stores = fs::read_dir(site.file("state")).unwrap().flatten();
    assert!(stores.any(|it| it.file_name().to_string_lossy().ends_with("proxy.sock.db")));
    running.stop_cleanly();
    assert!(!site.file("proxy.sock").exists());
}

#[test]
fn a_live_socket_is_not_taken_over() {
    let site = Site::new("store = 'memory'");
    let _running = site.start();
    site.assert_cannot_start();
    site.forwarded(get("/still-here"));
}

#[test]
fn a_plain_file_in_the_sockets_place_is_left_alone() {
    let site = Site::new("store = 'memory'");
    fs::write(site.file("proxy.sock"), "precious").unwrap();
    site.assert_cannot_start();
    assert_eq!(fs::read(site.file("proxy.sock")).unwrap(), b"precious");
}

#[test]
fn a_socket_from_the_service_manager_is_used_and_its_file_stays() {
    let site = Site::new("");
    let socket = UnixListener::bind(site.file("proxy.sock")).unwrap();
    let mut early = site.send(get("/early"));
    let mut command = Command::new("/bin/sh");
    command.args(["-c", ACTIVATE, BINARY]);
    let running = site.start_with(command.stdin(OwnedFd::from(socket)));
    site.upstream.serve_in_order(&["/early"]);
    early.response().assert_ok("/early");
    running.stop_cleanly();
    assert!(site.file("proxy.sock").exists());
}
