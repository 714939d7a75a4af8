//! One part as its JSON gives it. Each field is checked for its type and its size before it is built.

use std::collections::BTreeMap;

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Number, Value};

use super::json::{self, Fault};

/// As many as a request on HTTP/1.1 may have.
pub const MOST_HEADERS: usize = 100;
const LONGEST_ID: usize = 1024;
const FIELDS: [&str; 6] = ["id", "method", "url", "headers", "body", "body_base64"];

pub struct Written {
    pub id: Option<Value>,
    pub method: Option<String>,
    pub url: String,
    pub headers: BTreeMap<String, String>,
    pub body: Content,
    /// What the body is, unless the part names a Content-Type.
    pub content_type: Option<&'static str>,
}

pub enum Content {
    /// To be sent in the charset that the part's Content-Type names.
    Text(String),
    Bytes(Bytes),
}

/// How many bytes of `limits.header_size` a part has not used yet.
struct HeadRoom(usize);

impl Written {
    pub fn read(part: &RawValue, header_size: usize) -> Result<Written, String> {
        let [id, method, url, headers, body, body_base64] = json::fields(part, FIELDS)?;
        let mut room = HeadRoom(header_size);
        let id = id.map(read_id).transpose()?;
        let method = method.map(|it| room.text(it, "`method`")).transpose()?;
        let url = room.text(url.ok_or("`url` is missing")?, "`url`")?;
        let headers = headers.map(|it| room.headers(it)).transpose()?;
        let (body, content_type) = read_body(body, body_base64)?;
        Ok(Written {
            id,
            method,
            url,
            headers: headers.unwrap_or_default(),
            body,
            content_type,
        })
    }
}

/// Names a part by its `id` in an error, if it has one.
pub fn id_note(part: &RawValue) -> String {
    let members = json::members(part, FIELDS.len() + 1).unwrap_or_default();
    let id = members.iter().find(|[name, _]| name.get() == r#""id""#);
    id.map_or(String::new(), |[_, id]| {
        format!(" (id {})", json::excerpt(id))
    })
}

pub fn head_too_large() -> String {
    "its method, `url` and headers, with those of the batch, are past limits.header_size".into()
}

pub fn too_many_headers() -> String {
    format!("there are more than {MOST_HEADERS} headers, with those of the batch")
}

impl HeadRoom {
    fn text(&mut self, value: &RawValue, what: &str) -> Result<String, String> {
        let text = json::text(value, self.0).map_err(|fault| match fault {
            Fault::WrongType => format!("{what} must be a string"),
            Fault::OverLimit => head_too_large(),
        })?;
        self.0 -= text.len();
        Ok(text)
    }

    fn headers(&mut self, object: &RawValue) -> Result<BTreeMap<String, String>, String> {
        let members = json::members(object, MOST_HEADERS).map_err(|fault| match fault {
            Fault::WrongType => "`headers` must be an object".into(),
            Fault::OverLimit => too_many_headers(),
        })?;
        let header = |[name, value]: [&RawValue; 2]| {
            let name = self.text(name, "a header's name")?;
            Ok((name, self.text(value, "a header's value")?))
        };
        members.into_iter().map(header).collect()
    }
}

fn read_id(id: &RawValue) -> Result<Value, String> {
    let read = match json::text(id, LONGEST_ID) {
        Err(Fault::WrongType) if id.get().len() <= LONGEST_ID => {
            let number = Number::deserialize(id);
            number.map(Value::from).map_err(|_| Fault::WrongType)
        }
        text => text.map(Value::from),
    };
    read.map_err(|fault| match fault {
        Fault::WrongType => "`id` must be a string or a number".into(),
        Fault::OverLimit => format!("`id` is longer than {LONGEST_ID} bytes"),
    })
}

fn read_body(
    plain: Option<&RawValue>,
    base64: Option<&RawValue>,
) -> Result<(Content, Option<&'static str>), String> {
    Ok(match (plain, base64) {
        (None, None) => (Content::Bytes(Bytes::new()), None),
        (Some(_), Some(_)) => return Err("there is both `body` and `body_base64`".into()),
        (None, Some(encoded)) => {
            // Only a string with escapes, such as PHP's `\/`, needs a copy.
            let bytes = match encoded.get().strip_prefix('"') {
                Some(rest) if !rest.contains('\\') => decode(&rest[..rest.len() - 1]),
                _ => (json::text(encoded, usize::MAX).ok()).and_then(|it| decode(&it)),
            };
            let bytes = bytes.ok_or("`body_base64` is not base64")?;
            (Content::Bytes(bytes), Some("application/octet-stream"))
        }
        (Some(body), None) => match json::text(body, usize::MAX) {
            Ok(text) => (Content::Text(text), Some("text/plain; charset=utf-8")),
            Err(_) => (Content::Text(body.get().into()), Some("application/json")),
        },
    })
}

fn decode(base64: &str) -> Option<Bytes> {
    BASE64_STANDARD.decode(base64).ok().map(Bytes::from)
}
