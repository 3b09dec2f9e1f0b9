//! `restante completions`.

use clap_complete::Shell;

use crate::terminal;

#[derive(clap::Args)]
pub struct Command {
    /// The shell that it is for
    #[arg(ignore_case = true)]
    shell: Shell,
}

impl Command {
    pub fn run(self) -> anyhow::Result<()> {
        // Given standard output itself, the generator would panic at a closed pipe.
        let mut script = Vec::new();
        clap_complete::generate(self.shell, &mut super::definition(), "restante", &mut script);
        terminal::write(&script);
        Ok(())
    }
}
