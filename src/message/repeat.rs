//! A digest of a body that stays the same when a client builds that body again for a retry. A multipart
//! body gets a new boundary each time, and gzip records the time of day.

use memchr::memmem::Finder;

use super::{Decoded, NoRoom, digest_of, headers, multipart};
use crate::job::Fingerprint;

/// Digests the bytes between delimiters, and apart from them where each delimiter was.
#[derive(Default)]
struct WithoutDelimiters {
    delimiter: Option<Finder<'static>>,
    /// The last bytes seen, which may begin a delimiter.
    pending: Vec<u8>,
    bytes: blake3::Hasher,
    positions: blake3::Hasher,
}

/// `None` for a body that is neither multipart nor compressed.
pub async fn repeat_digest(
    content_type: &[u8],
    body: &Decoded,
) -> Result<Option<Fingerprint>, NoRoom> {
    let delimiter = multipart::delimiter(content_type);
    if delimiter.is_none() && body.codings.is_empty() {
        return Ok(None);
    }
    let mut digest = WithoutDelimiters::new(delimiter);
    body.for_each(|chunk| digest.update(chunk)).await?;
    Ok(Some(digest.finish(headers::name_of(content_type))))
}

impl WithoutDelimiters {
    /// A delimiter counts only at the start of a line. Anywhere else it is part of a file.
    fn new(delimiter: Option<Vec<u8>>) -> WithoutDelimiters {
        WithoutDelimiters {
            delimiter: delimiter.map(|it| Finder::new(&[b"\n", &*it].concat()).into_owned()),
            pending: b"\n".into(),
            ..WithoutDelimiters::default()
        }
    }

    fn update(&mut self, chunk: &[u8]) {
        self.pending.extend_from_slice(chunk);
        let (mut rest, mut undecided) = (&self.pending[..], 0);
        if let Some(delimiter) = &self.delimiter {
            while let Some(at) = delimiter.find(rest) {
                let position = self.bytes.update(&rest[..at]).count();
                self.positions.update(&position.to_le_bytes());
                rest = &rest[at + delimiter.needle().len()..];
            }
            undecided = rest.len().min(delimiter.needle().len());
        }
        self.bytes.update(&rest[..rest.len() - undecided]);
        self.pending.drain(..self.pending.len() - undecided);
    }

    fn finish(mut self, media_type: &[u8]) -> Fingerprint {
        let bytes = self.bytes.update(&self.pending).finalize();
        let positions = self.positions.finalize();
        let media_type = media_type.to_ascii_lowercase();
        digest_of(&[bytes.as_bytes(), positions.as_bytes(), &*media_type].concat())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn digest(boundary: &str, body: &str, chunk: usize) -> Fingerprint {
        let mut digest = WithoutDelimiters::new(Some(format!("--{boundary}").into()));
        let body = body.replace('B', boundary);
        body.as_bytes()
            .chunks(chunk)
            .for_each(|it| digest.update(it));
        digest.finish(b"multipart/mixed")
    }

    #[test]
    fn neither_the_boundary_nor_the_chunks_count() {
        let body = "--B\r\n\r\none\r\n--B\r\n\r\ntwo\r\n--B--\r\n";
        for chunk in 1..body.len() {
            assert_eq!(digest("a-long-one", body, chunk), digest("x", body, 99));
        }
    }

    #[test]
    fn a_boundary_inside_a_line_and_the_place_of_a_delimiter_both_count() {
        let inside = "--B\r\n\r\nname--B\r\n--B--";
        assert_ne!(digest("x", inside, 99), digest("y", inside, 99));
        assert_ne!(digest("x", "a\n--Bbc", 99), digest("x", "ab\n--Bc", 99));
    }
}
