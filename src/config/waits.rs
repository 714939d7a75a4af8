//! How long a client can wait for a result on a route, behind its gateway.

use std::time::Duration;

use super::{Client, Mode, RedirectBody, Route};

impl Route {
    pub fn pads(&self) -> bool {
        self.pad.is_some() && self.gateway.allows_trickle()
    }

    /// How many redirects the client is given. In `observe` mode, this and the rest answer for `redirect`.
    pub fn redirects_for(&self, client: &Client) -> Option<u32> {
        match self.mode {
            Mode::Redirect | Mode::Observe => client.redirect_budget.max_redirects,
            Mode::Async | Mode::Block | Mode::Pass => Some(0),
        }
    }

    /// How long the client can wait, if it follows redirects and `max_wait` is left aside. `None` is for as
    /// long as the job lasts.
    pub fn longest_wait(&self, client: &Client, is_padded: bool) -> Option<Duration> {
        let last_hop = match is_padded {
            true => self.gateway.longest_trickle()?,
            // With no timeout set, the last hop counts only for as long as the gateway is sure to allow.
            false => (self.gateway.longest_hold()).unwrap_or(client.redirect_budget.cap(self.hold)),
        };
        Some(self.until_last_hop(client)? + last_hop)
    }

    fn until_last_hop(&self, client: &Client) -> Option<Duration> {
        let (redirects, budget) = (self.redirects_for(client)?, client.redirect_budget);
        let (first_hold, hold) = (budget.cap(self.first_hold), budget.cap(self.hold));
        let holds = |count: u32| {
            count
                .checked_sub(1)
                .map_or(Duration::ZERO, |it| first_hold + hold * it)
        };
        let gateway = self.gateway;
        let body = client.redirect_body;
        let read_for = match body {
            _ if redirects == 0 || !gateway.allows_trickle() => return Some(holds(redirects)),
            RedirectBody::Ignored | RedirectBody::Unknown => return Some(holds(redirects)),
            RedirectBody::StartRead => {
                Some(gateway.trickle_interval(hold, body) * (RedirectBody::START - 1))
            }
            RedirectBody::Read => None,
        };
        let trickle = read_for.into_iter().chain(gateway.longest_trickle()).min();
        Some(holds(redirects - 1) + trickle?)
    }
}
