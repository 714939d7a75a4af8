//! Load from wrk, checked against what the origin saw.

use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use anyhow::{Context, Result, ensure};

use crate::client::{Connection, HEADERS};
use crate::contestant::Server;
use crate::machine::program;
use crate::quick_origin::{self, QuickOrigin};

const SCRIPT: &str = concat!(
    env!("CARGO_MANIFEST_DIR"),
    "/benches/compare/templates/distinct.lua"
);

/// Numbers the runs, so that no URL comes twice even across them.
static RUNS: AtomicU32 = AtomicU32::new(0);

pub struct Load<'a> {
    pub path: &'a str,
    /// The body of each request, which makes it a POST.
    pub upload: Option<&'a str>,
    /// The body of each response.
    pub body: &'a [u8],
    pub connections: u64,
}

pub const QUICK: Load = Load {
    path: "/quick",
    upload: None,
    body: quick_origin::BODY.as_bytes(),
    connections: 64,
};

pub const QUICK_POST: Load = Load {
    upload: Some(r#"{"customer":"c_1042","amount":1999,"currency":"EUR","note":"order 7"}"#),
    ..QUICK
};

pub struct Outcome {
    pub requests: u64,
    pub bytes: u64,
    pub p99: Duration,
    /// The proxy's CPU time over the run.
    pub cpu: Duration,
}

impl Load<'_> {
    /// Checks one answer byte for byte, which wrk cannot, then fills the proxy's pools and caches.
    pub async fn warm_up(&self, proxy: &Server, origin: &QuickOrigin) -> Result<()> {
        let mut connection = Connection::open(proxy.address).await?;
        connection.get(self.path).await?.expect_body(self.body)?;
        self.run(proxy, origin, 1).await.map(drop)
    }

    pub async fn run(&self, proxy: &Server, origin: &QuickOrigin, seconds: u64) -> Result<Outcome> {
        let calls_before = origin.calls().await?;
        let cpu_before = proxy.process.cpu()?;
        let [requests, bytes, errors, p99] = self.wrk(proxy, seconds).await?;
        let cpu = proxy.process.cpu()? - cpu_before;
        let calls = origin.calls().await? - calls_before - 1;

        ensure!(
            errors == 0,
            "wrk met {errors} errors in {requests} requests"
        );
        ensure!(
            requests > 0 && bytes >= requests * self.body.len() as u64,
            "{requests} responses in {bytes} bytes"
        );
        // wrk leaves a request unfinished on each connection, in this run and in the one before.
        ensure!(
            (requests..=requests + 2 * self.connections).contains(&calls),
            "{requests} responses from {calls} upstream calls"
        );
        Ok(Outcome {
            requests,
            bytes,
            p99: Duration::from_micros(p99),
            cpu,
        })
    }

    /// wrk runs on this thread's core, since it inherits the affinity.
    async fn wrk(&self, proxy: &Server, seconds: u64) -> Result<[u64; 4]> {
        let run = RUNS.fetch_add(1, Ordering::Relaxed);
        let (method, rest) = match self.upload {
            None => ("GET", format!("{HEADERS}\r\n")),
            Some(body) => {
                let length = format!("Content-Length: {}", body.len());
                (
                    "POST",
                    format!("{HEADERS}Content-Type: application/json\r\n{length}\r\n\r\n{body}"),
                )
            }
        };
        let output = tokio::process::Command::new(program("wrk")?)
            .args(["--threads", "1", "--timeout", "10s", "--script", SCRIPT])
            .args(["--connections", &self.connections.to_string()])
            .args(["--duration", &format!("{seconds}s")])
            .arg(format!("http://{}", proxy.address))
            .args(["--", &format!("{method} {}?id={run}-", self.path), &rest])
            .kill_on_drop(true)
            .output()
            .await?;
        let text = String::from_utf8([output.stdout, output.stderr].concat())?;
        text.lines()
            .find_map(|line| serde_json::from_str(line.strip_prefix("figures ")?).ok())
            .with_context(|| format!("wrk gave no figures:\n{text}"))
    }
}
