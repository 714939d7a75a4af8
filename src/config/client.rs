//! How each HTTP client treats redirects and broken responses, with its default settings.

use std::sync::{Arc, LazyLock};
use std::time::Duration;

use http::Method;

use super::source::Section;
use super::values;

#[derive(Clone, Debug)]
pub struct Profile {
    pub name: Arc<str>,
    is_built_in: bool,
    /// In lower case.
    pattern: String,
    position: Position,
    follows: Follows,
    /// `None` if the operator's entry leaves that to a later profile.
    following: Option<Following>,
    pub redirect_budget: RedirectBudget,
    /// This and the next are `None` if the operator's entry leaves them to a later profile.
    redirect_body: Option<RedirectBody>,
    retries: Option<Retries>,
}

/// How many redirects a client follows, and how long it waits for each. The default has no limits.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct RedirectBudget {
    pub max_redirects: Option<u32>,
    /// Caps each hold that ends in a redirect.
    pub hold: Option<Duration>,
}

/// What a client does with a redirect's body before it follows the redirect.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RedirectBody {
    Ignored,
    Read,
    /// It reads no more than [`RedirectBody::START`].
    StartRead,
    Unknown,
}

/// Whether a client follows redirects as it comes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Following {
    ByDefault,
    /// Holds the setting that turns it on.
    IfTold(&'static str),
    Unknown,
}

/// What a request's headers say of its client.
#[derive(Clone, Debug)]
pub struct Client {
    /// The name of the client's profile. Unlike a User-Agent it has few values, so it can label a
    /// metric.
    pub family: Arc<str>,
    /// The `user_agent` of the operator's entry that it meets, if any.
    pub entry: Option<Arc<str>>,
    pub following: Following,
    pub redirect_budget: RedirectBudget,
    pub redirect_body: RedirectBody,
    /// It sends this request again if the response breaks off.
    pub retries: bool,
}

/// Where the pattern stands in the User-Agent.
#[derive(Clone, Copy, Debug)]
enum Position {
    Anywhere,
    Start,
    Whole,
    /// It is the value of `X-Stainless-Lang`, which many vendors' SDKs send under any User-Agent.
    SdkLanguage,
    /// The operator's entry for every client.
    Wildcard,
}

/// The methods whose redirects a client follows.
#[derive(Clone, Copy, Debug)]
enum Follows {
    All,
    AllButHead,
    GetAndHead,
    GetHeadAndPost,
}

/// The methods that a client sends again by itself.
#[derive(Clone, Copy, Debug)]
enum Retries {
    Never,
    Idempotent,
    Always,
}

type Row = (
    &'static str,
    &'static str,
    Position,
    u32,
    Follows,
    RedirectBody,
    Retries,
);

/// The name of every client that has no profile.
pub const UNKNOWN_CLIENT: &str = "other";
const ANY_CLIENT: &str = "*";
/// Those of urllib3.
const FEWEST_REDIRECTS: usize = 3;
const BROWSER: &str = "mozilla/";
const BROWSER_REDIRECTS: u32 = 20;
/// Chromium follows 19 in a navigation, and a reload spends one on reaching the clean URL.
const NAVIGATION_REDIRECTS: u32 = 18;
const OKHTTP: &str = "okhttp/";
/// OkHttp gives up on a response after ten seconds.
const OKHTTP_HOLD: Duration = Duration::from_secs(8);

/// The first match wins. So an SDK comes before the client that it wraps, and curl comes last, since
/// clients that are built on it name it too.
#[rustfmt::skip]
const BUILT_IN: [Row; 31] = {
    use {Follows::*, Position::*, RedirectBody::*, Retries::*};
    [
        ("OpenAI Python",     "openai/python",      Anywhere,    20, All,            Read,      Always),
        ("OpenAI JS",         "openai/js",          Anywhere,    20, All,            Ignored,   Always),
        ("Anthropic Python",  "anthropic/python",   Anywhere,    20, All,            Read,      Always),
        ("Anthropic JS",      "anthropic/js",       Anywhere,    20, All,            Ignored,   Always),
        ("Stainless Python",  "python",             SdkLanguage, 20, All,            Read,      Always),
        ("Stainless JS",      "js",                 SdkLanguage, 20, All,            Ignored,   Always),
        ("Stainless Go",      "go",                 SdkLanguage,  9, All,            StartRead, Always),
        ("Stainless Java",    "java",               SdkLanguage, 20, All,            Ignored,   Always),
        ("Stainless Kotlin",  "kotlin",             SdkLanguage, 20, All,            Ignored,   Always),
        ("zeep",              "zeep/",              Anywhere,    30, AllButHead,     Read,      Never),
        ("wget",              "wget/",              Anywhere,    20, All,            Read,      Always),
        ("urllib",            "python-urllib/",     Anywhere,    10, GetHeadAndPost, Read,      Never),
        ("urllib3",           "python-urllib3/",    Anywhere,     3, All,            Read,      Idempotent),
        ("requests",          "python-requests/",   Anywhere,    30, AllButHead,     Read,      Never),
        ("httpx",             "python-httpx/",      Anywhere,    20, All,            Read,      Never),
        ("httpx2",            "python-httpx2/",     Anywhere,    20, All,            Read,      Never),
        ("aiohttp",           "aiohttp/",           Anywhere,     9, AllButHead,     Ignored,   Never),
        ("Node fetch",        "node",               Whole,       20, All,            Ignored,   Never),
        ("node-fetch",        "node-fetch",         Anywhere,    20, All,            Ignored,   Never),
        ("axios",             "axios/",             Anywhere,    21, All,            Ignored,   Never),
        ("got",               "got (",              Start,       10, All,            Read,      Idempotent),
        ("Go",                "go-http-client/",    Anywhere,     9, All,            StartRead, Never),
        ("HttpURLConnection", "java/",              Start,       19, All,            Ignored,   Never),
        ("java.net.http",     "java-http-client/",  Anywhere,     4, All,            Ignored,   Never),
        ("OkHttp",            OKHTTP,               Anywhere,    20, All,            Ignored,   Never),
        ("Apache HttpClient", "apache-httpclient/", Anywhere,    50, All,            Read,      Never),
        ("Guzzle",            "guzzlehttp/",        Anywhere,     5, All,            Read,      Never),
        ("LWP",               "libwww-perl/",       Anywhere,     7, GetAndHead,     Read,      Never),
        ("ureq",              "ureq/",              Anywhere,    10, All,            Unknown,   Never),
        ("browsers",          BROWSER,              Anywhere,    BROWSER_REDIRECTS, All, Ignored, Never),
        ("curl",              "curl/",              Anywhere,    50, All,            Read,      Never),
    ]
};

/// The clients that follow redirects only if told to: the pattern of each, and how it is told.
const OPT_IN: [(&str, &str); 6] = [
    ("curl/", "-L"),
    ("python-httpx/", "follow_redirects=True"),
    ("python-httpx2/", "follow_redirects=True"),
    ("java-http-client/", "followRedirects(NORMAL)"),
    ("faraday", "the follow_redirects middleware"),
    ("ruby", "open-uri, since Net::HTTP never does"),
];

/// Families that have a name but no profile. Faraday and Ruby follow no redirects by default, so an
/// operator needs to recognise them in the metrics. Ruby's Net::HTTP retries idempotent methods.
static OTHER_FAMILIES: LazyLock<[(&str, Arc<str>, Retries); 3]> = LazyLock::new(|| {
    [
        ("faraday", "Faraday".into(), Retries::Never),
        ("ruby", "Ruby".into(), Retries::Idempotent),
        ("", UNKNOWN_CLIENT.into(), Retries::Never),
    ]
});

impl RedirectBudget {
    /// Shortens a hold to what the client's own timeout allows.
    pub fn cap(self, hold: Duration) -> Duration {
        hold.min(self.hold.unwrap_or(hold))
    }
}

impl Following {
    fn of_built_in(pattern: &str) -> Following {
        match OPT_IN.iter().find(|it| it.0 == pattern) {
            Some((_, how)) => Following::IfTold(how),
            None if pattern.is_empty() => Following::Unknown,
            None => Following::ByDefault,
        }
    }
}

impl RedirectBody {
    /// How many bytes Go reads.
    pub const START: u32 = 2048;
}

impl Profile {
    /// In order of precedence: the operator's entries, that for `*` last among them, and the built-in ones.
    pub(super) fn read_all(top: &Section) -> Vec<Profile> {
        let mut profiles = Vec::from_iter(top.tables("client").iter().map(Profile::read));
        profiles.sort_by_key(Profile::is_wildcard);
        profiles.extend(Profile::built_in());
        profiles
    }

    fn built_in() -> impl Iterator<Item = Profile> {
        let profile = |(name, pattern, position, redirects, follows, body, retries): Row| {
            let redirect_budget = RedirectBudget {
                max_redirects: Some(redirects),
                hold: (pattern == OKHTTP).then_some(OKHTTP_HOLD),
            };
            Profile {
                name: name.into(),
                is_built_in: true,
                pattern: pattern.into(),
                position,
                follows,
                following: Some(Following::of_built_in(pattern)),
                redirect_budget,
                redirect_body: Some(body),
                retries: Some(retries),
            }
        };
        BUILT_IN.into_iter().map(profile)
    }

    fn read(section: &Section) -> Profile {
        let name = section.get("user_agent", values::name).unwrap_or_default();
        let max_redirects = section.get("max_redirects", values::count);
        let redirect_budget = RedirectBudget {
            max_redirects: max_redirects.map(|count| count as u32),
            hold: section.get("hold", values::nonzero_time),
        };
        let reads_body = section.get("reads_redirect_body", values::boolean);
        let retries = section.get("retries", values::boolean);
        if !section.has("user_agent") {
            section.fault("user_agent", "this [[client]] needs a `user_agent`");
        }
        if name == ANY_CLIENT && max_redirects > Some(FEWEST_REDIRECTS) {
            let cause = format!(
                "with `user_agent = \"*\"`, this also overrides the built-in clients, some of which follow only \
                 {FEWEST_REDIRECTS} redirects, or none of a write"
            );
            section.warn("max_redirects", cause);
        }
        section.reject_unknown_keys();
        // An entry for every client says nothing of how any one is set up.
        let following = max_redirects
            .filter(|_| name != ANY_CLIENT)
            .map(|_| Following::ByDefault);
        Profile {
            pattern: name.to_lowercase(),
            position: match name.as_str() {
                ANY_CLIENT => Position::Wildcard,
                _ => Position::Anywhere,
            },
            name: name.into(),
            is_built_in: false,
            follows: Follows::All,
            following,
            redirect_budget,
            redirect_body: reads_body.map(|it| match it {
                true => RedirectBody::Read,
                false => RedirectBody::Ignored,
            }),
            retries: retries.map(|it| if it { Retries::Always } else { Retries::Never }),
        }
    }

    fn is_wildcard(&self) -> bool {
        matches!(self.position, Position::Wildcard)
    }

    fn max_redirects(&self, method: &Method, navigation: bool) -> Option<u32> {
        match self.redirect_budget.max_redirects {
            _ if !self.follows(method) => Some(0),
            Some(BROWSER_REDIRECTS) if navigation && self.pattern == BROWSER => {
                Some(NAVIGATION_REDIRECTS)
            }
            limit => limit,
        }
    }

    fn matches(&self, user_agent: &str, sdk_language: &[u8]) -> bool {
        match self.position {
            Position::Anywhere => user_agent.contains(&self.pattern),
            Position::Start => user_agent.starts_with(&self.pattern),
            Position::Whole => user_agent == self.pattern,
            Position::SdkLanguage => sdk_language.eq_ignore_ascii_case(self.pattern.as_bytes()),
            Position::Wildcard => true,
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

impl Retries {
    fn cover(self, method: &Method) -> bool {
        match self {
            Retries::Never => false,
            Retries::Idempotent => method.is_idempotent(),
            Retries::Always => true,
        }
    }
}

impl Client {
    /// `header` gives the value of a request's header.
    pub fn of<'a>(
        profiles: &[Profile],
        header: impl Fn(&str) -> Option<&'a [u8]>,
        method: &Method,
        navigation: bool,
    ) -> Self {
        let header = |name| header(name).unwrap_or_default();
        let user_agent = String::from_utf8_lossy(header("user-agent")).to_lowercase();
        let sdk_language = header("x-stainless-lang");
        let matching = (profiles.iter()).filter(|it| it.matches(&user_agent, sdk_language));
        let named = matching.clone().find(|it| !it.is_wildcard());
        // An entry for every client overrides only what it sets, and names none.
        let wildcard = matching.clone().next().filter(|it| it.is_wildcard());
        let overrides = wildcard.map(|it| it.redirect_budget).unwrap_or_default();
        let other = OTHER_FAMILIES
            .iter()
            .find(|it| user_agent.starts_with(it.0));
        let (pattern, family, retries) = other.expect("the last matches any");
        Client {
            family: named.map_or(family, |it| &it.name).clone(),
            entry: (matching.clone().next())
                .filter(|it| !it.is_built_in)
                .map(|it| it.name.clone()),
            following: (matching.clone().find_map(|it| it.following))
                .unwrap_or_else(|| Following::of_built_in(pattern)),
            redirect_budget: RedirectBudget {
                max_redirects: (overrides.max_redirects)
                    .or_else(|| named?.max_redirects(method, navigation)),
                hold: overrides.hold.or_else(|| named?.redirect_budget.hold),
            },
            redirect_body: (matching.clone().find_map(|it| it.redirect_body))
                .unwrap_or(RedirectBody::Unknown),
            retries: match matching.clone().find_map(|it| it.retries) {
                Some(retries) => retries.cover(method),
                None => named.is_none() && (retries.cover(method) || !sdk_language.is_empty()),
            },
        }
    }

    /// The [`Client::family`] of a request with these headers.
    pub fn family_of<'a>(
        profiles: &[Profile],
        header: impl Fn(&str) -> Option<&'a [u8]>,
    ) -> Arc<str> {
        Client::of(profiles, header, &Method::GET, false).family
    }

    /// Each client that has a name, as it makes a GET, and last the one that stands for all others.
    pub fn all_known(profiles: &[Profile]) -> Vec<Client> {
        let sending = |name: &str, value: &str| {
            let header = |wanted: &str| (wanted == name).then_some(value.as_bytes());
            Client::of(profiles, header, &Method::GET, false)
        };
        let with_profile = profiles
            .iter()
            .filter(|it| !it.is_wildcard())
            .map(|it| Client {
                family: it.name.clone(),
                ..match it.position {
                    Position::SdkLanguage => sending("x-stainless-lang", &it.pattern),
                    _ => sending("user-agent", &it.pattern),
                }
            });
        let others = (OTHER_FAMILIES.iter()).map(|(pattern, family, _)| Client {
            family: family.clone(),
            ..sending("user-agent", pattern)
        });
        with_profile.chain(others).collect()
    }

    /// The `user_agent` of a `[[client]]` entry for the clients of this name. `None` for the unknown ones.
    pub fn pattern_of<'a>(profiles: &'a [Profile], family: &str) -> Option<&'a str> {
        let with_profile = profiles.iter().map(|it| (&it.name, it.pattern.as_str()));
        let mut all = with_profile.chain(OTHER_FAMILIES.iter().map(|it| (&it.1, it.0)));
        let (_, pattern) = all.find(|it| **it.0 == *family)?;
        Some(pattern).filter(|it| !it.is_empty())
    }
}
