//! Outside programs: where they are, and running one so that it never outlives its test.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Write};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::{env, thread};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use tempfile::TempDir;

use crate::support::PATIENCE;

const ADVICE: &str = "run scripts/install-test-tools";

/// A running program. Dropping it kills the process, and shows its errors if the test failed.
pub struct Program {
    name: String,
    child: Child,
    lines: Receiver<String>,
    scratch: TempDir,
}

/// Finds a program on PATH, or among the servers that Debian keeps off a user's PATH.
pub fn on_path(name: &str) -> PathBuf {
    let path = env::var_os("PATH").unwrap_or_default();
    let folders = env::split_paths(&path).chain(["/usr/sbin".into()]);
    let found = folders
        .map(|folder| folder.join(name))
        .find(|f| f.is_file());
    found.unwrap_or_else(|| panic!("{name} is not on PATH: {ADVICE}"))
}

/// A file that must exist, given whole or from the project's root.
pub fn installed(path: &str) -> PathBuf {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join(path);
    assert!(path.exists(), "{} is missing: {ADVICE}", path.display());
    path
}

impl Program {
    pub fn start(command: &mut Command) -> Self {
        Self::start_with_input(command, Stdio::piped())
    }

    pub fn start_with_input(command: &mut Command, input: Stdio) -> Self {
        // A web proxy set in the environment would take the requests off this machine.
        for (name, _) in env::vars_os() {
            if name.to_string_lossy().to_lowercase().ends_with("_proxy") {
                command.env_remove(name);
            }
        }
        let name = format!("{command:?}");
        let scratch = TempDir::new().unwrap();
        let mut child = command
            .env("TMPDIR", scratch.path())
            .stdin(input)
            .stdout(Stdio::piped())
            .stderr(File::create(scratch.path().join("stderr")).unwrap())
            .spawn()
            .unwrap_or_else(|error| panic!("cannot start {name}: {error}"));
        let output = BufReader::new(child.stdout.take().unwrap());
        let (sender, lines) = mpsc::channel();
        thread::spawn(move || {
            output
                .lines()
                .map_while(Result::ok)
                .try_for_each(|l| sender.send(l))
        });
        Self {
            name,
            child,
            lines,
            scratch,
        }
    }

    pub fn write_line(&mut self, line: &str) {
        let input = self.child.stdin.as_mut().expect("an open input");
        writeln!(input, "{line}").expect("a program that still runs");
    }

    /// The next line of output, or `None` at its end.
    pub fn read_line(&self) -> Option<String> {
        match self.lines.recv_timeout(PATIENCE) {
            Ok(line) => Some(line),
            Err(RecvTimeoutError::Disconnected) => None,
            Err(RecvTimeoutError::Timeout) => panic!("{} is stuck", self.name),
        }
    }

    /// Closes the input, waits for a successful exit and returns the rest of the output.
    pub fn finish(&mut self) -> String {
        drop(self.child.stdin.take());
        let lines: Vec<_> = std::iter::from_fn(|| self.read_line()).collect();
        let status = self.child.wait().unwrap();
        assert!(status.success(), "{} ended with {status}", self.name);
        lines.join("\n")
    }

    /// Sends SIGTERM and waits for the exit.
    pub fn terminate(&mut self) {
        if kill(self.pid(), Signal::SIGTERM).is_ok() {
            let _ = self.child.wait();
        }
    }

    pub fn pid(&self) -> Pid {
        Pid::from_raw(self.child.id().cast_signed())
    }
}

impl Drop for Program {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
        if thread::panicking() {
            let errors = fs::read(self.scratch.path().join("stderr")).unwrap_or_default();
            eprintln!("{} said:\n{}", self.name, String::from_utf8_lossy(&errors));
        }
    }
}
