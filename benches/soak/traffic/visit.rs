//! One client's visit: its seeded choices, and the steps that all kinds share.

use std::net::SocketAddr;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use anyhow::Result;
use bytes::Bytes;
use http::{Method, Request, Response};
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use rustls::pki_types::CertificateDer;

use crate::answer::Answer;
use crate::client::{Client, Protocol, Upload};
use crate::order::{Order, get};
use crate::origin::{Gate, Origin};
use crate::support::seeded;
use crate::tally::Tally;

/// What the visits of one run share.
pub struct RunContext {
    pub tally: Arc<Tally>,
    pub admin: Client,
    origin: Arc<Origin>,
    /// Indexed by protocol.
    clients: [Client; 2],
    orders: AtomicUsize,
}

pub struct Visit {
    pub context: Arc<RunContext>,
    protocol: Protocol,
    seed: String,
    draws: AtomicUsize,
}

impl RunContext {
    pub fn new(
        public: SocketAddr,
        admin: SocketAddr,
        trusted: &[CertificateDer],
        origin: Arc<Origin>,
        tally: &Arc<Tally>,
    ) -> Arc<Self> {
        Arc::new(Self {
            tally: tally.clone(),
            admin: Client::new(admin, Protocol::Http1, &[]),
            origin,
            clients: [Protocol::Http1, Protocol::Http2].map(|it| Client::new(public, it, trusted)),
            orders: 0.into(),
        })
    }
}

impl Visit {
    pub fn new(context: &Arc<RunContext>, protocol: Protocol, seed: String) -> Self {
        Self {
            context: context.clone(),
            protocol,
            seed,
            draws: 0.into(),
        }
    }

    pub fn draw(&self, range: Range<usize>) -> usize {
        let seed = format!("{} {}", self.seed, self.draws.fetch_add(1, Relaxed));
        range.start + seeded(&seed, range.len() as u64) as usize
    }

    pub fn pick<T: Clone>(&self, choices: &[T]) -> T {
        choices[self.draw(0..choices.len())].clone()
    }

    pub fn read(&self, route: &'static str) -> Order {
        self.order(Method::GET, route)
    }

    pub fn write(&self, route: &'static str) -> Order {
        let method = self.pick(&[Method::POST, Method::PUT, Method::PATCH]);
        self.order(method, route).upload(self.draw(1..4096))
    }

    pub fn read_or_write(&self, route: &'static str) -> Order {
        self.pick(&[Self::read, Self::write])(self, route)
    }

    fn order(&self, method: Method, route: &'static str) -> Order {
        let number = self.context.orders.fetch_add(1, Relaxed);
        Order::new(number, method, route, self.draw(64..8192))
    }

    pub fn gate(&self, order: &Order) -> Gate<'_> {
        self.context.origin.gate(order)
    }

    pub fn expect_calls(&self, order: &Order, calls: u8) -> Result<()> {
        self.context.origin.expect_calls(order, calls)
    }

    pub fn client(&self) -> &Client {
        &self.context.clients[self.protocol as usize]
    }

    pub async fn fetch(&self, request: Request<Bytes>) -> Result<Answer> {
        self.context.tally.requests.fetch_add(1, Relaxed);
        self.client().fetch(request).await
    }

    pub async fn begin(&self, request: Request<Upload>) -> Result<Response<Incoming>> {
        self.context.tally.requests.fetch_add(1, Relaxed);
        self.client().begin(request).await
    }

    /// Sends an order that cannot end yet, and returns the URL of its first hop.
    pub async fn promise(&self, order: &Order) -> Result<String> {
        self.hop(order, order.request()).await
    }

    pub async fn hop(&self, order: &Order, request: Request<Bytes>) -> Result<String> {
        let answer = self.fetch(request).await?;
        let redirect = answer.expect_status(redirect_status(order))?;
        Ok(redirect.header("location").into())
    }

    /// Walks an order's chain to its end, from `request` on.
    pub async fn follow(&self, order: &Order, request: Request<Bytes>) -> Result<Answer> {
        let mut answer = self.fetch(request).await?;
        while answer.status() == redirect_status(order) {
            answer = self.fetch(get(answer.header("location"))).await?;
        }
        Ok(answer)
    }

    /// Like [`Visit::follow`], but leaves the body of the last response unread.
    pub async fn open(
        &self,
        order: &Order,
        mut next: Request<Bytes>,
    ) -> Result<Response<Incoming>> {
        loop {
            let response = self.begin(next.map(|it| Full::new(it).boxed())).await?;
            if response.status() != redirect_status(order) {
                return Ok(response);
            }
            next = get(Answer::read(response).await?.header("location"));
        }
    }

    /// Follows the chain from one of its hops, to the right answer.
    pub async fn collect(&self, order: &Order, hop: &str) -> Result<Answer> {
        let answer = self.follow(order, get(hop)).await?;
        order.check(&answer).map(|()| answer)
    }

    /// Sends an order, and follows it to the right answer.
    pub async fn complete(&self, order: &Order) -> Result<Answer> {
        let answer = self.follow(order, order.request()).await?;
        order.check(&answer).map(|()| answer)
    }

    /// Like [`Visit::complete`], and checks that the upstream got exactly one call.
    pub async fn once(&self, order: &Order) -> Result<()> {
        self.complete(order).await?;
        self.expect_calls(order, 1)
    }
}

fn redirect_status(order: &Order) -> u16 {
    if order.is_write() { 303 } else { 302 }
}
