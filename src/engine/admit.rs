//! A request's admission, after which its job's call may run in the request's own task.

use std::sync::Arc;
use std::time::Instant;

use super::{Call, Engine};
use crate::job::{Deliverable, Refusal, Work};
use crate::message::{Body, Request, ResponseHead};
use crate::store::{AdmitOptions, Observer, Slot, Visit};

/// The call of a job that its request has just started. Dropping this gives the call a task of its own.
pub struct DirectCall(Option<Call>);

impl Engine {
    pub async fn admit(
        self: &Arc<Self>,
        request: &Arc<Request>,
        options: AdmitOptions,
    ) -> Result<(Visit, DirectCall), Refusal> {
        let (visit, slot) = self.store.admit(request, options).await?;
        let may_run_here =
            request.route.work() == Work::Call && !slot.as_ref().is_some_and(Slot::must_prepare);
        let call = DirectCall(slot.map(|slot| Call::new(self, slot)));
        Ok((visit, if may_run_here { call } else { DirectCall(None) }))
    }

    /// Makes a call in a task of its own.
    pub fn start_call(self: &Arc<Self>, slot: Slot) {
        self.clone().start(slot);
    }
}

impl DirectCall {
    /// Makes the call in this task, for as long as `deadline` allows. Returns the response if it came
    /// in time and nobody else can want it.
    pub async fn run(
        &mut self,
        visit: &mut Visit,
        deadline: Instant,
    ) -> Option<Deliverable<(ResponseHead, Body)>> {
        let response = self.0.as_mut()?.run_directly(visit, deadline).await?;
        self.0 = None;
        Some(response)
    }
}

impl Drop for DirectCall {
    fn drop(&mut self) {
        if let Some(call) = self.0.take() {
            call.detach();
        }
    }
}
