//! Growth in resident memory per held request.

use anyhow::{Result, ensure};

use crate::client::Connection;
use crate::contestant::{Contestant, Server};
use crate::machine::Machine;
use crate::origin::Origin;
use crate::report::Row;
use crate::rounds::medians;
use crate::tls::{Certificate, Protocol};

const HELD: usize = 8_000;
/// Fewer requests are held over TLS, since more handshakes would outlast the peers' timeouts.
const HELD_OVER_TLS: usize = 2_000;
const CONCURRENCY: usize = 4;

pub async fn run(machine: &Machine) -> Result<Vec<Row>> {
    let contestants = [
        Contestant::longhold(&format!("concurrency = {CONCURRENCY}")),
        Contestant::nginx(),
        Contestant::haproxy().set("server", format!("maxconn {CONCURRENCY}")),
    ];
    let figures = medians(3, contestants, async |each| kib(machine, each).await).await?;
    let measure = "resident memory per held request, 8,000 held, each its own queued job";
    let row = Row::new(measure, "KiB", &figures);
    Ok(vec![row.must_reach(0.33).aim(0.25)])
}

async fn kib(machine: &Machine, contestant: &Contestant) -> Result<f64> {
    let origin = Origin::echoing()?;
    let proxy = contestant.start(machine, origin.address).await?;
    // One request first, so that code and tables paged in on first use are not counted.
    origin.release(1);
    let mut first = Connection::open(proxy.address).await?;
    first.get("/first").await?.expect_body("/first")?;
    let before = proxy.process.resident_kib()?;

    let mut clients = Vec::new();
    for client in 0..HELD {
        let target = format!("/held/{client}");
        let mut connection = Connection::open(proxy.address).await?;
        connection.send(&target, "").await?;
        clients.push((target, connection));
    }
    let after = resident_with_all_held(contestant, &proxy, &origin, HELD).await?;
    ensure!(
        clients.iter().all(|(_, connection)| connection.is_silent()),
        "a request was answered or cut while it should have been held"
    );

    origin.release(HELD);
    for (target, connection) in &mut clients {
        connection.response().await?.expect_body(target)?;
    }
    origin.expect_calls(1 + HELD).await?;
    Ok((after - before) / HELD as f64)
}

pub async fn over_tls(machine: &Machine) -> Result<Vec<Row>> {
    let certificate = Certificate::new()?;
    let file = certificate.file.path().display();
    let settings =
        format!("concurrency = {CONCURRENCY}\nhold = '2m'\n[tls]\ncert = '{file}'\nkey = '{file}'");
    let mut rows = Vec::new();
    for (protocol, how) in [
        (Protocol::Http1, "HTTP/1.1"),
        (Protocol::Http2(1), "HTTP/2, a connection each"),
        (Protocol::Http2(100), "HTTP/2, 100 to a connection"),
    ] {
        let contestants = [
            Contestant::longhold(&settings),
            (Contestant::nginx().set("bind", "ssl http2")).set(
                "certificate",
                format!(
                    "ssl_certificate {file}; ssl_certificate_key {file}; ssl_protocols TLSv1.3;"
                ),
            ),
            (Contestant::haproxy().set("server", format!("maxconn {CONCURRENCY}")))
                .set("bind", format!("ssl crt {file} alpn h2,http/1.1")),
        ];
        let measure =
            async |each: &Contestant| kib_over_tls(machine, each, &certificate, protocol).await;
        let figures = medians(3, contestants, measure).await?;
        rows.push(Row::new(
            format!("memory per held request over TLS and {how}"),
            "KiB",
            &figures,
        ));
    }
    Ok(rows)
}

async fn kib_over_tls(
    machine: &Machine,
    contestant: &Contestant,
    certificate: &Certificate,
    protocol: Protocol,
) -> Result<f64> {
    let origin = Origin::echoing()?;
    let proxy = contestant.start(machine, origin.address).await?;
    origin.release(1);
    let first = certificate
        .ask(proxy.address, protocol, &["/first".into()])
        .await?;
    first.join_all().await.into_iter().collect::<Result<()>>()?;
    let before = proxy.process.resident_kib()?;

    let targets = Vec::from_iter((0..HELD_OVER_TLS).map(|client| format!("/held/{client}")));
    let mut answers = certificate.ask(proxy.address, protocol, &targets).await?;
    let after = resident_with_all_held(contestant, &proxy, &origin, HELD_OVER_TLS).await?;
    ensure!(
        answers.try_join_next().is_none(),
        "a request ended while it should have been held"
    );

    origin.release(HELD_OVER_TLS);
    answers
        .join_all()
        .await
        .into_iter()
        .collect::<Result<()>>()?;
    Ok((after - before) / HELD_OVER_TLS as f64)
}

async fn resident_with_all_held(
    contestant: &Contestant,
    proxy: &Server,
    origin: &Origin,
    held: usize,
) -> Result<f64> {
    // nginx has no queue: it can only hold a request by passing it on.
    let running = match contestant.name {
        "nginx" => held,
        _ => CONCURRENCY,
    };
    origin.expect_calls(1 + running).await?;
    proxy.process.settle().await?;
    proxy.process.resident_kib()
}
