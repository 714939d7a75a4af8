//! The three stores, and what each holds when seen from outside.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::Result;
use rusqlite::{Connection, OpenFlags};

use crate::support::files::STORE;
use crate::support::nodes::{LASTING, PREFIX};
use crate::support::redis::Redis;

#[derive(Clone, Copy, PartialEq)]
pub enum Store {
    Memory,
    Sqlite,
    Redis,
}

pub enum OpenStore {
    Memory,
    Sqlite,
    Redis(Box<Redis>),
}

impl Store {
    pub const ALL: [Self; 3] = [Self::Memory, Self::Sqlite, Self::Redis];

    pub fn name(self) -> &'static str {
        match self {
            Self::Memory => "memory",
            Self::Sqlite => "sqlite",
            Self::Redis => "redis",
        }
    }

    pub fn has_tls_by_default(self) -> bool {
        self == Self::Sqlite
    }

    pub fn open(self) -> OpenStore {
        match self {
            Self::Memory => OpenStore::Memory,
            Self::Sqlite => OpenStore::Sqlite,
            Self::Redis => OpenStore::Redis(Redis::start().into()),
        }
    }
}

impl OpenStore {
    /// The value of the `store` key.
    pub fn setting(&self) -> String {
        match self {
            Self::Memory => "memory".into(),
            Self::Sqlite => format!("sqlite:{STORE}"),
            Self::Redis(redis) => redis.url(),
        }
    }

    /// Rows by table, or keys by their first word, without those that are meant to last.
    pub fn records(&self, directory: &Path) -> Result<Option<BTreeMap<String, u64>>> {
        let mut records = BTreeMap::new();
        match self {
            Self::Memory => return Ok(None),
            Self::Sqlite => {
                let read_only = OpenFlags::SQLITE_OPEN_READ_ONLY;
                let db = Connection::open_with_flags(directory.join(STORE), read_only)?;
                for table in ["jobs", "tickets", "messages", "pieces"] {
                    let count = format!("SELECT count(*) FROM {table}");
                    let rows: u32 = db.query_row(&count, [], |row| row.get(0))?;
                    records.insert(table.into(), rows.into());
                }
            }
            Self::Redis(redis) => {
                for key in redis.ask::<Vec<String>>("KEYS *") {
                    let key = key.trim_start_matches(PREFIX);
                    if !LASTING.iter().any(|it| key.starts_with(it)) {
                        let word = key.split_once(':').map_or(key, |it| it.0);
                        *records.entry(word.into()).or_default() += 1;
                    }
                }
            }
        }
        Ok(Some(records))
    }
}
