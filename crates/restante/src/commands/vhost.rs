//! `--vhost`, for the commands that work in just one virtual host.

use crate::values;

#[derive(clap::Args)]
pub struct VhostFlag {
    /// The virtual host [default: /, or that of the URL given to `attach`]
    #[arg(long, value_parser = values::name)]
    pub vhost: Option<String>,
}
