//! A connection to one server, and the call of the script over it.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use bytes::Bytes;
use redis::aio::{ConnectionLike, MultiplexedConnection};
use redis::{
    AsyncConnectionConfig, Cmd, FromRedisValue, InfoDict, Pipeline, PushInfo, PushKind,
    RedisConnectionInfo, Value,
};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio::time::timeout;

use super::NodeId;
use super::fault::Fault;
use super::script::{self, Header, Reply};
use super::server::Server;
use crate::config::RedisAddress;
use crate::job::Time;

pub struct Connection {
    pub address: RedisAddress,
    pub commands: Commands,
    pub notifications: mpsc::UnboundedReceiver<PushInfo>,
    notifier: mpsc::WeakUnboundedSender<PushInfo>,
    /// Of the script that a full Redis refuses, and of the one that it takes.
    digests: [String; 2],
    /// They end with the connection.
    tasks: JoinSet<()>,
}

/// A handle for plain commands on a connection.
#[derive(Clone)]
pub struct Commands {
    connection: MultiplexedConnection,
    timeout: Duration,
}

impl Connection {
    pub async fn greet(
        address: &RedisAddress,
        socket: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
        login: &RedisConnectionInfo,
        timeout: Duration,
    ) -> Result<Connection, Fault> {
        let (pushes, notifications) = mpsc::unbounded_channel();
        let notifier = pushes.downgrade();
        let options = AsyncConnectionConfig::new()
            .set_response_timeout(None)
            .set_push_sender(pushes);
        let greeted = MultiplexedConnection::new_with_config(login, socket, options);
        let (connection, driver) = greeted.await?;
        Ok(Connection {
            address: address.clone(),
            commands: Commands {
                connection,
                timeout,
            },
            notifications,
            notifier,
            digests: Default::default(),
            tasks: JoinSet::from_iter([driver]),
        })
    }

    /// Loads the script, and listens for the node's notifications. Returns the server's time, and when
    /// that was asked for.
    pub async fn prepare(&mut self, prefix: &str, node: NodeId) -> Result<(Time, Instant), Fault> {
        let mut setup = redis::pipe();
        for may_overfill in [false, true] {
            setup
                .cmd("SCRIPT")
                .arg(("LOAD", script::source(may_overfill)));
        }
        let (strict, lenient) = self.commands.query(&setup).await?;
        self.digests = [strict, lenient];
        // A cluster sends a shard channel's messages to no other shard.
        let mut subscribe = redis::pipe();
        subscribe
            .cmd("SSUBSCRIBE")
            .arg(format!("{prefix}node:{node}"));
        self.commands.query::<()>(&subscribe).await?;
        let sent = Instant::now();
        let ((seconds, micros),): ((u64, u64),) =
            self.commands.query(redis::pipe().cmd("TIME")).await?;
        Ok((Time(seconds * 1_000_000 + micros), sent))
    }

    /// Once `is_replaced` is ready, notifies as a cluster does when it moves a hash slot away.
    pub fn give_up_when(&mut self, is_replaced: impl Future<Output = ()> + Send + 'static) {
        let notifier = self.notifier.clone();
        self.tasks.spawn(async move {
            is_replaced.await;
            let (kind, data) = (PushKind::SUnsubscribe, Vec::new());
            notifier
                .upgrade()
                .map(|it| it.send(PushInfo { kind, data }));
        });
    }

    /// `prefix` is the script's one declared key, and never exists. So a cluster refuses the whole call
    /// while it is moving the hash slot, when some of the keys are elsewhere.
    pub fn script_call<'a>(
        &self,
        prefix: &str,
        header: &Header,
        transactions: impl Iterator<Item = &'a Bytes>,
        may_overfill: bool,
    ) -> Cmd {
        let mut call = redis::cmd("EVALSHA");
        call.arg((&self.digests[usize::from(may_overfill)], 1, prefix));
        call.arg(rmp_serde::to_vec_named(header).expect("it is plain data"));
        transactions.for_each(|it| _ = call.arg(&**it));
        call
    }

    /// Gives the reply only once `replicas` replicas have all that was written on this connection.
    pub fn send(
        &self,
        call: Cmd,
        replicas: usize,
    ) -> impl Future<Output = Result<Reply, Fault>> + use<> {
        self.commands.clone().call_script(call, replicas)
    }
}

impl Commands {
    async fn call_script(mut self, call: Cmd, replicas: usize) -> Result<Reply, Fault> {
        let (mut calls, longest) = (redis::pipe(), self.timeout);
        calls.add_command(call);
        if replicas > 0 {
            // It must give up before this node does, or the cause would be lost.
            calls
                .cmd("WAIT")
                .arg((replicas, longest.as_millis() as u64 * 3 / 4));
        }
        let replies = self.connection.req_packed_commands(&calls, 0, calls.len());
        let replies = timeout(longest, replies).await;
        let mut replies = replies.map_err(|_| Fault::TimedOut)??.into_iter();
        match (replies.next().ok_or(Fault::Closed)?, replies.next()) {
            (Value::BulkString(_), Some(Value::Int(found))) if found < replicas as i64 => {
                Err(Fault::TooFewReplicas(replicas))
            }
            (Value::BulkString(packed), None | Some(Value::Int(_))) => {
                rmp_serde::from_slice(&packed).map_err(|it| Fault::Script(it.to_string()))
            }
            // The script has run, whatever the error would mean by itself.
            (Value::BulkString(_), Some(other)) => {
                Err(Fault::Unconfirmed(Fault::from(other).into()))
            }
            (other, _) => Err(other.into()),
        }
    }

    pub async fn query<T: FromRedisValue>(&self, commands: &Pipeline) -> Result<T, Fault> {
        let mut connection = self.connection.clone();
        let reply = timeout(self.timeout, commands.query_async(&mut connection));
        Ok(reply.await.map_err(|_| Fault::TimedOut)??)
    }

    pub async fn server(&self) -> Result<Server, Fault> {
        let mut read = redis::pipe();
        read.cmd("CONFIG").arg(("GET", "appendfsync"));
        let sync: Option<HashMap<String, String>> = self.query_if_allowed(&read).await?;
        let info: Option<InfoDict> = self.query_if_allowed(redis::pipe().cmd("INFO")).await?;
        Ok(Server::new(
            info,
            sync.and_then(|it| it.into_values().next()),
        ))
    }

    /// Hosted servers often forbid or remove a command.
    async fn query_if_allowed<T: FromRedisValue>(
        &self,
        command: &Pipeline,
    ) -> Result<Option<T>, Fault> {
        match self.query(command).await {
            Ok((reply,)) => Ok(Some(reply)),
            Err(fault) if fault.is_refusal() => Ok(None),
            Err(fault) => Err(fault),
        }
    }
}
