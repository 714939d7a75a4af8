//! The reads and writes of a transaction, in the MessagePack that the script unpacks.

use std::fmt::{self, Display};
use std::io::Write;

use super::NodeId;
use crate::job::{
    AttemptId, Fingerprint, JobNumber, RouteId, Scope, TenantId, TicketKey, UpstreamId,
};

/// Begins every key of format 2. The braces keep them all in one slot of a Redis Cluster.
pub const PREFIX: &str = "longhold:{jobs}:v2:";

/// A Redis command, or one of the script's own. Every word is a string.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Command {
    words: u32,
    packed: Vec<u8>,
}

/// A key's name without its prefix, and what it is for, if anything.
pub struct Key<T>(pub &'static str, pub T);

pub trait Word {
    fn write(&self, out: &mut Vec<u8>);
}

macro_rules! command {
    ($($word:expr),+ $(,)?) => {{
        let mut command = $crate::store::redis::command::Command::new();
        $(command.push(&$word);)+
        command
    }};
}
pub(super) use command;

impl Command {
    pub fn new() -> Command {
        Command {
            words: 0,
            packed: Vec::with_capacity(96),
        }
    }

    pub fn push(&mut self, word: &(impl Word + ?Sized)) {
        // Redis's MessagePack has no type for bytes, so they go as a string with a 32-bit length.
        let start = self.packed.len();
        self.packed.extend([0xdb, 0, 0, 0, 0]);
        word.write(&mut self.packed);
        let len = (self.packed.len() - start - 5) as u32;
        self.packed[start + 1..start + 5].copy_from_slice(&len.to_be_bytes());
        self.words += 1;
    }

    pub fn push_field(&mut self, name: impl Word, value: impl Word) {
        self.push(&name);
        self.push(&value);
    }

    pub fn is_named(&self, name: &str) -> bool {
        self.packed[5..].starts_with(name.as_bytes())
    }

    pub fn len(&self) -> usize {
        self.words as usize
    }

    pub fn pack_into(&self, out: &mut Vec<u8>) {
        begin_array(out, self.len());
        out.extend(&self.packed);
    }
}

pub fn begin_array(out: &mut Vec<u8>, len: usize) {
    rmp::encode::write_array_len(out, len as u32).expect("a vector takes any write");
}

impl Word for [u8] {
    fn write(&self, out: &mut Vec<u8>) {
        out.extend(self);
    }
}

impl Word for str {
    fn write(&self, out: &mut Vec<u8>) {
        out.extend(self.as_bytes());
    }
}

impl Word for bool {
    fn write(&self, out: &mut Vec<u8>) {
        out.push(b'0' + u8::from(*self));
    }
}

impl Word for () {
    fn write(&self, _: &mut Vec<u8>) {}
}

impl<T: Word + ?Sized> Word for &T {
    fn write(&self, out: &mut Vec<u8>) {
        (**self).write(out);
    }
}

impl<T: Word> Word for Key<T> {
    fn write(&self, out: &mut Vec<u8>) {
        out.extend(PREFIX.as_bytes());
        out.extend(self.0.as_bytes());
        self.1.write(out);
    }
}

/// Two words as one.
impl<A: Word, B: Word> Word for (A, B) {
    fn write(&self, out: &mut Vec<u8>) {
        self.0.write(out);
        self.1.write(out);
    }
}

macro_rules! spell {
    ($($kind:ty),+ => |$it:ident, $out:ident| $write:expr) => {
        $(impl Word for $kind {
            fn write(&self, $out: &mut Vec<u8>) {
                let $it = self;
                $write;
            }
        })+
    };
}

spell!(u64, i64, usize => |it, out| out.extend(itoa::Buffer::new().format(*it).as_bytes()));
spell!(JobNumber, TicketKey, AttemptId => |it, out| { it.0 }.write(out));
spell!(RouteId, UpstreamId, TenantId, Scope, NodeId => |it, out| write!(out, "{:x}", { it.0 }).expect("a vector takes any write"));
spell!(Fingerprint => |it, out| out.extend(it.0));
spell!(String => |it, out| out.extend(it.as_bytes()));

impl Display for NodeId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:x}", self.0)
    }
}
