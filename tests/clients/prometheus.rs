//! Prometheus's own linter accepts the metrics.

use std::collections::BTreeSet;
use std::process::Command;

use crate::program::{Program, on_path};
use crate::support::admin::ADMIN;
use crate::support::stores::REDIS;
use crate::support::tickets::{BASE, RENDER};
use crate::support::{get, reply};

#[test]
#[ignore = "needs promtool and redis-server: run scripts/install-test-tools"]
fn promtool_finds_no_fault_and_the_manual_lists_every_metric() {
    let rig = REDIS.detached(&format!(
        "{BASE}\n{ADMIN}\n[[route]]\nname = 'a \"quoted\" \\ ü'\npath = '/odd'\n\
         [[route]]\npath = '/trial'\nmode = 'observe'\n{RENDER}"
    ));
    rig.uncollected(get("/odd"), reply(200, "done"));
    rig.fetch(get("/pending/lh_00")).assert_status(404);
    let metrics = rig.admin(get("/metrics")).text();

    let mut promtool = Program::start(Command::new(on_path("promtool")).args(["check", "metrics"]));
    promtool.write_line(&metrics);
    promtool.finish();

    let names = |text: &'_ str, start, end| -> BTreeSet<String> {
        let name = |line: &str| Some(line.strip_prefix(start)?.split(end).next()?.to_owned());
        text.lines().filter_map(name).collect()
    };
    let served = names(&metrics, "# TYPE ", ' ');
    let listed = names(include_str!("../../docs/metrics.md"), "| `", '`');
    assert_eq!(served, listed);
    assert!(served.iter().all(|name| name.starts_with("longhold_")));
}
