//! TLS towards a server: an upstream, or the store.
//!
//! rustls serves a server that needs no settings, and resumes its sessions. Any setting brings in
//! OpenSSL, since rustls has neither the old suites nor a way to read the certificates that private
//! servers often have: version 1, marked as a CA, or with only a common name.

use std::io;
use std::pin::Pin;
use std::sync::Arc;

use rustls::pki_types::{CertificateDer, ServerName};
use rustls::{ClientConfig, ProtocolVersion, RootCertStore};
use tokio_rustls::TlsConnector;

use super::refusal::{Cause, Refusal};
use super::{Duplex, custom};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Settings {
    /// Trusted besides the system's roots.
    pub extra_roots: Vec<CertificateDer<'static>>,
    pub identity: Option<custom::Identity>,
    /// Allows TLS 1.2's old suites.
    pub is_legacy: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Peer {
    Upstream,
    Store,
}

#[derive(Clone)]
pub struct TlsClient {
    library: Library,
    name: ServerName<'static>,
    context: Context,
}

#[derive(Clone)]
enum Library {
    Rustls(TlsConnector),
    OpenSsl(custom::Connector),
}

/// What decides the advice that comes with a refusal.
#[derive(Clone, Copy)]
pub(super) struct Context {
    pub peer: Peer,
    pub has_identity: bool,
    pub is_legacy: bool,
}

pub struct Encrypted<S> {
    stream: Stream<S>,
    context: Context,
}

enum Stream<S> {
    Rustls(Box<tokio_rustls::client::TlsStream<S>>),
    OpenSsl(custom::Stream<S>),
}

impl TlsClient {
    pub fn new(host: &str, settings: &Settings, peer: Peer) -> io::Result<TlsClient> {
        let system_roots = rustls_native_certs::load_native_certs().certs;
        let protocol = (peer == Peer::Upstream).then_some("http/1.1");
        let library = match *settings == Settings::default() {
            true => Library::Rustls(rustls_connector(system_roots, protocol)?),
            false => Library::OpenSsl(custom::Connector::new(&system_roots, settings, protocol)?),
        };
        let name = server_name(host)?;
        let context = Context {
            peer,
            has_identity: settings.identity.is_some(),
            is_legacy: settings.is_legacy,
        };
        Ok(TlsClient {
            library,
            name,
            context,
        })
    }

    /// A client that trusts the same roots, for another server.
    pub fn for_host(&self, host: &str) -> io::Result<TlsClient> {
        Ok(TlsClient {
            name: server_name(host)?,
            ..self.clone()
        })
    }

    /// A failure says in words which key to set.
    pub async fn connect<S: Duplex>(&self, socket: S) -> io::Result<Encrypted<S>> {
        let stream = match &self.library {
            Library::Rustls(connector) => {
                let connected = connector.connect(self.name.clone(), socket).await;
                let connected = connected.map_err(|error| (Cause::of_rustls(&error), error));
                connected.map(|it| Stream::Rustls(it.into()))
            }
            Library::OpenSsl(connector) => connector
                .connect(&self.name.to_str(), socket)
                .await
                .map(Stream::OpenSsl),
        };
        let context = self.context;
        let refuse = |(cause, error): (Cause, io::Error)| {
            io::Error::new(error.kind(), Refusal::new(cause, &error, context, true))
        };
        Ok(Encrypted {
            stream: stream.map_err(refuse)?,
            context,
        })
    }
}

fn server_name(host: &str) -> io::Result<ServerName<'static>> {
    ServerName::try_from(host.to_owned())
        .map_err(|cause| io::Error::other(format!("{host}: {cause}")))
}

fn rustls_connector(
    system_roots: Vec<CertificateDer<'static>>,
    protocol: Option<&str>,
) -> io::Result<TlsConnector> {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(system_roots);
    let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
    let mut config = ClientConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .map_err(io::Error::other)?
        .with_root_certificates(roots)
        .with_no_client_auth();
    config.alpn_protocols.extend(protocol.map(Vec::from));
    Ok(Arc::new(config).into())
}

impl<S: Duplex + 'static> Encrypted<S> {
    pub fn io(&mut self) -> Pin<&mut (dyn Duplex + 'static)> {
        match &mut self.stream {
            Stream::Rustls(stream) => Pin::new(&mut **stream),
            Stream::OpenSsl(stream) => Pin::new(stream),
        }
    }

    pub fn into_io(self) -> Box<dyn Duplex> {
        match self.stream {
            Stream::Rustls(stream) => stream,
            Stream::OpenSsl(stream) => Box::new(stream),
        }
    }

    /// Whether a read failed because the server wants another client certificate.
    ///
    /// In TLS 1.3 the client ends the handshake first, so it hears of that only when it reads. In
    /// TLS 1.2 a server may ask for the certificate after it has seen the request.
    pub fn refusal(&self, error: &io::Error) -> Option<Refusal> {
        let (cause, is_tls_13) = match &self.stream {
            Stream::Rustls(stream) => (
                Cause::of_rustls(error),
                stream.get_ref().1.protocol_version() == Some(ProtocolVersion::TLSv1_3),
            ),
            Stream::OpenSsl(stream) => (custom::cause_of(error), custom::is_tls_13(stream)),
        };
        matches!(cause, Cause::ClientCertificate | Cause::NoAgreement)
            .then(|| Refusal::new(Cause::ClientCertificate, error, self.context, is_tls_13))
    }
}
