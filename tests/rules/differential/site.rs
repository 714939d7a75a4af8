//! Where a store keeps what outlives a process: nowhere, in a file, or in a Redis.

use std::collections::BTreeMap;
use std::fmt;
use std::path::PathBuf;

use rusqlite::Connection;
use tempfile::TempDir;

use super::messages::LEASE;
use super::redis_server::Redis;
use super::relay::{Cut, Relay};
use crate::job::JobNumber;

/// Redis's keys that are about nodes, or are totals and history, and so outlive every job.
const LASTING_KEYS: [&str; 14] = [
    "format",
    "totals",
    "leases",
    "departed",
    "node",
    "routes",
    "verdicts",
    "history",
    "incidents",
    "undelivered",
    "writes",
    "durations",
    "expired",
    "uncollected",
];

pub struct Site {
    pub storage: Storage,
    pub fault: Option<Fault>,
}

pub enum Storage {
    Memory,
    Sqlite(TempDir),
    Redis(Box<Redis>, Relay),
}

/// A fault that is planted in a store.
#[derive(Clone, Copy, PartialEq)]
pub enum Fault {
    /// The memory store's queue starts a route's newest job first.
    NewestFirst,
    /// A statement to run on the SQLite file.
    Sql(&'static str),
    /// A change to Redis's script.
    Lua {
        sound: &'static str,
        faulty: &'static str,
    },
}

impl Site {
    pub fn memory() -> Site {
        Site::new(Storage::Memory)
    }

    pub fn sqlite() -> Site {
        Site::new(Storage::Sqlite(TempDir::new().unwrap()))
    }

    /// Redis itself never stops here, so it need not write to disk.
    pub fn redis() -> Site {
        let server = Redis::without_log();
        let relay = Relay::to(server.address);
        Site::new(Storage::Redis(server.into(), relay))
    }

    fn new(storage: Storage) -> Site {
        Site {
            storage,
            fault: None,
        }
    }

    pub fn file(&self) -> Option<PathBuf> {
        match &self.storage {
            Storage::Sqlite(folder) => Some(folder.path().join("jobs.db")),
            _ => None,
        }
    }

    pub fn config_lines(&self) -> String {
        match &self.storage {
            Storage::Memory => "store = 'memory'".into(),
            Storage::Sqlite(_) => format!("store = 'sqlite:{}'", self.file().unwrap().display()),
            Storage::Redis(_, relay) => {
                format!("store = 'redis://{}'\nlease = '{LEASE:?}'", relay.address)
            }
        }
    }

    /// Removes all that an earlier seed has left.
    pub fn clear(&self) {
        match &self.storage {
            Storage::Memory => {}
            Storage::Sqlite(folder) => {
                for file in folder.path().read_dir().unwrap() {
                    std::fs::remove_file(file.unwrap().path()).unwrap();
                }
            }
            Storage::Redis(server, relay) => {
                server.run("FLUSHALL");
                relay.plan.lock().replacement = match self.fault {
                    Some(Fault::Lua { sound, faulty }) => Some((sound, faulty)),
                    _ => None,
                };
            }
        }
    }

    /// Only Redis has a connection to cut.
    pub fn plan_cut(&self, cut: Option<Cut>) {
        if let Storage::Redis(_, relay) = &self.storage {
            relay.plan.lock().cut = cut;
        }
    }

    pub fn jobs_in_redis(&self) -> Vec<JobNumber> {
        let number = |key: &String| Some(JobNumber(key.split_once(":job:")?.1.parse().ok()?));
        self.redis_keys().iter().filter_map(number).collect()
    }

    /// What is still stored of any job. No process may have the file open.
    pub fn leftovers(&self) -> Vec<String> {
        let mut leftovers = Vec::new();
        if let Some(file) = self.file() {
            let db = Connection::open(file).unwrap();
            let unfinished = "history WHERE finished IS NULL";
            for rows in ["jobs", "tickets", "messages", "pieces", unfinished] {
                let sql = format!("SELECT count(*) FROM {rows}");
                let count: i64 = db.query_row(&sql, [], |row| row.get(0)).unwrap();
                leftovers.extend((count > 0).then(|| format!("{count} in {rows}")));
            }
        }
        for key in self.redis_keys() {
            let is_lasting = key.split(':').any(|it| LASTING_KEYS.contains(&it));
            if !is_lasting || (key.ends_with(":uncollected") && self.has_counts(&key)) {
                leftovers.push(key);
            }
        }
        leftovers
    }

    fn redis_keys(&self) -> Vec<String> {
        self.ask_redis("KEYS *")
    }

    fn has_counts(&self, key: &str) -> bool {
        let counts: BTreeMap<String, i64> = self.ask_redis(&format!("HGETALL {key}"));
        counts.values().any(|it| *it != 0)
    }

    fn ask_redis<T: redis::FromRedisValue + Default>(&self, command: &str) -> T {
        match &self.storage {
            Storage::Redis(server, _) => server.ask(command),
            _ => T::default(),
        }
    }
}

impl fmt::Display for Site {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self.storage {
            Storage::Memory => "memory",
            Storage::Sqlite(_) => "SQLite",
            Storage::Redis(..) => "Redis",
        })
    }
}
