//! The layer between a client's socket and hyper, which turns the HTTP/1 of old clients into HTTP/1
//! that hyper reads.
//!
//! It escapes the bytes of a head that hyper's types refuse (see `message::escape`). To leave bodies
//! alone it must follow the framing, so it also refuses a request whose framing is ambiguous, and
//! writes each chunked body anew. hyper then cannot find a request's end anywhere else. Every other
//! fault is left for hyper to refuse.

use std::borrow::Cow;
use std::io::Write;

use http::HeaderName;

use crate::message::{chunked, escape, headers};

/// Carries the names of a request's headers as they were typed, since hyper keeps them to itself.
pub const SPELLING: HeaderName = HeaderName::from_static("longhold-spelling");
const HTTP_2_PREFACE: &[u8] = b"PRI * HTTP/2.0";
/// hyper refuses this as a line of a head, and as a chunk's size.
const INVALID: &[u8] = b"\0\r\n\r\n";

pub struct Intake {
    state: State,
    /// The request being read has an `Upgrade` header.
    may_upgrade: bool,
    keeps_spelling: bool,
    pub longest_line: u32,
    /// hyper must be given room for more headers than it has by default.
    pub has_many_headers: bool,
    held: Option<Box<Held>>,
}

#[derive(Default)]
struct Held {
    /// Part of a line, or all that came during a pause.
    input: Vec<u8>,
    names: Vec<u8>,
}

enum State {
    RequestLine,
    /// With the framing that the headers so far have declared.
    Headers(Option<Declared>),
    Body(u64),
    Chunks(Box<chunked::Decoder>),
    /// What follows may be another protocol, so it is held until the response has said.
    Paused,
    /// Another protocol has begun.
    Opaque,
    /// The request that has been passed on is the last.
    Finished,
    /// hyper has been given something that it refuses.
    Refused(Option<Ambiguity>),
}

#[derive(Clone, Copy, PartialEq)]
enum Declared {
    Length(u64),
    Chunked,
}

#[derive(Clone, Copy)]
pub enum Ambiguity {
    Length,
    Coding,
    Both,
}

/// Input is left where it is for as long as nothing in it changes.
struct Output<'a> {
    unchanged: usize,
    has_changed: bool,
    /// No byte of the input needs an escape in a header's value, so no line need be searched for one.
    is_plain: bool,
    rest: &'a mut Vec<u8>,
}

impl Ambiguity {
    pub fn describe(self) -> &'static str {
        match self {
            Ambiguity::Length => "The request's Content-Length is not one number.",
            Ambiguity::Coding => "The only supported Transfer-Encoding is chunked, given once.",
            Ambiguity::Both => "The request has both Content-Length and Transfer-Encoding.",
        }
    }
}

impl Output<'_> {
    fn keep(&mut self, input: &[u8]) {
        match self.has_changed {
            true => self.rest.extend_from_slice(input),
            false => self.unchanged += input.len(),
        }
    }

    fn changed(&mut self) -> &mut Vec<u8> {
        self.has_changed = true;
        self.rest
    }
}

impl Intake {
    pub fn new(keeps_spelling: bool) -> Intake {
        Intake {
            state: State::RequestLine,
            may_upgrade: false,
            keeps_spelling,
            longest_line: u32::MAX,
            has_many_headers: false,
            held: None,
        }
    }

    /// Returns how many bytes at the start of `input` go to hyper as they are. What is to follow them is
    /// added to `rest`.
    pub fn read(&mut self, mut input: &[u8], rest: &mut Vec<u8>) -> usize {
        let mut output = Output {
            unchanged: 0,
            has_changed: false,
            is_plain: self.expects_head() && escape::has_plain_values(input),
            rest,
        };
        while !input.is_empty() {
            input = &input[self.read_some(input, &mut output)..];
        }
        output.unchanged
    }

    /// Adds to `output` all that is to go to hyper.
    pub fn read_into(&mut self, input: &[u8], output: &mut Vec<u8>) {
        let mut rest = Vec::new();
        let unchanged = self.read(input, &mut rest);
        output.extend(input[..unchanged].iter().chain(&rest));
    }

    pub fn expects_head(&self) -> bool {
        matches!(self.state, State::RequestLine)
    }

    pub fn is_paused(&self) -> bool {
        matches!(self.state, State::Paused)
    }

    /// For when every request so far has been answered, and none has switched protocols.
    pub fn resume(&mut self, rest: &mut Vec<u8>) {
        if self.is_paused() {
            self.switch_to(State::RequestLine, rest);
        }
    }

    /// From here on nothing is changed.
    pub fn leave_http_1(&mut self, rest: &mut Vec<u8>) {
        self.switch_to(State::Opaque, rest);
    }

    /// Input that hyper has not been given yet.
    pub fn held(&self) -> &[u8] {
        self.held.as_ref().map_or(&[], |it| &it.input)
    }

    /// Whether no further request will be read.
    pub fn is_finished(&self) -> bool {
        matches!(self.state, State::Finished)
    }

    pub fn ambiguity(&self) -> Option<Ambiguity> {
        match self.state {
            State::Refused(ambiguity) => ambiguity,
            _ => None,
        }
    }

    fn switch_to(&mut self, state: State, rest: &mut Vec<u8>) {
        let input = self.held.take().unwrap_or_default().input;
        self.state = state;
        self.read_into(&input, rest);
    }

    /// Returns how much of `input` was used.
    fn read_some(&mut self, input: &[u8], output: &mut Output) -> usize {
        match &mut self.state {
            State::RequestLine | State::Headers(_) => return self.read_line(input, output),
            State::Body(left) => {
                let len = (*left).min(input.len() as u64) as usize;
                output.keep(&input[..len]);
                *left -= len as u64;
                if *left == 0 {
                    self.end_request();
                }
                return len;
            }
            State::Chunks(decoder) => match decoder.read(input) {
                Ok((framing, len)) if !decoder.has_bad_trailer() => {
                    let output = output.changed();
                    if len > 0 || decoder.is_done() {
                        write!(output, "{len:x}\r\n").expect("a vector takes any write");
                        output.extend_from_slice(&input[framing..][..len]);
                        output.extend_from_slice(b"\r\n");
                    }
                    match decoder.is_done() {
                        // A gateway may have taken what follows for part of this body.
                        true if decoder.is_irregular() => self.state = State::Finished,
                        true => self.end_request(),
                        false => {}
                    }
                    return framing + len;
                }
                _ => self.refuse(None, output),
            },
            State::Paused => self.hold(input),
            State::Opaque => output.keep(input),
            State::Finished | State::Refused(_) => {}
        }
        input.len()
    }

    fn hold(&mut self, input: &[u8]) {
        let held = self.held.get_or_insert_default();
        held.input.extend_from_slice(input);
    }

    fn read_line(&mut self, input: &[u8], output: &mut Output) -> usize {
        let Some(end) = memchr::memchr(b'\n', input) else {
            self.hold(input);
            let first = self.held()[0];
            let is_foreign = first != b'\r' && !headers::is_token(first);
            if is_foreign || self.held().len() > self.longest_line as usize {
                // The rest of the line cannot make this a request, and hyper will say why.
                (output.changed()).extend(self.held.take().unwrap_or_default().input);
                output
                    .changed()
                    .extend(if is_foreign { INVALID } else { b"" });
                self.state = State::Refused(None);
            }
            return input.len();
        };
        match self.held.as_mut().filter(|it| !it.input.is_empty()) {
            None => self.take_line(&input[..=end], output),
            Some(held) => {
                let line = [&std::mem::take(&mut held.input), &input[..=end]].concat();
                (output.has_changed, output.is_plain) = (true, false);
                self.take_line(&line, output);
            }
        }
        end + 1
    }

    fn take_line(&mut self, line: &[u8], output: &mut Output) {
        let text = &line[..line.len() - 1];
        let text = text.strip_suffix(b"\r").unwrap_or(text);
        match self.state {
            State::Headers(declared) if text.is_empty() => {
                if let Some(held) = self.held.take().filter(|_| self.keeps_spelling) {
                    let header = [SPELLING.as_ref(), &b":"[..], &held.names, b"\r\n"].concat();
                    output.changed().extend(header);
                }
                match declared {
                    None | Some(Declared::Length(0)) => self.end_request(),
                    Some(Declared::Length(len)) => self.state = State::Body(len),
                    Some(Declared::Chunked) => self.state = State::Chunks(Box::default()),
                }
            }
            State::Headers(earlier) => {
                if let Err(ambiguity) = self.note_header(text, earlier) {
                    return self.refuse(Some(ambiguity), output);
                }
                if !output.is_plain
                    && let Cow::Owned(escaped) = escape::value(text)
                {
                    return output.changed().extend([&escaped, &b"\r\n"[..]].concat());
                }
            }
            _ if text.is_empty() => {}
            _ if text == HTTP_2_PREFACE => self.state = State::Opaque,
            _ => {
                self.state = State::Headers(None);
                if let Some(repaired) = repaired_request_line(text) {
                    return output.changed().extend(repaired);
                }
            }
        }
        output.keep(line);
    }

    fn note_header(&mut self, text: &[u8], earlier: Option<Declared>) -> Result<(), Ambiguity> {
        if self.keeps_spelling {
            let names = &mut self.held.get_or_insert_default().names;
            names.extend(text.iter().take_while(|it| headers::is_token(**it)));
            names.push(b' ');
        }
        if !matches!(text[0] | 0x20, b'c' | b't' | b'u') {
            return Ok(());
        }
        let value_of = |start: &[u8]| {
            let (name, value) = text.split_at_checked(start.len())?;
            let is_named = name.last() == Some(&b':') && name.eq_ignore_ascii_case(start);
            is_named.then(|| headers::trim(value))
        };
        self.may_upgrade |= value_of(b"upgrade:").is_some();
        let declared = match (
            value_of(b"content-length:"),
            value_of(b"transfer-encoding:"),
        ) {
            (Some(len), _) => Declared::Length(headers::number(len).ok_or(Ambiguity::Length)?),
            (_, Some(coding)) if coding.eq_ignore_ascii_case(b"chunked") => Declared::Chunked,
            (_, Some(_)) => return Err(Ambiguity::Coding),
            (None, None) => return Ok(()),
        };
        self.state = State::Headers(Some(declared));
        match (earlier, declared) {
            (None, _) => Ok(()),
            (Some(Declared::Length(one)), Declared::Length(other)) if one == other => Ok(()),
            (Some(Declared::Length(_)), Declared::Length(_)) => Err(Ambiguity::Length),
            (Some(Declared::Chunked), Declared::Chunked) => Err(Ambiguity::Coding),
            (Some(_), _) => Err(Ambiguity::Both),
        }
    }

    fn end_request(&mut self) {
        self.state = match std::mem::take(&mut self.may_upgrade) {
            true => State::Paused,
            false => State::RequestLine,
        };
    }

    fn refuse(&mut self, ambiguity: Option<Ambiguity>, output: &mut Output) {
        output.changed().extend(INVALID);
        (self.state, self.held) = (State::Refused(ambiguity), None);
    }
}

/// `None` if the line is fine as it is, or past repair.
fn repaired_request_line(text: &[u8]) -> Option<Vec<u8>> {
    if matches!(text, [.., b'0' | b'1']) && escape::is_plain_target(text) {
        return None;
    }
    let mut words = text.split(|byte| *byte == b' ').filter(|it| !it.is_empty());
    let (method, target, version) = (words.next()?, words.next()?, words.next()?);
    let version: &[u8] = match version.strip_prefix(b"HTTP/1.")? {
        b"0" => b" HTTP/1.0\r\n",
        // A later minor version is read as the latest one that is known (RFC 9110).
        [b'1'..=b'9'] => b" HTTP/1.1\r\n",
        _ => return None,
    };
    let is_sound = words.next().is_none() && text.starts_with(method);
    is_sound.then(|| [method, b" ", escape::target(target).as_bytes(), version].concat())
}
