//! A ticket's webhook, which is due from its job's end until it is delivered or given up.
//!
//! The webhook is the ticket's deadline. Whichever process finds it due takes a lease, by putting the
//! deadline off, and makes an attempt. If that process dies, the lease lapses and the webhook is due
//! again. An attempt is known by the number of failures before it.

use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Admitted, Ledger, Phase, Refusal, Report, Role, Status};
use crate::job::{Id, JobNumber, Note, RETRY_WINDOW, Request, TicketKey, Time};

pub const WEBHOOK_LEASE: Duration = Duration::from_secs(5);

#[derive(Clone, Serialize, Deserialize)]
pub struct Webhook {
    pub url: Arc<str>,
    pub failures: u32,
    /// No attempt begins before this, nor before the job's end.
    pub not_before: Time,
}

/// An attempt that this process has the lease for.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct WebhookAttempt {
    pub job: JobNumber,
    pub ticket: TicketKey,
    pub url: Arc<str>,
    pub failures: u32,
}

#[derive(Clone, Debug)]
pub enum WebhookOutcome {
    Delivered,
    Failed {
        cause: Arc<str>,
        /// `None` if the webhook is given up.
        retry_after: Option<Duration>,
    },
}

/// How a job's webhooks stand, for history.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum WebhookState {
    Pending,
    Delivered,
    Retrying,
    Failed,
}

impl WebhookOutcome {
    pub fn state(&self) -> WebhookState {
        match self {
            WebhookOutcome::Delivered => WebhookState::Delivered,
            WebhookOutcome::Failed {
                retry_after: Some(_),
                ..
            } => WebhookState::Retrying,
            WebhookOutcome::Failed { .. } => WebhookState::Failed,
        }
    }

    pub fn cause(&self) -> Option<&str> {
        match self {
            WebhookOutcome::Delivered => None,
            WebhookOutcome::Failed { cause, .. } => Some(cause),
        }
    }
}

impl WebhookState {
    pub const ALL: [WebhookState; 4] =
        [Self::Pending, Self::Delivered, Self::Retrying, Self::Failed];

    pub fn name(self) -> &'static str {
        match self {
            Self::Pending => "pending",
            Self::Delivered => "delivered",
            Self::Retrying => "retrying",
            Self::Failed => "failed",
        }
    }
}

impl<R: Request> Ledger<R> {
    /// The ticket has its id from the start, since the webhook will name it.
    pub fn admit_with_webhook(
        &mut self,
        request: &R,
        (id, chain): (Id, R::Chain),
        url: Arc<str>,
        now: Time,
    ) -> Result<Admitted<R>, Refusal> {
        let limits = request.limits();
        let would_be_lost =
            self.role == Role::Sole && self.phase > Phase::Serving && !limits.is_journaled();
        if self.is_down_for(limits) || would_be_lost {
            return Err(Refusal::StoreDown);
        }
        let admitted = self.admit(request, now)?;
        let webhook = Box::new(Webhook {
            url,
            failures: 0,
            not_before: now,
        });
        self.ticket(admitted.ticket)
            .change_extras(|it| it.webhook = Some(webhook));
        self.add_cached_to_history(self.tickets[&admitted.ticket].job, request);
        self.promise(admitted.ticket, id, chain);
        self.settle_ticket(admitted.ticket);
        Ok(admitted)
    }

    /// A cached result of a quick job is in no history yet, where its webhook could show.
    fn add_cached_to_history(&mut self, number: JobNumber, request: &R) {
        if let Some(ending) = self.jobs[&number].ending() {
            self.add_to_history(Report {
                has_webhook: true,
                is_delivered: Some(ending.collected),
                ..self.report(number, request, &ending.outcome, ending.at)
            });
        }
    }

    /// For a ticket whose deadline has passed.
    pub(super) fn lease_webhook(&mut self, key: TicketKey, now: Time) {
        let ticket = self.ticket(key);
        let attempt = ticket.webhook().map(|webhook| WebhookAttempt {
            job: ticket.job,
            ticket: key,
            url: webhook.url.clone(),
            failures: webhook.failures,
        });
        if let Some(attempt) = attempt {
            self.renew_webhook(&attempt, WEBHOOK_LEASE, now);
            self.effects.webhooks_due.push(attempt);
        }
    }

    pub fn renew_webhook(&mut self, attempt: &WebhookAttempt, lease: Duration, now: Time) {
        if let Some(webhook) = self.webhook_of(attempt) {
            webhook.not_before = now + lease;
            self.settle_ticket(attempt.ticket);
        }
    }

    /// What an attempt is to send. `None` if another attempt has ended in its place.
    pub fn webhook_status(
        &mut self,
        attempt: &WebhookAttempt,
        now: Time,
    ) -> Option<(Id, Status<R>)> {
        self.webhook_of(attempt)?;
        Some((
            self.ticket(attempt.ticket).id()?,
            self.status_of(attempt.ticket, now)?,
        ))
    }

    pub fn end_webhook(&mut self, attempt: &WebhookAttempt, outcome: WebhookOutcome, now: Time) {
        let Some(webhook) = self.webhook_of(attempt) else {
            return;
        };
        let key = attempt.ticket;
        match outcome {
            WebhookOutcome::Failed {
                retry_after: Some(delay),
                ..
            } => {
                (webhook.failures, webhook.not_before) = (webhook.failures + 1, now + delay);
            }
            WebhookOutcome::Failed { .. } => self.ticket(key).change_extras(|it| it.webhook = None),
            WebhookOutcome::Delivered => {
                // However late the receiver hears, it has time to fetch the result.
                let result_ttl = self.jobs[&self.tickets[&key].job].limits.result_ttl;
                let ticket = self.ticket(key);
                ticket.created =
                    (ticket.created).max(now - result_ttl.saturating_sub(RETRY_WINDOW));
                ticket.change_extras(|it| it.webhook = None);
            }
        }
        (self.effects.notes).push((attempt.job, Note::Webhook(outcome)));
        self.touch_ticket(key);
        self.settle_ticket(key);
    }

    fn webhook_of(&mut self, attempt: &WebhookAttempt) -> Option<&mut Webhook> {
        let ticket = self
            .has_ticket(attempt.ticket)
            .then(|| self.ticket(attempt.ticket))?;
        (ticket.extras.as_mut()?.webhook.as_deref_mut())
            .filter(|it| it.failures == attempt.failures)
    }
}
