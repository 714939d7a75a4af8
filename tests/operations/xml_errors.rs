//! longhold's own errors, for clients that speak XML.

use quick_xml::Reader;
use quick_xml::events::Event;

use crate::support::rig::{Rig, assert_mentions};
use crate::support::{Message, get, post};

/// The path of each element of a body, which must be well-formed.
fn elements(response: &Message) -> Vec<String> {
    let text = response.text();
    let (mut reader, mut open, mut paths) = (Reader::from_str(&text), Vec::new(), Vec::new());
    loop {
        match reader.read_event().unwrap() {
            Event::Start(it) => {
                open.push(it.local_name().into_inner().to_owned());
                paths.push(open.join("/"));
            }
            Event::End(_) => drop(open.pop()),
            Event::Eof => return paths,
            _ => {}
        }
    }
}

#[test]
fn each_kind_of_client_gets_its_own_form_at_once_or_on_a_hop() {
    let soap_11 = post("/a", "<a/>")
        .typed("text/xml")
        .with("SOAPAction", "\"\"");
    let soap_12 = post("/a", "<a/>").typed("application/soap+xml; action=a");
    let plain = post("/a", "").with("Accept", "application/xml");
    for rig in Rig::every_way("") {
        for (request, kind, path, part) in [
            (
                &soap_11,
                "text/xml; charset=utf-8",
                "Envelope/Body/Fault/detail/problem/code",
                "<faultcode>soap:Server<",
            ),
            (
                &soap_12,
                "application/soap+xml; charset=utf-8",
                "Envelope/Body/Fault/Detail/problem/code",
                ">soap:Receiver<",
            ),
            (
                &plain,
                "application/problem+xml",
                "problem/code",
                "urn:ietf:rfc:7807",
            ),
        ] {
            let (mut client, call) = rig.begin(request.clone().with("X-Request-Id", "<&>"));
            drop(call);
            let error = rig.follow(client.response());
            error
                .assert_status(502)
                .assert_header("Content-Type", kind)
                .assert_header("X-Should-Retry", "false");
            assert!(elements(&error).contains(&path.into()), "{error:?}");
            assert_mentions(
                &error.text(),
                &[
                    part,
                    "<code>upstream_failed<",
                    "may have run",
                    "<request_id>&lt;&amp;&gt;<",
                ],
            );
        }
    }
}

#[test]
fn a_wait_that_ends_gives_its_result_url_and_the_job_api_stays_json() {
    let rig = Rig::direct("max_wait = '50ms'");
    let (mut client, call) = rig.begin(post("/a", "<a/>").with("SOAPAction", "a"));
    let error = client.response();
    let url = error.assert_status(504).location();
    assert_mentions(&error.text(), &[&format!("<result_url>{url}<")]);
    call.ok("<done/>");
    rig.until_not_202(get(url)).assert_ok("<done/>");
    rig.fetch(post(&url.replace("result", "cancel"), ""))
        .assert_problem(409, "already_ended");
}

#[test]
fn a_clients_own_fault_is_blamed_on_it_and_a_browser_is_not_given_xml() {
    let rig = Rig::direct("max_request_body = '1B'");
    let error = rig.fetch(post("/a", "<a/>").with("SOAPAction", "a"));
    assert_mentions(
        &error.assert_status(413).text(),
        &["<faultcode>soap:Client<"],
    );
    let accept = "text/html,application/xhtml+xml,application/xml;q=0.9,*/*;q=0.8";
    rig.fetch(post("/a", "a=1").with("Accept", accept))
        .assert_problem(413, "request_too_large");
}
