//! The clients of a trial. Each request goes to any node, as through a load balancer. They judge nothing, and
//! only record what they were told.

use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use bytes::Bytes;
use http::header::HOST;
use http::{HeaderValue, Method, Request};
use tokio::time::{sleep, timeout};

use super::Dice;
use super::rig::{KEYED, NODES, ROUTES, Rig};
use crate::answer::Answer;
use crate::client::{Client, Protocol};
use crate::order::{Order, get};

/// Longer than any fault, so that a stalled node still gets to answer.
const LONGEST_REQUEST: Duration = Duration::from_secs(30);
const LONGEST_VISIT: Duration = Duration::from_secs(180);
const RETRY_PAUSE: Duration = Duration::from_millis(200);
/// A body of this size goes to Redis in pieces.
const LARGE: usize = 300 << 10;

/// One client's own account.
pub struct Record {
    pub order: Order,
    pub began: SystemTime,
    pub had_id: bool,
    /// It sent its first request more than once, under one Idempotency-Key.
    pub has_repeated: bool,
    /// `None` if no answer came.
    pub answer: Option<Answer>,
}

struct Caller<'a> {
    rig: &'a Rig,
    dice: &'a Dice,
    began: Instant,
}

/// A write, or one read by two callers who differ only in their credentials. With `may_repeat`, a client
/// that has an Idempotency-Key sends its write again until it is answered.
pub async fn visit(rig: Arc<Rig>, number: usize, dice: Dice, may_repeat: bool) -> Vec<Record> {
    let caller = Caller {
        rig: &rig,
        dice: &dice,
        began: Instant::now(),
    };
    let route = ROUTES[dice.roll(ROUTES.len())];
    let size = || match dice.roll(40) {
        0 => LARGE,
        _ => 64 + dice.roll(2000),
    };
    let order = |method| Order::new(number, method, route, size()).delay_ms(dice.roll(300) as u64);
    if route != KEYED && dice.roll(4) == 0 {
        let one = order(Method::GET);
        let other = one.clone().header("authorization", "Bearer another");
        let (one, other) = tokio::join!(caller.call(one, false), caller.call(other, false));
        return vec![one, other];
    }
    let order = (order(Method::POST).upload(size())).header("idempotency-key", &number.to_string());
    vec![caller.call(order, may_repeat && route == KEYED).await]
}

impl Caller<'_> {
    async fn call(&self, mut order: Order, may_repeat: bool) -> Record {
        if self.dice.roll(3) == 0 {
            order = order.header("prefer", "respond-async");
        }
        let (mut answer, mut has_repeated) = (self.send(order.request()).await, false);
        while may_repeat && is_worth_retrying(answer.as_ref()) && self.has_time() {
            sleep(RETRY_PAUSE).await;
            (answer, has_repeated) = (self.send(order.request()).await, true);
        }
        let first_url = answer.as_ref().and_then(next_url);
        if let Some(url) = &first_url {
            // Some come back much later, so that their results must outlast faults in the store.
            let late = if self.dice.roll(3) == 0 { 6000 } else { 1 };
            sleep(Duration::from_millis(self.dice.roll(late) as u64)).await;
            answer = self.follow(url.clone()).await;
        }
        Record {
            order,
            began: SystemTime::now() - self.began.elapsed(),
            had_id: first_url.is_some(),
            has_repeated,
            answer,
        }
    }

    async fn follow(&self, mut url: String) -> Option<Answer> {
        while self.has_time() {
            let answer = self.send(get(&url)).await;
            match answer.as_ref().and_then(next_url) {
                Some(next) => url = next,
                None if is_worth_retrying(answer.as_ref()) => sleep(RETRY_PAUSE).await,
                None => return answer,
            }
        }
        None
    }

    async fn send(&self, mut request: Request<Bytes>) -> Option<Answer> {
        // An Idempotency-Key holds for one host.
        (request.headers_mut()).insert(HOST, HeaderValue::from_static("api.test"));
        let node = self.rig.addresses.lock()[self.dice.roll(NODES)];
        let client = Client::new(node, Protocol::Http1, &[]);
        timeout(LONGEST_REQUEST, client.fetch(request))
            .await
            .ok()?
            .ok()
    }

    fn has_time(&self) -> bool {
        self.began.elapsed() < LONGEST_VISIT
    }
}

fn is_worth_retrying(answer: Option<&Answer>) -> bool {
    answer.is_none_or(|it| it.expect_problem(503, "store_unavailable").is_ok())
}

/// Where an answer that is not yet the result says to come back.
fn next_url(answer: &Answer) -> Option<String> {
    match answer.status() {
        302 | 303 => Some(answer.header("location").into()),
        202 | 504 => Some(answer.json().ok()?["result_url"].as_str()?.into()),
        _ => None,
    }
}
