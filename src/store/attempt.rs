//! A job as the task that makes its call sees it.

use std::future::poll_fn;
use std::sync::Arc;
use std::time::Instant;

use super::step::{Backend, IfDown};
use super::writes::WriteNotes;
use super::{Answer, Down, Ledger, Outcome, Started, StatusWatcher, Store, Visit, waiters};
use crate::job::{
    self, Attempt, Claim, Failure, FailureKind, Id, Interruption, JobNumber, Offer, Permit,
    Progress, ServerId, Setback, StreamReason, Tokens, Topic, WaiterId,
};
use crate::message::{Message, Request, Response};

/// A handle to one attempt at a job.
#[derive(Clone)]
pub struct RunningJob {
    pub(super) store: Store,
    pub(super) backend: Backend,
    pub(super) attempt: Attempt,
}

/// The duty to end an attempt, which holds a slot until then. If this is dropped undone, the job goes
/// back to its queue or fails, rather than hangs.
pub struct Slot {
    pub job: RunningJob,
    pub request: Arc<Request>,
    pub tokens: Option<Arc<Tokens>>,
    pub server: ServerId,
    /// How many times `retry` has sent the job back to its queue.
    pub retries: u8,
    state: State,
    /// The other partitions have been told that the write is over.
    is_end_shared: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    Unsent,
    Sent,
    Over,
}

/// The slot of a job that has ended with a stream. Dropping it frees the slot.
pub struct StreamSlot(RunningJob, Claim);

/// Hears when an attempt is to stop, or a client has come for its stream.
pub struct AttemptWatcher(RunningJob, WaiterId);

impl Slot {
    pub(super) fn new(store: &Store, backend: Backend, started: Started) -> Slot {
        let granted = || {
            store
                .redis_for(backend)?
                .in_hand()
                .server_of(started.attempt.id)
        };
        Slot {
            server: started.server.or_else(granted).unwrap_or_default(),
            retries: started.retries,
            job: RunningJob {
                store: store.clone(),
                backend,
                attempt: started.attempt,
            },
            request: started.request,
            tokens: started.tokens,
            state: State::Unsent,
            is_end_shared: false,
        }
    }

    /// Waits until the request may be sent, and has its body at hand. `None` if it must not be sent,
    /// in which case the attempt is over.
    pub async fn prepare(mut self) -> Option<Slot> {
        let (store, attempt) = (self.job.store.clone(), self.job.attempt);
        if !store.clear_call(attempt).await {
            let request = self.request.clone();
            self.end_with(move |ledger, now| ledger.call_refused(attempt, &request, now));
            return None;
        }
        if let Some(redis) = store.redis_for(self.job.backend) {
            match redis.load_request(&self.request).await {
                Ok(request) => self.request = request,
                Err(failure) => {
                    self.finish(Err(failure));
                    return None;
                }
            }
        }
        Some(self)
    }

    /// Whether the call must go through [`Slot::prepare`] even if it is made at once.
    pub fn must_prepare(&self) -> bool {
        self.claim().needs_store()
    }

    /// From here on the upstream may have seen the request.
    pub fn note_sent(&mut self) {
        self.state = State::Sent;
        self.job.share_write(self.claim());
    }

    /// Ends the attempt and its sender's visit, if nobody else can want the response.
    pub async fn finish_alone(&mut self, visit: &mut Visit) -> Option<Permit> {
        self.share_end().settled().await;
        let RunningJob {
            ref store,
            backend,
            attempt,
        } = self.job;
        let alone = store.step(backend, move |ledger, now| {
            ledger.finish_alone(attempt, now)
        });
        let permit = alone.await.ok()??;
        self.state = State::Over;
        visit.note_ended();
        Some(permit)
    }

    /// Ends the job. Whatever has to wait for the store goes on in a task of its own.
    pub fn finish(mut self, outcome: Outcome) {
        let is_large = outcome
            .as_ref()
            .is_ok_and(|it| super::memory::is_large(&Message::Response(it.clone())));
        if self.job.backend != Backend::Memory
            || (is_large && self.request.route.limits.is_journaled())
        {
            tokio::spawn(self.finish_slowly(outcome, Vec::new()));
        } else {
            self.end_with(self.finishing(outcome));
        }
    }

    /// Queues the job again for the first of `setbacks` that the rules allow, or else ends it with `outcome`.
    pub fn requeue_or_finish(mut self, setbacks: Vec<Setback>, outcome: Outcome) {
        if self.job.backend != Backend::Memory {
            return drop(tokio::spawn(self.finish_slowly(outcome, setbacks)));
        }
        let (attempt, finish) = (self.job.attempt, self.finishing(outcome));
        self.end_with(move |ledger, now| {
            if !setbacks.iter().any(|it| ledger.requeue(attempt, *it, now)) {
                finish(ledger, now);
            }
        });
    }

    /// While Redis is down, a sender that is waiting here is given the outcome, which then stands.
    async fn finish_slowly(mut self, mut outcome: Outcome, setbacks: Vec<Setback>) {
        let RunningJob {
            store,
            backend,
            attempt,
        } = self.job.clone();
        let Some(redis) = store.redis_for(backend) else {
            if let Ok(response) = &outcome {
                store.stage_result(attempt.job, response).await;
            }
            return self.end_with(self.finishing(outcome));
        };
        redis.in_hand().note_outcome(attempt.id);
        self.share_end().settled().await;
        // The job was cancelled, or another attempt has it. Only the store knows which.
        let is_aborted = matches!(&outcome, Err(it) if it.kind == FailureKind::Abandoned);
        let (gives_up, mut is_served) = (Instant::now() + self.request.route.result_ttl, false);
        let mut may_be_queued = false;
        loop {
            let (own, request, retried) = (outcome.clone(), self.request.clone(), setbacks.clone());
            let is_here = redis.in_hand().is_visited(attempt.sender);
            // A sender whose ticket the store has lost may still be waiting here.
            let finish = move |ledger: &mut Ledger, now| {
                let is_orphan = is_here && !ledger.has_ticket(attempt.sender);
                let is_told = is_served || is_orphan;
                if !is_told && retried.iter().any(|it| ledger.requeue(attempt, *it, now)) {
                    return false;
                }
                ledger.finish((attempt, &request), own.clone(), is_told, now);
                is_orphan && !is_served
            };
            let finished = async {
                if let Ok(response) = &outcome {
                    redis
                        .upload(&Message::Response(response.clone()), || store.now())
                        .await?;
                }
                let lost = Err(FailureKind::Lost.into());
                let own = self.answer(if is_aborted { &lost } else { &outcome });
                let job = self.job.clone();
                let serve = move |_: &Store, is_orphan: bool| is_orphan && job.serve_sender(own);
                store.step_then(backend, IfDown::Fail, finish, serve).await
            };
            let Err(down) = finished.await else {
                self.state = State::Over;
                return;
            };
            may_be_queued |= down.is_in_doubt && !setbacks.is_empty();
            // A client that has an id is owed its job's place in the queue.
            let must_wait = !setbacks.is_empty() && redis.in_hand().has_id(attempt.sender);
            if !is_served && !is_aborted && !must_wait {
                // One that is told "not sent" may send its write again.
                let told = match may_be_queued && self.claim().has_effects() {
                    true => Err(FailureKind::Lost.into()),
                    false => outcome.clone(),
                };
                is_served = self.job.serve_sender(self.answer(&told));
            }
            if outcome.is_ok() && redis.is_up() && Instant::now() > gives_up {
                outcome = Err(FailureKind::Overloaded.because("Redis has no room for it"));
            }
            store.recovery(backend).await;
        }
    }

    /// The upstream has taken the job, and will call back.
    pub fn acknowledge(mut self) {
        let (attempt, claim) = (self.job.attempt, self.claim());
        self.end_with(move |ledger, now| ledger.acknowledge(attempt, &claim, now));
    }

    /// For an attempt whose job has ended with a stream, and whose slot a [`StreamSlot`] now holds.
    pub fn note_streaming(mut self) {
        self.state = State::Over;
    }

    fn claim(&self) -> Claim {
        job::Request::claim(&self.request)
    }

    fn answer(&self, outcome: &Outcome) -> Answer {
        let permit = self.job.attempt.permit::<Arc<Request>>();
        let allow = |response| {
            permit
                .map(|it| it.allow(response))
                .ok_or(FailureKind::Lost.into())
        };
        Answer::without_ticket(outcome.clone().and_then(allow), self.claim().has_effects())
    }

    fn finishing(&self, outcome: Outcome) -> impl Fn(&mut Ledger, job::Time) + use<> {
        let (attempt, request) = (self.job.attempt, self.request.clone());
        move |ledger, now| ledger.finish((attempt, &request), outcome.clone(), false, now)
    }

    fn end_with(&mut self, end: impl Fn(&mut Ledger, job::Time) + Send + 'static) {
        self.state = State::Over;
        drop(self.share_end());
        self.job.store.post(self.job.backend, end);
    }

    fn share_end(&mut self) -> WriteNotes {
        match std::mem::replace(&mut self.is_end_shared, true) {
            true => WriteNotes::default(),
            false => self.job.store.share_write(self.claim(), self.job.backend),
        }
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        let Attempt { id, job, .. } = self.job.attempt;
        match self.state {
            State::Unsent => self.end_with(move |ledger, now| {
                ledger.take_back(id, job, Interruption::Unsent, now);
            }),
            State::Sent => {
                let failure: Failure = FailureKind::Broken.because("the call's task was lost");
                self.end_with(self.finishing(Err(failure)));
            }
            State::Over => {}
        }
    }
}

impl RunningJob {
    pub fn number(&self) -> JobNumber {
        self.attempt.job
    }

    /// Ends the job with `response`, which has no body yet, if its only client is here. `take` is then
    /// given the job's slot, and must give `response` its body.
    pub async fn offer_stream(
        &self,
        claim: Claim,
        reason: StreamReason,
        response: Arc<Response>,
        take: impl FnOnce(StreamSlot) + Send + 'static,
    ) -> Offer {
        if self
            .store
            .redis_for(self.backend)
            .is_some_and(|it| !it.is_up())
        {
            return Offer::Later;
        }
        self.store.share_write(claim, self.backend).settled().await;
        let (job, attempt) = (self.clone(), self.attempt);
        let offer =
            move |ledger: &mut Ledger, now| ledger.offer_stream(attempt, reason, &response, now);
        // Until the store has said whether the job has ended, nothing else can be done with the body.
        let offered =
            self.store
                .step_then(self.backend, IfDown::Wait, offer, move |store, offer| {
                    if offer == Offer::Taken {
                        store
                            .redis_for(job.backend)
                            .inspect(|it| it.in_hand().note_streaming(attempt.id));
                        take(StreamSlot(job, claim));
                    }
                    offer
                });
        offered.await.unwrap_or(Offer::Declined)
    }

    pub fn watch(&self) -> AttemptWatcher {
        let watcher = AttemptWatcher(self.clone(), waiters::new_id());
        watcher.rearm();
        watcher
    }

    /// Returns if the job is cancelled, or is a read that another node has taken over.
    pub async fn aborted(&self) {
        let watcher = self.watch();
        while !self.is_aborted() {
            watcher.changed().await;
        }
    }

    fn is_aborted(&self) -> bool {
        match self.store.redis_for(self.backend) {
            Some(redis) => redis.in_hand().is_aborted(self.attempt.id),
            None => self
                .store
                .in_memory(|state, _| state.ledger.tables.is_aborted(self.attempt.id)),
        }
    }

    /// Whether a client will come for the response with an id. If the store cannot say, one may.
    pub async fn has_client_with_id(&self) -> bool {
        let attempt = self.attempt;
        let ask = move |ledger: &mut Ledger, _| ledger.has_client_with_id(attempt);
        self.store.step(self.backend, ask).await.unwrap_or(true)
    }

    /// Nothing is lost with it but a figure that the next will replace.
    pub fn report_progress(&self, progress: Progress) {
        let (job, progress) = (self.attempt.job, Arc::new(progress));
        drop(self.store.step(self.backend, move |ledger, _| {
            ledger.report_progress(job, progress.clone());
        }));
    }

    /// The parts that an earlier run of this batch fed in.
    pub async fn parts(&self) -> Vec<(u32, Id)> {
        let batch = self.attempt.job;
        let parts = || {
            self.store
                .step(self.backend, move |ledger, _| ledger.parts_of(batch))
        };
        self.outlast_outage(parts).await
    }

    pub async fn resume_part(&self, id: Id) -> Option<Visit> {
        let found =
            self.outlast_outage(|| self.store.attend_in(self.backend, id, &http::Method::GET));
        found.await.map(|(visit, _)| visit)
    }

    pub fn watch_part(&self, id: Id) -> StatusWatcher {
        StatusWatcher::new(&self.store, self.backend, id, false)
    }

    async fn outlast_outage<T, F: Future<Output = Result<T, Down>>>(
        &self,
        step: impl Fn() -> F,
    ) -> T {
        loop {
            match step().await {
                Ok(result) => return result,
                Err(_) => self.store.recovery(self.backend).await,
            }
        }
    }

    /// Keeps an answer for the sender's visit on this node, which takes it if the store fails it.
    /// Returns whether there is such a visit.
    fn serve_sender(&self, answer: Answer) -> bool {
        let sender = self.attempt.sender;
        let redis = self.store.redis_for(self.backend);
        let is_here = redis.is_some_and(|it| it.in_hand().hand_to(sender, answer));
        let wakers = self.store.0.waiters.lock().take(&[Topic::Ticket(sender)]);
        wakers.into_iter().for_each(std::task::Waker::wake);
        is_here
    }

    fn share_write(&self, claim: Claim) {
        drop(self.store.share_write(claim, self.backend));
    }
}

impl AttemptWatcher {
    /// Safe to cancel. Returns if something has happened since the last time.
    pub async fn changed(&self) {
        let (waiters, topic) = (&self.0.store.0.waiters, Topic::Attempt(self.0.attempt.id));
        poll_fn(|cx| waiters.lock().poll(topic, self.1, cx.waker())).await;
        self.rearm();
    }

    fn rearm(&self) {
        let topic = Topic::Attempt(self.0.attempt.id);
        self.0.store.0.waiters.lock().watch(topic, self.1);
    }
}

impl Drop for AttemptWatcher {
    fn drop(&mut self) {
        let topic = Topic::Attempt(self.0.attempt.id);
        self.0.store.0.waiters.lock().forget(topic, self.1);
    }
}

impl Drop for StreamSlot {
    fn drop(&mut self) {
        let (job, claim) = (&self.0, self.1);
        let id = job.attempt.id;
        job.share_write(claim);
        (job.store).post(job.backend, move |ledger, now| {
            ledger.free_slot(id, &claim, now);
        });
    }
}
