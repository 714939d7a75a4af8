//! Gives a request its ticket.

use std::sync::Arc;

use super::look::{Look, Looking};
use super::step::{Backend, IfDown};
use super::{Down, Ledger, RunningJob, Slot, Store, Visit, waiters};
use crate::config::Route;
use crate::job::{self, Clearance, HandOver, Id, Phase, Refusal, Time};
use crate::message::{Chain, Message, Request, random_id};

/// What a client asks of its first request.
#[derive(Clone, Default)]
pub struct AdmitOptions {
    /// The request must be refused if no id can be had for it.
    pub needs_id: bool,
    /// Set if the client will not wait at all, or has a webhook, so that one step can also give it its id.
    pub id_at_once: Option<Arc<Chain>>,
    pub webhook: Option<Arc<str>>,
}

/// The request's first visit, and the slot of a job that it has started.
pub type Admission = Result<(Visit, Option<Slot>), Refusal>;

type Admitted = job::Admitted<Arc<Request>>;

impl Store {
    pub async fn admit(&self, request: &Arc<Request>, options: AdmitOptions) -> Admission {
        if self.0.redis.is_some() {
            match Box::pin(self.admit_to_redis(request, &options)).await {
                Some(admission) => return admission,
                None => self.note_served_alone(request),
            }
        }
        let is_written = options.id_at_once.is_some() || job::Request::claim(request).needs_store();
        if is_written && request.route.limits.is_journaled() {
            Box::pin(self.stage(Message::Request(request.clone()))).await;
        }
        let admission = self.admit_to(Backend::Memory, request, options).await;
        admission.unwrap_or(Err(Refusal::StoreDown))
    }

    /// Whether no id can be had just now for a request on this route.
    pub fn is_down_for(&self, route: &Route) -> bool {
        match self.redis_for(self.backend_of_route(route)) {
            Some(redis) => !redis.is_up(),
            None => self.in_memory(|state, _| state.ledger.rules().is_down_for(&route.limits)),
        }
    }

    /// Once Redis is back, it must doubt any download of this caller's that it has.
    fn note_served_alone(&self, request: &Arc<Request>) {
        let backend = self.backend_of_route(&request.route);
        let caller = job::Request::downloader(request);
        let (Some(redis), Some(caller)) = (self.redis_for(backend), caller) else {
            return;
        };
        if redis.in_hand().note_served_alone(caller) {
            let doubt = move |ledger: &mut Ledger, now| ledger.doubt_download_of(caller, now);
            let forget = move |store: &Store, ()| {
                (store.redis_for(backend)).inspect(|it| it.in_hand().forget_served_alone(caller));
            };
            drop(self.step_then(backend, IfDown::Wait, doubt, forget));
        }
    }

    /// `None` if this node is to serve the request alone.
    async fn admit_to_redis(
        &self,
        request: &Arc<Request>,
        options: &AdmitOptions,
    ) -> Option<Admission> {
        let backend = self.backend_of_route(&request.route);
        let (redis, claim) = (self.redis_for(backend)?, job::Request::claim(request));
        let needs_store = options.needs_id || claim.needs_store();
        // This is the last node and it is draining, so nobody would run a queued job.
        if self.phase() > Phase::Serving && !needs_store && !redis.has_peers().await {
            return None;
        }
        if claim.is_write {
            drop(self.step(Backend::Memory, move |ledger, _| ledger.note_write(&claim)));
        }
        let admission = async {
            redis
                .upload(&Message::Request(request.clone()), || self.now())
                .await?;
            self.admit_to(backend, request, options.clone()).await
        };
        match admission.await {
            Ok(admission) => Some(admission),
            Err(down) if down.is_in_doubt && claim.has_effects() => Some(Err(Refusal::InDoubt)),
            Err(_) => needs_store.then_some(Err(Refusal::StoreDown)),
        }
    }

    fn admit_to(
        &self,
        backend: Backend,
        request: &Arc<Request>,
        options: AdmitOptions,
    ) -> impl Future<Output = Result<Admission, Down>> + use<> {
        let (request, looking) = (request.clone(), Looking::new(waiters::new_id(), false));
        let has_effects = job::Request::claim(&request).has_effects();
        let promise = options
            .id_at_once
            .map(|chain| (self.id_in(backend, chain.new_id()), chain));
        let webhook = options.webhook;
        let admit = move |ledger: &mut Ledger, now| {
            if let (Some(url), Some(promise)) = (&webhook, &promise) {
                let admitted =
                    ledger.admit_with_webhook(&request, promise.clone(), url.clone(), now);
                return admitted.map(|it| (it, Some(Look::Naming)));
            }
            let admitted = ledger.admit(&request, now)?;
            let look = match promise.clone().filter(|_| admitted.may_get_id) {
                Some(promise) => Some(name_at_once(ledger, &admitted, promise, now)),
                // A call that is about to be made here will most likely be answered directly.
                None if admitted.call.is_some() => None,
                None => Some(looking.at(ledger, admitted.ticket, HandOver::Impossible, now)),
            };
            Ok((admitted, look))
        };
        self.step_then(
            backend,
            IfDown::FailIfFull,
            admit,
            move |store, admitted| {
                admitted.map(|(it, look)| store.begin(backend, it, look, looking, has_effects))
            },
        )
    }

    fn begin(
        &self,
        backend: Backend,
        admitted: Admitted,
        look: Option<Look>,
        looking: Looking,
        has_effects: bool,
    ) -> (Visit, Option<Slot>) {
        let mut visit = Visit::new(self, backend, admitted.ticket, looking, look);
        (visit.may_get_id, visit.has_effects) = (admitted.may_get_id, has_effects);
        visit.has_own_call = admitted.call.is_some();
        let slot = admitted.call.map(|it| Slot::new(self, backend, it));
        (visit, slot)
    }
}

fn name_at_once(
    ledger: &mut Ledger,
    admitted: &Admitted,
    (id, chain): (Id, Arc<Chain>),
    now: Time,
) -> Look {
    ledger.promise(admitted.ticket, id, chain);
    if ledger.id_clearance(admitted.ticket) != Clearance::Go {
        return Look::Naming;
    }
    ledger.send_away(admitted.ticket, now);
    Look::Named(id)
}

impl RunningJob {
    /// Admits a part of this batch, and gives its id. `None` if the batch must feed in no more.
    /// A part is promised work, so this outlasts an outage.
    pub async fn admit_part(
        &self,
        request: &Arc<Request>,
        chain: Arc<Chain>,
        index: u32,
    ) -> Option<(Admission, Id)> {
        let (store, backend) = (&self.store, self.backend);
        let id = store.id_in(backend, random_id());
        let (part, has_effects) = (
            (self.attempt, index),
            job::Request::claim(request).has_effects(),
        );
        loop {
            let looking = Looking::new(waiters::new_id(), false);
            let (own, chain) = (request.clone(), chain.clone());
            let admit = move |ledger: &mut Ledger, now| {
                // An earlier try, whose reply was lost, may have admitted it.
                let admitted = match ledger.attend(id, now) {
                    Some((ticket, _)) => Ok(Admitted {
                        ticket,
                        call: None,
                        may_get_id: true,
                    }),
                    None => ledger.admit_part(&own, part, (id, chain.clone()), now)?,
                };
                Some(admitted)
            };
            let begin = move |store: &Store, admitted: Option<Result<_, _>>| {
                Some(admitted?.map(|it| store.begin(backend, it, None, looking, has_effects)))
            };
            let admission = async {
                if let Some(redis) = store.redis_for(backend) {
                    redis
                        .upload(&Message::Request(request.clone()), || store.now())
                        .await?;
                }
                store
                    .step_then(backend, IfDown::FailIfFull, admit, begin)
                    .await
            };
            match admission.await {
                Ok(admission) => return Some((admission?, id)),
                Err(_) => store.recovery(backend).await,
            }
        }
    }
}
