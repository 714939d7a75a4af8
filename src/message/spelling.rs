//! How a message's header names were typed, for `header_case = "preserve"`.

use std::collections::HashMap;
use std::sync::Arc;

/// The names in their order, each followed by a space. Every request has room for one of these, so it is
/// a thin pointer.
#[derive(Clone)]
pub struct Spelling(Arc<Box<[u8]>>);

impl Spelling {
    pub fn new(names: &[u8]) -> Spelling {
        Spelling(Arc::new(names.into()))
    }

    pub fn size(&self) -> u64 {
        self.0.len() as u64
    }

    /// Changes the letter case of the names in an HTTP/1 head, and nothing else.
    pub fn apply(&self, head: &mut [u8]) {
        let mut typed = HashMap::<_, Vec<_>>::new();
        for name in self.0.rsplit(|byte| *byte == b' ') {
            let repeats = typed.entry(name.to_ascii_lowercase()).or_default();
            repeats.push(name);
        }
        for line in head.split_mut(|byte| *byte == b'\n').skip(1) {
            let len = memchr::memchr(b':', line).unwrap_or(0);
            let repeats = typed.get_mut(&line[..len].to_ascii_lowercase());
            if let Some(name) = repeats.and_then(Vec::pop) {
                line[..len].copy_from_slice(name);
            }
        }
    }
}
