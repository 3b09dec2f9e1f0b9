//! The settings that have a flag. Defaults are applied later, or they would override the variables and the file.

use std::path::PathBuf;

use clap::Args;

use super::{max_message_size, memory_budget};
use crate::log;
use crate::units::{self, Listen};

#[derive(Args, Default)]
#[command(after_help = "Flags override RESTANTE_* variables, which override the configuration file.")]
pub struct Flags {
    /// The configuration file [default: ./restante.toml, if it exists]
    #[arg(long, value_name = "FILE")]
    pub config: Option<PathBuf>,
    /// Where messages and topology are kept [default: `restante` in your data directory]
    #[arg(long, value_name = "DIR")]
    pub data: Option<PathBuf>,
    /// Where to listen for AMQP, or `off` [default: 127.0.0.1:5672]
    #[arg(long, value_name = "ADDR", value_parser = units::listen)]
    pub amqp: Option<Listen>,
    /// Where to listen for HTTP, or `off` [default: 127.0.0.1:15672]
    #[arg(long, value_name = "ADDR", value_parser = units::listen)]
    pub http: Option<Listen>,
    /// Where to listen for AMQP over TLS [default: off]
    #[arg(long, value_name = "ADDR", value_parser = units::listen)]
    pub amqps: Option<Listen>,
    /// Where to listen for HTTP over TLS [default: off]
    #[arg(long, value_name = "ADDR", value_parser = units::listen)]
    pub https: Option<Listen>,
    /// The server's certificate chain, in PEM
    #[arg(long, value_name = "FILE")]
    pub tls_certificate: Option<PathBuf>,
    /// The certificate's private key, in PEM
    #[arg(long, value_name = "FILE")]
    pub tls_key: Option<PathBuf>,
    /// The largest message body [default: 16MiB]
    #[arg(long, value_name = "SIZE", value_parser = max_message_size)]
    pub max_message_size: Option<usize>,
    /// Memory for messages; the rest wait on disk [default: 64MiB]
    #[arg(long, value_name = "SIZE", value_parser = memory_budget)]
    pub memory_budget: Option<usize>,
    /// How long a delivery may stay unacknowledged [default: 30m]
    #[arg(long, value_name = "DURATION", value_parser = units::millis)]
    pub consumer_timeout: Option<u64>,
    /// Keep dead letters that have no route; false drops and counts them [default: true]
    #[arg(long, value_name = "BOOL", value_parser = units::boolean)]
    pub keep_unrouted: Option<bool>,
    /// Definitions exported from RabbitMQ or Restante, to import at each start
    #[arg(long, value_name = "FILE")]
    pub definitions: Option<PathBuf>,
    /// The least severe events to log [default: info]
    #[arg(long, value_name = "LEVEL", ignore_case = true)]
    pub log_level: Option<log::Level>,
    /// How to write the log [default: text]
    #[arg(long, value_name = "FORMAT", ignore_case = true)]
    pub log_format: Option<log::Format>,
}
