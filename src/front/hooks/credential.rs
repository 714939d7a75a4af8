//! Checks a callback's secret, or its signature.

use std::time::{SystemTime, UNIX_EPOCH};

use ::headers::authorization::Basic;
use ::headers::{Authorization, HeaderMapExt};
use aws_lc_rs::constant_time::verify_slices_are_equal;
use aws_lc_rs::hmac;
use base64::prelude::{BASE64_STANDARD_NO_PAD, BASE64_URL_SAFE_NO_PAD, Engine};
use http::request::Parts;

use crate::config::{Credential, Place, Signature, SignatureEncoding, WebhookKey};
use crate::front::problem::Problem;
use crate::message::{Decoded, Kept, NoRoom, escape, headers, url};

/// How far a Standard Webhooks timestamp may be from this clock, as in that scheme's libraries.
const WINDOW_SECONDS: u64 = 5 * 60;

/// What a callback's head shows.
pub enum Proof {
    Secret,
    /// One of `offered` must be the tag that `signer` has once it is given the body.
    Signature {
        signer: Box<hmac::Context>,
        offered: Vec<Vec<u8>>,
    },
}

pub fn examine(credential: &Credential, head: &Parts) -> Result<Proof, Problem> {
    match credential {
        Credential::Secret { place, .. } => match offered_secrets(place.as_ref(), head) {
            offered if offered.is_empty() => Err(Problem::NoSecret),
            offered if offered.iter().any(|it| credential.is_secret(it)) => Ok(Proof::Secret),
            _ => Err(Problem::WrongSecret),
        },
        Credential::Hmac(signature) => in_own_header(signature, head),
        Credential::StandardWebhooks(key) => standard_webhooks(key, head),
    }
}

pub fn is_missing(problem: &Problem) -> bool {
    matches!(problem, Problem::NoSecret | Problem::NoSignature(_))
}

/// Whether a query parameter has the secret, by itself or in an echo of the callback's URL.
pub fn shows_secret(credential: &Credential, name: &[u8], value: &[u8]) -> bool {
    let own = match credential {
        Credential::Secret {
            place: Some(Place::Query(name)),
            ..
        } => name,
        _ => "secret",
    };
    let mut echoed = value.split(|byte| matches!(byte, b'?' | b'&')).skip(1);
    name == own.as_bytes()
        || credential.is_secret(value)
        || echoed.any(|it| headers::is_named(it, own))
}

pub fn offered_secrets(place: Option<&Place>, head: &Parts) -> Vec<Vec<u8>> {
    // A base64 secret is often pasted into a URL unescaped, so `+` is not a space here.
    let query = head.uri.query().unwrap_or_default().replace('+', "%2B");
    let in_query = |name| url::decoded_parameter(&query, name).map(Vec::from);
    match place {
        Some(Place::Header(name)) => {
            let value = head.headers.get(name);
            Vec::from_iter(value.map(|it| escape::restore(it.as_bytes()).into()))
        }
        Some(Place::Query(name)) => Vec::from_iter(in_query(name)),
        _ => {
            let bearer = headers::credentials(&head.headers, "Bearer").map(Vec::from);
            let login = bearer.or_else(|| basic_secret(head));
            login.into_iter().chain(in_query("secret")).collect()
        }
    }
}

/// The password. A URL such as `https://SECRET@host/` gives only a user name.
fn basic_secret(head: &Parts) -> Option<Vec<u8>> {
    let login = head.headers.typed_get::<Authorization<Basic>>()?;
    Some(match login.password() {
        "" => login.username().into(),
        password => password.into(),
    })
}

fn in_own_header(signature: &Signature, head: &Parts) -> Result<Proof, Problem> {
    let values = || headers::values(&head.headers, signature.header.clone());
    let tag = |value: &[u8]| {
        let text = value
            .strip_prefix(signature.prefix.as_bytes())?
            .trim_ascii();
        let tag = match signature.encoding {
            SignatureEncoding::Hex => hex::decode(text).ok(),
            SignatureEncoding::Base64 => base64(text),
        };
        tag.filter(|it| it.len() == signature.key.algorithm().digest_algorithm().output_len())
    };
    // While a vendor changes its secret, it lists a signature under each.
    let offered = Vec::from_iter(values().chain(headers::members(values())).filter_map(tag));
    match values().next() {
        None => Err(Problem::NoSignature(signature.header.to_string())),
        Some(_) if offered.is_empty() => Err(Problem::MalformedSignature),
        Some(_) => Ok(Proof::Signature {
            signer: hmac::Context::with_key(&signature.key).into(),
            offered,
        }),
    }
}

fn standard_webhooks(key: &WebhookKey, head: &Parts) -> Result<Proof, Problem> {
    let header = |name| {
        // Svix, from which the scheme comes, sends the same headers under its own name.
        let named = |family| head.headers.get(format!("{family}-{name}"));
        let value = named("webhook").or_else(|| named("svix"));
        let value = value.ok_or_else(|| Problem::NoSignature(format!("webhook-{name}")))?;
        Ok::<_, Problem>(escape::restore(value.as_bytes()))
    };
    let (signatures, id, timestamp) = (header("signature")?, header("id")?, header("timestamp")?);
    let sent = headers::number(&timestamp).ok_or(Problem::MalformedSignature)?;
    let now = SystemTime::now().duration_since(UNIX_EPOCH);
    if sent.abs_diff(now.unwrap_or_default().as_secs()) > WINDOW_SECONDS {
        return Err(Problem::StaleSignature);
    }
    let tags = signatures.split(|byte| *byte == b' ');
    let offered = Vec::from_iter(tags.filter_map(|it| base64(it.strip_prefix(b"v1,")?)));
    match offered.is_empty() {
        true => Err(Problem::MalformedSignature),
        false => Ok(Proof::Signature {
            signer: key.signer(&id, sent).into(),
            offered,
        }),
    }
}

/// In either alphabet, with or without padding.
fn base64(text: &[u8]) -> Option<Vec<u8>> {
    let digits = str::from_utf8(text).ok()?.trim_end_matches('=');
    let alphabets = [BASE64_STANDARD_NO_PAD, BASE64_URL_SAFE_NO_PAD];
    alphabets.iter().find_map(|it| it.decode(digits).ok())
}

impl Proof {
    /// `body` is as it was sent, with any content coding.
    pub async fn holds_for(self, body: &Kept) -> Result<bool, NoRoom> {
        let Proof::Signature {
            mut signer,
            offered,
        } = self
        else {
            return Ok(true);
        };
        let raw = Decoded::from(body.clone());
        raw.for_each(|chunk| signer.update(chunk)).await?;
        let tag = signer.sign();
        let is_tag = |it: &Vec<u8>| verify_slices_are_equal(it, tag.as_ref()).is_ok();
        Ok(offered.iter().any(is_tag))
    }
}
