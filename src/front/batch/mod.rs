//! Batches: many requests in one, run side by side as jobs on their own routes.

mod json;
mod parse;
mod result;
mod run;
mod written;

#[cfg(any(test, fuzzing))]
pub(super) use parse::{Listing, Plan};
pub use run::{check, may_use_disk};
