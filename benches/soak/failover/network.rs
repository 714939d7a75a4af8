//! A relay before each Redis server and sentinel, so that any party's links can be cut or stalled.
//!
//! Each party logs in as a user of its own name. That is how a relay knows whose connection it has.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::tcp::{ReadHalf, WriteHalf};
use tokio::net::{TcpListener, TcpStream};
use tokio::runtime::Handle;
use tokio::sync::watch;

use crate::support::replicated::{NAME, Wiring};

pub const PASSWORD: &str = "trial";
/// Every name that a party can have.
const PARTIES: [(&str, usize); 3] = [("node", 3), ("redis", 6), ("sentinel", 3)];
/// The manual's rules for longhold's user.
const NODE_RULES: &str = "~longhold:* &longhold:* +@all -@dangerous +info +config|get";
/// How long a server must be silent before it is replaced, in milliseconds.
const DOWN_AFTER: u32 = 700;

#[derive(Clone, Copy, PartialEq)]
pub enum Break {
    /// Connections are closed.
    Cut,
    /// Connections stay open, and their bytes arrive once the stall is over.
    Stall,
}

/// The links that `party` has with those whose names begin with any of `others`.
#[derive(Clone, PartialEq)]
pub struct Rule {
    pub party: String,
    pub others: &'static [&'static str],
    pub how: Break,
}

pub struct Network {
    rules: watch::Sender<Vec<Rule>>,
    runtime: Handle,
}

/// The names of a connection's two ends.
struct Ends(String, Arc<str>);

impl Network {
    pub fn new() -> Network {
        Network {
            rules: watch::Sender::default(),
            runtime: Handle::current(),
        }
    }

    pub fn during<T>(&self, rule: Rule, action: impl FnOnce() -> T) -> T {
        self.rules.send_modify(|it| it.push(rule.clone()));
        let outcome = action();
        self.rules.send_modify(|rules| {
            let own = rules.iter().position(|it| *it == rule);
            own.map(|it| rules.remove(it));
        });
        outcome
    }
}

fn parties() -> impl Iterator<Item = String> {
    let named = |(kind, count)| (0..count).map(move |it| format!("{kind}-{it}"));
    PARTIES.into_iter().flat_map(named)
}

impl Wiring for Network {
    fn settings(&self, name: &str) -> String {
        let is_sentinel = name.starts_with("sentinel");
        let user = |it: String| match it.starts_with("node") && !is_sentinel {
            true => format!("user {it} on >{PASSWORD} {NODE_RULES}\n"),
            false => format!("user {it} on >{PASSWORD} ~* &* +@all\n"),
        };
        let own = match is_sentinel {
            true => format!(
                "sentinel down-after-milliseconds {NAME} {DOWN_AFTER}
                 sentinel auth-user {NAME} {name}\nsentinel auth-pass {NAME} {PASSWORD}
                 sentinel sentinel-user {name}\nsentinel sentinel-pass {PASSWORD}"
            ),
            false => format!(
                "masteruser {name}\nmasterauth {PASSWORD}\ncluster-node-timeout {}",
                2 * DOWN_AFTER
            ),
        };
        // Redis 7.0 replays its log with the default user's permissions.
        format!(
            "user default off ~* &* +@all\n{}{own}",
            String::from_iter(parties().map(user))
        )
    }

    fn front(&self, name: &str, address: SocketAddr) -> SocketAddr {
        let listener = self
            .runtime
            .block_on(TcpListener::bind("127.0.0.1:0"))
            .unwrap();
        let (front, rules) = (listener.local_addr().unwrap(), self.rules.subscribe());
        let name = Arc::<str>::from(name);
        self.runtime.spawn(async move {
            while let Ok((socket, _)) = listener.accept().await {
                tokio::spawn(relay(socket, name.clone(), address, rules.clone()));
            }
        });
        front
    }
}

impl Ends {
    fn is_under(&self, how: Break, rules: &[Rule]) -> bool {
        let ends = [(&*self.0, &*self.1), (&*self.1, &*self.0)];
        rules.iter().filter(|it| it.how == how).any(|rule| {
            let is_other = |name: &str| rule.others.iter().any(|it| name.starts_with(it));
            (ends.iter()).any(|(one, other)| *one == rule.party && is_other(other))
        })
    }
}

async fn relay(
    mut client: TcpStream,
    server_name: Arc<str>,
    server: SocketAddr,
    rules: watch::Receiver<Vec<Rule>>,
) -> io::Result<()> {
    let mut server = TcpStream::connect(server).await?;
    client.set_nodelay(true)?;
    server.set_nodelay(true)?;
    let (ends, mut cuts) = (Mutex::new(Ends(String::new(), server_name)), rules.clone());
    let ((from_client, to_client), (from_server, to_server)) = (client.split(), server.split());
    let is_cut = |rules: &Vec<Rule>| ends.lock().is_under(Break::Cut, rules);
    tokio::select! {
        biased;
        _ = cuts.wait_for(is_cut) => Ok(()),
        ended = pass(from_client, to_server, &ends, rules.clone()) => ended,
        ended = pass(from_server, to_client, &ends, rules.clone()) => ended,
    }
}

async fn pass(
    mut from: ReadHalf<'_>,
    mut to: WriteHalf<'_>,
    ends: &Mutex<Ends>,
    mut rules: watch::Receiver<Vec<Rule>>,
) -> io::Result<()> {
    let mut buffer = vec![0; 16 << 10];
    loop {
        let length = from.read(&mut buffer).await?;
        let bytes = &buffer[..length];
        // A replica sends a PING before it logs in.
        if ends.lock().0.is_empty() {
            let is_named = |it: &String| memchr::memmem::find(bytes, it.as_bytes()).is_some();
            ends.lock().0 = parties().find(is_named).unwrap_or_default();
        }
        let is_under = |how, rules: &[Rule]| ends.lock().is_under(how, rules);
        let flowing = rules.wait_for(|it| !is_under(Break::Stall, it)).await;
        if flowing.map_or(true, |it| is_under(Break::Cut, &it)) || length == 0 {
            return Ok(());
        }
        to.write_all(bytes).await?;
    }
}
