//! One request's wait on its ticket.

use std::future::poll_fn;
use std::sync::Arc;
use std::task::{Poll, ready};
use std::time::Duration;

use http::Method;
use tokio::time::timeout;

use super::look::{Look, Looking};
use super::step::{Backend, IfDown, Step};
use super::{Answer, Down, Ledger, Receipt, Stage, Status, Store, waiters};
use crate::job::{
    self, Clearance, Failure, FailureKind, HandOver, Id, JobNumber, Phase, TicketKey, Time, Topic,
    WaiterId,
};
use crate::message::{Chain, Message, Response};

/// A store that takes longer than this over an id counts as having refused it.
const LONGEST_WRITE: Duration = Duration::from_secs(60);
/// How long the end of a hold waits for a store that has gone silent. The gateway's clock is running.
const LONGEST_LAST_LOOK: Duration = Duration::from_millis(500);

/// Dropping it means that the client hung up.
pub struct Visit {
    store: Store,
    backend: Backend,
    ticket: TicketKey,
    waiter: WaiterId,
    state: State,
    /// The ticket has, or may have, an id that its client has not been told.
    is_untold: bool,
    /// The client takes only the head of a response that has a body.
    pub is_peek: bool,
    /// Spaces go before the body, so an offset in the client's copy is none in the result.
    pub is_padded: bool,
    confirms_small: bool,
    /// False if the client must be held to the end, since an id would lead it nowhere.
    pub may_get_id: bool,
    pub(super) has_effects: bool,
    pub(super) has_own_call: bool,
}

enum State {
    /// The ticket must be looked at.
    Stale,
    /// Nothing has changed for as long as the waiter is listed.
    Watching,
    /// A look is on its way. It is kept here, so that a wait can be cancelled without losing it.
    Looking(Box<Step<Look>>),
    Seen(Box<Look>),
    /// The store no longer counts this visit.
    Over,
}

pub enum Promise {
    Made(Id),
    /// The result came first.
    Answered(Answer),
    /// The store will not take an id, but the result can still be waited for.
    Refused,
    /// The same, but a later process may run the job too.
    InDoubt,
}

impl Store {
    /// Begins a visit to the ticket of `id`. A HEAD only peeks, unless the chain began with one.
    pub async fn attend(
        &self,
        id: Id,
        method: &Method,
    ) -> Result<Option<(Visit, Arc<Chain>)>, Down> {
        self.attend_in(self.backend_of_id(id), id, method).await
    }

    pub(super) fn attend_in(
        &self,
        backend: Backend,
        id: Id,
        method: &Method,
    ) -> Step<Option<(Visit, Arc<Chain>)>> {
        let (waiter, is_head) = (waiters::new_id(), method == Method::HEAD);
        // Delivery decides only what becomes of a page, and of a hop that repeats a write's method. In memory
        // it also lets a result be evicted.
        let confirms_small =
            backend != Backend::Memory && method == Method::GET && !id.is_navigation();
        let attend = move |ledger: &mut Ledger, now| {
            let (key, chain) = ledger.attend(id, now)?;
            let looking = Looking {
                confirms_small,
                ..Looking::new(waiter, is_head && chain.method != Method::HEAD)
            };
            Some((
                key,
                chain,
                looking,
                looking.at(ledger, key, HandOver::Impossible, now),
            ))
        };
        let begin = move |store: &Store, found: Option<_>| {
            let (key, chain, looking, look) = found?;
            let visit = Visit::new(store, backend, key, looking, Some(look));
            (store.redis_for(backend)).inspect(|it| it.in_hand().note_id(key));
            Some((visit, chain))
        };
        match self.redis_for(backend) {
            // A hop that goes after its job's end, and not just before it, takes one step and not two.
            Some(redis) => {
                Step::Sent(redis.submit_deferrable(move |it, now| attend(it, now), begin))
            }
            None => self.step_then(backend, IfDown::Fail, attend, begin),
        }
    }
}

impl Visit {
    pub(super) fn new(
        store: &Store,
        backend: Backend,
        ticket: TicketKey,
        looking: Looking,
        look: Option<Look>,
    ) -> Visit {
        store
            .redis_for(backend)
            .inspect(|it| it.in_hand().begin_visit(ticket));
        Visit {
            store: store.clone(),
            backend,
            ticket,
            waiter: looking.waiter,
            is_untold: matches!(look, Some(Look::Naming | Look::Named(_))),
            state: look.map_or(State::Stale, State::after),
            is_peek: looking.is_peek,
            is_padded: false,
            confirms_small: looking.confirms_small,
            may_get_id: true,
            has_effects: true,
            has_own_call: false,
        }
    }

    /// Safe to cancel. `None` means that the process is stopping, and that the client should be sent on.
    pub async fn answer(&mut self, how: HandOver) -> Option<Answer> {
        self.begin_wait();
        loop {
            if let Some(answer) = Box::pin(self.look(how)).await {
                return answer;
            }
            self.changed().await;
        }
    }

    /// With [`Visit::look`] and [`Visit::changed`], the parts of [`Visit::answer`], for a caller whose
    /// future must be small while it waits.
    pub fn begin_wait(&mut self) {
        if matches!(self.state, State::Watching) && self.store.phase() > Phase::Serving {
            self.state = State::Stale;
        }
    }

    /// Safe to cancel. `None` if there will be nothing to tell until the ticket has changed.
    pub async fn look(&mut self, how: HandOver) -> Option<Option<Answer>> {
        while !matches!(self.state, State::Watching) {
            if let Some(answer) = self.advance(how).await {
                return Some(answer);
            }
        }
        None
    }

    pub fn changed(&mut self) -> impl Future<Output = ()> {
        poll_fn(move |cx| {
            let topic = Topic::Ticket(self.ticket);
            ready!(
                self.store
                    .0
                    .waiters
                    .lock()
                    .poll(topic, self.waiter, cx.waker())
            );
            self.state = State::Stale;
            Poll::Ready(())
        })
    }

    /// Looks at the ticket once. `None` if there is nothing to tell the client yet.
    async fn advance(&mut self, how: HandOver) -> Option<Option<Answer>> {
        let (looking, key) = (self.looking(), self.ticket);
        if let State::Stale | State::Over = self.state {
            self.begin_look(move |ledger, now| looking.at(ledger, key, how, now));
        }
        if self.finish_look().await.is_err() {
            return self.wait_without_store(false).await.map(Some);
        }
        if let Some(Look::Unread(unread)) = self.seen() {
            // The copy is kept for a while, so the next look finds the body at hand.
            let failure = self.load(unread).await.err();
            self.state = State::Stale;
            return failure.map(|it| Some(Answer::without_ticket(Err(it), self.has_effects)));
        }
        match self.take_seen()? {
            Look::Answered(answer) => Some(Some(self.close_with(answer))),
            Look::HandOver => Some(None),
            Look::Gone => self.wait_without_store(true).await.map(Some),
            _ => None,
        }
    }

    /// The store is down, or has no ticket. A call that this node makes can still answer its sender.
    async fn wait_without_store(&mut self, is_gone: bool) -> Option<Answer> {
        let (store, backend) = (self.store.clone(), self.backend);
        store
            .0
            .waiters
            .lock()
            .watch(Topic::Ticket(self.ticket), self.waiter);
        let (handed, is_expected) = match store.redis_for(self.backend) {
            Some(redis) => redis.in_hand().answer_for(self.ticket),
            None => (None, false),
        };
        if handed.is_some() {
            // The ticket must not leave the result for another request to pick up.
            let key = self.ticket;
            store.post(self.backend, move |ledger, now| {
                // No step would hear of this download's end.
                ledger.forbid_resume(key);
                drop(ledger.collect(key, false, now));
            });
            return handed;
        }
        if is_gone && !is_expected {
            return Some(Answer::without_ticket(
                Err(FailureKind::Lost.into()),
                self.has_effects,
            ));
        }
        tokio::select! {
            () = self.changed() => {}
            () = store.recovery(backend) => {}
        }
        None
    }

    /// Gives the ticket an id, and returns once that may leave the process.
    pub async fn promise(&mut self, chain: &Arc<Chain>) -> Promise {
        let _ = self.finish_look().await;
        match self.take_seen() {
            Some(Look::Answered(answer)) => return Promise::Answered(self.close_with(answer)),
            Some(Look::Named(id)) => {
                (self.state, self.is_untold) = (State::Over, false);
                return Promise::Made(id);
            }
            _ => {}
        }
        self.is_untold = true;
        if let Ok(Some(id)) = timeout(LONGEST_WRITE, self.name(chain)).await {
            self.is_untold = false;
            return Promise::Made(id);
        }
        let key = self.ticket;
        let withdrawn = self.store.step(self.backend, move |ledger, now| {
            ledger.withdraw_untold(key, now);
            ledger.is_in_doubt(key)
        });
        match withdrawn.await {
            Ok(true) => Promise::InDoubt,
            Ok(false) | Err(_) => Promise::Refused,
        }
    }

    async fn name(&mut self, chain: &Arc<Chain>) -> Option<Id> {
        let (key, waiter) = (self.ticket, self.waiter);
        if chain.route.limits.is_journaled() {
            let request =
                |state: &mut super::memory::State, _| state.ledger.tickets[&key].request.clone();
            if let Some(request) = self.store.in_memory(request) {
                self.store.stage(Message::Request(request)).await;
            }
        }
        let mut promise = Some((
            self.store.id_in(self.backend, chain.new_id()),
            chain.clone(),
        ));
        loop {
            let promise = promise.take();
            let cleared = self.store.step(self.backend, move |ledger, _| {
                if let Some((id, chain)) = promise.clone() {
                    ledger.promise(key, id, chain);
                }
                let clearance = ledger.id_clearance(key);
                if clearance == Clearance::Wait {
                    ledger.watch(Topic::Ticket(key), waiter);
                }
                (clearance, ledger.tickets.get(&key).and_then(|it| it.id()))
            });
            match cleared.await.ok()? {
                (Clearance::Wait, _) => self.changed().await,
                (clearance, id) => return id.filter(|_| clearance == Clearance::Go),
            }
        }
    }

    /// Ends the visit with its answer if there is one. If not, the client must be told to come back.
    /// A client that `comes_straight_back` is not kept waiting while a large body is read.
    pub async fn end(&mut self, comes_straight_back: bool) -> Option<Answer> {
        let (looking, key) = (self.looking(), self.ticket);
        let last_look = async {
            self.finish_look().await?;
            if self.is_counted() {
                self.begin_look(move |ledger, now| {
                    looking.for_outcome(ledger, key, now).unwrap_or_else(|| {
                        ledger.send_away(key, now);
                        Look::SentAway
                    })
                });
            }
            self.finish_look().await
        };
        let _ = timeout(LONGEST_LAST_LOOK, last_look).await;
        match self.seen() {
            Some(Look::Answered(_)) => self.answer(HandOver::Impossible).await,
            Some(Look::Unread(_)) if !comes_straight_back => {
                self.answer(HandOver::Impossible).await
            }
            _ => {
                self.send_away();
                None
            }
        }
    }

    /// The answer, if the visit has already been given it. This makes no new look.
    pub async fn answer_at_hand(&mut self) -> Option<Answer> {
        let _ = timeout(LONGEST_LAST_LOOK, self.finish_look()).await;
        match self.seen()? {
            Look::Answered(_) => self.answer(HandOver::Impossible).await,
            _ => None,
        }
    }

    /// For a client that is being given the head of a redirect, whose body will trickle.
    pub fn begin_redirect(&mut self) {
        if let State::Watching = self.state {
            self.state = State::Stale;
        }
    }

    /// Safe to cancel. Returns when the client should follow its redirect, and leaves the outcome to
    /// its next visit.
    pub async fn until_worth_following(&mut self) {
        let (looking, key) = (self.looking(), self.ticket);
        while self.is_counted() {
            match self.state {
                State::Watching => self.changed().await,
                State::Stale => {
                    self.begin_look(move |ledger, _| looking.while_redirected(ledger, key));
                }
                State::Looking(_) => {
                    if self.finish_look().await.is_err() {
                        self.store.recovery(self.backend).await;
                    }
                }
                State::Seen(_) | State::Over => break,
            }
        }
        // The next visit has only one hold in which to read a large body from the store.
        if let Some(Look::Unread(unread)) = self.seen() {
            drop(self.load(unread).await);
        }
    }

    /// Ends the visit with no answer. The client must be told to come back.
    pub fn send_away(&mut self) {
        self.leave(true);
    }

    /// For a visit that the step which ended its call has ended too.
    pub fn note_ended(&mut self) {
        self.state = State::Over;
    }

    /// Returns when an id that was refused is worth asking for again.
    pub fn recovery(&self) -> impl Future<Output = ()> + use<> {
        let (store, backend) = (self.store.clone(), self.backend);
        async move { store.recovery(backend).await }
    }

    /// The status as this visit knows it, for when the store cannot be asked.
    pub fn last_status(&self, chain: &Arc<Chain>) -> Status {
        Status {
            chain: chain.clone(),
            job: JobNumber(0),
            upstream: chain.route.limits.upstream,
            stage: if self.has_own_call {
                Stage::Running
            } else {
                Stage::Queued(0)
            },
            queue_reason: None,
            progress: None,
            eta: None,
            blocking: Vec::new(),
            has_effects: self.has_effects,
            is_delivered: false,
            created: chain.began,
            started: None,
        }
    }

    /// `None` if nothing depends on whether the answer arrives whole.
    pub fn receipt(&self, answer: &Answer, chain: &Chain) -> Option<Receipt> {
        let sets_cookie = (answer.outcome.as_deref()).is_ok_and(job::Response::sets_cookie);
        // Only the memory store evicts, and for a plain read nothing else is worth a step.
        let is_plain_read = chain.keeps_method() && !chain.is_navigation && !sets_cookie;
        let delivery = answer.receipt.filter(|it| {
            self.backend == Backend::Memory
                || !is_plain_read
                || it.downloader.is_some()
                || it.is_awaited
        });
        Receipt::new(&self.store, self.backend, delivery, answer)
    }

    async fn load(&self, unread: &Arc<Response>) -> Result<(), Failure> {
        match self.backend {
            Backend::Redis(partition) => self.store.load_response(partition, unread.clone()).await,
            Backend::Memory => Ok(()),
        }
    }

    fn looking(&self) -> Looking {
        Looking {
            is_padded: self.is_padded,
            confirms_small: self.confirms_small,
            ..Looking::new(self.waiter, self.is_peek)
        }
    }

    fn begin_look(&mut self, look: impl Fn(&mut Ledger, Time) -> Look + Send + 'static) {
        self.state = State::Looking(Box::new(self.store.step(self.backend, look)));
    }

    async fn finish_look(&mut self) -> Result<(), Down> {
        if let State::Looking(step) = &mut self.state {
            let look = step.await;
            self.state = State::Stale;
            self.state = State::after(look?);
        }
        Ok(())
    }

    fn seen(&self) -> Option<&Look> {
        match &self.state {
            State::Seen(look) => Some(look),
            _ => None,
        }
    }

    fn take_seen(&mut self) -> Option<Look> {
        self.seen()?;
        match std::mem::replace(&mut self.state, State::Stale) {
            State::Seen(look) => Some(*look),
            _ => None,
        }
    }

    /// Whether the store may still count this visit as under way.
    fn is_counted(&self) -> bool {
        !matches!(self.state, State::Over)
            && !matches!(
                self.seen(),
                Some(Look::Answered(_) | Look::SentAway | Look::Named(_))
            )
    }

    fn close_with(&mut self, answer: Answer) -> Answer {
        self.state = State::Over;
        answer
    }

    fn leave(&mut self, will_return: bool) {
        let (key, waiter) = (self.ticket, self.waiter);
        let is_untold = std::mem::take(&mut self.is_untold);
        let is_counted = self.is_counted();
        self.state = State::Over;
        if !is_counted && !is_untold {
            return;
        }
        let leave = move |ledger: &mut Ledger, now| {
            if is_untold {
                ledger.withdraw_untold(key, now);
            }
            match (is_counted, will_return) {
                (true, true) => ledger.send_away(key, now),
                (true, false) => ledger.hang_up(key, now),
                (false, _) => {}
            }
        };
        // A look that is still on its way would list the waiter again, so this comes after the step.
        let forget =
            move |store: &Store, ()| store.0.waiters.lock().forget(Topic::Ticket(key), waiter);
        drop(
            self.store
                .step_then(self.backend, IfDown::Wait, leave, forget),
        );
    }
}

impl State {
    fn after(look: Look) -> State {
        match look {
            Look::Waiting => State::Watching,
            look => State::Seen(Box::new(look)),
        }
    }
}

impl Drop for Visit {
    fn drop(&mut self) {
        if let Some(Look::Answered(answer)) = self.seen() {
            drop(Receipt::new(&self.store, self.backend, None, answer));
        }
        self.leave(false);
        if let Some(redis) = self.store.redis_for(self.backend) {
            redis.in_hand().end_visit(self.ticket);
        }
    }
}
