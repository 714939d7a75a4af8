//! Writes a batch of changes as rows.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use rusqlite::{Connection, params};

use super::columns::{Count, Packed};
use super::messages::Copying;
use super::{Fault, history};
use crate::config::HopUrl;
use crate::job::{
    Change, FailureKind, Item, JobNumber, JobRecord, JobState, Join, Recorded, TicketRecord, Time,
};
use crate::message::{Message, Request, Response, references, url};
use crate::store::history::Entry;
use crate::store::memory::{Batch, is_large};

pub struct Rows<'a> {
    db: &'a Connection,
    next_message: &'a mut i64,
    /// The messages that this transaction wrote, by their place in memory.
    written: HashMap<usize, Copying>,
    unstaged: &'a mut BTreeSet<JobNumber>,
}

impl<'a> Rows<'a> {
    /// Returns the messages that it wrote, which have their copies once it is committed.
    pub fn write(
        db: &'a Connection,
        next_message: &'a mut i64,
        unstaged: &'a mut BTreeSet<JobNumber>,
        batch: &Batch,
    ) -> Result<Vec<Copying>, Fault> {
        let mut rows = Rows {
            db,
            next_message,
            written: HashMap::new(),
            unstaged,
        };
        history::add(db, &batch.ended)?;
        for (job, note) in &batch.notes {
            history::apply(db, *job, note)?;
        }
        if let Some(pauses) = &batch.pauses {
            db.execute("DELETE FROM paused_routes", [])?;
            for name in &pauses.routes {
                db.execute("INSERT INTO paused_routes VALUES (?)", [name])?;
            }
        }
        for change in &batch.changes {
            match change {
                Change::Job(record) => rows.job(record)?,
                Change::Ticket(record) => rows.ticket(record)?,
                Change::Gone(item) => rows.remove(*item, batch.now)?,
            }
        }
        Ok(rows.written.into_values().collect())
    }

    fn job(&mut self, job: &JobRecord<Arc<Request>>) -> Result<(), Fault> {
        let (mut ended, mut delivered, mut failure) = (None, None, None);
        let (mut unfinished, mut is_delivered) = (None, false);
        let request = |it: &Arc<Request>| Some(Message::Request(it.clone()));
        let (state, message) = match &job.state {
            Recorded::Dormant(it) => ("dormant", request(it)),
            Recorded::Queued(it) => ("queued", request(it)),
            Recorded::Running(it) => ("running", request(it)),
            Recorded::Awaiting(it) => ("awaiting", request(it)),
            Recorded::Ended {
                outcome,
                at,
                delivered: first,
                is_delivered: has_reached_client,
                downloads,
            } => {
                unfinished = Some(downloads).filter(|it| !it.is_empty());
                (ended, delivered, is_delivered) = (Some(*at), *first, *has_reached_client);
                failure = outcome.as_ref().err().map(|it| it.kind);
                let mut result = outcome.clone().ok().map(Message::Response);
                // One body that does not fit must not keep every other record off the disk.
                if result
                    .take_if(|it| is_large(it) && it.copy().get().is_none())
                    .is_some()
                {
                    failure = Some(FailureKind::Interrupted);
                    self.unstaged.insert(job.number);
                }
                ("ended", result)
            }
        };
        if let Some(Message::Request(request)) = &message {
            let entry = Entry {
                state: match job.state {
                    Recorded::Running(_) => JobState::Running,
                    Recorded::Awaiting(_) => JobState::AwaitingCallback,
                    _ => JobState::Queued,
                },
                joined: job.joined.as_deref().cloned().unwrap_or_default(),
                ..Entry::unfinished(job.number, request, job.created, job.started)
            };
            history::write(self.db, &entry, None)?;
        }
        let (key, content, rules) = match job.claim.join {
            Join::Keyed {
                key,
                content,
                rules,
            } => (Some(key), Some(content), Some(rules)),
            Join::Never | Join::Read { .. } => (None, None, None),
        };
        let message = message.map(|it| self.message(it)).transpose()?;
        let sql = "INSERT OR REPLACE INTO jobs VALUES (?,?,?,?,?,?,?,?,?,?,?,?,?,?,?,?,?,?,?,?,?,?,?,?,?,?)";
        self.db.prepare_cached(sql)?.execute(params![
            job.number,
            state,
            job.claim.work,
            job.claim.is_write,
            matches!(job.claim.join, Join::Read { .. }),
            key,
            content,
            job.sender,
            job.had_id,
            job.crashes,
            Count::from(job.limits.result_ttl),
            job.created,
            job.started,
            ended,
            delivered,
            message,
            failure,
            job.tokens.as_ref().map(|it| &it.url),
            job.tokens.as_ref().map(|it| &it.tracking),
            rules,
            job.retries,
            job.not_before,
            job.gives_up,
            unfinished.map(Packed),
            job.joined.as_deref(),
            is_delivered,
        ])?;
        Ok(())
    }

    fn ticket(&mut self, ticket: &TicketRecord<Arc<Request>>) -> Result<(), Fault> {
        let chain = &ticket.chain;
        // A query can hold credentials too, so it goes with the rest of the request.
        let hops_in_place = chain.is_navigation || chain.route.hop_url == HopUrl::Same;
        let needs_query = |response| hops_in_place || refers_to_query(response);
        let target = match &ticket.request {
            None if !ticket.response.as_ref().is_some_and(needs_query) => {
                url::path_of(&chain.target)
            }
            _ => &chain.target,
        };
        // A digest lets a password be guessed. After delivery only `hop_url = "same"` has a use for it.
        let needs_body = ticket.delivered.is_none() || (hops_in_place && !chain.is_navigation);
        let request = ticket.request.clone().map(Message::Request);
        let request = request.map(|it| self.message(it)).transpose()?;
        let sql = "INSERT OR REPLACE INTO tickets VALUES (?,?,?,?,?,?,?,?,?,?,?,?,?,?,?,?,?,?,?,?,?,?,?,?,?,?)";
        self.db.prepare_cached(sql)?.execute(params![
            ticket.key,
            ticket.job,
            ticket.id.to_string(),
            request,
            ticket.source,
            chain.route.name,
            chain.method.as_str(),
            target,
            chain.family,
            chain.redirect_budget.max_redirects,
            chain.redirect_budget.hold.map(Count::from),
            chain.began,
            ticket.created,
            ticket.delivered,
            ticket.part.map(|it| it.batch),
            ticket.part.map(|it| it.index),
            chain.body.filter(|_| needs_body),
            chain.extras.browser(),
            ticket.is_bound,
            chain.is_query_erased || target.len() < chain.target.len(),
            chain.has_range,
            ticket.downloader.as_ref().map(Packed),
            ticket.webhook.as_ref().map(Packed),
            chain.request_id,
            chain.error_format,
            chain.extras.trace_parent(),
        ])?;
        Ok(())
    }

    fn remove(&self, item: Item, now: Time) -> rusqlite::Result<()> {
        let delete = |sql, number: u64| self.db.prepare_cached(sql)?.execute([Count(number)]);
        match item {
            Item::Ticket(key) => delete("DELETE FROM tickets WHERE number = ?", key.0).map(drop),
            Item::Job(number) => {
                delete("DELETE FROM jobs WHERE number = ?", number.0)?;
                history::close(self.db, number, now)
            }
        }
    }

    /// The id of the message's copy, which is written now if there is none.
    fn message(&mut self, message: Message) -> Result<i64, Fault> {
        if let Some(copy) = message.copy().get() {
            return Ok(copy.extent.id);
        }
        let place = std::ptr::from_ref(message.copy()).addr();
        if let Some(copying) = self.written.get(&place) {
            return Ok(copying.extent.id);
        }
        let id = *self.next_message;
        *self.next_message += 1;
        let (mut copying, mut unlimited) = (Copying::new(message, id), u64::MAX);
        copying.advance(self.db, &mut unlimited)?;
        self.written.insert(place, copying);
        Ok(id)
    }
}

/// Whether serving a response on a hop takes the original URL's query.
fn refers_to_query(response: &Arc<Response>) -> bool {
    references::need_query(&response.fields) || response.is_bound_to_url()
}
