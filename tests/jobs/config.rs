//! What `check` says of the keys for callbacks and batches.

use crate::checking::{assert_fails, assert_passes, check, config};
use crate::support::Launch;
use crate::support::webhooks::SECRET as WEBHOOK_SECRET;
use crate::tickets::{BASE, BATCH, RENDER};
use crate::vendors::{SECRET, by_header};

/// A vendor's route in which `key` is left out, and `line` is line 9 or, without such a key, 10.
fn vendor_with(key: &str, line: &str) -> String {
    let route = by_header("/check");
    let (head, table) = route.split_once("[route.callback]\n").unwrap();
    let kept = table
        .lines()
        .filter(|it| it.split_whitespace().next() != Some(key));
    let kept: Vec<_> = kept.collect();
    config(&format!(
        "{head}[route.callback]\n{}\n{line}",
        kept.join("\n")
    ))
}

#[test]
fn check_names_the_paths_that_the_gateway_must_let_through_and_not_the_secret() {
    let exit = check(config(&format!("{BATCH}\n{}", by_header("/check"))));
    assert_passes(&exit, &["/batch", "/hook"]);
    assert!(!format!("{exit:?}").contains(SECRET), "{exit:?}");
}

#[test]
fn a_bad_top_level_value_is_named_with_its_line() {
    for line in [
        "callback_base = 'longhold.test'",
        "callback_base = 'ftp://longhold.test'",
        "respond_async = 'never'",
    ] {
        let key = line.split(' ').next().unwrap();
        assert_fails(&check(config(line)), &["mine.toml:3", key]);
    }
}

#[test]
fn a_bad_batch_key_is_named_with_its_line() {
    for (lines, cause) in [
        ("path = 'batch'", "path"),
        ("max_requests = 0\npath = '/batch'", "max_requests"),
        ("max_reqests = 5\npath = '/batch'", "max_requests"),
    ] {
        let exit = check(config(&format!("[batch]\n{lines}")));
        assert_fails(&exit, &["mine.toml:4", cause]);
    }
}

#[test]
fn a_one_job_callback_needs_callback_base() {
    assert_fails(&check(config(RENDER)), &["mine.toml:", "callback_base"]);
    assert_passes(&check(config(&format!("{BASE}\n{RENDER}"))), &["/render"]);
}

#[test]
fn a_fixed_callback_url_needs_a_secret_and_both_places_of_the_id() {
    for key in ["secret", "send", "receive"] {
        assert_fails(&check(vendor_with(key, "")), &["mine.toml:", key]);
    }
}

#[test]
fn a_bad_callback_value_is_named_with_its_line() {
    for (key, value, line) in [
        ("path", "'hook'", 9),
        ("secret", "''", 9),
        ("secret", "'env:NO_SUCH_VARIABLE'", 9),
        ("send", "'cookie:ref'", 9),
        ("send", "'header:X Ref'", 9),
        ("send", "'json:ref'", 9),
        ("receive", "'xml:'", 9),
        ("receive", "'ref'", 9),
        ("reject_if", "'query:error'", 10),
        ("receive", "'form:'", 9),
        ("send", "'form:a\"b'", 9),
        ("secret_in", "'json:/token'", 10),
        ("signature", "'stripe'", 10),
        ("signature", "{ algorithm = 'hmac-sha1' }", 10),
        ("final_if", "{ place = 'json:/state' }", 10),
        ("final_if", "{ place = 'json:/state', values = [] }", 10),
        ("final_if", "'json:/state'", 10),
        ("progress", "'json:/percent'", 10),
        ("progress_total", "100", 10),
        ("reply", "'OK'", 10),
        ("id_length", "9", 10),
        ("id_prefix", "'a\"<b'", 10),
    ] {
        let exit = check(vendor_with(key, &format!("{key} = {value}")));
        assert_fails(&exit, &[&format!("mine.toml:{line}"), key]);
    }
}

#[test]
fn a_fault_in_one_of_a_callbacks_own_tables_is_named() {
    let signed = |rest| format!("receive = 'json:/ref'\nsignature = {rest}");
    for (lines, cause) in [
        (
            signed("{ header = 'X', algorithm = 'md5' }"),
            "\"hmac-sha256\"",
        ),
        (
            signed("{ header = 'X', encodng = 'hex' }"),
            "in [route.callback.signature]; the nearest is `encoding`",
        ),
        (
            signed("{ header = 'X', secret = 'a' }"),
            "it belongs in [route.callback]",
        ),
        (
            signed("{ header = 'X' }\nsecret_in = 'query:key'"),
            "remove `secret_in`",
        ),
        (
            signed("{ header = 'X' }\nfinal_if = { place = 'header:X', values = [1] }"),
            "`final_if` must name a place in the body",
        ),
        (
            signed("{ header = 'X' }").replace("json:/", "query:"),
            "`receive` must name a place in the body",
        ),
        (signed("'standard-webhooks'"), "base64"),
        ("reply = { status = 500 }".into(), "from 200 to 299"),
        ("reply = { status = 204, body = 'OK' }".into(), "no `body`"),
        ("reply = { content_type = 'xml' }".into(), "media type"),
        (
            "reply = { content_type = 'text/xml; charset=latin1', body = '日' }".into(),
            "charset",
        ),
    ] {
        let exit = check(vendor_with("receive", &lines));
        assert_fails(&exit, &["mine.toml:", cause]);
        assert!(!exit.stderr.contains(SECRET), "{exit:?}");
    }
}

#[test]
fn check_says_what_each_route_expects_of_its_callbacks() {
    let lines = "receive = 'form:ref'\nsignature = { header = 'X-Sig' }\nprogress = 'form:percent'
        final_if = { place = 'json:/a~1b', values = ['done'] }\nreply = { body = '[accepted]' }";
    assert_passes(
        &check(vendor_with("receive", lines)),
        &[
            "/check: at /hook, with a signature in header:x-sig",
            "comes back in form:ref",
            r#"the first whose json:/a~1b is in ["done"]"#,
            "progress is form:percent, out of 100",
            "a 200 with 10 bytes",
        ],
    );
}

#[test]
fn each_config_in_the_manuals_page_is_valid() {
    let blocks = include_str!("../../docs/callbacks.md")
        .split("```toml\n")
        .skip(1);
    let blocks = Vec::from_iter(blocks.map(|it| it.split("```").next().unwrap()));
    assert!(blocks.len() > 5);
    for block in blocks {
        let top = if block.starts_with("upstream") {
            ""
        } else {
            "upstream = 'http://a'\n"
        };
        let launch = Launch::new(&["check", "--offline", "--config", "mine.toml"]);
        let launch = launch.file("mine.toml", format!("{top}{block}"));
        let exit = launch.env("VENDOR_SECRET", WEBHOOK_SECRET).run();
        assert_passes(&exit, &["Callbacks:"]);
    }
}

#[test]
fn a_prefix_must_leave_six_random_characters() {
    let with_prefix = |it| {
        check(vendor_with(
            "",
            &format!("id_length = 10\nid_prefix = '{it}'"),
        ))
    };
    assert_passes(&with_prefix("ABCD"), &["/check"]);
    assert_fails(&with_prefix("ABCDE"), &["mine.toml:", "id_"]);
}

#[test]
fn an_unknown_callback_key_is_named_with_the_nearest_key() {
    let exit = check(vendor_with("", "id_lenght = 12"));
    assert_fails(&exit, &["mine.toml:10", "id_lenght", "id_length"]);
}

#[test]
fn a_callback_on_a_route_that_has_no_jobs_is_refused() {
    let exit = check(config(&format!("{BASE}\nmode = 'pass'\n{RENDER}")));
    assert_fails(&exit, &["mine.toml:", "pass"]);
}
