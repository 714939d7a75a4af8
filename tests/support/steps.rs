//! The steps of scenarios that involve a store.

use std::thread;
use std::time::{Duration, Instant};

use rlimit::{INFINITY, Resource, prlimit};

use super::rig::{Rig, assert_answered};
use super::{Launch, Message, PATIENCE, Proxy, get, post, reply};

pub const KEYED: &str = "idempotency = true\nidentity = ['header:Authorization']";

pub fn payment(key: &str) -> Message {
    post("/pay", "10 EUR")
        .with("Idempotency-Key", key)
        .with("Authorization", "alice")
}

pub fn session(sid: &str) -> Message {
    reply(200, sid).with("Set-Cookie", format!("sid={sid}; Path=/"))
}

const FIRST_POLL_PAUSE: Duration = Duration::from_millis(1);
const LONGEST_POLL_PAUSE: Duration = Duration::from_millis(25);

/// Polls for a state that no event announces, such as that of a metric or a file.
#[track_caller]
pub fn eventually(expectation: &str, mut holds: impl FnMut() -> bool) {
    let deadline = Instant::now() + PATIENCE;
    let mut pause = FIRST_POLL_PAUSE;
    while !holds() {
        assert!(Instant::now() < deadline, "in the end, {expectation}");
        thread::sleep(pause);
        pause = (pause * 2).min(LONGEST_POLL_PAUSE);
    }
}

impl Rig {
    /// SIGKILL, and a new process on the same files.
    #[track_caller]
    pub fn crash(mut self) -> Self {
        self.proxy = self.proxy.restart();
        self
    }

    /// Waits for a clean exit, and starts a new process on the same files.
    #[track_caller]
    pub fn restart_after_exit(mut self) -> Self {
        self.proxy = self.proxy.stopped().start();
        self
    }

    /// Stops cleanly, which leaves the whole store in one file.
    #[track_caller]
    pub fn shut_down(self) -> Launch {
        self.drain();
        self.proxy.stopped()
    }

    /// Takes a job through its chain, and returns the redirect that holds its id. A result that has
    /// been served is durable.
    #[track_caller]
    pub fn finished(&self, request: Message, answer: Message) -> Message {
        let (redirect, call) = self.detach(request);
        let status = answer.status();
        call.answer(answer);
        self.result(&redirect).assert_status(status);
        redirect
    }

    /// Checks that the next call is for `target`, and that its answer ends the chain.
    #[track_caller]
    pub fn assert_runs(&self, target: &str, redirect: &Message) {
        self.upstream.call_to(target).ok(target);
        self.result(redirect).assert_ok(target);
    }
}

/// A limit on the size of files stands in for a full disk.
impl Rig {
    pub fn limit_files_to(&self, bytes: u64) {
        let pid = self.pid().cast_signed();
        prlimit(pid, Resource::FSIZE, Some((bytes, INFINITY)), None).unwrap();
    }

    /// Makes every write fail, and has the proxy find that out with a job for `/probe`.
    #[track_caller]
    pub fn fill_disk(&self) {
        self.limit_files_to(0);
        let client = self.send(get("/probe"));
        self.await_store_down();
        assert_answered(client, self.upstream.call_to("/probe"), "with no id");
    }

    #[track_caller]
    pub fn free_disk(&self) {
        self.limit_files_to(INFINITY);
        self.await_store_up();
    }
}

/// Steps that need no upstream.
impl Proxy {
    /// Sends a request whose first response must hand out an id.
    #[track_caller]
    pub fn promise(&self, request: Message) -> Message {
        let redirect = self.fetch(request);
        assert!(redirect.is_hop(), "{redirect:?}");
        redirect
    }

    /// The end of the chain that `redirect` began.
    #[track_caller]
    pub fn result(&self, redirect: &Message) -> Message {
        self.follow(redirect.clone())
    }

    #[track_caller]
    pub fn assert_interrupted(&self, redirect: &Message) {
        self.result(redirect).assert_problem(502, "interrupted");
    }

    #[track_caller]
    pub fn assert_replays(&self, repeat: Message, body: impl AsRef<[u8]>) {
        self.follow(self.fetch(repeat))
            .assert_ok(body)
            .assert_header("Idempotent-Replayed", "true")
            .assert_lacks("Set-Cookie");
    }

    /// Asks for a result until it is there, on a route whose hold is too short for a long poll.
    #[track_caller]
    pub fn until_not_202(&self, request: Message) -> Message {
        let mut response = request.clone();
        eventually("the job ends", || {
            response = self.fetch(request.clone());
            response.status() != 202
        });
        response
    }

    /// Waits until the id of an ended job is unknown.
    #[track_caller]
    pub fn await_expiry(&self, redirect: &Message) {
        let bare = get(&format!("/pending/{}", redirect.id()));
        eventually("the id expires", || {
            self.fetch(bare.clone()).status() == 404
        });
    }
}
