//! `longhold demo`: the proxy in front of a built-in slow API.

mod api;

use std::error::Error;

use super::logging::LogLevel;
use crate::app::{App, ConfigSource};
use crate::config::Overrides;

pub fn run(listen: Option<String>, level: LogLevel) -> Result<(), Box<dyn Error>> {
    let mut source = ConfigSource {
        file: None,
        overrides: Overrides::default(),
    };
    let flags = &mut source.overrides.flags;
    flags.push(("upstream", format!("http://{}", api::start()?)));
    flags.push(("admin_listen", "127.0.0.1:0".into()));
    flags.extend(listen.map(|it| ("listen", it)));
    let app = App::bind(&source.load()?)?;

    // Callbacks need the port, which is known only now.
    source
        .overrides
        .flags
        .push(("callback_base", app.url().into()));
    let file = tempfile::NamedTempFile::new()?;
    std::fs::write(&file, include_str!("longhold.toml"))?;
    source.file = Some(file.path().into());
    let config = super::load_and_start_log(&source, level)?;
    drop(file);

    let tour = include_str!("tour.txt").replace("{url}", app.url());
    super::print(tour.replace("{admin}", app.admin_url().unwrap_or_default()))?;
    app.run(config, None)
}
