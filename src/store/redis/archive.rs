//! Reads the history from Redis, without joining as a node.

use tokio::runtime::{Builder, Runtime};

use super::command::PREFIX;
use super::connect::{Connection, Dialer};
use super::fault::Fault;
use super::{format_1, history};
use crate::config::Redis;
use crate::store::history::{Archive, ArchiveError, Entry, Query};

/// It blocks, so it is for commands and not for a server's tasks.
pub struct RedisArchive {
    dialer: Dialer,
    connection: Connection,
    /// Of the format that the store is in.
    prefix: &'static str,
    runtime: Runtime,
}

impl RedisArchive {
    pub fn open(settings: &Redis) -> Result<RedisArchive, ArchiveError> {
        let runtime = Builder::new_current_thread().enable_all().build()?;
        let dialer = Dialer::new(settings)?;
        let opened = runtime.block_on(async {
            let connection = dialer.dial().await?;
            let mut read = redis::pipe();
            let (format,): (Option<String>,) = connection
                .commands
                .query(read.get("longhold:{jobs}:format"))
                .await?;
            match format.as_deref() {
                Some("1") => Ok((connection, format_1::OLD_PREFIX)),
                Some("2") | None => Ok((connection, PREFIX)),
                Some(other) => Err(Fault::Newer(
                    other
                        .parse::<u32>()
                        .map_or("unknown".into(), |it| it.to_string()),
                )),
            }
        });
        let (connection, prefix) = opened.map_err(|it| dialer.blame(it))?;
        Ok(RedisArchive {
            dialer,
            connection,
            prefix,
            runtime,
        })
    }
}

impl Archive for RedisArchive {
    fn page(&self, query: &Query) -> Result<Vec<Entry>, ArchiveError> {
        let found = self.runtime.block_on(history::search(
            &self.connection.commands,
            self.prefix,
            query,
        ));
        Ok(found.map_err(|it| self.dialer.blame(it))?)
    }
}
