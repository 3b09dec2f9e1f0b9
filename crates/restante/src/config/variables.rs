//! The `RESTANTE_*` variables, and which of them stands for a key.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::PathBuf;

use super::known::{Known, nearest};
use crate::values;

const PREFIX: &str = "RESTANTE_";
const FILE_VARIABLE: &str = "RESTANTE_CONFIG";
/// Named after the flags. The regular name wins.
const SHORT_VARIABLES: [(&str, &str); 7] = [
    ("ledger.url", "RESTANTE_LEDGER"),
    ("desk.management_url", "RESTANTE_MANAGEMENT"),
    ("data.directory", "RESTANTE_DATA"),
    ("amqp.listen", "RESTANTE_AMQP"),
    ("http.listen", "RESTANTE_HTTP"),
    ("amqp.tls_listen", "RESTANTE_AMQPS"),
    ("http.tls_listen", "RESTANTE_HTTPS"),
];
const OTHER_VARIABLES: [&str; 4] = [FILE_VARIABLE, "RESTANTE_URL", "RESTANTE_TOKEN", "RESTANTE_BIN"];
/// Kubernetes sets these for a service named `restante`.
const FOREIGN_PREFIXES: [&str; 2] = ["RESTANTE_PORT_", "RESTANTE_SERVICE_"];

#[derive(Default)]
pub struct Variables(BTreeMap<String, OsString>);

impl Variables {
    pub fn read() -> Self {
        let all = std::env::vars_os().map(|(name, value)| (name.to_string_lossy().into_owned(), value));
        // An empty variable is what a template leaves for one that was not given.
        Self(all.filter(|(name, value)| name.starts_with(PREFIX) && !value.is_empty()).collect())
    }

    /// The configuration file, if one is named.
    pub fn file(&self) -> Option<PathBuf> {
        self.0.get(FILE_VARIABLE).map(|path| values::with_home(path.into()))
    }

    /// The name and the value of the variable that sets `key`.
    pub fn of(&self, key: &str) -> Option<(&String, &OsString)> {
        names(key).find_map(|name| self.0.get_key_value(&name))
    }

    /// A warning for each that sets nothing.
    pub fn strays(&self, known: &Known) -> Vec<String> {
        let known = known.keys().filter(|key| key.contains('.')).flat_map(names);
        let known: Vec<String> = known.chain(OTHER_VARIABLES.map(String::from)).collect();
        let is_foreign = |name: &str| FOREIGN_PREFIXES.iter().any(|prefix| format!("{name}_").starts_with(prefix));
        let strays = self.0.keys().filter(|name| !known.contains(name) && !is_foreign(name));
        let warning = |name: &String| {
            let nearest = nearest(&name[PREFIX.len()..], known.iter().map(|known| &known[PREFIX.len()..]));
            format!("{} is not a setting and is ignored; the nearest is {PREFIX}{nearest}", name.escape_debug())
        };
        strays.map(warning).collect()
    }
}

/// `broker.keep_unrouted` is `RESTANTE_BROKER_KEEP_UNROUTED`.
fn names(key: &str) -> impl Iterator<Item = String> {
    let short = SHORT_VARIABLES.iter().filter(move |(long, _)| *long == key).map(|(_, name)| name.to_string());
    let regular = (!key.contains('[')).then(|| format!("{PREFIX}{}", key.to_uppercase().replace('.', "_")));
    regular.into_iter().chain(short)
}
