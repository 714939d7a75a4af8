//! The certificate that longhold shows to its clients.

use std::sync::Arc;

use rustls::pki_types::PrivateKeyDer;
use rustls::pki_types::pem::{self, PemObject};
use rustls::sign::CertifiedKey;

use super::file::Value;
use super::source::Section;
use super::values;

pub(super) fn read(top: &Section) -> Option<Arc<CertifiedKey>> {
    let section = top.table("tls");
    let chain = section.get("cert", |value| values::certificates(&section, value));
    let key = section.get("key", |value| private_key(&section, value));
    section.reject_unknown_keys();
    let is_wanted = top.has_own("tls") || section.has("cert") || section.has("key");
    for name in ["cert", "key"] {
        if is_wanted && !section.has(name) {
            section.fault(
                name,
                format!("[tls] needs `{name}`, the name of a PEM file"),
            );
        }
    }
    let provider = rustls::crypto::aws_lc_rs::default_provider();
    let refuse = |error| match error {
        rustls::Error::InconsistentKeys(_) => {
            section.fault(
                "key",
                "`key` does not belong to the first certificate in `cert`",
            );
        }
        other => section.fault("key", format!("`key` cannot be used: {other}")),
    };
    let certified = CertifiedKey::from_der(chain?, key?, &provider);
    certified.map(Arc::new).map_err(refuse).ok()
}

pub(super) fn private_key(
    section: &Section,
    value: &Value,
) -> Result<PrivateKeyDer<'static>, String> {
    values::pem_file(section, value, |text| {
        PrivateKeyDer::from_pem_slice(text).map_err(|error| match error {
            pem::Error::NoItemsFound => {
                "it holds no PEM private key, or only an encrypted one".into()
            }
            // The other errors' messages would quote the key file.
            _ => "it is not valid PEM".into(),
        })
    })
}
