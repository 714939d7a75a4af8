//! The upstream. It does what each order says, and counts its calls.

use std::collections::HashMap;
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use axum::extract::Query;
use bytes::Bytes;
use futures_util::{StreamExt, stream};
use http::{HeaderMap, Method, Request, Response};
use http_body_util::{BodyExt, Full, StreamBody, combinators::UnsyncBoxBody};
use hyper::body::{Frame, Incoming};
use hyper::{server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use tokio::net::TcpListener;
use tokio::sync::mpsc;
use tokio::time::sleep;

use crate::order::{Behaviour, Order, STAMP, Script, filler, stamp};
use crate::tally::Tally;

/// Names the address that took the call.
pub const SERVED_BY: &str = "x-served-by";

type Download = UnsyncBoxBody<Bytes, io::Error>;

pub struct Origin {
    tally: Arc<Tally>,
    /// By order number. Never forgotten, so that a repeat shows however late it comes.
    calls: Mutex<Vec<u8>>,
    gates: Mutex<HashMap<usize, mpsc::UnboundedSender<HeaderMap>>>,
}

/// Holds back the answers to an order until it is dropped, so that no check depends on timing.
pub struct Gate<'a> {
    origin: &'a Origin,
    number: usize,
    arrivals: mpsc::UnboundedReceiver<HeaderMap>,
}

impl Origin {
    pub fn new(tally: Arc<Tally>) -> Arc<Self> {
        Arc::new(Self {
            tally,
            calls: Mutex::default(),
            gates: Mutex::default(),
        })
    }

    /// Serves on one more port, until the program ends.
    pub async fn listen(self: &Arc<Self>) -> Result<SocketAddr> {
        let listener = TcpListener::bind("127.0.0.1:0").await?;
        let (origin, address) = (self.clone(), listener.local_addr()?);
        tokio::spawn(async move {
            while let Ok((socket, _)) = listener.accept().await {
                let _ = socket.set_nodelay(true);
                let origin = origin.clone();
                let service = service_fn(move |call| origin.clone().answer(call, address));
                tokio::spawn(http1::Builder::new().serve_connection(TokioIo::new(socket), service));
            }
        });
        Ok(address)
    }

    pub fn gate(&self, order: &Order) -> Gate<'_> {
        let (sender, arrivals) = mpsc::unbounded_channel();
        self.gates.lock().insert(order.script.number, sender);
        Gate {
            origin: self,
            number: order.script.number,
            arrivals,
        }
    }

    pub fn calls(&self, order: &Order) -> u8 {
        *self.calls.lock().get(order.script.number).unwrap_or(&0)
    }

    pub fn expect_calls(&self, order: &Order, expected: u8) -> Result<()> {
        let calls = self.calls(order);
        ensure!(calls == expected, "{calls} upstream calls, not {expected}");
        Ok(())
    }

    fn count(&self, number: usize) -> u8 {
        let mut calls = self.calls.lock();
        if calls.len() <= number {
            calls.resize(number + 1, 0);
        }
        calls[number] = calls[number].saturating_add(1);
        calls[number]
    }

    /// An error closes the connection.
    async fn answer(
        self: Arc<Self>,
        call: Request<Incoming>,
        address: SocketAddr,
    ) -> Result<Response<Download>> {
        let (head, body) = call.into_parts();
        let target = head.uri.to_string();
        let Query(script) = Query::<Script>::try_from_uri(&head.uri)
            .inspect_err(|_| self.tally.fault(format!("nobody ordered {target}")))?;
        let nth = self.count(script.number);
        if head.method != Method::GET {
            self.tally.note_write(&target, nth);
        }
        let body = body.collect().await?.to_bytes();
        let stamp = stamp(&head.method, &target, &head.headers, &body);

        let gate = self.gates.lock().get(&script.number).cloned();
        if let Some(gate) = gate {
            let _ = gate.send(head.headers);
            gate.closed().await;
        }
        if script.delay_ms > 0 {
            sleep(Duration::from_millis(script.delay_ms)).await;
        }
        ensure!(script.behaviour != Behaviour::Close, "as ordered");

        let response = Response::builder()
            .status(script.status)
            .header(STAMP, &stamp)
            .header(SERVED_BY, address.to_string());
        let response = match script.behaviour {
            Behaviour::Trickle => response.header("content-type", "text/event-stream"),
            Behaviour::Cut => response.header("content-length", script.size),
            Behaviour::SetCookie => {
                response.header("set-cookie", format!("s={stamp}.{nth}; Path=/"))
            }
            _ => response.header("content-type", "text/plain"),
        };
        Ok(response.body(download(script.behaviour, filler(&stamp, script.size)))?)
    }
}

impl Gate<'_> {
    /// The headers of the next call that reaches it.
    pub async fn arrival(&mut self) -> Result<HeaderMap> {
        self.arrivals.recv().await.context("a gate was replaced")
    }
}

impl Drop for Gate<'_> {
    fn drop(&mut self) {
        self.origin.gates.lock().remove(&self.number);
    }
}

fn download(behaviour: Behaviour, whole: Bytes) -> Download {
    let pieces: Vec<io::Result<Bytes>> = match behaviour {
        Behaviour::Trickle => (whole.chunks(whole.len() / 8 + 1))
            .map(|piece| Ok(whole.slice_ref(piece)))
            .collect(),
        Behaviour::Cut => vec![
            Ok(whole.slice(..whole.len() / 2)),
            Err(io::Error::other("as ordered")),
        ],
        _ => return Full::new(whole).map_err(io::Error::other).boxed_unsync(),
    };
    let paced = stream::iter(pieces).then(async |piece| {
        sleep(Duration::from_millis(50)).await;
        piece.map(Frame::data)
    });
    StreamBody::new(paced).boxed_unsync()
}
