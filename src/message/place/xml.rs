//! Finds an element's place in an XML document. A DOCTYPE is skipped, so no entity is ever fetched
//! or expanded.

use std::ops::Range;

use quick_xml::Reader;
use quick_xml::events::Event;

use super::{DEEPEST, Splice, too_deep};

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

/// The element's text, with any entity as it is written.
pub fn read(bytes: &[u8], name: &str) -> Result<Option<String>, String> {
    Ok(scan(&latin1(bytes), name)?
        .wanted
        .map(|it| it.text.trim().into()))
}

/// Without such an element, one is added at the end of the root.
pub fn write(bytes: &[u8], name: &str, value: &str) -> Result<Splice, String> {
    let text = latin1(bytes);
    let Document { mut root, wanted } = scan(&text, name)?;
    let (range, new) = match wanted {
        Some(element) => element.fill(&text, value)?,
        None => {
            root.content.start = root.content.end;
            root.fill(&text, &format!("<{name}>{value}</{name}>"))?
        }
    };
    let offset_in_bytes = |at: usize| text[..at].chars().count();
    Ok(Splice {
        range: offset_in_bytes(range.start)..offset_in_bytes(range.end),
        text: new.chars().map(|it| it as u8).collect(),
    })
}

/// One character for each byte. Markup and tracking ids are ASCII, so this reads them rightly in
/// UTF-8 and in every 8-bit encoding.
fn latin1(bytes: &[u8]) -> String {
    bytes.iter().copied().map(char::from).collect()
}

fn scan(text: &str, name: &str) -> Result<Document, String> {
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
            Event::GeneralRef(_) => inside
                .into_iter()
                .for_each(|it| it.text.push_str(&text[start..end])),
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
