//! A header's value, or a password, that must reach no store, log or page.

use std::fmt;

use super::file::Value;
use super::matcher::unquoted;
use super::source::{Section, variable_in};

#[derive(Clone, PartialEq, Eq)]
pub struct Secret {
    value: String,
    /// The environment variable that it came from, if it did.
    pub variable: Option<String>,
}

impl Secret {
    /// No error repeats the value.
    pub(super) fn parse(section: &Section, value: &Value) -> Result<Secret, String> {
        let secret = section.secret(value)?;
        if secret.chars().any(char::is_control) {
            return Err("has a line break or another control character".into());
        }
        Ok(Secret {
            value: secret,
            variable: value.text_if_any().and_then(variable_in).map(Into::into),
        })
    }

    pub fn reveal(&self) -> &[u8] {
        self.value.as_bytes()
    }

    /// Compares in constant time. SOAP clients differ on whether to quote a value.
    pub fn is(&self, value: &[u8]) -> bool {
        blake3::hash(unquoted(value)) == blake3::hash(unquoted(self.reveal()))
    }

    pub fn is_placeholder(&self, value: &[u8]) -> bool {
        value == self.placeholder().as_bytes()
    }

    /// Stands in for the value in a job's request. It tells callers apart as the value does, and no client
    /// can spell it without the value.
    pub fn placeholder(&self) -> String {
        let digest = blake3::derive_key("longhold header placeholder", self.reveal());
        blake3::Hash::from(digest).to_hex()[..32].into()
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Secret")
    }
}
