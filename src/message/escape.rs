//! Targets and header values are bytes, and the `http` crate's types refuse some of them.
//!
//! Inside a `Uri` or a `HeaderValue`, such a byte is spelled as the private-use character U+10FE00 plus
//! its value. Whatever makes one of those types from outside input escapes it here, and whatever
//! writes one out restores it. The first byte of that spelling is escaped too, so nothing is lost.

use std::borrow::Cow;

use bytes::Bytes;
use http::{HeaderMap, HeaderValue};
use percent_encoding::{CONTROLS, percent_encode};

/// The first byte of every escape, in UTF-8.
pub const LEAD: u8 = 0xf4;
const FIRST: u32 = 0x10_fe00;

fn spelled(byte: u8) -> char {
    char::from_u32(FIRST + u32::from(byte)).expect("the range holds only characters")
}

/// NUL, CR and LF are never escaped, so that they are still refused.
fn is_odd_in_value(byte: u8) -> bool {
    matches!(byte, 1..=8 | 11 | 12 | 14..=31 | 0x7f | LEAD)
}

fn may_be_odd_in_target(byte: u8) -> bool {
    matches!(byte, b'"' | b'<' | b'>' | b'`' | 0x7f..)
}

/// Looks at every byte with no early exit, which lets the compiler use vector instructions.
fn any(bytes: &[u8], test: impl Fn(u8) -> bool) -> bool {
    bytes.iter().fold(false, |found, byte| found | test(*byte))
}

/// True only if no line of `head` needs an escape.
pub fn has_plain_values(head: &[u8]) -> bool {
    !any(head, |it| {
        (it < 32) & (it != b'\r') & (it != b'\n') | (it == 0x7f) | (it == LEAD)
    })
}

pub fn value(bytes: &[u8]) -> Cow<'_, [u8]> {
    if !any(bytes, |it| it < 32 || it == 0x7f || it == LEAD) {
        return bytes.into();
    }
    let mut escaped = Vec::with_capacity(bytes.len() + 3);
    for (at, &byte) in bytes.iter().enumerate() {
        // By itself that first byte is a letter of Latin-1.
        match is_odd_in_value(byte) && (byte != LEAD || bytes.get(at + 1) == Some(&0x8f)) {
            true => escaped.extend(spelled(byte).encode_utf8(&mut [0; 4]).as_bytes()),
            false => escaped.push(byte),
        }
    }
    escaped.into()
}

/// `None` if there is a NUL, CR or LF.
pub fn header_value(bytes: &[u8]) -> Option<HeaderValue> {
    HeaderValue::from_bytes(&value(bytes)).ok()
}

pub fn is_plain_target(bytes: &[u8]) -> bool {
    !any(bytes, may_be_odd_in_target)
}

/// A request target or a URL, as text. What `Uri` takes as it is stays the same.
pub fn target(bytes: &[u8]) -> String {
    let (mut text, mut is_query) = (String::with_capacity(bytes.len()), false);
    for chunk in bytes.utf8_chunks() {
        for character in chunk.valid().chars() {
            is_query |= character == '?';
            let is_odd = match character {
                '"' => is_query,
                '`' => !is_query,
                other => matches!(other, '<' | '>' | '\x7f' | '\u{100000}'..),
            };
            match is_odd {
                true => text.extend(character.encode_utf8(&mut [0; 4]).bytes().map(spelled)),
                false => text.push(character),
            }
        }
        text.extend(chunk.invalid().iter().copied().map(spelled));
    }
    text
}

/// The byte that the escape at the start of `bytes` stands for.
fn escaped_byte(bytes: &[u8]) -> Option<u8> {
    let [LEAD, 0x8f, high @ 0xb8..=0xbb, low @ 0x80..=0xbf, ..] = *bytes else {
        return None;
    };
    let byte = (high & 3) << 6 | low & 63;
    // No input can make up a line break, a space or a slash this way.
    (is_odd_in_value(byte) || may_be_odd_in_target(byte)).then_some(byte)
}

pub fn restore(mut bytes: &[u8]) -> Cow<'_, [u8]> {
    let mut restored = Vec::new();
    while let Some(at) = memchr::memchr(LEAD, bytes) {
        let (byte, len) = escaped_byte(&bytes[at..]).map_or((LEAD, 1), |byte| (byte, 4));
        restored.extend_from_slice(&bytes[..at]);
        restored.push(byte);
        bytes = &bytes[at + len..];
    }
    if restored.is_empty() {
        return bytes.into();
    }
    restored.extend_from_slice(bytes);
    restored.into()
}

/// A target for people to read, with each escaped byte as `%XX`.
pub fn readable(target: &str) -> Cow<'_, str> {
    if !target.as_bytes().contains(&LEAD) {
        return target.into();
    }
    let show = |(at, character): (usize, char)| match escaped_byte(&target.as_bytes()[at..]) {
        Some(byte) => format!("%{byte:02X}"),
        None => character.to_string(),
    };
    target.char_indices().map(show).collect::<String>().into()
}

pub fn is_in(headers: &HeaderMap) -> bool {
    (headers.values()).any(|value| any(value.as_bytes(), |it| it == LEAD))
}

/// For headers that a library has decoded from outside input, and so are not yet escaped.
pub fn values(headers: &mut HeaderMap) {
    if is_in(headers) {
        for it in headers.values_mut() {
            *it = header_value(it.as_bytes()).expect("a header value has no line break");
        }
    }
}

/// For headers that a library will encode. It takes no control byte, so those become `%XX`.
pub fn restore_values(headers: &mut HeaderMap) {
    if !is_in(headers) {
        return;
    }
    for it in headers.values_mut() {
        let mut bytes = Vec::new();
        for &byte in restore(it.as_bytes()).iter() {
            match byte.is_ascii_control() && byte != b'\t' {
                true => bytes.extend(percent_encode(&[byte], CONTROLS).flat_map(str::bytes)),
                false => bytes.push(byte),
            }
        }
        *it = HeaderValue::from_maybe_shared(Bytes::from(bytes)).expect("no control byte is left");
    }
}

#[cfg(test)]
mod tests {
    use http::Uri;

    use super::*;

    #[test]
    fn every_byte_that_may_pass_comes_back_from_a_header_value_and_a_uri() {
        for byte in 0..=255 {
            let sent = [b'a', byte, b'b'];
            let restored = header_value(&sent).map(|it| restore(it.as_bytes()).into_owned());
            assert_eq!(restored, (!b"\0\r\n".contains(&byte)).then(|| sent.into()));
            for start in [&b"/"[..], b"/?"] {
                let sent = [start, &sent].concat();
                let uri = target(&sent).parse::<Uri>().ok();
                let restored = uri.map(|it| restore(it.to_string().as_bytes()).into_owned());
                assert_eq!(
                    restored == Some(sent),
                    byte > b' ' && byte != b'#',
                    "{byte}"
                );
            }
        }
    }

    #[test]
    fn input_that_looks_like_an_escape_stays_as_it_is() {
        for byte in 0..=255 {
            let sent = format!("/{}", spelled(byte)).into_bytes();
            assert_eq!(restore(&value(&sent)), sent);
            assert_eq!(restore(target(&sent).as_bytes()), sent);
        }
    }

    #[test]
    fn nothing_restores_to_a_delimiter() {
        for byte in *b"\0\r\n\t /?:" {
            let text = spelled(byte).to_string();
            assert_eq!(restore(text.as_bytes()), text.as_bytes());
        }
    }
}
