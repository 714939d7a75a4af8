//! Keeps the manual's table of keys, and the example file, in step with what is read.

use std::collections::BTreeSet;
use std::path::Path;

use super::source::Reader;
use super::{Config, Overrides};

const MANUAL: &str = include_str!("../../docs/config.md");
const EXAMPLE: &str = include_str!("../../config/longhold.toml");
/// Has every table, so that every key is asked for and has an effect.
const EVERY_TABLE: &str = "upstream = 'http://a'
    store = 'redis://a'
    [retry]
    [upstreams.NAME]
    servers = ['http://a']
    [limits]
    [admin]
    [page]
    [batch]
    path = '/batch'
    [webhooks]
    allow = ['http://a']
    secret = 'whsec_YWFhYWFhYWFhYWFhYWFhYWFhYWFhYWFh'
    [[client]]
    user_agent = 'a'
    [[route]]
    path = '/a'
    upstream = 'NAME'
    [route.callback]
    path = '/b'
    send = 'xml:a'
    receive = 'xml:a'
    secret = 'a'
    progress = 'xml:a'
    [route.callback.final_if]
    place = 'xml:a'
    values = ['a']
    [route.callback.signature]
    header = 'a'
    [route.callback.reply]
";

struct Row {
    key: &'static str,
    /// The manual's default, if that is a literal value.
    default: Option<&'static str>,
    needs_restart: bool,
}

fn rows() -> Vec<Row> {
    let code = |cell: &'static str| cell.strip_prefix('`')?.strip_suffix('`');
    let row = |line: &'static str| {
        let cells: Vec<_> = line.split('|').map(str::trim).collect();
        Some(Row {
            key: code(cells.get(1)?.trim_end_matches(" †"))?,
            default: code(cells[2]),
            needs_restart: cells[1].ends_with('†'),
        })
    };
    let (_, reference) = MANUAL.split_once("## Every key").unwrap();
    reference.lines().filter_map(row).collect()
}

fn with_file<T>(text: &str, work: impl FnOnce(&Path) -> T) -> T {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, text).unwrap();
    work(file.path())
}

fn load(text: &str) -> Config {
    with_file(text, |file| Config::load(Some(file), &Overrides::default())).unwrap()
}

/// Every key that the config reads, as the manual spells it. A key that routes inherit is listed
/// only at the top level.
fn keys_read() -> BTreeSet<String> {
    let read: BTreeSet<_> = with_file(EVERY_TABLE, |file| {
        let overrides = Overrides::default();
        let reader = Reader::open(Some(file), &overrides).unwrap();
        Config::read(&reader.top());
        let dotted = |key: &String| key.replace('[', "").replace("]]", ".").replace(']', ".");
        reader.keys.borrow().iter().map(dotted).collect()
    });
    let is_inherited = |key: &str| {
        let own = key
            .strip_prefix("route.")
            .or(key.strip_prefix("upstreams.NAME."));
        own.is_some_and(|it| read.contains(it))
    };
    read.iter()
        .filter(|key| !is_inherited(key))
        .cloned()
        .collect()
}

#[test]
fn the_manual_and_the_example_have_every_key_and_the_manual_no_other() {
    let listed: BTreeSet<_> = rows().iter().map(|row| row.key.to_owned()).collect();
    assert_eq!(listed, keys_read());
    for key in listed {
        let setting = format!("{} = ", key.rsplit('.').next().unwrap());
        let sets_it = |line: &str| {
            line.split(['#', '{', ','])
                .any(|it| it.trim_start().starts_with(&setting))
        };
        assert!(EXAMPLE.lines().any(sets_it), "the example lacks {key}");
    }
}

#[test]
fn writing_out_a_default_from_the_manual_changes_nothing() {
    for Row { key, default, .. } in rows() {
        let Some(default) = default else { continue };
        let base = EVERY_TABLE;
        let written = match key.rsplit_once('.') {
            None => format!("{key} = {default}\n{base}"),
            Some((table, key)) => {
                let (before, after) = base.split_once(&format!("[{table}]\n")).unwrap();
                format!("{before}[{table}]\n{key} = {default}\n{after}")
            }
        };
        assert_eq!(
            format!("{:?}", load(&written)),
            format!("{:?}", load(base)),
            "{key}"
        );
    }
}

#[test]
fn the_manual_marks_the_keys_that_need_a_restart() {
    let issued = rcgen::generate_simple_self_signed(["a".to_owned()]).unwrap();
    let mut changed = with_file(&issued.cert.pem(), |roots| {
        load(&format!(
            "upstream = 'http://b'\nstore = 'rediss+sentinel://b/c'\nstore_replicas = 1\nsentinel_password = 'b'
             store_ca = {roots:?}\nlease = '1s'\nhistory = '1d'
             concurrency_scope = 'node'\nlisten = '127.0.0.1:1'\nthreads = 1\npending_path = '/b'
             header_case = 'preserve'\nlog_format = 'json'\naccess_log = true\nconcurrency = 1\nlimits.disk = '1GiB'"
        ))
    });
    let kept = changed.succeed(&load(EVERY_TABLE)).unwrap();
    let marked = rows().into_iter().filter(|row| row.needs_restart);
    assert_eq!(
        BTreeSet::from_iter(kept),
        marked.map(|row| row.key).collect()
    );
}
