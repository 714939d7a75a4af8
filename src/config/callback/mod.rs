//! An upstream that only acknowledges a request, and later calls back with its result.

mod credential;
mod interim;
mod place;
mod reply;

pub use credential::{Credential, Signature, SignatureEncoding};
pub use interim::{FinalIf, ProgressPlaces, Total};
pub use place::Place;
pub use reply::CallbackReply;

use super::file::Value;
use super::source::Section;
use super::{normal_path, values};

const SHORTEST_ID: usize = 10;
const LONGEST_ID: usize = 128;
/// With fewer random characters, a late callback for an old job could match a new job.
const FEWEST_RANDOM: usize = 6;
const NEEDED_VENDOR_KEYS: [&str; 4] = ["path", "send", "receive", "secret"];
const OTHER_VENDOR_KEYS: [&str; 5] = [
    "accept_unknown",
    "id_prefix",
    "id_length",
    "secret_in",
    "signature",
];

#[derive(Clone, Debug)]
pub struct Callback {
    /// `None` if the upstream is sent a URL for each job.
    pub vendor: Option<Vendor>,
    /// If the upstream's first response has a value here, that response is the result and no
    /// callback is awaited.
    pub reject_if: Option<Place>,
    /// `None` if the first callback is the result.
    pub final_if: Option<FinalIf>,
    pub progress: Option<ProgressPlaces>,
    pub reply: Option<CallbackReply>,
}

/// An upstream that sends every callback to one URL, with a tracking id.
#[derive(Clone, Debug)]
pub struct Vendor {
    pub path: String,
    pub send: Place,
    pub receive: Place,
    pub id_prefix: String,
    pub id_length: usize,
    pub credential: Credential,
    /// A callback that names no job is answered as if it were taken.
    pub accept_unknown: bool,
}

impl Callback {
    pub(super) fn read(route: &Section, has_base: bool) -> Option<Callback> {
        let section = route.table("callback");
        let callback = Callback {
            vendor: Vendor::read(&section),
            reject_if: section.get("reject_if", Place::parse),
            final_if: FinalIf::read(&section),
            progress: ProgressPlaces::read(&section),
            reply: CallbackReply::read(&section),
        };
        section.reject_unknown_keys();
        callback.check_signed_places(&section);
        if matches!(callback.reject_if, Some(Place::Query(_))) {
            section.fault(
                "reject_if",
                "`reject_if` looks at a response, which has no query",
            );
        }
        let mut vendor_keys = NEEDED_VENDOR_KEYS.iter().chain(&OTHER_VENDOR_KEYS);
        if vendor_keys.any(|key| section.has(key)) {
            for key in NEEDED_VENDOR_KEYS.iter().filter(|key| !section.has(key)) {
                section.fault(key, format!("a callback to a fixed URL also needs `{key}`"));
            }
        } else if route.has_own("callback") && !has_base {
            let cause = "a callback with no `path` needs the top-level `callback_base`";
            route.fault("callback", cause);
        }
        route.has_own("callback").then_some(callback)
    }

    /// Whoever has seen a signed callback can send it again with other headers and another query.
    fn check_signed_places(&self, section: &Section) {
        let progress = self.progress.as_ref();
        let total = progress.and_then(|it| match &it.total {
            Total::At(place) => Some(place),
            Total::Fixed(_) | Total::Unknown => None,
        });
        for (key, place) in [
            ("receive", self.vendor.as_ref().map(|it| &it.receive)),
            ("final_if", self.final_if.as_ref().map(|it| &it.place)),
            ("progress", progress.map(|it| &it.done)),
            ("progress_total", total),
        ] {
            if section.has("signature") && place.is_some_and(|it| !it.is_in_body()) {
                let cause = format!(
                    "with `signature`, `{key}` must name a place in the body, which is all that is signed"
                );
                section.fault(key, cause);
            }
        }
    }
}

impl Vendor {
    fn read(section: &Section) -> Option<Vendor> {
        let path = section.get("path", values::own_path);
        let (send, receive) = (
            section.get("send", Place::parse),
            section.get("receive", Place::parse),
        );
        let credential = Credential::read(section);
        let accept_unknown = section.get("accept_unknown", values::boolean);
        let id_prefix = section.get("id_prefix", prefix).unwrap_or_default();
        let id_length = section.get("id_length", values::count).unwrap_or(24);
        let shortest = SHORTEST_ID.max(id_prefix.len() + FEWEST_RANDOM);
        if !(shortest..=LONGEST_ID).contains(&id_length) {
            let cause = format!(
                "`id_length` is the whole id's, and must be from {shortest} to {LONGEST_ID}: at \
                 least {SHORTEST_ID}, with {FEWEST_RANDOM} characters after `id_prefix`"
            );
            section.fault("id_length", cause);
        }
        Some(Vendor {
            path: normal_path(&path?).into(),
            send: send?,
            receive: receive?,
            id_prefix,
            id_length,
            credential: credential?,
            accept_unknown: accept_unknown.unwrap_or(false),
        })
    }
}

fn prefix(value: &Value) -> Result<String, String> {
    value.parsed(r#"made of letters, digits, "-", "_" and ".""#, |text| {
        (text.is_empty() || place::is_plain(text)).then(|| text.into())
    })
}
