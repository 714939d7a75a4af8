//! Vendors' SDKs, against a mock of their API, make one call and get the right answer.

use std::process::Command;
use std::thread;

use crate::driver::{node_script, python_script};
use crate::holds::{SHORT_HOLD, assert_one_call, outlast_two_holds, wait_for_hop};
use crate::idle_gateway::{IdleGateway, PAD, PADDED, TRICKLED};
use crate::program::Program;
use crate::support::trickles::json;
use crate::support::{Message, Proxy, Upstream, reply};

#[derive(Clone, Copy)]
struct Sdk {
    name: &'static str,
    is_python: bool,
    redirects: usize,
}

const SDKS: [Sdk; 5] = [
    Sdk {
        name: "openai",
        is_python: true,
        redirects: 20,
    },
    Sdk {
        name: "openai",
        is_python: false,
        redirects: 20,
    },
    Sdk {
        name: "anthropic",
        is_python: true,
        redirects: 20,
    },
    Sdk {
        name: "anthropic",
        is_python: false,
        redirects: 20,
    },
    Sdk {
        name: "zeep",
        is_python: true,
        redirects: 30,
    },
];

impl Sdk {
    fn call(self, url: &str) -> Program {
        let mut driver: Command = match self.is_python {
            true => python_script("sdk.py"),
            false => node_script("sdk.cjs"),
        };
        Program::start(driver.args([self.name, url]))
    }

    /// An answer that says "Hi".
    fn answer(self) -> Message {
        match self.name {
            "openai" => json(200, r#"{"choices": [{"message": {"role": "assistant", "content": "Hi"}}]}"#),
            "anthropic" => json(200, r#"{"type": "message", "content": [{"type": "text", "text": "Hi"}]}"#),
            _ => reply(200, r#"<?xml version="1.0"?><s:Envelope xmlns:s="http://schemas.xmlsoap.org/soap/envelope/"><s:Body><r:ReportResponse xmlns:r="urn:reports"><text>Hi</text></r:ReportResponse></s:Body></s:Envelope>"#).typed("text/xml"),
        }
    }
}

fn for_each_sdk(scenario: impl Fn(Sdk) + Sync) {
    thread::scope(|scope| {
        for sdk in SDKS {
            let named =
                thread::Builder::new().name(format!("{} in Python: {}", sdk.name, sdk.is_python));
            let scenario = &scenario;
            named.spawn_scoped(scope, move || scenario(sdk)).unwrap();
        }
    });
}

#[test]
#[ignore = "needs the SDKs: run scripts/install-test-tools"]
fn an_sdk_is_held_on_its_last_hop() {
    for_each_sdk(|sdk| {
        let upstream = Upstream::start();
        let proxy = Proxy::start(&upstream, SHORT_HOLD);
        let (mut program, call) = (sdk.call(&proxy.url()), upstream.call());
        wait_for_hop(&proxy, sdk.redirects);
        outlast_two_holds(&proxy, &upstream);
        call.answer(sdk.answer());
        assert_eq!(program.finish(), "Hi");
        assert_one_call(&upstream);
    });
}

#[test]
#[ignore = "needs nginx and the SDKs: run scripts/install-test-tools"]
fn an_sdk_waits_any_time_behind_an_idle_timeout() {
    for_each_sdk(|sdk| {
        let gateway = IdleGateway::start(PAD);
        let (mut program, call) = (sdk.call(&gateway.nginx.url), gateway.upstream.call());
        gateway.outlast_timeout(if sdk.is_python { TRICKLED } else { PADDED });
        call.answer(sdk.answer());
        assert_eq!(program.finish(), "Hi");
        assert_one_call(&gateway.upstream);
    });
}

#[test]
#[ignore = "needs the SDKs: run scripts/install-test-tools"]
fn an_sdk_does_not_repeat_a_write_that_is_still_running() {
    for_each_sdk(|sdk| {
        let upstream = Upstream::start();
        let proxy = Proxy::start(&upstream, &format!("{SHORT_HOLD}\nmax_wait = '200ms'"));
        let expected = match sdk.name {
            "zeep" => "fault: soap:Server still_running The request is still running",
            _ => "failed: 504",
        };
        let printed = sdk.call(&proxy.url()).finish();
        assert!(printed.starts_with(expected), "{printed}");
        assert_one_call(&upstream);
    });
}

#[test]
#[ignore = "needs the SDKs: run scripts/install-test-tools"]
fn zeep_reads_a_timeout_on_a_hop_as_a_fault_of_soap_12() {
    let upstream = Upstream::start();
    let proxy = Proxy::start(&upstream, "first_hold = '0s'\ntimeout = '1s'");
    let printed =
        Program::start(python_script("sdk.py").args(["zeep", &proxy.url(), "Binding12"])).finish();
    let expected = "fault: soap:Receiver upstream_timeout The upstream did not answer";
    assert!(printed.starts_with(expected), "{printed}");
}

#[test]
#[ignore = "needs nginx and the SDKs: run scripts/install-test-tools"]
fn an_sdk_does_not_repeat_a_write_that_was_refused_after_its_last_redirect() {
    for_each_sdk(|sdk| {
        let gateway = IdleGateway::start(PAD);
        let (mut program, call) = (sdk.call(&gateway.nginx.url), gateway.upstream.call());
        gateway
            .proxy
            .await_at_least(if sdk.is_python { TRICKLED } else { PADDED }, 1);
        call.answer(json(400, "{}"));
        let printed = program.finish();
        assert!(printed.starts_with("failed: "), "{printed}");
        assert_one_call(&gateway.upstream);
    });
}
