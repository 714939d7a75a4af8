//! Failover trials: three nodes on a replicated Redis carry traffic while processes die and links break.
//!
//! `cargo bench --bench soak -- failover [SETUP...] [FAULTS] [seed=TEXT] [planted]`.

mod checker;
mod clients;
mod faults;
mod network;
mod rig;

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use anyhow::{Context, Result};
use parking_lot::Mutex;
use tokio::task::{JoinSet, spawn_blocking};
use tokio::time::{MissedTickBehavior, interval};

use crate::origin::Origin;
use crate::report::{Cell, Column};
use crate::support::seeded;
use crate::tally::Tally;
use checker::{Verdict, Violation};
use faults::Counts;
use rig::{ROUTES, Rig};

const DEFAULT_FAULTS: usize = 125;
const SMOKE_FAULTS: usize = 10;
/// A planted run ends long before this, as soon as each of its faults has shown.
const MOST_PLANTED_FAULTS: usize = 150;
const VISIT_EVERY: Duration = Duration::from_millis(33);
const PLANTED: [Violation; 3] = [
    Violation::RepeatedWrite,
    Violation::WrongResponse,
    Violation::LostId,
];

#[derive(Clone, Copy, PartialEq)]
pub enum Setup {
    /// Sentinels, and one replica that must have every step.
    Sentinel,
    /// Sentinels, and two replicas of which one must have each step.
    Lagging,
    /// The same, and none must.
    Unconfirmed,
    /// Three shards, each with one replica that must have every step.
    Cluster,
}

pub struct Plan {
    setup: Setup,
    faults: usize,
    seed: String,
    /// The nodes are set up to break promises, which the checker must catch.
    is_planted: bool,
}

/// Choices that follow from a seed.
struct Dice {
    seed: String,
    rolls: AtomicUsize,
}

impl Setup {
    const ALL: [(Setup, &str); 4] = [
        (Setup::Sentinel, "sentinel"),
        (Setup::Lagging, "lagging"),
        (Setup::Unconfirmed, "unconfirmed"),
        (Setup::Cluster, "cluster"),
    ];

    /// Of each primary.
    fn replicas(self) -> usize {
        match self {
            Setup::Sentinel | Setup::Cluster => 1,
            Setup::Lagging | Setup::Unconfirmed => 2,
        }
    }

    fn store_replicas(self) -> usize {
        usize::from(self != Setup::Unconfirmed)
    }

    /// Whether any replica that can be promoted has every id.
    fn keeps_every_id(self) -> bool {
        self.store_replicas() == self.replicas()
    }
}

impl Plan {
    pub fn from_words(words: &[String]) -> Result<Vec<Plan>> {
        let (mut setups, mut faults, mut seed) = (Vec::new(), DEFAULT_FAULTS, "0");
        for word in words {
            if let Some((setup, _)) = Setup::ALL.iter().find(|it| it.1 == word) {
                setups.push(*setup);
            } else if let Some(text) = word.strip_prefix("seed=") {
                seed = text;
            } else if word != "planted" {
                faults = word.parse().ok().with_context(|| {
                    let setups = Setup::ALL.map(|it| it.1).join(", ");
                    format!("`{word}` is not {setups}, planted, seed=TEXT or a number of faults")
                })?;
            }
        }
        if words.iter().any(|it| it == "planted") {
            return Ok(vec![Plan::planted(seed)]);
        }
        let all = Setup::ALL.into_iter().map(|it| it.0);
        let chosen = all.filter(|it| setups.is_empty() || setups.contains(it));
        Ok(chosen.map(|it| Plan::new(it, faults, seed)).collect())
    }

    pub fn smoke() -> Vec<Plan> {
        let plan = |setup| Plan::new(setup, SMOKE_FAULTS, "0");
        vec![
            plan(Setup::Sentinel),
            plan(Setup::Cluster),
            Plan::planted("0"),
        ]
    }

    fn new(setup: Setup, faults: usize, seed: &str) -> Plan {
        Plan {
            setup,
            faults,
            seed: seed.into(),
            is_planted: false,
        }
    }

    fn planted(seed: &str) -> Plan {
        Plan {
            is_planted: true,
            ..Plan::new(Setup::Sentinel, MOST_PLANTED_FAULTS, seed)
        }
    }

    pub fn name(&self) -> &'static str {
        match self.is_planted {
            true => "planted",
            false => Setup::ALL[self.setup as usize].1,
        }
    }
}

impl Dice {
    fn new(seed: String) -> Dice {
        let rolls = AtomicUsize::new(0);
        Dice { seed, rolls }
    }

    fn roll(&self, sides: usize) -> usize {
        let seed = format!("{} {}", self.seed, self.rolls.fetch_add(1, Relaxed));
        seeded(&seed, sides as u64) as usize
    }
}

pub async fn trial(plan: Plan) -> Result<Column> {
    let (plan, tally) = (Arc::new(plan), |plan: &Plan| Tally::new(plan.name()).into());
    let (origin, mut upstreams) = (Origin::new(tally(&plan)), Vec::new());
    for _ in ROUTES {
        upstreams.push(origin.listen().await?);
    }
    let its_plan = plan.clone();
    let rig = Arc::new(spawn_blocking(move || Rig::start(&its_plan, &upstreams)).await?);
    let (seed, keeps_every_id) = (
        format!("{} {}", plan.seed, plan.name()),
        plan.setup.keeps_every_id(),
    );
    let records = Arc::new(Mutex::new(Vec::new()));
    let judge = {
        let records = records.clone();
        move || Verdict::of(&records.lock(), &origin, keeps_every_id)
    };
    let mut injecting = spawn_blocking({
        let (rig, plan, seed, judge) = (rig.clone(), plan.clone(), seed.clone(), judge.clone());
        move || {
            let is_caught = |verdict: Verdict| PLANTED.iter().all(|it| verdict.count(*it) > 0);
            let wants_more =
                |begun| begun < plan.faults && !(plan.is_planted && is_caught(judge()));
            faults::inject(&rig, &seed, &wants_more)
        }
    });

    let (mut ticks, mut visits) = (interval(VISIT_EVERY), JoinSet::new());
    ticks.set_missed_tick_behavior(MissedTickBehavior::Skip);
    let counts = loop {
        tokio::select! {
            counts = &mut injecting => break counts??,
            _ = ticks.tick() => {}
        }
        let (number, records) = (visits.len(), records.clone());
        let dice = Dice::new(format!("{seed} visit {number}"));
        let visit = clients::visit(rig.clone(), number, dice, keeps_every_id);
        visits.spawn(async move {
            let own = visit.await;
            records.lock().extend(own);
        });
    };
    visits.join_all().await;
    let column = column(&plan, &counts, &judge());
    if !column.has_passed() {
        let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join(plan.name());
        rig.save_logs(&folder)?;
        eprintln!("{}: the logs are in {}", plan.name(), folder.display());
    }
    Ok(column)
}

fn column(plan: &Plan, counts: &Counts, verdict: &Verdict) -> Column {
    let name = plan.name();
    eprintln!("{name}: {:#?}", counts.by_kind);
    for (kind, about) in verdict
        .violations
        .iter()
        .take(if plan.is_planted { 0 } else { 20 })
    {
        eprintln!("{name}: {kind:?}: {about}");
    }
    let errors = Vec::from_iter(
        verdict
            .errors
            .iter()
            .map(|(code, count)| format!("{count} {code}")),
    );
    let mut cells = vec![
        Cell::fact("faults", counts.begun),
        Cell::fact("failovers", counts.failovers),
        Cell::fact("requests", verdict.requests),
        Cell::fact("ids", verdict.ids),
        Cell::check(
            "ids that led to their own response",
            verdict.ids_answered,
            verdict.ids_answered > 0,
        ),
        Cell::fact("ids that led to a clear error", errors.join(", ")),
    ];
    for (kind, row) in Violation::ALL {
        let (count, is_expected) = (
            verdict.count(kind),
            plan.is_planted && PLANTED.contains(&kind),
        );
        cells.push(Cell::check(row, count, (count > 0) == is_expected));
    }
    let heading = name.into();
    Column { heading, cells }
}
