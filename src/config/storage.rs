//! Where jobs are kept, and for how long their history is.

use std::fmt;
use std::path::PathBuf;
use std::time::Duration;

use super::file::Value;
use super::source::Section;
use super::{Redis, RedisUrl, values};

#[derive(Debug)]
pub struct Storage {
    pub store: StoreKind,
    /// How long history is kept. `None` means for ever.
    pub history: Option<Duration>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum StoreKind {
    /// SQLite, in a file that is chosen once the listening address is known.
    Default,
    Memory,
    Sqlite(PathBuf),
    Redis(Box<Redis>),
}

/// The value of the `store` key.
enum StoreValue {
    Local(StoreKind),
    Redis(RedisUrl),
}

impl Storage {
    pub fn is_shared(&self) -> bool {
        matches!(self.store, StoreKind::Redis(_))
    }

    pub(super) fn read(top: &Section) -> Storage {
        let (local, url) = match top.get("store", |value| store(top, value)) {
            Some(StoreValue::Local(store)) => (Some(store), None),
            Some(StoreValue::Redis(url)) => (None, Some(url)),
            None => (None, None),
        };
        let store = (Redis::read(top, url).map(|it| StoreKind::Redis(it.into()))).or(local);
        let history = top.get("history", retention);
        let is_capped = matches!(store, Some(StoreKind::Memory | StoreKind::Redis(_)));
        if is_capped && history == Some(None) {
            let cause = r#"`history` can be "forever" only with store = "sqlite:PATH", or the default store"#;
            top.fault("history", cause);
        }
        Storage {
            store: store.unwrap_or(StoreKind::Default),
            history: history.unwrap_or(Some(Duration::from_secs(30 * 86_400))),
        }
    }
}

impl fmt::Display for StoreKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            StoreKind::Default => f.write_str("sqlite"),
            StoreKind::Memory => f.write_str("memory"),
            StoreKind::Sqlite(path) => write!(f, "sqlite:{}", path.display()),
            StoreKind::Redis(redis) => redis.url.fmt(f),
        }
    }
}

/// The value is never repeated in the error, since it may hold a password.
fn store(section: &Section, value: &Value) -> Result<StoreValue, String> {
    let wanted = r#""memory", "sqlite:" and a file's path, such as "sqlite:jobs.db", or a URL that begins redis://, redis+sentinel:// or redis+cluster:// (rediss for TLS)"#;
    let text = section.secret(value)?;
    let (kind, rest) = text.split_once(':').unwrap_or((&text, ""));
    match (kind.to_lowercase().as_str(), rest.trim()) {
        ("memory", "") => Ok(StoreValue::Local(StoreKind::Memory)),
        // Other programs disagree on whether sqlite:///a.db is /a.db or ./a.db.
        ("sqlite", path) if path.starts_with("//") => Err(
            r#"takes a path, not a URL: write "sqlite:jobs.db" or "sqlite:/var/jobs.db""#.into(),
        ),
        ("sqlite", path) if !matches!(path, "" | ":memory:") => {
            let path = section.resolve(value, path);
            Ok(StoreValue::Local(StoreKind::Sqlite(path)))
        }
        (scheme, rest) => match RedisUrl::parse(scheme, rest) {
            Some(url) => url.map(StoreValue::Redis),
            None => Err(format!("must be {wanted}")),
        },
    }
}

fn retention(value: &Value) -> Result<Option<Duration>, String> {
    match value.text("a time")?.eq_ignore_ascii_case("forever") {
        true => Ok(None),
        false => values::time(value).map(Some),
    }
}
