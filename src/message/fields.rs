//! Headers packed into one allocation.
//!
//! A `HeaderMap` costs about a hundred bytes a header, and its values pin the buffer that they
//! were read into, so nothing that waits keeps one.

use http::{HeaderMap, HeaderName, HeaderValue};

use super::escape;

/// Each header is the lengths of its name and its value, then those two. Names are in lower case, and
/// values are as on the wire, with no escapes.
#[derive(Clone)]
pub struct Fields(Box<[u8]>);

pub type Field<'a> = (&'a [u8], &'a [u8]);

const LENGTHS: usize = size_of::<u16>() + size_of::<u32>();

impl Fields {
    pub fn pack(headers: &HeaderMap) -> Fields {
        let size = |(name, value): (&HeaderName, &HeaderValue)| {
            LENGTHS + name.as_str().len() + value.len()
        };
        let mut packed = Vec::with_capacity(headers.iter().map(size).sum());
        for (name, value) in headers {
            push(&mut packed, name.as_ref(), value.as_bytes());
        }
        let fields = Fields(packed.into());
        match memchr::memchr(escape::LEAD, &fields.0) {
            None => fields,
            Some(_) => fields
                .iter()
                .map(|(name, value)| (name, escape::restore(value)))
                .collect(),
        }
    }

    /// Takes what [`Fields::to_lines`] gave.
    pub fn from_lines(lines: &[u8]) -> Fields {
        let field = |line| {
            let colon = memchr::memchr(b':', line).filter(|at| *at <= usize::from(u16::MAX))?;
            Some((&line[..colon], &line[colon + 1..]))
        };
        lines
            .split(|byte| *byte == b'\n')
            .filter_map(field)
            .collect()
    }

    /// Lines of `name:value`, as stores keep them. Neither part can hold a line feed.
    pub fn to_lines(&self) -> Vec<u8> {
        let mut lines = Vec::with_capacity(self.0.len());
        for (name, value) in self.iter() {
            for piece in [name, b":", value, b"\n"] {
                lines.extend_from_slice(piece);
            }
        }
        lines
    }

    pub fn unpack(&self) -> HeaderMap {
        let header = |(name, value)| {
            let name = HeaderName::from_bytes(name).ok()?;
            Some((name, escape::header_value(value)?))
        };
        self.iter().filter_map(header).collect()
    }

    pub fn size(&self) -> u64 {
        self.0.len() as u64
    }

    pub fn iter(&self) -> impl Iterator<Item = Field<'_>> {
        let mut rest = &*self.0;
        std::iter::from_fn(move || {
            let (&[a, b, c, d, e, f], after) = rest.split_first_chunk()?;
            let (name, after) = after.split_at(u16::from_le_bytes([a, b]).into());
            let value;
            (value, rest) = after.split_at(u32::from_le_bytes([c, d, e, f]) as usize);
            Some((name, value))
        })
    }

    /// `name` must be in lower case.
    pub fn all(&self, name: &str) -> impl Iterator<Item = &[u8]> {
        (self.iter()).filter_map(|(own, value)| (own == name.as_bytes()).then_some(value))
    }

    pub fn get(&self, name: &str) -> Option<&[u8]> {
        self.all(name).next()
    }
}

impl<'a, V: AsRef<[u8]>> FromIterator<(&'a [u8], V)> for Fields {
    fn from_iter<I: IntoIterator<Item = (&'a [u8], V)>>(fields: I) -> Fields {
        let mut packed = Vec::new();
        for (name, value) in fields {
            push(&mut packed, name, value.as_ref());
        }
        // A copy, since an allocator may keep all of a vector's spare room when it shrinks.
        Fields(packed.as_slice().into())
    }
}

/// The `http` crate limits a name to 64 KiB, and every limit on a head is below 4 GiB.
fn push(packed: &mut Vec<u8>, name: &[u8], value: &[u8]) {
    let ([a, b], [c, d, e, f]) = (
        (name.len() as u16).to_le_bytes(),
        (value.len() as u32).to_le_bytes(),
    );
    packed.extend_from_slice(&[a, b, c, d, e, f]);
    packed.extend_from_slice(name);
    packed.extend_from_slice(value);
}
