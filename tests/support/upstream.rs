//! A scripted upstream: it records each request, and answers only when and how the test says.

use std::net::{SocketAddr, TcpListener, TcpStream};
use std::ops::Deref;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, mpsc};
use std::thread;

use parking_lot::Mutex;
use rustls::pki_types::PrivatePkcs8KeyDer;
use rustls::{ServerConfig, ServerConnection, StreamOwned};

use super::journal::Journal;
use super::{Message, PATIENCE, Wire, reply};

pub struct Upstream {
    pub address: SocketAddr,
    /// The PEM certificate of an `https` upstream.
    pub certificate: Option<String>,
    calls: Mutex<mpsc::Receiver<Call>>,
    shared: Arc<Shared>,
}

/// What the threads of all connections share.
struct Shared {
    seen: Journal<Message>,
    handle: Box<dyn Fn(Call) + Send + Sync>,
    stopped: AtomicBool,
}

/// A request that waits for its answer. Dropping it closes its connection.
pub struct Call {
    pub request: Message,
    /// Which accepted connection it came on, from 0.
    pub connection: usize,
    /// For answers that are not one well-formed response.
    pub wire: Wire,
    shared: Arc<Shared>,
}

impl Upstream {
    /// An upstream whose calls wait until the test takes them with [`Upstream::call`].
    pub fn start() -> Self {
        Self::gated(Wire::plain)
    }

    /// An upstream that hands each call to `answer`, on the thread of its connection.
    pub fn answering(answer: impl Fn(Call) + Send + Sync + 'static) -> Self {
        Self::listen(Wire::plain, answer, mpsc::channel().1)
    }

    /// Like [`Upstream::start`], over TLS with a new self-signed certificate for `name`.
    pub fn start_tls(name: &str) -> Self {
        let issued = rcgen::generate_simple_self_signed([name.to_owned()]).unwrap();
        let key = PrivatePkcs8KeyDer::from(issued.signing_key.serialize_der());
        let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
        let config = ServerConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_no_client_auth()
            .with_single_cert(vec![issued.cert.der().clone()], key.into())
            .map(Arc::new)
            .unwrap();
        let mut upstream = Self::gated(move |socket| {
            let session = ServerConnection::new(config.clone()).unwrap();
            Wire::layered(socket, |socket| StreamOwned::new(session, socket))
        });
        upstream.certificate = Some(issued.cert.pem());
        upstream
    }

    pub fn url(&self) -> String {
        match self.certificate {
            Some(_) => format!("https://{}", self.address),
            None => format!("http://{}", self.address),
        }
    }

    /// Waits for the next call, whose body has arrived in full.
    #[track_caller]
    pub fn call(&self) -> Call {
        match self.calls.lock().recv_timeout(PATIENCE) {
            Ok(call) => call,
            Err(_) => panic!("no further call came after {:?}", self.lines()),
        }
    }

    /// Waits for the next call, which must be for `target`.
    #[track_caller]
    pub fn call_to(&self, target: &str) -> Call {
        let call = self.call();
        assert_eq!(call.target(), target, "all calls: {:?}", self.lines());
        call
    }

    /// Every request so far, in the order of arrival.
    pub fn seen(&self) -> Vec<Message> {
        self.shared.seen.entries()
    }

    /// Checks every request so far, each written as `METHOD target`.
    #[track_caller]
    pub fn assert_saw(&self, expected: &[&str]) {
        assert_eq!(self.lines(), expected, "what the upstream saw");
    }

    #[track_caller]
    pub fn assert_calls(&self, count: usize) {
        let lines = self.lines();
        assert_eq!(lines.len(), count, "the upstream saw {lines:?}");
    }

    fn lines(&self) -> Vec<String> {
        let line = |seen: &Message| format!("{} {}", seen.method(), seen.target());
        self.seen().iter().map(line).collect()
    }

    /// Like [`Upstream::start`], through whatever `wrap` puts on each socket.
    pub fn gated(wrap: impl Fn(TcpStream) -> Wire + Send + 'static) -> Self {
        let (gate, calls) = mpsc::channel();
        Self::listen(wrap, move |call| drop(gate.send(call)), calls)
    }

    fn listen(
        wrap: impl Fn(TcpStream) -> Wire + Send + 'static,
        handle: impl Fn(Call) + Send + Sync + 'static,
        calls: mpsc::Receiver<Call>,
    ) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let shared = Arc::new(Shared {
            seen: Journal::new(),
            handle: Box::new(handle),
            stopped: AtomicBool::new(false),
        });
        let upstream = Self {
            address: listener.local_addr().unwrap(),
            certificate: None,
            calls: Mutex::new(calls),
            shared: shared.clone(),
        };
        thread::spawn(move || {
            for (connection, socket) in listener.incoming().flatten().enumerate() {
                if shared.stopped.load(Ordering::SeqCst) {
                    break;
                }
                let (shared, wire) = (shared.clone(), wrap(socket));
                thread::spawn(move || shared.receive(wire, connection));
            }
        });
        upstream
    }
}

impl Drop for Upstream {
    fn drop(&mut self) {
        self.shared.stopped.store(true, Ordering::SeqCst);
        // Only a connection wakes the thread that is blocked in `accept`.
        let _ = TcpStream::connect(self.address);
    }
}

impl Shared {
    /// Reads one request. A connection that ends or breaks first is no call.
    fn receive(self: Arc<Self>, mut wire: Wire, connection: usize) -> Option<()> {
        let mut request = wire.head().ok()?;
        request.body = wire.framed_body(&request).ok()?.unwrap_or_default();
        self.seen.push(request.clone());
        (self.handle)(Call {
            request,
            connection,
            wire,
            shared: self.clone(),
        });
        Some(())
    }
}

impl Call {
    pub fn ok(self, body: impl AsRef<[u8]>) {
        self.answer(reply(200, body));
    }

    /// Answers and keeps the connection alive. It does not wait for the proxy to read.
    pub fn answer(self, response: Message) {
        match self.method() {
            "HEAD" => self.finish(response.head()),
            _ => self.finish(response.bytes()),
        }
    }

    /// Writes the last bytes of an answer and waits, in the background, for the next request.
    pub fn finish(mut self, bytes: impl Into<Vec<u8>>) {
        let bytes = bytes.into();
        thread::spawn(move || {
            self.wire.try_write(bytes).ok()?;
            self.shared.receive(self.wire, self.connection)
        });
    }

    /// Writes the head of a chunked 200 with one more header. Chunks follow on `wire`.
    pub fn begin_chunked(&mut self, name: &str, value: &str) {
        let head = Message::new("HTTP/1.1 200 OK").with("Transfer-Encoding", "chunked");
        self.wire.write(head.with(name, value).head());
    }
}

impl Deref for Call {
    type Target = Message;

    fn deref(&self) -> &Message {
        &self.request
    }
}
