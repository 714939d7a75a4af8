//! Real clients, a real gateway and a real browser before the `longhold` binary.
//!
//! All are ignored by default: run `scripts/install-test-tools`, then `cargo test -- --ignored`.

#[path = "../support/mod.rs"]
mod support;

// What the tests stand on.
mod driver;
mod exchange;
mod holds;
mod idle_gateway;
mod ingress;
mod nginx;
mod operator;
mod port;
mod program;
mod routes;
mod tab;
mod visit;

// The tests.
mod any_wait;
mod azure;
mod browser;
mod callback;
mod cluster;
mod dashboard;
mod dashboard_faults;
mod dashboard_jobs;
mod demo;
mod differential;
mod gunicorn;
mod http_clients;
mod logins;
mod names;
mod packaging;
mod page_faults;
mod progress_page;
mod prometheus;
mod real_vendors;
mod recipes;
mod relocation;
mod restart;
mod resume;
mod revisits;
mod sdks;
mod secure;
mod walkthrough;
mod webhooks;
