//! A proxy with its upstream, and the steps that many scenarios share.

use std::ops::Deref;

use crate::support::metrics::{ADMITTED, HANG_UPS, HOLDS, JOBS_ENDED};
use crate::support::{Call, Client, Launch, Message, Proxy, Upstream, get, reply};

pub const MIB: usize = 1 << 20;
pub const DETACHED: &str = "first_hold = '0s'";
pub const WAYS: [&str; 3] = ["", DETACHED, "mode = 'pass'"];

pub struct Rig {
    pub proxy: Proxy,
    pub upstream: Upstream,
}

impl Rig {
    pub fn new(config: &str) -> Self {
        let upstream = Upstream::start();
        let proxy = Proxy::start(&upstream, config);
        Self { proxy, upstream }
    }

    /// Logs at debug level, for a test of what the log must never hold.
    pub fn verbose(config: &str) -> Self {
        let upstream = Upstream::start();
        let proxy = Launch::serve(&upstream.url(), config).verbose().start();
        Self { proxy, upstream }
    }

    /// No hold ever ends, so every result is served on the first request.
    pub fn direct(config: &str) -> Self {
        Self::new(&format!("hold = '5m'\n{config}"))
    }

    /// Every chain has one redirect, made at once, and one hop that waits for the result.
    pub fn detached(config: &str) -> Self {
        Self::direct(&format!("first_hold = '0s'\n{config}"))
    }

    /// Holds are short, so a chain goes on hopping until its call is answered.
    pub fn hopping(config: &str) -> Self {
        Self::new(&format!("hold = '20ms'\n{config}"))
    }

    /// Jobs, hops and passed requests take different ways through the proxy, and the same rules apply.
    pub fn every_way(config: &str) -> impl Iterator<Item = Rig> {
        (WAYS.into_iter()).map(move |way| Rig::direct(&format!("{way}\n{config}")))
    }

    /// Like [`Rig::exchange`] for bytes that no [`Message`] can hold. The upstream closes after its answer.
    /// Returns what the upstream saw too.
    #[track_caller]
    pub fn exchange_bytes(
        &self,
        request: impl AsRef<[u8]>,
        answer: impl AsRef<[u8]>,
    ) -> (Message, Message) {
        let mut client = self.connect();
        client.write(request);
        let mut call = self.upstream.call();
        call.wire.write(answer);
        let request = call.request.clone();
        drop(call);
        (request, self.follow(client.response()))
    }

    /// Sends a request that must get a call of its own.
    #[track_caller]
    pub fn begin(&self, request: Message) -> (Client, Call) {
        (self.send(request), self.upstream.call())
    }

    /// Like [`Rig::begin`], and reads the redirect.
    #[track_caller]
    pub fn detach(&self, request: Message) -> (Message, Call) {
        let redirect = self.fetch(request);
        assert!(redirect.is_hop(), "{redirect:?}");
        (redirect, self.upstream.call())
    }

    /// The response at the end of the chain, when the upstream gives `answer` to a call of its own.
    #[track_caller]
    pub fn exchange(&self, request: Message, answer: Message) -> Message {
        let (mut client, call) = self.begin(request);
        call.answer(answer);
        self.follow(client.response())
    }

    /// What the upstream sees of `request`, which must get its own call and a 200.
    #[track_caller]
    pub fn forwarded(&self, request: Message) -> Message {
        self.exchange(request, reply(200, "ok")).assert_ok("ok");
        self.upstream.seen().pop().unwrap()
    }

    /// Answers a detached job, and returns its redirect once the result is there to collect.
    #[track_caller]
    pub fn uncollected(&self, request: Message, answer: Message) -> Message {
        let (redirect, call) = self.detach(request);
        self.until_counted(JOBS_ENDED, || call.answer(answer));
        redirect
    }

    /// Answers `call` and checks that the answer is at the end of the chain.
    #[track_caller]
    pub fn complete(&self, call: Call, redirect: Message) {
        call.ok("the result");
        self.follow(redirect).assert_ok("the result");
    }

    /// Connects from another loopback address, which makes this another caller.
    pub fn connect_elsewhere(&self) -> Client {
        Client::connect_from(self.address, [127, 0, 0, 2].into())
    }

    #[track_caller]
    pub fn open_tunnel(&self) -> (Client, Call) {
        self.open_tunnel_on(self.connect())
    }

    /// Takes a connection through a WebSocket handshake.
    #[track_caller]
    pub fn open_tunnel_on(&self, mut client: Client) -> (Client, Call) {
        client.send(upgrade("websocket").with("Sec-WebSocket-Key", "k"));
        let mut call = self.upstream.call();
        call.assert_header("Sec-WebSocket-Key", "k");
        let accepted = Message::new("HTTP/1.1 101 Switching Protocols")
            .with("Connection", "Upgrade")
            .with("Upgrade", "websocket");
        // Bytes in the same packet as the head are the easiest to lose.
        call.wire.write(accepted.head() + "hello");
        for head in [&call.request, client.response().assert_status(101)] {
            assert!(
                head.assert_header("Upgrade", "websocket")
                    .lists("Connection", "upgrade")
            );
        }
        assert_eq!(client.read_bytes(5), b"hello");
        (client, call)
    }

    /// Like [`Rig::begin`], and waits until the request is held.
    #[track_caller]
    pub fn begin_held(&self, request: Message) -> (Client, Call) {
        (self.hold(request), self.upstream.call())
    }

    /// Lets three holds pass on the proxy's own clock, by way of a job for `/witness`.
    #[track_caller]
    pub fn outlast_holds(&self) {
        let (redirect, call) = self.detach(get("/witness"));
        assert_eq!(call.target(), "/witness");
        self.complete(call, self.hop(redirect, 2));
    }

    /// Checks that `second`, sent while `first` runs, shares its call.
    #[track_caller]
    pub fn assert_joined(&self, first: Message, second: Message) {
        let calls = self.upstream.seen().len();
        let (mut sender, call) = self.begin(first);
        let mut joiner = self.admit(second);
        call.ok("for both");
        sender.response().assert_ok("for both");
        joiner.response().assert_ok("for both");
        self.upstream.assert_calls(calls + 1);
    }

    /// Checks that two requests run side by side, and that each gets its own answer.
    #[track_caller]
    pub fn assert_apart(&self, first: Message, second: Message) {
        let pair = [self.begin(first), self.begin(second)];
        for ((client, call), answer) in pair.into_iter().zip(["first", "second"]) {
            assert_answered(client, call, answer);
        }
    }
}

impl Deref for Rig {
    type Target = Proxy;

    fn deref(&self) -> &Proxy {
        &self.proxy
    }
}

pub fn upgrade(protocol: &str) -> Message {
    get("/socket")
        .with("Connection", "Upgrade")
        .with("Upgrade", protocol)
}

/// Answers `call` and checks that the very next response of `client` is that answer.
#[track_caller]
pub fn assert_answered(mut client: Client, call: Call, body: &str) -> Client {
    call.ok(body);
    client.response().assert_ok(body);
    client
}

#[track_caller]
pub fn assert_mentions(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "{part:?} should be in {text:?}");
    }
}

/// Checks a 503 that tells its client when to come back.
#[track_caller]
pub fn assert_refused(response: &Message, code: &str) {
    let wait = response.assert_problem(503, code).header("Retry-After");
    assert!(
        wait.is_some_and(|s| s.parse::<u32>().is_ok()),
        "{response:?}"
    );
}

/// Steps that need no upstream.
impl Proxy {
    /// Sends a request and waits until it has its ticket.
    #[track_caller]
    pub fn admit(&self, request: Message) -> Client {
        self.admit_on(self.connect(), request)
    }

    #[track_caller]
    pub fn admit_on(&self, mut client: Client, request: Message) -> Client {
        self.until_counted(ADMITTED, || client.write(request.bytes()));
        client
    }

    /// Sends a request and waits until it is held. Earlier requests must be held or answered already,
    /// or the start of their hold could be taken for this one's.
    #[track_caller]
    pub fn hold(&self, request: Message) -> Client {
        self.until_counted(HOLDS, || self.send(request))
    }

    /// Closes a held connection and waits until the proxy has noticed.
    #[track_caller]
    pub fn leave(&self, client: Client) {
        self.until_counted(HANG_UPS, || drop(client));
    }

    /// Takes `count` hops that must each lead to another.
    #[track_caller]
    pub fn hop(&self, mut redirect: Message, count: usize) -> Message {
        for _ in 0..count {
            redirect = self.fetch(get(redirect.location()));
            assert!(redirect.is_hop(), "{redirect:?}");
        }
        redirect
    }
}
