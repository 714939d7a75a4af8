//! Says why a TLS handshake failed, in words that name the key to set.

use std::fmt::Display;
use std::io;

use rustls::CertificateError;

use super::client::{Context, Peer};

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Cause {
    Untrusted,
    WrongName,
    OutOfDate,
    /// The server's key, or a signature on its certificate, is too weak.
    Weak,
    ClientCertificate,
    /// The two sides have no suite in common. In TLS 1.2, a missing client certificate looks the same.
    NoAgreement,
    /// The server closed the connection, with no alert.
    Closed,
    OldVersion,
    NotTls,
    Unknown,
}

#[derive(Debug, thiserror::Error)]
#[error("the TLS handshake failed ({error}){advice}")]
pub struct Refusal {
    error: String,
    advice: String,
    /// The server cannot have read a request.
    pub is_of_handshake: bool,
    /// The connection broke, which says nothing of either side's settings.
    pub is_cut: bool,
}

impl Cause {
    /// The alerts have their numbers from RFC 8446.
    pub fn of_alert(alert: u8) -> Cause {
        match alert {
            40 | 71 => Cause::NoAgreement,
            41..=46 | 48 | 49 | 116 => Cause::ClientCertificate,
            70 => Cause::OldVersion,
            _ => Cause::Unknown,
        }
    }

    /// Some servers close, with no alert, when they know none of the suites.
    pub fn of_socket(error: &io::Error) -> Cause {
        match error.kind() {
            io::ErrorKind::UnexpectedEof
            | io::ErrorKind::ConnectionReset
            | io::ErrorKind::BrokenPipe => Cause::Closed,
            _ => Cause::Unknown,
        }
    }

    pub fn of_rustls(error: &io::Error) -> Cause {
        use rustls::PeerIncompatible::{
            ServerDoesNotSupportTls12Or13, ServerTlsVersionIsDisabledByOurConfig,
        };
        let Some(error) = error.get_ref().and_then(|it| it.downcast_ref()) else {
            return Cause::of_socket(error);
        };
        match error {
            rustls::Error::InvalidCertificate(fault) => match fault {
                CertificateError::NotValidForName
                | CertificateError::NotValidForNameContext { .. } => Cause::WrongName,
                CertificateError::Expired
                | CertificateError::ExpiredContext { .. }
                | CertificateError::NotValidYet
                | CertificateError::NotValidYetContext { .. } => Cause::OutOfDate,
                _ => Cause::Untrusted,
            },
            rustls::Error::AlertReceived(alert) => Cause::of_alert((*alert).into()),
            rustls::Error::PeerIncompatible(
                ServerDoesNotSupportTls12Or13 | ServerTlsVersionIsDisabledByOurConfig,
            ) => Cause::OldVersion,
            rustls::Error::PeerIncompatible(_) => Cause::NoAgreement,
            rustls::Error::InvalidMessage(rustls::InvalidMessage::InvalidContentType) => {
                Cause::NotTls
            }
            _ => Cause::Unknown,
        }
    }
}

impl Refusal {
    pub(super) fn new(
        cause: Cause,
        error: &impl Display,
        context: Context,
        is_of_handshake: bool,
    ) -> Refusal {
        Refusal {
            error: error.to_string(),
            advice: advice(cause, context)
                .map(|it| format!("; {it}"))
                .unwrap_or_default(),
            is_of_handshake,
            is_cut: matches!(cause, Cause::Closed | Cause::Unknown),
        }
    }
}

fn advice(cause: Cause, context: Context) -> Option<String> {
    const LEGACY: &str = "set `upstream_legacy_tls = true`";
    const IDENTITY: &str = "set `upstream_cert` and `upstream_key`";
    let key = match context.peer {
        Peer::Upstream => "upstream",
        Peer::Store => "store",
    };
    Some(match cause {
        Cause::Untrusted => {
            format!("to trust its certificate, set `{key}_ca` to that, or to its issuer's")
        }
        Cause::WrongName => {
            format!("its certificate is for another name, so use that name in `{key}`")
        }
        Cause::OutOfDate => "its certificate has expired, or is not valid yet".into(),
        Cause::OldVersion => "it must speak TLS 1.2 or later".into(),
        _ if context.peer == Peer::Store => return None,
        Cause::NotTls => "if it does not speak TLS, write http:// in `upstream`".into(),
        Cause::ClientCertificate if context.has_identity => {
            "it refused the certificate in `upstream_cert`".into()
        }
        Cause::ClientCertificate => format!("it wants a client certificate, so {IDENTITY}"),
        Cause::Weak if !context.is_legacy => format!("to allow its weak key, {LEGACY}"),
        Cause::NoAgreement | Cause::Closed => {
            let suites =
                (!context.is_legacy).then(|| format!("if it has only old cipher suites, {LEGACY}"));
            let identity = match context.has_identity {
                true => "check that it accepts the certificate in `upstream_cert`".into(),
                false => format!("if it wants a client certificate, {IDENTITY}"),
            };
            Vec::from_iter(suites.into_iter().chain([identity])).join("; ")
        }
        Cause::Weak | Cause::Unknown => return None,
    })
}
