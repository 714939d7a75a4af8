//! Reads the live jobs back. History is not touched, so its size does not slow a restart.

use std::collections::BTreeSet;
use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use http::uri::PathAndQuery;
use http::{Method, StatusCode};
use rusqlite::{Connection, Row};
use serde::de::DeserializeOwned;

use super::Fault;
use super::columns::{Count, Packed};
use super::messages::{self, PIECE, POSITION_BITS};
use crate::config::{Config, RedirectBudget, Route};
use crate::job::{
    self, Claim, FailureKind, Fingerprint, Id, JobNumber, JobRecord, Join, Medium, Part, Recorded,
    RecoveredJob, RecoveredTicket, RouteId, RouteLimits, Scope, TicketRecord, Tokens,
};
use crate::message::{
    Arrival, Budget, Caller, Chain, ChainExtras, Charge, Extent, Fields, Head, Kept, Message,
    Request, Response, StoredCopy, Trash, deposit,
};
use crate::store::memory::Recovered;

struct Loader<'a> {
    db: &'a Connection,
    config: &'a Config,
    budget: &'a Budget,
    trash: &'a Arc<Trash>,
    /// A job and its first ticket share one request.
    requests: HashMap<i64, Arc<Request>>,
    in_use: HashSet<i64>,
    claims: HashMap<JobNumber, Claim>,
    /// For routes that have left the config, by name.
    stand_ins: HashMap<String, Arc<Route>>,
}

/// A message's row with its body, found sound.
struct Stored {
    extent: Extent,
    line: (Vec<u8>, Vec<u8>),
    fields: Fields,
    body: Kept,
    body_digest: Fingerprint,
}

/// Reads within the transaction that opening the file began.
/// Also returns the next job's number, and an id above that of every message.
/// Those that nothing refers to go in `trash`.
pub fn load(
    db: &Connection,
    config: &Config,
    budget: &Budget,
    trash: &Arc<Trash>,
) -> Result<(Recovered, JobNumber, i64), Fault> {
    let mut loader = Loader {
        db,
        config,
        budget,
        trash,
        requests: HashMap::default(),
        in_use: HashSet::default(),
        claims: HashMap::default(),
        stand_ins: HashMap::default(),
    };
    let last_job: JobNumber = db.query_row(
        "SELECT max(coalesce((SELECT max(number) FROM jobs), 0),
                    coalesce((SELECT max(job) FROM history), 0),
                    (SELECT value FROM counters WHERE name = 'last_forgotten_job'))",
        [],
        |row| row.get(0),
    )?;
    let recovered = Recovered {
        jobs: rows(db, "SELECT * FROM jobs", |row| loader.job(row))?,
        tickets: rows(db, "SELECT * FROM tickets", |row| loader.ticket(row))?,
    };
    let next_message = loader.discard_unused()?;
    Ok((recovered, JobNumber(last_job.0 + 1), next_message))
}

pub fn paused_routes(db: &Connection) -> Result<BTreeSet<Arc<str>>, Fault> {
    let names = rows(db, "SELECT name FROM paused_routes", |row| Ok(row.get(0)?))?;
    Ok(names.into_iter().collect())
}

fn rows<T>(
    db: &Connection,
    sql: &str,
    read: impl FnMut(&Row) -> Result<T, Fault>,
) -> Result<Vec<T>, Fault> {
    db.prepare(sql)?.query_and_then([], read)?.collect()
}

fn unpacked<T: DeserializeOwned>(row: &Row, column: &str) -> rusqlite::Result<Option<T>> {
    Ok(row.get::<_, Option<Packed<T>>>(column)?.map(|it| it.0))
}

impl Loader<'_> {
    fn job(&mut self, row: &Row) -> Result<RecoveredJob<Arc<Request>>, Fault> {
        let join = match (row.get("key")?, row.get("content")?) {
            (Some(key), Some(content)) => Join::Keyed {
                key,
                content,
                rules: row.get::<_, Option<_>>("key_rules")?.unwrap_or_default(),
            },
            _ if row.get("is_joinable")? => Join::Read {
                key: Fingerprint::default(),
                fresh: false,
            },
            _ => Join::Never,
        };
        // A request, if there still is one, fills in the rest.
        let mut claim = Claim {
            route: RouteId::default(),
            is_write: row.get("is_write")?,
            work: row.get("work")?,
            join,
            scopes: [Scope(0); 2],
        };
        let (mut has_route, mut deposit, mut limits) = (true, None, RouteLimits::default());
        let state = match row.get::<_, String>("state")?.as_str() {
            "ended" => Recorded::Ended {
                outcome: match row.get::<_, Option<FailureKind>>("failure")? {
                    Some(kind) => Err(kind.into()),
                    None => Ok(self.response(row.get("message")?)?),
                },
                at: row.get("ended")?,
                delivered: row.get("delivered")?,
                is_delivered: row.get("is_delivered")?,
                downloads: unpacked(row, "downloads")?.unwrap_or_default(),
            },
            unfinished => {
                let request = self.request(row.get("message")?, claim)?;
                claim = job::Request::claim(&request);
                (deposit, limits) = (Some(job::Request::deposit(&request)), *request.route.limits);
                has_route = self
                    .config
                    .routes
                    .iter()
                    .any(|it| Arc::ptr_eq(it, &request.route))
                    && request.route.work() == claim.work;
                match unfinished {
                    "dormant" => Recorded::Dormant(request),
                    "queued" => Recorded::Queued(request),
                    "running" => Recorded::Running(request),
                    "awaiting" => Recorded::Awaiting(request),
                    _ => return Err(Fault::damaged("a job is in an unknown state")),
                }
            }
        };
        let tracking = row.get("tracking_id")?;
        let url_token = row.get::<_, Option<_>>("url_token")?;
        let record = JobRecord {
            started: row.get("started")?,
            tokens: url_token.map(|url| Arc::new(Tokens { url, tracking })),
            joined: (row.get::<_, Option<_>>("joined_request_ids")?).map(Box::new),
            number: row.get("number")?,
            claim,
            sender: row.get("sender")?,
            had_id: row.get("had_id")?,
            crashes: row.get("crashes")?,
            retries: row.get("retries")?,
            not_before: row.get("not_before")?,
            gives_up: row.get("gives_up")?,
            created: row.get("created")?,
            limits: Arc::new(RouteLimits {
                result_ttl: row.get::<_, Count>("result_ttl")?.into(),
                ..limits
            }),
            state,
        };
        self.claims.insert(record.number, claim);
        Ok(RecoveredJob {
            record,
            deposit: deposit.or_else(|| Some(self.deposit(""))),
            has_route,
        })
    }

    fn ticket(&mut self, row: &Row) -> Result<RecoveredTicket<Arc<Request>>, Fault> {
        let job = row.get("job")?;
        let claim = *self
            .claims
            .get(&job)
            .ok_or_else(|| Fault::damaged("a ticket has no job"))?;
        let request = row.get::<_, Option<i64>>("request")?;
        let request = request.map(|id| self.request(id, claim)).transpose()?;
        let id = Id::parse(&row.get::<_, String>("id")?);
        let id = id.ok_or_else(|| Fault::damaged("a ticket has no id"))?;
        let chain = Chain {
            route: match &request {
                Some(request) => request.route.clone(),
                None => self.route(row.get("route")?, &[&|_| true]),
            },
            method: (row.get::<_, String>("method")?.parse()).map_err(Fault::damaged)?,
            target: row.get("target")?,
            began: row.get("began")?,
            family: row.get("family")?,
            redirect_budget: RedirectBudget {
                max_redirects: row.get("max_redirects")?,
                hold: row.get::<_, Option<Count>>("hold")?.map(Into::into),
            },
            is_navigation: id.is_navigation(),
            body: row.get("body")?,
            is_query_erased: row.get("is_query_erased")?,
            has_range: row.get("has_range")?,
            request_id: row.get("request_id")?,
            error_format: row.get("error_format")?,
            extras: ChainExtras::new(row.get("browser")?, row.get("trace_parent")?),
        };
        let deposit = request.as_ref().map(job::Request::deposit);
        let deposit = deposit.unwrap_or_else(|| self.deposit(&chain.target));
        let part = row.get::<_, Option<_>>("batch")?.zip(row.get("part")?);
        let record = TicketRecord {
            part: part.map(|(batch, index)| Part { batch, index }),
            key: row.get("number")?,
            job,
            id,
            chain: Arc::new(chain),
            request,
            response: None,
            source: row.get("source")?,
            is_bound: row.get("is_bound")?,
            created: row.get("created")?,
            delivered: row.get("delivered")?,
            downloader: unpacked(row, "downloader")?,
            webhook: unpacked(row, "webhook")?,
        };
        Ok((record, Some(deposit)))
    }

    fn deposit(&self, target: &str) -> Arc<Charge> {
        Arc::new(self.budget.overdraw(Medium::Memory, deposit(target)))
    }

    /// The route with this name that passes the earliest of `tests`, or else a stand-in.
    fn route(&mut self, name: String, tests: &[&dyn Fn(&Route) -> bool]) -> Arc<Route> {
        let routes = &self.config.routes;
        let named = || routes.iter().filter(|route| route.name == name);
        if let Some(route) = tests.iter().find_map(|test| named().find(|it| test(it))) {
            return route.clone();
        }
        let stand_in = |name: &String| {
            let mut route = Route::clone(self.config.nearest_route(name));
            route.name.clone_from(name);
            Arc::new(route)
        };
        self.stand_ins
            .entry(name)
            .or_insert_with_key(stand_in)
            .clone()
    }

    fn request(&mut self, id: i64, claim: Claim) -> Result<Arc<Request>, Fault> {
        if let Some(request) = self.requests.get(&id) {
            return Ok(request.clone());
        }
        let (stored, (name, matches, upstream, caller, request_id)) = self.message(id, |row| {
            let caller = Caller {
                address: row.get("address")?,
                is_forwarded: row.get("is_forwarded")?,
            };
            let text = |column| row.get::<_, String>(column);
            Ok((
                text("route")?,
                text("matches")?,
                text("upstream")?,
                caller,
                row.get("request_id")?,
            ))
        })?;
        let same_requests = |route: &Route| route.matcher.to_string() == matches;
        let same_upstream = |route: &Route| route.upstream.to_string() == upstream;
        let method = Method::from_bytes(&stored.line.0).map_err(Fault::damaged)?;
        let target = PathAndQuery::try_from(stored.line.1).map_err(Fault::damaged)?;
        let arrival = Arrival {
            route: self.route(name, &[&same_requests, &same_upstream]),
            head: Head::new(method, target.as_str().into(), stored.fields, request_id),
            body: stored.body,
            known_digest: stored.body_digest,
            caller,
        };
        let claim = arrival.complete(claim);
        let request = arrival.restore(self.budget, claim);
        self.attach(&Message::Request(request.clone()), stored.extent);
        self.requests.insert(id, request.clone());
        Ok(request)
    }

    fn response(&mut self, id: i64) -> Result<Arc<Response>, Fault> {
        let (stored, ()) = self.message(id, |_| Ok(()))?;
        let status = StatusCode::from_bytes(&stored.line.0).map_err(Fault::damaged)?;
        let reason = Some(stored.line.1).filter(|it| !it.is_empty());
        let head = Response::stored_head(status.as_u16(), reason, stored.fields);
        let head = head.map_err(Fault::damaged)?;
        let response = Arc::new(Response::restore(self.budget, head, stored.body));
        self.attach(&Message::Response(response.clone()), stored.extent);
        Ok(response)
    }

    fn message<T>(
        &self,
        id: i64,
        more: impl FnOnce(&Row) -> rusqlite::Result<T>,
    ) -> Result<(Stored, T), Fault> {
        let mut select = self
            .db
            .prepare_cached("SELECT * FROM messages WHERE id = ?")?;
        let mut found = select.query([id])?;
        let row = found
            .next()?
            .ok_or_else(|| Fault::damaged("a message is missing"))?;
        let (mut line, fields): (Vec<u8>, Vec<u8>) = (row.get("line")?, row.get("fields")?);
        let size = row.get::<_, Count>("size")?.0;
        let extent = Extent { id, size };
        let (body, body_digest) = messages::read_body(self.db, self.budget, extent)?;
        let is_sound = messages::checksum(&line, &fields, body_digest) == row.get("checksum")?;
        let space = memchr::memchr(b' ', &line).filter(|_| is_sound);
        let space = space.ok_or_else(|| Fault::damaged("a message fails its checksum"))?;
        let rest = line.split_off(space + 1);
        line.pop();
        let stored = Stored {
            extent,
            line: (line, rest),
            fields: Fields::from_lines(&fields),
            body,
            body_digest,
        };
        Ok((stored, more(row)?))
    }

    fn attach(&mut self, message: &Message, extent: Extent) {
        let trash = Arc::downgrade(self.trash);
        message
            .copy()
            .get_or_init(|| Box::new(StoredCopy { extent, trash }));
        self.in_use.insert(extent.id);
    }

    /// A crash leaves messages that were not erased yet, and pieces of ones that were not whole.
    fn discard_unused(&self) -> Result<i64, Fault> {
        let sql = format!(
            "SELECT id, 0 FROM messages
             UNION ALL
             SELECT id >> {POSITION_BITS}, count(*) * {PIECE} FROM pieces GROUP BY 1"
        );
        let mut last = 0;
        rows(self.db, &sql, |row| {
            let (id, Count(size)) = (row.get(0)?, row.get(1)?);
            last = last.max(id);
            if !self.in_use.contains(&id) {
                self.trash.lock().push(Extent { id, size });
            }
            Ok(())
        })?;
        Ok(last + 1)
    }
}
