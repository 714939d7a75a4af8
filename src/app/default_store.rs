//! Opens the store of a server whose settings name none.

use std::error::Error;
use std::fmt::Display;
use std::fs::DirBuilder;
use std::os::unix::fs::DirBuilderExt;
use std::path::Path;

use crate::config::{Listen, StateFolder};
use crate::store::sqlite::{Journal, StoreError};

/// `address` is the socket's own, not `listen`: no two servers can have the same, even with port 0
/// or a socket that was passed in.
pub fn open(
    address: &Listen,
    start: impl FnOnce(&Path) -> Result<Journal, StoreError>,
) -> Result<Journal, Box<dyn Error>> {
    let folder = StateFolder::from_env().map_err(with_alternatives)?;
    let mut builder = DirBuilder::new();
    let created = builder.recursive(true).mode(0o700).create(folder.path());
    created.map_err(|cause| {
        let folder = folder.path().display();
        with_alternatives(format!("cannot create {folder} for the store: {cause}"))
    })?;
    start(&folder.file_for(address)).map_err(with_alternatives)
}

/// For an error that leaves a server without its default store.
pub fn with_alternatives(cause: impl Display) -> Box<dyn Error> {
    let advice = r#"set store = "sqlite:PATH" to use another file, or store = "memory" to run with none and lose every job at a crash"#;
    format!("{cause}\n{advice}").into()
}
