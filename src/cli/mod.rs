//! The command line.

mod check;
mod demo;
mod explain;
mod jobs;
mod logging;
mod pause;
mod remote;
mod report;
mod table;

use std::error::Error;
use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use clap::{Args, CommandFactory, Parser, Subcommand};
use clap_complete::Shell;

use crate::app::{App, ConfigSource};
use crate::config::{BUILT_IN_WORDS, Config, ConfigError, Overrides};
use logging::LogLevel;

#[derive(Parser)]
#[command(version, about)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    /// How much to log to standard error
    #[arg(long, global = true, env = "LONGHOLD_LOG", value_name = "LEVEL")]
    #[arg(default_value = "info", ignore_case = true)]
    log: LogLevel,
}

#[derive(Subcommand)]
enum Command {
    /// Run the proxy. SIGHUP reloads its config, and SIGTERM stops it gently
    Serve(Settings),
    /// Run a built-in slow API behind the proxy, and print commands to try
    Demo {
        /// The address to listen on
        #[arg(long, env = "LONGHOLD_LISTEN", value_name = "ADDR")]
        listen: Option<String>,
    },
    /// Validate the settings, try each server, and print what they mean for the gateway and for each known client
    Check {
        #[command(flatten)]
        settings: Settings,
        /// Connect to no server, and to no admin listener
        #[arg(long)]
        offline: bool,
    },
    /// Say which route and client rule a request would meet, and how long it can wait
    Explain {
        #[command(flatten)]
        example: explain::Example,
        #[command(flatten)]
        settings: Settings,
    },
    /// Say what redirects would have done to the requests that observe mode has passed, through the admin listener
    Report(report::Options),
    /// List, show, export or cancel jobs
    #[command(subcommand)]
    Jobs(jobs::Command),
    /// Make a route queue its requests without sending them, through the admin listener
    Pause(pause::RouteChoice),
    /// Let a paused route's queue move again
    Resume(pause::RouteChoice),
    /// Print the words of the pages that a waiting person sees, to change or translate for [page]
    Words,
    /// Print a script that completes these commands in a shell
    Completions {
        #[arg(ignore_case = true)]
        shell: Shell,
    },
}

#[derive(Args)]
pub struct Location {
    /// A TOML config file
    #[arg(long, env = "LONGHOLD_CONFIG", value_name = "FILE")]
    config: Option<PathBuf>,
    /// Where jobs are kept: sqlite:PATH, redis://HOST for many nodes, or memory [default: a SQLite file in the state folder]
    #[arg(long)]
    store: Option<String>,
}

#[derive(Args)]
#[command(after_help = "Flags beat LONGHOLD_* variables, which beat the file.")]
struct Settings {
    #[command(flatten)]
    location: Location,
    /// The slow API, such as http://127.0.0.1:9000 or unix:PATH
    #[arg(long, value_name = "URL")]
    upstream: Option<String>,
    /// The address to listen on, or unix:PATH [default: 127.0.0.1:8080]
    #[arg(long, value_name = "ADDR")]
    listen: Option<String>,
    /// How long each request waits before it is redirected [default: 25s]
    #[arg(long, value_name = "TIME")]
    hold: Option<String>,
    /// The address of the dashboard, metrics and health checks [default: none]
    #[arg(long, value_name = "ADDR")]
    admin_listen: Option<String>,
    /// text or json [default: text]
    #[arg(long, value_name = "FORMAT")]
    log_format: Option<String>,
    /// Log a line for every request
    #[arg(long)]
    access_log: bool,
}

/// Runs the `longhold` command with this process's arguments and environment.
pub fn run() -> ExitCode {
    let cli = Cli::parse();
    match execute(cli.command, cli.log) {
        Ok(()) => ExitCode::SUCCESS,
        // A reader that has seen enough, such as `head`, is no error.
        Err(error) if is_broken_pipe(&*error) => ExitCode::SUCCESS,
        Err(error) => {
            for line in error.to_string().lines() {
                let _ = writeln!(io::stderr(), "error: {line}");
            }
            ExitCode::FAILURE
        }
    }
}

fn execute(command: Command, level: LogLevel) -> Result<(), Box<dyn Error>> {
    match command {
        Command::Serve(settings) => {
            let source = settings.into_source();
            let config = load_and_start_log(&source, level)?;
            App::bind(&config)?.run(config, Some(source))
        }
        Command::Check { settings, offline } => {
            let config = load_and_start_log(&settings.into_source(), level)?;
            Ok(print(check::describe(&config, offline)?)?)
        }
        Command::Explain { example, settings } => {
            let config = load_and_start_log(&settings.into_source(), level)?;
            Ok(print(explain::describe(&config, example))?)
        }
        Command::Report(options) => Ok(print(
            report::run(options).map_err(|it| it as Box<dyn Error>)?,
        )?),
        Command::Demo { listen } => demo::run(listen, level),
        Command::Jobs(command) => jobs::run(command).map_err(|error| error as _),
        Command::Pause(route) => Ok(print(
            pause::run(route, "pause").map_err(|it| it as Box<dyn Error>)?,
        )?),
        Command::Resume(route) => Ok(print(
            pause::run(route, "resume").map_err(|it| it as Box<dyn Error>)?,
        )?),
        Command::Words => Ok(print(BUILT_IN_WORDS)?),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "longhold", &mut script);
            Ok(print(script)?)
        }
    }
}

/// Loads the config, and starts the log that it asks for.
fn load_and_start_log(source: &ConfigSource, level: LogLevel) -> Result<Config, ConfigError> {
    let config = source.load()?;
    logging::start(level, config.log_format);
    config
        .warnings
        .iter()
        .for_each(|warning| tracing::warn!("{warning}"));
    Ok(config)
}

fn is_broken_pipe(error: &(dyn Error + 'static)) -> bool {
    let error = error.downcast_ref::<io::Error>();
    error.is_some_and(|it| it.kind() == io::ErrorKind::BrokenPipe)
}

fn print(text: impl AsRef<[u8]>) -> io::Result<()> {
    io::stdout().write_all(text.as_ref())
}

impl Location {
    fn overrides(&self, flags: Vec<(&'static str, Option<String>)>) -> Overrides {
        let flags = flags.into_iter().chain([("store", self.store.clone())]);
        let text = |it: std::ffi::OsString| it.to_string_lossy().into_owned();
        Overrides {
            flags: flags.filter_map(|(key, it)| Some((key, it?))).collect(),
            variables: (std::env::vars_os().map(|(name, it)| (text(name), text(it)))).collect(),
        }
    }
}

impl Settings {
    fn into_source(self) -> ConfigSource {
        ConfigSource {
            overrides: self.location.overrides(vec![
                ("upstream", self.upstream),
                ("listen", self.listen),
                ("hold", self.hold),
                ("admin_listen", self.admin_listen),
                ("log_format", self.log_format),
                ("access_log", self.access_log.then(|| "true".into())),
            ]),
            file: self.location.config,
        }
    }
}
