//! Chooses a page's words, which are for someone who has never heard of a proxy.

use std::time::Duration;

use crate::config::Words;
use crate::front::status::whole_seconds;
use crate::job::{Progress, QueueReason};
use crate::store::{Stage, Status};

/// The heading and the detail for a job that has not failed.
pub fn stage<'a>(words: &'a Words, status: &Status) -> (&'a str, String) {
    let (title, detail) = match status.stage {
        Stage::Queued(ahead) => return explain_wait(words, status.queue_reason, ahead),
        Stage::Running => (&words.running_title, &words.running),
        Stage::AwaitingCallback => (&words.awaiting_title, &words.awaiting),
        Stage::Ended(..) => (&words.ready_title, &words.ready),
    };
    (title, detail.clone())
}

fn explain_wait(words: &Words, reason: Option<QueueReason>, ahead: usize) -> (&str, String) {
    let place = match ahead {
        0 => words.next_in_queue.clone(),
        1 => words.one_ahead.clone(),
        _ => with_count(&words.many_ahead, ahead),
    };
    let (title, cause) = match reason {
        Some(QueueReason::UpstreamDown) => (&words.down_title, &words.down),
        Some(QueueReason::Paused) => (&words.paused_title, &words.paused),
        Some(QueueReason::Rate) => (&words.queued_title, &words.rate_limited),
        Some(QueueReason::Retry) => return (&words.retrying_title, words.retrying.clone()),
        Some(QueueReason::Concurrency) | None => return (&words.queued_title, place),
    };
    (title, format!("{cause} {place}"))
}

/// The heading and the cause for an error's `code`.
pub fn cause<'a>(words: &'a Words, code: &str) -> (&'a str, &'a str) {
    let cause = match code {
        "cancelled" => return (&words.cancelled_title, &words.cancelled),
        "unknown_id" => return (&words.damaged_title, &words.damaged),
        "upstream_unreachable" => &words.unreachable,
        "upstream_failed" => &words.broken,
        "upstream_timeout" | "still_running" => &words.timed_out,
        "queue_full" | "tenant_queue_full" | "queue_timeout" | "overloaded" => &words.busy,
        "store_unavailable" => &words.unavailable,
        "interrupted" => &words.interrupted,
        "job_lost" => &words.lost,
        "response_too_large" => &words.answer_too_large,
        "request_too_large" => &words.request_too_large,
        "no_route" => &words.not_found,
        _ => &words.refused,
    };
    (&words.failed_title, cause)
}

pub fn count(words: &Words, progress: &Progress) -> String {
    let rounded = |number: f64| (number * 100.0).round() / 100.0;
    match progress.total {
        Some(total) => with_count(&words.done_of_total, rounded(progress.done))
            .replace("{total}", &rounded(total).to_string()),
        None => with_count(&words.done, rounded(progress.done)),
    }
}

pub fn time_left(words: &Words, eta: Duration) -> String {
    match whole_seconds(eta) {
        ..=1 => words.almost_done.clone(),
        seconds @ ..90 => with_count(&words.seconds_left, seconds),
        seconds @ ..5400 => with_count(&words.minutes_left, seconds.div_ceil(60)),
        seconds => with_count(&words.hours_left, seconds.div_ceil(3600)),
    }
}

fn with_count(words: &str, count: impl ToString) -> String {
    words.replace("{count}", &count.to_string())
}
