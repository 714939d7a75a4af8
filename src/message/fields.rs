//! Headers packed into one allocation.
//!
//! A `HeaderMap` costs about a hundred bytes a header, and its values pin the buffer that they
//! were read into, so nothing that waits keeps one.

use http::{HeaderMap, HeaderName, HeaderValue};

/// Lines of `name:value`, with names in lower case. Neither part can hold a line feed.
pub struct Fields(Box<[u8]>);

pub type Field<'a> = (&'a [u8], &'a [u8]);

impl Fields {
    pub fn pack(headers: &HeaderMap) -> Fields {
        let line_len =
            |(name, value): (&HeaderName, &HeaderValue)| name.as_str().len() + value.len() + 2;
        let mut packed = Vec::with_capacity(headers.iter().map(line_len).sum());
        for (name, value) in headers {
            packed.extend_from_slice(name.as_ref());
            packed.push(b':');
            packed.extend_from_slice(value.as_bytes());
            packed.push(b'\n');
        }
        Fields(packed.into())
    }

    /// Takes what [`Fields::as_bytes`] gave.
    pub fn from_bytes(packed: Vec<u8>) -> Fields {
        Fields(packed.into())
    }

    pub fn as_bytes(&self) -> &[u8] {
        &self.0
    }

    pub fn unpack(&self) -> HeaderMap {
        let header = |(name, value)| {
            let name = HeaderName::from_bytes(name).ok()?;
            Some((name, HeaderValue::from_bytes(value).ok()?))
        };
        self.iter().filter_map(header).collect()
    }

    pub fn size(&self) -> u64 {
        self.0.len() as u64
    }

    fn lines(&self) -> impl Iterator<Item = &[u8]> {
        let mut start = 0;
        let ends = memchr::memchr_iter(b'\n', &self.0);
        ends.map(move |end| &self.0[std::mem::replace(&mut start, end + 1)..end])
    }

    pub fn iter(&self) -> impl Iterator<Item = Field<'_>> {
        self.lines().filter_map(|line| {
            let colon = memchr::memchr(b':', line)?;
            Some((&line[..colon], &line[colon + 1..]))
        })
    }

    /// `name` must be in lower case.
    pub fn all(&self, name: &str) -> impl Iterator<Item = &[u8]> {
        self.lines().filter_map(|line| {
            let (own, rest) = line.split_at_checked(name.len())?;
            rest.strip_prefix(b":").filter(|_| own == name.as_bytes())
        })
    }

    pub fn get(&self, name: &str) -> Option<&[u8]> {
        self.all(name).next()
    }
}
