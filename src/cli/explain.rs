//! `longhold explain`: which route and client rule one request would meet, and how long it can wait.

use clap::Args;
use http::header::HOST;
use http::request::Parts;
use http::{HeaderName, HeaderValue, Method, Request, Uri};

use super::check::waits;
use super::table::{table, time};
use crate::config::{Client, Config, Following, Mode, Route, UNKNOWN_CLIENT, normal_path};
use crate::front::{Handling, Preview, preview};
use crate::message::{Chain, Head, escape};

#[derive(Args)]
pub struct Example {
    /// Such as GET or POST
    #[arg(value_parser = method)]
    method: Method,
    /// A URL as longhold receives it, or only its path
    #[arg(value_parser = target)]
    url: Uri,
    /// A header, such as 'User-Agent: curl/8.5.0'. It may be repeated
    #[arg(short = 'H', long = "header", value_name = "NAME: VALUE", value_parser = header)]
    headers: Vec<(HeaderName, HeaderValue)>,
}

type Fact = (&'static str, String);

pub fn describe(config: &Config, example: Example) -> String {
    let mut head = example.into_parts();
    let facts = match preview(config, &mut head) {
        Preview::Refused(detail) => {
            let answer = ("answer", format!("It is refused. {detail}"));
            [vec![answer], passed_over(config, &head, None)].concat()
        }
        Preview::Own(what) => vec![("answer", format!("longhold's own: it is {what}"))],
        Preview::Routed(route, handling) => {
            let own = vec![(
                "route",
                format!("{} (matches {})", route.name, route.matcher),
            )];
            [
                own,
                passed_over(config, &head, Some(route)),
                on_route(config, route, handling, &head),
            ]
            .concat()
        }
    };
    let mut rows = facts
        .into_iter()
        .map(|(name, value)| vec![name.into(), value]);
    table("", rows.next().unwrap_or_default(), rows) + "\n"
}

/// The earlier routes that have the request's path, and why each does not take it.
fn passed_over(config: &Config, head: &Parts, chosen: Option<&Route>) -> Vec<Fact> {
    let path = normal_path(head.uri.path());
    let earlier = config
        .routes
        .iter()
        .take_while(|it| chosen.is_none_or(|chosen| chosen.id != it.id));
    let why_not = |route: &Route| {
        let difference = route
            .matcher
            .first_difference(head, &path)
            .filter(|it| *it != "path")?;
        Some((
            "not route",
            format!(
                "{} (matches {}): the request's {difference} differs",
                route.name, route.matcher
            ),
        ))
    };
    earlier.filter_map(|it| why_not(it)).collect()
}

fn on_route(config: &Config, route: &Route, handling: Handling, head: &Parts) -> Vec<Fact> {
    let (client, is_navigation) = Chain::client_of(&Head::of(head), &config.clients);
    let passed = || {
        format!(
            "until the gateway cuts it, and at most {} (timeout)",
            time(route.timeout)
        )
    };
    let (answer, wait) = match (handling, route.mode) {
        (Handling::AlwaysPassed(why), _) => (format!("passed with no job, since {why}"), passed()),
        (Handling::Accepted, _) => (
            "a 202, with URLs at which to ask for the result".into(),
            "no limit".into(),
        ),
        (Handling::ByMode, Mode::Pass) => ("passed with no job".into(), passed()),
        (Handling::ByMode, mode) => {
            let (answer, wait) = held(route, &client, is_navigation);
            match mode {
                Mode::Observe => (
                    format!("passed with no job; in redirect mode, {answer}"),
                    format!("{}; in redirect mode, {wait}", passed()),
                ),
                _ => (answer, wait),
            }
        }
    };
    let mut facts =
        Vec::from_iter((!route.is_batch).then(|| ("upstream", route.upstream.to_string())));
    facts.extend([
        ("mode", route.mode.name().into()),
        ("client", client_rule(&client, head)),
        ("answer", answer),
        ("can wait", wait),
    ]);
    if route.mode.has_jobs() && !route.is_batch && !matches!(handling, Handling::AlwaysPassed(_)) {
        let (queue, call) = (time(route.queue_timeout), time(route.timeout));
        facts.push((
            "job",
            format!("may queue for {queue} (queue_timeout), and run for {call} (timeout)"),
        ));
    }
    facts
}

/// How a client that waits is answered, and for how long it can.
fn held(route: &Route, client: &Client, is_navigation: bool) -> (String, String) {
    let [first, later] =
        [route.first_hold, route.hold].map(|it| time(client.redirect_budget.cap(it)));
    let wait = waits::describe(route, client);
    let redirected = format!("redirected after {first}, and then every {later}");
    match route.redirects_for(client) {
        Some(0) if route.gateway.longest_hold().is_none() && route.max_wait.is_none() => (
            "held, and never redirected".into(),
            "until the gateway cuts it".into(),
        ),
        Some(0) => ("held, and never redirected".into(), wait),
        _ if is_navigation => (
            format!("{redirected}, and at last given the progress page"),
            route.max_wait.map_or("no limit".into(), time),
        ),
        _ => (redirected, wait),
    }
}

fn client_rule(client: &Client, head: &Parts) -> String {
    let name = match &*client.family {
        UNKNOWN_CLIENT if !head.headers.contains_key("user-agent") => {
            "none named, since there is no User-Agent"
        }
        UNKNOWN_CLIENT => "not a known one",
        name => name,
    };
    let rule = match &client.entry {
        Some(user_agent) => format!("[[client]] with user_agent = {user_agent:?}"),
        None if client.following == Following::Unknown => "no rule".into(),
        None => "built-in rule".into(),
    };
    let follows = match (client.redirect_budget.max_redirects, client.following) {
        (Some(0), _) => format!("follows no redirect of a {}", head.method),
        (None, Following::Unknown) => "is taken to follow any number of redirects".into(),
        (most, following) => {
            let most = most.map_or("any number of".into(), |it| it.to_string());
            match following {
                Following::IfTold(how) => {
                    format!("follows {most} redirects, but only if told to ({how})")
                }
                _ => format!("follows {most} redirects"),
            }
        }
    };
    format!("{name} ({rule}): {follows}")
}

impl Example {
    fn into_parts(self) -> Parts {
        let (mut head, ()) = Request::new(()).into_parts();
        // As in curl, a Host header beats the URL's host.
        let host = self.url.authority().map_or("localhost", |it| it.as_str());
        let host = HeaderValue::from_str(host.rsplit('@').next().unwrap_or(host));
        head.headers = self.headers.into_iter().collect();
        head.headers
            .entry(HOST)
            .or_insert(host.expect("a URL's host is plain text"));
        head.method = self.method;
        head.uri = self
            .url
            .path_and_query()
            .cloned()
            .map(Uri::from)
            .unwrap_or_default();
        head
    }
}

fn method(text: &str) -> Result<Method, &'static str> {
    (text.to_ascii_uppercase().parse())
        .map_err(|_| "expected a method, such as GET, before the URL")
}

fn target(text: &str) -> Result<Uri, &'static str> {
    let text = escape::target(text.trim().as_bytes());
    let url = match text.starts_with('/') || text == "*" || text.contains("://") {
        true => text.parse(),
        false => format!("http://{text}").parse(),
    };
    url.map_err(|_| "expected a URL or a path, such as https://api.example.com/reports or /reports")
}

fn header(text: &str) -> Result<(HeaderName, HeaderValue), &'static str> {
    let parsed = text.split_once(':').and_then(|(name, value)| {
        Some((
            name.trim().parse().ok()?,
            escape::header_value(value.trim().as_bytes())?,
        ))
    });
    parsed.ok_or("expected a name, a colon and a value, such as 'User-Agent: curl/8.5.0'")
}
