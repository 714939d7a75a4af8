//! One look at a ticket, which is part of a step.

use std::sync::Arc;

use super::{Answer, Ledger};
use crate::job::{HandOver, Id, TicketKey, Time, Topic, WaiterId};
use crate::message::Response;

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
}

impl Looking {
    pub fn new(waiter: WaiterId, is_peek: bool) -> Looking {
        Looking { waiter, is_peek }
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

    pub fn for_outcome(self, ledger: &mut Ledger, key: TicketKey, now: Time) -> Option<Look> {
        if !ledger.has_ticket(key) {
            return Some(Look::Gone);
        }
        match ledger.outcome_for(key)? {
            Ok(response) if response.is_unread() && !self.is_peek => {
                Some(Look::Unread(response.into_inner()))
            }
            _ => ledger.collect(key, self.is_peek, now).map(Look::Answered),
        }
    }
}
