//! How far each HTTP client follows redirects, with its default settings.

use std::sync::{Arc, LazyLock};
use std::time::Duration;

use http::Method;

use super::source::Section;
use super::values;

#[derive(Clone, Debug)]
pub struct Profile {
    pub name: Arc<str>,
    /// In lower case.
    pattern: String,
    position: Position,
    follows: Follows,
    pub redirect_budget: RedirectBudget,
}

/// How many redirects a client follows, and how long it waits for each. The default has no limits.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct RedirectBudget {
    pub max_redirects: Option<u32>,
    /// Caps each hold that ends in a redirect.
    pub hold: Option<Duration>,
}

/// What a User-Agent says of its client.
#[derive(Clone, Debug)]
pub struct Client {
    /// The name of the client's profile. Unlike a User-Agent it has few values, so it can label a
    /// metric.
    pub family: Arc<str>,
    pub redirect_budget: RedirectBudget,
}

/// Where the pattern stands in the User-Agent.
#[derive(Clone, Copy, Debug)]
enum Position {
    Anywhere,
    Start,
    Whole,
}

/// The methods whose redirects a client follows.
#[derive(Clone, Copy, Debug)]
enum Follows {
    All,
    AllButHead,
    GetAndHead,
    GetHeadAndPost,
}

const BROWSER: &str = "mozilla/";
const BROWSER_REDIRECTS: u32 = 20;
/// Chromium follows 19 in a navigation, and a reload spends one on reaching the clean URL.
const NAVIGATION_REDIRECTS: u32 = 18;
const OKHTTP: &str = "okhttp/";
/// OkHttp gives up on a response after ten seconds.
const OKHTTP_HOLD: Duration = Duration::from_secs(8);

/// The first match wins. curl comes last, since clients that are built on it name it too.
#[rustfmt::skip]
const BUILT_IN: [(&str, &str, Position, u32, Follows); 20] = {
    use {Follows::*, Position::*};
    [
        ("wget",              "wget/",              Anywhere, 20, All),
        ("urllib",            "python-urllib/",     Anywhere, 10, GetHeadAndPost),
        ("urllib3",           "python-urllib3/",    Anywhere,  3, All),
        ("requests",          "python-requests/",   Anywhere, 30, AllButHead),
        ("httpx",             "python-httpx/",      Anywhere, 20, All),
        ("aiohttp",           "aiohttp/",           Anywhere,  9, AllButHead),
        ("Node fetch",        "node",               Whole,    20, All),
        ("node-fetch",        "node-fetch",         Anywhere, 20, All),
        ("axios",             "axios/",             Anywhere, 21, All),
        ("got",               "got (",              Start,    10, All),
        ("Go",                "go-http-client/",    Anywhere,  9, All),
        ("HttpURLConnection", "java/",              Start,    19, All),
        ("java.net.http",     "java-http-client/",  Anywhere,  4, All),
        ("OkHttp",            OKHTTP,               Anywhere, 20, All),
        ("Apache HttpClient", "apache-httpclient/", Anywhere, 50, All),
        ("Guzzle",            "guzzlehttp/",        Anywhere,  5, All),
        ("LWP",               "libwww-perl/",       Anywhere,  7, GetAndHead),
        ("ureq",              "ureq/",              Anywhere, 10, All),
        ("browsers",          BROWSER,              Anywhere, BROWSER_REDIRECTS, All),
        ("curl",              "curl/",              Anywhere, 50, All),
    ]
};

/// Families that have a name but no profile. Faraday and Ruby follow no redirects by default, so an
/// operator needs to recognise them in the metrics.
static OTHER_FAMILIES: LazyLock<[(&str, Arc<str>); 3]> = LazyLock::new(|| {
    [("faraday", "Faraday"), ("ruby", "Ruby"), ("", "other")]
        .map(|(start, name)| (start, name.into()))
});

impl Profile {
    pub(super) fn built_in() -> impl Iterator<Item = Profile> {
        let profile = |(name, pattern, position, redirects, follows): (&str, &str, _, _, _)| {
            let redirect_budget = RedirectBudget {
                max_redirects: Some(redirects),
                hold: (pattern == OKHTTP).then_some(OKHTTP_HOLD),
            };
            Profile {
                name: name.into(),
                pattern: pattern.into(),
                position,
                follows,
                redirect_budget,
            }
        };
        BUILT_IN.into_iter().map(profile)
    }

    pub(super) fn read(section: &Section) -> Profile {
        let name = section.get("user_agent", values::name).unwrap_or_default();
        let max_redirects = section.get("max_redirects", values::count);
        let redirect_budget = RedirectBudget {
            max_redirects: max_redirects.map(|count| count as u32),
            hold: section.get("hold", values::nonzero_time),
        };
        if !section.has("user_agent") {
            section.fault("user_agent", "this [[client]] needs a `user_agent`");
        }
        section.reject_unknown_keys();
        Profile {
            pattern: name.to_lowercase(),
            name: name.into(),
            position: Position::Anywhere,
            follows: Follows::All,
            redirect_budget,
        }
    }

    fn matches(&self, user_agent: &str) -> bool {
        match self.position {
            Position::Anywhere => user_agent.contains(&self.pattern),
            Position::Start => user_agent.starts_with(&self.pattern),
            Position::Whole => user_agent == self.pattern,
        }
    }

    fn follows(&self, method: &Method) -> bool {
        match self.follows {
            Follows::All => true,
            Follows::AllButHead => method != Method::HEAD,
            Follows::GetAndHead => matches!(*method, Method::GET | Method::HEAD),
            Follows::GetHeadAndPost => matches!(*method, Method::GET | Method::HEAD | Method::POST),
        }
    }
}

impl Client {
    pub fn of(profiles: &[Profile], user_agent: &str, method: &Method, navigation: bool) -> Self {
        let user_agent = user_agent.to_lowercase();
        let Some(profile) = profiles.iter().find(|it| it.matches(&user_agent)) else {
            let known = OTHER_FAMILIES
                .iter()
                .find(|it| user_agent.starts_with(it.0));
            return Client {
                family: known.expect("the last matches any").1.clone(),
                redirect_budget: RedirectBudget::default(),
            };
        };
        let max_redirects = match profile.redirect_budget.max_redirects {
            _ if !profile.follows(method) => Some(0),
            Some(BROWSER_REDIRECTS) if navigation && profile.pattern == BROWSER => {
                Some(NAVIGATION_REDIRECTS)
            }
            limit => limit,
        };
        Client {
            family: profile.name.clone(),
            redirect_budget: RedirectBudget {
                max_redirects,
                ..profile.redirect_budget
            },
        }
    }
}
