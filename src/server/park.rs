//! Parking: holding a request on the bare socket, without hyper's buffers.
//!
//! hyper only writes a response to a request that it has read. So when the answer comes, a new
//! hyper connection is fed a placeholder head with the same effect on framing as the real one. The
//! answer travels beside that head, never in it, so a client that sends the same bytes is just
//! making a request. hyper does not document this use of `into_parts`. It is safe only when:
//!
//! - the request's body has been read to its end, which `Reply::Held` promises;
//! - all earlier output is flushed, which the caller checks;
//! - [`Framing`] captures all that hyper would have remembered.
//!
//! `tests/operations/hyper.rs` fails if a new hyper no longer behaves so.

use std::future::poll_fn;
use std::task::{Poll, ready};

use http::header::CONNECTION;
use http::{Method, Request, Response, Version};

use super::socket::Socket;
use crate::front::{Outgoing, Pending};
use crate::message::{Body, headers};

/// What decides how a request's response is framed.
#[derive(Clone, Copy)]
pub struct Framing {
    is_head: bool,
    is_http_10: bool,
    keeps_alive: bool,
}

pub struct Held {
    pub framing: Framing,
    pub answer: Pending<Outgoing>,
}

pub struct Resumed {
    framing: Framing,
    outgoing: Outgoing,
}

impl Framing {
    pub fn of<B>(request: &Request<B>) -> Framing {
        let asks =
            |option| headers::has_member(headers::values(request.headers(), CONNECTION), option);
        let is_http_10 = request.version() == Version::HTTP_10;
        Framing {
            is_head: request.method() == Method::HEAD,
            is_http_10,
            keeps_alive: !asks("close") && (!is_http_10 || asks("keep-alive")),
        }
    }

    fn placeholder_head(self) -> String {
        let method = if self.is_head { "HEAD" } else { "GET" };
        let version = if self.is_http_10 { "1.0" } else { "1.1" };
        let connection = match (self.keeps_alive, self.is_http_10) {
            (true, true) => "Connection: keep-alive\r\n",
            (false, false) => "Connection: close\r\n",
            _ => "",
        };
        [method, " / HTTP/", version, "\r\n", connection, "\r\n"].concat()
    }
}

/// Waits for the held request's answer. `None` if the client closes or half-closes first.
pub fn wait(socket: &mut Socket, mut held: Held) -> impl Future<Output = Option<Box<Resumed>>> {
    socket.park();
    poll_fn(move |cx| {
        if socket.poll_closed(cx).is_ready() {
            return Poll::Ready(None);
        }
        let (framing, outgoing) = (held.framing, ready!(held.answer.as_mut().poll(cx)));
        socket.unpark();
        Poll::Ready(Some(Box::new(Resumed { framing, outgoing })))
    })
}

impl Resumed {
    /// A response that closes the connection, for input that hyper could not read as a request.
    pub fn to_close(response: Response<Body>) -> Box<Resumed> {
        let framing = Framing {
            is_head: false,
            is_http_10: false,
            keeps_alive: false,
        };
        let outgoing = response.into();
        Box::new(Resumed { framing, outgoing })
    }

    /// Makes the placeholder the next request on `socket`, and returns the answer to give it.
    pub fn replay(self, socket: &mut Socket) -> Outgoing {
        socket.put_back(self.framing.placeholder_head().as_bytes());
        self.outgoing
    }
}
