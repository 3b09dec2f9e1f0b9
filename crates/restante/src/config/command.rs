//! `restante config`.

use std::io::Write;
use std::path::PathBuf;

use clap::Subcommand;

use super::{Flags, Settings};

#[derive(Subcommand)]
pub enum Command {
    /// Check a configuration file, with the RESTANTE_* variables and the files that it names, as `serve` would
    Check { file: PathBuf },
    /// Print a configuration file that explains every key
    Example,
}

impl Command {
    pub fn run(self) -> anyhow::Result<()> {
        let output = match self {
            Self::Check { file } => {
                let settings = Settings::load(Flags { config: Some(file.clone()), ..Flags::default() })?;
                settings.warnings.iter().for_each(|warning| eprintln!("warning: {warning}"));
                format!("{} is valid\n", file.display())
            }
            Self::Example => include_str!("../../restante.example.toml").into(),
        };
        match std::io::stdout().write_all(output.as_bytes()) {
            Err(error) if error.kind() != std::io::ErrorKind::BrokenPipe => Err(error.into()),
            _ => Ok(()),
        }
    }
}
