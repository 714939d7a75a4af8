//! What Redis tells a node unasked: that a job it waits for has changed, or that it has been granted a slot.

use redis::{PushInfo, PushKind, Value};

use super::fault::Fault;
use super::link::Link;
use super::outbox::Pending;
use super::script::server_id;
use crate::job::{AttemptId, Interruption, JobNumber, Phase, Tables, Topic};
use crate::store::step::IfDown;

impl Link {
    pub fn accept_grant(&mut self, attempt: AttemptId, job: JobNumber) {
        self.partition().in_hand().take_slot(attempt, job);
        self.retries
            .push(Pending::own(IfDown::Wait, move |ledger, now| {
                let route = ledger
                    .rules()
                    .has_job(job)
                    .then(|| ledger.jobs[&job].claim.route);
                // The node may have begun to stop, or have lost the route, since the slot was granted.
                match ledger.phase == Phase::Serving
                    && route.is_none_or(|it| ledger.tables.limits(it).is_some())
                {
                    true => ledger.rules().start(attempt, job, now),
                    false => ledger
                        .rules()
                        .take_back(attempt, job, Interruption::Unsent, now),
                }
            }));
    }

    pub fn read_push(&mut self, push: Option<PushInfo>) -> Result<(), Fault> {
        let PushInfo { kind, data } = push.ok_or(Fault::Closed)?;
        match (kind, &*data) {
            (PushKind::Disconnection, _) => return Err(Fault::Closed),
            (PushKind::SUnsubscribe, _) => return Err(Fault::Moved(None)),
            (_, [_, Value::BulkString(message)]) => _ = self.read_notification(message),
            _ => {}
        }
        Ok(())
    }

    fn read_notification(&mut self, message: &[u8]) -> Option<()> {
        let (store, mut parts) = (self.store.clone(), message.splitn(2, |it| *it == b' '));
        let wakers = match (parts.next()?, parts.next()) {
            (b"woken", Some(packed)) => {
                let (topics, aborted): (Vec<Topic>, Vec<AttemptId>) =
                    rmp_serde::from_slice(packed).ok()?;
                aborted
                    .into_iter()
                    .for_each(|it| self.partition().in_hand().abort(it));
                store.0.waiters.lock().take(&topics)
            }
            (b"moved", _) => {
                store.wake_queue_watchers();
                return None;
            }
            (b"granted", Some(slot)) => {
                let mut words = str::from_utf8(slot).ok()?.split(' ');
                let mut number = || words.next()?.parse().ok();
                let (attempt, job) = (AttemptId(number()?), JobNumber(number()?));
                (self.partition().in_hand()).note_server(attempt, server_id(words.next()?));
                self.accept_grant(attempt, job);
                return None;
            }
            _ => {
                self.partition().tend_soon();
                return None;
            }
        };
        wakers.into_iter().for_each(std::task::Waker::wake);
        Some(())
    }
}
