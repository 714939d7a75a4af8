//! Asks the sentinels which server is the primary.
//!
//! The redis crate's `Sentinel` opens its own sockets, so it could not trust all that `store_ca` does. It also
//! believes the first sentinel that answers, even one that has missed a failover.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tokio::sync::Mutex;

use super::connection::Connection;
use super::dialer::Transport;
use super::fault::Fault;
use crate::config::RedisAddress;

const POLL_INTERVAL: Duration = Duration::from_millis(250);

pub struct Sentinels {
    transport: Arc<Transport>,
    name: String,
    /// In the order of the URL's addresses.
    connections: Vec<Mutex<Option<Connection>>>,
    /// The newest configuration that a sentinel has shown. Each failover raises it.
    epoch: AtomicU64,
}

impl Sentinels {
    pub fn new(transport: Arc<Transport>, name: &str) -> Sentinels {
        let addresses = transport.settings.url.addresses.iter();
        Sentinels {
            connections: addresses.map(|_| Mutex::default()).collect(),
            transport,
            name: name.into(),
            epoch: AtomicU64::new(0),
        }
    }

    /// The primary of the newest configuration. A silent sentinel is not waited for once most have answered.
    pub async fn primary(&self) -> Result<RedisAddress, Fault> {
        let (count, known) = (self.connections.len(), self.epoch.load(Ordering::Relaxed));
        let mut asking = FuturesUnordered::from_iter((0..count).map(|it| self.ask(it)));
        let (mut answers, mut faults) = (Vec::new(), Vec::new());
        while let Some(answer) = asking.next().await {
            match answer {
                Ok(answer) => answers.push(answer),
                Err(fault) => faults.push(fault),
            }
            if answers.len() > count / 2 && answers.iter().any(|it| it.0 >= known) {
                break;
            }
        }
        let has_every_answer = answers.len() == count;
        match answers.into_iter().max() {
            // If every sentinel shows an older configuration, they have been set up anew.
            Some((epoch, primary)) if epoch >= known || has_every_answer => {
                self.epoch.store(epoch, Ordering::Relaxed);
                Ok(primary)
            }
            Some(_) => Err(Fault::Unavailable(
                "the sentinels that answer have missed its last failover".into(),
            )),
            None => Err(Fault::most_telling(faults)),
        }
    }

    pub async fn until_replaced(self: Arc<Self>, primary: RedisAddress) {
        while !self.primary().await.is_ok_and(|it| it != primary) {
            tokio::time::sleep(POLL_INTERVAL).await;
        }
    }

    async fn ask(&self, index: usize) -> Result<(u64, RedisAddress), Fault> {
        let address = &self.transport.settings.url.addresses[index];
        let mut kept = self.connections[index].lock().await;
        let asked = async {
            let connection = match &mut *kept {
                Some(connection) => connection,
                none => none.insert(self.connect(address).await?),
            };
            // During a failover only the second command has the new primary. It comes last, so that the
            // address is never older than the epoch.
            let mut read = redis::pipe();
            read.cmd("SENTINEL").arg(("MASTER", &self.name));
            read.cmd("SENTINEL")
                .arg(("GET-MASTER-ADDR-BY-NAME", &self.name));
            let (facts, (host, port)): (HashMap<String, String>, (String, u16)) =
                connection.commands.query(&read).await?;
            let epoch = facts.get("config-epoch").and_then(|it| it.parse().ok());
            Ok((epoch.unwrap_or_default(), RedisAddress::new(&host, port)))
        };
        let answer: Result<_, Fault> = asked.await;
        kept.take_if(|_| answer.is_err());
        answer.map_err(|fault| {
            let fault = match fault {
                Fault::Script(text) if text.starts_with("No such master") => {
                    Fault::Redis(format!("it monitors no primary named `{}`", self.name))
                }
                Fault::Script(text) if text.starts_with("unknown command") => {
                    Fault::Redis("it is no sentinel; list the sentinels' own ports".into())
                }
                other => other,
            };
            fault.at(format!("the sentinel {address}"))
        })
    }

    /// Sentinels often have no password although Redis has one, or else the same.
    async fn connect(&self, address: &RedisAddress) -> Result<Connection, Fault> {
        let (transport, anonymous) = (&self.transport, Transport::anonymous_login());
        let login = match &transport.settings.sentinel_password {
            Some(password) => anonymous.set_password(String::from_utf8_lossy(password.reveal())),
            None => match transport.connect(address, &anonymous).await {
                Err(Fault::Login) => transport.login().set_db(0),
                connected => return connected,
            },
        };
        transport
            .connect(address, &login)
            .await
            .map_err(|it| match it {
                Fault::Login => {
                    Fault::Redis(format!("{it}; if it has its own, set `sentinel_password`"))
                }
                other => other,
            })
    }
}
