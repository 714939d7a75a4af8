//! The layer between hyper and a client's socket, which undoes in a response's head what hyper's types
//! did to it: the escapes of `message::escape`, and the letter case of names.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use http::Response;

use crate::message::{Spelling, escape};
use crate::tls::Duplex;

const CONTINUE: &[u8] = b"HTTP/1.1 100 ";

/// Applies to the next head that hyper writes, so all earlier output must have been flushed.
pub struct Restore {
    spelling: Option<Spelling>,
    /// What is left to write of the restored head, once hyper has shown it.
    unwritten: Option<Vec<u8>>,
    pub is_done: bool,
}

impl Restore {
    /// `None` if hyper will write this response's head correctly.
    pub fn of<B>(response: &Response<B>) -> Option<Box<Restore>> {
        let spelling = response.extensions().get::<Spelling>();
        (spelling.is_some() || escape::is_in(response.headers())).then(|| {
            Box::new(Restore {
                spelling: spelling.cloned(),
                unwritten: None,
                is_done: false,
            })
        })
    }

    /// Writes the head with which `output` begins, and returns how much of `output` that was.
    pub fn poll_write(
        &mut self,
        cx: &mut Context<'_>,
        mut socket: Pin<&mut dyn Duplex>,
        output: &[u8],
    ) -> Poll<io::Result<usize>> {
        let end = memchr::memmem::find(output, b"\r\n\r\n");
        let head = &output[..end.ok_or_else(|| io::Error::other("hyper split a head"))? + 4];
        let unwritten = self.unwritten.get_or_insert_with(|| {
            let mut head = escape::restore(head).into_owned();
            self.spelling.iter().for_each(|it| it.apply(&mut head));
            head
        });
        while !unwritten.is_empty() {
            match ready!(socket.as_mut().poll_write(cx, unwritten))? {
                0 => return Poll::Ready(Err(io::ErrorKind::WriteZero.into())),
                len => drop(unwritten.drain(..len)),
            }
        }
        (self.unwritten, self.is_done) = (None, !head.starts_with(CONTINUE));
        Poll::Ready(Ok(head.len()))
    }
}
