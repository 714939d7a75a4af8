//! A growing list that one thread writes and another waits on.

use std::io::{BufRead, BufReader, Read};
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::Instant;

use parking_lot::{Condvar, Mutex};

use super::PATIENCE;

#[derive(Clone)]
pub struct Journal<T>(Arc<(Mutex<State<T>>, Condvar)>);

struct State<T> {
    entries: Vec<T>,
    closed: bool,
}

impl<T: Clone> Journal<T> {
    pub fn new() -> Self {
        let state = State {
            entries: Vec::new(),
            closed: false,
        };
        Self(Arc::new((Mutex::new(state), Condvar::new())))
    }

    pub fn push(&self, entry: T) {
        self.change(|state| state.entries.push(entry));
    }

    /// Says that nothing more will come, which ends every wait.
    pub fn close(&self) {
        self.change(|state| state.closed = true);
    }

    pub fn entries(&self) -> Vec<T> {
        self.0.0.lock().entries.clone()
    }

    /// The `nth` entry (from 1) that `wanted` accepts, or `None` if it does not come.
    pub fn wait_for(&self, nth: usize, wanted: impl Fn(&T) -> bool) -> Option<T> {
        let deadline = Instant::now() + PATIENCE;
        let (state, changed) = &*self.0;
        let mut state = state.lock();
        loop {
            if let Some(entry) = state.entries.iter().filter(|e| wanted(e)).nth(nth - 1) {
                return Some(entry.clone());
            }
            if state.closed || changed.wait_until(&mut state, deadline).timed_out() {
                return None;
            }
        }
    }

    fn change(&self, change: impl FnOnce(&mut State<T>)) {
        let (state, changed) = &*self.0;
        change(&mut state.lock());
        changed.notify_all();
    }
}

impl Journal<String> {
    /// Takes in the lines of `pipe`, and closes at its end.
    pub fn record(
        &self,
        pipe: impl Read + Send + 'static,
        at_end: impl FnOnce() + Send + 'static,
    ) -> JoinHandle<()> {
        let lines = self.clone();
        thread::spawn(move || {
            for line in BufReader::new(pipe).lines().map_while(Result::ok) {
                lines.push(line);
            }
            lines.close();
            at_end();
        })
    }
}
