//! What an upstream and longhold tell each other. The input is a target, header lines, an empty
//! line and a body.

use std::sync::LazyLock;

use futures_util::FutureExt;
use headers::authorization::Basic;
use headers::{Authorization, HeaderMapExt};
use http::request::Parts;
use percent_encoding::percent_decode;

use super::input;
use crate::config::Place;
use crate::front::hooks::credential::offered_secrets;
use crate::front::hooks::progress::parse_report;
use crate::message::place::{self, Readable, fuzz::ID};
use crate::message::{Budget, Decoded, Fields, Kept, escape};

static BUDGET: LazyLock<Budget> = LazyLock::new(|| Budget::new(0, 0));

pub fn callbacks(data: &[u8]) {
    let (target, rest) = input::line(data);
    let (headers, body) = input::headers(rest);
    place::fuzz::json(body);
    place::fuzz::xml(body);
    place::fuzz::any(Fields::pack(&headers).content_type(), body);
    if let Ok(report) = parse_report(&String::from_utf8_lossy(body)) {
        let mut numbers = report.total.into_iter().chain([report.done]);
        assert!(numbers.all(|it| it.is_finite() && it >= 0.0));
        assert!(report.message.unwrap_or_default().len() <= 1024);
    }
    if let Some(target) = input::target(target) {
        let head = input::head(target, headers);
        a_secret_comes_from_its_usual_places(&head);
        an_id_in_the_head_replaces_the_clients(head);
    }
}

fn a_secret_comes_from_its_usual_places(head: &Parts) {
    let in_query = parameters(head)
        .into_iter()
        .filter(|(name, _)| name == b"secret");
    let bearers = head
        .headers
        .get_all("authorization")
        .iter()
        .filter_map(|value| {
            let (scheme, token) = value.as_bytes().split_at_checked("bearer".len())?;
            let is_bearer = scheme.eq_ignore_ascii_case(b"bearer");
            is_bearer.then(|| token.trim_ascii().to_vec())
        });
    let in_query = in_query.map(|(_, value)| String::from_utf8_lossy(&value).as_bytes().to_vec());
    let login = head.headers.typed_get::<Authorization<Basic>>();
    let in_login = login.iter().flat_map(|it| [it.username(), it.password()]);
    let written: Vec<_> = in_query
        .chain(bearers)
        .chain(in_login.map(Vec::from))
        .collect();
    let offered = offered_secrets(None, head);
    // More would let one request try many guesses.
    assert!(offered.len() <= 2);
    assert!(offered.iter().all(|it| written.contains(it)));
}

fn an_id_in_the_head_replaces_the_clients(mut head: Parts) {
    let (path, mut wanted) = (head.uri.path().to_owned(), parameters(&head));
    wanted.retain(|(name, _)| name != b"ref");
    wanted.push((b"ref".into(), ID.into()));
    let body = Kept::default();
    for place in [
        Place::Query("ref".into()),
        Place::Header("ref".parse().unwrap()),
    ] {
        let written = place::write(&BUDGET, &place, ID, &mut head, (&body, 0));
        written.now_or_never().unwrap().unwrap();
        let message = Readable {
            query: head.uri.query().unwrap(),
            fields: &Fields::pack(&head.headers),
            body: &Decoded::default(),
            is_signed: false,
        };
        let read = place::read(&BUDGET, &place, message);
        assert_eq!(read.now_or_never().unwrap().unwrap().as_deref(), Some(ID));
    }
    assert_eq!((head.uri.path(), parameters(&head)), (&*path, wanted));
    assert_eq!(head.headers.get_all("ref").iter().count(), 1);
}

/// As an upstream decodes them.
fn parameters(head: &Parts) -> Vec<(Vec<u8>, Vec<u8>)> {
    let decode = |text: &str| percent_decode(&escape::restore(text.as_bytes())).collect();
    let pairs = head.uri.query().into_iter().flat_map(|it| it.split('&'));
    let pairs = pairs.map(|pair| pair.split_once('=').unwrap_or((pair, "")));
    pairs
        .map(|(name, value)| (decode(name), decode(value)))
        .collect()
}
