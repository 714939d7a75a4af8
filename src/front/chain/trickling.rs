//! The two ways in which a hold goes on after its response has begun.

use std::time::Duration;

use http::Response;
use http_body_util::BodyExt;
use tokio::time::{Instant, timeout_at};

use super::{Hold, NO_LIMIT};
use crate::config::{Pad, RedirectBody};
use crate::front::reply::Outgoing;
use crate::front::{pad, spans, trickle};
use crate::job::{HandOver, Id};
use crate::message::{Body, BoxError, RequestId};
use crate::store::Promise;

impl Hold {
    /// Whether the next redirect is the client's last, and is worth trickling.
    pub(super) fn trickles_redirect(&self) -> bool {
        self.trickling.redirect_body != RedirectBody::Ignored
            && self.chain.redirect_budget.max_redirects == Some(self.hops() + 1)
    }

    /// How long a request that cannot be redirected is held before it is padded, if it may be.
    pub(super) fn pad_after(&self) -> Option<Duration> {
        let may_pad = self.trickling.may_pad && self.accept_after.is_none();
        let hold = self.chain.route.gateway.usual_hold().filter(|_| may_pad)?;
        Some(self.chain.redirect_budget.cap(hold))
    }

    /// Sends `redirect` now, and ends its body when the job ends.
    pub(super) fn trickle_redirect(mut self: Box<Self>, mut redirect: Response<Body>) -> Outgoing {
        self.front.engine.metrics.trickled_redirects.inc();
        self.visit.begin_redirect();
        let text = std::mem::take(redirect.body_mut());
        let interval = self.trickle_interval(self.trickling.redirect_body);
        trickle::trickle(&mut redirect, interval, async move {
            let _ = timeout_at(self.trickle_deadline(), self.visit.until_worth_following()).await;
            self.visit.send_away();
            self.hang_up.disarm();
            Ok(text)
        });
        redirect.into()
    }

    /// The id for a padded response. It is only a convenience, so a slow store is not waited for.
    pub(super) async fn promise_before_cut(&mut self) -> Promise {
        let longest = self.chain.route.gateway.longest_hold();
        let deadline = self.arrived + longest.unwrap_or_default();
        let promise = timeout_at(deadline.into(), self.visit.promise(&self.chain));
        promise.await.unwrap_or(Promise::Refused)
    }

    pub(super) fn pad(mut self: Box<Self>, id: Option<Id>) -> Outgoing {
        self.front.engine.metrics.padded.inc();
        let route = self.chain.route.clone();
        let pad = route.pad.clone().expect("only a route with `pad` pads");
        let result_url = id.map(|id| self.front.urls(&self.chain, id).below("result"));
        let mut response = pad::head(&pad, result_url, self.chain.has_effects(), &self.cors);
        let interval = self.trickle_interval(RedirectBody::Ignored);
        trickle::trickle(&mut response, interval, async move {
            let rest = self.padded_result(&pad).await;
            self.hang_up.disarm();
            let (front, chain) = (self.front.clone(), self.chain.clone());
            let note_abort = move |cause: BoxError| {
                front.engine.metrics.pad_aborts.inc();
                let (path, text) = (route.path_to_show(&chain.target), cause.to_string());
                tracing::warn!(
                    request_id = chain.request_id.as_ref().map(RequestId::to_string),
                    route = route.name,
                    path = &*path,
                    cause = text,
                    "a padded response was aborted"
                );
                cause
            };
            let body = rest.map_err(&note_abort)?;
            Ok(Body::stream(body.map_err(note_abort)))
        });
        response.into()
    }

    async fn padded_result(&mut self, pad: &Pad) -> Result<Body, BoxError> {
        self.visit.is_padded = true;
        let deadline = self.trickle_deadline();
        let cause = match timeout_at(deadline, self.visit.answer(HandOver::WithError)).await {
            Ok(Some(answer)) => {
                self.front.count_answer(&self.chain.route, &answer);
                let span = self.front.begin_delivery(&self.chain, &answer);
                let rest =
                    pad::rest(pad, &answer, self.visit.receipt(&answer, &self.chain)).await?;
                return Ok(match span {
                    Some(mut span) => {
                        span.set_status(200);
                        spans::with_body(*span, rest)
                    }
                    None => rest,
                });
            }
            Ok(None) => "the process is stopping, and the job goes on",
            Err(_) => "the wait reached max_wait or gateway_timeout, and the job goes on",
        };
        self.visit.send_away();
        Err(cause.into())
    }

    fn trickle_interval(&self, body: RedirectBody) -> Duration {
        let hold = self.chain.redirect_budget.cap(self.chain.route.hold);
        self.chain.route.gateway.trickle_interval(hold, body)
    }

    fn trickle_deadline(&self) -> Instant {
        let limits = [self.chain.route.gateway.longest_trickle(), self.wait_left()];
        (self.arrived + limits.into_iter().flatten().fold(NO_LIMIT, Duration::min)).into()
    }
}
