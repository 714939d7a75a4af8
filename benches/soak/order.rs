//! A request that tells the origin what to do, and from which its one right answer follows.

use anyhow::{Result, ensure};
use bytes::Bytes;
use http::{HeaderMap, Method, Request};
use serde::Deserialize;

use crate::answer::Answer;

pub const STAMP: &str = "x-stamp";

/// The part of an order that travels in its query.
#[derive(Clone, Copy, Deserialize)]
pub struct Script {
    pub number: usize,
    pub delay_ms: u64,
    pub status: u16,
    pub size: usize,
    pub behaviour: Behaviour,
}

#[derive(Clone, Copy, Debug, Deserialize, PartialEq)]
pub enum Behaviour {
    Answer,
    /// With a cookie that no other call gets.
    SetCookie,
    /// As an event stream, a piece at a time.
    Trickle,
    /// Hangs up in place of an answer.
    Close,
    /// Hangs up halfway through the body.
    Cut,
}

#[derive(Clone)]
pub struct Order {
    pub method: Method,
    pub route: &'static str,
    pub script: Script,
    pub headers: HeaderMap,
    pub body: Bytes,
}

impl Order {
    pub fn new(number: usize, method: Method, route: &'static str, size: usize) -> Self {
        let script = Script {
            number,
            delay_ms: 0,
            status: 200,
            size,
            behaviour: Behaviour::Answer,
        };
        // Each order gets an address of its own, since a caller's write stops its earlier reads being joined.
        let [.., b, c, d] = number.to_be_bytes();
        let order = Self {
            method,
            route,
            script,
            headers: HeaderMap::new(),
            body: Bytes::new(),
        };
        order
            .header("x-forwarded-for", &format!("10.{b}.{c}.{d}"))
            .header("authorization", &format!("Bearer {number}"))
            .header("cookie", &format!("uid={number}"))
    }

    pub fn header(mut self, name: &'static str, value: &str) -> Self {
        let value = value.parse().expect("a header's value");
        self.headers.insert(name, value);
        self
    }

    pub fn upload(mut self, size: usize) -> Self {
        self.body = filler(&self.script.number.to_string(), size);
        self
    }

    pub fn size(mut self, size: usize) -> Self {
        self.script.size = size;
        self
    }

    pub fn delay_ms(mut self, delay_ms: u64) -> Self {
        self.script.delay_ms = delay_ms;
        self
    }

    pub fn status(mut self, status: u16) -> Self {
        self.script.status = status;
        self
    }

    pub fn behaviour(mut self, behaviour: Behaviour) -> Self {
        self.script.behaviour = behaviour;
        self
    }

    pub fn is_write(&self) -> bool {
        self.method != Method::GET
    }

    pub fn target(&self) -> String {
        let Script {
            number,
            delay_ms,
            status,
            size,
            behaviour,
        } = self.script;
        let query =
            format!("delay_ms={delay_ms}&status={status}&size={size}&behaviour={behaviour:?}");
        // The log shows only the path, so the path names the behaviour. That tells an ordered fault from a real one.
        format!(
            "{}/{behaviour:?}/{number}?number={number}&{query}",
            self.route
        )
    }

    pub fn request(&self) -> Request<Bytes> {
        let mut request = request(self.method.clone(), &self.target(), self.body.clone());
        *request.headers_mut() = self.headers.clone();
        request
    }

    pub fn stamp(&self) -> String {
        stamp(&self.method, &self.target(), &self.headers, &self.body)
    }

    pub fn right_body(&self) -> Bytes {
        filler(&self.stamp(), self.script.size)
    }

    pub fn check(&self, answer: &Answer) -> Result<()> {
        answer.expect_status(self.script.status)?;
        let stamp = self.stamp();
        ensure!(answer.header(STAMP) == stamp, "another's head: {answer}");
        let is_right = answer.body == filler(&stamp, self.script.size);
        ensure!(is_right, "a wrong body for {}: {answer}", self.target());
        let has_cookie = !answer.header("set-cookie").is_empty();
        let is_due = self.script.behaviour == Behaviour::SetCookie;
        ensure!(has_cookie == is_due, "a stray or lost cookie: {answer}");
        Ok(())
    }
}

pub fn request(method: Method, target: &str, body: impl Into<Bytes>) -> Request<Bytes> {
    let request = Request::builder().method(method).uri(target);
    request.body(body.into()).expect("a request's target")
}

pub fn get(target: &str) -> Request<Bytes> {
    request(Method::GET, target, "")
}

/// A digest of what was asked and by whom. The client and the origin each work it out.
pub fn stamp(method: &Method, target: &str, headers: &HeaderMap, body: &[u8]) -> String {
    let caller = [headers.get("authorization"), headers.get("cookie")];
    let mut hasher = blake3::Hasher::new();
    hasher.update(format!("{method} {target} {caller:?}\n").as_bytes());
    hasher.update(body).finalize().to_string()
}

/// Text in which every part depends on the seed. Its period is a prime, so that a moved block shows too.
pub fn filler(seed: &str, size: usize) -> Bytes {
    const PERIOD: usize = 61;
    let digest = blake3::hash(seed.as_bytes()).to_hex();
    Bytes::from(digest[..PERIOD].repeat(size / PERIOD + 1)).slice(..size)
}
