//! For any document: an id that was written is the one read back, and nothing else has changed.
//!
//! This file is compiled as `message::place::fuzz`, and the `callbacks` check calls it.

use quick_xml::Reader;
use quick_xml::events::Event;
use serde_json::Value;

use super::{json, xml};

const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();
pub const ID: &str = "LH7Q2K9X4M";

pub fn json(before: &[u8]) {
    for pointer in ["/ref", "/a/ref", "/a/1/ref"] {
        let steps: Vec<_> = pointer.split('/').skip(1).map(String::from).collect();
        let (found, old) = (json::read(before, &steps), tree(before));
        if let (Ok(found), Some(old)) = (found, &old) {
            match old.pointer(pointer) {
                None | Some(Value::Null) => assert_eq!(found, None),
                Some(Value::String(text)) => assert_eq!(found.as_ref(), Some(text)),
                Some(_) => assert!(found.is_some()),
            }
        }
        let Ok(splice) = json::write(before, &steps, ID) else {
            continue;
        };
        let after = splice.apply(before);
        assert_eq!(json::read(&after, &steps), Ok(Some(ID.into())));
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
    // serde_json gives a meaning of its own to keys that begin so.
    if memchr::memmem::find(document, b"$serde_json").is_some() {
        return None;
    }
    serde_json::from_slice(document.strip_prefix(BYTE_ORDER_MARK).unwrap_or(document)).ok()
}

pub fn xml(before: &[u8]) {
    let Ok(splice) = xml::write(before, "Ref", ID) else {
        return;
    };
    let after = splice.apply(before);
    assert_eq!(xml::read(&after, "Ref"), Ok(Some(ID.into())));
    if let Some(rest) = around_the_id(before) {
        assert_eq!(around_the_id(&after), Some(rest));
    }
}

/// Every event but those of the first `Ref` element.
fn around_the_id(document: &[u8]) -> Option<Vec<Event<'static>>> {
    let bytes = document.strip_prefix(BYTE_ORDER_MARK).unwrap_or(document);
    let text: String = bytes.iter().copied().map(char::from).collect();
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
