//! The pages that a person sees while waiting, or when a result cannot be shown.

mod html;
mod text;

pub use html::{expired, for_another_browser, progress};
