//! `longhold pause` and `longhold resume`.

use std::path::PathBuf;

use clap::Args;

use super::Location;
use super::remote::{ADMIN_HINT, Remote};
use crate::config::Config;
use crate::store::history::ArchiveError;

#[derive(Args)]
pub struct RouteChoice {
    /// The route's name, as `longhold check` prints it
    route: String,
    /// A TOML config file
    #[arg(long, env = "LONGHOLD_CONFIG", value_name = "FILE")]
    config: Option<PathBuf>,
    /// The address of the admin listener. LONGHOLD_ADMIN_TOKEN has its token
    #[arg(long, value_name = "ADDR")]
    admin_listen: Option<String>,
}

/// `verb` is `pause` or `resume`. Returns what to print.
pub fn run(choice: RouteChoice, verb: &str) -> Result<String, ArchiveError> {
    let (route, location) = (
        choice.route,
        Location {
            config: choice.config,
            store: None,
        },
    );
    let overrides = location.overrides(vec![("admin_listen", choice.admin_listen)]);
    let (_, _, admin) =
        Config::load_store_settings(location.config.as_deref(), &overrides, |_| true)?;
    let remote = Remote::new(admin.ok_or(format!(
        "a {verb} goes through the admin listener; {ADMIN_HINT}"
    ))?);
    if let Some(detail) = remote.switch(&route, verb)? {
        return Ok(format!("Route `{route}` is {verb}d. {detail}\n"));
    }
    let answer = remote.routes()?;
    let routes = answer["routes"].as_array().into_iter().flatten();
    let names = Vec::from_iter(routes.filter_map(|it| Some(format!("`{}`", it["name"].as_str()?))));
    Err(format!(
        "no route is named `{route}`; the routes are {}",
        names.join(", ")
    )
    .into())
}
