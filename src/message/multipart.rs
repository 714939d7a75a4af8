//! Finds where each part of a multipart body lies (RFC 2046), so that one can be changed and no other
//! byte with it. The libraries that parse such bodies copy the parts out instead.

use std::borrow::Cow;
use std::ops::Range;

use base64::prelude::{BASE64_STANDARD, Engine};
use memchr::memmem;
use quoted_printable::ParseMode;

use super::headers;

pub struct Multipart<'a> {
    body: &'a [u8],
    content_type: &'a [u8],
    delimiter: Vec<u8>,
}

pub struct Part<'a> {
    body: &'a [u8],
    /// From its delimiter to the next.
    pub whole: Range<usize>,
    head: Range<usize>,
    content: Range<usize>,
}

/// A line that begins a part, or that ends the last.
#[derive(Clone, Copy)]
struct DelimiterLine {
    start: usize,
    /// `None` for the line that ends the last part.
    end: Option<usize>,
}

pub fn is_multipart(content_type: &[u8]) -> bool {
    let start = content_type.get(.."multipart/".len());
    start.is_some_and(|it| it.eq_ignore_ascii_case(b"multipart/"))
}

/// What each line between two parts begins with.
pub fn delimiter(content_type: &[u8]) -> Option<Vec<u8>> {
    let boundary = is_multipart(content_type).then(|| headers::parameter(content_type, "boundary"));
    let boundary = boundary?.filter(|it| !it.is_empty())?;
    Some([b"--", &*boundary].concat())
}

impl<'a> Multipart<'a> {
    /// Checks the whole of the body. `None` if its type is not multipart.
    pub fn of(content_type: &'a [u8], body: &'a [u8]) -> Result<Option<Multipart<'a>>, String> {
        if !is_multipart(content_type) {
            return Ok(None);
        }
        let multipart = Multipart {
            body,
            content_type,
            delimiter: delimiter(content_type).ok_or("its Content-Type names no boundary")?,
        };
        let is_whole = multipart.lines().any(|it| it.end.is_none())
            && multipart.try_parts().all(|it| it.is_some());
        match is_whole {
            true => Ok(Some(multipart)),
            false => Err("it is not a whole multipart body with that boundary".into()),
        }
    }

    pub fn parts(&self) -> impl Iterator<Item = Part<'a>> {
        self.try_parts().flatten()
    }

    /// The part that `start` names, or else the first (RFC 2387).
    pub fn root(&self) -> Result<Part<'a>, String> {
        let start = headers::parameter(self.content_type, "start");
        let is_root = |part: &Part| {
            (start.as_deref()).is_none_or(|it| bare_id(it) == bare_id(part.header("content-id")))
        };
        let root = self.parts().find(is_root);
        root.ok_or("it has no root part".into())
    }

    /// The body with one more part, before the others.
    pub fn with_first(&self, head: &str, content: &str) -> Vec<u8> {
        let first = self.lines().next().map_or(0, |it| it.start);
        let (before, after) = self.body.split_at(first);
        let part = format!("\r\n{head}\r\n\r\n{content}\r\n");
        [before, &self.delimiter, part.as_bytes(), after].concat()
    }

    fn lines(&self) -> impl Iterator<Item = DelimiterLine> {
        let found = memmem::find_iter(self.body, &self.delimiter);
        let at_line_start = found.filter(|at| *at == 0 || self.body[at - 1] == b'\n');
        at_line_start.filter_map(|start| {
            let after = start + self.delimiter.len();
            let rest = lines_of(&self.body[after..]).next()?;
            let end = match rest.trim_ascii() {
                b"" => Some(after + rest.len()),
                b"--" => None,
                _ => return None,
            };
            Some(DelimiterLine { start, end })
        })
    }

    /// `None` stands for a part whose head has no end.
    fn try_parts(&self) -> impl Iterator<Item = Option<Part<'a>>> {
        let (body, mut lines) = (self.body, self.lines().peekable());
        std::iter::from_fn(move || {
            let DelimiterLine { start, end } = lines.next()?;
            Some(Part::at(body, end?, start..lines.peek()?.start))
        })
    }
}

impl<'a> Part<'a> {
    fn at(body: &'a [u8], head_start: usize, whole: Range<usize>) -> Option<Part<'a>> {
        let mut lines = lines_of(&body[head_start..whole.end]);
        let mut head = head_start..head_start;
        let start = loop {
            match lines.next()? {
                blank @ (b"\r\n" | b"\n") => break head.end + blank.len(),
                line => head.end += line.len(),
            }
        };
        // The line break before a delimiter belongs to the delimiter.
        let line_break = match &body[start..whole.end] {
            [.., b'\r', b'\n'] => 2,
            [.., b'\n'] => 1,
            _ => 0,
        };
        Some(Part {
            body,
            head,
            content: start..whole.end - line_break,
            whole,
        })
    }

    /// Empty if the part has no such header.
    pub fn header(&self, name: &str) -> &'a [u8] {
        let value = self.find_header(name).map(|it| &self.body[it]);
        value.unwrap_or_default().trim_ascii()
    }

    /// Where a header's value lies. It may go on over several lines.
    fn find_header(&self, name: &str) -> Option<Range<usize>> {
        let (mut lines, mut end) = (lines_of(&self.body[self.head.clone()]), self.head.start);
        let start = lines.find_map(|line| {
            end += line.len();
            let (own, value) = line.split_at(memchr::memchr(b':', line)?);
            (own.eq_ignore_ascii_case(name.as_bytes())).then(|| end - value.len() + 1)
        })?;
        let folded = lines.take_while(|it| matches!(it[0], b' ' | b'\t'));
        end += folded.map(<[u8]>::len).sum::<usize>();
        Some(start..start + self.body[start..end].trim_ascii_end().len())
    }

    fn transfer_encoding(&self) -> Vec<u8> {
        (self.header("content-transfer-encoding")).to_ascii_lowercase()
    }

    /// Without its transfer encoding.
    pub fn content(&self) -> Result<Cow<'a, [u8]>, String> {
        let written = &self.body[self.content.clone()];
        let content = match &self.transfer_encoding()[..] {
            b"base64" => {
                let digits = written.iter().filter(|it| !it.is_ascii_whitespace());
                BASE64_STANDARD.decode(Vec::from_iter(digits.copied())).ok()
            }
            b"quoted-printable" => quoted_printable::decode(written, ParseMode::Robust).ok(),
            _ => return Ok(written.into()),
        };
        let content = content.ok_or("a part is not written as its Content-Transfer-Encoding says");
        Ok(content?.into())
    }

    /// Appends this part, from its delimiter on, with other content.
    pub fn write_with(&self, content: &[u8], out: &mut Vec<u8>) {
        let content: Cow<[u8]> = match &self.transfer_encoding()[..] {
            b"base64" => {
                // 57 bytes make the longest line that MIME allows.
                let lines = content.chunks(57).map(|it| BASE64_STANDARD.encode(it));
                Vec::from_iter(lines).join("\r\n").into_bytes().into()
            }
            b"quoted-printable" => quoted_printable::encode(content).into(),
            _ => content.into(),
        };
        let mut copied = self.whole.start;
        if let Some(length) = self.find_header("content-length") {
            out.extend(&self.body[copied..length.start]);
            out.extend(format!(" {}", content.len()).bytes());
            copied = length.end;
        }
        out.extend(&self.body[copied..self.content.start]);
        out.extend(&*content);
        match &self.body[self.content.end..self.whole.end] {
            b"" => out.extend(b"\r\n"),
            line_break => out.extend(line_break),
        }
    }
}

fn lines_of(text: &[u8]) -> impl Iterator<Item = &[u8]> {
    text.split_inclusive(|byte| *byte == b'\n')
}

/// Senders differ on whether `start` has a Content-ID's angle brackets.
fn bare_id(id: &[u8]) -> &[u8] {
    match id {
        [b'<', id @ .., b'>'] | id => id,
    }
}
