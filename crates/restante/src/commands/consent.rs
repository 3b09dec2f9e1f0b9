//! Asking before something that cannot be undone.

use std::io::{self, IsTerminal, Write};

use anyhow::bail;

use super::exit::Usage;
use crate::terminal::text;

#[derive(clap::Args, Clone, Copy)]
pub struct Consent {
    /// Say what would be done, and do nothing
    #[arg(long)]
    pub dry_run: bool,
    /// Do not ask first. Without a terminal it is required
    #[arg(long, short)]
    pub yes: bool,
}

impl Consent {
    /// Fails unless the user agrees to `action`, which has the count: "discard 12 letters". A dry run must not get here.
    pub fn ask(self, action: &str) -> anyhow::Result<()> {
        if self.yes {
            return Ok(());
        }
        if !io::stdin().is_terminal() {
            bail!(Usage(format!("this would {action}, and there is no terminal to ask on; add --yes to go ahead")));
        }
        write!(io::stderr(), "This will {}. Go ahead? [y/N] ", text::line(action))?;
        let mut answer = String::new();
        io::stdin().read_line(&mut answer)?;
        if !matches!(answer.trim().to_lowercase().as_str(), "y" | "yes") {
            bail!("nothing was done");
        }
        Ok(())
    }
}
