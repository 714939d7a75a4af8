//! Ids and the URLs that carry them. The input is a target, a URL reference and some text, a line
//! each. A `$` in the text stands for an id.

use http::header::{LOCATION, REFERER};
use http::{HeaderMap, Uri};
use memchr::memmem;

use super::input::{self, CONFIG};
use crate::front::links::{self, Link, LinkKind, Urls, Wait};
use crate::job::Id;
use crate::message::references::keep_meaning;
use crate::message::url;

const DIGITS: &str = "5ec2e7d1a0b94c6f83725ec0ffee1234";

pub fn ids(data: &[u8]) {
    let (target, rest) = input::line(data);
    let (reference, rest) = input::line(rest);
    let (text, _) = input::line(rest);
    an_id_has_one_spelling(&String::from_utf8_lossy(text));
    no_id_survives(text);
    if let Some(target) = input::target(target)
        && Link::parse(&target, &CONFIG.pending_path).is_none()
    {
        hops_lead_back(&target, data.len() as u32);
        a_location_stays_on_the_site(&target, reference);
    }
}

fn an_id_has_one_spelling(text: &str) {
    if let Some(id) = Id::parse(text) {
        assert!(id.to_string().eq_ignore_ascii_case(text));
        assert!(Id::is_spelled_like(text));
    }
}

fn no_id_survives(template: &[u8]) {
    let tells =
        |text: &[u8]| memmem::find(text, &DIGITS.as_bytes()[..Id::TELLING_DIGITS]).is_some();
    // The fuzzer learns the digits from comparisons, but without their prefix they are no id.
    if tells(template) {
        return;
    }
    let pieces: Vec<_> = template.split(|byte| *byte == b'$').collect();
    let text = pieces.join(format!("lh_{DIGITS}").as_bytes());
    let logged = url::without_ids(&String::from_utf8_lossy(&text)).into_owned();
    assert!(!tells(logged.as_bytes()), "{logged}");

    let head = input::head(Uri::default(), input::repeated("referer", &text));
    let sent = head.headers.get(REFERER).cloned();
    let forwarded = input::forwarded(head).headers.remove(REFERER);
    assert!(
        !forwarded.iter().any(|it| tells(it.as_bytes())),
        "{forwarded:?}"
    );
    if [Id::PREFIX, "_longhold"]
        .iter()
        .all(|it| !logged.contains(it))
    {
        assert_eq!(forwarded, sent);
    }
}

fn hops_lead_back(target: &Uri, hop: u32) {
    let id = Id::new([hop as u8; 16], hop % 2 == 1);
    let urls = Urls {
        chain: &input::chain(input::route("site"), target),
        pending_path: &CONFIG.pending_path,
        id,
    };
    for (location, wait) in [
        (urls.same_hop(hop), Wait::Same(hop)),
        (urls.pending_hop(hop), Wait::Pending(Some(hop))),
        (urls.below("result"), Wait::Result),
    ] {
        assert!(is_path(&location), "{location}");
        let link = Link::parse(&location.parse().unwrap(), &CONFIG.pending_path);
        let (id, kind) = (Some(id), LinkKind::Wait(wait));
        assert_eq!(link, Some(Link { id, kind }), "{location}");
    }
    let original = url::public(&Default::default(), &urls.chain.target);
    assert_eq!(
        links::without_hop(&urls.same_hop(hop)),
        links::without_hop(&original)
    );
}

fn a_location_stays_on_the_site(target: &Uri, reference: &[u8]) {
    let Some(sent) = input::value(reference) else {
        return;
    };
    for (route, origin) in [("site", ""), ("prefixed", "https://site.test")] {
        let mut fields = HeaderMap::from_iter([(LOCATION, sent.clone())]);
        keep_meaning(
            &mut fields,
            &input::route(route).public_prefix,
            &target.to_string(),
        );
        if fields[LOCATION] != sent {
            let location = &*String::from_utf8_lossy(fields[LOCATION].as_bytes());
            let rest = location.strip_prefix(origin).unwrap();
            assert!(rest.starts_with('/'), "{location:?}");
            assert!(!origin.is_empty() || is_path(rest), "{location:?}");
            assert_eq!(url::resolve("/elsewhere/", location), None);
        }
    }
}

/// A browser skips tabs, and reads a backslash as a slash.
fn is_path(location: &str) -> bool {
    let location = location.replace('\t', "").replace('\\', "/");
    location.starts_with('/') && !location.starts_with("//")
}
