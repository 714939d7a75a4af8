//! The names of jobs and tickets.

use std::fmt;

use serde::{Deserialize, Serialize};

// The numbers are packed, so that an `Option` or an enum of one takes 9 bytes and not 16.

/// What operators call a job. Later jobs have higher numbers.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
#[repr(Rust, packed)]
pub struct JobNumber(pub u64);

impl fmt::Display for JobNumber {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", { self.0 })
    }
}

/// A ticket's private name. Later arrivals have higher keys.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[repr(Rust, packed)]
pub struct TicketKey(pub u64);

/// One try at a job, and the slot that it holds. Attempts and tickets are numbered from one counter.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[repr(Rust, packed)]
pub struct AttemptId(pub u64);

/// A task of this process that waits for some record to change.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[repr(Rust, packed)]
pub struct WaiterId(pub u64);

/// A ticket's public name, and the only credential needed to fetch its result.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Id {
    #[serde(with = "serde_bytes")]
    secret: [u8; 16],
    /// Spelled in the id, so that an expired one is still known to come from an address bar.
    navigation: bool,
}

impl Id {
    pub const PREFIX: &str = "lh_";
    /// From this many on, digits behind the prefix are taken for a secret.
    pub const TELLING_DIGITS: usize = 8;
    const DIGITS: usize = 32;
    const NAVIGATION_SUFFIX: &str = "n";
    const FORM_MARK: [u8; 2] = [0xf0, 0x0f];

    pub fn new(secret: [u8; 16], navigation: bool) -> Id {
        Id { secret, navigation }
    }

    /// An id for a page load. Its last digits say whether loading the page again is harmless, since
    /// that matters most once the ticket is gone.
    pub fn for_page(mut secret: [u8; 16], is_reloadable: bool) -> Id {
        let [.., first, second] = &mut secret;
        match is_reloadable {
            true => *second &= !1,
            false => [*first, *second] = Self::FORM_MARK,
        }
        Id::new(secret, true)
    }

    /// The id with its first byte changed to tell which of `count` partitions has its ticket.
    /// `count` is a power of two.
    pub fn in_partition(mut self, index: u8, count: u8) -> Id {
        self.secret[0] = self.secret[0] - self.partition(count) + index;
        self
    }

    pub fn partition(self, count: u8) -> u8 {
        self.secret[0] % count
    }

    /// Whether it is for a page load that sent a form, or was some other write.
    pub fn is_for_form(self) -> bool {
        self.navigation && self.secret.ends_with(&Self::FORM_MARK)
    }

    pub fn is_navigation(self) -> bool {
        self.navigation
    }

    /// Whether `text` is meant as an id, even one that was mistyped or cut short.
    pub fn is_spelled_like(text: &str) -> bool {
        let url_safe = |byte: u8| byte.is_ascii_alphanumeric() || byte == b'-' || byte == b'_';
        text.strip_prefix(Self::PREFIX)
            .is_some_and(|rest| !rest.is_empty() && rest.bytes().all(url_safe))
    }

    /// Where the first whole id in `text` begins.
    pub fn find(text: &[u8]) -> Option<usize> {
        memchr::memmem::find_iter(text, Self::PREFIX).find(|start| {
            let digits = text[start + Self::PREFIX.len()..].get(..Self::DIGITS);
            digits.is_some_and(|it| it.iter().all(u8::is_ascii_hexdigit))
        })
    }

    pub fn parse(text: &str) -> Option<Id> {
        let rest = text.strip_prefix(Self::PREFIX)?;
        let marked = rest.strip_suffix(Self::NAVIGATION_SUFFIX);
        let digits = marked.unwrap_or(rest);
        if digits.len() != Self::DIGITS || !digits.bytes().all(|byte| byte.is_ascii_hexdigit()) {
            return None;
        }
        let secret = u128::from_str_radix(digits, 16).ok()?.to_be_bytes();
        Some(Id::new(secret, marked.is_some()))
    }
}

impl fmt::Display for Id {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let secret = u128::from_be_bytes(self.secret);
        let suffix = if self.navigation {
            Self::NAVIGATION_SUFFIX
        } else {
            ""
        };
        write!(f, "{}{secret:032x}{suffix}", Self::PREFIX)
    }
}

/// Never shows the secret, so that no log line can.
impl fmt::Debug for Id {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}…", Self::PREFIX)
    }
}

#[cfg(test)]
mod tests {
    use super::Id;

    #[test]
    fn an_id_reads_back_as_written() {
        for navigation in [false, true] {
            let id = Id::new(*b"\0\x01 sixteen bytes", navigation);
            assert_eq!(Id::parse(&id.to_string()), Some(id));
            assert!(Id::is_spelled_like(&id.to_string()));
        }
    }

    #[test]
    fn a_damaged_id_is_recognised_but_names_no_ticket() {
        assert!(Id::is_spelled_like("lh_00ff"));
        assert_eq!(Id::parse("lh_00ff"), None);
        assert_eq!(Id::parse(&format!("lh_+{}", "0".repeat(31))), None);
        assert!(!Id::is_spelled_like("lh_") && !Id::is_spelled_like("orders"));
    }
}
