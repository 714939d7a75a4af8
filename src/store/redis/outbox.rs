//! Steps on their way to Redis, in the order in which they were made.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::Mutex;
use tokio::sync::{Notify, oneshot, watch};

use super::commit::Commit;
use super::transaction::Knowledge;
use super::{Ledger, NodeId};
use crate::job::{Item, Time};
use crate::store::step::IfDown;
use crate::store::{Down, Store};

/// A step that has not been committed yet.
pub struct Pending {
    pub work: Box<dyn Work>,
    pub if_down: IfDown,
    /// It may go after steps that were made later, and under load waits for one more call.
    pub is_deferrable: bool,
    pub knowledge: Knowledge,
    /// What its last run came to, while that is on its way.
    pub commit: Option<Box<Commit>>,
    /// The lapsed node for which this one acts.
    pub on_behalf_of: Option<NodeId>,
    /// The record whose deadline it sees to.
    pub swept: Option<Item>,
    /// How many connections broke while it was on its way.
    pub breaks: u8,
}

/// A step's closures and its caller, without their types.
pub trait Work: Send {
    /// Keeps the result until the next run.
    fn run(&mut self, ledger: &mut Ledger, now: Time);
    /// The last run has been committed.
    fn complete(self: Box<Self>, store: &Store);
    /// Tells the caller. The step may still turn out to have been made.
    fn fail(&mut self, down: Down);
    fn has_failed(&self) -> bool;
}

struct Typed<R, F, T, U> {
    rule: R,
    then: F,
    result: Option<T>,
    reply: Option<oneshot::Sender<Result<U, Down>>>,
}

#[derive(Default)]
pub struct Outbox {
    steps: Mutex<VecDeque<Pending>>,
    /// Changed only while `steps` is locked.
    is_up: watch::Sender<bool>,
    wants_tending: AtomicBool,
    changed: Notify,
    #[cfg(test)]
    pub idle: Notify,
}

impl Pending {
    pub fn new<T: Send + 'static, U: Send + 'static>(
        if_down: IfDown,
        rule: impl Fn(&mut Ledger, Time) -> T + Send + 'static,
        then: impl FnOnce(&Store, T) -> U + Send + 'static,
    ) -> (Pending, oneshot::Receiver<Result<U, Down>>) {
        let (reply, receiver) = oneshot::channel();
        let work = Typed {
            rule,
            then,
            result: None,
            reply: Some(reply),
        };
        let step = Pending {
            work: Box::new(work),
            if_down,
            is_deferrable: false,
            knowledge: Knowledge::default(),
            commit: None,
            on_behalf_of: None,
            swept: None,
            breaks: 0,
        };
        (step, receiver)
    }

    pub fn has_writes(&self) -> bool {
        self.commit.as_ref().is_some_and(|it| it.has_writes)
    }

    pub fn take_commit(&mut self) -> Box<Commit> {
        self.commit.take().expect("a step runs before it is sent")
    }

    /// A step of the link's own, which nobody waits for.
    pub fn own(if_down: IfDown, rule: impl Fn(&mut Ledger, Time) + Send + 'static) -> Pending {
        Pending::new(if_down, rule, |_, ()| ()).0
    }
}

impl<R, F, T, U> Work for Typed<R, F, T, U>
where
    R: Fn(&mut Ledger, Time) -> T + Send,
    F: FnOnce(&Store, T) -> U + Send,
    T: Send,
    U: Send,
{
    fn run(&mut self, ledger: &mut Ledger, now: Time) {
        self.result = Some((self.rule)(ledger, now));
    }

    fn complete(self: Box<Self>, store: &Store) {
        let result = (self.then)(store, self.result.expect("a step runs before it is sent"));
        self.reply.map(|it| it.send(Ok(result)));
    }

    fn fail(&mut self, down: Down) {
        self.reply.take().map(|it| it.send(Err(down)));
    }

    fn has_failed(&self) -> bool {
        self.reply.is_none()
    }
}

impl Outbox {
    pub fn push(&self, mut step: Pending) {
        let mut steps = self.steps.lock();
        if self.is_up() || step.if_down == IfDown::Wait {
            steps.push_back(step);
            drop(steps);
            self.changed.notify_one();
        } else {
            drop(steps);
            step.work.fail(Down { is_in_doubt: false });
        }
    }

    /// Those that are deferrable go to `deferred`, and are then no longer so.
    pub fn take(&self, most: usize, batch: &mut Vec<Pending>, deferred: &mut Vec<Pending>) {
        let mut steps = self.steps.lock();
        let count = steps.len().min(most);
        for mut step in steps.drain(..count) {
            match std::mem::take(&mut step.is_deferrable) {
                true => deferred.push(step),
                false => batch.push(step),
            }
        }
    }

    /// For steps that must come before the others.
    pub fn put_back(&self, earlier: impl DoubleEndedIterator<Item = Pending>) {
        let mut steps = self.steps.lock();
        earlier.rev().for_each(|step| steps.push_front(step));
    }

    pub fn ask_for_tending(&self) {
        self.wants_tending.store(true, Ordering::Relaxed);
        self.changed.notify_one();
    }

    pub fn take_wish_for_tending(&self) -> bool {
        self.wants_tending.swap(false, Ordering::Relaxed)
    }

    pub fn wants_tending(&self) -> bool {
        self.wants_tending.load(Ordering::Relaxed)
    }

    /// For a link that has nothing to do.
    pub async fn changed(&self) {
        #[cfg(test)]
        self.idle.notify_waiters();
        self.pushed().await;
    }

    pub async fn pushed(&self) {
        self.changed.notified().await;
    }

    pub fn is_up(&self) -> bool {
        *self.is_up.borrow()
    }

    pub async fn until_up(&self, is_up: bool) {
        let _ = self.is_up.subscribe().wait_for(|it| *it == is_up).await;
    }

    /// Returns whether that is a change.
    pub fn set_up(&self, is_up: bool) -> bool {
        let mut steps = self.steps.lock();
        let waits = |step: &Pending| is_up || step.if_down == IfDown::Wait;
        let failed: VecDeque<_>;
        (*steps, failed) = steps.drain(..).partition(waits);
        let was_up = self.is_up.send_replace(is_up);
        drop(steps);
        for mut step in failed {
            step.work.fail(Down { is_in_doubt: false });
        }
        was_up != is_up
    }
}
