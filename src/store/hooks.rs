//! What an upstream can do to a job that it knows by a token.

use std::sync::Arc;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;

use super::{Down, Ledger, Store};
use crate::config::Route;
use crate::job::{self, Claim, JobNumber, Name, Progress, RouteId, Token};
use crate::message::{Message, RequestId, Response};

pub struct Callee {
    /// `None` once the job has ended.
    pub route: Option<Arc<Route>>,
    pub route_id: RouteId,
    /// The job has no vendor, whose callbacks would count only with its secret.
    pub takes_own_callback: bool,
    pub job: JobNumber,
    pub request_id: Option<RequestId>,
    claim: Option<Claim>,
    token: Name,
}

impl Store {
    /// A vendor's token does not say which partition has its job, so all are asked.
    pub async fn find(&self, token: Token<'_>) -> Result<Option<Callee>, Down> {
        let token = token.name();
        let look = |backend| self.step(backend, move |ledger, _| ledger.callee(token));
        let mut looks = FuturesUnordered::from_iter(self.backends().into_iter().map(look));
        let mut otherwise = Ok(None);
        while let Some(found) = looks.next().await {
            match found {
                Ok(Some(callee)) => {
                    return Ok(Some(Callee {
                        request_id: match (&callee.request, &callee.chain) {
                            (Some(request), _) => request.head.request_id.clone(),
                            (None, chain) => chain.as_ref().and_then(|it| it.request_id.clone()),
                        },
                        claim: callee.request.as_ref().map(job::Request::claim),
                        route: callee.request.map(|it| it.route.clone()),
                        route_id: match callee.chain {
                            Some(chain) if callee.route == RouteId::default() => chain.route.id,
                            _ => callee.route,
                        },
                        takes_own_callback: callee.takes_own_callback,
                        token,
                        job: callee.job,
                    }));
                }
                Ok(None) => {}
                Err(down) => otherwise = Err(down),
            }
        }
        otherwise
    }

    pub async fn report_progress(&self, callee: &Callee, progress: Progress) -> Result<(), Down> {
        let (job, progress) = (callee.job, Arc::new(progress));
        let report = move |ledger: &mut Ledger, _| ledger.report_progress(job, progress.clone());
        self.step(self.backend_of_job(job), report).await
    }

    /// Ends a job with its callback, which is `None` for a repeat. Returns once that is safe, or
    /// with false if it cannot be.
    pub async fn call_back(&self, callee: &Callee, response: Option<Arc<Response>>) -> bool {
        if let Some(response) = response {
            let backend = self.backend_of_job(callee.job);
            if let Some(claim) = callee.claim {
                self.share_write(claim, backend).settled().await;
            }
            let is_stored = match self.redis_for(backend) {
                Some(redis) => redis
                    .upload(&Message::Response(response.clone()), || self.now())
                    .await
                    .is_ok(),
                None => self.stage_result(callee.job, &response).await,
            };
            let token = callee.token;
            let end =
                move |ledger: &mut Ledger, now| ledger.call_back(token, response.clone(), now);
            if !is_stored || self.step(backend, end).await.is_err() {
                return false;
            }
        }
        self.clear_end(callee.job).await
    }
}
