//! The servers that the benchmark starts, each from a config template in a directory of its own.

use std::net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream};
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use tempfile::TempDir;

use crate::machine::{self, Machine};
use crate::process::Process;

const START_LIMIT: Duration = Duration::from_secs(30);

/// The seccomp filter stops the server only at syncs. setpriv kills the server if strace dies.
const TRACE_SYNCS: &str = "strace --follow-forks --seccomp-bpf --trace=fsync,fdatasync \
    --output=@dir@/syncs setpriv --pdeathsig KILL";

/// How to start one server. In its template and arguments, `@key@` stands for a value.
#[derive(Clone)]
pub struct Contestant {
    pub name: &'static str,
    /// None for longhold.
    peer: Option<&'static str>,
    /// A command that runs it, or nothing.
    wrapper: &'static str,
    arguments: &'static str,
    template: &'static str,
    values: Vec<(&'static str, String)>,
    cores: Option<Vec<usize>>,
}

pub struct Server {
    pub address: SocketAddr,
    /// From starting the process until it was ready, to about a millisecond.
    pub startup: Duration,
    // Declared first, so that it ends before its directory goes.
    pub process: Process,
    pub directory: TempDir,
}

impl Server {
    /// Where a longhold's admin listener is, by its log.
    pub fn admin_address(&self) -> Result<SocketAddr> {
        let log = self.process.output();
        let address =
            (log.lines()).find_map(|line| line.split_once("admin listener is at http://"));
        Ok(address.context("no admin listener")?.1.parse()?)
    }

    /// Calls of `fsync` and `fdatasync` so far.
    pub fn syncs(&self) -> Result<usize> {
        let trace = std::fs::read_to_string(self.directory.path().join("syncs"))?;
        Ok(trace.matches("sync(").count())
    }
}

impl Contestant {
    /// On the memory store, unless `store` is [set](Self::set). `settings` is TOML that follows the
    /// template's.
    pub fn longhold(settings: &str) -> Self {
        Self {
            name: "longhold",
            peer: None,
            wrapper: "",
            arguments: "serve --config @dir@/config --admin-listen 127.0.0.1:0",
            template: include_str!("templates/longhold.toml"),
            values: vec![
                ("settings", settings.into()),
                ("store", "memory".into()),
                ("threads", "1".into()),
            ],
            cores: None,
        }
    }

    pub fn nginx() -> Self {
        Self::nginx_with(include_str!("templates/nginx-proxy.conf"))
    }

    /// An nginx with `servers` in its `http` block.
    pub fn nginx_with(servers: &str) -> Self {
        let template = include_str!("templates/nginx.conf");
        Self::peer("nginx", "-p @dir@ -e stderr -c @dir@/config", template).set("servers", servers)
    }

    pub fn haproxy() -> Self {
        let template = include_str!("templates/haproxy.cfg");
        Self::peer("haproxy", "-db -f @dir@/config", template).named("HAProxy")
    }

    pub fn varnish() -> Self {
        let arguments = include_str!("templates/varnish.args");
        Self::peer("varnishd", arguments, include_str!("templates/varnish.vcl")).named("Varnish")
    }

    /// With the persistence that the comparison with BullMQ calls for.
    pub fn redis() -> Self {
        let template = include_str!("templates/redis.conf");
        Self::peer("redis-server", "@dir@/config", template)
    }

    fn peer(program: &'static str, arguments: &'static str, template: &'static str) -> Self {
        Self {
            name: program,
            peer: Some(program),
            wrapper: "",
            arguments,
            template,
            values: Vec::new(),
            cores: None,
        }
    }

    pub fn named(self, name: &'static str) -> Self {
        Self { name, ..self }
    }

    /// Runs it on these cores and not on the proxy's.
    pub fn on_cores(mut self, cores: &[usize]) -> Self {
        self.cores = Some(cores.to_vec());
        self
    }

    /// Runs it so that [`Server::syncs`] can count. That slows each sync, so time nothing with it.
    pub fn tracing_syncs(mut self) -> Self {
        self.wrapper = TRACE_SYNCS;
        self
    }

    pub fn set(mut self, key: &'static str, value: impl ToString) -> Self {
        self.values.retain(|(known, _)| *known != key);
        self.values.push((key, value.to_string()));
        self
    }

    /// Starts a fresh process in front of `origin`, and waits until it listens.
    pub async fn start(&self, machine: &Machine, origin: SocketAddr) -> Result<Server> {
        // Under target/, because /tmp may be memory, where a spilled body would go uncounted.
        let directory = TempDir::new_in(env!("CARGO_TARGET_TMPDIR"))?;
        let address = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?.local_addr()?;
        let filled = (self.clone().set("listen", address))
            .set("port", address.port())
            .set("origin", origin)
            .set("dir", directory.path().display());
        std::fs::write(directory.path().join("config"), filled.fill(self.template))?;

        let executable = match self.peer {
            Some(peer) => machine::program(peer)?,
            None => PathBuf::from(env!("CARGO_BIN_EXE_longhold")),
        };
        let mut command = filled.words(self.wrapper);
        if let Some(wrapper) = command.first_mut() {
            *wrapper = machine::program(wrapper)?.display().to_string();
        }
        command.push(executable.display().to_string());
        command.extend(filled.words(self.arguments));
        let cores = self.cores.clone().unwrap_or(vec![machine.proxy_core]);

        let start = Instant::now();
        let mut process = Process::start(&command, &cores, directory.path())?;
        while !self.is_ready(&process, address) {
            ensure!(
                !process.has_ended() && start.elapsed() < START_LIMIT,
                "{} did not start:\n{}",
                self.name,
                process.output()
            );
            tokio::time::sleep(Duration::from_micros(100)).await;
        }
        Ok(Server {
            address,
            startup: start.elapsed(),
            process,
            directory,
        })
    }

    fn is_ready(&self, process: &Process, address: SocketAddr) -> bool {
        match self.peer {
            Some(_) => TcpStream::connect(address).is_ok(),
            None => (process.output()).contains("listening on "),
        }
    }

    fn words(&self, text: &str) -> Vec<String> {
        (text.lines().filter(|line| !line.starts_with('#')))
            .flat_map(str::split_whitespace)
            .map(|word| self.fill(word))
            .collect()
    }

    /// Values may hold keys themselves, and a key with no value is left empty.
    fn fill(&self, text: &str) -> String {
        let value = |key| self.values.iter().find(|(known, _)| *known == key);
        text.split('@')
            .enumerate()
            .map(|(index, part)| match index % 2 {
                0 => part.to_owned(),
                _ => value(part).map_or_else(String::new, |(_, value)| self.fill(value)),
            })
            .collect()
    }
}
