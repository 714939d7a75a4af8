//! The script that lets someone try a failover.

use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::process::{Child, Command, Stdio};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::support::{Client, get, post};

/// Dropping it stops the script as Ctrl-C would.
struct Script(Child);

impl Drop for Script {
    fn drop(&mut self) {
        let _ = kill(Pid::from_raw(self.0.id().cast_signed()), Signal::SIGTERM);
        let _ = self.0.wait();
    }
}

#[test]
#[ignore = "needs redis-server and python3"]
fn a_write_outlasts_its_failover_and_nothing_is_left_running() {
    // Below the ports that the system hands out, which the other tests use.
    let is_free = |port| TcpListener::bind(("127.0.0.1", port)).is_ok();
    let first = (17400..18400)
        .step_by(10)
        .find(|it| (*it..it + 10).all(is_free))
        .unwrap();
    let mut command = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/scripts/try-failover"));
    command
        .arg(env!("CARGO_BIN_EXE_longhold"))
        .env("FIRST_PORT", first.to_string());
    let mut script = Script(
        command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap(),
    );
    let mut lines = BufReader::new(script.0.stdout.take().unwrap())
        .lines()
        .map(Result::unwrap);
    assert!(lines.any(|it| it.contains("Press Enter")));

    let node = |index: u16| Client::connect(([127, 0, 0, 1], first + index).into());
    let redirect = node(1).fetch(post("/pay?seconds=6", ""));
    assert!(redirect.is_hop(), "{redirect:?}");
    writeln!(script.0.stdin.as_ref().unwrap()).unwrap();
    assert!(lines.any(|it| it.contains("is back as a replica")));
    let result = redirect.follow_with(|location| node(2).fetch(get(location)));
    result.assert_ok("POST /pay?seconds=6 is done. Calls for it so far: 1\n");

    drop(script);
    assert!((first..first + 10).all(|it| TcpStream::connect(("127.0.0.1", it)).is_err()));
}
