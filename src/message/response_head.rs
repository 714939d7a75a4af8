//! A response's head, with its headers packed. Most go from the upstream to the client with no
//! `HeaderMap` made on the way.

use http::response::Parts;
use http::{Extensions, HeaderMap, StatusCode};

use super::Fields;

#[derive(Clone)]
pub struct ResponseHead {
    pub status: StatusCode,
    pub fields: Fields,
    /// Holds an unusual reason phrase, and the spelling of header names.
    pub extensions: Extensions,
}

impl ResponseHead {
    pub fn edit(&mut self, change: impl FnOnce(&mut HeaderMap)) {
        let mut headers = self.fields.unpack();
        change(&mut headers);
        self.fields = Fields::pack(&headers);
    }

    pub fn to_parts(&self) -> Parts {
        let (mut parts, ()) = http::Response::new(()).into_parts();
        parts.status = self.status;
        parts.headers = self.fields.unpack();
        parts.extensions = self.extensions.clone();
        parts
    }
}

impl From<Parts> for ResponseHead {
    fn from(parts: Parts) -> ResponseHead {
        ResponseHead {
            status: parts.status,
            fields: Fields::pack(&parts.headers),
            extensions: parts.extensions,
        }
    }
}
