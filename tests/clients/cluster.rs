//! `curl -L` through a round-robin nginx to three nodes, while they and their Redis fail.

use std::collections::HashSet;
use std::process::Command;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::thread;
use std::time::Duration;

use nix::sys::signal::Signal;
use parking_lot::Mutex;

use crate::nginx::Nginx;
use crate::program::on_path;
use crate::support::nodes::Cluster;
use crate::support::redis::Redis;
use crate::support::steps::{KEYED, eventually};
use crate::support::{Call, Proxy, Upstream, get, seeded};

const CLIENTS: usize = 12;
/// Bounds the load of one client, should a fault never end.
const MOST_REQUESTS: usize = 2000;
const FAULTS: usize = 18;

struct Site {
    cluster: Cluster,
    nginx: Nginx,
    outcomes: Mutex<Vec<CurlOutcome>>,
}

/// What one run of curl saw.
#[derive(Debug)]
struct CurlOutcome {
    target: String,
    id: Option<String>,
    status: String,
    body: String,
}

/// Some results go to Redis in pieces.
fn result_of(target: &str) -> String {
    target.repeat([1, 1, 20, 30_000][seeded(target, 4) as usize])
}

/// The upstream's work. Its length spreads the faults over a job's states; nothing relies on it.
fn work(call: Call) {
    thread::sleep(Duration::from_millis(seeded(call.target(), 400)));
    let result = result_of(call.target());
    call.ok(result);
}

fn curl(gateway: &str, number: usize) -> CurlOutcome {
    let kind = ["read", "write", "keyed"][number % 3];
    let target = format!("/{kind}/{number}");
    let mut curl = Command::new(on_path("curl"));
    curl.args([
        "-sL",
        "--noproxy",
        "*",
        "-m",
        "60",
        "-D",
        "/dev/stderr",
        "-w",
        "%{http_code}",
    ]);
    if kind != "read" {
        curl.args(["-d", &target]);
    }
    if kind == "keyed" {
        curl.args(["-H", &format!("Idempotency-Key: {target}")]);
    }
    let output = curl.arg(format!("{gateway}{target}")).output().unwrap();
    let [mut body, heads] = [output.stdout, output.stderr].map(|it| String::from_utf8(it).unwrap());
    let status = body.split_off(body.len() - 3);
    let id = heads.split(['/', '?']).find(|word| word.starts_with("lh_"));
    CurlOutcome {
        target,
        id: id.map(String::from),
        status: if output.status.success() {
            status
        } else {
            "cut".into()
        },
        body,
    }
}

impl Site {
    fn start() -> (Site, Vec<Proxy>) {
        let cluster = Cluster {
            upstream: Upstream::answering(work),
            redis: Redis::start(),
        };
        let config = format!("hold = '150ms'\nlease = '1s'\nconcurrency = 8\nthreads = 1\n{KEYED}");
        let launch = || cluster.launch(&config).socket_activated().start();
        let nodes: Vec<_> = (0..3).map(|_| launch()).collect();
        let nginx = Nginx::before_all(&nodes.iter().map(Proxy::url).collect::<Vec<_>>());
        let outcomes = Mutex::default();
        (
            Site {
                cluster,
                nginx,
                outcomes,
            },
            nodes,
        )
    }

    /// Keeps the clients busy for as long as `faults` takes.
    fn under_load<T>(&self, faults: impl FnOnce() -> T) -> T {
        let (is_over, count) = (AtomicBool::new(false), AtomicUsize::new(0));
        let (gateway, outcomes) = (&self.nginx.url, &self.outcomes);
        thread::scope(|scope| {
            for _ in 0..CLIENTS {
                scope.spawn(|| {
                    for _ in (0..MOST_REQUESTS).take_while(|_| !is_over.load(Ordering::Relaxed)) {
                        let outcome = curl(gateway, count.fetch_add(1, Ordering::Relaxed));
                        outcomes.lock().push(outcome);
                    }
                });
            }
            let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(faults));
            is_over.store(true, Ordering::Relaxed);
            outcome.unwrap_or_else(|panic| std::panic::resume_unwind(panic))
        })
    }

    #[track_caller]
    fn await_endings(&self, more: usize) {
        let wanted = self.outcomes.lock().len() + more;
        eventually("the clients get on", || {
            self.outcomes.lock().len() >= wanted
        });
    }

    #[track_caller]
    fn assert_no_write_twice(&self) {
        let mut sent = HashSet::new();
        for seen in self
            .cluster
            .upstream
            .seen()
            .iter()
            .filter(|it| it.method() == "POST")
        {
            assert_eq!(seen.text(), seen.target());
            assert!(sent.insert(seen.text()), "again: {seen:?}");
        }
    }
}

#[test]
#[ignore = "needs redis-server, nginx and curl"]
fn every_id_ends_and_no_write_is_repeated_while_nodes_and_redis_fail() {
    let (site, mut nodes) = Site::start();
    let lapses = |nodes: &[Proxy]| -> usize {
        nodes
            .iter()
            .map(|it| it.count_logged("lease has lapsed, and"))
            .sum()
    };
    let nodes = site.under_load(|| {
        for round in 0..FAULTS {
            site.await_endings(3 + seeded(&format!("calm {round}"), 12) as usize);
            let node = nodes.remove(seeded(&format!("node {round}"), 3) as usize);
            let before = lapses(&nodes);
            let await_lapse = || eventually("a lease lapses", || lapses(&nodes) > before);
            let node = match round % 3 {
                0 => {
                    let node = node.restart();
                    eventually("a lease lapses", || {
                        lapses(&nodes) > before || lapses(std::slice::from_ref(&node)) > 0
                    });
                    node
                }
                1 => {
                    node.signal(Signal::SIGSTOP);
                    await_lapse();
                    node.signal(Signal::SIGCONT);
                    node
                }
                _ => {
                    site.cluster.lose_redis(&[&node]);
                    thread::sleep(Duration::from_millis(seeded(
                        &format!("outage {round}"),
                        1500,
                    )));
                    site.cluster.restore_redis(&[&node]);
                    node
                }
            };
            nodes.push(node);
        }
        nodes
    });

    let (outcomes, mut interrupted) = (site.outcomes.lock(), 0);
    for outcome in outcomes.iter() {
        let (result, is_write) = (
            result_of(&outcome.target),
            !outcome.target.starts_with("/read"),
        );
        let is_ours = outcome.body.contains(r#""code":"#);
        match &*outcome.status {
            "200" => assert!(
                outcome.body == result,
                "the wrong result for {}",
                outcome.target
            ),
            "502" if is_ours => assert!(
                outcome.body.contains("interrupted") || outcome.id.is_none(),
                "{outcome:?}"
            ),
            "503" => assert!(outcome.body.contains("store_unavailable"), "{outcome:?}"),
            // nginx gives this answer itself when a node dies during the request.
            status => assert!(
                matches!(status, "502" | "504" | "cut") && !is_ours,
                "{outcome:?}"
            ),
        }
        let Some(id) = &outcome.id else { continue };
        let by_id = nodes[0].follow(nodes[0].fetch(get(&format!("/pending/{id}?n=1"))));
        if by_id.status() == 200 || outcome.status == "200" || !is_write {
            by_id.assert_ok(result);
        } else {
            by_id.assert_problem(502, "interrupted");
            interrupted += 1;
        }
    }
    site.assert_no_write_twice();
    let ids = outcomes.iter().filter(|it| it.id.is_some()).count();
    let whole = outcomes.iter().filter(|it| it.status == "200").count();
    let figures = format!(
        "{FAULTS} faults, {} requests, {whole} answered, {ids} ids, {interrupted} interrupted",
        outcomes.len()
    );
    println!("{figures}");
    assert!(ids > FAULTS && whole * 2 > outcomes.len(), "{figures}");
}

#[test]
#[ignore = "needs redis-server, nginx and curl"]
fn a_rolling_restart_fails_no_job() {
    let (site, mut nodes) = Site::start();
    let _nodes = site.under_load(|| {
        for _ in 0..2 * nodes.len() {
            site.await_endings(8);
            let node = nodes.remove(0);
            node.drain();
            nodes.push(node.stopped().start());
        }
        site.await_endings(8);
        nodes
    });
    for outcome in site.outcomes.lock().iter() {
        assert_eq!(outcome.status, "200", "{outcome:?}");
        assert!(
            outcome.body == result_of(&outcome.target),
            "the wrong result for {}",
            outcome.target
        );
    }
    site.assert_no_write_twice();
}
