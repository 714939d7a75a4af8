//! What can be wrong with Redis, in words for the operator.

use std::io;

use redis::{RedisError, ServerError, Value};

pub const OLDEST_VERSION: u32 = 7;

#[derive(Debug, thiserror::Error)]
#[error("cannot use the store {0}")]
pub struct StoreError(pub(super) String);

#[derive(Debug, thiserror::Error)]
pub enum Fault {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("{0}")]
    Redis(String),
    #[error("it did not answer in time")]
    TimedOut,
    #[error("it closed the connection")]
    Closed,
    #[error("it refused the user or the password, or needs one")]
    Login,
    #[error("it is version {0}, and longhold needs Redis {OLDEST_VERSION} or later, or Valkey")]
    Old(String),
    #[error("its format ({0}) is from a newer longhold, which it needs; it was left as it is")]
    Newer(String),
    #[error("it is read-only; name the primary, not a replica")]
    ReadOnly,
    #[error(
        "its maxmemory-policy is {0}, under which it may evict any job; set maxmemory-policy \
         noeviction, or one of the volatile policies"
    )]
    Evicts(String),
    #[error("it has reached its maxmemory")]
    Full,
    #[error("this node's lease has lapsed, or the store has lost data")]
    Fenced,
    #[error(
        "nodes of an older longhold are using it, and cannot work beside this one; stop them all, \
         or wait for the `lease` of one that has crashed, and start this node again"
    )]
    OlderNodes,
    #[error("its data of format 1 cannot be moved to format 2 ({0}); what is left was not changed")]
    Unmovable(String),
    /// A script stopped part way.
    #[error("a step failed: {0}")]
    Script(String),
}

/// For a reply that is not the one expected.
impl From<Value> for Fault {
    fn from(reply: Value) -> Fault {
        match reply {
            Value::ServerError(error) => error.into(),
            _ => Fault::Script("its reply has the wrong shape".into()),
        }
    }
}

impl From<ServerError> for Fault {
    fn from(error: ServerError) -> Fault {
        let details = error.details().unwrap_or_default();
        match error.code() {
            "NOAUTH" | "WRONGPASS" => Fault::Login,
            "FORMAT" => Fault::Newer(details.into()),
            "FENCED" => Fault::Fenced,
            "OLDER" => Fault::OlderNodes,
            "READONLY" => Fault::ReadOnly,
            "OOM" => Fault::Full,
            "ERR" | "WRONGTYPE" => Fault::Script(details.into()),
            code => Fault::Redis(format!("{code} {details}")),
        }
    }
}

impl From<RedisError> for Fault {
    fn from(error: RedisError) -> Fault {
        let is_login = matches!(error.code(), Some("NOAUTH" | "WRONGPASS"));
        match error.kind() {
            _ if is_login => Fault::Login,
            redis::ErrorKind::AuthenticationFailed => Fault::Login,
            _ if error.is_connection_dropped() => Fault::Closed,
            _ => Fault::Redis(error.to_string()),
        }
    }
}
