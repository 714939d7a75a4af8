//! Headers packed into one allocation.
//!
//! A `HeaderMap` costs about a hundred bytes a header, and its values pin the buffer that they
//! were read into, so nothing that waits keeps one.

use http::{HeaderMap, HeaderName, HeaderValue};

use super::escape;

/// Each header is the lengths of its name and its value, then those two. Names are in lower case, and
/// values are as on the wire, with no escapes.
#[derive(Clone)]
pub struct Fields(Vec<u8>);

pub type Field<'a> = (&'a [u8], &'a [u8]);

const LENGTHS: usize = size_of::<u16>() + size_of::<u32>();

/// Builds [`Fields`].
#[derive(Default)]
pub struct Packer {
    packed: Vec<u8>,
    /// Where the last header begins.
    last: usize,
}

impl Fields {
    /// As in the `http` crate.
    pub const LONGEST_NAME: usize = u16::MAX as usize;

    pub fn pack(headers: &HeaderMap) -> Fields {
        let mut packer = Packer::for_map(headers, 0);
        (headers.iter()).for_each(|(name, value)| packer.push(name.as_ref(), value.as_bytes()));
        packer.finish().restored()
    }

    /// For headers whose values were packed with their escapes.
    pub fn restored(self) -> Fields {
        match memchr::memchr(escape::LEAD, &self.0) {
            None => self,
            Some(_) => self
                .iter()
                .map(|(name, value)| (name, escape::restore(value)))
                .collect(),
        }
    }

    /// Makes this the only value of `name`.
    pub fn set(&mut self, name: &str, value: &[u8]) {
        if self.get(name).is_none() {
            let mut packer = Packer {
                packed: std::mem::take(&mut self.0),
                last: 0,
            };
            packer
                .packed
                .reserve_exact(LENGTHS + name.len() + value.len());
            packer.push(name.as_bytes(), value);
            *self = packer.finish();
        } else if self.all(name).ne([value]) {
            let others = self.iter().filter(|(own, _)| *own != name.as_bytes());
            *self = others.chain([(name.as_bytes(), value)]).collect();
        }
    }

    /// Takes what [`Fields::to_lines`] gave.
    pub fn from_lines(lines: &[u8]) -> Fields {
        let field = |line| {
            let colon = memchr::memchr(b':', line).filter(|at| *at <= Fields::LONGEST_NAME)?;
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

    /// The memory that they take, which is more than they take on the wire.
    pub fn size(&self) -> u64 {
        self.0.capacity() as u64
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

    /// Empty if there is none.
    pub fn content_type(&self) -> &[u8] {
        self.get("content-type").unwrap_or_default()
    }

    /// The first value of `name`, if it is UTF-8.
    pub fn text(&self, name: &str) -> Option<&str> {
        str::from_utf8(self.get(name)?).ok()
    }
}

impl<'a, V: AsRef<[u8]>> FromIterator<(&'a [u8], V)> for Fields {
    fn from_iter<I: IntoIterator<Item = (&'a [u8], V)>>(fields: I) -> Fields {
        let mut packer = Packer::default();
        (fields.into_iter()).for_each(|(name, value)| packer.push(name, value.as_ref()));
        // A copy, since an allocator may keep all of a vector's spare room when it shrinks.
        Fields(packer.packed.as_slice().into())
    }
}

impl Packer {
    /// With room for `count` headers whose names and values have `len` bytes in all.
    pub fn for_lines(count: usize, len: usize) -> Packer {
        Packer {
            packed: Vec::with_capacity(count * LENGTHS + len),
            last: 0,
        }
    }

    /// With room for these headers, and for `more` bytes.
    pub fn for_map(headers: &HeaderMap, more: usize) -> Packer {
        let len = |(name, value): (&HeaderName, &HeaderValue)| name.as_str().len() + value.len();
        Packer::for_lines(headers.len(), headers.iter().map(len).sum::<usize>() + more)
    }

    /// `name` must be in lower case. Every limit on a head keeps a value far below 4 GiB.
    #[inline]
    pub fn push(&mut self, name: &[u8], value: &[u8]) {
        let ([a, b], [c, d, e, f]) = (
            (name.len() as u16).to_le_bytes(),
            (value.len() as u32).to_le_bytes(),
        );
        self.last = self.packed.len();
        self.packed.extend_from_slice(&[a, b, c, d, e, f]);
        self.packed.extend_from_slice(name);
        self.packed.extend_from_slice(value);
    }

    /// Returns the name as it was packed.
    pub fn push_in_lower_case(&mut self, name: &[u8], value: &[u8]) -> &[u8] {
        self.push(name, value);
        let packed = &mut self.packed[self.last + LENGTHS..][..name.len()];
        packed.make_ascii_lowercase();
        packed
    }

    /// Takes back the last push.
    pub fn pop(&mut self) {
        self.packed.truncate(self.last);
    }

    pub fn finish(self) -> Fields {
        Fields(self.packed)
    }
}
