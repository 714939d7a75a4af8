//! Turns paths into endpoints, by putting `*` in place of their ids.

use std::collections::{BTreeSet, HashSet};

use crate::config::{ANY_SEGMENT, normal_path};

const MOST_SEGMENTS: usize = 10;
const LONGEST_WORD: usize = 40;
/// Once this many words have been seen in one place of otherwise equal paths, they count as ids.
const WORDS_BEFORE_FOLDING: usize = 20;
const MOST_PATTERNS: usize = 1000;

/// The endpoints whose ids look like words, such as the names in `/users/*/export`.
#[derive(Default)]
pub struct Patterns(HashSet<String>);

/// Folds each segment that is an id by its look, and leaves out those of a very deep path.
pub fn without_ids(path: &str) -> String {
    let path = normal_path(path);
    let segments = path
        .split('/')
        .filter(|it| !it.is_empty())
        .take(MOST_SEGMENTS);
    let folded = segments.map(|it| if is_word(it) { it } else { ANY_SEGMENT });
    format!("/{}", Vec::from_iter(folded).join("/"))
}

/// True of `v2beta1` and `report.csv`, and not of `17`, `inv_8f3k` or an address.
fn is_word(segment: &str) -> bool {
    let digits = segment.bytes().filter(u8::is_ascii_digit).count();
    let pairs = segment.as_bytes().windows(2);
    let digits_within = pairs.filter(|it| it[0].is_ascii_digit() && it[1].is_ascii_alphabetic());
    segment.len() <= LONGEST_WORD
        && (segment.chars()).all(|it| it.is_alphanumeric() || "-_.:$~".contains(it))
        && (segment.trim_start_matches('.').split(['.', ':']).next())
            .is_some_and(|stem| stem.contains(char::is_alphabetic))
        && digits <= 2
        && digits_within.count() < 2
}

impl Patterns {
    pub fn fold(&self, mut path: String) -> String {
        while let Some(folded) = (!self.0.is_empty())
            .then(|| {
                candidates(&path)
                    .map(|it| it.0)
                    .find(|it| self.0.contains(it))
            })
            .flatten()
        {
            path = folded;
        }
        path
    }

    /// Adds a pattern if `new` differs from enough of the `known` paths in one segment. Returns whether it did.
    pub fn learn<'a>(&mut self, new: &str, known: impl Iterator<Item = &'a str> + Clone) -> bool {
        let is_common = |(pattern, at): &(String, usize)| {
            let (before, after) = (&pattern[..*at], &pattern[at + ANY_SEGMENT.len()..]);
            let word_in = |path: &'a str| path.strip_prefix(before)?.strip_suffix(after);
            let words = known
                .clone()
                .filter_map(word_in)
                .filter(|it| !it.contains('/'));
            BTreeSet::from_iter(words).len() >= WORDS_BEFORE_FOLDING
        };
        let found = (self.0.len() < MOST_PATTERNS).then(|| candidates(new).find(is_common));
        found
            .flatten()
            .is_some_and(|(pattern, _)| self.0.insert(pattern))
    }
}

/// `path` with one more segment folded, and where that is. The names of an API's own collections must not
/// be taken for ids, so a word counts only after a plural, or between two other words.
fn candidates(path: &str) -> impl Iterator<Item = (String, usize)> {
    let starts = path.match_indices('/').map(|(at, _)| at + 1).skip(1);
    starts.filter_map(move |at| {
        let (before, rest) = path.split_at(at);
        let (word, after) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
        let may_be_id = before.ends_with("s/") || after.contains(char::is_alphabetic);
        (may_be_id && word != ANY_SEGMENT).then(|| ([before, ANY_SEGMENT, after].concat(), at))
    })
}

#[cfg(test)]
mod tests {
    use super::without_ids;

    #[test]
    fn ids_are_folded_and_words_are_kept() {
        for (path, endpoint) in [
            ("/", "/"),
            ("/users/7/export/", "/users/*/export"),
            (
                "/api/v2beta1/oauth2/2fa/report.csv",
                "/api/v2beta1/oauth2/2fa/report.csv",
            ),
            (
                "/o/3f2504e0-4f89-11d3-9a0c-0305e82c3301/o/inv_8f3k",
                "/o/*/o/*",
            ),
            ("/by/ann%40example.com/2026-03-01/7.pdf/1.5", "/by/*/*/*/*"),
            (
                "/caf%C3%A9;jsessionid=secret/things:search/:x",
                "/café/things:search/*",
            ),
            ("/a%0Ab/%1B[31m/%22/{x}", "/*/*/*/*"),
            ("/a/b/c/d/e/f/g/h/i/j/k/l", "/a/b/c/d/e/f/g/h/i/j"),
        ] {
            assert_eq!(without_ids(path), endpoint);
        }
    }
}
