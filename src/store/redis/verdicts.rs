//! What becomes of a step once its call has ended: it was made, must run again, or went unanswered.

use std::mem::take;

use super::fault::Fault;
use super::link::Link;
use super::outbox::Pending;
use super::script::{Reply, server_id};
use super::transaction::Knowledge;
use crate::job::Time;
use crate::store::Down;
use crate::store::step::Backend;

impl Link {
    pub fn take_in(&mut self, reply: &mut Reply, steps: Vec<Pending>, serial: u64) {
        self.workspace().cache.clear_if_full();
        for (attempt, server) in &reply.servers {
            (self.partition().in_hand()).note_server(*attempt, server_id(server));
        }
        let mut answers = take(&mut reply.answers).into_iter();
        for (mut step, verdict) in steps.into_iter().zip(reply.verdicts.bytes()) {
            if verdict == b'1' {
                self.complete(step, serial);
            } else {
                self.learn(&mut step, answers.next().unwrap_or_default());
                self.retries.push(step);
            }
        }
        for job in reply.jobs.drain(..) {
            self.workspace().cache.take_in(job);
        }
        for &(attempt, job) in &reply.grants {
            self.accept_grant(attempt, job);
        }
        if let Some(due) = reply.tend_at {
            self.tend_by(Time(due.saturating_mul(1000)));
        }
    }

    /// Notes why a transaction was not made, for its step's next run.
    fn learn(&mut self, step: &mut Pending, answers: Vec<String>) {
        let (commit, knowledge) = (step.take_commit(), &mut step.knowledge);
        commit
            .written
            .iter()
            .for_each(|it| self.workspace().cache.forget(*it));
        knowledge.conflicts += u32::from(commit.has_writes);
        for ((read, _), answer) in commit.reads.into_iter().zip(answers) {
            match read.is_named("RESERVE") {
                true => knowledge.add_numbers(&answer, self.partition().count),
                false => drop(knowledge.answers.insert(read, answer)),
            }
        }
        if let Some((route, read)) = commit.slot_read
            && let Some(answer) = knowledge.answers.get(&read)
        {
            match answer == "1" {
                true => self.workspace().saturated.remove(&route),
                false => self.workspace().saturated.insert(route),
            };
        }
    }

    /// Acts on a step whose transaction was made in the call `serial`.
    pub fn complete(&mut self, mut step: Pending, serial: u64) {
        let (store, commit) = (self.store.clone(), step.take_commit());
        if commit.lacks_body {
            return step.work.fail(Down { is_in_doubt: false });
        }
        let effects = commit.effects;
        let partition = store.partition(self.id);
        {
            let mut in_hand = partition.in_hand();
            commit
                .taken
                .iter()
                .for_each(|it| in_hand.take_slot(it.0, it.1));
            commit.aborted.iter().for_each(|it| in_hand.abort(*it));
            commit
                .running
                .into_iter()
                .for_each(|it| in_hand.note_running(it));
        }
        let cache = &mut self.workspace().cache;
        commit
            .ids
            .iter()
            .for_each(|(id, key)| cache.note_id(*id, *key));
        commit
            .ended_streams
            .iter()
            .for_each(|it| _ = cache.streams.remove(it));
        self.membership.note_starts(commit.starts, serial);
        commit.earliest_deadline.inspect(|due| self.tend_by(*due));
        let effects = effects.map(|it| (store.update_waiters(&it), it));
        step.work.complete(&store);
        // Only now, since a visit that finds no ticket waits for as long as its call is in hand.
        commit
            .freed
            .iter()
            .for_each(|it| partition.in_hand().free_slot(*it));
        if let Some((wakers, effects)) = effects {
            store.act_on(Backend::Redis(self.id), effects, wakers);
        }
    }

    /// Keeps the steps of a call that gave no reply, until the next join shows what came of them.
    pub fn keep_unanswered(&mut self, mut steps: Vec<Pending>, fault: Fault) -> Fault {
        self.workspace().cache.clear();
        for step in &mut steps {
            step.breaks = step.breaks.saturating_add(1);
        }
        match fault {
            Fault::Io(_)
            | Fault::TimedOut
            | Fault::Closed
            | Fault::Redis(_)
            | Fault::TooFewReplicas(_)
            | Fault::Unconfirmed(_)
                if !steps.is_empty() =>
            {
                self.unanswered = (steps, self.serial);
            }
            // The script stopped part way, and would do so again.
            Fault::Script(_) => steps.iter_mut().for_each(fail_in_doubt),
            _ => self.retries.extend(steps),
        }
        fault
    }

    /// What the steps have learnt may not hold on the next connection.
    pub fn put_back_retries(&mut self) {
        self.chores.clear();
        let (workspace, outbox) = (
            &mut self.ledger.tables.workspace,
            &self.store.partition(self.id).outbox,
        );
        workspace.spare.clear();
        self.retries
            .iter_mut()
            .for_each(|it| it.knowledge = Knowledge::default());
        outbox.put_back(self.retries.drain(..));
    }
}

pub fn fail_in_doubt(step: &mut Pending) {
    let is_in_doubt = step.has_writes();
    step.work.fail(Down { is_in_doubt });
}
