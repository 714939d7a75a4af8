//! Content codings (RFC 9110, section 8.4): which ones a body has, undoing them, and applying them.

use std::io;
use std::pin::Pin;

use async_compression::Level;
use async_compression::tokio::bufread as codec;
use async_compression::zstd::DParameter;
use bytes::Bytes;
use encoding_rs::Encoding;
use futures_util::stream::BoxStream;
use futures_util::{StreamExt, TryStreamExt};
use http_body_util::BodyExt;
use hyper::body::Body as _;
use smallvec::SmallVec;
use tokio::io::AsyncRead;
use tokio_util::io::{ReaderStream, StreamReader};

use super::{Body, BoxError, Fields, headers};

/// The value of an `Accept-Encoding` that lists what can be undone here.
pub const KNOWN_CODINGS: &str = "gzip, deflate, br, zstd";
/// Headers that are true only of a body's exact bytes.
pub const BODY_DIGESTS: [&str; 4] = ["content-md5", "content-digest", "repr-digest", "digest"];
/// RFC 9659 limits a zstd window in HTTP to 8 MiB.
const ZSTD_WINDOW_BITS: u32 = 23;
/// Each coding takes a window of memory.
const MOST_CODINGS: usize = 2;
/// Compressing twice gains little, so the layer in the middle is never much larger than the body. A huge
/// one could be millions of empty gzip members, which take long to read and come to nothing.
const MIDDLE_LAYER_SLACK: u64 = 256 << 10;
const NOT_CODINGS: [&str; 5] = ["identity", "none", "binary", "8bit", "7bit"];
const CHUNK: usize = 16 << 10;
/// Of the 128 units that a task may use before it yields, each of which stands for about one system call.
const BUDGET_PER_CHUNK: usize = 32;

pub type Chunks = BoxStream<'static, io::Result<Bytes>>;
type Reader = Pin<Box<dyn AsyncRead + Send>>;

/// A body's codings, in the order in which they were applied.
#[derive(Clone, Default)]
pub struct Codings(SmallVec<[Coding; MOST_CODINGS]>);

/// The codings that a request accepts, as a bit for each, since every held request has this.
#[derive(Clone, Copy, Default)]
pub struct Accepted(u8);

#[derive(Clone, Copy)]
enum Coding {
    Gzip,
    Deflate,
    Brotli,
    Zstd,
}

#[derive(Debug, thiserror::Error)]
pub enum CodingFault {
    #[error("The Content-Encoding {0:?} is not one of {KNOWN_CODINGS}.")]
    Unknown(String),
    #[error("The body has more than {MOST_CODINGS} content codings.")]
    TooMany,
    #[error("The body is not compressed as its Content-Encoding says: {0}.")]
    Corrupt(io::Error),
    #[error("Once decompressed, the body is larger than the limit of {}.", bytesize::ByteSize(*.0))]
    TooLarge(u64),
    #[error("{0}")]
    Unreadable(BoxError),
}

impl Codings {
    pub fn of(fields: &Fields) -> Result<Codings, CodingFault> {
        // Some senders take this header for the place to name their charset or their MIME transfer encoding.
        let is_coding = |name: &&[u8]| {
            !NOT_CODINGS.iter().any(|it| headers::is_named(name, it))
                && Encoding::for_label(name).is_none()
        };
        let mut codings = Codings::default();
        for name in headers::members(fields.all("content-encoding")).filter(is_coding) {
            let shown = || String::from_utf8_lossy(name).chars().take(32).collect();
            let coding = Coding::named(name).ok_or_else(|| CodingFault::Unknown(shown()))?;
            if codings.0.len() == MOST_CODINGS {
                return Err(CodingFault::TooMany);
            }
            codings.0.push(coding);
        }
        Ok(codings)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The value of `Content-Encoding`.
    pub fn header(&self) -> String {
        Vec::from_iter(self.0.iter().map(|it| it.name())).join(", ")
    }

    /// The memory that undoing these takes, for content of this length. Gzip's small window is left out.
    pub fn window(&self, len: u64) -> u64 {
        let window = |coding: &Coding| match coding {
            Coding::Gzip | Coding::Deflate => 0,
            Coding::Brotli => len.min(16 << 20),
            Coding::Zstd => len.min(1 << ZSTD_WINDOW_BITS),
        };
        self.0.iter().map(window).sum()
    }

    /// The content of `body`, up to `limit`. An error converts to a [`CodingFault`].
    pub fn undo(&self, body: Body, limit: u64) -> Chunks {
        let in_middle = body
            .size_hint()
            .upper()
            .map_or(limit, |it| it * 2 + MIDDLE_LAYER_SLACK);
        let layers = self.0.iter().enumerate().rev();
        layers.fold(chunks_of(body), |chunks, (index, coding)| {
            let limit = if index == 0 { limit } else { in_middle };
            let mut len = 0;
            let within_limit = move |chunk: io::Result<Bytes>| {
                len += chunk.as_ref().map_or(0, |it| it.len() as u64);
                match len > limit {
                    true => Err(io::Error::other(CodingFault::TooLarge(limit))),
                    false => chunk,
                }
            };
            paced(coding.decoder(chunks)).map(within_limit).boxed()
        })
    }

    pub async fn apply(&self, content: Bytes) -> io::Result<Vec<u8>> {
        let encode = |chunks, coding: &Coding| paced(coding.encoder(chunks));
        let chunks = self.0.iter().fold(chunks_of(Body::Whole(content)), encode);
        collect(chunks, 0).await
    }
}

impl Accepted {
    /// A client that names no coding may in theory be sent any, but in practice it undoes none.
    pub fn of(accept_encoding: Option<&[u8]>) -> Accepted {
        let (mut listed, mut allowed, mut allows_others) = (0, 0, false);
        for member in headers::members(accept_encoding) {
            let is_zero = |weight: Vec<u8>| weight.iter().all(|it| matches!(it, b'0' | b'.'));
            let has_weight = !headers::parameter(member, "q").is_some_and(is_zero);
            let bit = Coding::named(headers::name_of(member)).map_or(0, Coding::bit);
            listed |= bit;
            allowed |= if has_weight { bit } else { 0 };
            allows_others |= has_weight && headers::is_named(member, "*");
        }
        Accepted(allowed | if allows_others { !listed } else { 0 })
    }

    pub fn allows(self, codings: &Codings) -> bool {
        codings.0.iter().all(|it| self.0 & it.bit() != 0)
    }
}

impl Coding {
    fn bit(self) -> u8 {
        1 << self as u8
    }

    fn named(name: &[u8]) -> Option<Coding> {
        match &name.to_ascii_lowercase()[..] {
            b"gzip" | b"x-gzip" => Some(Coding::Gzip),
            b"deflate" => Some(Coding::Deflate),
            b"br" => Some(Coding::Brotli),
            b"zstd" => Some(Coding::Zstd),
            _ => None,
        }
    }

    fn name(self) -> &'static str {
        match self {
            Coding::Gzip => "gzip",
            Coding::Deflate => "deflate",
            Coding::Brotli => "br",
            Coding::Zstd => "zstd",
        }
    }

    fn decoder(self, chunks: Chunks) -> Reader {
        let input = StreamReader::new(chunks);
        match self {
            Coding::Gzip => {
                let mut decoder = codec::GzipDecoder::new(input);
                decoder.multiple_members(true);
                Box::pin(decoder)
            }
            Coding::Deflate => Box::pin(codec::ZlibDecoder::new(input)),
            Coding::Brotli => Box::pin(codec::BrotliDecoder::new(input)),
            Coding::Zstd => {
                let window = [DParameter::window_log_max(ZSTD_WINDOW_BITS)];
                let mut decoder = codec::ZstdDecoder::with_params(input, &window);
                decoder.multiple_members(true);
                Box::pin(decoder)
            }
        }
    }

    fn encoder(self, chunks: Chunks) -> Reader {
        let (input, level) = (StreamReader::new(chunks), Level::Precise(2));
        match self {
            Coding::Gzip => Box::pin(codec::GzipEncoder::with_quality(input, level)),
            Coding::Deflate => Box::pin(codec::ZlibEncoder::with_quality(input, level)),
            Coding::Brotli => Box::pin(codec::BrotliEncoder::with_quality(input, level)),
            Coding::Zstd => Box::pin(codec::ZstdEncoder::with_quality(input, level)),
        }
    }
}

fn chunks_of(body: Body) -> Chunks {
    let unreadable = |cause| io::Error::other(CodingFault::Unreadable(cause));
    let chunks = body.into_data_stream().map_err(unreadable);
    paced(StreamReader::new(chunks))
}

pub(super) async fn collect(chunks: Chunks, capacity: usize) -> io::Result<Vec<u8>> {
    let append = async |mut all: Vec<u8>, chunk: Bytes| {
        all.extend_from_slice(&chunk);
        Ok(all)
    };
    chunks.try_fold(Vec::with_capacity(capacity), append).await
}

/// Bytes in memory are always ready, so without this their reader would never yield to other tasks.
fn paced(reader: impl AsyncRead + Send + 'static) -> Chunks {
    let in_turn = async |chunk| {
        for _ in 0..BUDGET_PER_CHUNK {
            tokio::task::consume_budget().await;
        }
        chunk
    };
    let chunks = ReaderStream::with_capacity(reader, CHUNK);
    chunks.then(in_turn).boxed()
}

impl From<io::Error> for CodingFault {
    fn from(error: io::Error) -> CodingFault {
        error.downcast().unwrap_or_else(CodingFault::Corrupt)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn codings(value: &str) -> Result<Codings, CodingFault> {
        Codings::of(&Fields::from_iter([(&b"content-encoding"[..], value)]))
    }

    #[test]
    fn only_real_codings_count() {
        for (value, real) in [
            ("X-GZIP", "gzip"),
            ("identity, 8Bit", ""),
            ("UTF-8", ""),
            ("identity, br ,Zstd", "br, zstd"),
        ] {
            assert_eq!(codings(value).unwrap().header(), real);
        }
        assert!(matches!(codings("compress"), Err(CodingFault::Unknown(_))));
        assert!(matches!(codings("br,br,br"), Err(CodingFault::TooMany)));
    }

    #[test]
    fn a_coding_is_accepted_only_if_it_is_listed_with_some_weight() {
        let allows = |accepted: &str, coded| {
            Accepted::of(Some(accepted.as_bytes())).allows(&codings(coded).unwrap())
        };
        for accepted in ["gzip", "br, X-Gzip;q=0.001", "*", "*;q=0, gzip ; q=1.0"] {
            assert!(allows(accepted, "gzip"), "{accepted}");
        }
        for refused in [
            "",
            "identity",
            "br",
            "gzip;q=0",
            "*, gzip; Q=0.000",
            "*;q=0",
        ] {
            assert!(!allows(refused, "gzip"), "{refused}");
        }
        assert!(!allows("gzip", "gzip, br"));
    }
}
