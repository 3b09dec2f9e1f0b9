//! The keys of `[desk]` that name the broker for `attach`.

use std::str::FromStr;

use restante_desk::link::{AmqpUrl, Broker, ManagementUrl, TlsFiles};
use restante_input::address::BadUrl;

use super::{Problems, RemoteFlags, Sources};

const AMQP_URL: &str = "desk.amqp_url";
const MANAGEMENT_URL: &str = "desk.management_url";
const CA: &str = "desk.ca";
const CERTIFICATE: &str = "desk.client_certificate";
const KEY: &str = "desk.client_key";
pub const LOOK_ONLY: &str = "desk.look_only";
pub const KEYS: [&str; 6] = [AMQP_URL, MANAGEMENT_URL, CA, CERTIFICATE, KEY, LOOK_ONLY];

pub struct Keys {
    amqp: Option<AmqpUrl>,
    management: Option<ManagementUrl>,
    tls: TlsFiles,
}

impl Keys {
    pub fn read(sources: &mut Sources, flags: &RemoteFlags) -> Result<Self, Problems> {
        let amqp = Some(flags.amqp_urls.join(",")).filter(|_| !flags.amqp_urls.is_empty());
        let amqp = Problems::in_flag("AMQP_URL", amqp.as_deref(), url)?;
        let management = Problems::in_flag("--management", flags.management.as_deref(), url)?;
        Ok(Self {
            amqp: amqp.or(sources.secret_or_file(AMQP_URL, url)),
            management: management.or(sources.secret_or_file(MANAGEMENT_URL, url)),
            tls: TlsFiles {
                ca: flags.ca.clone().or(sources.path(CA)),
                certificate: sources.path(CERTIFICATE),
                key: sources.path(KEY),
            },
        })
    }

    pub fn vhost(&self) -> Option<String> {
        self.amqp.as_ref().map(|url| url.vhost.clone())
    }

    /// Reads the certificates, and connects to nothing.
    pub fn resolve(self, sources: &Sources) -> Result<Option<Broker>, Problems> {
        match (&self.tls.certificate, &self.tls.key) {
            (Some(_), None) => return Err(sources.refuse(CERTIFICATE, &format!("also set {KEY}"))),
            (None, Some(_)) => return Err(sources.refuse(KEY, &format!("also set {CERTIFICATE}"))),
            _ => {}
        }
        let broker = self.amqp.map(|amqp| Broker::remote(&amqp, self.management.as_ref(), &self.tls));
        broker.transpose().map_err(Problems::one)
    }
}

fn url<T: FromStr<Err = BadUrl>>(text: &str) -> Result<T, String> {
    text.parse().map_err(|bad: BadUrl| bad.to_string())
}
