//! The name by which a request is known in logs, from the gateway to the upstream. It is no secret, and
//! fetches nothing.

use std::cell::RefCell;
use std::fmt;
use std::sync::Arc;

use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use uuid::Uuid;

use super::url;

/// Two words in size, since each held request has two of these.
#[derive(Clone, Debug)]
pub enum RequestId {
    /// All of a UUID but the byte that has its version.
    Made([u8; 15]),
    Given(Arc<Box<str>>),
}

impl RequestId {
    const LONGEST: usize = 128;

    /// A UUID, since some upstreams refuse any other form.
    pub fn new() -> RequestId {
        // An id need not be hard to guess, and every request pays for its making.
        thread_local!(static RANDOM: RefCell<SmallRng> = SmallRng::from_os_rng().into());
        let [_, random @ ..] = RANDOM.with_borrow_mut(Rng::random::<u128>).to_ne_bytes();
        RequestId::Made(random)
    }

    /// `None` unless `value` is short and printable, with no space and no ticket's id in it.
    pub fn parse(value: &[u8]) -> Option<RequestId> {
        let is_plain =
            (1..=Self::LONGEST).contains(&value.len()) && value.iter().all(u8::is_ascii_graphic);
        let text = str::from_utf8(value).ok().filter(|_| is_plain)?;
        (url::without_ids(text) == text).then(|| RequestId::Given(Arc::new(text.into())))
    }

    pub fn with_text<T>(&self, work: impl FnOnce(&str) -> T) -> T {
        match self {
            RequestId::Made(random) => {
                let mut bytes = [0; 16];
                bytes[..6].copy_from_slice(&random[..6]);
                bytes[7..].copy_from_slice(&random[6..]);
                let id = uuid::Builder::from_random_bytes(bytes).into_uuid();
                work(id.hyphenated().encode_lower(&mut Uuid::encode_buffer()))
            }
            RequestId::Given(text) => work(text),
        }
    }

    /// The memory that it takes besides its own size.
    pub(super) fn size(&self) -> u64 {
        match self {
            RequestId::Made(_) => 0,
            RequestId::Given(text) => text.len() as u64,
        }
    }
}

impl fmt::Display for RequestId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.with_text(|text| f.write_str(text))
    }
}

impl From<&str> for RequestId {
    /// For the text that a store has kept. Only damage could make that unfit.
    fn from(text: &str) -> RequestId {
        RequestId::parse(text.as_bytes()).unwrap_or_else(RequestId::new)
    }
}

impl Serialize for RequestId {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.with_text(|text| serializer.serialize_str(text))
    }
}

impl<'de> Deserialize<'de> for RequestId {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<RequestId, D::Error> {
        <&str>::deserialize(deserializer).map(RequestId::from)
    }
}
