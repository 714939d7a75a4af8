//! SIGHUP: the config is read again, and takes the old one's place if it is sound.

use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use tokio::signal::unix::{Signal, SignalKind, signal};

use super::Parts;
use crate::config::{Config, ConfigError, Overrides};

/// Where a config comes from.
pub struct ConfigSource {
    pub file: Option<PathBuf>,
    pub overrides: Overrides,
}

pub struct Reloads(Arc<ConfigSource>, Signal);

impl ConfigSource {
    pub fn load(&self) -> Result<Config, ConfigError> {
        Config::load(self.file.as_deref(), &self.overrides)
    }

    pub(super) fn listen(self) -> io::Result<Reloads> {
        Ok(Reloads(self.into(), signal(SignalKind::hangup())?))
    }
}

impl Reloads {
    pub(super) async fn apply_to(self, parts: Parts) {
        let Reloads(source, mut hangups) = self;
        while hangups.recv().await.is_some() {
            let (source, target) = (source.clone(), parts.clone());
            // It reads files and may look up names.
            let reloaded = tokio::task::spawn_blocking(move || target.reload(&source)).await;
            let reloaded = reloaded.unwrap_or_else(|panic| Err(panic.to_string()));
            parts.engine.metrics.reloaded(reloaded.is_ok());
            match reloaded {
                Ok(()) => tracing::info!("reloaded the config"),
                Err(faults) => {
                    faults.lines().for_each(|fault| tracing::error!("{fault}"));
                    tracing::error!("the config was not reloaded, and the old one stays");
                }
            }
        }
    }
}

impl Parts {
    fn reload(&self, source: &ConfigSource) -> Result<(), String> {
        let mut config = source.load().map_err(|faults| faults.to_string())?;
        let kept = config.succeed(&self.config.load())?;
        let config = Arc::new(config);
        self.engine
            .configure(&config)
            .map_err(|cause| cause.to_string())?;
        self.engine
            .budget
            .set_limits(config.limits.memory_for_jobs(), config.limits.disk);
        self.server.configure(&config);
        // Last, since requests for its routes come from here on.
        self.config.store(config.clone());
        config
            .warnings
            .iter()
            .for_each(|warning| tracing::warn!("{warning}"));
        for key in kept {
            tracing::warn!("`{key}` needs a restart, and keeps its old value until then");
        }
        Ok(())
    }
}
