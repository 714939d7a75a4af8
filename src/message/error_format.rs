//! The form in which a client can read longhold's own errors.

use serde::{Deserialize, Serialize};

use super::{Field, headers};

/// Stores spell these by name.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ErrorFormat {
    #[default]
    Json,
    Xml,
    Soap11,
    Soap12,
}

const SOAP_12: &str = "application/soap+xml";

impl ErrorFormat {
    /// Goes by a request's headers, whose names must be in lower case.
    pub fn of<'a>(fields: impl Iterator<Item = Field<'a>>) -> ErrorFormat {
        let (mut accept, mut content_type, mut has_action) = (&[][..], &[][..], false);
        for (name, value) in fields {
            match name {
                b"accept" => accept = value,
                b"content-type" => content_type = value,
                b"soapaction" => has_action = true,
                _ => {}
            }
        }
        let may_name_xml = |value: &[u8]| {
            let mut starts = memchr::memchr2_iter(b'x', b'X', value);
            !value.is_empty() && starts.any(|at| matches!(value[at + 1..], [b'm' | b'M', ..]))
        };
        match has_action || may_name_xml(accept) || may_name_xml(content_type) {
            true => ErrorFormat::choose(accept, content_type, has_action),
            false => ErrorFormat::Json,
        }
    }

    fn choose(accept: &[u8], content_type: &[u8], has_action: bool) -> ErrorFormat {
        // MTOM and SOAP with attachments name their envelope's type in a parameter.
        let wrapped = ["start-info", "type"].map(|it| headers::parameter(content_type, it));
        let mut sent =
            std::iter::once(content_type).chain(wrapped.iter().flatten().map(Vec::as_slice));
        let weight_of = |is_wanted: &dyn Fn(&[u8]) -> bool| {
            let members = headers::split_outside_quotes(accept, b',');
            members
                .filter(|it| is_wanted(it))
                .map(weight)
                .fold(0.0, f32::max)
        };
        let xml = weight_of(&|it| has_syntax(it, "xml"));
        // A browser lists XML after HTML, and wants neither.
        let other = weight_of(&|it| has_syntax(it, "json") || headers::is_named(it, "text/html"));
        let accepts_json = weight_of(&|it| has_syntax(it, "json")) > 0.0;
        if sent.any(|it| headers::is_named(it, SOAP_12)) {
            ErrorFormat::Soap12
        } else if has_action {
            ErrorFormat::Soap11
        } else if xml > other && weight_of(&|it| headers::is_named(it, SOAP_12)) == xml {
            ErrorFormat::Soap12
        } else if xml > other || (has_syntax(content_type, "xml") && !accepts_json) {
            ErrorFormat::Xml
        } else {
            ErrorFormat::Json
        }
    }
}

/// Whether a media type is `…/syntax` or `…+syntax`.
fn has_syntax(media_type: &[u8], syntax: &str) -> bool {
    let mut parts = headers::name_of(media_type).rsplit(|it| matches!(it, b'/' | b'+'));
    parts
        .next()
        .is_some_and(|it| it.eq_ignore_ascii_case(syntax.as_bytes()))
}

fn weight(member: &[u8]) -> f32 {
    let parse = |it: Vec<u8>| String::from_utf8(it).ok()?.parse().ok();
    headers::parameter(member, "q")
        .and_then(parse)
        .unwrap_or(1.0)
}

#[cfg(test)]
mod tests {
    use super::ErrorFormat::{self, Json, Soap11, Soap12, Xml};

    #[test]
    fn a_client_gets_what_it_speaks() {
        let browser = "text/html,application/xhtml+xml,application/xml;q=0.9,*/*;q=0.8";
        let mtom = r#"multipart/related; type="application/xop+xml"; start-info="application/soap+xml; action=\"a\"""#;
        let spreadsheet = "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet";
        for (accept, content_type, has_action, expected) in [
            ("*/*", "", false, Json),
            (browser, "", false, Json),
            (spreadsheet, spreadsheet, false, Json),
            ("application/json, application/xml", "", false, Json),
            ("application/xml;q=0", "", false, Json),
            ("application/json", "text/xml", false, Json),
            ("Application/XML", "", false, Xml),
            (
                "application/json;q=0.5, application/atom+xml",
                "",
                false,
                Xml,
            ),
            ("*/*", "text/xml; charset=utf-8", false, Xml),
            ("text/html, image/gif, */*; q=.2", "text/xml", false, Xml),
            ("*/*", "text/xml", true, Soap11),
            ("*/*", "", true, Soap11),
            ("*/*", "application/soap+xml; action=\"a\"", true, Soap12),
            ("", mtom, false, Soap12),
            ("application/soap+xml", "", false, Soap12),
        ] {
            let fields = [("accept", accept), ("content-type", content_type)].into_iter();
            let fields = fields.chain(has_action.then_some(("soapaction", "")));
            let format = ErrorFormat::of(fields.map(|it| (it.0.as_bytes(), it.1.as_bytes())));
            assert_eq!(format, expected, "{accept} and {content_type}");
        }
    }
}
