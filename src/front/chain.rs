//! One hold of a chain: how long it lasts, and what the client is told when it ends unanswered.

use std::sync::Arc;
use std::time::{Duration, Instant};

use http::header::{self, HeaderValue};
use http::{Response, StatusCode};

use super::cors::Cors;
use super::links::Wait;
use super::problem::Problem;
use super::send_back::{self, ClientKey};
use super::{Front, Outgoing, Reply, deliver, page, status};
use crate::engine::{Answer, Promise, Visit};
use crate::job::Id;
use crate::message::{Body, Chain, url};
use crate::metrics::HangUpGuard;

pub struct Hold {
    front: &'static Front,
    visit: Visit,
    /// Dropped after `visit`, so that the store hears of a hang-up before it is counted.
    hang_up: HangUpGuard,
    pub chain: Arc<Chain>,
    cors: Cors,
    arrived: Instant,
    /// `None` on a chain's first request.
    pub returning: Option<Returning>,
    /// Held as in `block` mode, because the store is down, the process is stopping, or the client
    /// was sent back here for its result.
    pub gets_no_id: bool,
    /// The client knows the job API, and wants a 202 after this long.
    pub accept_after: Option<Duration>,
    /// A person is looking, so the progress page takes the place of JSON.
    pub is_navigation: bool,
    /// The `Set-Cookie` that goes out with a page load's id, or on a hop with its result.
    pub cookie: Option<Box<HeaderValue>>,
}

#[derive(Clone, Copy)]
pub struct Returning {
    pub id: Id,
    pub link: Wait,
    pub client: ClientKey,
    pub is_head: bool,
    pub is_conditional: bool,
    /// A browser is fetching a page's result for the second time.
    pub has_had_page: bool,
}

/// What ends a hold that gets no answer.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Ending {
    Redirect,
    StillRunning,
    Accepted,
}

impl Hold {
    pub fn new(
        front: &'static Front,
        visit: Visit,
        chain: Arc<Chain>,
        cors: Cors,
        arrived: Instant,
    ) -> Hold {
        Hold {
            front,
            gets_no_id: visit.is_returning(),
            visit,
            hang_up: HangUpGuard::new(&front.engine.metrics),
            cookie: None,
            accept_after: None,
            is_navigation: chain.is_navigation,
            chain,
            cors,
            arrived,
            returning: None,
        }
    }

    pub fn reply(mut self) -> Reply {
        Reply::Held(Box::pin(async move {
            let mut is_refused = false;
            loop {
                // Every held request pays for this future, so it keeps nothing that only its end needs.
                let parting = {
                    let waited = match is_refused && self.visit.is_shared() {
                        true => Box::pin(self.wait_for_store()).await,
                        false => self.wait(!is_refused).await,
                    };
                    Box::pin(self.part(waited))
                };
                if let Some(outgoing) = parting.await {
                    self.hang_up.disarm();
                    return outgoing;
                }
                (self.gets_no_id, is_refused) = (true, true);
            }
        }))
    }

    /// Waits with no id, but only until it is worth asking the shared store for one again.
    async fn wait_for_store(&mut self) -> Result<Answer, Ending> {
        let (engine, ending) = (self.front.engine, self.usual_ending());
        tokio::select! {
            biased;
            waited = self.wait(false) => waited,
            () = engine.recovery() => Err(ending),
        }
    }

    /// `None` if the client can be given no id, and must go on waiting.
    async fn part(&mut self, waited: Result<Answer, Ending>) -> Option<Outgoing> {
        let ending = match waited {
            Ok(answer) => return Some(self.deliver(answer).await),
            Err(ending) => ending,
        };
        let promise = match self.returning {
            Some(returning) => Promise::Made(returning.id),
            None => self.visit.promise(&self.chain).await,
        };
        let can_wait = self.accept_after.is_none() && ending != Ending::StillRunning;
        match promise {
            Promise::Made(id) => Some(self.end(id, ending).await),
            Promise::Answered(answer) => Some(self.deliver(answer).await),
            Promise::Refused if can_wait => None,
            Promise::Refused | Promise::InDoubt => Some(Problem::NoId.response(&self.cors).into()),
        }
    }

    async fn wait(&mut self, may_hand_over: bool) -> Result<Answer, Ending> {
        let limit = self.limit();
        if let Some((Duration::ZERO, ending)) = limit {
            return Err(ending);
        }
        self.front.engine.metrics.holds.inc();
        let ending = self.usual_ending();
        let answer = self
            .visit
            .answer(may_hand_over.then_some(ending != Ending::StillRunning));
        let answer = match limit {
            None => answer.await,
            Some((span, ending)) => {
                let answer = tokio::time::timeout_at((self.arrived + span).into(), answer);
                answer.await.map_err(|_| ending)?
            }
        };
        answer.ok_or(ending)
    }

    fn usual_ending(&self) -> Ending {
        match self.chain.patience.max_redirects {
            _ if self.accept_after.is_some() => Ending::Accepted,
            // A redirect that the client will not follow is a certain failure.
            Some(most @ 1..) if self.hops() >= most && self.is_navigation => Ending::Accepted,
            Some(most) if self.hops() >= most => Ending::StillRunning,
            _ => Ending::Redirect,
        }
    }

    fn hops(&self) -> u32 {
        self.returning.map_or(0, |it| it.link.hops())
    }

    /// How long from its arrival the request may be held. `None` is until the job ends.
    fn limit(&self) -> Option<(Duration, Ending)> {
        let (route, patience) = (&self.chain.route, self.chain.patience);
        let hold = self.returning.map_or(route.first_hold, |_| route.hold);
        let own = match (self.usual_ending(), self.accept_after) {
            _ if self.gets_no_id => route.longest_hold().map(|it| (it, Ending::StillRunning)),
            (ending, Some(wait)) => return Some((wait, ending)),
            (ending @ Ending::StillRunning, _) => route.longest_hold().map(|it| (it, ending)),
            (ending, _) => Some((hold.min(patience.hold.unwrap_or(hold)), ending)),
        };
        let waited = self
            .front
            .engine
            .time_of(self.arrived)
            .since(self.chain.began);
        let left = route.max_wait.map(|most| most.saturating_sub(waited));
        let limits = [left.map(|left| (left, Ending::StillRunning)), own];
        limits.into_iter().flatten().min_by_key(|(span, _)| *span)
    }

    async fn end(&mut self, id: Id, ending: Ending) -> Outgoing {
        // A client that asked not to wait gets an id even when the result is at hand.
        let is_hurried = self.limit().is_some_and(|(span, _)| span.is_zero());
        let answer = match self.returning {
            None if is_hurried => self.visit.send_away(),
            _ => self.visit.end(ending == Ending::Redirect).await,
        };
        match answer {
            Some(answer) => self.deliver(answer).await,
            None => {
                let mut response = self.send_away(id, ending).await;
                let cookie = self.cookie.take().map(|it| (header::SET_COOKIE, *it));
                response.headers_mut().extend(cookie);
                response.into()
            }
        }
    }

    async fn deliver(&mut self, answer: Answer) -> Outgoing {
        self.front.count_answer(&self.chain.route, &answer);
        if let Some(hop) = self.returning
            && let Some(status) = send_back::is_needed(&answer, &self.chain, hop)
            // A challenge is better served here than in a loop. A 304 is of no use here at all.
            && (self.front.engine.send_back(hop.id, hop.client.asking(&self.chain)).await
                || status == StatusCode::NOT_MODIFIED)
        {
            self.front.sent_back.note(status, &self.chain, hop);
            let original = url::public(&self.chain.route.public_prefix, &self.chain.target);
            return redirect(StatusCode::FOUND, original, &self.cors).into();
        }
        let response =
            deliver::response(&answer, &self.chain, self.returning, self.visit.is_peek());
        let mut response = response.unwrap_or_else(|problem| problem.response(&self.cors));
        if let Some(cookie) = self.returning.and(self.cookie.take()) {
            response.headers_mut().append(header::SET_COOKIE, *cookie);
        }
        Outgoing {
            receipt: self.visit.receipt(&answer, &self.chain),
            ..response.into()
        }
    }

    async fn send_away(&mut self, id: Id, ending: Ending) -> Response<Body> {
        let urls = self.front.urls(&self.chain, id);
        match ending {
            Ending::Redirect => redirect(
                hop_status(&self.chain),
                urls.hop(self.hops() + 1),
                &self.cors,
            ),
            Ending::StillRunning if !self.is_navigation => {
                let result_url = urls.below("result");
                Problem::StillRunning { id, result_url }.response(&self.cors)
            }
            Ending::StillRunning | Ending::Accepted => {
                let status = match self.front.engine.status(id).await {
                    Ok(Some(status)) => status,
                    Ok(None) => return Problem::JobLost.response(&self.cors),
                    // The id is safe in the store, and this is the client's one chance to learn it.
                    Err(_) if self.returning.is_none() => self.visit.last_status(&self.chain),
                    Err(down) => return Problem::from(down).response(&self.cors),
                };
                let page = |code| page::progress(code, &status, urls, true);
                match ending {
                    Ending::StillRunning => {
                        let result_url = urls.below("result");
                        let mut response = page(StatusCode::GATEWAY_TIMEOUT);
                        Problem::StillRunning { id, result_url }
                            .describe_in(response.headers_mut());
                        response
                    }
                    _ if self.is_navigation => page(StatusCode::ACCEPTED),
                    _ => status::accepted(&status, urls, self.returning.is_none(), &self.cors),
                }
            }
        }
    }
}

/// After a 302 many clients would send their write again, body and all.
fn hop_status(chain: &Chain) -> StatusCode {
    match chain.keeps_method() {
        true => StatusCode::FOUND,
        false => StatusCode::SEE_OTHER,
    }
}

pub fn redirect(status: StatusCode, location: String, cors: &Cors) -> Response<Body> {
    let text = format!("Follow this redirect, or GET {location}, for the response.\n");
    let mut response = Response::new(text.into());
    *response.status_mut() = status;
    let fields = response.headers_mut();
    fields.extend(HeaderValue::try_from(location).map(|it| (header::LOCATION, it)));
    fields.insert(
        header::CACHE_CONTROL,
        const { HeaderValue::from_static("no-store") },
    );
    let plain_text = const { HeaderValue::from_static("text/plain; charset=utf-8") };
    fields.insert(header::CONTENT_TYPE, plain_text);
    cors.allow_any(fields);
    response
}
