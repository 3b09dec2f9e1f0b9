//! What the program prints. Results go to standard output, and everything about them to standard error.
//!
//! Text that came from a message or a broker must pass through [`text`], as it does in a [`Table`] and in JSON.

mod progress;
mod table;
pub mod text;

use std::fmt::Display;
use std::io::{self, IsTerminal, Write};
use std::sync::atomic::{AtomicBool, Ordering};

use clap::builder::styling::{AnsiColor, Style};
pub use progress::Progress;
use serde::Serialize;
pub use table::Table;
use unicode_width::UnicodeWidthStr;

/// Like `println!`, with the ending of [`write`].
macro_rules! say {
    () => { $crate::terminal::write(b"\n") };
    ($($format:tt)*) => { $crate::terminal::write((format!($($format)*) + "\n").as_bytes()) };
}

/// Like `eprintln!`, which would panic if nobody were listening.
macro_rules! note {
    ($($format:tt)*) => {
        _ = std::io::Write::write_all(&mut std::io::stderr(), (format!($($format)*) + "\n").as_bytes())
    };
}

pub(crate) use {note, say};

static OUTLIVES_READER: AtomicBool = AtomicBool::new(false);

/// For a command that prints before it has done its work or knows its status: to end with 0 there would be a lie.
pub fn outlive_reader() {
    OUTLIVES_READER.store(true, Ordering::Relaxed);
}

/// To standard output. When its reader has gone, as `head` does, the process ends quietly; see [`outlive_reader`].
pub fn write(bytes: &[u8]) {
    let mut output = io::stdout().lock();
    match output.write_all(bytes).and_then(|()| output.flush()) {
        Ok(()) => {}
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => {
            if !OUTLIVES_READER.load(Ordering::Relaxed) {
                std::process::exit(0)
            }
        }
        Err(error) => {
            note!("error: cannot write the output: {error}");
            std::process::exit(1)
        }
    }
}

/// One object a line.
pub fn json_lines<T: Serialize>(rows: impl IntoIterator<Item = T>) -> anyhow::Result<()> {
    let mut lines = String::new();
    for row in rows {
        lines += &text::json(&serde_json::to_string(&row)?);
        lines.push('\n');
    }
    write(lines.as_bytes());
    Ok(())
}

/// Names with their values, one a line. Both may hold any text.
pub fn fields<'a>(fields: impl IntoIterator<Item = (&'a str, String)>) {
    const WIDEST_NAME: usize = 28;
    let fields: Vec<_> = fields.into_iter().map(|(name, value)| (text::line(name), value)).collect();
    let width = fields.iter().map(|(name, _)| name.width()).filter(|width| *width <= WIDEST_NAME).max();
    for (name, value) in &fields {
        let padding = " ".repeat(width.unwrap_or(0).saturating_sub(name.width()));
        say!("  {}{padding}  {}", dim(name), text::line(value));
    }
}

/// [`fields`], but for those that have no value.
pub fn known_fields<'a>(facts: impl IntoIterator<Item = (&'a str, Option<String>)>) {
    fields(facts.into_iter().filter_map(|(name, value)| Some((name, value?))));
}

/// What a person might do next. A script is not told.
pub fn hint(text: &str) {
    if io::stdout().is_terminal() {
        say!("\n{}", dim(text));
    }
}

pub fn bold(text: impl Display) -> String {
    styled(Style::new().bold(), text)
}

pub fn dim(text: impl Display) -> String {
    styled(Style::new().dimmed(), text)
}

pub fn red(text: impl Display) -> String {
    styled(AnsiColor::Red.on_default(), text)
}

pub fn yellow(text: impl Display) -> String {
    styled(AnsiColor::Yellow.on_default(), text)
}

fn styled(style: Style, text: impl Display) -> String {
    let variable = |name| std::env::var_os(name).unwrap_or_default();
    let has_colour = io::stdout().is_terminal() && variable("NO_COLOR").is_empty() && variable("TERM") != "dumb";
    if has_colour { format!("{style}{text}{style:#}") } else { text.to_string() }
}
