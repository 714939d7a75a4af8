//! A field of a form, whether that is URL-encoded or multipart.

use crate::message::charset::{self, Text};
use crate::message::headers;
use crate::message::multipart::{Multipart, Part};

pub const URL_ENCODED: &str = "application/x-www-form-urlencoded";

/// The last value of the field, as most servers read it.
pub fn read(content_type: &[u8], body: &[u8], name: &str) -> Result<Option<String>, String> {
    let text =
        |content_type: &[u8], bytes: &[u8]| Text::of(content_type, bytes).text.trim().to_owned();
    if let Some(multipart) = Multipart::of(content_type, body)? {
        let part = multipart.parts().filter(|it| is_field(it, name)).last();
        let value = |it: Part| Ok(text(it.header("content-type"), &it.content()?));
        return part.map(value).transpose();
    }
    // Scripts that build a form by hand often call it text, or nothing.
    let types = [URL_ENCODED, "text/plain", ""];
    if !types.iter().any(|it| headers::is_named(content_type, it)) {
        return Err(not_a_form());
    }
    let name = name_in(content_type, name);
    let pair = pairs(body).rfind(|it| is_named(it, &name));
    Ok(pair.map(|it| text(content_type, &unescaped(halves(it).1))))
}

/// Gives the first field of this name `value`, and drops any other, so that every server reads that.
pub fn write(content_type: &[u8], body: &[u8], name: &str, value: &str) -> Result<Vec<u8>, String> {
    match Multipart::of(content_type, body)? {
        Some(parts) if headers::is_named(content_type, "multipart/form-data") => {
            Ok(write_part(&parts, body, name, value))
        }
        None if headers::is_named(content_type, URL_ENCODED) => {
            Ok(write_pair(body, &name_in(content_type, name), value))
        }
        _ => Err(not_a_form()),
    }
}

fn write_pair(body: &[u8], name: &[u8], value: &str) -> Vec<u8> {
    let escaped = String::from_iter(form_urlencoded::byte_serialize(name));
    let mut new = Some(format!("{escaped}={value}&"));
    let mut out = Vec::with_capacity(body.len() + escaped.len() + value.len() + "&=&".len());
    for pair in pairs(body).filter(|_| !body.is_empty()) {
        match is_named(pair, name) {
            true => out.extend(new.take().unwrap_or_default().bytes()),
            false => out.extend(pair.iter().chain(b"&")),
        }
    }
    out.extend(new.unwrap_or_default().bytes());
    out.pop();
    out
}

fn write_part(multipart: &Multipart, body: &[u8], name: &str, value: &str) -> Vec<u8> {
    let mut fields = multipart.parts().filter(|it| is_field(it, name));
    let Some(first) = fields.next() else {
        // Some servers stop reading fields at the first file.
        let head = format!("Content-Disposition: form-data; name=\"{name}\"");
        return multipart.with_first(&head, value);
    };
    let mut out = Vec::with_capacity(body.len() + value.len());
    out.extend(&body[..first.whole.start]);
    first.write_with(value.as_bytes(), &mut out);
    let mut copied = first.whole.end;
    for repeat in fields {
        out.extend(&body[copied..repeat.whole.start]);
        copied = repeat.whole.end;
    }
    out.extend(&body[copied..]);
    out
}

fn is_field(part: &Part, name: &str) -> bool {
    let own = headers::parameter(part.header("content-disposition"), "name");
    own.is_some_and(|it| it == name.as_bytes())
}

fn pairs(body: &[u8]) -> impl DoubleEndedIterator<Item = &[u8]> {
    body.split(|byte| *byte == b'&')
}

fn halves(pair: &[u8]) -> (&[u8], &[u8]) {
    memchr::memchr(b'=', pair).map_or((pair, b""), |at| (&pair[..at], &pair[at + 1..]))
}

/// A field's name as a URL-encoded form of this type spells it.
fn name_in(content_type: &[u8], name: &str) -> Vec<u8> {
    let encoded = (!name.is_ascii()).then(|| charset::encode(content_type, name.into()));
    encoded.and_then(Result::ok).unwrap_or(name.into())
}

fn is_named(pair: &[u8], name: &[u8]) -> bool {
    let written = halves(pair).0;
    written.len() >= name.len() && unescaped(written) == name
}

/// To bytes, since `form_urlencoded` would take them for UTF-8 whatever the form's charset is.
fn unescaped(text: &[u8]) -> Vec<u8> {
    let spaced = Vec::from_iter(text.iter().map(|it| if *it == b'+' { b' ' } else { *it }));
    percent_encoding::percent_decode(&spaced).collect()
}

fn not_a_form() -> String {
    format!("its Content-Type is neither {URL_ENCODED} nor multipart/form-data")
}
