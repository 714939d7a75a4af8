//! Upstreams that go by a host name. nss_wrapper answers longhold's `getaddrinfo` from a hosts file of the
//! test's own, so no query is sent.

use std::collections::BTreeSet;
use std::env::consts::ARCH;
use std::fs::{self, File};
use std::io;
use std::net::{TcpListener, TcpStream};
use std::path::PathBuf;
use std::thread;
use std::time::{Duration, Instant, UNIX_EPOCH};

use nix::sys::stat::Mode;
use nix::unistd::mkfifo;
use socket2::SockRef;
use tempfile::TempDir;

use crate::program::installed;
use crate::support::rig::MIB;
use crate::support::steps::eventually;
use crate::support::{Launch, Proxy, Upstream, Wire, get, pattern, post, reply};

const NAME: &str = "app.test";
const ADDRESSES: [&str; 3] = ["127.0.0.2", "127.0.0.3", "127.0.0.4"];
const BLOCKED: usize = 48;

struct Hosts {
    folder: TempDir,
    versions: u64,
}

impl Hosts {
    fn empty() -> Self {
        Self {
            folder: TempDir::new().unwrap(),
            versions: 0,
        }
    }

    fn naming(addresses: &[&str]) -> Self {
        let mut hosts = Self::empty();
        hosts.change_to(addresses);
        hosts
    }

    /// A pipe that nobody writes to, so no look-up ever ends.
    fn blocking() -> Self {
        let hosts = Self::empty();
        mkfifo(&hosts.file(), Mode::S_IRWXU).unwrap();
        hosts
    }

    fn file(&self) -> PathBuf {
        self.folder.path().join("hosts")
    }

    fn change_to(&mut self, addresses: &[&str]) {
        let draft = self.folder.path().join("draft");
        let lines = addresses.iter().map(|it| format!("{it} {NAME}\n"));
        fs::write(&draft, String::from_iter(lines)).unwrap();
        // nss_wrapper tells versions apart by their time, in whole seconds.
        self.versions += 1;
        let time = UNIX_EPOCH + Duration::from_secs(self.versions);
        File::open(&draft).unwrap().set_modified(time).unwrap();
        fs::rename(draft, self.file()).unwrap();
    }

    fn serve(&self, upstream: &str, config: &str) -> Proxy {
        let library = installed(&format!("/usr/lib/{ARCH}-linux-gnu/libnss_wrapper.so"));
        Launch::serve(upstream, &format!("hold = '5m'\n{config}"))
            .env("LD_PRELOAD", library.to_str().unwrap())
            .env("NSS_WRAPPER_HOSTS", self.file().to_str().unwrap())
            .start()
    }
}

/// The name's URL, and listeners at its port on the first `N` of [`ADDRESSES`].
fn listeners<const N: usize>() -> (String, [TcpListener; N]) {
    let on_one_port = |_| {
        let first = TcpListener::bind((ADDRESSES[0], 0)).unwrap();
        let port = first.local_addr().unwrap().port();
        let others = (ADDRESSES[1..N].iter()).map_while(|it| TcpListener::bind((*it, port)).ok());
        let all = Vec::from_iter([first].into_iter().chain(others));
        Some((format!("http://{NAME}:{port}"), all.try_into().ok()?))
    };
    // Another program may have that port on one of the other addresses.
    (0..100).find_map(on_one_port).expect("a free port")
}

/// Answers each request with the address that it came to and the port that it came from.
fn answer_on(listener: TcpListener, connection_header: &'static str) {
    let answer = move |socket: TcpStream| -> io::Result<()> {
        let response = reply(200, socket.local_addr()?.ip().to_string())
            .with("Peer-Port", socket.peer_addr()?.port())
            .with("Connection", connection_header);
        let mut wire = Wire::plain(socket);
        loop {
            wire.head()?;
            wire.try_write(response.bytes())?;
        }
    };
    thread::spawn(move || {
        for socket in listener.incoming().flatten() {
            thread::spawn(move || answer(socket));
        }
    });
}

/// Fills the backlog, after which the kernel ignores new connections as a dead machine would.
fn silence(listener: &TcpListener) -> Vec<TcpStream> {
    SockRef::from(listener).listen(0).unwrap();
    let address = listener.local_addr().unwrap();
    let mut waiting = vec![TcpStream::connect(address).unwrap()];
    let connect = |_| TcpStream::connect_timeout(&address, Duration::from_millis(200)).ok();
    waiting.extend((0..8).map_while(connect));
    assert!(waiting.len() <= 8, "the backlog should fill");
    waiting
}

/// The threads of the proxy that are in a look-up. Nothing that a user sees counts them.
fn look_ups(proxy: &Proxy) -> usize {
    let threads = fs::read_dir(format!("/proc/{}/task", proxy.pid())).unwrap();
    let names = (threads.flatten()).flat_map(|it| fs::read_to_string(it.path().join("comm")));
    names.filter(|it| it.trim() == "longhold-lookup").count()
}

#[test]
#[ignore = "needs nss_wrapper: run scripts/install-test-tools"]
fn a_silent_first_address_fails_no_request() {
    let (url, [silent, live]) = listeners();
    let _backlog = silence(&silent);
    answer_on(live, "close");
    let hosts = Hosts::naming(&ADDRESSES[..2]);

    for way in ["", "mode = 'pass'"] {
        let proxy = hosts.serve(&url, way);
        for request in [post("/pay", ""), get("/report")].iter().cycle().take(10) {
            proxy.fetch(request.clone()).assert_ok(ADDRESSES[1]);
        }
    }
}

#[test]
#[ignore = "needs nss_wrapper: run scripts/install-test-tools"]
fn new_connections_go_to_all_of_a_names_addresses() {
    let (url, listeners) = listeners::<3>();
    for listener in listeners {
        answer_on(listener, "close");
    }
    let hosts = Hosts::naming(&ADDRESSES);
    let proxy = hosts.serve(&url, "");

    let answer = |_| proxy.fetch(post("/pay", "")).assert_status(200).text();
    let used = BTreeSet::from_iter((0..12).map(answer));
    assert_eq!(Vec::from_iter(used), ADDRESSES);
}

#[test]
#[ignore = "needs nss_wrapper: run scripts/install-test-tools"]
fn a_busy_connection_follows_a_change_of_address() {
    let (url, listeners) = listeners::<2>();
    for listener in listeners {
        answer_on(listener, "keep-alive");
    }
    let [old, new, _] = ADDRESSES;
    let mut hosts = Hosts::naming(&[old]);
    let proxy = hosts.serve(&url, "");
    let mut client = proxy.connect();
    let mut pay = || client.fetch(post("/pay", "")).assert_status(200).clone();
    eventually("a connection is used again", || {
        pay().assert_ok(old).header("Peer-Port") == pay().header("Peer-Port")
    });

    hosts.change_to(&[new]);
    let changed = Instant::now();
    // The harness's patience is also the 30 s that longhold promises.
    eventually("calls go to the new address", || pay().text() == new);
    println!("followed after {:.1?}", changed.elapsed());
    for _ in 0..10 {
        pay().assert_ok(new);
    }
}

#[test]
#[ignore = "needs nss_wrapper: run scripts/install-test-tools"]
fn blocked_look_ups_do_not_stall_an_upload_on_another_route() {
    let upstream = Upstream::start();
    let route = |n| format!("[[route]]\npath = '/stuck/{n}'\nupstream = 'http://app{n}.test'\n");
    let routes = String::from_iter((0..BLOCKED).map(route));
    let hosts = Hosts::blocking();
    let proxy = hosts.serve(
        &upstream.url(),
        &format!("connect_timeout = '5m'\n{routes}"),
    );
    let _held = Vec::from_iter((0..BLOCKED).map(|n| proxy.send(get(&format!("/stuck/{n}")))));
    eventually("every look-up is under way", || look_ups(&proxy) == BLOCKED);

    // Both ways, a body of this size goes through a file, which is work that blocks too.
    let body = pattern(2 * MIB);
    let mut client = proxy.send(post("/upload", &body));
    let call = upstream.call_to("/upload");
    assert!(call.body == body, "the upload should arrive whole");
    call.ok(&body);
    client.response().assert_ok(&body);
    assert_eq!(look_ups(&proxy), BLOCKED);
}
