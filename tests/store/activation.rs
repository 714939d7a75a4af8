//! Socket activation: the listening socket outlives each process, so a restart refuses nobody.

use crate::rig::{Rig, assert_answered};
use crate::stores::{SQLITE, Store};
use crate::support::{Client, Launch, Upstream, get};

on_every_store! {
    a_request_made_between_two_processes_is_served_by_the_second,
}

fn activated(store: Store) -> Rig {
    let upstream = Upstream::start();
    let config = store.config("hold = '5m'\n[[route]]\npath = '/slow'\nfirst_hold = '0s'");
    let launch = Launch::serve(&upstream.url(), &config);
    let proxy = launch.socket_activated().start();
    Rig { proxy, upstream }
}

fn a_request_made_between_two_processes_is_served_by_the_second(store: Store) {
    let rig = activated(store);
    let address = rig.address;
    rig.forwarded(get("/before"));
    rig.drain();
    let launch = rig.proxy.stopped();
    let mut client = Client::connect(address);
    client.send(get("/between"));

    let second = launch.start();
    assert_eq!(second.address, address);
    assert_answered(client, rig.upstream.call_to("/between"), "served");
    rig.upstream.assert_calls(2);
}

#[test]
fn the_hop_after_the_exits_redirect_reaches_the_next_process() {
    let rig = activated(SQLITE);
    let (redirect, _call) = rig.detach(get("/slow"));
    let mut hop = rig.hold(get(redirect.location()));
    rig.drain();
    // A client that kept its connection would send the next hop to the process that is leaving.
    let redirect = hop.response();
    redirect.assert_header("Connection", "close");
    let next_hop = rig.send(get(redirect.location()));

    let rig = rig.restart_after_exit();
    assert_answered(next_hop, rig.upstream.call_to("/slow"), "done");
    rig.upstream.assert_calls(2);
}

#[test]
fn sockets_that_were_meant_for_another_process_are_ignored() {
    let upstream = Upstream::answering(|call| call.ok("served"));
    let launch = Launch::serve(&upstream.url(), "").env("LISTEN_FDS", "1");
    let proxy = launch.env("LISTEN_PID", "1").start();
    proxy.fetch(get("/quick")).assert_ok("served");
}
