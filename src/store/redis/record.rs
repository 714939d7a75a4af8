//! Jobs, tickets and their messages as Redis keeps them: MessagePack, field by field in order.

use std::borrow::Cow;
use std::error::Error;
use std::sync::{Arc, Weak};

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::{Context, NodeId};
use crate::config::RedirectBudget;
use crate::job::{self, Claim, FailureKind, Fingerprint, Id, RouteId, Time};
use crate::message::{
    Arrival, Caller, Chain, ChainExtras, ErrorFormat, Extent, Fields, Head, Kept, Message, Request,
    RequestId, Response, StoredCopy,
};
use crate::store::Outcome;

pub type Job = job::Job<Arc<Request>>;
pub type Ticket = job::Ticket<Arc<Request>>;
pub type Damaged = Box<dyn Error + Send + Sync>;

/// How many visits each node has to a ticket.
pub type Visitors = Vec<(NodeId, u32)>;

/// A job's `message` field.
#[derive(Serialize, Deserialize)]
enum StoredMessage<'a> {
    Request(#[serde(borrow)] StoredRequest<'a>),
    Response(#[serde(borrow)] StoredResponse<'a>),
    Failure(FailureKind),
}

#[derive(Serialize, Deserialize)]
struct StoredRequest<'a> {
    route: &'a str,
    claim: Claim,
    method: &'a str,
    target: &'a str,
    #[serde(borrow, with = "serde_bytes")]
    fields: Cow<'a, [u8]>,
    body: StoredBody,
    body_digest: Fingerprint,
    #[serde(with = "serde_bytes")]
    address: [u8; 16],
    is_forwarded: bool,
    request_id: Option<RequestId>,
}

#[derive(Serialize, Deserialize)]
struct StoredResponse<'a> {
    status: u16,
    reason: Option<Bytes>,
    #[serde(borrow, with = "serde_bytes")]
    fields: Cow<'a, [u8]>,
    body: StoredBody,
}

#[derive(Serialize, Deserialize)]
enum StoredBody {
    Inline(Bytes),
    /// In pieces, under a key of its own.
    Apart {
        id: i64,
        size: u64,
    },
    /// Still arriving at the node that makes the call.
    Live,
}

#[derive(Serialize, Deserialize)]
enum TicketRequest<'a> {
    None,
    /// The ticket is its job's sender.
    SameAsJob,
    Own(#[serde(borrow)] Box<StoredRequest<'a>>),
}

#[derive(Serialize, Deserialize)]
struct StoredChain<'a> {
    #[serde(borrow)]
    route: (RouteId, &'a str),
    method: &'a str,
    target: &'a str,
    began: Time,
    family: Arc<str>,
    max_redirects: Option<u32>,
    hold: Option<std::time::Duration>,
    is_navigation: bool,
    body: Option<Fingerprint>,
    browser: Option<Fingerprint>,
    has_range: bool,
    request_id: Option<RequestId>,
    error_format: ErrorFormat,
    trace_parent: Option<&'a str>,
}

fn encode(value: &impl Serialize) -> Bytes {
    let mut packed = Vec::with_capacity(320);
    rmp_serde::encode::write(&mut packed, value).expect("it is plain data");
    packed.into()
}

/// `watchers` are the nodes that hear of the job's changes.
pub fn encode_job(job: &Job, watchers: &[NodeId]) -> Bytes {
    encode(&(watchers, job))
}

pub fn encode_message(job: &Job) -> Bytes {
    encode(&match (&job.request, job.ending().map(|it| &it.outcome)) {
        (_, Some(Ok(response))) => StoredMessage::Response(StoredResponse::of(response)),
        (_, Some(Err(failure))) => StoredMessage::Failure(failure.kind),
        (Some(request), None) => StoredMessage::Request(StoredRequest::of(request)),
        (None, None) => StoredMessage::Failure(FailureKind::Lost),
    })
}

pub fn encode_ticket(ticket: &Ticket, job: &Job, visitors: &Visitors) -> Bytes {
    let request = match (&ticket.request, &job.request) {
        (None, _) => TicketRequest::None,
        (Some(own), Some(sent)) if Arc::ptr_eq(own, sent) => TicketRequest::SameAsJob,
        (Some(own), _) => TicketRequest::Own(StoredRequest::of(own).into()),
    };
    let promise = ticket
        .promise
        .as_ref()
        .map(|(id, chain)| (id, StoredChain::of(chain)));
    encode(&(visitors, ticket, promise, request))
}

impl Context {
    /// `stream` is the job's response, if that is still arriving at this node.
    pub fn decode_job(
        &self,
        record: &[u8],
        message: &[u8],
        stream: Option<&Arc<Response>>,
    ) -> Result<(Box<Job>, Vec<NodeId>), Damaged> {
        let (watchers, mut job): (_, Box<Job>) = rmp_serde::from_slice(record)?;
        let outcome: Outcome = match rmp_serde::from_slice(message)? {
            StoredMessage::Request(request) => {
                job.request = Some(self.request(request)?);
                return Ok((job, watchers));
            }
            StoredMessage::Response(response) => Ok(self.response(response, stream)?),
            StoredMessage::Failure(kind) => Err(kind.into()),
        };
        job.ending_mut()
            .ok_or("an unfinished job has no request")?
            .outcome = outcome;
        Ok((job, watchers))
    }

    /// `sent` is the request of the ticket's job. The visits of `node` count as being here.
    pub fn decode_ticket(
        &self,
        stored: &[u8],
        sent: Option<&Arc<Request>>,
        node: NodeId,
    ) -> Result<(Box<Ticket>, Visitors), Damaged> {
        let (visitors, mut ticket, promise, request): (Visitors, Box<Ticket>, Option<(Id, _)>, _) =
            rmp_serde::from_slice(stored)?;
        for &(visitor, count) in &visitors {
            match visitor == node {
                true => ticket.visits_here += count,
                false => ticket.visits_elsewhere += count,
            }
        }
        if let Some((id, chain)) = promise {
            ticket.promise = Some((id, self.chain(chain)?));
        }
        ticket.request = match request {
            TicketRequest::None => None,
            TicketRequest::SameAsJob => sent.cloned(),
            TicketRequest::Own(request) => Some(self.request(*request)?),
        };
        Ok((ticket, visitors))
    }

    /// A large body is left in Redis until the request is sent.
    fn request(&self, stored: StoredRequest) -> Result<Arc<Request>, Damaged> {
        let head = Head::new(
            stored.method.parse()?,
            stored.target.into(),
            Fields::from_lines(&stored.fields),
            stored.request_id,
        );
        let arrival = Arrival {
            route: self
                .config
                .route_or_stand_in(stored.claim.route, stored.route),
            head,
            body: match &stored.body {
                StoredBody::Inline(bytes) => Kept::Memory(bytes.clone()),
                StoredBody::Apart { .. } | StoredBody::Live => Kept::default(),
            },
            known_digest: stored.body_digest,
            caller: Caller {
                address: stored.address,
                is_forwarded: stored.is_forwarded,
            },
        };
        let request = arrival.restore(&self.budget, stored.claim);
        stored
            .body
            .note_place_in(&Message::Request(request.clone()));
        Ok(request)
    }

    fn response(
        &self,
        stored: StoredResponse,
        stream: Option<&Arc<Response>>,
    ) -> Result<Arc<Response>, Damaged> {
        let fields = Fields::from_lines(&stored.fields);
        let head = Response::stored_head(stored.status, stored.reason.map(Vec::from), fields)?;
        let response = Arc::new(match (&stored.body, stream) {
            (StoredBody::Live, Some(stream)) => return Ok(stream.clone()),
            (StoredBody::Live, None) => Response::live(head),
            (StoredBody::Inline(bytes), _) => {
                Response::restore(&self.budget, head, Kept::Memory(bytes.clone()))
            }
            (StoredBody::Apart { id, size }, _) => match self.bodies.at_hand(*id) {
                Some(body) => Response::restore(&self.budget, head, body),
                None => Response::unread(head, *size),
            },
        });
        stored
            .body
            .note_place_in(&Message::Response(response.clone()));
        Ok(response)
    }

    fn chain(&self, stored: StoredChain) -> Result<Arc<Chain>, Damaged> {
        Ok(Arc::new(Chain {
            route: self
                .config
                .route_or_stand_in(stored.route.0, stored.route.1),
            method: stored.method.parse()?,
            target: stored.target.into(),
            began: stored.began,
            family: stored.family,
            redirect_budget: RedirectBudget {
                max_redirects: stored.max_redirects,
                hold: stored.hold,
            },
            is_navigation: stored.is_navigation,
            body: stored.body,
            is_query_erased: false,
            has_range: stored.has_range,
            request_id: stored.request_id,
            error_format: stored.error_format,
            extras: ChainExtras::new(stored.browser, stored.trace_parent.map(Into::into)),
        }))
    }
}

impl StoredRequest<'_> {
    fn of(request: &Arc<Request>) -> StoredRequest<'_> {
        StoredRequest {
            route: &request.route.name,
            claim: job::Request::claim(request),
            method: request.head.method.as_str(),
            target: &request.head.target,
            fields: request.head.fields.to_lines().into(),
            body: StoredBody::of(&Message::Request(request.clone())),
            body_digest: request.body_digest(),
            address: request.caller.address,
            is_forwarded: request.caller.is_forwarded,
            request_id: request.head.request_id.clone(),
        }
    }
}

impl StoredResponse<'_> {
    fn of(response: &Arc<Response>) -> StoredResponse<'_> {
        StoredResponse {
            status: response.status.as_u16(),
            reason: response.reason().map(Bytes::copy_from_slice),
            fields: response.fields.to_lines().into(),
            body: StoredBody::of(&Message::Response(response.clone())),
        }
    }
}

impl StoredBody {
    /// A large body must have been uploaded, and so must one that is in a file.
    fn of(message: &Message) -> StoredBody {
        match (message.copy().get().map(|it| it.extent), message.body()) {
            (Some(Extent { id, size }), _) => StoredBody::Apart { id, size },
            (None, Some(Kept::Memory(bytes))) => StoredBody::Inline(bytes.clone()),
            (None, Some(Kept::File(_))) => {
                unreachable!("a body in a file is uploaded before its step")
            }
            (None, None) => StoredBody::Live,
        }
    }

    fn note_place_in(&self, message: &Message) {
        if let StoredBody::Apart { id, size } = *self {
            let (extent, trash) = (Extent { id, size }, Weak::new());
            message
                .copy()
                .get_or_init(|| Box::new(StoredCopy { extent, trash }));
        }
    }
}

impl StoredChain<'_> {
    fn of(chain: &Chain) -> StoredChain<'_> {
        StoredChain {
            route: (chain.route.id, &chain.route.name),
            method: chain.method.as_str(),
            target: &chain.target,
            began: chain.began,
            family: chain.family.clone(),
            max_redirects: chain.redirect_budget.max_redirects,
            hold: chain.redirect_budget.hold,
            is_navigation: chain.is_navigation,
            body: chain.body.filter(|_| !chain.keeps_method()),
            browser: chain.extras.browser(),
            has_range: chain.has_range,
            request_id: chain.request_id.clone(),
            error_format: chain.error_format,
            trace_parent: chain.extras.trace_parent(),
        }
    }
}
