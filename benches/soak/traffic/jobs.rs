//! Those who know about jobs: clients of the job API, upstreams that call back, and the operator.

use anyhow::{Context, Result, ensure};
use http::{HeaderMap, Method};
use serde_json::{Value, json};

use super::Visit;
use crate::answer::Answer;
use crate::config::{CALLBACK_BASE, NARROW};
use crate::order::{Order, STAMP, get, request};

/// The URL of an id.
struct Ticket(String);

pub async fn polled(visit: Visit) -> Result<()> {
    let order = visit.read_or_write("/api");
    let mut gate = visit.gate(&order);
    let ticket = Ticket::submit(&visit, &order).await?;
    let progress_url = hook(&gate.arrival().await?, "longhold-progress-url")?;
    let progress = json!({"done": order.script.number}).to_string();
    let report = request(Method::POST, &progress_url, progress);
    visit.fetch(report).await?.expect_status(200)?;

    let status = ticket.status(&visit).await?;
    let is_right =
        status["state"] == "running" && status["progress"]["done"] == order.script.number;
    ensure!(is_right, "a wrong status: {status}");

    let events = visit.open(&order, get(&ticket.url("events"))).await?;
    drop(gate);
    let events = Answer::read(events).await?.text();
    let mut documents = events.lines().filter_map(|it| it.strip_prefix("data:"));
    let last: Value = serde_json::from_str(documents.next_back().context("no event")?)?;
    ensure!(last["state"] == "completed", "the last event is {last}");
    order.check(&ticket.result(&visit).await?)
}

pub async fn cancelled(visit: Visit) -> Result<()> {
    let order = visit.read_or_write("/api");
    let mut gate = visit.gate(&order);
    let ticket = Ticket::submit(&visit, &order).await?;
    gate.arrival().await?;
    ticket.cancel(&visit).await
}

/// More jobs than the route has slots. The last is cancelled, and so must never be sent.
pub async fn queued(visit: Visit) -> Result<()> {
    let order = |_| visit.write("/narrow").delay_ms(100);
    let orders: Vec<Order> = (0..NARROW + 3).map(order).collect();
    let gates: Vec<_> = orders.iter().map(|order| visit.gate(order)).collect();
    let mut jobs = Vec::new();
    for order in &orders {
        jobs.push((order, Ticket::submit(&visit, order).await?));
    }
    let (unwanted, ticket) = jobs.pop().context("no jobs")?;
    let status = ticket.status(&visit).await?;
    ensure!(status["state"] == "queued", "past the cap: {status}");
    ticket.cancel(&visit).await?;

    drop(gates);
    for (order, ticket) in jobs {
        order.check(&ticket.result(&visit).await?)?;
    }
    visit.expect_calls(unwanted, 0)
}

pub async fn called_back(visit: Visit) -> Result<()> {
    let order = visit.write("/later").status(202);
    let mut gate = visit.gate(&order);
    let mut hop = visit.promise(&order).await?;
    let url = hook(&gate.arrival().await?, "longhold-callback-url")?;
    drop(gate);
    // An extra hop lets the acknowledgement arrive first. Without it, the callback races that.
    if visit.pick(&[true, false]) {
        hop = visit.hop(&order, get(&hop)).await?;
    }
    for body in [order.right_body(), "a repeat changes nothing".into()] {
        let receipt = visit.fetch(request(Method::POST, &url, body)).await?;
        receipt.expect_status(200)?;
    }
    let answer = visit.follow(&order, get(&hop)).await?;
    let is_right = answer.expect_status(200)?.body == order.right_body();
    ensure!(is_right, "not what was called back: {answer}");
    Ok(())
}

pub async fn batch(visit: Visit) -> Result<()> {
    let outer = visit.write("/batch");
    let slowest = visit.pick(&[1, 800]);
    let part = |_| {
        let part = visit.read_or_write(visit.pick(&["/api", "/shared", "/moving"]));
        Order {
            headers: outer.headers.clone(),
            ..part.delay_ms(visit.draw(0..slowest) as u64)
        }
    };
    let parts: Vec<Order> = (0..visit.draw(2..12)).map(part).collect();
    let describe = |part: &Order| {
        let mut entry = json!({"method": part.method.as_str(), "url": part.target()});
        if part.is_write() {
            entry["body"] = String::from_utf8_lossy(&part.body).into();
        }
        entry
    };
    let document = json!({"requests": parts.iter().map(describe).collect::<Value>()});
    let mut submission = request(Method::POST, outer.route, document.to_string());
    *submission.headers_mut() = outer.headers.clone();

    let answer = visit.follow(&outer, submission).await?;
    let result = answer.expect_status(200)?.json()?;
    let responses = result["responses"].as_array().context("no responses")?;
    ensure!(responses.len() == parts.len(), "a wrong number of parts");
    for (part, response) in parts.iter().zip(responses) {
        let is_right = response["status"] == 200
            && response["headers"][STAMP] == part.stamp()
            && response["body"].as_str().map(str::as_bytes) == Some(&part.right_body());
        ensure!(is_right, "a wrong part: {:.300}", response.to_string());
        visit.expect_calls(part, 1)?;
    }
    Ok(())
}

pub async fn operator(visit: Visit) -> Result<()> {
    let page = visit.pick(&["/", "/dashboard.json", "/jobs", "/metrics", "/readyz"]);
    let answer = visit.context.admin.fetch(get(page)).await?;
    let text = answer.expect_status(200).context(page)?.text();
    ensure!(!text.contains("lh_"), "{page} shows an id");
    Ok(())
}

impl Ticket {
    async fn submit(visit: &Visit, order: &Order) -> Result<Self> {
        let order = order.clone().header("prefer", "respond-async");
        let answer = visit.fetch(order.request()).await?;
        let location = answer.expect_status(202)?.header("location");
        Ok(Self(location.trim_end_matches("/result").into()))
    }

    fn url(&self, action: &str) -> String {
        format!("{}/{action}", self.0)
    }

    async fn status(&self, visit: &Visit) -> Result<Value> {
        let answer = visit.fetch(get(&self.url("status"))).await?;
        answer.expect_status(200)?.json()
    }

    async fn result(&self, visit: &Visit) -> Result<Answer> {
        loop {
            let mut poll = get(&self.url("result"));
            poll.headers_mut().insert("prefer", "wait=5".parse()?);
            let answer = visit.fetch(poll).await?;
            if answer.status() != 202 {
                return Ok(answer);
            }
        }
    }

    async fn cancel(&self, visit: &Visit) -> Result<()> {
        let cancel = request(Method::POST, &self.url("cancel"), "");
        visit.fetch(cancel).await?.expect_status(200)?;
        self.result(visit).await?.expect_problem(410, "cancelled")
    }
}

/// The path of a URL that longhold gave to the upstream.
fn hook(headers: &HeaderMap, name: &'static str) -> Result<String> {
    let url = headers.get(name).context(name)?.to_str()?;
    Ok(url.strip_prefix(CALLBACK_BASE).context(name)?.into())
}
