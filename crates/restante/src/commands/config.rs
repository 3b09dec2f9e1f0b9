//! `restante config`.

use std::path::PathBuf;

use clap::Subcommand;
use jiff::Timestamp;
use restante_analysis::recurring::Recurring;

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
                settings.desk.scheduled.recurring.iter().for_each(print_next_times);
            }
            Self::Example => terminal::write(include_bytes!("../../restante.example.toml")),
        }
        Ok(())
    }
}

fn print_next_times(recurring: &Recurring) {
    say!("{} is next sent, in {}, at", text::line(&recurring.name), recurring.zone);
    let times = std::iter::successors(Some(Timestamp::now()), |&time| recurring.next_after(time));
    for time in times.skip(1).take(3).filter_map(|time| time.in_tz(&recurring.zone).ok()) {
        say!("  {}", time.strftime("%Y-%m-%dT%H:%M:%S%:z"));
    }
}
