//! What the admin listener's `/routes` says of queues and servers.

use serde_json::Value;

use crate::support::steps::eventually;
use crate::support::{Proxy, get};

#[track_caller]
fn entry(proxy: &Proxy, list: &str, key: &str, value: &str) -> Value {
    let document = proxy.admin(get("/routes")).assert_status(200).json();
    let mut entries = document[list].as_array().unwrap().iter();
    let found = entries.find(|entry| entry[key] == value);
    (found.cloned()).unwrap_or_else(|| panic!("{value} should be in {document}"))
}

#[track_caller]
pub fn route(proxy: &Proxy, name: &str) -> Value {
    entry(proxy, "routes", "name", name)
}

#[track_caller]
pub fn await_route(proxy: &Proxy, name: &str, field: &str, value: impl Into<Value>) {
    let value = value.into();
    eventually(&format!("{field} of {name} is {value}"), || {
        route(proxy, name)[field] == value
    });
}

#[track_caller]
pub fn await_server(proxy: &Proxy, url: &str, state: &str) {
    eventually(&format!("{url} is {state}"), || {
        entry(proxy, "servers", "server", url)["state"] == state
    });
}
