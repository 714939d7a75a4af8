//! The words of the pages: the built-in ones, and an operator's file that replaces them.

use std::collections::BTreeSet;
use std::path::Path;

use serde::Deserialize;
use toml::Table;

use super::file::{self, Entry};
use super::source::nearest;

pub const BUILT_IN_WORDS: &str = include_str!("../../config/words.toml");
const LONGEST_TEXT: usize = 2000;

/// `config/words.toml` says what each is for.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Words {
    pub queued_title: String,
    pub next_in_queue: String,
    pub one_ahead: String,
    pub many_ahead: String,
    pub rate_limited: String,
    pub down_title: String,
    pub down: String,
    pub paused_title: String,
    pub paused: String,
    pub retrying_title: String,
    pub retrying: String,
    pub running_title: String,
    pub running: String,
    pub awaiting_title: String,
    pub awaiting: String,
    pub ready_title: String,
    pub ready: String,
    pub disconnected_title: String,
    pub disconnected: String,
    pub done_of_total: String,
    pub done: String,
    pub almost_done: String,
    pub seconds_left: String,
    pub minutes_left: String,
    pub hours_left: String,
    pub come_back: String,
    pub come_back_link: String,
    pub cancel: String,
    pub open_result: String,
    pub try_again: String,
    pub go_back: String,
    pub support: String,
    pub reference: String,
    pub failed_title: String,
    pub cancelled_title: String,
    pub cancelled: String,
    pub unreachable: String,
    pub broken: String,
    pub timed_out: String,
    pub busy: String,
    pub unavailable: String,
    pub interrupted: String,
    pub lost: String,
    pub answer_too_large: String,
    pub request_too_large: String,
    pub not_found: String,
    pub refused: String,
    pub can_repeat: String,
    pub can_resend: String,
    pub may_have_run: String,
    pub not_cancelled: String,
    pub damaged_title: String,
    pub damaged: String,
    pub expired_title: String,
    pub expired: String,
    pub begin_again: String,
    pub private_title: String,
    pub private: String,
}

impl Default for Words {
    fn default() -> Words {
        Words::of(built_in())
    }
}

impl Words {
    /// Also returns the keys that the file lacks, which keep their built-in words. So a file still works
    /// with a release that has more.
    pub(super) fn read(path: &Path) -> Result<(Words, Vec<String>), String> {
        let (mut words, file) = (built_in(), file::parse(path)?);
        let mut missing = BTreeSet::from_iter(words.keys().cloned());
        let fault = |entry: &Entry| {
            let cause = replace(&mut words, &mut missing, entry).err()?;
            let (file, key) = (path.display(), entry.key.escape_debug());
            Some(format!("{file}:{}: `{key}` {cause}", entry.line))
        };
        let faults = Vec::from_iter(file.entries().into_iter().flatten().filter_map(fault));
        match faults.is_empty() {
            true => Ok((Words::of(words), missing.into_iter().collect())),
            false => Err(faults.join("\n")),
        }
    }

    fn of(table: Table) -> Words {
        table.try_into().expect("it has the built-in keys")
    }
}

fn built_in() -> Table {
    BUILT_IN_WORDS.parse().expect("the built-in words are TOML")
}

fn replace(words: &mut Table, missing: &mut BTreeSet<String>, entry: &Entry) -> Result<(), String> {
    let key = entry.key.to_lowercase();
    let Some(old) = words.get(&key).and_then(|it| it.as_str()) else {
        let nearest = nearest(&key, words.keys().map(String::as_str)).unwrap_or_default();
        return Err(format!(
            "is not one of the words; the nearest is `{nearest}`"
        ));
    };
    let (text, wanted) = (entry.value.text("text")?, placeholders(old));
    if !missing.remove(&key) {
        Err("is set twice".into())
    } else if !(1..=LONGEST_TEXT).contains(&text.len()) {
        Err(format!("must have from 1 to {LONGEST_TEXT} bytes"))
    } else if placeholders(text) == wanted {
        words.insert(key, text.into());
        Ok(())
    } else if wanted.is_empty() {
        Err("takes no name in braces".into())
    } else {
        let wanted = wanted.join(" and ");
        Err(format!(
            "must have {wanted} once, and no other name in braces"
        ))
    }
}

/// Each `{name}`, in alphabetical order.
fn placeholders(text: &str) -> Vec<&str> {
    let whole = |(at, _)| Some(&text[at..=at + text[at..].find('}')?]);
    let mut names = Vec::from_iter(text.match_indices('{').filter_map(whole));
    names.sort_unstable();
    names
}
