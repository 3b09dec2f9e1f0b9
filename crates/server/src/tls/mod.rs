//! TLS for both protocols.

mod certificates;
mod session;

pub use certificates::{Acceptor, CertificateError, CertificateFiles, Certificates, ClientCertificates};
pub(crate) use session::{Session, explain};
