//! The command line.

mod serve;
mod units;

use std::process::ExitCode;

use clap::Parser;

/// Dead letters, TTL and delayed delivery over AMQP 0-9-1.
#[derive(Parser)]
#[command(name = "restante", version)]
enum Command {
    /// Run the broker
    Serve(serve::Options),
}

fn main() -> ExitCode {
    let command = Command::parse();
    tracing_subscriber::fmt().with_writer(std::io::stderr).with_target(false).init();
    let outcome = match command {
        Command::Serve(options) => serve::run(options),
    };
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}
