//! Listing, showing and cancelling jobs, by their numbers.

use axum::Json;
use axum::extract::rejection::{PathRejection, QueryRejection};
use axum::extract::{self, Path, State};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Admin, AdminState};
use crate::front::Problem;
use crate::job::{JobNumber, Time};
use crate::store::history::{Entry, Filter, Query, ago, moment, path_filter, yes_or_no};

const DEFAULT_PAGE: usize = 100;

type Number = Result<Path<String>, PathRejection>;
type Parsed<T> = Result<extract::Query<T>, QueryRejection>;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Parameters {
    route: Option<String>,
    state: Option<String>,
    request_id: Option<String>,
    path: Option<String>,
    status: Option<String>,
    client_name: Option<String>,
    delivered: Option<String>,
    since: Option<String>,
    until: Option<String>,
    order: Option<Order>,
    after: Option<u64>,
    limit: Option<usize>,
}

#[derive(Deserialize, PartialEq)]
#[serde(rename_all = "snake_case")]
enum Order {
    Newest,
    Oldest,
}

pub async fn list(
    State(admin): AdminState,
    parameters: Parsed<Parameters>,
) -> Result<Json<Value>, Problem> {
    let query = parameters?.0.into_query()?;
    let limit = query.limit;
    let entries = admin.jobs(query).await?;
    Ok(Json(json!({
        "jobs": Vec::from_iter(entries.iter().map(Entry::to_json)),
        "next_after": entries.get(limit - 1).map(|last| last.job),
    })))
}

/// Says which job a number is meant for, since after a restart it may be another's.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Meant {
    created_at: Option<String>,
}

pub async fn show(
    State(admin): AdminState,
    number: Number,
    meant: Parsed<Meant>,
) -> Result<Json<Value>, Problem> {
    let (job, created) = identify(number, meant)?;
    Ok(Json(admin.job(job, created).await?.to_json()))
}

pub async fn cancel(
    State(admin): AdminState,
    number: Number,
    meant: Parsed<Meant>,
) -> Result<Json<Value>, Problem> {
    let (job, created) = identify(number, meant)?;
    let ending = admin.engine.store.cancel_job(job, created).await;
    let Some(ending) = ending.map_err(|_| Problem::NotWritten)? else {
        admin.job(job, created).await?;
        return Err(Problem::AlreadyEnded);
    };
    tracing::info!(job = { job.0 }, "cancelled by an operator");
    let detail = match ending.may_have_run() {
        true => "It was cancelled after it was sent, so a write may still take effect.",
        false => "It was cancelled before it was sent.",
    };
    Ok(Json(
        json!({ "job": job, "state": "cancelled", "detail": detail }),
    ))
}

fn identify(number: Number, meant: Parsed<Meant>) -> Result<(JobNumber, Option<Time>), Problem> {
    let number = number.ok().and_then(|it| it.parse().ok());
    let job = number.map(JobNumber).ok_or(Problem::UnknownJob)?;
    Ok((job, parsed("created_at", meant?.0.created_at, moment)?))
}

impl From<QueryRejection> for Problem {
    fn from(rejection: QueryRejection) -> Problem {
        Problem::Malformed(rejection.body_text())
    }
}

impl Admin {
    async fn jobs(&self, mut query: Query) -> Result<Vec<Entry>, Problem> {
        query.filter.forgotten_until = self.config.load().storage.history.map(ago);
        let entries = self.engine.store.jobs(query).await;
        entries.map_err(|cause| Problem::HistoryUnreadable(cause.to_string()))
    }

    async fn job(&self, job: JobNumber, created: Option<Time>) -> Result<Entry, Problem> {
        let query = Query::all(Filter {
            job: Some(job),
            ..Filter::default()
        });
        let entry = self.jobs(query).await?.pop().ok_or(Problem::UnknownJob)?;
        let is_meant = created.is_none_or(|it| it.is_same_millisecond(entry.created));
        is_meant.then_some(entry).ok_or(Problem::NumberReused)
    }
}

impl Parameters {
    fn into_query(self) -> Result<Query, Problem> {
        let limit = self.limit.unwrap_or(DEFAULT_PAGE);
        if !(1..=Query::LONGEST_PAGE).contains(&limit) {
            let most = Query::LONGEST_PAGE;
            return Err(Problem::Malformed(format!(
                "`limit` must be from 1 to {most}."
            )));
        }
        Ok(Query {
            filter: Filter {
                route: self.route,
                state: parsed("state", self.state, str::parse)?,
                request_id: self.request_id.map(|it| it.trim().into()),
                path: parsed("path", self.path, path_filter)?,
                status: parsed("status", self.status, str::parse)?,
                client_name: self.client_name.map(|it| it.trim().into()),
                delivered: parsed("delivered", self.delivered, yes_or_no)?,
                created_since: parsed("since", self.since, moment)?,
                created_before: parsed("until", self.until, moment)?,
                ..Filter::default()
            },
            after: self.after.map(JobNumber),
            is_newest_first: self.order != Some(Order::Oldest),
            limit,
        })
    }
}

fn parsed<T>(
    name: &str,
    text: Option<String>,
    parse: impl Fn(&str) -> Result<T, String>,
) -> Result<Option<T>, Problem> {
    let parsed = text.as_deref().map(parse).transpose();
    parsed.map_err(|cause| Problem::Malformed(format!("For `{name}`, {cause}.")))
}
