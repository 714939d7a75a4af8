//! Decides what to do with a request for a URL that leads to a result.

use std::sync::Arc;

use http::{HeaderValue, Method, Response, StatusCode, Uri};
use http_body_util::{BodyExt, Either};

use super::browser::{self, TicketAccess, is_navigation};
use super::chain::Hold;
use super::continuation::{self, Verdict, is_fetch};
use super::hop_request::Hop;
use super::links::{self, Wait};
use super::prefer::Prefer;
use super::problem::Problem;
use super::reply::redirect;
use super::request_body::read_body;
use super::returning::Returning;
use super::{access, outage, page, reload, send_back};
use crate::config::{PublicPrefix, Route, normal_path};
use crate::job::{Fingerprint, Id};
use crate::message::{Body, BodyDigest, Chain, Inbound, Priority, url};
use crate::store::TicketState;

pub enum HopAction {
    /// Hold the request, once the rest of its body has been discarded.
    Hold(Hold, Inbound),
    Respond(Response<Body>),
    /// The request does not go on with this chain.
    Refuse(Arc<Chain>),
    /// The id is only left over from a page's URL: this is a new request, for this target.
    NewRequest(Uri, Inbound),
}

impl Hop {
    pub fn may_be_new(&self) -> bool {
        matches!(self.link, Wait::Same(_)) && !is_fetch(&self.head.method)
    }

    pub async fn resolve(&self, body: Inbound) -> Result<HopAction, Problem> {
        let head = &*self.head;
        if browser::is_prefetch(&head.headers) {
            return Err(Problem::Prefetch);
        }
        let Some(id) = self.id else {
            return self.without_ticket(body);
        };
        match is_fetch(&head.method)
            && !id.is_navigation()
            && continuation::is_plain(head, self.link)
        {
            true => self.visit(id, body, false).await,
            false => Box::pin(self.check_and_visit(id, body)).await,
        }
    }

    /// Checks first that the request continues its chain, and comes from the right browser.
    async fn check_and_visit(&self, id: Id, mut body: Inbound) -> Result<HopAction, Problem> {
        let find = || browser::find(&self.front, id, &self.head.headers);
        let TicketAccess {
            ticket,
            may_have_result,
        } = match outage::retry(self, id, find).await {
            Ok(Some(found)) => found,
            Ok(None) => return self.without_ticket(body),
            Err(response) => return Ok(HopAction::Respond(response)),
        };
        let mut verdict = continuation::judge(&self.head, self.link, &ticket);
        if verdict == Verdict::DependsOnBody {
            let digest;
            (body, digest) = self.read(body, &ticket).await?;
            verdict = continuation::judge_body(digest, &ticket);
        }
        let is_at_page = matches!(self.link, Wait::Same(_));
        let can_ask_again = is_at_page && ticket.chain.is_reloadable();
        match verdict {
            Verdict::New if is_at_page => self.use_clean_url(body),
            Verdict::New | Verdict::Unclear | Verdict::DependsOnBody => {
                Ok(HopAction::Refuse(ticket.chain))
            }
            _ if is_at_page && self.wants_clean_url(id, &ticket) => self.use_clean_url(body),
            _ if can_ask_again && !may_have_result => self.use_clean_url(body),
            _ if may_have_result => {
                self.visit(id, body, id.is_navigation() && ticket.is_delivered)
                    .await
            }
            _ if is_navigation(&self.head) => Ok(HopAction::Respond(page::for_another_browser(
                &self.front.config.load().page,
            ))),
            _ => Err(Problem::UnknownId),
        }
    }

    async fn visit(&self, id: Id, body: Inbound, has_had_page: bool) -> Result<HopAction, Problem> {
        let (front, head, link) = (&self.front, &*self.head, self.link);
        let is_head = head.method == Method::HEAD;
        let (visit, chain) =
            match outage::retry(self, id, || front.engine.store.attend(id, &head.method)).await {
                Ok(Some(found)) => found,
                Ok(None) => return self.without_ticket(body),
                Err(response) => return Ok(HopAction::Respond(response)),
            };
        access::note_chain(head, &chain);
        let wait = (link == Wait::Result).then(|| Prefer::of(&head.headers).wait_on(&chain.route));
        let header = |name: &str| head.headers.get(name).map(HeaderValue::as_bytes);
        let mut hold = Hold::new(front.clone(), visit, chain, self.cors.clone(), self.arrived);
        hold.read_head((&head.method, head.version), header, false);
        (hold.accept_after, hold.is_navigation) = (wait, is_navigation(head));
        if link == Wait::Same(0) {
            hold.cookie = reload::remove_cookie(&head.headers, id).map(Box::new);
        }
        hold.returning = Some(Box::new(Returning {
            id,
            link,
            client: self.client,
            is_head,
            is_conditional: send_back::is_conditional(|name| head.headers.contains_key(name)),
            has_had_page,
        }));
        Ok(HopAction::Hold(hold, body))
    }

    /// Digests the body, and keeps it only if the request may have to be sent on.
    async fn read(
        &self,
        body: Inbound,
        ticket: &TicketState,
    ) -> Result<(Inbound, Fingerprint), Problem> {
        let Route {
            max_request_body,
            persist,
            ..
        } = *ticket.chain.route;
        let mut upload = self.front.upload(body, max_request_body)?;
        if self.may_be_new() && ticket.is_collected {
            let read = read_body(
                &self.front.engine.budget,
                Priority::NewWork,
                persist,
                &mut upload,
            );
            let (kept, known) = read.await?;
            let digest = kept.digest(known);
            return Ok((Either::Right(kept.into_body()), digest));
        }
        let mut digest = BodyDigest::default();
        while let Some(frame) = upload.frame().await {
            digest.update(&frame?.into_data().unwrap_or_default());
        }
        Ok((Either::Right(Body::default()), digest.finish()))
    }

    /// Whether a browser that has had this page now wants what is at the page's own URL.
    fn wants_clean_url(&self, id: Id, ticket: &TicketState) -> bool {
        let head = &*self.head;
        let is_link_to_itself =
            continuation::is_from_own_page(head) && !reload::is_marked(&head.headers);
        // Each progress page moves on to hop 0, so there only the headers show a second tab.
        let is_second_tab = self.link.hops() == 0
            && is_navigation(head)
            && reload::is_from_progress_page(&head.headers, id);
        ticket.chain.is_navigation
            && ticket.is_delivered
            && is_fetch(&head.method)
            && (is_link_to_itself || (ticket.chain.is_reloadable() && !is_second_tab))
    }

    /// The public prefix of the route that the request's own URL matches.
    pub fn public_prefix(&self) -> PublicPrefix {
        let config = self.front.config.load();
        let matched = config.route_for(&self.head, &normal_path(self.head.uri.path()));
        matched
            .map(|it| it.route.public_prefix.clone())
            .unwrap_or_default()
    }

    fn without_ticket(&self, body: Inbound) -> Result<HopAction, Problem> {
        let (id, head) = (self.id, &*self.head);
        let is_page = id.is_some_and(Id::is_navigation) || is_navigation(head);
        // Without its id, the URL would show an empty form as the answer, or run the write again.
        let is_lost_form = id.is_some_and(Id::is_for_form)
            && (is_fetch(&head.method) || !continuation::is_from_own_page(head));
        let expired = |status| {
            Ok(HopAction::Respond(page::expired(
                &self.front.config.load().page,
                status,
                id,
            )))
        };
        match self.link {
            Wait::Same(_) if is_page && !is_lost_form => self.use_clean_url(body),
            Wait::Same(_) if is_navigation(head) => expired(StatusCode::BAD_GATEWAY),
            Wait::Same(_) | Wait::Pending(Some(_)) => Err(Problem::JobLost),
            Wait::Pending(None) | Wait::Result if is_navigation(head) => {
                expired(StatusCode::NOT_FOUND)
            }
            Wait::Pending(None) | Wait::Result => Err(Problem::UnknownId),
        }
    }

    /// Takes the id out of the URL of a page that was served at a hop, and is reloaded or posted to.
    fn use_clean_url(&self, body: Inbound) -> Result<HopAction, Problem> {
        let (head, target) = (&*self.head, self.head.uri.to_string());
        let clean = links::without_hop(&target);
        if !is_fetch(&head.method) {
            return Ok(HopAction::NewRequest(
                clean.parse().map_err(|_| Problem::NoRoute)?,
                body,
            ));
        }
        let location = url::public(&self.public_prefix(), &clean);
        Ok(HopAction::Respond(redirect(
            StatusCode::FOUND,
            location,
            &self.cors,
        )))
    }
}
