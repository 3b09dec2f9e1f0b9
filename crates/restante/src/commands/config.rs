//! `restante config`.

use std::path::PathBuf;

use clap::Subcommand;

use crate::config::{Flags, Places, Role, Settings};
use crate::terminal::{self, note, say, text};

#[derive(Subcommand)]
pub enum Command {
    /// Check a configuration file, with the RESTANTE_* variables and the files that it names
    #[command(after_help = "Example:\n  restante config check restante.toml")]
    Check {
        /// Such as restante.toml
        file: PathBuf,
    },
    /// Print a configuration file that explains every key
    #[command(after_help = "Example:\n  restante config example > restante.toml")]
    Example,
}

impl Command {
    pub fn run(self) -> anyhow::Result<()> {
        match self {
            Self::Check { file } => {
                let places = Places { config: Some(file.clone()), data: None };
                let settings = Settings::load(Role::Either, &places, Flags::default())?;
                settings.warnings.iter().for_each(|warning| note!("warning: {}", text::block(warning)));
                say!("{} is valid", text::line(&file.to_string_lossy()));
            }
            Self::Example => terminal::write(include_bytes!("../../restante.example.toml")),
        }
        Ok(())
    }
}
