//! Knowing how far a chain has got, from events rather than from the clock.

use crate::support::metrics::{HOLDS, REDIRECTS};
use crate::support::{Proxy, Upstream, get};

/// Short, so that fifty hops take only seconds.
pub const SHORT_HOLD: &str = "hold = '50ms'";

const WITNESS: &str = "/witness";

/// Waits until the proxy's only chain has reached `hop`, and been held there. The first request is hop 0.
#[track_caller]
pub fn wait_for_hop(proxy: &Proxy, hop: usize) {
    proxy.await_at_least(REDIRECTS, hop);
    proxy.await_at_least(HOLDS, hop + 1);
}

/// Waits until the proxy's only chain has been held twice more, and so has followed a new redirect.
#[track_caller]
pub fn wait_for_two_more_hops(proxy: &Proxy) {
    proxy.await_at_least(HOLDS, proxy.total(HOLDS) + 2);
}

/// Returns once a request that is held now has been held for over two holds: by then a witness,
/// which came later and may be redirected without limit, has been redirected twice.
#[track_caller]
pub fn outlast_two_holds(proxy: &Proxy, upstream: &Upstream) {
    let first = proxy.fetch(get(WITNESS));
    proxy.fetch(get(first.location())).assert_status(302);
    upstream.call_to(WITNESS).ok("");
}

/// Checks that the upstream saw one call besides the witness's.
#[track_caller]
pub fn assert_one_call(upstream: &Upstream) {
    let mut calls = upstream.seen();
    calls.retain(|call| call.target() != WITNESS);
    assert_eq!(calls.len(), 1, "the upstream saw {calls:?}");
}
