//! Chooses among the default stores in the state folder, without a server to ask.

use std::io::{self, Write};
use std::path::PathBuf;

use crate::config::{Listen, StateFolder};
use crate::store::history::ArchiveError;

const STORE_HINT: &str = "give the server's --config, --store or --admin-listen";

/// `listen` is `None` if the settings do not give it.
pub fn find(listen: Option<Listen>) -> Result<PathBuf, ArchiveError> {
    let folder = StateFolder::from_env().map_err(|cause| format!("{cause}; {STORE_HINT}"))?;
    let place = folder.path().display();
    let found = folder.addresses();
    let found = found.map_err(|cause| format!("cannot read {place}: {cause}"))?;
    let names: Vec<_> = found.iter().map(Listen::to_string).collect();
    let choice = format!(
        "{place} has stores for {}; choose with --listen ADDR",
        names.join(", ")
    );
    // Port 0 says nothing of the port that the server got.
    let address = match (listen.as_ref().filter(|it| !it.has_any_port()), &found[..]) {
        (_, []) => return Err(format!("there is no store in {place}; {STORE_HINT}").into()),
        (Some(address), _) if found.contains(address) => address,
        (Some(address), _) => return Err(format!("{address} has no store. {choice}").into()),
        (None, [only]) => only,
        (None, _) if listen.is_none() && found.contains(&Listen::DEFAULT) => {
            writeln!(
                io::stderr(),
                "note: reading {}'s. {choice}",
                Listen::DEFAULT
            )?;
            &Listen::DEFAULT
        }
        (None, _) => return Err(choice.into()),
    };
    Ok(folder.file_for(address))
}
