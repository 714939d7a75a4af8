//! The script, what it is told and what it answers.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::job::{AttemptId, DispatchRules, JobNumber, ServerId, TicketKey, Time};

/// Each file is a block, so that its own names stay its own.
macro_rules! blocks {
    ($($name:literal),*) => {
        concat!($("do\n", include_str!(concat!("lua/", $name, ".lua")), "end\n"),*)
    };
}

/// A Redis that is full refuses the script as a whole, unless it `may_overfill`. Promised work may.
pub fn source(may_overfill: bool) -> String {
    let flags = if may_overfill { " flags=allow-oom" } else { "" };
    let (context, run) = (include_str!("lua/context.lua"), include_str!("lua/run.lua"));
    // Most calls have no use for this file, and defining its functions takes time.
    let membership = include_str!("lua/membership.lua");
    let blocks = blocks!(
        "buffer", "nodes", "records", "history", "waiting", "queue", "loss"
    );
    format!(
        "#!lua{flags}\n{context}{blocks}if header.join or header.tend then\n{membership}end\n{run}"
    )
}

#[derive(Default, Serialize)]
pub struct Header {
    pub node: String,
    /// Rises with each call of the script.
    pub serial: u64,
    /// The last call that this node knows to have written something.
    pub heard: u64,
    pub now: u64,
    pub takes_no_work: bool,
    #[serde(skip)]
    pub is_draining: bool,
    pub waits_for_replicas: bool,
    pub spare_numbers: u64,
    /// A job's number leaves the first as its remainder when it is divided by the second.
    pub partition: (u8, u8),
    /// The highest job number that this node has heard of, in any partition.
    pub last_job: u64,
    pub settings: Option<Settings>,
    pub join: Option<Joining>,
    pub tend: Option<Tending>,
}

#[derive(Serialize)]
pub struct Settings {
    pub concurrency: usize,
    pub routes: BTreeMap<String, RouteSettings>,
    /// Changes when a deadline may have.
    pub digest: u32,
}

/// A route's `concurrency` and its [`DispatchRules`]. Spans are in microseconds.
#[derive(Serialize)]
pub struct RouteSettings {
    cap: usize,
    name: Arc<str>,
    up: Vec<String>,
    down: Vec<String>,
    server_cap: usize,
    interval: u64,
    slack: u64,
}

impl RouteSettings {
    pub fn new(cap: usize, rules: &DispatchRules) -> RouteSettings {
        let spell = |ids: &[ServerId]| ids.iter().map(|it| format!("{:x}", { it.0 })).collect();
        RouteSettings {
            cap,
            name: rules.name.clone(),
            up: spell(&rules.up),
            down: spell(&rules.down),
            server_cap: rules.server_concurrency,
            interval: rules.interval.as_micros() as u64,
            slack: rules.slack().as_micros() as u64,
        }
    }
}

#[derive(Serialize)]
pub struct Joining {
    pub lease: u64,
    pub counts_alone: bool,
    pub was_cut_off: bool,
    pub has_missed_writes: bool,
    pub server: Option<u64>,
    /// The server that this node was last joined to.
    pub last_server: Option<u64>,
    pub has_own_log: bool,
    pub is_durable: bool,
    /// The last call whose starts this node no longer remembers.
    pub forgotten_through: u64,
    /// When a node last joined. If Redis has forgotten that, it may have forgotten a witness.
    pub last_join: u64,
}

#[derive(Serialize)]
pub struct Tending {
    pub takes_chores: bool,
    pub is_resigning: bool,
    pub finished_uploads: Vec<String>,
    pub history_length: usize,
    pub history_retention: u64,
}

#[derive(Deserialize)]
pub struct Reply {
    /// Redis's clock, if the call has tended.
    pub time: Option<Time>,
    pub heard: u64,
    pub last_job: u64,
    /// For each transaction, `1` if it was made and `0` if not.
    pub verdicts: String,
    /// The real answers to the reads of each transaction that was not made.
    pub answers: Vec<Vec<String>>,
    pub jobs: Vec<FetchedJob>,
    pub grants: Vec<(AttemptId, JobNumber)>,
    /// The servers of the slots that this node has taken or been granted, on named upstreams.
    pub servers: Vec<(AttemptId, String)>,
    /// The first spare number for jobs, and for tickets.
    pub spare: Option<(u64, u64)>,
    pub tend_at: Option<u64>,
    pub joined: Option<Joined>,
    pub tended: Option<Tended>,
}

#[derive(Deserialize)]
pub struct FetchedJob {
    pub number: JobNumber,
    /// It has all its tickets.
    pub is_whole: bool,
    /// Names and values in turn. A value is empty if there is no such field.
    pub fields: Vec<Bytes>,
}

#[derive(Deserialize)]
pub struct Joined {
    /// The last of this node's calls that wrote something, and its verdicts.
    pub applied: u64,
    pub verdicts: String,
    pub has_lapsed: bool,
    pub holdings: Holdings,
    pub needs_migration: bool,
}

#[derive(Deserialize)]
pub struct Tended {
    pub due: Vec<String>,
    pub last_join: u64,
    pub has_peers: bool,
    pub paused: BTreeSet<Arc<str>>,
    /// Some of the work of a node that has lapsed or is resigning. None is left if it is empty.
    pub abandoned: Option<Holdings>,
}

/// What Redis lists for a node.
#[derive(Deserialize)]
#[serde(from = "Listed")]
pub struct Holdings {
    pub node: String,
    pub slots: Vec<(AttemptId, JobNumber)>,
    pub visits: Vec<TicketKey>,
}

#[derive(Deserialize)]
struct Listed {
    node: String,
    /// Attempts and their slots in turn. A slot's text begins with its job's number.
    slots: Vec<String>,
    visits: Vec<String>,
}

impl From<Listed> for Holdings {
    fn from(listed: Listed) -> Holdings {
        let number = |text: &String| text.split(' ').next()?.parse().ok();
        let slot = |it: &[String]| Some((AttemptId(number(&it[0])?), JobNumber(number(&it[1])?)));
        let visits = listed.visits.iter().filter_map(number);
        Holdings {
            node: listed.node,
            slots: listed.slots.chunks_exact(2).filter_map(slot).collect(),
            visits: visits.map(TicketKey).collect(),
        }
    }
}

pub fn server_id(spelled: &str) -> ServerId {
    ServerId(u64::from_str_radix(spelled, 16).unwrap_or_default())
}

pub fn millis(time: Time) -> u64 {
    time.0 / 1000
}
