//! `serve`, `check` and `demo`, and where their settings come from.

use std::net::TcpListener;

use crate::rig::assert_mentions;
use crate::support::checking::{assert_fails, assert_passes, check, config};
use crate::support::{Launch, Upstream, get};

fn serve(upstream: &Upstream) -> Launch {
    let url = upstream.url();
    Launch::new(&["serve", "--listen", "127.0.0.1:0", "--upstream", &url])
}

#[test]
fn serve_needs_no_file() {
    let upstream = Upstream::start();
    let proxy = serve(&upstream).args(&["--hold", "20ms"]).start();
    let redirect = proxy.fetch(get("/report"));
    upstream.call().ok("done");
    proxy
        .follow(redirect.assert_status(302).clone())
        .assert_ok("done");
}

#[test]
fn flags_beat_variables_which_beat_the_file() {
    let [file, variable, flag] =
        ["file", "variable", "flag"].map(|name| Upstream::answering(move |call| call.ok(name)));
    let with_file = || Launch::serve(&file.url(), "");
    let with_variable = || with_file().env("LONGHOLD_UPSTREAM", &variable.url());
    let with_flag = with_variable().args(&["--upstream", &flag.url()]);
    for (launch, winner) in [
        (with_file(), "file"),
        (with_variable(), "variable"),
        (with_flag, "flag"),
    ] {
        launch.start().fetch(get("/")).assert_ok(winner);
    }
}

#[test]
fn top_level_keys_and_limits_have_variables() {
    let upstream = Upstream::start();
    let proxy = serve(&upstream)
        .env("LONGHOLD_FIRST_HOLD", "0s")
        .env("LONGHOLD_LIMITS_HEADER_SIZE", "16KiB")
        .start();
    proxy.fetch(get("/")).assert_status(302);
    let oversized = get("/").with("Cookie", "c".repeat(20_000));
    proxy.fetch(oversized).assert_status(431);
}

#[test]
fn a_bad_variable_or_flag_is_named() {
    let upstream = Upstream::start();
    let variable = serve(&upstream).env("LONGHOLD_FIRST_HOLD", "soon");
    assert_fails(&variable.run(), &["LONGHOLD_FIRST_HOLD", "soon"]);
    let flag = serve(&upstream).args(&["--hold", "soon"]);
    assert_fails(&flag.run(), &["--hold", "soon"]);
}

#[test]
fn serve_without_an_upstream_says_what_is_missing() {
    let exit = Launch::new(&["serve", "--listen", "127.0.0.1:0"]).run();
    assert_fails(&exit, &["upstream"]);
}

#[test]
fn serve_refuses_a_bad_config() {
    let exit = Launch::serve(&Upstream::start().url(), "hodl = '1s'").run();
    assert_fails(&exit, &["longhold.toml:4", "hodl"]);
}

#[test]
fn a_port_in_use_is_named_and_ends_the_process() {
    let (upstream, taken) = (Upstream::start(), TcpListener::bind("127.0.0.1:0").unwrap());
    let second = Launch::serve(&upstream.url(), "");
    let address = taken.local_addr().unwrap().to_string();
    assert_fails(
        &second.args(&["--listen", &address]).run(),
        &[&address, "in use"],
    );
}

#[test]
fn a_second_longhold_cannot_share_the_port_of_the_first() {
    let upstream = Upstream::start();
    let first = serve(&upstream).start();
    let second = Launch::serve(&upstream.url(), "");
    assert_fails(
        &second.args(&["--listen", &first.address.to_string()]).run(),
        &["in use"],
    );
}

#[test]
fn the_example_config_is_valid() {
    let example = concat!(env!("CARGO_MANIFEST_DIR"), "/config/longhold.toml");
    assert_passes(
        &Launch::new(&["check", "--offline", "--config", example]).run(),
        &["/pending"],
    );
}

#[test]
fn check_prints_the_routes_the_gateways_part_and_how_long_clients_can_wait() {
    let exit = check(config(
        "pending_path = '/wait'\nhold = '7s'
         [[route]]\nname = 'monthly'\npath = '/reports'
         [[client]]\nuser_agent = 'AcmeSDK/'\nmax_redirects = 5",
    ));
    assert_passes(&exit, &["monthly", "/reports", "/wait", "curl"]);
    // Five redirects make six holds.
    let acme = exit.stdout.lines().find(|line| line.contains("AcmeSDK/"));
    assert_mentions(acme.expect("the configured client"), &["42s"]);
}

#[test]
fn check_aligns_its_table_by_the_width_of_characters() {
    let routes = "[[route]]\nname = '報告'\npath = '/a'";
    assert_passes(&check(config(routes)), &["  報告     /a", "  default  / "]);
}

#[test]
fn an_unknown_key_is_named_with_its_file_its_line_and_the_nearest_key() {
    for (rest, place, unknown, nearest) in [
        (
            "frist_hold = '1s'",
            "mine.toml:3",
            "frist_hold",
            "first_hold",
        ),
        (
            "[limits]\nmemroy = '1GiB'",
            "mine.toml:4",
            "memroy",
            "memory",
        ),
        (
            "[[route]]\npath = '/a'\nconcurency = 1",
            "mine.toml:5",
            "concurency",
            "concurrency",
        ),
        (
            "[[client]]\nuseragent = 'a'",
            "mine.toml:4",
            "useragent",
            "user_agent",
        ),
    ] {
        assert_fails(&check(config(rest)), &[place, unknown, nearest]);
    }
}

#[test]
fn a_bad_value_is_named_with_its_file_and_line() {
    for (line, cause) in [
        ("hold = 25", "hold"),
        ("hold = '25'", "hold"),
        ("hold = '-1s'", "hold"),
        ("max_request_body = 'large'", "max_request_body"),
        ("mode = 'redirct'", "redirect"),
        ("concurrency = 0", "concurrency"),
        ("concurrency = -1", "concurrency"),
        ("listen = 'nowhere'", "listen"),
        ("pending_path = 'pending'", "pending_path"),
        ("trusted_proxies = ['10.0.0.0/33']", "10.0.0.0/33"),
        ("identity = ['heder:Authorization']", "heder"),
        ("idempotency = true", "identity"),
        ("hold = '1s", ""),
        ("upstream = 'http://twice.test'", "duplicate"),
    ] {
        assert_fails(&check(config(line)), &["mine.toml:3", cause]);
    }
    assert_fails(
        &check("upstream = 'ftp://api.test'"),
        &["mine.toml:1", "http"],
    );
}

#[test]
fn a_config_that_cannot_work_is_refused_with_the_reason() {
    for (rest, reason) in [
        ("hold = '30s'\ngateway_timeout = '30s'", "gateway_timeout"),
        ("[[route]]\npath = '/pay'\nidempotency = true", "identity"),
        (
            "[[route]]\npath = '/a'\nupstream = 'https://api.test'\nupstream_ca = 'no.pem'",
            "no.pem",
        ),
    ] {
        assert_fails(&check(config(rest)), &[reason]);
    }
}

#[test]
fn a_route_concurrency_above_the_top_level_one_is_only_a_warning() {
    let exit = check(config(
        "concurrency = 2\n[[route]]\npath = '/a'\nconcurrency = 3",
    ));
    assert_passes(&exit, &["/a"]);
    assert_mentions(
        &(exit.stdout + &exit.stderr).to_lowercase(),
        &["warn", "concurrency"],
    );
}

#[test]
fn a_config_file_that_cannot_be_read_is_named() {
    let missing = Launch::new(&["check", "--config", "absent.toml"]).run();
    assert_fails(&missing, &["absent.toml"]);
    assert_fails(&check([0xff, 0xfe, 0]), &["mine.toml"]);
}

#[test]
fn a_byte_order_mark_crlf_and_letter_case_make_no_difference() {
    let plain = config(
        "store = 'memory'\nmode = 'block'\n[limits]\nmemory = '1GiB'\n[[route]]\npath = '/a'",
    );
    let shouted = config(
        "STORE = 'Memory'\nMODE = 'Block'\n[Limits]\nMemory = '1GiB'\n[[Route]]\nPath = '/a'",
    );
    let from_windows = |text: &str| format!("\u{feff}{}", text.replace('\n', "\r\n"));
    let expected = check(plain);
    assert_passes(&expected, &["block"]);
    assert_eq!(check(from_windows(&shouted)).stdout, expected.stdout);
    assert_fails(
        &check(from_windows(&config("hodl = '1s'"))),
        &["mine.toml:3"],
    );
}

#[test]
fn the_first_command_that_the_demo_prints_shows_a_chain() {
    let demo = Launch::new(&["demo", "--listen", "127.0.0.1:0"]).start();
    let command = demo.wait_for_output(&demo.url());
    let command = if command.contains("curl") {
        command
    } else {
        demo.wait_for_output("curl")
    };
    let (_, from_path) = command.split_once(&demo.url()).expect("the demo's own URL");
    let redirect = demo.fetch(get(from_path.split([' ', '\'', '"']).next().unwrap()));
    assert!(redirect.is_hop(), "{redirect:?}");
    assert!(!demo.follow(redirect).assert_status(200).body.is_empty());
}
