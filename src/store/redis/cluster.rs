//! Asks a Redis Cluster which primary has a partition's hash slot.
//!
//! A node keeps a connection of its own to that primary. A cluster client would send a command again, or over
//! another connection, where `WAIT` would not cover it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use parking_lot::Mutex;

use super::command::prefix;
use super::connection::Connection;
use super::dialer::Transport;
use super::fault::Fault;
use crate::config::{PartitionId, RedisAddress};

pub struct Cluster {
    transport: Arc<Transport>,
    /// The last that were found. They are asked too, since the URL's servers may all be replaced in time.
    primaries: Mutex<BTreeMap<PartitionId, RedisAddress>>,
}

impl Cluster {
    pub fn new(transport: Arc<Transport>) -> Cluster {
        let primaries = Mutex::default();
        Cluster {
            transport,
            primaries,
        }
    }

    /// The first answer counts. A server that is cut off from the others soon gives none.
    pub async fn primary_of(&self, partition: PartitionId) -> Result<RedisAddress, Fault> {
        let mut servers = BTreeSet::from_iter(self.primaries.lock().values().cloned());
        servers.extend(self.transport.settings.url.addresses.iter().cloned());
        let ask = async |server| {
            let answer = self.ask(&server, partition).await;
            answer.map_err(|it| it.at(format!("its server {server}")))
        };
        let mut asking = FuturesUnordered::from_iter(servers.into_iter().map(ask));
        let mut faults = Vec::new();
        while let Some(answer) = asking.next().await {
            match answer {
                Ok(primary) => {
                    self.primaries.lock().insert(partition, primary.clone());
                    return Ok(primary);
                }
                Err(fault) => faults.push(fault),
            }
        }
        Err(Fault::most_telling(faults))
    }

    async fn ask(
        &self,
        server: &RedisAddress,
        partition: PartitionId,
    ) -> Result<RedisAddress, Fault> {
        let login = self.transport.login();
        let connection = self.transport.connect(server, &login).await?;
        match probe(&connection, partition).await {
            Ok(()) | Err(Fault::Moving) => Ok(server.clone()),
            // A cluster that does not know how clients reach it names only the port.
            Err(Fault::Moved(Some(primary))) if primary.host.is_empty() => {
                Ok(RedisAddress::new(&server.host, primary.port))
            }
            Err(Fault::Moved(Some(primary))) => Ok(primary),
            Err(fault) => Err(fault),
        }
    }
}

/// Fails with a redirect unless the server has the partition.
pub async fn probe(connection: &Connection, partition: PartitionId) -> Result<(), Fault> {
    let mut read = redis::pipe();
    connection
        .commands
        .query(read.exists(prefix(partition)))
        .await
}
