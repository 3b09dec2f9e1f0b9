//! The command line.

mod attach;
mod built_in;
mod commands;
mod config;
mod data_directory;
mod demo;
mod log;
mod process;
mod serve;
mod signals;
mod terminal;
mod values;

use std::process::ExitCode;

fn main() -> ExitCode {
    abort_on_panic();
    // It fails only if there is one already.
    #[allow(deprecated, reason = "ring lacks post-quantum key exchange, but builds with only a C compiler")]
    rustls::crypto::ring::default_provider().install_default().ok();
    commands::run().map_or_else(|error| commands::exit::report(&error), |()| ExitCode::SUCCESS)
}

/// The release profile says the same, but a packaged crate is built without the workspace's profiles.
fn abort_on_panic() {
    let report = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        report(panic);
        std::process::abort()
    }));
}
