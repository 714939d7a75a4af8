//! Sequences on which the stores once differed, and that few seeds come upon.

use super::messages::{Ask, Kind, Reply, RouteName, Settings};
use super::operation::{Operation, Scenario, Script};
use super::relay::Cut;
use super::{Site, assert_same_on};
use crate::job::StreamReason;

const READ: Ask = Ask {
    route: RouteName::Private,
    kind: Kind::Read,
    path: 0,
    caller: 0,
    language: 0,
    drops_answer: false,
};

#[test]
#[ignore = "needs redis-server"]
fn a_key_that_a_callback_upstream_turned_down_may_be_tried_again_after_a_crash() {
    let keyed = Ask {
        route: RouteName::Callback,
        kind: Kind::Keyed(0),
        ..READ
    };
    let busy = Reply {
        status: 429,
        ..Reply::PLAIN
    };
    assert_same_across_crash(vec![
        Operation::Admit(keyed),
        Operation::Answer(0, busy),
        Operation::Crash,
        Operation::Admit(keyed),
    ]);
}

#[test]
#[ignore = "needs redis-server"]
fn a_stream_that_no_client_has_taken_is_interrupted_by_a_crash() {
    assert_same_across_crash(vec![
        Operation::AdmitAsync(READ),
        Operation::Peek(0),
        Operation::Stream(0, StreamReason::Unbounded),
        Operation::Crash,
        Operation::ComeBack(0),
    ]);
}

#[test]
#[ignore = "needs redis-server"]
fn jobs_with_and_without_tenants_share_a_queue_after_a_reload() {
    let writes = [0, 0, 0, 0, 1, 1].map(|caller| {
        Operation::AdmitAsync(Ask {
            route: RouteName::Tenants,
            kind: Kind::Write,
            caller,
            ..READ
        })
    });
    let mut without = Settings::FIRST;
    without.pool.has_tenants = false;
    assert_same_dispatch([&writes[..], &[Operation::Reload(without)], &writes].concat());
}

#[test]
#[ignore = "needs redis-server"]
fn a_call_whose_admission_lost_its_reply_goes_to_the_server_of_its_slot() {
    let write = Operation::Admit(Ask {
        route: RouteName::Tenants,
        kind: Kind::Write,
        ..READ
    });
    for after_calls in 0..2 {
        let cut = Cut {
            after_calls,
            has_run: true,
        };
        assert_same_dispatch(vec![
            write.clone(),
            Operation::Cut(cut, write.clone().into()),
        ]);
    }
}

fn assert_same_dispatch(mut operations: Vec<Operation>) {
    operations.push(Operation::WindDown);
    let script = Script {
        seed: 0,
        scenario: Scenario::Dispatch,
        operations,
        polls_statuses: true,
    };
    assert_same_on(&Site::memory(), &Site::redis(), &script);
}

fn assert_same_across_crash(mut operations: Vec<Operation>) {
    operations.push(Operation::WindDown);
    let script = Script {
        seed: 0,
        scenario: Scenario::Crashes,
        operations,
        polls_statuses: false,
    };
    assert_same_on(&Site::sqlite(), &Site::redis(), &script);
}
