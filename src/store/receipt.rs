//! Tells the store whether a result's last byte was written.

use super::incidents::UndeliveredWrite;
use super::step::Backend;
use super::{Answer, Store};
use crate::job::Delivery;

/// Dropping it unconfirmed means that the client did not get the whole answer.
pub struct Receipt {
    store: Store,
    backend: Backend,
    delivery: Option<Delivery>,
    /// For a write whose client cannot ask again.
    if_undelivered: Option<Box<UndeliveredWrite>>,
}

impl Receipt {
    /// `None` if there would be nothing to tell either way.
    pub(super) fn new(
        store: &Store,
        backend: Backend,
        delivery: Option<Delivery>,
        answer: &Answer,
    ) -> Option<Receipt> {
        let if_undelivered = (answer.if_undelivered.as_deref()).map(|it| Box::new(it.into()));
        (delivery.is_some() || if_undelivered.is_some()).then(|| Receipt {
            store: store.clone(),
            backend,
            delivery,
            if_undelivered,
        })
    }

    /// For a range that has the result's last byte, and may not be the last that its client asks for.
    pub fn for_tail(mut self) -> Receipt {
        self.delivery
            .iter_mut()
            .for_each(|it| it.is_only_tail = true);
        self
    }

    pub fn confirm(mut self) {
        self.if_undelivered = None;
        if let Some(delivery) = self.delivery {
            (self.store).post(self.backend, move |ledger, now| {
                ledger.delivered(delivery, now);
            });
        }
    }
}

impl Drop for Receipt {
    fn drop(&mut self) {
        if let Some(write) = self.if_undelivered.take() {
            self.store.note_undelivered(self.backend, *write);
        }
    }
}
