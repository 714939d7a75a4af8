//! Requests from upstreams: callbacks, and reports of progress.

mod body;
mod callback;
pub mod credential;
mod interim;
mod log;
mod own;
pub mod progress;
mod received;
mod reply;
mod vendor;

pub use own::serve_own;
pub use vendor::{serve_vendor, vendors_at};
