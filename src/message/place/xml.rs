//! Finds an element's place in an XML document. A DOCTYPE is skipped, so no entity is ever fetched
//! or expanded.

use std::ops::Range;

use quick_xml::Reader;
use quick_xml::escape::unescape;
use quick_xml::events::Event;

use super::document::Splice;
use super::{DEEPEST, too_deep};

struct Element {
    /// What is between its tags.
    content: Range<usize>,
    text: String,
    depth: usize,
    state: State,
}

#[derive(PartialEq)]
enum State {
    /// The end tag has not been read yet.
    Open,
    Closed,
    /// Written as one tag, such as `<name/>`.
    SelfClosing {
        name: String,
    },
}

struct Document {
    root: Element,
    wanted: Option<Element>,
}

/// The element's text. An entity that only a DOCTYPE could define stays as it is written.
pub fn read(document: &str, name: &str) -> Result<Option<String>, String> {
    Ok(scan(document, name)?.wanted.map(|it| it.text.trim().into()))
}

/// Without such an element, one is added at the end of the root.
pub fn write(document: &str, name: &str, value: &str) -> Result<Splice, String> {
    let Document { mut root, wanted } = scan(document, name)?;
    let (range, text) = match wanted {
        Some(element) => element.fill(document, value)?,
        None => {
            root.content.start = root.content.end;
            root.fill(document, &format!("<{name}>{value}</{name}>"))?
        }
    };
    Ok(Splice { range, text })
}

fn scan(text: &str, name: &str) -> Result<Document, String> {
    // The first mark went with the charset. quick-xml would skip a second, and leave it out of its offsets.
    if text.starts_with('\u{feff}') {
        return Err("it has two byte-order marks".into());
    }
    let mut reader = Reader::from_str(text);
    let (mut root, mut wanted, mut depth) = (None::<Element>, None::<Element>, 0);
    loop {
        let start = reader.buffer_position() as usize;
        let event = reader
            .read_event()
            .map_err(|it| format!("it is not valid XML: {it}"))?;
        let end = reader.buffer_position() as usize;
        let inside = wanted.as_mut().filter(|it| it.state == State::Open);
        match &event {
            Event::Start(tag) | Event::Empty(tag) => {
                let is_open = matches!(event, Event::Start(_));
                let element = || Element {
                    content: end..end,
                    text: String::new(),
                    depth,
                    state: match is_open {
                        true => State::Open,
                        false => State::SelfClosing {
                            name: tag.name().as_ref().into(),
                        },
                    },
                };
                if depth == 0 && root.replace(element()).is_some() {
                    return Err("it has more than one root element".into());
                }
                if tag.local_name().as_ref() == name {
                    wanted.get_or_insert_with(element);
                }
                depth += usize::from(is_open);
                if depth > DEEPEST {
                    return Err(too_deep());
                }
            }
            Event::End(_) => {
                depth -= 1;
                let open = [&mut root, &mut wanted].into_iter().flatten();
                for element in open.filter(|it| it.state == State::Open && it.depth == depth) {
                    (element.content.end, element.state) = (start, State::Closed);
                }
            }
            Event::Text(_) | Event::CData(_) => {
                inside.into_iter().for_each(|it| it.text.push_str(&event));
            }
            Event::GeneralRef(_) => {
                let written = &text[start..end];
                let meant = unescape(written).unwrap_or(written.into());
                inside.into_iter().for_each(|it| it.text.push_str(&meant));
            }
            Event::Eof => break,
            Event::Comment(_) | Event::Decl(_) | Event::PI(_) | Event::DocType(_) => {}
        }
    }
    let root = root
        .filter(|it| it.state != State::Open)
        .ok_or("it is not a whole XML document")?;
    Ok(Document { root, wanted })
}

impl Element {
    /// The range of `document` to replace, and its replacement, to give this element `content`.
    fn fill(self, document: &str, content: &str) -> Result<(Range<usize>, String), String> {
        let State::SelfClosing { name } = self.state else {
            return Ok((self.content, content.into()));
        };
        let range = self.content.end - "/>".len()..self.content.end;
        // quick-xml accepts tags such as `<a//>`, which would not parse once split into two tags.
        let is_in_name = |it: char| !it.is_ascii() || it.is_alphanumeric() || "-_.:".contains(it);
        if !name.chars().all(is_in_name) || document[..range.start].ends_with('/') {
            return Err("it is not valid XML: a tag is malformed".into());
        }
        Ok((range, format!(">{content}</{name}>")))
    }
}
