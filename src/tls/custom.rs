//! TLS by OpenSSL, for a server that needs settings of its own. It checks certificates as curl does.

use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::{fmt, io};

use openssl::error::ErrorStack;
use openssl::nid::Nid;
use openssl::pkey::PKey;
use openssl::ssl::{
    self, Ssl, SslContext, SslContextBuilder, SslMethod, SslMode, SslOptions, SslVerifyMode,
    SslVersion,
};
use openssl::x509::verify::{X509CheckFlags, X509VerifyFlags};
use openssl::x509::{GeneralNameRef, X509, X509Ref, X509StoreContextRef, X509VerifyResult};
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use super::Duplex;
use super::client::Settings;
use super::refusal::Cause;

/// TLS 1.2's suites with forward secrecy and authenticated encryption, as in rustls.
const MODERN_SUITES: &str = "ECDHE+AESGCM:ECDHE+CHACHA20:@SECLEVEL=2";
/// Adds RSA and DHE key exchange, CBC, and keys of 1,024 bits. Every suite authenticates the server.
const LEGACY_SUITES: &str = "ECDHE+AESGCM:ECDHE+CHACHA20:HIGH:!aNULL:!eNULL:!PSK:!SRP:@SECLEVEL=1";
/// `SSL_OP_LEGACY_SERVER_CONNECT`, for a server from before RFC 5746.
const LEGACY_SERVER: SslOptions = SslOptions::from_bits_retain(0x4);

// OpenSSL's `X509_V_ERR_*` codes.
const OUT_OF_DATE: [i32; 2] = [9, 10];
const WRONG_NAME: [i32; 2] = [62, 64];
const WEAK_KEY: [i32; 2] = [66, 67];
/// `SSL_AD_REASON_OFFSET`: a reason from here on is an alert that the peer sent.
const FIRST_ALERT: i32 = 1000;

/// A client certificate, with its intermediates and its key.
#[derive(Clone, PartialEq)]
pub struct Identity {
    chain: Vec<CertificateDer<'static>>,
    key: Vec<u8>,
}

#[derive(Clone)]
pub struct Connector(SslContext);

pub type Stream<S> = tokio_openssl::SslStream<Socket<S>>;

/// A socket as OpenSSL must see it.
///
/// Its end is an error, or it would look like a `close_notify`, after which OpenSSL reads no further.
/// A failed write is reported only there, or OpenSSL would not read what the server said before it closed.
pub struct Socket<S> {
    inner: S,
    write_error: Option<io::ErrorKind>,
}

impl Identity {
    /// The error is a sentence about `upstream_key`.
    pub fn new(
        chain: Vec<CertificateDer<'static>>,
        key: &PrivateKeyDer,
    ) -> Result<Identity, String> {
        let unusable = |error| format!("`upstream_key` cannot be used: {}", reason_of(&error));
        let secret = PKey::private_key_from_der(key.secret_der()).map_err(unusable)?;
        let public = X509::from_der(&chain[0]).and_then(|it| it.public_key());
        if !public.is_ok_and(|it| it.public_eq(&secret)) {
            return Err(
                "`upstream_key` does not belong to the first certificate in `upstream_cert`".into(),
            );
        }
        let key = key.secret_der().into();
        Ok(Identity { chain, key })
    }

    fn add_to(&self, context: &mut SslContextBuilder) -> Result<(), ErrorStack> {
        context.set_certificate(&*X509::from_der(&self.chain[0])?)?;
        for intermediate in &self.chain[1..] {
            context.add_extra_chain_cert(X509::from_der(intermediate)?)?;
        }
        context.set_private_key(&*PKey::private_key_from_der(&self.key)?)
    }
}

impl fmt::Debug for Identity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Identity").finish_non_exhaustive()
    }
}

pub fn is_certificate(der: &[u8]) -> bool {
    X509::from_der(der).is_ok()
}

impl Connector {
    pub fn new(
        system_roots: &[CertificateDer],
        settings: &Settings,
        protocol: Option<&str>,
    ) -> io::Result<Connector> {
        let mut context = SslContext::builder(SslMethod::tls_client())?;
        // This comes before the security level, since the strength of its key is the server's concern.
        context.set_security_level(0);
        if let Some(identity) = &settings.identity {
            identity.add_to(&mut context)?;
        }
        context.set_min_proto_version(Some(SslVersion::TLS1_2))?;
        context.set_cipher_list(if settings.is_legacy {
            LEGACY_SUITES
        } else {
            MODERN_SUITES
        })?;
        context.set_options(SslOptions::NO_COMPRESSION);
        if settings.is_legacy {
            context.set_options(LEGACY_SERVER);
        }
        context.set_mode(
            SslMode::AUTO_RETRY
                | SslMode::ACCEPT_MOVING_WRITE_BUFFER
                | SslMode::ENABLE_PARTIAL_WRITE
                | SslMode::RELEASE_BUFFERS,
        );
        if let Some(protocol) = protocol {
            context.set_alpn_protos(&[&[protocol.len() as u8], protocol.as_bytes()].concat())?;
        }
        for root in system_roots.iter().chain(&settings.extra_roots) {
            if let Ok(root) = X509::from_der(root) {
                context.cert_store_mut().add_cert(root)?;
            }
        }
        // A certificate in the file is trusted even if its issuer is not.
        context
            .verify_param_mut()
            .set_flags(X509VerifyFlags::PARTIAL_CHAIN)?;
        Ok(Connector(context.build()))
    }

    pub(super) async fn connect<S: Duplex>(
        &self,
        host: &str,
        socket: S,
    ) -> Result<Stream<S>, (Cause, io::Error)> {
        let stream = self.session(host).and_then(|it| {
            Stream::new(
                it,
                Socket {
                    inner: socket,
                    write_error: None,
                },
            )
        });
        let mut stream = stream.map_err(|error| (Cause::Unknown, error.into()))?;
        let Err(error) = Pin::new(&mut stream).connect().await else {
            return Ok(stream);
        };
        let verdict = stream.ssl().verify_result();
        if verdict != X509VerifyResult::OK {
            let cause = match verdict.as_raw() {
                code if OUT_OF_DATE.contains(&code) => Cause::OutOfDate,
                code if WRONG_NAME.contains(&code) => Cause::WrongName,
                code if WEAK_KEY.contains(&code) => Cause::Weak,
                _ => Cause::Untrusted,
            };
            let shown = stream
                .ssl()
                .peer_cert_chain()
                .and_then(|it| it.iter().next());
            let error = match shown.filter(|_| cause == Cause::WrongName) {
                Some(shown) => format!(
                    "{verdict}: it has {:.200}",
                    format!("{:?}", names_of(shown))
                ),
                None => verdict.to_string(),
            };
            return Err((cause, io::Error::other(error)));
        }
        Err(match error.into_io_error() {
            Ok(error) => (Cause::of_socket(&error), error),
            Err(error) => {
                let reason = error.ssl_error().map_or("no reason given", reason_of);
                (cause_of_ssl(&error), io::Error::other(reason))
            }
        })
    }

    fn session(&self, host: &str) -> Result<Ssl, ErrorStack> {
        let mut session = Ssl::new(&self.0)?;
        session
            .param_mut()
            .set_hostflags(X509CheckFlags::NO_PARTIAL_WILDCARDS);
        match host.parse() {
            Ok(address) => session.param_mut().set_ip(address)?,
            Err(_) => {
                let name = host.trim_end_matches('.');
                session.set_hostname(name)?;
                session.param_mut().set_host(name)?;
            }
        }
        let host = host.to_owned();
        session.set_verify_callback(SslVerifyMode::PEER, move |is_sound, check| {
            is_sound || forgive_common_name(check, &host)
        });
        Ok(session)
    }
}

/// A certificate with no alternative names is for its common name, even if that is an address.
fn forgive_common_name(check: &mut X509StoreContextRef, host: &str) -> bool {
    let is_forgiven = WRONG_NAME.contains(&check.error().as_raw())
        && check.error_depth() == 0
        && check
            .current_cert()
            .is_some_and(|it| has_only_common_name(it, host));
    if is_forgiven {
        check.set_error(X509VerifyResult::OK);
    }
    is_forgiven
}

fn has_only_common_name(certificate: &X509Ref, host: &str) -> bool {
    let others = certificate.subject_alt_names();
    let has_others =
        (others.iter().flatten()).any(|it| it.dnsname().is_some() || it.ipaddress().is_some());
    let name = certificate
        .subject_name()
        .entries_by_nid(Nid::COMMONNAME)
        .last();
    !has_others && name.is_some_and(|it| it.data().as_slice().eq_ignore_ascii_case(host.as_bytes()))
}

/// For an error message.
fn names_of(certificate: &X509Ref) -> Vec<String> {
    let Some(names) = certificate.subject_alt_names() else {
        let names = certificate.subject_name().entries_by_nid(Nid::COMMONNAME);
        return Vec::from_iter(
            names.map(|it| String::from_utf8_lossy(it.data().as_slice()).into()),
        );
    };
    let text = |name: &GeneralNameRef| {
        name.dnsname()
            .map_or_else(|| format!("{name:?}"), Into::into)
    };
    names.iter().map(text).collect()
}

fn reason_of(errors: &ErrorStack) -> &'static str {
    let reason = errors.errors().iter().find_map(|it| it.reason());
    reason.unwrap_or("no reason given")
}

fn cause_of_ssl(error: &ssl::Error) -> Cause {
    let Some(errors) = error.ssl_error() else {
        return Cause::Unknown;
    };
    let mut alerts = errors
        .errors()
        .iter()
        .filter_map(|it| u8::try_from(it.reason_code() - FIRST_ALERT).ok());
    match (alerts.next(), reason_of(errors)) {
        (Some(alert), _) => Cause::of_alert(alert),
        (_, "unsupported protocol") => Cause::OldVersion,
        (_, "wrong version number" | "packet length too long") => Cause::NotTls,
        (
            _,
            "dh key too small" | "wrong signature type" | "unsafe legacy renegotiation disabled",
        ) => Cause::NoAgreement,
        _ => Cause::Unknown,
    }
}

pub(super) fn cause_of(error: &io::Error) -> Cause {
    let inner = error.get_ref().and_then(|it| it.downcast_ref());
    inner.map_or(Cause::Unknown, cause_of_ssl)
}

pub(super) fn is_tls_13<S>(stream: &Stream<S>) -> bool {
    stream.ssl().version2() == Some(SslVersion::TLS1_3)
}

impl<S: Duplex> AsyncRead for Socket<S> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let room = buf.remaining();
        ready!(Pin::new(&mut self.inner).poll_read(cx, buf))?;
        Poll::Ready(match room > 0 && buf.remaining() == room {
            true => Err(self
                .write_error
                .unwrap_or(io::ErrorKind::UnexpectedEof)
                .into()),
            false => Ok(()),
        })
    }
}

impl<S: Duplex> AsyncWrite for Socket<S> {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &[u8],
    ) -> Poll<io::Result<usize>> {
        let written = ready!(Pin::new(&mut self.inner).poll_write(cx, buf));
        Poll::Ready(written.or_else(|error| {
            self.write_error.get_or_insert(error.kind());
            Ok(buf.len())
        }))
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.inner).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.inner).poll_shutdown(cx)
    }
}
