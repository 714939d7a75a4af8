//! Plays clients, the engine and the upstream against a store, and notes what each of them sees.

use std::collections::BTreeSet;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Poll, Wake, Waker};
use std::time::Duration;

use bytes::Bytes;
use futures_util::FutureExt;
use futures_util::future::join_all;
use http_body_util::{BodyExt, Full};
use tokio::runtime::{Builder, Runtime};

use super::PATIENCE;
use super::messages::{Ask, LARGE_BODY, Reply, Settings, describe};
use super::operation::{Operation, Scenario, Script};
use super::process::Process;
use super::site::{Fault, Site};
use crate::job::{
    Deliverable, Failure, FailureKind, HandOver, Id, JobNumber, Offer, Request as _, Response as _,
    Setback, Source, StreamReason, Time, Token, Work,
};
use crate::message::{Body, Chain, Response};
use crate::store::history::Entry;
use crate::store::{AdmitOptions, Answer, Promise, Slot, Stage, Visit};

const FIRST_MOMENT: Time = Time(1_800_000_000_000_000);

pub struct Transcript {
    /// For each operation. Clients and calls are named by number, since each store has ids of its own.
    pub seen: Vec<Vec<String>>,
    pub leftovers: Vec<String>,
}

/// What outlives a process.
pub struct Past {
    pub now: Time,
    pub settings: Settings,
    /// How many crashes there have been.
    pub run: usize,
    /// Since the last operation.
    seen: Vec<String>,
    clients: Vec<Ask>,
    /// With their clients, until the store no longer knows them.
    ids: Vec<(usize, Id)>,
    calls_sent: usize,
    /// By which the upstream may call back.
    tokens: Vec<Box<str>>,
    /// The clients of whose webhooks one attempt has been lost.
    pub lost_attempts: BTreeSet<usize>,
}

pub struct World<'a> {
    pub site: &'a Site,
    pub process: Process,
    pub past: Past,
    pub visits: Vec<Waiting>,
    calls: Vec<Call>,
    /// The streams that clients are reading. Each holds a slot until it is dropped.
    streams: Vec<Body>,
    /// Calls that begin at one moment may do so in any order, as they do on two nodes.
    pub is_order_free: bool,
}

pub struct Waiting {
    client: usize,
    /// `None` on a client's first request.
    pub id: Option<Id>,
    is_redirected: bool,
    visit: Visit,
    chain: Arc<Chain>,
}

struct Call {
    number: usize,
    slot: Slot,
    /// The client in whose task it began.
    direct_for: Option<usize>,
}

/// Set when a waiting client has something new to look at.
#[derive(Default)]
struct Woken(AtomicBool);

/// Names the seed if a store panics or hangs.
struct Playing<'a>(&'a Site, &'a Script, usize);

pub fn play(site: &Site, script: &Script) -> Transcript {
    site.clear();
    let mut playing = Playing(site, script, 0);
    let mut runtime = new_runtime();
    let start = || Process::start(site, Settings::FIRST, FIRST_MOMENT);
    if let (Some(Fault::Sql(sql)), Some(file)) = (site.fault, site.file()) {
        run(&new_runtime(), start()).close_journal();
        let db = rusqlite::Connection::open(file).unwrap();
        db.execute_batch(sql).unwrap();
    }
    let past = Past {
        now: FIRST_MOMENT,
        settings: Settings::FIRST,
        run: 0,
        seen: Vec::new(),
        clients: Vec::new(),
        ids: Vec::new(),
        calls_sent: 0,
        tokens: Vec::new(),
        lost_attempts: BTreeSet::new(),
    };
    let mut world = World::new(site, run(&runtime, start()), past);
    if script.scenario == Scenario::TwoNodes {
        run(&runtime, world.process.add_peer());
        world.is_order_free = true;
    }
    let mut seen = Vec::new();
    for operation in &script.operations {
        world.process.switch_nodes();
        run(&runtime, world.perform(operation));
        if let Operation::Crash = operation {
            // Without its runtime a node sends nothing more, not even what its drops would tell Redis.
            runtime = new_runtime();
            world = run(&runtime, World::recover(site, world.stop()));
        }
        run(&runtime, world.look_at_ids(script.polls_statuses));
        // SQLite and Redis lose different unfinished jobs in a crash, and so list different ones.
        if matches!(operation, Operation::WindDown) && script.scenario != Scenario::Crashes {
            run(&runtime, world.list_history());
        }
        seen.push(std::mem::take(&mut world.past.seen));
        playing.2 += 1;
    }
    world.process.close_journal();
    let leftovers = [world.process.leftovers(), site.leftovers()].concat();
    Transcript { seen, leftovers }
}

fn new_runtime() -> Runtime {
    Builder::new_current_thread().enable_all().build().unwrap()
}

fn run<T>(runtime: &Runtime, task: impl Future<Output = T>) -> T {
    let ended = runtime.block_on(async { tokio::time::timeout(PATIENCE, task).await });
    ended.expect("the store should answer")
}

impl<'a> World<'a> {
    pub fn new(site: &'a Site, process: Process, past: Past) -> World<'a> {
        World {
            site,
            process,
            past,
            visits: Vec::new(),
            calls: Vec::new(),
            streams: Vec::new(),
            is_order_free: false,
        }
    }

    fn stop(mut self) -> Past {
        self.process.close_journal();
        self.past
    }

    async fn perform(&mut self, operation: &Operation) {
        let (cut, operation) = match operation {
            Operation::Cut(cut, operation) => (Some(*cut), &**operation),
            operation => (None, operation),
        };
        self.site.plan_cut(cut);
        self.begin(operation).await;
        self.settle().await;
        self.site.plan_cut(None);
    }

    /// `None` if there is nothing for the operation to pick.
    async fn begin(&mut self, operation: &Operation) -> Option<()> {
        let store = self.process.store.clone();
        let visit = |pick: usize| pick.checked_rem(self.visits.len());
        let call = |pick: usize| pick.checked_rem(self.calls.len());
        let id = |pick: usize| Some(self.past.ids[pick.checked_rem(self.past.ids.len())?]);
        match *operation {
            Operation::Admit(ask) => self.admit(ask, false, false).await,
            Operation::AdmitAsync(ask) => self.admit(ask, true, false).await,
            Operation::AdmitWithWebhook(ask) => self.admit(ask, true, true).await,
            Operation::Trickle(pick) => {
                let at = visit(pick)?;
                let waiting = Some(&mut self.visits[at]).filter(|it| it.id.is_some())?;
                waiting.is_redirected = true;
                waiting.visit.begin_redirect();
            }
            Operation::HangUp(pick) => {
                let client = self.visits.remove(visit(pick)?).client;
                self.note(client, "hangs up");
            }
            Operation::EndHold(pick) => self.end_hold(visit(pick)?).await,
            Operation::ComeBack(pick) => self.come_back(id(pick)?, false).await,
            Operation::Peek(pick) => self.come_back(id(pick)?, true).await,
            Operation::Status(pick) => drop(self.status(id(pick)?).await),
            Operation::Cancel(pick) => {
                let (client, id) = id(pick)?;
                self.note(client, format!("cancels: {:?}", store.cancel(id).await));
            }
            Operation::CancelJob(pick) => {
                let holder = id(pick)?;
                let (job, created) = self.status(holder).await?;
                // The first is for another job that once had this number.
                let earlier = created - Duration::from_secs(1);
                assert_ne!(
                    store
                        .cancel_job(job, Some(earlier))
                        .await
                        .map(|it| it.is_some()),
                    Ok(true)
                );
                let ending = store.cancel_job(job, Some(created)).await;
                self.note(holder.0, format!("has its job cancelled: {ending:?}"));
            }
            Operation::Answer(pick, reply) => self.answer(call(pick)?, reply),
            Operation::AnswerQuickly(pick, reply) => self.answer_quickly(call(pick)?, reply).await,
            Operation::Fail(pick, kind) => self.fail(call(pick)?, kind),
            Operation::Requeue(pick, setback) => self.requeue(call(pick)?, setback),
            Operation::Health(down) => self.process.set_health(down),
            Operation::Pause(route, is_paused) => {
                store
                    .set_paused(&format!("/{route:?}"), is_paused)
                    .await
                    .unwrap();
            }
            Operation::Stream(pick, reason) => self.stream(call(pick)?, reason).await,
            Operation::EndStream => drop(self.streams.pop()),
            Operation::CallBack(pick, reply) => {
                // Older tokens have mostly expired.
                let back = pick.checked_rem(self.past.tokens.len().min(3))?;
                self.call_back(self.past.tokens.len() - 1 - back, reply)
                    .await;
            }
            Operation::Wait(seconds) => self.wait(Duration::from_secs(seconds)),
            Operation::Reload(settings) => {
                self.past.settings = settings;
                self.process.reload(self.site, settings);
            }
            Operation::Crash => self.prepare_to_crash().await,
            Operation::WindDown => self.wind_down().await,
            Operation::Cut(..) => unreachable!("cuts are not nested"),
        }
        Some(())
    }

    /// Goes on until the store, the engine and the clients all have nothing left to do.
    pub async fn settle(&mut self) {
        let woken = Arc::<Woken>::default();
        let (waker, mut answers) = (Waker::from(woken.clone()), Vec::new());
        let mut is_busy = true;
        loop {
            self.process.settle().await;
            let mut started = self.process.take_started();
            if self.is_order_free {
                started.sort_by_key(|it| it.job.attempt.sender);
            }
            let is_aborted = |it: &Call| it.slot.job.aborted().now_or_never().is_some();
            let aborted = self.calls.iter().position(is_aborted);
            is_busy |= self.send_webhooks(&mut answers).await;
            is_busy |= woken.0.swap(false, Ordering::SeqCst);
            if !std::mem::take(&mut is_busy) && started.is_empty() && aborted.is_none() {
                break;
            }
            if let Some(at) = aborted {
                let number = self.calls[at].number;
                self.past.seen.push(format!("call {number} is aborted"));
                self.fail(at, FailureKind::Abandoned);
            }
            for slot in started {
                self.send(slot, None).await;
            }
            for mut waiting in std::mem::take(&mut self.visits) {
                let context = &mut Context::from_waker(&waker);
                if waiting.is_redirected {
                    let polled = pin!(waiting.visit.until_worth_following()).poll(context);
                    match polled {
                        Poll::Ready(()) => {
                            waiting.visit.send_away();
                            answers.push((waiting.client, "follows its redirect".into()));
                        }
                        Poll::Pending => self.visits.push(waiting),
                    }
                    continue;
                }
                let polled = pin!(waiting.visit.answer(HandOver::Impossible)).poll(context);
                match polled {
                    Poll::Ready(answer) => {
                        let answer = answer.expect("the process is not stopping");
                        answers.push((waiting.client, self.receive(waiting, &answer)));
                    }
                    Poll::Pending => self.visits.push(waiting),
                }
            }
            is_busy = aborted.is_some();
        }
        // No client can tell whether another was answered before it.
        answers.sort();
        for (client, answer) in answers {
            self.note(client, answer);
        }
    }

    fn note(&mut self, client: usize, event: impl std::fmt::Display) {
        self.past.seen.push(format!("client {client} {event}"));
    }

    async fn admit(&mut self, ask: Ask, wants_id: bool, has_webhook: bool) {
        let (
            Process {
                store,
                config,
                budget,
                ..
            },
            past,
        ) = (&self.process, &mut self.past);
        let client = past.clients.len();
        past.clients.push(ask);
        let request = ask.request(config, budget, client, past.run);
        let chain = Arc::new(Chain::of(&request, &config.clients, past.now));
        let options = AdmitOptions {
            needs_id: wants_id,
            id_at_once: wants_id.then(|| chain.clone()),
            webhook: has_webhook.then(|| client.to_string().into()),
        };
        let (visit, slot) = match store.admit(&request, options).await {
            Ok(admitted) => admitted,
            Err(refusal) => return self.note(client, format!("is refused: {refusal:?}")),
        };
        self.note(client, "is admitted");
        if let Some(slot) = slot {
            self.send(slot, Some(client)).await;
        }
        let mut waiting = Waiting {
            client,
            id: None,
            is_redirected: false,
            visit,
            chain,
        };
        if !wants_id {
            self.visits.push(waiting);
        } else if let Some(answer) = self.give_id(&mut waiting).await {
            let answer = self.receive(waiting, &answer);
            self.note(client, answer);
        } else if has_webhook {
            waiting.id = self.past.ids.last().map(|it| it.1);
            self.visits.push(waiting);
        } else {
            waiting.visit.send_away();
        }
    }

    /// Returns the answer if that came first.
    async fn give_id(&mut self, waiting: &mut Waiting) -> Option<Answer> {
        match waiting.visit.promise(&waiting.chain).await {
            Promise::Answered(answer) => return Some(answer),
            Promise::Made(id) => self.past.ids.push((waiting.client, id)),
            Promise::Refused | Promise::InDoubt => self.note(waiting.client, "is refused an id"),
        }
        None
    }

    pub async fn end_hold(&mut self, at: usize) {
        let mut waiting = self.visits.remove(at);
        let client = waiting.client;
        let mut answer = match waiting.id {
            None => self.give_id(&mut waiting).await,
            Some(_) => None,
        };
        if answer.is_none() {
            answer = waiting.visit.end(true).await;
        }
        let event = answer.map_or("is sent away".into(), |it| self.receive(waiting, &it));
        self.note(client, event);
    }

    async fn come_back(&mut self, (client, id): (usize, Id), is_head: bool) {
        let method = if is_head {
            http::Method::HEAD
        } else {
            http::Method::GET
        };
        match self.process.store.attend(id, &method).await {
            Ok(Some((visit, chain))) => {
                self.note(client, format!("is back for {}", chain.method));
                let id = Some(id);
                self.visits.push(Waiting {
                    client,
                    id,
                    is_redirected: false,
                    visit,
                    chain,
                });
            }
            other => self.note(client, format!("finds {:?}", other.map(|_| "nothing"))),
        }
    }

    fn receive(&mut self, waiting: Waiting, answer: &Answer) -> String {
        let mut outcome = describe_outcome(&answer.outcome, answer.source != Source::Replay);
        if let Ok(response) = &answer.outcome
            && response.is_live()
            && !waiting.visit.is_peek
            && let Some(mut stream) = response.body()
        {
            let frame = stream.frame().now_or_never().flatten().unwrap().unwrap();
            outcome += &format!(" and {:?}", frame.data_ref());
            self.streams.push(stream);
        }
        let receipt = waiting.visit.receipt(answer, &waiting.chain);
        if let Some(receipt) = receipt.filter(|_| !self.past.clients[waiting.client].drops_answer) {
            receipt.confirm();
        }
        let Answer {
            source,
            age,
            has_effects,
            ..
        } = answer;
        format!("gets {outcome} from {source:?}, {age:?} old, with effects: {has_effects}")
    }

    async fn status(&mut self, (client, id): (usize, Id)) -> Option<(JobNumber, Time)> {
        let mut status = self.process.store.status(id).await;
        // Asking wakes a dormant job. Redis grants it a free slot just after that step, and memory
        // within it (see `Tables::next_attempt`), so a job that seems to be queued is asked about again.
        if matches!(&status, Ok(Some(it)) if matches!(it.stage, Stage::Queued(_))) {
            self.process.settle().await;
            status = self.process.store.status(id).await;
        }
        if matches!(&status, Ok(Some(it)) if matches!(it.stage, Stage::Ended(Err(_), _)) && !it.is_delivered)
        {
            self.process.store.delivered_in_status(id);
        }
        let stage = status.as_ref().map(|status| {
            status.as_ref().map(|status| match &status.stage {
                Stage::Queued(ahead) => format!(
                    "queued behind {ahead} and {} calls: {:?}",
                    status.blocking.len(),
                    status.queue_reason
                ),
                Stage::Running => "running".into(),
                Stage::AwaitingCallback => "awaiting its callback".into(),
                Stage::Ended(outcome, at) => {
                    let age = self.past.now.since(*at);
                    format!(
                        "ended {age:?} ago with {}",
                        describe_outcome(outcome, false)
                    )
                }
            })
        });
        match stage {
            Ok(Some(stage)) => self.note(client, format!("is {stage}")),
            other => self.note(client, format!("has no status: {other:?}")),
        }
        status.ok()?.map(|it| (it.job, it.created))
    }

    pub async fn poll_statuses(&mut self) {
        for holder in self.past.ids.clone() {
            self.status(holder).await;
        }
        self.settle().await;
    }

    /// Notes the ids that the store has forgotten. Looking for those changes nothing.
    async fn look_at_ids(&mut self, polls_statuses: bool) {
        let (store, ids) = (&self.process.store, std::mem::take(&mut self.past.ids));
        let states = join_all(ids.iter().map(|it| store.inspect(it.1, |_| false))).await;
        for (holder, state) in ids.into_iter().zip(states) {
            match state.unwrap() {
                Some(_) => self.past.ids.push(holder),
                None => self.note(holder.0, "has an id that is gone"),
            }
        }
        if polls_statuses {
            self.poll_statuses().await;
        }
    }

    async fn send(&mut self, slot: Slot, client: Option<usize>) {
        let direct_for = client.filter(|_| !slot.must_prepare());
        let Some(mut slot) = slot.prepare().await else {
            return self.past.seen.push("a call is withheld".into());
        };
        slot.note_sent();
        let number = self.past.calls_sent;
        self.past.calls_sent += 1;
        let request = describe(&slot.request);
        let Slot {
            server, retries, ..
        } = &slot;
        (self.past.seen).push(format!(
            "call {number} is {request}, to {server:?} after {retries} retries"
        ));
        if let (Work::Callback, Some(tokens)) = (slot.request.claim().work, &slot.tokens) {
            self.past.tokens.push(tokens.url.clone());
        }
        self.calls.push(Call {
            number,
            slot,
            direct_for,
        });
    }

    fn answer(&mut self, at: usize, reply: Reply) {
        let Call { number, slot, .. } = self.calls.remove(at);
        self.past.seen.push(format!("call {number} is answered"));
        let is_download = slot.request.head.target.ends_with("/2");
        let body = format!("call {number}") + &" ".repeat(usize::from(is_download) * LARGE_BODY);
        match slot.request.claim().work {
            Work::Callback if reply.status == 200 => slot.acknowledge(),
            _ => slot.finish(Ok(reply.response(&self.process.budget, body))),
        }
    }

    async fn answer_quickly(&mut self, at: usize, reply: Reply) {
        let call = &mut self.calls[at];
        let is_sender = |it: &Waiting| it.id.is_none() && Some(it.client) == call.direct_for;
        if let Some(sender) = self.visits.iter().position(is_sender)
            && call
                .slot
                .finish_alone(&mut self.visits[sender].visit)
                .await
                .is_some()
        {
            let (client, number) = (
                self.visits.remove(sender).client,
                self.calls.remove(at).number,
            );
            return self.note(client, format!("gets call {number} directly"));
        }
        self.answer(at, reply);
    }

    fn fail(&mut self, at: usize, kind: FailureKind) {
        let Call { number, slot, .. } = self.calls.remove(at);
        self.past.seen.push(format!("call {number} fails"));
        slot.finish(Err(kind.into()));
    }

    fn requeue(&mut self, at: usize, setback: Setback) {
        let Call { number, slot, .. } = self.calls.remove(at);
        self.past
            .seen
            .push(format!("call {number} comes to nothing"));
        let kind = match setback {
            Setback::Unconnected { .. } => FailureKind::Unreachable,
            Setback::ServerLost | Setback::Retry(_) => FailureKind::Broken,
        };
        // The stores see to equal deadlines in no fixed order, so each backoff ends a little early.
        let setback = match setback {
            Setback::Retry(after) => {
                Setback::Retry(after - Duration::from_millis(1000 - number as u64))
            }
            other => other,
        };
        slot.requeue_or_finish(vec![setback], Err(kind.into()));
    }

    async fn stream(&mut self, at: usize, reason: StreamReason) {
        let Call { number, slot, .. } = &self.calls[at];
        let response = Arc::new(Response::live(Reply::PLAIN.head().into()));
        let (own, body) = (response.clone(), format!("stream {number}"));
        let take = move |slot| {
            let body = Full::new(Bytes::from(body)).map_frame(move |frame| {
                let _held = &slot;
                frame
            });
            own.set_live_body(Body::stream(body));
        };
        let offer = slot
            .job
            .offer_stream(slot.request.claim(), reason, response, take)
            .await;
        self.past
            .seen
            .push(format!("call {number} offers a stream: {offer:?}"));
        match offer {
            Offer::Taken => self.calls.remove(at).slot.note_streaming(),
            Offer::Unwanted => self.fail(at, FailureKind::Cancelled),
            Offer::Later | Offer::Declined => {}
        }
    }

    async fn call_back(&mut self, at: usize, reply: Reply) {
        let Process { store, budget, .. } = &self.process;
        let event = match store.find(Token::Url(&self.past.tokens[at])).await {
            Ok(Some(callee)) => {
                let body = format!("callback {at}");
                let response = callee.route.as_ref().map(|_| reply.response(budget, body));
                let is_first = response.is_some();
                let is_taken = store.call_back(&callee, response).await;
                format!("is the first: {is_first}, and is taken: {is_taken}")
            }
            other => format!("finds {:?}", other.map(|_| "nothing")),
        };
        self.past.seen.push(format!("callback {at} {event}"));
    }

    fn wait(&mut self, span: Duration) {
        self.past.now = self.past.now + span;
        self.process.advance(span);
    }

    /// Leaves out the jobs' numbers, which differ among the stores.
    async fn list_history(&mut self) {
        let drops_answer = |id: &str| {
            self.past.clients[id["client-".len()..].parse::<usize>().unwrap()].drops_answer
        };
        let describe = |entry: Entry| {
            let (sender, joined) = (entry.request_id.unwrap(), entry.joined);
            // Redis counts a small result as delivered once a hop has collected it (docs/chain.md).
            let delivered =
                (entry.delivered).filter(|_| !joined.iter().chain([&*sender]).any(drops_answer));
            let outcome = (entry.state, entry.status, entry.code);
            format!(
                "history has {sender}, joined by {:?}: {outcome:?}, delivered: {delivered:?}",
                joined.0
            )
        };
        let mut lines = Vec::from_iter(self.process.history().await.into_iter().map(describe));
        lines.sort();
        self.past.seen.extend(lines);
    }

    async fn wind_down(&mut self) {
        self.process.set_health(0);
        self.settle().await;
        for route in self.process.config.routes.clone() {
            self.process
                .store
                .set_paused(&route.name, false)
                .await
                .unwrap();
            self.settle().await;
        }
        self.poll_statuses().await;
        // Callbacks and untaken streams are given up in the first hour, which can start more calls.
        // Those may await callbacks in turn, and the last results expire in the third.
        // A webhook is tried in three more.
        for _ in 0..6 {
            while !self.calls.is_empty() || !self.streams.is_empty() {
                if self.streams.pop().is_none() {
                    self.answer(0, Reply::PLAIN);
                }
                self.settle().await;
            }
            self.wait(Duration::from_secs(3600));
            self.settle().await;
        }
        for Waiting { client, .. } in std::mem::take(&mut self.visits) {
            self.note(client, "is never answered");
        }
    }
}

/// Neither a status nor a repeat of a key ever shows a cookie, so SQLite may have erased it
/// (docs/stores.md, "Credentials on disk").
pub fn describe_outcome(
    outcome: &Result<Deliverable<Arc<Response>>, Failure>,
    shows_cookie: bool,
) -> String {
    let response = match outcome {
        Ok(response) => response,
        Err(Failure { kind, .. }) => {
            return format!("{} (may have run: {})", kind.code(), kind.may_have_run());
        }
    };
    let body = response
        .kept_body()
        .filter(|it| it.len() < LARGE_BODY as u64 || shows_cookie)
        .map(|it| it.slice(0, 20).unwrap());
    let mut headers = response.fields.unpack();
    if !shows_cookie {
        headers.remove(http::header::SET_COOKIE);
    }
    format!("{} {headers:?} {body:?}", response.status.as_u16())
}

impl Wake for Woken {
    fn wake(self: Arc<Self>) {
        self.0.store(true, Ordering::SeqCst);
    }
}

impl Drop for Playing<'_> {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let Playing(site, script, at) = self;
            eprintln!("{script}\n{site} failed at operation {at}");
        }
    }
}
