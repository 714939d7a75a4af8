//! Black-box tests of what operators use: the admin listener, metrics, logs, reloads, TLS and HTTP/2.

#[macro_use]
#[path = "../support/mod.rs"]
mod support;

use support::stores;

mod access;
mod commands;
mod dry_run;
mod http2;
mod http2_limits;
mod hyper;
mod incidents;
mod jobs;
mod layers;
mod logs;
mod metrics;
mod opting_in;
mod outcomes;
mod reload_routes;
mod reload_settings;
mod request_ids;
mod tls;
mod traces;
mod xml_errors;
