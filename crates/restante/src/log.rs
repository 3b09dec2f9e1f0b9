//! The log, on standard error.

use std::sync::OnceLock;

use clap::ValueEnum;
use tracing::level_filters::LevelFilter;

use crate::commands::terminal::{note, text};

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Level {
    Error,
    #[value(alias = "warning")]
    Warn,
    Info,
    Debug,
    /// For the demo, which narrates instead.
    #[value(skip)]
    Off,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Format {
    Text,
    Json,
}

static FORMAT: OnceLock<Format> = OnceLock::new();

pub fn start(level: Level, format: Format) {
    let level = match level {
        Level::Error => LevelFilter::ERROR,
        Level::Warn => LevelFilter::WARN,
        Level::Info => LevelFilter::INFO,
        Level::Debug => LevelFilter::DEBUG,
        Level::Off => LevelFilter::OFF,
    };
    let log = tracing_subscriber::fmt().with_writer(std::io::stderr).with_target(false).with_max_level(level);
    match FORMAT.get_or_init(|| format) {
        Format::Text => log.init(),
        Format::Json => log.json().flatten_event(true).init(),
    }
}

/// Says why the process ends, in a form that whoever reads the log can parse.
pub fn fatal(error: &anyhow::Error) {
    match FORMAT.get() {
        Some(Format::Json) => tracing::error!("{error:#}"),
        _ => note!("error: {}", text::block(&format!("{error:#}"))),
    }
}
