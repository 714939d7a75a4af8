//! A bad value in a key for upstreams gets its line and a hint.

use crate::checking::{assert_fails, assert_passes, check};
use crate::rig::{Rig, assert_mentions};
use crate::server::Server;
use crate::support::{Exit, get};

/// Runs `check`, which connects to every server of a valid config. `URL` stands for one of the test's own.
fn checked(config: &str) -> Exit {
    let server = Server::down();
    check(
        config
            .replace("ADDRESS", &server.authority())
            .replace("URL", &server.url()),
    )
}

/// Checks each bad line after `head`, and reports all that lack their line number or their hint.
#[track_caller]
fn assert_hints(head: &str, cases: &[(&str, &str)]) {
    let place = format!("mine.toml:{}:", head.lines().count() + 1);
    let faults = Vec::from_iter(cases.iter().filter_map(|(line, hint)| {
        let exit = checked(&format!("{head}\n{line}\n"));
        let is_helpful = |it: &str| it.contains(&place) && it.contains(hint);
        let is_fine = exit.code != Some(0) && exit.stderr.lines().any(is_helpful);
        (!is_fine).then(|| format!("{line:?} should get {hint:?}, not {:?}", exit.stderr))
    }));
    assert!(faults.is_empty(), "at {place}\n{}", faults.join("\n"));
}

const NAMED: &str = "upstream = 'api'\n[upstreams.api]\nservers = ['URL']";
const ROUTE: &str = "upstream = 'URL'\n[[route]]\npath = '/a'";

#[test]
fn a_bad_list_of_servers_gets_its_line_and_a_hint() {
    assert_hints(
        "upstream = 'api'\n[upstreams.api]",
        &[
            ("servers = []", "such as"),
            ("servers = ['ADDRESS']", "http://"),
            ("servers = ['ftp://ADDRESS']", "http://"),
            ("servers = ['URL/?a=b']", "no query"),
            ("servers = [8080]", "http://"),
            ("servers = ['URL', 'URL/']", "twice"),
            ("servers = ['http://me:pw@ADDRESS']", "set_headers"),
            ("servers = ['unix:']", "unix:/"),
            ("server = ['URL']", "`servers`"),
        ],
    );
}

#[test]
fn a_bad_setting_of_a_named_upstream_gets_its_line_and_a_hint() {
    assert_hints(
        NAMED,
        &[
            ("server_concurrency = 0", "1"),
            ("server_concurrency = -1", "number"),
            ("server_concurrency = 'many'", "number"),
            ("rate = 5", "5/s"),
            ("rate = '5'", "5/s"),
            ("rate = '0/s'", "5/s"),
            ("rate = '-1/s'", "5/s"),
            ("rate = '0.5/s'", "90/m"),
            ("rate = '5/d'", "/h"),
            ("rate = '99999999999999999999/s'", "5/s"),
            ("health_path = 'health'", "\"/health\""),
            ("health_path = '/a b'", "\"/health\""),
            ("health_path = 'URL/health'", "\"/health\""),
            ("health_path = true", "\"/health\""),
            ("healthpath = '/health'", "`health_path`"),
            ("upstream_ca = 'missing.pem'", "missing.pem"),
            ("upstream_cert = 'missing.pem'", "upstream_key"),
            ("upstream_legacy_tls = 'maybe'", "true"),
        ],
    );
}

#[test]
fn a_bad_name_or_a_misplaced_key_gets_its_line_and_a_hint() {
    assert_hints(
        NAMED,
        &[
            ("[upstreams.'my api']\nservers = ['URL']", "letters"),
            ("[upstreams.API]\nservers = ['URL']", "twice"),
            ("[upstreams.empty]", "needs `servers`"),
        ],
    );
    assert_hints(
        &format!("{NAMED}\n[[route]]\npath = '/a'"),
        &[
            ("upstream = 'apo'", "`api`"),
            ("upstream_legacy_tls = true", "[upstreams.api]"),
            ("rate = '5/s'", "[upstreams.NAME]"),
            ("health_path = '/health'", "[upstreams.NAME]"),
        ],
    );
    let unnamed = [("[upstreams]\nservers = ['URL']", "[upstreams.NAME]")];
    assert_hints("upstream = 'URL'", &unnamed);
}

#[test]
fn a_bad_socket_gets_its_line_and_a_hint() {
    let long = "a".repeat(120);
    for key in ["upstream", "listen"] {
        assert_hints(
            "# A comment.",
            &[
                (&format!("{key} = 'unix:'"), "unix:/"),
                (&format!("{key} = 'unix:run/'"), "unix:/"),
                (&format!("{key} = 'unix:{long}'"), "too long"),
                (&format!("{key} = './api.sock'"), "unix:PATH"),
            ],
        );
    }
}

#[test]
fn a_bad_retry_gets_its_line_and_a_hint() {
    assert_hints(
        ROUTE,
        &[
            ("retry = 3", "attempts = 3"),
            ("retry = true", "attempts = 3"),
            ("retry = { attempts = 0 }", "1"),
            ("retry = { attempts = 1000 }", "100"),
            ("retry = { on = [] }", "[502, 503]"),
            ("retry = { on = [200] }", "400"),
            ("retry = { on = ['5xx'] }", "599"),
            ("retry = { backoff = 'soon' }", "such as"),
            ("retry = { backoff = '0s' }", "backoff"),
            ("retry = { atempts = 3 }", "`attempts`"),
            ("retry = {}\nmode = 'pass'", "\"block\""),
            ("retry = {}\ncoalesce_methods = []", "reads"),
        ],
    );
    let table = format!("{ROUTE}\n[route.retry]\nattempts = 2");
    assert_hints(&table, &[("on = [600]", "599")]);
}

#[test]
fn a_bad_tenant_gets_its_line_and_a_hint() {
    assert_hints(
        ROUTE,
        &[
            ("tenant = 'X-Tenant'", "header:NAME"),
            ("tenant = 'header:'", "header:NAME"),
            ("tenant = 'header:X Tenant'", "header:NAME"),
            ("tenant = ['address', 'query:org']", "cookie:NAME"),
            ("tenant = true", "header:NAME"),
            ("tenant = 'address'\nmode = 'pass'", "\"block\""),
            ("tenant_max_queue = 5", "needs `tenant`"),
            ("tenant_max_queue = -1\ntenant = 'address'", "number"),
        ],
    );
    let alone = [("tenant_max_queue = 5", "needs `tenant`")];
    assert_hints("upstream = 'URL'", &alone);
}

#[test]
fn a_bad_edit_gets_its_line_and_a_hint() {
    assert_hints(
        ROUTE,
        &[
            ("strip_prefix = '/a'", "true"),
            ("set_headers = ['X-Key']", "such as"),
            ("set_headers = { 'X Key' = 'v' }", "header name"),
            ("set_headers = { X-Key = 5 }", "quotes"),
            ("set_headers = { X-Key = '' }", "empty"),
            ("set_headers = { X-Key = 'a', x-key = 'b' }", "twice"),
            ("set_headers = { X-Key = 'env:NOT_SET' }", "NOT_SET"),
            ("set_headers = { Content-Length = '1' }", "leave it out"),
            ("remove_headers = ['X-*']", "whole header names"),
            ("remove_headers = ['Host']", "preserve_host"),
            ("remove_headers = ['Transfer-Encoding']", "leave it out"),
            ("headers = { X-Token = 'env:NOT_SET' }", "NOT_SET"),
        ],
    );
    let whole = [("strip_prefix = true", "needs a `path`")];
    assert_hints("upstream = 'URL'\n[[route]]", &whole);
    let table = format!("{ROUTE}\n[route.set_headers]\nX-Good = 'v'");
    assert_hints(&table, &[("X-Bad = 'env:NOT_SET'", "NOT_SET")]);
}

#[test]
fn a_no_break_space_is_named_wherever_it_is() {
    let hint = "no-break space";
    assert_hints(
        NAMED,
        &[
            ("rate =\u{a0}'5/s'", hint),
            ("rate\u{a0}= '5/s'", hint),
            ("\u{a0}\u{a0}rate = '5/s'", hint),
            ("rate = '5/s'\u{a0}", hint),
            ("server_concurrency = 5\u{a0}# five", hint),
            ("\u{a0}", hint),
            ("[[route]]\u{a0}", hint),
            ("health_path = '/health\u{a0}x'", hint),
            ("rate = “5/s”", "curly quote"),
        ],
    );
    assert_hints(ROUTE, &[("retry = { on = [502,\u{a0}503] }", hint)]);
    assert_passes(&checked(&format!("{NAMED} # a\u{a0}comment")), &[]);
}

#[test]
fn letter_case_and_windows_line_ends_change_nothing() {
    let config =
        "Upstream = 'api'\n[Upstreams.API]\nSERVERS = ['URL', 'UNIX:api.sock']\nRate = '5/S'\n\
                  [[route]]\npath = '/a'\nStrip_Prefix = true\nTenant = 'Header:X-Tenant'\n\
                  Retry = { Attempts = 4, ON = [429] }\n"
            .replace('\n', "\r\n");
    let parts = [
        "api.sock",
        "5/s",
        "strips /a",
        "x-tenant",
        "4 attempts on 429",
    ];
    assert_passes(&checked(&config), &parts);
    let exit = checked(&config.replace("5/S", "fast"));
    assert_fails(&exit, &["mine.toml:4:", "5/s"]);
}

#[test]
fn a_pass_route_is_warned_that_its_upstreams_limits_do_not_apply() {
    let exit = checked(&format!("mode = 'pass'\n{NAMED}\nrate = '5/s'"));
    assert_passes(&exit, &[]);
    assert_mentions(&exit.stderr, &["mine.toml:1", "do not apply"]);
}

#[test]
fn a_reload_with_a_bad_value_is_refused_and_changes_nothing() {
    let rig = Rig::direct("set_headers = { X-Key = 'old' }");
    assert!(!rig.try_reload(|text| text.replace("'old'", "'env:NOT_SET'")));
    rig.forwarded(get("/a")).assert_header("X-Key", "old");
}
