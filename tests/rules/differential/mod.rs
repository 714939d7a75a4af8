//! Plays one seeded sequence of operations on two stores, and compares all that clients and the
//! upstream see of each.
//!
//! `TEST_SEEDS=500` plays more seeds, and `TEST_SEEDS=17..18` plays only the one that has failed.

mod cases;
mod crash;
mod faults;
#[allow(dead_code)]
#[path = "../../support/journal.rs"]
mod journal;
mod messages;
mod operation;
mod process;
#[allow(dead_code)]
#[path = "../../support/redis.rs"]
mod redis_server;
mod relay;
mod site;
mod webhooks;
mod world;

use std::fmt::Write;
use std::ops::Range;
use std::time::Duration;

use operation::{Scenario, Script};
use site::Site;
use world::Transcript;

const PATIENCE: Duration = Duration::from_secs(30);

#[test]
fn memory_and_sqlite_look_the_same() {
    assert_same(&Site::memory(), &Site::sqlite(), seeds(30), Scenario::Plain);
    assert_same(
        &Site::memory(),
        &Site::sqlite(),
        seeds(10),
        Scenario::Dispatch,
    );
}

#[test]
#[ignore = "needs redis-server"]
fn memory_and_redis_look_the_same() {
    assert_same(&Site::memory(), &Site::redis(), seeds(6), Scenario::Plain);
}

#[test]
#[ignore = "needs redis-server"]
fn memory_and_redis_choose_the_same_jobs_and_servers() {
    assert_same(
        &Site::memory(),
        &Site::redis(),
        seeds(8),
        Scenario::Dispatch,
    );
}

#[test]
#[ignore = "needs redis-server"]
fn two_nodes_on_redis_look_like_one_in_memory() {
    assert_same(
        &Site::memory(),
        &Site::redis(),
        seeds(3),
        Scenario::TwoNodes,
    );
}

/// The memory store is left out, since it promises nothing after a crash.
#[test]
#[ignore = "needs redis-server"]
fn sqlite_and_redis_look_the_same_across_crashes() {
    assert_same(&Site::sqlite(), &Site::redis(), seeds(6), Scenario::Crashes);
}

#[test]
#[ignore = "needs redis-server"]
fn every_store_resumes_trickles_and_sends_webhooks_alike() {
    let (memory, sqlite, redis) = (Site::memory(), Site::sqlite(), Site::redis());
    let mut seen = Vec::new();
    for seed in seeds(3) {
        for (one, other, scenario) in [
            (&memory, &sqlite, Scenario::Plain),
            (&memory, &redis, Scenario::TwoNodes),
            (&sqlite, &redis, Scenario::Crashes),
        ] {
            seen.extend(assert_same_on(
                one,
                other,
                &Script::new(seed, scenario).with_ways_back(),
            ));
        }
    }
    for event in [
        "from Resume",
        "follows its redirect",
        "after 2 failures",
        "and 1 calls",
        "delivered: Some(false)",
        "joined by \"client-",
    ] {
        assert!(
            seen.iter().any(|it| it.contains(event)),
            "no client {event}"
        );
    }
}

fn seeds(usual_count: u64) -> Range<u64> {
    let Ok(text) = std::env::var("TEST_SEEDS") else {
        return 0..usual_count;
    };
    let (first, end) = text.split_once("..").unwrap_or(("0", &text));
    let number = |it: &str| it.parse().expect("TEST_SEEDS is COUNT or FIRST..END");
    number(first)..number(end)
}

fn assert_same(one: &Site, other: &Site, seeds: Range<u64>, scenario: Scenario) {
    for seed in seeds {
        assert_same_on(one, other, &Script::new(seed, scenario));
    }
}

/// Returns all that was seen.
fn assert_same_on(one: &Site, other: &Site, script: &Script) -> Vec<String> {
    let transcripts = [one, other].map(|site| (site, world::play(site, script)));
    if let Some(report) = describe_difference(script, &transcripts) {
        panic!("{report}");
    }
    for (site, Transcript { leftovers, .. }) in &transcripts {
        assert!(
            leftovers.is_empty(),
            "{script}\nthey leave this in {site}: {leftovers:?}"
        );
    }
    transcripts[0].1.seen.concat()
}

/// Lists the operations up to the first that looked different, each with what was seen.
fn describe_difference(script: &Script, transcripts: &[(&Site, Transcript); 2]) -> Option<String> {
    let [(_, one), (_, other)] = transcripts;
    let at = (one.seen.iter().zip(&other.seen)).position(|(one, other)| one != other)?;
    let mut report = String::new();
    for (index, operation) in script.operations[..=at].iter().enumerate() {
        writeln!(report, "{index}: {operation:?}").unwrap();
        if index < at {
            writeln!(report, "      {}", one.seen[index].join("; ")).unwrap();
        }
    }
    for (site, transcript) in transcripts {
        writeln!(report, "  {site}: {}", transcript.seen[at].join("; ")).unwrap();
    }
    Some(format!(
        "{report}seed {} differs at operation {at}",
        script.seed
    ))
}
