//! A path prefix of whole segments, in which `*` stands for any one segment.

use std::borrow::Cow;
use std::fmt;
use std::str::FromStr;

use crate::message::{escape, url};

pub const ANY_SEGMENT: &str = "*";

/// The default matches every path.
#[derive(Clone, Debug, Default)]
pub struct PathPattern {
    /// With no trailing slash.
    prefix: String,
    has_wildcard: bool,
}

impl PathPattern {
    /// For a path that is already in its normal form.
    pub(super) fn literal(path: &str) -> PathPattern {
        PathPattern {
            prefix: path.into(),
            has_wildcard: false,
        }
    }

    pub fn as_str(&self) -> &str {
        match self.prefix.as_str() {
            "" => "/",
            prefix => prefix,
        }
    }

    pub fn has_wildcard(&self) -> bool {
        self.has_wildcard
    }

    /// `path` should be as [`normal_path`] gives it.
    pub fn covers(&self, path: &str) -> bool {
        if !self.has_wildcard {
            let rest = path.strip_prefix(&self.prefix);
            let ends_segment = |rest: &str| rest.is_empty() || rest.starts_with('/');
            return self.prefix.is_empty() || rest.is_some_and(ends_segment);
        }
        let mut segments = path.split('/');
        self.prefix.split('/').all(|wanted| {
            (segments.next())
                .is_some_and(|it| it == wanted || (wanted == ANY_SEGMENT && !it.is_empty()))
        })
    }
}

impl FromStr for PathPattern {
    /// What is wrong with the text, to follow its name in a sentence.
    type Err = String;

    fn from_str(text: &str) -> Result<PathPattern, String> {
        if !text.starts_with('/') || text.contains(['?', '#']) {
            return Err(format!(
                r#"must be a path prefix with no query, such as "/reports" or "/users/*/export", not {text:?}"#
            ));
        }
        let is_placeholder = |it: &str| it.contains(['{', '}', '<', '>']);
        if let Some(placeholder) = text.split('/').find(|it| is_placeholder(it)) {
            let segments = text.split('/');
            let meant = segments.map(|it| if is_placeholder(it) { ANY_SEGMENT } else { it });
            return Err(format!(
                "has {placeholder:?}, which would be taken literally; use `*` for any one segment, as in {:?}",
                Vec::from_iter(meant).join("/")
            ));
        }
        if let Some(partial) = (text.split('/')).find(|it| it.contains('*') && *it != ANY_SEGMENT) {
            return Err(format!(
                "has {partial:?}, but `*` stands only for one whole segment; a path already matches all below it"
            ));
        }
        let prefix = normal_path(text).trim_end_matches('/').to_owned();
        Ok(PathPattern {
            has_wildcard: prefix.split('/').any(|it| it == ANY_SEGMENT),
            prefix,
        })
    }
}

impl fmt::Display for PathPattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.as_str())
    }
}

/// The path as servers commonly read it, so that another spelling does not get past a route.
pub fn normal_path(path: &str) -> Cow<'_, str> {
    let odd = |pair: &[u8]| {
        matches!(
            pair,
            [_, b'%' | b';' | b'\\' | escape::LEAD] | b"//" | b"/."
        )
    };
    if !path.as_bytes().windows(2).any(odd) {
        return Cow::Borrowed(path);
    }
    let decoded = url::decoded(path);
    let decoded = String::from_utf8_lossy(&decoded);
    let mut segments = Vec::new();
    for segment in decoded.split(['/', '\\']) {
        match segment.split(';').next().unwrap_or_default() {
            "" | "." => {}
            ".." => drop(segments.pop()),
            name => segments.push(name),
        }
    }
    Cow::Owned(format!("/{}", segments.join("/")))
}

#[cfg(test)]
mod tests {
    use super::{PathPattern, normal_path};

    #[test]
    fn other_spellings_of_a_path_have_one_normal_form() {
        for path in [
            "/reports/7",
            "//reports//7",
            "/%72eports%2F7",
            "/public/../reports/./7",
            "/public/%2e%2e/reports/7",
            "/public/..;/reports;v=1/7",
            "/public\\..\\reports/7",
            "/../../reports/7",
        ] {
            assert_eq!(normal_path(path), "/reports/7", "{path}");
        }
    }

    #[test]
    fn a_star_stands_for_exactly_one_segment() {
        let pattern: PathPattern = "/users/*/export/".parse().unwrap();
        for path in [
            "/users/7/export",
            "/users/a.b/export/",
            "/users/7/export/csv",
        ] {
            assert!(pattern.covers(path), "{path}");
        }
        for path in [
            "/users/export",
            "/users//export",
            "/users/7/8/export",
            "/users/7/exports",
            "/users/7",
            "*",
        ] {
            assert!(!pattern.covers(path), "{path}");
        }
    }
}
