//! What can be wrong with Redis, in words for the operator.

use std::io;

use redis::{RedisError, ServerError, Value};

use crate::config::RedisAddress;
use crate::tls::Refusal;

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
    /// It has not run the command, and may well run the next.
    #[error("{0}")]
    Unavailable(String),
    /// With the new primary, if the old one has named it.
    #[error("another server has become the primary")]
    Moved(Option<RedisAddress>),
    #[error("it is moving a hash slot to another shard")]
    Moving,
    #[error("fewer replicas are keeping up with it than the {0} of `store_replicas`")]
    TooFewReplicas(usize),
    /// It has made the steps, and cannot say whether its replicas have them.
    #[error("it could not wait for its replicas: {0}")]
    Unconfirmed(Box<Fault>),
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
    #[error(
        "it has nodes or jobs that came through the other of redis:// and redis+cluster://, whose ids \
         this node could not find; stop those nodes once their results have expired"
    )]
    OtherPartitions,
    #[error("its data of format 1 cannot be moved to format 2 ({0}); what is left was not changed")]
    Unmovable(String),
    /// A script stopped part way.
    #[error("a step failed: {0}")]
    Script(String),
    /// With the server that it is about, where the URL does not name just one.
    #[error("{0}: {1}")]
    At(String, Box<Fault>),
}

impl Fault {
    pub fn at(self, server: String) -> Fault {
        Fault::At(server, self.into())
    }

    pub fn cause(&self) -> &Fault {
        match self {
            Fault::At(_, cause) => cause,
            _ => self,
        }
    }

    /// Whether some setting must change before the store can be used. Otherwise it is only down.
    pub fn is_refusal(&self) -> bool {
        match self {
            Fault::At(_, cause) => cause.is_refusal(),
            Fault::Io(error) => (error.get_ref().and_then(|it| it.downcast_ref()))
                .is_some_and(|it: &Refusal| !it.is_cut),
            Fault::Redis(_)
            | Fault::Login
            | Fault::Old(_)
            | Fault::Newer(_)
            | Fault::Evicts(_)
            | Fault::OlderNodes
            | Fault::OtherPartitions
            | Fault::Unmovable(_)
            | Fault::Script(_) => true,
            Fault::Unavailable(_)
            | Fault::Moved(_)
            | Fault::Moving
            | Fault::TooFewReplicas(_)
            | Fault::Unconfirmed(_)
            | Fault::TimedOut
            | Fault::Closed
            | Fault::ReadOnly
            | Fault::Full
            | Fault::Fenced => false,
        }
    }

    /// Of the faults of several servers, the one to report. It does not depend on their order.
    pub fn most_telling(faults: Vec<Fault>) -> Fault {
        let has_answered = |it: &Fault| matches!(it.cause(), Fault::Unavailable(_));
        let rank = |it: &Fault| (it.is_refusal(), has_answered(it), it.to_string());
        faults.into_iter().max_by_key(rank).unwrap_or(Fault::Closed)
    }
}

/// For a reply that is not the one expected.
impl From<Value> for Fault {
    fn from(reply: Value) -> Fault {
        match reply {
            Value::ServerError(error) => error.into(),
            // The client takes the end of a subscription for the reply to whatever it sent last.
            Value::Push { .. } => Fault::Closed,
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
            "PARTITIONS" => Fault::OtherPartitions,
            "READONLY" => Fault::ReadOnly,
            "OOM" => Fault::Full,
            "ASK" | "TRYAGAIN" => Fault::Moving,
            "MOVED" => Fault::Moved(redirect(details)),
            code @ ("LOADING" | "BUSY" | "CLUSTERDOWN" | "MASTERDOWN" | "NOREPLICAS"
            | "NOSCRIPT" | "MISCONF") => Fault::Unavailable(format!("{code} {details}")),
            "ERR" if details.starts_with("max number of clients") => {
                Fault::Unavailable(details.into())
            }
            "ERR" | "WRONGTYPE" => Fault::Script(details.into()),
            code => Fault::Redis(format!("{code} {details}")),
        }
    }
}

/// `details` is a hash slot, and then `HOST:PORT`.
fn redirect(details: &str) -> Option<RedisAddress> {
    let (host, port) = details.split_once(' ')?.1.rsplit_once(':')?;
    Some(RedisAddress::new(host, port.parse().ok()?))
}

impl From<RedisError> for Fault {
    fn from(error: RedisError) -> Fault {
        let replies = error.clone().into_server_errors();
        match replies.as_deref() {
            _ if error.kind() == redis::ErrorKind::AuthenticationFailed => Fault::Login,
            Some([(_, first), ..]) => first.clone().into(),
            _ if error.is_io_error() || error.is_connection_dropped() => Fault::Closed,
            _ => Fault::Redis(error.to_string()),
        }
    }
}
