//! The addresses of a server's name, which are kept current while the server is in use.
//!
//! A look-up blocks, sometimes for many seconds. So each name has at most one under way, on a thread of its
//! own that no other work needs, and calls go on to the known addresses meanwhile.

use std::io;
use std::net::{IpAddr, SocketAddr, ToSocketAddrs};
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::{Duration, Instant};

use tokio::sync::watch;

const REFRESH_AFTER: Duration = Duration::from_secs(10);
/// A server that cannot be reached may have moved, so its name is looked up sooner.
const REFRESH_AFTER_FAILURE: Duration = Duration::from_secs(1);
/// How long addresses outlast failed look-ups. After that they may be another service's.
const KEPT_FOR: Duration = Duration::from_secs(25);
/// How long an address that has failed is tried only after the others.
const AVOIDED_FOR: Duration = Duration::from_secs(30);

pub struct Resolver {
    host: String,
    port: u16,
    state: watch::Sender<State>,
    /// Rises when the addresses change, so that no connection from before is used again.
    generation: AtomicU32,
}

#[derive(Default)]
struct State {
    /// Each with when it last failed.
    addresses: Vec<(SocketAddr, Option<Instant>)>,
    is_looking: bool,
    /// When the last look-up ended, and the last that succeeded.
    looked: Option<Instant>,
    found: Option<Instant>,
    error: String,
    turn: usize,
}

impl Resolver {
    pub fn new(host: &str, port: u16) -> Arc<Resolver> {
        let literal = host.parse::<IpAddr>().map(|it| ((it, port).into(), None));
        Arc::new(Resolver {
            host: host.into(),
            port,
            state: watch::Sender::new(State {
                addresses: literal.into_iter().collect(),
                ..State::default()
            }),
            generation: AtomicU32::new(0),
        })
    }

    pub fn generation(&self) -> u32 {
        self.generation.load(Ordering::Relaxed)
    }

    /// In the order in which to try them. This waits for a look-up only if none is known.
    pub async fn addresses(self: &Arc<Self>) -> io::Result<Vec<SocketAddr>> {
        if self.state.borrow().addresses.is_empty() {
            self.look_up_if(|it| it.addresses.is_empty());
            drop(self.state.subscribe().wait_for(|it| !it.is_looking).await);
        }
        self.update(State::next_order)
    }

    pub fn note_failure(self: &Arc<Self>, address: SocketAddr) {
        self.update(|state| {
            let failed = state.addresses.iter_mut().filter(|it| it.0 == address);
            failed.for_each(|it| it.1 = Some(Instant::now()));
        });
        self.refresh_after(REFRESH_AFTER_FAILURE);
    }

    /// Must be called every second or so.
    pub fn refresh(self: &Arc<Self>) {
        self.refresh_after(REFRESH_AFTER);
    }

    fn refresh_after(self: &Arc<Self>, age: Duration) {
        self.look_up_if(|it| it.looked.is_some_and(|at| at.elapsed() >= age));
    }

    fn look_up_if(self: &Arc<Self>, is_due: impl FnOnce(&State) -> bool) {
        if self.update(|it| is_due(it) && !std::mem::replace(&mut it.is_looking, true)) {
            let resolver = self.clone();
            let look_up = move || {
                let found = (&*resolver.host, resolver.port).to_socket_addrs();
                resolver.take_in(found.map(Vec::from_iter));
            };
            let thread = std::thread::Builder::new().name("longhold-lookup".into());
            if let Err(error) = thread.spawn(look_up) {
                self.take_in(Err(error));
            }
        }
    }

    fn take_in(&self, found: io::Result<Vec<SocketAddr>>) {
        self.state.send_modify(|state| {
            (state.is_looking, state.looked) = (false, Some(Instant::now()));
            match found {
                Ok(found) => {
                    let is_known = |it: &SocketAddr| state.addresses.iter().any(|old| old.0 == *it);
                    let is_gone = |old: &(SocketAddr, _)| !found.contains(&old.0);
                    if !found.iter().all(is_known) || state.addresses.iter().any(is_gone) {
                        state.addresses = found.into_iter().map(|it| (it, None)).collect();
                        self.generation.fetch_add(1, Ordering::Relaxed);
                    }
                    state.found = state.looked;
                }
                Err(error) => {
                    state.error = error.to_string();
                    if state.found.is_some_and(|at| at.elapsed() > KEPT_FOR) {
                        state.addresses.clear();
                    }
                }
            }
        });
    }

    /// Changes the state, and wakes nobody.
    fn update<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        let mut result = None;
        self.state.send_if_modified(|state| {
            result = Some(change(state));
            false
        });
        result.expect("the change has been made")
    }
}

impl State {
    /// Addresses of the family that the system prefers take turns at being first.
    fn next_order(&mut self) -> io::Result<Vec<SocketAddr>> {
        let first = (self.addresses.first()).ok_or_else(|| io::Error::other(&*self.error))?;
        let rank = |(address, failed): &(SocketAddr, Option<Instant>)| {
            let has_failed = failed.is_some_and(|at| at.elapsed() < AVOIDED_FOR);
            (has_failed, address.is_ipv6() != first.0.is_ipv6())
        };
        let mut order = Vec::from_iter(self.addresses.iter().map(|it| (rank(it), it.0)));
        order.sort_by_key(|it| it.0);
        let best = order.partition_point(|it| it.0 == order[0].0);
        order[..best].rotate_left(self.turn % best);
        self.turn += 1;
        Ok(order.into_iter().map(|it| it.1).collect())
    }
}
