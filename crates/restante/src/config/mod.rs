//! Every setting of `restante serve` and `restante attach`. `docs/configuration.md` lists them for users.

mod access;
mod admin;
mod alerts;
mod broker;
mod decode;
mod desk;
pub mod doctor;
mod file;
mod flags;
mod known;
mod ledger;
mod listeners;
mod masks;
mod notify;
mod problems;
mod recurring;
mod remote;
mod restart;
mod rules;
mod service;
mod sources;
mod variables;

use std::path::PathBuf;

pub use flags::{BrokerFlags, Flags, Places, RemoteFlags};
pub use listeners::{Endpoint, Listeners};
pub use problems::Problems;
pub use restart::RestartKeys;
use sources::Sources;

use crate::{log, values};

/// Which command the settings are for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Role {
    Serve,
    Attach,
    /// `serve` without the variables, which could point it at a real ledger or page a real person.
    Demo,
    /// `config check` cannot know, and checks the keys of both.
    Either,
}

impl Role {
    /// Whether only the other command uses a key.
    fn ignores(self, key: &str) -> bool {
        let prefixes: &[&str] = match self {
            Self::Serve => &remote::KEYS,
            Self::Attach => &["amqp.", "admin.", "broker."],
            Self::Demo | Self::Either => &[],
        };
        prefixes.iter().any(|prefix| key.starts_with(prefix))
    }
}

pub struct Settings {
    /// The file that was read.
    pub file: Option<PathBuf>,
    pub data: Option<PathBuf>,
    pub listeners: Listeners,
    pub broker: restante_broker::Config,
    pub definitions: Option<PathBuf>,
    /// The broker for `attach`.
    pub remote: Option<restante_desk::link::Broker>,
    pub ledger: Option<restante_ledger::Location>,
    pub desk: restante_desk::Settings,
    pub alerts: restante_desk::alerts::AlertSettings,
    pub log_level: log::Level,
    pub log_format: log::Format,
    /// What looks like a mistake, and is no reason to stop.
    pub warnings: Vec<String>,
    pub restart_keys: RestartKeys,
}

impl Settings {
    /// Reads the flags, the environment, the configuration file, and the password and certificates that they name.
    pub fn load(role: Role, places: &Places, flags: Flags) -> Result<Self, Problems> {
        let mut sources = Sources::open(places.config.clone())?;
        if role == Role::Demo {
            sources.forget_variables();
        }
        let data = read_data(&mut sources, places);
        let listeners = listeners::Keys::read(&mut sources, &flags, role);
        let admin = admin::Keys::read(&mut sources);
        let mut broker = broker::read(&mut sources, &flags.broker);
        let definitions = flags.broker.definitions.clone().or(sources.path("broker.definitions"));
        let log_level = flags.log_level.or(sources.get("log.level", values::choice)).unwrap_or(log::Level::Info);
        let log_format = flags.log_format.or(sources.get("log.format", values::choice)).unwrap_or(log::Format::Text);
        let ledger = ledger::read(&mut sources, &flags)?;
        let remote = remote::Keys::read(&mut sources, &flags.remote)?;
        let (mut desk, alerts) = desk::read(&mut sources, &flags, role, remote.vhost());
        desk.scratch.clone_from(&data);

        // A key that was mistyped would be reported again as missing.
        let mut warnings = sources.finish()?;
        warnings.extend(keys_of_the_other_role(&sources, role));
        if role != Role::Attach {
            broker.certificate_sign_in = listeners.certificate_sign_in;
            broker.first_user = admin.resolve(&sources)?;
        }
        let remote = if role == Role::Serve { None } else { remote.resolve(&sources)? };
        let listeners = listeners.resolve(&sources, &mut warnings)?;
        let file = sources.file_path();
        Ok(Self {
            file,
            data,
            listeners,
            broker,
            definitions,
            remote,
            ledger,
            desk,
            alerts,
            log_level,
            log_format,
            warnings,
            restart_keys: RestartKeys::read(&sources, role, places, &flags),
        })
    }
}

/// For a command that calls the running process, and needs no other setting.
pub fn data_directory(places: &Places) -> Result<Option<PathBuf>, Problems> {
    if places.data.is_some() {
        return Ok(places.data.clone());
    }
    let mut sources = Sources::open(places.config.clone())?;
    let data = read_data(&mut sources, places);
    sources.check_syntax()?;
    Ok(data)
}

/// For a command that reads a stopped process's files. `None` is SQLite in the data directory.
pub fn ledger_location(places: &Places) -> Result<Option<restante_ledger::Location>, Problems> {
    let mut sources = Sources::open(places.config.clone())?;
    let location = ledger::read(&mut sources, &Flags::default())?;
    sources.check_syntax()?;
    if location.is_none() && sources.origin("ledger.url_file").is_some() {
        return Err(sources.refuse("ledger.url_file", "it cannot be used; `restante config check` says why"));
    }
    Ok(location)
}

/// `None` if it is not named, and there is no home directory.
fn read_data(sources: &mut Sources, places: &Places) -> Option<PathBuf> {
    places
        .data
        .clone()
        .or(sources.path("data.directory"))
        .or_else(|| service::default_data(sources.file_path().as_deref()))
}

fn keys_of_the_other_role(sources: &Sources, role: Role) -> Option<String> {
    let other = if role == Role::Serve { "attach" } else { "serve" };
    let ignored: Vec<&str> = sources.keys_that_are_set().filter(|key| role.ignores(key)).collect();
    (!ignored.is_empty()).then(|| format!("ignoring what only `restante {other}` uses: {}", ignored.join(", ")))
}
