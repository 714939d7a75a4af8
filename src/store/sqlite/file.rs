//! Opens the file, and refuses one that is not ours without changing a byte of it.

use std::fs::{File, OpenOptions, Permissions, TryLockError};
use std::io::{self, Read};
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use rusqlite::config::DbConfig;
use rusqlite::{Connection, OpenFlags, TransactionBehavior};

use super::Fault;

/// "LHLD".
const APPLICATION_ID: i32 = 0x4c48_4c44;
const FORMAT: i32 = 2;
const OWNER_ONLY: u32 = 0o600;
/// A larger file has only its live part checked, so that history does not slow a restart.
const CHECKED_WHOLE: u64 = 8 << 20;
const BUSY_TIMEOUT: Duration = Duration::from_secs(5);
/// How long another program, such as a backup, may have the write lock before the store counts as down.
pub const WRITE_LOCK_WAIT: Duration = Duration::from_secs(1);

pub struct StoreFile {
    pub connection: Connection,
    path: PathBuf,
    _lock: File,
}

pub fn open_for_server(path: &Path) -> Result<StoreFile, Fault> {
    let file = open_private(path)?;
    check_header(&file)?;
    let is_small = file.metadata()?.len() <= CHECKED_WHOLE;
    // Closing any descriptor of a file drops SQLite's locks on it, so this one goes first.
    drop(file);

    let path = path.canonicalize()?;
    let lock = open_private(&beside(&path, "-lock"))?;
    lock.try_lock().map_err(|error| match error {
        TryLockError::WouldBlock => Fault::InUse,
        TryLockError::Error(error) => error.into(),
    })?;
    let connection = connect(&path, OpenFlags::SQLITE_OPEN_READ_WRITE)?;
    if connection.pragma_query_value(None, "page_count", |row| row.get::<_, i64>(0))? == 0 {
        create(&connection)?;
    }
    let format = check_format(&connection)?;
    if is_small {
        let verdict: String =
            connection.query_row("PRAGMA quick_check(1)", [], |row| row.get(0))?;
        if verdict != "ok" {
            return Err(Fault::damaged(verdict.lines().last().unwrap_or_default()));
        }
    }
    // `accept` commits this, so that a file which proves damaged is left as it was.
    connection.execute_batch("BEGIN")?;
    if format < FORMAT {
        connection.execute_batch(include_str!("format-2.sql"))?;
    }
    Ok(StoreFile {
        connection,
        path,
        _lock: lock,
    })
}

/// Not for a process that has the file open, whose locks this would drop.
pub fn check_is_ours(path: &Path) -> Result<(), Fault> {
    check_header(&File::open(path)?)
}

pub fn open_to_read(path: &Path) -> Result<Connection, Fault> {
    let connection = connect(path, OpenFlags::SQLITE_OPEN_READ_ONLY)?;
    check_format(&connection)?;
    Ok(connection)
}

impl StoreFile {
    /// Call this once the contents have proved sound. From here on the file is changed.
    pub fn accept(&self) -> Result<(), Fault> {
        let connection = &self.connection;
        connection.execute_batch("COMMIT")?;
        connection.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, false)?;
        connection.execute_batch(
            "PRAGMA journal_mode = WAL;
             PRAGMA synchronous = FULL;
             PRAGMA fullfsync = ON;
             PRAGMA secure_delete = ON;
             PRAGMA temp_store = MEMORY;",
        )?;
        connection.busy_timeout(WRITE_LOCK_WAIT)?;
        connection.set_prepared_statement_cache_capacity(32);
        for suffix in ["", "-wal", "-shm"] {
            let private = Permissions::from_mode(OWNER_ONLY);
            match std::fs::set_permissions(beside(&self.path, suffix), private) {
                Err(error) if error.kind() != io::ErrorKind::NotFound => return Err(error.into()),
                _ => {}
            }
        }
        Ok(())
    }
}

fn open_private(path: &Path) -> io::Result<File> {
    let mut options = OpenOptions::new();
    options.read(true).write(true).create(true).truncate(false);
    options.mode(OWNER_ONLY).open(path)
}

fn beside(path: &Path, suffix: &str) -> PathBuf {
    let mut name = path.as_os_str().to_owned();
    name.push(suffix);
    name.into()
}

/// SQLite would replay another program's journal on opening its file, so look before it does.
fn check_header(file: &File) -> Result<(), Fault> {
    if !file.metadata()?.is_file() {
        return Err(Fault::Foreign);
    }
    let mut header = Vec::new();
    file.take(100).read_to_end(&mut header)?;
    let is_ours = header.starts_with(b"SQLite format 3\0")
        && header.get(68..72) == Some(&APPLICATION_ID.to_be_bytes());
    (is_ours || header.is_empty())
        .then_some(())
        .ok_or(Fault::Foreign)
}

fn connect(path: &Path, access: OpenFlags) -> Result<Connection, Fault> {
    let mut connection =
        Connection::open_with_flags(path, access | OpenFlags::SQLITE_OPEN_NO_MUTEX)?;
    // SQLite waits for the write lock only in a transaction that has not read yet.
    connection.set_transaction_behavior(TransactionBehavior::Immediate);
    connection.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true)?;
    connection.busy_timeout(BUSY_TIMEOUT)?;
    Ok(connection)
}

/// In one transaction, and before there is a write-ahead log, so that the header is always ours.
fn create(connection: &Connection) -> rusqlite::Result<()> {
    connection.execute_batch(&format!(
        "BEGIN;
         PRAGMA auto_vacuum = INCREMENTAL;
         PRAGMA application_id = {APPLICATION_ID};
         {}
         {}
         COMMIT;",
        include_str!("schema.sql"),
        include_str!("format-2.sql")
    ))
}

fn check_format(connection: &Connection) -> Result<i32, Fault> {
    match connection.pragma_query_value(None, "user_version", |row| row.get(0))? {
        format @ 1..=FORMAT => Ok(format),
        newer if newer > FORMAT => Err(Fault::Newer(newer)),
        _ => Err(Fault::Foreign),
    }
}
