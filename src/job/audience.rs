//! Who may have a response.
//!
//! [`Audience::permit`] is the one function that decides. Only a [`Permit`] makes a
//! [`Deliverable`], and a client is given nothing else. So a join, the cache, a replay, a resume,
//! a stream, a HEAD and a status document all go through it.

use std::ops::Deref;

use serde::{Deserialize, Serialize};

use super::{Fingerprint, Join, Request, Response, Sharing};

/// The requests that a response is right for.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Audience {
    /// Only the request that was sent.
    Sender,
    /// Reads with this key and this digest. Of those, `Sharing::One` allows just one.
    Reads {
        key: Fingerprint,
        sharing: Sharing,
        digest: Fingerprint,
    },
    /// Repeats of an Idempotency-Key with the same content.
    Repeats {
        key: Fingerprint,
        content: Fingerprint,
    },
}

/// Someone who wants a response.
pub enum Claimant<'a, R: Request> {
    /// The request that was sent to get it.
    Sender,
    Other(&'a R, &'a R::Response),
    /// A read that would be like any other, but for its `Range`.
    Ranged(&'a R, &'a R::Response),
    /// A read for the rest of a download, which began with a permit.
    Resuming(&'a R, &'a R::Response, Downloader),
}

/// The reads that may go on with a download. Both digests leave out `Range`, and outlast the process.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Downloader {
    pub caller: Fingerprint,
    pub variant: Fingerprint,
}

impl Downloader {
    pub fn of<R: Request>(request: &R, response: &R::Response) -> Option<Downloader> {
        Some(Downloader {
            caller: request.downloader()?,
            variant: request.download_variant(response),
        })
    }
}

/// Shows that its holder may have a job's response. A stored ticket keeps its permit.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Permit {
    _private: (),
}

/// A response on its way to a client that may have it.
#[derive(Clone)]
pub struct Deliverable<T>(T);

impl Audience {
    pub fn of<R: Request>(sent: &R, response: &R::Response) -> Audience {
        match sent.claim().join {
            Join::Never => Audience::Sender,
            Join::Keyed { key, content, .. } => Audience::Repeats { key, content },
            Join::Read { key, .. } => {
                // A body that is still arriving can be read only once, whatever its headers say.
                let sharing = match response.is_live() {
                    true => Sharing::One,
                    false => sent.sharing(response),
                };
                Audience::Reads {
                    key,
                    sharing,
                    digest: digest(sent, response, sharing),
                }
            }
        }
    }

    pub fn permit<R: Request>(self, claimant: Claimant<R>) -> Option<Permit> {
        let is_permitted = match claimant {
            Claimant::Sender => true,
            Claimant::Other(request, response) => self.has(request, request.claim().join, response),
            Claimant::Ranged(request, response) => (request.whole_key())
                .is_some_and(|key| self.has(request, Join::Read { key, fresh: false }, response)),
            Claimant::Resuming(request, response, downloader) => {
                Downloader::of(request, response) == Some(downloader)
            }
        };
        is_permitted.then_some(Permit { _private: () })
    }

    fn has<R: Request>(self, request: &R, join: Join, response: &R::Response) -> bool {
        match (self, join) {
            (Audience::Repeats { key, content }, Join::Keyed { key: its_key, .. }) => {
                key == its_key && request.has_content(content)
            }
            (
                Audience::Reads {
                    key,
                    sharing,
                    digest: wanted,
                },
                Join::Read { key: its_key, .. },
            ) => key == its_key && digest(request, response, sharing) == wanted,
            _ => false,
        }
    }

    /// How far reads may share the response. `None` if its request was no read.
    pub fn sharing(self) -> Option<Sharing> {
        match self {
            Audience::Reads { sharing, .. } => Some(sharing),
            Audience::Sender | Audience::Repeats { .. } => None,
        }
    }
}

/// Equal for the reads that `response` is right for.
fn digest<R: Request>(request: &R, response: &R::Response, sharing: Sharing) -> Fingerprint {
    match sharing {
        Sharing::One => request.exact(),
        Sharing::Joined | Sharing::Cacheable => request.variant(response),
    }
}

impl Permit {
    /// For a ticket that a store has on an ended job. Those without a permit left the job at its end.
    pub(super) fn restored() -> Permit {
        Permit { _private: () }
    }

    pub fn allow<T>(self, response: T) -> Deliverable<T> {
        Deliverable(response)
    }
}

impl<T> Deliverable<T> {
    pub fn into_inner(self) -> T {
        self.0
    }
}

impl<T> Deref for Deliverable<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0
    }
}
