//! What the server relies on in hyper, and hyper does not document. If an upgrade of hyper fails one of
//! these tests, the file that the test names must change with it.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::convert::Infallible;
use std::io::{self, IoSlice};
use std::pin::Pin;
use std::task::{Context, Poll, Waker};

use bytes::Bytes;
use futures_util::future::{FutureExt, LocalBoxFuture};
use http::{Request, Response};
use http_body_util::combinators::BoxBody;
use http_body_util::{BodyExt, Full, StreamBody};
use hyper::body::{Frame, Incoming};
use hyper::server::conn::http1::Builder;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

type Answer = LocalBoxFuture<'static, Result<Response<BoxBody<Bytes, Infallible>>, Infallible>>;

/// A socket that has its input at hand, and notes what hyper does with it.
#[derive(Default)]
struct Script {
    input: VecDeque<u8>,
    /// The pieces of each write.
    writes: Vec<Vec<Vec<u8>>>,
    is_blocked: bool,
    flushes: usize,
}

struct Run {
    script: Script,
    /// What hyper has read and not used.
    unread: Bytes,
    /// `None` while hyper would go on.
    end: Option<hyper::Result<()>>,
}

impl Run {
    fn output(&self) -> String {
        String::from_utf8(self.script.writes.concat().concat()).unwrap()
    }
}

fn script(input: &str) -> Script {
    Script {
        input: input.bytes().collect(),
        ..Script::default()
    }
}

fn run(script: Script, answer: impl Fn(Request<Incoming>) -> Answer + Unpin) -> Run {
    let mut builder = Builder::new();
    let mut connection = builder
        .auto_date_header(false)
        .serve_connection(TokioIo::new(script), service_fn(answer));
    let cx = &mut Context::from_waker(Waker::noop());
    let end = (0..4).find_map(|_| match connection.poll_without_shutdown(cx) {
        Poll::Ready(end) => Some(end),
        Poll::Pending => None,
    });
    let parts = connection.into_parts();
    Run {
        script: parts.io.into_inner(),
        unread: parts.read_buf,
        end,
    }
}

fn with_body(body: BoxBody<Bytes, Infallible>) -> Answer {
    std::future::ready(Ok(Response::new(body))).boxed_local()
}

fn whole(_: Request<Incoming>) -> Answer {
    with_body(Full::from("body").boxed())
}

fn streamed(_: Request<Incoming>) -> Answer {
    let frames = futures_util::stream::iter([Ok(Frame::data("body".into()))]);
    with_body(BodyExt::boxed(StreamBody::new(frames)))
}

#[test]
fn park_rs_takes_a_connection_apart_during_a_request_and_loses_no_byte() {
    for framed in [
        "Content-Length: 3\r\n\r\none",
        "Transfer-Encoding: chunked\r\n\r\n3\r\none\r\n0\r\n\r\n",
    ] {
        let (next, has_body) = (
            "GET /next HTTP/1.1\r\nHo",
            std::rc::Rc::new(Cell::new(false)),
        );
        let run = run(
            script(&format!("POST / HTTP/1.1\r\n{framed}{next}")),
            |request| {
                let has_body = has_body.clone();
                async move {
                    has_body.set(request.collect().await.unwrap().to_bytes() == "one");
                    std::future::pending().await
                }
                .boxed_local()
            },
        );
        assert!(has_body.get() && run.end.is_none());
        assert_eq!(
            (run.output(), &run.unread[..]),
            (String::new(), next.as_bytes())
        );
    }
}

#[test]
fn park_rs_gets_the_same_response_for_a_placeholder_as_for_the_request() {
    for (real, placeholder) in [
        (
            "DELETE /a HTTP/1.1\r\nHost: a\r\nTE: trailers\r\nUpgrade: h2c",
            "GET / HTTP/1.1",
        ),
        ("HEAD /a HTTP/1.1\r\nHost: a", "HEAD / HTTP/1.1"),
        (
            "PUT /a HTTP/1.1\r\nConnection: x, Close\r\nConnection: keep-alive",
            "GET / HTTP/1.1\r\nConnection: close",
        ),
        ("POST /a HTTP/1.0\r\nContent-Length: 0", "GET / HTTP/1.0"),
        (
            "POST /a HTTP/1.0\r\nConnection: Keep-Alive",
            "GET / HTTP/1.0\r\nConnection: keep-alive",
        ),
    ] {
        for answer in [whole, streamed] {
            let [real, placeholder] =
                [real, placeholder].map(|it| run(script(&format!("{it}\r\n\r\n")), answer));
            assert!(real.output().contains(" 200 OK"));
            assert_eq!(
                (real.output(), real.end.is_some()),
                (placeholder.output(), placeholder.end.is_some())
            );
        }
    }
}

#[test]
fn restore_rs_is_shown_a_whole_head_in_the_first_piece_of_a_write() {
    let run = run(script("GET / HTTP/1.1\r\n\r\n"), whole);
    assert_eq!(
        run.script.writes[0][0],
        b"HTTP/1.1 200 OK\r\ncontent-length: 4\r\n\r\n"
    );
}

#[test]
fn progress_rs_sees_a_flush_only_once_all_output_is_written_and_then_at_every_poll() {
    let blocked = Script {
        is_blocked: true,
        ..script("GET / HTTP/1.1\r\n\r\n")
    };
    assert_eq!(run(blocked, whole).script.flushes, 0);
    let waiting = run(script("GET / HTTP/1.1\r\n\r\n"), |_| {
        std::future::pending().boxed_local()
    });
    assert!(waiting.script.flushes >= 4);
}

#[test]
fn http1_rs_can_read_a_head_again_that_had_too_many_headers() {
    let (head, asked) = (
        format!("GET / HTTP/1.1\r\n{}\r\n", "A: 1\r\n".repeat(101)),
        RefCell::new(0),
    );
    let run = run(script(&head), |request| {
        *asked.borrow_mut() += 1;
        whole(request)
    });
    assert!(run.end.unwrap().unwrap_err().is_parse_too_large());
    assert_eq!((&run.unread[..], asked.take()), (head.as_bytes(), 0));
}

impl AsyncRead for Script {
    fn poll_read(
        mut self: Pin<&mut Self>,
        _: &mut Context<'_>,
        buf: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        if self.input.is_empty() {
            return Poll::Pending;
        }
        buf.put_slice(&Vec::from_iter(self.input.drain(..)));
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Script {
    fn poll_write(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(cx, &[IoSlice::new(buf)])
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        _: &mut Context<'_>,
        bufs: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        if self.is_blocked {
            return Poll::Pending;
        }
        self.writes
            .push(bufs.iter().map(|it| it.to_vec()).collect());
        Poll::Ready(Ok(bufs.iter().map(|it| it.len()).sum()))
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(mut self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.flushes += 1;
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }
}
