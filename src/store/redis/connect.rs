//! Opens a connection to Redis, and calls the script over it.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use redis::aio::{ConnectionLike, MultiplexedConnection};
use redis::{
    AsyncConnectionConfig, Cmd, FromRedisValue, InfoDict, Pipeline, ProtocolVersion, PushInfo,
    RedisConnectionInfo, Value,
};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio::sync::mpsc;
use tokio::task::JoinHandle;
use tokio::time::timeout;

use super::NodeId;
use super::command::PREFIX;
use super::fault::{Fault, OLDEST_VERSION, StoreError};
use super::script::{self, Header, Reply};
use super::server::Server;
use crate::config::Redis;
use crate::job::Time;
use crate::store::Clock;
use crate::tls::{Peer, Settings, TlsClient};

pub struct Dialer {
    settings: Redis,
    tls: Option<TlsClient>,
}

pub struct Connection {
    pub commands: Commands,
    pub notifications: mpsc::UnboundedReceiver<PushInfo>,
    /// Of the script that a full Redis refuses, and of the one that it takes.
    digests: [String; 2],
    driver: JoinHandle<()>,
}

/// A handle for plain commands on a connection.
#[derive(Clone)]
pub struct Commands {
    connection: MultiplexedConnection,
    timeout: Duration,
}

impl Dialer {
    pub fn new(settings: &Redis) -> Result<Dialer, StoreError> {
        let trust = Settings {
            extra_roots: settings.extra_roots.clone(),
            ..Settings::default()
        };
        let tls = || TlsClient::new(&settings.url.host, &trust, Peer::Store);
        let tls = settings.url.is_tls.then(tls).transpose();
        Ok(Dialer {
            tls: tls.map_err(|cause| StoreError(format!("{}: {cause}", settings.url)))?,
            settings: settings.clone(),
        })
    }

    /// A server may repeat the command that it did not understand, password and all.
    pub fn describe(&self, fault: &Fault) -> String {
        match (fault, &self.settings.url.password) {
            (Fault::Redis(text), Some(password)) => text.replace(password, "…"),
            _ => fault.to_string(),
        }
    }

    pub fn blame(&self, fault: Fault) -> StoreError {
        let is_silent = matches!(fault, Fault::Closed | Fault::TimedOut);
        let hint = match (is_silent, &self.tls) {
            (true, None) => "; if it expects TLS, write rediss://",
            (true, Some(_)) => "; if it does not speak TLS, write redis://",
            (false, _) => "",
        };
        let (url, cause) = (&self.settings.url, self.describe(&fault));
        StoreError(format!("{url}: {cause}{hint}"))
    }

    pub async fn dial(&self) -> Result<Connection, Fault> {
        let (url, lease) = (&self.settings.url, self.settings.lease);
        let longest_wait = (lease / 2).clamp(Duration::from_secs(1), Duration::from_secs(3));
        let opened = async {
            let socket = TcpStream::connect((&*url.host, url.port)).await?;
            socket.set_nodelay(true)?;
            let connection = match &self.tls {
                Some(tls) => {
                    self.greet(tls.connect(socket).await?.into_io(), longest_wait)
                        .await?
                }
                None => self.greet(socket, longest_wait).await?,
            };
            connection.commands.check_version().await?;
            Ok(connection)
        };
        timeout(longest_wait, opened)
            .await
            .unwrap_or(Err(Fault::TimedOut))
    }

    /// A connection that can call the script, and hears the node's notifications. `clock` is set by Redis's.
    pub async fn dial_for_node(&self, node: NodeId, clock: &Clock) -> Result<Connection, Fault> {
        let (mut connection, mut setup) = (self.dial().await?, redis::pipe());
        for may_overfill in [false, true] {
            setup
                .cmd("SCRIPT")
                .arg(("LOAD", script::source(may_overfill)));
        }
        let (sent, commands) = (Instant::now(), &mut connection.commands);
        let (strict, lenient, (seconds, micros)): (_, _, (u64, u64)) =
            commands.query(setup.cmd("TIME")).await?;
        clock.follow(Time(seconds * 1_000_000 + micros), sent);
        let subscribed = commands
            .connection
            .subscribe(format!("{PREFIX}node:{node}"));
        timeout(commands.timeout, subscribed)
            .await
            .map_err(|_| Fault::TimedOut)??;
        connection.digests = [strict, lenient];
        Ok(connection)
    }

    async fn greet(
        &self,
        socket: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
        longest_wait: Duration,
    ) -> Result<Connection, Fault> {
        let url = &self.settings.url;
        let mut login = RedisConnectionInfo::default()
            .set_db(url.database.into())
            .set_protocol(ProtocolVersion::RESP3)
            .set_skip_set_lib_name();
        if let Some(user) = &url.user {
            login = login.set_username(user);
        }
        if let Some(password) = &url.password {
            login = login.set_password(password);
        }
        let (pushes, notifications) = mpsc::unbounded_channel();
        let options = AsyncConnectionConfig::new()
            .set_response_timeout(None)
            .set_push_sender(pushes);
        let greeted = MultiplexedConnection::new_with_config(&login, socket, options);
        let (commands, driver) = greeted.await?;
        Ok(Connection {
            commands: Commands {
                connection: commands,
                timeout: longest_wait,
            },
            notifications,
            digests: Default::default(),
            driver: tokio::spawn(driver),
        })
    }
}

impl Connection {
    pub fn script_call<'a>(
        &self,
        header: &Header,
        transactions: impl Iterator<Item = &'a [u8]>,
        may_overfill: bool,
    ) -> Cmd {
        let mut call = redis::cmd("EVALSHA");
        call.arg((&self.digests[usize::from(may_overfill)], 1, PREFIX));
        call.arg(rmp_serde::to_vec_named(header).expect("it is plain data"));
        transactions.for_each(|it| _ = call.arg(it));
        call
    }

    pub async fn send(&mut self, call: Cmd) -> Result<Reply, Fault> {
        let reply = timeout(
            self.commands.timeout,
            self.commands.connection.req_packed_command(&call),
        );
        match reply.await.map_err(|_| Fault::TimedOut)?? {
            Value::BulkString(packed) => {
                rmp_serde::from_slice(&packed).map_err(|it| Fault::Script(it.to_string()))
            }
            other => Err(other.into()),
        }
    }
}

impl Commands {
    pub async fn query<T: FromRedisValue>(&self, commands: &Pipeline) -> Result<T, Fault> {
        let mut connection = self.connection.clone();
        let reply = timeout(self.timeout, commands.query_async(&mut connection));
        Ok(reply.await.map_err(|_| Fault::TimedOut)??)
    }

    pub async fn server(&self) -> Server {
        // Hosted servers often forbid this command.
        let mut read = redis::pipe();
        let sync = self
            .query::<(HashMap<String, String>,)>(read.cmd("CONFIG").arg(("GET", "appendfsync")));
        let sync = sync.await.ok().and_then(|it| it.0.into_values().next());
        Server::new(self.info().await, sync)
    }

    async fn info(&self) -> Option<InfoDict> {
        let info = self.query::<(InfoDict,)>(redis::pipe().cmd("INFO")).await;
        info.ok().map(|it| it.0)
    }

    async fn check_version(&self) -> Result<(), Fault> {
        let version = self.info().await.and_then(|it| it.get("redis_version"));
        let major = |version: &String| version.split('.').next()?.parse::<u32>().ok();
        match version.filter(|it| major(it).is_some_and(|it| it < OLDEST_VERSION)) {
            Some(old) => Err(Fault::Old(old)),
            None => Ok(()),
        }
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.driver.abort();
    }
}
