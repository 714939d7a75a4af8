//! longhold is a reverse proxy for slow synchronous APIs. It runs each call in the background, and
//! walks the client along redirects, each shorter than a gateway's timeout, to the real response.
//!
//! The product is the `longhold` command. This library exists to hold it, and offers only [`run`].

mod admin;
mod app;
mod burst;
mod cli;
mod clock;
mod config;
mod engine;
mod front;
mod job;
mod message;
mod metrics;
mod observe;
mod server;
mod splice;
mod store;
mod tls;
mod traces;
mod upstream;

pub use cli::run;
#[cfg(fuzzing)]
pub use front::fuzz;
