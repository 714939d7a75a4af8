//! Sequences on which the stores once differed, and that few seeds come upon.

use super::messages::{Ask, Kind, Reply, RouteName};
use super::operation::{Operation, Scenario, Script};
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
