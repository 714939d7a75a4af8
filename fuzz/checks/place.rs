//! For any document: an id that was written is the one read back, and nothing else has changed.
//!
//! This file is compiled as `message::place::fuzz`, and the `callbacks` check calls it.

use quick_xml::Reader;
use quick_xml::events::Event;
use serde_json::Value;

use super::{read_body, write_body};
use crate::config::Place;
use crate::message::charset::Text;

pub const ID: &str = "LH7Q2K9X4M";

/// Whatever the body declares, with a multipart type and a charset among them.
pub fn any(content_type: &[u8], before: &[u8]) {
    for place in [
        Place::Json(vec!["ref".into()]),
        Place::Xml("Ref".into()),
        Place::Form("ref".into()),
    ] {
        let _ = read_body(&place, content_type, before);
        if let Ok(after) = write_body(&place, content_type, before, ID) {
            assert_eq!(read_body(&place, content_type, &after), Ok(Some(ID.into())));
        }
    }
}

pub fn json(before: &[u8]) {
    for pointer in ["/ref", "/a/ref", "/a/1/ref"] {
        let steps: Vec<_> = pointer.split('/').skip(1).map(String::from).collect();
        let place = Place::Json(steps.clone());
        let (found, old) = (read_body(&place, b"", before), tree(before));
        if let (Ok(found), Some(old)) = (found, &old) {
            match old.pointer(pointer) {
                None | Some(Value::Null) => assert_eq!(found, None),
                Some(Value::String(text)) => assert_eq!(found.as_ref(), Some(text)),
                Some(_) => assert!(found.is_some()),
            }
        }
        let Ok(after) = write_body(&place, b"", before, ID) else {
            continue;
        };
        assert_eq!(read_body(&place, b"", &after), Ok(Some(ID.into())));
        if let Some(mut wanted) = old {
            let place = steps.iter().fold(&mut wanted, |value, step| match value {
                Value::Array(items) => &mut items[step.parse::<usize>().unwrap()],
                object => &mut object[step],
            });
            *place = ID.into();
            assert_eq!(tree(&after), Some(wanted));
        }
    }
}

fn tree(document: &[u8]) -> Option<Value> {
    let text = Some(Text::of(b"", document)).filter(|it| it.is_exact)?;
    // serde_json gives a meaning of its own to keys that begin so.
    let text = Some(text.text).filter(|it| !it.contains("$serde_json"))?;
    serde_json::from_str(&text).ok()
}

pub fn xml(before: &[u8]) {
    let place = Place::Xml("Ref".into());
    let Ok(after) = write_body(&place, b"", before, ID) else {
        return;
    };
    assert_eq!(read_body(&place, b"", &after), Ok(Some(ID.into())));
    if let Some(rest) = around_the_id(before) {
        assert_eq!(around_the_id(&after), Some(rest));
    }
}

/// Every event but those of the first `Ref` element.
fn around_the_id(document: &[u8]) -> Option<Vec<Event<'static>>> {
    let text = Text::of(b"", document).text;
    let mut reader = Reader::from_str(&text);
    reader.config_mut().expand_empty_elements = true;
    let (mut events, mut is_passed) = (Vec::new(), false);
    loop {
        match reader.read_event().ok()? {
            Event::Eof => return Some(events),
            Event::Start(tag) if !is_passed && tag.local_name().as_ref() == "Ref" => {
                reader.read_to_end(tag.name()).ok()?;
                is_passed = true;
            }
            event => events.push(event.into_owned()),
        }
    }
}
