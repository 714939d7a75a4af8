//! TLS towards clients, and towards a server: an upstream, or the store.

use std::io;
use std::sync::Arc;

use rustls::pki_types::{CertificateDer, ServerName};
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{ClientConfig, RootCertStore, ServerConfig};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_rustls::client::TlsStream;
use tokio_rustls::{TlsAcceptor, TlsConnector};

pub const HTTP_2: &[u8] = b"h2";

/// A plain or an encrypted socket.
pub trait Duplex: AsyncRead + AsyncWrite + Send + Unpin {}
impl<T: AsyncRead + AsyncWrite + Send + Unpin> Duplex for T {}

pub struct TlsClient {
    connector: TlsConnector,
    name: ServerName<'static>,
}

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

/// Treats a close without TLS's `close_notify` as a normal end, since many peers omit it. HTTP's
/// own framing still reveals a truncated message.
pub fn forgive_bare_close(read: io::Result<()>) -> io::Result<()> {
    match read {
        Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => Ok(()),
        other => other,
    }
}

impl TlsClient {
    /// Trusts the system's roots and `extra_roots`.
    pub fn new(
        host: &str,
        extra_roots: &[CertificateDer<'static>],
        protocol: Option<&str>,
    ) -> io::Result<TlsClient> {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
        roots.add_parsable_certificates(extra_roots.iter().cloned());
        let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
        let mut config = ClientConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .map_err(io::Error::other)?
            .with_root_certificates(roots)
            .with_no_client_auth();
        config.alpn_protocols.extend(protocol.map(Vec::from));
        let name = ServerName::try_from(host.to_owned())
            .map_err(|cause| io::Error::other(format!("{host}: {cause}")))?;
        Ok(TlsClient {
            connector: Arc::new(config).into(),
            name,
        })
    }

    pub async fn connect<S>(&self, socket: S) -> io::Result<TlsStream<S>>
    where
        S: AsyncRead + AsyncWrite + Unpin,
    {
        self.connector.connect(self.name.clone(), socket).await
    }
}
