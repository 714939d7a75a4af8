//! SIGHUP every few seconds, and after each a look at which config is in force.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use nix::sys::signal::Signal;
use tokio::task::spawn_blocking;
use tokio::time::{Instant, sleep, timeout};

use crate::client::Protocol;
use crate::config::Configs;
use crate::origin::SERVED_BY;
use crate::support::metrics::{RELOADS_APPLIED, RELOADS_REFUSED};
use crate::support::{PATIENCE, Proxy};
use crate::traffic::{RunContext, Visit};

const PAUSE: Duration = Duration::from_secs(3);
const ONE_BAD_IN: usize = 4;

#[derive(Default)]
pub struct Reloads {
    /// Also the number of the version in force.
    pub applied: usize,
    pub refused: usize,
}

impl Reloads {
    pub async fn until(
        end: Instant,
        proxy: &Arc<Proxy>,
        configs: &Configs,
        context: &Arc<RunContext>,
    ) -> Self {
        let mut reloads = Self::default();
        while Instant::now() + PAUSE < end && !context.tally.has_seen_enough() {
            sleep(PAUSE).await;
            if !reloads.reload_and_check(proxy, configs, context).await {
                break;
            }
        }
        reloads
    }

    /// Reloads with no pause, up to and including the first bad file.
    pub async fn one_round(
        proxy: &Arc<Proxy>,
        configs: &Configs,
        context: &Arc<RunContext>,
    ) -> Self {
        let mut reloads = Self::default();
        while reloads.refused == 0 && reloads.reload_and_check(proxy, configs, context).await {}
        reloads
    }

    /// Returns false after recording a fault.
    async fn reload_and_check(
        &mut self,
        proxy: &Arc<Proxy>,
        configs: &Configs,
        context: &Arc<RunContext>,
    ) -> bool {
        let checked = async {
            self.reload(proxy.clone(), configs).await?;
            let check = timeout(PATIENCE, self.check(configs, context));
            check.await.context("no answer")?
        };
        let record = |error: &_| context.tally.fault(format!("a reload: {error:#}"));
        checked.await.inspect_err(record).is_ok()
    }

    async fn reload(&mut self, proxy: Arc<Proxy>, configs: &Configs) -> Result<()> {
        let version = self.applied + 1;
        let (count, series) = if (version + self.refused).is_multiple_of(ONE_BAD_IN) {
            configs.write_bad(version, self.refused, proxy.directory())?;
            (&mut self.refused, RELOADS_REFUSED)
        } else {
            configs.write(version, proxy.directory())?;
            (&mut self.applied, RELOADS_APPLIED)
        };
        proxy.signal(Signal::SIGHUP);
        let nth = *count + 1;
        spawn_blocking(move || proxy.await_at_least(series, nth)).await?;
        *count = nth;
        Ok(())
    }

    async fn check(&self, configs: &Configs, context: &Arc<RunContext>) -> Result<()> {
        for protocol in [Protocol::Http1, Protocol::Http2] {
            let visit = Visit::new(context, protocol, format!("version {}", self.applied));
            let answer = visit.complete(&visit.read("/moving")).await?;
            let origin = configs.moving_origin(self.applied).to_string();
            let is_right = answer.header(SERVED_BY) == origin;
            ensure!(is_right, "the route is another version's on {protocol:?}");
            let shown = visit.client().certificate().await?;
            let is_right = shown.as_ref() == configs.certificate(self.applied);
            ensure!(is_right, "the certificate is another version's");
        }
        Ok(())
    }
}
