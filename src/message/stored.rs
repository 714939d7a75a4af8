//! A message's copy in a durable store, which is erased once nothing in memory needs the message.

use std::sync::{Arc, OnceLock, Weak};

use parking_lot::Mutex;

use super::{Kept, Request, Response};

#[derive(Clone)]
pub enum Message {
    Request(Arc<Request>),
    Response(Arc<Response>),
}

/// A stored copy's row id, and how many bytes of its body are on disk.
#[derive(Clone, Copy, Debug)]
pub struct Extent {
    pub id: i64,
    pub size: u64,
}

/// Copies that wait to be erased.
pub type Trash = Mutex<Vec<Extent>>;

pub struct StoredCopy {
    pub extent: Extent,
    pub trash: Weak<Trash>,
}

impl Message {
    /// Set once the copy is durable. Boxed, since every held request has room for one.
    pub fn copy(&self) -> &OnceLock<Box<StoredCopy>> {
        match self {
            Message::Request(request) => &request.copy,
            Message::Response(response) => &response.copy,
        }
    }

    /// `None` for a live response.
    pub fn body(&self) -> Option<&Kept> {
        match self {
            Message::Request(request) => Some(&request.body),
            Message::Response(response) => response.kept_body(),
        }
    }
}

impl Drop for StoredCopy {
    fn drop(&mut self) {
        self.trash
            .upgrade()
            .inspect(|it| it.lock().push(self.extent));
    }
}
