//! An error's members as XML (RFC 9457, appendix B), by itself or inside a SOAP fault.

use http::StatusCode;
use quick_xml::escape::escape;
use serde_json::Value;

const DECLARATION: &str = r#"<?xml version="1.0" encoding="UTF-8"?>"#;

/// A `Content-Type` and a body.
type Document = (&'static str, String);

pub fn plain(members: &Value) -> Document {
    (
        "application/problem+xml",
        format!("{DECLARATION}{}", problem(members)),
    )
}

pub fn soap_11(members: &Value, status: StatusCode) -> Document {
    let culprit = if status.is_server_error() {
        "Server"
    } else {
        "Client"
    };
    let (reason, problem) = (text(&members["detail"]), problem(members));
    let fault = format!(
        "<faultcode>soap:{culprit}</faultcode><faultstring>{reason}</faultstring><detail>{problem}</detail>"
    );
    (
        "text/xml; charset=utf-8",
        envelope("http://schemas.xmlsoap.org/soap/envelope/", &fault),
    )
}

pub fn soap_12(members: &Value, status: StatusCode) -> Document {
    let culprit = if status.is_server_error() {
        "Receiver"
    } else {
        "Sender"
    };
    let (reason, problem) = (text(&members["detail"]), problem(members));
    let fault = format!(
        "<soap:Code><soap:Value>soap:{culprit}</soap:Value></soap:Code>\
         <soap:Reason><soap:Text xml:lang=\"en\">{reason}</soap:Text></soap:Reason>\
         <soap:Detail>{problem}</soap:Detail>"
    );
    (
        "application/soap+xml; charset=utf-8",
        envelope("http://www.w3.org/2003/05/soap-envelope", &fault),
    )
}

fn envelope(namespace: &str, fault: &str) -> String {
    format!(
        "{DECLARATION}<soap:Envelope xmlns:soap=\"{namespace}\"><soap:Body>\
         <soap:Fault>{fault}</soap:Fault></soap:Body></soap:Envelope>"
    )
}

fn problem(members: &Value) -> String {
    let members = members
        .as_object()
        .into_iter()
        .flatten()
        .filter(|it| !it.1.is_null());
    let elements =
        String::from_iter(members.map(|(name, it)| format!("<{name}>{}</{name}>", text(it))));
    format!(r#"<problem xmlns="urn:ietf:rfc:7807">{elements}</problem>"#)
}

/// XML has no spelling for some characters that a client may have sent.
fn text(value: &Value) -> String {
    let text = value.as_str().map_or_else(|| value.to_string(), Into::into);
    let is_unwritable = |it: char| it.is_control() || matches!(it, '\u{fffe}' | '\u{ffff}');
    escape(text.replace(is_unwritable, "\u{fffd}")).into()
}
