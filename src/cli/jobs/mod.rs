//! `longhold jobs`: reads a store's history, or asks a running server.

mod default_store;
mod output;

use std::io::{self, BufWriter, IsTerminal, Write};

use clap::builder::{PossibleValuesParser, TypedValueParser};
use clap::{Args, Subcommand};
use indicatif::{ProgressBar, ProgressStyle};

use super::Location;
use super::remote::{ADMIN_HINT, Remote};
use crate::app;
use crate::config::{Admin, Config, ConfigError, Listen, PathPattern, Storage, StoreKind};
use crate::job::{JobNumber, JobState, Time};
use crate::store::history::{
    Archive, ArchiveError, Filter, Query, Statuses, ago, moment, path_filter, yes_or_no,
};
use output::{Format, Output};

#[derive(Subcommand)]
pub enum Command {
    /// Show the newest jobs first
    List {
        #[command(flatten)]
        selection: Selection,
        /// Show at most this many
        #[arg(long, default_value_t = 50, value_name = "COUNT")]
        limit: usize,
        #[arg(long, default_value = "table", ignore_case = true)]
        format: Format,
    },
    /// Show one job
    Show {
        /// The job's number, as in the log and in `jobs list`
        number: u64,
        #[command(flatten)]
        source: JobSource,
        #[arg(long, default_value = "table", ignore_case = true)]
        format: Format,
    },
    /// Cancel a job for every client that shares it, through the admin listener
    Cancel {
        /// The job's number, as in the log and in `jobs list`
        number: u64,
        #[command(flatten)]
        source: JobSource,
    },
    /// Write every job to standard output, oldest first
    Export {
        #[command(flatten)]
        selection: Selection,
        #[arg(long, default_value = "jsonl", ignore_case = true)]
        format: Format,
    },
}

#[derive(Args)]
pub struct JobSource {
    #[command(flatten)]
    location: Location,
    /// The address of the server whose default store is meant, if there are several
    #[arg(long, value_name = "ADDR")]
    listen: Option<String>,
    /// Ask the admin listener at this address, whatever the store. LONGHOLD_ADMIN_TOKEN has its token
    #[arg(long, value_name = "ADDR")]
    admin_listen: Option<String>,
}

#[derive(Args)]
pub struct Selection {
    #[command(flatten)]
    source: JobSource,
    /// Only jobs of the route with this name
    #[arg(long, value_name = "NAME")]
    route: Option<String>,
    /// Only jobs in this state
    #[arg(long, ignore_case = true)]
    #[arg(value_parser = PossibleValuesParser::new(JobState::ALL.map(JobState::name)).try_map(|it| it.parse::<JobState>()))]
    state: Option<JobState>,
    /// Only the job of the request with this id, which may have shared it
    #[arg(long, value_name = "ID", allow_hyphen_values = true)]
    request_id: Option<String>,
    /// Only jobs at or below this path, in which * stands for any one segment
    #[arg(long, value_parser = path_filter)]
    path: Option<PathPattern>,
    /// Only jobs whose client was to get this status: 500, or a class such as 5xx
    #[arg(long)]
    status: Option<Statuses>,
    /// Only jobs of this client, as `longhold check` names it
    #[arg(long, value_name = "NAME")]
    client_name: Option<String>,
    /// Only jobs whose answer has reached a client, or has not
    #[arg(long, value_name = "true|false", value_parser = yes_or_no, num_args = 0..=1, default_missing_value = "true")]
    delivered: Option<bool>,
    /// Only jobs created at or after this: 2026-03-01, 2026-03-01T14:00:00Z, or an age such as 2h
    #[arg(long, value_name = "TIME", value_parser = moment)]
    since: Option<Time>,
    /// Only jobs created before this. A date means its start, in UTC
    #[arg(long, value_name = "TIME", value_parser = moment)]
    until: Option<Time>,
}

pub fn run(command: Command) -> Result<(), ArchiveError> {
    let mut out = BufWriter::new(io::stdout().lock());
    match command {
        Command::List {
            selection,
            limit,
            format,
        } => {
            let (reader, mut query) = selection.open()?;
            query.is_newest_first = true;
            let output = Output::begin(format, &mut out)?;
            copy(&*reader, query, limit, output, &ProgressBar::hidden())?;
        }
        Command::Export { selection, format } => {
            let (reader, query) = selection.open()?;
            let progress = progress(&*reader, &query.filter)?;
            let output = Output::begin(format, &mut out)?;
            copy(&*reader, query, usize::MAX, output, &progress)?;
            progress.finish_and_clear();
        }
        Command::Show {
            number,
            source,
            format,
        } => {
            let (reader, mut filter) = source.open()?;
            filter.job = Some(JobNumber(number));
            let entry = reader.page(&Query::all(filter))?.pop();
            output::show(format, &entry.ok_or(unknown(JobNumber(number)))?, &mut out)?;
        }
        Command::Cancel { number, source } => {
            let (_, _, admin) = source.load(|_| true)?;
            let admin = admin.ok_or(format!(
                "a cancel goes through the admin listener; {ADMIN_HINT}"
            ))?;
            let detail = Remote::new(admin).cancel(JobNumber(number))?;
            let detail = detail.ok_or_else(|| unknown(JobNumber(number)))?;
            writeln!(out, "Job {number} is cancelled. {detail}")?;
        }
    }
    Ok(out.flush()?)
}

fn unknown(JobNumber(number): JobNumber) -> String {
    format!(
        "job {number} is not in the history, which leaves out a success that was delivered with no id, key or callback"
    )
}

impl Selection {
    fn open(self) -> Result<(Box<dyn Archive>, Query), ArchiveError> {
        let (reader, retained) = self.source.open()?;
        let filter = Filter {
            route: self.route,
            state: self.state,
            request_id: self.request_id.map(|it| it.trim().into()),
            path: self.path,
            status: self.status,
            client_name: self.client_name,
            delivered: self.delivered,
            created_since: self.since,
            created_before: self.until,
            ..retained
        };
        Ok((reader, Query::all(filter)))
    }
}

impl JobSource {
    fn load(
        &self,
        needs_admin: impl FnOnce(&Storage) -> bool,
    ) -> Result<(Storage, Option<Listen>, Option<Admin>), ConfigError> {
        let overrides = self.location.overrides(vec![
            ("listen", self.listen.clone()),
            ("admin_listen", self.admin_listen.clone()),
        ]);
        Config::load_store_settings(self.location.config.as_deref(), &overrides, needs_admin)
    }

    /// Opens the history. If a config file was given, the filter hides the jobs that are past its
    /// `history`.
    fn open(&self) -> Result<(Box<dyn Archive>, Filter), ArchiveError> {
        let (storage, listen, admin) =
            self.load(|it| it.store == StoreKind::Memory || self.admin_listen.is_some())?;
        if let Some(admin) = admin {
            return Ok((Box::new(Remote::new(admin)), Filter::default()));
        }
        let reader = app::open_history(&storage.store, || default_store::find(listen))?;
        let reader = reader.ok_or(format!(
            "the memory store's history is inside the running server; {ADMIN_HINT}, or serve with --store sqlite:PATH"
        ))?;
        let filter = Filter {
            forgotten_until: storage
                .history
                .filter(|_| self.location.config.is_some())
                .map(ago),
            ..Filter::default()
        };
        Ok((reader, filter))
    }
}

fn copy(
    reader: &dyn Archive,
    mut query: Query,
    mut wanted: usize,
    mut output: Output<impl Write>,
    progress: &ProgressBar,
) -> Result<(), ArchiveError> {
    while wanted > 0 {
        query.limit = wanted.min(Query::LONGEST_PAGE);
        let page = reader.page(&query)?;
        output.write(&page)?;
        progress.inc(page.len() as u64);
        match page.get(query.limit - 1) {
            Some(last) => (query.after, wanted) = (Some(last.job), wanted - page.len()),
            None => break,
        }
    }
    Ok(output.finish()?)
}

/// The progress bar is drawn only if standard error is a terminal and standard output is not.
fn progress(reader: &dyn Archive, filter: &Filter) -> Result<ProgressBar, ArchiveError> {
    if !io::stderr().is_terminal() || io::stdout().is_terminal() {
        return Ok(ProgressBar::hidden());
    }
    let style =
        ProgressStyle::with_template("{wide_bar} {human_pos} of {human_len} jobs, {eta} left")?;
    Ok(ProgressBar::new(reader.count(filter)?).with_style(style))
}
