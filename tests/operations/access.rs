//! Who may use the admin listener.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;

use crate::support::admin::ADMIN;
use crate::support::checking::{assert_fails, assert_passes, check, config};
use crate::support::rig::{Rig, assert_mentions};
use crate::support::{Call, Client, Launch, Message, get, post};

const GUARDED: [&str; 6] = [
    "/",
    "/routes",
    "/dashboard.json",
    "/metrics",
    "/jobs",
    "/jobs/1",
];

/// With job 1 under way.
fn busy(token: &str) -> (Rig, Message, Call) {
    let rig = Rig::detached(&format!("{ADMIN}\n{token}"));
    let (redirect, call) = rig.detach(post("/pay", "10 EUR"));
    (rig, redirect, call)
}

fn login(user_and_password: &str) -> String {
    format!("Basic {}", BASE64_STANDARD.encode(user_and_password))
}

#[test]
fn it_is_off_by_default_and_its_paths_on_the_public_port_are_the_upstreams() {
    let rig = Rig::direct(ADMIN);
    let flags = ["--listen", "127.0.0.1:0", "--upstream", &rig.upstream.url()];
    let plain = Launch::new(&["serve"]).args(&flags).start();
    assert_eq!(plain.count_logged("admin listener"), 0);
    for path in GUARDED.into_iter().chain(["/healthz", "/readyz"]) {
        assert_eq!(rig.forwarded(get(path)).target(), path);
    }
}

#[test]
fn readiness_fails_from_sigterm_on_while_health_and_hops_go_on() {
    let (rig, redirect, call) = busy("token = 'sesame'");
    rig.admin(get("/healthz")).assert_status(200);
    rig.admin(get("/readyz").replacing("Host", "10.1.2.3:8081"))
        .assert_status(200);
    rig.drain();
    rig.admin(get("/readyz")).assert_status(503);
    rig.admin(get("/healthz")).assert_status(200);
    rig.complete(call, redirect);
}

#[test]
fn all_else_needs_the_token_as_a_bearer_or_a_login() {
    let (rig, redirect, call) = busy("token = 'sesame'");
    let wrong = [
        "Bearer sesam",
        "Bearer sesame1",
        "Bearer",
        "sesame",
        "Basic !",
        &login("sesame:"),
        &login("sesame"),
    ];
    for request in GUARDED
        .map(get)
        .into_iter()
        .chain([post("/jobs/1/cancel", ""), get("/other")])
    {
        let refused = rig.admin(request.clone());
        refused
            .assert_status(401)
            .assert_header("WWW-Authenticate", r#"Basic realm="longhold""#);
        for credentials in wrong {
            rig.admin(request.clone().with("Authorization", credentials))
                .assert_problem(401, "unauthorized");
        }
    }
    for path in GUARDED {
        for credentials in [
            "Bearer sesame",
            "bearer  sesame",
            &login("anyone:sesame"),
            &login(":sesame"),
        ] {
            rig.admin(get(path).with("Authorization", credentials))
                .assert_status(200);
        }
    }
    rig.complete(call, redirect);
}

#[test]
fn another_sites_page_can_neither_read_nor_cancel_even_with_the_browsers_login() {
    for token in ["", "token = 'sesame'"] {
        let (rig, redirect, call) = busy(token);
        for (name, value) in [
            ("Origin", "https://elsewhere.test"),
            ("Origin", "http://127.0.0.1:1"),
            ("Origin", "null"),
            ("Sec-Fetch-Site", "cross-site"),
            ("Sec-Fetch-Site", "same-site"),
        ] {
            for request in [post("/jobs/1/cancel", "a=b"), get("/jobs"), get("/metrics")] {
                let request = request
                    .with("Authorization", login(":sesame"))
                    .with(name, value);
                let refused = rig.admin(request);
                refused
                    .assert_problem(403, "forbidden")
                    .assert_lacks("Access-Control-Allow-Origin");
            }
        }
        let link = get("/")
            .with("Sec-Fetch-Site", "cross-site")
            .with("Authorization", login(":sesame"));
        let page = rig.admin(link);
        let policy = page
            .assert_status(200)
            .header("Content-Security-Policy")
            .unwrap();
        assert!(policy.contains("frame-ancestors 'none'"));
        rig.complete(call, redirect);
    }
}

#[test]
fn with_no_token_a_rebound_host_name_gets_nothing() {
    let (rig, redirect, call) = busy("");
    for host in [
        "rebound.test",
        "localhost.rebound.test:8081",
        "127.0.0.1.rebound.test",
        "",
    ] {
        for request in GUARDED
            .map(get)
            .into_iter()
            .chain([post("/jobs/1/cancel", "")])
        {
            let request = request
                .replacing("Host", host)
                .with("Origin", format!("http://{host}"));
            rig.admin(request.with("Sec-Fetch-Site", "same-origin"))
                .assert_status(403);
        }
    }
    for host in ["localhost", "LOCALHOST:9", "[::1]:8081", "127.0.0.2"] {
        rig.admin(
            get("/jobs")
                .replacing("Host", host)
                .with("Origin", format!("http://{host}")),
        )
        .assert_status(200);
    }
    rig.complete(call, redirect);
}

#[test]
fn idle_connections_make_room_for_a_health_check() {
    let rig = Rig::direct(ADMIN);
    let mut idle = [(); 64].map(|()| Client::connect(rig.admin_address()));
    rig.admin(get("/healthz")).assert_status(200);
    idle[0].assert_closed();
    // The second is still open, so the first was closed to make room and not by a timeout.
    idle[1].fetch(get("/healthz")).assert_status(200);
}

#[test]
fn a_get_cancels_nothing() {
    let (rig, redirect, call) = busy("");
    rig.admin(get("/jobs/1/cancel"))
        .assert_problem(405, "bad_request")
        .assert_header("Allow", "POST");
    rig.complete(call, redirect);
}

#[test]
fn a_listener_that_would_be_unsafe_is_refused_with_the_reason() {
    for (table, parts) in [
        (
            "listen = '0.0.0.0:8081'",
            &["mine.toml:4", "token", "loopback"][..],
        ),
        (
            "listen = '127.0.0.1:8080'",
            &["mine.toml:4", "port of its own"],
        ),
        ("token = ''", &["mine.toml:4", "empty"]),
        ("token = 'env:NOT_SET'", &["NOT_SET"]),
        ("token = 'two words'", &["no spaces"]),
        ("tokn = 'a'", &["`tokn`", "`token`"]),
    ] {
        let exit = check(config(&format!("[admin]\n{table}")));
        assert_fails(&exit, parts);
        assert!(!exit.stderr.contains("two words"));
    }
    let guarded = check(config("[admin]\nlisten = '0.0.0.0:8081'\ntoken = 'sesame'"));
    assert_passes(&guarded, &["0.0.0.0:8081, behind its token"]);
    assert_passes(
        &check(config("[admin]")),
        &["127.0.0.1:8081, with no token"],
    );
}

#[test]
fn an_admin_port_in_use_is_a_clear_error() {
    let rig = Rig::direct(ADMIN);
    let taken = rig.admin_address().to_string();
    let second = Launch::serve(&rig.upstream.url(), "").args(&["--admin-listen", &taken]);
    assert_fails(&second.run(), &["cannot listen", &taken]);
}

#[test]
fn a_wrong_token_is_called_wrong_and_a_missing_one_is_not() {
    let (rig, ..) = busy("token = 'sesame'");
    let refusal = |request: Message| rig.admin(request).assert_status(401).text();
    for request in [get("/jobs"), get("/").navigating()] {
        assert!(!refusal(request.clone()).contains("wrong"));
        let guessed = request.with("Authorization", login("me:barley"));
        assert_mentions(&refusal(guessed), &["The admin token is wrong."]);
    }
    let address = rig.admin_address().to_string();
    let command = Launch::new(&["jobs", "list", "--admin-listen", &address]);
    let exit = command.env("LONGHOLD_ADMIN_TOKEN", "barley").run();
    assert_fails(&exit, &["the token is wrong"]);
}

#[test]
fn the_dashboards_files_need_no_token_and_lead_to_nothing_that_does() {
    let (rig, ..) = busy("token = 'sesame'");
    rig.admin(get("/assets/dashboard.js")).assert_status(200);
    for target in ["/assets/../jobs", "/assets/%2e%2e/jobs", "/assets/"] {
        rig.admin(get(target)).assert_problem(404, "no_route");
    }
}
