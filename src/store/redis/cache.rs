//! The jobs that this node has lately read or written, as they are stored.
//!
//! Nothing here is trusted: it is what a transaction assumes, and Redis checks each version.

use std::collections::hash_map::Entry;
use std::sync::Arc;

use bytes::Bytes;
use foldhash::HashMap;

use super::script::FetchedJob;
use crate::job::{Id, JobNumber, RETRY_WINDOW, TicketKey, Time};
use crate::message::Response;

/// Once it holds this much, the cache begins again. Each job in use then costs one more read.
const MOST_BYTES: usize = 4 << 20;
const ENTRY_BYTES: usize = 256;

#[derive(Default)]
pub struct Cache {
    jobs: HashMap<JobNumber, StoredJob>,
    jobs_by_ticket: HashMap<TicketKey, JobNumber>,
    tickets_by_id: HashMap<Id, TicketKey>,
    bytes: usize,
    /// The responses that are still arriving at this node, and since when.
    pub streams: HashMap<JobNumber, (Arc<Response>, Time)>,
}

/// A job's hash. A field that is not there is empty, so the default is a job that does not exist.
#[derive(Default)]
pub struct StoredJob {
    pub version: String,
    pub record: Bytes,
    pub message: Bytes,
    pub tickets: HashMap<TicketKey, Bytes>,
    /// Redis may have other tickets.
    pub is_partial: bool,
}

impl StoredJob {
    fn own_bytes(&self) -> usize {
        self.record.len() + self.message.len() + ENTRY_BYTES
    }

    fn bytes(&self) -> usize {
        self.own_bytes() + self.tickets.values().map(ticket_bytes).sum::<usize>()
    }
}

fn ticket_bytes(ticket: &Bytes) -> usize {
    ticket.len() + ENTRY_BYTES
}

impl Cache {
    pub fn job(&self, number: JobNumber) -> Option<&StoredJob> {
        self.jobs.get(&number)
    }

    pub fn ticket(&self, key: TicketKey) -> Option<(JobNumber, &Bytes)> {
        let number = *self.jobs_by_ticket.get(&key)?;
        let stored = self.jobs.get(&number)?.tickets.get(&key)?;
        (!stored.is_empty()).then_some((number, stored))
    }

    pub fn ticket_of(&self, id: Id) -> Option<TicketKey> {
        self.tickets_by_id.get(&id).copied()
    }

    /// An id never passes to another ticket.
    pub fn note_id(&mut self, id: Id, key: TicketKey) {
        self.bytes += ENTRY_BYTES / 4;
        self.tickets_by_id.insert(id, key);
    }

    /// Lays `changes` over what is known of a job.
    pub fn update(&mut self, number: JobNumber, changes: StoredJob) {
        let present = changes.tickets.iter().filter(|(_, it)| !it.is_empty());
        self.jobs_by_ticket
            .extend(present.map(|(key, _)| (*key, number)));
        self.bytes += changes.bytes();
        if !changes.is_partial {
            self.bytes -= self.jobs.remove(&number).map_or(0, |it| it.bytes());
        }
        match self.jobs.entry(number) {
            Entry::Occupied(job) => {
                let job = job.into_mut();
                self.bytes -= job.own_bytes();
                for (key, ticket) in changes.tickets {
                    self.bytes -= job
                        .tickets
                        .insert(key, ticket)
                        .map_or(0, |it| ticket_bytes(&it));
                }
                (job.version, job.record, job.message) =
                    (changes.version, changes.record, changes.message);
            }
            Entry::Vacant(place) => drop(place.insert(changes)),
        }
    }

    pub fn take_in(&mut self, fetched: FetchedJob) {
        let mut job = StoredJob {
            is_partial: !fetched.is_whole,
            ..StoredJob::default()
        };
        for [name, value] in fetched.fields.as_chunks().0 {
            match str::from_utf8(name).unwrap_or_default() {
                // A lock may follow it.
                "version" => {
                    let version = value.split(|it| *it == b' ').next().unwrap_or_default();
                    job.version = String::from_utf8_lossy(version).into();
                }
                "job" => job.record = value.clone(),
                "message" => job.message = value.clone(),
                other => job
                    .tickets
                    .extend(other.parse().map(|key| (TicketKey(key), value.clone()))),
            }
        }
        if self
            .job(fetched.number)
            .is_some_and(|it| it.version != job.version)
        {
            self.forget(fetched.number);
        }
        self.update(fetched.number, job);
    }

    pub fn forget(&mut self, number: JobNumber) {
        let Some(job) = self.jobs.remove(&number) else {
            return;
        };
        self.bytes -= job.bytes();
        for key in job.tickets.keys() {
            // The ticket may have moved to another job.
            if self.jobs_by_ticket.get(key) == Some(&number) {
                self.jobs_by_ticket.remove(key);
            }
        }
    }

    pub fn clear_if_full(&mut self) {
        if self.bytes > MOST_BYTES {
            self.clear();
        }
    }

    pub fn clear(&mut self) {
        *self = Cache {
            streams: std::mem::take(&mut self.streams),
            ..Cache::default()
        };
    }

    /// By now each such stream has been taken, or its ticket has expired.
    pub fn forget_old_streams(&mut self, now: Time) {
        self.streams
            .retain(|_, (_, since)| now < *since + RETRY_WINDOW);
    }
}
