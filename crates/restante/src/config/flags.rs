//! The settings that have a flag. Defaults are applied later, or they would override the variables and the file.

use std::path::PathBuf;

use clap::Args;
use restante_desk::Glob;

use super::broker::{disk_free_limit, max_message_size, memory_budget, memory_limit};
use crate::log;
use crate::values::{self, Listen};

/// Where any command finds the configuration and the data.
#[derive(Args, Clone, Default)]
pub struct Places {
    /// Where messages and letters are kept [default: `restante` in your data directory]
    #[arg(long, global = true, value_name = "DIR", value_parser = values::path())]
    pub data: Option<PathBuf>,
    /// The configuration file [default: ./restante.toml, if it exists]
    #[arg(long, global = true, value_name = "FILE", value_parser = values::path())]
    pub config: Option<PathBuf>,
}

/// Those of both `serve` and `attach`.
#[derive(Args, Clone, Default)]
pub struct Flags {
    /// Take the letters in this dead-letter queue: a name, or a pattern with * and ?. May be repeated
    #[arg(long, value_name = "QUEUE", value_parser = values::glob)]
    pub watch: Vec<Glob>,
    /// Where letters are kept: postgres://… or sqlite:FILE [default: SQLite in the data directory]
    // Read later, because an error from here would show its password.
    #[arg(long, value_name = "URL")]
    pub ledger: Option<String>,
    /// Where to listen for HTTP, or `off` [default: 127.0.0.1:15672 for serve, 127.0.0.1:15673 for attach]
    #[arg(long, value_name = "ADDR", value_parser = values::listen)]
    pub http: Option<Listen>,
    /// Where to listen for HTTP over TLS [default: off]
    #[arg(long, value_name = "ADDR", value_parser = values::listen)]
    pub https: Option<Listen>,
    /// The server's certificate chain, in PEM
    #[arg(long, value_name = "FILE", value_parser = values::path())]
    pub tls_certificate: Option<PathBuf>,
    /// The certificate's private key, in PEM
    #[arg(long, value_name = "FILE", value_parser = values::path())]
    pub tls_key: Option<PathBuf>,
    /// The least severe events to log [default: info]
    #[arg(long, value_name = "LEVEL", ignore_case = true)]
    pub log_level: Option<log::Level>,
    /// How to write the log [default: text]
    #[arg(long, value_name = "FORMAT", ignore_case = true)]
    pub log_format: Option<log::Format>,
    #[arg(skip)]
    pub broker: BrokerFlags,
    #[arg(skip)]
    pub remote: RemoteFlags,
}

/// Those of `serve` alone.
#[derive(Args, Clone, Default)]
pub struct BrokerFlags {
    /// Where to listen for AMQP, or `off` [default: 127.0.0.1:5672]
    #[arg(long, value_name = "ADDR", value_parser = values::listen)]
    pub amqp: Option<Listen>,
    /// Where to listen for AMQP over TLS [default: off]
    #[arg(long, value_name = "ADDR", value_parser = values::listen)]
    pub amqps: Option<Listen>,
    /// The largest message body [default: 16MiB]
    #[arg(long, value_name = "SIZE", value_parser = max_message_size)]
    pub max_message_size: Option<usize>,
    /// Memory for messages; the rest wait on disk [default: 32MiB]
    #[arg(long, value_name = "SIZE", value_parser = memory_budget)]
    pub memory_budget: Option<usize>,
    /// The memory in use at which publishers are blocked [default: 75% of the machine's or the cgroup's]
    #[arg(long, value_name = "SIZE", value_parser = memory_limit)]
    pub memory_limit: Option<u64>,
    /// The free disk space below which publishers are blocked [default: 128MiB, or an eighth of a small disk]
    #[arg(long, value_name = "SIZE", value_parser = disk_free_limit)]
    pub disk_free_limit: Option<u64>,
    /// How long a delivery may stay unacknowledged [default: 30m]
    #[arg(long, value_name = "DURATION", value_parser = values::millis)]
    pub consumer_timeout: Option<u64>,
    /// Keep dead letters that have no route; false drops and counts them [default: true]
    #[arg(long, value_name = "BOOL", value_parser = values::boolean)]
    pub keep_unrouted: Option<bool>,
    /// Definitions exported from RabbitMQ or Restante, to import at each start
    #[arg(long, value_name = "FILE", value_parser = values::path())]
    pub definitions: Option<PathBuf>,
}

/// Those of `attach` alone. The URLs are read later, because an error from here would show their passwords.
#[derive(Args, Clone, Default)]
pub struct RemoteFlags {
    /// The broker, as amqp://user:password@host:5672/vhost or amqps://…; for a cluster, one for each node
    #[arg(value_name = "AMQP_URL")]
    pub amqp_urls: Vec<String>,
    /// Its management API [default: port 15672 of the same host, or 15671 with amqps; 443 on CloudAMQP]
    #[arg(long, value_name = "URL")]
    pub management: Option<String>,
    /// The authorities that sign the broker's certificate, in PEM [default: those of this system]
    #[arg(long, value_name = "FILE", value_parser = values::path())]
    pub ca: Option<PathBuf>,
    /// Measure, alert and say what would be taken, and change nothing in the broker
    #[arg(long)]
    pub look_only: bool,
}
