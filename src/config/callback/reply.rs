//! What an upstream is told once its callback is taken.

use bytes::Bytes;
use http::{HeaderValue, StatusCode};
use mime::Mime;

use crate::config::file::Value;
use crate::config::source::Section;
use crate::config::values;
use crate::message::charset;

#[derive(Clone, Debug)]
pub struct CallbackReply {
    pub status: StatusCode,
    pub content_type: HeaderValue,
    pub body: Bytes,
}

impl CallbackReply {
    pub(super) fn read(callback: &Section) -> Option<CallbackReply> {
        let section = callback.table("reply");
        let status = section.get("status", |it| values::number_within(it, 200, 299));
        let status = StatusCode::from_u16(status.unwrap_or(200) as u16).ok()?;
        let content_type = section.get("content_type", media_type);
        let content_type =
            content_type.unwrap_or(HeaderValue::from_static("text/plain; charset=utf-8"));
        let body = section.get("body", |value| {
            // Not trimmed, since a vendor may compare every byte.
            let Value::Text(text) = value else {
                return Err(value.is_not("text, in quotes"));
            };
            let bytes = charset::encode(content_type.as_bytes(), text.clone());
            bytes.map_err(|cause| format!("cannot be sent as `content_type` says: {cause}"))
        });
        section.reject_unknown_keys();
        let body = Bytes::from(body.unwrap_or_default());
        if matches!(status.as_u16(), 204 | 205) && !body.is_empty() {
            section.fault("body", format!("a {} has no `body`", status.as_u16()));
        }
        callback.has("reply").then_some(CallbackReply {
            status,
            content_type,
            body,
        })
    }
}

fn media_type(value: &Value) -> Result<HeaderValue, String> {
    value.parsed(r#"a media type such as "text/xml""#, |text| {
        text.parse::<Mime>().ok().and(text.parse().ok())
    })
}
