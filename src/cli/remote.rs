//! A running server's jobs and routes, through its admin listener.

use std::error::Error;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::path::PathBuf;
use std::time::Duration;

use clap::Args;
use http::header::AUTHORIZATION;
use http::{Method, Request, StatusCode};
use http_body_util::BodyExt;
use hyper_util::client::legacy::Client;
use hyper_util::rt::TokioExecutor;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::Value;

use super::Location;
use crate::config::{Admin, Config};
use crate::job::JobNumber;
use crate::observe::Report;
use crate::store::history::{Archive, ArchiveError, Entry, Query};

pub const ADMIN_HINT: &str = "give --admin-listen ADDR, or a --config that has [admin]";
const TIMEOUT: Duration = Duration::from_secs(30);

pub struct Remote(Admin, Duration);

#[derive(Args)]
pub struct AdminChoice {
    /// A TOML config file
    #[arg(long, env = "LONGHOLD_CONFIG", value_name = "FILE")]
    config: Option<PathBuf>,
    /// The address of the admin listener. LONGHOLD_ADMIN_TOKEN has its token
    #[arg(long, value_name = "ADDR")]
    admin_listen: Option<String>,
}

impl AdminChoice {
    /// `command` names what needs the listener, for the error.
    pub fn open(self, command: &str) -> Result<Remote, ArchiveError> {
        let location = Location {
            config: self.config,
            store: None,
        };
        let overrides = location.overrides(vec![("admin_listen", self.admin_listen)]);
        let (_, _, admin) =
            Config::load_store_settings(location.config.as_deref(), &overrides, |_| true)?;
        Ok(Remote::new(admin.ok_or(format!(
            "a {command} goes through the admin listener; {ADMIN_HINT}"
        ))?))
    }
}

impl Remote {
    pub fn new(mut admin: Admin) -> Remote {
        match &mut admin.listen {
            SocketAddr::V4(it) if it.ip().is_unspecified() => it.set_ip(Ipv4Addr::LOCALHOST),
            SocketAddr::V6(it) if it.ip().is_unspecified() => it.set_ip(Ipv6Addr::LOCALHOST),
            _ => {}
        }
        Remote(admin, TIMEOUT)
    }

    pub fn with_timeout(self, timeout: Duration) -> Remote {
        Remote(self.0, timeout)
    }

    /// The answer to `GET /routes`.
    pub fn routes(&self) -> Result<Value, ArchiveError> {
        let answer = self
            .ask(Method::GET, "/routes")?
            .filter(|it| it["routes"].is_array());
        Ok(answer.ok_or(format!("{} did not answer with routes", self.0.listen))?)
    }

    pub fn report(&self) -> Result<Report, ArchiveError> {
        let answer = self.ask(Method::GET, "/report")?;
        let report = answer.and_then(|it| serde_json::from_value(it).ok());
        Ok(report.ok_or(format!("{} did not answer with a report", self.0.listen))?)
    }

    /// `verb` is `pause` or `resume`. Returns the server's sentence on what that means, or `None` if it has
    /// no such route.
    pub fn switch(&self, route: &str, verb: &str) -> Result<Option<String>, ArchiveError> {
        let route = utf8_percent_encode(route, NON_ALPHANUMERIC);
        self.act(&format!("/routes/{route}/{verb}"))
    }

    /// Returns the server's sentence on whether the request had been sent, or `None` if it has no such job.
    pub fn cancel(&self, job: JobNumber) -> Result<Option<String>, ArchiveError> {
        self.act(&format!("/jobs/{job}/cancel"))
    }

    fn act(&self, target: &str) -> Result<Option<String>, ArchiveError> {
        let answer = self.ask(Method::POST, target)?;
        Ok(answer.map(|it| it["detail"].as_str().unwrap_or_default().into()))
    }

    /// `None` if the server knows no such job or route.
    fn ask(&self, method: Method, target: &str) -> Result<Option<Value>, ArchiveError> {
        let address = self.0.listen;
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()?;
        let answer = runtime
            .block_on(async { tokio::time::timeout(self.1, self.fetch(method, target)).await? });
        let (status, answer) = answer.map_err(|error| {
            format!(
                "no admin listener answers at {address}: {}",
                root_cause(&*error)
            )
        })?;
        match (status, answer["detail"].as_str()) {
            (StatusCode::OK, _) => Ok(Some(answer)),
            _ if answer["code"] == "unknown_job" || answer["code"] == "unknown_route" => Ok(None),
            (StatusCode::UNAUTHORIZED, _) if self.0.token.is_some() => Err(format!(
                "the token is wrong for the admin listener at {address}; it comes from LONGHOLD_ADMIN_TOKEN, or else the config"
            ).into()),
            (StatusCode::UNAUTHORIZED, _) => Err(format!(
                "the admin listener at {address} needs its token, from the config or LONGHOLD_ADMIN_TOKEN"
            ).into()),
            (_, detail) => Err(format!("{address} answered {status}. {}", detail.unwrap_or_default()).into()),
        }
    }

    async fn fetch(
        &self,
        method: Method,
        target: &str,
    ) -> Result<(StatusCode, Value), ArchiveError> {
        let url = format!("http://{}{target}", self.0.listen);
        let mut request = Request::builder().method(method).uri(url);
        if let Some(token) = &self.0.token {
            request = request.header(AUTHORIZATION, format!("Bearer {token}"));
        }
        let client = Client::builder(TokioExecutor::new()).build_http();
        let response = client.request(request.body(String::new())?).await?;
        let status = response.status();
        let body = response.collect().await?.to_bytes();
        Ok((status, serde_json::from_slice(&body)?))
    }
}

impl Archive for Remote {
    fn page(&self, query: &Query) -> Result<Vec<Entry>, ArchiveError> {
        let jobs = match query.filter.job {
            Some(job) => Some(Vec::from_iter(
                self.ask(Method::GET, &format!("/jobs/{job}"))?,
            )),
            None => self
                .ask(Method::GET, &list_target(query)?)?
                .and_then(|it| it["jobs"].as_array().cloned()),
        };
        let entries = jobs.and_then(|it| it.iter().map(Entry::from_json).collect());
        Ok(entries.ok_or(format!("{} did not answer with jobs", self.0.listen))?)
    }
}

fn list_target(query: &Query) -> Result<String, ArchiveError> {
    let filter = &query.filter;
    let parameters = [
        ("limit", Some(query.limit.to_string())),
        ("route", filter.route.clone()),
        ("state", filter.state.map(|it| it.name().into())),
        ("request_id", filter.request_id.clone()),
        ("path", filter.path.as_ref().map(ToString::to_string)),
        ("status", filter.status.map(|it| it.to_string())),
        ("client_name", filter.client_name.clone()),
        ("delivered", filter.delivered.map(|it| it.to_string())),
        ("since", filter.created_since.map(|it| it.to_string())),
        ("until", filter.created_before.map(|it| it.to_string())),
        ("order", (!query.is_newest_first).then(|| "oldest".into())),
        ("after", query.after.map(|it| it.to_string())),
    ];
    Ok(format!(
        "/jobs?{}",
        serde_urlencoded::to_string(parameters)?
    ))
}

/// The client's own message is only "client error (Connect)".
fn root_cause<'a>(error: &'a (dyn Error + 'static)) -> &'a (dyn Error + 'static) {
    error.source().map_or(error, root_cause)
}
