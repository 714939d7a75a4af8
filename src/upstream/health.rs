//! Whether a server is up, as its calls and this process's own checks show.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use tokio::sync::{Notify, watch};
use tokio::time::timeout;

/// Between the checks of a server that is up and has a `health_path`. It is also the longest backoff.
const CHECK_INTERVAL: Duration = Duration::from_secs(2);
const FIRST_BACKOFF: Duration = Duration::from_millis(100);

#[derive(Clone, Debug, PartialEq)]
pub enum Health {
    /// It has a `health_path`, whose first check has not ended.
    Unchecked,
    Up,
    /// It has broken off a call. No queued job goes to it until a check or a response shows that it is still there.
    Suspect,
    Down(Outage),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Outage {
    pub cause: Arc<str>,
    /// It took the connection of a check and did not answer, as a server does whose workers are all busy.
    pub may_be_busy: bool,
}

/// A server's health, for many threads to read and to wait on.
pub struct HealthState {
    health: watch::Sender<Health>,
    /// Whether `health` is `Up`. Every call reads this, and it takes no lock.
    is_up: AtomicBool,
    check_wanted: Notify,
    check_ended: Notify,
}

/// When a server is checked next. One check at a time is under way.
pub struct Schedule {
    has_health_path: bool,
    backoff: Duration,
}

impl Health {
    pub fn outage(&self) -> Option<&Outage> {
        match self {
            Health::Down(outage) => Some(outage),
            _ => None,
        }
    }
}

impl Outage {
    pub fn because(cause: impl ToString) -> Outage {
        Outage {
            cause: cause.to_string().into(),
            may_be_busy: false,
        }
    }
}

impl From<io::Error> for Outage {
    fn from(error: io::Error) -> Outage {
        Outage::because(error)
    }
}

impl HealthState {
    pub fn new(health: Health) -> HealthState {
        HealthState {
            is_up: (health == Health::Up).into(),
            health: watch::Sender::new(health),
            check_wanted: Notify::new(),
            check_ended: Notify::new(),
        }
    }

    pub fn is_up(&self) -> bool {
        self.is_up.load(Ordering::Relaxed)
    }

    pub fn is_down(&self) -> bool {
        !self.is_up() && self.health.borrow().outage().is_some()
    }

    pub fn get(&self) -> Health {
        self.health.borrow().clone()
    }

    pub fn set(&self, health: Health) {
        self.is_up.store(health == Health::Up, Ordering::Relaxed);
        self.health.send_replace(health);
    }

    /// Waits for the first check, if that has not ended.
    pub async fn once_checked(&self) -> Health {
        drop(
            self.health
                .subscribe()
                .wait_for(|it| *it != Health::Unchecked)
                .await,
        );
        self.get()
    }

    /// For a server that is up. It does nothing while a check is under way.
    pub fn check_soon(&self) {
        self.check_wanted.notify_waiters();
    }

    /// For a server that is down. Cuts its backoff short, and waits for the check.
    pub async fn recheck(&self) -> Health {
        let ended = self.check_ended.notified();
        // The wish is kept if the checking task has yet to hear of the outage.
        self.check_wanted.notify_one();
        ended.await;
        self.get()
    }

    pub fn note_checked(&self) {
        self.check_ended.notify_waiters();
    }
}

impl Schedule {
    pub fn new(has_health_path: bool) -> Schedule {
        Schedule {
            has_health_path,
            backoff: FIRST_BACKOFF,
        }
    }

    /// Returns when a check is due. True means that one was asked for while the server was up.
    pub async fn until_due(&mut self, state: &HealthState) -> bool {
        let mut health = state.health.subscribe();
        loop {
            let current = health.borrow_and_update().clone();
            match current {
                Health::Unchecked | Health::Suspect => return false,
                Health::Down(_) => {
                    // However many requests ask for a check, checks are this far apart.
                    tokio::time::sleep(FIRST_BACKOFF).await;
                    let rest = self.backoff - FIRST_BACKOFF;
                    let _ = timeout(rest, state.check_wanted.notified()).await;
                    self.backoff = (self.backoff * 2).min(CHECK_INTERVAL);
                    return false;
                }
                Health::Up => {
                    self.backoff = FIRST_BACKOFF;
                    tokio::select! {
                        _ = health.changed() => {}
                        () = state.check_wanted.notified() => return true,
                        () = tokio::time::sleep(CHECK_INTERVAL), if self.has_health_path => return false,
                    }
                }
            }
        }
    }
}
