//! What the driver knows of a connection before its first frame.

use std::net::SocketAddr;

/// The two ends of a connection.
#[derive(Clone, Debug)]
pub struct Peer {
    pub remote: SocketAddr,
    pub local: SocketAddr,
    /// Known once the TLS handshake is over: see [`crate::Broker::handle_tls`].
    pub tls: Option<Box<Tls>>,
}

#[derive(Clone, Debug)]
pub struct Tls {
    /// `tlsv1.2` or `tlsv1.3`, as RabbitMQ spells them.
    pub protocol: &'static str,
    /// IANA's name for it.
    pub cipher_suite: String,
    pub client: Option<ClientCertificate>,
}

/// One that a trusted authority has signed.
#[derive(Clone, Debug)]
pub struct ClientCertificate {
    /// As RFC 4514 writes it, like `issuer`.
    pub subject: String,
    pub issuer: String,
    pub common_name: Option<String>,
}

impl Peer {
    pub fn is_loopback(&self) -> bool {
        self.remote.ip().to_canonical().is_loopback()
    }
}
