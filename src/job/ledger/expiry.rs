//! How long each record lives, and what goes first when room runs out.

use super::finish::was_not_done;
use super::records::{Deadlines, Ending, Medium, Pickup, State};
use super::{Item, Ledger, Source};
use crate::job::{
    Doubt, FailureKind, JobNumber, Join, Name, RETRY_WINDOW, Request, Response, TicketKey, Time,
    Work,
};

impl<R: Request> Ledger<R> {
    /// Acts on a record whose deadline has passed, or whose route's settings have changed.
    pub fn expire(&mut self, item: Item, now: Time) {
        match item {
            Item::Ticket(key) if self.has_ticket(key) => {
                let ticket = self.ticket(key);
                match ticket.deadlines.due.is_some_and(|due| due <= now) {
                    true if ticket.webhook().is_some() => self.lease_webhook(key, now),
                    true => {
                        self.note_expiry(key);
                        self.set_pickup(key, Pickup::Missed);
                        self.withdraw(key, now);
                    }
                    false => {}
                }
            }
            Item::Job(number) if self.has_job(number) => {
                let is_queued = self.job(number).is_queued();
                match is_queued
                    .then(|| self.reason_not_to_send(number, now))
                    .flatten()
                {
                    Some(reason) => self.end(number, Err(reason.into()), None, now),
                    None => self.settle_job(number, now),
                }
            }
            Item::Ticket(_) | Item::Job(_) => {}
        }
    }

    /// Gives up a record that is spare, to make room.
    pub fn evict(&mut self, item: Item, now: Time) {
        match item {
            Item::Ticket(key) => self.withdraw(key, now),
            // A keyed job stays behind without its result, so that its repeat is not sent.
            Item::Job(number) if self.drop_result(number) => self.settle_job(number, now),
            Item::Job(number) => self.remove_job(number),
        }
    }

    /// Ends a ticket's id, and with it the ticket unless it is being visited.
    pub fn withdraw(&mut self, key: TicketKey, now: Time) {
        if self.has_ticket(key) {
            let number = self.ticket(key).job;
            self.revoke(key);
            self.settle_ticket(key);
            self.settle_job(number, now);
        }
    }

    /// For an id that its client was never told. A webhook will still tell it.
    pub fn withdraw_untold(&mut self, key: TicketKey, now: Time) {
        if self.has_ticket(key) && self.ticket(key).webhook().is_none() {
            self.withdraw(key, now);
        }
    }

    /// Returns whether there was a response to drop.
    fn drop_result(&mut self, number: JobNumber) -> bool {
        self.forget_downloads(number, |_| true);
        let Some(ending) = self
            .job(number)
            .ending_mut()
            .filter(|it| it.outcome.is_ok())
        else {
            return false;
        };
        // A restart goes by the outcome to see whether the job's Idempotency-Key may be tried again.
        let stand_in = match was_not_done(&ending.outcome) {
            true => FailureKind::Unreachable,
            false => FailureKind::Evicted,
        };
        let result = std::mem::replace(&mut ending.outcome, Err(stand_in.into()));
        self.effects.discarded.extend(result.ok());
        self.touch_job(number);
        true
    }

    /// Removes a ticket that has neither an id nor a visit, or else schedules its expiry.
    pub(super) fn settle_ticket(&mut self, key: TicketKey) {
        if !self.has_ticket(key) {
            return;
        }
        let deadlines = self.ticket_deadlines(key);
        let ticket = self.ticket(key);
        let old = std::mem::replace(&mut ticket.deadlines, deadlines);
        let (number, is_needed) = (ticket.job, ticket.promise.is_some() || ticket.is_visited());
        self.tables.schedule(Item::Ticket(key), &old, &deadlines);
        if is_needed {
            return self.update_pickup(key);
        }
        self.tickets.remove(&key);
        self.job(number).tickets.remove(key);
    }

    fn ticket_deadlines(&self, key: TicketKey) -> Deadlines {
        let ticket = &self.tickets[&key];
        let job = &self.jobs[&ticket.job];
        match &job.state {
            _ if ticket.promise.is_none() || ticket.part().is_some() => Deadlines::default(),
            State::Queued { .. } | State::Running { .. } | State::Awaiting => Deadlines::default(),
            State::Ended(ending) if let Some(webhook) = ticket.webhook() => {
                until(webhook.not_before.max(ending.at))
            }
            State::Dormant => until(job.created + job.limits.result_ttl),
            // An untaken stream holds a slot and an upstream connection.
            State::Ended(ending) if ending.response_is(Response::is_live) => {
                until(ending.at + RETRY_WINDOW)
            }
            State::Ended(ending) => {
                let expires = ending.at.max(ticket.created) + job.limits.result_ttl;
                let spare = ticket.delivered.map(|at| at + RETRY_WINDOW);
                Deadlines {
                    due: Some(
                        self.cookie_expires(key)
                            .map_or(expires, |it| it.min(expires)),
                    ),
                    spare: spare.map(|from| (from, medium(ending))),
                }
            }
        }
    }

    /// When an id ends early, because its result has given a cookie away.
    pub(super) fn cookie_expires(&self, key: TicketKey) -> Option<Time> {
        let ticket = &self.tickets[&key];
        // A replay has no `Set-Cookie`, and nor has a page that a browser fetches again.
        let has_cookie = ticket.source != Source::Replay
            && !ticket.is_page()
            && self.jobs[&ticket.job].response()?.sets_cookie();
        Some(ticket.delivered.filter(|_| has_cookie)? + RETRY_WINDOW)
    }

    /// Ends a job that is overdue, removes one that nothing needs, or schedules its next deadline.
    pub(super) fn settle_job(&mut self, number: JobNumber, now: Time) {
        let Some(job) = self.jobs.get_mut(&number) else {
            return;
        };
        let (has_tickets, not_before) = (!job.tickets.is_empty(), job.not_before());
        if let State::Queued { abandoned } = &mut job.state {
            *abandoned = (!has_tickets).then(|| abandoned.unwrap_or(now));
        }
        let deadlines = match (self.fails_at(number), &self.jobs[&number].state) {
            (Some((due, reason)), _) if due <= now => {
                return self.end(number, Err(reason.into()), None, now);
            }
            _ if not_before.is_some_and(|it| it <= now) => return self.take_place(number, now),
            (Some((due, _)), _) => Some(until(not_before.map_or(due, |it| it.min(due)))),
            (None, State::Ended(_)) => self.settle_ended(number, now),
            (None, State::Dormant) if !has_tickets => None,
            (None, _) => Some(Deadlines::default()),
        };
        match deadlines {
            Some(deadlines) => self.schedule_job(number, deadlines),
            None => self.remove_job(number),
        }
    }

    /// When a job that waits for its turn or its callback is given up, and why.
    fn fails_at(&self, number: JobNumber) -> Option<(Time, FailureKind)> {
        let job = &self.jobs[&number];
        let abandoned = match job.state {
            State::Queued { abandoned } => abandoned,
            State::Awaiting => {
                let due = job.started.unwrap_or(job.created) + self.limits(number).timeout;
                return Some((due, FailureKind::TimedOut));
            }
            _ => return None,
        };
        let timeout =
            (job.gives_up()).unwrap_or_else(|| job.created + self.limits(number).queue_timeout);
        let cancelled = match job.claim.join {
            Join::Never => abandoned,
            Join::Read { .. } => abandoned.map(|at| at + RETRY_WINDOW),
            Join::Keyed { .. } => None,
        };
        Some(match cancelled {
            Some(at) if at < timeout => (at, FailureKind::Cancelled),
            _ => (timeout, FailureKind::QueueTimeout),
        })
    }

    /// Why a queued job must end instead of being sent, if it must.
    pub(super) fn reason_not_to_send(
        &mut self,
        number: JobNumber,
        now: Time,
    ) -> Option<FailureKind> {
        let job = &self.jobs[&number];
        let may_rerun = job.claim.work == Work::Call && self.limits(number).rerun_interrupted;
        if job.claim.runs_once()
            && !may_rerun
            && (job.is_suspect || self.tables.doubt(number) == Doubt::Unresolvable)
        {
            return Some(FailureKind::Interrupted);
        }
        let overdue = self.fails_at(number).filter(|(due, _)| *due <= now);
        overdue.map(|(_, reason)| reason)
    }

    /// An ended job's deadlines, or `None` if nothing needs it any more.
    fn settle_ended(&mut self, number: JobNumber, now: Time) -> Option<Deadlines> {
        let has_parts = self.job(number).claim.work == Work::Batch;
        if has_parts && self.release_parts(number, now) {
            return Some(until(now));
        }
        self.forget_downloads(number, |it| it.until <= now);
        let job = &self.jobs[&number];
        let (ending, has_tickets) = (job.ending()?, !job.tickets.is_empty());
        if let Some(listed_until) = self.listed_until(number).filter(|it| now < *it) {
            let spare = spare_from(job.claim.join, ending).filter(|_| !has_tickets);
            return Some(Deadlines {
                due: Some(listed_until),
                spare: spare.map(|from| (from, medium(ending))),
            });
        }
        let (ended, expires) = (ending.at, ending.at + job.limits.result_ttl);
        let expects_repeats = job.claim.work == Work::Callback && now < expires;
        let resumable_until = ending.downloads.iter().map(|it| it.until).min();
        let spare = (!has_tickets).then_some((ended + RETRY_WINDOW, medium(ending)));
        self.unlist(number);
        if resumable_until.is_some() {
            return Some(Deadlines {
                due: resumable_until,
                spare,
            });
        }
        if has_tickets {
            return Some(Deadlines::default());
        }
        // Only its tokens are left, so that a repeated callback is still known.
        expects_repeats.then(|| {
            self.drop_result(number);
            Deadlines {
                due: Some(expires),
                spare: Some((ended + RETRY_WINDOW, Medium::Memory)),
            }
        })
    }

    /// Until when a new request could still be given an ended job's outcome.
    fn listed_until(&self, number: JobNumber) -> Option<Time> {
        let job = &self.jobs[&number];
        let (ending, result_ttl) = (
            job.ending().filter(|_| job.is_listed)?,
            job.limits.result_ttl,
        );
        if let Join::Keyed { .. } = job.claim.join {
            return Some(ending.at + result_ttl);
        }
        let pick_up = (!ending.collected).then_some(RETRY_WINDOW.min(result_ttl));
        let span = (pick_up.unwrap_or_default()).max(ending.cached_for(&self.limits(number)));
        let reused_until = ending.is_reusable().then(|| ending.at + span);
        reused_until.max(ending.expected_until())
    }

    /// Keeps later requests from finding a job's key or its result.
    pub(super) fn unlist(&mut self, number: JobNumber) {
        let job = self.job(number);
        if !std::mem::take(&mut job.is_listed) {
            return;
        }
        let is_for_one = job.ending().is_some_and(Ending::is_for_one);
        match job.claim.join {
            Join::Never => {}
            Join::Keyed { key, rules, .. } => {
                self.tables.unlist(Name::Key(key), number);
                self.tables.set_key_rules(rules, number, false);
            }
            Join::Read { key, .. } => {
                self.tables.unlist(Name::Ready(key), number);
                // No retry can take the result now, so its ticket never has to call again.
                if is_for_one {
                    for key in self.tickets_of(number) {
                        self.ticket(key).request = None;
                    }
                }
            }
        }
    }

    fn schedule_job(&mut self, number: JobNumber, deadlines: Deadlines) {
        let old = std::mem::replace(&mut self.job(number).deadlines, deadlines);
        self.tables.schedule(Item::Job(number), &old, &deadlines);
    }

    pub(super) fn remove_job(&mut self, number: JobNumber) {
        self.touch_job(number);
        self.unlist(number);
        self.forget_downloads(number, |_| true);
        let job = self.jobs.remove(&number).expect("the step has found it");
        (self.tables).schedule(Item::Job(number), &job.deadlines, &Deadlines::default());
        if let Join::Read { .. } = job.claim.join {
            self.tables.track_read(job.claim.scopes, false);
        }
        for name in job.tokens.iter().flat_map(|it| it.names()) {
            self.tables.unlist(name, number);
        }
        if let State::Ended(ending) = job.state {
            self.effects.discarded.extend(ending.outcome.ok());
        }
    }
}

fn until(due: Time) -> Deadlines {
    Deadlines {
        due: Some(due),
        spare: None,
    }
}

fn medium(ending: &Ending<impl Response>) -> Medium {
    match ending.response_is(Response::is_on_disk) {
        true => Medium::Disk,
        false => Medium::Memory,
    }
}

/// From when a result that no ticket needs may be evicted.
fn spare_from(join: Join, ending: &Ending<impl Response>) -> Option<Time> {
    ending.outcome.as_ref().ok()?;
    match join {
        Join::Read { .. } if ending.collected => Some(ending.at),
        Join::Read { .. } => Some(ending.at + RETRY_WINDOW),
        Join::Keyed { .. } | Join::Never => ending.delivered.map(|at| at + RETRY_WINDOW),
    }
}
