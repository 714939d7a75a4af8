//! The layer between hyper and a client's socket, which completes a response's head. It adds the
//! headers that were never unpacked for hyper, and undoes what hyper's types did to the others: the
//! escapes of `message::escape`, and the letter case of names.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use smallvec::SmallVec;

use crate::burst::{self, BurstStream};
use crate::front::Outgoing;
use crate::message::{Fields, Spelling, escape, headers};
use crate::tls::Duplex;

const CONTINUE: &[u8] = b"HTTP/1.1 100 ";

/// Applies to the next head that hyper writes, so all earlier output must have been flushed.
pub struct Restore {
    fields: Option<Fields>,
    /// hyper frames every body itself, but cannot know the length of one that a HEAD left out.
    keeps_length: bool,
    spelling: Option<Spelling>,
    /// What is left to write of the completed head, once hyper has shown its own.
    unwritten: Vec<u8>,
    pub is_done: bool,
}

impl Restore {
    /// False if hyper will write this response's head correctly by itself.
    pub fn is_needed(outgoing: &Outgoing) -> bool {
        let response = &outgoing.response;
        outgoing.fields.is_some()
            || response.extensions().get::<Spelling>().is_some()
            || escape::is_in(response.headers())
    }

    pub fn new(outgoing: &mut Outgoing, is_head: bool) -> Restore {
        Restore {
            fields: outgoing.fields.take(),
            keeps_length: is_head,
            spelling: outgoing.response.extensions().get().cloned(),
            unwritten: Vec::new(),
            is_done: false,
        }
    }

    /// Writes all of `output` straight into the socket's next burst, if it is small enough.
    pub fn try_write_small(&self, socket: &BurstStream, output: &[IoSlice<'_>]) -> bool {
        let len: usize = output.iter().map(|it| it.len()).sum();
        let added = self.fields.as_ref().map_or(0, Fields::size) as usize;
        let is_small = self.unwritten.is_empty() && len + added < burst::SMALL_WRITE;
        let head = split_head(&output[0])
            .ok()
            .filter(|it| is_small && !it.0.starts_with(CONTINUE));
        head.is_some_and(|(head, rest)| {
            socket.try_write_small(|burst| {
                self.complete(head, burst);
                burst.extend_from_slice(rest);
                output[1..]
                    .iter()
                    .for_each(|it| burst.extend_from_slice(it));
            })
        })
    }

    /// Writes `output`, which begins with a head, and returns how much of it now counts as written.
    pub fn poll_write(
        &mut self,
        cx: &mut Context<'_>,
        mut socket: Pin<&mut dyn Duplex>,
        output: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let (head, rest) = split_head(&output[0])?;
        let is_interim = head.starts_with(CONTINUE);
        if self.unwritten.is_empty() {
            let mut complete = Vec::new();
            match is_interim {
                true => complete.extend_from_slice(head),
                false => self.complete(head, &mut complete),
            }
            self.unwritten = complete;
        }
        loop {
            let mut pieces = SmallVec::<[IoSlice; 4]>::from_iter([IoSlice::new(&self.unwritten)]);
            // A small response takes one write, body and all.
            if !is_interim && rest.is_empty() {
                pieces.extend_from_slice(&output[1..]);
            }
            let len = ready!(socket.as_mut().poll_write_vectored(cx, &pieces))?;
            drop(pieces);
            if len == 0 {
                return Poll::Ready(Err(io::ErrorKind::WriteZero.into()));
            }
            if let Some(of_body) = len.checked_sub(self.unwritten.len()) {
                self.unwritten.clear();
                self.is_done = !is_interim;
                return Poll::Ready(Ok(head.len() + of_body));
            }
            self.unwritten.drain(..len);
        }
    }

    fn complete(&self, head: &[u8], output: &mut Vec<u8>) {
        let start = output.len();
        output.extend_from_slice(&escape::restore(&head[..head.len() - 2]));
        if let Some(fields) = &self.fields {
            for (name, value) in fields.iter() {
                if self.keeps_length || name != b"content-length" {
                    headers::write_line(output, name, value);
                }
            }
        }
        output.extend_from_slice(b"\r\n");
        (self.spelling.iter()).for_each(|it| it.apply(&mut output[start..]));
    }
}

/// The head with which hyper's buffer begins, and the rest of it.
fn split_head(output: &[u8]) -> io::Result<(&[u8], &[u8])> {
    let end = memchr::memchr_iter(b'\n', output).find(|at| output[at + 1..].starts_with(b"\r\n"));
    Ok(output.split_at(end.ok_or_else(|| io::Error::other("hyper split a head"))? + 3))
}
