//! `[amqp]`, `[http]` and `[tls]`.

use std::net::{Ipv4Addr, SocketAddr};
use std::path::PathBuf;

use restante_server::tls::{Acceptor, CertificateFiles, Certificates, ClientCertificates};

use super::{Flags, Problems, Role, Sources};
use crate::values::{self, Listen};

const CERTIFICATE: &str = "tls.certificate";
const KEY: &str = "tls.key";
const CLIENT_CA: &str = "tls.client_ca";
const CERTIFICATE_SIGN_IN: &str = "amqp.certificate_sign_in";

pub struct Listeners {
    pub amqp: Vec<Endpoint>,
    pub http: Vec<Endpoint>,
    pub certificates: Option<Certificates>,
}

pub struct Endpoint {
    pub address: SocketAddr,
    pub tls: Option<Acceptor>,
}

pub struct Keys {
    amqp: Option<Protocol>,
    http: Protocol,
    certificate: Option<PathBuf>,
    key: Option<PathBuf>,
    client_ca: Option<PathBuf>,
    pub certificate_sign_in: bool,
}

struct Protocol {
    section: &'static str,
    plain: Option<SocketAddr>,
    tls: Option<SocketAddr>,
    clients: ClientCertificates,
}

impl Keys {
    pub fn read(sources: &mut Sources, flags: &Flags, role: Role) -> Self {
        let client_ca = sources.path(CLIENT_CA);
        // Whoever names an authority expects strangers to be kept out.
        let clients = if client_ca.is_some() { ClientCertificates::Required } else { ClientCertificates::None };
        let mut protocol = |section, port, plain: Option<Listen>, tls: Option<Listen>| {
            let plain = plain.or(sources.get(&format!("{section}.listen"), values::listen));
            let tls = tls.or(sources.get(&format!("{section}.tls_listen"), values::listen));
            Protocol {
                section,
                plain: plain.map_or(Some((Ipv4Addr::LOCALHOST, port).into()), |listen| listen.0),
                tls: tls.and_then(|listen| listen.0),
                clients: sources.get(&format!("{section}.client_certificates"), client_certificates).unwrap_or(clients),
            }
        };
        let amqp = protocol("amqp", 5672, flags.broker.amqp, flags.broker.amqps);
        // A RabbitMQ on the same machine has 15672.
        let http_port = if role == Role::Attach { 15673 } else { 15672 };
        Self {
            amqp: Some(amqp).filter(|_| role != Role::Attach),
            http: protocol("http", http_port, flags.http, flags.https),
            certificate: flags.tls_certificate.clone().or(sources.path(CERTIFICATE)),
            key: flags.tls_key.clone().or(sources.path(KEY)),
            client_ca,
            certificate_sign_in: sources.get(CERTIFICATE_SIGN_IN, values::boolean).unwrap_or(false),
        }
    }

    pub fn resolve(self, sources: &Sources, warnings: &mut Vec<String>) -> Result<Listeners, Problems> {
        if let Some(amqp) = &self.amqp {
            if amqp.plain.is_none() && amqp.tls.is_none() {
                return Err(sources.refuse("amqp.listen", "no client could connect; set this or amqp.tls_listen"));
            }
            if self.certificate_sign_in && amqp.clients == ClientCertificates::None {
                let advice = format!("also set {CLIENT_CA}, and amqp.client_certificates to optional or required");
                return Err(sources.refuse(CERTIFICATE_SIGN_IN, &advice));
            }
        }
        let secured = self.amqp.iter().chain([&self.http]).find(|protocol| protocol.tls.is_some());
        let certificates = match (secured, self.certificate, self.key) {
            (Some(_), Some(certificate), Some(key)) => {
                let files = CertificateFiles { certificate, key, client_ca: self.client_ca };
                Some(Certificates::load(files).map_err(Problems::one)?)
            }
            (Some(Protocol { section, .. }), ..) => {
                let advice = format!("TLS needs both {CERTIFICATE} and {KEY} (--tls-certificate and --tls-key)");
                return Err(sources.refuse(&format!("{section}.tls_listen"), &advice));
            }
            (None, certificate, key) => {
                if certificate.or(key).or(self.client_ca).is_some() {
                    warnings.push("TLS is not in use; set amqp.tls_listen or http.tls_listen to turn it on".into());
                }
                None
            }
        };
        Ok(Listeners {
            amqp: self.amqp.map_or(Ok(Vec::new()), |amqp| amqp.endpoints(sources, certificates.as_ref()))?,
            http: self.http.endpoints(sources, certificates.as_ref())?,
            certificates,
        })
    }
}

impl Protocol {
    fn endpoints(&self, sources: &Sources, certificates: Option<&Certificates>) -> Result<Vec<Endpoint>, Problems> {
        let mut endpoints = Vec::from_iter(self.plain.map(|address| Endpoint { address, tls: None }));
        if let Some((address, certificates)) = self.tls.zip(certificates) {
            let acceptor = certificates.acceptor(self.clients).ok_or_else(|| {
                let advice = format!("also set {CLIENT_CA}, to check them against");
                sources.refuse(&format!("{}.client_certificates", self.section), &advice)
            })?;
            endpoints.push(Endpoint { address, tls: Some(acceptor) });
        }
        Ok(endpoints)
    }
}

fn client_certificates(text: &str) -> Result<ClientCertificates, String> {
    match text.to_ascii_lowercase().as_str() {
        "none" => Ok(ClientCertificates::None),
        "optional" => Ok(ClientCertificates::Optional),
        "required" => Ok(ClientCertificates::Required),
        _ => Err("write one of none, optional, required".into()),
    }
}
