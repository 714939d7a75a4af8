//! The history that is kept in memory.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::Entry;
use crate::job::{Incident, JobNumber, Note, Time};
use crate::store::Report;

/// The most entries that memory or Redis keeps.
pub const MOST_KEPT: usize = 100_000;

/// The most entries of each kind of incident that any store keeps, so that a flood of one kind pushes out
/// only its own.
pub const MOST_INCIDENTS: usize = 20_000;

/// An entry on its way to a journal, with why it is listed if it is not notable.
pub type Unwritten = (Entry, Option<Incident>);

/// The newest ended jobs.
pub struct History {
    entries: BTreeMap<JobNumber, Box<Entry>>,
    /// By [`Incident`].
    incidents: [BTreeSet<JobNumber>; 2],
    retention: Option<Duration>,
}

impl History {
    pub fn new(retention: Option<Duration>) -> History {
        History {
            entries: BTreeMap::new(),
            incidents: Default::default(),
            retention,
        }
    }

    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    pub fn job_numbers(&self) -> impl Iterator<Item = JobNumber> {
        self.entries.keys().copied()
    }

    pub fn get(&self, job: JobNumber) -> Option<&Entry> {
        self.entries.get(&job).map(|it| &**it)
    }

    /// Notes a job's end, if it is notable or an incident.
    pub fn note_end(&mut self, report: &Report) {
        if let Some(incident) = report.incident() {
            self.add_incident(Entry::ended(report), incident);
        } else if report.is_notable {
            self.push(Entry::ended(report));
        }
    }

    /// An entry that the job already has is left as it is.
    pub fn add_incident(&mut self, entry: Entry, incident: Incident) {
        let job = entry.job;
        if self.entries.contains_key(&job) {
            return;
        }
        self.push(entry);
        let alike = &mut self.incidents[incident as usize];
        alike.insert(job);
        if alike.len() > MOST_INCIDENTS
            && let Some(oldest) = alike.pop_first()
        {
            self.entries.remove(&oldest);
        }
    }

    /// Returns whether the job's entry is here.
    pub fn apply(&mut self, job: JobNumber, note: &Note) -> bool {
        self.entries
            .get_mut(&job)
            .map(|it| it.apply(note))
            .is_some()
    }

    pub fn forget_old(&mut self, now: Time) {
        let retention = self.retention.unwrap_or(Duration::MAX);
        let is_old = |entry: &Entry| entry.finished.is_some_and(|at| at + retention <= now);
        while self.entries.values().next().is_some_and(|it| is_old(it)) {
            self.forget_oldest();
        }
    }

    pub fn take(&mut self) -> Vec<Unwritten> {
        let incidents = std::mem::take(&mut self.incidents);
        let is_one = |job, kind: &Incident| incidents[*kind as usize].contains(&job);
        let with_kind = |(job, entry): (_, Box<Entry>)| {
            (*entry, Incident::ALL.into_iter().find(|it| is_one(job, it)))
        };
        std::mem::take(&mut self.entries)
            .into_iter()
            .map(with_kind)
            .collect()
    }

    /// Undoes `take`.
    pub fn put_back(&mut self, older: Vec<Unwritten>) {
        for (entry, incident) in older {
            match incident {
                Some(incident) => self.add_incident(entry, incident),
                None => self.push(entry),
            }
        }
    }

    fn push(&mut self, entry: Entry) {
        self.unlist_incident(entry.job);
        self.entries.insert(entry.job, entry.into());
        if self.entries.len() > MOST_KEPT {
            self.forget_oldest();
        }
    }

    fn forget_oldest(&mut self) {
        if let Some((job, _)) = self.entries.pop_first() {
            self.unlist_incident(job);
        }
    }

    fn unlist_incident(&mut self, job: JobNumber) {
        self.incidents.iter_mut().for_each(|it| _ = it.remove(&job));
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::job::JobState;

    fn ended_at(second: u64) -> Entry {
        let at = Time(0) + Duration::from_secs(second);
        Entry {
            job: JobNumber(second),
            route: "default".into(),
            method: "GET".into(),
            path: "/".into(),
            state: JobState::Completed,
            status: Some(200),
            code: None,
            request_bytes: 0,
            response_bytes: Some(0),
            created: at,
            started: Some(at),
            finished: Some(at),
            webhook: None,
            webhook_error: None,
            request_id: None,
            client_name: None,
            delivered: None,
            joined: Default::default(),
        }
    }

    #[test]
    fn memory_keeps_the_newest_hundred_thousand_until_their_retention_ends() {
        let mut history = History::new(Some(Duration::from_secs(1000)));
        (1..=100_005).for_each(|second| history.push(ended_at(second)));
        assert_eq!(history.entries.len(), 100_000);
        assert_eq!(history.job_numbers().next(), Some(JobNumber(6)));
        history.forget_old(Time(0) + Duration::from_secs(101_003));
        assert_eq!(
            history.take(),
            [100_004, 100_005].map(|it| (ended_at(it), None))
        );
    }

    #[test]
    fn a_flood_of_failures_pushes_out_only_older_failures() {
        let mut history = History::new(None);
        history.push(ended_at(1));
        history.add_incident(ended_at(2), Incident::UndeliveredWrite);
        (3..=120_002).for_each(|it| history.add_incident(ended_at(it), Incident::Failure));
        assert_eq!(history.entries.len(), 20_002);
        let oldest = Vec::from_iter(history.job_numbers().take(3).map(|it| it.0));
        assert_eq!(oldest, [1, 2, 100_003]);
    }
}
