//! A TCP relay between one node and Redis, which a test can break in chosen ways.

use std::io::{self, Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::Arc;
use std::thread;

use parking_lot::{Condvar, Mutex};

use super::PATIENCE;

pub struct Relay {
    address: SocketAddr,
    shared: Arc<Shared>,
}

#[derive(Default)]
struct Shared {
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    /// The text of the command whose exchange is to be broken, and how.
    planned_break: Option<(&'static str, Break)>,
    has_broken: bool,
    is_refusing: bool,
    open: Vec<TcpStream>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Break {
    /// Redis never gets the command.
    Command,
    /// Redis takes the command and sees the connection close. The node hears nothing.
    Reply,
}

impl Relay {
    pub fn to(server: SocketAddr) -> Relay {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let relay = Relay {
            address: listener.local_addr().unwrap(),
            shared: Arc::default(),
        };
        let shared = Arc::downgrade(&relay.shared);
        thread::spawn(move || {
            for (node, shared) in listener
                .incoming()
                .flatten()
                .map_while(|it| Some((it, shared.upgrade()?)))
            {
                let _ = shared.connect(node, server);
            }
        });
        relay
    }

    pub fn url(&self) -> String {
        format!("redis://{}", self.address)
    }

    /// Runs `action`, and waits until it has made the node send a command that holds `text`.
    /// The node's connection then stays silent until [`Relay::disconnect`].
    #[track_caller]
    pub fn break_at<T>(&self, text: &'static str, how: Break, action: impl FnOnce() -> T) -> T {
        self.shared.state.lock().planned_break = Some((text, how));
        let outcome = action();
        let mut state = self.shared.state.lock();
        let waited =
            (self.shared.changed).wait_while_for(&mut state, |it| !it.has_broken, PATIENCE);
        assert!(!waited.timed_out(), "the node should send {text}");
        state.has_broken = false;
        outcome
    }

    /// Closes the node's connections, and its new ones too if `is_refusing`.
    pub fn disconnect(&self, is_refusing: bool) {
        let mut state = self.shared.state.lock();
        state.is_refusing = is_refusing;
        for socket in state.open.drain(..) {
            let _ = socket.shutdown(Shutdown::Both);
        }
    }
}

impl Drop for Relay {
    fn drop(&mut self) {
        self.disconnect(true);
    }
}

impl Shared {
    fn connect(self: Arc<Self>, node: TcpStream, server: SocketAddr) -> io::Result<()> {
        if self.state.lock().is_refusing {
            return Ok(());
        }
        let redis = TcpStream::connect(server)?;
        self.state
            .lock()
            .open
            .extend([node.try_clone()?, redis.try_clone()?]);
        let is_muted = Arc::new(Mutex::new(false));
        let (from, to, mute, shared) = (
            node.try_clone()?,
            redis.try_clone()?,
            is_muted.clone(),
            self.clone(),
        );
        thread::spawn(move || {
            each_read(&from, |bytes| {
                let is_there = |(text, _): &mut (&str, _)| {
                    memchr::memmem::find(bytes, text.as_bytes()).is_some()
                };
                let how = shared
                    .state
                    .lock()
                    .planned_break
                    .take_if(is_there)
                    .map(|it| it.1);
                *mute.lock() |= how.is_some();
                match how {
                    Some(Break::Command) => shared.break_link(&to),
                    _ => (&to).write_all(bytes),
                }
            })
        });
        thread::spawn(move || {
            let _ = each_read(&redis, |bytes| match *is_muted.lock() {
                true => self.break_link(&redis),
                false => (&node).write_all(bytes),
            });
            if !*is_muted.lock() {
                let _ = node.shutdown(Shutdown::Both);
            }
        });
        Ok(())
    }

    fn break_link(&self, redis: &TcpStream) -> io::Result<()> {
        redis.shutdown(Shutdown::Both)?;
        self.state.lock().has_broken = true;
        self.changed.notify_all();
        Err(io::ErrorKind::ConnectionAborted.into())
    }
}

fn each_read(mut from: &TcpStream, mut act: impl FnMut(&[u8]) -> io::Result<()>) -> io::Result<()> {
    let mut buffer = vec![0; 64 << 10];
    while let length @ 1.. = from.read(&mut buffer)? {
        act(&buffer[..length])?;
    }
    Ok(())
}
