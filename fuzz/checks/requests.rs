//! The layer before hyper. The input's first byte is the size of the pieces in which the rest arrives.

use crate::message::{chunked, escape};
use crate::server::Intake;

pub fn requests(data: &[u8]) {
    let Some((&size, sent)) = data.split_first() else {
        return;
    };
    let (whole, is_open) = through_intake(sent, sent.len());
    let in_pieces = through_intake(sent, size.into()).0;
    let passed = read_all(&whole, escape::restore);
    assert_eq!(
        read_all(&in_pieces, escape::restore),
        passed,
        "it depends on how the bytes arrive"
    );

    // What a strict reader finds in the input must be passed on unchanged, unless it is refused.
    let strict = read_all(sent, |it| it.into());
    let common = strict.len().min(passed.len());
    assert_eq!(strict[..common], passed[..common]);
    assert!(
        !is_open || passed.len() >= strict.len(),
        "a request was lost"
    );
}

/// What hyper is given, and whether the intake would still take a request.
fn through_intake(sent: &[u8], size: usize) -> (Vec<u8>, bool) {
    let (mut intake, mut output) = (Intake::new(false), Vec::new());
    for piece in sent.chunks(size.max(1)) {
        intake.read_into(piece, &mut output);
        while intake.is_paused() {
            intake.resume(&mut output);
        }
    }
    (output, intake.expects_head())
}

#[derive(Debug, PartialEq)]
struct Request {
    /// The method, the target, then each header's name and value.
    head: Vec<Vec<u8>>,
    body: Vec<u8>,
}

/// The requests that hyper's own parser finds, up to the first that is not sound.
fn read_all(mut input: &[u8], restore: fn(&[u8]) -> std::borrow::Cow<'_, [u8]>) -> Vec<Request> {
    std::iter::from_fn(|| {
        let mut headers = [httparse::EMPTY_HEADER; 512];
        let mut request = httparse::Request::new(&mut headers);
        let mut config = httparse::ParserConfig::default();
        let config = config.allow_multiple_spaces_in_request_line_delimiters(true);
        let httparse::Status::Complete(len) = config.parse_request(&mut request, input).ok()?
        else {
            return None;
        };
        let line = [request.method?, request.path?].map(str::as_bytes);
        let fields = request
            .headers
            .iter()
            .flat_map(|it| [it.name.as_bytes(), it.value]);
        let head = line
            .into_iter()
            .chain(fields)
            .map(|it| restore(it).into())
            .collect();
        let value = |name| {
            request
                .headers
                .iter()
                .find(|it| it.name.eq_ignore_ascii_case(name))
                .map(|it| it.value)
        };
        let mut body = Vec::new();
        input = &input[len..];
        if value("transfer-encoding").is_some() {
            input = &input[dechunk(input, &mut body)?..];
        } else if let Some(len) = value("content-length") {
            body = input
                .split_off(..str::from_utf8(len).ok()?.parse().ok()?)?
                .into();
        }
        Some(Request { head, body })
    })
    .collect()
}

/// A second reading of chunks, by lines, to set against the product's. Returns the body's length as sent.
pub fn dechunk(input: &[u8], body: &mut Vec<u8>) -> Option<usize> {
    fn line<'a>(rest: &mut &'a [u8]) -> Option<&'a [u8]> {
        let line = rest
            .split_off(..memchr::memchr(b'\n', rest)? + 1)?
            .strip_suffix(b"\n")?;
        Some(line.strip_suffix(b"\r").unwrap_or(line))
    }
    let mut rest = input;
    loop {
        let size = line(&mut rest)?
            .split(|byte| *byte == b';')
            .next()?
            .trim_ascii_end();
        match usize::from_str_radix(str::from_utf8(size).ok()?, 16).ok()? {
            0 => break,
            len => body.extend(rest.split_off(..len)?),
        }
        line(&mut rest).filter(|it| it.is_empty())?;
    }
    while !line(&mut rest)?.is_empty() {}
    Some(input.len() - rest.len())
}

/// The product's reading of chunks that arrive in pieces of `size`, in the form of [`dechunk`].
pub fn decode(input: &[u8], size: usize, body: &mut Vec<u8>) -> Option<usize> {
    let (mut decoder, mut at) = (chunked::Decoder::default(), 0);
    while !decoder.is_done() {
        let piece = input[at..].chunks(size.max(1)).next()?;
        let (framing, len) = decoder.read(piece).ok()?;
        body.extend(&piece[framing..][..len]);
        at += framing + len;
    }
    Some(at)
}
