//! Reads a response's head. It is lenient wherever the body's end is certain, and says when it had
//! to be, since the connection must then carry nothing more.

use std::ops::Range;

use bytes::Bytes;
use http::header::{self, HeaderMap, HeaderName, HeaderValue};
use http::response::Parts;
use http::{Response, StatusCode};
use hyper::ext::ReasonPhrase;
use smallvec::SmallVec;

use crate::message::{Spelling, chunked, escape, headers};

const LARGEST_HEAD: usize = 400 << 10;
const MOST_HEADERS: usize = 10_000;
const PROTOCOL: &[u8] = b"HTTP/";
/// What old servers call a body that has no transfer coding.
const NO_CODING: [&str; 5] = ["identity", "none", "binary", "8bit", "7bit"];

/// Each is a phrase for the log.
pub type Fault = &'static str;

pub struct ResponseHead {
    /// Without hop-by-hop headers.
    pub parts: Parts,
    pub framing: Framing,
    pub keeps_alive: bool,
    /// The first rule of HTTP that the head breaks.
    pub irregularity: Option<Fault>,
    /// Some header may name the upstream's own address.
    pub has_addresses: bool,
}

pub enum Framing {
    /// With how many bytes are left.
    Length(u64),
    Chunked(chunked::Decoder),
    UntilClose,
}

#[derive(Clone, Copy, Default)]
pub struct Options {
    /// The request's method was HEAD.
    pub is_head: bool,
    pub keeps_spelling: bool,
}

/// Finds the end of a head as it arrives, and looks at no byte twice.
#[derive(Default)]
pub struct Scanner {
    scanned: usize,
    line_start: usize,
    /// Without their line breaks.
    lines: SmallVec<[Range<u32>; 12]>,
}

/// What the headers so far have said.
#[derive(Default)]
struct Reader {
    headers: HeaderMap,
    /// Values of `Connection`, besides the two usual ones.
    options: Vec<HeaderValue>,
    upgrade: Option<HeaderValue>,
    length: Option<Result<u64, Fault>>,
    codings: Option<Codings>,
    says_close: bool,
    says_keep_alive: bool,
    irregularity: Option<Fault>,
    has_addresses: bool,
}

#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Codings {
    Identity,
    Chunked,
    Unknown,
}

impl Scanner {
    /// The length of the head with which `received` begins, once it is whole. `received` may only grow
    /// between calls.
    pub fn scan(&mut self, received: &[u8]) -> Result<Option<usize>, Fault> {
        let (from, received) = (self.scanned, &received[..received.len().min(LARGEST_HEAD)]);
        for end in memchr::memchr_iter(b'\n', &received[from..]).map(|it| from + it) {
            let start = std::mem::replace(&mut self.line_start, end + 1);
            let mut line = &received[start..end];
            while let [rest @ .., b'\r'] = line {
                line = rest;
            }
            match (line.is_empty(), self.lines.len()) {
                (true, 0) => {}
                (true, _) => return Ok(Some(end + 1)),
                (false, 0) if !may_be_http(line) => return Err("it is not HTTP"),
                (false, ..=MOST_HEADERS) => {
                    (self.lines).push(start as u32..(start + line.len()) as u32)
                }
                (false, _) => return Err("it has over 10,000 headers"),
            }
        }
        self.scanned = received.len();
        match received[self.line_start..] {
            [first, ..]
                if self.lines.is_empty()
                    && first != b'\r'
                    && !may_be_http(&received[self.line_start..]) =>
            {
                Err("it is not HTTP")
            }
            _ if received.len() == LARGEST_HEAD => Err("its head is over 400 KiB"),
            _ => Ok(None),
        }
    }

    /// Reads the head that [`Scanner::scan`] found, and is then ready for another.
    pub fn parse(&mut self, head: &Bytes, options: Options) -> Result<ResponseHead, Fault> {
        let parsed = parse(head, &self.lines, options);
        *self = Scanner::default();
        parsed
    }
}

fn may_be_http(start: &[u8]) -> bool {
    let len = start.len().min(PROTOCOL.len());
    start[..len].eq_ignore_ascii_case(&PROTOCOL[..len])
}

fn parse(head: &Bytes, lines: &[Range<u32>], options: Options) -> Result<ResponseHead, Fault> {
    let line = |range: &Range<u32>| &head[range.start as usize..range.end as usize];
    let mut reader = Reader {
        headers: HeaderMap::with_capacity(lines.len() + 2),
        ..Reader::default()
    };
    if lines[0].start > 0 {
        reader.note("blank lines come before it");
    }
    let (mut parts, ()) = Response::new(()).into_parts();
    let is_http_10 = reader.status_line(line(&lines[0]), &mut parts)?;
    let has_lead = memchr::memchr(escape::LEAD, head).is_some();
    let mut names = Vec::new();
    for folded in lines[1..].chunk_by(|_, next| matches!(line(next)[0], b' ' | b'\t')) {
        let first = line(&folded[0]);
        let Some((typed, name, value)) = reader.split(first)? else {
            continue;
        };
        let plain = (folded.len() == 1 && !has_lead)
            .then(|| HeaderValue::from_maybe_shared(head.slice_ref(value)).ok());
        let value = plain.flatten().unwrap_or_else(|| {
            reader.repaired(std::iter::once(value).chain(folded[1..].iter().map(line)))
        });
        if options.keeps_spelling {
            names.extend(typed.iter().chain(b" "));
        }
        reader.header(name, value)?;
    }
    if options.keeps_spelling {
        parts.extensions.insert(Spelling::new(&names));
    }
    reader.finish(parts, is_http_10, options.is_head)
}

impl Reader {
    fn note(&mut self, irregularity: Fault) {
        self.irregularity.get_or_insert(irregularity);
    }

    /// Returns whether the version is HTTP/1.0.
    fn status_line(&mut self, line: &[u8], parts: &mut Parts) -> Result<bool, Fault> {
        const MALFORMED: Fault = "its status line is malformed";
        if line == b"HTTP/1.1 200 OK" {
            return Ok(false);
        }
        let space = line.iter().position(|it| matches!(it, b' ' | b'\t'));
        let (version, rest) = line.split_at(space.ok_or(MALFORMED)?);
        let (code, after) = headers::trim(rest).split_at_checked(3).ok_or(MALFORMED)?;
        parts.status = StatusCode::from_bytes(code).map_err(|_| MALFORMED)?;
        let reason = headers::trim(match after {
            [b'0'..=b'9', ..] => return Err(MALFORMED),
            // IIS may add a sub-status, as in `401.2`.
            [b'.', rest @ ..] => &rest[rest.iter().take_while(|it| it.is_ascii_digit()).count()..],
            _ => after,
        });
        let is_usual = matches!(version, b"HTTP/1.1" | b"HTTP/1.0")
            && matches!(
                rest,
                [b' ', b'1'..=b'9', _, _] | [b' ', b'1'..=b'9', _, _, b' ', ..]
            );
        if !is_usual {
            self.note(MALFORMED);
        }
        if parts.status.canonical_reason().map(str::as_bytes) != Some(reason) {
            // An escape in the phrase would be restored with those in the headers.
            match ReasonPhrase::try_from(reason) {
                Ok(phrase) if !reason.contains(&escape::LEAD) => {
                    drop(parts.extensions.insert(phrase))
                }
                _ => self.note(MALFORMED),
            }
        }
        Ok(version == b"HTTP/1.0")
    }

    /// A line's name, as typed and as read, and its value. `None` for a line that is dropped.
    #[expect(clippy::type_complexity)]
    fn split<'a>(
        &mut self,
        line: &'a [u8],
    ) -> Result<Option<(&'a [u8], HeaderName, &'a [u8])>, Fault> {
        let colon = memchr::memchr(b':', line);
        let written = &line[..colon.unwrap_or(line.len())];
        let typed = headers::trim(written);
        if let (Some(colon), Ok(name)) = (colon, HeaderName::from_bytes(typed)) {
            if typed.len() < written.len() {
                self.note("a header's name has space around it");
            }
            return Ok(Some((typed, name, headers::trim(&line[colon + 1..]))));
        }
        let letters = written.iter().filter(|it| it.is_ascii_alphabetic());
        let letters = Vec::from_iter(letters.map(u8::to_ascii_lowercase));
        if letters.starts_with(b"contentlength") || letters.starts_with(b"transferencoding") {
            return Err("the header that frames its body is malformed");
        }
        self.note("a line of its head is not a header, and was dropped");
        Ok(None)
    }

    /// Joins the lines of a folded value, and puts a space for each NUL or CR (RFC 9110).
    fn repaired<'a>(&mut self, lines: impl Iterator<Item = &'a [u8]>) -> HeaderValue {
        let lines = Vec::from_iter(lines.map(headers::trim));
        let mut value = lines.join(&b' ');
        if lines.len() > 1 {
            self.note("a header is folded");
        }
        for byte in value.iter_mut().filter(|it| matches!(it, 0 | b'\r')) {
            self.note("a header has a NUL or a CR");
            *byte = b' ';
        }
        escape::header_value(headers::trim(&value)).expect("no line break is left")
    }

    fn header(&mut self, name: HeaderName, mut value: HeaderValue) -> Result<(), Fault> {
        match name.as_str() {
            "content-length" => {
                let is_first = self.length.is_none();
                match headers::number(value.as_bytes()) {
                    Some(len) if is_first => self.length = Some(Ok(len)),
                    _ => self.irregular_length(value.as_bytes()),
                }
                match self.length {
                    Some(Ok(_)) if self.irregularity.is_none() => {}
                    Some(Ok(len)) if is_first => value = len.into(),
                    _ => return Ok(()),
                }
            }
            "transfer-encoding" => self.transfer_encoding(value.as_bytes()),
            "connection" => self.connection(&value),
            "upgrade" => self.upgrade = Some(value.clone()),
            "location" | "content-location" | "link" | "refresh" | "set-cookie" => {
                self.has_addresses = true;
            }
            _ => {}
        }
        if headers::is_hop_by_hop(name.as_str()) {
            return Ok(());
        }
        let added = self.headers.try_append(name, value);
        added.map(drop).map_err(|_| "it has too many headers")
    }

    /// A length that is repeated, listed or signed is still certain if it is always the same.
    fn irregular_length(&mut self, value: &[u8]) {
        const FAULT: Fault = "its Content-Length is not one number";
        self.note(FAULT);
        for member in value.split(|byte| *byte == b',').map(headers::trim) {
            let len = headers::number(member.strip_prefix(b"+").unwrap_or(member)).ok_or(FAULT);
            self.length = Some(match self.length {
                Some(earlier) if earlier != len => Err(FAULT),
                _ => len,
            });
        }
    }

    fn transfer_encoding(&mut self, value: &[u8]) {
        if self.codings.is_some() || !value.eq_ignore_ascii_case(b"chunked") {
            self.note("its Transfer-Encoding is not simply chunked");
        }
        let codings = self.codings.get_or_insert(Codings::Identity);
        for member in headers::members([value]) {
            if headers::is_named(member, "chunked") && *codings < Codings::Chunked {
                *codings = Codings::Chunked;
            } else if !(NO_CODING.iter().chain(&["chunked"]))
                .any(|it| headers::is_named(member, it))
            {
                *codings = Codings::Unknown;
            }
        }
    }

    fn connection(&mut self, value: &HeaderValue) {
        if value.as_bytes().eq_ignore_ascii_case(b"keep-alive") {
            self.says_keep_alive = true;
        } else {
            self.says_close |= headers::has_member([value.as_bytes()], "close");
            self.says_keep_alive |= headers::has_member([value.as_bytes()], "keep-alive");
            self.options.push(value.clone());
        }
    }

    fn framing(&mut self, status: StatusCode, is_head: bool) -> Result<Framing, Fault> {
        let is_chunked = self.codings == Some(Codings::Chunked);
        if self.length.is_some() && (is_chunked || matches!(self.length, Some(Err(_)))) {
            self.note("it has both Content-Length and Transfer-Encoding");
            self.headers.remove(header::CONTENT_LENGTH);
        }
        if status == StatusCode::NO_CONTENT {
            if self.codings.is_some() || self.length.is_some_and(|it| it != Ok(0)) {
                self.note("it is a 204 that declares a body");
            }
            return Ok(Framing::Length(0));
        }
        Ok(match (self.codings, self.length) {
            _ if is_head || status.is_informational() || status == StatusCode::NOT_MODIFIED => {
                Framing::Length(0)
            }
            // The coding would be lost with its header, and the client would get other bytes.
            (Some(Codings::Unknown), _) => return Err("it has an unknown transfer coding"),
            (Some(Codings::Chunked), _) => Framing::Chunked(chunked::Decoder::default()),
            (_, Some(len)) => Framing::Length(len?),
            (_, None) => Framing::UntilClose,
        })
    }

    fn finish(
        mut self,
        mut parts: Parts,
        is_http_10: bool,
        is_head: bool,
    ) -> Result<ResponseHead, Fault> {
        if is_http_10 && self.codings.is_some() {
            self.note("it is HTTP/1.0 with a Transfer-Encoding");
        }
        let framing = self.framing(parts.status, is_head)?;
        for option in headers::members(self.options.iter().map(HeaderValue::as_bytes)) {
            if let Ok(name) = HeaderName::from_bytes(option) {
                self.headers.remove(name);
            }
        }
        let is_switch = parts.status == StatusCode::SWITCHING_PROTOCOLS;
        if let Some(protocol) = self.upgrade.filter(|_| is_switch) {
            (self.headers).insert(header::CONNECTION, HeaderValue::from_static("Upgrade"));
            self.headers.insert(header::UPGRADE, protocol);
        }
        parts.headers = self.headers;
        Ok(ResponseHead {
            keeps_alive: !self.says_close
                && (!is_http_10 || self.says_keep_alive)
                && !is_switch
                && !matches!(framing, Framing::UntilClose),
            parts,
            framing,
            irregularity: self.irregularity,
            has_addresses: self.has_addresses,
        })
    }
}
