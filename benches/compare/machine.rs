//! What the benchmark needs from the machine: cores, descriptors and the outside programs.

use std::{fs, path::PathBuf, process::Command};

use anyhow::{Context, Result, ensure};
use nix::sched::{CpuSet, sched_getaffinity, sched_setaffinity};
use nix::unistd::Pid;

/// Descriptors for both ends of 8,000 held requests, which is also what HAProxy asks for that many.
const FILES_NEEDED: u64 = 18_000;

/// The name to print, the program, and the flag that makes it print its version.
const TOOLS: [(&str, &str, &str); 5] = [
    ("nginx", "nginx", "-v"),
    ("HAProxy", "haproxy", "-v"),
    ("Varnish", "varnishd", "-V"),
    ("Redis", "redis-server", "--version"),
    ("wrk", "wrk", "-v"),
];

pub struct Machine {
    /// Runs the clients and the origin.
    pub load_core: usize,
    pub proxy_core: usize,
    /// For a proxy's second thread: a free core if there is one, or else the load's.
    pub second_core: usize,
    pub description: String,
}

impl Machine {
    /// Raises the file limit, which children inherit, and pins the calling thread to the load core.
    pub fn prepare() -> Result<Self> {
        let files = rlimit::increase_nofile_limit(4 * FILES_NEEDED)?;
        ensure!(
            files >= FILES_NEEDED,
            "the file limit is {files}, and the benchmark needs {FILES_NEEDED}: see `ulimit -Hn`"
        );

        let this_thread = Pid::from_raw(0);
        let allowed = sched_getaffinity(this_thread)?;
        let cores: Vec<usize> = (0..CpuSet::count())
            .filter(|&core| allowed.is_set(core) == Ok(true))
            .collect();
        ensure!(cores.len() >= 2, "the benchmark needs two cores");
        let mut load = CpuSet::new();
        load.set(cores[0])?;
        sched_setaffinity(this_thread, &load)?;

        Ok(Self {
            load_core: cores[0],
            proxy_core: cores[1],
            second_core: *cores.get(2).unwrap_or(&cores[0]),
            description: describe(cores.len())?,
        })
    }
}

/// Finds an outside program, also in the sbin directories that a user's PATH often lacks.
pub fn program(name: &str) -> Result<PathBuf> {
    let path = std::env::var_os("PATH").unwrap_or_default();
    std::env::split_paths(&path)
        .chain(["/usr/sbin".into(), "/usr/local/sbin".into()])
        .map(|directory| directory.join(name))
        .find(|candidate| candidate.is_file())
        .with_context(|| format!("{name} is not installed: run scripts/install-test-tools"))
}

/// The value of a `name: value` line in a file under /proc.
pub fn proc_field(file: &str, name: &str) -> Result<String> {
    fs::read_to_string(file)?
        .lines()
        .filter_map(|line| line.split_once(':'))
        .find(|(key, _)| key.trim() == name)
        .map(|(_, value)| value.trim().to_owned())
        .with_context(|| format!("{file} has no {name}"))
}

/// Like [`proc_field`], for a size, which /proc gives in KiB.
pub fn proc_kib(file: &str, name: &str) -> Result<f64> {
    Ok(proc_field(file, name)?.trim_end_matches(" kB").parse()?)
}

fn describe(cores: usize) -> Result<String> {
    let model = proc_field("/proc/cpuinfo", "model name")
        .unwrap_or_else(|_| std::env::consts::ARCH.to_owned());
    let gib = proc_kib("/proc/meminfo", "MemTotal")? / (1024.0 * 1024.0);
    let kernel = fs::read_to_string("/proc/sys/kernel/osrelease")?;
    let mut line = format!(
        "{model}, {cores} cores, {gib:.0} GiB, Linux {}; longhold {}",
        kernel.trim(),
        env!("CARGO_PKG_VERSION")
    );
    if cfg!(debug_assertions) {
        line += " (debug build)";
    }
    for (label, name, flag) in TOOLS {
        line += &format!(", {label} {}", version(name, flag)?);
    }
    Ok(line)
}

fn version(name: &str, flag: &str) -> Result<String> {
    let output = Command::new(program(name)?).arg(flag).output()?;
    String::from_utf8_lossy(&[output.stdout, output.stderr].concat())
        .split(|c: char| !c.is_ascii_digit() && c != '.')
        .find(|word| word.contains('.'))
        .map(str::to_owned)
        .with_context(|| format!("`{name} {flag}` printed no version"))
}
