//! `longhold pause` and `longhold resume`.

use clap::Args;

use super::remote::AdminChoice;
use crate::store::history::ArchiveError;

#[derive(Args)]
pub struct RouteChoice {
    /// The route's name, as `longhold check` prints it
    route: String,
    #[command(flatten)]
    admin: AdminChoice,
}

/// `verb` is `pause` or `resume`. Returns what to print.
pub fn run(choice: RouteChoice, verb: &str) -> Result<String, ArchiveError> {
    let (route, remote) = (choice.route, choice.admin.open(verb)?);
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
