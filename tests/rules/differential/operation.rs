//! What can happen, and the sequence that a seed stands for.

use std::fmt;

use super::messages::{Ask, Kind, Reply, RouteName, Settings};
use super::relay::Cut;
use crate::job::{FailureKind, StreamReason};

const LENGTH: usize = 120;

/// A `usize` picks among the visits, ids, calls or tokens that there are.
#[derive(Clone, Debug)]
pub enum Operation {
    /// The client waits. The request joins a job if it is like an earlier one.
    Admit(Ask),
    /// The client wants its id at once.
    AdmitAsync(Ask),
    HangUp(usize),
    EndHold(usize),
    ComeBack(usize),
    /// Comes back with a HEAD.
    Peek(usize),
    Status(usize),
    Cancel(usize),
    /// An operator cancels the whole job that an id leads to.
    CancelJob(usize),
    Answer(usize, Reply),
    /// The call ends while it still runs in its client's task, if it began there.
    AnswerQuickly(usize, Reply),
    Fail(usize, FailureKind),
    Stream(usize, StreamReason),
    EndStream,
    CallBack(usize, Reply),
    /// In seconds. Each deadline is a multiple of [`LEASE`](super::messages::LEASE), as `crash` needs.
    Wait(u64),
    Reload(Settings),
    Crash,
    /// Redis's connection is cut during the operation, so that a step may be sent twice.
    Cut(Cut, Box<Operation>),
    /// Clients leave, calls end, and everything expires.
    WindDown,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Scenario {
    Plain,
    Crashes,
    /// On Redis, the operations go to two nodes in turn.
    TwoNodes,
}

pub struct Script {
    pub seed: u64,
    pub scenario: Scenario,
    pub operations: Vec<Operation>,
    /// Every id's status is asked for after every operation. Only some seeds do so, because asking
    /// wakes a dormant job and keeps a retry from picking up a result.
    pub polls_statuses: bool,
}

/// SplitMix64, so that a seed means the same whatever a crate's next version does.
struct Dice(u64);

impl Script {
    pub fn new(seed: u64, scenario: Scenario) -> Script {
        let mut dice = Dice(seed);
        let mut asks = Vec::new();
        let mut next = || match (dice.operation(&mut asks), dice.below(100)) {
            (_, 0..4) if scenario == Scenario::Crashes => Operation::Crash,
            // "A response is streamed only if its client is waiting on the node that makes the call"
            // (docs/redis.md), which has no counterpart in one process.
            (Operation::Stream(..), _) if scenario == Scenario::TwoNodes => Operation::Wait(5),
            (operation, 85..) => {
                let cut = Cut {
                    after_calls: dice.one_of(&[0, 0, 1, 1, 2, 3]),
                    has_run: dice.below(3) > 0,
                };
                Operation::Cut(cut, operation.into())
            }
            (operation, _) => operation,
        };
        let operations = (0..LENGTH).map(|_| next());
        Script {
            seed,
            scenario,
            operations: operations.chain([Operation::WindDown]).collect(),
            polls_statuses: seed.is_multiple_of(3),
        }
    }
}

impl fmt::Display for Script {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (index, operation) in self.operations.iter().enumerate() {
            writeln!(f, "{index}: {operation:?}")?;
        }
        write!(f, "those are the operations of seed {}", self.seed)
    }
}

impl Dice {
    fn below(&mut self, bound: usize) -> usize {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.0 ^ (self.0 >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ (mixed >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
        ((mixed ^ (mixed >> 31)) % bound as u64) as usize
    }

    fn one_of<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len())]
    }

    fn operation(&mut self, asks: &mut Vec<Ask>) -> Operation {
        use FailureKind::{Broken, TimedOut, Unreachable};
        use StreamReason::{Large, Unbounded};
        let pick = self.below(60);
        match self.below(100) {
            0..27 => Operation::Admit(self.ask(asks)),
            27..35 => Operation::AdmitAsync(self.ask(asks)),
            35..39 => Operation::HangUp(pick),
            39..49 => Operation::EndHold(pick),
            49..57 => Operation::ComeBack(pick),
            57..58 => Operation::Peek(pick),
            58..62 => Operation::Status(pick),
            62..64 => Operation::Cancel(pick),
            64..65 => Operation::CancelJob(pick),
            65..77 => Operation::Answer(pick, self.reply()),
            77..81 => Operation::AnswerQuickly(pick, self.reply()),
            81..83 => Operation::Fail(pick, self.one_of(&[Unreachable, Broken, TimedOut])),
            83..86 => Operation::Stream(pick, self.one_of(&[Unbounded, Unbounded, Large])),
            86..88 => Operation::EndStream,
            88..91 => Operation::CallBack(pick, self.reply()),
            91..98 => Operation::Wait(self.one_of(&[5, 5, 5, 30, 55, 60, 120])),
            _ => Operation::Reload(Settings {
                concurrency: self.one_of(&[1, 2, 3, 5]),
                public_concurrency: self.one_of(&[1, 2]),
                max_queue: self.one_of(&[1, 3, 6]),
                queue_timeout: self.one_of(&[30, 90, 200]),
                timeout: self.one_of(&[30, 150]),
                result_ttl: self.one_of(&[30, 90, 180]),
                cache_ttl: self.one_of(&[0, 30, 100]),
            }),
        }
    }

    /// Half of the requests repeat a recent one, or nearly, so that many have something to share.
    fn ask(&mut self, earlier: &mut Vec<Ask>) -> Ask {
        use Kind::{FreshRead, Keyed, Read, Write};
        use RouteName::{Cached, Callback, Private, Public};
        let new = Ask {
            route: self.one_of(&[Private, Private, Public, Public, Cached, Cached, Callback]),
            kind: self.one_of(&[Read, Read, Read, Read, FreshRead, Write, Keyed(0), Keyed(1)]),
            path: self.one_of(&[0, 1]),
            caller: self.one_of(&[0, 1, 2]),
            language: self.one_of(&[0, 0, 0, 1]),
            drops_answer: self.below(6) == 0,
        };
        let recent = earlier.iter().rev().nth(self.below(5)).copied();
        let ask = match (recent, self.below(10)) {
            (Some(recent), 0..3) => recent,
            (Some(recent), 3..5) => Ask {
                caller: new.caller,
                language: new.language,
                ..recent
            },
            (Some(recent), 5) => Ask {
                path: new.path,
                ..recent
            },
            _ => new,
        };
        earlier.push(ask);
        ask
    }

    fn reply(&mut self) -> Reply {
        Reply {
            status: self.one_of(&[200, 200, 200, 200, 200, 500, 429, 503]),
            sets_cookie: self.below(4) == 0,
            varies: self.below(4) == 0,
        }
    }
}
