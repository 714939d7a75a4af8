//! How the store's own types are spelled in columns. The names are part of the format.

use std::time::Duration;

use rusqlite::types::{Assign, FromSql, FromSqlError, FromSqlResult, ToSql, ValueRef};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::job::{
    FailureKind, Fingerprint, Incident, JobNumber, JobState, JoinedIds, KeyRules, Source,
    TicketKey, Time, WebhookState, Work,
};
use crate::message::{ErrorFormat, RequestId};

/// A count that is never negative. SQLite's integers are signed.
pub struct Count(pub u64);

/// A record as MessagePack, field by field in order.
pub struct Packed<T>(pub T);

const FAILURES: [(&str, FailureKind); 14] = [
    ("unreachable", FailureKind::Unreachable),
    ("broken", FailureKind::Broken),
    ("timed_out", FailureKind::TimedOut),
    ("too_large", FailureKind::TooLarge),
    ("queue_timeout", FailureKind::QueueTimeout),
    ("overloaded", FailureKind::Overloaded),
    ("evicted", FailureKind::Evicted),
    ("cancelled", FailureKind::Cancelled),
    ("abandoned", FailureKind::Abandoned),
    ("untrackable", FailureKind::Untrackable),
    ("interrupted", FailureKind::Interrupted),
    ("route_gone", FailureKind::RouteGone),
    ("store_down", FailureKind::StoreDown),
    ("lost", FailureKind::Lost),
];

const SOURCES: [(&str, Source); 4] = [
    ("call", Source::Call),
    ("cache", Source::Cache),
    ("replay", Source::Replay),
    ("resume", Source::Resume),
];

const WORK: [(&str, Work); 3] = [
    ("call", Work::Call),
    ("callback", Work::Callback),
    ("batch", Work::Batch),
];

const ERROR_FORMATS: [(&str, ErrorFormat); 4] = [
    ("json", ErrorFormat::Json),
    ("xml", ErrorFormat::Xml),
    ("soap11", ErrorFormat::Soap11),
    ("soap12", ErrorFormat::Soap12),
];

impl From<Duration> for Count {
    fn from(span: Duration) -> Count {
        Count((Time(0) + span).0)
    }
}

impl From<Count> for Duration {
    fn from(micros: Count) -> Duration {
        Duration::from_micros(micros.0)
    }
}

macro_rules! stored_as_integer {
    ($($type:ident),*) => {$(
        impl ToSql for $type {
            fn to_sql(&self, column: Assign) -> rusqlite::Result<()> {
                column.assign_int(self.0.try_into().unwrap_or(i64::MAX))
            }
        }

        impl FromSql for $type {
            fn column_result(value: ValueRef<'_>) -> FromSqlResult<Self> {
                let number = value.as_i64()?;
                (number.try_into().map($type)).map_err(|_| FromSqlError::OutOfRange(number))
            }
        }
    )*};
}

macro_rules! stored_as_name {
    ($($type:ty: $names:expr),*) => {$(
        impl ToSql for $type {
            fn to_sql(&self, column: Assign) -> rusqlite::Result<()> {
                let named = $names.into_iter().find(|(_, it)| it == self);
                named.expect("every variant is named").0.to_sql(column)
            }
        }

        impl FromSql for $type {
            fn column_result(value: ValueRef<'_>) -> FromSqlResult<Self> {
                let name = value.as_str()?;
                let named = $names.into_iter().find(|(it, _)| *it == name);
                named.map(|(_, it)| it).ok_or(FromSqlError::InvalidType)
            }
        }
    )*};
}

stored_as_integer!(Count, Time, JobNumber, TicketKey);
stored_as_name!(
    FailureKind: FAILURES,
    Source: SOURCES,
    Work: WORK,
    ErrorFormat: ERROR_FORMATS,
    Incident: Incident::ALL.map(|it| (it.name(), it)),
    WebhookState: WebhookState::ALL.map(|it| (it.name(), it)),
    JobState: JobState::ALL.map(|it| (it.name(), it))
);

impl<T: Serialize> ToSql for Packed<T> {
    fn to_sql(&self, column: Assign) -> rusqlite::Result<()> {
        let packed = rmp_serde::to_vec(&self.0).expect("it is plain data");
        packed.to_sql(column)
    }
}

impl<T: DeserializeOwned> FromSql for Packed<T> {
    fn column_result(value: ValueRef<'_>) -> FromSqlResult<Self> {
        let unpacked = rmp_serde::from_slice(value.as_blob()?);
        unpacked.map(Packed).map_err(FromSqlError::other)
    }
}

impl ToSql for RequestId {
    fn to_sql(&self, column: Assign) -> rusqlite::Result<()> {
        self.with_text(|it| it.to_sql(column))
    }
}

impl FromSql for RequestId {
    fn column_result(value: ValueRef<'_>) -> FromSqlResult<Self> {
        value.as_str().map(RequestId::from)
    }
}

impl ToSql for JoinedIds {
    fn to_sql(&self, column: Assign) -> rusqlite::Result<()> {
        Some(&self.0).filter(|it| !it.is_empty()).to_sql(column)
    }
}

impl FromSql for JoinedIds {
    fn column_result(value: ValueRef<'_>) -> FromSqlResult<Self> {
        Option::column_result(value).map(|it| JoinedIds(it.unwrap_or_default()))
    }
}

impl ToSql for Fingerprint {
    fn to_sql(&self, column: Assign) -> rusqlite::Result<()> {
        self.0.to_sql(column)
    }
}

impl FromSql for Fingerprint {
    fn column_result(value: ValueRef<'_>) -> FromSqlResult<Self> {
        FromSql::column_result(value).map(Fingerprint)
    }
}

impl ToSql for KeyRules {
    fn to_sql(&self, column: Assign) -> rusqlite::Result<()> {
        let settings = u64::from(self.identity) << 32 | u64::from(self.addressing);
        (u128::from(self.name) << 64 | u128::from(settings))
            .to_be_bytes()
            .to_sql(column)
    }
}

impl FromSql for KeyRules {
    fn column_result(value: ValueRef<'_>) -> FromSqlResult<Self> {
        let whole = u128::from_be_bytes(FromSql::column_result(value)?);
        Ok(KeyRules {
            name: (whole >> 64) as u64,
            identity: (whole >> 32) as u32,
            addressing: whole as u32,
        })
    }
}
