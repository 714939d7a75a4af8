//! Sends one case through a proxy, and notes what came out at each end.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::Arc;
use std::thread;

use parking_lot::Mutex;

use super::generate::Case;
use crate::support::{PATIENCE, Wire};

pub struct Origin {
    pub address: SocketAddr,
    exchange: Arc<Mutex<Exchange>>,
}

#[derive(Default)]
struct Exchange {
    response: Vec<u8>,
    request: Option<Arrived>,
}

/// Each is `None` if it did not arrive whole.
#[derive(Debug, PartialEq)]
pub struct Outcome {
    pub request: Option<Arrived>,
    pub response: Option<Arrived>,
}

/// What must be the same in a message, with its bytes escaped for reading.
#[derive(Debug, PartialEq)]
pub struct Arrived {
    /// The method and the target, or the status.
    start: String,
    /// `Host` and the generated ones, by their names in lower case.
    headers: Vec<(String, String)>,
    body: String,
}

impl Origin {
    pub fn start() -> Origin {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let (address, exchange) = (
            listener.local_addr().unwrap(),
            Arc::<Mutex<Exchange>>::default(),
        );
        let shared = exchange.clone();
        thread::spawn(move || {
            for mut wire in listener.incoming().flatten().map(Wire::plain) {
                let Ok(head) = wire.head() else { continue };
                let Ok(body) = wire.framed_body(&head) else {
                    continue;
                };
                let mut exchange = shared.lock();
                let start = lines(&head.received).next().unwrap();
                let start = start.strip_suffix(b" HTTP/1.1").unwrap();
                exchange.request = Some(Arrived::new(
                    start,
                    &head.received,
                    &body.unwrap_or_default(),
                ));
                let _ = wire.try_write(&exchange.response);
            }
        });
        Origin { address, exchange }
    }

    pub fn url(&self) -> String {
        format!("http://{}", self.address)
    }

    pub fn observe(&self, proxy: &str, case: &Case) -> Outcome {
        self.exchange.lock().response = case.response.clone();
        let mut response = ask(proxy, &case.request);
        while let Some(hop) =
            header(&response, "location").filter(|it| it.starts_with(b"/pending/"))
        {
            let hop = [
                b"GET ",
                hop,
                b" HTTP/1.1\r\nHost: a\r\nConnection: close\r\n\r\n",
            ]
            .concat();
            response = ask(proxy, &hop);
        }
        let request = self.exchange.lock().request.take();
        Outcome {
            response: request.as_ref().and_then(|_| read_response(&response)),
            request,
        }
    }
}

impl Arrived {
    fn new(start: &[u8], head: &[u8], body: &[u8]) -> Arrived {
        let is_compared = |name: &str| {
            let is_added = name.starts_with("x-forwarded") || name == "x-request-id";
            name == "host" || (name.starts_with("x-") && !is_added)
        };
        let headers = headers(head).filter(|(name, _)| is_compared(name));
        let mut headers =
            Vec::from_iter(headers.map(|(name, value)| (name, value.escape_ascii().to_string())));
        headers.sort_by(|one, other| one.0.cmp(&other.0));
        Arrived {
            start: start.escape_ascii().to_string(),
            headers,
            body: body.escape_ascii().to_string(),
        }
    }
}

fn ask(proxy: &str, request: &[u8]) -> Vec<u8> {
    let mut socket = TcpStream::connect(proxy.trim_start_matches("http://")).unwrap();
    socket.set_read_timeout(Some(PATIENCE)).unwrap();
    socket.write_all(request).unwrap();
    let mut response = Vec::new();
    if let Err(error) = socket.read_to_end(&mut response) {
        assert_eq!(error.kind(), std::io::ErrorKind::ConnectionReset);
    }
    response
}

/// The lines of a head.
fn lines(message: &[u8]) -> impl Iterator<Item = &[u8]> {
    let lines = message.split(|byte| *byte == b'\n');
    lines
        .map(|it| it.strip_suffix(b"\r").unwrap_or(it))
        .take_while(|it| !it.is_empty())
}

fn headers(message: &[u8]) -> impl Iterator<Item = (String, &[u8])> {
    lines(message).skip(1).filter_map(|line| {
        let (name, mut value) = line.split_at(line.iter().position(|byte| *byte == b':')? + 1);
        while let [b' ' | b'\t', rest @ ..] | [rest @ .., b' ' | b'\t'] = value {
            value = rest;
        }
        Some((
            String::from_utf8_lossy(&name[..name.len() - 1]).to_lowercase(),
            value,
        ))
    })
}

fn header<'a>(message: &'a [u8], name: &str) -> Option<&'a [u8]> {
    headers(message).find(|it| it.0 == name).map(|it| it.1)
}

/// `None` for a proxy's own 502, or a body that is broken off.
fn read_response(response: &[u8]) -> Option<Arrived> {
    let status = response
        .strip_prefix(b"HTTP/1.1 ")?
        .trim_ascii_start()
        .get(..3)?;
    let mut rest = &response[memchr::memmem::find(response, b"\r\n\r\n")? + 4..];
    let mut body = Vec::new();
    if header(response, "transfer-encoding").is_none() {
        body = rest.into();
    } else {
        loop {
            let httparse::Status::Complete((start, len)) = httparse::parse_chunk_size(rest).ok()?
            else {
                return None;
            };
            if len == 0 {
                break;
            }
            body.extend(rest.get(start..start + len as usize)?);
            rest = rest.get(start + len as usize + 2..)?;
        }
    }
    (status != b"502").then(|| Arrived::new(status, response, &body))
}
