//! Certificates and TLS servers as old systems have them, made with OpenSSL.

use std::io::{self, Read, Write};
use std::net::TcpStream;

use openssl::asn1::Asn1Time;
use openssl::hash::MessageDigest;
use openssl::pkey::{PKey, Private};
use openssl::rsa::Rsa;
use openssl::ssl::{
    Ssl, SslContext, SslContextBuilder, SslMethod, SslStream, SslVerifyMode, SslVersion,
};
use openssl::x509::extension::{BasicConstraints, SubjectAlternativeName};
use openssl::x509::{X509, X509Name};

use super::{Upstream, Wire};

#[derive(Clone)]
pub struct Certificate {
    certificate: X509,
    key: PKey<Private>,
}

#[derive(Clone, Copy)]
pub enum Kind {
    /// What `openssl req -x509` makes: a CA, named only by its common name.
    Authority,
    /// With no extensions.
    Version1,
    Expired,
    /// With this alternative name, which then counts in place of the common name.
    Named(&'static str),
}

/// Sends `close_notify` when it is dropped, if it `is_polite`.
struct Closing {
    stream: SslStream<TcpStream>,
    is_polite: bool,
}

impl Certificate {
    /// It signs itself, unless it has an `issuer`.
    pub fn new(name: &str, kind: Kind, issuer: Option<&Certificate>) -> Self {
        Self::try_new(name, kind, issuer).unwrap()
    }

    fn try_new(name: &str, kind: Kind, issuer: Option<&Certificate>) -> anyhow::Result<Self> {
        let key = PKey::from_rsa(Rsa::generate(2048)?)?;
        let mut subject = X509Name::builder()?;
        subject.append_entry_by_text("CN", name)?;
        let (subject, mut made) = (subject.build(), X509::builder()?);
        made.set_subject_name(&subject)?;
        made.set_issuer_name(issuer.map_or(&subject, |it| it.certificate.subject_name()))?;
        made.set_pubkey(&key)?;
        made.set_not_before(&*Asn1Time::from_unix(0)?)?;
        made.set_not_after(&*Asn1Time::days_from_now(1)?)?;
        made.set_version(if let Kind::Version1 = kind { 0 } else { 2 })?;
        match kind {
            Kind::Authority => {
                made.append_extension(BasicConstraints::new().critical().ca().build()?)?;
            }
            Kind::Version1 => {}
            Kind::Expired => made.set_not_after(&*Asn1Time::from_unix(1)?)?,
            Kind::Named(name) => {
                let names = SubjectAlternativeName::new()
                    .dns(name)
                    .build(&made.x509v3_context(None, None))?;
                made.append_extension(names)?;
            }
        }
        made.sign(issuer.map_or(&key, |it| &it.key), MessageDigest::sha256())?;
        let certificate = made.build();
        Ok(Self { certificate, key })
    }

    pub fn pem(&self) -> String {
        String::from_utf8(self.certificate.to_pem().unwrap()).unwrap()
    }

    pub fn key_pem(&self) -> Vec<u8> {
        self.key.private_key_to_pem_pkcs8().unwrap()
    }

    pub fn server(&self) -> Server {
        let mut context = SslContext::builder(SslMethod::tls_server()).unwrap();
        context.set_certificate(&self.certificate).unwrap();
        context.set_private_key(&self.key).unwrap();
        Server {
            context,
            pem: self.pem(),
            is_polite: true,
        }
    }
}

pub struct Server {
    context: SslContextBuilder,
    pem: String,
    is_polite: bool,
}

impl Server {
    /// Speaks only TLS 1.2, with these suites.
    pub fn only(mut self, suites: &str) -> Self {
        self.context
            .set_max_proto_version(Some(SslVersion::TLS1_2))
            .unwrap();
        self.context
            .set_cipher_list(&format!("{suites}:@SECLEVEL=0"))
            .unwrap();
        self
    }

    pub fn wanting_clients_of(mut self, issuer: &Certificate) -> Self {
        self.context
            .cert_store_mut()
            .add_cert(issuer.certificate.clone())
            .unwrap();
        self.context
            .set_verify(SslVerifyMode::PEER | SslVerifyMode::FAIL_IF_NO_PEER_CERT);
        self
    }

    pub fn without_close_notify(self) -> Self {
        Self {
            is_polite: false,
            ..self
        }
    }

    pub fn start(self) -> Upstream {
        let (context, is_polite) = (self.context.build(), self.is_polite);
        let mut upstream = Upstream::gated(move |socket| {
            let mut session = Ssl::new(&context).unwrap();
            session.set_accept_state();
            let stream = |socket| SslStream::new(session, socket).unwrap();
            Wire::layered(socket, |socket| Closing {
                stream: stream(socket),
                is_polite,
            })
        });
        upstream.certificate = Some(self.pem);
        upstream
    }
}

impl Read for Closing {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.stream.read(buffer)
    }
}

impl Write for Closing {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.stream.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.stream.flush()
    }
}

impl Drop for Closing {
    fn drop(&mut self) {
        if self.is_polite {
            let _ = self.stream.shutdown();
        }
    }
}
