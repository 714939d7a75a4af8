//! Logins that take several requests, made by real clients.

use std::collections::HashSet;
use std::process::Command;

use base64::prelude::{BASE64_STANDARD, Engine};
use parking_lot::Mutex;

use crate::driver::python_script;
use crate::program::{Program, on_path};
use crate::recipes::nginx_before;
use crate::support::metrics::HOLDS;
use crate::support::rig::{Rig, assert_mentions};
use crate::support::{Call, PATIENCE, Proxy, Upstream, reply};

/// Like IIS, it serves any request on a connection that has logged in.
fn ntlm_server() -> Upstream {
    ntlm_server_with(|call| call.ok("payroll"))
}

fn ntlm_server_with(serve: impl Fn(Call) + Send + Sync + 'static) -> Upstream {
    // The message's type, an empty target, the flags for Unicode and NTLM, and a nonce.
    let challenge =
        BASE64_STANDARD.encode(b"NTLMSSP\0\x02\0\0\0\0\0\0\0\0\0\0\0\x01\x02\0\0a nonce!");
    let (challenged, logged_in) = (Mutex::new(HashSet::new()), Mutex::new(HashSet::new()));
    Upstream::answering(move |call| {
        let token = call
            .header("Authorization")
            .and_then(|it| it.strip_prefix("NTLM "));
        let kind = token.map(|it| BASE64_STANDARD.decode(it).unwrap()[8]);
        let refusal = |offer: &str| reply(401, "who?").with("WWW-Authenticate", offer);
        if kind == Some(3) && challenged.lock().contains(&call.connection) {
            logged_in.lock().insert(call.connection);
        }
        let answer = match kind {
            Some(1) => {
                challenged.lock().insert(call.connection);
                refusal(&format!("NTLM {challenge}"))
            }
            _ if logged_in.lock().contains(&call.connection) => return serve(call),
            _ => refusal("NTLM"),
        };
        call.answer(answer);
    })
}

fn curl(arguments: &[&str]) -> String {
    let mut curl = Command::new(on_path("curl"));
    Program::start(
        curl.args(["--silent", "--show-error", "--location"])
            .args(arguments),
    )
    .finish()
}

#[track_caller]
fn assert_login_is_private(url: &str) {
    assert_eq!(curl(&["--ntlm", "--user", "ann:secret", url]), "payroll");
    assert_eq!(curl(&[url]), "who?");
    // curl takes its connection to be logged in, and begins again when it finds otherwise.
    assert_eq!(
        curl(&["--ntlm", "--user", "ann:secret", url, url]),
        "payrollpayroll"
    );
    assert_eq!(curl(&[url]), "who?");
}

#[test]
#[ignore = "needs curl: run scripts/install-test-tools"]
fn curl_logs_in_with_ntlm_and_the_next_client_does_not() {
    let upstream = ntlm_server();
    assert_login_is_private(&Proxy::start(&upstream, "").url());
}

#[test]
#[ignore = "needs curl and nginx: run scripts/install-test-tools"]
fn so_it_is_behind_the_nginx_recipe_which_reuses_one_connection_for_both() {
    let upstream = ntlm_server();
    let proxy = Proxy::start(&upstream, "");
    assert_login_is_private(&nginx_before(&proxy).url);
}

#[test]
#[ignore = "needs curl: run scripts/install-test-tools"]
fn curl_is_chained_after_its_ntlm_login_for_a_read_and_a_write() {
    for arguments in [&[][..], &["--data", "pay=1"]] {
        let (gate, calls) = std::sync::mpsc::channel();
        let upstream = ntlm_server_with(move |call| gate.send(call).unwrap());
        let proxy = Proxy::start(&upstream, "hold = '200ms'");
        let url = proxy.url();
        std::thread::scope(|scope| {
            let login = ["--ntlm", "--user", "ann:secret", &url];
            let client = scope.spawn(move || curl(&[arguments, &login].concat()));
            let call = calls.recv_timeout(PATIENCE).unwrap();
            proxy.await_at_least(HOLDS, 3);
            assert_eq!(call.text(), arguments.last().copied().unwrap_or_default());
            call.ok("payroll");
            assert_eq!(client.join().unwrap(), "payroll");
        });
        upstream.assert_calls(2);
    }
}

#[test]
#[ignore = "needs requests: run scripts/install-test-tools"]
fn requests_logs_in_with_digest_when_the_challenge_is_slow() {
    let rig = Rig::detached("");
    let mut client = Program::start(python_script("digest.py").arg(rig.url() + "/report?q=1"));
    let challenge = r#"Digest realm="api", nonce="1", qop="auth""#;
    rig.upstream
        .call()
        .answer(reply(401, "").with("WWW-Authenticate", challenge));
    let call = rig.upstream.call();
    assert_mentions(
        call.header("Authorization").unwrap(),
        &[r#"uri="/report?q=1""#],
    );
    call.ok("the report");
    assert_eq!(client.finish(), "200 the report");
    rig.upstream.assert_calls(2);
}
