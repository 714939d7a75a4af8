//! Reads a response's head. It is lenient wherever the body's end is certain, and says when it had
//! to be, since the connection must then carry nothing more.

use std::borrow::Cow;
use std::collections::HashSet;
use std::ops::Range;

use http::{Extensions, StatusCode};
use hyper::ext::ReasonPhrase;

use crate::message::{Field, Fields, Packer, ResponseHead, Spelling, chunked, escape, headers};

const LARGEST_HEAD: usize = 400 << 10;
const MOST_HEADERS: usize = 10_000;
const PROTOCOL: &[u8] = b"HTTP/";
/// What old servers call a body that has no transfer coding.
const NO_CODING: [&str; 5] = ["identity", "none", "binary", "8bit", "7bit"];

/// Each is a phrase for the log.
pub type Fault = &'static str;

pub struct Parsed {
    /// Without hop-by-hop headers.
    pub head: ResponseHead,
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
    lines: Vec<Range<u32>>,
    /// There may be a NUL, or a CR that ends no line.
    has_strays: bool,
    /// Some line ends in more than one CR.
    has_spare_returns: bool,
}

/// What the headers so far have said.
#[derive(Default)]
struct Reader {
    fields: Packer,
    /// The names that `Connection` lists, in lower case, besides the two usual ones.
    options: Vec<Vec<u8>>,
    length: Option<Result<u64, Fault>>,
    codings: Option<Codings>,
    says_close: bool,
    says_keep_alive: bool,
    irregularity: Option<Fault>,
    has_addresses: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum Codings {
    Identity,
    Chunked,
    Unknown,
}

impl Scanner {
    /// The length of the head with which `received` begins, once it is whole. `received` may only grow
    /// between calls.
    pub fn scan(&mut self, received: &[u8]) -> Result<Option<usize>, Fault> {
        const NOT_HTTP: Fault = "it is not HTTP";
        let received = &received[..received.len().min(LARGEST_HEAD)];
        while let Some(found) = memchr::memchr3(b'\n', b'\r', 0, &received[self.scanned..]) {
            let at = self.scanned + found;
            self.scanned = at + 1;
            match received[at..] {
                [b'\r', b'\n', ..] => self.scanned += 1,
                [b'\n', ..] => {}
                _ => {
                    self.has_strays = true;
                    continue;
                }
            }
            let start = std::mem::replace(&mut self.line_start, self.scanned);
            let mut line = &received[start..at];
            self.has_spare_returns |= received[..self.scanned].ends_with(b"\r\r\n");
            while let [rest @ .., b'\r'] = line {
                line = rest;
            }
            match (line.is_empty(), self.lines.len()) {
                (true, 0) => {}
                (true, _) => return Ok(Some(self.scanned)),
                (false, 0) if !may_be_http(line) => return Err(NOT_HTTP),
                (false, ..=MOST_HEADERS) => {
                    (self.lines).push(start as u32..(start + line.len()) as u32);
                }
                (false, _) => return Err("it has over 10,000 headers"),
            }
        }
        self.scanned = received.len();
        let rest = &received[self.line_start..];
        if self.lines.is_empty() && !rest.starts_with(b"\r") && !may_be_http(rest) {
            return Err(NOT_HTTP);
        }
        match received.len() {
            LARGEST_HEAD => Err("its head is over 400 KiB"),
            _ => Ok(None),
        }
    }

    /// Reads the head that [`Scanner::scan`] found, and is then ready for another.
    pub fn parse(&mut self, head: &[u8], options: Options) -> Result<Parsed, Fault> {
        let parsed = self.read(head, options);
        self.lines.clear();
        self.lines.shrink_to(32);
        (self.scanned, self.line_start) = (0, 0);
        (self.has_strays, self.has_spare_returns) = (false, false);
        parsed
    }

    fn read(&self, head: &[u8], options: Options) -> Result<Parsed, Fault> {
        let line = |range: &Range<u32>| &head[range.start as usize..range.end as usize];
        let mut reader = Reader {
            fields: Packer::for_lines(self.lines.len(), head.len()),
            ..Reader::default()
        };
        if self.lines[0].start > 0 {
            reader.note("blank lines come before it");
        }
        if self.has_spare_returns {
            reader.note("a line ends in more than one CR");
        }
        let mut extensions = Extensions::new();
        let (status, is_http_10) = reader.status_line(line(&self.lines[0]), &mut extensions)?;
        let mut names = Vec::new();
        let is_fold = |_: &_, next: &Range<u32>| matches!(head[next.start as usize], b' ' | b'\t');
        for folded in self.lines[1..].chunk_by(is_fold) {
            let Some((name, value)) = reader.split(line(&folded[0]))? else {
                continue;
            };
            let value = match folded.len() == 1 && !self.has_strays {
                true => Cow::Borrowed(value),
                false => reader.repaired(value, folded[1..].iter().map(line)).into(),
            };
            if options.keeps_spelling {
                names.extend(name.iter().chain(b" "));
            }
            reader.header(name, &value, status);
        }
        if options.keeps_spelling {
            extensions.insert(Spelling::new(&names));
        }
        if is_http_10 && reader.codings.is_some() {
            reader.note("it is HTTP/1.0 with a Transfer-Encoding");
        }
        let framing = reader.framing(status, options.is_head)?;
        let is_last =
            status == StatusCode::SWITCHING_PROTOCOLS || matches!(framing, Framing::UntilClose);
        Ok(Parsed {
            keeps_alive: !is_last && !reader.says_close && (!is_http_10 || reader.says_keep_alive),
            framing,
            irregularity: reader.irregularity,
            has_addresses: reader.has_addresses,
            head: ResponseHead {
                status,
                fields: reader.into_fields(),
                extensions,
            },
        })
    }
}

fn may_be_http(start: &[u8]) -> bool {
    let len = start.len().min(PROTOCOL.len());
    start[..len].eq_ignore_ascii_case(&PROTOCOL[..len])
}

impl Reader {
    fn note(&mut self, irregularity: Fault) {
        self.irregularity.get_or_insert(irregularity);
    }

    /// The status, and whether the version is HTTP/1.0.
    fn status_line(
        &mut self,
        line: &[u8],
        extensions: &mut Extensions,
    ) -> Result<(StatusCode, bool), Fault> {
        const MALFORMED: Fault = "its status line is malformed";
        if line == b"HTTP/1.1 200 OK" {
            return Ok((StatusCode::OK, false));
        }
        let space = line.iter().position(|it| matches!(it, b' ' | b'\t'));
        let (version, rest) = line.split_at(space.ok_or(MALFORMED)?);
        let (code, after) = headers::trim(rest).split_at_checked(3).ok_or(MALFORMED)?;
        let status = StatusCode::from_bytes(code).map_err(|_| MALFORMED)?;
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
        if status.canonical_reason().map(str::as_bytes) != Some(reason) {
            // What looks like an escape in the phrase would be restored with those in the headers.
            match ReasonPhrase::try_from(reason) {
                Ok(phrase) if !reason.contains(&escape::LEAD) => drop(extensions.insert(phrase)),
                _ => self.note(MALFORMED),
            }
        }
        Ok((status, version == b"HTTP/1.0"))
    }

    /// A line's name, as it was typed, and its value. `None` for a line that is dropped.
    fn split<'a>(&mut self, line: &'a [u8]) -> Result<Option<Field<'a>>, Fault> {
        let len = line.iter().position(|it| !headers::is_token(*it));
        if let (name @ [_, ..], [b':', value @ ..]) = line.split_at(len.unwrap_or(0))
            && name.len() <= Fields::LONGEST_NAME
        {
            return Ok(Some((name, headers::trim(value))));
        }
        let colon = memchr::memchr(b':', line);
        let name = headers::trim(&line[..colon.unwrap_or(line.len())]);
        let is_name = (1..=Fields::LONGEST_NAME).contains(&name.len())
            && name.iter().all(|it| headers::is_token(*it));
        if let Some(colon) = colon.filter(|_| is_name) {
            self.note("a header's name has space around it");
            return Ok(Some((name, headers::trim(&line[colon + 1..]))));
        }
        let letters = name.iter().filter(|it| it.is_ascii_alphabetic());
        let letters = Vec::from_iter(letters.map(u8::to_ascii_lowercase));
        if letters.starts_with(b"contentlength") || letters.starts_with(b"transferencoding") {
            return Err("the header that frames its body is malformed");
        }
        self.note("a line of its head is not a header, and was dropped");
        Ok(None)
    }

    /// Joins the lines of a folded value, and puts a space for each NUL or CR (RFC 9110).
    fn repaired<'a>(&mut self, first: &[u8], folds: impl Iterator<Item = &'a [u8]>) -> Vec<u8> {
        let mut value = first.to_vec();
        for fold in folds {
            self.note("a header is folded");
            value.extend(b" ".iter().chain(headers::trim(fold)));
        }
        for byte in value.iter_mut().filter(|it| matches!(it, 0 | b'\r')) {
            self.note("a header has a NUL or a CR");
            *byte = b' ';
        }
        headers::trim(&value).into()
    }

    fn header(&mut self, name: &[u8], value: &[u8], status: StatusCode) {
        match self.fields.push_in_lower_case(name, value) {
            b"content-length" => match headers::number(value) {
                Some(len) if self.length.is_none() => self.length = Some(Ok(len)),
                _ => self.irregular_length(value),
            },
            b"location" | b"content-location" | b"link" | b"refresh" | b"set-cookie" => {
                self.has_addresses = true;
            }
            b"upgrade" if status == StatusCode::SWITCHING_PROTOCOLS => {}
            name if headers::is_hop_by_hop(name) => {
                let (is_connection, is_coding) =
                    (name == b"connection", name == b"transfer-encoding");
                self.fields.pop();
                if is_connection {
                    self.connection(value);
                } else if is_coding {
                    self.transfer_encoding(value);
                }
            }
            _ => {}
        }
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
            *codings = match *codings {
                _ if NO_CODING.iter().any(|it| headers::is_named(member, it)) => continue,
                Codings::Identity | Codings::Chunked if headers::is_named(member, "chunked") => {
                    Codings::Chunked
                }
                _ => Codings::Unknown,
            };
        }
    }

    fn connection(&mut self, value: &[u8]) {
        for option in headers::members([value]) {
            if option.eq_ignore_ascii_case(b"keep-alive") {
                self.says_keep_alive = true;
            } else if option.eq_ignore_ascii_case(b"close") {
                self.says_close = true;
            } else if !option.eq_ignore_ascii_case(b"upgrade") {
                self.options.push(option.to_ascii_lowercase());
            }
        }
    }

    fn framing(&mut self, status: StatusCode, is_head: bool) -> Result<Framing, Fault> {
        if self.length.is_some() && self.codings.is_some() {
            self.note("it has both Content-Length and Transfer-Encoding");
        }
        if status == StatusCode::NO_CONTENT {
            if self.codings.is_some() || self.length.is_some_and(|it| it != Ok(0)) {
                self.note("it is a 204 that declares a body");
                self.length = None;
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

    /// Leaves at most one `Content-Length`, which is true, and no header that `Connection` names.
    fn into_fields(self) -> Fields {
        let fields = self.fields.finish();
        if self.irregularity.is_none() && self.options.is_empty() {
            return fields;
        }
        let mut dropped = HashSet::<&[u8]>::from_iter(self.options.iter().map(Vec::as_slice));
        dropped.insert(b"content-length");
        let length = self
            .length
            .and_then(Result::ok)
            .filter(|_| self.codings != Some(Codings::Chunked));
        let length = length.map(|it| it.to_string());
        let length = length
            .as_ref()
            .map(|it| (&b"content-length"[..], it.as_bytes()));
        let kept = fields.iter().filter(|(name, _)| !dropped.contains(name));
        kept.chain(length).collect()
    }
}
