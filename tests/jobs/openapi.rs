//! docs/openapi.json, held against real responses.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::thread;

use serde_json::{Value, json};

use crate::rig::Rig;
use crate::schema::Document;
use crate::stores::SQLITE;
use crate::support::redis::Redis;
use crate::support::{Message, get, pattern, post, reply, request};
use crate::tickets::{BASE, BATCH, CALLBACK_URL, PROGRESS_URL, RENDER, Ticket, batch, text};
use crate::vendors::{by_header, hook, hook_for, vendor};

const ONLY_ON_REDIS: [&str; 4] = [
    "getStatus 503",
    "watchStatus 503",
    "getPage 503",
    "reportProgress 503",
];

/// Requests whose responses are checked against the file.
struct SpecCheck {
    document: Document,
    rig: Rig,
    exercised: RefCell<BTreeSet<String>>,
}

fn document() -> Document {
    Document(serde_json::from_str(include_str!("../../docs/openapi.json")).unwrap())
}

fn entries(object: &Value) -> impl Iterator<Item = (&String, &Value)> {
    object.as_object().into_iter().flatten()
}

/// Each operation, with its path.
fn operations(document: &Document) -> impl Iterator<Item = (&String, &Value)> {
    entries(&document.0["paths"])
        .flat_map(|(path, item)| entries(item).map(move |(_, operation)| (path, operation)))
        .filter(|(_, operation)| operation.get("operationId").is_some())
}

impl SpecCheck {
    /// Sends a request that must get the response that the file lists as `"operationId status"`.
    #[track_caller]
    fn expect(&self, listed: &str, request: Message) -> Message {
        let response = self.rig.fetch(request.clone());
        let (id, status) = listed.split_once(' ').unwrap();
        let operation = operations(&self.document).find(|it| it.1["operationId"] == id);
        let (path, operation) = operation.expect("a documented operation");
        let target = request.target();
        assert!(path.ends_with('}') || target.ends_with(path.rsplit('}').next().unwrap()));

        let (responses, actual) = (&operation["responses"], response.status().to_string());
        let key = responses.get(&actual).map_or("default", |_| &actual);
        assert_eq!(key, status, "{response:?}");
        let documented = self.document.resolve(&responses[status]);
        self.check_headers(&documented["headers"], &response);
        self.check_body(documented, &response);
        if response.status() < 400 && !request.body.is_empty() {
            self.check_body(self.document.resolve(&operation["requestBody"]), &request);
        }
        self.exercised.borrow_mut().insert(listed.to_owned());
        response
    }

    #[track_caller]
    fn check_headers(&self, documented: &Value, response: &Message) {
        for (name, header) in entries(documented) {
            let header = self.document.resolve(header);
            match response.header(name) {
                None => assert_ne!(header["required"], true, "no {name} in {response:?}"),
                Some(text) => {
                    let value = text.parse::<u64>().map_or(json!(text), Value::from);
                    self.check(&header["schema"], &value);
                }
            }
        }
    }

    #[track_caller]
    fn check_body(&self, documented: &Value, message: &Message) {
        let Some(content) = documented.get("content") else {
            return assert_eq!(message.text(), "", "an undocumented body");
        };
        let kind = message.header("Content-Type").unwrap_or_default();
        let kind = kind.split(';').next().unwrap();
        match content.get(kind) {
            Some(media) if kind.ends_with("json") => self.check(&media["schema"], &message.json()),
            Some(_) => assert_ne!(message.text(), ""),
            None => assert!(content.get("*/*").is_some(), "the type of {message:?}"),
        }
    }

    #[track_caller]
    fn check(&self, schema: &Value, value: &Value) {
        assert_eq!(self.document.validate(schema, value), Ok(()), "{value}");
    }

    #[track_caller]
    fn check_views(&self, ticket: &Ticket) {
        self.expect("getStatus 200", ticket.get("status"));
        self.expect("getPage 200", ticket.get("view"));
        let status = json!({"$ref": "#/components/schemas/Status"});
        self.check(&status, &self.rig.watch(ticket).next().unwrap());
    }

    fn a_job_that_completes(&self) {
        let accepted = self.expect("submit 202", post("/one/a", "x").asynchronous());
        let (ticket, call) = (Ticket::of(&accepted), self.rig.upstream.call());
        self.expect("getResult 202", ticket.get("result"));
        self.check_views(&ticket);
        let report = json!({"done": 1, "total": 2.5, "message": "half"});
        self.expect("reportProgress 200", call.report(report));
        self.expect("reportProgress 400", call.report("{}"));
        self.expect(
            "reportProgress 415",
            call.report("{}").with("Content-Encoding", "x"),
        );
        self.expect("reportProgress 405", get(call.own_path(PROGRESS_URL)));
        let oversized = call.report("").replacing("Content-Length", 1 << 30);
        self.expect("reportProgress 413", oversized);
        self.check_views(&ticket);

        self.a_job_that_is_cancelled_in_the_queue();
        call.answer(reply(201, "{}").typed("application/json"));
        self.expect("getResult default", ticket.poll("result"));
        self.expect("watchStatus 200", ticket.get("events"));
        self.expect("cancel 409", ticket.cancel());
        self.check_views(&ticket);
    }

    fn a_job_that_is_cancelled_in_the_queue(&self) {
        let ticket = self.rig.accept(post("/one/b", ""));
        self.expect("submit 503", post("/one/c", "").asynchronous());
        self.check_views(&ticket);
        self.expect("cancel 405", ticket.get("cancel"));
        self.expect("cancel 200", ticket.cancel());
        self.expect("cancel 303", ticket.cancel().navigating());
        self.expect("getResult 410", ticket.get("result"));
        self.check_views(&ticket);
    }

    fn jobs_that_fail(&self) {
        let (broken, _) = self.rig.run(post("/pay", ""));
        self.expect("getResult 502", broken.poll("result"));
        self.check_views(&broken);
        let unfit = self.rig.accept(post("/json", "not JSON"));
        self.expect("getResult 400", unfit.poll("result"));
        let (slow, _call) = self.rig.run(post("/short", ""));
        let late = self.rig.accept(post("/short", ""));
        self.expect("getResult 503", late.poll("result"));
        self.expect("getResult 504", slow.poll("result"));
    }

    fn other_answers_to_a_first_request(&self) {
        let upstream = &self.rig.upstream;
        thread::scope(|scope| {
            scope.spawn(|| upstream.call().echo());
            let patient = get("/quick").with("Prefer", "respond-async, wait=300");
            self.expect("submit default", patient);
        });
        self.expect("submit 202", get("/a").navigating().asynchronous());
        self.expect("submit 504", get("/impatient"));
        self.expect("submit 413", post("/a", pattern(2048)));
        self.rig.accept(post("/tenant", ""));
        self.expect("submit 429", post("/tenant", "").asynchronous());
    }

    fn unknown_ids(&self) {
        let unknown = Ticket("lh_unknown".into());
        for (listed, request) in [
            ("getResult 404", unknown.get("result")),
            ("getStatus 404", unknown.get("status")),
            ("watchStatus 404", unknown.get("events")),
            ("getPage 404", unknown.get("view")),
            ("cancel 404", unknown.cancel()),
            ("callBack 404", post(&unknown.path("callback"), "")),
            ("callBackAtFixedUrl 404", hook("").with("X-Tracking", "A")),
            (
                "reportProgress 404",
                post(&unknown.path("progress"), r#"{"done": 1}"#),
            ),
        ] {
            self.expect(listed, request);
        }
    }

    fn callbacks(&self) {
        let (ticket, own) = self.rig.awaiting(post("/render", ""));
        let (_, fixed) = self.rig.awaiting(post("/check", ""));
        self.check_views(&ticket);
        self.expect("callBack 405", get(own.own_path(CALLBACK_URL)));
        self.expect("callBackAtFixedUrl 405", request("DELETE", "/hook"));
        self.expect("callBackAtFixedUrl 401", post("/hook", ""));
        for (id, callback) in [
            ("callBack", own.callback("film")),
            ("callBackAtFixedUrl", hook_for(&fixed, "clear")),
        ] {
            let snappy = callback.clone().with("Content-Encoding", "snappy");
            self.expect(&format!("{id} 415"), snappy);
            let bad_status = callback.clone().with("Longhold-Status", 7);
            let oversized = callback.clone().with_body(pattern(8192));
            self.expect(&format!("{id} 400"), bad_status);
            self.expect(&format!("{id} 413"), oversized);
            self.expect(&format!("{id} 200"), callback);
        }
        self.check_views(&ticket);
    }

    fn batches(&self) {
        self.expect("runBatch 200", batch(json!([])));
        self.expect("runBatch 400", batch(json!([{}])));
        self.expect(
            "runBatch 415",
            batch(json!([])).with("Content-Encoding", "x"),
        );
        self.expect("runBatch 405", get("/batch"));
        self.expect("runBatch 413", batch(json!(vec![json!({"url": "/a"}); 5])));
        let parts = json!([
            {"id": "a", "method": "PUT", "url": "/1", "headers": {"X-A": "1"}, "body": {"a": 1}},
            {"id": 9, "method": "PUT", "url": "/2", "body_base64": "AA=="},
            {"method": "PUT", "url": "/3", "body": "text"},
            {"method": "DELETE", "url": "/4"},
        ]);
        let ticket = Ticket::of(&self.expect("runBatch 202", batch(parts).asynchronous()));
        self.check_views(&ticket);
        let [first, second, broken, last] = self.rig.calls();
        first.answer(text("ok").with("Link", "<a>").with("Link", "<b>"));
        second.answer(reply(200, [0xff]));
        drop(broken);
        last.answer(reply(204, ""));
        let result = json!({"$ref": "#/components/schemas/BatchResult"});
        self.check(&result, &self.rig.outcome(&ticket).json());
    }

    fn a_full_disk(&mut self) {
        self.rig = SQLITE.hopping(&format!(
            "concurrency = 1\n{BASE}\n{BATCH}\n{RENDER}\n{}",
            by_header("/check")
        ));
        let (_, own) = self.rig.awaiting(post("/render", ""));
        let (_, fixed) = self.rig.awaiting(post("/check", ""));
        let _busy = self.rig.run(post("/busy", ""));
        let queued = self.rig.accept(post("/pay", ""));
        self.rig.limit_files_to(0);
        self.expect("cancel 503", queued.cancel());
        self.expect("callBack 503", own.callback("film"));
        self.expect("callBackAtFixedUrl 503", hook_for(&fixed, "clear"));
        self.expect("runBatch 503", batch(json!([{"url": "/a"}])).asynchronous());
    }

    /// A slow batch is answered by the top-level settings, so each answer needs a proxy of its own.
    fn slow_batches(&mut self) {
        for (config, status) in [("first_hold = '0s'", 303), ("max_wait = '20ms'", 504)] {
            self.rig = Rig::direct(&format!("{config}\n{BATCH}"));
            self.expect(&format!("runBatch {status}"), batch(json!([{"url": "/a"}])));
        }
    }
}

#[test]
fn real_responses_match_the_file_and_every_listed_one_is_exercised() {
    let rig = Rig::direct(&format!(
        "{BASE}\nmax_request_body = '1KiB'\nmax_response_body = '4KiB'
         {BATCH}\nmax_requests = 4\n{RENDER}\n{}
         [[route]]\npath = '/one'\nconcurrency = 1\nmax_queue = 1
         [[route]]\npath = '/short'\ntimeout = '2s'\nconcurrency = 1\nqueue_timeout = '200ms'
         [[route]]\npath = '/tenant'\nconcurrency = 1\ntenant = 'address'\ntenant_max_queue = 0
         [[route]]\npath = '/impatient'\nmax_wait = '20ms'",
        by_header("/check") + &vendor("/json", "json:/ref", "header:X-Tracking")
    ));
    let mut spec = SpecCheck {
        document: document(),
        rig,
        exercised: Default::default(),
    };
    spec.a_job_that_completes();
    spec.jobs_that_fail();
    spec.unknown_ids();
    spec.callbacks();
    spec.batches();
    spec.other_answers_to_a_first_request();
    spec.slow_batches();
    spec.a_full_disk();

    let mut unexercised = Vec::new();
    for (_, operation) in operations(&spec.document) {
        let id = operation["operationId"].as_str().unwrap();
        unexercised.extend(entries(&operation["responses"]).map(|it| format!("{id} {}", it.0)));
    }
    unexercised.retain(|listed| {
        !spec.exercised.borrow().contains(listed) && !ONLY_ON_REDIS.contains(&listed.as_str())
    });
    assert!(unexercised.is_empty(), "never seen: {unexercised:?}");
}

#[test]
#[ignore = "needs redis-server"]
fn responses_while_redis_is_down_match_the_file() {
    let redis = Redis::start();
    let spec = SpecCheck {
        document: document(),
        rig: Rig::direct(&format!("store = '{}'\n{BASE}", redis.url())),
        exercised: Default::default(),
    };
    let (ticket, call) = spec.rig.run(get("/report"));
    redis.kill();
    spec.rig.await_store_down();
    let [status, events, page] = ["status", "events", "view"].map(|view| ticket.get(view));
    let requests = [status, events, page, call.report(json!({"done": 1}))];
    for (listed, request) in ONLY_ON_REDIS.into_iter().zip(requests) {
        spec.expect(listed, request);
    }
}

#[test]
fn the_files_examples_match_their_schemas() {
    let document = document();
    let mut checked = 0;
    for (name, schema) in entries(&document.0["components"]["schemas"]) {
        for example in schema["examples"].as_array().into_iter().flatten() {
            assert_eq!(document.validate(schema, example), Ok(()), "{name}");
            checked += 1;
        }
    }
    assert!(checked > 0);
}
