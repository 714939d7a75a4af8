//! Starting a proxy before several servers, and watching and pausing its queues.

use serde_json::Value;

use crate::server::Server;
use crate::steps::eventually;
use crate::stores::Store;
use crate::support::{Call, Launch, Message, Proxy, Upstream, get, post, reply};
use crate::tickets::Ticket;

/// The name of the top-level route.
pub const DEFAULT: &str = "default";

/// No hold ever ends.
pub fn launch(store: Store, upstream: &str, config: &str) -> Launch {
    Launch::serve(upstream, &store.config(&format!("hold = '5m'\n{config}")))
}

/// A proxy before `[upstreams.api]`, which has `keys` besides its servers.
#[track_caller]
pub fn named(store: Store, top: &str, servers: &[&Server], keys: &str) -> Proxy {
    let table = format!("[upstreams.api]\n{}\n{keys}", listing(servers));
    launch(store, "api", &format!("{top}\n{table}")).start()
}

pub fn listing(servers: &[&Server]) -> String {
    let urls = Vec::from_iter(servers.iter().map(|it| it.url()));
    format!("servers = {urls:?}")
}

pub fn write(target: &str) -> Message {
    post(target, target)
}

/// Answers as a server does that is shutting down.
pub fn answer_and_close(call: Call) {
    call.answer(reply(200, "bye").with("Connection", "close"));
}

impl Upstream {
    /// Checks that the next calls are for `targets`, and answers each with its target.
    #[track_caller]
    pub fn serve_in_order(&self, targets: &[&str]) {
        for target in targets {
            self.call_to(target).echo();
        }
    }
}

impl Proxy {
    /// Has a write accepted for each of `targets`.
    #[track_caller]
    pub fn accept_writes<const N: usize>(&self, targets: [&str; N]) -> [Ticket; N] {
        targets.map(|target| self.accept(write(target)))
    }

    /// Checks that each ticket leads to the echo of its target.
    #[track_caller]
    pub fn assert_echoed(&self, tickets: &[Ticket], targets: &[&str]) {
        assert_eq!(tickets.len(), targets.len());
        for (ticket, target) in tickets.iter().zip(targets) {
            self.outcome(ticket).assert_ok(target);
        }
    }

    #[track_caller]
    pub fn routes(&self) -> Value {
        self.admin(get("/routes")).assert_status(200).json()
    }

    #[track_caller]
    pub fn route(&self, name: &str) -> Value {
        find(&self.routes()["routes"], "name", name)
    }

    #[track_caller]
    pub fn server(&self, server: &Server) -> Value {
        find(&self.routes()["servers"], "server", &server.url())
    }

    #[track_caller]
    pub fn await_server(&self, server: &Server, state: &str) {
        eventually(&format!("the server is {state}"), || {
            self.server(server)["state"] == state
        });
    }

    /// Waits until a route has exactly this load.
    #[track_caller]
    pub fn await_load(&self, name: &str, queued: usize, running: usize) {
        eventually(&format!("{queued} are queued and {running} run"), || {
            let route = self.route(name);
            route["queued"] == queued && route["running"] == running
        });
    }

    /// Waits until a job's status says that it is queued for `reason`.
    #[track_caller]
    pub fn await_reason(&self, ticket: &Ticket, reason: &str) {
        eventually(&format!("the job waits for {reason}"), || {
            let status = self.status(ticket);
            let is_live = status["state"] == "queued" || status["state"] == "running";
            assert!(is_live, "the job should wait for {reason}: {status}");
            status["state"] == "queued" && status["queue_reason"] == reason
        });
    }

    #[track_caller]
    pub fn page(&self, ticket: &Ticket) -> String {
        self.tell(ticket.get("view").navigating()).text()
    }

    /// `verb` is `pause` or `resume`.
    #[track_caller]
    pub fn switch(&self, encoded_name: &str, verb: &str) -> Message {
        self.admin(post(&format!("/routes/{encoded_name}/{verb}"), ""))
    }

    #[track_caller]
    pub fn pause(&self, encoded_name: &str) {
        self.switch(encoded_name, "pause").assert_status(200);
    }

    #[track_caller]
    pub fn resume(&self, encoded_name: &str) {
        self.switch(encoded_name, "resume").assert_status(200);
    }
}

#[track_caller]
fn find(list: &Value, member: &str, value: &str) -> Value {
    let mut items = list.as_array().expect("a list").iter();
    match items.find(|it| it[member] == value) {
        Some(item) => item.clone(),
        None => panic!("no {member} is {value} in {list}"),
    }
}
