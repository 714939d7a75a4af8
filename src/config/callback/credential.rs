//! How a vendor shows that a callback is its own: by sending `secret`, or by signing with it.

use aws_lc_rs::hmac;
use http::HeaderName;

use super::Place;
use crate::config::file::Value;
use crate::config::source::Section;
use crate::config::values;
use crate::config::webhooks::WebhookKey;

const STANDARD_WEBHOOKS: &str = "standard-webhooks";
const ALGORITHMS: [(&str, &hmac::Algorithm); 4] = [
    ("hmac-sha256", &hmac::HMAC_SHA256),
    ("hmac-sha384", &hmac::HMAC_SHA384),
    ("hmac-sha512", &hmac::HMAC_SHA512),
    ("hmac-sha1", &hmac::HMAC_SHA1_FOR_LEGACY_USE_ONLY),
];

#[derive(Clone, Debug)]
pub enum Credential {
    Secret {
        /// Digests compare in constant time.
        digest: blake3::Hash,
        /// `None` for the usual places.
        place: Option<Place>,
    },
    Hmac(Box<Signature>),
    StandardWebhooks(WebhookKey),
}

/// An HMAC of the raw body, in a header.
#[derive(Clone, Debug)]
pub struct Signature {
    pub header: HeaderName,
    pub key: hmac::Key,
    pub encoding: SignatureEncoding,
    pub prefix: String,
}

#[derive(Clone, Copy, Debug)]
pub enum SignatureEncoding {
    Hex,
    Base64,
}

impl Credential {
    pub(super) fn read(section: &Section) -> Option<Credential> {
        let secret = section.get("secret", |value| section.secret(value));
        let place = section.get("secret_in", secret_place);
        let is_standard = section.get("signature", is_standard);
        if !section.has("signature") {
            let digest = blake3::hash(secret?.as_bytes());
            return Some(Credential::Secret { digest, place });
        }
        if section.has("secret_in") {
            let cause =
                "with `signature` the vendor does not send its secret, so remove `secret_in`";
            section.fault("secret_in", cause);
        }
        if !is_standard? {
            let signature = Signature::read(&section.table("signature"), secret)?;
            return Some(Credential::Hmac(signature.into()));
        }
        // The scheme's own libraries take a secret with or without its prefix.
        let secret = format!("whsec_{}", secret?.trim_start_matches("whsec_"));
        let fault = |cause| section.fault("secret", format!("`secret` {cause}"));
        let key = WebhookKey::parse(&secret).map_err(fault).ok()?;
        Some(Credential::StandardWebhooks(key))
    }

    pub fn is_secret(&self, offered: &[u8]) -> bool {
        matches!(self, Credential::Secret { digest, .. } if *digest == blake3::hash(offered))
    }

    pub fn is_signature(&self) -> bool {
        !matches!(self, Credential::Secret { .. })
    }
}

impl Signature {
    fn read(section: &Section, secret: Option<String>) -> Option<Signature> {
        let name = |it: &Value| it.parsed("a header's name", values::header_name);
        let header = section.get("header", name);
        let algorithm = section.get("algorithm", values::one_of(&ALGORITHMS));
        let encodings = [
            ("hex", SignatureEncoding::Hex),
            ("base64", SignatureEncoding::Base64),
        ];
        let encoding = section.get("encoding", values::one_of(&encodings));
        let prefix = section.get("prefix", |it| it.text("text").map(String::from));
        section.reject_unknown_keys();
        if !section.has("header") {
            section.fault("header", "`signature` needs the `header` that it comes in");
        }
        let algorithm = algorithm.unwrap_or(&hmac::HMAC_SHA256);
        Some(Signature {
            header: header?,
            key: hmac::Key::new(*algorithm, secret?.as_bytes()),
            encoding: encoding.unwrap_or(SignatureEncoding::Hex),
            prefix: prefix.unwrap_or_default(),
        })
    }
}

/// False for a table, which describes an HMAC.
fn is_standard(value: &Value) -> Result<bool, String> {
    match value.text_if_any() {
        Some(text) if text.eq_ignore_ascii_case(STANDARD_WEBHOOKS) => Ok(true),
        _ if value.entries().is_some() => Ok(false),
        _ => Err(value.is_not(&format!(
            r#""{STANDARD_WEBHOOKS}", or a table such as {{ header = "X-Signature" }}"#
        ))),
    }
}

fn secret_place(value: &Value) -> Result<Place, String> {
    let place = Place::parse(value).ok().filter(|it| !it.is_in_body());
    let wanted = r#""header:NAME" or "query:NAME", since the body goes to the client"#;
    place.ok_or_else(|| value.is_not(wanted))
}
