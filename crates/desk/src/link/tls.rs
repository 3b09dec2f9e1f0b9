//! Whom the desk trusts over TLS, and how it proves who it is.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{CertificateError, ClientConfig, RootCertStore};

const FILE_BYTES: u64 = 4 << 20;

/// All in PEM, and read once.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct TlsFiles {
    /// Authorities that are trusted besides the system's.
    pub ca: Option<PathBuf>,
    /// For a broker that asks its clients for one.
    pub certificate: Option<PathBuf>,
    /// If absent, it is looked for in the certificate's file.
    pub key: Option<PathBuf>,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct TlsError(pub(super) String);

fn unusable(path: &Path, cause: impl std::fmt::Display) -> TlsError {
    TlsError(format!("cannot use {} for TLS: {cause}", path.display()))
}

impl TlsFiles {
    pub(super) fn or(&self, other: &Self) -> Self {
        let either = |own: &Option<PathBuf>, other: &Option<PathBuf>| own.clone().or_else(|| other.clone());
        Self {
            ca: either(&self.ca, &other.ca),
            certificate: either(&self.certificate, &other.certificate),
            key: either(&self.key, &other.key),
        }
    }

    /// `is_used` says whether any address asks for TLS.
    pub fn load(&self, is_used: bool) -> Result<ClientConfig, TlsError> {
        let mut roots = RootCertStore::empty();
        if is_used {
            roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
        } else if let Some(path) = [&self.ca, &self.certificate, &self.key].into_iter().flatten().next() {
            return Err(unusable(path, "no URL asks for TLS; begin them with amqps:// and https://"));
        }
        if let Some(path) = &self.ca {
            for authority in certificates(path)? {
                roots.add(authority).map_err(|_| unusable(path, "a certificate in it is damaged"))?;
            }
        }
        #[allow(deprecated, reason = "ring lacks post-quantum key exchange, but builds with only a C compiler")]
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let builder = ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions();
        let builder = builder.expect("ring has cipher suites for TLS 1.2 and 1.3").with_root_certificates(roots);
        let (certificate, key_path) = match (&self.certificate, &self.key) {
            (None, None) => return Ok(builder.with_no_client_auth()),
            (None, Some(key)) => return Err(unusable(key, "name the certificate that belongs to this key too")),
            (Some(certificate), key) => (certificate, key.as_ref().unwrap_or(certificate)),
        };
        // The parser's own error may quote the key.
        let key = PrivateKeyDer::from_pem_slice(&read_pem(key_path)?)
            .map_err(|_| unusable(key_path, "it holds no private key in PEM, or one that needs a passphrase"))?;
        builder.with_client_auth_cert(certificates(certificate)?, key).map_err(|error| match error {
            rustls::Error::InconsistentKeys(_) => {
                unusable(key_path, format!("it does not match the first certificate in {}", certificate.display()))
            }
            error => unusable(certificate, error),
        })
    }
}

fn read_pem(path: &Path) -> Result<Vec<u8>, TlsError> {
    let mut bytes = Vec::new();
    let read = File::open(path).and_then(|file| file.take(FILE_BYTES + 1).read_to_end(&mut bytes));
    if read.map_err(|cause| unusable(path, cause))? as u64 > FILE_BYTES {
        return Err(unusable(path, format!("it is larger than {} MiB", FILE_BYTES >> 20)));
    }
    // This follows a byte order mark, which would hide the first certificate.
    Ok(encoding_rs::UTF_8.decode(&bytes).0.as_bytes().to_vec())
}

/// At least one.
fn certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>, TlsError> {
    match CertificateDer::pem_slice_iter(&read_pem(path)?).collect::<Result<Vec<_>, _>>() {
        Ok(found) if found.is_empty() => {
            Err(unusable(path, "it holds no certificate in PEM (-----BEGIN CERTIFICATE-----)"))
        }
        Ok(found) => Ok(found),
        Err(_) => Err(unusable(path, "its PEM is damaged or cut short")),
    }
}

/// A failed handshake, with what to do about it.
pub fn explain(error: &rustls::Error) -> String {
    match error {
        rustls::Error::InvalidCertificate(CertificateError::UnknownIssuer) => {
            "its certificate is from an authority that is not trusted; add ?cacertfile=FILE to the AMQP URL".into()
        }
        rustls::Error::InvalidMessage(_) => "this port does not speak TLS".into(),
        error => format!("TLS failed: {error}"),
    }
}
