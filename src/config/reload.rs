//! What a new config can change in a running process.

use std::sync::Arc;

use arc_swap::ArcSwap;

use super::routes::NEEDS_PERSIST;
use super::{Admin, Config, Redis, StoreKind};

/// The config that is in force.
pub type Live = ArcSwap<Config>;

/// The keys that differ, but keep their old values until a restart.
#[derive(Default)]
struct RestartKeys(Vec<&'static str>);

impl Config {
    /// Prepares this config to replace `running`. Keys that only a restart can change get their
    /// running values back, and the names of those that differed are returned.
    pub fn succeed(&mut self, running: &Config) -> Result<Vec<&'static str>, &'static str> {
        if running.storage.is_shared() && self.routes.iter().any(|it| !it.persist && !it.is_batch) {
            return Err(NEEDS_PERSIST);
        }
        for route in &mut self.routes {
            if let Some(url) = &mut Arc::make_mut(route).hook_url {
                url.replace_range(url.len() - self.pending_path.len().., &running.pending_path);
            }
        }

        let mut kept = RestartKeys::default();
        kept.keep("listen", &mut self.listen, &running.listen);
        kept.keep("threads", &mut self.threads, &running.threads);
        kept.keep(
            "pending_path",
            &mut self.pending_path,
            &running.pending_path,
        );
        kept.keep("header_case", &mut self.header_case, &running.header_case);
        kept.keep("log_format", &mut self.log_format, &running.log_format);
        kept.keep(
            "history",
            &mut self.storage.history,
            &running.storage.history,
        );
        match (&mut self.storage.store, &running.storage.store) {
            (StoreKind::Redis(new), StoreKind::Redis(old)) => kept.keep_redis(new, old),
            (new, old) => kept.keep("store", new, old),
        }
        kept.keep_admin(&mut self.admin, running.admin.as_ref());
        if self.tls.is_some() != running.tls.is_some() {
            self.tls.clone_from(&running.tls);
            kept.0.push("tls");
        }
        self.identify_routes();
        self.retire_routes_of(running);
        Ok(kept.0)
    }
}

impl RestartKeys {
    fn keep<T: Clone + PartialEq>(&mut self, key: &'static str, new: &mut T, old: &T) {
        if new != old {
            new.clone_from(old);
            self.0.push(key);
        }
    }

    fn keep_redis(&mut self, new: &mut Redis, old: &Redis) {
        self.keep("store", &mut new.url, &old.url);
        self.keep("store_ca", &mut new.extra_roots, &old.extra_roots);
        self.keep("store_replicas", &mut new.replicas, &old.replicas);
        self.keep(
            "sentinel_password",
            &mut new.sentinel_password,
            &old.sentinel_password,
        );
        self.keep("lease", &mut new.lease, &old.lease);
        self.keep(
            "concurrency_scope",
            &mut new.concurrency_scope,
            &old.concurrency_scope,
        );
    }

    /// If the address changed, the listener stays on the old one. It then keeps the old token
    /// unless there is a new one, since the old address may not be on loopback.
    fn keep_admin(&mut self, new: &mut Option<Admin>, old: Option<&Admin>) {
        if new.as_ref().map(|it| it.listen) != old.map(|it| it.listen) {
            let token = new.take().and_then(|it| it.token);
            *new = old.map(|old| Admin {
                listen: old.listen,
                token: token.or(old.token.clone()),
            });
            self.0.push("admin.listen");
        }
    }
}
