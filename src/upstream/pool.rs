//! Idle connections. Each thread has its own, so threads never wait for one another.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use thread_local::ThreadLocal;

use super::connection::Connection;
use super::login::Handshakes;
use crate::clock::Moment;

const MOST_IDLE: usize = 512;
const LONGEST_IDLE: Duration = Duration::from_secs(30);

/// An upstream may close an idle connection just as a request goes out, and a request that cannot
/// be repeated is then lost. So such requests get new connections, up to a rate that cannot use up
/// the local ports. Past it they take one that is too fresh for any idle timer to have fired.
const NEW_PER_SECOND: u32 = 50;
const TOO_FRESH_TO_CLOSE: Duration = Duration::from_millis(250);

pub struct Pool {
    /// No other pool of this process ever has it.
    pub id: usize,
    threads: ThreadLocal<Arc<Mutex<Idle>>>,
}

#[derive(Default)]
pub struct Idle {
    /// The most recently used is last.
    connections: VecDeque<(Box<Connection>, Moment)>,
    /// When the current second began, and how many new connections it has seen.
    opened: Option<(Moment, u32)>,
}

/// Where a connection comes from and goes back to.
pub enum Home {
    Pool(Arc<Mutex<Idle>>),
    Handshake(Handshakes, usize),
    /// The connection is new, or is closed after its response.
    Nowhere,
}

impl Pool {
    pub fn new() -> Pool {
        static MADE: AtomicUsize = AtomicUsize::new(0);
        Pool {
            id: MADE.fetch_add(1, Ordering::Relaxed),
            threads: ThreadLocal::new(),
        }
    }

    pub fn home(&self) -> Home {
        Home::Pool(self.threads.get_or_default().clone())
    }

    pub fn close_unused(&self) {
        for idle in &self.threads {
            let connections = &mut idle.lock().connections;
            connections.retain_mut(|(it, since)| since.elapsed() < LONGEST_IDLE && it.is_idle());
        }
    }
}

impl Home {
    /// Passes over any connection on which something has come since its last response.
    pub fn take(&self, is_repeatable: bool) -> Option<Box<Connection>> {
        std::iter::from_fn(|| self.take_any(is_repeatable))
            .find_map(|mut it| it.is_idle().then_some(it))
    }

    fn take_any(&self, is_repeatable: bool) -> Option<Box<Connection>> {
        match self {
            Home::Pool(idle) if is_repeatable => idle.lock().connections.pop_back().map(|it| it.0),
            Home::Pool(idle) => idle.lock().take_safely(Moment::now()),
            Home::Handshake(handshakes, pool) => handshakes.0.lock().remove(pool),
            Home::Nowhere => None,
        }
    }

    pub fn put(&self, connection: Box<Connection>) {
        match self {
            Home::Pool(idle) => {
                let connections = &mut idle.lock().connections;
                if connections.len() == MOST_IDLE {
                    connections.pop_front();
                }
                connections.push_back((connection, Moment::now()));
            }
            Home::Handshake(handshakes, pool) => {
                drop(handshakes.0.lock().insert(*pool, connection));
            }
            Home::Nowhere => {}
        }
    }
}

impl Idle {
    fn take_safely(&mut self, now: Moment) -> Option<Box<Connection>> {
        self.opened
            .take_if(|(began, _)| now.since(*began) >= Duration::from_secs(1));
        let (_, opened) = self.opened.get_or_insert((now, 0));
        let is_fresh = |(_, since): &mut (_, Moment)| now.since(*since) < TOO_FRESH_TO_CLOSE;
        if *opened >= NEW_PER_SECOND
            && let Some((connection, _)) = self.connections.pop_back_if(is_fresh)
        {
            return Some(connection);
        }
        *opened += 1;
        // The new one takes an old one's place, since idle connections burden the upstream.
        self.connections.pop_front();
        None
    }
}
