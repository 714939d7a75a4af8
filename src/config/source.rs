//! Finds each key's value and remembers where it was written, so that a fault can say where.

use std::cell::RefCell;
use std::collections::HashMap;
use std::fmt::Display;
use std::path::{Path, PathBuf};

use http::HeaderName;

use super::file::{self, Entry, Value};
use super::values;

/// Keys that an operator may well look for on a route.
const UPSTREAM_KEYS: [&str; 4] = ["servers", "server_concurrency", "rate", "health_path"];

/// Flags and environment variables, which take precedence over the file.
#[derive(Clone, Default)]
pub struct Overrides {
    /// Keys as their variables spell them, such as `admin_listen`, each set by a flag of that name.
    pub flags: Vec<(&'static str, String)>,
    pub variables: HashMap<String, String>,
}

#[derive(Debug, thiserror::Error)]
#[error("{}", .0.join("\n"))]
pub struct ConfigError(Vec<String>);

pub struct Reader<'a> {
    overrides: &'a Overrides,
    file: Option<&'a Path>,
    top: Value,
    /// Each fault with its line number, for sorting.
    faults: RefCell<Vec<(usize, String)>>,
    warnings: RefCell<Vec<String>>,
    /// Every key that was asked for, prefixed with the title of its table.
    #[cfg(test)]
    pub keys: RefCell<Vec<String>>,
}

/// One table of the file.
pub struct Section<'a> {
    reader: &'a Reader<'a>,
    entries: &'a [Entry],
    title: String,
    line: usize,
    /// The prefix of this table's environment variables, if it has any.
    variable_prefix: Option<String>,
    /// The table that encloses this one.
    parent: Option<&'a Section<'a>>,
    inherits: bool,
    known: RefCell<Vec<&'static str>>,
}

/// Where a value was written.
enum Origin {
    Line(usize),
    Override(String),
}

impl<'a> Reader<'a> {
    pub fn open(file: Option<&'a Path>, overrides: &'a Overrides) -> Result<Self, ConfigError> {
        let top = match file {
            Some(file) => file::parse(file).map_err(|fault| ConfigError(vec![fault]))?,
            None => Value::Table(Vec::new()),
        };
        Ok(Reader {
            overrides,
            file,
            top,
            faults: RefCell::default(),
            warnings: RefCell::default(),
            #[cfg(test)]
            keys: RefCell::default(),
        })
    }

    pub fn top(&self) -> Section<'_> {
        Section {
            reader: self,
            entries: self.top.entries().unwrap_or_default(),
            title: String::new(),
            line: 0,
            variable_prefix: Some("LONGHOLD_".into()),
            parent: None,
            inherits: false,
            known: RefCell::default(),
        }
    }

    /// The warnings, if there was no fault.
    pub fn finish(self) -> Result<Vec<String>, ConfigError> {
        let mut faults = self.faults.into_inner();
        if faults.is_empty() {
            return Ok(self.warnings.into_inner());
        }
        // A faulty top-level value is reported once for each route that inherits it.
        faults.sort();
        faults.dedup();
        Err(ConfigError(faults.into_iter().map(|it| it.1).collect()))
    }

    fn describe(&self, origin: &Origin, cause: impl Display) -> String {
        match (origin, self.file) {
            (Origin::Override(name), _) => format!("{name}: {cause}"),
            (Origin::Line(_), None) => cause.to_string(),
            (Origin::Line(0), Some(file)) => format!("{}: {cause}", file.display()),
            (Origin::Line(line), Some(file)) => format!("{}:{line}: {cause}", file.display()),
        }
    }

    fn fault(&self, origin: &Origin, cause: impl Display) {
        let order = match origin {
            Origin::Line(line @ 1..) => *line,
            _ => usize::MAX,
        };
        let fault = self.describe(origin, cause);
        self.faults.borrow_mut().push((order, fault));
    }
}

impl<'a> Section<'a> {
    /// `None` if the key is not set, or if its value is at fault.
    pub fn get<T>(
        &self,
        key: &'static str,
        parse: impl Fn(&Value) -> Result<T, String>,
    ) -> Option<T> {
        self.known.borrow_mut().push(key);
        #[cfg(test)]
        (self.reader.keys.borrow_mut()).push(format!("{}{key}", self.title));
        let (parsed, origin) = self.with_value(key, &parse)?;
        let fault = |cause| self.reader.fault(&origin, format!("`{key}` {cause}"));
        parsed.map_err(fault).ok()
    }

    pub fn list<T>(
        &self,
        key: &'static str,
        parse: impl Fn(&Value) -> Result<T, String>,
    ) -> Option<Vec<T>> {
        self.get(key, |value| value.items(&parse))
    }

    /// Whether the key has a value here or by inheritance, even a faulty one.
    pub fn has(&self, key: &str) -> bool {
        self.with_value(key, &|_| ()).is_some()
    }

    /// Takes `env:NAME` from the environment. No error repeats the value.
    pub fn secret(&self, value: &Value) -> Result<String, String> {
        let text = value.text("text").map_err(|_| "must be text, in quotes")?;
        let secret = match variable_in(text) {
            Some(name) => (self.reader.overrides.variables.get(name))
                .ok_or(format!("names the variable {name}, which is not set"))?
                .trim(),
            None => text,
        };
        (!secret.is_empty())
            .then(|| secret.into())
            .ok_or("is empty".into())
    }

    /// A table of header names and their values. A fault has its own entry's line, and repeats no value.
    pub fn headers<T>(
        &self,
        key: &'static str,
        example: &str,
        parse: impl Fn(&HeaderName, &Value) -> Result<T, String>,
    ) -> Vec<(HeaderName, T)> {
        let read = |value: &Value| {
            let entries = value
                .entries()
                .ok_or(format!("must be a table such as {example}"))?;
            let mut headers = Vec::<(HeaderName, T)>::new();
            for Entry {
                key: name,
                line,
                value,
            } in entries
            {
                let header = match values::header_name(name) {
                    None => Err("is no header name".into()),
                    Some(it) if headers.iter().any(|known| known.0 == it) => {
                        Err("is there twice".into())
                    }
                    Some(it) => parse(&it, value).map(|value| (it, value)),
                };
                let fault = |cause| format!("in `{key}`, {name:?} {cause}");
                headers.extend(
                    header.map_err(|cause| self.reader.fault(&Origin::Line(*line), fault(cause))),
                );
            }
            Ok(headers)
        };
        self.get(key, read).unwrap_or_default()
    }

    /// Whether this is a route or a named upstream, whose defaults are at the top level.
    pub fn inherits(&self) -> bool {
        self.inherits
    }

    /// This table if it sets `key` itself, or else the one that it inherits from.
    pub fn owner_of(&self, key: &str) -> &Section<'a> {
        let parent = self.parent.filter(|_| self.inherits && !self.has_own(key));
        parent.unwrap_or(self)
    }

    pub fn has_own(&self, key: &str) -> bool {
        self.entry(key).is_some()
    }

    /// A path in the config file is relative to that file; one in a flag or a variable is not.
    pub fn resolve(&self, value: &Value, path: &str) -> PathBuf {
        let file = self
            .reader
            .file
            .filter(|_| !matches!(value, Value::Typed(_)));
        let folder = file.and_then(Path::parent);
        folder.unwrap_or(Path::new("")).join(path)
    }

    pub fn table(&'a self, key: &'static str) -> Section<'a> {
        self.known.borrow_mut().push(key);
        let entry = self.entry(key);
        let within = match self.title.trim_matches(['[', ']']) {
            _ if self.inherits => "route.".into(),
            "" => String::new(),
            title => format!("{title}."),
        };
        let mut section = self.child(format!("[{within}{key}]"), entry);
        let prefix = self.variable_prefix.as_ref();
        section.variable_prefix = prefix.map(|it| format!("{it}{}_", key.to_uppercase()));
        section
    }

    pub fn tables(&'a self, key: &'static str) -> Vec<Section<'a>> {
        self.known.borrow_mut().push(key);
        let child = |entry| self.child(format!("[[{key}]]"), Some(entry));
        match self.entry(key).map(|entry| &entry.value) {
            None => Vec::new(),
            Some(Value::List(entries)) => entries.iter().map(child).collect(),
            Some(_) => {
                self.fault(key, format!("write each `{key}` under its own [[{key}]]"));
                Vec::new()
            }
        }
    }

    /// Each `[key.NAME]`, with its name.
    pub fn named_tables(&'a self, key: &'static str) -> Vec<(&'a str, Section<'a>)> {
        self.known.borrow_mut().push(key);
        let value = self.entry(key).map(|it| it.value.entries());
        let is_named = |entry: &Entry| entry.value.entries().is_some();
        let Some(entries) = value
            .unwrap_or(Some(&[]))
            .filter(|it| it.iter().all(is_named))
        else {
            self.fault(
                key,
                format!("write each of `{key}` under its own [{key}.NAME]"),
            );
            return Vec::new();
        };
        let table = |(index, entry): (usize, &'a Entry)| {
            let section = self.child(format!("[{key}.{}]", entry.key.escape_debug()), Some(entry));
            if entries[..index].iter().any(|it| it.is_named(&entry.key)) {
                section.fault(
                    "",
                    format!("{} is there twice, in another letter case", section.title),
                );
            }
            (&*entry.key, section)
        };
        entries.iter().enumerate().map(table).collect()
    }

    /// From here on, keys that are not set take their values from the top level.
    pub fn inherit(&mut self) {
        self.inherits = true;
    }

    /// Reports a fault where `key` is set, or else at the section's heading.
    pub fn fault(&self, key: &str, cause: impl Display) {
        self.reader.fault(&self.origin_of(key), cause);
    }

    pub fn warn(&self, key: &str, cause: impl Display) {
        let warning = self.reader.describe(&self.origin_of(key), cause);
        self.reader.warnings.borrow_mut().push(warning);
    }

    /// Call this once every key has been asked for.
    pub fn reject_unknown_keys(&self) {
        let known = self.known.borrow();
        for (index, Entry { key, line, .. }) in self.entries.iter().enumerate() {
            let origin = Origin::Line(*line);
            if !known.iter().any(|it| it.eq_ignore_ascii_case(key)) {
                let within = if self.title.is_empty() { "" } else { " in " };
                let (title, advice) = (&self.title, self.advise(&key.to_lowercase()));
                let key = key.escape_debug();
                let cause = format!("unknown key `{key}`{within}{title}; {advice}");
                self.reader.fault(&origin, cause);
            } else if self.entries[..index].iter().any(|it| it.is_named(key)) {
                self.reader.fault(&origin, format!("`{key}` is set twice"));
            }
        }
    }

    fn advise(&self, key: &str) -> String {
        if let Some(parent) = self.parent.filter(|it| it.known.borrow().contains(&key)) {
            return match &*parent.title {
                _ if parent.inherits => format!("it belongs to the route, above {}", self.title),
                "" => "it belongs at the top of the file, above the first table".into(),
                title => format!("it belongs in {title}"),
            };
        }
        if UPSTREAM_KEYS.contains(&key) {
            return r#"it belongs in an [upstreams.NAME], which a route uses as upstream = "NAME""#
                .into();
        }
        let nearest = nearest(key, self.known.borrow().iter().copied());
        format!("the nearest is `{}`", nearest.unwrap_or_default())
    }

    fn child(&'a self, title: String, entry: Option<&'a Entry>) -> Section<'a> {
        let line = entry.map_or(0, |entry| entry.line);
        let entries = entry.map_or(Some(&[][..]), |entry| entry.value.entries());
        if entries.is_none() {
            let cause = format!("expected a table, written under {title}");
            self.reader.fault(&Origin::Line(line), cause);
        }
        Section {
            reader: self.reader,
            entries: entries.unwrap_or_default(),
            title,
            line,
            variable_prefix: None,
            parent: Some(self),
            inherits: false,
            known: RefCell::default(),
        }
    }

    fn entry(&self, key: &str) -> Option<&'a Entry> {
        self.entries.iter().find(|entry| entry.is_named(key))
    }

    fn origin_of(&self, key: &str) -> Origin {
        let found = self.with_value(key, &|_| ());
        found.map_or(Origin::Line(self.line), |((), origin)| origin)
    }

    fn with_value<T>(&self, key: &str, read: &dyn Fn(&Value) -> T) -> Option<(T, Origin)> {
        if let Some((name, text)) = self.overridden(key) {
            return Some((read(&Value::Typed(text.clone())), Origin::Override(name)));
        }
        match self.entry(key) {
            Some(entry) => Some((read(&entry.value), Origin::Line(entry.line))),
            None => self.parent.filter(|_| self.inherits)?.with_value(key, read),
        }
    }

    fn overridden(&self, key: &str) -> Option<(String, &String)> {
        let Overrides { flags, variables } = self.reader.overrides;
        let variable = format!("{}{}", self.variable_prefix.as_ref()?, key.to_uppercase());
        let is_its_flag = |name: &str| variable["LONGHOLD_".len()..].eq_ignore_ascii_case(name);
        if let Some((name, text)) = flags.iter().find(|(name, _)| is_its_flag(name)) {
            return Some((format!("--{}", name.replace('_', "-")), text));
        }
        let text = variables.get(&variable).filter(|text| !text.is_empty())?;
        Some((variable, text))
    }
}

/// The name in `env:NAME`.
pub fn variable_in(text: &str) -> Option<&str> {
    let (kind, name) = text.split_once(':')?;
    kind.eq_ignore_ascii_case("env").then(|| name.trim())
}

pub fn nearest<'a>(word: &str, known: impl Iterator<Item = &'a str>) -> Option<&'a str> {
    let likeness = |other: &str| strsim::jaro_winkler(word, other);
    known.max_by(|a, b| likeness(a).total_cmp(&likeness(b)))
}
