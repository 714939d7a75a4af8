//! Keeps a whole body: in memory if it is small, else in a temporary file.

use std::fs::File;
use std::io::{self, Write};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use bytes::Bytes;

use super::budget::{Budget, Charge, Priority};
use super::{Body, digest_of};
use crate::job::{Fingerprint, Medium};

pub const IN_MEMORY_LIMIT: u64 = 1 << 20;
/// Memory for the response's body that is charged when the request is admitted, so that a small
/// result always fits.
pub const PREPAID_BODY: u64 = 512;

#[derive(Debug, thiserror::Error)]
pub enum NoRoom {
    #[error("limits.memory is reached")]
    Memory,
    #[error("limits.disk is reached")]
    Disk,
    #[error("cannot write a temporary file: {0}")]
    File(#[from] io::Error),
}

#[derive(Clone)]
pub enum Kept {
    Memory(Bytes),
    File(Arc<TempFile>),
}

/// A file with no name, so that nobody else can open it and a crash leaves nothing behind.
pub struct TempFile {
    file: Arc<File>,
    len: u64,
    disk: Option<Charge>,
    displaced: Option<Charge>,
}

pub struct Spool<'a> {
    budget: &'a Budget,
    priority: Priority,
    expected: Option<u64>,
    may_use_disk: bool,
    buffer: Buffer,
    file: Option<TempFile>,
}

/// What a spool has taken in so far.
pub struct Received(Buffer, Option<TempFile>);

#[derive(Default)]
struct Buffer {
    bytes: Vec<u8>,
    charge: Option<Charge>,
}

impl<'a> Spool<'a> {
    pub fn new(
        budget: &'a Budget,
        priority: Priority,
        expected: Option<u64>,
        may_use_disk: bool,
    ) -> Spool<'a> {
        Spool {
            budget,
            priority,
            expected,
            may_use_disk,
            buffer: Buffer::default(),
            file: None,
        }
    }

    pub fn len(&self) -> u64 {
        let in_memory = self.buffer.bytes.len() as u64;
        self.file.as_ref().map_or(in_memory, |file| file.len)
    }

    /// Not safe to cancel. The chunk is copied, since it may pin a much larger buffer.
    pub async fn push(&mut self, chunk: Bytes) -> Result<(), NoRoom> {
        let len = self.len() + chunk.len() as u64;
        let is_small = len.max(self.expected.unwrap_or(0)) <= IN_MEMORY_LIMIT;
        if (is_small || !self.may_use_disk) && self.file.is_none() {
            if self.reserve(len) {
                self.buffer.bytes.extend_from_slice(&chunk);
                return Ok(());
            }
            if self.priority == Priority::NewWork || !self.may_use_disk {
                return Err(NoRoom::Memory);
            }
        }
        Box::pin(self.write(chunk, is_small)).await
    }

    pub fn finish(mut self) -> Kept {
        self.take().finish()
    }

    pub fn take(&mut self) -> Received {
        Received(std::mem::take(&mut self.buffer), self.file.take())
    }

    /// Undoes [`Spool::take`].
    pub fn put_back(&mut self, Received(buffer, file): Received) {
        (self.buffer, self.file) = (buffer, file);
    }

    fn reserve(&mut self, len: u64) -> bool {
        let capacity = self.buffer.bytes.capacity() as u64;
        if len <= capacity {
            return true;
        }
        // A peer may declare more than it sends, so the declared length only caps the growth.
        let grown = capacity + capacity.min(IN_MEMORY_LIMIT.max(capacity / 8));
        let wanted = grown.min(self.expected.unwrap_or(u64::MAX)).max(len);
        let prepaid = match self.priority {
            Priority::NewWork => 0,
            Priority::Movable | Priority::Promised => PREPAID_BODY,
        };
        let unpaid = wanted.saturating_sub(capacity.max(prepaid));
        if unpaid > 0 {
            match self.budget.charge(Medium::Memory, self.priority, unpaid) {
                Some(charge) => charge.add_to(&mut self.buffer.charge),
                None => return false,
            }
        }
        let bytes = &mut self.buffer.bytes;
        bytes.reserve_exact(wanted as usize - bytes.len());
        true
    }

    async fn write(&mut self, chunk: Bytes, is_displaced: bool) -> Result<(), NoRoom> {
        let buffered = std::mem::take(&mut self.buffer);
        let added = (buffered.bytes.len() + chunk.len()) as u64;
        let charge = self.budget.charge(Medium::Disk, self.priority, added);
        let charge = charge.ok_or(NoRoom::Disk)?;
        let open = self.file.as_ref().map(|temp| temp.file.clone());
        let writing = tokio::task::spawn_blocking(move || {
            let file = open.map_or_else(|| tempfile::tempfile().map(Arc::new), Ok)?;
            (&*file).write_all(buffered.as_ref())?;
            (&*file).write_all(&chunk)?;
            io::Result::Ok(file)
        });
        let file = writing.await.map_err(io::Error::from)??;
        let temp = self.file.get_or_insert(TempFile {
            file,
            len: 0,
            disk: None,
            displaced: None,
        });
        temp.len += added;
        charge.add_to(&mut temp.disk);
        if is_displaced {
            self.budget.displace(added).add_to(&mut temp.displaced);
        } else {
            temp.displaced = None;
        }
        Ok(())
    }
}

impl Received {
    pub fn finish(self) -> Kept {
        match self.1 {
            Some(file) => Kept::File(Arc::new(file)),
            None => self.0.into(),
        }
    }
}

impl Kept {
    /// Takes back a body of `len` bytes from a store, whatever the limits now are. It blocks.
    pub fn restore<E: From<io::Error>>(
        budget: &Budget,
        len: u64,
        fill: impl FnOnce(&mut dyn Write) -> Result<(), E>,
    ) -> Result<Kept, E> {
        let in_memory = match len {
            _ if len <= PREPAID_BODY => Some(budget.overdraw(Medium::Memory, 0)),
            ..=IN_MEMORY_LIMIT => budget.charge(Medium::Memory, Priority::Movable, len),
            _ => None,
        };
        if in_memory.is_some() {
            let mut bytes = Vec::with_capacity(len as usize);
            fill(&mut bytes)?;
            return Ok(Buffer {
                bytes,
                charge: in_memory,
            }
            .into());
        }
        let mut file = tempfile::tempfile()?;
        fill(&mut file)?;
        Ok(Kept::File(Arc::new(TempFile {
            file: Arc::new(file),
            len,
            disk: Some(budget.overdraw(Medium::Disk, len)),
            displaced: (len <= IN_MEMORY_LIMIT).then(|| budget.displace(len)),
        })))
    }

    /// At most `len` bytes from `offset`. It blocks.
    pub fn slice(&self, offset: u64, len: u64) -> io::Result<Bytes> {
        let len = len.min(self.len() - offset) as usize;
        match self {
            Kept::Memory(bytes) => Ok(bytes.slice(offset as usize..offset as usize + len)),
            Kept::File(temp) => {
                let mut bytes = vec![0; len];
                temp.file.read_exact_at(&mut bytes, offset)?;
                Ok(bytes.into())
            }
        }
    }

    /// Like [`Kept::slice`], without blocking.
    pub async fn fetch(&self, offset: u64, len: u64) -> io::Result<Bytes> {
        let Kept::File(temp) = self else {
            return self.slice(offset, len);
        };
        // The buffer is allocated on this thread, or the allocator would keep megabytes for each
        // blocking one.
        let (file, mut bytes) = (
            temp.file.clone(),
            vec![0; len.min(temp.len - offset) as usize],
        );
        let read = move || {
            file.read_exact_at(&mut bytes, offset)
                .map(|()| bytes.into())
        };
        tokio::task::spawn_blocking(read).await?
    }

    pub fn len(&self) -> u64 {
        match self {
            Kept::Memory(bytes) => bytes.len() as u64,
            Kept::File(temp) => temp.len,
        }
    }

    /// Runs `work` on the whole body, off the threads that serve. The memory that this takes is
    /// counted, at twice the body's size, for as long as the charge lives.
    pub async fn inspect<T: Send + 'static>(
        &self,
        budget: &Budget,
        work: impl FnOnce(Bytes) -> T + Send + 'static,
    ) -> Result<(T, Charge), NoRoom> {
        let (charge, body) = (charge_for_inspection(budget, self.len())?, self.clone());
        let working = tokio::task::spawn_blocking(move || body.slice(0, u64::MAX).map(work));
        Ok((working.await.map_err(io::Error::from)??, charge))
    }

    /// `known`, unless that was left at its default for a body in memory.
    pub fn digest(&self, known: Fingerprint) -> Fingerprint {
        match self {
            Kept::Memory(bytes) if !bytes.is_empty() && known == Fingerprint::default() => {
                digest_of(bytes)
            }
            _ => known,
        }
    }

    pub fn read(&self) -> Body {
        self.read_range(0..self.len())
    }

    pub fn read_range(&self, range: Range<u64>) -> Body {
        match self {
            Kept::Memory(bytes) => {
                Body::Whole(bytes.slice(range.start as usize..range.end as usize))
            }
            Kept::File(temp) => Body::file(temp.clone(), range),
        }
    }

    pub fn into_body(self) -> Body {
        match self {
            Kept::Memory(bytes) => Body::Whole(bytes),
            Kept::File(_) => self.read(),
        }
    }
}

pub(super) fn charge_for_inspection(budget: &Budget, len: u64) -> Result<Charge, NoRoom> {
    let charge = budget.charge(Medium::Memory, Priority::Promised, len * 2);
    charge.ok_or(NoRoom::Memory)
}

impl From<Buffer> for Kept {
    fn from(mut buffer: Buffer) -> Kept {
        let unused = buffer.bytes.capacity() - buffer.bytes.len();
        buffer.bytes.shrink_to_fit();
        Kept::Memory(match &mut buffer.charge {
            Some(charge) => {
                drop(charge.split_off(unused as u64));
                Bytes::from_owner(buffer)
            }
            None => buffer.bytes.into(),
        })
    }
}

impl Default for Kept {
    fn default() -> Kept {
        Kept::Memory(Bytes::new())
    }
}

impl AsRef<[u8]> for Buffer {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

impl AsRef<File> for TempFile {
    fn as_ref(&self) -> &File {
        &self.file
    }
}
