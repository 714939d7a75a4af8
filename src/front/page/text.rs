//! What the progress page says, for someone who has never heard of a proxy.

use std::time::Duration;

use crate::front::status::whole_seconds;
use crate::job::{FailureKind, Progress, QueueReason};
use crate::store::{Stage, Status};

#[derive(Default)]
pub struct PageText {
    pub title: String,
    pub detail: String,
    pub count: String,
    pub eta: String,
    pub message: String,
}

impl PageText {
    pub fn of(status: &Status) -> PageText {
        let (title, detail) = match &status.stage {
            Stage::Queued(ahead) => explain_wait(status.queue_reason, *ahead),
            Stage::Running => (
                "Working on it",
                "This page will move on to the result by itself.".into(),
            ),
            Stage::AwaitingCallback => (
                "Waiting for the answer",
                "The service has your request, and will send its answer.".into(),
            ),
            Stage::Ended(Ok(_), _) => (
                "Your result is ready",
                "If it is a file, look in your downloads.".into(),
            ),
            Stage::Ended(Err(failure), _) => explain(failure.kind, status.has_effects),
        };
        let progress = status.progress.as_deref();
        PageText {
            title: title.into(),
            detail,
            count: progress.map(count).unwrap_or_default(),
            eta: status.eta.map(time_left).unwrap_or_default(),
            message: progress
                .and_then(|it| it.message.as_deref())
                .unwrap_or_default()
                .into(),
        }
    }
}

fn explain_wait(reason: Option<QueueReason>, ahead: usize) -> (&'static str, String) {
    let place = match ahead {
        0 => "Your request is next.".into(),
        1 => "There is 1 request ahead of yours.".into(),
        _ => format!("There are {ahead} requests ahead of yours."),
    };
    let (title, cause) = match reason {
        Some(QueueReason::UpstreamDown) => (
            "Waiting for the service to come back",
            "The service cannot be reached just now, and your request keeps its place.",
        ),
        Some(QueueReason::Paused) => (
            "Waiting for the service to resume",
            "The service is paused, and your request keeps its place.",
        ),
        Some(QueueReason::Rate) => (
            "Waiting for its turn",
            "The service takes requests at a limited rate.",
        ),
        Some(QueueReason::Retry) => {
            let cause = "The service could not answer just now, and will be asked again shortly.";
            return ("Waiting to try again", cause.into());
        }
        Some(QueueReason::Concurrency) | None => return ("Waiting for its turn", place),
    };
    (title, format!("{cause} {place}"))
}

fn explain(kind: FailureKind, has_effects: bool) -> (&'static str, String) {
    use FailureKind::*;
    let cause = match kind {
        Cancelled | Abandoned => "The request was cancelled.",
        Unreachable => "The service could not be reached.",
        Broken => "The service broke off before it had answered.",
        TimedOut => "The service took too long to answer.",
        TooLarge => "The answer was too large to deliver.",
        QueueTimeout => "The service was too busy to get to your request.",
        Overloaded | Evicted => "There was no room to keep the answer.",
        Interrupted | RouteGone | Lost => "The service was restarted while you waited.",
        StoreDown => "The service cannot take requests just now.",
        Untrackable => "The request is not in the form that the service needs.",
    };
    let advice = match (has_effects, kind.may_have_run()) {
        (true, true) => "It may still have taken effect, so check before you try again.",
        (true, false) => "Nothing was changed, so it is safe to try again.",
        (false, _) => "You can go back and try again.",
    };
    let title = if kind.is_cancellation() {
        "Cancelled"
    } else {
        "That did not work"
    };
    (title, format!("{cause} {advice}"))
}

fn count(progress: &Progress) -> String {
    let rounded = |number: f64| (number * 100.0).round() / 100.0;
    match progress.total {
        Some(total) => format!("{} of {}", rounded(progress.done), rounded(total)),
        None => format!("{} done", rounded(progress.done)),
    }
}

fn time_left(eta: Duration) -> String {
    match whole_seconds(eta) {
        ..=1 => "Almost done".into(),
        seconds @ ..90 => format!("About {seconds} seconds left"),
        seconds @ ..5400 => format!("About {} minutes left", seconds.div_ceil(60)),
        seconds => format!("About {} hours left", seconds.div_ceil(3600)),
    }
}
