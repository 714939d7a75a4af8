//! The job API, as a client that knows of it and an upstream that reports back use it.

use serde_json::{Value, json};

use super::rig::Rig;
use super::{Call, Message, Proxy, get, post, reply};

/// longhold only ever writes this base into headers, so nothing needs to listen there.
pub const BASE: &str = "callback_base = 'http://longhold.test'";
pub const PROGRESS_URL: &str = "Longhold-Progress-Url";
pub const CALLBACK_URL: &str = "Longhold-Callback-Url";
pub const BATCH: &str = "[batch]\npath = '/batch'";
/// A route whose upstream answers at a URL of the job's own. It needs [`BASE`].
pub const RENDER: &str = "[[route]]\npath = '/render'\n[route.callback]";

#[derive(Clone, Debug, PartialEq)]
pub struct Ticket(pub String);

impl Ticket {
    /// The ticket in the Location of a 202 or a redirect.
    #[track_caller]
    pub fn of(response: &Message) -> Self {
        Self(response.id().to_owned())
    }

    pub fn path(&self, view: &str) -> String {
        format!("/pending/{}/{view}", self.0)
    }

    pub fn get(&self, view: &str) -> Message {
        get(&self.path(view))
    }

    /// A long poll that outlasts the harness's patience, if the route's hold does.
    pub fn poll(&self, view: &str) -> Message {
        self.get(view).with("Prefer", "wait=300")
    }

    pub fn cancel(&self) -> Message {
        post(&self.path("cancel"), "")
    }
}

impl Message {
    pub fn asynchronous(self) -> Self {
        self.with("Prefer", "respond-async")
    }

    /// As a browser sends it to load a page.
    pub fn navigating(self) -> Self {
        self.with("User-Agent", "Mozilla/5.0 (X11; Linux x86_64) Chrome/156.0")
            .with("Accept", "text/html,application/xhtml+xml,*/*;q=0.8")
    }

    pub fn typed(self, content_type: &str) -> Self {
        self.replacing("Content-Type", content_type)
    }

    /// The path of the URL below [`BASE`] that a header of this call holds.
    #[track_caller]
    pub fn own_path(&self, name: &str) -> &str {
        let url = self.header(name).unwrap_or_default();
        let Some(path) = url.strip_prefix("http://longhold.test") else {
            panic!("no {name} below callback_base in {self:?}")
        };
        path
    }

    /// The progress report of the upstream that got this call.
    #[track_caller]
    pub fn report(&self, progress: impl ToString) -> Message {
        post(self.own_path(PROGRESS_URL), progress.to_string()).typed("application/json")
    }

    /// The callback of the upstream that got this call.
    #[track_caller]
    pub fn callback(&self, body: impl AsRef<[u8]>) -> Message {
        post(self.own_path(CALLBACK_URL), body)
    }

    /// The parts' responses in a batch's result.
    #[track_caller]
    pub fn responses(&self) -> Vec<Value> {
        let result = self.assert_status(200).json();
        result["responses"].as_array().expect("responses").clone()
    }

    /// One member of each of those responses.
    #[track_caller]
    pub fn column(&self, member: &str) -> Vec<Value> {
        let responses = self.responses();
        responses.iter().map(|part| part[member].clone()).collect()
    }
}

pub fn batch(parts: Value) -> Message {
    post("/batch", json!({"requests": parts}).to_string()).typed("application/json")
}

/// A batch that sends `method` to each of `urls`.
pub fn batch_of(method: &str, urls: &[impl AsRef<str>]) -> Message {
    let part = |url: &str| json!({"method": method, "url": url});
    batch(urls.iter().map(|url| part(url.as_ref())).collect())
}

pub fn text(body: &str) -> Message {
    reply(200, body).typed("text/plain")
}

impl Call {
    /// Answers with the call's own target as text, which tells the parts of a batch apart.
    pub fn echo(self) {
        let answer = text(self.target());
        self.answer(answer);
    }
}

/// These steps expect the long hold of [`Rig::direct`].
impl Rig {
    /// Like [`Proxy::accept`], for a request that gets a call of its own at once.
    #[track_caller]
    pub fn run(&self, request: Message) -> (Ticket, Call) {
        (self.accept(request), self.upstream.call())
    }

    /// Takes a job to its end without collecting the result.
    #[track_caller]
    pub fn run_to_end(&self, request: Message, answer: Message) -> Ticket {
        let (ticket, call) = self.run(request);
        call.answer(answer);
        self.final_status(&ticket);
        ticket
    }

    /// Answers 202 on a callback route, waits until that has been handled, and returns the request.
    #[track_caller]
    pub fn acknowledge(&self, call: Call) -> Message {
        let seen = call.request.clone();
        self.until_awaiting_callback(|| call.answer(reply(202, "noted")));
        seen
    }

    /// A job that awaits its callback, and what the upstream saw of it.
    #[track_caller]
    pub fn awaiting(&self, request: Message) -> (Ticket, Message) {
        let (ticket, call) = self.run(request);
        (ticket, self.acknowledge(call))
    }

    /// The next calls, which may come in any order, sorted by target.
    #[track_caller]
    pub fn calls<const N: usize>(&self) -> [Call; N] {
        let mut calls = std::array::from_fn(|_| self.upstream.call());
        calls.sort_by_key(|call| call.target().to_owned());
        calls
    }

    /// Answers `call` and checks that the ticket leads to the answer.
    #[track_caller]
    pub fn assert_leads_to(&self, ticket: &Ticket, call: Call) {
        let target = call.target().to_owned();
        call.echo();
        self.outcome(ticket).assert_ok(target);
    }
}

/// Steps that expect the same long hold, and need no upstream.
impl Proxy {
    /// Asks for a 202.
    #[track_caller]
    pub fn accept(&self, request: Message) -> Ticket {
        Ticket::of(self.fetch(request.asynchronous()).assert_status(202))
    }

    /// Sends a report, a callback or a cancel that must get 200.
    #[track_caller]
    pub fn tell(&self, request: Message) -> Message {
        self.fetch(request).assert_status(200).clone()
    }

    #[track_caller]
    pub fn status(&self, ticket: &Ticket) -> Value {
        self.tell(ticket.get("status")).json()
    }

    #[track_caller]
    pub fn assert_state(&self, ticket: &Ticket, state: &str) {
        let status = self.status(ticket);
        assert_eq!(status["state"], state, "{status}");
    }

    #[track_caller]
    pub fn final_status(&self, ticket: &Ticket) -> Value {
        self.tell(ticket.poll("status")).json()
    }

    /// Waits for the job's end, and collects the result.
    #[track_caller]
    pub fn outcome(&self, ticket: &Ticket) -> Message {
        self.fetch(ticket.poll("result"))
    }

    /// Sends a callback that must be refused, and checks that its reason is logged and counted.
    #[track_caller]
    pub fn assert_callback_refused(
        &self,
        callback: Message,
        status: u16,
        (route, reason): (&str, &str),
    ) {
        let series = format!(r#"callbacks_refused_total{{reason="{reason}",route="{route}"}}"#);
        let before = self.metric(&series).unwrap_or_default();
        self.until_logged(&format!(r#"route="{route}" reason="{reason}""#), || {
            self.fetch(callback).assert_status(status);
        });
        assert_eq!(self.metric(&series), Some(before + 1.0));
    }

    /// Calls back for the request that the upstream saw, and checks that the ticket leads to that.
    #[track_caller]
    pub fn assert_called_back(&self, ticket: &Ticket, callback: Message) {
        self.tell(callback.clone());
        self.outcome(ticket).assert_ok(callback.body);
    }
}
