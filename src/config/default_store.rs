//! Where the SQLite file is when no `store` is named: in the state folder, one for each address.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::{env, fs, io};

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, percent_encode};

use super::Listen;

const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'.').remove(b'-').remove(b'_');
const UNIX: &str = "unix";
const PREFIX: &str = "jobs-";
const SUFFIX: &str = ".db";

pub struct StateFolder(PathBuf);

#[derive(Debug, thiserror::Error)]
#[error(
    "the default store has no folder: STATE_DIRECTORY is not set, and neither XDG_STATE_HOME nor HOME is an absolute path"
)]
pub struct NoStateFolder;

impl StateFolder {
    /// The folder need not exist.
    pub fn from_env() -> Result<StateFolder, NoStateFolder> {
        // systemd joins a unit's state directories with colons.
        let listed = env::var_os("STATE_DIRECTORY").unwrap_or_default();
        let first = env::split_paths(&listed).find(|it| !it.as_os_str().is_empty());
        // The XDG specification says to ignore a relative path.
        let absolute = |name| Some(PathBuf::from(env::var_os(name)?)).filter(|it| it.is_absolute());
        first
            .or_else(|| Some(absolute("XDG_STATE_HOME")?.join("longhold")))
            .or_else(|| Some(absolute("HOME")?.join(".local/state/longhold")))
            .map(StateFolder)
            .ok_or(NoStateFolder)
    }

    pub fn path(&self) -> &Path {
        &self.0
    }

    /// The name has no colon or bracket, since shells and `scp` give those a meaning.
    pub fn file_for(&self, address: &Listen) -> PathBuf {
        let address = match address {
            Listen::Tcp(it) => it.to_string().replace(['[', ']'], "").replace(':', "_"),
            Listen::Unix(it) => format!(
                "{UNIX}{}",
                percent_encode(it.as_os_str().as_bytes(), ESCAPED)
            ),
        };
        self.0.join(format!("{PREFIX}{address}{SUFFIX}"))
    }

    /// The addresses that have a file here, in order.
    pub fn addresses(&self) -> io::Result<Vec<Listen>> {
        let entries = match fs::read_dir(&self.0) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Vec::new()),
            entries => entries?,
        };
        let mut addresses = Vec::new();
        for entry in entries {
            addresses.extend(entry?.file_name().to_str().and_then(address_in));
        }
        addresses.sort();
        Ok(addresses)
    }
}

fn address_in(file_name: &str) -> Option<Listen> {
    let address = file_name.strip_prefix(PREFIX)?.strip_suffix(SUFFIX)?;
    if let Some(path) = address.strip_prefix(UNIX) {
        let path = Vec::from_iter(percent_decode_str(path));
        return Some(Listen::Unix(OsStr::from_bytes(&path).into()));
    }
    let (host, port) = address.rsplit_once('_')?;
    let address = match host.contains('_') {
        true => format!("[{}]:{port}", host.replace('_', ":")),
        false => format!("{host}:{port}"),
    };
    address.parse().ok().map(Listen::Tcp)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_address_has_a_plain_name_that_leads_back_to_it() {
        for (address, name) in [
            ("127.0.0.1:8080", "jobs-127.0.0.1_8080.db"),
            ("[::]:80", "jobs-___80.db"),
            ("[::1]:80", "jobs-__1_80.db"),
            ("[::1:80]:80", "jobs-__1_80_80.db"),
            ("[fe80::1%2]:80", "jobs-fe80__1%2_80.db"),
            ("/run/a_b.sock", "jobs-unix%2Frun%2Fa_b.sock.db"),
        ] {
            let address =
                (address.parse().map(Listen::Tcp)).unwrap_or(Listen::Unix(address.into()));
            let folder = StateFolder(PathBuf::new());
            assert_eq!(folder.file_for(&address), Path::new(name));
            assert_eq!(address_in(name), Some(address));
        }
    }
}
