//! The keys that only a start applies. A reload applies every other.

use std::collections::{BTreeMap, BTreeSet};

use super::{Flags, Places, Role, Sources, remote};

/// Each is the start of a key. The keys that name the broker for `attach` come on top.
const PREFIXES: [&str; 11] = [
    "data.",
    "amqp.",
    "admin.",
    "broker.",
    "tls.",
    "http.listen",
    "http.tls_listen",
    "http.client_certificates",
    "desk.celery_events",
    "ledger.url",
    "log.format",
];

/// What the file says for them, where it counts. The values may be secrets.
#[derive(Clone)]
pub struct RestartKeys(BTreeMap<String, String>);

impl RestartKeys {
    /// Call it once every key has been asked for.
    pub(super) fn read(sources: &Sources, role: Role, places: &Places, flags: &Flags) -> Self {
        let needs_restart = |key: &str| PREFIXES.iter().chain(&remote::KEYS).any(|prefix| key.starts_with(prefix));
        let counts = |key: &&str| needs_restart(key) && !role.ignores(key) && !has_flag(key, places, flags);
        let keys = sources.keys_that_are_set().filter(counts);
        Self(keys.filter_map(|key| Some((key.into(), sources.text_in_file(key)?.into()))).collect())
    }

    pub fn changed_since<'a>(&'a self, earlier: &'a Self) -> Vec<&'a str> {
        let keys: BTreeSet<_> = self.0.keys().chain(earlier.0.keys()).map(String::as_str).collect();
        keys.into_iter().filter(|&key| self.0.get(key) != earlier.0.get(key)).collect()
    }
}

/// A restart would not change a key that a flag overrides.
fn has_flag(key: &str, places: &Places, flags: &Flags) -> bool {
    let Flags { broker, remote, .. } = flags;
    match key {
        "data.directory" => places.data.is_some(),
        "amqp.listen" => broker.amqp.is_some(),
        "amqp.tls_listen" => broker.amqps.is_some(),
        "http.listen" => flags.http.is_some(),
        "http.tls_listen" => flags.https.is_some(),
        "tls.certificate" => flags.tls_certificate.is_some(),
        "tls.key" => flags.tls_key.is_some(),
        "broker.max_message_size" => broker.max_message_size.is_some(),
        "broker.memory_budget" => broker.memory_budget.is_some(),
        "broker.memory_limit" => broker.memory_limit.is_some(),
        "broker.disk_free_limit" => broker.disk_free_limit.is_some(),
        "broker.consumer_timeout" => broker.consumer_timeout.is_some(),
        "broker.keep_unrouted" => broker.keep_unrouted.is_some(),
        "broker.definitions" => broker.definitions.is_some(),
        "log.format" => flags.log_format.is_some(),
        "ledger.url" | "ledger.url_file" => flags.ledger.is_some(),
        "desk.amqp_url" | "desk.amqp_url_file" => !remote.amqp_urls.is_empty(),
        "desk.management_url" | "desk.management_url_file" => remote.management.is_some(),
        "desk.ca" => remote.ca.is_some(),
        "desk.look_only" => remote.look_only,
        _ => false,
    }
}
