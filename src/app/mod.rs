//! Wires the parts together. This is the only place that chooses a store.

pub mod default_store;
mod reload;
mod shutdown;

use std::error::Error;
use std::io;
use std::net::{SocketAddr, TcpListener};
use std::num::NonZero;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use tokio::signal::unix::{SignalKind, signal};

pub use reload::ConfigSource;

use crate::admin;
use crate::config::{Config, Live, StoreKind};
use crate::engine::Engine;
use crate::front::Front;
use crate::message::Budget;
use crate::server::{self, Server};
use crate::store::history::{Archive, ArchiveError};
use crate::store::redis::RedisArchive;
use crate::store::sqlite::{HistoryReader, Journal};
use crate::store::{Clock, Store};
use shutdown::StopSignals;

/// SIGXFSZ, which would kill the process where a failed write should do.
const FILE_TOO_LARGE: SignalKind = SignalKind::from_raw(25);

/// The sockets, which are bound before anything else is begun.
pub struct App {
    public: Listener,
    admin: Option<Listener>,
}

struct Listener {
    socket: TcpListener,
    url: String,
}

/// What runs until the process exits.
#[derive(Clone)]
struct Parts {
    config: Arc<Live>,
    engine: Arc<Engine>,
    server: Arc<Server>,
}

/// `None` for the memory store, whose history only its server can read.
pub fn open_history(
    store: &StoreKind,
    default_file: impl FnOnce() -> Result<PathBuf, ArchiveError>,
) -> Result<Option<Box<dyn Archive>>, ArchiveError> {
    Ok(match store {
        StoreKind::Default => Some(Box::new(HistoryReader::open(&default_file()?)?)),
        StoreKind::Sqlite(path) => Some(Box::new(HistoryReader::open(path)?)),
        StoreKind::Redis(settings) => Some(Box::new(RedisArchive::open(settings)?)),
        StoreKind::Memory => None,
    })
}

impl App {
    pub fn bind(config: &Config) -> io::Result<App> {
        let scheme = config.tls.as_ref().map_or("http", |_| "https");
        let admin = |it: &crate::config::Admin| Listener::bind("http", it.listen, server::listen);
        Ok(App {
            public: Listener::bind(scheme, config.listen, server::inherit_or_listen)?,
            admin: config.admin.as_ref().map(admin).transpose()?,
        })
    }

    pub fn url(&self) -> &str {
        &self.public.url
    }

    pub fn admin_url(&self) -> Option<&str> {
        self.admin.as_ref().map(|it| &*it.url)
    }

    /// Serves until a signal has been acted on. SIGHUP reads `source` again, if there is one.
    pub fn run(self, config: Config, source: Option<ConfigSource>) -> Result<(), Box<dyn Error>> {
        // Dropping the runtime would fail the calls that are being left to the next process.
        std::mem::ManuallyDrop::new(server::runtime()?).block_on(self.serve(config.into(), source))
    }

    async fn serve(
        self,
        config: Arc<Config>,
        source: Option<ConfigSource>,
    ) -> Result<(), Box<dyn Error>> {
        let mut signals = StopSignals::listen()?;
        let reloads = source.map(ConfigSource::listen).transpose()?;
        drop(signal(FILE_TOO_LARGE)?);

        let (parts, journal) = Parts::start(&config, self.public.socket.local_addr()?).await?;
        reloads.map(|it| tokio::spawn(it.apply_to(parts.clone())));
        if let Some(Listener { socket, url }) = self.admin {
            server::admin::spawn(
                socket,
                admin::start(parts.engine.clone(), parts.config.clone()),
            )?;
            tracing::info!("the admin listener is at {url}");
        }
        let threads = match config.threads {
            0 => std::thread::available_parallelism().map_or(1, NonZero::get),
            threads => threads,
        };
        tracing::info!("listening on {}", self.public.url);
        let running = parts.server.clone().run(self.public.socket, threads);
        let mut accepting = tokio::task::spawn_local(running);
        tokio::select! {
            stopped = &mut accepting => stopped??,
            () = signals.next() => {}
        }
        parts.stop(&accepting, &mut signals, journal).await;
        Ok(())
    }
}

impl Listener {
    fn bind(
        scheme: &str,
        address: SocketAddr,
        listen: fn(SocketAddr) -> io::Result<TcpListener>,
    ) -> io::Result<Listener> {
        let socket = listen(address).map_err(|cause| {
            io::Error::new(cause.kind(), format!("cannot listen on {address}: {cause}"))
        })?;
        let url = format!("{scheme}://{}", socket.local_addr()?);
        Ok(Listener { socket, url })
    }
}

impl Parts {
    async fn start(
        config: &Arc<Config>,
        address: SocketAddr,
    ) -> Result<(Parts, Option<Journal>), Box<dyn Error>> {
        let files = rlimit::increase_nofile_limit(u64::MAX)?;
        let budget = &Budget::new(config.limits.memory_for_jobs(), config.limits.disk);
        let store = &Store::new(config, budget, Clock::start());
        let engine = Engine::start(config, budget, store.clone())?;
        let live = Arc::new(Live::new(config.clone()));
        let front = Arc::new(Front::new(engine.clone(), live.clone()));
        engine.run_batches_with(Arc::<Front>::downgrade(&front));
        store.open(Arc::<Engine>::downgrade(&engine)).await?;
        let start_journal = |path: &Path| {
            Journal::start(path, store, config, budget)
                .inspect(|_| tracing::info!("the store is sqlite:{}", path.display()))
        };
        let journal = match &config.storage.store {
            StoreKind::Default => Some(default_store::open(address, start_journal)?),
            StoreKind::Sqlite(path) => Some(start_journal(path)?),
            StoreKind::Memory | StoreKind::Redis(_) => None,
        };
        let parts = Parts {
            config: live,
            engine,
            server: Arc::new(Server::new(front, config, files)),
        };
        Ok((parts, journal))
    }
}
