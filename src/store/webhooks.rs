//! The steps of an attempt at a webhook.

use std::time::Duration;

use tokio::sync::{Mutex, mpsc};

use super::step::IfDown;
use super::{Ledger, Status, Store};
use crate::job::{Id, WebhookAttempt, WebhookOutcome};

/// The attempts that steps have leased to this process. Each ticket has one at a time.
pub struct DueWebhooks {
    sender: mpsc::UnboundedSender<WebhookAttempt>,
    receiver: Mutex<mpsc::UnboundedReceiver<WebhookAttempt>>,
}

impl DueWebhooks {
    pub fn new() -> DueWebhooks {
        let (sender, receiver) = mpsc::unbounded_channel();
        let receiver = receiver.into();
        DueWebhooks { sender, receiver }
    }

    pub fn push(&self, attempt: WebhookAttempt) {
        drop(self.sender.send(attempt));
    }
}

impl Store {
    pub async fn next_webhook(&self) -> Option<WebhookAttempt> {
        self.0.webhooks.receiver.lock().await.recv().await
    }

    pub fn renew_webhook(&self, attempt: &WebhookAttempt, lease: Duration) {
        let (backend, attempt) = (self.backend_of_job(attempt.job), attempt.clone());
        let renew = move |ledger: &mut Ledger, now| ledger.renew_webhook(&attempt, lease, now);
        drop(self.step(backend, renew));
    }

    /// Waits until the job's end is on disk. `None` if the store is down, or wants the attempt no more.
    pub async fn webhook_status(&self, attempt: &WebhookAttempt) -> Option<(Id, Status)> {
        self.clear_end(attempt.job).await;
        let (backend, attempt) = (self.backend_of_job(attempt.job), attempt.clone());
        let look = move |ledger: &mut Ledger, now| ledger.webhook_status(&attempt, now);
        self.step(backend, look).await.ok()?
    }

    /// Outlasts an outage of the store.
    pub async fn end_webhook(&self, attempt: &WebhookAttempt, outcome: WebhookOutcome) {
        let (backend, attempt) = (self.backend_of_job(attempt.job), attempt.clone());
        let end =
            move |ledger: &mut Ledger, now| ledger.end_webhook(&attempt, outcome.clone(), now);
        let _ = (self.step_then(backend, IfDown::Wait, end, |_, ()| ())).await;
    }
}
