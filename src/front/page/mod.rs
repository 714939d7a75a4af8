//! The pages that a person sees while waiting, or when a result cannot be shown.

mod card;
pub mod focus;
mod notice;
mod progress;
mod text;

pub use notice::{Again, ErrorPage, expired, for_another_browser};
pub use progress::{Showing, progress};
