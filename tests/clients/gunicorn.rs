//! Deploys of a real gunicorn behind longhold, under load. `--nocapture` shows the counts.

use std::collections::HashSet;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::Instant;

use nix::sys::signal::Signal::{self, SIGKILL, SIGTERM};
use nix::sys::signal::{kill, killpg};
use tempfile::TempDir;

use crate::port::Port;
use crate::program::{Program, installed, on_path};
use crate::routes::{await_route, await_server, route};
use crate::support::stores::{MEMORY, REDIS, SQLITE, Store};
use crate::support::tickets::Ticket;
use crate::support::{Client, Launch, Message, PATIENCE, Proxy, get, post};

const WRITES: usize = 1000;
const CONCURRENCY: usize = 8;
const READERS: usize = 4;
const WRITERS: usize = 2;
/// How many requests a server runs before the test takes its next step.
const A_FEW: usize = 40;

const WORKERS: usize = 2;
/// gunicorn's default. It closes each connection after one response.
const SYNC: &str = "--worker-class=sync";
/// These keep connections alive, so a stop also meets longhold's idle ones.
const THREADED: &str = "--threads=2";

enum Address {
    Tcp(Port),
    Unix(TempDir),
}

/// `drivers/orders.py` at one address, across restarts.
struct Gunicorn {
    address: Address,
    workers: &'static str,
    master: Option<Program>,
    /// Each request that the app has begun, as `METHOD path`.
    ran: Vec<String>,
}

/// A request as the app would record it, and the response at the end of its chain.
type Outcome = (String, Message);

impl Address {
    fn tcp() -> Self {
        Self::Tcp(Port::reserve())
    }

    fn unix() -> Self {
        Self::Unix(TempDir::new().unwrap())
    }

    fn url(&self) -> String {
        match self {
            Self::Tcp(port) => port.url(),
            Self::Unix(folder) => format!("unix:{}/app.sock", folder.path().display()),
        }
    }
}

impl Gunicorn {
    fn new(address: Address, workers: &'static str) -> Self {
        Self {
            address,
            workers,
            master: None,
            ran: Vec::new(),
        }
    }

    fn url(&self) -> String {
        self.address.url()
    }

    /// Starts an app whose requests each take `work_ms`, and waits for all its workers.
    fn start(&mut self, work_ms: u32) {
        // A group of its own lets one signal kill the workers too. Ctrl-C then misses it, hence setpriv.
        let mut command = Command::new(on_path("setpriv"));
        command
            .process_group(0)
            .args(["--pdeathsig", "TERM"])
            .arg(installed(".test-tools/python/bin/gunicorn"))
            .args(["--bind", self.url().trim_start_matches("http://")])
            .args(["--workers", &WORKERS.to_string(), self.workers])
            .args(["--no-control-socket", "orders"])
            .env("WORK_MS", work_ms.to_string())
            .env("PYTHONDONTWRITEBYTECODE", "1")
            .current_dir(installed("tests/clients/drivers"));
        let master = self.master.insert(Program::start(&mut command));
        let mut ready = 0;
        while ready < WORKERS {
            match master.read_line().expect("gunicorn should start") {
                line if line == "ready" => ready += 1,
                request => self.ran.push(request),
            }
        }
    }

    /// Takes in the next requests that the app begins.
    fn run_a_few(&mut self) {
        let master = self.master.as_ref().unwrap();
        let next = |_| master.read_line().expect("gunicorn should go on");
        self.ran.extend((0..A_FEW).map(next));
    }

    /// As a service manager stops it: SIGTERM goes to the master, and SIGKILL to every process.
    fn stop(&mut self, signal: Signal) {
        let master = self.master.as_ref().unwrap();
        match signal {
            SIGKILL => killpg(master.pid(), signal).unwrap(),
            _ => kill(master.pid(), signal).unwrap(),
        }
        // The output ends when the last process has gone.
        self.ran.extend(std::iter::from_fn(|| master.read_line()));
        self.master = None;
    }
}

impl Drop for Gunicorn {
    fn drop(&mut self) {
        if let Some(master) = &self.master {
            let _ = killpg(master.pid(), SIGKILL);
        }
    }
}

fn serve(store: Store, upstream: &str, config: &str) -> Proxy {
    let proxy = Launch::serve(upstream, &store.config(&format!("hold = '5m'\n{config}"))).start();
    if let Some(redis) = proxy.redis() {
        // Nothing kills Redis here, and a sync for each write would take most of the test's time.
        redis.run("CONFIG SET appendonly no");
    }
    proxy
}

fn tell_route(proxy: &Proxy, action: &str) {
    let request = post(&format!("/routes/default/{action}"), "");
    proxy.admin(request).assert_status(200);
}

/// A write whose body is its own path.
fn order(path: &str) -> Message {
    post(path, path)
}

fn name(request: &Message) -> String {
    format!("{} {}", request.method(), request.target())
}

/// The responses in order. Requests go many at a time, so that they share the store's syncs.
fn fetch_all(proxy: &Proxy, requests: impl Iterator<Item = Message>) -> Vec<Message> {
    let mut clients: [_; 50] = std::array::from_fn(|_| proxy.connect());
    let mut responses = Vec::new();
    for requests in Vec::from_iter(requests).chunks(clients.len()) {
        let clients = &mut clients[..requests.len()];
        for (client, request) in clients.iter_mut().zip(requests) {
            client.write(request.bytes());
        }
        responses.extend(clients.iter_mut().map(Client::response));
    }
    responses
}

/// Runs `deploy` while readers and writers each send one request after another.
fn under_load(proxy: &Proxy, deploy: impl FnOnce()) -> Vec<Outcome> {
    struct SetOnDrop<'a>(&'a AtomicBool);
    impl Drop for SetOnDrop<'_> {
        fn drop(&mut self) {
            self.0.store(true, Ordering::Relaxed);
        }
    }

    let (is_over, deadline) = (AtomicBool::new(false), Instant::now() + 4 * PATIENCE);
    let client = |client: usize| {
        let (mut connection, mut outcomes) = (proxy.connect(), Vec::new());
        while !is_over.load(Ordering::Relaxed) && Instant::now() < deadline {
            let path = format!("/orders/{client}/{}", outcomes.len());
            let request = if client < READERS {
                get(&path)
            } else {
                order(&path)
            };
            outcomes.push((name(&request), proxy.follow(connection.fetch(request))));
        }
        outcomes
    };
    thread::scope(|scope| {
        let spawn = |number| scope.spawn(move || client(number));
        let clients = Vec::from_iter((0..READERS + WRITERS).map(spawn));
        {
            // A deploy that panics must end the load too.
            let _end = SetOnDrop(&is_over);
            deploy();
        }
        (clients.into_iter().flat_map(|it| it.join().unwrap())).collect()
    })
}

/// Checks that no write ran twice, and that each request got its own answer or is a write that was broken
/// off. Returns how many were broken off.
#[track_caller]
fn count_broken_off(outcomes: &[Outcome], ran: &[String]) -> usize {
    let mut written = HashSet::new();
    for write in ran.iter().filter(|it| it.starts_with("POST ")) {
        assert!(written.insert(write), "{write} ran twice");
    }
    let (mut writes, mut broken_off, mut begun) = (0, 0, 0);
    for (request, response) in outcomes {
        let Some(path) = request.strip_prefix("POST ") else {
            response.assert_ok(format!("{request} "));
            continue;
        };
        writes += 1;
        if response.status() == 200 {
            response.assert_ok(format!("{request} {path}"));
            assert!(written.contains(request), "{request} never ran");
        } else {
            response.assert_problem(502, "upstream_failed");
            broken_off += 1;
            begun += usize::from(written.contains(request));
        }
    }
    let reads = outcomes.len() - writes;
    println!("{reads} reads, {writes} writes, {broken_off} broken off, of which {begun} had begun");
    broken_off
}

fn queue_outlasts(signal: Signal, mut app: Gunicorn, store: Store) {
    // Slow enough that most of the queue is left at the stop.
    app.start(20);
    let proxy = serve(store, &app.url(), &format!("concurrency = {CONCURRENCY}"));
    tell_route(&proxy, "pause");
    let orders = Vec::from_iter((0..WRITES).map(|n| order(&format!("/orders/{n}"))));
    let accepted = fetch_all(&proxy, orders.iter().map(|it| it.clone().asynchronous()));
    let tickets = Vec::from_iter(accepted.iter().map(|it| Ticket::of(it.assert_status(202))));
    tell_route(&proxy, "resume");
    app.run_a_few();

    app.stop(signal);
    await_route(&proxy, "default", "queue_reason", "upstream_down");
    let last = tickets.last().unwrap();
    assert_eq!(proxy.status(last)["queue_reason"], "upstream_down");
    println!("{} waited out the stop", route(&proxy, "default")["queued"]);
    app.start(0);

    let results = fetch_all(&proxy, tickets.iter().map(|it| it.poll("result")));
    let outcomes = Vec::from_iter(orders.iter().map(name).zip(results));
    app.stop(SIGKILL);
    let broken_off = count_broken_off(&outcomes, &app.ran);
    assert!(broken_off <= CONCURRENCY, "{broken_off} were broken off");
}

fn queued_writes_outlast_sigterm_over_tcp(store: Store) {
    queue_outlasts(SIGTERM, Gunicorn::new(Address::tcp(), SYNC), store);
}

fn queued_writes_outlast_sigkill_over_tcp(store: Store) {
    queue_outlasts(SIGKILL, Gunicorn::new(Address::tcp(), THREADED), store);
}

fn queued_writes_outlast_sigterm_over_a_unix_socket(store: Store) {
    queue_outlasts(SIGTERM, Gunicorn::new(Address::unix(), THREADED), store);
}

fn queued_writes_outlast_sigkill_over_a_unix_socket(store: Store) {
    queue_outlasts(SIGKILL, Gunicorn::new(Address::unix(), SYNC), store);
}

fn no_read_fails_while_two_servers_restart_in_turn(store: Store) {
    let mut apps = [SYNC, THREADED].map(|workers| Gunicorn::new(Address::tcp(), workers));
    apps.iter_mut().for_each(|app| app.start(10));
    let servers = apps.each_ref().map(Gunicorn::url);
    let proxy = serve(
        store,
        "api",
        &format!("[upstreams.api]\nservers = {servers:?}"),
    );

    let signals = [SIGTERM, SIGKILL];
    let outcomes = under_load(&proxy, || {
        apps.iter_mut().for_each(Gunicorn::run_a_few);
        for signal in signals {
            for app in &mut apps {
                app.stop(signal);
                await_server(&proxy, &app.url(), "down");
                app.start(10);
                await_server(&proxy, &app.url(), "up");
                app.run_a_few();
            }
        }
    });
    apps.iter_mut().for_each(|app| app.stop(SIGKILL));
    let ran = apps.each_ref().map(|app| &app.ran[..]).concat();
    let (broken_off, stops) = (
        count_broken_off(&outcomes, &ran),
        signals.len() * apps.len(),
    );
    assert!(
        broken_off <= WRITERS * stops,
        "{broken_off} were broken off"
    );
}

fn nothing_fails_in_a_restart_between_pause_and_resume(store: Store) {
    let mut app = Gunicorn::new(Address::tcp(), THREADED);
    app.start(10);
    let proxy = serve(store, &app.url(), "");

    let outcomes = under_load(&proxy, || {
        app.run_a_few();
        for signal in [SIGTERM, SIGKILL] {
            tell_route(&proxy, "pause");
            await_route(&proxy, "default", "running", 0);
            app.stop(signal);
            await_route(&proxy, "default", "queued", READERS + WRITERS);
            app.start(10);
            tell_route(&proxy, "resume");
            app.run_a_few();
        }
    });
    app.stop(SIGKILL);
    assert_eq!(count_broken_off(&outcomes, &app.ran), 0);
    assert_eq!(
        app.ran.len(),
        outcomes.len(),
        "each request should run once"
    );
}

/// The harness's own macro would not mark the tests on memory and SQLite as ignored.
macro_rules! with_every_store {
    ($($name:ident,)*) => {$(
        mod $name {
            #[test]
            #[ignore = "needs gunicorn: run scripts/install-test-tools"]
            fn memory() {
                super::$name(super::MEMORY);
            }

            #[test]
            #[ignore = "needs gunicorn: run scripts/install-test-tools"]
            fn sqlite() {
                super::$name(super::SQLITE);
            }

            #[test]
            #[ignore = "needs gunicorn and redis-server: run scripts/install-test-tools"]
            fn redis() {
                super::$name(super::REDIS);
            }
        }
    )*};
}

with_every_store! {
    queued_writes_outlast_sigterm_over_tcp,
    queued_writes_outlast_sigkill_over_tcp,
    queued_writes_outlast_sigterm_over_a_unix_socket,
    queued_writes_outlast_sigkill_over_a_unix_socket,
    no_read_fails_while_two_servers_restart_in_turn,
    nothing_fails_in_a_restart_between_pause_and_resume,
}
