//! Adds to history what no job's end does: a request that had no job, or an answer that was lost later.

use super::history::Entry;
use super::step::Backend;
use super::{Effects, Report, RunningJob, Store};
use crate::config::Route;
use crate::job::{Incident, Undelivered};

/// The most entries that wait for Redis. In an outage the log has to do for the rest.
pub const MOST_WAITING: usize = 1000;

/// A write whose client has left without its answer.
pub struct UndeliveredWrite {
    entry: Entry,
    /// Its job's end has put it in history already.
    is_listed: bool,
}

impl From<&Report> for UndeliveredWrite {
    fn from(report: &Report) -> UndeliveredWrite {
        UndeliveredWrite {
            entry: Entry::ended(report),
            is_listed: report.is_notable || report.incident().is_some(),
        }
    }
}

impl Store {
    /// Lists a request that had no job.
    pub fn add_incident(&self, route: &Route, entry: Entry, incident: Incident) {
        self.add_incident_to(self.backend_of_route(route), entry, incident);
    }

    fn add_incident_to(&self, backend: Backend, mut entry: Entry, incident: Incident) {
        let Some(redis) = &self.0.redis else {
            return self.in_memory(|state, _| {
                let entry = entry.numbered(|| state.ledger.rules().tables.next_job());
                state.history.add_incident(entry, incident);
            });
        };
        let partition = self.redis_for(backend).unwrap_or_else(|| {
            // The number is one of the stand-in's, which means nothing in Redis.
            entry.job = Entry::NO_JOB;
            &redis.partitions()[0]
        });
        if let Ok(place) = self.0.incident_places.clone().try_acquire_owned() {
            partition.add_incident(entry, incident, place);
        }
    }

    pub(super) fn note_undelivered(&self, backend: Backend, write: UndeliveredWrite) {
        self.observer().inspect(|it| it.undelivered(&write.entry));
        if !write.is_listed {
            self.add_incident_to(backend, write.entry, Incident::UndeliveredWrite);
        }
    }

    pub(super) fn note_incidents(&self, backend: Backend, effects: &Effects) {
        let is_stand_in = self.0.redis.is_some() && backend == Backend::Memory;
        for report in effects.ended.iter().filter(|_| is_stand_in) {
            if let Some(incident) = report.incident() {
                // Nothing will tell Redis of the delivery.
                let entry = Entry {
                    delivered: None,
                    ..Entry::ended(report)
                };
                self.add_incident_to(backend, entry, incident);
            }
        }
        for undelivered in &effects.undelivered {
            match undelivered {
                Undelivered::Left(report) => self.note_undelivered(backend, report.into()),
                Undelivered::Expired(job, chain) => {
                    self.observer()
                        .inspect(|it| it.expired_undelivered(*job, chain));
                }
            }
        }
    }
}

impl RunningJob {
    /// Lists this job, unless it has an entry already. That is for a stream which has broken off.
    pub fn add_failure(&self, entry: Entry) {
        self.store
            .add_incident_to(self.backend, entry, Incident::Failure);
    }
}
