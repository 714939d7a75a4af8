//! One hold of a chain: how long it lasts, and what the client is told when it ends unanswered.

mod trickling;

use std::sync::Arc;
use std::time::{Duration, Instant};

use http::header::{self, HeaderValue};
use http::{Method, Response, StatusCode, Version};
use tokio::time::timeout_at;

use super::context::Front;
use super::cors::Cors;
use super::page::{Again, Showing};
use super::problem::Problem;
use super::reply::{Outgoing, Reply, redirect};
use super::returning::Returning;
use super::tag::Tag;
use super::trickle::Trickling;
use super::{deliver, negotiate, page, range, send_back, spans, status};
use crate::config::RedirectBody;
use crate::job::{FailureKind, HandOver, Id};
use crate::message::coding::Accepted;
use crate::message::{Body, Chain, Decoded, RangeRequest, url};
use crate::metrics::HangUpGuard;
use crate::store::{Answer, Promise, Receipt, Visit};

const NO_LIMIT: Duration = Duration::from_secs(30 * 365 * 24 * 60 * 60);

pub struct Hold {
    front: Arc<Front>,
    visit: Visit,
    /// Dropped after `visit`, so that the store hears of a hang-up before it is counted.
    hang_up: HangUpGuard,
    pub chain: Arc<Chain>,
    cors: Cors,
    arrived: Instant,
    /// `None` on a chain's first request.
    pub returning: Option<Box<Returning>>,
    id_policy: IdPolicy,
    /// The client knows the job API, and wants a 202 after this long.
    pub accept_after: Option<Duration>,
    /// The request is a page load, so the progress page takes the place of JSON.
    pub is_navigation: bool,
    /// The `Set-Cookie` that goes out with a page load's id, or on a hop with its result.
    pub cookie: Option<Box<HeaderValue>>,
    trickling: Trickling,
    range: Option<Box<RangeRequest>>,
    accepted: Accepted,
}

/// Whether a hold may end by giving its client an id to come back with.
#[derive(Clone, Copy, PartialEq, Eq)]
enum IdPolicy {
    Offer,
    /// The request is held as in `block` mode, because the store is down, the process is stopping,
    /// or the client was sent back here for its result.
    Withhold,
    /// The store has refused an id, so the request is held as in `block` mode even during shutdown.
    Refused,
}

/// What ends a hold that gets no answer.
#[derive(Clone, Copy, PartialEq, Eq)]
enum HoldEnd {
    Redirect,
    StillRunning,
    Accepted,
    Pad,
}

/// How much of its result a response has.
enum Extent {
    /// All that its client lacks.
    Rest,
    /// The last byte, though the client may ask for earlier ones next.
    Tail,
    Part,
}

/// What a hold answers with.
enum Conclusion {
    Whole(Outgoing),
    TrickledRedirect(Response<Body>),
    Padded(Option<Id>),
}

impl Hold {
    pub fn new(
        front: Arc<Front>,
        visit: Visit,
        chain: Arc<Chain>,
        cors: Cors,
        arrived: Instant,
    ) -> Hold {
        Hold {
            hang_up: HangUpGuard::new(&front.engine.metrics),
            front,
            id_policy: match visit.may_get_id {
                true => IdPolicy::Offer,
                false => IdPolicy::Withhold,
            },
            visit,
            cookie: None,
            trickling: Trickling::NONE,
            range: None,
            accepted: Accepted::default(),
            accept_after: None,
            is_navigation: chain.is_navigation,
            chain,
            cors,
            arrived,
            returning: None,
        }
    }

    /// Notes how the response to this request may trickle, and the range and the codings that it asks for.
    pub fn read_head<'a>(
        &mut self,
        (method, version): (&Method, Version),
        header: impl Fn(&str) -> Option<&'a [u8]>,
        is_first: bool,
    ) {
        let clients = &self.front.config.load().clients;
        self.trickling = Trickling::of(&self.chain, clients, (method, version), &header, is_first);
        self.accepted = Accepted::of(header("accept-encoding"));
        self.range = RangeRequest::of(header).filter(|_| method == Method::GET);
    }

    pub fn reply(mut self) -> Reply {
        Reply::Held(Box::pin(async move {
            loop {
                self.begin_wait();
                // Every held request pays for this future, so all but the wait itself is boxed.
                let concluding = {
                    let waited = loop {
                        if let Some(waited) = Box::pin(self.look()).await {
                            break waited;
                        }
                        if timeout_at(self.deadline().0, self.visit.changed())
                            .await
                            .is_err()
                        {
                            break Err(self.deadline().1);
                        }
                    };
                    Box::pin(self.conclude(waited))
                };
                if let Some(conclusion) = concluding.await {
                    return self.respond(conclusion);
                }
                self.id_policy = IdPolicy::Refused;
            }
        }))
    }

    fn respond(mut self, conclusion: Conclusion) -> Outgoing {
        let tag = self.tag();
        let mut outgoing = match conclusion {
            Conclusion::Whole(outgoing) => {
                self.hang_up.disarm();
                outgoing
            }
            Conclusion::TrickledRedirect(redirect) => Box::new(self).trickle_redirect(redirect),
            Conclusion::Padded(id) => Box::new(self).pad(id),
        };
        tag.apply(&mut outgoing);
        outgoing
    }

    /// `None` if the client can be given no id, and must go on waiting.
    async fn conclude(&mut self, waited: Result<Answer, HoldEnd>) -> Option<Conclusion> {
        let end = match waited {
            Ok(answer) => return Some(Conclusion::Whole(self.deliver(answer).await)),
            Err(end) => end,
        };
        let promise = match self.returning() {
            Some(returning) => Promise::Made(returning.id),
            None if end == HoldEnd::Pad => self.promise_before_cut().await,
            None => self.visit.promise(&self.chain).await,
        };
        let can_wait = self.accept_after.is_none() && end != HoldEnd::StillRunning;
        let trickles = end == HoldEnd::Redirect && self.trickles_redirect();
        let outgoing = match promise {
            Promise::Made(id) if end == HoldEnd::Pad || trickles => {
                match self.visit.answer_at_hand().await {
                    Some(answer) => self.deliver(answer).await,
                    None if trickles => {
                        let redirect = self.interim_response(id, end).await;
                        return Some(Conclusion::TrickledRedirect(redirect));
                    }
                    None => return Some(Conclusion::Padded(Some(id))),
                }
            }
            Promise::Made(id) => self.end_with_id(id, end).await,
            Promise::Answered(answer) => self.deliver(answer).await,
            Promise::Refused if end == HoldEnd::Pad => return Some(Conclusion::Padded(None)),
            Promise::Refused if can_wait => return None,
            Promise::Refused | Promise::InDoubt => self.own_error(Problem::NoId).into(),
        };
        Some(Conclusion::Whole(outgoing))
    }

    fn tag(&self) -> Tag {
        let again = || match self.returning.is_none() && !self.chain.keeps_method() {
            true => Again::Resend,
            false => Again::of_chain(&self.chain),
        };
        Tag::of_chain(
            &self.chain,
            &self.front.config.load(),
            self.is_navigation.then(again),
        )
    }

    fn own_error(&self, problem: Problem) -> Response<Body> {
        (self.front.own_error(&self.chain.route, problem)).response(&self.cors)
    }

    fn begin_wait(&mut self) {
        if self.limit().is_none_or(|(span, _)| !span.is_zero()) {
            self.front.engine.metrics.holds.inc();
            self.visit.begin_wait();
        }
    }

    /// How the wait ends, or `None` if it must go on until the ticket has changed.
    async fn look(&mut self) -> Option<Result<Answer, HoldEnd>> {
        if let Some((Duration::ZERO, end)) = self.limit() {
            return Some(Err(end));
        }
        let ((deadline, late), end) = (self.deadline(), self.usual_end());
        let how = match (self.id_policy, end) {
            (IdPolicy::Refused, _) => HandOver::Impossible,
            (_, HoldEnd::StillRunning | HoldEnd::Pad) => HandOver::WithError,
            (_, HoldEnd::Redirect | HoldEnd::Accepted) => HandOver::Seamless,
        };
        let looked = match self.id_policy {
            // With no id, wait only until it is worth asking the store for one again.
            IdPolicy::Refused => {
                let recovery = self.visit.recovery();
                tokio::select! {
                    biased;
                    answer = timeout_at(deadline, self.visit.answer(how)) => answer.map(Some),
                    () = recovery => Ok(Some(None)),
                }
            }
            _ => timeout_at(deadline, self.visit.look(how)).await,
        };
        match looked {
            Ok(answer) => answer.map(|it| it.ok_or(end)),
            Err(_) => Some(Err(late)),
        }
    }

    /// When the hold ends unanswered, and how. With no limit, that is long after any job has ended.
    fn deadline(&self) -> (tokio::time::Instant, HoldEnd) {
        let (span, end) = self.limit().unwrap_or((NO_LIMIT, HoldEnd::StillRunning));
        ((self.arrived + span).into(), end)
    }

    fn usual_end(&self) -> HoldEnd {
        match self.chain.redirect_budget.max_redirects {
            _ if self.accept_after.is_some() => HoldEnd::Accepted,
            // A redirect that the client will not follow is a certain failure.
            Some(most @ 1..) if self.hops() >= most && self.is_navigation => HoldEnd::Accepted,
            Some(most) if self.hops() >= most => HoldEnd::StillRunning,
            _ => HoldEnd::Redirect,
        }
    }

    fn returning(&self) -> Option<Returning> {
        self.returning.as_deref().copied()
    }

    fn hops(&self) -> u32 {
        self.returning().map_or(0, |it| it.link.hops())
    }

    /// How long from its arrival the request may be held. `None` is until the job ends.
    fn limit(&self) -> Option<(Duration, HoldEnd)> {
        let (route, redirect_budget) = (&self.chain.route, self.chain.redirect_budget);
        let hold = self.returning().map_or(route.first_hold, |_| route.hold);
        let padded = self.pad_after().map(|it| (it, HoldEnd::Pad));
        let before_cut =
            padded.or((route.gateway.longest_hold()).map(|it| (it, HoldEnd::StillRunning)));
        // A client that may follow early is held first, and so is a first request, which may be quick.
        let trickles_at_once = self.trickles_redirect()
            && self.trickling.redirect_body != RedirectBody::Unknown
            && self.returning.is_some();
        let own = match (self.usual_end(), self.accept_after) {
            _ if self.id_policy != IdPolicy::Offer => before_cut,
            (end, Some(wait)) => return Some((wait, end)),
            (HoldEnd::StillRunning, _) => before_cut,
            (end, _) if trickles_at_once => Some((Duration::ZERO, end)),
            (end, _) => Some((redirect_budget.cap(hold), end)),
        };
        let limits = [self.wait_left().map(|it| (it, HoldEnd::StillRunning)), own];
        limits.into_iter().flatten().min_by_key(|(span, _)| *span)
    }

    /// What was left of `max_wait` when the request arrived.
    fn wait_left(&self) -> Option<Duration> {
        let arrived = self.front.engine.store.time_of(self.arrived);
        let max_wait = self.chain.route.max_wait?;
        Some(max_wait.saturating_sub(arrived.since(self.chain.began)))
    }

    async fn end_with_id(&mut self, id: Id, end: HoldEnd) -> Outgoing {
        // A client that asked not to wait gets an id even when the result is at hand.
        let wants_no_wait = self.limit().is_some_and(|(span, _)| span.is_zero());
        let answer = match self.returning() {
            None if wants_no_wait => {
                self.visit.send_away();
                None
            }
            _ => self.visit.end(end == HoldEnd::Redirect).await,
        };
        match answer {
            Some(answer) => self.deliver(answer).await,
            None => {
                let mut response = self.interim_response(id, end).await;
                let cookie = self.cookie.take().map(|it| (header::SET_COOKIE, *it));
                response.headers_mut().extend(cookie);
                response.into()
            }
        }
    }

    async fn deliver(&mut self, answer: Answer) -> Outgoing {
        self.front.count_answer(&self.chain.route, &answer);
        if let Some(hop) = self.returning()
            && let Some(status) = send_back::is_needed(&answer, &self.chain, hop)
            // A challenge is better served here than in a loop. A 304 is of no use here at all.
            && (self.front.engine.store.send_back(hop.id, hop.client.asking(&self.chain)).await
                || status == StatusCode::NOT_MODIFIED)
        {
            self.front.sent_back.note(status, &self.chain, hop);
            let original = url::public(&self.chain.route.public_prefix, &self.chain.target);
            return redirect(StatusCode::FOUND, original, &self.cors).into();
        }
        let response =
            deliver::response(&answer, &self.chain, self.returning(), self.visit.is_peek);
        let body = match (&response, &answer.outcome) {
            (Ok(_), Ok(result)) => {
                negotiate::body_for(result, &self.chain.route, self.accepted).await
            }
            _ => None,
        };
        let mut response = response.unwrap_or_else(|problem| match problem {
            Problem::Failed { .. } => problem.response(&self.cors),
            _ => self.own_error(problem),
        });
        let narrowed = body.map(|body| self.put_body(&mut response, &answer, &body));
        let extent = narrowed
            .unwrap_or(Ok(Extent::Rest))
            .unwrap_or_else(|problem| {
                response = problem.response(&self.cors);
                Extent::Part
            });
        if let Some(cookie) = self.returning().and(self.cookie.take()) {
            response.headers_mut().append(header::SET_COOKIE, *cookie);
        }
        let receipt = self.visit.receipt(&answer, &self.chain);
        let mut outgoing = Outgoing {
            receipt: match extent {
                Extent::Rest => receipt,
                Extent::Tail => receipt.map(Receipt::for_tail),
                Extent::Part => None,
            },
            ..response.into()
        };
        let Some(span) = self.front.begin_delivery(&self.chain, &answer) else {
            return outgoing;
        };
        // Tagging gives an error a new body, which the span must be the one to watch.
        self.tag().apply(&mut outgoing);
        spans::until_sent(*span, outgoing)
    }

    /// Gives `response` the part of a kept result that the request asks for.
    fn put_body(
        &self,
        response: &mut Response<Body>,
        answer: &Answer,
        body: &Decoded,
    ) -> Result<Extent, Problem> {
        negotiate::describe_decoded(response.headers_mut(), body);
        let (whole, link) = (0..body.len(), self.returning().map(|it| it.link));
        let wanted = (self.range.as_deref()).filter(|_| self.chain.method != Method::HEAD);
        let narrowed =
            wanted.map(|it| range::narrow(response, it, (answer, body), &self.chain, link));
        let range = narrowed.transpose()?.flatten().unwrap_or(whole.clone());
        let extent = match range.end == whole.end {
            _ if range == whole || wanted.is_some_and(RangeRequest::is_open_ended) => Extent::Rest,
            true => Extent::Tail,
            false => Extent::Part,
        };
        if !self.visit.is_peek {
            // Not the refusal's error, which would say that the request was not sent.
            let no_room = |_| Problem::Failed {
                kind: FailureKind::Overloaded,
                is_write: answer.has_effects,
            };
            *response.body_mut() = body
                .read_range(&self.front.engine.budget, range)
                .map_err(no_room)?;
        }
        Ok(extent)
    }

    async fn interim_response(&mut self, id: Id, end: HoldEnd) -> Response<Body> {
        let urls = self.front.urls(&self.chain, id);
        let still_running = || Problem::StillRunning {
            id,
            result_url: urls.below("result"),
            is_write: self.chain.has_effects(),
        };
        match end {
            HoldEnd::Redirect => redirect(
                hop_status(&self.chain),
                urls.hop(self.hops() + 1),
                &self.cors,
            ),
            HoldEnd::StillRunning if !self.is_navigation => self.own_error(still_running()),
            _ => {
                let status = match self.front.engine.store.status(id).await {
                    Ok(Some(status)) => status,
                    Ok(None) => return self.own_error(Problem::JobLost),
                    // The id is safe in the store, and this is the client's one chance to learn it.
                    Err(_) if self.returning().is_none() => self.visit.last_status(&self.chain),
                    Err(down) => return self.own_error(down.into()),
                };
                let config = self.front.config.load();
                let page = |code| {
                    page::progress(
                        &config.page,
                        code,
                        Showing::InPlaceOfResult,
                        &status,
                        urls,
                        true,
                    )
                };
                match end {
                    HoldEnd::StillRunning => {
                        let mut response = page(StatusCode::GATEWAY_TIMEOUT);
                        still_running().describe_in(response.headers_mut());
                        response
                    }
                    _ if self.is_navigation => page(StatusCode::ACCEPTED),
                    _ => {
                        self.front.note_sent(&status, id);
                        status::accepted(&status, urls, self.returning().is_none(), &self.cors)
                    }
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
