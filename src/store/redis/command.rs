//! The reads and writes of a transaction, in the MessagePack that the script unpacks.

use std::fmt::{self, Display};

use bytes::Bytes;
use smallvec::SmallVec;

use super::NodeId;
use crate::config::PartitionId;
use crate::job::{
    AttemptId, Fingerprint, JobNumber, RouteId, Scope, TenantId, TicketKey, UpstreamId,
};

/// Begins every key of format 2. The braces keep a partition's keys in one hash slot of a cluster.
pub fn prefix(partition: PartitionId) -> String {
    format!("longhold:{{{}}}:v2:", partition.hash_tag())
}

/// Lua cannot be given more than 8,000 values at once.
const MOST_LOOSE_VALUES: usize = 4000;

/// Most commands fit in this many bytes, and so allocate nothing.
const INLINE: usize = 112;

/// A Redis command, or one of the script's own. Every word is a string.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Command {
    words: u32,
    packed: SmallVec<[u8; INLINE]>,
}

/// Commands in order, as `run.lua` reads them.
#[derive(Default)]
pub struct CommandList {
    values: usize,
    packed: Vec<u8>,
    records: SmallVec<[Bytes; 4]>,
}

/// A key's name without its prefix, which the script adds, and what it is for, if anything.
pub struct Key<T>(pub &'static str, pub T);

pub trait Word {
    fn write(&self, out: &mut impl Sink);
}

pub trait Sink: AsMut<[u8]> {
    fn put(&mut self, bytes: &[u8]);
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
            packed: SmallVec::new(),
        }
    }

    pub fn push(&mut self, word: &(impl Word + ?Sized)) {
        pack(word, &mut self.packed);
        self.words += 1;
    }

    pub fn is_named(&self, name: &str) -> bool {
        self.packed[STRING_HEAD..].starts_with(name.as_bytes())
    }
}

impl CommandList {
    pub fn len(&self) -> usize {
        self.values
    }

    pub fn push(&mut self, write: Command) {
        self.begin(write.words);
        self.packed.put(&write.packed);
    }

    /// Begins a command of `words` words, for one that is too large to be worth making first.
    pub fn begin(&mut self, words: u32) {
        rmp::encode::write_uint(&mut self.packed, words.into()).expect("a vector takes any write");
        self.values += 1 + words as usize;
    }

    pub fn push_word(&mut self, word: &(impl Word + ?Sized)) {
        pack(word, &mut self.packed);
    }

    /// For a long word, which must not be among its command's first three.
    pub fn push_record(&mut self, record: Bytes) {
        self.packed.push(rmp::Marker::True.to_u8());
        self.records.push(record);
    }

    /// A read that assumes nothing never holds.
    pub fn push_read(&mut self, read: &Command, assumed: Option<&str>) {
        self.begin(read.words);
        self.values += 1;
        match assumed {
            Some(answer) => self.push_word(answer),
            None => self.packed.push(rmp::Marker::False.to_u8()),
        }
        self.packed.put(&read.packed);
    }

    pub fn end_reads(&mut self) {
        self.begin(0);
    }

    pub fn clear(&mut self) {
        self.values = 0;
        self.packed.clear();
        self.packed.shrink_to(4096);
        self.records.clear();
    }

    pub fn append(&mut self, later: &mut CommandList) {
        self.values += later.values;
        self.packed.put(&later.packed);
        self.records.append(&mut later.records);
    }

    /// Takes the list as the script's arguments for one transaction.
    pub fn take_arguments(&mut self) -> Vec<Bytes> {
        let count = self.records.len() as u64;
        rmp::encode::write_uint(&mut self.packed, count).expect("a vector takes any write");
        let length = (self.values as u32 + 1).to_be_bytes();
        let words = match self.values < MOST_LOOSE_VALUES {
            true => self.packed.clone(),
            false => [&[rmp::Marker::Array32.to_u8()][..], &length, &self.packed].concat(),
        };
        let arguments = [words.into()]
            .into_iter()
            .chain(self.records.drain(..))
            .collect();
        self.clear();
        arguments
    }
}

const STRING_HEAD: usize = 5;

/// Redis's MessagePack has no type for bytes, so they go as a string with a 32-bit length.
fn pack(word: &(impl Word + ?Sized), out: &mut impl Sink) {
    out.put(&[rmp::Marker::Str32.to_u8(), 0, 0, 0, 0]);
    let start = out.as_mut().len();
    word.write(out);
    let (head, word) = out.as_mut().split_at_mut(start);
    head[start - 4..].copy_from_slice(&(word.len() as u32).to_be_bytes());
}

impl Sink for Vec<u8> {
    fn put(&mut self, bytes: &[u8]) {
        self.extend_from_slice(bytes);
    }
}

impl Sink for SmallVec<[u8; INLINE]> {
    fn put(&mut self, bytes: &[u8]) {
        self.extend_from_slice(bytes);
    }
}

impl Word for [u8] {
    fn write(&self, out: &mut impl Sink) {
        out.put(self);
    }
}

impl Word for str {
    fn write(&self, out: &mut impl Sink) {
        out.put(self.as_bytes());
    }
}

impl Word for bool {
    fn write(&self, out: &mut impl Sink) {
        out.put(&[b'0' + u8::from(*self)]);
    }
}

impl Word for () {
    fn write(&self, _: &mut impl Sink) {}
}

impl<T: Word + ?Sized> Word for &T {
    fn write(&self, out: &mut impl Sink) {
        (**self).write(out);
    }
}

impl<T: Word> Word for Key<T> {
    fn write(&self, out: &mut impl Sink) {
        out.put(self.0.as_bytes());
        self.1.write(out);
    }
}

/// Two words as one.
impl<A: Word, B: Word> Word for (A, B) {
    fn write(&self, out: &mut impl Sink) {
        self.0.write(out);
        self.1.write(out);
    }
}

macro_rules! spell {
    ($($kind:ty),+ => |$it:ident, $out:ident| $write:expr) => {
        $(impl Word for $kind {
            fn write(&self, $out: &mut impl Sink) {
                let $it = self;
                $write;
            }
        })+
    };
}

spell!(u64, i64, usize => |it, out| out.put(itoa::Buffer::new().format(*it).as_bytes()));
spell!(JobNumber, TicketKey, AttemptId => |it, out| { it.0 }.write(out));
spell!(RouteId, UpstreamId, TenantId, Scope, NodeId => |it, out| write_hex(it.0, out));
spell!(Fingerprint => |it, out| out.put(&it.0));
spell!(String => |it, out| out.put(it.as_bytes()));

/// As `{:x}` spells it.
fn write_hex(number: u64, out: &mut impl Sink) {
    let digits: [u8; 16] =
        std::array::from_fn(|at| b"0123456789abcdef"[(number >> (60 - 4 * at)) as usize & 15]);
    out.put(&digits[(number | 1).leading_zeros() as usize / 4..]);
}

impl Display for NodeId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:x}", self.0)
    }
}
