//! SIGTERM and SIGINT: the order in which the parts stop.

use std::io;
use std::time::Duration;

use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep, timeout};

use super::Parts;
use crate::engine::Engine;
use crate::job::Phase;
use crate::server::Server;
use crate::store::sqlite::Journal;

/// How long tunnels and endless streams may keep a process that no longer accepts.
const ENDLESS_GRACE: Duration = Duration::from_secs(5);
/// How long the last redirects get to leave, once nothing more is waited for.
const LAST_WORDS: Duration = Duration::from_millis(500);
const DRAIN_CHECK_INTERVAL: Duration = Duration::from_millis(10);

pub struct StopSignals([Signal; 2]);

impl Parts {
    pub(super) async fn stop(
        &self,
        accepting: &JoinHandle<io::Result<()>>,
        signals: &mut StopSignals,
        journal: Option<Journal>,
    ) {
        let Parts { engine, server, .. } = self;
        let drain_timeout = self.config.load().drain_timeout;
        tokio::select! {
            () = drain(engine, server, accepting) => {}
            () = sleep(drain_timeout) => tracing::warn!("drain_timeout has passed"),
            () = signals.next() => tracing::warn!("a second signal ends the drain"),
        }
        accepting.abort();
        server.close_idle();
        if let writes @ 1.. = engine.writes_in_flight() {
            tracing::warn!(
                writes,
                "passed or streamed writes are cut off, and history will not list them"
            );
        }
        engine.store.enter(Phase::Exiting);
        let _ = timeout(LAST_WORDS, until(|| server.open_connections() == 0)).await;
        journal.into_iter().for_each(Journal::close);
        engine.store.close().await;
        engine.traces.as_ref().inspect(|it| it.close());
        tracing::info!("stopped");
    }
}

async fn drain(engine: &Engine, server: &Server, accepting: &JoinHandle<io::Result<()>>) {
    server.drain();
    engine.store.enter(Phase::Draining);
    tracing::info!("draining; a second signal stops at once");
    until(|| !engine.owes_work(Phase::Draining)).await;

    // Hops are redirected only now, so that their next one cannot come back here.
    accepting.abort();
    until(|| accepting.is_finished()).await;
    server.close_idle();
    engine.store.enter(Phase::Closing);
    tracing::info!("no longer accepting");
    let grace_ends = Instant::now() + ENDLESS_GRACE;
    until(|| {
        let is_grace_over = Instant::now() >= grace_ends;
        let expendable = if is_grace_over {
            server.endless_connections()
        } else {
            0
        };
        server.open_connections() <= expendable && !engine.owes_work(Phase::Closing)
    })
    .await;
}

/// These conditions span every job and connection. Watching them would tax each request.
async fn until(condition: impl Fn() -> bool) {
    while !condition() {
        sleep(DRAIN_CHECK_INTERVAL).await;
    }
}

impl StopSignals {
    pub fn listen() -> io::Result<StopSignals> {
        let (terminate, interrupt) = (SignalKind::terminate(), SignalKind::interrupt());
        Ok(StopSignals([signal(terminate)?, signal(interrupt)?]))
    }

    pub async fn next(&mut self) {
        let [terminate, interrupt] = &mut self.0;
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    }
}
