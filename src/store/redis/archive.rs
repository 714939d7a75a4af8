//! Reads the history from Redis, without joining as a node.

use futures_util::future::try_join_all;
use tokio::runtime::{Builder, Runtime};

use super::command::prefix;
use super::connection::Connection;
use super::dialer::Dialer;
use super::fault::Fault;
use super::{format_1, history};
use crate::config::{PartitionId, Redis};
use crate::store::history::{Archive, ArchiveError, Entry, Query};

/// It blocks, so it is for commands and not for a server's tasks.
pub struct RedisArchive {
    dialer: Dialer,
    /// Each with the prefix of the format that it is in.
    partitions: Vec<(Connection, String)>,
    runtime: Runtime,
}

impl RedisArchive {
    pub fn open(settings: &Redis) -> Result<RedisArchive, ArchiveError> {
        let runtime = Builder::new_current_thread().enable_all().build()?;
        let dialer = Dialer::new(settings)?;
        let opening = settings.partitions().map(|it| open(&dialer, it));
        let opened = runtime.block_on(try_join_all(opening));
        Ok(RedisArchive {
            partitions: opened.map_err(|it| dialer.blame(it))?,
            dialer,
            runtime,
        })
    }
}

async fn open(dialer: &Dialer, partition: PartitionId) -> Result<(Connection, String), Fault> {
    let ((connection, _), mut read) = (dialer.dial(partition).await?, redis::pipe());
    read.get(format!("longhold:{{{}}}:format", partition.hash_tag()));
    let (format,): (Option<String>,) = connection.commands.query(&read).await?;
    match format.as_deref() {
        Some("1") => Ok((connection, format_1::OLD_PREFIX.into())),
        Some("2") | None => Ok((connection, prefix(partition))),
        Some(other) => Err(Fault::Newer(
            (other.parse::<u32>()).map_or("unknown".into(), |it| it.to_string()),
        )),
    }
}

impl Archive for RedisArchive {
    fn page(&self, query: &Query) -> Result<Vec<Entry>, ArchiveError> {
        let partitions = self.partitions.iter();
        let searches = partitions.map(|(it, prefix)| history::search(&it.commands, prefix, query));
        let pages = self.runtime.block_on(try_join_all(searches));
        let pages = pages.map_err(|it| self.dialer.blame(it))?;
        Ok(query.merge(pages.concat(), Vec::new()))
    }
}
