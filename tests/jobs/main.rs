//! Black-box tests of the job API, the progress page, batches and callbacks. They need no outside program.

#[macro_use]
#[path = "../support/mod.rs"]
mod support;

use support::{checking, files, jobs, rig, steps, stores, tickets};

// What the tests stand on.
mod events;
mod schema;

// The tests.
mod accepting;
mod bad_batches;
mod batch_limits;
mod batch_parts;
mod batches;
mod callbacks;
mod cancelling;
mod codings;
mod config;
mod crashes;
mod error_pages;
mod forms;
mod interim;
mod interplay;
mod openapi;
mod outage;
mod page;
mod page_settings;
mod progress;
mod signatures;
mod status;
mod tracking_ids;
mod vendors;
mod watching;
mod ways_back;
mod webhook_urls;
mod webhooks;
