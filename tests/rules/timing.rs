//! The rules that turn on a minute or more of the clock.

use super::*;

const COOKIE: Style = Style {
    sets_cookie: true,
    ..PLAIN
};

struct Scene {
    ledger: TestLedger,
    now: Time,
}

/// A request's ticket, and the call that it has started.
#[derive(Clone, Copy)]
struct Admitted {
    ticket: TicketKey,
    call: Option<Attempt>,
}

fn ask(route: usize, kind: Kind) -> Ask {
    Ask {
        route,
        kind,
        ..Ask::default()
    }
}

fn read(route: usize) -> Ask {
    ask(route, Kind::Read)
}

impl Scene {
    fn new() -> Scene {
        Scene {
            ledger: ledger(),
            now: Time(0),
        }
    }

    fn wait(&mut self, seconds: u64) {
        self.now = self.now + Duration::from_secs(seconds);
        sweep(&mut self.ledger, self.now);
    }

    fn admit(&mut self, ask: &Ask) -> Admitted {
        let admitted = self.ledger.rules().admit(ask, self.now).unwrap();
        Admitted {
            ticket: admitted.ticket,
            call: admitted.call.map(|it| it.attempt),
        }
    }

    fn redirect(&mut self, admitted: Admitted) -> Id {
        let id = id_of(admitted.ticket, false);
        self.ledger.rules().promise(admitted.ticket, id, ());
        self.ledger.rules().send_away(admitted.ticket, self.now);
        id
    }

    fn answer(&mut self, admitted: Admitted, to: &Ask, style: Style) {
        let attempt = admitted.call.unwrap();
        let reply = Reply {
            job: attempt.job,
            to: to.clone(),
            style,
            is_live: false,
        };
        self.ledger
            .rules()
            .finish((attempt, to), Ok(reply), false, self.now);
    }

    /// A job that has ended, and whose client holds an id.
    fn ended(&mut self, ask: &Ask, style: Style) -> Id {
        let admitted = self.admit(ask);
        let id = self.redirect(admitted);
        self.answer(admitted, ask, style);
        id
    }

    fn deliver(&mut self, ticket: TicketKey) -> Result<u16, FailureKind> {
        let answer = self
            .ledger
            .rules()
            .collect(ticket, false, self.now)
            .unwrap();
        if let Some(delivery) = answer.receipt {
            self.ledger.rules().delivered(delivery, self.now);
        }
        answer
            .outcome
            .map(|it| it.style.status)
            .map_err(|it| it.kind)
    }

    fn fetch(&mut self, id: Id) -> Option<Result<u16, FailureKind>> {
        let (ticket, ()) = self.ledger.rules().attend(id, self.now)?;
        Some(self.deliver(ticket))
    }

    fn started(&mut self) -> usize {
        self.ledger.take_effects().unwrap_or_default().started.len()
    }

    fn evict_all(&mut self, medium: Medium) {
        while evict(&mut self.ledger, medium, self.now) {}
    }
}

#[test]
fn a_result_can_be_fetched_again_until_result_ttl_after_its_job_ends() {
    let mut scene = Scene::new();
    let id = scene.ended(&read(PRIVATE), PLAIN);
    assert_eq!(scene.fetch(id), Some(Ok(200)));
    scene.wait(RESULT_TTL.as_secs() - 1);
    assert_eq!(scene.fetch(id), Some(Ok(200)));
    scene.wait(1);
    assert_eq!(scene.fetch(id), None);
}

#[test]
fn a_result_with_a_cookie_lasts_a_minute_from_its_delivery() {
    let mut scene = Scene::new();
    let id = scene.ended(&read(PRIVATE), COOKIE);
    scene.wait(100);
    assert_eq!(scene.fetch(id), Some(Ok(200)));
    scene.wait(59);
    assert_eq!(scene.fetch(id), Some(Ok(200)));
    scene.wait(1);
    assert_eq!(scene.fetch(id), None);
}

#[test]
fn an_uncollected_result_is_picked_up_once_and_within_a_minute() {
    for (delay, is_picked_up) in [(59, true), (60, false)] {
        let mut scene = Scene::new();
        scene.ended(&read(PRIVATE), PLAIN);
        scene.wait(delay);
        assert_eq!(scene.admit(&read(PRIVATE)).call.is_none(), is_picked_up);
        assert_eq!(scene.admit(&read(PRIVATE)).call.is_some(), is_picked_up);
    }
}

#[test]
fn a_retry_takes_a_cookie_only_from_an_absent_client_which_then_gets_its_own_call() {
    let mut scene = Scene::new();
    let id = scene.ended(&read(PRIVATE), COOKIE);
    scene.wait(RETURN_GRACE.as_secs());
    let retry = scene.admit(&read(PRIVATE));
    assert_eq!((retry.call, scene.deliver(retry.ticket)), (None, Ok(200)));
    assert_eq!(scene.started(), 0);
    assert!(scene.ledger.rules().attend(id, scene.now).is_some());
    assert_eq!(scene.started(), 1);

    let mut scene = Scene::new();
    scene.ended(&read(PRIVATE), COOKIE);
    assert!(scene.admit(&read(PRIVATE)).call.is_some());
}

#[test]
fn a_request_whose_response_was_not_shared_stays_apart_for_two_minutes() {
    for (delay, joins) in [(119, false), (120, true)] {
        let mut scene = Scene::new();
        let first = scene.admit(&read(PRIVATE));
        scene.admit(&read(PRIVATE));
        scene.answer(first, &read(PRIVATE), COOKIE);
        assert_eq!(scene.started(), 1);
        scene.wait(delay);
        assert!(scene.admit(&read(PRIVATE)).call.is_some());
        assert_eq!(scene.admit(&read(PRIVATE)).call.is_none(), joins);
    }
}

#[test]
fn an_abandoned_queued_job_is_cancelled_when_its_kind_says() {
    for (kind, delay, still_runs) in [
        (Kind::Write, 0, false),
        (Kind::Read, 59, true),
        (Kind::Read, 60, false),
        (Kind::Keyed(1), 150, true),
    ] {
        let mut scene = Scene::new();
        let blocker = scene.admit(&ask(PUBLIC, Kind::Write));
        let queued = scene.admit(&ask(PUBLIC, kind));
        scene.ledger.rules().hang_up(queued.ticket, scene.now);
        scene.wait(delay);
        scene.answer(blocker, &ask(PUBLIC, Kind::Write), PLAIN);
        assert_eq!(scene.started(), usize::from(still_runs), "{kind:?} {delay}");
    }
}

#[test]
fn a_retry_keeps_an_abandoned_read_in_its_place_until_queue_timeout() {
    let mut scene = Scene::new();
    scene.admit(&ask(PUBLIC, Kind::Write));
    let queued = scene.admit(&read(PUBLIC));
    scene.ledger.rules().hang_up(queued.ticket, scene.now);
    scene.wait(59);
    let retry = scene.admit(&read(PUBLIC));
    scene.wait(QUEUE_TIMEOUT.as_secs() - 60);
    assert_eq!(super::queued(&scene.ledger).count(), 1);
    scene.wait(1);
    assert_eq!(scene.deliver(retry.ticket), Err(FailureKind::QueueTimeout));
}

#[test]
fn only_results_delivered_over_a_minute_ago_are_evicted_oldest_first() {
    let mut scene = Scene::new();
    let write = ask(PRIVATE, Kind::Write);
    let [undelivered, older, old, recent] = [(); 4].map(|()| scene.ended(&write, PLAIN));
    for (id, then) in [(older, 1), (old, 1), (recent, 59)] {
        scene.fetch(id);
        scene.wait(then);
    }
    assert!(evict(&mut scene.ledger, Medium::Memory, scene.now));
    assert_eq!(
        (scene.fetch(older), scene.fetch(old)),
        (None, Some(Ok(200)))
    );
    scene.evict_all(Medium::Memory);
    assert_eq!(scene.fetch(old), None);
    assert_eq!(scene.fetch(recent), Some(Ok(200)));
    assert_eq!(scene.fetch(undelivered), Some(Ok(200)));
}

#[test]
fn a_full_disk_evicts_only_what_is_on_it() {
    let mut scene = Scene::new();
    let write = ask(PRIVATE, Kind::Write);
    let ids = [false, true].map(|on_disk| scene.ended(&write, Style { on_disk, ..PLAIN }));
    assert_eq!(ids.map(|id| scene.fetch(id)), [Some(Ok(200)); 2]);
    scene.wait(60);
    scene.evict_all(Medium::Disk);
    assert_eq!(ids.map(|id| scene.fetch(id)), [Some(Ok(200)), None]);
}

#[test]
fn an_evicted_keyed_result_leaves_a_marker_until_result_ttl() {
    let mut scene = Scene::new();
    let keyed = ask(PRIVATE, Kind::Keyed(1));
    let id = scene.ended(&keyed, PLAIN);
    scene.fetch(id);
    scene.wait(60);
    scene.evict_all(Medium::Memory);
    let repeat = scene.admit(&keyed);
    assert_eq!(repeat.call, None);
    assert_eq!(scene.deliver(repeat.ticket), Err(FailureKind::Evicted));
    scene.wait(RESULT_TTL.as_secs() - 60);
    assert!(scene.admit(&keyed).call.is_some());
}

#[test]
fn a_cached_result_lasts_cache_ttl_unless_room_is_needed() {
    for (delay, evict, is_hit) in [(99, false, true), (100, false, false), (1, true, false)] {
        let mut scene = Scene::new();
        let first = scene.admit(&read(CACHED));
        scene.answer(first, &read(CACHED), PLAIN);
        assert_eq!(scene.deliver(first.ticket), Ok(200));
        scene.wait(delay);
        if evict {
            scene.evict_all(Medium::Memory);
        }
        assert_eq!(scene.admit(&read(CACHED)).call.is_none(), is_hit);
    }
}

#[test]
fn a_cookie_that_was_seen_in_a_head_alone_goes_to_no_retry() {
    let mut scene = Scene::new();
    let id = scene.ended(&read(PRIVATE), COOKIE);
    let (ticket, ()) = scene.ledger.rules().attend(id, scene.now).unwrap();
    assert!(
        scene
            .ledger
            .rules()
            .collect(ticket, true, scene.now)
            .is_some()
    );
    scene.wait(RETURN_GRACE.as_secs());
    assert!(scene.admit(&read(PRIVATE)).call.is_some());
}

#[test]
fn a_write_that_is_run_again_never_ends_as_one_that_was_not_sent() {
    let mut scene = Scene::new();
    let keyed = ask(RERUN, Kind::Keyed(1));
    let record = JobRecord {
        joined: None,
        number: JobNumber(1),
        claim: keyed.claim(),
        sender: TicketKey(1),
        had_id: true,
        retries: 0,
        not_before: None,
        gives_up: None,
        crashes: 0,
        created: Time(0),
        started: Some(Time(0)),
        tokens: None,
        limits: keyed.limits().clone(),
        state: Recorded::Running(keyed.clone()),
    };
    let job = RecoveredJob {
        record,
        deposit: None,
        has_route: true,
    };
    let recovered = Recovered {
        jobs: vec![job],
        tickets: Vec::new(),
    };
    scene.ledger.tables.next_job = JobNumber(2);
    scene.ledger.tables.next_ticket = TicketKey(2);
    scene.ledger.rules().restore(recovered, scene.now);
    let started = scene.ledger.take_effects().unwrap().started;
    assert_eq!(started.len(), 1);
    let unreachable = Err(FailureKind::Unreachable.into());
    scene
        .ledger
        .rules()
        .finish((started[0].attempt, &keyed), unreachable, false, scene.now);
    let changes = scene.ledger.rules().take_changes();
    scene.ledger.rules().written(&changes, scene.now);
    let repeat = scene.admit(&keyed);
    assert_eq!(repeat.call, None);
    assert_eq!(scene.deliver(repeat.ticket), Err(FailureKind::Interrupted));
}
