//! Names a download that names no file itself, since its client would name it after the hop's URL.

use http::header::{CONTENT_DISPOSITION, HeaderMap, HeaderValue};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use super::links::Wait;
use crate::message::{Chain, headers, url};

const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'.').remove(b'-').remove(b'_');

pub fn add(fields: &mut HeaderMap, chain: &Chain, link: Wait) {
    let segment = url::path_of(&chain.target)
        .rsplit('/')
        .next()
        .unwrap_or_default();
    let name = String::from_utf8_lossy(&url::decoded(segment)).into_owned();
    let sent = fields.get(CONTENT_DISPOSITION).map(HeaderValue::as_bytes);
    let mut parameters = sent.unwrap_or_default().split(|byte| *byte == b';');
    let has_name = parameters
        .any(|it| headers::is_named(it, "filename") || headers::is_named(it, "filename*"));
    // Other clients leave the query out of a name, and an API's ordinary answer is no download.
    let is_at_other_path = !matches!(link, Wait::Same(_));
    let is_misnamed =
        &*chain.family == "wget" || (is_at_other_path && (sent.is_some() || name.contains('.')));
    if has_name || !is_misnamed || name.trim_matches('.').is_empty() {
        return;
    }
    let name = name.replace(|it: char| it.is_control() || "/\\\"".contains(it), "_");
    let parameter = match name.is_ascii() {
        true => format!("; filename=\"{name}\""),
        false => format!("; filename*=UTF-8''{}", utf8_percent_encode(&name, ESCAPED)),
    };
    let value = HeaderValue::try_from([sent.unwrap_or(b"inline"), parameter.as_bytes()].concat());
    if let Ok(value) = value {
        fields.insert(CONTENT_DISPOSITION, value);
    }
}
