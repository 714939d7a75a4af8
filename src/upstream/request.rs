//! Writes a request to an upstream, as HTTP/1.1.

use std::io::{self, IoSlice, Write};
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::{Buf, Bytes};
use http::Method;
use hyper::body::Body as _;
use tokio::io::AsyncWrite;

use super::servers::Target;
use super::{login, prefix};
use crate::config::Mode;
use crate::message::{Body, BoxError, Head, escape, headers};

/// What is left to write of a request.
pub struct Sending {
    /// The head, or a chunk's framing. It goes before `data`.
    framing: Vec<u8>,
    data: Bytes,
    /// Gone once it has ended.
    body: Option<Body>,
    is_chunked: bool,
}

pub enum SendFault {
    Socket(io::Error),
    Body(BoxError),
}

impl Sending {
    pub fn new(target: &Target, head: &Head, body: Body) -> Sending {
        let len = body.size_hint().exact();
        let mut framing = Vec::with_capacity(head.target.len() + head.fields.size() as usize + 144);
        write_head(&mut framing, target, head, len);
        Sending {
            framing,
            data: Bytes::new(),
            body: (len != Some(0)).then_some(body),
            is_chunked: len.is_none(),
        }
    }

    /// For a request that has no body.
    pub fn of_head(head: Vec<u8>) -> Sending {
        Sending {
            framing: head,
            data: Bytes::new(),
            body: None,
            is_chunked: false,
        }
    }

    pub fn poll(
        &mut self,
        cx: &mut Context<'_>,
        socket: &mut (impl AsyncWrite + Unpin),
    ) -> Poll<Result<(), SendFault>> {
        loop {
            let is_waiting = self.data.is_empty() && self.poll_body(cx)?.is_pending();
            if self.framing.is_empty() && self.data.is_empty() {
                ready!(Pin::new(&mut *socket).poll_flush(cx)).map_err(SendFault::Socket)?;
                return match is_waiting {
                    true => Poll::Pending,
                    false => Poll::Ready(Ok(())),
                };
            }
            let pieces = [IoSlice::new(&self.framing), IoSlice::new(&self.data)];
            match ready!(Pin::new(&mut *socket).poll_write_vectored(cx, &pieces)) {
                Ok(0) => {
                    return Poll::Ready(Err(SendFault::Socket(io::ErrorKind::WriteZero.into())));
                }
                Ok(len) => self.advance(len),
                Err(error) => return Poll::Ready(Err(SendFault::Socket(error))),
            }
        }
    }

    /// Ready once there is data, or the body has ended.
    fn poll_body(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), SendFault>> {
        while let Some(body) = self.body.as_mut().filter(|_| self.data.is_empty()) {
            match ready!(Pin::new(body).poll_frame(cx)) {
                Some(frame) => {
                    self.data = frame
                        .map_err(SendFault::Body)?
                        .into_data()
                        .unwrap_or_default();
                }
                None => self.body = None,
            }
            if self.is_chunked && self.body.is_none() {
                self.framing.extend_from_slice(b"0\r\n\r\n");
            } else if self.is_chunked && !self.data.is_empty() {
                write!(self.framing, "{:x}\r\n", self.data.len())
                    .expect("a vector takes any write");
            }
        }
        Poll::Ready(Ok(()))
    }

    fn advance(&mut self, len: usize) {
        let of_data = len.saturating_sub(self.framing.len());
        self.framing.drain(..len - of_data);
        self.data.advance(of_data);
        if self.is_chunked && of_data > 0 && self.data.is_empty() {
            self.framing.extend_from_slice(b"\r\n");
        }
    }
}

/// The headers that frame the body come from `len` alone, whatever `head` says.
pub fn write_head(out: &mut Vec<u8>, target: &Target, head: &Head, len: Option<u64>) {
    let (route, server, start) = (target.route(), target.config(), out.len());
    let edits = Some(&route.edits).filter(|it| it.has_header_edits());
    out.extend_from_slice(head.method.as_str().as_bytes());
    out.push(b' ');
    if &*head.target != "*" {
        out.extend_from_slice(server.base_path.as_bytes());
    }
    out.extend_from_slice(&escape::restore(
        prefix::strip(route, &head.target).as_bytes(),
    ));
    out.extend_from_slice(b" HTTP/1.1\r\n");
    let (mut has_host, mut has_length) = (false, false);
    let id_header = route.forwarding.request_id_header.as_str().as_bytes();
    let request_id =
        (head.request_id.as_ref()).filter(|_| !edits.is_some_and(|it| it.drops(id_header)));
    // A dry run changes nothing that a client has sent.
    let request_id = request_id
        .filter(|_| route.mode != Mode::Observe || head.fields.iter().all(|it| it.0 != id_header));
    for (name, mut value) in head.fields.iter() {
        match name {
            _ if edits.is_some_and(|it| it.drops(name)) => continue,
            b"host" if route.preserve_host => has_host = true,
            b"host" => (has_host, value) = (true, server.host_header.as_bytes()),
            b"content-length" => {
                has_length = true;
                continue;
            }
            b"transfer-encoding" => continue,
            _ if name == id_header && request_id.is_some() => continue,
            _ if name == login::RESERVATION.as_bytes() => continue,
            _ => {}
        }
        headers::write_line(out, name, value);
    }
    if let Some(id) = request_id {
        id.with_text(|it| headers::write_line(out, id_header, it.as_bytes()));
    }
    // The response to a TRACE is its request, which would show these values to the client.
    for (name, value) in route
        .edits
        .set
        .iter()
        .filter(|_| head.method != Method::TRACE)
    {
        has_host |= name == "host";
        headers::write_line(out, name.as_ref(), value.reveal());
    }
    if !has_host {
        headers::write_line(out, b"host", server.host_header.as_bytes());
    }
    match len {
        None => headers::write_line(out, b"transfer-encoding", b"chunked"),
        Some(0) if !has_length => {}
        Some(len) => headers::write_line(
            out,
            b"content-length",
            itoa::Buffer::new().format(len).as_bytes(),
        ),
    }
    out.extend_from_slice(b"\r\n");
    head.spelling
        .iter()
        .for_each(|it| it.apply(&mut out[start..]));
}
