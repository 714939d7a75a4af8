//! To an unchanged client, a vendor that answers by callback is an ordinary slow API.

use std::process::Command;

use crate::holds::{SHORT_HOLD, wait_for_two_more_hops};
use crate::program::{Program, on_path};
use crate::support::{Proxy, Upstream, post, reply};

const VENDOR: &str = "
    [[route]]
    path = '/checks'
    [route.callback]
    path = '/vendor/results'
    send = 'xml:Reference'
    receive = 'xml:YourReference'
    secret = 's3cret'
    id_prefix = 'LH'
    id_length = 10";

fn order(reference: &str) -> String {
    format!("<Check><Reference>{reference}</Reference><Name>Zoë &amp; Co</Name></Check>")
}

#[test]
#[ignore = "needs curl: run scripts/install-test-tools"]
fn curl_gets_the_answer_of_a_vendor_that_calls_back_in_xml_with_a_ten_character_id() {
    let vendor = Upstream::start();
    let proxy = Proxy::start(&vendor, &format!("{SHORT_HOLD}{VENDOR}"));
    let mut curl = Command::new(on_path("curl"));
    curl.args(["--disable", "-sSL", "-H", "Content-Type: text/xml"]);
    curl.args(["-w", " %{http_code} %{content_type}", "-d", &order("")]);
    let mut curl = Program::start(curl.arg(proxy.url() + "/checks"));

    let call = vendor.call_to("/checks");
    let sent = call.text();
    let reference = sent.split(['<', '>']).nth(4).unwrap();
    assert_eq!(sent, order(reference));
    assert!(reference.starts_with("LH"), "{reference}");
    assert_eq!(reference.len(), 10, "{reference}");
    proxy.until_awaiting_callback(|| call.answer(reply(200, "<Received/>")));
    // curl goes on hopping, rather than taking the acknowledgement for the answer.
    wait_for_two_more_hops(&proxy);

    let answer = format!("<Result><YourReference>{reference}</YourReference><Clear/></Result>");
    let callback = post("/vendor/results?secret=s3cret", &answer).with("Content-Type", "text/xml");
    proxy.fetch(callback).assert_status(200);

    assert_eq!(curl.finish(), format!("{answer} 200 text/xml"));
    vendor.assert_saw(&["POST /checks"]);
}
