//! The time limits on an HTTP/1 connection that hyper has.

use std::cell::Cell;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use tokio::time::{Sleep, sleep};

/// What the connection waits for, if that has a time limit.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Wait {
    /// Its limit only frees buffers, so it may end up to one limit late. A busy connection then need
    /// not touch the timer for each request.
    Request,
    RestOfHead,
    Reader,
}

#[derive(Default)]
pub struct Watch {
    /// What the timer was set for.
    timed: Option<Wait>,
    is_restarted: bool,
}

impl Watch {
    /// Ready once `wait` has lasted for its limit with no activity. `timer` must always be the same, and
    /// so must the task.
    pub fn poll(
        &mut self,
        cx: &mut Context<'_>,
        mut timer: Pin<&mut Option<Sleep>>,
        wait: Option<(Wait, Duration)>,
        has_activity: &Cell<bool>,
    ) -> Poll<Wait> {
        let Some((wait, limit)) = wait else {
            self.is_restarted = true;
            return Poll::Pending;
        };
        if limit.is_zero() {
            return Poll::Ready(wait);
        }
        self.is_restarted |= has_activity.replace(false);
        let is_running = self.timed == Some(wait)
            && timer
                .as_ref()
                .get_ref()
                .as_ref()
                .is_some_and(|it| !it.is_elapsed());
        if is_running && wait == Wait::Request {
            return Poll::Pending;
        }
        if std::mem::take(&mut self.is_restarted) || self.timed != Some(wait) {
            self.timed = Some(wait);
            timer.set(Some(sleep(limit)));
        }
        ready!(timer.as_pin_mut().expect("it has been set").poll(cx));
        Poll::Ready(wait)
    }
}
