//! What each route expects of its upstream's callbacks.

use crate::config::{Callback, Config, Credential, Total, Vendor};

pub fn describe(config: &Config) -> Vec<String> {
    let lines = config.routes.iter().filter_map(|route| {
        let facts = facts(route.callback.as_ref()?).join("\n    ");
        Some(format!("  {}: {facts}", route.name))
    });
    super::section("Callbacks:", lines)
}

fn facts(callback: &Callback) -> Vec<String> {
    let mut facts = match &callback.vendor {
        None => vec!["at the URL in each request's Longhold-Callback-Url".into()],
        Some(vendor) => vec![
            format!("at {}, {}", vendor.path, credential(vendor)),
            format!(
                "the tracking id goes in {} and comes back in {}",
                vendor.send, vendor.receive
            ),
        ],
    };
    let lenient = callback.vendor.iter().filter(|it| it.accept_unknown);
    facts.extend(lenient.map(|_| "a callback that names no job is taken and dropped".into()));
    let reject_if = callback.reject_if.iter();
    facts.extend(reject_if.map(|it| format!("an acknowledgement that has {it} is the result")));
    facts.push(match &callback.final_if {
        Some(it) => format!(
            "the result is the first whose {} is in {:?}",
            it.place, it.values
        ),
        None => "the result is the first callback".into(),
    });
    facts.extend(callback.progress.iter().map(|it| match &it.total {
        Total::Fixed(total) => format!("progress is {}, out of {total}", it.done),
        Total::At(total) => format!("progress is {}, out of {total}", it.done),
        Total::Unknown => format!("progress is {}", it.done),
    }));
    facts.extend(callback.reply.iter().map(|it| {
        let (status, len) = (it.status.as_u16(), it.body.len());
        format!(
            "the reply is a {status} with {len} bytes of {:?}",
            it.content_type
        )
    }));
    facts
}

fn credential(vendor: &Vendor) -> String {
    match &vendor.credential {
        Credential::Secret { place: None, .. } => {
            "with the secret as a bearer token, a Basic password or ?secret=".into()
        }
        Credential::Secret {
            place: Some(place), ..
        } => format!("with the secret in {place}"),
        Credential::Hmac(signature) => format!("with a signature in header:{}", signature.header),
        Credential::StandardWebhooks(_) => "signed as Standard Webhooks has it".into(),
    }
}
