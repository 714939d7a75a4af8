//! Running `longhold check`, and judging how a command ended.

use super::rig::assert_mentions;
use super::{Exit, Launch};

/// Connects to nothing, so a config may name any host.
pub fn check(config: impl AsRef<[u8]>) -> Exit {
    let launch = Launch::new(&["check", "--offline", "--config", "mine.toml"]);
    launch.file("mine.toml", config).run()
}

/// Also asks the config's servers and its admin listener, which must be the test's own.
pub fn check_online(config: impl AsRef<[u8]>) -> Exit {
    let launch = Launch::new(&["check", "--config", "mine.toml"]);
    launch.file("mine.toml", config).run()
}

/// A config in which `rest` begins on line 3.
pub fn config(rest: &str) -> String {
    format!("# A comment.\nupstream = 'http://api.test'\n{rest}\n")
}

#[track_caller]
pub fn assert_fails(exit: &Exit, parts: &[&str]) {
    assert!(exit.code.is_some_and(|code| code != 0), "{exit:?}");
    assert!(!exit.stderr.contains("panicked"), "{exit:?}");
    assert_mentions(&exit.stderr, parts);
}

#[track_caller]
pub fn assert_passes(exit: &Exit, parts: &[&str]) {
    assert_eq!(exit.code, Some(0), "{exit:?}");
    assert_mentions(&exit.stdout, parts);
}
