//! The command line.

mod config;
mod log;
mod serve;
mod text_file;
mod units;

use std::process::ExitCode;

use clap::Parser;

/// Dead letters, TTL and delayed delivery over AMQP 0-9-1.
#[derive(Parser)]
#[command(name = "restante", version)]
enum Command {
    /// Run the broker
    Serve(Box<config::Flags>),
    /// Work with restante.toml
    #[command(subcommand)]
    Config(config::Command),
}

fn main() -> ExitCode {
    let outcome = match Command::parse() {
        Command::Serve(flags) => serve::run(*flags),
        Command::Config(command) => command.run(),
    };
    let Err(error) = outcome else { return ExitCode::SUCCESS };
    if let Some(problems) = error.downcast_ref::<config::Problems>() {
        eprintln!("{problems}");
        return ExitCode::from(2);
    }
    log::fatal(&error);
    ExitCode::FAILURE
}
