//! One runtime for each thread. A connection stays on its thread, so nothing is stolen or shared.

use std::io;
use std::net::IpAddr;
use std::time::Duration;

use tokio::runtime::{Builder, Handle, LocalOptions, LocalRuntime};
use tokio::sync::mpsc;

use super::accept::Permit;
use super::connection;

/// Threads for temporary files.
const BLOCKING_THREADS: usize = 16;
/// Blocking threads take work in turn. With tokio's default of 10 s, a trickle of work after a
/// burst would keep them all alive, each with its own allocator pages.
const BLOCKING_THREAD_IDLE: Duration = Duration::from_millis(100);
/// How many tasks may run before the sockets are looked at again.
const TASKS_PER_TURN: u32 = 256;

pub struct Accepted {
    pub stream: socket2::Socket,
    pub peer: Option<IpAddr>,
    pub permit: Permit,
}

pub struct Workers {
    /// A channel to each other thread. `limits.connections` bounds what they can hold.
    others: Vec<mpsc::UnboundedSender<Accepted>>,
    turn: usize,
}

pub fn runtime() -> io::Result<LocalRuntime> {
    Builder::new_current_thread()
        .enable_all()
        .event_interval(TASKS_PER_TURN)
        .max_blocking_threads(BLOCKING_THREADS)
        .thread_keep_alive(BLOCKING_THREAD_IDLE)
        .build_local(LocalOptions::default())
}

impl Workers {
    /// `on_start` is given the runtime of each new thread.
    pub fn start(threads: usize, on_start: impl Fn(Handle)) -> io::Result<Workers> {
        let others = (1..threads).map(|number| {
            let (sender, runtime) = start_thread(number)?;
            on_start(runtime);
            Ok(sender)
        });
        Ok(Workers {
            others: others.collect::<io::Result<_>>()?,
            turn: 0,
        })
    }

    pub fn assign(&mut self, accepted: Accepted) {
        self.turn = (self.turn + 1) % (self.others.len() + 1);
        match self.others.get(self.turn) {
            Some(other) => drop(other.send(accepted)),
            None => connection::spawn(accepted),
        }
    }
}

fn start_thread(number: usize) -> io::Result<(mpsc::UnboundedSender<Accepted>, Handle)> {
    let (sender, mut assigned) = mpsc::unbounded_channel();
    let (report, started) = std::sync::mpsc::channel();
    let serve = async move {
        while let Some(accepted) = assigned.recv().await {
            connection::spawn(accepted);
        }
        // Accepting has stopped, but connections and calls go on until the process exits.
        std::future::pending::<()>().await;
    };
    let thread = std::thread::Builder::new().name(format!("longhold-{number}"));
    thread.spawn(move || match runtime() {
        Ok(runtime) => {
            drop(report.send(Ok(runtime.handle().clone())));
            runtime.block_on(serve);
        }
        Err(error) => drop(report.send(Err(error))),
    })?;
    Ok((sender, started.recv().map_err(io::Error::other)??))
}
