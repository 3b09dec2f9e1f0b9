//! `restante manpages`.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::Context;
use clap_mangen::Man;
use clap_mangen::roff::{Roff, bold, roman};

#[derive(clap::Args)]
pub struct Command {
    /// Where the pages go. It is made if need be
    #[arg(value_name = "DIR")]
    directory: PathBuf,
}

impl Command {
    pub fn run(self) -> anyhow::Result<()> {
        fs::create_dir_all(&self.directory).with_context(|| format!("cannot create {}", self.directory.display()))?;
        let mut root = super::definition().disable_help_subcommand(true);
        root.build();
        write_pages(root, None, &self.directory)
    }
}

fn write_pages(mut command: clap::Command, parent: Option<&str>, directory: &Path) -> anyhow::Result<()> {
    let name = command.get_display_name().unwrap_or(command.get_name()).to_owned();
    for inner in command.get_subcommands() {
        write_pages(inner.clone(), Some(&name), directory)?;
    }
    let closing = closing(&command.get_after_help().map(ToString::to_string).unwrap_or_default(), parent);
    // The generator's own synopsis leaves out the flags' values.
    let usage = command.render_usage().to_string().replacen("Usage:", "", 1);
    let page = Man::new(command.override_usage(usage).after_help(None::<&str>))
        .title(name.to_uppercase())
        // It drops an empty argument, which would put the source in the date's place.
        .date(" ")
        .source(concat!("Restante ", env!("CARGO_PKG_VERSION")))
        .manual("Restante manual");
    let (mut text, file) = (Vec::new(), directory.join(page.get_filename()));
    page.render(&mut text)?;
    closing.to_writer(&mut text)?;
    fs::write(&file, text).with_context(|| format!("cannot write {}", file.display()))
}

/// The generator would run the examples together in one paragraph.
fn closing(after_help: &str, parent: Option<&str>) -> Roff {
    let mut roff = Roff::new();
    let (examples, notes) = after_help.split_once("\n\n").unwrap_or((after_help, ""));
    roff.control("SH", ["EXAMPLES"]).control("EX", []);
    for example in examples.lines().skip(1) {
        roff.text([roman(example.trim_start())]);
    }
    roff.control("EE", []);
    if !notes.is_empty() {
        roff.control("SH", ["NOTES"]).text([roman(notes)]);
    }
    if let Some(parent) = parent {
        roff.control("SH", ["SEE ALSO"]).text([bold(parent), roman("(1)")]);
    }
    roff
}
