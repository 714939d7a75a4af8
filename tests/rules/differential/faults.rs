//! Shows that the comparison notices a fault in each store.

use super::operation::{Scenario, Script};
use super::site::{Fault, Site};
use super::{assert_same, describe_difference, world};

const MOST_SEEDS: u64 = 40;

#[test]
fn a_memory_queue_in_the_wrong_order_is_caught() {
    let fault = Fault::NewestFirst;
    assert_caught(fault, Site::memory(), &Site::sqlite(), Scenario::Plain);
}

#[test]
#[ignore = "needs redis-server"]
fn a_sqlite_file_that_loses_the_start_of_a_job_is_caught() {
    let fault = Fault::Sql(
        "CREATE TRIGGER lose_start BEFORE INSERT ON jobs
         WHEN NEW.state = 'running' AND NEW.number IN (SELECT number FROM jobs)
         BEGIN SELECT RAISE(IGNORE); END",
    );
    assert_caught(fault, Site::sqlite(), &Site::redis(), Scenario::Crashes);
}

#[test]
#[ignore = "needs redis-server"]
fn a_redis_script_that_overfills_a_queue_is_caught() {
    let fault = Fault::Lua {
        sound: "length >= tonumber(max_queue)",
        faulty: "length > tonumber(max_queue)",
    };
    assert_caught(fault, Site::redis(), &Site::memory(), Scenario::Plain);
}

#[test]
#[ignore = "needs redis-server"]
fn a_redis_script_in_which_a_tenant_keeps_its_turn_is_caught() {
    let fault = Fault::Lua {
        sound: "next_turn or turn",
        faulty: "turn",
    };
    assert_caught(fault, Site::redis(), &Site::memory(), Scenario::Dispatch);
}

/// This fault shows only when a reply is lost, so it also proves that the relay's cuts take effect.
#[test]
#[ignore = "needs redis-server"]
fn a_redis_script_that_lets_a_step_be_made_twice_is_caught() {
    let fault = Fault::Lua {
        sound: "'verdicts:' .. me, reply.verdicts)",
        faulty: "'verdicts:' .. me, '')",
    };
    assert_caught(fault, Site::redis(), &Site::memory(), Scenario::Plain);
}

/// Finds a seed that differs with the fault, and checks that the same seed passes without it.
fn assert_caught(fault: Fault, mut site: Site, reference: &Site, scenario: Scenario) {
    site.fault = Some(fault);
    let differs = |seed: &u64| {
        let script = Script::new(*seed, scenario);
        let transcripts = [&site, reference].map(|it| (it, world::play(it, &script)));
        let difference = describe_difference(&script, &transcripts);
        difference.inspect(|it| println!("{it}")).is_some()
    };
    let seed = (0..MOST_SEEDS).find(differs);
    let seed = seed.expect("some seed should show the fault");
    site.fault = None;
    assert_same(&site, reference, seed..seed + 1, scenario);
}
