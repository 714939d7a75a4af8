//! Vendors made of real libraries, and the clients that wait for them, on every store.

use std::process::Command;

use crate::driver::python_script;
use crate::holds::SHORT_HOLD;
use crate::program::{Program, on_path};
use crate::support::rig::Rig;
use crate::support::steps::KEYED;
use crate::support::stores::{MEMORY, REDIS, SQLITE, Store};
use crate::support::webhooks::SECRET;
use crate::support::{Launch, Proxy, Upstream, post, reply};

const STORES: [Store; 3] = [MEMORY, SQLITE, REDIS];
const PRINT: &str = r#"
    [[route]]
    path = '/print'
    [route.callback]
    path = '/hook'
    secret = 's3cret'
    send = 'xml:Ref'
    receive = 'xml:Ref'
    id_prefix = 'LH'
    reject_if = 'xml:Fault'
    final_if = { place = 'xml:State', values = ['printed'] }
    [route.callback.reply]
    content_type = 'text/xml; charset=utf-8'
    body = '''<s:Envelope xmlns:s="http://schemas.xmlsoap.org/soap/envelope/"><s:Body>
      <NotifyResponse xmlns="urn:print"><NotifyResult>thanks</NotifyResult></NotifyResponse>
    </s:Body></s:Envelope>'''"#;

fn run(command: &mut Command) -> String {
    Program::start(command).finish()
}

#[test]
#[ignore = "needs Python and redis-server: run scripts/install-test-tools"]
fn zeep_gets_the_answer_of_a_spyne_server_that_calls_back_with_or_without_mtom() {
    for form in ["plain", "mtom"] {
        let mut vendor = Program::start(python_script("soap.py").args(["vendor", form]));
        let url = vendor.read_line().unwrap();
        for store in STORES {
            let proxy =
                Launch::serve(&url, &store.config(&format!("hold = '1s'\n{PRINT}"))).start();
            let (wsdl, print) = (format!("{url}/?wsdl"), proxy.url() + "/print");
            let mut client = python_script("soap.py");
            let mut client = Program::start(client.args(["client", &wsdl, &print, form]));
            // The server checks the order against its schema, which has the tracking id's form.
            assert_eq!(vendor.read_line().unwrap(), "Zoë & Co");
            for state in ["printing", "printed", "printed"] {
                vendor.write_line(&format!("http://any:s3cret@{}/hook {state}", proxy.address));
                assert_eq!(vendor.read_line().unwrap(), "thanks");
            }
            assert_eq!(client.finish(), "printed with the PDF");
        }
        assert_eq!(vendor.finish(), "", "no order came twice");
    }
}

#[test]
#[ignore = "needs Python and redis-server: run scripts/install-test-tools"]
fn only_what_the_standard_webhooks_library_signed_lately_with_the_secret_is_taken() {
    let route = format!(
        "[[route]]\npath = '/pay'\n[route.callback]\npath = '/hook'\nsecret = '{SECRET}'
         send = 'header:X-Ref'\nreceive = 'json:/data/ref'\nsignature = 'standard-webhooks'"
    );
    for store in STORES {
        let rig = store.direct(&route);
        let (ticket, seen) = rig.awaiting(post("/pay", ""));
        let body = format!(
            r#"{{"data": {{"ref": "{}", "by": "Zoë"}}}}"#,
            seen.header("X-Ref").unwrap()
        );
        let send = |secret: &str, age: &str| {
            run(python_script("sign.py").args([&(rig.url() + "/hook"), secret, age, &body]))
        };
        assert_eq!(send("whsec_YW5vdGhlciBzZWNyZXQ=", "0"), "401");
        assert_eq!(send(SECRET, "310"), "401");
        rig.assert_state(&ticket, "awaiting_callback");
        assert_eq!(send(SECRET, "200"), "200");
        rig.outcome(&ticket).assert_ok(&body);
    }
}

#[test]
#[ignore = "needs curl: run scripts/install-test-tools"]
fn curl_as_a_vendor_gives_its_password_when_asked_and_posts_a_multipart_form() {
    let rig = Rig::direct(
        "[[route]]\npath = '/fax'\n[route.callback]\npath = '/hook'\nsecret = 's3cret'
         send = 'header:X-Ref'\nreceive = 'form:ref'",
    );
    let (ticket, seen) = rig.awaiting(post("/fax", ""));
    let field = format!("ref={}", seen.header("X-Ref").unwrap());
    let mut curl = Command::new(on_path("curl"));
    curl.args([
        "--disable",
        "-sS",
        "--anyauth",
        "-u",
        "fax:s3cret",
        "-F",
        "state=sent",
        "-F",
        &field,
    ]);
    assert_eq!(run(curl.arg(rig.url() + "/hook")), "{}");
    let result = rig.outcome(&ticket);
    assert!(result.text().contains("\r\n\r\nsent\r\n"), "{result:?}");
}

#[test]
#[ignore = "needs curl and redis-server: run scripts/install-test-tools"]
fn an_upload_that_curl_sends_again_under_its_key_is_replayed_and_another_file_is_refused() {
    for store in STORES {
        let upstream = Upstream::answering(|call| call.answer(reply(201, "stored")));
        let proxy = Proxy::start(&upstream, &store.config(&format!("{SHORT_HOLD}\n{KEYED}")));
        let file = proxy.directory().join("scan.txt");
        let upload = |content: &str| {
            std::fs::write(&file, content).unwrap();
            let mut curl = Command::new(on_path("curl"));
            curl.args(["--disable", "-sSL", "-o", "/dev/null", "-w", "%{http_code}"]);
            curl.args([
                "-H",
                "Idempotency-Key: k",
                "-H",
                "Authorization: alice",
                "-F",
            ]);
            run(curl
                .arg(format!("scan=@{}", file.display()))
                .arg(proxy.url() + "/scans"))
        };
        assert_eq!(["one", "one", "two"].map(upload), ["201", "201", "422"]);
        upstream.assert_saw(&["POST /scans"]);
    }
}
