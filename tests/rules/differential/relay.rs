//! A relay between a node and Redis, which can cut the connection at a call of the script, or change
//! the script as it is loaded.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;

use parking_lot::Mutex;

/// The words of a call of the script that carries no step.
const WORDS_BEFORE_STEPS: usize = 5;

pub struct Relay {
    pub address: SocketAddr,
    pub plan: Arc<Mutex<Plan>>,
}

#[derive(Default)]
pub struct Plan {
    pub cut: Option<Cut>,
    /// Text of the script, and what Redis gets in its place.
    pub replacement: Option<(&'static str, &'static str)>,
}

#[derive(Clone, Copy, Debug)]
pub struct Cut {
    /// How many calls that carry steps get through first.
    pub after_calls: u8,
    /// Redis runs the call, and only its reply is lost.
    pub has_run: bool,
}

impl Relay {
    pub fn to(server: SocketAddr) -> Relay {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let relay = Relay {
            address: listener.local_addr().unwrap(),
            plan: Arc::default(),
        };
        let plan = Arc::downgrade(&relay.plan);
        thread::spawn(move || {
            for node in listener.incoming().flatten() {
                let Some(plan) = plan.upgrade() else { break };
                thread::spawn(move || serve(&node, server, &plan));
            }
        });
        relay
    }
}

impl Plan {
    /// Counts a call, and returns the cut if that is due.
    fn take_cut(&mut self) -> Option<Cut> {
        let due = self.cut.take_if(|it| it.after_calls == 0);
        if let Some(cut) = &mut self.cut {
            cut.after_calls -= 1;
        }
        due
    }
}

fn serve(node: &TcpStream, server: SocketAddr, plan: &Mutex<Plan>) -> io::Result<()> {
    let (redis, is_muted) = (&TcpStream::connect(server)?, &AtomicBool::new(false));
    node.set_nodelay(true)?;
    redis.set_nodelay(true)?;
    let close = |_| [node, redis].map(|it| it.shutdown(Shutdown::Both));
    thread::scope(|scope| {
        scope.spawn(|| close(pass_replies(redis, node, is_muted)));
        let _ = close(pass_commands(node, redis, plan, is_muted));
    });
    Ok(())
}

fn pass_replies(
    mut redis: &TcpStream,
    mut node: &TcpStream,
    is_muted: &AtomicBool,
) -> io::Result<()> {
    let mut buffer = vec![0; 64 << 10];
    loop {
        let length = redis.read(&mut buffer)?;
        if length == 0 || is_muted.load(Ordering::SeqCst) {
            return Ok(());
        }
        node.write_all(&buffer[..length])?;
    }
}

fn pass_commands(
    node: &TcpStream,
    mut redis: &TcpStream,
    plan: &Mutex<Plan>,
    is_muted: &AtomicBool,
) -> io::Result<()> {
    let mut node = BufReader::new(node);
    loop {
        let mut words = read_command(&mut node)?;
        if words[0] == b"EVALSHA" && words.len() > WORDS_BEFORE_STEPS {
            match plan.lock().take_cut() {
                Some(Cut { has_run: true, .. }) => is_muted.store(true, Ordering::SeqCst),
                Some(_) => return Ok(()),
                None => {}
            }
        } else if words[0] == b"SCRIPT"
            && let Some((old, new)) = plan.lock().replacement
        {
            let source = String::from_utf8_lossy(&words[2]);
            assert!(source.contains(old), "the script no longer has `{old}`");
            words[2] = source.replace(old, new).into();
        }
        redis.write_all(&redis::Cmd::new().arg(words).get_packed_command())?;
    }
}

fn read_command(from: &mut impl BufRead) -> io::Result<Vec<Vec<u8>>> {
    let count = read_length(from)?;
    let read_word = |_| {
        let length = read_length(from)?;
        let mut word = vec![0; length + "\r\n".len()];
        from.read_exact(&mut word)?;
        word.truncate(length);
        Ok(word)
    };
    (0..count).map(read_word).collect()
}

/// Reads a line such as `*3` or `$12`.
fn read_length(from: &mut impl BufRead) -> io::Result<usize> {
    let mut line = String::new();
    from.read_line(&mut line)?;
    let length = line.get(1..).and_then(|it| it.trim_end().parse().ok());
    length.ok_or(io::ErrorKind::UnexpectedEof.into())
}
