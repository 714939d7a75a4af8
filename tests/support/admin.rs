//! What an operator does to a running proxy: asking its admin listener, and reloading it.

use std::fs;
use std::net::SocketAddr;

use nix::sys::signal::Signal;
use serde_json::Value;

use super::metrics::RELOADS_APPLIED;
use super::steps::eventually;
use super::{Client, Message, Proxy, get, post};

pub const ADMIN: &str = "[admin]\nlisten = '127.0.0.1:0'";
const ANNOUNCED: &str = "the admin listener is at http://";

impl Proxy {
    #[track_caller]
    pub fn admin_address(&self) -> SocketAddr {
        let line = self.wait_for_log(ANNOUNCED);
        line.split_once(ANNOUNCED).unwrap().1.parse().unwrap()
    }

    /// A request for the harness's usual host is sent with the listener's own instead.
    #[track_caller]
    pub fn admin(&self, mut request: Message) -> Message {
        let address = self.admin_address();
        if request.header("Host") == Some("api.test") {
            request = request.replacing("Host", address);
        }
        let response = Client::connect(address).fetch(request);
        assert!(!holds_id(&response.text()), "{response:?}");
        response
    }

    #[track_caller]
    pub fn listed(&self, query: &str) -> Vec<Value> {
        let page = self
            .admin(get(&format!("/jobs?{query}")))
            .assert_status(200)
            .json();
        page["jobs"].as_array().unwrap().clone()
    }

    /// Waits until `/jobs` lists exactly one job for `query`.
    #[track_caller]
    pub fn await_job(&self, query: &str) -> Value {
        let mut jobs = Vec::new();
        eventually(&format!("one job has {query}"), || {
            jobs = self.listed(query);
            jobs.len() == 1
        });
        jobs.remove(0)
    }

    #[track_caller]
    pub fn cancel_job(&self, job: u64) -> Message {
        self.admin(post(&format!("/jobs/{job}/cancel"), ""))
    }

    /// Runs `action`, and waits until `/jobs` shows another job that awaits its callback.
    #[track_caller]
    pub fn until_awaiting_callback(&self, action: impl FnOnce()) {
        let awaiting = || {
            let jobs = self.listed("state=awaiting_callback&limit=1000");
            Vec::from_iter(jobs.iter().map(|job| job["job"].as_u64()))
        };
        let before = awaiting();
        action();
        eventually("another job awaits its callback", || {
            awaiting().iter().any(|job| !before.contains(job))
        });
    }

    /// Changes the config file and sends SIGHUP, without waiting for the outcome.
    pub fn begin_reload(&self, edit: impl FnOnce(String) -> String) {
        let file = self.directory().join("longhold.toml");
        fs::write(&file, edit(fs::read_to_string(&file).unwrap())).unwrap();
        self.signal(Signal::SIGHUP);
    }

    /// Changes the config file, and returns whether the reload was applied.
    #[track_caller]
    pub fn try_reload(&self, edit: impl FnOnce(String) -> String) -> bool {
        let applied = self.total(RELOADS_APPLIED);
        self.until_counted("reloads_total", || self.begin_reload(edit));
        self.total(RELOADS_APPLIED) > applied
    }

    /// Like [`Proxy::try_reload`], for a test of what a reload logs. Returns the reload's last line.
    #[track_caller]
    pub fn logged_reload(&self, edit: impl FnOnce(String) -> String) -> String {
        let before = self.count_logged("reloaded");
        self.begin_reload(edit);
        self.wait_for_nth_log(before + 1, "reloaded")
    }

    /// Reloads with `new` in the place of `old`.
    #[track_caller]
    pub fn reload(&self, old: &str, new: &str) {
        let is_applied = self.try_reload(|text| {
            assert!(text.contains(old), "{old:?} should be in {text}");
            text.replacen(old, new, 1)
        });
        assert!(is_applied, "the config with {new:?} should be applied");
    }
}

pub fn holds_id(text: &str) -> bool {
    let mut followers = text.split("lh_").skip(1);
    followers.any(|it| it.bytes().take_while(u8::is_ascii_hexdigit).count() >= 8)
}
