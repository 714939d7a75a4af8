//! TLS towards clients, and towards a server: an upstream, or the store.

mod client;
mod custom;
mod refusal;

use std::io;
use std::sync::Arc;

use rustls::ServerConfig;
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_rustls::TlsAcceptor;

pub use client::{Encrypted, Peer, Settings, TlsClient};
pub use custom::{Identity, is_certificate};
pub use refusal::Refusal;

pub const HTTP_2: &[u8] = b"h2";

/// A plain or an encrypted socket.
pub trait Duplex: AsyncRead + AsyncWrite + Send + Unpin {}
impl<T: AsyncRead + AsyncWrite + Send + Unpin> Duplex for T {}

pub fn acceptor(certificate: Arc<CertifiedKey>) -> TlsAcceptor {
    let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
    let mut config = ServerConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .expect("the provider has the default versions")
        .with_no_client_auth()
        .with_cert_resolver(Arc::new(SingleCertAndKey::from(certificate)));
    config.alpn_protocols = [HTTP_2, b"http/1.1", b"http/1.0"].map(Vec::from).into();
    Arc::new(config).into()
}

/// Treats a close without TLS's `close_notify` as a normal end, since many clients omit it. A
/// request's own framing reveals a cut.
pub fn forgive_bare_close(read: io::Result<()>) -> io::Result<()> {
    match read {
        Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => Ok(()),
        other => other,
    }
}
