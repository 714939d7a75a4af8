//! TLS towards upstreams as old and private systems have it.

use nix::sys::signal::Signal;

use crate::rig::{MIB, Rig, WAYS, assert_mentions};
use crate::support::checking::{assert_fails, assert_passes};
use crate::support::old_tls::{Certificate, Kind};
use crate::support::{Launch, Upstream, get, pattern, post, reply};

const TRUST: &str = "upstream_ca = 'ca.pem'";
const LEGACY: &str = "upstream_ca = 'ca.pem'\nupstream_legacy_tls = true";
const IDENTITY: &str = "upstream_cert = 'client.pem'\nupstream_key = 'client.key'";

fn self_signed() -> Certificate {
    Certificate::new("127.0.0.1", Kind::Authority, None)
}

fn launch(upstream: &Upstream, trusted: &Certificate, config: &str) -> Launch {
    Launch::serve(&upstream.url(), config).file("ca.pem", trusted.pem())
}

fn rig(upstream: Upstream, trusted: &Certificate, config: &str) -> Rig {
    let proxy = launch(&upstream, trusted, config).start();
    Rig { proxy, upstream }
}

/// As if the certificate were among the system's roots, so that no key is needed to trust it.
fn with_system_root(launch: Launch) -> Launch {
    launch.env("SSL_CERT_FILE", "ca.pem")
}

impl Launch {
    fn identified_by(self, client: &Certificate) -> Self {
        self.file("client.pem", client.pem())
            .file("client.key", client.key_pem())
    }
}

/// Checks that a request is not sent, and that the log has this advice.
#[track_caller]
fn assert_refused(rig: &Rig, advice: &str) {
    rig.fetch(post("/", "secret"))
        .assert_problem(502, "upstream_unreachable");
    assert_mentions(&rig.wait_for_log("TLS handshake failed"), &[advice]);
    rig.upstream.assert_calls(0);
}

#[test]
fn upstream_ca_trusts_the_certificates_that_curl_would() {
    let issuer = Certificate::new("an issuer", Kind::Authority, None);
    let issued = Certificate::new("127.0.0.1", Kind::Version1, Some(&issuer));
    let (authority, old) = (
        self_signed(),
        Certificate::new("127.0.0.1", Kind::Version1, None),
    );
    for (shown, trusted) in [
        (&authority, &authority),
        (&old, &old),
        (&issued, &issuer),
        (&issued, &issued),
    ] {
        rig(shown.server().start(), trusted, TRUST).forwarded(get("/"));
    }
    for kind in [Kind::Authority, Kind::Named("localhost")] {
        let named = Certificate::new("localhost", kind, None);
        let upstream = named.server().start();
        let url = format!("https://localhost:{}", upstream.address.port());
        let proxy = Launch::serve(&url, TRUST)
            .file("ca.pem", named.pem())
            .start();
        Rig { proxy, upstream }.forwarded(get("/"));
    }
}

#[test]
fn the_systems_roots_are_trusted_besides() {
    let (shown, other) = (
        self_signed(),
        Certificate::new("other", Kind::Authority, None),
    );
    let upstream = shown.server().start();
    let launch =
        launch(&upstream, &shown, "upstream_ca = 'other.pem'").file("other.pem", other.pem());
    let proxy = with_system_root(launch).start();
    Rig { proxy, upstream }.forwarded(get("/"));
}

#[test]
fn any_other_certificate_is_refused_even_with_legacy_tls() {
    let (trusted, impostor) = (self_signed(), self_signed());
    let misnamed = Certificate::new("other.test", Kind::Authority, None);
    let renamed = Certificate::new("127.0.0.1", Kind::Named("other.test"), None);
    let expired = Certificate::new("127.0.0.1", Kind::Expired, None);
    assert_refused(
        &rig(trusted.server().start(), &trusted, ""),
        "`upstream_ca`",
    );
    for config in [TRUST, LEGACY] {
        for (shown, trusted, advice) in [
            (&impostor, &trusted, "`upstream_ca`"),
            (&misnamed, &misnamed, "other.test"),
            (&renamed, &renamed, "another name"),
            (&expired, &expired, "expired"),
        ] {
            assert_refused(&rig(shown.server().start(), trusted, config), advice);
        }
    }
}

#[test]
fn the_old_suites_work_once_they_are_allowed() {
    let certificate = self_signed();
    for suite in ["AES128-GCM-SHA256", "AES256-SHA", "ECDHE-RSA-AES128-SHA256"] {
        let server = || certificate.server().only(suite).start();
        for config in ["", TRUST] {
            assert_refused(
                &rig(server(), &certificate, config),
                "`upstream_legacy_tls = true`",
            );
        }
        let body = pattern(2 * MIB);
        let rig = rig(server(), &certificate, LEGACY);
        rig.exchange(post("/", &body), reply(200, &body))
            .assert_ok(&body);
        assert!(rig.upstream.seen()[0].body == body);
    }
}

#[test]
fn a_suite_with_no_secrecy_or_no_proof_of_the_server_is_never_allowed() {
    let certificate = self_signed();
    let upstream = certificate.server().only("eNULL:aNULL").start();
    assert_refused(&rig(upstream, &certificate, LEGACY), "handshake");
}

#[test]
fn an_upstream_that_speaks_no_tls_is_named_as_such() {
    for config in ["", TRUST] {
        let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("https://{}", listener.local_addr().unwrap());
        let proxy = Launch::serve(&url, config)
            .file("ca.pem", self_signed().pem())
            .start();
        let mut client = proxy.send(get("/"));
        let mut wire = crate::support::Wire::plain(listener.accept().unwrap().0);
        wire.write(reply(400, "").head());
        client
            .response()
            .assert_problem(502, "upstream_unreachable");
        assert_mentions(&proxy.wait_for_log("TLS handshake failed"), &["http://"]);
    }
}

#[test]
fn a_client_certificate_is_shown_and_the_log_says_when_one_is_wanted_or_refused() {
    let (server, issuer) = (
        self_signed(),
        Certificate::new("clients", Kind::Authority, None),
    );
    let client = Certificate::new("longhold", Kind::Version1, Some(&issuer));
    let stranger = Certificate::new("stranger", Kind::Version1, None);
    for is_tls_12 in [false, true] {
        let start = |config: &str, client| {
            let wanting = server.server().wanting_clients_of(&issuer);
            let upstream = if is_tls_12 {
                wanting.only("ECDHE+AESGCM")
            } else {
                wanting
            }
            .start();
            let proxy = launch(&upstream, &server, &format!("{TRUST}\n{config}"))
                .identified_by(client)
                .start();
            Rig { proxy, upstream }
        };
        start(IDENTITY, &client).forwarded(post("/", "one"));
        assert_refused(&start("", &client), "`upstream_cert` and `upstream_key`");
        assert_refused(
            &start(IDENTITY, &stranger),
            "refused the certificate in `upstream_cert`",
        );
    }
}

#[test]
fn a_route_never_uses_another_routes_client_certificate_and_a_reload_takes_a_new_one() {
    let (server, client) = (
        self_signed(),
        Certificate::new("longhold", Kind::Authority, None),
    );
    let upstream = server.server().wanting_clients_of(&client).start();
    let config = format!("threads = 1\n{TRUST}\n[[route]]\npath = '/known'\n{IDENTITY}");
    let proxy = launch(&upstream, &server, &config)
        .identified_by(&client)
        .start();
    let rig = Rig { proxy, upstream };
    rig.forwarded(get("/known"));
    rig.fetch(get("/other"))
        .assert_problem(502, "upstream_unreachable");

    let stranger = Certificate::new("stranger", Kind::Authority, None);
    std::fs::write(rig.directory().join("client.pem"), stranger.pem()).unwrap();
    std::fs::write(rig.directory().join("client.key"), stranger.key_pem()).unwrap();
    rig.until_counted("reloads_total", || rig.signal(Signal::SIGHUP));
    rig.fetch(get("/known"))
        .assert_problem(502, "upstream_unreachable");
    rig.upstream.assert_saw(&["GET /known"]);
}

#[test]
fn a_named_upstream_takes_the_tls_keys_from_its_table_or_the_top_level() {
    let (server, client) = (
        self_signed(),
        Certificate::new("longhold", Kind::Authority, None),
    );
    let keys = format!("{LEGACY}\n{IDENTITY}");
    for (top, table) in [("", keys.as_str()), (&keys, ""), (IDENTITY, LEGACY)] {
        let wanting = server.server().wanting_clients_of(&client);
        let upstream = wanting.only("AES256-SHA").start();
        let servers = format!("servers = ['{}']", upstream.url());
        let config = format!("{top}\n[upstreams.api]\n{servers}\n{table}");
        let proxy = Launch::serve("api", &config)
            .file("ca.pem", server.pem())
            .identified_by(&client)
            .start();
        Rig { proxy, upstream }.forwarded(post("/", "one"));
    }
}

#[test]
fn a_body_with_no_length_is_whole_only_with_close_notify_or_legacy_tls() {
    const UNFRAMED: &str = "HTTP/1.1 200 OK\r\n\r\nthe report";
    let certificate = self_signed();
    let bare = || certificate.server().without_close_notify().start();
    for way in WAYS {
        let exchange = |upstream, config: &str, answer: &str| {
            let rig = rig(upstream, &certificate, &format!("{way}\n{config}"));
            rig.exchange_bytes(get("/").head(), answer).1
        };
        exchange(certificate.server().start(), TRUST, UNFRAMED).assert_ok("the report");
        exchange(bare(), LEGACY, UNFRAMED).assert_ok("the report");
        exchange(
            bare(),
            TRUST,
            &String::from_utf8(reply(200, "framed").bytes()).unwrap(),
        )
        .assert_ok("framed");
    }
    // The test's own rustls server sends no `close_notify`, and needs no key of the config.
    let usual = Upstream::start_tls("127.0.0.1");
    let launch =
        Launch::serve(&usual.url(), "").file("ca.pem", usual.certificate.as_ref().unwrap());
    let proxy = with_system_root(launch).start();
    for rig in [
        Rig {
            proxy,
            upstream: usual,
        },
        rig(bare(), &certificate, TRUST),
    ] {
        rig.exchange_bytes(get("/").head(), UNFRAMED)
            .1
            .assert_problem(502, "upstream_failed");
        assert_mentions(
            &rig.wait_for_log("close_notify"),
            &["`upstream_legacy_tls = true`"],
        );
    }

    let passing = rig(bare(), &certificate, &format!("mode = 'pass'\n{TRUST}"));
    let (mut client, mut call) = passing.begin(get("/"));
    call.wire.write(UNFRAMED);
    client
        .response_head()
        .assert_header("Transfer-Encoding", "chunked");
    assert_eq!(client.read_chunk(), b"the report");
    drop(call);
    client.assert_closed();
    assert_mentions(
        &passing.wait_for_log("close_notify"),
        &["`upstream_legacy_tls = true`"],
    );
}

#[test]
fn check_shows_the_settings_and_names_a_key_that_cannot_work() {
    let (client, other) = (self_signed(), self_signed());
    let check = |config: &str| {
        let launch =
            Launch::new(&["check", "--offline", "--config", "a.toml"]).identified_by(&client);
        let launch = launch
            .file("ca.pem", other.pem())
            .file("other.key", other.key_pem());
        launch
            .file("a.toml", format!("upstream = 'https://api.test'\n{config}"))
            .run()
    };
    let shown = [
        "https://api.test",
        "1 more certificate",
        "client certificate",
        "old TLS 1.2 suites",
    ];
    assert_passes(&check(&format!("{LEGACY}\n{IDENTITY}")), &shown);
    for (config, cause) in [
        ("upstream_cert = 'client.pem'", "needs `upstream_key`"),
        ("upstream_key = 'client.key'", "needs `upstream_cert`"),
        (
            "upstream_cert = 'client.pem'\nupstream_key = 'other.key'",
            "does not belong",
        ),
        (
            "upstream_cert = 'client.pem'\nupstream_key = 'client.pem'",
            "no PEM private key",
        ),
    ] {
        assert_fails(&check(config), &["a.toml:", cause]);
    }
}
