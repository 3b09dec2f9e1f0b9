//! Every setting of `restante serve`. `docs/configuration.md` lists them for users.

mod admin;
mod command;
mod file;
mod flags;
mod listeners;
mod sources;
mod spelling;

use std::path::PathBuf;

use restante_broker::limits;

pub use command::Command;
pub use flags::Flags;
pub use listeners::{Endpoint, Listeners};
pub use sources::Problems;
use sources::Sources;

use crate::{log, units};

pub struct Settings {
    /// The file that was read.
    pub file: Option<PathBuf>,
    pub data: Option<PathBuf>,
    pub listeners: Listeners,
    pub broker: restante_broker::Config,
    pub definitions: Option<PathBuf>,
    pub log_level: log::Level,
    pub log_format: log::Format,
    /// What looks like a mistake, and is no reason to stop.
    pub warnings: Vec<String>,
}

impl Settings {
    /// Reads the flags, the environment, the configuration file, and the password and certificates that they name.
    pub fn load(flags: Flags) -> Result<Self, Problems> {
        let mut sources = Sources::open(flags.config.clone())?;
        let data = flags.data.clone().or(sources.path("data.directory"));
        let listeners = listeners::Keys::read(&mut sources, &flags);
        let admin = admin::Keys::read(&mut sources);
        let mut broker = read_broker(&mut sources, &flags);
        let definitions = flags.definitions.clone().or(sources.path("broker.definitions"));
        let log_level = flags.log_level.or(sources.get("log.level", units::choice)).unwrap_or(log::Level::Info);
        let log_format = flags.log_format.or(sources.get("log.format", units::choice)).unwrap_or(log::Format::Text);

        // A key that was mistyped would be reported again as missing.
        let mut warnings = sources.finish()?;
        broker.certificate_sign_in = listeners.certificate_sign_in;
        broker.first_user = admin.resolve(&sources)?;
        let listeners = listeners.resolve(&sources, &mut warnings)?;
        Ok(Self { file: sources.file_path(), data, listeners, broker, definitions, log_level, log_format, warnings })
    }
}

fn read_broker(sources: &mut Sources, flags: &Flags) -> restante_broker::Config {
    let mut config = restante_broker::Config::default();
    let size = flags.max_message_size.or(sources.get("broker.max_message_size", max_message_size));
    config.max_message_bytes = size.unwrap_or(config.max_message_bytes);
    let budget = flags.memory_budget.or(sources.get("broker.memory_budget", memory_budget));
    config.store.memory_budget = budget.unwrap_or(config.store.memory_budget);
    let timeout = flags.consumer_timeout.or(sources.get("broker.consumer_timeout", units::millis));
    config.consumer_timeout_ms = timeout.unwrap_or(config.consumer_timeout_ms);
    let keep = flags.keep_unrouted.or(sources.get("broker.keep_unrouted", units::boolean));
    config.keep_unrouted = keep.unwrap_or(config.keep_unrouted);
    config
}

fn max_message_size(text: &str) -> Result<usize, String> {
    units::size_within(1..=limits::MESSAGE_BYTES)(text)
}

fn memory_budget(text: &str) -> Result<usize, String> {
    units::size_within(limits::MEMORY_BUDGET)(text)
}
