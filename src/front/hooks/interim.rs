//! Tells an interim callback from the final one, by the route's `final_if`.

use super::received::Received;
use crate::config::{Callback, Place, ProgressPlaces, Total};
use crate::front::context::Front;
use crate::front::problem::Problem;
use crate::job::Progress;

pub struct Interim {
    /// What the callback has in place of a final value.
    pub state: Option<String>,
    pub progress: Option<Progress>,
}

/// `None` for a final callback.
pub async fn read(
    front: &Front,
    settings: &Callback,
    received: &Received,
) -> Result<Option<Interim>, Problem> {
    let Some(final_if) = &settings.final_if else {
        return Ok(None);
    };
    let state = received.read(front, &final_if.place).await?;
    let is_final = |state: &str| final_if.values.iter().any(|it| it == state.trim());
    if state.as_deref().is_some_and(is_final) {
        return Ok(None);
    }
    let progress = match &settings.progress {
        Some(places) => progress(front, places, received).await,
        None => None,
    };
    Ok(Some(Interim { state, progress }))
}

/// A callback with no figure that can be used is still a good one, and leaves the last figure standing.
async fn progress(front: &Front, places: &ProgressPlaces, received: &Received) -> Option<Progress> {
    let done = figure(front, &places.done, received).await?;
    let total = match &places.total {
        Total::Fixed(total) => Some(*total),
        Total::At(place) => figure(front, place, received).await,
        Total::Unknown => None,
    };
    Some(Progress {
        done,
        total: total.filter(|it| done <= *it),
        message: None,
    })
}

async fn figure(front: &Front, place: &Place, received: &Received) -> Option<f64> {
    let text = received.read(front, place).await.ok()??;
    let figure: f64 = text.trim().trim_end_matches(['%', ' ']).parse().ok()?;
    (figure.is_finite() && figure.is_sign_positive()).then_some(figure)
}
