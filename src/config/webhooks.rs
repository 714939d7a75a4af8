//! The `[webhooks]` table: where webhooks may go, and how they are signed and retried.

use std::fmt;
use std::time::Duration;

use aws_lc_rs::hmac;
use base64::Engine as _;
use base64::engine::general_purpose::{STANDARD, STANDARD_NO_PAD};
use url::Url;

use super::file::Value;
use super::source::Section;
use super::{Server, normal_path, values};
use crate::message::url::decoded;

const DEFAULT_DELAYS: [u64; 5] = [5, 60, 5 * 60, 15 * 60, 60 * 60];
const MOST_RETRIES: usize = 100;
/// Standard Webhooks asks for at least this many bytes.
const SHORTEST_KEY: usize = 24;

#[derive(Debug)]
pub struct Webhooks {
    /// Webhooks are off if this is empty.
    pub allow: Vec<Prefix>,
    key: WebhookKey,
    pub retry_delays: Vec<Duration>,
    /// For one attempt.
    pub timeout: Duration,
}

#[derive(Debug)]
pub struct Prefix {
    pub url: Url,
    pub server: Server,
}

/// A secret of the Standard Webhooks scheme.
#[derive(Clone, Default)]
pub struct WebhookKey(Vec<u8>);

impl Webhooks {
    pub(super) fn read(top: &Section) -> Webhooks {
        let section = top.table("webhooks");
        let key = section.get("secret", |it| WebhookKey::parse(&section.secret(it)?));
        let webhooks = Webhooks {
            allow: (section.list("allow", |it| Prefix::parse(&section, it))).unwrap_or_default(),
            key: key.unwrap_or_default(),
            retry_delays: (section.list("retry_delays", values::time))
                .unwrap_or(DEFAULT_DELAYS.map(Duration::from_secs).into()),
            timeout: (section.get("timeout", values::nonzero_time))
                .unwrap_or(Duration::from_secs(15)),
        };
        let is_wanted = ["secret", "retry_delays", "timeout"]
            .iter()
            .any(|it| section.has(it));
        if is_wanted && !section.has("allow") {
            section.fault(
                "allow",
                "[webhooks] needs `allow`, the URLs that webhooks may go to",
            );
        }
        if section.has("allow") && !section.has("secret") {
            section.fault(
                "allow",
                "[webhooks] needs a `secret`, by which receivers know longhold",
            );
        }
        if (1..SHORTEST_KEY).contains(&webhooks.key.0.len()) {
            let cause = format!("`secret` has fewer than {SHORTEST_KEY} bytes, and may be guessed");
            section.warn("secret", cause);
        }
        if webhooks.retry_delays.len() > MOST_RETRIES {
            let cause = format!("`retry_delays` may have at most {MOST_RETRIES} times");
            section.fault("retry_delays", cause);
        }
        section.reject_unknown_keys();
        webhooks
    }

    /// The URL in its normal form, and the prefix that allows it. The error is for the client.
    pub fn permit(&self, url: &[u8]) -> Result<(Url, &Prefix), &'static str> {
        let url = str::from_utf8(url).ok().and_then(|it| Url::parse(it).ok());
        let mut url = url.ok_or("Longhold-Webhook is not a whole URL.")?;
        if !url.username().is_empty() || url.password().is_some() {
            return Err("Longhold-Webhook may not hold a user name or a password.");
        }
        url.set_fragment(None);
        let prefix = self.allow.iter().find(|it| it.allows(&url));
        Ok((
            url,
            prefix.ok_or("Longhold-Webhook is not among the URLs that are allowed here.")?,
        ))
    }

    /// The value of `webhook-signature`.
    pub fn sign(&self, id: &str, timestamp: u64, body: &str) -> String {
        let mut signer = self.key.signer(id.as_bytes(), timestamp);
        signer.update(body.as_bytes());
        format!("v1,{}", STANDARD.encode(signer.sign()))
    }
}

impl Prefix {
    fn parse(section: &Section, value: &Value) -> Result<Prefix, String> {
        let wanted = r#"a list of http:// or https:// URLs with no query, login or "*", such as "https://hooks.example.com/jobs""#;
        value.parsed(wanted, |text| {
            let url = Url::parse(text).ok().filter(|_| !text.contains('*'))?;
            let server = Server::parse(section, &Value::Text(url.as_str().into())).ok();
            Some(Prefix {
                url,
                server: server.filter(|it| it.socket.is_none())?,
            })
        })
    }

    /// Receivers differ on whether `%2F` and `;` end a segment, so the path must match both ways.
    fn allows(&self, url: &Url) -> bool {
        let is_below = |path: &str, prefix: &str| {
            let mut segments = path.split('/').map(decoded);
            let mut wanted = prefix.trim_end_matches('/').split('/').map(decoded);
            wanted.all(|it| segments.next() == Some(it))
        };
        let (path, prefix) = (url.path(), self.url.path());
        let with_slashes = path.replace("%5c", "/").replace("%5C", "/");
        (url.scheme(), url.origin()) == (self.url.scheme(), self.url.origin())
            && is_below(path, prefix)
            && is_below(&normal_path(&with_slashes), &normal_path(prefix))
    }
}

impl WebhookKey {
    /// An HMAC that has been given all that comes before the body.
    pub fn signer(&self, id: &[u8], timestamp: u64) -> hmac::Context {
        let mut signer = hmac::Context::with_key(&hmac::Key::new(hmac::HMAC_SHA256, &self.0));
        signer.update(id);
        signer.update(format!(".{timestamp}.").as_bytes());
        signer
    }

    pub(super) fn parse(secret: &str) -> Result<WebhookKey, String> {
        let digits = secret
            .strip_prefix("whsec_")
            .map(|it| it.trim_end_matches('='));
        let key = digits.and_then(|it| STANDARD_NO_PAD.decode(it).ok());
        let wanted = r#"must be "whsec_" and then base64, as from `openssl rand -base64 32`"#;
        key.filter(|it| !it.is_empty())
            .map(WebhookKey)
            .ok_or(wanted.into())
    }
}

impl fmt::Debug for WebhookKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("WebhookKey")
    }
}
