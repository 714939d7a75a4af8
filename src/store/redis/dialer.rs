//! Finds the primary that has a partition, and connects to it.

use std::sync::Arc;

use redis::{ProtocolVersion, RedisConnectionInfo};
use tokio::net::TcpStream;
use tokio::time::timeout;

use super::cluster::{self, Cluster};
use super::connection::Connection;
use super::fault::{Fault, StoreError};
use super::sentinel::Sentinels;
use super::server::Server;
use crate::config::{PartitionId, Redis, RedisAddress, Topology};
use crate::tls::{Peer, Settings, TlsClient};

pub struct Dialer {
    transport: Arc<Transport>,
    finder: Finder,
}

enum Finder {
    Single,
    Sentinels(Arc<Sentinels>),
    Cluster(Cluster),
}

/// Connects to any server of the store, with the URL's TLS.
pub struct Transport {
    pub settings: Redis,
    tls: Option<TlsClient>,
}

impl Dialer {
    pub fn new(settings: &Redis) -> Result<Dialer, StoreError> {
        let url = &settings.url;
        let trust = Settings {
            extra_roots: settings.extra_roots.clone(),
            ..Settings::default()
        };
        let tls = || TlsClient::new(&url.addresses[0].host, &trust, Peer::Store);
        let tls = url.is_tls.then(tls).transpose();
        let transport = Arc::new(Transport {
            tls: tls.map_err(|cause| StoreError(format!("{url}: {cause}")))?,
            settings: settings.clone(),
        });
        let finder = match &url.topology {
            Topology::Single => Finder::Single,
            Topology::Sentinel(name) => {
                Finder::Sentinels(Sentinels::new(transport.clone(), name).into())
            }
            Topology::Cluster => Finder::Cluster(Cluster::new(transport.clone())),
        };
        Ok(Dialer { transport, finder })
    }

    /// A server may repeat the command that it did not understand, password and all.
    pub fn describe(&self, fault: &Fault) -> String {
        let url = &self.transport.settings.url;
        match (fault.cause(), &url.password) {
            (Fault::Redis(text) | Fault::Script(text), Some(password)) => {
                (fault.to_string()).replace(text, &text.replace(password, "…"))
            }
            _ => fault.to_string(),
        }
    }

    /// The same, for a store that this process has never reached, and whose URL may be wrong.
    pub fn describe_with_advice(&self, fault: &Fault) -> String {
        let (url, cause) = (&self.transport.settings.url, self.describe(fault));
        let other = url.scheme(!url.is_tls);
        match (fault.cause(), url.is_tls) {
            (Fault::Closed | Fault::TimedOut, false) => {
                format!("{url}: {cause}; if it expects TLS, write {other}")
            }
            (Fault::Closed | Fault::TimedOut, true) => {
                format!("{url}: {cause}; if it does not speak TLS, write {other}")
            }
            _ => format!("{url}: {cause}"),
        }
    }

    pub fn blame(&self, fault: Fault) -> StoreError {
        StoreError(self.describe_with_advice(&fault))
    }

    pub async fn dial(&self, partition: PartitionId) -> Result<(Connection, Server), Fault> {
        let primary = match &self.finder {
            Finder::Single => return self.dial_single().await,
            Finder::Sentinels(sentinels) => sentinels.primary().await?,
            Finder::Cluster(cluster) => cluster.primary_of(partition).await?,
        };
        let dialed = self.dial_primary(&primary).await;
        dialed.map_err(|it| it.at(format!("its primary {primary}")))
    }

    /// A cluster will do, if it has the one hash slot here or hides its shards behind a proxy.
    async fn dial_single(&self) -> Result<(Connection, Server), Fault> {
        let url = &self.transport.settings.url;
        let (connection, server) = self.dial_primary(&url.addresses[0]).await?;
        if server.mode().as_deref() == Some("cluster")
            && let Err(Fault::Moved(_)) = cluster::probe(&connection, PartitionId::FIRST).await
        {
            let scheme = url.scheme(url.is_tls).replace("://", "+cluster://");
            return Err(Fault::Redis(format!(
                "it is part of a cluster; write {scheme}"
            )));
        }
        Ok((connection, server))
    }

    async fn dial_primary(&self, address: &RedisAddress) -> Result<(Connection, Server), Fault> {
        let transport = &self.transport;
        let connection = transport.connect(address, &transport.login()).await?;
        let server = connection.commands.server().await?;
        server.check_kind(&transport.settings.url)?;
        Ok((connection, server))
    }

    /// A primary that the sentinels have replaced goes on taking writes for seconds, and then loses them.
    pub fn watch(&self, connection: &mut Connection) {
        if let Finder::Sentinels(sentinels) = &self.finder {
            let primary = connection.address.clone();
            connection.give_up_when(sentinels.clone().until_replaced(primary));
        }
    }
}

impl Transport {
    pub fn anonymous_login() -> RedisConnectionInfo {
        let login = RedisConnectionInfo::default().set_protocol(ProtocolVersion::RESP3);
        login.set_skip_set_lib_name()
    }

    /// The URL's credentials and database.
    pub fn login(&self) -> RedisConnectionInfo {
        let url = &self.settings.url;
        let mut login = Transport::anonymous_login().set_db(url.database.into());
        if let Some(user) = &url.user {
            login = login.set_username(user);
        }
        if let Some(password) = &url.password {
            login = login.set_password(password);
        }
        login
    }

    pub async fn connect(
        &self,
        address: &RedisAddress,
        login: &RedisConnectionInfo,
    ) -> Result<Connection, Fault> {
        let longest = self.settings.timeout();
        let opened = async {
            let socket = TcpStream::connect((&*address.host, address.port)).await?;
            socket.set_nodelay(true)?;
            match &self.tls {
                Some(tls) => {
                    let encrypted = tls.for_host(&address.host)?.connect(socket).await?;
                    Connection::greet(address, encrypted.into_io(), login, longest).await
                }
                None => Connection::greet(address, socket, login, longest).await,
            }
        };
        (timeout(longest, opened).await).unwrap_or(Err(Fault::TimedOut))
    }
}
