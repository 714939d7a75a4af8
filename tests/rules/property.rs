//! Random arrivals, departures, results and clock steps, checked against [`Model`].

use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::{Config, RngSeed};

use super::model::{Model, Step};
use super::*;

fn ask() -> impl Strategy<Value = Ask> {
    let kind = prop_oneof![
        8 => Just(Kind::Read),
        1 => Just(Kind::FreshRead),
        2 => Just(Kind::Write),
        2 => (0..2u8).prop_map(Kind::Keyed),
    ];
    let language = select(vec![0, 0, 0, 1]);
    (0..ROUTES.len(), kind, 0..2u8, 0..2u8, language).prop_map(
        |(route, kind, path, caller, language)| Ask {
            route,
            kind,
            path,
            caller,
            language,
            ..Ask::default()
        },
    )
}

fn style() -> impl Strategy<Value = Style> {
    let status = select(vec![200, 200, 200, 500, 503]);
    (status, any::<[bool; 3]>()).prop_map(|(status, [sets_cookie, varies, on_disk])| Style {
        status,
        sets_cookie,
        varies,
        on_disk,
    })
}

fn step() -> impl Strategy<Value = Step> {
    let pick = || 0..64usize;
    let failure = select(vec![FailureKind::Unreachable, FailureKind::TimedOut]);
    let reason = select(vec![StreamReason::Unbounded, StreamReason::Large]);
    prop_oneof![
        12 => ask().prop_map(Step::Arrive),
        4 => pick().prop_map(Step::HangUp),
        9 => (pick(), any::<bool>()).prop_map(|(visit, delivered)| Step::EndHold(visit, delivered)),
        5 => pick().prop_map(Step::ComeBack),
        2 => pick().prop_map(Step::Cancel),
        6 => (pick(), style()).prop_map(|(call, style)| Step::Answer(call, style)),
        1 => (pick(), failure).prop_map(|(call, kind)| Step::Fail(call, kind)),
        1 => (pick(), reason, style()).prop_map(|(call, why, style)| Step::Stream(call, why, style)),
        1 => Just(Step::EndStreams),
        3 => select(vec![1, 1, 6, 30, 61, 150]).prop_map(Step::Wait),
        1 => select(vec![Medium::Memory, Medium::Disk]).prop_map(Step::Evict),
    ]
}

proptest! {
    #![proptest_config(Config {
        cases: 400,
        rng_seed: RngSeed::Fixed(0x10_4e_6d),
        failure_persistence: None,
        ..Config::default()
    })]

    #[test]
    fn the_promises_hold_whatever_clients_and_upstreams_do(
        steps in prop::collection::vec(step(), 1..200),
    ) {
        let mut model = Model::new();
        for step in steps {
            model.take(step);
        }
        model.wind_down();
    }
}
