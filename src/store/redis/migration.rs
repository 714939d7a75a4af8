//! Moves the jobs of format 1 into format 2.
//!
//! Joining has shut out the nodes of format 1, and has moved the history. Each job then moves in one
//! step, which also removes its old record. So several nodes can do this at once, and one that is
//! stopped part way leaves the rest to the next. The old `totals` go last.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use futures_util::{StreamExt, TryStreamExt, stream};
use serde::de::DeserializeOwned;

use super::bodies::PIECE;
use super::command::command;
use super::connection::Commands;
use super::fault::Fault;
use super::format_1::{
    OLD_PREFIX, OldAbout, OldJob, OldTicket, convert_ticket, limits, shortened, time,
};
use super::history::Label;
use super::outbox::Pending;
use super::record::Damaged;
use super::{Context, Ledger, Partition};
use crate::config::{PartitionId, Route};
use crate::job::{
    Claim, Failure, FailureKind, Fingerprint, JobNumber, JobRecord, Join, KeyRules, Part, Recorded,
    Recovered, RecoveredJob, RouteId, Scope, TicketKey, TicketRecord, Work,
};
use crate::message::{Arrival, BodyDigest, Caller, Fields, Head, Kept, Message, Request, Response};
use crate::store::step::IfDown;
use crate::store::{Outcome, Store};

const JOBS_AT_ONCE: usize = 32;

struct Migration<'a> {
    store: &'a Store,
    partition: &'a Partition,
    context: Arc<Context>,
    commands: Arc<Commands>,
    tickets: HashMap<JobNumber, Vec<OldTicket>>,
    /// Each part of an unfinished batch, by its id.
    parts: HashMap<String, Part>,
}

pub async fn run(store: &Store) -> Result<(), Fault> {
    let partition = store.partition(PartitionId::FIRST);
    let commands = partition.commands.load_full().ok_or(Fault::Closed)?;
    let mut migration = Migration {
        store,
        partition,
        context: partition.context.load_full(),
        commands,
        tickets: HashMap::new(),
        parts: HashMap::new(),
    };
    let jobs: Vec<OldJob> = migration.records("job:*").await?;
    for ticket in migration.records::<OldTicket>("ticket:*").await? {
        migration
            .tickets
            .entry(ticket.job)
            .or_default()
            .push(ticket);
    }
    tracing::info!(
        jobs = jobs.len(),
        "moving the store's jobs from format 1 to format 2"
    );
    let (batches, others): (Vec<_>, Vec<_>) =
        jobs.iter().partition(|it| it.spec.work == Work::Batch);
    for batch in batches.iter().filter(|it| it.ended.is_none()) {
        let key = format!("{OLD_PREFIX}parts:{}", batch.number);
        let (parts,): (Vec<String>,) = migration
            .commands
            .query(redis::pipe().lrange(key, 0, -1))
            .await?;
        for (index, id) in parts.iter().filter_map(|it| it.split_once(' ')) {
            let part = index.parse().map(|index| Part {
                batch: batch.number,
                index,
            });
            migration.parts.extend(part.map(|it| (id.into(), it)));
        }
    }
    // A batch that ends as it moves must find its parts there, to give them up.
    for jobs in [others, batches] {
        let jobs = stream::iter(jobs).map(Ok);
        jobs.try_for_each_concurrent(JOBS_AT_ONCE, |job| migration.move_job(job))
            .await?;
    }
    let (totals, mut keys) = (format!("{OLD_PREFIX}totals"), migration.keys("*").await?);
    keys.sort_by_key(|it| *it == totals);
    for keys in keys.chunks(512) {
        migration
            .commands
            .query::<()>(redis::pipe().unlink(keys))
            .await?;
    }
    partition.is_migrating.store(false, Ordering::Relaxed);
    partition.tend_soon();
    Ok(())
}

/// `None` for a message that is gone, since Redis could evict those of format 1.
fn unless_lost<T>(read: Result<T, Damaged>) -> Result<Option<T>, Damaged> {
    let is_lost = |it: &Failure| it.kind == FailureKind::Lost;
    match read {
        Err(cause) if cause.downcast_ref().is_some_and(is_lost) => Ok(None),
        other => other.map(Some),
    }
}

impl Migration<'_> {
    async fn keys(&self, pattern: &str) -> Result<Vec<String>, Fault> {
        let (mut cursor, mut keys) = (0, Vec::new());
        loop {
            let mut scan = redis::pipe();
            scan.cmd("SCAN").arg((
                cursor,
                "MATCH",
                format!("{OLD_PREFIX}{pattern}"),
                "COUNT",
                1000,
            ));
            let ((next, found),): ((u64, Vec<String>),) = self.commands.query(&scan).await?;
            keys.extend(found);
            cursor = next;
            if cursor == 0 {
                keys.sort();
                keys.dedup();
                return Ok(keys);
            }
        }
    }

    async fn records<T: DeserializeOwned>(&self, pattern: &str) -> Result<Vec<T>, Fault> {
        let mut records = Vec::new();
        for keys in self.keys(pattern).await?.chunks(512) {
            let (found,): (Vec<Option<Vec<u8>>>,) = self
                .commands
                .query(redis::pipe().cmd("MGET").arg(keys))
                .await?;
            for packed in found.into_iter().flatten() {
                records.push(
                    rmp_serde::from_slice(&packed)
                        .map_err(|it| Fault::Unmovable(it.to_string()))?,
                );
            }
        }
        Ok(records)
    }

    async fn move_job(&self, old: &OldJob) -> Result<(), Fault> {
        let (job, tickets) = match self.convert(old).await {
            Ok(converted) => converted,
            Err(cause) => {
                let mut read = redis::pipe();
                read.exists(format!("{OLD_PREFIX}job:{}", old.number));
                return match self.commands.query(&read).await? {
                    (true,) => Err(Fault::Unmovable(format!("job {}: {cause}", old.number))),
                    // Another node has moved it and cleared up, or it has just expired.
                    (false,) => Ok(()),
                };
            }
        };
        let restore = move |ledger: &mut Ledger, now| {
            if ledger
                .tables
                .assume(command!["HAS_OLD_JOB", job.number], "1")
                == "1"
                && !ledger.rules().has_job(job.number)
            {
                ledger
                    .tables
                    .writes
                    .push(command!["REMOVE_OLD_JOB", job.number]);
                let (record, deposit, has_route) = (job.clone(), None, true);
                let recovered = Recovered {
                    jobs: vec![RecoveredJob {
                        record,
                        deposit,
                        has_route,
                    }],
                    tickets: tickets.iter().map(|it| (it.clone(), None)).collect(),
                };
                ledger.rules().restore(recovered, now);
            }
        };
        // The partition takes no other step until all are moved.
        let (step, made) = Pending::new(IfDown::Fail, restore, |_, ()| ());
        self.partition.outbox.push(step);
        made.await.ok().and_then(Result::ok).ok_or(Fault::Closed)
    }

    async fn convert(
        &self,
        old: &OldJob,
    ) -> Result<(JobRecord<Arc<Request>>, Vec<TicketRecord<Arc<Request>>>), Damaged> {
        let label: Label = serde_json::from_str(&old.spec.label)?;
        let route = self
            .context
            .config
            .route_or_stand_in(RouteId(shortened(&old.lane)?), &label.route);
        let digest = |it: &Option<String>| {
            it.as_deref()
                .and_then(Fingerprint::from_hex)
                .ok_or("a key has no digest")
        };
        let mut claim = Claim {
            route: route.id,
            is_write: old.spec.is_write.unwrap_or(old.spec.has_effects),
            work: old.spec.work,
            join: match &*old.spec.join {
                "keyed" => Join::Keyed {
                    key: digest(&old.spec.key)?,
                    content: digest(&old.spec.content)?,
                    rules: KeyRules::default(),
                },
                "read" => Join::Read {
                    key: Fingerprint::default(),
                    fresh: false,
                },
                _ => Join::Never,
            },
            scopes: [Scope(0); 2],
        };
        let sent = match (&old.request, old.ended) {
            (Some(name), None) => unless_lost(self.request(name, &route, claim).await)?,
            _ => None,
        };
        claim = sent.as_ref().map_or(claim, crate::job::Request::claim);
        let state = match (&*old.state, sent.clone()) {
            ("dormant", Some(request)) => Recorded::Dormant(request),
            ("queued" | "offered", Some(request)) => Recorded::Queued(request),
            ("running", Some(request)) => Recorded::Running(request),
            ("awaiting", Some(request)) => Recorded::Awaiting(request),
            _ => Recorded::Ended {
                downloads: Vec::new(),
                outcome: unless_lost(self.outcome(old).await)?
                    .unwrap_or(Err(FailureKind::Lost.into())),
                at: old.ended.map_or(self.store.now(), time),
                delivered: None,
                // Format 1 did not say, and only a result that is known to be undelivered is logged.
                is_delivered: true,
            },
        };
        let mut tickets = Vec::new();
        for ticket in self.tickets.get(&old.number).into_iter().flatten() {
            let part = self.parts.get(&ticket.id).copied();
            let Some(chain) = ticket
                .chain
                .as_ref()
                .filter(|_| part.is_some() == ticket.batch.is_some())
            else {
                continue;
            };
            let request = match (&sent, &ticket.request) {
                (Some(_), Some(own)) if Some(own) != old.request.as_ref() => {
                    match unless_lost(self.request(own, &route, claim).await)? {
                        None => continue,
                        found => found,
                    }
                }
                _ => sent.clone(),
            };
            tickets.push(convert_ticket(
                ticket,
                serde_json::from_str(chain)?,
                &route,
                request,
                part,
            )?);
        }
        let record = JobRecord {
            number: old.number,
            claim,
            sender: TicketKey(old.arrival.unwrap_or_default()),
            had_id: old.had_id,
            crashes: old.crashes,
            retries: 0,
            not_before: None,
            gives_up: None,
            created: time(old.created),
            started: old.started.map(time),
            joined: None,
            tokens: old.tokens.clone().map(Arc::new),
            limits: Arc::new(limits(&old.terms, &route)?),
            state,
        };
        Ok((record, tickets))
    }

    async fn message(&self, name: &str) -> Result<(OldAbout, Fields, Kept), Damaged> {
        let (key, mut read) = (format!("{OLD_PREFIX}message:{name}"), redis::pipe());
        read.cmd("HMGET").arg((&key, "about", "fields", "body"));
        let ((about, fields, body),): ((Vec<u8>, Vec<u8>, Vec<u8>),) =
            self.commands.query(&read).await?;
        if about.is_empty() {
            return Err(Failure::from(FailureKind::Lost).into());
        }
        let about: OldAbout = serde_json::from_slice(&about)?;
        let body = match body.len() as u64 == about.size {
            true => Kept::Memory(body.into()),
            false => self.partition.download(key, about.size, || ()).await?,
        };
        Ok((about, Fields::from_lines(&fields), body))
    }

    async fn upload(&self, message: Message) -> Result<(), Damaged> {
        let uploaded = self.partition.upload(&message, || self.store.now()).await;
        Ok(uploaded.map_err(|_| "Redis did not take a copy of a large body")?)
    }

    async fn request(
        &self,
        name: &str,
        route: &Arc<Route>,
        claim: Claim,
    ) -> Result<Arc<Request>, Damaged> {
        let (about, fields, body) = self.message(name).await?;
        let mut digest = BodyDigest::default();
        for offset in (0..body.len()).step_by(PIECE as usize) {
            digest.update(&body.fetch(offset, PIECE).await?);
        }
        let (method, target) = about
            .method
            .zip(about.target)
            .ok_or("a request has no target")?;
        let arrival = Arrival {
            route: route.clone(),
            head: Head::new(method.parse()?, target, fields, None),
            body,
            known_digest: digest.finish(),
            caller: Caller {
                address: about.address.ok_or("a request has no caller")?.octets(),
                is_forwarded: about.is_forwarded.unwrap_or_default(),
            },
        };
        let claim = arrival.complete(claim);
        let request = arrival.restore(&self.context.budget, claim);
        self.upload(Message::Request(request.clone())).await?;
        Ok(request)
    }

    async fn outcome(&self, job: &OldJob) -> Result<Outcome, Damaged> {
        let old = job
            .outcome
            .as_ref()
            .ok_or(Failure::from(FailureKind::Lost))?;
        let Some(name) = &old.response else {
            // With neither a response nor a failure, it was a stream.
            return Ok(Err(old.failure.unwrap_or(FailureKind::Interrupted).into()));
        };
        let (about, fields, body) = self.message(name).await?;
        let head = Response::stored_head(about.status.unwrap_or_default(), about.reason, fields)?;
        let response = Arc::new(Response::restore(&self.context.budget, head, body));
        self.upload(Message::Response(response.clone())).await?;
        Ok(Ok(response))
    }
}
