//! SIGHUP every few seconds, and after each a look at which config is in force.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use nix::sys::signal::Signal;
use tokio::task::spawn_blocking;
use tokio::time::{Instant, sleep, timeout};

use crate::client::Protocol;
use crate::config::Editions;
use crate::origin::SERVED_BY;
use crate::support::metrics::{RELOADS_APPLIED, RELOADS_REFUSED};
use crate::support::{PATIENCE, Proxy};
use crate::traffic::{Stage, Visit};

const PAUSE: Duration = Duration::from_secs(3);
const ONE_BAD_IN: usize = 4;

#[derive(Default)]
pub struct Reloads {
    /// Also the number of the edition in force.
    pub applied: usize,
    pub refused: usize,
}

impl Reloads {
    pub async fn until(
        end: Instant,
        proxy: &Arc<Proxy>,
        editions: &Editions,
        stage: &Arc<Stage>,
    ) -> Self {
        let mut reloads = Self::default();
        while Instant::now() + PAUSE < end && !stage.tally.has_seen_enough() {
            sleep(PAUSE).await;
            if !reloads.reload_and_check(proxy, editions, stage).await {
                break;
            }
        }
        reloads
    }

    /// Reloads with no pause, up to and including the first bad file.
    pub async fn one_round(proxy: &Arc<Proxy>, editions: &Editions, stage: &Arc<Stage>) -> Self {
        let mut reloads = Self::default();
        while reloads.refused == 0 && reloads.reload_and_check(proxy, editions, stage).await {}
        reloads
    }

    /// Returns false after recording a fault.
    async fn reload_and_check(
        &mut self,
        proxy: &Arc<Proxy>,
        editions: &Editions,
        stage: &Arc<Stage>,
    ) -> bool {
        let checked = async {
            self.reload(proxy.clone(), editions).await?;
            let check = timeout(PATIENCE, self.check(editions, stage));
            check.await.context("no answer")?
        };
        let record = |error: &_| stage.tally.fault(format!("a reload: {error:#}"));
        checked.await.inspect_err(record).is_ok()
    }

    async fn reload(&mut self, proxy: Arc<Proxy>, editions: &Editions) -> Result<()> {
        let edition = self.applied + 1;
        let (count, series) = if (edition + self.refused).is_multiple_of(ONE_BAD_IN) {
            editions.write_bad(edition, self.refused, proxy.directory())?;
            (&mut self.refused, RELOADS_REFUSED)
        } else {
            editions.write(edition, proxy.directory())?;
            (&mut self.applied, RELOADS_APPLIED)
        };
        proxy.signal(Signal::SIGHUP);
        let nth = *count + 1;
        spawn_blocking(move || proxy.await_at_least(series, nth)).await?;
        *count = nth;
        Ok(())
    }

    async fn check(&self, editions: &Editions, stage: &Arc<Stage>) -> Result<()> {
        for protocol in [Protocol::Http1, Protocol::Http2] {
            let visit = Visit::new(stage, protocol, format!("edition {}", self.applied));
            let answer = visit.complete(&visit.read("/moving")).await?;
            let origin = editions.moving_origin(self.applied).to_string();
            let is_right = answer.header(SERVED_BY) == origin;
            ensure!(is_right, "the route is another edition's on {protocol:?}");
            let shown = visit.client().certificate().await?;
            let is_right = shown.as_ref() == editions.certificate(self.applied);
            ensure!(is_right, "the certificate is another edition's");
        }
        Ok(())
    }
}
