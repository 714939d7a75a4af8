//! Turns written values into typed ones. An error completes a sentence that begins with the key.

use std::net::{IpAddr, SocketAddr, ToSocketAddrs};
use std::path::PathBuf;
use std::time::Duration;

use bytesize::ByteSize;
use http::uri::PathAndQuery;
use http::{HeaderName, Method, Uri};
use ipnet::IpNet;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;

use super::file::{self, Entry, Value};
use super::lookalikes;
use super::source::Section;

type Parsed<T> = Result<T, String>;

pub const LONGEST_TIME: Duration = Duration::from_secs(3650 * 86_400);

/// What goes before every URL that longhold writes. Either part may be empty.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct PublicPrefix {
    pub origin: String,
    pub path: String,
}

impl Value {
    pub fn entries(&self) -> Option<&[Entry]> {
        match self {
            Value::Table(entries) => Some(entries),
            _ => None,
        }
    }

    pub fn items<T>(&self, parse: impl Fn(&Value) -> Parsed<T>) -> Parsed<Vec<T>> {
        match self {
            Value::List(items) => items.iter().map(|item| parse(&item.value)).collect(),
            Value::Typed(text) => text
                .split([',', '[', ']', '"'])
                .filter(|item| !item.trim().is_empty())
                .map(|item| parse(&Value::Typed(item.into())))
                .collect(),
            _ => Err(self.is_not("a list in square brackets")),
        }
    }

    pub fn text(&self, wanted: &str) -> Parsed<&str> {
        (self.text_if_any()).ok_or_else(|| self.is_not(&format!("{wanted}, in quotes")))
    }

    pub fn text_if_any(&self) -> Option<&str> {
        match self {
            Value::Text(text) | Value::Typed(text) => Some(text.trim()),
            _ => None,
        }
    }

    /// Applies `parse` to the text, and says what was `wanted` if either fails.
    pub fn parsed<T>(&self, wanted: &str, parse: impl FnOnce(&str) -> Option<T>) -> Parsed<T> {
        parse(self.text(wanted)?).ok_or_else(|| self.is_not(wanted))
    }

    pub fn is_not(&self, wanted: &str) -> String {
        let found = match self {
            Value::Text(text) | Value::Typed(text) => format!("{text:?}"),
            Value::Integer(number) => number.to_string(),
            Value::Boolean(flag) => flag.to_string(),
            Value::List(_) => "a list".into(),
            Value::Table(_) => "a table".into(),
            Value::Other(kind) => (*kind).into(),
        };
        match self.text_if_any().and_then(lookalikes::describe_first) {
            Some(odd) => format!("must be {wanted}, not {found}, which has {odd}"),
            None => format!("must be {wanted}, not {found}"),
        }
    }
}

pub fn name(value: &Value) -> Parsed<String> {
    value.parsed("some text", |text| {
        let printable = !text.is_empty() && !text.chars().any(char::is_control);
        printable.then(|| text.into())
    })
}

pub fn boolean(value: &Value) -> Parsed<bool> {
    let flag = match value {
        Value::Boolean(flag) => Some(*flag),
        Value::Typed(text) => text.trim().to_lowercase().parse().ok(),
        _ => None,
    };
    flag.ok_or_else(|| value.is_not("true or false, without quotes"))
}

pub fn number_within(value: &Value, least: u32, most: u32) -> Parsed<usize> {
    let number = match value {
        Value::Integer(number) => Some(*number),
        Value::Typed(text) => text.trim().parse().ok(),
        _ => None,
    };
    let wanted = match most {
        u32::MAX => format!("a whole number of at least {least}, without quotes"),
        _ => format!("a whole number from {least} to {most}, without quotes"),
    };
    let allowed = |it: &i64| *it >= least.into() && (most == u32::MAX || *it <= most.into());
    let number = number
        .filter(allowed)
        .ok_or_else(|| value.is_not(&wanted))?;
    Ok(number.min(most.into()) as usize)
}

pub fn count(value: &Value) -> Parsed<usize> {
    number_within(value, 0, u32::MAX)
}

pub fn positive(value: &Value) -> Parsed<usize> {
    number_within(value, 1, u32::MAX)
}

pub fn threads(value: &Value) -> Parsed<usize> {
    number_within(value, 0, 1024)
}

pub fn time(value: &Value) -> Parsed<Duration> {
    let wanted = r#"a time with a unit, such as "500ms", "25s" or "15m""#;
    let mut units = value.text(wanted)?.split(|it: char| !it.is_alphabetic());
    if units.any(|unit| unit == "M") {
        return Err(r#"has "M", which could be minutes or months; write "m" for minutes"#.into());
    }
    let parse = |text: &str| humantime::parse_duration(&text.to_lowercase()).ok();
    let time = value.parsed(wanted, parse)?;
    if time > LONGEST_TIME {
        return Err(value.is_not("at most 3650d"));
    }
    Ok(time)
}

/// Parses a duration from the command line, such as `2h`.
pub fn parse_time(text: &str) -> Parsed<Duration> {
    time(&Value::Typed(text.into()))
}

pub fn nonzero_time(value: &Value) -> Parsed<Duration> {
    let time = Some(time(value)?).filter(|time| !time.is_zero());
    time.ok_or_else(|| value.is_not("longer than zero"))
}

pub fn size(value: &Value) -> Parsed<u64> {
    value.parsed(r#"a size with a unit, such as "10MiB""#, |text| {
        let has_unit = text == "0" || text.ends_with(char::is_alphabetic);
        let size = text.parse::<ByteSize>().ok().filter(|_| has_unit)?;
        Some(size.as_u64())
    })
}

pub fn size_within(least: u64, most: u64) -> impl Fn(&Value) -> Parsed<u64> {
    move |value| match size(value)? {
        size if size < least => Err(value.is_not(&format!("at least {}", ByteSize(least)))),
        size if size > most => Err(value.is_not(&format!("at most {}", ByteSize(most)))),
        size => Ok(size),
    }
}

pub fn one_of<T: Copy>(choices: &[(&str, T)]) -> impl Fn(&Value) -> Parsed<T> {
    move |value| {
        let names: Vec<_> = choices.iter().map(|it| format!("{:?}", it.0)).collect();
        value.parsed(&format!("one of {}", names.join(", ")), |text| {
            let choice = choices.iter().find(|it| it.0.eq_ignore_ascii_case(text));
            choice.map(|it| it.1)
        })
    }
}

pub fn address(value: &Value) -> Parsed<SocketAddr> {
    let wanted = r#"an address and a port, such as "127.0.0.1:8080""#;
    value.parsed(wanted, |text| {
        text.to_socket_addrs().ok()?.min_by_key(SocketAddr::is_ipv6)
    })
}

/// The absolute path in `unix:PATH`, or `None` if the value has another form.
pub fn socket_path(section: &Section, value: &Value) -> Parsed<Option<PathBuf>> {
    let parts = value.text_if_any().and_then(|it| it.split_once(':'));
    let Some((_, path)) = parts.filter(|it| it.0.eq_ignore_ascii_case("unix")) else {
        return Ok(None);
    };
    let path = path.strip_prefix("//").unwrap_or(path).trim();
    let is_file = !path.is_empty() && !path.ends_with('/') && !path.contains(char::is_control);
    let path = std::path::absolute(section.resolve(value, path))
        .ok()
        .filter(|_| is_file);
    let path =
        path.ok_or_else(|| value.is_not(r#"a socket's file, such as "unix:/run/api.sock""#))?;
    match std::os::unix::net::SocketAddr::from_pathname(&path) {
        Ok(_) => Ok(Some(path)),
        Err(_) => Err(format!(
            "has {}, which is too long for a socket; keep it under 100 bytes",
            path.display()
        )),
    }
}

pub fn network(value: &Value) -> Parsed<IpNet> {
    value.parsed(r#"a network such as "10.0.0.0/8""#, |text| {
        let single = || text.parse::<IpAddr>().ok().map(IpNet::from);
        text.parse().ok().or_else(single)
    })
}

pub fn method(value: &Value) -> Parsed<Method> {
    value.parsed(r#"a method such as "GET""#, |text| {
        text.to_uppercase().parse().ok()
    })
}

pub fn header_name(text: &str) -> Option<HeaderName> {
    text.trim().parse().ok()
}

/// A path as it appears in a URL, without its last slash.
fn url_path(text: &str) -> Option<String> {
    let plain = text.is_ascii() && !text.contains(['?', '#', '\\']) && !text.contains("//");
    let valid = plain && text.starts_with('/') && text.parse::<PathAndQuery>().is_ok();
    valid.then(|| text.trim_end_matches('/').into())
}

pub fn own_path(value: &Value) -> Parsed<String> {
    value.parsed(r#"a path such as "/pending""#, |text| {
        url_path(text).filter(|path| !path.is_empty())
    })
}

/// Splits an `http` or `https` URL that has nothing but a host, a port and a path.
pub fn base_url(text: &str) -> Option<(Uri, String)> {
    let url: Uri = text.parse().ok()?;
    let authority = url.authority()?;
    let has_port = authority.as_str() != authority.host();
    let valid = matches!(url.scheme_str()?, "http" | "https")
        && !text.contains(['?', '#'])
        && !authority.host().is_empty()
        && !authority.as_str().contains('@')
        && has_port == authority.port_u16().is_some();
    let path = url_path(url.path()).filter(|_| valid)?;
    Some((url, path))
}

/// The origin of `url` as a browser spells it: in lower case, and without a default port.
pub fn origin_of(url: &Uri) -> String {
    let scheme = url.scheme_str().unwrap_or_default();
    let host = url.host().unwrap_or_default().to_lowercase();
    match (scheme, url.port_u16()) {
        (_, None) | ("http", Some(80)) | ("https", Some(443)) => format!("{scheme}://{host}"),
        (_, Some(port)) => format!("{scheme}://{host}:{port}"),
    }
}

pub fn origin(value: &Value) -> Parsed<String> {
    if value.text("an origin")?.contains('*') {
        return Err(r#"cannot have "*": these origins may read ids, so name each one"#.into());
    }
    value.parsed(r#"an origin such as "https://app.example.com""#, |text| {
        let url: Uri = text.parse().ok()?;
        (url.scheme().is_some() && url.path() == "/").then(|| origin_of(&url))
    })
}

pub fn callback_base(value: &Value) -> Parsed<String> {
    value.parsed(
        r#"a URL by which upstreams reach longhold, such as "http://10.0.0.5:8080""#,
        |text| base_url(text).map(|(url, path)| origin_of(&url) + &path),
    )
}

pub fn public_prefix(value: &Value) -> Parsed<PublicPrefix> {
    let wanted = r#"a path such as "/api", or a URL such as "https://example.com/api""#;
    value.parsed(wanted, |text| {
        let (origin, path) = match text.chars().next() {
            None => Default::default(),
            Some('/') => (String::new(), url_path(text)?),
            Some(_) => base_url(text).map(|(url, path)| (origin_of(&url), path))?,
        };
        Some(PublicPrefix { origin, path })
    })
}

/// Applies `parse` to the content of the file that `value` names.
pub fn pem_file<T>(
    section: &Section,
    value: &Value,
    parse: impl Fn(&[u8]) -> Parsed<T>,
) -> Parsed<T> {
    let name = value.text("the name of a PEM file")?;
    if name.contains("-----BEGIN") {
        return Err("must be the name of a PEM file, not its content".into());
    }
    let file = section.resolve(value, name);
    let parsed = file::read(&file).and_then(|text| parse(text.as_bytes()));
    parsed.map_err(|cause| format!("cannot use {}: {cause}", file.display()))
}

pub fn certificates(section: &Section, value: &Value) -> Parsed<Vec<CertificateDer<'static>>> {
    pem_file(section, value, |text| {
        let found: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(text).collect();
        let found = found.map_err(|_| "it is not valid PEM")?;
        if !found.iter().all(|it| crate::tls::is_certificate(it)) {
            return Err("it holds a certificate that is damaged".into());
        }
        (Some(found).filter(|it| !it.is_empty())).ok_or("it holds no PEM certificate".into())
    })
}
