//! HTTP in, engine calls out.

mod access;
mod api;
mod batch;
mod browser;
mod chain;
mod context;
mod continuation;
mod cors;
mod deliver;
mod download_name;
mod events;
mod forward;
mod forwarding_headers;
#[cfg(any(test, fuzzing))]
#[path = "../../fuzz/checks/mod.rs"]
pub mod fuzz;
mod hooks;
mod hop;
mod hop_request;
mod links;
mod negotiate;
mod outage;
mod pad;
mod page;
mod pass;
mod passed;
mod prefer;
mod preview;
mod problem;
mod problem_xml;
mod range;
mod refusal;
mod reload;
mod reply;
mod request_body;
mod returning;
mod routing;
mod send_back;
mod session;
mod spans;
mod status;
mod submit;
mod tag;
mod trickle;
mod tunnel;
mod webhook;

pub use crate::store::Receipt;
pub use context::Front;
pub use cors::Cors;
pub use forward::MOST_HEADERS;
pub use preview::{Handling, Preview, preview};
pub use problem::{Problem, needs_tls, unreadable_head};
pub use reply::{Outgoing, Pending, Reply};
#[cfg(test)]
pub use routing::{Routing, build_request};
pub use session::{Replying, Session};
pub use tunnel::Tunnel;
pub use webhook::send_webhooks;
