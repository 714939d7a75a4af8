//! What `redirect` mode would do to a request that takes a known time.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::Outcome;
use crate::config::{Client, Following, Route};

#[derive(Clone, Copy, Default)]
pub struct Forecast {
    pub is_redirected: bool,
    pub trouble: Option<Trouble>,
    /// `None` is without limit.
    pub can_wait: Option<Duration>,
}

/// Why a client would not get its answer, or may not.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Trouble {
    DoesNotFollow,
    OutOfRedirects,
    MaxWait,
    FollowsOnlyIfTold,
    UnknownClient,
    CutOff,
}

impl Forecast {
    pub fn of(route: &Route, client: &Client, is_navigation: bool, outcome: &Outcome) -> Forecast {
        let (took, follows) = (outcome.took, route.redirects_for(client) != Some(0));
        let held = took.min(route.max_wait.unwrap_or(took));
        let is_redirected = follows && held > client.redirect_budget.cap(route.first_hold);
        // A page load that runs out of redirects goes on with the progress page.
        let wait = route
            .longest_wait(client, route.pads())
            .filter(|_| !(is_navigation && follows));
        let can_wait = wait.into_iter().chain(route.max_wait).min();
        let trouble = match client.following {
            _ if wait.is_some_and(|it| it < held) && follows => Some(Trouble::OutOfRedirects),
            _ if wait.is_some_and(|it| it < held) => Some(Trouble::DoesNotFollow),
            _ if held < took => Some(Trouble::MaxWait),
            Following::IfTold(_) if is_redirected => Some(Trouble::FollowsOnlyIfTold),
            Following::Unknown if is_redirected => Some(Trouble::UnknownClient),
            _ if is_redirected && outcome.has_left && can_wait.is_some() => Some(Trouble::CutOff),
            _ => None,
        };
        Forecast {
            is_redirected,
            can_wait,
            trouble,
        }
    }

    /// One of [`crate::metrics::FORECASTS`].
    pub fn name(self) -> &'static str {
        match self.trouble {
            Some(trouble) if trouble.is_certain() => "would_fail",
            Some(_) => "may_fail",
            None if self.is_redirected => "redirected",
            None => "direct",
        }
    }
}

impl Trouble {
    /// The others depend on what no request shows: a setting of the client's, or when a call would have ended.
    pub fn is_certain(self) -> bool {
        matches!(
            self,
            Trouble::DoesNotFollow | Trouble::OutOfRedirects | Trouble::MaxWait
        )
    }

    pub fn explanation(self) -> &'static str {
        match self {
            Trouble::DoesNotFollow => "does not follow redirects",
            Trouble::OutOfRedirects => "runs out of redirects",
            Trouble::MaxWait => "waits past max_wait",
            Trouble::FollowsOnlyIfTold => "follows redirects only if told to",
            Trouble::UnknownClient => "is not a known client",
            Trouble::CutOff => "was cut off, and may need longer than it can wait",
        }
    }
}
