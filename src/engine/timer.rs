//! A deadline that is seldom reached, at less cost than a timer of its own.
//!
//! Moving a tokio timer to a later time takes no lock, while making and dropping one takes two. So each
//! thread keeps the timers that it has used. One that fires unused only wakes its last task in vain.

use std::cell::RefCell;
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Instant;

use tokio::time::{Sleep, sleep_until};

const MOST_SPARE: usize = 256;

thread_local! {
    static SPARE: RefCell<Vec<Pin<Box<Sleep>>>> = const { RefCell::new(Vec::new()) };
}

pub struct Timer(Option<Pin<Box<Sleep>>>);

impl Timer {
    pub fn until(deadline: Instant) -> Timer {
        Timer(Some(match SPARE.with_borrow_mut(Vec::pop) {
            Some(mut spare) => {
                spare.as_mut().reset(deadline.into());
                spare
            }
            None => Box::pin(sleep_until(deadline.into())),
        }))
    }

    pub fn poll(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        self.0
            .as_mut()
            .map_or(Poll::Pending, |it| it.as_mut().poll(cx))
    }
}

impl Drop for Timer {
    fn drop(&mut self) {
        let _ = SPARE.try_with(|spare| {
            let mut spare = spare.borrow_mut();
            if spare.len() < MOST_SPARE {
                spare.extend(self.0.take());
            }
        });
    }
}
