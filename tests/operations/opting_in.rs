//! Wildcards in routes and clients, and the commands that say what a request would meet.

use crate::support::checking::{assert_fails, assert_passes, check, config};
use crate::support::rig::{Rig, assert_answered, assert_mentions};
use crate::support::{Exit, Launch, Message, get, post};

impl Rig {
    /// For a config in which a request is redirected at once or never.
    #[track_caller]
    fn assert_redirects(&self, request: Message, is_expected: bool) {
        if is_expected {
            let (redirect, call) = self.detach(request);
            self.complete(call, redirect);
        } else {
            let (client, call) = self.begin(request);
            assert_answered(client, call, "direct");
        }
    }
}

fn explain(rest: &str, request: &[&str]) -> Exit {
    let launch = Launch::new(&["explain", "--config", "mine.toml"]).args(request);
    launch.file("mine.toml", config(rest)).run()
}

#[test]
fn a_star_in_a_path_stands_for_one_segment() {
    let rig =
        Rig::detached("mode = 'pass'\n[[route]]\npath = '/users/*/export'\nmode = 'redirect'");
    for (target, is_redirected) in [
        ("/users/7/export", true),
        ("/users/ann/export/csv?x=1", true),
        ("/users/7/./%65xport", true),
        ("/users/export", false),
        ("/users/7/8/export", false),
        ("/users/7/exports", false),
    ] {
        rig.assert_redirects(get(target), is_redirected);
    }
}

#[test]
fn a_placeholder_or_a_partial_star_gets_an_error_that_says_what_to_write() {
    let route = |rest: &str| check(config(&format!("[[route]]\npath = {rest}")));
    for path in ["'/users/{id}/export'", "'/users/<int:id>/export'"] {
        assert_fails(
            &route(path),
            &["mine.toml:4", "use `*`", r#""/users/*/export""#],
        );
    }
    for path in ["'/files/*.csv'", "'/files/**'", "'/files*'"] {
        assert_fails(&route(path), &["mine.toml:4", "one whole segment"]);
    }
    assert_fails(
        &route("'/v1/*'\nstrip_prefix = true"),
        &["`strip_prefix` cannot work with a `*`"],
    );
    assert_mentions(&route("'/users/:id'").stderr, &["use `*`"]);
    assert_mentions(
        &route("'/users/*'\n[[route]]\npath = '/users/me'").stderr,
        &["`/users/me` is never used"],
    );
    assert_eq!(
        route("'/users/me'\n[[route]]\npath = '/users/*'").stderr,
        ""
    );
}

#[test]
fn a_content_type_may_have_parameters_that_the_route_does_not_name() {
    let rig = Rig::detached(
        r#"mode = 'pass'
        [[route]]
        headers = { Content-Type = 'application/soap+xml; action="urn:Slow"' }
        mode = 'redirect'
        [[route]]
        headers = { content-type = 'text/xml;charset=UTF-8' }
        mode = 'redirect'
        [[route]]
        headers = { Content-Type = 'application/json' }
        mode = 'redirect'"#,
    );
    for (content_type, is_redirected) in [
        (
            r#"application/soap+xml; charset=utf-8; action="urn:Slow""#,
            true,
        ),
        ("Application/SOAP+XML;Action=urn:Slow", true),
        (r#"application/soap+xml; action="urn:slow""#, false),
        (r#"application/soap+xml; x="; action=urn:Slow""#, false),
        ("application/soap+xml", false),
        (r#"text/xml; charset="utf-8"; a=b"#, true),
        ("application/json; charset=utf-8", true),
        ("application/json-seq", false),
    ] {
        rig.assert_redirects(post("/", "").typed(content_type), is_redirected);
    }
}

#[test]
fn a_client_entry_with_a_star_comes_after_the_others_and_before_the_built_in_ones() {
    let rig = Rig::detached(
        "[[client]]\nuser_agent = '*'\nmax_redirects = 0\n[[client]]\nuser_agent = 'AcmeSDK/'\nmax_redirects = 5",
    );
    rig.assert_redirects(get("/").with("User-Agent", "AcmeSDK/1 curl/8"), true);
    rig.assert_redirects(get("/").with("User-Agent", "curl/8"), false);
    rig.assert_redirects(get("/").with("User-Agent", "Unheard/1"), false);
    rig.assert_redirects(get("/"), false);
}

#[test]
fn a_client_entry_with_a_star_leaves_what_it_does_not_set_to_the_built_in_ones() {
    let exit = explain(
        "[[client]]\nuser_agent = '*'\nhold = '2s'",
        &["GET", "/", "-H", "User-Agent: python-urllib3/2"],
    );
    assert_passes(
        &exit,
        &[
            r#"urllib3 ([[client]] with user_agent = "*"): follows 3 redirects"#,
            "can wait  8s",
        ],
    );
}

#[test]
fn a_star_that_raises_the_built_in_limits_is_warned_of() {
    let exit = check(config("[[client]]\nuser_agent = '*'\nmax_redirects = 20"));
    assert_mentions(
        &exit.stderr,
        &["mine.toml:5", "also overrides the built-in clients"],
    );
    assert_passes(&exit, &["- curl: -L"]);
}

#[test]
fn explain_names_the_route_the_client_and_the_wait() {
    let routes = "gateway_timeout = '30s'
        [batch]\npath = '/batch'
        [[route]]\nname = 'posts'\npath = '/users'\nmethods = ['POST']\nhost = 'a.test'\nmode = 'block'
        [[route]]\nname = 'exports'\npath = '/users/*/export'
        [[route]]\nname = 'files'\npath = '/files'\nmode = 'pass'
        [[route]]\nname = 'trial'\npath = '/trial'\nmode = 'observe'";
    let go = "User-Agent: Go-http-client/1.1";
    for (request, expected) in [
        (
            &["get", "https://a.test/users/7/export?x=1", "-H", go][..],
            &[
                "route      exports",
                "posts (matches POST a.test/users): the request's method differs",
                "Go (built-in rule): follows 9 redirects",
                "redirected after 25s",
                "4m 14s",
            ][..],
        ),
        (
            &["POST", "a.test/users/7/export"],
            &["route     posts", "never redirected", "can wait  29s"],
        ),
        (
            &["POST", "/users/7/export", "-H", "host:b.test"],
            &[
                "route      exports",
                "host differs",
                "no User-Agent",
                "no limit",
            ],
        ),
        (
            &["GET", "/", "-H", "User-Agent: curl/8"],
            &["route     default", "only if told to (-L)"],
        ),
        (
            &["PUT", "/", "-H", "User-Agent: Python-urllib/3"],
            &["follows no redirect of a PUT", "can wait  29s"],
        ),
        (
            &[
                "GET",
                "/",
                "-H",
                "User-Agent: Mozilla/5",
                "-H",
                "Accept: text/html",
            ],
            &["the progress page", "no limit"],
        ),
        (&["GET", "/", "-H", "Prefer: respond-async"], &["a 202"]),
        (
            &["GET", "/", "-H", "Accept: text/event-stream"],
            &["passed with no job, since it accepts only an event stream"],
        ),
        (
            &["GET", "/files/é"],
            &["route     files", "passed with no job"],
        ),
        (
            &["GET", "/trial", "-H", go],
            &["passed with no job; in redirect mode, redirected after 25s"],
        ),
        (&["GET", "/pending/lh_0"], &["longhold's own"]),
        (&["POST", "/batch"], &["route     batch"]),
        (&["GET", "/batch"], &["refused", "only POST"]),
    ] {
        assert_passes(&explain(routes, request), expected);
    }
    assert_fails(
        &explain("", &["GET", "/", "-H", "no colon"]),
        &["a name, a colon and a value"],
    );
    assert_fails(&explain("", &["/reports", "GET"]), &["expected a method"]);
    assert_fails(&explain("hold = 5", &["GET", "/"]), &["mine.toml:3"]);
}

#[test]
fn check_lists_the_clients_that_follow_only_if_told_to_unless_an_entry_settles_that() {
    let (curl, httpx) = ("- curl: -L", "- httpx: follow_redirects=True");
    assert_passes(
        &check(config("")),
        &[
            "follow redirects only if told to",
            curl,
            httpx,
            "- java.net.http: ",
            "- Faraday: ",
        ],
    );
    let settled = check(config(
        "[[client]]\nuser_agent = 'curl/'\nmax_redirects = 50",
    ))
    .stdout;
    assert!(
        settled.contains(httpx) && !settled.contains("-L"),
        "{settled}"
    );
    assert!(
        !check(config("mode = 'block'"))
            .stdout
            .contains("only if told")
    );
}
