//! Connections to longhold, in either protocol, with or without TLS.

use std::convert::Infallible;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use bytes::Bytes;
use http::{Request, Response};
use http_body_util::{BodyExt, Full, combinators::BoxBody};
use hyper::body::Incoming;
use hyper::client::conn::{http1, http2};
use hyper_util::rt::{TokioExecutor, TokioIo};
use parking_lot::Mutex;
use rustls::client::Resumption;
use rustls::pki_types::CertificateDer;
use rustls::{ClientConfig, RootCertStore};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpSocket, TcpStream};
use tokio_rustls::{TlsConnector, client::TlsStream};

use crate::answer::Answer;

/// The age at which a connection is retired, so that new ones keep opening and none meets `idle_timeout`.
const REUSE_FOR: Duration = Duration::from_secs(10);
/// Left to itself, the kernel would take in the whole of a download that is meant to stall.
const RECEIVE_BUFFER: u32 = 256 << 10;
/// Stalled streams must leave room for the others on their connection.
const CONNECTION_WINDOW: u32 = 256 * RECEIVE_BUFFER;

pub type Upload = BoxBody<Bytes, Infallible>;

pub trait Socket: AsyncRead + AsyncWrite + Send + Unpin {}
impl<T: AsyncRead + AsyncWrite + Send + Unpin> Socket for T {}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Protocol {
    Http1,
    Http2,
}

/// Dropping it closes its connections.
pub struct Client {
    address: SocketAddr,
    protocol: Protocol,
    tls: Option<TlsConnector>,
    idle: Mutex<Vec<(Instant, http1::SendRequest<Upload>)>>,
    shared: tokio::sync::Mutex<Option<(Instant, http2::SendRequest<Upload>)>>,
}

impl Client {
    /// The client speaks TLS unless `trusted` is empty.
    pub fn new(address: SocketAddr, protocol: Protocol, trusted: &[CertificateDer]) -> Self {
        Self {
            address,
            protocol,
            tls: (!trusted.is_empty()).then(|| connector(protocol, trusted)),
            idle: Mutex::default(),
            shared: Default::default(),
        }
    }

    pub async fn fetch(&self, request: Request<Bytes>) -> Result<Answer> {
        let request = request.map(|body| Full::new(body).boxed());
        if self.protocol == Protocol::Http2 {
            return Answer::read(self.begin(request).await?).await;
        }
        let (opened, mut connection) = self.idle_or_new().await?;
        let response = connection.send_request(self.addressed(request)?).await?;
        let answer = Answer::read(response).await?;
        if answer.header("connection") != "close" {
            self.idle.lock().push((opened, connection));
        }
        Ok(answer)
    }

    /// Leaves the body to be read. On HTTP/1.1 the connection then carries nothing more.
    pub async fn begin(&self, request: Request<Upload>) -> Result<Response<Incoming>> {
        let request = self.addressed(request)?;
        Ok(match self.protocol {
            Protocol::Http1 => self.idle_or_new().await?.1.send_request(request).await?,
            Protocol::Http2 => self.shared_or_new().await?.send_request(request).await?,
        })
    }

    pub async fn connect(&self) -> Result<Box<dyn Socket>> {
        Ok(match &self.tls {
            Some(tls) => Box::new(self.handshake(tls).await?),
            None => Box::new(self.dial().await?),
        })
    }

    /// The certificate that longhold presents on a new connection.
    pub async fn certificate(&self) -> Result<Option<CertificateDer<'static>>> {
        let Some(tls) = &self.tls else {
            return Ok(None);
        };
        let stream = self.handshake(tls).await?;
        let chain = stream.get_ref().1.peer_certificates();
        Ok(chain.map(|chain| chain[0].clone()))
    }

    async fn dial(&self) -> Result<TcpStream> {
        let socket = TcpSocket::new_v4()?;
        socket.set_recv_buffer_size(RECEIVE_BUFFER)?;
        let stream = socket.connect(self.address).await.context("connecting")?;
        stream.set_nodelay(true)?;
        Ok(stream)
    }

    async fn handshake(&self, tls: &TlsConnector) -> Result<TlsStream<TcpStream>> {
        let handshake = tls.connect(self.address.ip().into(), self.dial().await?);
        handshake.await.context("the TLS handshake")
    }

    async fn idle_or_new(&self) -> Result<(Instant, http1::SendRequest<Upload>)> {
        let reused = {
            let mut idle = self.idle.lock();
            idle.retain(|(opened, _)| opened.elapsed() < REUSE_FOR);
            idle.pop()
        };
        if let Some((opened, mut sender)) = reused {
            let ready = sender.ready().await;
            ready.context("a connection that was kept alive")?;
            return Ok((opened, sender));
        }
        let (sender, connection) = http1::handshake(TokioIo::new(self.connect().await?)).await?;
        tokio::spawn(connection);
        Ok((Instant::now(), sender))
    }

    async fn shared_or_new(&self) -> Result<http2::SendRequest<Upload>> {
        let mut shared = self.shared.lock().await;
        if let Some((_, sender)) = shared.as_ref().filter(|it| it.0.elapsed() < REUSE_FOR) {
            return Ok(sender.clone());
        }
        let (sender, connection) = http2::Builder::new(TokioExecutor::new())
            .initial_stream_window_size(RECEIVE_BUFFER)
            .initial_connection_window_size(CONNECTION_WINDOW)
            .handshake(TokioIo::new(self.connect().await?))
            .await?;
        tokio::spawn(connection);
        *shared = Some((Instant::now(), sender.clone()));
        Ok(sender)
    }

    fn addressed(&self, mut request: Request<Upload>) -> Result<Request<Upload>> {
        let host = self.address.to_string();
        if self.protocol == Protocol::Http1 {
            request.headers_mut().entry("host").or_insert(host.parse()?);
        } else {
            let scheme = if self.tls.is_some() { "https" } else { "http" };
            *request.uri_mut() = format!("{scheme}://{host}{}", request.uri()).parse()?;
        }
        Ok(request)
    }
}

fn connector(protocol: Protocol, trusted: &[CertificateDer]) -> TlsConnector {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(trusted.iter().cloned());
    let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
    let mut config = ClientConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .expect("the provider has the default versions")
        .with_root_certificates(roots)
        .with_no_client_auth();
    // A resumed session would report the certificate of an earlier one.
    config.resumption = Resumption::disabled();
    config.alpn_protocols = vec![match protocol {
        Protocol::Http1 => b"http/1.1".into(),
        Protocol::Http2 => b"h2".into(),
    }];
    Arc::new(config).into()
}
