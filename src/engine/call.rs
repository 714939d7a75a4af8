//! A job's call. It begins in its client's task if it can, and moves to its own when it proves
//! slow or the client leaves, so a quick request never costs a task.

use std::future::poll_fn;
use std::pin::Pin;
use std::sync::{Arc, Weak};
use std::task::Poll;
use std::time::{Duration, Instant};

use futures_util::TryFutureExt;
use http::request::Parts;

use super::fetch::{Fetched, fetch};
use super::{Engine, RunningJob};
use crate::job::{self, Claim, Failure, FailureKind, JobNumber};
use crate::message::{Request, Response};
use crate::store::Watch;

type Fetching = Pin<Box<dyn Future<Output = Result<Fetched, Failure>> + Send>>;

pub struct Call {
    fetching: Fetching,
    pub running: Running,
    timeout: Duration,
    began: Option<Instant>,
}

/// The duty to finish a job. If it is dropped undone, the job fails rather than hangs.
pub struct Running {
    engine: &'static Engine,
    pub job: JobNumber,
    claim: Claim,
    is_finished: bool,
}

pub enum Ending {
    With(Result<Arc<Response>, Failure>),
    Acknowledged,
    /// The store did not let it be sent.
    Refused,
    /// Another step has ended the job and will free its slot.
    Elsewhere,
}

pub fn begin_work(
    engine: &'static Engine,
    job: RunningJob,
    request: Arc<Request>,
    parts: Option<Box<Parts>>,
) -> Fetching {
    let batches = engine.batches.get().filter(|_| request.route.is_batch);
    match batches.map(Weak::upgrade) {
        // The process is exiting, and leaves the batch to the next one.
        Some(None) => Box::pin(std::future::pending()),
        Some(Some(batches)) => {
            let run = batches.run(job, request);
            Box::pin(run.map_ok(|(head, body)| Fetched::Whole(head, body)))
        }
        None => Box::pin(fetch(engine, job, request, parts)),
    }
}

impl Call {
    pub fn new(
        engine: &'static Engine,
        job: JobNumber,
        request: Arc<Request>,
        parts: Option<Box<Parts>>,
    ) -> Call {
        let (claim, timeout) = (job::Request::claim(&request), request.route.timeout);
        let fetching = begin_work(engine, RunningJob::Local(engine, job), request, parts);
        engine.share_write(&claim);
        Call {
            fetching,
            timeout,
            began: None,
            running: Running {
                engine,
                job,
                claim,
                is_finished: false,
            },
        }
    }

    /// For a job that is not stored, and so need not wait for the disk.
    pub fn begin(&mut self, now: Instant) -> &mut Fetching {
        self.began = Some(now);
        &mut self.fetching
    }

    pub fn detach(self) {
        tokio::spawn(self.run());
    }

    async fn run(mut self) {
        let (store, job) = (self.running.engine.store, self.running.job);
        if self.began.is_none() && !store.clear_call(job).await {
            return self.running.finish(Ending::Refused);
        }
        let deadline = self.began.unwrap_or_else(Instant::now) + self.timeout;
        let mut watch = Watch::default();
        let fetching = poll_fn(|cx| match store.poll_aborted(job, &mut watch, cx.waker()) {
            Poll::Ready(()) => Poll::Ready(Err(FailureKind::Abandoned.into())),
            Poll::Pending => self.fetching.as_mut().poll(cx),
        });
        let fetched = tokio::time::timeout_at(deadline.into(), fetching).await;
        store.stop_watching(job, &watch);
        drop(self.fetching);
        let fetched = fetched.unwrap_or(Err(FailureKind::TimedOut.into()));
        let ending = Ending::of(self.running.engine, fetched);
        if let Ending::With(Ok(response)) = &ending {
            store.stage_result(job, response).await;
        }
        self.running.finish(ending);
    }
}

impl Ending {
    pub fn of(engine: &Engine, fetched: Result<Fetched, Failure>) -> Ending {
        match fetched {
            Ok(Fetched::Streaming) => Ending::Elsewhere,
            Ok(Fetched::Acknowledged) => Ending::Acknowledged,
            Ok(Fetched::Whole(head, body)) => Ending::With(
                Response::kept(&engine.budget, head, body)
                    .map(Arc::new)
                    .map_err(|no_room| FailureKind::Overloaded.because(no_room)),
            ),
            Err(failure) => Ending::With(Err(failure)),
        }
    }
}

impl Running {
    pub fn finish(mut self, ending: Ending) {
        self.is_finished = true;
        let (store, job) = (self.engine.store, self.job);
        match ending {
            Ending::With(outcome) => store.finish(job, &self.claim, outcome),
            Ending::Acknowledged => {
                store.acknowledge(job, &self.claim);
                tracing::debug!(job = job.0, "awaiting callback");
            }
            Ending::Refused => store.call_refused(job, &self.claim),
            Ending::Elsewhere => {}
        }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.engine.share_write(&self.claim);
        if !self.is_finished {
            let failure = FailureKind::Broken.because("the call's task was lost");
            self.engine
                .store
                .finish(self.job, &self.claim, Err(failure));
        }
    }
}
