//! The commands of docs/walkthrough.md, run from that page's own text in one shell.
//!
//! Each `sh` block is pasted in turn. It must print what the `text` block after it shows, or nothing
//! if the page shows no output. Only the ports differ from what a reader runs.

use std::env;
use std::net::{Ipv4Addr, SocketAddr};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;
use socket2::{Domain, Socket, Type};
use tempfile::TempDir;

use crate::program::{Program, on_path};

const PAGE: &str = include_str!("../../docs/walkthrough.md");
const PORTS: [&str; 3] = ["8000", "8080", "9000"];
/// In the page's output this stands for any text within a line or, alone on a line, for any lines.
const VARIES: &str = "…";
const END_OF_OUTPUT: &str = "-- end of output --";

struct Step<'a> {
    commands: &'a str,
    output: &'a str,
}

fn steps(page: &str) -> Vec<Step<'_>> {
    let mut steps = Vec::new();
    for block in page.split("```").skip(1).step_by(2) {
        match block.split_once('\n') {
            Some(("sh", commands)) => steps.push(Step {
                commands,
                output: "",
            }),
            Some(("text", output)) => {
                let step = steps.last_mut().filter(|step| step.output.is_empty());
                step.expect("commands before each output").output = output;
            }
            _ => panic!("this block is neither commands nor output: {block}"),
        }
    }
    steps
}

/// A free port that stays ours while its server is down.
///
/// The socket is bound but never listens. Linux then gives the port to no other test, yet lets a
/// server that sets `SO_REUSEADDR` listen on it, as all three on the page do.
fn reserve_port() -> Socket {
    let socket = Socket::new(Domain::IPV4, Type::STREAM, None).unwrap();
    socket.set_reuse_address(true).unwrap();
    let any_port = SocketAddr::from((Ipv4Addr::LOCALHOST, 0));
    socket.bind(&any_port.into()).unwrap();
    socket
}

/// The page with the reserved ports in place of its own.
fn page_on(reserved: &[Socket]) -> String {
    let port_of = |socket: &Socket| socket.local_addr().unwrap().as_socket().unwrap().port();
    // Whole numbers are replaced in one pass, since a new port such as 38080 may contain an old one.
    let pieces = PAGE.split_inclusive(|it: char| !it.is_ascii_digit());
    let moved = pieces.map(|piece| {
        let rest = piece.trim_start_matches(|it: char| it.is_ascii_digit());
        let number = &piece[..piece.len() - rest.len()];
        match PORTS.iter().position(|port| *port == number) {
            Some(index) => format!("{}{rest}", port_of(&reserved[index])),
            None => piece.to_owned(),
        }
    });
    moved.collect()
}

fn line_matches(shown: &str, printed: &str) -> bool {
    let Some((start, shown)) = shown.split_once(VARIES) else {
        return shown == printed;
    };
    printed.strip_prefix(start).is_some_and(|rest| {
        (0..=rest.len()).any(|skip| rest.get(skip..).is_some_and(|it| line_matches(shown, it)))
    })
}

fn lines_match(shown: &[String], printed: &[String]) -> bool {
    match (shown, printed) {
        ([first, shown @ ..], _) if first == VARIES => {
            (0..=printed.len()).any(|skip| lines_match(shown, &printed[skip..]))
        }
        ([first, shown @ ..], [line, printed @ ..]) => {
            line_matches(first, line) && lines_match(shown, printed)
        }
        _ => shown.is_empty() && printed.is_empty(),
    }
}

/// Runs of spaces count as one, because a table's padding depends on the values that vary.
fn output_matches(shown: &str, printed: &str) -> bool {
    let squeeze = |line: &str| line.split_whitespace().collect::<Vec<_>>().join(" ");
    let lines = |text: &str| text.lines().map(squeeze).collect::<Vec<_>>();
    lines_match(&lines(shown), &lines(printed))
}

/// The reader's shell. It leads a process group, so that dropping it also ends the servers.
struct Terminal {
    shell: Program,
    group: Pid,
}

impl Terminal {
    fn open(folder: &Path) -> Self {
        let longhold = Path::new(env!("CARGO_BIN_EXE_longhold"));
        let [nginx, ..] = ["nginx", "curl", "python3"].map(on_path);
        let mut path = vec![longhold.parent().unwrap().to_owned()];
        path.extend(env::split_paths(&env::var_os("PATH").unwrap_or_default()));
        path.push(nginx.parent().unwrap().to_owned());

        let mut command = Command::new(on_path("bash"));
        command.current_dir(folder).process_group(0);
        command.env("PATH", env::join_paths(path).unwrap());
        // The user's own .curlrc and longhold settings would change the output.
        command.env("HOME", folder);
        for (name, _) in env::vars_os() {
            if name.to_string_lossy().starts_with("LONGHOLD_") {
                command.env_remove(name);
            }
        }
        let mut shell = Program::start(&mut command);
        // If the test itself is killed, the shell's input closes, and this trap ends the group.
        shell.write_line("trap 'kill -KILL -- -$$' EXIT; echo $$");
        let group = Pid::from_raw(shell.read_line().unwrap().parse().unwrap());
        Self { shell, group }
    }

    /// Runs the commands to their end, and returns their standard output.
    fn paste(&mut self, commands: &str) -> String {
        self.shell.write_line(commands);
        self.shell.write_line(&format!("echo '{END_OF_OUTPUT}'"));
        let mut output = String::new();
        loop {
            let line = self.shell.read_line().expect("a shell that still runs");
            match line.strip_suffix(END_OF_OUTPUT) {
                Some(unfinished_line) => return output + unfinished_line,
                None => output += &format!("{line}\n"),
            }
        }
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        let _ = killpg(self.group, Signal::SIGKILL);
    }
}

#[test]
#[ignore = "needs nginx, curl and Python: run scripts/install-test-tools"]
fn each_command_prints_what_the_page_shows() {
    let reserved = PORTS.map(|_| reserve_port());
    let page = page_on(&reserved);
    let steps = steps(&page);
    assert!(steps.iter().any(|step| step.commands.contains("kill -9")));

    let folder = TempDir::new().unwrap();
    let mut terminal = Terminal::open(folder.path());
    for Step { commands, output } in steps {
        let printed = terminal.paste(commands);
        assert!(
            output_matches(output, &printed),
            "after\n{commands}\nthe page shows\n{output}\nbut the shell printed\n{printed}\n{}",
            terminal.paste("tail *.log")
        );
    }
    assert_eq!(terminal.paste("jobs -r"), "", "the page should clean up");
}

#[test]
fn output_may_differ_from_the_page_only_at_an_ellipsis() {
    let shown = "302 lh_….1\n…\n200\n";
    assert!(output_matches(shown, "302 lh_a.1\n200\n"));
    assert!(output_matches(shown, "302 lh_a.1\n302\n302\n200\n"));
    assert!(!output_matches(shown, "302 lh_a.2\n200\n"));
    assert!(!output_matches(shown, "302 lh_a.1\n504\n"));
    assert!(!output_matches(shown, "302 lh_a.1\n200\nmore\n"));
    assert!(!output_matches(shown, ""));
    assert!(!output_matches("", "an error\n"));
}
