//! A place in a JSON or XML document, which is a whole body or the root part of a multipart one.

use std::ops::Range;

use crate::message::charset::Text;
use crate::message::multipart::Multipart;

/// Replaces a range of a document's text.
pub struct Splice {
    pub range: Range<usize>,
    pub text: String,
}

pub fn read(
    content_type: &[u8],
    body: &[u8],
    find: impl Fn(&str) -> Result<Option<String>, String>,
) -> Result<Option<String>, String> {
    let Some(multipart) = Multipart::of(content_type, body)? else {
        return find(&Text::of(content_type, body).text);
    };
    let root = multipart.root()?;
    find(&Text::of(root.header("content-type"), &root.content()?).text)
}

pub fn write(
    content_type: &[u8],
    body: &[u8],
    change: impl Fn(&str) -> Result<Splice, String>,
) -> Result<Vec<u8>, String> {
    let Some(multipart) = Multipart::of(content_type, body)? else {
        return splice(content_type, body, change);
    };
    let root = multipart.root()?;
    let content = splice(root.header("content-type"), &root.content()?, change)?;
    let mut out = Vec::with_capacity(body.len() - root.whole.len() + content.len() + 1024);
    out.extend(&body[..root.whole.start]);
    root.write_with(&content, &mut out);
    out.extend(&body[root.whole.end..]);
    Ok(out)
}

fn splice(
    content_type: &[u8],
    bytes: &[u8],
    change: impl Fn(&str) -> Result<Splice, String>,
) -> Result<Vec<u8>, String> {
    let document = Text::for_editing(content_type, bytes);
    let Splice { range, text } = change(&document.text)?;
    let [start, end] = [range.start, range.end].map(|it| document.offset_in_body(it));
    let spliced = || Some([&bytes[..start?], &document.encode(&text)?, &bytes[end?..]].concat());
    spliced().ok_or("the tracking id cannot be written in its charset".into())
}
