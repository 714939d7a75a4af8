//! A job's call. It begins in its client's task if it can, and moves to its own when it proves
//! slow or the client leaves, so a quick request never costs a task.

use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::task::Poll;
use std::time::Instant;

use futures_util::TryFutureExt;

use super::fetch::{Fetched, fetch};
use super::timer::Timer;
use super::{Engine, retry};
use crate::clock::Moment;
use crate::job::{Deliverable, Failure, FailureKind, Request as _, Setback};
use crate::message::{Body, Response, ResponseHead};
use crate::store::{self, Slot};

/// A socket takes a response of this size without waiting for its client to read.
const ONE_WRITE: u64 = 64 << 10;

type Fetching = Pin<Box<dyn Future<Output = Result<Fetched, Failure>> + Send>>;

pub struct Call {
    engine: Arc<Engine>,
    slot: Slot,
    stage: Stage,
}

enum Stage {
    Unsent,
    /// With when the call began.
    Fetching(Fetching, Moment),
    Fetched(Result<Fetched, Failure>),
}

impl Call {
    pub fn new(engine: &Arc<Engine>, slot: Slot) -> Call {
        Call {
            engine: engine.clone(),
            slot,
            stage: Stage::Unsent,
        }
    }

    /// Safe to cancel. Makes the call in the task of its sender's `visit`, until `deadline`. Returns the
    /// response if it came in time and nobody else can want it. If not, the call must be detached.
    pub async fn run_directly(
        &mut self,
        visit: &mut store::Visit,
        deadline: Instant,
    ) -> Option<Deliverable<(ResponseHead, Body)>> {
        self.begin();
        let Stage::Fetching(fetching, _) = &mut self.stage else {
            return None;
        };
        let mut timer = None;
        let fetched = poll_fn(|cx| match fetching.as_mut().poll(cx) {
            Poll::Ready(fetched) => Poll::Ready(Some(fetched)),
            Poll::Pending => {
                (timer.get_or_insert_with(|| Timer::until(deadline)).poll(cx)).map(|()| None)
            }
        });
        self.stage = Stage::Fetched(fetched.await?);
        let Stage::Fetched(Ok(Fetched::Whole(head, body))) = &self.stage else {
            return None;
        };
        // History must hear of a 5xx, and of a write whose answer does not all reach its client.
        let may_be_cut_short = body.len() > ONE_WRITE && self.slot.request.claim().is_write;
        if head.status.as_u16() >= 500 || may_be_cut_short {
            return None;
        }
        let permit = self.slot.finish_alone(visit).await?;
        match std::mem::replace(&mut self.stage, Stage::Unsent) {
            Stage::Fetched(Ok(Fetched::Whole(head, body))) => {
                Some(permit.allow((head, body.into_body())))
            }
            _ => unreachable!("the whole response was there before the step"),
        }
    }

    /// Lets the call go on without its client's task.
    pub fn detach(self) {
        match self.stage {
            Stage::Fetched(fetched) => finish(&self.engine, self.slot, fetched),
            Stage::Unsent | Stage::Fetching(..) => drop(tokio::spawn(self.run())),
        }
    }

    pub async fn run(mut self) {
        let (job, timeout) = (self.slot.job.clone(), self.slot.request.route.timeout);
        if let Stage::Unsent = self.stage {
            let Some(slot) = Box::pin(self.slot.prepare()).await else {
                return;
            };
            self.slot = slot;
            self.begin();
        }
        let Stage::Fetching(fetching, began) = self.stage else {
            return;
        };
        let fetched = tokio::select! {
            biased;
            () = job.aborted() => Err(FailureKind::Abandoned.into()),
            fetched = tokio::time::timeout(timeout.saturating_sub(began.elapsed()), fetching) => {
                fetched.unwrap_or(Err(FailureKind::TimedOut.into()))
            }
        };
        finish(&self.engine, self.slot, fetched);
    }

    fn begin(&mut self) {
        let Stage::Unsent = self.stage else {
            return;
        };
        self.slot.note_sent();
        let (job, request) = (self.slot.job.clone(), self.slot.request.clone());
        let fetching: Fetching = match self.engine.batches.get().filter(|_| request.route.is_batch)
        {
            None => {
                let Slot {
                    server, retries, ..
                } = self.slot;
                let tokens = self.slot.tokens.clone();
                Box::pin(fetch(
                    self.engine.clone(),
                    job,
                    request,
                    tokens,
                    server,
                    retries,
                ))
            }
            Some(batches) => match batches.upgrade() {
                Some(batches) => Box::pin(
                    (batches.run(job, request))
                        .map_ok(|(head, body)| Fetched::Whole(head.into(), body)),
                ),
                // The process is exiting, and the batch is left to the next.
                None => Box::pin(std::future::pending()),
            },
        };
        self.stage = Stage::Fetching(fetching, Moment::now());
    }
}

fn finish(engine: &Engine, slot: Slot, fetched: Result<Fetched, Failure>) {
    let keep = |(head, body)| {
        let kept = Response::kept(&engine.budget, head, body).map(Arc::new);
        kept.map_err(|no_room| FailureKind::Overloaded.because(no_room))
    };
    match fetched {
        Ok(Fetched::Streaming) => slot.note_streaming(),
        Ok(Fetched::Acknowledged) => slot.acknowledge(),
        Ok(Fetched::Whole(head, body)) => slot.finish(keep((head, body))),
        Ok(Fetched::Retry(delay, whole)) => {
            let lost = || Err(FailureKind::Broken.because("its retry could not be queued"));
            let outcome = whole.map_or_else(lost, |it| keep(*it));
            slot.requeue_or_finish(vec![Setback::Retry(delay)], outcome);
        }
        Ok(Fetched::ServerFailed(failure)) => retry::fail(slot, failure, true),
        Err(failure) => retry::fail(slot, failure, false),
    }
}
