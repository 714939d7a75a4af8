//! Responses whose body trickles.

use async_compression::tokio::bufread::{
    BrotliDecoder, BrotliEncoder, GzipDecoder, GzipEncoder, ZlibDecoder, ZlibEncoder, ZstdDecoder,
    ZstdEncoder,
};
use futures_util::FutureExt;
use tokio::io::{AsyncRead, AsyncReadExt};

use super::{Client, Message, get, reply};

/// A gateway that cuts after a short silence. Holds are far shorter, so that hops come quickly.
pub const IDLE: &str = "gateway_idle_timeout = '300ms'\nhold = '20ms'";
/// It follows three redirects, and reads their bodies.
pub const URLLIB3: &str = "python-urllib3/2.8.1";

pub fn json(status: u16, body: impl AsRef<[u8]>) -> Message {
    reply(status, body).with("Content-Type", "application/json")
}

pub fn compressed(coding: &str, text: &[u8]) -> Vec<u8> {
    read_all(match coding {
        "gzip" => Box::new(GzipEncoder::new(text)),
        "deflate" => Box::new(ZlibEncoder::new(text)),
        "br" => Box::new(BrotliEncoder::with_quality(
            text,
            async_compression::Level::Fastest,
        )),
        _ => Box::new(ZstdEncoder::new(text)),
    })
}

pub fn decompressed(coding: &str, bytes: &[u8]) -> Vec<u8> {
    read_all(match coding {
        "gzip" => Box::new(GzipDecoder::new(bytes)),
        "deflate" => Box::new(ZlibDecoder::new(bytes)),
        "br" => Box::new(BrotliDecoder::new(bytes)),
        _ => Box::new(ZstdDecoder::new(bytes)),
    })
}

fn read_all(mut reader: Box<dyn AsyncRead + Unpin + '_>) -> Vec<u8> {
    let mut bytes = Vec::new();
    let read = reader.read_to_end(&mut bytes).now_or_never();
    read.unwrap().unwrap();
    bytes
}

impl Message {
    pub fn by(self, user_agent: &str) -> Message {
        self.with("User-Agent", user_agent)
    }

    /// The request with which a client follows this redirect.
    pub fn followed_by(&self, user_agent: &str) -> Message {
        get(self.location()).by(user_agent)
    }

    /// Whether this head's body is made to trickle.
    pub fn trickles(&self) -> bool {
        self.lists("Transfer-Encoding", "chunked") && self.lists("X-Accel-Buffering", "no")
    }
}

impl Client {
    /// Follows redirects until a response trickles or is no hop. Returns its head, and how many were followed.
    #[track_caller]
    pub fn until_trickle(&mut self, request: Message) -> (Message, usize) {
        let user_agent = request.header("User-Agent").unwrap_or("unknown").to_owned();
        let (mut head, mut followed) = (self.send(request).response_head(), 0);
        while head.is_hop() && !head.trickles() {
            let next = self.finish(head).followed_by(&user_agent);
            (head, followed) = (self.send(next).response_head(), followed + 1);
        }
        (head, followed)
    }

    #[track_caller]
    pub fn read_spaces(&mut self, count: usize) {
        for _ in 0..count {
            assert_eq!(self.read_chunk(), b" ");
        }
    }

    /// Checks that the body that `head` announces never reaches its end.
    #[track_caller]
    pub fn assert_aborted(&mut self, head: &Message) {
        let error = self
            .framed_body(head)
            .expect_err("the body should break off");
        assert_ne!(
            error.kind(),
            std::io::ErrorKind::WouldBlock,
            "it should not hang"
        );
    }
}
