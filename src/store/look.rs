//! One look at a ticket, which is part of a step.

use std::sync::Arc;

use super::{Answer, Ledger};
use crate::job::{self, HandOver, Id, TicketKey, Time, Topic, WaiterId};
use crate::message::Response;

/// A socket takes this much in one write, and no download this small can be resumed.
const SMALL_RESULT: u64 = 8 << 10;

/// What a step found.
pub enum Look {
    /// No outcome yet. The waiter is listed.
    Waiting,
    /// The step has ended the visit with this.
    Answered(Answer),
    /// The result's body must be read from the store before the ticket lets go of it.
    Unread(Arc<Response>),
    HandOver,
    /// The step has ended the visit, and the client must be told to come back.
    SentAway,
    /// The ticket has an id that may not leave yet.
    Naming,
    /// The step has given the ticket this id, and has ended the visit.
    Named(Id),
    /// The store has no such ticket.
    Gone,
}

/// Who is looking at a ticket.
#[derive(Clone, Copy)]
pub struct Looking {
    pub waiter: WaiterId,
    pub is_peek: bool,
    pub is_padded: bool,
    /// A small result counts as delivered in the step that collects it, which saves a step.
    pub confirms_small: bool,
}

impl Looking {
    pub fn new(waiter: WaiterId, is_peek: bool) -> Looking {
        Looking {
            waiter,
            is_peek,
            is_padded: false,
            confirms_small: false,
        }
    }

    pub fn at(self, ledger: &mut Ledger, key: TicketKey, how: HandOver, now: Time) -> Look {
        self.for_outcome(ledger, key, now).unwrap_or_else(|| {
            if ledger.should_hand_over(key, how) {
                return Look::HandOver;
            }
            ledger.watch(Topic::Ticket(key), self.waiter);
            Look::Waiting
        })
    }

    /// Collects nothing. [`Look::HandOver`] means that the client should follow its redirect now.
    pub fn while_redirected(self, ledger: &mut Ledger, key: TicketKey) -> Look {
        if !ledger.await_redirected(key) && !ledger.should_hand_over(key, HandOver::WithError) {
            ledger.watch(Topic::Ticket(key), self.waiter);
            return Look::Waiting;
        }
        match ledger.has_ticket(key).then(|| ledger.outcome_for(key)) {
            Some(Some(Ok(response))) if response.is_unread() => Look::Unread(response.into_inner()),
            _ => Look::HandOver,
        }
    }

    pub fn for_outcome(self, ledger: &mut Ledger, key: TicketKey, now: Time) -> Option<Look> {
        if !ledger.has_ticket(key) {
            return Some(Look::Gone);
        }
        match ledger.outcome_for(key)? {
            Ok(response) if response.is_unread() && !self.is_peek => {
                Some(Look::Unread(response.into_inner()))
            }
            _ => {
                if self.is_padded {
                    ledger.forbid_resume(key);
                }
                let mut answer = ledger.collect(key, self.is_peek, now)?;
                let is_done = self.confirms_small && answer.outcome.as_deref().is_ok_and(is_small);
                if let Some(delivery) = answer.receipt.take_if(|_| is_done) {
                    ledger.delivered(delivery, now);
                }
                Some(Look::Answered(answer))
            }
        }
    }
}

/// A cookie's delivery shortens its id's life, so that must be real.
fn is_small(response: &Arc<Response>) -> bool {
    job::Response::len(response).is_some_and(|it| it <= SMALL_RESULT)
        && !job::Response::sets_cookie(response)
}
